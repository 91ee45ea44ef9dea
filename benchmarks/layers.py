"""Whole layers over a planned graph: attention, a finish, and gradients."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import inputs
import numpy as np
import torch
from common import COLUMNS, SPMM, Result, seconds

import insum

HEADS, DEPTH = 4, 32
TRANSFORMER = "O[i,h,d] = softmax[j](A[i,j] * Q[i,h,c] * K[j,h,c]) * V[j,h,d]"
GATV2 = """O[i,h,d] = softmax[j](A[i,j] * a[h,c] * leaky_relu(L[i,h,c] + R[j,h,c], 0.2))
                      * R[j,h,d]"""
WITH_EDGES = f"""O[i,h,d] = softmax[j](A[i,j] * Q[i,h,c] * (K[j,h,c] + E[i,j,h,c])
                            * {DEPTH**-0.5}) * (V[j,h,d] + E[i,j,h,d])"""
EDGE_LIST = "O[T[e],h,d] += softmax[e by T[e]](Q[T[e],h,c] * K[S[e],h,c]) * V[S[e],h,d]"
FINISHED = "C[i,n] = relu(A[i,k] * B[k,n] + bias[n])"
_TEXTS = {
    "transformer": TRANSFORMER,
    "gatv2": GATV2,
    "edge features": WITH_EDGES,
    "finish": FINISHED,
}

Tensors = Sequence[torch.Tensor]


def graphs(
    data: Path | None, device: str
) -> Iterator[tuple[str, insum.SparseTensor, torch.Tensor, torch.Tensor]]:
    """The square files of more than 100,000 entries, with their targets and sources."""
    for name, matrix in inputs.files(data):
        if matrix.shape[0] == matrix.shape[1] and matrix.nnz > 100_000:
            targets, sources = (
                torch.tensor(each, device=device).long()
                for each in matrix.tocoo().coords
            )
            ones = torch.ones(matrix.nnz, device=device)
            A = insum.sparse((torch.stack([targets, sources]), ones, matrix.shape))
            yield name, A, targets, sources


def _aggregate(
    scores: torch.Tensor, messages: torch.Tensor, targets: torch.Tensor, like: Any
) -> torch.Tensor:
    """PyG's softmax and sum, as they are when it is compiled."""
    rows = like.new_zeros(like.shape[:2])
    index = targets[:, None].expand_as(scores)
    top = rows.scatter_reduce(0, index, scores.detach(), "amax", include_self=False)
    weights = (scores - top.index_select(0, targets)).exp()
    totals = rows.scatter_add(0, index, weights) + 1e-16
    weighed = messages * (weights / totals.index_select(0, targets))[..., None]
    return torch.zeros_like(like).scatter_add(
        0, index[..., None].expand_as(weighed), weighed
    )


def _transformer(targets: Any, sources: Any, Q: Any, K: Any, V: Any) -> torch.Tensor:
    scores = (Q.index_select(0, targets) * K.index_select(0, sources)).sum(-1)
    return _aggregate(scores, V.index_select(0, sources), targets, Q)


def _gatv2(targets: Any, sources: Any, a: Any, L: Any, R: Any) -> torch.Tensor:
    messages = R.index_select(0, sources)
    hidden = torch.nn.functional.leaky_relu(L.index_select(0, targets) + messages, 0.2)
    return _aggregate((hidden * a).sum(-1), messages, targets, L)


_LAYERS: dict[str, tuple[str, Callable[..., torch.Tensor]]] = {
    "transformer": (TRANSFORMER, _transformer),
    "gatv2": (GATV2, _gatv2),
    "edge-list": (EDGE_LIST, _transformer),
}


def _step(
    function: Callable[..., Any], seed: torch.Tensor | None, leaves: Tensors
) -> Tensors:
    """The result and, given its gradient, those of the leaves."""
    with torch.set_grad_enabled(seed is not None):
        result = function(*leaves)
    if seed is None:
        return [result]
    return result.detach(), *torch.autograd.grad(result, leaves, seed)


def _bind(
    f: insum.Statement, names: list[str], graph: dict[str, Any]
) -> Callable[..., Any]:
    return lambda *leaves: f(**graph, **dict(zip(names, leaves, strict=True)))


def _require_close(found: Tensors, expected: Tensors, share: float = 1e-4) -> None:
    for left, right in zip(found, expected, strict=True):
        if not (left.float() - right.float()).norm() <= share * right.float().norm():
            raise ArithmeticError("the result is wrong, so it was not timed")


def _list_steps(
    layer: str, trains: bool, device: str, data: Path | None
) -> Iterator[tuple[str, Callable[[], Tensors], Callable[[], Tensors]]]:
    """The peer is compiled for these heads. Beside a plan, it has sorted edges."""
    text, formulas = _LAYERS[layer]
    f = insum.compile(text)
    compiled = torch.compile(formulas)
    for name, A, *ends in graphs(data, device):
        shape = A.shape[0], HEADS, DEPTH
        graph: dict[str, Any] = {"A": A}
        order = (
            torch.arange(A.entries) if "A" in f.tensors else torch.randperm(A.entries)
        )
        targets, sources = (each[order] for each in ends)
        if "A" not in f.tensors:
            graph = {"O": shape, "T": targets, "S": sources}
        names = [each for each in f.tensors[1:] if each not in graph]
        leaves = [
            torch.randn(shape[each == "a" :], device=device).mul(0.5).requires_grad_()
            for each in names
        ]
        for each in targets, sources, *leaves:
            if len(each) > HEADS:
                torch._dynamo.maybe_mark_dynamic(each, 0)
        seed = torch.randn(shape, device=device) if trains else None
        ours = partial(_step, _bind(f, names, graph), seed, leaves)
        peer = partial(_step, partial(compiled, targets, sources), seed, leaves)
        _require_close(ours(), peer())
        yield name, ours, peer


def attention(layer: str, trains: bool, data: Path | None) -> Iterator[Result]:
    for name, ours, peer in _list_steps(layer, trains, "cuda", data):
        extra = gpu.peak_bytes(ours) - sum(each.nbytes for each in ours())
        details: dict[str, float | str] = {
            "extra_over_output": extra / ours()[0].nbytes
        }
        yield Result(
            name, "µs", gpu.microseconds(ours), gpu.microseconds(peer), details
        )


def wall_clock(threads: bool, data: Path | None) -> Iterator[Result]:
    """With `threads`, autograd hands each backward pass to another, as by default."""
    for name, *steps in _list_steps("transformer", True, "cuda", data):
        with torch.autograd.set_multithreading_enabled(threads):
            ours, peer = (gpu.step_microseconds(each, 20) for each in steps)
        yield Result(name, "µs", ours, peer)


def on_cpu(data: Path | None) -> Iterator[Result]:
    for name, ours, peer in _list_steps("transformer", True, "cpu", data):
        yield Result(name, "ms", 1e3 * seconds(ours), 1e3 * seconds(peer))


def against_anemoi(data: Path | None) -> Iterator[Result]:
    from anemoi.models.triton.gt import graph_transformer_attention_conv as convolve

    f = insum.compile(WITH_EDGES, out_dtype="f16")
    for name, A, targets, sources in graphs(data, "cuda"):
        nodes = torch.arange(A.shape[0] + 1, device="cuda")
        by_source, order = sources.sort(stable=True)
        csc = sources.int(), torch.searchsorted(targets, nodes).int()
        reverse = torch.searchsorted(by_source, nodes).int(), order.int(), targets.int()
        seed, *leaves = (
            torch.randn(rows, HEADS, DEPTH, device="cuda").half().requires_grad_()
            for rows in (*[A.shape[0]] * 4, A.entries)
        )

        def layer(Q: Any, K: Any, V: Any, E: Any, A: insum.SparseTensor = A) -> Any:
            return f(A=A, Q=Q, K=K, V=V, E=A.with_values(E))

        ours, peer = (
            partial(_step, each, seed.detach(), leaves)
            for each in (layer, partial(convolve, csc=csc, reverse=reverse))
        )
        _require_close(ours(), peer(), 5e-3)
        yield Result(name, "µs", gpu.microseconds(ours), gpu.microseconds(peer))


def _list_products(data: Path | None) -> Iterator[tuple[str, insum.SparseTensor, Any]]:
    for name, A, *_ in graphs(data, "cuda"):
        weighted = A.with_values(torch.rand(A.entries, device="cuda"))
        yield name, weighted, torch.randn(A.shape[1], COLUMNS, device="cuda")


def finish(data: Path | None) -> Iterator[Result]:
    bare = insum.compile(SPMM)
    layer = insum.compile(FINISHED)
    bias = torch.randn(COLUMNS, device="cuda")
    for name, A, B in _list_products(data):
        ours, peer = partial(layer, A=A, B=B, bias=bias), partial(bare, A=A, B=B)
        _require_close([ours()], [(peer() + bias).relu()])
        yield Result(name, "µs", gpu.microseconds(ours), gpu.microseconds(peer))


def both_gradients(data: Path | None) -> Iterator[Result]:
    """The gradients' time is what they add to a forward pass with trained values.

    The peer is the product with fixed values, which has no values to pack.
    """
    f = insum.compile(SPMM)
    for name, A, B in _list_products(data):

        def multiply(values: Any, B: Any, A: insum.SparseTensor = A) -> Any:
            return f(A=A.with_values(values), B=B)

        bare = gpu.microseconds(partial(f, A=A, B=B))
        leaves = A.values.requires_grad_(), B.requires_grad_()
        forward, whole = (
            gpu.microseconds(partial(_step, multiply, seed, leaves))
            for seed in (None, torch.randn_like(B))
        )
        yield Result(name, "µs", whole - forward, bare)


def compiling(device: str, data: Path | None) -> Iterator[Result]:
    """The first forward pass and the first backward pass, with empty caches."""
    for name in _TEXTS:
        with tempfile.TemporaryDirectory() as folder:
            caches = {"INSUM_CACHE_DIR": folder, "CUDA_CACHE_PATH": folder}
            command = [sys.executable, __file__, name, device]
            times = subprocess.check_output(command, env=os.environ | caches).split()
        for half, each in zip(("forward", "backward"), times, strict=True):
            yield Result(f"{name}, {half}", "ms", 1e3 * float(each))


def _time_first_step(text: str, device: str) -> None:
    graph = inputs.rmat(14).tocsr().tocoo()
    ones = torch.ones(graph.nnz, device=device)
    A = insum.sparse(
        (torch.tensor(np.stack(graph.coords), device=device), ones, graph.shape)
    )
    nodes = graph.shape[0]
    shapes = {
        "a": (HEADS, DEPTH),
        "E": (graph.nnz, HEADS, DEPTH),
        "B": (nodes, COLUMNS),
        "bias": (COLUMNS,),
    }
    f = insum.compile(text)
    leaves = {
        name: torch.randn(
            shapes.get(name, (nodes, HEADS, DEPTH)), device=device
        ).requires_grad_()
        for name in f.tensors[2:]
    }
    tensors = {
        name: A.with_values(x) if name == "E" else x for name, x in leaves.items()
    }
    # PyTorch's own first call and first backward pass import much.
    insum.einsum("s = x[i]", x=ones.clone().requires_grad_()).backward(ones[0])
    start = time.perf_counter()
    result = f(A=A, **tensors)
    middle = time.perf_counter()
    result.backward(result.detach())
    print(middle - start, time.perf_counter() - middle)


if __name__ == "__main__":
    _time_first_step(_TEXTS[sys.argv[1]], sys.argv[2])
