"""Attention over keys in pages, and attention without a mask."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import torch
from block_attention import TOKENS, Layer
from common import Result
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention

import insum

PAGE = 16
PAGED = (
    "O[b,h,i,d] = softmax[j](M[i,j] * {} * Q[b,h,i,c] * K[b,h,P[j],c]) * V[b,h,P[j],d]"
)
DENSE = "O[b,h,i,d] = softmax[j]({} * Q[b,h,i,c] * K[b,h,j,c]) * V[b,h,j,d]"
# Sequences, heads, queries, keys and features.
SHAPES = [
    (64, 12, 197, 197, 64),
    (16, 12, 512, 512, 64),
    (16, 16, 64, 2048, 128),
    (2, 16, 4096, 4096, 128),
]


def _compare(
    name: str,
    ours: Callable[..., Any],
    peers: Sequence[Callable[..., Any]],
    leaves: Sequence[torch.Tensor],
    gradients: bool,
) -> Result:
    seed = torch.randn_like(leaves[0])

    def call(attend: Callable[..., Any]) -> Sequence[torch.Tensor]:
        with torch.set_grad_enabled(gradients):
            found = attend(*leaves)
        more = torch.autograd.grad(found, leaves, seed) if gradients else ()
        return found.detach(), *more

    gpu.require_close(call(ours), call(peers[0]))
    own, *others = (gpu.microseconds(partial(call, each)) for each in (ours, *peers))
    return Result(name, "µs", own, min(others))


def _measure_pages(depth: int, sparsity: int, padded: bool, gradients: bool) -> Result:
    """The pool has twice the slots that are used, and any padding is never met."""
    layer, count = Layer(128, depth, sparsity), TOKENS // PAGE
    table = torch.randperm(2 * count, device="cuda")[:count, None]
    P = (table * PAGE + torch.arange(PAGE, device="cuda")).flatten()
    Q, *rest = layer.leaves
    pools = [torch.cat([x, x], 2).detach().normal_().requires_grad_() for x in rest]
    f = insum.compile(PAGED.format(layer.scale), padding=-1 if padded else None)
    M = insum.sparse(layer.mask.to(Q.dtype).to_sparse_bsr((128, 128)))
    gather = torch.compile(lambda K, V: (K[:, :, P], V[:, :, P]), dynamic=False)
    return _compare(
        f"heads of {depth}, {sparsity}% sparse" + ", padding" * padded,
        lambda Q, K, V: f(M=M, Q=Q, K=K, V=V, P=P),
        [lambda Q, K, V, peer=peer: peer(Q, *gather(K, V)) for peer in layer.peers()],
        [Q, *pools],
        gradients,
    )


def pages(gradients: bool, _: Path | None) -> Iterator[Result]:
    for case in itertools.product((64, 128), (75, 90), (False, True)):
        yield _measure_pages(*case, gradients)


def _measure_dense(shape: tuple[int, ...], gradients: bool) -> Result:
    *batch, queries, keys, depth = shape
    leaves = [
        torch.randn(*batch, length, depth, device="cuda").bfloat16().requires_grad_()
        for length in (queries, keys, keys)
    ]

    def fused(backend: SDPBackend, *operands: Any) -> torch.Tensor:
        with sdpa_kernel(backend):
            return scaled_dot_product_attention(*operands)

    f = insum.compile(DENSE.format(depth**-0.5))
    backends = SDPBackend.FLASH_ATTENTION, SDPBackend.CUDNN_ATTENTION
    return _compare(
        f"{queries} queries, {keys} keys, heads of {depth}",
        lambda Q, K, V: f(Q=Q, K=K, V=V),
        [partial(fused, backend) for backend in backends],
        leaves,
        gradients,
    )


def dense(gradients: bool, _: Path | None) -> Iterator[Result]:
    for shape in SHAPES:
        yield _measure_dense(shape, gradients)
