"""Graphs whose dense operand is far larger than L2, beside cuSPARSE."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cusparse
import gpu
import torch
from common import COLUMNS, SPMM, Result
from new_patterns import time_planning

import insum

STAND_INS = {
    "arxiv-like": (169_343, 1_166_243, 400, 0.65),
    "Reddit-like": (232_965, 57_307_946, 41, 0.76),
    "products-like": (2_449_029, 61_859_140, 2000, 0.8),
}
"""Nodes, edges, equal communities, and the share of the edges inside those."""


def generate(
    nodes: int, edges: int, communities: int, inside: float, *, shuffled: bool
) -> torch.Tensor:
    """A symmetric matrix, whose nodes are drawn by lognormal weights."""
    torch.manual_seed(0)
    rand = partial(torch.rand, edges, dtype=torch.float64, device="cuda")
    totals = torch.randn(nodes, dtype=torch.float64, device="cuda").exp().cumsum(0)
    starts = torch.cat([totals.new_zeros(1), totals])
    size = -(-nodes // communities)
    sources = torch.searchsorted(totals, rand() * totals[-1])
    stays, first = rand() < inside, sources // size * size
    low = starts[first * stays]
    high = starts[torch.where(stays, (first + size).clamp(max=nodes), nodes)]
    targets = torch.searchsorted(totals, low + rand() * (high - low))
    if shuffled:
        labels = torch.randperm(nodes, device="cuda")
        sources, targets = labels[sources], labels[targets]
    cells = torch.cat([sources * nodes + targets, targets * nodes + sources]).unique()
    pointers = torch.searchsorted(cells, torch.arange(nodes + 1, device="cuda") * nodes)
    values = torch.rand(len(cells), device="cuda") + 0.5
    return torch.sparse_csr_tensor(
        pointers.int(), (cells % nodes).int(), values, (nodes, nodes)
    )


def measure(name: str, csr: torch.Tensor) -> Result:
    B = torch.rand(csr.shape[1], COLUMNS, device="cuda")
    C, expected = torch.empty_like(B), csr.double() @ B.double()
    peers = []
    for _, multiply in cusparse.products(csr, B, C):
        gpu.check(multiply, C, expected)
        peers.append(gpu.microseconds(multiply))
    A = insum.sparse(csr)
    call = partial(insum.compile(SPMM), C=C, A=A, B=B)
    for _ in gpu.until_planned(A):
        call()
    gpu.check(call, C, expected)
    ours = gpu.microseconds(call)
    details: dict[str, float | str] = {
        "entries": A.entries,
        "products_to_plan": time_planning(csr, B, 1) / ours,
        "plan_over_coo": A.plan_bytes / (12 * A.entries),
    }
    return Result(name, "µs", ours, min(peers), details)


def run(_: Path | None) -> Iterator[Result]:
    for name, sizes in STAND_INS.items():
        for order in "shuffled", "in order":
            csr = generate(*sizes, shuffled=order == "shuffled")
            yield measure(f"{name}, {order}", csr)


def memory(_: Path | None) -> Iterator[Result]:
    """In a new process, whose pools of memory are empty."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(_measure_memory).result()


def _plan(f: insum.Statement, A: insum.SparseTensor, **dense: torch.Tensor) -> None:
    for _ in gpu.until_planned(A):
        f(A=A, **dense)
    insum.synchronize()


def _measure_memory() -> list[Result]:
    """The most that the driver gives to any but PyTorch, plus the packed values.

    That includes loaded kernels, and whatever Insum's pool has set aside. An unplanned
    call's memory is PyTorch's, and is reported apart.
    """
    results = []
    # These load PyTorch's kernels, which take memory of their own.
    generate(*STAND_INS["arxiv-like"], shuffled=True).to_sparse_coo()
    start = gpu.count_free_bytes() + torch.cuda.memory_reserved()
    for name in "Reddit-like", "products-like":
        csr = generate(*STAND_INS[name], shuffled=True)
        coo = csr.to_sparse_coo()
        order = torch.randperm(len(csr.values()), device="cuda")
        unsorted = (coo.indices()[:, order], coo.values()[order], csr.shape)
        B = torch.rand(csr.shape[1], COLUMNS, device="cuda")
        for layout, text, given in (
            ("CSR", SPMM, csr),
            ("transposed", "C[k,n] = A[i,k] * B[i,n]", csr),
            ("unsorted", SPMM, unsorted),
        ):
            A, C, f = insum.sparse(given), torch.empty_like(B), insum.compile(text)
            insum.synchronize()
            before, matrix = torch.cuda.memory_allocated(), 12 * A.entries
            # PyTorch then has all that it needs in its cache.
            torch.empty(3 * matrix, dtype=torch.uint8, device="cuda")
            reserved = torch.cuda.memory_reserved()
            torch.cuda.reset_peak_memory_stats()
            _, least = gpu.watch_memory(partial(_plan, f, A, C=C, B=B))
            packed = torch.cuda.memory_allocated() - before
            peak = start - reserved - least + packed
            details: dict[str, float | str] = {
                "peak_mb": peak / 1e6,
                "unplanned": (torch.cuda.max_memory_allocated() - before) / matrix,
            }
            results.append(
                Result(f"{name}, {layout}", "x", peak / matrix, details=details)
            )
    return results
