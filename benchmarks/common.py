"""What the suites share."""

import dataclasses
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path

SPMM = "C[i,n] = A[i,k] * B[k,n]"
COLUMNS = 128


@dataclasses.dataclass
class Result:
    """One measurement of Insum, and of its peer in the same run if it has one."""

    name: str
    unit: str
    insum: float
    peer: float | None = None
    details: dict[str, float | str] = dataclasses.field(default_factory=dict)

    @property
    def speedup(self) -> float | None:
        return None if self.peer is None else self.peer / self.insum


@dataclasses.dataclass
class Suite:
    title: str
    # Takes the folder of public data, if there is one.
    run: Callable[[Path | None], Iterator[Result]]
    peer: str | None = None
    needs_gpu: bool = False
    # A peer that is installed apart.
    package: str | None = None


def seconds(call: Callable[[], object], budget: float = 0.5) -> float:
    """The median time of a warm call, over at least three."""
    call()
    samples: list[float] = []
    while len(samples) < 3 or sum(samples) < budget:
        start = time.perf_counter()
        call()
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)
