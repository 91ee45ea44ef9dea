"""The operators of sparse tensors, which mean what those of SciPy's sparse arrays do.

Each is a statement or a map of the values, so gradients flow through it.
"""

import numbers
import operator
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import numpy as np

from insum import _dtypes, _libraries, _names
from insum._dtypes import DType
from insum._errors import Error, describe_type

Shape = tuple[int, ...]
_SPARSE, _DENSE = (("result", "sparse"),), (("result", "dense"),)


def _name_axes(rank: int) -> list[str]:
    return [f"i{axis}" for axis in range(rank)]


def _write(name: str, subscripts: list[str]) -> str:
    return f"{name}[{','.join(subscripts)}]"


def _stretch(shape: Shape, whole: Shape) -> list[str]:
    """The subscripts of a tensor that is broadcast to `whole`."""
    skipped = len(whole) - len(shape)
    return [
        f"i{axis}" if length == whole[axis] else "0"
        for axis, length in enumerate(shape, skipped)
    ]


def _broadcast(symbol: str, left: Any, right: Any, kept: int = 0) -> Shape:
    """The common shape of all but the last `kept` axes."""
    shapes = [tuple(each.shape[: max(0, each.ndim - kept)]) for each in (left, right)]
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        raise _refuse_shapes(symbol, left, right) from None


def _refuse_shapes(symbol: str, left: Any, right: Any) -> Error:
    return Error(
        f"the shapes {tuple(left.shape)} and {tuple(right.shape)} do not fit {symbol}"
    )


def _as_operand(value: Any) -> Any:
    """An array or a sparse tensor, or None for what is neither."""
    if isinstance(value, list | tuple):
        return np.asarray(value)
    if hasattr(value, "shape") and hasattr(value, "ndim"):
        return Operators._adopt(value)
    return None


def _is_scalar(value: Any) -> bool:
    return isinstance(value, numbers.Number) or getattr(value, "shape", None) == ()


def _multiply(left: Any, right: Any) -> Any:
    """`left @ right`, as in NumPy."""
    if not left.ndim or not right.ndim:
        raise Error("@ takes no scalar; use * to scale")
    if left.shape[-1] != right.shape[-min(2, right.ndim)]:
        raise _refuse_shapes("@", left, right)
    rows, columns = ["r"] * (left.ndim > 1), ["c"] * (right.ndim > 1)
    batch = () if max(left.ndim, right.ndim) < 3 else _broadcast("@", left, right, 2)
    first = _write("L", [*_stretch(left.shape[:-2], batch), *rows, "k"])
    second = _write("R", [*_stretch(right.shape[:-2], batch), "k", *columns])
    text = (
        f"{_write('y', _name_axes(len(batch)) + rows + columns)} = {first} * {second}"
    )
    are_sparse = isinstance(left, Operators) and isinstance(right, Operators)
    options = _SPARSE if are_sparse and rows + columns else _DENSE
    product = Operators._compute(text, options, {"L": left, "R": right})
    return _names.attach(product, _names.get(right) and _names.get(left))


class Operators:
    """What every kind of sparse tensor can do, given its values and `with_values`."""

    _compute: ClassVar[Callable[..., Any]]
    """Runs a text with options on tensors. `_einsum` stands on this, and sets it."""
    _adopt: ClassVar[Callable[[Any], Any]]
    """Makes one of ours of another library's sparse tensor. `_sparse` sets it."""

    # With this, NumPy leaves `x @ A` to `__rmatmul__`, and so on.
    __array_ufunc__ = None

    @property
    def ndim(self: Any) -> int:
        """The number of axes, sparse and dense."""
        return len(self.shape)

    @property
    def nnz(self: Any) -> int:
        """`entries`, under SciPy's name."""
        return int(self.entries)

    def matvec(self: Any, x: Any) -> Any:
        """`A @ x`, under the name that SciPy's iterative solvers call."""
        if len(self.shape) == 2 and getattr(x, "ndim", 0) in (1, 2):
            if x.shape[0] != self.shape[1]:
                raise _refuse_shapes("@", self, x)
            if x.ndim == 2 or not hasattr(x, "nnz"):
                return self._apply(
                    x, "y[i] = A[i,k] * x[k]", "y[i,n] = A[i,k] * x[k,n]"
                )
        if (other := _as_operand(x)) is None:
            raise Error(f"@ takes an array or a sparse tensor, not {describe_type(x)}")
        return _multiply(self, other)

    def rmatvec(self: Any, x: Any) -> Any:
        """The conjugate transpose times `x`, under the name that SciPy's solvers call."""
        statements = "y[k] = A[i,k] * x[i]", "y[k,n] = A[i,k] * x[i,n]"
        if self._dtype in (DType.c64, DType.c128):
            return self._apply(x.conj(), *statements).conj()
        return self._apply(x, *statements)

    rmatmat = rmatvec

    def _apply(self, x: Any, with_vector: str, with_matrix: str) -> Any:
        text = with_vector if getattr(x, "ndim", 1) == 1 else with_matrix
        return Operators._compute(text, (), {"A": self, "x": x})

    def __matmul__(self, x: Any) -> Any:
        return self.matvec(x)

    def __rmatmul__(self, x: Any) -> Any:
        other = _as_operand(x)
        return NotImplemented if other is None else _multiply(other, self)

    def _move(self: Any, text: str, options: Any = _SPARSE, **tensors: Any) -> Any:
        """Runs a statement that only moves and adds up values, so keeps their type.

        A sum of duplicates that their narrow integers cannot hold stays wide.
        """
        wide = Operators._compute(text, options, {"A": self, **tensors})
        narrow = _convert(wide, self)
        if narrow is not wide and self._dtype in _dtypes.INTEGERS:
            pair = narrow, wide
            if isinstance(pair[1], Operators):
                pair = narrow.values, wide.values
            if _libraries.is_tracer(pair[0]) or (pair[0] != pair[1]).any():
                return wide
        return narrow

    @property
    def T(self) -> Any:
        """The transpose, which has the axes in reverse."""
        axes = _name_axes(self.ndim)
        moved = self._move(f"{_write('C', axes[::-1])} = {_write('A', axes)}")
        return _names.attach(moved, _names.get(self))

    def coalesce(self: Any) -> Any:
        """The same tensor with its entries sorted, and duplicates added up."""
        first, *others = _name_axes(self.ndim)
        text = (
            f"{_write('C', [first, *others])} = {_write('A', [first + '+0', *others])}"
        )
        return _names.attach(self._move(text, C=tuple(self.shape)), _names.get(self))

    def diagonal(self: Any, k: int = 0) -> Any:
        """A dense vector of the `k`th diagonal above the main one."""
        if self.ndim != 2:
            raise Error(f"diagonal takes a matrix, not a tensor of {self.ndim} axes")
        rows, columns = self.shape
        row, column = max(0, -operator.index(k)), max(0, operator.index(k))
        length = max(0, min(rows - row, columns - column))
        row, column = (row, column) if length else (0, 0)
        return self._move(f"d[i] = A[i+{row},i+{column}]", _DENSE, d=(length,))

    def sum(
        self, axis: int | tuple[int, ...] | None = None, *, out: None = None
    ) -> Any:
        """A dense array of the sums along these axes, or all. `numpy.sum` passes `out`."""
        if out is not None:
            raise Error("sum takes no out")
        axes = _name_axes(self.ndim)
        summed = range(self.ndim) if axis is None else np.atleast_1d(axis).tolist()
        if not all(type(at) is int and -self.ndim <= at < self.ndim for at in summed):
            raise Error(f"a tensor of {self.ndim} axes has no axis {axis!r}")
        kept = [each for each in axes if each not in {axes[at] for at in summed}]
        text = f"{_write('s', kept)} = {_write('A', axes)}"
        total = Operators._compute(text, _DENSE, {"A": self})
        return total[()] if isinstance(total, np.ndarray) else total

    def astype(self: Any, dtype: Any) -> Any:
        """The same entries in another type. For integers, duplicates add up first."""
        wanted = _dtypes.parse("the type", dtype, tuple(DType))
        source = self.coalesce() if wanted in _dtypes.INTEGERS else self
        return source.with_values(_convert_array(source.values, wanted))

    def __abs__(self) -> Any:
        summed = self.coalesce()
        return summed.with_values(abs(summed.values))

    def __neg__(self) -> Any:
        return self * -1

    def _combine(self: Any, symbol: str, other: Any, *, swaps: bool = False) -> Any:
        if isinstance(other, numbers.Number) and symbol in "+-":
            if other:
                raise Error(
                    f"{symbol} of a number would fill every cell; use to_dense()"
                )
            return -self if swaps and symbol == "-" else self
        if (other := _as_operand(other)) is None:
            return NotImplemented
        left, right = (other, self) if swaps else (self, other)
        whole = _broadcast(symbol, left, right)
        first = _write("L", _stretch(left.shape, whole))
        second = _write("R", _stretch(right.shape, whole))
        text = f"{_write('C', _name_axes(len(whole)))} = {first} {symbol} {second}"
        is_sparse = symbol in "*/" or isinstance(other, Operators)
        options: Any = _SPARSE if is_sparse else _DENSE
        common = _promote(self, other, symbol)
        if common in _dtypes.OUTPUTS:
            options += (("out_dtype", common.name),)
        result = Operators._compute(text, options, {"L": left, "R": right, "C": whole})
        _names.attach(result, _names.get(left) or _names.get(right))
        return result if common is None else _convert(result, common)

    def __add__(self, other: Any) -> Any:
        return self._combine("+", other)

    def __radd__(self, other: Any) -> Any:
        return self._combine("+", other, swaps=True)

    def __sub__(self, other: Any) -> Any:
        return self._combine("-", other)

    def __rsub__(self, other: Any) -> Any:
        return self._combine("-", other, swaps=True)

    def __mul__(self: Any, other: Any) -> Any:
        if _is_scalar(other):
            return self.with_values(self.values * other)
        return self._combine("*", other)

    __rmul__ = __mul__

    def __truediv__(self: Any, other: Any) -> Any:
        if _is_scalar(other):
            return self.with_values(self.values / other)
        if isinstance(_as_operand(other), Operators):
            raise Error("/ by a sparse tensor would fill every cell; use to_dense()")
        return self._combine("/", other)

    def __getitem__(self: Any, key: Any) -> Any:
        """Selects along each axis by an integer or a slice, and along one by an array."""
        keys = key if isinstance(key, tuple) else (key,)
        if len(keys) > self.ndim:
            raise IndexError(f"{len(keys)} subscripts for a tensor of {self.ndim} axes")
        chosen = [*map(_list_positions, keys, self.shape)]
        if sum(np.ndim(x) == 1 for x in keys if not isinstance(x, slice)) > 1:
            raise Error(
                "only one subscript may be an array; for the block of those rows "
                "and columns, write A[rows][:, columns]"
            )
        result: Any = self
        for axis, positions in reversed([*enumerate(chosen)]):
            if positions is not None:
                result = result._select(axis, positions)
        return result[()] if isinstance(result, np.ndarray) else result

    def _select(self: Any, axis: int, positions: Any) -> Any:
        """Multiplies by a sparse tensor with a 1 for each position."""
        coords = [np.arange(positions.size)] * positions.ndim + [positions.ravel()]
        shape = *positions.shape, self.shape[axis]
        chosen = self._make_ones(np.stack(coords), shape)
        axes = _name_axes(self.ndim)
        new = ["n"] * positions.ndim
        left = [*axes[:axis], *new, *axes[axis + 1 :]]
        text = f"{_write('C', left)} = {_write('S', [*new, axes[axis]])} * "
        options: Any = _SPARSE if left else _DENSE
        if self._dtype in _dtypes.OUTPUTS:
            options += (("out_dtype", DType(self._dtype).name),)
        return self._move(text + _write("A", axes), options, S=chosen)

    def __eq__(self, other: object) -> bool:
        if other is self or not (isinstance(other, Operators) or _is_scalar(other)):
            return other is self
        raise Error("sparse tensors have no == or !=; compare to_dense() or to_scipy()")

    __hash__ = object.__hash__

    def __iter__(self) -> Iterator[Any]:
        raise TypeError("a sparse tensor is not iterable; use coords and values")


def _list_positions(key: Any, length: int) -> Any:
    """Gives None for the whole axis."""
    if isinstance(key, slice):
        return None if key == slice(None) else np.arange(*key.indices(length))
    library = _libraries.find(key)
    positions = np.asarray(library.to_numpy(key) if library else key)
    if positions.dtype == bool and positions.shape == (length,):
        return np.flatnonzero(positions)
    if positions.ndim > 1 or (positions.dtype.kind not in "iu" and positions.size):
        raise Error(
            "a subscript must be an integer, a slice, a list of integers or a mask of "
            f"length {length}, not {describe_type(key)} of {positions.dtype} "
            f"with the shape {positions.shape}"
        )
    if (outside := positions[(positions < -length) | (positions >= length)]).size:
        raise IndexError(f"{outside[0]} is outside an axis of length {length}")
    return np.asarray(positions.astype(np.int64) % max(length, 1))


def _promote(tensor: Any, other: Any, symbol: str) -> Any:
    """The result's type as NumPy has it, or None where that is a statement's."""
    if tensor._library is _libraries.NUMPY and isinstance(other.dtype, np.dtype):
        common = np.result_type(tensor.dtype, other.dtype, *[1.0] * (symbol == "/"))
        return _dtypes.WIDENED.get(common.name) or _dtypes.of_array("C", common)
    same = tensor.dtype == other.dtype and symbol != "/"
    return DType(tensor._dtype) if same else None


def _convert_array(array: Any, dtype: DType) -> Any:
    library: Any = _libraries.find(array)
    return (
        array if array.dtype == library.dtype(dtype) else library.convert(array, dtype)
    )


def _convert(result: Any, like: Any) -> Any:
    """Gives a result that a statement has widened the type of `like`, or that type."""
    dtype = like if isinstance(like, DType) else like._dtype
    if dtype in _dtypes.OUTPUTS:
        return result
    if hasattr(result, "with_values"):
        return result.with_values(_convert_array(result.values, DType(dtype)))
    return _convert_array(result, DType(dtype))
