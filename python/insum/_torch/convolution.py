"""A convolution over a neighbour map, whose input's gradient is the transposed one.

The statement's own gradient is a scatter with atomics, as nothing in it says that the
map has an inverse.
"""

from typing import Any

import torch

from insum._statement import compile
from insum._torch import transforms
from insum._tracing import is_exporting
from insum.voxels import NeighbourMap

_CONVOLVE = compile(
    "Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]", padding=-1, unique=["Row"]
)
_CORRELATE = compile("W[z,c,m] = In[Nbr[z,i],c] * Out[Row[i],m]", padding=-1)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, In: Any, W: Any, voxels: NeighbourMap) -> Any:
        # Autograd checks that the map's arrays have not changed.
        needs_input, needs_weights, _ = ctx.needs_input_grad
        ctx.save_for_backward(
            In if needs_weights else None,
            W if needs_input else None,
            voxels.rows,
            voxels.neighbours,
        )
        ctx.voxels = voxels
        # Each row is written, so none needs a clear.
        Out = In.new_empty(voxels.rows.shape[0], W.shape[-1])
        return _CONVOLVE(Out=Out, In=In, W=W, Row=voxels.rows, Nbr=voxels.neighbours)

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        In, W, Row, Nbr = ctx.saved_tensors
        found: list[Any] = [None] * 3
        if W is not None and ctx.voxels._mirrors():
            found[0] = convolve(seed, W.flip(0).mT, ctx.voxels)
        elif W is not None:
            found[0] = convolve(seed, W.mT, ctx.voxels.transposed())
        if In is not None:
            found[1] = _CORRELATE(In=In, Out=seed, Row=Row, Nbr=Nbr)
        return tuple(found)


def convolve(In: torch.Tensor, W: torch.Tensor, voxels: NeighbourMap) -> torch.Tensor:
    """Gives a row for each output of the map."""
    if (
        torch.compiler.is_dynamo_compiling()
        or is_exporting()
        or transforms.is_active()
        or not voxels._is_one_to_one()
        or not In.is_floating_point()
        or In.dtype != W.dtype
    ):
        shape = voxels.rows.shape[0], W.shape[-1]
        Out = _CONVOLVE(Out=shape, In=In, W=W, Row=voxels.rows, Nbr=voxels.neighbours)
    else:
        Out = _Convolution.apply(In, W, voxels)
    result: torch.Tensor = Out
    return result
