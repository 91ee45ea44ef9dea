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

__all__ = ["NeighbourMap", "neighbour_map", "voxelise"]

_MOST_OFFSETS = 1 << 20
_FARTHEST = 2.0**60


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
        if self.is_torch and isinstance(values, self.xp.Tensor):
            values = values.detach()
        return self.xp.asarray(values, dtype=getattr(self.xp, dtype), **self.place)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return self.xp.empty(shape, dtype=getattr(self.xp, dtype), **self.place)

    def order(self, keys: Any) -> Any:
        """The permutation that sorts `keys` stably."""
        options = {"stable": True} if self.is_torch else {"kind": "stable"}
        return self.xp.argsort(keys, **options)

    def sort(self, keys: Any) -> Any:
        return keys.sort().values if self.is_torch else self.xp.sort(keys)

    def count_up(self, stop: int) -> Any:
        return self.xp.arange(stop, **self.place)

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
        inputs: The input voxels, a row each.
    """

    coords: Any
    rows: Any
    neighbours: Any
    offsets: tuple[tuple[int, ...], ...]
    stride: tuple[int, ...] = ()
    inputs: Any = None

    def _stamp(self) -> tuple[int, int] | None:
        """What counts the changes to its arrays, as only PyTorch's do."""
        if not is_instance(self.rows, "torch", "Tensor") or self.rows.is_inference():
            return None
        return self.rows._version, self.neighbours._version

    def _vouch(self, is_mirrored: bool) -> "NeighbourMap":
        """Notes that no two outputs share an input at one offset.

        It `is_mirrored` if its transpose is itself with the offsets reversed. These are
        no fields, so a map that is made of other arrays has neither.
        """
        vars(self).update(_vouched=self._stamp(), _is_mirrored=is_mirrored)
        return self

    def _is_one_to_one(self) -> bool:
        vouched = vars(self).get("_vouched")
        return vouched is not None and vouched == self._stamp()

    def _mirrors(self) -> bool:
        return self._is_one_to_one() and bool(vars(self)["_is_mirrored"])

    def __getstate__(self) -> dict[str, Any]:
        return {key: each for key, each in vars(self).items() if key[0] != "_"}

    def transposed(self) -> "NeighbourMap":
        """The map of the transposed convolution, from these outputs to the inputs."""
        if not self._is_one_to_one():
            return self._invert()
        found: NeighbourMap | None = vars(self).get("_transposed")
        if found is None or not found._is_one_to_one():
            found = vars(self)["_transposed"] = self._invert()._vouch(self._mirrors())
            # A copy, as a cycle would keep the arrays until it is collected.
            vars(found)["_transposed"] = dataclasses.replace(self)._vouch(
                self._mirrors()
            )
        return found

    def _invert(self) -> "NeighbourMap":
        arrays, count = _Arrays(self.rows), len(self.inputs)
        xp, offsets = arrays.xp, arrays.count_up(len(self.offsets))[:, None]
        # Padding lands in a further column.
        shape = len(offsets), count + 1
        inverse = xp.full(shape, -1, dtype=xp.int32, **arrays.place)
        inverse[offsets, self.neighbours] = self.rows
        # A radix sort takes a pass for each byte.
        dtype = next(
            name
            for most, name in ((8, "uint8"), (31, "int32"), (math.inf, "int64"))
            if len(offsets) <= most
        )
        bits = arrays.make(1 << offsets[:62], dtype)
        keys = ((inverse[:62, :count] >= 0) * bits).sum(0, dtype=bits.dtype)
        rows = arrays.make(arrays.order(keys), "int32")
        return dataclasses.replace(
            self,
            coords=self.inputs,
            rows=rows,
            neighbours=arrays.take_columns(inverse, rows),
            inputs=self.coords,
        )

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
        is_whole = type(value) is tuple and len(value) == axes
        whole: Any = value if is_whole else np.broadcast_to(value, axes).tolist()
        sizes = [*map(operator.index, whole)]
    except (TypeError, ValueError):
        sizes = [0]
    if min(sizes) < 1:
        raise Error(
            f"{name} must be a positive integer, or one for each axis (here {axes}), "
            f"not {value!r}"
        )
    return sizes


def _refuse_repeat(coords: Any, repeat: int) -> None:
    if repeat:
        raise Error(f"the voxel {coords[repeat - 1].tolist()} is given twice")


def _check_spans(spans: list[int]) -> None:
    if min(spans) < 1 or math.prod(spans) >= 2**62:
        raise Error(f"the voxels span {spans} cells, too many to number in 62 bits")


def _find_distinct(arrays: _Arrays, columns: list[Any], valid: Any) -> tuple[Any, Any]:
    """The distinct points that are `valid`, in row-major order, with one wait.

    `columns` has the coordinates along each axis. Also
    gives the place of each point among the distinct ones, or -1.
    """
    xp = arrays.xp
    lows = xp.stack([xp.amin(column) for column in columns])
    lengths = xp.stack([xp.amax(column) for column in columns]) - lows + 1
    keys = 0 * columns[0]
    for column, low, length in zip(columns, lows, lengths, strict=True):
        keys = keys * length + (column - low)
    keys = xp.where(valid, keys, -1).reshape(-1)
    ordered = keys[arrays.order(keys)]
    first = ordered >= 0
    first[1:] &= ordered[1:] != ordered[:-1]
    counts = first.cumsum(0)
    farthest = xp.amax(xp.maximum(-lows, lows + lengths - 1))[None]
    count, reach, *spans = xp.concatenate([counts[-1:], farthest, lengths]).tolist()
    if reach >= _FARTHEST:
        raise Error("a point is 2^60 or more voxels from the origin")
    _check_spans(spans)
    distinct = ordered[xp.searchsorted(counts, arrays.count_up(count) + 1)]
    points = [
        distinct // math.prod(spans[axis + 1 :]) % span + lows[axis]
        for axis, span in enumerate(spans)
    ]
    return xp.stack(points, 1), xp.searchsorted(distinct, keys, side="right") - 1


def _find_outputs(
    arrays: _Arrays, coords: Any, ranges: list[range], steps: list[int]
) -> tuple[Any, Any]:
    """The voxels whose windows hold an input, sorted, and their centres, with one wait."""
    if not len(coords):
        return arrays.make(coords, "int64"), coords
    pairs, axes = [*zip(ranges, steps, strict=True)], len(steps)
    most = math.prod(-(-len(x) // (n // math.gcd(n, x.step))) for x, n in pairs)
    if most * len(coords) > 2**30:
        raise Error("the voxels could have more than 2^30 outputs")
    keys = arrays.empty((most * len(coords),), "int64")
    summary = arrays.empty((1 + 4 * axes,), "int64")
    windows = [each for x, n in pairs for each in (x.start, x.step, len(x), n)]
    _core.find_outputs(coords, windows, keys, summary)
    counts, *layout = summary.tolist()
    repeat, count = divmod(counts, 1 << 32)
    _refuse_repeat(coords, repeat)
    _check_spans(layout[axes : 2 * axes])
    pitches, spans, lows, strides = summary[1:].reshape(4, axes)
    outputs = arrays.sort(keys[:count])[:, None] // pitches % spans + lows
    return outputs, outputs * strides


def _undilate(arrays: _Arrays, coords: Any, dilations: list[int]) -> Any:
    """Coordinates in which the kernel has no gaps, after a column for their grid."""
    grid = 0 * coords[:, 0]
    for column, dilation in zip(coords.T, dilations, strict=True):
        grid = grid * dilation + column % dilation
    return arrays.xp.stack([grid, *map(operator.floordiv, coords.T, dilations)], 1)


def voxelise(
    points: Any, size: float | Sequence[float], *, batched: bool = False
) -> tuple[Any, Any]:
    """Gives the voxels that hold a point, sorted, and the number of each point's voxel.

    That is -1, or padding, for a point with a NaN or an infinite coordinate.

        coords, Voxel = voxelise(points, 0.05)
        pool = insum.compile("In[Voxel[p],c] mean= Features[p,c]", padding=-1)

    Args:
        points: A NumPy, PyTorch or CuPy array with a row of coordinates for each.
        size: The side of a voxel, along all axes or along each.
        batched: Whether the first column numbers the clouds of a batch.

    Raises:
        Error: If an argument is not as described.
    """
    arrays = _Arrays(points)
    xp, points = arrays.xp, arrays.make(points, "float64")
    if points.ndim != 2 or points.shape[1] <= batched:
        raise Error(
            "points must have a row for each point and a column for each axis, not "
            f"the shape {tuple(points.shape)}"
        )
    sides = np.ravel(size).tolist()
    sides *= points.shape[1] - batched if len(sides) == 1 else 1
    if len(sides) != points.shape[1] - batched or not all(
        isinstance(side, int | float) and 0 < side < math.inf for side in sides
    ):
        raise Error(f"size must be positive, or that for each axis, not {size!r}")
    if not len(points):
        return arrays.make(points, "int64"), arrays.empty((0,), "int64")
    cells = xp.stack([*map(operator.truediv, points.T, [1] * batched + sides)])
    cells, finite = cells.clip(-_FARTHEST, _FARTHEST), xp.isfinite(points).all(1)
    some = xp.where(finite.any(), cells[:, (1 * finite).argmax()[None]], 0)
    columns = arrays.make(xp.floor(xp.where(finite, cells, some)), "int64")
    return _find_distinct(arrays, [*columns], finite)


def neighbour_map(
    coords: Any,
    kernel: int | Sequence[int] = 3,
    stride: int | Sequence[int] = 1,
    *,
    dilation: int | Sequence[int] = 1,
    submanifold: bool | None = None,
    batched: bool = False,
) -> NeighbourMap:
    """Finds the pairs of voxels that a convolution multiplies.

    Output voxel `o` takes the input at `stride * o + dilation * k`, where k runs
    from `-((size - 1) // 2)` to `size // 2` along each axis. The map is built on
    the device of `coords`, and held in its library.

    Args:
        coords: A NumPy, PyTorch or CuPy array of integers with a row for each voxel,
            in any order and of any sign.
        kernel: Its size, along all axes or along each.
        stride: The same for the step between outputs.
        dilation: And for the step between offsets.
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
    gaps = [1] * batched + _for_each_axis("dilation", dilation, len(sizes) - batched)
    ranges = [
        range(-((size - 1) // 2) * gap, size // 2 * gap + 1, gap)
        for size, gap in zip(sizes, gaps, strict=True)
    ]
    offsets = [*itertools.product(*ranges)]

    centres = voxels = coords
    outputs = None
    if submanifold is False or max(steps) > 1:
        outputs, centres = _find_outputs(arrays, coords, ranges, steps)
    if max(gaps) > 1:
        voxels, centres = (_undilate(arrays, x, gaps) for x in (coords, centres))
        sizes = [1, *sizes]
    neighbours = arrays.empty((len(offsets), len(centres)), "int32")
    keys = arrays.empty((len(centres),), "int32" if len(offsets) < 32 else "int64")
    repeat = arrays.empty((1,), "int32")
    _core.find_neighbours(voxels, centres, sizes, neighbours, keys, repeat)
    rows = arrays.make(arrays.order(keys), "int32")
    neighbours = arrays.take_columns(neighbours, rows)
    spatial = tuple(offset[batched:] for offset in offsets)
    inputs = arrays.make(coords, "int64") + 0
    if outputs is None:
        _refuse_repeat(coords, int(repeat[0]))
        outputs = inputs
    found = NeighbourMap(
        outputs, rows, neighbours, spatial, (*steps[batched:],), inputs
    )
    return found._vouch(outputs is inputs and all(size % 2 for size in sizes))
