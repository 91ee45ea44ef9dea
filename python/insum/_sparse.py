"""Sparse tensors."""

from __future__ import annotations

import itertools
import weakref
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from insum import _convert, _core, _dtypes, _libraries
from insum._dtypes import DType
from insum._errors import Error, describe_type, require
from insum._libraries import HOST, NUMPY
from insum._products import Multiplies
from insum._tracing import TracedSparse, get_caller, is_compiling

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
_keys = itertools.count(2)
LIVING: weakref.WeakValueDictionary[int, SparseTensor] = weakref.WeakValueDictionary()
"""Each tensor by its key, which is all that a compiled graph can hold of it."""


def _widen_halves(values: NDArray[Any]) -> NDArray[Any]:
    return values.astype(np.float32) if values.dtype == np.float16 else values


class SparseTensor(_core.Sparse, Multiplies):
    """An immutable snapshot of coordinates and values, which keeps its plans.

    `insum.sparse`, `insum.read` and statements make one. Its leading axes are sparse, and any
    others are dense axes of the values. Entries stay in the order given, and
    duplicates add up. The arrays that it gives out are in the library and on the
    device that its values came from.
    """

    __module__ = "insum"
    # With this, NumPy leaves `x @ A` to `__rmatmul__`.
    __array_ufunc__ = None

    def __init__(self, *parts: Any) -> None:
        """Takes a result, a tensor and new values, or the fields of `_convert.Parts`."""
        position = 1 if isinstance(parts[0], SparseTensor) else 2
        values = parts[position] if len(parts) > 1 else None
        # The tensor that gradients flow to, and its version in the snapshot.
        self._source = values if _convert.is_tracked(values) else None
        if values is not None and self._source is not None:
            self._version = values._version
            parts = (*parts[:position], values.detach(), *parts[position + 1 :])
        super().__init__(*parts)
        self._tracked = self._source is not None
        # torch.compile can read plain attributes, but not call the extension.
        info = self._info
        self._shape, self._entries, self._dtype = info.shape, info.entries, info.dtype
        self._modes, self._home = info.shape[: info.modes], self._device
        self._key = next(_keys)
        LIVING[self._key] = self
        # What is derived from the pattern alone, for all who share it.
        self._shared: dict[object, Any] = parts[0]._shared if position == 1 else {}

    def _get_source(self) -> Any:
        """The tensor that a gradient must flow to now, or None."""
        if not _convert.is_tracked(self._source):
            return None
        self._check_source()
        return self._source

    def _check_source(self) -> None:
        if self._source is not None and self._source._version != self._version:
            raise Error(
                "the values of a sparse tensor were changed in place after its "
                "snapshot; call with_values again"
            )

    @property
    def _info(self) -> _Info:
        return _Info(*self._describe())

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the sparse axes, then of the dense ones."""
        return self._shape

    @property
    def ndim(self) -> int:
        """The number of axes, sparse and dense."""
        return len(self.shape)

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
        if (source := self._get_source()) is not None:
            return source.clone()
        return self._get_values(self._library, self._device)

    def with_values(self, values: Any) -> SparseTensor:
        """A tensor with this pattern and its plans, and a snapshot of `values`.

        The values are in the order of `coords`. They may differ from the present
        ones in type, dense axes, library and device. Gradients flow back to them.
        Integers become f64 as in `insum.sparse`, unless the present ones are integers.
        """
        if is_compiling():
            return cast(SparseTensor, TracedSparse(self._key, self._modes, values))
        integers = self._dtype in (DType.i8, DType.i32, DType.i64)
        return SparseTensor(self, _convert.as_values(values, integers))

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
        if (source := self._get_source()) is not None:
            return self.with_values(source.to(_libraries.name_device(target)))
        # One stream cannot order a copy between two GPUs.
        crosses = HOST not in (target, self._device) and target != self._device
        source = self.to("cpu") if crosses else self
        return SparseTensor(self, source._get_values(library, target))

    def _get_values(self, library: _libraries.Library, device: int) -> Any:
        dtype = DType(self._info.dtype)
        if _dtypes.LONG_NAMES[dtype] in str(library.dtype(dtype)):
            return self._copy_values(library, device)
        # JAX narrows f64 unless 64-bit types are enabled.
        return library.from_numpy(self._get_host_values(), dtype, device)

    def _get_host_values(self) -> NDArray[Any]:
        """The values in NumPy, with bf16 and fp8 as f32."""
        self._refuse_gradient()
        if self._info.dtype not in _dtypes.OPAQUE:
            values: NDArray[Any] = self._copy_values(NUMPY, HOST)
            return values
        library = self._library.on_host()
        return library.to_numpy(self._copy_values(library, HOST)).astype(np.float32)

    def _refuse_gradient(self) -> None:
        if self._tracked:
            self._library.check_gradient("the sparse tensor", self._source)

    def to_scipy(self) -> Any:
        """A `scipy.sparse.coo_array` of the entries. Narrower floats become f32.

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
        tracked = self._get_source() is not None
        values = self.values if tracked else self._copy_values(library, self._device)
        return torch.sparse_coo_tensor(
            library.from_numpy(coords, DType.i64, self._device),
            values,
            self.shape,
            device=values.device,
            check_invariants=False,
        )

    def to_dense(self) -> Any:
        """A dense array, with duplicates summed and 0 where there is no entry."""
        if self._get_source() is not None:
            return self.to_torch().to_dense()
        values = _widen_halves(self._get_host_values())
        try:
            dense = np.zeros(self.shape, values.dtype)
        except (MemoryError, ValueError) as error:
            raise Error(f"the shape {self.shape} is too large to be dense") from error
        np.add.at(dense, tuple(self._get_coords()), values)
        return self._library.from_numpy(dense, DType(self._info.dtype), self._device)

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
        coords = self._get_coords()
        shape = self.shape[: len(coords)]
        source = self._get_source()
        return SparseTensor, (
            coords,
            shape,
            self.values if source is None else source,
            self._block,
        )


def sparse(
    tensor: Any, values: Any = None, shape: Any = None, /, *, integers: bool = False
) -> SparseTensor:
    """Takes a snapshot of a sparse tensor, on the device of its values.

    Later changes to the source do not reach it. Integer and boolean values become
    f64, except int8. The blocks of a BSR tensor become its default format.

        insum.sparse(scipy.sparse.eye_array(3))
        insum.sparse(([[0, 2], [1, 1]], [4.0, 5.0], (3, 2)))

    Args:
        tensor: A sparse tensor of SciPy, PyTorch or CuPy, in any format, or a tuple
            `(coords, values, shape)`, which may also be spread over the arguments.
            `coords` has a row for each sparse axis and a column for each entry,
            in any order and with any duplicates.
        values: One value for each entry, or one dense array for each.
        shape: The lengths of the sparse axes, which those of the dense ones may
            follow.
        integers: Whether int32 and int64 values keep their type too.

    Raises:
        Error: If the parts disagree, or a coordinate lies outside the shape.
    """
    if values is not None or shape is not None:
        tensor = (tensor, values, shape)
    if isinstance(tensor, SparseTensor):
        return tensor
    if not (isinstance(tensor, tuple) and len(tensor) == 3) and not _convert.is_sparse(
        tensor
    ):
        raise Error(
            "insum.sparse takes a sparse tensor of SciPy, PyTorch or CuPy, or "
            f"(coords, values, shape), not {describe_type(tensor)}"
            + (f" of length {len(tensor)}" if isinstance(tensor, tuple) else "")
            + (_FOR_DENSE if _libraries.find(tensor) else "")
        )
    return SparseTensor(*get_caller()(_convert.take_apart, tensor, integers))
