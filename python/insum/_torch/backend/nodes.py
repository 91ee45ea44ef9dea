"""Questions about the nodes of a graph that Dynamo has captured."""

import inspect
import operator
import re
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

_HOMES = torch, torch.nn.functional, torch._C._nn, torch.special, operator
_IN_PLACE = re.compile(
    r".*_|setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|or|xor|matmul|[lr]shift)"
)
_HIDDEN_WRITES = {"batch_norm", "instance_norm", "embedding", "embedding_bag"}
"""These may update running statistics, or limit the norms of a table's rows."""
_RESHAPES = re.compile(
    r"(t|transpose|swapaxes|swapdims|(un)?squeeze|resize(_as)?|as_strided|set|detach)_"
)
SCATTERS = {"scatter_add", "scatter_reduce", "index_add", "index_reduce", "index_put"}


class UnfitError(Exception):
    """Why a node cannot be part of a statement."""


def get_name(node: Any) -> str:
    """The name of one of PyTorch's or Python's operations, and otherwise nothing."""
    if not isinstance(node, Node) or node.op not in ("call_method", "call_function"):
        return ""
    target = getattr(node.target, "overloadpacket", node.target)
    if isinstance(target, str):
        return target
    name = getattr(target, "__name__", "")
    homes = (
        (torch.ops.aten,) if isinstance(target, torch._ops.OpOverloadPacket) else _HOMES
    )
    return name if any(getattr(home, name, None) is target for home in homes) else ""


def get_value(node: Any) -> Any:
    """A stand-in with the shape and the type of the node's value."""
    return node.meta.get("example_value") if isinstance(node, Node) else node


def is_tensor(node: Any) -> bool:
    """Whether it gives an ordinary tensor, and not one of a subclass."""
    value = get_value(node)
    return type(value) is FakeTensor and value.layout is torch.strided


def are_same(left: Any, right: Any) -> bool:
    """Whether two lengths or shapes are equal for every input, which adds no guard."""
    return statically_known_true(sym_eq(left, right))


def apply(handler: Callable[..., Any], node: Node, *first: Any) -> Any:
    """Calls a function whose parameters, after `first`, are those of the operation."""
    try:
        inspect.signature(handler).bind(*first, *node.args, **node.kwargs)
    except TypeError:
        raise UnfitError(
            f"{get_name(node)} has an option that no statement has"
        ) from None
    return handler(*first, *node.args, **node.kwargs)


def list_read(node: Node) -> list[Node]:
    """The inputs whose values it needs, beyond their shapes and types."""
    name, inputs = get_name(node), node.all_input_nodes
    if name == "size" or name.startswith("new_") or name.endswith("_like"):
        return [each for each in inputs if each is not node.args[0]]
    return inputs[:1] if name in ("expand_as", "view_as", "reshape_as") else inputs


def _get_memory(node: Any) -> int | None:
    return get_value(node).untyped_storage()._cdata if is_tensor(node) else None


def _list_written(node: Node) -> list[Node]:
    name = get_name(node)
    if node.op not in ("call_function", "call_method", "call_module"):
        return []
    if not name or "out" in node.kwargs or name.startswith("_"):
        return node.all_input_nodes
    if name in _HIDDEN_WRITES:
        return node.all_input_nodes[1:] if name != "embedding" or _limits(node) else []
    is_in_place = _IN_PLACE.fullmatch(name) or _has_flag(node)
    return node.all_input_nodes[:1] if is_in_place else []


def _has_flag(node: Node) -> bool:
    """Whether an activation or a dropout is given `inplace`, by name or by position."""
    if not inspect.isfunction(node.target):
        return bool(node.kwargs.get("inplace"))
    names = inspect.signature(node.target).parameters
    return bool(
        (dict(zip(names, node.args, strict=False)) | node.kwargs).get("inplace")
    )


def _limits(embedding: Node) -> bool:
    return (*embedding.args[3:4], embedding.kwargs.get("max_norm"))[0] is not None


def _transforms(node: Node) -> bool:
    home = getattr(node.target, "__module__", None) or ""
    return "functorch" in home or "dual" in getattr(node.target, "__name__", "")


class History:
    """When each tensor of a graph is changed, so which reads may be put off."""

    def __init__(self, graph: Graph) -> None:
        self.places = {node: at for at, node in enumerate(graph.nodes)}
        self.writes: dict[int | None, list[int]] = {}
        self.barriers: list[int] = []
        self.impure: set[Node] = set()
        # Why nothing can be taken from the graph.
        self.refusal = ""
        if any(_RESHAPES.fullmatch(get_name(node)) for node in graph.nodes):
            self.refusal = "the graph changes a tensor's shape in place"
        if any(map(_transforms, graph.nodes)):
            self.refusal = "the graph has forward mode or torch.func inside it"
        for node, at in self.places.items():
            for each in _list_written(node):
                self.writes.setdefault(_get_memory(each), []).append(at)
                self.impure.add(node)
            # Such as a switch of autocast or of the recording of gradients.
            is_check = re.search("assert|check", str(node.target))
            if node.op == "call_function" and get_value(node) is None and not is_check:
                self.barriers.append(at)
                self.impure.add(node)
        self.writes.pop(None, None)

    def is_kept(self, node: Node, start: Node, end: Node) -> bool:
        """Whether nothing between two nodes changes this one's tensor."""
        first, last = self.places[start], self.places[end]
        return not any(
            first < at < last for at in self.writes.get(_get_memory(node), ())
        )

    def changes(self, node: Node, start: Node) -> bool:
        """Whether `start` or a later node changes this one's tensor."""
        writes = self.writes.get(_get_memory(node), ())
        return any(at >= self.places[start] for at in writes)

    def can_move(self, node: Node, end: Node) -> bool:
        """Whether computing it just before `end` gives what its tensor then holds."""
        first, last = self.places[node], self.places[end]
        return not any(first < at < last for at in self.barriers) and all(
            self.is_kept(each, node, end) for each in (node, *list_read(node))
        )


def follow_scatters(graph: Graph) -> None:
    """Has whatever follows a scatter in place take its result, which is the same tensor."""
    places = {node: at for at, node in enumerate(graph.nodes)}
    for node, at in places.items():
        name = get_name(node)
        if name.endswith("_") and name[:-1] in SCATTERS and node.args:
            for user in [each for each in node.args[0].users if places[each] > at]:
                user.replace_input_with(node.args[0], node)
