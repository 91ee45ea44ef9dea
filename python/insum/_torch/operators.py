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
            operands[name] = _core.Sparse(operands[name], next_tensor().detach())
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


@torch.library.custom_op("insum::einsum", mutates_args=(), tags=_TAGS)
def _einsum(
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
    built = recipes.build(recipe)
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
        results = run(recipe, operands, specs[0].dtype if len(specs) == 1 else None)
        return [torch.as_tensor(each, device=device) for each in results]


def _find_shape(built: recipes.Built, name: str, operands: dict[str, Any]) -> list[int]:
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
    built = recipes.build(recipe)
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
    return tuple(_einsum(recipe, kinds, tensors, keys, *_flatten_specs(specs)))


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
    with torch.no_grad():
        operands = _unflatten(recipes.build(recipe).names, kinds, tensors, keys)
        specs = _list_specs(lengths, ranks, dtypes, device)
        return run_gradients(recipe, operands, specs)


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
    return [each.allocate() for each in _list_specs(lengths, ranks, dtypes, device)]


_einsum.register_fake(_describe_results)
_gradients.register_fake(_describe_results)


def trace_gradients(
    recipe: str, operands: dict[str, Any], specs: list[Spec]
) -> list[torch.Tensor]:
    """As `run_gradients`, as one operator of a graph."""
    gradients: list[torch.Tensor] = _gradients(
        recipe,
        *_flatten(recipes.build(recipe).names, operands),
        *_flatten_specs(specs),
    )
    return gradients
