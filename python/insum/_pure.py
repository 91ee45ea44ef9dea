"""A call as a function from arrays to new arrays, which JAX and torch.func transform.

Gradients are linear in their seeds, so their own gradients by those seeds are the
forward-mode derivative. That gives every order of both modes from one rule.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

from insum import _core, _recipes


@dataclasses.dataclass(frozen=True, eq=False)
class Call:
    """A statement or a gradient, with all its operands but the arrays."""

    recipe: str
    names: tuple[str, ...]
    """Of the arrays. That of an output gives its starting contents."""
    fixed: dict[str, Any]
    """Numbers, shapes, and sparse tensors whose values do not vary."""
    patterns: dict[str, Any]
    """For the name of an array of values, the sparse tensor that has their pattern."""
    source: "Call | None" = None
    """What this is a gradient of."""
    wanted: tuple[int, ...] = ()
    """The arrays that it is the gradient by. Each has a result like it."""

    _built: _recipes.Built = dataclasses.field(init=False)
    """This also keeps the statement's constants alive."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "_built", _recipes.build(self.recipe))

    def __repr__(self) -> str:
        return f"Call({self.recipe!r})"

    @property
    def outputs(self) -> dict[str, _recipes.Output]:
        """Empty for a gradient."""
        return self._built.outputs

    def pick_extremes(self, results: Sequence[Any]) -> list[Any]:
        """The results that its gradients read."""
        pairs = zip(results, self.outputs.values(), strict=False)
        return [result for result, output in pairs if output.is_extreme()]

    def pull(self, wanted: Sequence[int]) -> "Call":
        """The gradients by these arrays, from all arrays, the extremes and the seeds."""
        names = tuple(self.names[at] for at in wanted)
        recipe, added = _recipes.differentiate(self.recipe, names)
        names = self.names + added
        return Call(recipe, names, self.fixed, self.patterns, self, (*wanted,))

    def push(self, wanted: Sequence[int], results: Sequence[int]) -> "Call":
        """The tangents of these results.

        It takes the arrays of `pull`, with any seeds, and then the wanted tangents.
        """
        gradients = self.pull(wanted)
        first = len(gradients.names) - len(self.wanted or self.outputs)
        return gradients.pull([first + at for at in results])

    def bind(self, arrays: Sequence[Any]) -> dict[str, Any]:
        """The operands, as the extension takes them."""
        operands = self.fixed | dict(zip(self.names, arrays, strict=True))
        for name, pattern in self.patterns.items():
            operands[name] = _core.Sparse(pattern, operands[name], True)
        return {name: x for name, x in operands.items() if name in self._built.names}

    def run(
        self, arrays: Sequence[Any], make_like: Callable[[Any], Any], dtype: int = -1
    ) -> list[Any]:
        """Gives arrays and sparse tensors. An output's array is updated in place."""
        built, operands = self._built, self.bind(arrays)
        if not self.wanted:
            made = built.statement._run(operands, True, dtype, None)
            return list(made) if isinstance(made, tuple) else [made]
        results = [make_like(arrays[at]) for at in self.wanted]
        operands.update(zip(built.names[-len(results) :], results, strict=True))
        built.statement._run(operands, True, -1, None)
        return results
