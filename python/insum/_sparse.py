"""Sparse tensors."""

from __future__ import annotations

import importlib
import itertools
import math
import sys
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from insum import _convert, _core, _dense, _dtypes, _libraries, _names
from insum._dtypes import DType
from insum._errors import Error, describe_bad_type, describe_type, require
from insum._libraries import HOST, NUMPY
from insum._operators import Operators
from insum._tracing import (
    JaxSparse,
    TracedSparse,
    get_caller,
    get_dtype_code,
    is_compiling,
    is_exporting,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _Info(NamedTuple):
    shape: tuple[int, ...]
    modes: int
    entries: int
    dtype: int
    plans: int
    plan_bytes: int


_FOR_DENSE = "; scipy.sparse.coo_array(x) or x.to_sparse() lists the nonzeros of one"
_FOR_EDGES = "; for a list of edges, write insum.sparse((edges, weights, shape))"
_keys = itertools.count(2)
LIVING: weakref.WeakValueDictionary[int, SparseTensor] = weakref.WeakValueDictionary()
"""Each tensor by its key, which is all that a compiled graph can hold of it."""


def _widen_halves(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32) if values.dtype == np.float16 else values


def _check_count(entries: int, values: Any) -> None:
    if not values.ndim or values.shape[0] != entries:
        raise Error(
            f"expected a value for each of {entries} entries, found the shape "
            f"{tuple(values.shape)}"
        )


class SparseTensor(_core.Sparse, Operators):
    """Coordinates and values, with the plans that calls have built for them.

    `insum.sparse`, `insum.read` and statements make one. Its leading axes are sparse, and any
    others are dense axes of the values. Entries stay in the order given, and
    duplicates add up. The arrays that it gives out are in the library and on the
    device that its values came from.

    It is an immutable snapshot, unless its values are a PyTorch parameter or require
    a gradient. It then reads them whenever it is used.
    """

    __module__ = "insum"

    def __new__(cls, *parts: Any) -> SparseTensor:
        """Makes a `Follower` of values that are being trained."""
        follows = len(parts) > 1 and _convert.is_trained(parts[min(len(parts) - 1, 2)])
        return super().__new__(Follower if follows else cls)

    def __init__(self, *parts: Any) -> None:
        """Takes a result, a tensor and new values, or the fields of `_convert.Parts`."""
        super().__init__(*parts)
        # torch.compile can read plain attributes, but not call the extension.
        info = self._info
        self._shape, self._entries, self._dtype = info.shape, info.entries, info.dtype
        self._modes, self._home = info.shape[: info.modes], self._device
        self._sides = tuple(self._block[-2:])
        self._key = next(_keys)
        LIVING[self._key] = self
        # What is derived from the pattern alone, for all who share it.
        self._shared: dict[object, Any] = parts[0]._shared if len(parts) == 2 else {}
        if "jax" in sys.modules and "insum._jax.trees" not in sys.modules:
            importlib.import_module("insum._jax.trees")

    @property
    def _pattern(self) -> SparseTensor:
        """A snapshot that has this tensor's pattern."""
        return self

    @property
    def _info(self) -> _Info:
        return _Info(*self._describe())

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the sparse axes, then of the dense ones."""
        return self._shape

    @property
    def entries(self) -> int:
        """The number of stored entries, counting duplicates and zeros."""
        return self._entries

    @property
    def dtype(self) -> Any:
        """The type of the values, as their library spells it."""
        return self._library.dtype(self._info.dtype)

    @property
    def device(self) -> str:
        """Where the values are: "cpu" or "cuda:N"."""
        return _libraries.name_device(self._device)

    @property
    def format(self) -> str:
        """The format of the plan last used, such as "group:8", or "coo" before any."""
        return self._get_format()

    @property
    def plans(self) -> int:
        """How many plans have been built for this pattern."""
        return self._info.plans

    @property
    def plan_bytes(self) -> int:
        """The memory that the plans take, packed values included."""
        return self._info.plan_bytes

    @property
    def coords(self) -> Any:
        """A copy of the coordinates, with a row for each sparse axis."""
        coords = self._get_coords().copy()
        dtype = _dtypes.of_array("coords", coords.dtype)
        return self._library.from_numpy(coords, dtype, self._device)

    @property
    def values(self) -> Any:
        """A copy of the values, with the entries along the first axis."""
        return self._copy_values(self._library, self._device)

    @property
    def names(self) -> tuple[str, ...] | None:
        """The name of each row and column, if it was read from an edge list with names."""
        return self._pattern._shared.get("names")

    def with_values(self, values: Any) -> SparseTensor:
        """A tensor with this pattern and its plans, and other values.

        The values are in the order of `coords`, or for a BSR tensor may have the shape
        of its array of blocks. They may differ from the present
        ones in type, dense axes, library and device. They are taken as by
        `insum.sparse`, and gradients flow back to them.
        """
        if is_compiling() or is_exporting():
            values = self._join_blocks(values)
            return cast(SparseTensor, TracedSparse(self._pattern, values))
        values = self._join_blocks(_convert.as_values(values))
        if not _libraries.is_tracer(values):
            return SparseTensor(self._pattern, values)
        _check_count(self.entries, values)
        return cast(SparseTensor, JaxSparse(self._pattern, values))

    def _join_blocks(self, values: Any) -> Any:
        """Values with the axes of a BSR tensor's blocks, with one for the entries."""
        pattern = self._pattern
        axes, entries = len(pattern._modes) + 1, pattern._entries
        lengths = tuple(getattr(values, "shape", ()))
        if (
            not pattern._sides
            or lengths[axes - 2 : axes] != pattern._sides
            or math.prod(lengths[:axes]) != entries
            or lengths[0] == entries
        ):
            return values
        return values.reshape(entries, *lengths[axes:])

    def _make_ones(self, coords: NDArray[Any], shape: tuple[int, ...]) -> SparseTensor:
        """A boolean tensor in this one's library and on its device."""
        ones = np.ones(coords.shape[1], bool)
        return SparseTensor(coords, shape, ones, ())._place(self._library, self._device)

    def to(self, device: Any) -> SparseTensor:
        """This tensor on another device, sharing the pattern.

        Args:
            device: "cpu", "cuda", "cuda:N", an ordinal, or a device object of
                PyTorch, CuPy or JAX, whose library then holds the values. NumPy has
                no GPU arrays, so its tensors move to the first of those three that
                is imported, or else installed.
        """
        library, target = _libraries.find_device(device, self._library)
        if (library, target) == (self._library, self._device):
            return self
        return self._place(library, target)

    def _place(self, library: _libraries.Library, target: int) -> SparseTensor:
        # One stream cannot order a copy between two GPUs.
        crosses = HOST not in (target, self._device) and target != self._device
        source = self.to("cpu") if crosses else self
        return SparseTensor(self, source._copy_values(library, target))

    def _get_host_values(self) -> NDArray[Any]:
        """The values in NumPy, with bf16 and fp8 as f32."""
        self._refuse_gradient()
        if self._info.dtype not in _dtypes.OPAQUE:
            values: NDArray[Any] = self._copy_values(NUMPY, HOST)
            return values
        library = self._library.on_host()
        return library.to_numpy(self._copy_values(library, HOST)).astype(np.float32)

    def _refuse_gradient(self) -> None:
        """Raises if a gradient must flow to the values."""

    def to_scipy(self) -> Any:
        """A `scipy.sparse.coo_array` of the entries. f32 holds any narrower floats.

        SciPy has no dense axes, so each of their elements becomes an entry.
        """
        scipy_sparse = require("scipy.sparse", "to_scipy")
        values = _widen_halves(self._get_host_values())
        entries, *dense = (
            np.indices(values.shape).reshape(values.ndim, -1)
            if values.ndim > 1
            else (slice(None),)
        )
        coords = (*self._get_coords()[:, entries].copy(), *dense)
        return scipy_sparse.coo_array((values.ravel(), coords), shape=self.shape)

    def to_torch(self) -> Any:
        """An uncoalesced PyTorch COO tensor of the entries, on this device."""
        torch = require("torch", "to_torch")
        library = _libraries.load("torch")
        coords = self._get_coords().astype(np.int64)
        own = self._library is library
        values = self.values if own else self._copy_values(library, self._device)
        return torch.sparse_coo_tensor(
            library.from_numpy(coords, DType.i64, self._device),
            values,
            self.shape,
            device=values.device,
            check_invariants=False,
        )

    def to_dense(self) -> Any:
        """A dense array, with duplicates summed and 0 where there is no entry.

        It has the type of the values, or i64 if a sum of integers or booleans needs it.
        """
        values = _widen_halves(self._get_host_values())
        dense = _dense.from_numpy(self._get_coords(), values, self.shape)
        dtype = DType(self._dtype) if dense.dtype == values.dtype else DType.i64
        return self._library.from_numpy(dense, dtype, self._device)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """What `numpy.asarray` gives: the dense array."""
        if copy is False:
            raise ValueError("a sparse tensor becomes an array only by a copy")
        dense = _dense.from_numpy(
            self._get_coords(), self._get_host_values(), self.shape
        )
        return np.asarray(dense, dtype)

    def arrays(self, format: str) -> tuple[Any, ...]:
        """The packed arrays of a format, for a hand-written indirect statement.

        They are the group coordinates, the slot coordinates of each other sparse
        axis, and the values. Padding has the coordinate -1 and the value 0:

            AM, AK, AV = A.arrays("group:8")
            f = insum.compile("C[AM[p],n] += AV[p,q] * B[AK[p,q],n]", padding=-1)

        Args:
            format: Such as "coo", "group:N" or "block:NxN". "dense" gives the
                values alone, and one with a remainder is refused.
        """
        self._refuse_gradient()
        *coords, values = self._pack(format)
        typed = [(array, _dtypes.of_array("coords", array.dtype)) for array in coords]
        if values.dtype == np.uint8:
            values = values.view(NUMPY.dtype(self._dtype))
        typed.append((_dtypes.widen_bits(values), DType(self._info.dtype)))
        return tuple(self._library.from_numpy(*each, self._device) for each in typed)

    def plot(self, figure: Figure | None = None) -> Figure:
        """Draws the pattern and the lengths of the rows, with matplotlib.

        Beyond two sparse axes, it draws the first two.

        Args:
            figure: An empty figure to draw on, instead of a new one from pyplot.
        """
        require("matplotlib", "plot")
        from insum import _plot

        return _plot.draw(self._get_coords(), self.shape, repr(self), figure)

    def __repr__(self) -> str:
        info = self._info
        return (
            f"SparseTensor(shape={info.shape}, entries={info.entries}, "
            f"dtype={DType(info.dtype).name}, device={self.device}, "
            f"format={self.format})"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the entries. The copy builds its own plans."""
        parts = self._get_coords(), self._modes, self.values, self._block
        return SparseTensor, parts, self.names and {"names": self.names}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _names.attach(self, state.get("names"))
        if state.get("_target"):
            self._target = state["_target"]


class Follower(SparseTensor):
    """A sparse tensor whose values are those that a PyTorch tensor has now.

    An optimizer may change a tensor in ways that nothing records, so this holds no
    copy. The extension's part of it stays empty, and each use takes a snapshot.
    """

    def __init__(self, *parts: Any) -> None:
        """Takes a sparse tensor of PyTorch, or what `SparseTensor` takes with values."""
        self._source = source = parts[min(len(parts) - 1, 2)]
        # The device that the values are copied to when they are read, if any.
        self._target: str | None = None
        # The indices of a sparse source, and its stamp when they were read.
        self._indices: tuple[Any, ...] = ()
        self._stamp: object = None
        if len(parts) == 1:
            self._known = SparseTensor(*_convert.take_apart(source))
            self._note_pattern()
        elif len(parts) == 2:
            self._known = parts[0]
            self._check_values()
        else:
            ones = np.ones(source.shape[:1], bool)
            values = ones if _convert.is_transformed(source) else source.detach()
            self._known = SparseTensor(*parts[:2], values, *parts[3:])

    def _check_values(self) -> None:
        source = self._source
        if source.layout != sys.modules["torch"].strided:
            raise Error("values must be dense, not sparse")
        if source.dtype not in self._library.dtypes:
            raise Error(describe_bad_type("values", source.dtype))
        _check_count(self._known._entries, source)

    def _note_pattern(self) -> None:
        from insum._torch_sparse import get_indices, get_stamp

        self._indices, self._stamp = get_indices(self._source), get_stamp(self._source)

    @property
    def _pattern(self) -> SparseTensor:
        # A step of an optimizer may also sort, merge or add a sparse tensor's entries.
        if self._indices:
            from insum._torch_sparse import get_stamp

            if get_stamp(self._source) != self._stamp:
                now = SparseTensor(*_convert.take_apart(self._source))
                if now._modes != self._known._modes or not np.array_equal(
                    now._get_coords(), self._known._get_coords()
                ):
                    self._known = now
                self._note_pattern()
        return self._known

    def _read(self) -> Any:
        """The values, perhaps not copied. Gradients flow through it."""
        values = self._source
        if self._indices:
            from insum._torch_sparse import get_values

            values = _convert.as_values(get_values(values))
        return values if self._target is None else values.to(self._target)

    def _take_snapshot(self) -> SparseTensor:
        return SparseTensor(self._pattern, self._read().detach())

    def _refuse_gradient(self) -> None:
        self._library.check_gradient("the sparse tensor", self._source)

    @property
    def _library(self) -> Any:
        return _libraries.load("torch")

    @property
    def _device(self) -> int:
        device = self._target or self._source.device
        return _libraries.find_device(device, self._library)[1]

    @property
    def _dtype(self) -> int:  # type: ignore[override]
        return get_dtype_code(self._read())

    @property
    def _modes(self) -> tuple[int, ...]:  # type: ignore[override]
        return self._pattern._modes

    @property
    def _entries(self) -> int:  # type: ignore[override]
        return self._pattern._entries

    @property
    def _shape(self) -> tuple[int, ...]:  # type: ignore[override]
        first = len(self._modes) if self._indices else 1
        return *self._modes, *self._source.shape[first:]

    @property
    def _info(self) -> _Info:
        return self._pattern._info._replace(shape=self._shape, dtype=self._dtype)

    def _get_coords(self) -> NDArray[Any]:
        return self._pattern._get_coords()

    def _get_format(self) -> str:
        return self._pattern._get_format()

    def _copy_values(self, library: _libraries.Library, device: int, /) -> Any:
        return self._take_snapshot()._copy_values(library, device)

    def _pack(self, format: str, /) -> list[NDArray[Any]]:
        return self._take_snapshot()._pack(format)

    @property
    def values(self) -> Any:
        """A copy of the values, through which gradients flow."""
        return self._read().clone()

    def _place(self, library: _libraries.Library, target: int) -> SparseTensor:
        if library is not self._library:
            self._refuse_gradient()
            return self._take_snapshot()._place(library, target)
        moved = Follower.__new__(Follower)
        vars(moved).update(vars(self), _target=_libraries.name_device(target))
        return moved

    def to_dense(self) -> Any:
        """A dense array, through which gradients flow."""
        if not _convert.is_tracked(self._source):
            return super().to_dense()
        return _dense.from_torch(self._get_coords(), self._read(), self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy follows the copy of the source, as that of a module does."""
        state = {"_target": self._target, "names": self.names}
        if self._indices:
            return sparse, (self._source,), state
        parts = self._get_coords(), self._modes, self._source, self._known._block
        return SparseTensor, parts, state


def sparse(
    tensor: Any, values: Any = None, shape: Any = None, /, *, integers: bool = True
) -> SparseTensor:
    """Takes a snapshot of a sparse tensor, on the device of its values.

    Later changes to the source do not reach it, unless that is a PyTorch parameter or
    requires a gradient. Values keep their type, but integers of a type that no kernel
    takes become i32 or i64. The blocks of a BSR tensor become its default format.

        insum.sparse(scipy.sparse.eye_array(3))
        insum.sparse(([[0, 2], [1, 1]], [4.0, 5.0], (3, 2)))

    Args:
        tensor: A sparse tensor of SciPy, PyTorch, CuPy, JAX or pydata's `sparse`, in
            any format; PyG's `EdgeIndex`, as a boolean matrix; or a tuple
            `(coords, values, shape)`, which may also be spread over the arguments.
            `coords` has a row for each sparse axis and a column for each entry,
            in any order and with any duplicates.
        values: One value for each entry, or one dense array for each.
        shape: The lengths of the sparse axes, which those of the dense ones may
            follow.
        integers: False converts integer and boolean values to f64.

    Raises:
        Error: If the parts disagree, or a coordinate lies outside the shape. For
            coordinates on a GPU, a later call says so.
    """
    if values is not None or shape is not None:
        tensor = (tensor, values, shape)
    if isinstance(tensor, SparseTensor | JaxSparse):
        own = cast(SparseTensor, tensor)
        return (
            own if integers else own.with_values(_convert.as_values(own.values, False))
        )
    if not (isinstance(tensor, tuple) and len(tensor) == 3) and not _convert.is_sparse(
        tensor
    ):
        raise Error(
            "insum.sparse takes a sparse tensor of SciPy, PyTorch, CuPy or JAX, or "
            f"(coords, values, shape), not {describe_type(tensor)}"
            + (f" of length {len(tensor)}" if isinstance(tensor, tuple) else "")
            + (_FOR_EDGES if getattr(tensor, "shape", ())[:-1] == (2,) else "")
            + (_FOR_DENSE if _libraries.find(tensor) else "")
        )
    if _convert.is_trained(tensor) and (integers or tensor.requires_grad):
        return cast(SparseTensor, get_caller()(Follower, tensor))
    parts = get_caller()(_convert.take_apart, tensor, integers)
    if not _libraries.is_tracer(parts.values):
        return SparseTensor(*parts)
    ones = np.ones(len(parts.values), bool)
    return SparseTensor(*parts._replace(values=ones)).with_values(parts.values)


Operators._adopt = staticmethod(lambda x: sparse(x) if _convert.is_sparse(x) else x)
