"""Sparse times sparse, and MTTKRP, beside their peers."""

import ctypes
import itertools
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp
from common import Result, seconds
from rounds import fastest

import insum

SQUARE = "C[i,j] = A[i,k] * A[k,j]"
MTTKRP = "M[i,r] = T[i,j,k] * U[j,r] * V[k,r]"
RANK = 32
# The peers run out of memory on squares with many more pairs of entries.
MOST_PAIRS = 300_000_000


def _squares(data: Path | None) -> Iterator[tuple[str, Any]]:
    for path in sorted(data.glob("matrices/*.mtx*")) if data else []:
        matrix = insum.read(path, dtype="f32").to_scipy().tocsr()
        matrix.sum_duplicates()
        matrix.data[:] = np.random.default_rng(0).uniform(0.5, 1.5, matrix.nnz)
        rows, columns = matrix.shape
        if (
            rows == columns
            and np.diff(matrix.indptr)[matrix.indices].sum() < MOST_PAIRS
        ):
            yield path.name.split(".mtx")[0], matrix


def _check(result: insum.SparseTensor, matrix: Any) -> None:
    expected = matrix @ matrix
    expected.sort_indices()
    found = result.to_scipy()
    np.testing.assert_array_equal(found.col, expected.indices)
    np.testing.assert_allclose(found.data, expected.data, rtol=1e-4)


def _time_first_call(
    make: Callable[[], insum.SparseTensor], wait: Callable[[], None]
) -> float:
    """The median seconds of a square whose kernel exists, and whose plan does not."""
    f, samples = insum.compile(SQUARE), []
    for _ in range(7):
        A = make()
        wait()
        start = time.perf_counter()
        f(A=A)
        wait()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def _time_beside_scipy(matrix: Any) -> tuple[float, float]:
    """Each side's least time over calls in turn, where Insum's has no plan yet."""
    f = insum.compile(SQUARE)
    ours: list[float] = []
    theirs: list[float] = []
    while len(ours) < 3 or sum(ours) + sum(theirs) < 1:
        ours.append(fastest(partial(f, A=insum.sparse(matrix)), 0))
        theirs.append(fastest(partial(matrix.__matmul__, matrix), 0))
    return min(ours), min(theirs)


def squares_on_cpu(data: Path | None) -> Iterator[Result]:
    """With the symbolic phase. SciPy leaves its rows unsorted, and Insum sorts them."""
    for name, matrix in _squares(data):
        warm = partial(insum.compile(SQUARE), A=insum.sparse(matrix))
        _check(warm(), matrix)
        reused = 1e3 * seconds(warm)
        del warm
        first, peer = _time_beside_scipy(matrix)
        yield Result(name, "ms", 1e3 * first, 1e3 * peer, {"plan_reused": reused})


def _extreme_squares() -> Iterator[tuple[str, Any]]:
    """Many pairs for each entry of the result, and then the most rows for each."""
    blocks = sp.kron(sp.eye_array(512), np.ones((128, 128)), "csr")
    yield "blocks of 128×128", blocks.astype(np.float32)
    size = 1 << 23
    rows = np.arange(size, dtype=np.int32)
    columns = np.random.default_rng(0).permutation(rows)
    ones = np.ones(size, np.float32)
    yield "a permutation", sp.coo_array((ones, (rows, columns)))
    yield "the same, unsorted", sp.coo_array((ones, (columns, rows)))


def _measure_growth(call: Callable[[], Any]) -> tuple[Any, int]:
    """What a call gives, and the most that it adds to the resident bytes."""

    def read(field: str) -> int:
        found = re.search(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())
        assert found
        return 1024 * int(found[1])

    # Memory that was freed but kept would hide what the call takes.
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read("VmRSS")
    return call(), read("VmHWM") - before


def memory_of_squares(data: Path | None) -> Iterator[Result]:
    """The peak counts the operand, the result, the plan and all work space."""
    entry_bytes = 12
    f = insum.compile(SQUARE)
    f(A=insum.sparse(sp.eye_array(2, dtype=np.float32)))
    for name, matrix in itertools.chain(_squares(data), _extreme_squares()):
        result, growth = _measure_growth(partial(f, A=insum.sparse(matrix)))
        matrix = matrix.tocsr()
        _check(result, matrix)
        peak = growth + entry_bytes * matrix.nnz
        pairs = np.diff(matrix.indptr)[matrix.indices].sum()
        details: dict[str, float | str] = {
            "peak_mb": peak / 1e6,
            "pairs_per_entry": float(pairs / result.entries),
        }
        ratio = peak / (entry_bytes * (matrix.nnz + result.entries))
        del result
        yield Result(name, "x", ratio, details=details)


def squares_on_gpu(reused: bool, data: Path | None) -> Iterator[Result]:
    """Beside cuSPARSE with its symbolic phase. Both allocate."""
    import gpu
    import gpu_products
    import torch

    for name, matrix in _squares(data):
        csr = gpu_products.to_torch(matrix)
        warm = partial(insum.compile(SQUARE), A=insum.sparse(csr))
        _check(warm(), matrix)
        if reused:
            ours = gpu.step_microseconds(warm)
        else:
            make = partial(insum.sparse, csr)
            ours = 1e6 * _time_first_call(make, torch.cuda.synchronize)
        try:
            peer = gpu.step_microseconds(partial(torch.mm, csr, csr), 3)
        except RuntimeError:
            peer = None
        yield Result(name, "µs", ours, peer)


def memory_of_squares_on_gpu(data: Path | None) -> Iterator[Result]:
    """In a new process, whose pools of memory are empty."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield from pool.submit(_measure_squares_on_gpu, data).result()


def _measure_squares_on_gpu(data: Path | None) -> list[Result]:
    """All that the driver has given out since the start, sampled during the call."""
    import gpu
    import gpu_products
    import torch

    f = insum.compile(SQUARE)
    f(A=gpu_products.to_torch(sp.eye_array(1 << 13, format="csr", dtype=np.float32)))
    torch.cuda.empty_cache()
    start, results = gpu.count_free_bytes(), []
    for name, matrix in itertools.chain(_squares(data), [next(_extreme_squares())]):
        A = insum.sparse(gpu_products.to_torch(matrix))
        torch.cuda.empty_cache()
        square, least = gpu.watch_memory(partial(f, A=A))
        peak, held = start - least, 12 * (matrix.nnz + square.entries)
        _check(square, matrix)
        del square, A
        torch.cuda.empty_cache()
        details: dict[str, float | str] = {
            "peak_mb": peak / 1e6,
            "held_mb": held / 1e6,
            "left_mb": (start - gpu.count_free_bytes()) / 1e6,
        }
        results.append(Result(name, "x", peak / held, details=details))
    return results


def mttkrp(data: Path | None) -> Iterator[Result]:
    """Beside gather, multiply and index_add under torch.compile, in CUDA graphs."""
    import gpu
    import torch

    def scatter(rows: int, coords: Any, values: Any, U: Any, V: Any) -> Any:
        terms = values[:, None] * U[coords[1]] * V[coords[2]]
        return U.new_zeros(rows, RANK).index_add_(0, coords[0], terms)

    for path in sorted(data.glob("tensors/*.tns*")) if data else []:
        T = insum.read(path, dtype="f32").to(torch.device("cuda"))
        U, V = (torch.rand(length, RANK, device="cuda") for length in T.shape[1:])
        M = torch.empty(T.shape[0], RANK, device="cuda")
        parts = T.shape[0], T.coords.long(), T.values
        call = partial(insum.compile(MTTKRP), M=M, T=T, U=U, V=V)
        gpu.check(call, M, scatter(*parts, U.double(), V.double()))
        peer = partial(torch.compile(scatter, dynamic=False), *parts, U, V)
        peer()
        name = path.name.split(".tns")[0]
        yield Result(name, "µs", gpu.microseconds(call), gpu.microseconds(peer))
