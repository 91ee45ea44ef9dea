"""A program as an autograd function whose backward pass reuses its sums.

A training step waits on this code, so it works out nothing twice. Whatever is unusual
about a backward pass goes to `gradients.differentiate`.
"""

import functools
from typing import Any, NamedTuple

import torch

from insum import _core
from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._torch import gradients, recipes
from insum._torch.operands import Part, Spec


class _Passes(NamedTuple):
    forward: _core.Statement
    backward: _core.Statement
    added: tuple[str, ...]
    """What the backward pass calls the results, their gradients, and its outputs."""


@functools.lru_cache(1024)
def _split(recipe: str, wanted: tuple[str, ...], deterministic: bool) -> _Passes:
    if deterministic:
        recipe = recipes.make_deterministic(recipe)
    forward, backward = (
        recipes.build(recipes.differentiate(recipe, wanted, role)[0])
        for role in ("forward", "backward")
    )
    added = backward.names[len(forward.names) :]
    return _Passes(forward.statement, backward.statement, added)


class _State:
    """One call, without the tensors that autograd must save."""

    def __init__(self, recipe: str, operands: dict[str, Any], dtype: int) -> None:
        self.recipe, self.dtype, self.sums = recipe, dtype, _core.Kept()
        self.followed: list[str] = []
        self.rest: dict[str, Any] = {}
        self.parts: dict[str, Part] = {}
        self.shapes: dict[str, Any] = {}
        for name, each in operands.items():
            if isinstance(each, torch.Tensor):
                self.followed.append(name)
            elif type(each) is Part:
                self.rest[name] = each.tensor
                self.parts[name] = Part(*each[:-1], None)
                self.followed += [] if each.source is None else [name]
            else:
                is_output = isinstance(each, tuple | None)
                (self.shapes if is_output else self.rest)[name] = each

    def bind(self, tensors: Any) -> dict[str, Any]:
        """The inputs, of which a sparse one has its values already."""
        return dict(zip(self.followed, tensors, strict=True)) | self.rest

    def recall(self, tensors: Any) -> gradients.Call:
        """The call as `gradients` has one."""
        found = dict(zip(self.followed, tensors, strict=True))
        parts = {
            name: part._replace(source=found.get(name))
            for name, part in self.parts.items()
        }
        return gradients.Call(
            self.recipe, self.shapes | found | self.rest | parts, False
        )


def apply(
    recipe: str, operands: dict[str, Any], dtype: torch.dtype | None
) -> tuple[Any, ...]:
    """Runs and records a program whose outputs are dense and omitted."""
    state = _State(recipe, operands, LIBRARY.dtypes.index(dtype) if dtype else -1)
    tensors = [
        operands[name].source if name in state.parts else operands[name]
        for name in state.followed
    ]
    return tuple(_Program.apply(state, *tensors))


class _Program(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: _State, *tensors: torch.Tensor) -> Any:
        needed = ctx.needs_input_grad
        ctx.wanted = [at for at in range(len(tensors)) if needed[at + 1]]
        ctx.passes = _split(
            state.recipe,
            tuple([state.followed[at] for at in ctx.wanted]),
            torch.are_deterministic_algorithms_enabled(),
        )
        operands = state.bind(tensors) | state.shapes
        results = ctx.passes.forward._run(operands, True, state.dtype, state.sums)
        results = results if type(results) is tuple else (results,)
        # Autograd would refuse a result that has been changed in place, where the
        # gradients can do without it. An empty alias tells whether it has.
        ctx.state, ctx.witnesses = state, [each.detach() for each in results]
        for witness in ctx.witnesses:
            witness.data = _get_nothing(witness.dtype)
        ctx.save_for_backward(*tensors, *[each.data for each in results])
        return results

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error("a statement has no forward-mode derivative")

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        saved, state = ctx.saved_tensors, ctx.state
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.state
        tensors, results = saved[: -len(seeds)], saved[-len(seeds) :]
        is_changed = any(each._version for each in ctx.witnesses)
        if is_changed or torch.is_grad_enabled():
            found = _recompute(state, tensors, results, seeds, ctx.wanted, is_changed)
        else:
            made = [
                seeds[0].new_empty(tensors[at].shape, dtype=tensors[at].dtype)
                for at in ctx.wanted
            ]
            added = zip(ctx.passes.added, (*results, *seeds, *made), strict=True)
            ctx.passes.backward._run(
                state.bind(tensors) | dict(added), True, -1, state.sums
            )
            found = made
        all_of_them: list[torch.Tensor | None] = [None] * (1 + len(tensors))
        for at, each in zip(ctx.wanted, found, strict=True):
            # A scalar on the host may be a factor on a GPU.
            all_of_them[at + 1] = each if each.dim() else each.to(tensors[at].device)
        return tuple(all_of_them)


@functools.cache
def _get_nothing(dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device="cpu")


def _recompute(
    state: _State,
    tensors: Any,
    results: Any,
    seeds: Any,
    wanted: list[int],
    is_changed: bool,
) -> list[torch.Tensor]:
    call = state.recall(tensors)
    if is_changed and any(
        each.is_extreme() for each in recipes.build(state.recipe).outputs.values()
    ):
        with torch.no_grad():
            results = gradients.apply(
                call.recipe, call.operands, seeds[0].dtype if state.dtype >= 0 else None
            )
    specs = {
        state.followed[at]: Spec(
            tensors[at].shape, tensors[at].dtype, tensors[at].device
        )
        for at in wanted
    }
    found = gradients.differentiate(call, results, seeds, specs)
    return [found[name] for name in specs]
