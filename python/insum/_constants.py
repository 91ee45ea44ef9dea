"""The constants of a statement, by a key that a recipe can hold."""

import ast
import hashlib
import json
import weakref
from typing import Any

import numpy as np

from insum._errors import Error
from insum._libraries import NUMPY

Contents = dict[str, tuple[tuple[int, ...], int, bytes]]
"""The shape, the type and the bytes of each constant, by its name."""


class Constants:
    """Equal constants have equal keys, in any process."""

    def __init__(self, contents: Contents, key: str) -> None:
        self.contents, self.key = contents, key

    def get_arrays(self) -> dict[str, Any]:
        """Each constant in NumPy."""
        return {
            name: np.frombuffer(data, NUMPY.dtype(dtype)).reshape(shape)
            for name, (shape, dtype, data) in self.contents.items()
        }


_living: weakref.WeakValueDictionary[str, Constants] = weakref.WeakValueDictionary()


def keep(contents: Contents) -> Constants:
    """What `find` gives for the key of `contents`, for as long as it is held."""
    digest = hashlib.sha256()
    for name, (shape, dtype, data) in sorted(contents.items()):
        digest.update(repr((name, shape, dtype)).encode() + data)
    key = digest.hexdigest()
    return _living.setdefault(key, Constants(contents, key))


def spell_out(recipe: str) -> str:
    """A recipe with its constants in place of their key, for any process."""
    text, pairs = ast.literal_eval(recipe)
    options = dict(pairs)
    if "constants" in options:
        contents = find(options["constants"]).contents
        options["constants"] = json.dumps(
            {name: (*kind, data.hex()) for name, (*kind, data) in contents.items()}
        )
    return repr((text, sorted(options.items())))


def find(key: str) -> Constants:
    """The constants that a recipe refers to, or spells out."""
    if key.startswith("{"):
        return keep(
            {
                name: (tuple(shape), dtype, bytes.fromhex(data))
                for name, (shape, dtype, data) in json.loads(key).items()
            }
        )
    if (constants := _living.get(key)) is None:
        raise Error("a statement with constants must live while a graph uses it")
    return constants
