"""The usual differentiated call: dense outputs that are omitted, outside any trace.

A training step waits on this code. So all that follows from the kinds of the operands
is worked out once, as `_Passes`, and whatever is unusual goes to `gradients`.
"""

import functools
from typing import Any, NamedTuple

import torch

from insum import _core, _recipes
from insum._sparse import Follower, SparseTensor
from insum._torch import gradients
from insum._torch.operands import Part, Spec

_TENSORS = torch.Tensor, torch.nn.Parameter
_PLAIN = float, int, tuple, type(None)
_get_hooks = torch._C._autograd._top_saved_tensors_default_hooks
_keeps_graph = torch._C._autograd._get_current_graph_task_keep_graph


class _Kind(NamedTuple):
    """What `call` notes of an operand, as a bare tuple."""

    name: str
    modes: int
    tracked: bool | None
    """None if autograd has no tensor to follow for it."""


class _Passes(NamedTuple):
    recipe: str
    forward: _core.Statement | None
    """None unless it keeps sums, and the backward pass reads the results too."""
    backward: _core.Statement
    followed: tuple[str, ...]
    """The names of the tensors that autograd is given."""
    dense: tuple[tuple[str, int], ...]
    """Those that are operands themselves, each with its position."""
    wanted: tuple[int, ...]
    unread: bool
    """Whether the one wanted tensor need not be saved, unless values are complex."""
    added: tuple[str, ...]
    """What the backward pass calls the results, their gradients, and its outputs."""


@functools.lru_cache(1024)
def _prepare(recipe: str, *noted: Any) -> _Passes | None:
    built, kinds = _recipes.build(recipe), [_Kind(*each) for each in noted]
    sparse = tuple((each.name, each.modes) for each in kinds if each.modes)
    followed = [each for each in kinds if each.tracked is not None]
    wanted = tuple(each.name for each in followed if each.tracked)
    if (
        not wanted
        or {*(each.name for each in kinds), *built.outputs} != {*built.names}
        or any(each.name in built.outputs for each in followed)
        or (built.polynomial and any(x.is_extreme() for x in built.outputs.values()))
    ):
        return None
    is_shaped = len(built.outputs) == 1 and len(kinds) == len(built.names)
    if (
        sparse
        and (built.result == "sparse" or not is_shaped)
        and _recipes.classify_result(recipe, sparse) != "dense"
    ):
        return None

    def derive(role: str) -> _recipes.Built:
        return _recipes.build(_recipes.differentiate(recipe, wanted, role)[0])

    backward = derive("" if built.polynomial else "backward")
    return _Passes(
        recipe,
        None if built.polynomial else derive("forward").statement,
        backward.statement,
        tuple(each.name for each in followed),
        tuple((each.name, at) for at, each in enumerate(followed) if not each.modes),
        tuple(at for at, each in enumerate(followed) if each.tracked),
        built.polynomial
        and len(wanted) == 1 == built.uses[wanted[0]]
        and len(sparse) < 2,
        backward.names[len(built.names) :],
    )


def call(
    recipe: str, statement: _core.Statement, tensors: dict[str, Any], dtype: int = -1
) -> Any:
    """Runs and records a statement, or gives None if this call is not a usual one."""
    kinds: list[Any] = []
    followed: list[torch.Tensor] = []
    rest: dict[str, Any] = {}
    shapes: dict[str, Any] = {}
    for name, each in tensors.items():
        kind = type(each)
        if kind in _TENSORS and each.layout is torch.strided:
            followed.append(each)
            kinds.append((name, 0, each.requires_grad))
        elif kind is SparseTensor:
            rest[name] = each
            kinds.append((name, len(each._modes), None))
        elif kind is Follower:
            pattern, values = each._pattern, each._read()
            rest[name] = _core.Sparse(pattern, values.detach())
            followed.append(values)
            kinds.append((name, len(pattern._modes), values.requires_grad))
        elif kind is Part:
            rest[name] = each.tensor
            followed += [] if each.source is None else [each.source]
            kinds.append((name, each.modes, each.source is not None or None))
        elif kind not in _PLAIN:
            return None
        elif each is not None:
            (shapes if kind is tuple else rest)[name] = each
            kinds.append((name, 0, None))
    passes = _prepare(recipe, *kinds)
    # Checkpointing could not free what is kept.
    if passes is None or _get_hooks(False):
        return None
    return _apply((passes, statement, tensors | rest, rest, shapes, dtype), *followed)


class _Call(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: Any, *tensors: torch.Tensor) -> Any:
        passes, statement, operands, rest, shapes, dtype = state
        sums = passes.forward and _core.Kept()
        made = (passes.forward or statement)._run(operands, True, dtype, sums)
        ctx.state = passes, rest, shapes, dtype, sums
        if sums:
            results = made if type(made) is tuple else (made,)
            # Autograd would refuse a result that has been changed in place, where the
            # gradients can do without it. An empty alias tells whether it has.
            ctx.witnesses = [each.detach() for each in results]
            for witness in ctx.witnesses:
                witness.data = _get_nothing(witness.dtype)
            ctx.save_for_backward(*tensors, *[each.data for each in results])
        elif passes.unread and not made.is_complex():
            unread = tensors[passes.wanted[0]]
            ctx.unread = Spec(unread.shape, unread.dtype, unread.device)
            saved: list[Any] = list(tensors)
            saved[passes.wanted[0]] = None
            ctx.save_for_backward(*saved)
        else:
            ctx.save_for_backward(*tensors)
        return made

    @staticmethod
    def backward(ctx: Any, *seeds: torch.Tensor) -> Any:
        saved, state = ctx.saved_tensors, ctx.state
        passes, rest, _, _, sums = state
        # Autograd frees only the tensors that it saved, not a sparse one's packings.
        if not _keeps_graph():
            del ctx.state
        count = len(passes.followed)
        likes = [ctx.unread if saved[at] is None else saved[at] for at in passes.wanted]
        is_changed = bool(sums) and any(each._version for each in ctx.witnesses)
        if is_changed or torch.is_grad_enabled():
            found = _recompute(state, saved, seeds, likes, is_changed)
        else:
            found = [seeds[0].new_empty(x.shape, dtype=x.dtype) for x in likes]
            added = (*saved[count:], *seeds, *found)
            operands = dict(zip(passes.added, added, strict=True), **rest)
            for name, at in passes.dense:
                if saved[at] is not None:
                    operands[name] = saved[at]
            passes.backward._run(operands, True, -1, sums)
        all_of_them: list[torch.Tensor | None] = [None] * (1 + count)
        for at, like, each in zip(passes.wanted, likes, found, strict=True):
            # A scalar on the host may be a factor on a GPU.
            all_of_them[at + 1] = each if each.dim() else each.to(like.device)
        return tuple(all_of_them)


# What Function adds to this serves only the function transforms.
_apply = super(torch.autograd.Function, _Call).apply


@functools.cache
def _get_nothing(dtype: torch.dtype) -> torch.Tensor:
    with torch.inference_mode(False):
        return torch.empty(0, dtype=dtype, device="cpu")


def _recompute(
    state: Any, saved: Any, seeds: Any, likes: list[Any], is_changed: bool
) -> list[torch.Tensor]:
    passes, rest, shapes, dtype, _ = state
    built, followed = _recipes.build(passes.recipe), passes.followed
    operands = dict.fromkeys(built.names) | shapes
    operands |= zip(followed, saved, strict=False)
    for name, each in rest.items():
        is_sparse = isinstance(each, _core.Sparse)
        operands[name] = Part.of(each, operands[name]) if is_sparse else each
    results = saved[len(followed) :] or [None] * len(seeds)
    if is_changed and any(each.is_extreme() for each in built.outputs.values()):
        with torch.no_grad():
            results = gradients.apply(
                passes.recipe, operands, seeds[0].dtype if dtype >= 0 else None
            )
    specs = {
        followed[at]: Spec(like.shape, like.dtype, like.device)
        for at, like in zip(passes.wanted, likes, strict=True)
    }
    call = gradients.Call(passes.recipe, operands)
    found = gradients.differentiate(call, results, seeds, specs)
    return [found[name] for name in specs]
