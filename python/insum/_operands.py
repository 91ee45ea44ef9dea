"""The operands that the extension cannot read by itself. It calls these by name."""

import numbers
from collections.abc import Callable
from typing import Any

import numpy as np

from insum import _convert, _core, _foreign, _libraries
from insum._errors import Error, TracerError, TrackedError, describe_type
from insum._libraries import NUMPY, Library
from insum._libraries.base import Lent
from insum._sparse import Follower
from insum._tracing import JaxSparse, TracedSparse


def lend_input(name: str, value: Any, computes: bool) -> tuple[Library, object]:
    """The library of an input and a view of it.

    With `computes`, a tensor comes of it, which must not lose a gradient.
    """
    if isinstance(value, Lent):
        return value.library, value.library.view(name, value)
    if parts := _convert.find_usual_parts(value):
        snapshot = _convert.borrow(name, value, parts)
        return snapshot._library, snapshot
    if isinstance(value, Follower):
        values = value._read()
        if computes:
            value._library.check_gradient(name, values)
        snapshot = _core.Sparse(value._pattern, values if computes else values.detach())
        return snapshot._library, snapshot
    # NumPy's numbers have a type to keep. Others only have a value.
    if isinstance(value, np.integer):
        value = _convert.as_values(value, name=name)
    elif isinstance(value, numbers.Real) and not isinstance(value, np.floating):
        if isinstance(value, numbers.Integral) and -(2**63) <= int(value) < 2**63:
            return NUMPY, int(value)
        try:
            return NUMPY, float(value)
        except OverflowError as error:
            raise Error(f"{name} is too large for f64") from error
    if isinstance(value, complex) and not isinstance(value, np.generic):
        return NUMPY, np.array(value)
    if isinstance(value, JaxSparse) or _foreign.has_traced_indices(value):
        raise TracerError(f"{name} is being traced by JAX, and has no values yet")
    if _foreign.is_edge_index(value):
        raise TrackedError(
            f"{name} is an EdgeIndex; pass insum.sparse({name}) or {name}.as_tensor()"
        )
    if _libraries.is_instance(value, "torch_geometric", "Index"):
        value = value.as_tensor()
    if isinstance(value, TracedSparse):
        raise TrackedError(
            f"{name} was made under torch.compile, and can only be a factor"
        )
    library = _libraries.find(value)
    if library and computes:
        library.check_gradient(name, value)
    if _convert.is_sparse(value):
        snapshot = _convert.borrow(name, value)
        return snapshot._library, snapshot
    if library is None:
        raise Error(
            f"{name} must be an array, a sparse tensor or a number, "
            f"not {describe_type(value)}"
        )
    if not _libraries.is_tracer(value):
        value = _convert.as_values(value, name=name)
        library = _libraries.find(value) or library
    return library, library.view(name, value)


def lend_output(
    name: str, value: Any, writes: bool
) -> tuple[Library, object, Callable[[], Any]]:
    """The library of an output, a view of it, and what gives the result afterwards."""
    if not isinstance(value, Lent) and (
        isinstance(value, _core.Sparse) or _convert.is_sparse(value)
    ):
        raise Error(f"the output {name} must be dense, not sparse")
    library = _libraries.find(value)
    if library is None:
        raise Error(
            f"the output {name} must be an array or a tuple that gives its shape, "
            f"not {describe_type(value)}"
        )
    if not writes:
        return library, library.view(name, value), lambda: value
    library.check_gradient(name, value)
    return library, *library.stage(name, value)
