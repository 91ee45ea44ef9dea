"""NumPy arrays."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insum import _core, _dtypes
from insum._dtypes import DType
from insum._errors import Error, require
from insum._libraries.base import Library, Staged, cannot_write


def refuse_mask(name: str, array: object) -> None:
    """Converting a masked array would drop the mask without a word."""
    masked = sys.modules.get("numpy.ma")
    if masked and isinstance(array, masked.MaskedArray):
        raise Error(
            f"{name} is a masked array, and its mask would be ignored; fill it first"
        )


class NumPy(Library):
    """Also holds the results of libraries that Insum cannot allocate from."""

    def __init__(self) -> None:
        # The extension reads this list, in which opaque types appear when needed.
        self.dtypes: list[np.dtype[Any] | None] = [
            None if dtype in _dtypes.OPAQUE else np.dtype(_dtypes.LONG_NAMES[dtype])
            for dtype in DType
        ]

    def view(self, name: str, array: Any) -> NDArray[Any]:
        refuse_mask(name, array)
        plain = np.asarray(array)
        dtype = self.dtype(_dtypes.of_array(name, plain.dtype))
        steps = zip(plain.shape, plain.strides, strict=True)
        if plain.dtype.isnative and not any(
            length > 1 and stride % plain.itemsize for length, stride in steps
        ):
            return plain
        return plain.astype(dtype, order="C")

    def stage(self, name: str, array: Any) -> Staged:
        view = self.view(name, array)
        steps = zip(array.shape, array.strides, strict=True)
        if array.size and any(length > 1 and not stride for length, stride in steps):
            raise Error(f"the output {name} overlaps itself")
        if isinstance(array, np.generic):
            raise Error(
                f"the output {name} cannot be written, as it is a NumPy scalar; pass "
                "an array without axes, such as np.array(0.0) or y[0, ...]"
            )
        if not array.flags.writeable:
            raise cannot_write(name, "it is read-only")

        def deliver() -> Any:
            if not np.may_share_memory(array, view):
                np.copyto(array, view)
            return array

        return view, deliver

    def dtype(self, dtype: int) -> np.dtype[Any]:
        found = self.dtypes[dtype]
        if found is None:
            module = require("ml_dtypes", f"{DType(dtype).name} in a NumPy array")
            found = np.dtype(getattr(module, _dtypes.LONG_NAMES[dtype]))
            self.dtypes[dtype] = found
        return found

    def empty(self, shape: tuple[int, ...], dtype: int, device: int) -> NDArray[Any]:
        return np.empty(shape, self.dtype(dtype))

    def to_numpy(self, array: Any) -> NDArray[Any]:
        return np.asarray(array)

    def from_numpy(self, array: NDArray[Any], dtype: DType, device: int) -> Any:
        return array.astype(self.dtype(dtype), copy=False)


LIBRARY = NumPy()
_core.warm_numpy(LIBRARY, np)
