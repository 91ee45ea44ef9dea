"""Statements named by strings, which are all that a compiled graph can hold.

A recipe is the repr of a statement's text and options. After each bar that follows come
the tensors by which the recipe so far is differentiated, as the C API numbers them. They
may end with ":forward" or ":backward", for one of the pair from insumStatementKeep. It
has no line break, as Inductor puts it in comments.
"""

import ast
import enum
import functools
from typing import Any, NamedTuple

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


class Output(NamedTuple):
    """A left side that a call returns."""

    combiner: Combiner
    axes: tuple[tuple[str | None, int], ...]
    """For each of its axes, an input and an axis of the same length."""

    def is_extreme(self) -> bool:
        """Whether max= or min= writes it last."""
        return self.combiner in (Combiner.max, Combiner.min)


class Built(NamedTuple):
    """A statement, and what autograd and tracers need to know of its text."""

    statement: _core.Statement
    names: tuple[str, ...]
    """Of the tensors that a call takes."""
    tensors: tuple[str, ...]
    """Of those and the constants, as the C API numbers them."""
    constants: _constants.Constants
    outputs: dict[str, Output]
    polynomial: bool
    """Whether it is one statement of sums and products."""
    factors: tuple[str, ...]
    out_dtype: str | None
    result: str
    uses: dict[str, int]
    """How often the right side reads each tensor's values."""
    contracted: frozenset[str]
    """The tensors that are only factors of contractions."""


def _split(recipe: str) -> tuple[str, str]:
    """What is differentiated, if anything, and the rest. The text may have bars too."""
    source, _, step = (
        ("", "", recipe) if recipe.endswith(")") else recipe.rpartition("|")
    )
    return source, step


def get_text(recipe: str) -> str:
    """That of the statement itself, even in the recipe of a gradient."""
    source, step = _split(recipe)
    return get_text(source) if source else str(ast.literal_eval(step)[0])


def make(text: str, options: dict[str, str]) -> str:
    """The recipe of a statement."""
    return repr((text, sorted(options.items())))


@functools.lru_cache(1024)
def build(recipe: str) -> Built:
    """Makes the statement that a recipe names."""
    source, step = _split(recipe)
    options: dict[str, str] = {}
    if source:
        tensors, _, role = step.partition(":")
        numbers = [int(tensor) for tensor in tensors.split()]
        statement = _core.Statement(build(source).statement, numbers, role)
    else:
        text, pairs = ast.literal_eval(step)
        options = dict(pairs)
        key = options.pop("constants", None)
        arrays = _constants.find(key).get_arrays() if key else {}
        statement = _core.Statement(text, options, arrays)
    names, polynomial, factors, outputs, uses = statement._describe()
    return Built(
        statement,
        statement._get_names(),
        tuple(names),
        _constants.keep(statement._get_constants()),
        {
            name: Output(
                Combiner(combiner),
                tuple((names[at] if at >= 0 else None, axis) for at, axis in axes),
            )
            for name, (combiner, axes) in zip(names, outputs, strict=False)
        },
        polynomial,
        tuple(names[tensor] for tensor in factors),
        options.get("out_dtype"),
        options.get("result", "auto"),
        {name: count for name, (count, _) in zip(names, uses, strict=True)},
        frozenset(name for name, (_, only) in zip(names, uses, strict=True) if only),
    )


@functools.lru_cache(1024)
def classify_result(recipe: str, sparse: tuple[tuple[str, int], ...]) -> str:
    """What the omitted outputs are, from the modes of each sparse input.

    They are "dense", or have the "shared" pattern of the one sparse input, or "new" ones.
    """
    built = build(recipe)
    modes = [dict(sparse).get(name, 0) for name in built.tensors]
    outputs = built.statement._predict([DType.f32] * len(modes), modes)
    if not any(count for _, count in outputs):
        return "dense"
    try:
        values = build(take_values(recipe)).statement
        values._predict([DType.f32] * len(modes), modes)
    except Error:
        return "new"
    return "shared"


@functools.lru_cache(4096)
def differentiate(
    recipe: str, names: tuple[str, ...], role: str = ""
) -> tuple[str, tuple[str, ...]]:
    """The recipe of these tensors' gradients, and the inputs that it adds."""
    source = build(recipe)
    recipe += "|" + " ".join(str(source.tensors.index(name)) for name in names)
    recipe += role and f":{role}"
    return recipe, build(recipe).names[len(source.names) : -len(names)]


def drop_kept(recipe: str, operands: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """For a backward pass and its operands, the same that computes what was kept."""
    plain = recipe.removesuffix(":backward")
    source = build(_split(plain)[0])
    added = [
        operands[x] for x in build(recipe).names[len(source.names) :] if x in operands
    ]
    pairs = zip(added, source.outputs.values(), strict=False)
    added[: len(source.outputs)] = [
        each for each, output in pairs if output.is_extreme()
    ]
    names = build(plain).names[len(source.names) :]
    given = {name: operands[name] for name in source.names if name in operands}
    return plain, given | dict(zip(names, added, strict=False))


def _set_options(recipe: str, defaults: dict[str, str], **given: str) -> str:
    end = recipe.rindex(")") + 1
    text, pairs = ast.literal_eval(recipe[:end])
    options = defaults | dict(pairs) | given
    return make(text, options) + recipe[end:]


@functools.lru_cache(1024)
def take_values(recipe: str) -> str:
    """The recipe that gives only the values of a "shared" result."""
    return _set_options(recipe, {}, result="values")


@functools.lru_cache(1024)
def make_deterministic(recipe: str) -> str:
    """The same recipe with that option, unless it has said either way."""
    return _set_options(recipe, {"deterministic": "true"})
