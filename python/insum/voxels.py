"""The neighbour maps that turn a convolution over voxels into an einsum."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from insum._errors import Error
from insum._libraries import is_instance

__all__ = ["NeighbourMap", "neighbour_map"]


class _Arrays:
    """Sorting and searching in the library, and on the device, of one array."""

    def __init__(self, like: Any) -> None:
        self.is_torch = is_instance(like, "torch", "Tensor")
        package = "torch" if self.is_torch else "numpy"
        self.xp = __import__(
            "cupy" if is_instance(like, "cupy", "ndarray") else package
        )
        self.place = {"device": like.device} if self.is_torch else {}

    def make(self, values: Any, dtype: str) -> Any:
        return self.xp.asarray(values, dtype=getattr(self.xp, dtype), **self.place)

    def make_contiguous(self, array: Any) -> Any:
        return array.contiguous() if self.is_torch else self.xp.ascontiguousarray(array)

    def order(self, keys: Any) -> Any:
        """The permutation that sorts `keys` stably."""
        options = {"stable": True} if self.is_torch else {"kind": "stable"}
        return self.xp.argsort(keys, **options)

    def take(self, values: Any, places: Any) -> Any:
        """`values[..., places]`, with no conversion of the places."""
        if not self.is_torch:
            return values.take(places, -1)
        taken = values.index_select(-1, places.view(-1))
        return taken.view(*values.shape[:-1], *places.shape)

    def search(self, ordered: Any, keys: Any) -> Any:
        options = {"out_int32": True} if self.is_torch else {}
        return self.xp.searchsorted(ordered, keys, **options)


@dataclasses.dataclass(frozen=True)
class NeighbourMap:
    """Which input voxel each output voxel has at each offset of a kernel.

        f = insum.compile("Out[Row[i],m] = In[Nbr[z,i],c] * W[z,c,m]",
                          padding=-1, unique=["Row"])
        Out = f(Out=(len(map.coords), m), In=In, W=W, Row=map.rows, Nbr=map.neighbours)

    Attributes:
        coords: The output voxels, a row each.
        rows: Each output voxel once. Those with like neighbours are adjacent, so a
            tile of them can skip the offsets that none has.
        neighbours: For each offset, and each of `rows`, an input voxel or -1.
        offsets: The kernel's offsets, in the row-major order of a dense kernel.
    """

    coords: Any
    rows: Any
    neighbours: Any
    offsets: tuple[tuple[int, ...], ...]

    def groups(self, size: int = 128) -> tuple[Any, Any, Any]:
        """The pairs of voxels, in groups of `size` that share an offset.

        Gives MX, MY and MZ of `Out[MX[p,q],m] += In[MY[p,q],c] * W[MZ[p],c,m]`, the
        first two padded with -1.
        """
        if size < 1:
            raise Error(f"a group must have at least one pair, not {size}")
        arrays = _Arrays(self.rows)
        # In the order of the outputs, a group's pairs are close together in memory.
        neighbours = self.neighbours[:, arrays.order(self.rows)]
        xp, present = arrays.xp, neighbours >= 0
        counts = np.array(present.sum(1).tolist())
        padding = -counts % size
        offset, position = xp.where(present)
        slots = xp.arange(len(offset), **arrays.place)
        slots += arrays.make(padding.cumsum() - padding, "int64")[offset]
        MZ = np.repeat(np.arange(len(counts)), (counts + padding) // size)
        shape = (2, len(MZ) * size)
        MX, MY = xp.full(shape, -1, dtype=xp.int32, **arrays.place)
        MX[slots], MY[slots] = (
            arrays.make(position, "int32"),
            neighbours[offset, position],
        )
        return MX.reshape(-1, size), MY.reshape(-1, size), arrays.make(MZ, "int32")


def _for_each_axis(name: str, value: int | Sequence[int], axes: int) -> list[int]:
    try:
        sizes = [*map(operator.index, np.broadcast_to(value, axes).tolist())]
    except (TypeError, ValueError):
        sizes = [0]
    if min(sizes) < 1:
        raise Error(
            f"{name} must be a positive integer, or one for each axis, not {value!r}"
        )
    return sizes


class _Grid:
    """Numbers the cells of the box round some voxels, and a margin, in row-major order.

    Its coordinates have a row for each axis.
    """

    def __init__(self, arrays: _Arrays, coords: Any, margins: Sequence[int]) -> None:
        xp = arrays.xp
        bounds = [[0] * len(margins)] * 2
        if coords.shape[1]:
            bounds = xp.stack([xp.amin(coords, 1), xp.amax(coords, 1)]).tolist()
        lengths = [b - a + 1 + 2 * m for a, b, m in zip(*bounds, margins, strict=True)]
        self.size = math.prod(lengths)
        if self.size >= 2**62:
            raise Error(
                f"the voxels span {lengths} cells, too many to number in 62 bits"
            )
        self.arrays = arrays
        self.dtype = "int32" if self.size < 2**31 else "int64"
        self.pitches = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
        first = [low - margin for low, margin in zip(bounds[0], margins, strict=True)]
        self.frame = arrays.make([first, self.pitches], "int64")[..., None]

    def number(self, coords: Any) -> Any:
        keys = ((coords - self.frame[0]) * self.frame[1]).sum(0)
        return self.arrays.make(keys, self.dtype)


def _find_outputs(grid: _Grid, coords: Any, offsets: Any, strides: Any) -> Any:
    """The centres of the windows that hold an input, in order."""
    xp, found = grid.arrays.xp, []
    for offset in grid.arrays.make(offsets, "int64"):
        centres = coords - offset
        found.append(centres[(centres % strides == 0).all(1)])
    centres = xp.concatenate(found)
    keys = grid.number(centres.T)
    order = grid.arrays.order(keys)
    first = xp.ones_like(keys, dtype=bool)
    first[1:] = keys[order[1:]] != keys[order[:-1]]
    return centres[order[first]]


def _weigh(offsets: Any) -> list[int]:
    """A bit for each offset, the highest for the farthest, which fewest voxels have.

    The bits are negative, so that the tiles with the most work start first.
    """
    order = np.argsort(np.abs(offsets).sum(1), kind="stable")[-62:]
    weights = [0] * len(offsets)
    for bit, offset in enumerate(order):
        weights[offset] = -1 << bit
    return weights


def neighbour_map(
    coords: Any,
    kernel: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    *,
    submanifold: bool | None = None,
    batched: bool = False,
) -> NeighbourMap:
    """Finds the pairs of voxels that a convolution multiplies.

    Output voxel `o` takes the input at `stride * o + offset`, where an offset runs
    from `-((size - 1) // 2)` to `size // 2` along each axis. The map is built by,
    and held in, the library of `coords`, on its device.

    Args:
        coords: A NumPy, PyTorch or CuPy array of integers with a row for each voxel,
            in any order and of any sign.
        kernel: Its size, along all axes or along each.
        stride: The same for the step between outputs.
        submanifold: Whether the outputs are the inputs, in their order, which is the
            default for a stride of 1. Otherwise they are all those with an input.
        batched: Whether the first column numbers the clouds of a batch.

    Raises:
        Error: If a voxel is given twice, or an argument is not as described.
    """
    arrays = _Arrays(coords)
    xp = arrays.xp
    coords = xp.asarray(coords)
    if coords.ndim != 2 or coords.shape[1] <= batched or "int" not in str(coords.dtype):
        raise Error(
            "coords must hold integers, with a row for each voxel and a column for each "
            f"axis, not {coords.dtype} of shape {tuple(coords.shape)}"
        )
    coords = arrays.make(coords, "int64")
    sizes = [1] * batched + _for_each_axis("kernel", kernel, coords.shape[1] - batched)
    steps = [1] * batched + _for_each_axis("stride", stride, coords.shape[1] - batched)
    if submanifold and max(steps) > 1:
        raise Error(f"a submanifold convolution has stride 1, not {stride}")
    ranges = (range(-((size - 1) // 2), size // 2 + 1) for size in sizes)
    offsets = np.array([*itertools.product(*ranges)])

    axes = arrays.make_contiguous(coords.T)
    grid = _Grid(arrays, axes, [size - 1 for size in sizes])
    keys = grid.number(axes)
    inputs = arrays.make(arrays.order(keys), "int32")
    keys = arrays.take(keys, inputs)
    # Searches that go through the cells in order share what they read.
    outputs, rows, centres = coords, inputs, keys
    if submanifold is False or max(steps) > 1:
        strides = arrays.make(steps, "int64")
        found = _find_outputs(grid, coords, offsets, strides)
        outputs, centres = found // strides, grid.number(found.T)
        rows = xp.arange(len(found), dtype=xp.int32, **arrays.place)

    wanted = centres + arrays.make(offsets @ grid.pitches, grid.dtype)[:, None]
    # Leaving out the last key makes it the answer for any that is larger.
    place = arrays.search(keys[:-1], wanted)
    present = arrays.take(keys, place) == wanted
    bits = "int32" if len(offsets) < 32 else "int64"
    weights = arrays.make(_weigh(offsets), bits)[:, None]
    order = arrays.order((present * weights).sum(0, dtype=weights.dtype))
    neighbours = arrays.take(xp.where(present, arrays.take(inputs, place), -1), order)
    if (repeats := keys[1:] == keys[:-1]).any():
        raise Error(
            f"the voxel {coords[inputs[1:][repeats][0]].tolist()} is given twice"
        )
    spatial = tuple(tuple(offset[batched:]) for offset in offsets.tolist())
    return NeighbourMap(outputs, arrays.take(rows, order), neighbours, spatial)
