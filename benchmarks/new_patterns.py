"""Products with a matrix that has no plan, and what a plan then costs."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from common import COLUMNS, SPMM, Result
from rounds import in_turns

import insum


def on_cpu(columns: tuple[int, ...], data: Path | None) -> Iterator[Result]:
    """`columns` is empty for a vector."""
    f = insum.compile(SPMM if columns else "C[i] = A[i,k] * B[k]")
    for name, matrix in inputs.matrices(data):
        B = np.random.default_rng(0).random((matrix.shape[1], *columns), np.float32)
        ours, peer = partial(f, A=matrix, B=B), partial(matrix.__matmul__, B)
        np.testing.assert_allclose(ours(), matrix @ B, rtol=1e-3)
        found, wanted = in_turns(ours, peer)
        yield Result(name, "µs", 1e6 * found, 1e6 * wanted)


def on_gpu(data: Path | None) -> Iterator[Result]:
    """On the host's clock. Neither side keeps anything of the matrix."""
    import gpu
    import torch
    from gpu_products import to_torch

    f = insum.compile(SPMM)
    for name, matrix in inputs.matrices(data):
        A, B = to_torch(matrix), torch.rand(matrix.shape[1], COLUMNS, device="cuda")
        C = B.new_empty(matrix.shape[0], COLUMNS)
        gpu.check(partial(f, C=C, A=A, B=B), C, A.double() @ B.double())
        ours, wrapped, peer = (
            gpu.step_microseconds(call, 20)
            for call in (
                partial(f, A=A, B=B),
                lambda A=A, B=B: f(A=insum.sparse(A), B=B),
                partial(torch.sparse.mm, A, B),
            )
        )
        details: dict[str, float | str] = {
            "through_sparse": wrapped,
            "in_a_graph": gpu.microseconds(partial(f, A=A, B=B)),
        }
        yield Result(name, "µs", ours, peer, details)


def time_planning(csr: Any, B: Any, rounds: int = 5) -> float:
    """The microseconds that measuring and planning add to the calls that do them."""
    import gpu
    import torch

    def time_call(A: insum.SparseTensor) -> float:
        torch.cuda.synchronize()
        start = time.perf_counter()
        f(A=A, B=B)
        torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start)

    f, samples = insum.compile(SPMM), []
    for _ in range(rounds + 1):
        A, times = insum.sparse(csr), []
        for _ in gpu.until_planned(A):
            times.append(time_call(A))
        *unplanned, planning = times
        # Only the last two can measure the pattern.
        measuring = sum(each - min(unplanned) for each in unplanned[-2:])
        samples.append(measuring + planning - time_call(A))
    return statistics.median(samples[1:])


def planning(data: Path | None) -> Iterator[Result]:
    import gpu
    import torch
    from gpu_products import to_torch

    for name, matrix in inputs.matrices(data):
        A, B = to_torch(matrix), torch.rand(matrix.shape[1], COLUMNS, device="cuda")
        warm = gpu.microseconds(partial(insum.compile(SPMM), A=insum.sparse(A), B=B))
        yield Result(name, "µs", time_planning(A, B), max(5 * warm, 150))


def small_layer(_: Path | None) -> Iterator[Result]:
    """The host's time for a product and its gradients, beside a function that does nothing."""
    import gpu
    import torch

    class Bare(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            return x * 2

        @staticmethod
        def backward(ctx: Any, seed: Any) -> Any:
            return seed * 2

    T, S = edges = torch.randint(256, (2, 1024), device="cuda")
    v, B = (torch.rand(x, device="cuda") for x in (1024, (256, 32)))
    A, seed = insum.sparse(edges, v, (256, 256)), torch.ones_like(B.requires_grad_())
    listed = insum.compile("C[T[e],n] += v[e] * B[S[e],n]")
    layers = {
        "a sparse tensor": partial(insum.compile(SPMM), A=A, B=B),
        "index tensors": partial(listed, C=(256, 32), T=T, S=S, v=v, B=B),
    }

    def time_step(layer: Any) -> float:
        return gpu.step_microseconds(lambda: torch.autograd.grad(layer(), B, seed), 200)

    for name, layer in layers.items():
        yield Result(name, "µs", time_step(layer), time_step(partial(Bare.apply, B)))
