"""What the package needs of torch.compile, without importing PyTorch."""

import sys
from collections.abc import Callable
from typing import Any

from insum._products import Multiplies

_torch: list[Any] = []
_untraced: list[Callable[..., Any]] = []


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def get_caller() -> Callable[..., Any]:
    """Gives `call(function, *arguments)`, under which no frame is traced."""
    if "torch._dynamo" not in sys.modules:
        return _call
    if not _untraced:
        _untraced.append(sys.modules["torch"].compiler.disable(_call))
    return _untraced[0]


def _has_torch() -> bool:
    if not _torch and (torch := sys.modules.get("torch")):
        _torch.append(torch)
    return bool(_torch)


# This is all that torch.compiler.assume_constant_result does. Without it the tracer
# walks through sys.modules, and fails if that makes it import a module.
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_compiling() -> bool:
    """Whether torch.compile is reading this code rather than running it."""
    return _has_torch() and _torch[0].compiler.is_dynamo_compiling()


class TracedSparse(Multiplies):
    """What `with_values` gives under torch.compile: a pattern's key, and values."""

    def __init__(self, key: int, modes: tuple[int, ...], values: Any) -> None:
        self._key, self._modes, self._source = key, modes, values.clone()
        self.shape = (*modes, *values.shape[1:])
        self.entries = values.shape[0]

    @property
    def values(self) -> Any:
        """A copy of the values."""
        return self._source.clone()

    def with_values(self, values: Any) -> "TracedSparse":
        """The same pattern with other values."""
        return TracedSparse(self._key, self._modes, values)

    def _make_real(self) -> Any:
        from insum._torch.operands import find_living

        return find_living(self._key).with_values(self._source)

    def __getattr__(self, name: str) -> Any:
        """Any other member is that of a real tensor, made outside the graph."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(get_caller()(self._make_real), name)
