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
    A, f, points = insum.sparse(csr), insum.compile(SPMM), {}
    for width in range(120, 137):
        B = torch.rand(csr.shape[1], width, device="cuda")
        C = torch.empty_like(B)
        call = partial(f, C=C, A=A, B=B)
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
