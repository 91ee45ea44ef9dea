"""A sparse matrix split by rows among the processes of torch.distributed.

    A = insum.distributed.RowPartition(matrix)    # on every process
    y = A @ x[A.columns]                          # this process's rows of matrix @ x

Importing this module imports PyTorch.
"""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from insum._einsum import einsum
from insum._errors import Error
from insum._sparse import Follower, SparseTensor, sparse

__all__ = ["RowPartition", "count_exchanged_rows"]


def _split(matrix: SparseTensor, parts: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Where each part's rows, and its rows of the dense operand, begin and end."""
    if matrix.ndim != 2 or len(matrix._modes) != 2:
        raise Error(f"only a matrix can be split by rows, not the shape {matrix.shape}")
    if parts < 1:
        raise Error(f"the number of parts must be at least 1, not {parts}")
    height, width = matrix.shape
    rows = np.append(np.sort(matrix._get_coords()[0]), height)
    steps: Any = np.arange(parts + 1)
    starts: Any = rows[steps * matrix.entries // parts]
    starts[0], starts[-1] = 0, height
    # A square matrix's result can then be its next operand without moving.
    return starts, starts if height == width else steps * width // parts


def _find_needs(
    matrix: SparseTensor, row_starts: NDArray[Any]
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Each part and a column that it has an entry in, sorted and without repeats."""
    rows, columns = matrix._get_coords()
    parts: Any = np.searchsorted(row_starts, rows, side="right") - 1
    order = np.lexsort((columns, parts))
    parts, columns = parts[order], columns[order].astype(np.int64)
    first = (np.diff(parts, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
    return parts[first], columns[first]


def count_exchanged_rows(matrix: Any, parts: int) -> int:
    """The rows of the dense operand that one product moves between `parts` processes."""
    matrix = sparse(matrix)
    row_starts, column_starts = _split(matrix, parts)
    needers, columns = _find_needs(matrix, row_starts)
    owners = np.searchsorted(column_starts, columns, side="right") - 1
    return int((owners != needers).sum())


class _Exchange(torch.autograd.Function):
    """Its gradient is the same exchange in the other direction."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, sent: list[int], received: list[int], group: Any
    ) -> Any:
        ctx.reverse = received, sent, group
        result = rows.new_empty(sum(received), *rows.shape[1:])
        try:
            dist.all_to_all_single(result, rows.contiguous(), received, sent, group)
        except RuntimeError as error:
            raise Error(
                f"the exchange with the other processes failed: {error}"
            ) from error
        return result

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _exchange(gradient, *ctx.reverse), None, None, None


_exchange: Any = _Exchange.apply


class RowPartition:
    """One process's rows of a matrix, which has about its share of the entries.

    Every process of the group makes one from the same matrix, and then takes part in
    every product and every backward pass.

    Attributes:
        rows: The rows of the matrix, and of a product, that this process has.
        columns: The rows of a dense operand that this process supplies.
        entries: The positions, among the matrix's entries, of those that it has.
    """

    def __init__(self, matrix: Any, group: dist.ProcessGroup | None = None) -> None:
        """Keeps this process's part of `matrix`, on the device that it is on."""
        if not dist.is_initialized():
            raise Error(
                "call torch.distributed.init_process_group before splitting a matrix"
            )
        matrix = sparse(matrix)
        rank, parts = dist.get_rank(group), dist.get_world_size(group)
        row_starts, column_starts = _split(matrix, parts)
        self.rows = slice(*map(int, row_starts[rank : rank + 2]))
        self.columns = slice(*map(int, column_starts[rank : rank + 2]))

        needers, needed = _find_needs(matrix, row_starts)
        owners = np.searchsorted(column_starts, needed, side="right") - 1
        self._group = group
        self._sent = np.bincount(needers[owners == rank], minlength=parts).tolist()
        self._received = np.bincount(owners[needers == rank], minlength=parts).tolist()
        self._wanted = torch.tensor(
            needed[owners == rank] - self.columns.start, device=matrix.device
        )

        rows, columns = matrix._get_coords()
        own = np.flatnonzero((rows >= self.rows.start) & (rows < self.rows.stop))
        self.entries = torch.tensor(own, device=matrix.device)
        # Rows arrive in the order of their owners, which is that of their numbers.
        coords = (
            rows[own] - self.rows.start,
            np.searchsorted(needed[needers == rank], columns[own]),
        )
        shape = self.rows.stop - self.rows.start, sum(self._received)
        values = torch.as_tensor(matrix.values).detach()[self.entries]
        self._part = sparse((coords, values, shape))
        # Values that are being trained are read at each use.
        self._whole = matrix if isinstance(matrix, Follower) else None
        self._pattern = self._whole and self._whole._pattern

    @property
    def _local(self) -> SparseTensor:
        if self._whole is None:
            return self._part
        if self._whole._pattern is not self._pattern:
            raise Error("the pattern of the matrix has changed since it was split")
        return self._part.with_values(self._whole._read()[self.entries])

    @property
    def values(self) -> Any:
        """A copy of this process's values, in the order of `entries`."""
        return self._local.values

    def with_values(self, values: torch.Tensor) -> RowPartition:
        """The same part with other values for its own entries. Gradients flow to them."""
        result = copy.copy(self)
        result._part, result._whole = self._part.with_values(values), None
        return result

    def __matmul__(self, x: torch.Tensor) -> Any:
        """This process's rows of the product, given its `columns` of the operand."""
        count = self.columns.stop - self.columns.start
        if not isinstance(x, torch.Tensor) or x.ndim not in (1, 2) or len(x) != count:
            raise Error(
                f"x must be a PyTorch vector or matrix with this process's {count} rows"
            )
        n = "" if x.ndim == 1 else ",n"
        rows = einsum(f"y[p{n}] = x[I[p]{n}]", x=x, I=self._wanted)
        return self._local @ _exchange(rows, self._sent, self._received, self._group)
