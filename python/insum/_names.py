"""The names of a graph's nodes, which each file numbers in its own order."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from insum import _core
from insum._errors import Error

are_in_use = False
"""Until a tensor has names, no call needs to look for any."""


def get(operand: Any) -> tuple[str, ...] | None:
    """Those of an operand, if it has any."""
    return operand.names if isinstance(operand, _core.Sparse) else None  # type: ignore[attr-defined]


def attach(tensor: Any, names: tuple[str, ...] | None) -> Any:
    """Gives a square sparse tensor these names, and returns it."""
    global are_in_use
    if names and isinstance(tensor, _core.Sparse):
        own: Any = tensor
        if own.shape == (len(names),) * 2:
            own._pattern._shared["names"], are_in_use = names, True
    return tensor


def check(tensors: dict[str, Any]) -> None:
    """Refuses operands whose rows would be matched by number, though their names differ."""
    named = [*filter(None, map(get, tensors.values()))]
    for names in named[1:]:
        if names is not named[0] and names != named[0]:
            raise Error(
                "two operands name other nodes, or in another order, so their rows would "
                "not match; read the second with insum.read(path, names=first.names)"
            )


def renumber(coords: Any, own: Sequence[str], wanted: Sequence[str]) -> Any:
    """The coordinates with the nodes numbered as `wanted` lists them."""
    numbers = {name: number for number, name in enumerate(wanted)}
    if len(numbers) < len(wanted):
        raise Error("names has a name twice")
    if missing := [name for name in own if name not in numbers]:
        raise Error(f"the file has the node {missing[0]!r}, which is not among names")
    return np.array([numbers[name] for name in own], np.int64)[coords]
