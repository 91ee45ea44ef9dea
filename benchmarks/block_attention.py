"""Attention under a mask of random blocks, beside FlexAttention."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import torch
from common import Result
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

import insum

TOKENS, HEADS = 8192, 16
STATEMENT = (
    "O[b,h,i,d] = softmax[j](M[i,j] * {} * Q[b,h,i,c] * K[b,h,j,c]) * V[b,h,j,d]"
)


def _list_settings(side: int) -> list[tuple[int, Any]]:
    """The sizes of FlexAttention's blocks that are tried, each with its tiles."""

    def tiles(rows: int, columns: int, warps: int, stages: int) -> dict[str, int]:
        short = min(rows, columns, 64)
        backward = {"M1": short, "N1": rows, "M2": rows, "N2": short}
        sizes = {"M": rows, "N": columns} | backward
        return {f"BLOCK_{name}": size for name, size in sizes.items()} | {
            "num_warps": warps,
            "num_stages": stages,
        }

    if side == 128:
        return [(128, {}), (128, tiles(128, 128, 8, 2)), (128, tiles(64, 64, 4, 3))]
    return [(side, tiles(side, side, 2, 2)), (side, tiles(side, side, 4, 3)), (128, {})]


class Layer:
    def __init__(
        self, side: int, depth: int, sparsity: int, dtype: torch.dtype = torch.bfloat16
    ) -> None:
        torch.manual_seed(0)
        count = TOKENS // side
        chances = torch.rand(count, count, device="cuda").fill_diagonal_(2)
        self.kept = chances > chances.quantile(sparsity / 100)
        self.side, self.scale = side, depth**-0.5
        self.mask = self.kept.repeat_interleave(side, 0).repeat_interleave(side, 1)
        *self.leaves, self.seed = (
            torch.randn(1, HEADS, TOKENS, depth, device="cuda")
            .to(dtype)
            .requires_grad_()
            for _ in range(4)
        )
        # The last head stands for all.
        Q, K, V = (x[0, -1].detach().double().requires_grad_() for x in self.leaves)
        found = (Q @ K.T * self.scale).where(self.mask, -torch.inf).softmax(1) @ V
        seed = self.seed[0, -1].double()
        self.expected = found.detach(), *torch.autograd.grad(found, (Q, K, V), seed)

    def time(self, attend: Callable[..., Any], gradients: bool) -> float:
        def call() -> Sequence[torch.Tensor]:
            with torch.set_grad_enabled(gradients):
                found = attend(*self.leaves)
            if not gradients:
                return (found,)
            return found, *torch.autograd.grad(found, self.leaves, self.seed)

        gpu.require_close([each[0, -1] for each in call()], self.expected)
        return gpu.microseconds(call)

    def ours(self) -> Callable[..., Any]:
        f = insum.compile(STATEMENT.format(self.scale))
        M = insum.sparse(
            self.mask.to(self.seed.dtype).to_sparse_bsr((self.side, self.side))
        )
        return lambda Q, K, V: f(M=M, Q=Q, K=K, V=V)

    def peers(self) -> Iterator[Callable[..., Any]]:
        kept, side = self.kept, self.side

        def keeps(_: Any, __: Any, i: torch.Tensor, j: torch.Tensor) -> torch.Tensor:
            return kept[i // side, j // side]

        torch._dynamo.config.recompile_limit = 256
        for size, options in _list_settings(side):
            # Its default tiles for a backward pass do not divide small blocks.
            mode = "max-autotune-no-cudagraphs" if size < 128 else None
            compiled = torch.compile(flex_attention, dynamic=False, mode=mode)
            mask = create_block_mask(keeps, 1, 1, TOKENS, TOKENS, BLOCK_SIZE=size)
            yield partial(compiled, block_mask=mask, kernel_options=options)


def measure(side: int, depth: int, sparsity: int, gradients: bool) -> Result:
    layer = Layer(side, depth, sparsity)
    return Result(
        f"heads of {depth}, {sparsity}% sparse",
        "µs",
        layer.time(layer.ours(), gradients),
        min(layer.time(peer, gradients) for peer in layer.peers()),
    )


def run(side: int, gradients: bool, _: Path | None) -> Iterator[Result]:
    for depth, sparsity in itertools.product((64, 128), (75, 90)):
        yield measure(side, depth, sparsity, gradients)
