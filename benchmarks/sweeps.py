"""Throughput over neighbouring shapes, in which a cliff shows as a low ratio."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import blocks
import gpu
import gpu_products
import inputs
import torch
from common import SPMM, Result

import insum

REACH = 4


def compare(points: dict[int, tuple[float, float]]) -> Iterator[Result]:
    """Takes each shape's time and flops. Its peer is those at the best rate nearby."""
    rates = [work / time for time, work in points.values()]
    for position, (shape, (time, work)) in enumerate(points.items()):
        best = max(rates[max(0, position - REACH) : position + REACH + 1])
        yield Result(str(shape), "µs", time, work / best, {"tflops": work / time / 1e6})


def widths(_: Path | None) -> Iterator[Result]:
    csr = gpu_products.to_torch(inputs.rmat(17).tocsr())
    A, points = insum.sparse(csr), {}
    for width in range(120, 137):
        B = torch.rand(csr.shape[1], width, device="cuda")
        C = torch.empty_like(B)
        call = partial(insum.compile(SPMM), C=C, A=A, B=B)
        gpu.check(call, C, csr.double() @ B.double())
        points[width] = gpu.microseconds(call), 2.0 * A.entries * width
    yield from compare(points)


def sizes(_: Path | None) -> Iterator[Result]:
    yield from compare(
        {
            size: (blocks.Product(32, 90, size).time_insum(), 0.2 * size**3)
            for size in range(1536, 2561, 32)
        }
    )


def waves(_: Path | None) -> Iterator[Result]:
    """Sizes from one whole wave of thread blocks to past three, on an H100."""
    whole = {"A": "block:32x32,group:1,mode:0,run:1,panel:4,complete"}
    for size in range(2048, 3841, 128):
        product = blocks.Product(32, 50, size)
        call = partial(
            insum.compile(SPMM, formats=whole),
            C=product.C,
            A=insum.sparse(product.bsr),
            B=product.B,
        )
        yield Result(str(size), "µs", product.time_insum(), product.time(call))
