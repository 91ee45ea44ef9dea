"""Gradients, changing graphs and whole training steps on a GPU."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import inputs
import torch
from common import COLUMNS, SPMM, Result
from gpu_products import to_torch

import insum

EDGES = "C[AM[p],n] += AV[p] * B[AK[p],n]"


def _random(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", requires_grad=True)


def _require_close(
    found: Sequence[torch.Tensor], expected: Sequence[torch.Tensor]
) -> None:
    for left, right in zip(found, expected, strict=True):
        left, right = (
            each.values() if each.is_sparse_csr else each for each in (left, right)
        )
        if not (left - right).norm() <= 1e-4 * right.norm():
            raise ArithmeticError("the result is wrong, so it was not timed")


def _differentiate(
    function: Callable[..., Any], G: torch.Tensor, *leaves: torch.Tensor
) -> Sequence[torch.Tensor]:
    C = function(*leaves)
    return C, *torch.autograd.grad(C, leaves, G)


def _evaluate(
    function: Callable[..., Any], _: torch.Tensor, *leaves: torch.Tensor
) -> Sequence[torch.Tensor]:
    with torch.no_grad():
        return [function(*leaves)]


def backward(data: Path | None) -> Iterator[Result]:
    f = insum.compile(SPMM)
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix)
        A, v = insum.sparse(csr), csr.values().clone().requires_grad_()
        B, G = _random(matrix.shape[1], COLUMNS), _random(matrix.shape[0], COLUMNS)

        def multiply(
            v: torch.Tensor, B: torch.Tensor, A: insum.SparseTensor = A
        ) -> Any:
            return f(A=A.with_values(v), B=B)

        ours = partial(_differentiate, multiply, G, v, B)
        peer = partial(_differentiate, torch.sparse.mm, G, csr.requires_grad_(), B)
        _require_close(ours(), peer())
        yield Result(
            name, "µs", gpu.step_microseconds(ours), gpu.step_microseconds(peer)
        )


def edges(gradients: bool, data: Path | None) -> Iterator[Result]:
    """Neither side may sort or plan. Both are timed in a graph, without the host."""
    f = insum.compile(EDGES)

    def add(
        rows: int, AM: torch.Tensor, AK: torch.Tensor, AV: torch.Tensor, B: torch.Tensor
    ) -> Any:
        return B.new_zeros(rows, COLUMNS).index_add(
            0, AM, AV[:, None] * B.index_select(0, AK)
        )

    def multiply(
        rows: int, AM: torch.Tensor, AK: torch.Tensor, AV: torch.Tensor, B: torch.Tensor
    ) -> Any:
        return f(C=(rows, COLUMNS), AM=AM, AK=AK, AV=AV, B=B)

    compiled = torch.compile(add, dynamic=True)
    for name, matrix in inputs.matrices(data):
        order = torch.randperm(matrix.nnz, device="cuda")
        AM, AK = (
            torch.tensor(each, device="cuda")[order].long()
            for each in matrix.tocoo().coords
        )
        leaves = _random(matrix.nnz), _random(matrix.shape[1], COLUMNS)
        G = _random(matrix.shape[0], COLUMNS)
        ours, peer = (
            partial(
                _differentiate if gradients else _evaluate,
                partial(function, len(G), AM, AK),
                G,
                *leaves,
            )
            for function in (multiply, compiled)
        )
        _require_close(ours(), peer())
        results = sum(each.nbytes for each in ours())
        details: dict[str, float | str] = {
            "peak_over_results": gpu.peak_bytes(ours) / results
        }
        yield Result(
            name, "µs", gpu.microseconds(ours), gpu.microseconds(peer), details
        )


def _train(
    layers: Any, convolve: Callable[..., Any], x: torch.Tensor, labels: torch.Tensor
) -> Callable[[], Any]:
    optimizer = torch.optim.SGD(layers.parameters(), lr=0, fused=True)

    def step() -> Any:
        optimizer.zero_grad()
        h = x
        for number, layer in enumerate(layers):
            h = convolve(layer, h.relu() if number else h)
        torch.nn.functional.cross_entropy(h, labels).backward()
        optimizer.step()
        return [each.grad for each in layers.parameters()]

    return step


def gcn(data: Path | None) -> Iterator[Result]:
    """Both sides have the same layers and one normalised matrix, made beforehand."""
    from torch_geometric import EdgeIndex
    from torch_geometric.nn import GCNConv

    for name, matrix in inputs.largest_graphs(data):
        csr = to_torch(matrix * (matrix.shape[0] / matrix.nnz))
        A, nodes = insum.sparse(csr), matrix.shape[0]
        x, labels = (
            _random(nodes, COLUMNS).detach(),
            torch.randint(COLUMNS, (nodes,), device="cuda"),
        )
        layers = torch.nn.ModuleList(
            GCNConv(COLUMNS, COLUMNS, normalize=False) for _ in range(3)
        ).cuda()
        pairs, weights = A.coords.long().flip(0).contiguous(), A.values
        graphs = {
            "csr": (csr,),
            "edge list": (pairs, weights),
            "EdgeIndex": (
                EdgeIndex(pairs, sparse_size=(nodes, nodes), sort_order="col"),
                weights,
            ),
        }
        forms: dict[str, Callable[..., Any]] = {
            form: lambda layer, h, graph=graph: layer(h, *graph)
            for form, graph in graphs.items()
        }
        forms["edge list, compiled"] = torch.compile(forms["edge list"], dynamic=True)
        f = insum.compile(SPMM)
        ours = _train(
            layers,
            lambda layer, h, A=A, f=f: f(A=A, B=layer.lin(h)) + layer.bias,
            x,
            labels,
        )
        peers = {}
        for form, convolve in forms.items():
            step = _train(layers, convolve, x, labels)
            _require_close(ours()[-2:], step()[-2:])
            peers[form] = gpu.step_microseconds(step, 5)
        best = min(peers, key=peers.__getitem__)
        yield Result(
            name, "µs", gpu.step_microseconds(ours, 5), peers[best], {"form": best}
        )


def deterministic(data: Path | None) -> Iterator[Result]:
    for name, matrix in inputs.matrices(data):
        csr = to_torch(matrix)
        A, B = insum.sparse(csr), torch.randn(matrix.shape[1], COLUMNS, device="cuda")
        C = torch.empty(matrix.shape[0], COLUMNS, device="cuda")
        calls = [
            partial(insum.compile(SPMM, deterministic=each), C=C, A=A, B=B)
            for each in (True, False)
        ]
        for call in calls:
            gpu.check(call, C, csr.double() @ B.double())
        first = calls[0]().clone()
        if not all(torch.equal(calls[0](), first) for _ in range(100)):
            raise ArithmeticError("a deterministic product gave other bits")
        yield Result(name, "µs", gpu.microseconds(calls[0]), gpu.microseconds(calls[1]))
