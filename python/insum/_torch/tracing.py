"""Calls under torch.compile and torch.export.

torch.compile reads this module's code, so it only sorts the operands. The rest of
the package sees tensors, numbers and plain constants.
"""

from typing import Any

import torch

from insum import _constants, _convert, _recipes, _subscripts
from insum._errors import Error, describe_bad_names
from insum._options import spell_pairs
from insum._sparse import Follower, SparseTensor
from insum._torch import eager, gradients, handles, operators
from insum._torch.operands import Part, is_recorded
from insum._tracing import TracedSparse


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def look_up(text: str, shapes: Any, options: Any) -> tuple[str, tuple[str, ...]]:
    """The recipe and the tensors of what `einsum` would run."""
    text = text if shapes is None else _subscripts.rewrite(text, shapes)
    recipe = _recipes.make(text, spell_pairs(options))
    return recipe, _recipes.build(recipe).names


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _get_names(recipe: str) -> tuple[tuple[str, ...], int]:
    built = _recipes.build(recipe)
    return built.names, len(built.outputs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _classify_result(recipe: str, shaped: bool, sparse: Any) -> str:
    if shaped and _recipes.build(recipe).result != "sparse":
        return "dense"
    return _recipes.classify_result(recipe, tuple(sparse))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(recipe: str, tensors: dict[str, Any]) -> Any:
    return eager.convert_and_call(recipe, tensors, _recipes.build(recipe).statement)


def _widen(tensor: torch.Tensor) -> Any:
    """A graph cannot look for a u64 that overflows, so that type is refused later."""
    return tensor if tensor.dtype == torch.uint64 else _convert.as_values(tensor)


def _is_on_gpu(operand: Any) -> bool:
    if isinstance(operand, Part):
        return operand.device >= 0 if operand.source is None else operand.source.is_cuda
    return isinstance(operand, torch.Tensor) and operand.is_cuda


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply_traced(recipe: str, outputs: list[Any], inputs: list[Any]) -> Any:
    """The tracer after this one, which works on stand-in tensors, goes inside."""
    names = _recipes.build(recipe).names
    inputs = [Part(*value) if isinstance(value, tuple) else value for value in inputs]
    inputs = [_widen(x) if isinstance(x, torch.Tensor) else x for x in inputs]
    operands = dict(zip(names, outputs + inputs, strict=True))
    exports = torch.compiler.is_exporting()
    recorded = is_recorded(*operands.values())
    given = [each for each in outputs if isinstance(each, torch.Tensor)] + inputs
    captured = operators.can_capture(recipe, []) and all(map(_is_on_gpu, given))
    for name, part in operands.items():
        if not isinstance(part, Part):
            continue
        if part.source is not None:
            source = handles.find_stand_in(part.source) if exports else part.source
            part = part._replace(source=_convert.as_values(source))
        if exports:
            part = part._replace(tensor=handles.carry(part.tensor, part.source is None))
        elif recorded and not captured:
            part = part._replace(tensor=handles.hold(part.tensor))
        operands[name] = part
    if exports:
        recipe = _constants.spell_out(recipe)
    return eager.cast_and_apply(recipe, operands, operators.TRACER)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def apply_to_entries(
    recipe: str, name: str, coords: Any, values: Any, shape: Any, tensors: Any
) -> Any:
    """Traces a statement whose one sparse operand has coordinates that the graph takes."""
    handle = handles.restore(coords, shape, (), None)
    part = Part("replaced", handle, shape, len(shape), values.shape[0], 0, -1, values)
    given = {name: part, **tensors}
    operands = {each: given.get(each) for each in _recipes.build(recipe).names}
    return gradients.apply(recipe, operands, None, operators.TRACER)[0]


def call(recipe: str, tensors: dict[str, Any]) -> Any:
    """Traces the statement with this recipe."""
    results = _trace(recipe, tensors)
    return results if len(results) > 1 else results[0]


def _trace(recipe: str, tensors: dict[str, Any]) -> Any:
    names, count = _get_names(recipe)
    if {*tensors, *names[:count]} != {*names}:
        raise Error(describe_bad_names(names, count, tensors))
    inputs: list[Any] = []
    sparse: tuple[tuple[str, int], ...] = ()
    for name in names[count:]:
        value = tensors[name]
        # A graph cannot hold a sparse tensor of PyTorch.
        if isinstance(value, Follower) and value._indices:
            return _call_outside(recipe, tensors)
        if isinstance(value, (TracedSparse, SparseTensor)):
            pattern = value._pattern
            sparse += ((name, len(pattern._modes)),)
            sizes = pattern._key, value.shape, len(pattern._modes), value.entries
            if isinstance(value, (TracedSparse, Follower)):
                value = "replaced", *sizes, 0, -1, value._read()
            else:
                value = "whole", *sizes, value._dtype, value._home, None
        elif not isinstance(value, (int, float, complex, torch.SymInt, torch.SymFloat)):
            value = torch.as_tensor(value)
        inputs.append(value)
    outputs = [tensors.get(name) for name in names[:count]]
    kind = "dense"
    if sparse and not all(isinstance(each, torch.Tensor) for each in outputs):
        shaped = all(each is not None for each in outputs)
        kind = _classify_result(recipe, shaped, sparse)
    # Nor can it hold a pattern that it has made, or write to another library's array.
    if kind == "new" or not all(
        each is None or isinstance(each, (torch.Tensor, tuple)) for each in outputs
    ):
        return _call_outside(recipe, tensors)
    results = _apply_traced(recipe, outputs, inputs)
    if kind == "shared":
        return (TracedSparse(tensors[sparse[0][0]]._pattern, results[0]),)
    return tuple(
        output.copy_(result) if isinstance(output, torch.Tensor) else result
        for output, result in zip(outputs, results, strict=True)
    )
