"""Statements under torch.func and forward-mode autograd."""

from typing import Any

import torch
from torch.autograd import forward_ad

from insum import _recipes
from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._pure import Call
from insum._sparse import Follower, SparseTensor
from insum._torch.operands import Part


def is_active() -> bool:
    """Whether any tensor may be wrapped or have a tangent."""
    level: int = forward_ad._current_level
    return level >= 0 or torch._C._are_functorch_transforms_active()


class _State:
    """A call, the type of its result, and the sparse results that it has given."""

    def __init__(self, call: Call, dtype: int = -1) -> None:
        self.call, self.dtype = call, dtype
        self.patterns: dict[int, SparseTensor] = {}


def _compute(call: Call, *tensors: torch.Tensor) -> Any:
    return _Function.apply(_State(call), *tensors)


def _is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


class _Function(torch.autograd.Function):
    @staticmethod
    def forward(state: _State, *tensors: torch.Tensor) -> Any:
        call = state.call
        # A gradient may be by a scalar on the host.
        device = max((x.device for x in tensors), key=lambda x: x.type != "cpu")
        arrays = [
            each.clone() if name in call.outputs else each.detach()
            for name, each in zip(call.names, tensors, strict=True)
        ]
        results = call.run(
            arrays,
            lambda like: torch.empty(like.shape, dtype=like.dtype, device=device),
            state.dtype,
        )
        for at, each in enumerate(results):
            if isinstance(each, SparseTensor):
                state.patterns[at] = each
                results[at] = each._copy_values(LIBRARY, each._device)
            elif call.wanted:
                results[at] = each.to(tensors[call.wanted[at]].device)
        return tuple(map(torch.as_tensor, results))

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, results: Any) -> None:
        state, *tensors = inputs
        ctx.call = state.call
        ctx.likes = [(each.shape, each.dtype, each.device) for each in results]
        ctx.mark_non_differentiable(*[x for x in results if not _is_inexact(x)])
        ctx.save_for_backward(*tensors, *state.call.pick_extremes(results))
        ctx.save_for_forward(*tensors, *state.call.pick_extremes(results))

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        wanted = [at for at, is_on in enumerate(ctx.needs_input_grad[1:]) if is_on]
        made = _compute(ctx.call.pull(wanted), *_recall(ctx), *seeds)
        found = dict(zip(wanted, made, strict=True))
        return None, *map(found.get, range(len(ctx.call.names)))

    @staticmethod
    def jvp(ctx: Any, _: None, *tangents: torch.Tensor | None) -> Any:
        given = {
            at: x for at, x in enumerate(tangents) if x is not None and _is_inexact(x)
        }
        seeds = [torch.zeros(x, dtype=dtype, device=at) for x, dtype, at in ctx.likes]
        varying = [at for at, each in enumerate(seeds) if _is_inexact(each)]
        call = ctx.call.push([*given], varying) if varying else None
        made = _compute(call, *_recall(ctx), *seeds, *given.values()) if call else ()
        return tuple(map(dict(zip(varying, made, strict=True)).get, range(len(seeds))))

    @staticmethod
    def vmap(info: Any, axes: Any, state: _State, *tensors: torch.Tensor) -> Any:
        def select(tensor: torch.Tensor, axis: int | None, item: int) -> torch.Tensor:
            if axis is None:
                return tensor
            # An empty batch still needs the shapes of one item.
            if not info.batch_size:
                return tensor.sum(axis, dtype=tensor.dtype)
            return tensor.select(axis, item)

        items = [
            _Function.apply(
                state, *map(select, tensors, axes[1:], [item] * len(tensors))
            )
            for item in range(max(1, info.batch_size))
        ]
        results = [torch.stack(x)[: info.batch_size] for x in zip(*items, strict=True)]
        return tuple(results), (0,) * len(results)


def _recall(ctx: Any) -> list[torch.Tensor]:
    """The operands, and the extremes, which only pick the terms that win."""
    saved, count = ctx.saved_tensors, len(ctx.call.names)
    return [*saved[:count], *(each.detach() for each in saved[count:])]


def apply(
    recipe: str, operands: dict[str, Any], dtype: torch.dtype | None
) -> tuple[Any, ...]:
    """Gives the outputs. Each operand is as `eager` has converted it."""
    if torch.are_deterministic_algorithms_enabled():
        recipe = _recipes.make_deterministic(recipe)
    outputs = _recipes.build(recipe).outputs
    tensors: dict[str, torch.Tensor] = {}
    fixed: dict[str, Any] = {}
    patterns: dict[str, SparseTensor] = {}
    for name, each in operands.items():
        if isinstance(each, Follower):
            patterns[name], tensors[name] = each._pattern, each._read()
        elif isinstance(each, torch.Tensor):
            tensors[name] = each
        elif name in outputs and not isinstance(each, tuple | None):
            raise Error(
                f"a derivative is wanted, so the output {name} must be a PyTorch tensor"
            )
        elif each is not None:
            fixed[name] = each.tensor if isinstance(each, Part) else each
    code = -1 if dtype is None else LIBRARY.dtypes.index(dtype)
    state = _State(Call(recipe, (*tensors,), fixed, patterns), code)
    if not tensors:
        return tuple(state.call.run([], torch.empty_like, code))
    # The backward pass needs an output's starting contents, which are overwritten.
    given = [x.clone() if name in outputs else x for name, x in tensors.items()]
    results = _Function.apply(state, *given)
    return tuple(
        tensors[name].copy_(each)
        if name in tensors
        else state.patterns[at].with_values(each)
        if at in state.patterns
        else each
        for at, (name, each) in enumerate(zip(outputs, results, strict=True))
    )
