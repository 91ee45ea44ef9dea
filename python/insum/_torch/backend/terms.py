"""The nodes that lead to a reduction, as the text of one term.

A node is written for given subscripts, one for each of its axes. A view only changes
those, and a gather puts an index tensor among them. A node that no term can say stays
in the graph, and its tensor is an operand.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true

from insum._libraries.torch import LIBRARY
from insum._torch.backend import nodes
from insum._torch.backend.nodes import UnfitError, are_same, get_name, get_value

SUM, PRODUCT, ATOM = range(3)
_MOST_DEPTH, _MOST_ACCESSES = 10, 24
"""Within the language's limits, with room for the gradients."""

Subscripts = Sequence[str]


class Term(NamedTuple):
    """Some text, and how tightly its outermost operator binds."""

    text: str
    level: int = ATOM

    def within(self, level: int) -> str:
        """The text as an operand of an operator of that level."""
        return self.text if self.level >= level else f"({self.text})"

    def uses(self, index: str) -> bool:
        """Whether it has this index."""
        return bool(re.search(rf"\b{index}\b", self.text))

    @property
    def gathers(self) -> bool:
        """Whether it has an index tensor."""
        return bool(re.search(r"t\d+\[[^\]]*\[| by ", self.text))


class Operand(NamedTuple):
    """A node of the graph, or what is to be made of it."""

    node: Node
    table: Node | None = None
    """If given, negative values count from the end of that tensor's `axis`."""
    axis: int = 0
    dropout: float = 0
    """If not 0, it stands for the mask of a dropout of this node."""


def _number(value: Any) -> Term:
    if not isinstance(value, int | float) or math.isnan(value):
        raise UnfitError(f"no statement has the number {value!r}")
    return Term(repr(float(value)), SUM if math.copysign(1, value) < 0 else ATOM)


def find_axis(dim: Any, rank: int) -> int:
    """The axis that a `dim` names."""
    if not isinstance(dim, int) or not rank:
        raise UnfitError("its axis is not a constant")
    return dim % rank


class Writer:
    """Writes the term of one statement, which takes the place of the node `end`."""

    def __init__(self, history: nodes.History, end: Node) -> None:
        self.history, self.end = history, end
        self.operands: list[Operand] = []
        self.indices: list[str] = []
        """Those of the whole term."""
        self.checked: tuple[Node, Any] | None = None
        """An index that is an error if negative, and the length of its axis."""
        self.obstacles: dict[Node, str] = {}
        self._count = self._depth = 0
        self._known: dict[Any, Node] = {}
        self._written: dict[tuple[Node, tuple[str, ...]], Term] = {}

    def add_indices(self, count: int) -> list[str]:
        """New indices."""
        self._count += count
        return [f"i{number}" for number in range(self._count - count, self._count)]

    def identify(self, node: Node) -> Node:
        """One node for all that take the same part of a tensor, as in `edges[1]`."""
        if get_name(node) not in ("getitem", "select") or node.kwargs:
            return node
        source, *rest = node.args
        if len(node.all_input_nodes) > 1 or not self.history.can_move(node, self.end):
            return node
        key = get_name(node), self.identify(source), repr(rest)  # type: ignore[arg-type]
        return self._known.setdefault(key, node)

    def access(self, operand: Operand, subscripts: Subscripts) -> Term:
        """An element of a tensor that stays in the graph."""
        value = get_value(operand.node)
        if not isinstance(value, torch.SymInt | torch.SymFloat | int | float):
            if not nodes.is_tensor(operand.node):
                raise UnfitError(f"{operand.node} is no ordinary tensor")
            if value.dtype not in LIBRARY.dtypes or value.is_complex():
                raise UnfitError(f"{operand.node} has the type {value.dtype}")
        operand = operand._replace(node=self.identify(operand.node))
        if operand not in self.operands:
            self.operands.append(operand)
        name = f"t{self.operands.index(operand)}"
        return Term(f"{name}[{','.join(subscripts)}]" if subscripts else name)

    def write(self, node: Any, subscripts: Subscripts) -> Term:
        """An element of a node, or a number."""
        if not isinstance(node, Node):
            return _number(node)
        key = node, tuple(subscripts)
        if key not in self._written:
            try:
                self._written[key] = self.take(node, subscripts)
            except UnfitError as error:
                if str(error):
                    self.obstacles[node] = str(error)
                self._written[key] = self.access(Operand(node), subscripts)
        return self._written[key]

    def take(self, node: Node, subscripts: Subscripts) -> Term:
        """An element of a node, computed within the statement."""
        name = get_name(node)
        if name not in RULES or not nodes.is_tensor(node):
            raise UnfitError
        if not self.history.can_move(node, self.end) or node in self.history.impure:
            raise UnfitError("a tensor or a mode changes before the reduction")
        is_moved = name in MOVES
        if not is_moved and not get_value(node).is_floating_point():
            raise UnfitError
        if self._depth >= _MOST_DEPTH:
            raise UnfitError("the statement would be too deep")
        self._depth += not is_moved
        try:
            term: Term = nodes.apply(RULES[name], node, Place(self, node, subscripts))
        finally:
            self._depth -= not is_moved
        if len(re.findall(r"t\d+", term.text)) > 2 * _MOST_ACCESSES:
            raise UnfitError("the statement would be too long")
        # Inductor computes it once, where the statement would for each use.
        is_shared = len(node.users) > 1 and sum(map(_reads(node), node.users)) > 1
        is_whole = all(map(term.uses, self.indices)) and name not in REDUCTIONS
        if not (is_moved or term.gathers or (is_whole and not is_shared)):
            raise UnfitError
        return term

    def look_up(
        self,
        index: Any,
        subscripts: Subscripts,
        table: Node | None = None,
        axis: int = 0,
    ) -> str:
        """An element of an index tensor. Given a `table`, it may count from the end."""
        if not nodes.is_tensor(index) or get_value(index).dtype not in (
            torch.int32,
            torch.int64,
        ):
            raise UnfitError("its index is no ordinary tensor of int32 or int64")
        if table is None or (
            self.checked
            and self.identify(index) is self.checked[0]
            and are_same(get_value(table).shape[axis], self.checked[1])
        ):
            return self.write(index, subscripts).text
        return self.access(Operand(index, table, axis), subscripts).text

    def find_operand(self, access: str) -> Node:
        """The node that an access reads."""
        return self.operands[int(access[1:].partition("[")[0])].node


def _reads(node: Node) -> Callable[[Node], bool]:
    return lambda user: node in nodes.list_read(user)


class Place(NamedTuple):
    """A node that is being written, and its subscripts."""

    writer: Writer
    node: Node
    subscripts: Subscripts

    @property
    def shape(self) -> Any:
        """That of the node."""
        return get_value(self.node).shape

    def stretch(self, shape: Any) -> list[str]:
        """The subscripts of an operand that is broadcast to the node's shape."""
        return stretch(shape, self.shape, self.subscripts)

    def of(self, operand: Any) -> Term:
        """An element of an operand of an elementwise operation."""
        shape = getattr(get_value(operand), "shape", ())
        return self.writer.write(operand, self.stretch(shape))

    def call(self, function: str, *operands: Any) -> Term:
        """A function of such elements."""
        return Term(f"{function}({', '.join(self.of(each).text for each in operands)})")


def stretch(shape: Any, whole: Any, subscripts: Subscripts) -> list[str]:
    """The subscripts of a tensor that is broadcast to `whole`, which has these."""
    skipped = len(whole) - len(shape)
    found = []
    for own, length, subscript in zip(
        shape, whole[skipped:], subscripts[skipped:], strict=True
    ):
        if not are_same(own, length) and not are_same(own, 1):
            raise UnfitError("whether it broadcasts depends on the data")
        found.append(subscript if are_same(own, length) else "0")
    return found


def is_positive(length: Any) -> bool:
    """Whether a length is never 0."""
    return statically_known_true(length > 0)


def fix(number: Any) -> Any:
    """The present value of a number that Dynamo has made an input, under a guard."""
    value = get_value(number)
    if isinstance(value, torch.SymInt | torch.SymFloat) and value.node.hint is not None:
        return guard_scalar(value)
    return value


RULES: dict[str, Callable[..., Term]] = {}
"""By an operation's name, a function of a `Place` and the operation's arguments."""
MOVES: set[str] = set()
"""The operations that only choose elements."""
REDUCTIONS = "sum", "mean", "amax", "amin", "logsumexp", "softmax"
