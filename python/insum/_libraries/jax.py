"""JAX arrays."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from insum import _dtypes
from insum._dtypes import DType
from insum._errors import Error, TracerError
from insum._libraries.base import HOST, Library, Staged, cannot_read
from insum._libraries.numpy import LIBRARY as NUMPY


class Jax(Library):
    """JAX's arrays are immutable, so only those made here are ever written."""

    def device(self, device: int) -> Any:
        """JAX's object for a device."""
        if device == HOST:
            return jax.local_devices(backend="cpu")[0]
        try:
            gpus = jax.local_devices(backend="cuda")
        except RuntimeError:
            gpus = []
        for gpu in gpus:
            if gpu.local_hardware_id == device:
                return gpu
        raise Error(f"JAX has no device cuda:{device}")

    def view(self, name: str, array: Any) -> object:
        if isinstance(array, jax.core.Tracer):
            raise TracerError(f"{name} is being traced by JAX, and has no values yet")
        _dtypes.of_array(name, array.dtype)
        try:
            return array.block_until_ready().__dlpack__()
        except (BufferError, RuntimeError) as error:
            raise cannot_read(name, error) from error

    def stage(self, name: str, array: Any) -> Staged:
        self.view(name, array)
        self.check_enabled(_dtypes.of_array(name, array.dtype))
        with jax.ensure_compile_time_eval():
            copy = jnp.array(array, copy=True)
        return self.view(name, copy), lambda: copy

    def dtype(self, dtype: int) -> Any:
        return NUMPY.dtype(dtype)

    def check_enabled(self, dtype: int) -> None:
        """Unless 64-bit types are enabled, JAX narrows every array that it makes."""
        if jax.dtypes.canonicalize_dtype(self.dtype(dtype)) != self.dtype(dtype):
            raise Error(
                f"JAX makes arrays of {DType(dtype).name} only if jax_enable_x64 is set; "
                "set it, or narrow the operands, or give out_dtype to insum.compile"
            )

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> Any:
        self.check_enabled(dtype)
        place = self.device(device)
        with jax.ensure_compile_time_eval(), jax.default_device(place):
            zeros = jnp.zeros(shape, self.dtype(dtype))
            # Without axes nothing is computed, so the buffer may be a constant's.
            unique = zeros if shape else jnp.array(zeros, copy=True)
            # This copies nothing, but keeps later operations on the device.
            return jax.device_put(unique, place)

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        self.check_enabled(dtype)
        return jax.device_put(array.astype(self.dtype(dtype)), self.device(device))

    def convert(self, array: Any, dtype: DType) -> Any:
        self.check_enabled(dtype)
        return array.astype(self.dtype(dtype))

    def has_gpu(self) -> bool:
        return jax.default_backend() == "gpu"

    def current_gpu(self) -> int:
        chosen = jax.config.jax_default_device
        if getattr(chosen, "platform", None) != "gpu":
            try:
                chosen = jax.local_devices(backend="cuda")[0]
            except RuntimeError as error:
                raise Error("JAX has no device cuda") from error
        return int(chosen.local_hardware_id)


LIBRARY = Jax()
