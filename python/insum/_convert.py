"""Other libraries' sparse tensors, as coordinates and values."""

import functools
import math
import operator
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insum import _dtypes, _foreign, _libraries
from insum._dtypes import DType
from insum._errors import Error, describe_type
from insum._libraries.numpy import refuse_mask


class Compressed(NamedTuple):
    """The coordinates of a matrix in CSR, or with `axis` 1 in CSC."""

    pointers: Any
    indices: Any
    axis: int


class Parts(NamedTuple):
    """What the extension makes a sparse tensor of."""

    coords: Any
    """An array with a row for each axis, or `Compressed`; on the host or the values' GPU."""
    shape: tuple[int, ...]
    """Of the sparse axes only."""
    values: Any
    block: tuple[int, ...] = ()


def is_sparse(value: Any) -> bool:
    """Whether this is a sparse tensor of another library."""
    if _foreign.is_sparse(value):
        return True
    if _libraries.is_instance(value, "torch", "Tensor"):
        return value.layout in _get_torch_layouts()
    modules = (sys.modules.get(name) for name in ("scipy.sparse", "cupyx.scipy.sparse"))
    return any(module and module.issparse(value) for module in modules)


def is_tracked(value: Any) -> bool:
    """Whether this is a PyTorch tensor whose uses autograd is recording."""
    return bool(
        _libraries.is_instance(value, "torch", "Tensor")
        and value.requires_grad
        and sys.modules["torch"].is_grad_enabled()
    )


def is_trained(value: Any) -> bool:
    """Whether this is a PyTorch tensor that needs a derivative or may come to."""
    return _libraries.is_instance(value, "torch", "Tensor") and (
        value.requires_grad
        or isinstance(value, sys.modules["torch"].nn.Parameter)
        or is_transformed(value)
    )


def is_transformed(tensor: Any) -> bool:
    """Whether torch.func wraps a PyTorch tensor, or it has a tangent."""
    torch = sys.modules["torch"]
    if torch.compiler.is_dynamo_compiling():
        return False
    forward = torch.autograd.forward_ad
    return torch._C._functorch.is_functorch_wrapped_tensor(tensor) or (
        forward._current_level >= 0
        and tensor.layout is torch.strided
        and forward.unpack_dual(tensor).tangent is not None
    )


def take_apart(tensor: Any, integers: bool = True) -> Parts:
    """The entries of (coords, values, shape) or of a tensor that `is_sparse`, in order.

    No gradient flows to a sparse tensor of PyTorch through them.
    """
    if isinstance(tensor, tuple):
        parts = from_coordinates(*tensor)
    elif _foreign.is_sparse(tensor):
        parts = from_coordinates(*_foreign.take_apart(tensor))
    else:
        try:
            if _libraries.is_instance(tensor, "torch", "Tensor"):
                parts = _from_torch(tensor.detach())
            else:
                parts = _from_scipy(tensor)
        except (IndexError, ValueError) as error:
            raise Error(f"the {describe_type(tensor)} is malformed: {error}") from error
    return parts._replace(values=as_values(parts.values, integers))


def from_coordinates(coords: Any, values: Any, shape: Any) -> Parts:
    """Checks what a user gave."""
    try:
        lengths = tuple(operator.index(length) for length in shape)
    except TypeError as error:
        raise Error(f"shape must be a sequence of integers, not {shape!r}") from error
    if not all(0 <= length < 2**63 for length in lengths):
        raise Error(f"shape has a length outside 0 to 2^63 - 1: {lengths}")
    if not _can_stay(coords, values):
        coords = _get_host_coords(coords)
    values = as_values(values)
    modes = len(coords)
    dense = tuple(getattr(values, "shape", lengths[modes - 1 :]))[1:]
    if len(lengths) < modes or lengths[modes:] not in ((), dense):
        raise Error(
            f"shape is {lengths}, but coords has {modes} rows for the sparse axes "
            f"and each of the values has the shape {dense}"
        )
    return Parts(coords, lengths[:modes], values)


def as_values(values: Any, integers: bool = True, name: str = "values") -> Any:
    """An array of values, from any array or from nested lists.

    Integers of a type that no kernel takes are widened. Without `integers`, all
    integers and booleans become f64.
    """
    library = _libraries.find(values)
    if library is None:
        library, values = _libraries.NUMPY, _as_array(name, values)
    kind = _name_type(getattr(values, "dtype", ""))
    if not integers and kind.startswith(("bool", "int", "uint")):
        return library.convert(values, DType.f64)
    if kind not in _dtypes.WIDENED:
        return values
    wide = library.convert(values, _dtypes.WIDENED[kind])
    if kind == "uint64" and (wide < 0).any():
        raise Error(f"{name} has an integer of 2^63 or more, which overflows i64")
    return wide


@functools.lru_cache(64)
def _name_type(dtype: Any) -> str:
    return getattr(dtype, "name", None) or str(dtype).removeprefix("torch.")


def _as_array(name: str, value: Any) -> NDArray[Any]:
    refuse_mask(name, value)
    library = _libraries.find(value)
    if not library and not isinstance(value, list | tuple | range):
        raise Error(f"{name} must be an array or a list, not {describe_type(value)}")
    try:
        return library.to_numpy(value) if library else np.asarray(value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise Error(f"{name} cannot be made an array: {error}") from error


def _can_stay(coords: Any, values: Any) -> bool:
    """Whether the extension can read the coordinates where PyTorch or CuPy has them."""
    return (
        any(
            _libraries.is_instance(coords, *kind)
            and _libraries.is_instance(values, *kind)
            for kind in (("torch", "Tensor"), ("cupy", "ndarray"))
        )
        and coords.device == values.device
        and coords.ndim == 2
        and str(coords.dtype).removeprefix("torch.") in ("int32", "int64")
    )


def _get_host_coords(coords: Any) -> NDArray[Any]:
    if isinstance(coords, list | tuple):
        coords = [_as_array("each row of coords", row) for row in coords]
        # NumPy would make floats of u64 beside a signed type.
        coords = [as_values(x, name="coords") if x.dtype == "u8" else x for x in coords]
    array = _as_array("coords", coords)
    if array.ndim != 2:
        raise Error(
            "coords must have a row for each sparse axis and a column for each "
            f"entry, but its shape is {array.shape}"
        )
    # An empty list has no type of its own, and NumPy calls it f64.
    if array.dtype.kind not in "iu" and array.size:
        raise Error(f"coords must be integers, not {array.dtype}")
    return array if array.dtype in (np.int32, np.int64) else array.astype(np.int64)


def _from_scipy(matrix: Any) -> Parts:
    """CuPy's sparse matrices have the same members as SciPy's."""
    if matrix.format in ("csr", "csc", "bsr") and len(matrix.shape) == 2:
        # SciPy's own conversion trusts the pointers, and writes where they say.
        block = getattr(matrix, "blocksize", (1, 1))
        return _from_compressed(
            _as_array("indptr", matrix.indptr),
            _as_array("indices", matrix.indices)[: matrix.nnz // math.prod(block)],
            matrix.data.reshape(-1)[: matrix.nnz],
            matrix.shape,
            block,
            by_rows=matrix.format != "csc",
        )
    coo = matrix.tocoo()
    coords = coo.coords if hasattr(coo, "coords") else (coo.row, coo.col)
    return from_coordinates(coords, coo.data, coo.shape)


def _get_torch_layouts() -> tuple[Any, ...]:
    names = ("coo", "csr", "csc", "bsr", "bsc")
    return tuple(getattr(sys.modules["torch"], f"sparse_{name}") for name in names)


def _from_torch(tensor: Any) -> Parts:
    from insum._torch_sparse import get_indices, get_values

    coo, csr, _, bsr, bsc = _get_torch_layouts()
    if tensor.layout == coo:
        # The public accessors demand coalescing, which would reorder the entries.
        return from_coordinates(tensor._indices(), tensor._values(), tensor.shape)
    by_rows = tensor.layout in (csr, bsr)
    pointers, indices = get_indices(tensor)
    values, modes = tensor.values(), indices.ndim + 1
    block = (1, 1)
    if tensor.layout in (bsr, bsc):
        block = values.shape[indices.ndim : indices.ndim + 2]
    elif modes == 2:
        coords = Compressed(pointers, indices, axis=int(not by_rows))
        return Parts(coords, tensor.shape[:2], values)
    return _from_compressed(
        _as_array("the pointers", pointers),
        _as_array("the indices", indices),
        get_values(tensor),
        tensor.shape[:modes],
        block,
        by_rows=by_rows,
    )


def _check_counts(counts: Any, entries: int) -> None:
    if (counts < 0).any() | (counts.sum(-1) != entries).any():
        raise ValueError("its pointers do not rise from 0 to the number of entries")


def _from_compressed(
    pointers: NDArray[Any],
    indices: NDArray[Any],
    values: Any,
    shape: tuple[int, ...],
    block: tuple[int, ...],
    *,
    by_rows: bool,
) -> Parts:
    """Expands CSR, CSC and their block forms. Batch axes become sparse axes."""
    counts = np.diff(pointers)
    _check_counts(counts, indices.shape[-1])
    narrow = indices.dtype == np.int32 and max(*shape, counts.size) < 2**31
    dtype: Any = np.int32 if narrow else np.int64
    lines: Any = np.repeat(np.arange(counts.size, dtype=dtype), counts.ravel())
    batch: list[Any] = []
    if counts.ndim > 1:
        *batch, lines = np.unravel_index(lines, counts.shape)
    plane = (lines, indices.ravel()) if by_rows else (indices.ravel(), lines)
    coords: Any = np.stack([*batch, *plane], dtype=dtype)
    if math.prod(block) == 1:
        return from_coordinates(coords, values, shape)

    block = (1,) * len(batch) + tuple(block)
    corners = coords * np.array(block, dtype)[:, None]
    offsets = np.indices(block, dtype).reshape(len(block), 1, -1)
    coords = (corners[:, :, None] + offsets).reshape(len(block), -1)
    return from_coordinates(coords, values, shape)._replace(block=block)
