"""Statements that are run as they are written, with default options."""

import functools
from typing import Any

from insum import _subscripts
from insum._errors import Error, describe_type
from insum._products import Multiplies
from insum._statement import Statement, compile
from insum._tracing import is_compiling

_CACHED_STATEMENTS = 256

_compile = functools.lru_cache(_CACHED_STATEMENTS)(compile)


@functools.lru_cache(_CACHED_STATEMENTS)
def _compile_subscripts(
    subscripts: str, shapes: tuple[tuple[int, ...], ...]
) -> Statement:
    return compile(_subscripts.rewrite(subscripts, shapes))


def _run(
    text: str, operands: tuple[Any, ...], tensors: dict[str, Any], drops_unused: bool
) -> Any:
    if not isinstance(text, str):
        raise Error(f"the statement must be a str, not {describe_type(text)}")
    shapes = None
    if "=" not in text and (operands or "->" in text):
        for name in tensors:
            if name != "out":
                raise Error(
                    f"{name} cannot be given by name: subscripts such as {text!r} take "
                    "their operands by position, and only out by name"
                )
        shapes = _subscripts.get_broadcast_shapes(text, operands)
        tensors = {f"operand{n}": each for n, each in enumerate(operands)} | tensors
    elif operands:
        raise Error("a statement takes its tensors by name, as in A=A, B=B")

    if is_compiling():
        from insum._torch import tracing

        recipe, names = tracing.look_up(text, shapes)
        if drops_unused:
            tensors = {name: tensors[name] for name in names if name in tensors}
        return tracing.call(recipe, tensors)
    statement = _compile(text) if shapes is None else _compile_subscripts(text, shapes)
    if drops_unused:
        tensors = {name: tensors[name] for name in statement.tensors if name in tensors}
    return statement(**tensors)


def einsum(statement: str, /, *operands: Any, **tensors: Any) -> Any:
    """Computes a statement, compiling it if it is new.

        insum.einsum("C[i,n] = A[i,k] * B[k,n]", A=A, B=B)
        insum.einsum("C[AM[p],n] += AV[p] * B[AK[p],n]", C=C, AM=AM, AK=AK, AV=AV, B=B)
        insum.einsum("ik,kn->in", A, B)

    Indices that the left side lacks are summed. `+=` adds to the output, and `=`
    overwrites the cells that the left side addresses. Options go to `insum.compile`.

    Args:
        statement: A statement, or subscripts as `numpy.einsum` takes them.
        *operands: The inputs, for NumPy's spelling.
        **tensors: Each tensor of a statement by name, or `out` for NumPy's spelling.
            An input is an array, a sparse tensor or a number. The output is an
            array, a tuple that gives its shape, or left out.

    Returns:
        The output, updated in place. If it was not given, a new array in the library
        and on the device of the dense operands. JAX's arrays never change, so one that
        is given is copied first. An omitted output is a `SparseTensor` if two of its
        indices subscript sparse axes in every product.

    Raises:
        Error: If the text is not understood or an operand does not fit it.
    """
    return _run(statement, operands, tensors, False)


Multiplies._einsum = staticmethod(einsum)


def Insum(expression: str, **tensors: Any) -> Any:
    """`einsum` as the package of the paper, IndirectEinsum, spells it.

    Like that package, it ignores a tensor that the statement does not name.
    """
    return _run(expression, (), tensors, True)
