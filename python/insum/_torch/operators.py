"""A statement, or its gradients, as one operator of a graph."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from insum import _core, _recipes
from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._torch import handles
from insum._torch.gradients import Tracer
from insum._torch.operands import (
    Part,
    Spec,
    describe_constants,
    get_dtype,
    get_shape,
    predict,
    run,
    run_gradients,
)

_SCHEMA = (
    "(str recipe, str kinds, Tensor[] tensors, SymInt[] keys, SymInt[] lengths, "
    "SymInt[] ranks, SymInt[] dtypes, Device device) -> Tensor[]"
)


def _flatten(
    names: Sequence[str], operands: dict[str, Any]
) -> tuple[str, list[torch.Tensor], list[int]]:
    """A word for each name, which takes the next tensor, the next key, or both.

    In place of a key of 0, the next tensor is a handle.
    """
    kinds: list[str] = []
    tensors, keys = [], []
    for operand in map(operands.get, names):
        if isinstance(operand, Part):
            kinds.append(operand.kind)
            held = isinstance(operand.tensor, torch.Tensor)
            keys.append(0 if held else operand.tensor)
            tensors += [operand.tensor] if held else []
            tensors += [operand.source] if operand.kind == "replaced" else []
        elif isinstance(operand, tuple | None):
            kinds.append("absent")
        else:
            kinds.append("tensor")
            tensors.append(
                operand
                if isinstance(operand, torch.Tensor)
                else torch.full((), operand, dtype=get_dtype(operand))
            )
    return " ".join(kinds), tensors, keys


def _unflatten(
    names: Sequence[str],
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
) -> dict[str, Any]:
    next_tensor, next_key = iter(tensors).__next__, iter(keys).__next__
    operands: dict[str, Any] = {}
    for name, kind in zip(names, kinds.split(), strict=True):
        if kind == "tensor":
            operands[name] = next_tensor()
        elif kind != "absent":
            operands[name] = handles.find(next_key() or next_tensor())
        if kind == "replaced":
            operands[name] = _core.Sparse(operands[name], next_tensor().detach(), True)
    return operands


def _list_specs(lengths: Any, ranks: Any, dtypes: Any, device: Any) -> list[Spec]:
    remaining = iter(lengths)
    return [
        Spec(tuple(itertools.islice(remaining, rank)), LIBRARY.dtypes[code], device)
        for rank, code in zip(ranks, dtypes, strict=True)
    ]


def _flatten_specs(specs: list[Spec]) -> tuple[Any, ...]:
    return (
        [length for each in specs for length in each.shape],
        [len(each.shape) for each in specs],
        [LIBRARY.dtypes.index(each.dtype) for each in specs],
        specs[0].device,
    )


class _Direct(NamedTuple):
    """What is the same in every call whose operands are dense and outputs new."""

    statement: _core.Statement
    inputs: tuple[str, ...]
    outputs: tuple[tuple[str, slice], ...]
    """Each with its share of the lengths."""


@functools.lru_cache(1024)
def _find_direct(
    recipe: str, kinds: str, are_gradients: bool, is_deterministic: bool, *ranks: int
) -> _Direct | None:
    built = _recipes.build(
        _recipes.make_deterministic(recipe) if is_deterministic else recipe
    )
    given = dict(zip(built.names, kinds.split(), strict=True))
    outputs = built.names[-len(ranks) :] if are_gradients else [*built.outputs]
    if {*given.values()} - {"tensor", "absent"} or "tensor" in map(given.get, outputs):
        return None
    ends = itertools.pairwise([0, *itertools.accumulate(ranks)])
    return _Direct(
        built.statement,
        tuple(name for name, kind in given.items() if kind == "tensor"),
        tuple(zip(outputs, itertools.starmap(slice, ends), strict=True)),
    )


_is_deterministic = torch._C._get_deterministic_algorithms


def _run_einsum(
    recipe: str,
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
    lengths: Sequence[int],
    ranks: Sequence[int],
    dtypes: Sequence[int],
    device: torch.device,
) -> list[torch.Tensor]:
    """Each result has the next `rank` of the lengths. What is kept comes last."""
    kept, *held = handles.make_kept() if recipe.endswith(":forward") else (None,)
    direct = _find_direct(recipe, kinds, False, _is_deterministic(), *ranks)
    # In grad mode, an operand that requires a gradient could be refused.
    if direct and len(ranks) == 1 and not torch.is_grad_enabled():
        operands: dict[str, Any] = dict(zip(direct.inputs, tensors, strict=True))
        operands[direct.outputs[0][0]] = tuple(lengths)
        result = direct.statement._run(operands, True, dtypes[0], kept)
        return [torch.as_tensor(result, device=device), *held]
    built = _recipes.build(recipe)
    specs = _list_specs(lengths, ranks, dtypes, device)
    with torch.no_grad():
        operands = _unflatten(built.names, kinds, tensors, keys)
        for name, (shape, _, _) in zip(built.outputs, specs, strict=True):
            if name in operands:
                output = operands[name].clone(memory_format=torch.contiguous_format)
            elif built.result == "values":
                (sparse,) = (
                    v for v in operands.values() if isinstance(v, _core.Sparse)
                )
                whole, modes, *_ = sparse._describe()
                output = *whole[:modes], *shape[1:]
            else:
                output = shape
            operands[name] = output
        dtype = specs[0].dtype if len(specs) == 1 else None
        results = run(recipe, operands, dtype, kept=kept)
        return [torch.as_tensor(each, device=device) for each in results] + held


def can_capture(recipe: str, tensors: Sequence[torch.Tensor]) -> bool:
    """Whether this trace is for CUDA graphs, and one can hold the statement."""
    # The length of a temporary that is scattered to may have to be read from the GPU.
    *early, _ = re.split(r"[;\n]", _recipes.get_text(recipe).strip("; \n"))
    return (
        handles.wants_cuda_graphs()
        and all(each.is_cuda for each in tensors)
        and not any(each.partition("=")[0].count("[") > 1 for each in early)
    )


def _find_shape(
    built: _recipes.Built, name: str, operands: dict[str, Any]
) -> list[int]:
    output, axes = operands[name], built.outputs[name].axes
    if output is not None:
        shape = list(getattr(output, "shape", output))
    elif all(source for source, _ in axes):
        known = describe_constants(built) | operands
        shape = [get_shape(known[str(source)])[axis] for source, axis in axes]
    else:
        raise Error(f"the output {name} or its shape must be given")
    part = next((each for each in operands.values() if isinstance(each, Part)), None)
    if built.result == "values" and part:
        shape[: part.modes] = [part.entries]
    return shape


def trace(
    recipe: str, operands: dict[str, Any], dtype: torch.dtype | None
) -> tuple[torch.Tensor, ...]:
    """As `run`, as one operator of a graph. A given output is not changed."""
    built = _recipes.build(recipe)
    kinds, tensors, keys = _flatten(built.names, operands)
    devices = [each.device for each in tensors] + [
        LIBRARY.device(each.device)
        for each in operands.values()
        if isinstance(each, Part)
    ]
    device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
    specs = [
        Spec(
            _find_shape(built, name, operands),
            getattr(operands[name], "dtype", dtype or predicted),
            device,
        )
        for name, predicted in zip(built.outputs, predict(built, operands), strict=True)
    ]
    operator = _EINSUM[can_capture(recipe, tensors)]
    return tuple(operator(recipe, kinds, tensors, keys, *_flatten_specs(specs)))


def _run_gradients(
    recipe: str,
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
    lengths: Sequence[int],
    ranks: Sequence[int],
    dtypes: Sequence[int],
    device: torch.device,
) -> list[torch.Tensor]:
    is_backward = recipe.endswith(":backward")
    kept = handles.find_kept(tensors[-1]) if is_backward else None
    direct = _find_direct(recipe, kinds, True, _is_deterministic(), *ranks)
    if direct and (kept or not is_backward) and not torch.is_grad_enabled():
        made = {
            name: torch.empty(lengths[own], dtype=LIBRARY.dtypes[code], device=device)
            for (name, own), code in zip(direct.outputs, dtypes, strict=True)
        }
        operands = dict(zip(direct.inputs, tensors, strict=False), **made)
        direct.statement._run(operands, True, -1, kept)
        return [*made.values()]
    with torch.no_grad():
        operands = _unflatten(_recipes.build(recipe).names, kinds, tensors, keys)
        specs = _list_specs(lengths, ranks, dtypes, device)
        if is_backward and not kept:
            return run_gradients(*_recipes.drop_kept(recipe, operands), specs)
        return run_gradients(recipe, operands, specs, kept)


def _describe_results(
    recipe: str,
    kinds: str,
    tensors: Any,
    keys: Any,
    lengths: Any,
    ranks: Any,
    dtypes: Any,
    device: Any,
) -> list[torch.Tensor]:
    results = [each.allocate() for each in _list_specs(lengths, ranks, dtypes, device)]
    return results + [handles.describe_handle()] * recipe.endswith(":forward")


_in_graphs: collections.deque[Any] = collections.deque(maxlen=256)
"""In place of handles: a backward pass is captured soon after its forward pass."""


def _define(name: str, function: Callable[..., Any]) -> tuple[Any, Any]:
    """The usual operator, and one that Inductor may capture."""

    def run_for_graph(
        recipe: str, kinds: str, tensors: Any, keys: Any, *rest: Any
    ) -> Any:
        for tensor in map(handles.find, keys):
            tensor._use_own_memory()
            if name == "einsum" and all(each is not tensor for each in _in_graphs):
                _in_graphs.append(tensor)
        return function(recipe, kinds, tensors, keys, *rest)

    return (
        handles.define(name + _SCHEMA, function, _describe_results),
        handles.define(
            f"captured_{name}{_SCHEMA}",
            run_for_graph,
            _describe_results,
            capturable=True,
        ),
    )


_EINSUM = _define("einsum", _run_einsum)
_GRADIENTS = _define("gradients", _run_gradients)


def trace_gradients(
    recipe: str, operands: dict[str, Any], specs: list[Spec], *kept: torch.Tensor
) -> list[torch.Tensor]:
    """As `run_gradients`, as one operator of a graph."""
    kinds, tensors, keys = _flatten(_recipes.build(recipe).names, operands)
    tensors += kept
    gradients: list[torch.Tensor] = _GRADIENTS[can_capture(recipe, tensors)](
        recipe, kinds, tensors, keys, *_flatten_specs(specs)
    )
    return gradients


TRACER = Tracer(trace, trace_gradients)
