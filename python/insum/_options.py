"""The options of a statement, as the C API spells them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from insum import _dtypes
from insum._errors import Error, describe_type

Pairs = tuple[tuple[str, Any], ...]
"""Options in a form that a cache can hold, with pairs for the formats too."""


def _list_names(option: str, names: Any) -> list[str]:
    if isinstance(names, str) or not isinstance(names, Iterable):
        raise Error(f"{option} must be a list of names, not {describe_type(names)}")
    return [*map(str, names)]


def spell(**options: Any) -> dict[str, str]:
    """Takes those of `insum.compile`, but for the constants."""
    spelled: dict[str, str] = {}
    for name, value in options.items():
        is_flag = isinstance(value, bool | np.bool_)
        if value is None:
            continue
        if name == "deterministic" and not is_flag:
            raise Error(f"deterministic must be True or False, not {value!r}")
        if name == "formats":
            if not isinstance(value, Mapping):
                raise Error(
                    f"formats must map names to formats, not {describe_type(value)}"
                )
            spelled |= {
                f"format.{x}": str(y) for x, y in value.items() if y is not None
            }
        elif name == "unique":
            spelled |= {f"unique.{each}": "true" for each in _list_names(name, value)}
        elif name == "outputs":
            spelled[name] = ",".join(_list_names(name, value))
        elif name == "out_dtype":
            spelled[name] = _dtypes.parse(name, value, _dtypes.OUTPUTS).name
        else:
            spelled[name] = str(value).lower() if is_flag else str(value)
    return spelled


def spell_pairs(pairs: Pairs) -> dict[str, str]:
    """The same from pairs."""
    return spell(**{name: dict(x) if name == "formats" else x for name, x in pairs})
