"""Statements named by strings, which are all that a compiled graph can hold.

A recipe is the repr of a statement's text and options. Each further line lists the
tensors by which the recipe so far is differentiated, as the C API numbers them.
"""

import ast
import enum
import functools
from typing import NamedTuple

from insum import _constants, _core
from insum._dtypes import DType
from insum._errors import Error


class Combiner(enum.IntEnum):
    """InsumCombiner."""

    assign = 0
    add = 1
    max = 2
    min = 3
    mean = 4


class Built(NamedTuple):
    """A statement, and what autograd and tracers need to know of its text."""

    statement: _core.Statement
    names: tuple[str, ...]
    """Of the tensors that a call takes."""
    tensors: tuple[str, ...]
    """Of those and the constants, as the C API numbers them."""
    constants: _constants.Constants
    combiner: Combiner
    factors: tuple[str, ...]
    axes: tuple[tuple[str | None, int], ...]
    """For each axis of the output, an input and an axis of the same length."""
    out_dtype: str | None
    result: str
    uses: dict[str, int]
    """How often the right side reads each tensor's values."""
    contracted: frozenset[str]
    """The tensors that are only factors of contractions."""


@functools.lru_cache(1024)
def build(recipe: str) -> Built:
    """Makes the statement that a recipe names."""
    source, _, step = recipe.rpartition("\n")
    options: dict[str, str] = {}
    if source:
        statement = _core.Statement(
            build(source).statement, [int(tensor) for tensor in step.split()]
        )
    else:
        text, pairs = ast.literal_eval(step)
        options = dict(pairs)
        key = options.pop("constants", None)
        arrays = _constants.find(key).get_arrays() if key else {}
        statement = _core.Statement(text, options, arrays)
    names, combiner, factors, axes, uses = statement._describe()
    return Built(
        statement,
        statement._get_names(),
        tuple(names),
        _constants.keep(statement._get_constants()),
        Combiner(combiner),
        tuple(names[tensor] for tensor in factors),
        tuple((names[tensor] if tensor >= 0 else None, axis) for tensor, axis in axes),
        options.get("out_dtype"),
        options.get("result", "auto"),
        {name: count for name, (count, _) in zip(names, uses, strict=True)},
        frozenset(name for name, (_, only) in zip(names, uses, strict=True) if only),
    )


@functools.lru_cache(1024)
def classify_result(recipe: str, sparse: tuple[tuple[str, int], ...]) -> str:
    """What an omitted output is, from the modes of each sparse input.

    It is "dense", or has the "shared" pattern of the one sparse input, or a "new" one.
    """
    built = build(recipe)
    modes = [dict(sparse).get(name, 0) for name in built.tensors]
    count = built.statement._predict([DType.f32] * len(modes), modes)[1]
    if not count:
        return "dense"
    try:
        values = build(take_values(recipe)).statement
        values._predict([DType.f32] * len(modes), modes)
    except Error:
        return "new"
    return "shared"


@functools.lru_cache(4096)
def differentiate(recipe: str, names: tuple[str, ...]) -> tuple[str, tuple[str, ...]]:
    """The recipe of these tensors' gradients, and the inputs that it adds."""
    source = build(recipe)
    recipe += "\n" + " ".join(str(source.tensors.index(name)) for name in names)
    return recipe, build(recipe).names[len(source.names) : -len(names)]


def _set_options(recipe: str, defaults: dict[str, str], **given: str) -> str:
    first, *steps = recipe.split("\n")
    text, pairs = ast.literal_eval(first)
    options = defaults | dict(pairs) | given
    return "\n".join([repr((text, sorted(options.items()))), *steps])


@functools.lru_cache(1024)
def take_values(recipe: str) -> str:
    """The recipe that gives only the values of a "shared" result."""
    return _set_options(recipe, {}, result="values")


@functools.lru_cache(1024)
def make_deterministic(recipe: str) -> str:
    """The same recipe with that option, unless it has said either way."""
    return _set_options(recipe, {"deterministic": "true"})
