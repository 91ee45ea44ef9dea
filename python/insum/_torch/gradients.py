"""Statements as autograd functions.

The library differentiates a statement, and then its gradients. This module only
keeps what a backward pass will need, and the same code serves a trace.
"""

from typing import Any, NamedTuple

import torch

from insum import _core
from insum._errors import Error
from insum._torch import recipes
from insum._torch.operands import (
    Part,
    Spec,
    get_dtype,
    get_tensor,
    is_recorded,
    run,
    run_gradients,
)
from insum._torch.operators import trace, trace_gradients
from insum._torch.recipes import Combiner


class _Call(NamedTuple):
    recipe: str
    operands: dict[str, Any]
    traced: bool
    dtype: torch.dtype | None = None
    statement: _core.Statement | None = None


def apply(
    recipe: str,
    output: Any,
    operands: dict[str, Any],
    dtype: torch.dtype | None = None,
    traced: bool = False,
    statement: _core.Statement | None = None,
) -> Any:
    """Runs or traces a statement, and records it if a gradient must flow."""
    if is_recorded(output, *operands.values()):
        if any(get_dtype(each).is_complex for each in (output, *operands.values())) or (
            recipes.build(recipe).out_dtype in ("c64", "c128")
        ):
            raise Error("a statement with complex values has no gradient")
        call = _Call(recipe, operands, traced, dtype, statement)
        return _Einsum.apply(output, call, *map(get_tensor, operands.values()))
    if traced:
        return trace(recipe, output, operands, dtype)
    return run(recipe, output, operands, dtype, statement)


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


def _note(ctx: Any, call: _Call, tensors: Any) -> None:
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


def _recall(ctx: Any, tensors: Any) -> _Call:
    call: _Call = ctx.call
    # Autograd frees only the tensors that it saved, not a sparse one's packings.
    if not torch._C._autograd._get_current_graph_task_keep_graph():
        del ctx.call
    return call._replace(operands=_with_tensors(call.operands, tensors))


def _compute(call: _Call, specs: list[Spec]) -> list[torch.Tensor]:
    compute = trace_gradients if call.traced else run_gradients
    return compute(call.recipe, call.operands, specs)


def _differentiate(
    call: _Call, added: list[torch.Tensor], wanted: dict[str, Spec]
) -> dict[str, torch.Tensor]:
    """The wanted gradients. `added` are the inputs that a gradient adds to a call's."""
    recorded = is_recorded(*call.operands.values(), *added)
    # A later pass may need only some of them, so then each is a node of its own.
    groups = [(name,) for name in wanted] if recorded else [tuple(wanted)]
    gradients = {}
    for names in filter(None, groups):
        recipe, inputs = recipes.differentiate(call.recipe, names)
        operands = call.operands | dict(zip(inputs, added, strict=True))
        derived = _Call(recipe, operands, call.traced)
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


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, output: Any, call: _Call, *tensors: torch.Tensor | None
    ) -> Any:
        built = recipes.build(call.recipe)
        given = isinstance(output, torch.Tensor)
        extreme = built.combiner in (Combiner.max, Combiner.min)
        start = output.clone() if given and extreme else None
        if call.traced:
            result = trace(call.recipe, output, call.operands, call.dtype)
        else:
            result = run(call.recipe, output, call.operands, call.dtype, call.statement)
            if given:
                ctx.mark_dirty(output)

        _note(ctx, call, tensors)
        saved = dict(zip(call.operands, tensors, strict=True))
        if len(ctx.wanted) == 1 and not extreme and not ctx.needs_input_grad[0]:
            # A factor may be large, and its own gradient does not read it.
            (name,) = ctx.wanted
            makes_sparse = call.traced and isinstance(call.operands[name], Part)
            if built.uses[name] == 1 and not makes_sparse:
                saved[name] = None
        ctx.save_for_backward(result if extreme else None, start, *saved.values())
        return result

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error("a statement has no forward-mode derivative")

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        result, start, *tensors = ctx.saved_tensors
        call = _recall(ctx, tensors)
        built = recipes.build(call.recipe)
        output, wanted = built.names[0], ctx.wanted
        # What is added to passes its gradient on, with no copy.
        adds = built.combiner == Combiner.add
        if ctx.needs_input_grad[0] and not adds:
            spec = Spec(gradient.shape, gradient.dtype, gradient.device)
            wanted = wanted | {output: spec}
        found = _differentiate(
            call._replace(operands=call.operands | {output: start}),
            [gradient] if result is None else [result.detach(), gradient],
            wanted,
        )
        return (
            gradient if ctx.needs_input_grad[0] and adds else found.get(output),
            None,
            *map(found.get, call.operands),
        )


class _Gradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, specs: list[Spec], call: _Call, *tensors: torch.Tensor | None
    ) -> Any:
        _note(ctx, call, tensors)
        ctx.save_for_backward(*tensors)
        return _compute(call, specs)[0]

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        call = _recall(ctx, ctx.saved_tensors)
        found = _differentiate(call, [gradient], ctx.wanted)
        return None, None, *map(found.get, call.operands)
