"""The grouped product of a mixture of experts, beside PyTorch's grouped GEMM."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import paper
import torch
from common import Result

import insum

STATEMENT = "Y[Token[g,r],f] += Gate[g,r] * X[Token[g,r],d] * W[Expert[g],d,f]"
CHOICES, GROUP = 2, 128


def measure(tokens: int, experts: int, width: int, gradients: bool) -> Result:
    torch.manual_seed(0)
    X = torch.randn(tokens, width, device="cuda").bfloat16()
    W = torch.randn(experts, width, width, device="cuda").bfloat16()
    gates, chosen = torch.rand(tokens, experts, device="cuda").topk(CHOICES)
    expert, order = chosen.flatten().sort()
    token, gate = order // CHOICES, gates.flatten()[order]
    Y = torch.empty(tokens, width, device="cuda")
    expected = torch.zeros_like(Y, dtype=torch.float64)
    for each in range(experts):
        rows = token[expert == each]
        expected[rows] += gate[expert == each, None] * (
            X[rows].double() @ W[each].double()
        )

    Expert, Token, Gate = paper.group(expert, GROUP, token + 1, gate)
    f = partial(
        insum.compile(STATEMENT, padding=-1), Token=Token - 1, Gate=Gate, Expert=Expert
    )
    ends, places = (
        expert.bincount().cumsum(0).int(),
        order.argsort().view(tokens, CHOICES),
    )

    name = f"{tokens} tokens, {experts} experts, {width} wide"
    if gradients:
        Slot = paper.group(expert, GROUP, order)[1].long()
        seed = torch.randn_like(X)

        def layer(X: torch.Tensor, W: torch.Tensor, gates: torch.Tensor) -> Any:
            return f(Y=(tokens, width), X=X, W=W, Gate=gates.take(Slot))

        def grouped(X: torch.Tensor, W: torch.Tensor, gates: torch.Tensor) -> Any:
            products = torch._grouped_mm(X[token], W, ends)
            return (products[places] * gates[..., None]).sum(1)

        def step(function: Callable[..., Any]) -> list[torch.Tensor]:
            leaves = [
                each.detach().bfloat16().requires_grad_() for each in (X, W, gates)
            ]
            found = function(*leaves)
            return [found, *torch.autograd.grad(found, leaves, seed)]

        compiled = torch.compile(grouped, dynamic=False)
        gpu.require_close(step(layer), step(compiled))
        times = [gpu.microseconds(partial(step, each)) for each in (layer, compiled)]
        return Result(name, "µs", times[0], times[1])

    def ours() -> None:
        f(Y=Y.zero_(), X=X, W=W)

    @torch.compile(dynamic=False)
    def peer() -> None:
        products = torch._grouped_mm(X[token], W, ends)
        Y.copy_((products[places] * gates[..., None]).sum(1))

    gpu.check(ours, Y, expected)
    # It rounds each expert's product to bf16.
    gpu.check(peer, Y, expected, roundings=1000)
    return Result(name, "µs", gpu.microseconds(ours), gpu.microseconds(peer))


def against_pytorch(gradients: bool, _: Path | None) -> Iterator[Result]:
    yield measure(16384, 32, 512, gradients)
    yield measure(8192, 8, 2048, gradients)
