"""Finds a softmax over groups among the scatters and gathers that spell it.

    w = exp(s - scatter_max(s, T)[T])
    w / (scatter_sum(w, T) + 1e-16)[T]

The totals are at least 1, so a number that small changes none.
"""

from typing import Any

import torch
from torch.fx import Node

from insum._torch.backend import nodes, scatters
from insum._torch.backend.nodes import UnfitError, get_name, get_value
from insum._torch.backend.terms import Place, Term


class _Matcher:
    def __init__(self, at: Place) -> None:
        self.at, self.writer = at, at.writer
        self.keys: set[tuple[int, str]] = set()

    def split(self, node: Any, *names: str) -> Any:
        """The arguments of a node, if it is one of these operations."""
        if (
            get_name(node) not in names
            or node.kwargs
            or not self.writer.history.can_move(node, self.writer.end)
        ):
            raise UnfitError
        return node.args

    def note_key(self, axis: Any, index: Any, spans: bool) -> None:
        subscripts = self.at.subscripts
        if getattr(get_value(index), "ndim", 0) != (len(subscripts) if spans else 1):
            raise UnfitError
        axis %= len(subscripts)
        own = subscripts if spans else subscripts[axis : axis + 1]
        self.keys.add((axis, self.writer.look_up(index, own)))

    def ungather(self, node: Any) -> Any:
        """The table of a gather by the key."""
        name = get_name(node)
        table, *rest = self.split(node, "index_select", "gather", "getitem")
        axis, index = (0, *rest) if name == "getitem" else rest
        self.note_key(axis, index, name == "gather")
        return table

    def undetach(self, node: Any) -> Any:
        return self.split(node, "detach")[0] if get_name(node) == "detach" else node

    def unscatter(self, node: Any, reduce: str) -> Any:
        """The source of a scatter by the key."""
        found, history = scatters.read(node), self.writer.history
        is_plain = found.reduce == reduce and found.scale == 1 and not found.wraps
        if not is_plain or not history.can_move(node, self.writer.end):
            raise UnfitError
        if reduce == "sum" and not scatters.starts_at_zero(node, found, history):
            raise UnfitError
        if (
            reduce == "amax"
            and found.counts_start
            and not self.is_lowest(found.start, node)
        ):
            raise UnfitError
        self.note_key(found.axis, found.places, found.spans)
        return found.source

    def is_lowest(self, start: Node, scatter: Node) -> bool:
        return (
            get_name(start) in ("full", "new_full", "full_like")
            and -torch.inf in (*start.args, start.kwargs.get("fill_value"))
            and self.writer.history.is_kept(start, start, scatter)
        )

    def match(self, weights: Any, totals: Any) -> Term:
        (shifted,) = self.split(weights, "exp")
        totals = self.add_nothing(self.ungather(self.add_nothing(totals)))
        scores, tops = self.split(shifted, "sub", "subtract")
        tops = self.undetach(self.ungather(self.undetach(tops)))
        if (
            self.unscatter(totals, "sum") is not weights
            or self.undetach(self.unscatter(tops, "amax")) is not scores
            or len(self.keys) > 1
            or not nodes.are_same(get_value(scores).shape, self.at.shape)
        ):
            raise UnfitError
        ((axis, key),) = self.keys
        index, term = self.at.subscripts[axis], self.at.of(scores)
        if not key.endswith(f"[{index}]") or key.count("[") > 1 or not term.uses(index):
            raise UnfitError
        return Term(f"softmax[{index} by {key}]({term.text})")

    def add_nothing(self, node: Any) -> Any:
        if get_name(node) != "add":
            return node
        total, small = self.split(node, "add")
        if not isinstance(small, float) or not nodes.is_tensor(node):
            raise UnfitError
        if not 0 <= small <= torch.finfo(get_value(node).dtype).eps / 2:
            raise UnfitError
        return total


def write(at: Place, weights: Any, totals: Any) -> Term | None:
    """The softmax that this quotient is, if any."""
    try:
        return _Matcher(at).match(weights, totals)
    except UnfitError:
        return None
