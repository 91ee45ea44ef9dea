"""Calls under torch.compile and torch.export.

torch.compile reads this module's code, so it only sorts the operands. The rest of
the package sees tensors, numbers and plain constants.
"""

from typing import Any

import torch

from insum import _constants, _convert, _subscripts
from insum._errors import Error, describe_bad_names
from insum._sparse import Follower, SparseTensor
from insum._torch import eager, handles, operators, recipes
from insum._torch.gradients import Tracer
from insum._torch.operands import Part, is_recorded
from insum._tracing import TracedSparse


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def look_up(text: str, shapes: Any) -> tuple[str, tuple[str, ...]]:
    """The recipe and the tensors of what `einsum` would run."""
    recipe = repr((text if shapes is None else _subscripts.rewrite(text, shapes), []))
    return recipe, recipes.build(recipe).names


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _get_names(recipe: str) -> tuple[tuple[str, ...], int]:
    built = recipes.build(recipe)
    return built.names, len(built.outputs)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _classify_result(recipe: str, shaped: bool, sparse: Any) -> str:
    if shaped and recipes.build(recipe).result != "sparse":
        return "dense"
    return recipes.classify_result(recipe, tuple(sparse))


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _call_outside(recipe: str, tensors: dict[str, Any]) -> Any:
    return eager.convert_and_call(recipe, tensors, recipes.build(recipe).statement)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _apply_traced(recipe: str, outputs: list[Any], inputs: list[Any]) -> Any:
    """The tracer after this one, which works on stand-in tensors, goes inside."""
    names = recipes.build(recipe).names
    inputs = [Part(*value) if isinstance(value, tuple) else value for value in inputs]
    operands = dict(zip(names, outputs + inputs, strict=True))
    exports = torch.compiler.is_exporting()
    recorded = is_recorded(*operands.values())
    for name, part in operands.items():
        if not isinstance(part, Part):
            continue
        if part.source is not None:
            source = handles.find_stand_in(part.source) if exports else part.source
            part = part._replace(source=_convert.as_values(source))
        if exports:
            part = part._replace(tensor=handles.carry(part.tensor, part.source is None))
        elif recorded:
            part = part._replace(tensor=handles.hold(part.tensor))
        operands[name] = part
    if exports:
        recipe = _constants.spell_out(recipe)
    tracer = Tracer(operators.trace, operators.trace_gradients)
    return eager.cast_and_apply(recipe, operands, tracer)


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
