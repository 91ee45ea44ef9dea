"""The values of PyTorch's sparse tensors, in the order in which they are stored."""

import math
from typing import Any

import torch

from insum._errors import Error


class _UncoalescedValues(torch.autograd.Function):
    """PyTorch's own accessor demands coalescing, which sorts and merges the entries."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        ctx.indices, ctx.shape = tensor._indices(), tensor.shape
        return tensor._values().clone()

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        # A sparse gradient has one value for a cell, which is that of each duplicate.
        cells, owners = ctx.indices.unique(dim=1, return_inverse=True)
        entries = torch.arange(len(owners), device=owners.device)
        last = owners.new_zeros(cells.shape[1]).scatter_reduce(
            0, owners, entries, "amax"
        )
        values = gradient[last]
        if len(last) < len(owners) and not _agree(values[owners], gradient):
            raise Error(
                "duplicates in a PyTorch COO tensor have different gradients here, and "
                "PyTorch keeps one for each cell; coalesce the tensor, or give its "
                "values to insum.sparse((indices, values, shape))"
            )
        return torch.sparse_coo_tensor(
            cells,
            values,
            ctx.shape,
            device=values.device,
            check_invariants=False,
            is_coalesced=True,
        )


def _agree(left: torch.Tensor, right: torch.Tensor) -> bool:
    """Whether two gradients differ by rounding alone."""
    if not left.numel():
        return True
    largest = float(left.detach().abs().nan_to_num(0, 0).max())
    rounding = 4 * torch.finfo(left.dtype).eps * largest
    return torch.allclose(left, right, rtol=0, atol=rounding, equal_nan=True)


def get_indices(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The indices of a COO tensor, or the pointers and the indices of any other."""
    if tensor.layout == torch.sparse_coo:
        return (tensor._indices(),)
    if tensor.layout in (torch.sparse_csr, torch.sparse_bsr):
        return tensor.crow_indices(), tensor.col_indices()
    return tensor.ccol_indices(), tensor.row_indices()


def get_values(tensor: torch.Tensor) -> Any:
    """The values, with the entries along the first axis. Gradients flow through it."""
    if tensor.layout != torch.sparse_coo:
        values = tensor.values()
        axes = values.ndim - tensor.dense_dim()
        return values.reshape(math.prod(values.shape[:axes]), *values.shape[axes:])
    if tensor.is_coalesced():
        return tensor.values()
    if tensor.requires_grad and torch.is_grad_enabled():
        return _UncoalescedValues.apply(tensor)
    return tensor._values()


def get_stamp(tensor: torch.Tensor) -> object:
    """Changes whenever the pattern may have, provided that the old indices are held."""
    memory = [(each.data_ptr(), each.shape) for each in get_indices(tensor)]
    return tensor.shape, memory, None if tensor.is_inference() else tensor._version
