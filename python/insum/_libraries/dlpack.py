"""The arrays of any other library that speaks DLPack."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from insum import _core
from insum._dtypes import DType
from insum._errors import Error
from insum._libraries.base import HOST, Library, Staged, cannot_read, cannot_write
from insum._libraries.numpy import LIBRARY as NUMPY


class DLPack(Library):
    """The protocol lends arrays but cannot make them, so new ones are NumPy's."""

    def view(self, name: str, array: Any) -> object:
        # Without a stream, the protocol makes an array ready on the default one.
        try:
            try:
                return array.__dlpack__(max_version=(1, 0))
            except TypeError:
                return array.__dlpack__()
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise cannot_read(name, error) from error

    def stage(self, name: str, array: Any) -> Staged:
        view = self.view(name, array)
        if not _core.is_writable(view):
            raise cannot_write(name, "DLPack does not mark it as writable")
        return view, lambda: array

    def dtype(self, dtype: int) -> Any:
        return NUMPY.dtype(dtype)

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> Any:
        self._check_host(device)
        return NUMPY.empty(shape, dtype, device)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.from_dlpack(array)

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        self._check_host(device)
        return NUMPY.from_numpy(array, dtype, device)

    def on_host(self) -> Library:
        return NUMPY

    def convert(self, array: Any, dtype: DType) -> Any:
        try:
            return NUMPY.convert(self.to_numpy(array), dtype)
        except (BufferError, RuntimeError) as error:
            raise cannot_read("values", error) from error

    def order_before(self, device: int, stream: int) -> None:
        # The array is ready on the default stream, which no other waits for.
        if stream:
            # This puts the device among those that are waited for.
            _core.describe_gpu(device)
            _core.synchronize()

    def _check_host(self, device: int) -> None:
        if device != HOST:
            raise Error(
                "only PyTorch, CuPy and JAX can allocate a result on the GPU; "
                "pass the output"
            )


LIBRARY = DLPack()
