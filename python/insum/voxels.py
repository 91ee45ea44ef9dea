"""The neighbour maps that turn a convolution over voxels into an einsum."""

import dataclasses
import itertools
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from insum import _core
from insum._errors import Error
from insum._libraries import is_instance

__all__ = ["NeighbourMap", "neighbour_map"]

_MOST_OFFSETS = 1 << 20


class _Arrays:
    """Making and sorting arrays in the library, and on the device, of one array."""

    def __init__(self, like: Any) -> None:
        self.is_torch = is_instance(like, "torch", "Tensor")
        package = "torch" if self.is_torch else "numpy"
        self.xp = __import__(
            "cupy" if is_instance(like, "cupy", "ndarray") else package
        )
        self.place = {"device": like.device} if self.is_torch else {}

    def make(self, values: Any, dtype: str) -> Any:
        return self.xp.asarray(values, dtype=getattr(self.xp, dtype), **self.place)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), **self.place)

    def order(self, keys: Any) -> Any:
        """The permutation that sorts `keys` stably."""
        options = {"stable": True} if self.is_torch else {"kind": "stable"}
        return self.xp.argsort(keys, **options)

    def take_columns(self, values: Any, places: Any) -> Any:
        """`values[:, places]`, row-major and with no conversion of the places."""
        if self.is_torch:
            return values.index_select(1, places)
        return values.take(places, 1)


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
        stride: The step between outputs along each axis.
    """

    coords: Any
    rows: Any
    neighbours: Any
    offsets: tuple[tuple[int, ...], ...]
    stride: tuple[int, ...] = ()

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
    if type(value) is int and value > 0:
        return [value] * axes
    try:
        sizes = [*map(operator.index, np.broadcast_to(value, axes).tolist())]
    except (TypeError, ValueError):
        sizes = [0]
    if min(sizes) < 1:
        raise Error(
            f"{name} must be a positive integer, or one for each axis, not {value!r}"
        )
    return sizes


def _find_centres(arrays: _Arrays, coords: Any, offsets: Any, strides: Any) -> Any:
    """The centres of the windows that hold an input, in row-major order."""
    xp, found = arrays.xp, []
    for offset in arrays.make(offsets, "int64"):
        centres = coords - offset
        found.append(centres[(centres % strides == 0).all(1)])
    centres = xp.concatenate(found)
    if not len(centres):
        return centres
    lows, highs = xp.stack([xp.amin(centres, 0), xp.amax(centres, 0)]).tolist()
    lengths = [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    if math.prod(lengths) >= 2**62:
        raise Error(f"the voxels span {lengths} cells, too many to number in 62 bits")
    pitches = [math.prod(lengths[axis + 1 :]) for axis in range(len(lengths))]
    corner, steps = arrays.make([lows, pitches], "int64")
    keys = ((centres - corner) * steps).sum(1)
    order = arrays.order(keys)
    first = xp.ones_like(keys, dtype=bool)
    first[1:] = keys[order[1:]] != keys[order[:-1]]
    return centres[order[first]]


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
    from `-((size - 1) // 2)` to `size // 2` along each axis. The map is built on
    the device of `coords`, and held in its library.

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
    if coords.dtype != xp.int32:
        coords = arrays.make(coords, "int64")
    sizes = [1] * batched + _for_each_axis("kernel", kernel, coords.shape[1] - batched)
    steps = [1] * batched + _for_each_axis("stride", stride, coords.shape[1] - batched)
    if math.prod(sizes) > _MOST_OFFSETS:
        raise Error(
            f"a kernel of {kernel} over {len(sizes) - batched} axes has more than "
            f"{_MOST_OFFSETS} offsets; coords must have a row for each voxel"
        )
    if submanifold and max(steps) > 1:
        raise Error(f"a submanifold convolution has stride 1, not {stride}")
    ranges = (range(-((size - 1) // 2), size // 2 + 1) for size in sizes)
    offsets = [*itertools.product(*ranges)]

    outputs = centres = coords
    if submanifold is False or max(steps) > 1:
        strides = arrays.make(steps, "int64")
        centres = _find_centres(arrays, arrays.make(coords, "int64"), offsets, strides)
        outputs = centres // strides
    neighbours = arrays.empty((len(offsets), len(centres)), "int32")
    keys = arrays.empty((len(centres),), "int32" if len(offsets) < 32 else "int64")
    _core.find_neighbours(coords, centres, sizes, neighbours, keys)
    rows = arrays.make(arrays.order(keys), "int32")
    neighbours = arrays.take_columns(neighbours, rows)
    spatial = tuple(offset[batched:] for offset in offsets)
    return NeighbourMap(
        arrays.make(outputs, "int64"), rows, neighbours, spatial, (*steps[batched:],)
    )
