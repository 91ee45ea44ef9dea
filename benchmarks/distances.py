"""Squared distances along the edges of a graph, on a GPU."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import torch
from common import Result

import insum

DISTANCES = "d[e] = (X[S[e],c] - X[T[e],c]) * (X[S[e],c] - X[T[e],c])"
EDGES, FEATURES = 1_000_000, 64


def _measure(X: torch.Tensor, S: torch.Tensor, T: torch.Tensor) -> torch.Tensor:
    return (X[S] - X[T]).square().sum(1)


def _differentiate(function: Any, G: torch.Tensor, X: torch.Tensor) -> torch.Tensor:
    return torch.autograd.grad(function(X=X), X, G)[0]


def against_pytorch(_: Path | None) -> Iterator[Result]:
    """The points of the first graph fit in L2, and those of the last do not."""
    torch.manual_seed(0)
    for nodes in 10_000, 100_000, 1_000_000:
        X = torch.randn(nodes, FEATURES, device="cuda")
        S, T = torch.randint(nodes, (2, EDGES), device="cuda")
        torch.compiler.reset()
        peer = partial(torch.compile(_measure, dynamic=False), S=S, T=T)
        ours = partial(insum.compile(DISTANCES), S=S, T=T)
        for call in ours, peer:
            torch.testing.assert_close(call(X=X), _measure(X.double(), S, T).float())
        yield Result(
            f"{nodes:,} points",
            "µs",
            gpu.microseconds(partial(ours, X=X)),
            gpu.microseconds(partial(peer, X=X)),
            details={"floor": gpu.floor_microseconds(X, S, T, ours(X=X))},
        )
        G = torch.rand(EDGES, device="cuda")
        steps = [
            partial(_differentiate, call, G, X.requires_grad_())
            for call in (ours, peer)
        ]
        torch.testing.assert_close(steps[0](), steps[1](), rtol=1e-4, atol=1e-3)
        time, peer_time = map(gpu.microseconds, steps)
        yield Result(f"{nodes:,} points, with the gradient", "µs", time, peer_time)
