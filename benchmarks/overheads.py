"""What a call costs apart from its kernels: starting, compiling, launching, memory.

Run as a script, it is the fresh process that the start-up figures come from.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from common import COLUMNS, SPMM, Result, seconds

EDGES = "C[AM[p],n] += AV[p] * B[AK[p],n]"


def get_converter(device: str) -> Callable[[Any], Any]:
    if device == "cpu":
        return np.asarray
    import torch

    return partial(torch.tensor, device=device)


def make_graph(
    device: str, rows: int, entries: int, seed: int = 0, columns: int = COLUMNS
) -> dict[str, Any]:
    rng, convert = np.random.default_rng(seed), get_converter(device)
    AM, AK = (rng.random((2, entries)) ** 2 * rows).astype(np.int32)
    B = rng.random((rows, columns), np.float32)
    arrays = {
        "AM": AM,
        "AK": AK,
        "AV": rng.random(entries, np.float32),
        "B": B,
        "C": 0 * B,
    }
    return {name: convert(array) for name, array in arrays.items()}


def as_plain(graph: dict[str, Any]) -> dict[str, Any]:
    import insum

    A = insum.sparse(((graph["AM"], graph["AK"]), graph["AV"], (len(graph["B"]),) * 2))
    return {"A": A, "B": graph["B"], "C": graph["C"]}


def start(device: str, kind: str) -> None:
    graph = make_graph(device, 2048, 20_000)
    begin = time.perf_counter()
    import insum

    imported = time.perf_counter() - begin
    tensors = as_plain(graph)
    if kind == "blocks":
        halves = {name: tensors[name].half() for name in "BC"}
        tensors = {"A": tensors["A"].with_values(graph["AV"].half()), **halves}
    begin = time.perf_counter()
    f = insum.compile(
        SPMM, formats={"A": "block:32x32" if kind == "blocks" else "auto"}
    )
    f(**tensors)
    insum.synchronize()
    print(json.dumps([imported, time.perf_counter() - begin, f.costs.compile_seconds]))


def start_up(device: str) -> Iterator[Result]:
    for kind in ["graph"] if device == "cpu" else ["graph", "blocks"]:
        with tempfile.TemporaryDirectory() as folder:
            # The driver keeps its own cache of what it compiles from PTX.
            caches = {"INSUM_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder}
            command = [sys.executable, __file__, device, kind]
            cold, *later = (
                json.loads(subprocess.check_output(command, env=os.environ | caches))
                for _ in range(4)
            )
            warm = np.median(later, axis=0).tolist()
        yield Result(f"text to first result, {kind}, empty caches", "ms", 1e3 * cold[1])
        yield Result(
            f"text to loaded kernel, {kind}, empty caches", "ms", 1e3 * cold[2]
        )
        yield Result(
            f"text to first result, {kind}, warm disk cache", "ms", 1e3 * warm[1]
        )
    yield Result("import, after NumPy", "ms", 1e3 * warm[0])


def host_microseconds(call: Callable[[], object]) -> float:
    """In bursts too short to fill the GPU's queue, which would make the host wait."""
    import insum

    samples = []
    for _ in range(200):
        insum.synchronize()
        begin = time.perf_counter()
        for _ in range(50):
            call()
        samples.append((time.perf_counter() - begin) / 50)
    return 1e6 * statistics.median(samples)


def get_resident_megabytes() -> float:
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE") / 1e6


def measure(device: str, _: Path | None) -> Iterator[Result]:
    import insum

    yield from start_up(device)
    edges = make_graph(device, 4, 16, columns=8)
    plain, f = as_plain(edges), insum.compile(SPMM)
    # A row this long is split, so a kernel must clear it first.
    hub = (
        as_plain(make_graph(device, 2, 400, columns=COLUMNS))
        if device != "cpu"
        else None
    )
    calls = {
        "warm call, sparse operand": partial(f, **plain),
        "warm call, sparse operand, new output": partial(f, A=plain["A"], B=plain["B"]),
        "warm call, index tensors": partial(insum.compile(EDGES), **edges),
    }
    if hub:
        calls["warm call, sparse operand, two kernels"] = partial(f, **hub)
    for name, call in calls.items():
        yield Result(name, "µs", host_microseconds(call))

    graph = make_graph(device, 1 << 18, 1 << 22, columns=4)
    large = as_plain(graph)
    f(**large)
    plans = large["A"].plans

    def finish(call: Callable[[Any], object], argument: Any) -> None:
        call(argument)
        insum.synchronize()

    f(**large | {"A": large["A"].with_values(graph["AV"])})
    order = get_converter(device)(
        np.argsort(make_graph("cpu", 1 << 18, 1 << 22, columns=4)["AM"])
    )
    details: dict[str, float | str] = {
        "new_plans": large["A"].plans - plans,
        "one_gather_ms": 1e3 * seconds(partial(finish, graph["AV"].take, order)),
    }
    elapsed = seconds(partial(finish, large["A"].with_values, graph["AV"]))
    yield Result(
        "with_values, 4M unsorted entries", "ms", 1e3 * elapsed, details=details
    )

    before = get_resident_megabytes()
    for _call in range(100_000):
        calls["warm call, sparse operand, new output"]()
    yield Result("growth over 100,000 calls", "MB", get_resident_megabytes() - before)
    for first, count in (0, 1000), (1000, 10_000):
        before, compiled, begin = (
            get_resident_megabytes(),
            f.costs.compilations,
            time.perf_counter(),
        )
        for seed in range(first, first + count):
            f(
                **as_plain(
                    make_graph(device, 100 + seed % 97, 500 + seed % 997, seed, 8)
                )
            )
    details = {
        "compilations": f.costs.compilations - compiled,
        "ms_per_graph": 1e3 * (time.perf_counter() - begin) / count,
    }
    growth = get_resident_megabytes() - before
    yield Result(
        "growth over 10,000 graphs, after 1,000", "MB", growth, details=details
    )


if __name__ == "__main__":
    start(*sys.argv[1:])
