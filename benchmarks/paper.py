"""The paper's method: a gather, `torch.einsum` and a scatter under `torch.compile`."""

import functools
from collections.abc import Callable

import torch

OPTIONS: dict[str, str | int | bool] = {
    "triton.native_matmul": True,
    "triton.prefer_nd_tiling": True,
    "coordinate_descent_tuning": True,
}


def compiled(
    function: Callable[..., None], *tensors: torch.Tensor
) -> Callable[[], None]:
    torch.compiler.reset()
    return functools.partial(
        torch.compile(function, dynamic=False, options=dict(OPTIONS)), *tensors
    )


def group(keys: torch.Tensor, size: int, *columns: torch.Tensor) -> list[torch.Tensor]:
    """GroupCOO of entries with sorted `keys`, padded with zeros as the paper does."""
    counts = keys.bincount()
    padding = -counts % size
    slots = (
        torch.arange(len(keys), device=keys.device)
        + (padding.cumsum(0) - padding)[keys]
    )
    arrays = [torch.repeat_interleave((counts + padding) // size)]
    for column in columns:
        padded = column.new_zeros(len(arrays[0]) * size, *column.shape[1:])
        padded[slots] = column
        arrays.append(padded.unflatten(0, (-1, size)))
    return arrays


def blocks(
    C: torch.Tensor,
    B: torch.Tensor,
    AM: torch.Tensor,
    AK: torch.Tensor,
    AV: torch.Tensor,
) -> None:
    C.zero_().index_put_(
        (AM,), torch.einsum("pqmk,pqkn->pmn", AV, B[AK]), accumulate=True
    )


def convolution(
    Out: torch.Tensor,
    In: torch.Tensor,
    W: torch.Tensor,
    MZ: torch.Tensor,
    MX: torch.Tensor,
    MY: torch.Tensor,
    MV: torch.Tensor,
) -> None:
    terms = torch.einsum("pq,pqc,pcm->pqm", MV, In[MY], W[MZ])
    Out.zero_().index_put_((MX,), terms, accumulate=True)
