"""How a graph refers to a sparse tensor.

A key names a tensor of this process, and keeps nothing alive. A handle is a key in a
PyTorch tensor, whose memory keeps the sparse tensor alive, as a backward pass needs.
An exported graph leaves the process, so it has the entries themselves as constants,
from which it makes a handle.
"""

import itertools
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import torch
from torch._guards import detect_fake_mode
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx.experimental.proxy_tensor import get_proxy_mode, has_proxy_slot
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils.checkpoint import CheckpointPolicy
from torch.utils.weak import WeakTensorKeyDictionary

from insum import _core
from insum._errors import Error
from insum._libraries.torch import LIBRARY
from insum._sparse import LIVING, SparseTensor


class _Memory(bytearray):
    held: object


def _make_handle(key: int, held: object) -> torch.Tensor:
    memory = _Memory(key.to_bytes(8, sys.byteorder))
    memory.held = held
    return torch.frombuffer(memory, dtype=torch.int64)


def _hold_tensor(tensor: SparseTensor) -> torch.Tensor:
    return _make_handle(tensor._key, tensor)


class _Kept(_core.Kept):
    """Unlike its base, this can be referred to weakly."""


_kept: weakref.WeakValueDictionary[int, _Kept] = weakref.WeakValueDictionary()
_keys = itertools.count()


def make_kept() -> tuple[_core.Kept, torch.Tensor]:
    """A place for the sums that a forward pass keeps, and its handle."""
    key, kept = next(_keys), _Kept()
    _kept[key] = kept
    return kept, _make_handle(key, kept)


def find_kept(handle: torch.Tensor) -> _core.Kept | None:
    """Gives None if only a copy of the handle has been saved."""
    return _kept.get(int(handle))


def describe_handle(*arguments: Any) -> torch.Tensor:
    """What stands for a handle in a trace."""
    return torch.empty(1, dtype=torch.int64, device="cpu")


def find(key: int | torch.Tensor) -> SparseTensor:
    """The sparse tensor of a key or a handle."""
    if (tensor := LIVING.get(int(key))) is None:
        raise Error("a compiled graph uses a sparse tensor that no longer exists")
    return tensor


_OPERATORS = torch.library.Library("insum", "FRAGMENT")


def define(
    schema: str,
    run: Callable[..., Any],
    describe: Callable[..., Any],
    *,
    capturable: bool = False,
) -> Any:
    """Registers an operator. One from `custom_op` takes several times as long to call."""
    # What a handle holds outlives a call, which Inductor's graph pools forbid.
    tags = () if capturable else (torch.Tag.cudagraph_unsafe,)
    name = _OPERATORS.define(schema, tags=tags)
    _OPERATORS.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"insum::{name}", describe)
    return getattr(torch.ops.insum, name).default


define(
    "hold(SymInt key) -> Tensor", lambda key: _hold_tensor(find(key)), describe_handle
)


def wants_cuda_graphs() -> bool:
    """Whether this trace is for Inductor, with `mode="reduce-overhead"` or the like."""
    config = sys.modules.get("torch._inductor.config")
    return bool(
        config and config.triton.cudagraphs and not torch.compiler.is_exporting()
    )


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


class _Restored(NamedTuple):
    stamp: object
    copy: torch.Tensor
    pattern: SparseTensor


_UNCOUNTED = "a sparse layer's indices were changed through .data; use torch.no_grad()"

_restored: Any = WeakTensorKeyDictionary()
"""What was made of a graph's or a module's tensors, so that plans last as long."""


def find_pattern(
    coords: torch.Tensor, shape: Sequence[int], block: Sequence[int] = ()
) -> SparseTensor:
    """The pattern with the coordinates that a tensor has now."""
    while torch._C._functorch.is_gradtrackingtensor(coords):
        coords = torch._C._functorch.get_unwrapped(coords)
    if torch._C._functorch.is_batchedtensor(coords):
        raise Error("vmap cannot map over the indices of a sparse layer")
    # An inference tensor counts no changes.
    version = object() if coords.is_inference() else coords._version
    stamp, known = (version, coords.data_ptr(), *shape), _restored.get(coords)
    # A change through `data` is not counted, and a GPU's answer would take a wait.
    if known and known.stamp == stamp and coords.is_cuda:
        with torch._C._DisableFuncTorch():
            torch._assert_async((coords == known.copy).all(), _UNCOUNTED)
        return cast(SparseTensor, known.pattern)
    with torch._C._DisableFuncTorch():
        # DistributedDataParallel writes the same indices again in every step.
        if not (
            known
            and known.pattern._modes == tuple(shape)
            and known.copy.device == coords.device
            and torch.equal(known.copy, coords)
        ):
            ones = coords.new_ones((), dtype=torch.bool).expand(coords.shape[1])
            pattern = SparseTensor(coords, tuple(shape), ones, block)
            known = _Restored(stamp, coords.clone(), pattern)
    # What a capture makes has no contents until its graph runs.
    if not (coords.is_cuda and torch.cuda.is_current_stream_capturing()):
        _restored[coords] = known._replace(stamp=stamp)
    return cast(SparseTensor, known.pattern)


_with_values: Any = WeakTensorKeyDictionary()


def _restore(
    coords: torch.Tensor,
    shape: Sequence[int],
    block: Sequence[int],
    values: torch.Tensor | None,
) -> torch.Tensor:
    tensor = find_pattern(coords, shape, block)
    if values is not None and values not in _with_values:
        _with_values[values] = tensor.with_values(values.detach())
    return _hold_tensor(tensor if values is None else _with_values[values])


restore = define(
    "restore(Tensor coords, SymInt[] shape, SymInt[] block, Tensor? values) -> Tensor",
    _restore,
    describe_handle,
)
"""In a trace, the handle of a pattern, or of a tensor whose values never change."""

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
    return restore(coords, tensor._modes, tensor._block, values)
