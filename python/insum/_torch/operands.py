"""Sparse operands as autograd sees them, and the running of one statement."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch

from insum import _core
from insum._errors import Error, describe_bad_type
from insum._libraries import HOST
from insum._libraries.torch import LIBRARY
from insum._sparse import SparseTensor
from insum._torch import handles, recipes


class Part(NamedTuple):
    """A sparse tensor, or its coordinates or values as a dense operand."""

    kind: Literal["whole", "replaced", "coords", "values"]
    tensor: Any
    """A SparseTensor or, in a trace, its key or its handle."""
    shape: tuple[int, ...]
    modes: int
    entries: int
    dtype: int
    device: int
    source: torch.Tensor | None
    """What gradients flow to: the origin of its values, or if "replaced", new ones."""


def get_tensor(operand: Any) -> torch.Tensor | None:
    """The tensor that autograd follows for an operand."""
    if isinstance(operand, Part):
        return operand.source
    return operand if isinstance(operand, torch.Tensor) else None


def is_recorded(*operands: Any) -> bool:
    """Whether a gradient must flow to any of these."""
    return torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad
        for tensor in map(get_tensor, operands)
    )


def is_sparse(operand: Any) -> bool:
    """Whether an operand is a whole sparse tensor."""
    return isinstance(operand, Part) and operand.kind in ("whole", "replaced")


def get_shape(operand: Any) -> tuple[int, ...]:
    """The shape of any operand."""
    if isinstance(operand, Part) and operand.kind == "coords":
        return operand.modes, operand.entries
    if isinstance(operand, Part) and operand.kind == "values":
        return operand.entries, *operand.shape[operand.modes :]
    return tuple(getattr(operand, "shape", ()))


def get_dtype(operand: Any) -> torch.dtype:
    """The type of a factor."""
    if (tensor := get_tensor(operand)) is not None:
        return tensor.dtype
    if isinstance(operand, complex):
        return torch.complex128
    if isinstance(operand, torch.SymInt) or (
        isinstance(operand, int) and -(2**63) <= operand < 2**63
    ):
        return torch.int64
    dtype: torch.dtype = (
        LIBRARY.dtypes[operand.dtype] if isinstance(operand, Part) else torch.float64
    )
    return dtype


def describe_constants(built: recipes.Built) -> dict[str, Any]:
    """Stand-ins with the shape and the type of each constant."""
    return {
        name: torch.empty(shape, dtype=LIBRARY.dtypes[dtype], device="meta")
        for name, (shape, dtype, _) in built.constants.contents.items()
    }


def _resolve(kind: str, tensor: SparseTensor, device: int) -> Any:
    if kind == "whole":
        return tensor
    if kind == "values":
        return tensor._copy_values(LIBRARY, tensor._device)
    key = "torch coords", device
    if key not in tensor._shared:
        with torch.inference_mode(False):
            tensor._shared[key] = torch.tensor(
                tensor._get_coords(), device=LIBRARY.device(device)
            )
    return tensor._shared[key]


def run(
    recipe: str,
    output: Any,
    operands: dict[str, Any],
    dtype: torch.dtype | None,
    statement: _core.Statement | None = None,
) -> Any:
    """Runs a statement on real tensors, outside autograd."""
    if torch.are_deterministic_algorithms_enabled():
        recipe, statement = recipes.make_deterministic(recipe), None
    built = recipes.build(recipe)
    tensors = {
        name: _resolve(each.kind, each.tensor, each.device)
        if isinstance(each, Part)
        else each
        for name, each in operands.items()
    }
    tensors[built.names[0]] = output
    code = -1 if dtype is None else LIBRARY.dtypes.index(dtype)
    return (statement or built.statement)._run(tensors, True, code)


# Plans and packed values outlive a call, which Inductor's graph pools forbid.
@torch.library.custom_op(
    "insum::einsum", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _operator(
    recipe: str,
    kinds: str,
    tensors: Sequence[torch.Tensor],
    keys: Sequence[int],
    start: torch.Tensor | None,
    shape: Sequence[int],
    dtype: torch.dtype,
    device: torch.device,
) -> torch.Tensor:
    """`kinds` has a word for each input, which takes the next tensor, key or both.

    In place of a key of 0, the next tensor is a handle.
    """
    next_tensor, next_key = iter(tensors).__next__, iter(keys).__next__
    operands: dict[str, Any] = {}
    with torch.no_grad():
        for name, kind in zip(
            recipes.build(recipe).names[1:], kinds.split(), strict=True
        ):
            if kind == "tensor":
                operands[name] = next_tensor()
                continue
            sparse = handles.find(next_key() or next_tensor())
            if kind == "replaced":
                operands[name] = _core.Sparse(sparse, next_tensor().detach())
            else:
                place = HOST if device.type == "cpu" else device.index
                operands[name] = _resolve(kind, sparse, place)
        output = (
            tuple(shape)
            if start is None
            else start.clone(memory_format=torch.contiguous_format)
        )
        return torch.as_tensor(run(recipe, output, operands, dtype), device=device)


@_operator.register_fake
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


def predict(built: recipes.Built, operands: dict[str, Any]) -> torch.dtype:
    """The type of an omitted output."""
    dtypes = []
    for name in built.tensors:
        dtype = get_dtype(operands.get(name))
        if dtype not in LIBRARY.dtypes:
            raise Error(describe_bad_type(name, dtype))
        dtypes.append(LIBRARY.dtypes.index(dtype))
    # The sparse axes play no part in the type, but a sparse result needs some.
    modes = [getattr(operands.get(name), "modes", 0) for name in built.tensors]
    result: torch.dtype = LIBRARY.dtypes[built.statement._predict(dtypes, modes)[0]]
    return result


def list_entries(
    recipe: str, operands: dict[str, Any], kind: str = "entries"
) -> tuple[str, dict[str, Any]]:
    """A statement and its operands, with any sparse factor as dense arrays.

    With the kind "values", the output becomes the values of a sparse result.
    """
    built = recipes.build(recipe)
    names = [
        name
        for name in built.names[1:]
        if built.uses[name] and is_sparse(operands[name])
    ]
    if not names:
        return recipe, dict(operands)
    name, sparse = names[0], operands[names[0]]
    recipe = recipes.derive(recipe, kind, built.tensors.index(name), sparse.modes)
    refusal = (
        "sparse values have a gradient only in a product with no other sparse factor, "
        "not even the same tensor again, and with an index of its own on each sparse "
        f"axis; detach {' and '.join(names)}"
    )
    if len(names) > 1:
        raise Error(refusal)
    try:
        new = recipes.build(recipe).names
    except Error as error:
        raise Error(refusal) from error
    coords = sparse._replace(kind="coords", source=None)
    values = sparse._replace(kind="values") if sparse.source is None else sparse.source
    added = {each: coords for each in new if each not in built.names}
    return recipe, operands | added | {name: values}


def trace(
    recipe: str, output: Any, operands: dict[str, Any], dtype: torch.dtype | None
) -> Any:
    """As `run`, as one operator of a graph. A given output is not changed."""
    built = recipes.build(recipe)
    operands = {
        name: each
        if isinstance(each, Part | torch.Tensor)
        else torch.full((), each, dtype=get_dtype(each))
        for name, each in operands.items()
    }
    kinds: list[str] = []
    tensors, keys = [], []
    for name in built.names[1:]:
        operand = operands[name]
        if isinstance(operand, Part):
            kinds.append(operand.kind)
            held = isinstance(operand.tensor, torch.Tensor)
            keys.append(0 if held else operand.tensor)
            tensors += [operand.tensor] if held else []
            operand = operand.source if operand.kind == "replaced" else None
        else:
            kinds.append("tensor")
        if operand is not None:
            tensors.append(operand)

    start = output if isinstance(output, torch.Tensor) else None
    if output is not None:
        shape = list(getattr(output, "shape", output))
    elif all(name for name, _ in built.axes):
        known = describe_constants(built) | operands
        shape = [get_shape(known[str(name)])[axis] for name, axis in built.axes]
    else:
        raise Error(f"the output {built.names[0]} or its shape must be given")
    devices = [each.device for each in [start, *tensors] if each is not None]
    devices += [
        LIBRARY.device(each.device)
        for each in operands.values()
        if isinstance(each, Part)
    ]
    device = next((each for each in devices if each.type != "cpu"), torch.device("cpu"))
    dtype = start.dtype if start is not None else dtype or predict(built, operands)
    return _operator(
        recipe, " ".join(kinds), tensors, keys, start, shape, dtype, device
    )
