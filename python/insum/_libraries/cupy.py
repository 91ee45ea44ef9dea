"""CuPy arrays."""

from typing import Any

import cupy
from numpy.typing import NDArray

from insum import _dtypes
from insum._dtypes import DType
from insum._libraries.base import Library, Staged, cannot_read
from insum._libraries.numpy import LIBRARY as NUMPY


class CuPy(Library):
    """Works on CuPy's current stream, with its memory pool."""

    has_streams = True

    def view(self, name: str, array: Any) -> object:
        # DLPack's rules give managed memory no device; the array itself has one.
        dtype = _dtypes.of_array(name, array.dtype)
        shape, strides = array.shape, array.strides
        if any(stride % array.itemsize for stride in strides):
            raise cannot_read(name, "its strides are not whole elements")
        return array.data.ptr, shape, strides, int(dtype), array.device.id, array

    def stage(self, name: str, array: Any) -> Staged:
        return self.view(name, array), lambda: array

    def dtype(self, dtype: int) -> Any:
        return NUMPY.dtype(dtype)

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> Any:
        with cupy.cuda.Device(device):
            return cupy.empty(shape, self.dtype(dtype))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        result: NDArray[Any] = array.get()
        return result

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        with cupy.cuda.Device(device):
            return cupy.asarray(NUMPY.from_numpy(array, dtype, device))

    def on_host(self) -> Library:
        return NUMPY

    def has_gpu(self) -> bool:
        return True

    def current_gpu(self) -> int:
        return int(cupy.cuda.runtime.getDevice())

    def stream(self, device: int) -> int:
        return int(cupy.cuda.get_current_stream(device).ptr)

    def order_before(self, device: int, stream: int) -> None:
        if stream != self.stream(device):
            with cupy.cuda.Device(device):
                event = cupy.cuda.get_current_stream().record()
                cupy.cuda.runtime.streamWaitEvent(stream, event.ptr)

    def wait(self, device: int) -> None:
        with cupy.cuda.Device(device):
            cupy.cuda.get_current_stream().synchronize()

    def allocate(self, size: int, device: int) -> tuple[int, object]:
        """Takes memory from whichever allocator CuPy has been given."""
        with cupy.cuda.Device(device):
            memory = cupy.cuda.alloc(size)
        return memory.ptr, memory


LIBRARY = CuPy()
