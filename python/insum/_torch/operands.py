"""Sparse operands as autograd sees them, and the running of one statement."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, cast

import torch

from insum import _core, _recipes
from insum._errors import Error, describe_bad_type
from insum._libraries.torch import LIBRARY


class Part(NamedTuple):
    """A sparse tensor as an operand."""

    kind: Literal["whole", "replaced"]
    tensor: Any
    """A SparseTensor or, in a trace, its key or its handle."""
    shape: tuple[int, ...]
    modes: int
    entries: int
    dtype: int
    device: int
    source: torch.Tensor | None
    """What gradients flow to: the origin of its values, or if "replaced", new ones."""

    @classmethod
    def of(cls, tensor: _core.Sparse, source: torch.Tensor | None) -> "Part":
        """A snapshot as a whole."""
        shape, modes, entries, dtype, *_ = tensor._describe()
        return cls(
            "whole", tensor, shape, modes, entries, dtype, tensor._device, source
        )


class Spec(NamedTuple):
    """What a gradient will be."""

    shape: Sequence[int]
    dtype: torch.dtype
    device: torch.device

    def allocate(self) -> torch.Tensor:
        """A tensor for it, with any contents."""
        return torch.empty(self.shape, dtype=self.dtype, device=self.device)


def get_tensor(operand: Any) -> torch.Tensor | None:
    """The tensor that autograd follows for an operand."""
    if isinstance(operand, Part):
        return operand.source
    return operand if isinstance(operand, torch.Tensor) else None


def is_recorded(*operands: Any) -> bool:
    """Whether a gradient must flow to any of these."""
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad
        for tensor in map(get_tensor, operands)
    )


def get_shape(operand: Any) -> tuple[int, ...]:
    """The shape of any operand."""
    return tuple(getattr(operand, "shape", ()))


def get_dtype(operand: Any) -> torch.dtype:
    """The type of a factor."""
    if (tensor := get_tensor(operand)) is not None:
        return tensor.dtype
    if isinstance(operand, complex):
        return torch.complex128
    if isinstance(operand, torch.SymInt) or (
        isinstance(operand, int) and -(2**63) <= operand < 2**63
    ):
        return torch.int64
    if isinstance(operand, Part):
        return cast(torch.dtype, LIBRARY.dtypes[operand.dtype])
    return getattr(operand, "dtype", torch.float64)


def describe_constants(built: _recipes.Built) -> dict[str, Any]:
    """Stand-ins with the shape and the type of each constant."""
    return {
        name: torch.empty(shape, dtype=LIBRARY.dtypes[dtype], device="meta")
        for name, (shape, dtype, _) in built.constants.contents.items()
    }


def resolve(operands: dict[str, Any]) -> dict[str, Any]:
    """The operands as the library takes them."""
    return {
        name: each.tensor if isinstance(each, Part) else each
        for name, each in operands.items()
        if each is not None
    }


def run(
    recipe: str,
    operands: dict[str, Any],
    dtype: torch.dtype | None,
    statement: _core.Statement | None = None,
    kept: _core.Kept | None = None,
) -> tuple[Any, ...]:
    """Runs a statement on real tensors, outside autograd, and gives its outputs."""
    if torch.are_deterministic_algorithms_enabled():
        recipe, statement = _recipes.make_deterministic(recipe), None
    code = -1 if dtype is None else LIBRARY.dtypes.index(dtype)
    statement = statement or _recipes.build(recipe).statement
    results = statement._run(resolve(operands), True, code, kept)
    return results if isinstance(results, tuple) else (results,)


def run_gradients(
    recipe: str,
    operands: dict[str, Any],
    specs: list[Spec],
    kept: _core.Kept | None = None,
) -> list[torch.Tensor]:
    """Runs the recipe of a gradient, outside autograd. An unread operand may be None."""
    results = [each.allocate() for each in specs]
    names = _recipes.build(recipe).names[-len(specs) :]
    run(recipe, operands | dict(zip(names, results, strict=True)), None, kept=kept)
    return results


def predict(built: _recipes.Built, operands: dict[str, Any]) -> list[torch.dtype]:
    """The type of each output, if it is omitted."""
    dtypes = []
    for name in built.tensors:
        dtype = get_dtype(operands.get(name))
        if dtype not in LIBRARY.dtypes:
            raise Error(describe_bad_type(name, dtype))
        dtypes.append(LIBRARY.dtypes.index(dtype))
    # The sparse axes play no part in the type, but a sparse result needs some.
    modes = [getattr(operands.get(name), "modes", 0) for name in built.tensors]
    return [LIBRARY.dtypes[code] for code, _ in built.statement._predict(dtypes, modes)]
