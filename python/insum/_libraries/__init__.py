"""The array libraries that operands come from.

The module for a library imports it, so each is loaded only when one of its arrays
or devices turns up.
"""

import importlib
import importlib.util
import re
import sys
from typing import Any

import numpy as np

from insum import _core
from insum._errors import Error
from insum._libraries.base import HOST, Lent, Library
from insum._libraries.dlpack import LIBRARY as DLPACK
from insum._libraries.numpy import LIBRARY as NUMPY

__all__ = [
    "HOST",
    "NUMPY",
    "Library",
    "find",
    "find_device",
    "is_instance",
    "is_tracer",
    "load",
    "name_device",
]

_ARRAY_TYPES = {"torch": "Tensor", "cupy": "ndarray", "jax": "Array"}
_loaded: dict[str, Library] = {}
_CURRENT_GPU = -2
"""The C API's INSUM_CURRENT_GPU."""


def is_instance(value: object, module: str, name: str) -> bool:
    """Tests for a type without importing its module, which an instance would have."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tracer(value: object) -> bool:
    """Whether JAX is tracing this array."""
    return is_instance(value, "jax.core", "Tracer")


def load(package: str) -> Library:
    """The library of "torch", "cupy" or "jax"."""
    if package not in _loaded:
        _loaded[package] = importlib.import_module(f"{__name__}.{package}").LIBRARY
    return _loaded[package]


def find(array: object) -> Library | None:
    """The library of an array, or None if it is no array."""
    if isinstance(array, np.ndarray | np.generic):
        return NUMPY
    if isinstance(array, Lent):
        return array.library
    for package, name in _ARRAY_TYPES.items():
        if is_instance(array, package, name):
            return load(package)
    return DLPACK if hasattr(array, "__dlpack__") else None


def name_device(device: int) -> str:
    """The inverse of `find_device`."""
    return "cpu" if device == HOST else f"cuda:{device}"


def find_device(device: Any, current: Library) -> tuple[Library, int]:
    """Resolves a device, and the library that is to hold an array of `current` there.

    A device object brings its own library.
    """
    library = None
    text = f"cuda:{device}" if type(device) is int else device
    if is_instance(device, "torch", "device"):
        library, text = load("torch"), str(device)
    elif is_instance(device, "cupy.cuda", "Device"):
        library, text = load("cupy"), f"cuda:{device.id}"
    elif is_instance(device, "jax", "Device"):
        on_gpu = device.platform in ("gpu", "cuda")
        library = load("jax")
        text = f"cuda:{device.local_hardware_id}" if on_gpu else device.platform

    pattern = r"cpu(?::0)?|(cuda)(?::(\d{1,4}))?"
    match = re.fullmatch(pattern, text) if isinstance(text, str) else None
    if not match:
        raise Error(f"the device must be cpu, cuda or cuda:N, not {device!r}")
    if not match[1]:
        return library or current.on_host(), HOST
    # This says why there is no such GPU before any large library is imported.
    _core.describe_gpu(int(match[2] or _CURRENT_GPU))
    if library is None:
        library = _find_gpu_library() if current in (NUMPY, DLPACK) else current
    return library, int(match[2]) if match[2] else library.current_gpu()


def _find_gpu_library() -> Library:
    for package in sorted(_ARRAY_TYPES, key=lambda name: name not in sys.modules):
        if importlib.util.find_spec(package) and load(package).has_gpu():
            return load(package)
    raise Error(
        "keeping a tensor on the GPU needs PyTorch, CuPy or JAX built for CUDA; "
        'without them, compile with target="cuda"'
    )
