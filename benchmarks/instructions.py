"""Dense, 2:4 and fp8 products on a GPU's tensor cores."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpu
import torch
from blocks import SIZE, Product
from common import SPMM, Result

import insum

# The instructions for fp8 need both matrices contiguous along k.
TRANSPOSED = "C[i,n] = A[i,k] * B[n,k]"


def dense(_: Path | None) -> Iterator[Result]:
    product = Product(32, 0)
    call = partial(insum.compile(SPMM), C=product.C, A=product.dense, B=product.B)
    yield Result(f"{SIZE}³", "µs", product.time(call), product.time_cublas())


def two_of_four(_: Path | None) -> Iterator[Result]:
    product = Product(32, 0)
    fours = product.dense.view(-1, 4)
    fours.scatter_(1, fours.abs().argsort(1)[:, :2], 0)
    product.expected = product.dense.double() @ product.B.double()
    A = insum.sparse(product.dense.to_sparse_csr())
    f = insum.compile(SPMM, formats={"A": "2:4"})
    ours = product.time(partial(f, C=product.C, A=A, B=product.B))
    yield Result(f"{SIZE}³", "µs", ours, product.time_cublas())


def fp8(_: Path | None) -> Iterator[Result]:
    """Both types hold the same values, and both results are f16."""
    for sparsity in (0, 50, 90):
        product = Product(128, sparsity)
        A = insum.sparse(product.bsr)
        values, B = (each.to(torch.float8_e4m3fn) for each in (A.values, product.B))
        left = product.dense.to(torch.float8_e4m3fn).double()
        product.expected = left @ B.double().T
        call = partial(insum.compile(TRANSPOSED, precision="fast"), C=product.C)
        narrow = partial(call, A=A.with_values(values), B=B)
        wide = partial(call, A=A.with_values(values.half()), B=B.half())
        for each in narrow, wide:
            gpu.check(each, product.C, product.expected)
        name = f"128×128, {sparsity}% sparse"
        yield Result(name, "µs", gpu.microseconds(narrow), gpu.microseconds(wide))
