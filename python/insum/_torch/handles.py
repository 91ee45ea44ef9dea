"""How a graph refers to a sparse tensor.

A key names a tensor of this process, and keeps nothing alive. A handle is a key in a
PyTorch tensor, whose memory keeps the sparse tensor alive, as a backward pass needs.
An exported graph leaves the process, so it has the entries themselves as constants,
from which it makes a handle.
"""

import sys
import weakref
from collections.abc import Sequence
from typing import Any

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointPolicy
from torch.utils.weak import WeakTensorKeyDictionary

from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._sparse import LIVING, SparseTensor


class _Memory(bytearray):
    tensor: SparseTensor


def _make_handle(tensor: SparseTensor) -> torch.Tensor:
    memory = _Memory(tensor._key.to_bytes(8, sys.byteorder))
    memory.tensor = tensor
    return torch.frombuffer(memory, dtype=torch.int64)


def _describe_handle(*arguments: Any) -> torch.Tensor:
    return torch.empty(1, dtype=torch.int64, device="cpu")


def find(key: int | torch.Tensor) -> SparseTensor:
    """The sparse tensor of a key or a handle."""
    if (tensor := LIVING.get(int(key))) is None:
        raise Error("a compiled graph uses a sparse tensor that no longer exists")
    return tensor


# This runs in every training step, and custom_op would take several times as long.
_OPERATORS = torch.library.Library("insum", "FRAGMENT")
_OPERATORS.define("hold(SymInt key) -> Tensor", tags=(torch.Tag.cudagraph_unsafe,))
_OPERATORS.impl(
    "hold", lambda key: _make_handle(find(key)), "CompositeExplicitAutograd"
)
torch.library.register_fake("insum::hold", _describe_handle)


def hold(key: int) -> Any:
    """In a trace, the handle of a key."""
    handle = torch.ops.insum.hold.default(key)
    # Activation checkpointing would make it again in the backward pass, too late.
    if tracing := get_proxy_mode():
        for node in tracing.tracer.graph.find_nodes(
            op="call_function", target=torch.ops.insum.hold.default
        ):
            node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    return handle


_restored: Any = WeakTensorKeyDictionary()
"""What was made of a graph's constants, so that plans last as long as the graph."""


@torch.library.custom_op(
    "insum::restore", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _restore(
    coords: torch.Tensor,
    shape: Sequence[int],
    block: Sequence[int],
    values: torch.Tensor | None,
) -> torch.Tensor:
    if coords not in _restored:
        ones = torch.ones((), dtype=torch.bool, device="cpu").expand(coords.shape[1])
        _restored[coords] = SparseTensor(coords, shape, ones, block)
    if values is not None and values not in _restored:
        _restored[values] = _restored[coords].with_values(values.detach())
    return _make_handle(_restored[coords if values is None else values])


_restore.register_fake(_describe_handle)

_carried: weakref.WeakValueDictionary[object, torch.Tensor] = (
    weakref.WeakValueDictionary()
)
"""The constants of graphs, so that one has each once however many statements use it."""


def find_stand_in(values: torch.Tensor) -> torch.Tensor:
    """In an export, what stands for `values` if they are a parameter of the module.

    The export replaces the module's own references to it, but not a sparse tensor's.
    """
    faking, tracing = detect_fake_mode(), get_proxy_mode()
    if isinstance(values, FakeTensor) or not faking or not tracing:
        return values
    fake = faking.from_tensor(values, static_shapes=True)
    return fake if has_proxy_slot(fake, tracing.tracer) else values


def carry(key: int, with_values: bool) -> Any:
    """In an export, a handle that is made of the entries of the tensor with a key."""
    tensor, values = find(key), None
    pattern = tensor._shared.setdefault("identity", object())
    with _disable_current_modes():
        if (coords := _carried.get(pattern)) is None:
            coords = torch.tensor(tensor._get_coords(), device="cpu")
            _carried[pattern] = coords
        if with_values and (values := _carried.get(tensor._key)) is None:
            values = tensor._copy_values(LIBRARY, tensor._device)
            _carried[tensor._key] = values
    return _restore(coords, tensor._modes, tensor._block, values)
