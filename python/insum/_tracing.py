"""What the package needs of torch.compile and of JAX's tracers, importing neither."""

import sys
from collections.abc import Callable
from typing import Any

from insum import _dtypes
from insum._dtypes import LONG_NAMES
from insum._operators import Operators

_torch: list[Any] = []
_untraced: list[Callable[..., Any]] = []


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


def _has_dynamo() -> bool:
    if not _untraced and "torch._dynamo" in sys.modules:
        _untraced.append(sys.modules["torch"].compiler.disable(_call))
    return bool(_untraced)


def _has_torch() -> bool:
    if not _torch and (torch := sys.modules.get("torch")):
        _torch.append(torch)
    return bool(_torch)


# This is all that torch.compiler.assume_constant_result does. Without it the tracer
# walks through sys.modules, and fails if that makes it import a module.
_has_dynamo._dynamo_marked_constant = True  # type: ignore[attr-defined]
_has_torch._dynamo_marked_constant = True  # type: ignore[attr-defined]


def get_caller() -> Callable[..., Any]:
    """Gives `call(function, *arguments)`, under which no frame is traced."""
    return _untraced[0] if _has_dynamo() else _call


def is_compiling() -> bool:
    """Whether torch.compile is reading this code rather than running it."""
    return _has_torch() and _torch[0].compiler.is_dynamo_compiling()


def is_exporting() -> bool:
    """Whether torch.export is running this thread's code on stand-in tensors."""
    return bool(
        _has_torch()
        and _torch[0]._C._len_torch_dispatch_stack()
        and _torch[0].compiler.is_exporting()
    )


def get_dtype_code(tensor: Any) -> int:
    """The `DType` of a PyTorch tensor or -1, in a way that torch.compile can read."""
    for code, name in enumerate(LONG_NAMES):
        if _has_torch() and tensor.dtype == getattr(_torch[0], name):
            return code
    return -1


class TracedSparse(Operators):
    """What `with_values` gives in a trace: a pattern, and values."""

    def __init__(self, pattern: Any, values: Any) -> None:
        if not isinstance(values, _torch[0].Tensor):
            values = _torch[0].as_tensor(values)
        follows = values.requires_grad or isinstance(values, _torch[0].nn.Parameter)
        self._pattern, self._source = pattern, values if follows else values.clone()
        self.shape = (*pattern._modes, *values.shape[1:])
        self.entries = values.shape[0]

    @property
    def _dtype(self) -> int:
        return get_dtype_code(self._source)

    @property
    def values(self) -> Any:
        """A copy of the values."""
        return self._source.clone()

    def with_values(self, values: Any) -> "TracedSparse":
        """The same pattern with other values."""
        return TracedSparse(self._pattern, values)

    @property
    def _library(self) -> Any:
        return get_caller()(self._make_real)._library

    def _make_ones(self, coords: Any, shape: tuple[int, ...]) -> Any:
        return get_caller()(self._make_real)._make_ones(coords, shape)

    def _read(self) -> Any:
        return self._source

    def _make_real(self) -> Any:
        return self._pattern.with_values(self._source)

    def __getattr__(self, name: str) -> Any:
        """Any other member is that of a real tensor, made outside the graph."""
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(get_caller()(self._make_real), name)


class JaxSparse(Operators):
    """A pattern with values that JAX is tracing."""

    _library = None

    def __init__(self, pattern: Any, values: Any) -> None:
        self._pattern, self.values, self.entries = pattern, values, pattern.entries

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the sparse axes, then of the dense ones."""
        return *self._pattern._modes, *self.values.shape[1:]

    @property
    def dtype(self) -> Any:
        """The type of the values."""
        return self.values.dtype

    @property
    def _dtype(self) -> int:
        return _dtypes.of_array("values", self.dtype)

    @property
    def coords(self) -> Any:
        """The coordinates, which are not traced."""
        return self._pattern._get_coords().copy()

    def with_values(self, values: Any) -> Any:
        """The same pattern with other values."""
        return self._pattern.with_values(values)

    def to_dense(self) -> Any:
        """A dense array, with duplicates summed."""
        zeros = sys.modules["jax"].numpy.zeros(self.shape, self.dtype)
        return zeros.at[tuple(self.coords)].add(self.values)

    def _make_ones(self, coords: Any, shape: tuple[int, ...]) -> Any:
        ones = self._pattern._make_ones(coords, shape)
        return JaxSparse(ones, sys.modules["jax"].numpy.ones(ones.entries, bool))
