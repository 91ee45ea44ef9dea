"""Timing on a machine that does other work too."""

import time
from collections.abc import Callable


def fastest(call: Callable[[], object], budget: float) -> float:
    """The least time of as many calls as fit in `budget` seconds, or of one."""
    samples: list[float] = []
    while not samples or sum(samples) < budget:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return min(samples)


def in_turns(*calls: Callable[[], object], pause: float = 0.0) -> list[float]:
    """The least time of each call, over three rounds in which they take turns.

    A pause before each turn lets the threads of the one before it go to sleep.
    """
    best = [float("inf")] * len(calls)
    for _ in range(3):
        for side, call in enumerate(calls):
            time.sleep(pause)
            best[side] = min(best[side], fastest(call, 0.08))
    return best
