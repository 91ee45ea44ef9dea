"""A pruned linear layer beside the dense one, at each sparsity."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import gpu
import torch
from common import Result
from rounds import in_turns

from insum.torch import SparseLinear

SPARSITIES = 0.5, 0.8, 0.9, 0.95, 0.99


def _step(
    layer: torch.nn.Module, x: torch.Tensor, seed: torch.Tensor | None
) -> list[torch.Tensor]:
    """The result and, given its gradient, those of the input and the weights."""
    with torch.set_grad_enabled(seed is not None):
        y = layer(x)
    if seed is None:
        return [y]
    return [y.detach(), *torch.autograd.grad(y, [x, *layer.parameters()], seed)]


def _measure(
    device: str, dtype: torch.dtype, sparsity: float, trains: bool
) -> tuple[float, float]:
    tokens, width = (512, 1024) if device == "cpu" else (4096, 4096)
    dense = torch.nn.Linear(width, width, bias=False, device=device, dtype=dtype)
    mask = torch.rand(width, width, device=device) >= sparsity
    dense.weight.data *= mask
    x = torch.randn(tokens, width, device=device, dtype=dtype, requires_grad=True)
    seed = torch.randn_like(x) if trains else None
    ours, peer = (
        partial(_step, layer, x, seed)
        for layer in (SparseLinear.from_dense(dense, mask), dense)
    )
    expected = peer()
    if trains:
        expected[-1] = expected[-1][mask]
    for left, right in zip(ours(), expected, strict=True):
        error = (left.float() - right.float()).norm() / right.float().norm()
        if not error <= max(1e-5, torch.finfo(dtype).eps):
            raise ArithmeticError("the result is wrong, so it was not timed")
    if device != "cpu":
        return gpu.microseconds(ours), gpu.microseconds(peer)
    found, wanted = in_turns(ours, peer, pause=0.02)
    return 1e6 * found, 1e6 * wanted


def run(device: str, data: Path | None) -> Iterator[Result]:
    torch.manual_seed(0)
    for name in ["float32"] if device == "cpu" else ["float32", "float16"]:
        for trains in False, True:
            for sparsity in SPARSITIES:
                yield Result(
                    f"{name}, {sparsity:.0%} zeros" + ", with gradients" * trains,
                    "µs",
                    *_measure(device, getattr(torch, name), sparsity, trains),
                )
