"""Sparse times dense on a GPU, beside cuSPARSE."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cusparse
import gpu
import inputs
import numpy as np
import scipy.sparse as sp
import torch
from common import COLUMNS, SPMM, Result

import insum

SPMV = "C[i] = A[i,k] * B[k]"
SDDMM = "S[i,j] = A[i,j] * X[i,c] * Y[j,c]"
SHARING = "block:2x1", "block:4x1", "block:1x1,panel:2", "block:1x1,panel:4"


def to_torch(matrix: inputs.Matrix, device: str = "cuda") -> torch.Tensor:
    starts, columns, values = map(
        torch.tensor, (matrix.indptr, matrix.indices, matrix.data)
    )
    return torch.sparse_csr_tensor(starts, columns, values, matrix.shape).to(device)


def graphs(width: tuple[int, ...], dtype: str, data: Path | None) -> Iterator[Result]:
    """`width` is the number of columns, or empty for a vector."""
    torch.manual_seed(0)
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix).to(getattr(torch, dtype))
        B = torch.rand(matrix.shape[1], *width, device="cuda", dtype=csr.dtype)
        C = B.new_empty(matrix.shape[0], *width)
        expected = csr.double() @ B.double()
        peers = {}
        for algorithm, multiply in cusparse.products(csr, B, C):
            # In f16, it rounds the pieces of a row.
            gpu.check(multiply, C, expected, roundings=1 if dtype == "float32" else 64)
            peers[algorithm] = gpu.microseconds(multiply)

        A, f = insum.sparse(csr), insum.compile(SPMM if width else SPMV)
        call = partial(f, C=C, A=A, B=B)
        for _ in gpu.until_planned(A):
            call()
        gpu.check(call, C, expected)
        details: dict[str, float | str] = {
            "algorithm": min(peers, key=peers.__getitem__),
            "floor": gpu.floor_microseconds(
                csr.crow_indices(), csr.col_indices(), csr.values(), B, C
            ),
            "format": A.format,
            "plan_over_coo": A.plan_bytes / (12 * matrix.nnz),
            "workspace_bytes": gpu.peak_bytes(call),
        }
        yield Result(name, "µs", gpu.microseconds(call), min(peers.values()), details)


def integers(data: Path | None) -> Iterator[Result]:
    """The values differ, so that the kernel must load them."""
    torch.manual_seed(0)
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix)
        csr.values().random_(2)
        A = insum.sparse(csr)
        for width, dtype in ((COLUMNS,), torch.bool), ((), torch.int64):
            B = torch.rand(matrix.shape[1], *width, device="cuda")
            C = B.new_empty(matrix.shape[0], *width)
            f = partial(insum.compile(SPMM if width else SPMV), C=C, B=B)
            calls = [
                partial(f, A=each)
                for each in (A.with_values(csr.values().to(dtype)), A)
            ]
            for call in calls:
                gpu.check(call, C, csr.double() @ B.double())
            time, peer_time = map(gpu.microseconds, calls)
            yield Result(f"{name}, {dtype}", "µs", time, peer_time)


def sharing(_: Path | None) -> Iterator[Result]:
    """Grids whose points have one or three unknowns, so that rows are much alike."""
    torch.manual_seed(0)
    for side, unknowns in (64, 1), (24, 3):
        coupled = sp.kron(inputs.stencil(side), np.ones((unknowns, unknowns)), "coo")
        csr = to_torch(coupled.tocsr().astype(np.float32))
        csr.values().uniform_(0.5, 1.5)
        B = torch.rand(csr.shape[1], COLUMNS, device="cuda")
        A, C, expected = (
            insum.sparse(csr),
            torch.empty_like(B),
            csr.double() @ B.double(),
        )
        times = {}
        for format in "auto", *SHARING:
            call = partial(insum.compile(SPMM, formats={"A": format}), C=C, A=A, B=B)
            gpu.check(call, C, expected)
            times[format] = gpu.microseconds(call)
        for format in SHARING:
            name = f"{side}³ × {unknowns}, {format}"
            yield Result(name, "µs", times[format], times["auto"])


def sampled(data: Path | None) -> Iterator[Result]:
    torch.manual_seed(0)
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix)
        X, Y = (torch.rand(each, COLUMNS, device="cuda") for each in matrix.shape)
        expected = torch.sparse.sampled_addmm(
            csr.double(), X.double(), Y.double().T, beta=0
        ).values()
        call = partial(insum.compile(SDDMM), A=insum.sparse(csr), X=X, Y=Y)
        torch.testing.assert_close(
            call().values, (expected * csr.values()).float(), rtol=1e-5, atol=0
        )
        peer = cusparse.sampled_product(csr, X, Y)
        gpu.check(peer, csr.values(), expected)
        yield Result(name, "µs", gpu.microseconds(call), gpu.microseconds(peer))
