"""Finds the statements in a graph, from its last node to its first."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from torch.fx import Graph, Node

from insum._torch.backend import nodes, rules, scatters
from insum._torch.backend.nodes import UnfitError, are_same, get_name, get_value
from insum._torch.backend.terms import (
    ATOM,
    REDUCTIONS,
    RULES,
    Operand,
    Place,
    Term,
    Writer,
)

_COMBINERS = {"sum": "+=", "amax": "max=", "amin": "min=", "mean": "mean="}
_QUOTIENTS = "truediv", "div", "divide", "true_divide"


class Taken(NamedTuple):
    """A statement that gives the value of a node."""

    node: Node
    text: str
    operands: list[Operand]
    """Named t0, t1 and so on."""
    start: Node | None
    """What a scatter reduces into, unless that is zeros."""
    obstacles: dict[Node, str]
    """Why some of the operands are not computed within it."""
    changed: set[Node]
    """The operands that are changed later, though the backward pass may read them."""


class Left(NamedTuple):
    """A scatter that stays with Inductor."""

    node: Node
    reason: str


def _finish(writer: Writer, text: str, start: Node | None = None) -> Taken:
    """Numbers tensors and indices as the text has them, so that like layers share code."""
    names: dict[str, dict[str, int]] = {"t": {}, "i": {}}

    def rename(match: re.Match[str]) -> str:
        known = names[match[1]]
        return f"{match[1]}{known.setdefault(match[2], len(known))}"

    text = re.sub(r"\b([ti])(\d+)\b", rename, text)
    operands = [writer.operands[int(number)] for number in names["t"]]
    if len(names["i"]) > 16:
        raise UnfitError("it has too many axes")
    obstacles = {
        each.node: writer.obstacles[each.node]
        for each in operands
        if each.node in writer.obstacles
    }
    changed = {x.node for x in operands if writer.history.changes(x.node, writer.end)}
    return Taken(writer.end, text, operands, start, obstacles, changed)


def _check_result(node: Node) -> None:
    value = get_value(node)
    if not nodes.is_tensor(node) or value.device.type not in ("cpu", "cuda"):
        raise UnfitError("it gives no ordinary tensor on the CPU or a CUDA device")
    if not value.is_floating_point() or value.dtype.itemsize < 2:
        raise UnfitError(f"it gives {value.dtype}")
    if not value.is_contiguous():
        raise UnfitError("its result is not row-major")


def _take_scatter(node: Node, history: nodes.History) -> Taken:
    _check_result(node)
    scatter, writer = scatters.read(node), Writer(history, node)
    is_fresh = scatters.starts_at_zero(node, scatter, history)
    is_extreme = scatter.reduce in ("amax", "amin")
    if scatter.reduce not in _COMBINERS or (
        scatter.reduce == "mean" and scatter.counts_start
    ):
        raise UnfitError(f"no statement reduces by {scatter.reduce} in that way")
    if not is_fresh and not scatter.counts_start:
        raise UnfitError("it overwrites part of a tensor that is not zeros")

    axis, shape = scatter.axis, get_value(scatter.source).shape
    indices = writer.add_indices(len(shape))
    writer.indices = [
        x for x, n in zip(indices, shape, strict=True) if not are_same(n, 1)
    ]
    end = axis + (1 if scatter.spans else get_value(scatter.places).ndim)
    own = indices if scatter.spans else indices[axis:end]
    row = writer.look_up(scatter.places, own, scatter.start if scatter.wraps else None)
    if not scatter.wraps:
        writer.checked = writer.find_operand(row), get_value(scatter.start).shape[axis]
    term = writer.write(scatter.source, indices)
    if scatter.scale != 1:
        term = rules.scale(term, writer.write(scatter.scale, []))
    if not all(Term(row).uses(x) for x in indices[axis:end] if x in writer.indices):
        raise UnfitError("its index is only broadcast along the scattered axis")
    is_narrow = all(map(Term(row).uses, writer.indices))
    if not is_extreme and not term.gathers and (is_narrow or not is_fresh):
        raise UnfitError("it gathers nothing, so Inductor does as well")
    cell = ",".join([*indices[:axis], row, *indices[end:]])
    needs_start = not is_fresh or (is_extreme and scatter.counts_start)
    text = f"O[{cell}] {_COMBINERS[scatter.reduce]} {term.text}"
    return _finish(writer, text, scatter.start if needs_start else None)


def _take_reduction(node: Node, history: nodes.History) -> Taken | None:
    """Inductor does as well with one that gathers nothing."""
    writer = Writer(history, node)
    try:
        _check_result(node)
        indices = writer.indices = writer.add_indices(get_value(node).ndim)
        term = nodes.apply(RULES[get_name(node)], node, Place(writer, node, indices))
        is_softmax = term.text.startswith("softmax[") and term.level == ATOM
        if not term.gathers or (get_name(node) in _QUOTIENTS and not is_softmax):
            return None
        left = f"O[{','.join(indices)}]" if indices else "O"
        return _finish(writer, f"{left} = {term.text}")
    except UnfitError:
        return None


def find(graph: Graph) -> Iterator[Taken | Left]:
    """What becomes of each scatter or reduction that the results still need."""
    nodes.follow_scatters(graph)
    history = nodes.History(graph)
    needed: set[Node] = set()
    for node in reversed(graph.nodes):
        found: Taken | Left | None = None
        if (
            node not in needed
            and node.op != "output"
            and not _has_effect(node, history)
        ):
            continue
        if scatters.is_scatter(node):
            try:
                if history.refusal:
                    raise UnfitError(history.refusal)
                found = _take_scatter(node, history)
            except UnfitError as error:
                found = Left(node, str(error))
        elif get_name(node) in (*REDUCTIONS, *_QUOTIENTS) and not history.refusal:
            found = _take_reduction(node, history)
        if isinstance(found, Taken):
            needed.update(each.node for each in found.operands if not each.dropout)
            needed.update([found.start] if found.start else [])
        else:
            needed.update(nodes.list_read(node))
        if found:
            yield found


def _has_effect(node: Node, history: nodes.History) -> bool:
    """Whether it changes a tensor that another node could see."""
    if node not in history.impure or not scatters.is_scatter(node):
        return node in history.impure
    start = node.all_input_nodes[0]
    is_new = get_name(start).removeprefix("new_").removesuffix("_like") in (
        "zeros",
        "full",
    )
    return not is_new or sum(start in nodes.list_read(x) for x in start.users) > 1
