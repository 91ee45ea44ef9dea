"""Statements as autograd functions.

The library differentiates a statement, and then its gradients. This module only
keeps what a backward pass will need, and the same code serves a trace.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from insum import _core, _recipes
from insum._libraries.torch import LIBRARY
from insum._recipes import Combiner
from insum._sparse import SparseTensor
from insum._torch import handles
from insum._torch.operands import (
    Part,
    Spec,
    get_dtype,
    get_tensor,
    is_recorded,
    run,
    run_gradients,
)


class Tracer(NamedTuple):
    """What takes the place of `run` and `run_gradients` in a trace."""

    statement: Callable[..., tuple[torch.Tensor, ...]]
    gradients: Callable[..., list[torch.Tensor]]


class Call(NamedTuple):
    """A statement with its operands."""

    recipe: str
    operands: dict[str, Any]
    tracer: Tracer | None = None
    dtype: torch.dtype | None = None
    statement: _core.Statement | None = None
    ties_with_zero: bool = False
    """Whether an extreme of 0 shares its gradient with a term of 0 that is not there."""


def apply(
    recipe: str,
    operands: dict[str, Any],
    dtype: torch.dtype | None = None,
    tracer: Tracer | None = None,
    statement: _core.Statement | None = None,
    *,
    ties_with_zero: bool = False,
) -> tuple[Any, ...]:
    """Runs or traces a statement, and records it if a gradient must flow.

    The outputs are among the operands, each a tensor, a shape or None.
    """
    if not is_recorded(*operands.values()):
        if tracer:
            return tracer.statement(recipe, operands, dtype)
        return run(recipe, operands, dtype, statement)
    patterns: dict[int, SparseTensor] = {}
    call = Call(recipe, operands, tracer, dtype, statement, ties_with_zero)
    if tracer and not ties_with_zero and _can_keep(call):
        results = _Keeping.apply(None, call, *map(get_tensor, operands.values()))
        # The backward pass reads these, so the caller must not change them.
        return tuple(each.clone() for each in results)
    results = _Einsum.apply(patterns, call, *map(get_tensor, operands.values()))
    return tuple(
        patterns[at].with_values(each) if at in patterns else each
        for at, each in enumerate(results)
    )


def _can_keep(call: Call) -> bool:
    built = _recipes.build(call.recipe)
    return (
        not built.polynomial
        and built.result != "values"
        and not torch.compiler.is_exporting()
        and not handles.wants_cuda_graphs()
        and all(get_tensor(call.operands[name]) is None for name in built.outputs)
    )


def _with_tensors(operands: dict[str, Any], tensors: Any) -> dict[str, Any]:
    """The operands with other tensors for autograd to follow, or with none."""
    return {
        name: each._replace(source=tensor)
        if isinstance(each, Part)
        else tensor
        if each is None or isinstance(each, torch.Tensor)
        else each
        for (name, each), tensor in zip(operands.items(), tensors, strict=True)
    }


def _note(ctx: Any, call: Call, tensors: Any) -> None:
    """Keeps a call without its tensors, which only autograd may save."""
    ctx.wanted = {
        name: Spec(each.shape, each.dtype, each.device)
        for name, each, needed in zip(
            call.operands, tensors, ctx.needs_input_grad[2:], strict=True
        )
        if needed
    }
    ctx.call = call._replace(
        operands=_with_tensors(call.operands, [None] * len(tensors))
    )


def _recall(ctx: Any, tensors: Any) -> Call:
    call: Call = ctx.call
    # Autograd frees only the tensors that it saved, not a sparse one's packings.
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        del ctx.call
    return call._replace(operands=_with_tensors(call.operands, tensors))


def _compute(call: Call, specs: list[Spec]) -> list[torch.Tensor]:
    compute = call.tracer.gradients if call.tracer else run_gradients
    return compute(call.recipe, call.operands, specs)


def _differentiate(
    call: Call,
    added: list[torch.Tensor],
    wanted: dict[str, Spec],
) -> dict[str, torch.Tensor]:
    """The wanted gradients. `added` are the inputs that a gradient adds to a call's."""
    recorded = is_recorded(*call.operands.values(), *added)
    # A later pass may need only some of them, so then each is a node of its own.
    groups = [(name,) for name in wanted] if recorded else [tuple(wanted)]
    gradients = {}
    for names in filter(None, groups):
        recipe, inputs = _recipes.differentiate(call.recipe, names)
        operands = call.operands | dict(zip(inputs, added, strict=True))
        derived = Call(recipe, operands, call.tracer)
        specs = [wanted[name]._replace(device=added[-1].device) for name in names]
        results = (
            [_Gradient.apply(specs, derived, *map(get_tensor, operands.values()))]
            if recorded
            else _compute(derived, specs)
        )
        # A scalar on the host may be a factor on a GPU.
        for name, result in zip(names, results, strict=True):
            gradients[name] = result.to(wanted[name].device)
    return gradients


def differentiate(
    call: Call,
    results: Sequence[torch.Tensor],
    seeds: Sequence[torch.Tensor],
    wanted: dict[str, Spec],
) -> dict[str, torch.Tensor]:
    """A statement's gradients from those of its results, of which it reads extremes."""
    built = _recipes.build(call.recipe)
    outputs = built.outputs.items()
    # What is added to passes its gradient on, with no copy.
    found = {
        name: seeds[0]
        for name, output in outputs
        if built.polynomial and output.combiner == Combiner.add and name in wanted
    }
    extremes = [
        result.detach()
        for result, (_, output) in zip(results, outputs, strict=True)
        if output.is_extreme()
    ]
    return found | _differentiate(
        call,
        [*extremes, *seeds],
        {name: spec for name, spec in wanted.items() if name not in found},
    )


def _is_unread(built: _recipes.Built, call: Call, name: str) -> bool:
    """Whether a factor's own gradient does not read it, in a plain product."""
    operands = call.operands.values()
    return (
        built.uses[name] == 1
        and sum(isinstance(each, Part) for each in operands) < 2
        and not (call.tracer and isinstance(call.operands[name], Part))
        and not any(get_dtype(each).is_complex for each in operands)
    )


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        patterns: dict[int, SparseTensor],
        call: Call,
        *tensors: torch.Tensor | None,
    ) -> Any:
        """A sparse result is given as its values, and is added to `patterns`."""
        built = _recipes.build(call.recipe)
        _note(ctx, call, tensors)
        saved = dict(zip(call.operands, tensors, strict=True))
        extreme = any(each.is_extreme() for each in built.outputs.values())
        plain = built.polynomial and not extreme
        given = {
            name: each for name in built.outputs if (each := saved[name]) is not None
        }
        for name, output in given.items():
            saved[name] = None if plain else output.clone()

        results: tuple[Any, ...]
        if call.tracer:
            results = call.tracer.statement(call.recipe, call.operands, call.dtype)
        else:
            results = run(call.recipe, call.operands, call.dtype, call.statement)
            ctx.mark_dirty(*given.values())
        patterns |= {
            at: x for at, x in enumerate(results) if isinstance(x, SparseTensor)
        }
        values = {at: x._copy_values(LIBRARY, x._device) for at, x in patterns.items()}
        results = tuple(values.get(at, each) for at, each in enumerate(results))

        # A factor may be large.
        if plain and not patterns and len(ctx.wanted) == 1:
            (name,) = ctx.wanted
            saved[name] = None if _is_unread(built, call, name) else saved[name]
        read = [
            each if output.is_extreme() else None
            for each, output in zip(results, built.outputs.values(), strict=True)
        ]
        ctx.save_for_backward(*read, *saved.values())
        return results

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        saved = ctx.saved_tensors
        call = _recall(ctx, saved[len(seeds) :])
        if call.ties_with_zero:
            (name,) = _recipes.build(call.recipe).outputs
            call.operands[name] = torch.zeros_like(saved[0])
        found = differentiate(call, saved[: len(seeds)], seeds, ctx.wanted)
        return None, None, *map(found.get, call.operands)


class _Keeping(torch.autograd.Function):
    """In a trace, a forward pass that hands its sums to the backward pass."""

    @staticmethod
    def forward(ctx: Any, _: None, call: Call, *tensors: torch.Tensor | None) -> Any:
        assert call.tracer
        _note(ctx, call, tensors)
        recipe, _names = _recipes.differentiate(call.recipe, (*ctx.wanted,), "forward")
        *results, kept = call.tracer.statement(recipe, call.operands, call.dtype)
        ctx.save_for_backward(kept, *results, *tensors)
        return tuple(results)

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        kept, *saved = ctx.saved_tensors
        call = _recall(ctx, saved[len(seeds) :])
        assert call.tracer
        recipe, names = _recipes.differentiate(call.recipe, (*ctx.wanted,), "backward")
        added = dict(zip(names, (*saved[: len(seeds)], *seeds), strict=True))
        specs = [each._replace(device=seeds[0].device) for each in ctx.wanted.values()]
        made = call.tracer.gradients(recipe, call.operands | added, specs, kept)
        found = {
            name: each.to(spec.device)
            for (name, spec), each in zip(ctx.wanted.items(), made, strict=True)
        }
        return None, None, *map(found.get, call.operands)


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, specs: list[Spec], call: Call, *tensors: torch.Tensor | None
    ) -> Any:
        _note(ctx, call, tensors)
        ctx.save_for_backward(*tensors)
        return _compute(call, specs)[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        call = _recall(ctx, ctx.saved_tensors)
        found = _differentiate(call, [gradient], ctx.wanted)
        return None, None, *map(found.get, call.operands)
