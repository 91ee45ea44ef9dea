"""Makes a caller's operands into tensors, parts and numbers, as autocast has them."""

import numbers
from typing import Any

import numpy as np
import torch

from insum import _convert, _core, _foreign, _libraries, _recipes
from insum._errors import Error, describe_bad_names, describe_type
from insum._libraries.torch import LIBRARY, is_jit_tracing
from insum._sparse import Follower, SparseTensor, sparse
from insum._torch import prepared, transforms
from insum._torch.gradients import Tracer, apply
from insum._torch.operands import (
    Part,
    describe_constants,
    get_dtype,
    get_shape,
    get_tensor,
    is_recorded,
    run,
)
from insum._tracing import TracedSparse, get_caller, is_exporting

_MODES = *LIBRARY.modes, transforms.is_active


def _describe(tensor: SparseTensor) -> Part:
    source = None
    if isinstance(tensor, Follower):
        source = tensor._read()
        tensor = SparseTensor(tensor._pattern, source.detach())
    return Part.of(tensor, source if _convert.is_tracked(source) else None)


def _convert_input(name: str, value: Any, is_factor: bool) -> Any:
    if _foreign.is_edge_index(value):
        value = sparse(value) if is_factor else value.as_tensor()
    if _libraries.is_instance(value, "torch_geometric", "Index"):
        value = value.as_tensor()
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
        return _convert.as_values(value, name=name)
    if transforms.is_active() and isinstance(value, Follower):
        return value
    if isinstance(value, TracedSparse):
        value = value._make_real()
    if isinstance(value, SparseTensor) or _convert.is_sparse(value):
        return _describe(sparse(value))
    if isinstance(value, np.integer):
        value = _convert.as_values(value, name=name)
    elif isinstance(value, numbers.Real | complex) and not isinstance(
        value, np.generic
    ):
        return value
    library = _libraries.find(value)
    if library is None:
        raise Error(
            f"{name} must be an array, a sparse tensor or a number, not {describe_type(value)}"
        )
    # A copy, since autograd would not notice a later change to the original.
    try:
        if library is _libraries.NUMPY:
            view = library.view(name, _convert.as_values(value, name=name))
            return torch.from_numpy(np.array(view, order="C"))
        return torch.utils.dlpack.from_dlpack(value).clone()
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"{name} cannot be made a PyTorch tensor: {error}") from error


def _autocast(built: _recipes.Built, operands: dict[str, Any]) -> torch.dtype | None:
    """Narrows the dense factors of contractions, and gives the result's type.

    As in PyTorch, what is added to a contraction or multiplies it keeps its type.
    """
    known = describe_constants(built) | operands
    tensors = {name: known[name] for name in built.factors if get_shape(known[name])}
    dense = [
        name
        for name, each in tensors.items()
        if name in built.contracted
        and isinstance(each, torch.Tensor)
        and each.is_floating_point()
        and not each.is_meta
    ]
    if (
        not dense
        or not torch.is_autocast_enabled(device := tensors[dense[0]].device.type)
        or any(each.is_extreme() for each in built.outputs.values())
        or any(get_dtype(each) == torch.float64 for each in tensors.values())
        or any(get_dtype(known[name]).is_complex for name in built.factors)
    ):
        return None
    narrow = torch.get_autocast_dtype(device)
    for name in dense:
        operands[name] = operands[name].to(narrow)
    others = {get_dtype(tensors[name]) for name in tensors.keys() - built.contracted}
    widens = any(each.is_floating_point and each != narrow for each in others)
    return torch.float32 if widens else narrow


def _find_autocast(built: _recipes.Built, operands: dict[str, Any]) -> Any:
    dtype = _autocast(built, operands) if torch._C._is_any_autocast_enabled() else None
    return None if built.out_dtype or len(built.outputs) > 1 else dtype


def cast_and_apply(
    recipe: str,
    operands: dict[str, Any],
    tracer: Tracer | None,
    statement: _core.Statement | None = None,
) -> tuple[Any, ...]:
    """`apply` under autocast. Sparse values keep their type, and with it their packing.

    In a trace, a sparse result is given as its values.
    """
    built = _recipes.build(recipe)
    dtype = _find_autocast(built, operands)
    output = operands[built.names[0]]
    if not tracer and not is_recorded(*operands.values()):
        return run(recipe, operands, dtype, statement)
    sparse = tuple(
        (name, each.modes) for name, each in operands.items() if type(each) is Part
    )
    kind = "dense"
    if sparse and (
        output is None
        or len(built.outputs) > 1
        or (built.result == "sparse" and isinstance(output, tuple))
    ):
        kind = _recipes.classify_result(recipe, sparse)
    if kind == "shared":
        (values,) = apply(_recipes.take_values(recipe), operands, dtype, tracer)
        return (
            values if tracer else operands[sparse[0][0]].tensor.with_values(values),
        )
    if not tracer:
        if torch.are_deterministic_algorithms_enabled():
            recipe, statement = _recipes.make_deterministic(recipe), None
        statement = statement or _recipes.build(recipe).statement
        code = LIBRARY.dtypes.index(dtype) if dtype else -1
        if (made := prepared.call(recipe, statement, operands, code)) is not None:
            return made if isinstance(made, tuple) else (made,)
    return apply(recipe, operands, dtype, tracer, statement)


def _is_making_fx() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _involves_torch(value: Any) -> bool:
    if isinstance(value, SparseTensor):
        return value._library is LIBRARY
    return isinstance(value, torch.Tensor | TracedSparse)


def _check_output(name: str, output: Any, inputs: dict[str, Any]) -> None:
    if isinstance(output, torch.Tensor):
        if any(
            _convert.is_tracked(each) and each.is_leaf
            for each in (output, output._base)
            if each is not None
        ):
            raise Error(
                f"the output {name} is a leaf that requires a gradient, "
                "so it cannot be updated in place"
            )
    elif not isinstance(output, tuple | None):
        for other, operand in inputs.items():
            if _convert.is_tracked(get_tensor(operand)):
                raise Error(
                    f"{other} requires a gradient, so the output {name} must be a PyTorch tensor"
                )


def convert_and_call(
    recipe: str, tensors: dict[str, Any], statement: _core.Statement
) -> tuple[Any, ...]:
    """Runs a statement on what a caller passed, and gives its outputs."""
    built = _recipes.build(recipe)
    names, count = built.names, len(built.outputs)
    if {*tensors, *built.outputs} != {*names}:
        raise Error(describe_bad_names(names, count, tensors, built.constants.contents))
    if not any(map(_involves_torch, tensors.values())):
        return run(recipe, tensors, None, statement)
    if is_exporting():
        raise Error(
            "torch.export cannot hold a sparse result with a new pattern, a trained "
            "sparse tensor of PyTorch, or an output of another library"
        )
    if is_jit_tracing() or (torch._C._len_torch_dispatch_stack() and _is_making_fx()):
        raise Error(
            "of PyTorch's tracers, only torch.export and torch.compile can follow a "
            "statement"
        )

    outputs = {name: tensors.get(name) for name in built.outputs}
    operands = outputs | {
        name: _convert_input(name, tensors[name], name in built.factors)
        for name in names[count:]
    }
    for name, output in outputs.items():
        _check_output(name, output, operands)
    if transforms.is_active():
        return transforms.apply(recipe, operands, _find_autocast(built, operands))
    return cast_and_apply(recipe, operands, None, statement)


def call(recipe: str, tensors: dict[str, Any], statement: _core.Statement) -> Any:
    """What a call of the statement returns."""
    # After a graph break, torch.compile may start to read here.
    if torch.compiler.is_dynamo_compiling():
        return get_caller()(call, recipe, tensors, statement)
    is_usual = torch.is_grad_enabled() and not any(is_on() for is_on in _MODES)
    if is_usual and (made := prepared.call(recipe, statement, tensors)) is not None:
        return made
    results = convert_and_call(recipe, tensors, statement)
    return results if len(results) > 1 else results[0]
