"""Insum's own choices, beside formats that are forced and schedules that are tuned."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import gpu_products
import inputs
import torch
from common import COLUMNS, SPMM, Result
from rounds import in_turns

import insum

SCATTERED = ("coo", "group:2", "group:4", "group:8", "coo,reordered")
BLOCKED = ("block:8x8", "block:16x16", "block:32x32", "block:64x64", "dense")
DENSITIES = (0.1, 0.3, 1, 2, 3, 5, 10, 20, 30, 50, 100)
# The side of a generated matrix, and its type.
SQUARES = {"cuda": (4096, torch.float16), "cpu": (1024, torch.float32)}


def microseconds(device: str, calls: Sequence[Callable[[], object]]) -> list[float]:
    if device == "cuda":
        return [*map(gpu.microseconds, calls)]
    return [1e6 * each for each in in_turns(*calls)]


def compare(
    name: str, matrix: torch.Tensor, width: int, choices: dict[str, dict[str, Any]]
) -> Result:
    """Times a product under each set of options. The best after the first is its peer."""
    B = torch.rand(matrix.shape[1], width, device=matrix.device, dtype=matrix.dtype)
    C, expected = B.new_empty(matrix.shape[0], width), matrix.double() @ B.double()
    A, calls, formats = insum.sparse(matrix), [], []
    for options in choices.values():
        calls.append(partial(insum.compile(SPMM, **options), C=C, A=A, B=B))
        gpu.check(calls[-1], C, expected)
        formats.append(A.format)
    ours, *others = microseconds(matrix.device.type, calls)
    peer, best = min(zip(others, [*choices][1:], strict=True))
    return Result(name, "µs", ours, peer, {"chosen": formats[0], "best": best})


def force(formats: Sequence[str], **options: Any) -> dict[str, dict[str, Any]]:
    return {each: {"formats": {"A": each}, **options} for each in ("auto", *formats)}


def generate(device: str, block: int, density: float) -> torch.Tensor:
    """Random blocks, as CSR, which does not say that there are any."""
    torch.manual_seed(0)
    size, dtype = SQUARES[device]
    kept = 100 * torch.rand(size // block, size // block, device=device) < density
    mask = kept.repeat_interleave(block, 0).repeat_interleave(block, 1)
    return ((torch.rand_like(mask, dtype=dtype) + 0.5) * mask).to_sparse_csr()


def formats(device: str, data: Path | None) -> Iterator[Result]:
    for name, matrix in inputs.matrices(data):
        csr = gpu_products.to_torch(matrix, device)
        yield compare(name, csr, COLUMNS, force(SCATTERED))
    for sparsity in (50, 75, 90, 95, 99):
        csr = generate(device, 32, 100 - sparsity)
        name = f"32×32, {sparsity}% sparse"
        yield compare(name, csr, csr.shape[1], force(SCATTERED + BLOCKED))


def densities(device: str, _: Path | None) -> Iterator[Result]:
    for density in DENSITIES:
        csr = generate(device, 1, density)
        choices = force(("coo", "group:4", "dense"), precision="fast")
        yield compare(f"{density}%", csr, csr.shape[1], choices)


def tuning(device: str, data: Path | None) -> Iterator[Result]:
    choices: dict[str, dict[str, Any]] = {"default": {}, "tuned": {"tune": 10}}
    for name, matrix in inputs.matrices(data):
        yield compare(name, gpu_products.to_torch(matrix, device), COLUMNS, choices)
