"""PyTorch's scatters, in one form."""

from typing import Any, NamedTuple

from torch.fx import Node

from insum._torch.backend import nodes
from insum._torch.backend.nodes import UnfitError, are_same, get_name, get_value


class Scatter(NamedTuple):
    """Reduces `source` into `start`, at the places along `axis` that `places` gives."""

    start: Node
    axis: int
    places: Node
    source: Node
    reduce: str
    counts_start: bool
    spans: bool
    """Whether the index has all the axes of the source, or only those in `axis`'s place."""
    wraps: bool = False
    """Whether a negative index counts from the end."""
    scale: Any = 1


def _scatter_reduce(
    input: Node,
    dim: int,
    index: Node,
    src: Node,
    reduce: str,
    include_self: bool = True,
) -> Scatter:
    return Scatter(input, dim, index, src, reduce, include_self, True)


def _scatter_add(input: Node, dim: int, index: Node, src: Node) -> Scatter:
    return _scatter_reduce(input, dim, index, src, "sum")


def _index_reduce(
    input: Node,
    dim: int,
    index: Node,
    source: Node,
    reduce: str,
    include_self: bool = True,
) -> Scatter:
    return Scatter(input, dim, index, source, reduce, include_self, False)


def _index_add(
    input: Node, dim: int, index: Node, source: Node, alpha: Any = 1
) -> Scatter:
    return Scatter(input, dim, index, source, "sum", True, False, scale=alpha)


def _index_put(
    input: Node, indices: Any, values: Node, accumulate: bool = False
) -> Scatter:
    if not accumulate or len(indices) != 1:
        raise UnfitError("it overwrites, or has several index tensors")
    return Scatter(input, 0, indices[0], values, "sum", True, False, wraps=True)


_FORMS: dict[str, Any] = {
    "scatter_add": _scatter_add,
    "scatter_reduce": _scatter_reduce,
    "index_add": _index_add,
    "index_reduce": _index_reduce,
    "index_put": _index_put,
}


def is_scatter(node: Any) -> bool:
    """Whether `read` knows its operation."""
    return get_name(node).removesuffix("_") in _FORMS


def read(node: Any) -> Scatter:
    """The parts of a scatter that takes every element of its source."""
    if not is_scatter(node):
        raise UnfitError("it is no scatter")
    found: Scatter = nodes.apply(_FORMS[get_name(node).removesuffix("_")], node)
    if not all(map(nodes.is_tensor, (found.start, found.places, found.source))):
        raise UnfitError("an operand is no ordinary tensor")
    start, index, source = (
        tuple(get_value(each).shape)
        for each in (found.start, found.places, found.source)
    )
    if not start or not index or not isinstance(found.axis, int):
        raise UnfitError("an operand has no axes")
    axis = found.axis % len(start)
    middle = index[axis : axis + 1] if found.spans else index
    if not are_same(source, (*start[:axis], *middle, *start[axis + 1 :])) or (
        found.spans and not are_same(index, source)
    ):
        raise UnfitError("its index, its source and its output differ in shape")
    return found._replace(axis=axis)


def starts_at_zero(node: Node, scatter: Scatter, history: nodes.History) -> bool:
    """Whether its output is a tensor of zeros that nothing else reads."""
    start = scatter.start
    return (
        get_name(start) in ("zeros", "new_zeros", "zeros_like")
        and not start.kwargs.get("requires_grad")
        and history.is_kept(start, start, node)
        and (
            not get_name(node).endswith("_")
            or all(x is node or start not in nodes.list_read(x) for x in start.users)
        )
    )
