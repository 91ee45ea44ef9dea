"""Sparse times dense on a GPU, beside cuSPARSE."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cusparse
import gpu
import inputs
import torch
from common import COLUMNS, SPMM, Result

import insum


def to_torch(matrix: inputs.Matrix) -> torch.Tensor:
    starts, columns, values = map(
        torch.tensor, (matrix.indptr, matrix.indices, matrix.data)
    )
    return torch.sparse_csr_tensor(starts, columns, values, matrix.shape).cuda()


def graphs(data: Path | None) -> Iterator[Result]:
    torch.manual_seed(0)
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix)
        B = torch.randn(matrix.shape[1], COLUMNS, device="cuda")
        C = torch.empty(matrix.shape[0], COLUMNS, device="cuda")
        expected = csr.double() @ B.double()
        peers = {}
        for algorithm, multiply in cusparse.products(csr, B, C):
            gpu.check(multiply, C, expected)
            peers[algorithm] = gpu.microseconds(multiply)

        A, f = insum.sparse(csr), insum.compile(SPMM)
        call = partial(f, C=C, A=A, B=B)
        gpu.check(call, C, expected)
        details: dict[str, float | str] = {
            "algorithm": min(peers, key=peers.__getitem__),
            "format": A.format,
            "plan_seconds": f.costs.plan_seconds,
            "plan_over_coo": A.plan_bytes / (12 * matrix.nnz),
            "workspace_bytes": gpu.peak_bytes(call),
        }
        yield Result(name, "µs", gpu.microseconds(call), min(peers.values()), details)
