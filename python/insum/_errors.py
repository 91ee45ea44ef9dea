"""The package's exception, and the messages that several modules share."""

import importlib
from collections.abc import Collection, Sequence
from typing import Any

_COMMON_OPTIONS = {
    "target",
    "formats",
    "precision",
    "tune",
    "deterministic",
    "padding",
    "out_dtype",
    "constants",
    "outputs",
}


class Error(Exception):
    """Insum refused a statement, an option or an operand. The message says which."""

    __module__ = "insum"


class TrackedError(Error):
    """An operand that only the path with gradients can take."""


class TracerError(Error):
    """An operand that JAX is tracing, which only a call can take."""


def describe_type(value: object) -> str:
    """The name by which a user knows the type of `value`."""
    kind = type(value)
    package = kind.__module__.partition(".")[0]
    return kind.__name__ if package == "builtins" else f"{package}.{kind.__name__}"


def describe_bad_type(name: str, dtype: object) -> str:
    """The message for an array whose elements no kernel takes."""
    return (
        f"{name} has the type {dtype}, but values must be f16, bf16, f32, f64, "
        "f8e4m3, f8e5m2, c64, c128, bool or integers"
    )


def describe_bad_names(
    names: Sequence[str],
    outputs: int,
    given: Collection[str],
    constants: Collection[str] = (),
) -> str:
    """The message for keywords that are not the tensors of the statement."""
    faults = [f"{name} is missing" for name in names[outputs:] if name not in given]
    faults += [
        f"{name} is {'constant' if name in constants else 'not in the statement'}"
        for name in given
        if name not in names
    ]
    message = f"{' and '.join(faults)}; the tensors are {', '.join(names)}"
    if _COMMON_OPTIONS.intersection(given).difference(names):
        message += ", and options go to insum.compile"
    if "inf" in given and "inf" not in names:
        message += "; write inf[] for a scalar of that name"
    return message


def require(module: str, purpose: str) -> Any:
    """Imports an optional dependency, or says what it is needed for."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise Error(f"{purpose} needs {package}, which cannot be imported") from error
