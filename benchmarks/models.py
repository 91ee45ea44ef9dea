"""Unchanged PyG models under torch.compile, with the backend "insum" and with Inductor."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import gpu
import inputs
import numpy as np
import torch
from common import COLUMNS, Result

import insum.torch  # noqa: F401

LAYERS = (
    "GCN",
    "SAGE",
    "GIN",
    "GAT",
    "GATv2",
    "Transformer",
    "EdgeConv",
    "PNA",
    "SchNet",
)
HEADS, GAUSSIANS = 4, 50
SEEDS, FANOUTS = 1024, (15, 10, 5)

Batch = tuple[torch.Tensor, ...]


def _make_layer(name: str) -> Any:
    from torch_geometric import nn

    def network(inputs: int) -> Any:
        return nn.MLP([inputs, COLUMNS, COLUMNS], norm=None)

    sizes, heads = (COLUMNS, COLUMNS), (COLUMNS, COLUMNS // HEADS, HEADS)
    aggregators = ["mean", "min", "max", "std"]
    scalers = ["identity", "amplification", "attenuation"]
    layers: dict[str, Callable[[], Any]] = {
        "GCN": lambda: nn.GCNConv(*sizes),
        "SAGE": lambda: nn.SAGEConv(*sizes),
        "GIN": lambda: nn.GINConv(network(COLUMNS)),
        "GAT": lambda: nn.GATConv(*heads),
        "GATv2": lambda: nn.GATv2Conv(*heads),
        "Transformer": lambda: nn.TransformerConv(*heads),
        "EdgeConv": lambda: nn.EdgeConv(network(2 * COLUMNS)),
        "PNA": lambda: nn.PNAConv(*sizes, aggregators, scalers, torch.ones(30)),
        "SchNet": lambda: nn.models.schnet.InteractionBlock(
            COLUMNS, GAUSSIANS, COLUMNS, 1
        ),
    }
    return layers[name]()


class _Model(torch.nn.Module):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(_make_layer(name) for _ in range(3))

    def forward(self, x: Any, *graph: Any) -> Any:
        for number, layer in enumerate(self.layers):
            x = layer(x.relu() if number else x, *graph)
        return x


class Pair:
    """One model under both backends. Each is compiled for graphs of any size."""

    def __init__(self, name: str) -> None:
        torch.compiler.reset()
        self.name, model = name, _Model(name).cuda()
        self.models = model, copy.deepcopy(model)
        self.steps = [*map(self._train, self.models, ("insum", "inductor"))]

    @staticmethod
    def _train(model: Any, backend: str) -> Callable[..., Any]:
        compiled = torch.compile(model, backend=backend)
        optimizer = torch.optim.SGD(model.parameters(), lr=0, fused=True)

        def step(labels: Any, *graph: Any) -> None:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(compiled(*graph), labels).backward()
            optimizer.step()

        return step

    def make_batch(self, nodes: int, edges: Any) -> Batch:
        """Labels, features, the edges, and what SchNet has for each edge."""
        shapes = [(edges.shape[1],), (edges.shape[1], GAUSSIANS)] * (
            self.name == "SchNet"
        )
        return (
            torch.randint(COLUMNS, (nodes,), device="cuda"),
            torch.randn(nodes, COLUMNS, device="cuda"),
            torch.tensor(edges, device="cuda").long(),
            *(torch.rand(shape, device="cuda") for shape in shapes),
        )

    def check(self, batch: Batch) -> None:
        for step in self.steps:
            step(*batch)
        ours, theirs = (
            torch.cat(
                [x.grad.flatten() for x in each.parameters() if x.grad is not None]
            )
            for each in self.models
        )
        if not (ours - theirs).norm() <= 1e-2 * theirs.norm():
            raise ArithmeticError("the gradients are wrong, so they were not timed")

    def measure(self, name: str, batches: Sequence[Batch], steps: int) -> Result:
        times, peaks = [], []
        for step in self.steps:

            def call(step: Any = step, given: Any = itertools.cycle(batches)) -> None:  # noqa: B008
                step(*next(given))

            with torch.compiler.set_stance("fail_on_recompile"):
                times.append(gpu.step_microseconds(call, steps))
                peaks.append(gpu.peak_bytes(lambda step=step: step(*batches[0])))  # type: ignore[misc]
        ours, peer = times
        return Result(
            f"{self.name}, {name}", "µs", ours, peer, {"memory": peaks[0] / peaks[1]}
        )


def make_whole(pair: Pair, matrix: Any) -> Batch:
    """The edges are in order of their sources, as in PyG's data sets."""
    return pair.make_batch(matrix.shape[0], np.stack(matrix.tocoo().coords))


def sample(pair: Pair, matrix: Any, seed: int) -> Batch:
    """Neighbours of neighbours of some nodes, as GraphSAGE draws them."""
    rng, degrees = np.random.default_rng(seed), np.diff(matrix.indptr)
    seen = frontier = rng.choice(matrix.shape[0], SEEDS, replace=False)
    edges = []
    for fanout in FANOUTS:
        targets = np.repeat(frontier, np.minimum(degrees[frontier], fanout))
        sources = matrix.indices[
            matrix.indptr[targets] + rng.integers(degrees[targets])
        ]
        edges.append(np.stack([sources, targets]))
        frontier = np.setdiff1d(sources, seen)
        seen = np.concatenate([seen, frontier])
    numbers = np.zeros(matrix.shape[0], np.int64)
    numbers[seen] = np.arange(len(seen))
    return pair.make_batch(len(seen), numbers[np.concatenate(edges, 1)])


def compile_pair(name: str, data: Path | None) -> Pair:
    """A second graph makes the sizes run-time values, and guides Inductor's tuning."""
    pair = Pair(name)
    pair.check(
        pair.make_batch(50, np.random.default_rng(0).integers(50, size=(2, 300)))
    )
    pair.check(make_whole(pair, inputs.largest_graphs(data)[2][1]))
    return pair


def time_whole(pair: Pair, data: Path | None) -> Iterator[Result]:
    for name, matrix in inputs.largest_graphs(data):
        pair.check(batch := make_whole(pair, matrix))
        yield pair.measure(name, [batch], 2)


def time_sampled(pair: Pair, data: Path | None) -> Iterator[Result]:
    for name, matrix in inputs.largest_graphs(data):
        batches = [sample(pair, matrix, seed) for seed in range(4)]
        for batch in batches:
            pair.check(batch)
        yield pair.measure(name, batches, len(batches))


def whole_graphs(data: Path | None) -> Iterator[Result]:
    for name in LAYERS:
        yield from time_whole(compile_pair(name, data), data)


def mini_batches(data: Path | None) -> Iterator[Result]:
    for name in LAYERS:
        yield from time_sampled(compile_pair(name, data), data)
