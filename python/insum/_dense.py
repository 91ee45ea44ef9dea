"""Entries as a dense array. Duplicates add up in 64 bits, and are rounded once."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insum._errors import Error


def _refuse_size(shape: tuple[int, ...]) -> Error:
    return Error(f"the shape {shape} is too large to be dense")


def _find_cells(
    coords: NDArray[Any], shape: tuple[int, ...]
) -> tuple[tuple[NDArray[Any], ...], NDArray[Any]]:
    """The coordinates without repeats, and which of them each entry has."""
    modes = shape[: len(coords)]
    if not coords.size:
        return tuple(coords), np.zeros(0, np.int64)
    positions = np.ravel_multi_index(tuple(coords), modes)
    cells, owners = np.unique(positions, return_inverse=True)
    return np.unravel_index(cells, modes), owners


def from_numpy(
    coords: NDArray[Any], values: NDArray[Any], shape: tuple[int, ...]
) -> NDArray[Any]:
    """The array has the type of the values, or i64 if integers outgrow that."""
    try:
        dense = np.zeros(shape, values.dtype)
    except (MemoryError, ValueError) as error:
        raise _refuse_size(shape) from error
    cells, owners = _find_cells(coords, shape)
    if len(cells[0]) == len(owners):
        dense[tuple(coords)] = values
        return dense

    def add_up(dtype: Any) -> NDArray[Any]:
        sums = np.zeros((len(cells[0]), *values.shape[1:]), dtype)
        np.add.at(sums, owners, values.astype(dtype, copy=False))
        return sums

    sums = add_up(np.promote_types(values.dtype, np.float64))
    if values.dtype.kind in "bi":
        # A sum that has wrapped is a multiple of 2^64 away from the rounded one.
        rounded, sums = sums, add_up(np.int64)
        if (abs(rounded - sums) > 2.0**63).any():
            raise Error("the sum of some duplicate entries overflows i64")
        if (sums.astype(values.dtype) != sums).any():
            dense = np.zeros(shape, np.int64)
    dense[cells] = sums
    return dense


def from_torch(coords: NDArray[Any], values: Any, shape: tuple[int, ...]) -> Any:
    """The same for PyTorch's floats, with gradients."""
    import torch

    try:
        dense = values.new_zeros(shape)
    except RuntimeError as error:
        raise _refuse_size(shape) from error
    found, owners = _find_cells(coords, shape)
    *cells, places = (
        torch.tensor(each, device=values.device) for each in (*found, owners)
    )
    wide = values.to(torch.complex128 if values.is_complex() else torch.float64)
    sums = wide.new_zeros(len(cells[0]), *values.shape[1:]).index_add(0, places, wide)
    return dense.index_put_(tuple(cells), sums.to(values.dtype))
