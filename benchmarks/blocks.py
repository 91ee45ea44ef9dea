"""Block-sparse products on a GPU, beside cuBLAS, Triton and the paper's method."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import paper
import torch
from common import SPMM, Result
from torch.sparse._triton_ops import bsr_dense_addmm

import insum

SIZE = 4096
SPARSITIES = (50, 75, 90, 95, 99)


class Product:
    """A square product whose left matrix has random blocks."""

    def __init__(self, block: int, sparsity: float, size: int = SIZE) -> None:
        torch.manual_seed(0)
        count = size // block
        kept = torch.randperm(count**2, device="cuda") >= count**2 * sparsity / 100
        mask = (
            kept.view(count, count)
            .repeat_interleave(block, 0)
            .repeat_interleave(block, 1)
        )
        self.B = torch.randn(size, size, device="cuda", dtype=torch.float16)
        self.C = torch.empty_like(self.B)
        self.dense = torch.randn_like(self.B) * mask
        self.bsr = self.dense.to_sparse_bsr((block, block))
        self.expected = self.dense.double() @ self.B.double()

    def time(self, call: Callable[[], object], roundings: int = 1) -> float:
        gpu.check(call, self.C, self.expected, roundings)
        return gpu.microseconds(call)

    def time_insum(self) -> float:
        A = insum.sparse(self.bsr)
        return self.time(partial(insum.compile(SPMM), C=self.C, A=A, B=self.B))

    def time_cublas(self) -> float:
        return self.time(partial(torch.mm, self.dense, self.B, out=self.C))

    def time_triton(self) -> float:
        zeros, times = torch.zeros_like(self.C), []
        for split, stages, warps in itertools.product((16, 32, 64), (2, 3), (2, 4)):
            meta = {
                "SPLIT_N": split,
                "GROUP_SIZE_ROW": 4,
                "num_stages": stages,
                "num_warps": warps,
            }
            multiply = partial(bsr_dense_addmm, zeros, self.bsr, self.B, beta=0)
            times.append(self.time(partial(multiply, out=self.C, meta=meta)))
        return min(times)

    def time_paper(self, group: int) -> float:
        values, rows = self.bsr.values(), self.bsr.crow_indices().diff()
        arrays = paper.group(
            torch.repeat_interleave(rows), group, self.bsr.col_indices(), values
        )
        C, B = (each.unflatten(0, (-1, values.shape[1])) for each in (self.C, self.B))
        # Its groups meet in f16.
        return self.time(paper.compiled(paper.blocks, C, B, *arrays), roundings=4)


def against_cublas(_: Path | None) -> Iterator[Result]:
    for block, sparsity in [*((32, each) for each in SPARSITIES), (128, 50), (128, 90)]:
        product = Product(block, sparsity)
        name = f"{block}×{block}, {sparsity}% sparse"
        yield Result(name, "µs", product.time_insum(), product.time_cublas())


def against_triton(_: Path | None) -> Iterator[Result]:
    for sparsity in SPARSITIES:
        product = Product(32, sparsity)
        yield Result(
            f"{sparsity}% sparse", "µs", product.time_insum(), product.time_triton()
        )


def training(_: Path | None) -> Iterator[Result]:
    """A linear layer, forward and with the gradients of its input and its blocks."""
    product, f = Product(32, 90), insum.compile("y[b,o] = x[b,i] * W[o,i]")
    W, seed = insum.sparse(product.bsr), torch.randn_like(product.B)

    def step(layer: Callable[..., Any], weights: torch.Tensor) -> list[torch.Tensor]:
        leaves = product.B.detach().requires_grad_(), weights.detach().requires_grad_()
        y = layer(*leaves)
        return [y, *torch.autograd.grad(y, leaves, seed)]

    ours = partial(step, lambda x, v: f(x=x, W=W.with_values(v)), product.bsr.values())
    peer = partial(step, torch.nn.functional.linear, product.dense)
    expected = peer()
    rows = torch.repeat_interleave(product.bsr.crow_indices().diff())
    blocks = expected[2].view(SIZE // 32, 32, SIZE // 32, 32)
    expected[2] = blocks[rows, :, product.bsr.col_indices()]
    gpu.require_close(ours(), [each.double() for each in expected])
    name = "32×32, 90% sparse"
    yield Result(name, "µs", gpu.microseconds(ours), gpu.microseconds(peer))


def transposed(_: Path | None) -> Iterator[Result]:
    """Each tensor in turn is stored transposed, and the statement says so."""
    for block, sparsity in (32, 50), (32, 90), (128, 50):
        product = Product(block, sparsity)
        usual, A, B = product.time_insum(), insum.sparse(product.bsr), product.B
        left = product.dense.T.contiguous().to_sparse_bsr((block, block))
        for statement, operands, expected in [
            ("C[i,n] = A[k,i] * B[k,n]", (insum.sparse(left), B), product.expected),
            ("C[i,n] = A[i,k] * B[n,k]", (A, B.T.contiguous()), product.expected),
            ("C[n,i] = A[i,k] * B[k,n]", (A, B), product.expected.T),
        ]:
            f = insum.compile(statement)
            call = partial(f, C=product.C, A=operands[0], B=operands[1])
            gpu.check(call, product.C, expected)
            name = f"{block}×{block}, {sparsity}%, {statement}"
            yield Result(name, "µs", gpu.microseconds(call), usual)


def list_groups(sparsity: int) -> tuple[int, int]:
    """The powers of two either side of the paper's rule, the root of a row's blocks."""
    lower = 1 << (int((SIZE / 32 * (100 - sparsity) / 100) ** 0.5).bit_length() - 1)
    return lower, 2 * lower


def against_paper(_: Path | None) -> Iterator[Result]:
    for sparsity in SPARSITIES:
        product = Product(32, sparsity)
        peer = min(map(product.time_paper, list_groups(sparsity)))
        yield Result(f"{sparsity}% sparse", "µs", product.time_insum(), peer)
