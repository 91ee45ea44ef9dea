"""Statements that nothing was tuned for, beside PyTorch at its best."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import torch
from common import Result
from rounds import in_turns
from statements import STATEMENTS, Statement
from workload import Workload

import insum


def list_statements(aside: bool) -> list[Statement]:
    """Every third is kept aside: it is timed for the report, and guides no change."""
    return [each for at, each in enumerate(STATEMENTS) if (at % 3 == 2) == aside]


def _run(
    work: Workload, tensors: dict[str, Any], seed: Any, function: Callable[..., Any]
) -> list[torch.Tensor]:
    if seed is None:
        return [function(tensors)]
    leaves = {name: tensors[name].detach().requires_grad_() for name in work.leaves}
    result = function(tensors | leaves)
    return [result.detach(), *torch.autograd.grad(result, [*leaves.values()], seed)]


def list_variants(work: Workload) -> Iterator[tuple[str, Callable[..., Any]]]:
    """Each name's ending, with what runs Insum or a peer on that variant."""
    yield "", partial(_run, work, work.tensors, None)
    if transposed := work.transpose():
        yield ", transposed", partial(_run, work, transposed, None)
    if not work.statement.given:
        seed = work.make_values(work.shape)
        yield ", with gradients", partial(_run, work, work.tensors, seed)


def require_same(work: Workload, ours: Callable[[], Any], peer: Any) -> None:
    def run_afresh(call: Callable[[], Any]) -> list[torch.Tensor]:
        if work.statement.given:
            work.out.zero_()
        return [
            x.to(torch.promote_types(x.dtype, torch.float32), copy=True) for x in call()
        ]

    # A peer may round its partial sums to the narrow type.
    share = 2e-2 if work.statement.dtype.itemsize == 2 else 1e-3
    for found, expected in zip(run_afresh(ours), run_afresh(peer), strict=True):
        if not (found - expected).norm() <= share * expected.norm():
            raise ArithmeticError(
                f"{work.statement.name} is wrong, so it was not timed"
            )


def _time(device: str, calls: list[Callable[[], Any]]) -> list[float]:
    if device == "cpu":
        return [1e6 * each for each in in_turns(*calls, pause=0.01)]
    return [*map(gpu.microseconds, calls)]


def measure(statement: Statement, device: str) -> Iterator[Result]:
    torch.compiler.reset()
    work = Workload(statement, device)
    peers = [work.bind(each, x) for each in statement.peers for x in (False, True)]
    plain = 0.0
    for ending, run in list_variants(work):
        ours = partial(run, work.call_insum)
        require_same(work, ours, partial(run, peers[0]))
        calls: list[Callable[[], Any]] = [ours]
        for peer in peers:
            # On the CPU, PyTorch has no sparse product in f16.
            with contextlib.suppress(NotImplementedError):
                run(peer)
                calls.append(partial(run, peer))
        spent, *others = _time(device, calls)
        plain = plain or spent
        details: dict[str, float | str] = {"over_plain": spent / plain}
        if device != "cpu" and not ending:
            details = {"floor": work.count_bytes() / gpu.measure_copy_rate()}
        yield Result(statement.name + ending, "µs", spent, min(others), details)


def run(device: str, aside: bool, data: Path | None) -> Iterator[Result]:
    for statement in list_statements(aside):
        yield from measure(statement, device)


def against_tuner(_: Path | None) -> Iterator[Result]:
    """Every statement forward, those kept aside too."""
    for statement in STATEMENTS:
        work = Workload(statement, "cuda")
        tensors = work.tensors | work.sparse | {work.output: work.out}
        tuned = partial(insum.compile(statement.text, tune=10), **tensors)
        ours, peer = _time("cuda", [partial(work.f, **tensors), tuned])
        yield Result(statement.name, "µs", ours, peer)
