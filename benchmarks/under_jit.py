"""Statements with their gradients in JAX, beside XLA's own code for them."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from common import COLUMNS, SPMM, Result
from layers import DEPTH, HEADS, TRANSFORMER

import insum

# Otherwise JAX takes most of the GPU's memory from the suites that follow.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import jax.numpy as jnp
from jax.experimental.sparse import BCOO

Step = Callable[[], Any]


def _add_up(terms: Any, targets: Any, rows: int) -> Any:
    return jax.ops.segment_sum(terms, targets, rows, indices_are_sorted=True)


def _list_products(A: Any) -> list[Callable[..., Any]]:
    def by_bcoo(targets: Any, sources: Any, values: Any, B: Any) -> Any:
        parts = values, jnp.stack([targets, sources], 1)
        return BCOO(parts, shape=A.shape, indices_sorted=True, unique_indices=True) @ B

    return [
        lambda _, __, values, B: insum.einsum(SPMM, A=A.with_values(values), B=B),
        lambda T, S, values, B: _add_up(values[:, None] * B[S], T, A.shape[0]),
        by_bcoo,
    ]


def _list_layers(A: Any) -> list[Callable[..., Any]]:
    def by_segments(T: Any, S: Any, Q: Any, K: Any, V: Any) -> Any:
        scores = (Q[T] * K[S]).sum(-1)
        top = jax.ops.segment_max(scores, T, len(Q), indices_are_sorted=True)
        weights = jnp.exp(scores - jax.lax.stop_gradient(top)[T])
        weights /= _add_up(weights, T, len(Q))[T]
        return _add_up(weights[..., None] * V[S], T, len(Q))

    return [
        lambda _, __, Q, K, V: insum.einsum(TRANSFORMER, A=A, Q=Q, K=K, V=V),
        by_segments,
    ]


def _train(function: Callable[..., Any], ends: Any, seed: Any, *leaves: Any) -> Any:
    result, pull = jax.vjp(partial(function, *ends), *leaves)
    return result, *pull(seed)


def list_steps(work: str, data: Path | None) -> Iterator[tuple[str, list[Step]]]:
    """Insum's comes first. The peers have their edges in order of their targets."""
    rng = np.random.default_rng(0)
    for name, matrix in inputs.largest_graphs(data):
        ends = np.stack(matrix.tocoo().coords)
        A = insum.sparse((ends, jnp.ones(matrix.nnz), matrix.shape))
        shapes: list[Any] = [(A.shape[0], HEADS, DEPTH)] * 4
        if work == "product":
            shapes = [(A.shape[0], COLUMNS), matrix.nnz, (A.shape[0], COLUMNS)]
        arrays = [jnp.asarray(rng.standard_normal(x, np.float32) / 2) for x in shapes]
        steps: list[Step] = [
            partial(jax.jit(partial(_train, each)), tuple(jnp.asarray(ends)), *arrays)
            for each in (_list_products if work == "product" else _list_layers)(A)
        ]
        for peer in steps[1:]:
            for found, expected in zip(steps[0](), peer(), strict=True):
                if not jnp.linalg.norm(found - expected) <= 2e-3 * jnp.linalg.norm(
                    expected
                ):
                    raise ArithmeticError("the result is wrong, so it was not timed")
        yield name, steps


def time_step(step: Step, count: int = 20) -> float:
    samples = []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(count):
            results = step()
        jax.block_until_ready(results)
        samples.append((time.perf_counter() - start) / count)
    return 1e6 * statistics.median(samples)


def measure(name: str, steps: list[Step]) -> Result:
    return Result(name, "µs", time_step(steps[0]), min(map(time_step, steps[1:])))


def run(work: str, data: Path | None) -> Iterator[Result]:
    for name, steps in list_steps(work, data):
        yield measure(name, steps)
