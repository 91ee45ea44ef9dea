"""The sparse tensors of pydata's `sparse`, of JAX and of PyG, as coordinates and values."""

import math
from typing import Any

import numpy as np

from insum._errors import Error
from insum._libraries import is_instance, is_tracer


def _is_of_jax(value: Any) -> bool:
    return any(
        is_instance(value, "jax.experimental.sparse", x) for x in ("BCOO", "BCSR")
    )


def is_edge_index(value: Any) -> bool:
    """Whether this is PyG's list of edges, which is also a matrix of ones."""
    return is_instance(value, "torch_geometric", "EdgeIndex")


def is_sparse(value: Any) -> bool:
    """Whether `take_apart` takes it."""
    return (
        is_instance(value, "sparse", "SparseArray")
        or _is_of_jax(value)
        or is_edge_index(value)
    )


def has_traced_indices(value: Any) -> bool:
    """Whether this is a sparse array of JAX whose pattern is not known yet."""
    return _is_of_jax(value) and (
        is_tracer(value.indices) or is_tracer(getattr(value, "indptr", None))
    )


def list_slots(array: Any, xp: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """The entries of a sparse array of JAX, with its padding, which lies out of range."""
    array = array.to_bcoo() if hasattr(array, "indptr") else array
    batch, modes = array.shape[: array.n_batch], array.n_batch + array.n_sparse
    slots = *batch, array.nse
    indices = xp.broadcast_to(xp.asarray(array.indices), (*slots, array.n_sparse))
    indices = indices.reshape(math.prod(slots), array.n_sparse).T
    indices = indices.astype(indices.dtype if indices.dtype == np.int64 else np.int32)
    lengths = xp.array(array.shape[array.n_batch : modes], indices.dtype)[:, None]
    leading = xp.indices(slots, indices.dtype)[:-1].reshape(
        len(batch), indices.shape[1]
    )
    coords = xp.concatenate(
        [leading, xp.where(indices < 0, indices + lengths, indices)]
    )
    values = array.data.__array_namespace__().broadcast_to(
        array.data, (*slots, *array.shape[modes:])
    )
    return (
        coords,
        values.reshape(coords.shape[1], *array.shape[modes:]),
        array.shape[:modes],
    )


def take_apart(tensor: Any) -> tuple[Any, Any, tuple[int, ...]]:
    """The coordinates, the values and the shape."""
    if is_edge_index(tensor):
        coords = tensor.as_tensor()
        return coords, coords.new_ones(coords.shape[1]).bool(), tensor.get_sparse_size()
    if has_traced_indices(tensor):
        raise Error(
            "JAX is tracing the indices of this tensor; pass it to a call as it is"
        )
    if _is_of_jax(tensor):
        import jax

        with jax.ensure_compile_time_eval():
            coords, values, shape = list_slots(tensor, np)
            exists = np.flatnonzero((coords < np.array(shape)[:, None]).all(0))
            return coords[:, exists], values[exists], shape
    if tensor.fill_value != 0:
        raise Error(
            f"absent entries must be 0, but the fill value is {tensor.fill_value}"
        )
    entries = tensor.asformat("coo")
    return entries.coords, entries.data, entries.shape
