"""The element types of the C API, and how the array libraries spell them."""

from collections.abc import Sequence
from enum import IntEnum
from typing import Any

import numpy as np
from numpy.typing import NDArray

from insum._errors import Error, describe_bad_type


class DType(IntEnum):
    """In the order of InsumDType. A member's name is the library's word for it."""

    f16 = 0
    bf16 = 1
    f32 = 2
    f64 = 3
    i32 = 4
    i64 = 5
    i8 = 6
    f8e4m3 = 7
    f8e5m2 = 8
    c64 = 9
    c128 = 10
    bool = 11


LONG_NAMES = (
    "float16",
    "bfloat16",
    "float32",
    "float64",
    "int32",
    "int64",
    "int8",
    "float8_e4m3fn",
    "float8_e5m2",
    "complex64",
    "complex128",
    "bool",
)
OPAQUE = DType.bf16, DType.f8e4m3, DType.f8e5m2
"""The types that NumPy has only through ml_dtypes."""
FLOATS = DType.f16, DType.bf16, DType.f32, DType.f64
OUTPUTS = *FLOATS, DType.i32, DType.i64, DType.c64, DType.c128
INTEGERS = DType.bool, DType.i8, DType.i32, DType.i64
WIDENED = {
    "uint8": DType.i32,
    "int16": DType.i32,
    "uint16": DType.i32,
    "uint32": DType.i64,
    "uint64": DType.i64,
}
"""What holds the integers of each type that no kernel takes."""
_BY_LONG_NAME = dict(zip(LONG_NAMES, DType, strict=True))


def of_array(name: str, dtype: np.dtype[Any]) -> DType:
    """The type of the operand `name`, whose library uses NumPy's dtypes."""
    found = _BY_LONG_NAME.get(dtype.name)
    if found is None:
        raise Error(describe_bad_type(name, dtype))
    return found


def parse(option: str, dtype: Any, allowed: Sequence[DType]) -> DType:
    """The type named by "f32", "float32" or any library's dtype."""
    text = str(dtype).removeprefix("torch.")
    found = DType.__members__.get(text, _BY_LONG_NAME.get(text))
    if found is None and not isinstance(dtype, str):
        try:
            found = _BY_LONG_NAME.get(np.dtype(dtype).name)
        except (TypeError, ValueError):
            found = None
    if found is None or found not in allowed:
        *others, last = (each.name for each in allowed)
        raise Error(f"{option} must be {', '.join(others)} or {last}, not {dtype!r}")
    return found


def widen_bits(array: NDArray[Any]) -> NDArray[Any]:
    """Turns the uint16 in which the extension gives bf16 into f32, exactly."""
    if array.dtype != np.uint16:
        return array
    return (array.astype(np.uint32) << 16).view(np.float32)
