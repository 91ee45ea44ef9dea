"""Statements that are run as they are written, with default options."""

import functools
from typing import Any

from insum import _subscripts
from insum._errors import Error, describe_type
from insum._operators import Operators
from insum._options import Pairs, spell_pairs
from insum._statement import Statement
from insum._tracing import is_compiling

_CACHED_STATEMENTS = 256
_OPTIONS = (
    "dtype",
    "out_dtype",
    "target",
    "arch",
    "formats",
    "precision",
    "deterministic",
    "result",
    "schedule",
    "tune",
    "seed",
)
_IGNORED = "optimize", "order", "casting"
"""NumPy's options that change no value."""


@functools.lru_cache(_CACHED_STATEMENTS)
def _compile(text: str, options: Pairs = ()) -> Statement:
    return Statement(text, spell_pairs(options))


@functools.lru_cache(_CACHED_STATEMENTS)
def _compile_subscripts(subscripts: str, shapes: Any, options: Pairs) -> Statement:
    return Statement(_subscripts.rewrite(subscripts, shapes), spell_pairs(options))


def _take_options(keywords: dict[str, Any]) -> Pairs:
    """Those of NumPy's spelling, where no tensor but `out` has a name."""
    options = []
    for name, value in keywords.items():
        if name == "out" or name in _IGNORED or value is None:
            continue
        if name not in _OPTIONS:
            raise Error(
                f"{name} cannot be given by name: subscripts take their operands by "
                f"position, and by name only out and the options {', '.join(_OPTIONS)}"
            )
        if isinstance(value, dict | list):
            value = tuple(value.items() if isinstance(value, dict) else value)
        options.append(("out_dtype" if name == "dtype" else name, value))
    return tuple(options)


def _compute(
    text: str,
    options: Pairs,
    tensors: dict[str, Any],
    shapes: Any = None,
    drops_unused: bool = False,
) -> Any:
    """With `shapes`, the text is NumPy's subscripts."""
    if is_compiling():
        from insum._torch import tracing

        recipe, names = tracing.look_up(text, shapes, options)
        if drops_unused:
            tensors = {name: tensors[name] for name in names if name in tensors}
        return tracing.call(recipe, tensors)
    statement = (
        _compile(text, options)
        if shapes is None
        else _compile_subscripts(text, shapes, options)
    )
    if drops_unused:
        tensors = {name: tensors[name] for name in statement.tensors if name in tensors}
    return statement(**tensors)


def _run(
    text: Any, operands: tuple[Any, ...], tensors: dict[str, Any], drops_unused: bool
) -> Any:
    if not isinstance(text, str):
        if not operands or not isinstance(operands[0], list | tuple):
            raise Error(f"the statement must be a str, not {describe_type(text)}")
        text, operands = _subscripts.join_sublists((text, *operands))
    if "=" in text or not (operands or "->" in text):
        if operands:
            raise Error("a statement takes its tensors by name, as in A=A, B=B")
        return _compute(text, (), tensors, None, drops_unused)
    named = {f"operand{n}": each for n, each in enumerate(operands)}
    named["out"] = tensors.get("out")
    shapes = _subscripts.get_broadcast_shapes(operands)
    return _compute(text, _take_options(tensors), named, shapes)


def einsum(statement: Any, /, *operands: Any, **tensors: Any) -> Any:
    """Computes a statement, compiling it if it is new.

        insum.einsum("C[i,n] = A[i,k] * B[k,n]", A=A, B=B)
        insum.einsum("C[AM[p],n] += AV[p] * B[AK[p],n]", C=C, AM=AM, AK=AK, AV=AV, B=B)
        insum.einsum("ik,kn->in", A, B)

    Indices that the left side lacks are summed. `+=` adds to the output, and `=`
    overwrites the cells that the left side addresses. A statement's options go to
    `insum.compile`.

    Args:
        statement: A statement, or subscripts or sublists as `numpy.einsum` takes them.
        *operands: The inputs, for NumPy's spelling.
        **tensors: Each tensor of a statement by name, or for NumPy's spelling, `out`
            and options. An input is an array, a sparse tensor or a number. The output is an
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


Operators._compute = staticmethod(_compute)


def Insum(expression: str, **tensors: Any) -> Any:
    """`einsum` as the package of the paper, IndirectEinsum, spells it.

    Like that package, it ignores a tensor that the statement does not name.
    """
    return _run(expression, (), tensors, True)
