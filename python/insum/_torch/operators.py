"""A statement, or its gradients, as one operator of a graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch

from insum import _core
from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._torch import handles, recipes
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

# Plans and packed values outlive a call, which Inductor's graph pools forbid.
_TAGS = (torch.Tag.cudagraph_unsafe,)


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
        elif operand is None:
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
            operands[name] = _core.Sparse(operands[name], next_tensor().detach())
    return operands


@torch.library.custom_op("insum::einsum", mutates_args=(), tags=_TAGS)
def _einsum(
    recipe: str,
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
    start: torch.Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    built = recipes.build(recipe)
    with torch.no_grad():
        operands = _unflatten(built.names[1:], kinds, tensors, keys)
        output: Any = tuple(shape)
        if start is not None:
            output = start.clone(memory_format=torch.contiguous_format)
        elif built.result == "values":
            (sparse,) = (v for v in operands.values() if isinstance(v, _core.Sparse))
            whole, modes, *_ = sparse._describe()
            output = *whole[:modes], *shape[1:]
        return torch.as_tensor(run(recipe, output, operands, dtype), device=device)


@_einsum.register_fake
def _describe_result(
    recipe: str,
    kinds: str,
    tensors: Any,
    keys: Any,
    start: Any,
    shape: Any,
    dtype: Any,
    device: Any,
) -> torch.Tensor:
    return torch.empty(shape, dtype=dtype, device=device)


def trace(
    recipe: str, output: Any, operands: dict[str, Any], dtype: torch.dtype | None
) -> Any:
    """As `run`, as one operator of a graph. A given output is not changed."""
    built = recipes.build(recipe)
    kinds, tensors, keys = _flatten(built.names[1:], operands)
    parts = [each for each in operands.values() if isinstance(each, Part)]
    start = output if isinstance(output, torch.Tensor) else None
    if output is not None:
        shape = list(getattr(output, "shape", output))
    elif all(name for name, _ in built.axes):
        known = describe_constants(built) | operands
        shape = [get_shape(known[str(name)])[axis] for name, axis in built.axes]
    else:
        raise Error(f"the output {built.names[0]} or its shape must be given")
    if built.result == "values" and parts:
        shape[: parts[0].modes] = [parts[0].entries]
    devices = [each.device for each in [start, *tensors] if each is not None]
    devices += [LIBRARY.device(each.device) for each in parts]
    device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
    dtype = start.dtype if start is not None else dtype or predict(built, operands)
    return _einsum(recipe, kinds, tensors, keys, start, shape, dtype, device)


def _list_specs(lengths: Any, ranks: Any, dtypes: Any, device: Any) -> list[Spec]:
    remaining = iter(lengths)
    return [
        Spec(tuple(itertools.islice(remaining, rank)), LIBRARY.dtypes[code], device)
        for rank, code in zip(ranks, dtypes, strict=True)
    ]


@torch.library.custom_op("insum::gradients", mutates_args=(), tags=_TAGS)
def _gradients(
    recipe: str,
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
    lengths: Sequence[int],
    ranks: Sequence[int],
    dtypes: Sequence[int],
    device: torch.device,
) -> list[torch.Tensor]:
    """Each result has the next `rank` of the lengths."""
    with torch.no_grad():
        operands = _unflatten(recipes.build(recipe).names, kinds, tensors, keys)
        specs = _list_specs(lengths, ranks, dtypes, device)
        return run_gradients(recipe, operands, specs)


@_gradients.register_fake
def _describe_gradients(
    recipe: str,
    kinds: str,
    tensors: Any,
    keys: Any,
    lengths: Any,
    ranks: Any,
    dtypes: Any,
    device: Any,
) -> list[torch.Tensor]:
    return [each.allocate() for each in _list_specs(lengths, ranks, dtypes, device)]


def trace_gradients(
    recipe: str, operands: dict[str, Any], specs: list[Spec]
) -> list[torch.Tensor]:
    """As `run_gradients`, as one operator of a graph."""
    gradients: list[torch.Tensor] = _gradients(
        recipe,
        *_flatten(recipes.build(recipe).names, operands),
        [length for each in specs for length in each.shape],
        [len(each.shape) for each in specs],
        [LIBRARY.dtypes.index(each.dtype) for each in specs],
        specs[0].device,
    )
    return gradients
