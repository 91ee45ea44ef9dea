"""What Insum needs to know of an array library."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar

from numpy.typing import NDArray

from insum._dtypes import DType
from insum._errors import Error

HOST = -1
"""A device is this, or the ordinal of a CUDA device."""

Staged = tuple[object, Callable[[], Any]]
"""A view that may be written, and a function that then gives the result."""


class Library(ABC):
    """An array library. The extension calls most of these methods by name.

    A view is what the extension can read: see bindings/Operands.h. A library that
    can lend device memory also has `allocate(size, device)`, which gives an address
    and the object that owns it.
    """

    has_streams = False
    """Whether work on `stream` is ordered with the library's own. If not, a call on
    the GPU must finish before the library may read or free its arrays."""

    knows_graphs = False
    """Whether the memory that `allocate` gives during a capture belongs to that graph."""

    @abstractmethod
    def view(self, name: str, array: Any) -> object:
        """A view of the elements, which is a copy only where nothing else can be."""

    @abstractmethod
    def stage(self, name: str, array: Any) -> Staged:
        """Prepares to update `array`, or refuses one that must not be written."""

    @abstractmethod
    def dtype(self, dtype: int) -> Any:
        """The library's own object for a type."""

    @abstractmethod
    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> Any:
        """A new row-major array that nothing else refers to."""

    def to_numpy(self, array: Any) -> NDArray[Any]:
        """The elements on the host, perhaps not copied. Opaque types may become f32."""
        raise NotImplementedError

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        """The elements converted to `dtype` on `device`, perhaps not copied."""
        raise NotImplementedError

    def on_host(self) -> "Library":
        """The library that holds this one's arrays when they move to the host."""
        return self

    def convert(self, array: Any, dtype: DType) -> Any:
        """A copy of an array in another type."""
        return array.astype(self.dtype(dtype))

    def check_gradient(self, name: str, array: Any) -> None:
        """Refuses an array from which a gradient is expected to flow."""
        return

    def has_gpu(self) -> bool:
        """Whether this build of the library can make arrays on a CUDA device."""
        return False

    def current_gpu(self) -> int:
        """The device that "cuda" means."""
        return 0

    def stream(self, device: int) -> int:
        """The address of the current stream, or 0 for the default one."""
        return 0

    def order_before(self, device: int, stream: int) -> None:
        """Makes `stream` wait for the work that this library has enqueued."""
        return

    def wait(self, device: int) -> None:
        """Waits for the work on the current stream."""
        return


class Lent:
    """An array that exists only during a call, and names its own library."""

    library: ClassVar[Library]


def cannot_write(name: str, reason: str) -> Error:
    """The error for an output that must not be written."""
    return Error(f"the output {name} cannot be written, as {reason}; pass a copy")


def cannot_read(name: str, reason: object) -> Error:
    """The error for an array whose library will not lend its memory."""
    first_line = str(reason).partition("\n")[0]
    return Error(f"cannot read the memory of {name}: {first_line}")
