"""Other libraries' sparse tensors, as coordinates and values."""

import functools
import math
import operator
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insum import _core, _dtypes, _foreign, _libraries
from insum._dtypes import DType
from insum._errors import Error, TracerError, TrackedError, describe_type
from insum._libraries.numpy import refuse_mask


class Arrays(NamedTuple):
    """The coordinates of entries or of blocks, on the host or the values' GPU."""

    pointers: Any
    """Those of CSR, or with `axis` 1 of CSC. None if `indices` has a row for each axis."""
    indices: Any
    axis: int = 0


class Parts(NamedTuple):
    """What the extension makes a sparse tensor of."""

    coords: Arrays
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
    return Parts(Arrays(None, coords), lengths[:modes], values)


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
        count, area = matrix.nnz, math.prod(block)
        indices, axis = matrix.indices[: count // area], int(matrix.format == "csc")
        return Parts(
            Arrays(matrix.indptr, indices, axis),
            matrix.shape,
            matrix.data.reshape(-1)[:count],
            block if area > 1 else (),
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
    (pointers, indices), axis = (
        get_indices(tensor),
        int(tensor.layout not in (csr, bsr)),
    )
    batch, block = indices.ndim - 1, ()
    if tensor.layout in (bsr, bsc):
        block = (1,) * batch + tensor.values().shape[batch + 1 : batch + 3]
    arrays = Arrays(pointers, indices, axis)
    return Parts(
        _list_batches(arrays) if batch else arrays,
        tensor.shape[: batch + 2],
        get_values(tensor),
        block if math.prod(block) > 1 else (),
    )


def _list_batches(arrays: Arrays) -> Arrays:
    """Batch axes become sparse axes."""
    counts = np.diff(_as_array("the pointers", arrays.pointers))
    indices = _as_array("the indices", arrays.indices)
    if (counts < 0).any() | (counts.sum(-1) != indices.shape[-1]).any():
        raise ValueError("its pointers do not rise from 0 to the number of entries")
    lines = np.repeat(np.arange(counts.size), counts.ravel())
    *batch, lines = np.unravel_index(lines, counts.shape)
    plane = (indices.ravel(), lines) if arrays.axis else (lines, indices.ravel())
    return Arrays(None, np.stack([*batch, *plane], dtype=np.int64))


def find_usual_parts(value: Any) -> tuple[Any, ...] | None:
    """Those of a CSR matrix of floats that needs no gradient, with no time lost."""
    kind = type(value)
    if kind.__module__ == "scipy.sparse._csr":
        pointers, indices, values = value.indptr, value.indices, value.data
        if values.dtype.kind != "f" or pointers[-1:].tolist() != [len(values)]:
            return None
    elif kind.__module__ == "torch" and kind.__name__ == "Tensor":
        if value.layout is not sys.modules["torch"].sparse_csr or value.requires_grad:
            return None
        pointers, indices = value.crow_indices(), value.col_indices()
        if not (values := value.values()).is_floating_point():
            return None
    else:
        return None
    shape = value.shape
    return ((pointers, indices, 0), shape, values, ()) if len(shape) == 2 else None


def borrow(name: str, tensor: Any, parts: Any = None) -> _core.Sparse:
    """A tensor that `is_sparse`, as one operand of one call."""
    try:
        pattern, shape, values, block = parts or take_apart(tensor)
        return _core.Sparse(pattern, shape, values, block, name)
    except (TracerError, TrackedError):
        raise
    except Error as error:
        raise Error(f"in {name}, {error}") from error.__cause__
