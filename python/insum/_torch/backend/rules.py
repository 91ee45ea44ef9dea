"""What each of PyTorch's operations is in a term."""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node

from insum._torch.backend import nodes, softmax
from insum._torch.backend.nodes import UnfitError, are_same, get_name, get_value
from insum._torch.backend.terms import (
    ATOM,
    MOVES,
    PRODUCT,
    RULES,
    SUM,
    Operand,
    Place,
    Term,
    find_axis,
    fix,
    is_positive,
    stretch,
)

Rule = Callable[..., Term]
_COMPARISONS = {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_WHOLE = slice(None)
_STORED = re.compile(r"[^ (]+")
"""A number or an access: any operator has blanks, and any function a bracket."""


def _rule(names: str, *, moves: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), rule))
        MOVES.update(names.split() if moves else ())
        return rule

    return register


def _get_shape(node: Any) -> Any:
    if not nodes.is_tensor(node):
        raise UnfitError
    return get_value(node).shape


# Views


@_rule("view reshape view_as reshape_as squeeze unsqueeze flatten", moves=True)
@_rule("contiguous clone", moves=True)
def _reshape(at: Place, input: Node, *_: Any, **__: Any) -> Term:
    shape = _get_shape(input)
    kept = [
        pair
        for pair in zip(at.shape, at.subscripts, strict=True)
        if not are_same(pair[0], 1)
    ]
    lengths = [each for each in shape if not are_same(each, 1)]
    if get_value(input).dtype != get_value(at.node).dtype:
        raise UnfitError
    if not are_same(lengths, [length for length, _ in kept]):
        raise UnfitError("it splits or merges axes")
    rest = iter(subscript for _, subscript in kept)
    return at.writer.write(
        input, ["0" if are_same(x, 1) else next(rest) for x in shape]
    )


@_rule("expand expand_as broadcast_to", moves=True)
def _expand(at: Place, input: Node, *_: Any, **__: Any) -> Term:
    return at.of(input)


@_rule("permute", moves=True)
def _permute(at: Place, input: Node, *dims: Any) -> Term:
    dims = dims[0] if len(dims) == 1 and not isinstance(dims[0], int) else dims
    axes = [find_axis(dim, len(at.shape)) for dim in dims]
    return at.writer.write(
        input, [at.subscripts[axes.index(x)] for x in range(len(at.shape))]
    )


@_rule("transpose", moves=True)
def _transpose(at: Place, input: Node, dim0: int, dim1: int) -> Term:
    axes = [*range(len(at.shape))]
    first, second = (find_axis(dim, len(axes)) for dim in (dim0, dim1))
    axes[first], axes[second] = second, first
    return _permute(at, input, axes)


@_rule("t", moves=True)
def _reverse(at: Place, input: Node) -> Term:
    return at.writer.write(input, at.subscripts[::-1])


@_rule("to float type_as", moves=True)
def _convert(at: Place, input: Node, *_: Any, **__: Any) -> Term:
    """A statement computes narrow floats in f32 anyway."""
    _get_shape(input)
    old, new = get_value(input), get_value(at.node)
    widens = old.dtype in (torch.float16, torch.bfloat16) and new.dtype == torch.float32
    if old.device != new.device or (old.dtype != new.dtype and not widens):
        raise UnfitError("it rounds, or moves to another device")
    return at.of(input)


# Gathers


@_rule("index_select", moves=True)
def _index_select(at: Place, input: Node, dim: int, index: Node) -> Term:
    subscripts = [*at.subscripts]
    axis = find_axis(dim, len(subscripts))
    own = subscripts[axis : axis + len(_get_shape(index))]
    subscripts[axis] = at.writer.look_up(index, own)
    return at.writer.access(Operand(input), subscripts)


@_rule("gather", moves=True)
def _gather(at: Place, input: Node, dim: int, index: Node) -> Term:
    subscripts, shape = [*at.subscripts], [*_get_shape(input)]
    axis = find_axis(dim, len(subscripts))
    shape[axis] = at.shape[axis]
    if not are_same(shape, [*at.shape]):
        raise UnfitError("its index covers only part of its input")
    subscripts[axis] = at.writer.look_up(index, at.subscripts)
    return at.writer.access(Operand(input), subscripts)


@_rule("embedding", moves=True)
def _embedding(
    at: Place, input: Node, weight: Node, *options: Any, **named: Any
) -> Term:
    if at.node.target is not torch.nn.functional.embedding:
        input, weight = weight, input
        options = tuple(None if each == -1 else each for each in options)
    names = "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse"
    named |= dict(zip(names, options, strict=False))
    named.pop("norm_type", None)
    if any(each is not None and each is not False for each in named.values()):
        raise UnfitError("an option changes its table or its gradient")
    *rows, column = at.subscripts
    return at.writer.access(Operand(weight), [at.writer.look_up(input, rows), column])


@_rule("getitem", moves=True)
def _subscript(at: Place, input: Node, key: Any) -> Term:
    keys = [*key] if isinstance(key, tuple) else [key]
    shape = _get_shape(input)
    if all(each is None or each is ... or each == _WHOLE for each in keys):
        return _reshape(at, input)
    if ... in keys:
        gap = keys.index(...)
        keys[gap : gap + 1] = [_WHOLE] * (len(shape) - len(keys) + 1)
    axes = [axis for axis, each in enumerate(keys) if each != _WHOLE]
    if not all(nodes.is_tensor(keys[axis]) for axis in axes):
        raise UnfitError
    if not axes or axes != [*range(axes[0], axes[-1] + 1)]:
        raise UnfitError("its index tensors are not adjacent")
    first, last = axes[0], len(at.shape) - (len(shape) - axes[-1] - 1)
    middle = at.shape[first:last], at.subscripts[first:last]
    lookups = [
        at.writer.look_up(keys[axis], _fit(keys[axis], *middle), input, axis)
        for axis in axes
    ]
    subscripts = [*at.subscripts[:first], *lookups, *at.subscripts[last:]]
    return at.writer.access(Operand(input), subscripts)


def _fit(index: Node, whole: Any, subscripts: Any) -> list[str]:
    if len(get_value(index).shape) > len(whole):
        raise UnfitError
    return stretch(get_value(index).shape, whole, subscripts)


# Elementwise operations


def scale(term: Term, factor: Term | None) -> Term:
    """A product, in which no bracket fixes the order."""
    if factor is None:
        return term
    return Term(f"{term.within(PRODUCT)} * {factor.within(PRODUCT)}", PRODUCT)


def _add(symbol: str, at: Place, input: Any, other: Any, alpha: Any = 1) -> Term:
    right = scale(at.of(other), None if alpha == 1 else at.of(alpha))
    return Term(f"{at.of(input).text} {symbol} {right.within(PRODUCT)}", SUM)


RULES["add"] = functools.partial(_add, "+")
RULES["sub"] = RULES["subtract"] = functools.partial(_add, "-")


@_rule("mul multiply")
def _multiply(at: Place, input: Any, other: Any) -> Term:
    return scale(at.of(input), at.of(other))


@_rule("truediv div divide true_divide")
def _divide(at: Place, input: Any, other: Any) -> Term:
    return softmax.write(at, input, other) or Term(
        f"{at.of(input).within(PRODUCT)} / {at.of(other).within(ATOM)}", PRODUCT
    )


@_rule("reciprocal")
def _invert(at: Place, input: Node) -> Term:
    return Term(f"1.0 / {at.of(input).within(ATOM)}", PRODUCT)


@_rule("neg negative")
def _negate(at: Place, input: Node) -> Term:
    return Term(f"-{at.of(input).within(PRODUCT)}", SUM)


@_rule("pow square")
def _raise(at: Place, input: Any, exponent: Any = 2) -> Term:
    base, power = at.of(input).within(ATOM), at.of(exponent).within(ATOM)
    return Term(f"{base} ** {power}", PRODUCT)


@_rule("abs sqrt rsqrt exp log sin cos tanh erf sigmoid relu silu")
def _apply(at: Place, input: Node, inplace: bool = False) -> Term:
    return at.call(get_name(at.node), input)


@_rule("gelu")
def _gelu(at: Place, input: Node, approximate: str = "none") -> Term:
    if approximate != "none":
        raise UnfitError("it is approximate")
    return at.call("gelu", input)


@_rule("leaky_relu")
def _leak(
    at: Place, input: Node, negative_slope: Any = 0.01, inplace: bool = False
) -> Term:
    return at.call("leaky_relu", input, fix(negative_slope))


@_rule("minimum maximum")
def _choose(at: Place, input: Node, other: Node) -> Term:
    return at.call(get_name(at.node), input, other)


@_rule("clamp clip")
def _clamp(at: Place, input: Node, min: Any = None, max: Any = None) -> Term:
    """Unlike `maximum`, this passes the whole gradient at a bound."""
    text = at.of(input).text
    for symbol, bound in (("<", min), (">", max)):
        if nodes.is_tensor(bound):
            raise UnfitError("a bound is a tensor")
        if bound is not None:
            limit = at.of(fix(bound)).text
            text = f"where({text} {symbol} {limit}, {limit}, {text})"
    return Term(text)


def _test(at: Place, condition: Node) -> str:
    """Only stored numbers are compared, as one that is computed again may round otherwise."""
    name, writer = get_name(condition), at.writer
    if (
        name in _COMPARISONS
        and len(condition.args) == 2
        and writer.history.can_move(condition, writer.end)
        and all(
            get_value(each).dtype in (torch.float32, torch.float64)
            for each in condition.all_input_nodes
            if nodes.is_tensor(each)
        )
    ):
        left, right = sides = [*map(at.of, condition.args)]
        if all(_STORED.fullmatch(each.text) for each in sides):
            return f"{left.text} {_COMPARISONS[name]} {right.text}"
    return at.of(condition).text


@_rule("where")
def _where(at: Place, condition: Node, input: Any, other: Any) -> Term:
    if at.node.op == "call_method":
        condition, input = input, condition
    return Term(
        f"where({_test(at, condition)}, {at.of(input).text}, {at.of(other).text})"
    )


@_rule("masked_fill")
def _fill(at: Place, input: Node, mask: Node, value: Any) -> Term:
    return Term(f"where({_test(at, mask)}, {at.of(value).text}, {at.of(input).text})")


@_rule("dropout", moves=True)
def _drop(
    at: Place, input: Node, p: Any = 0.5, training: bool = True, inplace: bool = False
) -> Term:
    if not training or fix(p) == 0:
        return at.of(input)
    # A mask for wide values would take as much memory as they do.
    term = at.of(input)
    if not term.text.startswith("softmax"):
        raise UnfitError("it is random")
    return scale(
        term, at.writer.access(Operand(at.node, dropout=fix(p)), at.subscripts)
    )


# Reductions


@_rule("sum mean amax amin logsumexp")
def _reduce(at: Place, input: Node, dim: Any = None, keepdim: bool = False) -> Term:
    shape, name = _get_shape(input), get_name(at.node)
    dims = dim if isinstance(dim, list | tuple) else [] if dim is None else [dim]
    axes = sorted({find_axis(each, len(shape)) for each in dims or range(len(shape))})
    if name != "sum" and not all(is_positive(shape[axis]) for axis in axes):
        raise UnfitError("it may have no terms")
    subscripts = [
        x for axis, x in enumerate(at.subscripts) if not keepdim or axis not in axes
    ]
    bound = []
    for axis in axes:
        own = [] if are_same(shape[axis], 1) else at.writer.add_indices(1)
        subscripts.insert(axis, own[0] if own else "0")
        bound += own
    term = at.writer.write(input, subscripts)
    if not all(map(term.uses, bound)):
        raise UnfitError("it runs along an axis that is only broadcast")
    name = {"amax": "max", "amin": "min"}.get(name, name)
    return Term(f"{name}[{','.join(bound)}]({term.text})") if bound else term


@_rule("softmax")
def _normalize(
    at: Place, input: Node, dim: Any = None, _stacklevel: int = 3, dtype: Any = None
) -> Term:
    index = at.subscripts[find_axis(dim, len(at.shape))]
    term = at.of(input)
    converts = dtype is not None or not isinstance(_stacklevel, int)
    if converts or index == "0" or not term.uses(index):
        raise UnfitError("it converts, or runs along an axis that is only broadcast")
    return Term(f"softmax[{index}]({term.text})")
