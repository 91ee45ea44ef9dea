"""Sorts a caller's operands into those that JAX traces and the rest."""

import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from insum import _convert, _core, _dtypes, _foreign, _libraries, _recipes
from insum._errors import Error, describe_bad_names, describe_type
from insum._jax import primitive
from insum._jax.handler import Unplanned
from insum._libraries import HOST, NUMPY
from insum._libraries.jax import LIBRARY
from insum._pure import Call
from insum._sparse import SparseTensor, sparse
from insum._tracing import JaxSparse


def _as_array(name: str, value: Any, is_index: bool) -> Any:
    library = _libraries.find(value)
    if library is None:
        raise Error(
            f"{name} must be an array, a sparse tensor or a number, "
            f"not {describe_type(value)}"
        )
    array = _convert.as_values(value, name=name)
    if library is not LIBRARY:
        library.check_gradient(name, value)
        array = NUMPY.view(name, library.to_numpy(array))
        if is_index and (array.astype(np.int32) == array).all():
            array = array.astype(np.int32)
    LIBRARY.check_enabled(_dtypes.of_array(name, array.dtype))
    return jnp.asarray(array)


def _list_entries(matrix: Any) -> tuple[Any, Any, Any]:
    """The values, coordinates and count of a traced BCOO, with its padding last."""
    coords, values, shape = _foreign.list_slots(matrix, jnp)
    exists = (coords < jnp.array(shape)[:, None]).all(0)
    order = jnp.argsort(~exists, stable=True)
    # The gradient of padding is never written, and this makes it 0.
    mask = exists[order].reshape(-1, *[1] * (values.ndim - 1))
    values = jnp.where(mask, values[order], jnp.zeros((), values.dtype))
    return values, coords[:, order], exists.sum(dtype=np.int32)[None]


def _stand_in(pattern: Any, shape: Any, dtype: Any) -> Any:
    if isinstance(pattern, Unplanned):
        empty = np.zeros((len(pattern.modes), 0), np.int32)
        return _core.Sparse(empty, pattern.modes, np.zeros((0, *shape[1:]), dtype), ())
    return _core.Sparse(pattern, np.zeros(shape, dtype))


def _describe(call: Call, arrays: list[Any]) -> tuple[str, primitive.Types, list[Any]]:
    """The recipe to run, its results, and the pattern of each sparse one."""
    built = _recipes.build(call.recipe)
    operands, sparse_ones = dict(call.fixed), {}
    for name, array in zip(call.names, arrays, strict=True):
        if name in call.patterns:
            sparse_ones[name] = call.patterns[name], array.shape, array.dtype
        elif name in built.names:
            operands[name] = np.zeros(array.shape, array.dtype)
    for name, each in call.fixed.items():
        if isinstance(each, SparseTensor):
            shape = each.entries, *each.shape[len(each._modes) :]
            sparse_ones[name] = each, shape, NUMPY.dtype(each._dtype)
    operands |= {name: _stand_in(*each) for name, each in sparse_ones.items()}

    recipe, found = call.recipe, built.statement._infer(operands)
    patterns: list[Any] = [None] * len(found)
    is_new = False
    if any(modes for *_, modes in found):
        if any(isinstance(each, Unplanned) for each in call.patterns.values()):
            raise Error(
                "a sparse result needs patterns that are known while JAX traces; close "
                "over the indices, and trace only the values"
            )
        counts = tuple((name, len(x._modes)) for name, (x, *_) in sparse_ones.items())
        is_new = _recipes.classify_result(recipe, counts) != "shared"
        if is_new:
            # Patterns follow from patterns alone.
            made = built.statement._run(operands, True, -1, None)
            made = made if isinstance(made, tuple) else (made,)
            patterns = [x if isinstance(x, SparseTensor) else None for x in made]
        else:
            recipe = _recipes.take_values(recipe)
            patterns = [pattern for pattern, *_ in sparse_ones.values()]
    types = []
    for (shape, dtype, modes), pattern in zip(found, patterns, strict=True):
        LIBRARY.check_enabled(dtype)
        shape = (pattern.entries, *shape[modes:]) if modes else shape
        types.append((shape, LIBRARY.dtype(dtype), is_new and modes > 0))
    return recipe, tuple(types), patterns


def call(recipe: str, tensors: dict[str, Any]) -> Any:
    """What a call of the statement with this recipe returns."""
    built = _recipes.build(recipe)
    if {*tensors, *built.outputs} != {*built.names}:
        constants = built.constants.contents
        raise Error(
            describe_bad_names(built.names, len(built.outputs), tensors, constants)
        )
    arrays: dict[str, Any] = {}
    fixed: dict[str, Any] = {}
    patterns: dict[str, Any] = {}
    for name, value in tensors.items():
        if _foreign.has_traced_indices(value):
            values, coords, count = _list_entries(value)
            patterns[name] = Unplanned(value.shape[: len(coords)])
            arrays |= {name: values, f"{name} coords": coords, f"{name} count": count}
            continue
        if _convert.is_sparse(value):
            value = sparse(value)
        if isinstance(value, SparseTensor):
            value._refuse_gradient()
            # As constants of the computation, values go to wherever it runs.
            if value._device == HOST and jax.default_backend() != "cpu":
                value = JaxSparse(value._pattern, value._copy_values(NUMPY, HOST))
        if isinstance(value, JaxSparse):
            patterns[name] = value._pattern
            arrays[name] = _as_array(name, value.values, is_index=False)
        elif isinstance(value, SparseTensor | tuple | numbers.Number):
            fixed[name] = value
        elif value is not None or name not in built.outputs:
            is_index = name not in built.factors and name not in built.outputs
            arrays[name] = _as_array(name, value, is_index)

    given = [*arrays.values()]
    recipe, types, made = _describe(Call(recipe, (*arrays,), fixed, patterns), given)
    results = primitive.bind(Call(recipe, (*arrays,), fixed, patterns), given, types)
    results = [
        each if pattern is None else pattern.with_values(each)
        for each, pattern in zip(results, made, strict=True)
    ]
    return tuple(results) if len(results) > 1 else results[0]
