"""Checking and timing a call on a GPU."""

import functools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

import insum

T = TypeVar("T")
SAMPLES = 31


@functools.cache
def _scratch() -> torch.Tensor:
    cache = torch.cuda.get_device_properties().L2_cache_size
    return torch.empty(4 * cache, dtype=torch.uint8, device="cuda")


def check(
    call: Callable[[], object],
    output: torch.Tensor,
    expected: torch.Tensor,
    roundings: int = 1,
) -> None:
    """Raises unless `call` turns an output full of NaN into `expected`.

    A peer that rounds its partial sums is allowed more `roundings`.
    """
    output.fill_(torch.nan)
    call()
    allowed = roundings * max(1e-5, torch.finfo(output.dtype).eps)
    errors = (output.to(expected.dtype) - expected).reshape(len(output), -1).norm(dim=1)
    # Row by row, so that one wrong row cannot hide among a million.
    if not (errors <= allowed * expected.reshape(len(output), -1).norm(dim=1)).all():
        raise ArithmeticError("the result is wrong, so it was not timed")


def require_close(
    found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]
) -> None:
    """Raises unless each of `found` is within two roundings, over its whole norm."""
    for left, right in zip(found, expected, strict=False):
        if not (left - right).norm() <= 2 * torch.finfo(left.dtype).eps * right.norm():
            raise ArithmeticError("the result is wrong, so it was not timed")


def microseconds(call: Callable[[], object]) -> float:
    """The median time of a CUDA graph of all that `call` launches, from a flushed L2."""
    graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
        torch.cuda.synchronize()
        graph.capture_begin()
        call()
        graph.capture_end()
    pairs = []
    for _ in range(SAMPLES):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        _scratch().zero_()
        start.record()
        graph.replay()
        stop.record()
        pairs.append((start, stop))
    torch.cuda.synchronize()
    return 1e3 * float(
        statistics.median(start.elapsed_time(stop) for start, stop in pairs)
    )


@functools.cache
def measure_copy_rate() -> float:
    source = torch.randn(1 << 28, device="cuda")
    copy = functools.partial(torch.neg, source, out=torch.empty_like(source))
    return 2 * source.nbytes / microseconds(copy)


def floor_microseconds(*operands: torch.Tensor) -> float:
    """The time to move each operand once, at the rate of a large copy."""
    return sum(each.nbytes for each in operands) / measure_copy_rate()


def kernel_microseconds(call: Callable[[], object]) -> float:
    """The median time in the kernels of `call`, from a flushed L2, for what no graph can hold."""
    call()
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA]
    ) as profile:
        for _ in range(SAMPLES):
            _scratch().bitwise_not_()
            call()
        torch.cuda.synchronize()
    samples: list[float] = []
    events = [each for each in profile.events() if each.device_type.name == "CUDA"]
    for event in sorted(events, key=lambda each: each.time_range.start):
        if "bitwise_not" in event.name:
            samples.append(0)
        elif samples:
            samples[-1] += event.time_range.elapsed_us()
    return statistics.median(samples)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most memory that a warm `call` takes from PyTorch, beyond its operands."""
    call()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return torch.cuda.max_memory_allocated() - before


def until_planned(A: insum.SparseTensor) -> Iterator[None]:
    """Yields for each call that is to be made."""
    for _ in range(10_000):
        if A.plans:
            return
        yield
    raise MemoryError("the GPU has no room for a plan")


def count_free_bytes() -> int:
    return torch.cuda.mem_get_info()[0]


def watch_memory(call: Callable[[], T]) -> tuple[T, int]:
    """The result of `call`, and the fewest bytes that were seen free while it ran."""
    with ThreadPoolExecutor(1) as pool:
        running, least = pool.submit(call), count_free_bytes()
        while not running.done():
            least = min(least, count_free_bytes())
    return running.result(), min(least, count_free_bytes())


def step_microseconds(call: Callable[[], object], steps: int = 10) -> float:
    """The median time of a step in a loop, host included, for what no graph can hold."""
    for _ in range(3):
        call()
    samples = []
    for _ in range(5):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(steps):
            call()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - start) / steps)
    return 1e6 * statistics.median(samples)
