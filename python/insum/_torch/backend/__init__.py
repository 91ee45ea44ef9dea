"""The backend "insum" of torch.compile.

It rewrites the graph that Dynamo has captured, before autograd sees it, and hands that
to Inductor. So the gradients of what it takes are Insum's too.
"""

import operator
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node

from insum import _recipes
from insum._torch import gradients, operators
from insum._torch.backend import nodes, statements
from insum._torch.backend.statements import Taken
from insum._torch.backend.terms import Operand


def _compute(text: str, like: Any, start: Any, *tensors: Any) -> Any:
    """`like` gives only the shape and the type, which autocast has set already."""
    operands = {"O": tuple(like.shape) if start is None else start}
    operands |= {f"t{number}": each for number, each in enumerate(tensors)}
    recipe = _recipes.make(text, {})
    # PyTorch counts the zeros that it starts from among the ties, even if left out.
    ties = start is None and _recipes.build(recipe).outputs["O"].is_extreme()
    return gradients.apply(
        recipe, operands, like.dtype, operators.TRACER, ties_with_zero=ties
    )[0]


def _wrap(index: torch.Tensor, table: torch.Tensor, axis: int) -> torch.Tensor:
    return torch.where(index < 0, index + table.shape[axis], index)


def _draw_mask(like: torch.Tensor, share: float) -> torch.Tensor:
    return torch.nn.functional.dropout(like.new_ones(like.shape), share)


def _make(graph: torch.fx.Graph, operand: Operand) -> Node:
    if operand.table is not None:
        return graph.call_function(_wrap, (operand.node, operand.table, operand.axis))
    node = operand.node
    if not operand.dropout:
        return node
    # The dropout becomes a product, so that all its uses have one mask.
    if node.target is not operator.mul:
        source = node.all_input_nodes[0]
        with graph.inserting_before(node):
            mask = graph.call_function(_draw_mask, (source, operand.dropout))
        node.target, node.args, node.kwargs = operator.mul, (source, mask), {}
    return node.all_input_nodes[1]


def _replace(graph: torch.fx.Graph, taken: Taken) -> None:
    """What the statement has made needless stays, until Inductor drops it."""
    node, start, name = taken.node, taken.start, nodes.get_name(taken.node)
    adds = start is not None and "+=" in taken.text
    is_in_place = name.endswith("_")
    users = [*node.users]
    with graph.inserting_before(node.next):
        like = node.all_input_nodes[0] if is_in_place else node
        given = [_make(graph, each) for each in taken.operands]
        given = [
            graph.call_method("clone", (x,)) if x in taken.changed else x for x in given
        ]
        result = graph.call_function(
            _compute, (taken.text, like, None if adds else start, *given)
        )
        if adds and is_in_place:
            result = graph.call_method("add_", (start, result))
        elif adds:
            result = graph.call_method("add", (start, result))
            result = graph.call_method("contiguous", (result,))
        elif start and is_in_place:
            result = graph.call_method("copy_", (start, result))
    result.meta.update(node.meta)
    for user in users:
        user.replace_input_with(node, result)
    if is_in_place:
        graph.erase_node(node)


def _list_modules(module: GraphModule) -> Iterator[GraphModule]:
    """The module, and each part of it that activation checkpointing computes again."""
    yield module
    target = torch.ops.higher_order.tag_activation_checkpoint
    for node in module.graph.find_nodes(op="call_function", target=target):
        yield from _list_modules(getattr(module, node.args[0].target))


def rewrite(module: GraphModule) -> None:
    """Puts statements in place of the nodes that they can compute."""
    for part in _list_modules(module):
        # A later statement may have an earlier one's node as an operand.
        for found in [*statements.find(part.graph)]:
            if isinstance(found, Taken):
                _replace(part.graph, found)
        part.recompile()


def compile_graph(module: GraphModule, inputs: Sequence[Any], **options: Any) -> Any:
    """What torch.compile calls. Its `mode` and `options` are Inductor's."""
    rewrite(module)
    patches = torch._inductor.list_mode_options(options.get("mode") or "default")
    patches = patches | (options.get("options") or {})
    from torch._inductor.compile_fx import compile_fx

    return compile_fx(module, inputs, config_patches=patches or None)


def _locate(node: Node) -> str:
    frames = re.findall(
        r'File "(?:[^"]*/)?([^"]*)", line (\d+)', node.stack_trace or ""
    )
    return nodes.get_name(node) + "".join(f" at {x}:{line}" for x, line in frames[-1:])


def _describe(found: statements.Taken | statements.Left) -> list[str]:
    if not isinstance(found, Taken):
        return [f"left: {_locate(found.node)}, as {found.reason}"]
    names = ", ".join(f"t{at} = {x.node}" for at, x in enumerate(found.operands))
    return [
        f"took: {_locate(found.node)}",
        f"  {found.text}",
        f"  with {names}",
        *(f"  but not {_locate(x)}, as {why}" for x, why in found.obstacles.items()),
    ]


def explain(model: Callable[..., Any], /, *arguments: Any, **named: Any) -> str:
    """Says which statements the backend finds in a model, and which scatters it leaves.

    It runs the model once on these arguments, without compiling it.
    """
    lines: list[str] = []

    def note(module: GraphModule, _: Any) -> Any:
        for part in _list_modules(module):
            for found in reversed([*statements.find(part.graph)]):
                lines.extend(_describe(found))
        return module.forward

    breaks = torch._dynamo.utils.counters["unimplemented"]
    before = breaks.copy()
    torch.compile(model, backend=note)(*arguments, **named)
    if any("sparse Tensor" in reason for reason in breaks - before):
        lines.append(
            "left: the ops on a sparse tensor of PyTorch, as Dynamo captures none; "
            "use insum.sparse(M) @ x"
        )
    return "\n".join(lines or ["PyTorch captured no scatter, and no sum of a gather"])
