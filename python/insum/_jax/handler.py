"""What runs when XLA reaches a statement, with XLA's buffers and on its stream."""

import dataclasses
import secrets
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from insum import _convert, _core, _dtypes
from insum._errors import Error
from insum._libraries import HOST, NUMPY
from insum._libraries.base import Lent, Library, Staged
from insum._pure import Call

TARGET = "insum"


@dataclasses.dataclass(slots=True)
class Buffer(Lent):
    """Memory of XLA's."""

    address: int
    device: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: int

    def take(self, count: int, axis: int = 0) -> "Buffer":
        """The start of an axis."""
        shape = *self.shape[:axis], count, *self.shape[axis + 1 :]
        return dataclasses.replace(self, shape=shape)


class Unplanned(NamedTuple):
    """In place of a pattern whose coordinates are traced.

    Those are the array after the values. The one after that counts the entries,
    which come before any padding.
    """

    modes: tuple[int, ...]


def _describe(aval: Any) -> tuple[Any, ...]:
    strides = np.cumprod([aval.dtype.itemsize, *aval.shape[:0:-1]])[::-1].tolist()
    dtype = _dtypes.of_array("an operand", aval.dtype)
    return aval.shape, tuple(strides[: aval.ndim]), int(dtype)


class Site:
    """A call in a compiled computation, which must keep what `hold` gives."""

    def __init__(self, call: Call, arguments: Any, results: Any, order: Any) -> None:
        self.call = call
        self.arguments = [*map(_describe, arguments)]
        self.results = [*map(_describe, results)]
        # The results that the call allocates, in the order in which it does.
        self.order: list[int] = order
        # A computation from JAX's disk cache must not find another process's call.
        self.key = secrets.token_hex(16)

    def hold(self) -> object:
        """Lets XLA reach the call while the result lives, and until its runs are over."""
        _SITES[self.key], holder = self, _Holder()
        weakref.finalize(holder, _retire, self.key).atexit = False
        return holder


class _Holder:
    pass


_SITES: dict[str, Site] = {}
_retired: list[str] = []


def _retire(key: str) -> None:
    """JAX may drop a computation that is yet to run. Some array then waits for it."""
    _retired.append(key)
    keys = [*_retired]
    if all(each.is_deleted() or each.is_ready() for each in jax.live_arrays()):
        for each in keys:
            if _SITES.pop(each, None):
                _retired.remove(each)


def _find_entry_lists(call: Call) -> dict[int, int]:
    """The arrays with a row for each entry of an unplanned pattern, and its values."""
    if call.source is None:
        names = [x for x, each in call.patterns.items() if isinstance(each, Unplanned)]
        return {at: at for at in map(call.names.index, names)}
    found, wanted = _find_entry_lists(call.source), call.source.wanted
    seeds = enumerate(wanted, len(call.names) - len(wanted))
    return found | {seed: found[at] for seed, at in seeds if at in found}


def _read_count(count: Buffer) -> int:
    # The values of a sparse tensor are the one thing that the extension copies.
    holder = _core.Sparse(np.zeros((1, 1), np.int32), (1,), count, ())
    return int(holder._copy_values(NUMPY, HOST)[0])


def _plan(call: Call, arrays: list[Buffer], results: list[Buffer]) -> Call:
    """Makes the unplanned patterns, and cuts their padding off the arrays."""
    lists, patterns = _find_entry_lists(call), dict(call.patterns)
    counts = {at: _read_count(arrays[at + 2]) for at in set(lists.values())}
    for at, values in lists.items():
        arrays[at] = arrays[at].take(counts[values])
    for result, at in enumerate(call.wanted):
        if at in lists:
            results[result] = results[result].take(counts[lists[at]])
    for at, count in counts.items():
        name, coords = call.names[at], arrays[at + 1].take(count, axis=1)
        given, modes = _convert.Arrays(None, coords), patterns[name].modes
        patterns[name] = _core.Sparse(given, modes, arrays[at], (), name)
    return dataclasses.replace(call, patterns=patterns)


class _Xla(Library):
    """Lends the buffers of the call that this thread is in."""

    has_streams = True
    _now = threading.local()

    def view(self, name: str, array: Any) -> object:
        return array.address, array.shape, array.strides, array.dtype, array.device

    def stage(self, name: str, array: Any) -> Staged:
        return self.view(name, array), lambda: array

    def dtype(self, dtype: int) -> Any:
        return NUMPY.dtype(dtype)

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> Any:
        buffer = self._now.unused.pop(0)
        if (buffer.shape, buffer.dtype) != (shape, dtype):
            raise Error(f"a result has the shape {shape}, but was traced as another")
        return buffer

    def stream(self, device: int) -> int:
        return int(self._now.stream)

    def run(
        self,
        key: str,
        arguments: Sequence[int],
        addresses: Sequence[int],
        device: int,
        stream: int,
    ) -> None:
        """The extension's handler calls this."""
        if (site := _SITES.get(key)) is None:
            raise Error("a computation with a statement runs only where it was traced")
        arrays, results = (
            [Buffer(at, device, *each) for at, each in zip(*pair, strict=True)]
            for pair in ((arguments, site.arguments), (addresses, site.results))
        )
        call, self._now.stream = site.call, stream
        if any(isinstance(each, Unplanned) for each in call.patterns.values()):
            call = _plan(call, arrays, results)
        unused = self._now.unused = [results[at] for at in site.order]
        for made in call.run(arrays, lambda _: unused.pop(0)):
            if isinstance(made, _core.Sparse):
                made._copy_values(self, device)


LIBRARY = Buffer.library = _Xla()
for platform, handler in zip(
    ("cpu", "CUDA"), _core.make_xla_handlers(LIBRARY), strict=True
):
    jax.ffi.register_ffi_target(TARGET, handler, platform)
