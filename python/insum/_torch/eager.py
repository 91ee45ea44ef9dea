"""Makes a caller's operands into tensors, parts and numbers, as autocast has them."""

import numbers
from typing import Any

import numpy as np
import torch

from insum import _convert, _core, _libraries
from insum._errors import Error, describe_bad_names, describe_type
from insum._libraries.torch import LIBRARY, is_jit_tracing
from insum._sparse import Follower, SparseTensor, sparse
from insum._torch import recipes
from insum._torch.gradients import apply
from insum._torch.operands import (
    Part,
    describe_constants,
    get_dtype,
    get_shape,
    get_tensor,
    is_recorded,
    run,
)
from insum._torch.recipes import Combiner
from insum._tracing import TracedSparse, is_exporting


def _describe(tensor: SparseTensor) -> Part:
    source = None
    if isinstance(tensor, Follower):
        source = tensor._read()
        tensor = SparseTensor(tensor._pattern, source.detach())
    return Part(
        "whole",
        tensor,
        tensor.shape,
        len(tensor._modes),
        tensor.entries,
        tensor._dtype,
        tensor._home,
        source if _convert.is_tracked(source) else None,
    )


def _convert_input(name: str, value: Any) -> Any:
    if isinstance(value, torch.Tensor) and value.layout == torch.strided:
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
            return torch.from_numpy(np.array(library.view(name, value), order="C"))
        return torch.utils.dlpack.from_dlpack(value).clone()
    except (BufferError, RuntimeError, TypeError) as error:
        raise Error(f"{name} cannot be made a PyTorch tensor: {error}") from error


def _autocast(built: recipes.Built, operands: dict[str, Any]) -> torch.dtype | None:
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
        or built.combiner in (Combiner.max, Combiner.min)
        or any(get_dtype(each) == torch.float64 for each in tensors.values())
        or any(get_dtype(each).is_complex for each in known.values())
    ):
        return None
    narrow = torch.get_autocast_dtype(device)
    for name in dense:
        operands[name] = operands[name].to(narrow)
    others = {get_dtype(tensors[name]) for name in tensors.keys() - built.contracted}
    widens = any(each.is_floating_point and each != narrow for each in others)
    return torch.float32 if widens else narrow


def cast_and_apply(
    recipe: str,
    output: Any,
    operands: dict[str, Any],
    traced: bool,
    statement: _core.Statement | None = None,
) -> Any:
    """`apply` under autocast. Sparse values keep their type, and with it their packing.

    In a trace, a sparse result is given as its values.
    """
    built = recipes.build(recipe)
    dtype = _autocast(built, operands) if torch._C._is_any_autocast_enabled() else None
    dtype = None if built.out_dtype else dtype
    if output is None or (built.result == "sparse" and isinstance(output, tuple)):
        sparse = {
            name: each.modes
            for name, each in operands.items()
            if isinstance(each, Part)
        }
        kind = "dense"
        if sparse and (traced or is_recorded(*operands.values())):
            kind = recipes.classify_result(recipe, tuple(sparse.items()))
        if kind == "new":
            raise Error(
                "a sparse result has a gradient only if it has the pattern of the one "
                "sparse operand, which each product has once; detach the factors, or "
                'compile with result="dense"'
            )
        if kind == "shared":
            values = apply(recipes.take_values(recipe), output, operands, dtype, traced)
            pattern = operands[next(iter(sparse))].tensor
            return values if traced else pattern.with_values(values)
    return apply(recipe, output, operands, dtype, traced, statement)


def _is_making_fx() -> bool:
    return torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.PROXY) is not None


def _involves_torch(value: Any) -> bool:
    if isinstance(value, SparseTensor):
        return value._library is LIBRARY
    return isinstance(value, torch.Tensor | TracedSparse)


def call(recipe: str, tensors: dict[str, Any], statement: _core.Statement) -> Any:
    """Runs a statement on what a caller passed."""
    built = recipes.build(recipe)
    names = built.names
    if {*tensors, names[0]} != {*names}:
        raise Error(describe_bad_names(names, tensors, built.constants.contents))
    output = tensors.get(names[0])
    inputs = {name: tensors[name] for name in names[1:]}
    if not any(map(_involves_torch, tensors.values())):
        return run(recipe, output, inputs, None, statement)
    if is_exporting():
        raise Error(
            "torch.export cannot hold a sparse result with a new pattern, a trained "
            "sparse tensor of PyTorch, or an output of another library"
        )
    if (
        is_jit_tracing()
        or torch._C._are_functorch_transforms_active()
        or (torch._C._len_torch_dispatch_stack() and _is_making_fx())
    ):
        raise Error(
            "of PyTorch's tracers and transforms, only torch.export, torch.compile "
            "and autograd can follow a statement"
        )

    operands = {name: _convert_input(name, value) for name, value in inputs.items()}
    if isinstance(output, torch.Tensor):
        if any(
            _convert.is_tracked(each) and each.is_leaf
            for each in (output, output._base)
            if each is not None
        ):
            raise Error(
                f"the output {names[0]} is a leaf that requires a gradient, "
                "so it cannot be updated in place"
            )
    elif not isinstance(output, tuple | None):
        for name, operand in operands.items():
            if _convert.is_tracked(get_tensor(operand)):
                raise Error(
                    f"{name} requires a gradient, so the output {names[0]} must be a PyTorch tensor"
                )
    return cast_and_apply(recipe, output, operands, False, statement)
