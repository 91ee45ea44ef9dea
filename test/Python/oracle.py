"""The meaning of a statement's text, from Python's parser and PyTorch's operators.

It shares nothing with Insum. Every value is a dense tensor with an axis for each of
the indices i, j, k and l, of length 1 where it does not depend on that index.
"""

import ast
import functools
import re
from typing import NamedTuple

import torch

INDICES = "ijkl"
EPSILON = 2.0**-23


class AmbiguousError(Exception):
    """An index could be summed in two places, with different results."""


class Sparse(NamedTuple):
    """A sparse operand, as its dense form and where that has an entry."""

    dense: torch.Tensor
    exists: torch.Tensor


class Value(NamedTuple):
    number: torch.Tensor
    """0 where it does not exist."""
    exists: torch.Tensor
    error: torch.Tensor
    """A bound on what rounding each operation as written to f32 can add up to."""
    spread: torch.Tensor
    """For a sum, its terms' number times their total size. Otherwise 0."""


def make_value(number, exists, error=0.0, spread=0.0):
    exists = exists.expand(torch.broadcast_shapes(exists.shape, number.shape))
    parts = (torch.as_tensor(each, dtype=torch.float64) for each in (error, spread))
    error, spread = (torch.where(exists, each, 0) for each in parts)
    return Value(torch.where(exists, number, 0), exists, error, spread)


def size(value):
    return value.number.detach().abs().double()


def parse(text):
    """Brackets become calls, as Python's parser would drop them."""
    return ast.parse(re.sub(r"(?<!\])\(", "bracket(", text), mode="eval").body


def split_sum(node):
    """The summands and their signs."""
    if isinstance(node, ast.BinOp) and not isinstance(node.op, ast.Mult):
        sign = -1 if isinstance(node.op, ast.Sub) else 1
        return [*split_sum(node.left), (sign, node.right)]
    return [(1, node)]


def split_product(node):
    if isinstance(node, ast.BinOp):
        return [*split_product(node.left), node.right]
    return [node]


def get_bound(call):
    """The indices of sum[...](...), or none for a bracket."""
    return get_free(call.func) if isinstance(call.func, ast.Subscript) else set()


def get_free(node):
    if isinstance(node, ast.Call):
        return get_free(node.args[0]) - get_bound(node)
    if isinstance(node, ast.Name):
        return {node.id} & {*INDICES}
    return set().union(*map(get_free, ast.iter_child_nodes(node)))


def strip_sign(node):
    return node.operand if isinstance(node, ast.UnaryOp) else node


def survey(product, index):
    """Whether a lone factor has the index, and whether a summand lacks it."""
    users = [each for each in split_product(product) if index in get_free(each)]
    if len(users) != 1:
        return False, not users
    user = strip_sign(users[0])
    if not isinstance(user, ast.Call):
        return True, False
    found = [survey(each, index) for _, each in split_sum(user.args[0])]
    return any(lone for lone, _ in found), any(lacks for _, lacks in found)


class Oracle:
    def __init__(self, extents, tensors):
        self.extents, self.tensors = extents, tensors

    def locate(self, node):
        """The position that each subscript gives, and where none is padding."""
        if isinstance(node, ast.Name):
            return (), torch.ones((1,) * 4, dtype=torch.bool)
        place, exists = [], torch.ones((1,) * 4, dtype=torch.bool)
        is_tuple = isinstance(node.slice, ast.Tuple)
        for subscript in node.slice.elts if is_tuple else [node.slice]:
            if isinstance(subscript, ast.Subscript):
                inner, found = self.locate(subscript)
                position = self.tensors[subscript.value.id][inner]
                exists = exists & found & (position >= 0)
                place.append(position.clamp(min=0))
                continue
            ranges = {
                name: torch.arange(length).reshape(
                    [-1 if each == name else 1 for each in INDICES]
                )
                for name, length in self.extents.items()
            }
            code = compile(ast.Expression(subscript), "subscript", "eval")
            place.append(eval(code, ranges) + torch.zeros((1,) * 4, dtype=torch.long))
        return tuple(place), exists

    def factor(self, node, pending):
        if isinstance(node, ast.UnaryOp):
            value = self.factor(node.operand, pending)
            return value._replace(number=-value.number)
        if isinstance(node, ast.Call):
            bound = get_bound(node)
            return self.reduce(self.add(node.args[0], pending - bound), bound)
        if isinstance(node, ast.Constant):
            dtype = torch.long if isinstance(node.value, int) else torch.float64
            number = torch.full((1,) * 4, node.value, dtype=dtype)
            return make_value(number, torch.tensor(True))
        place, exists = self.locate(node)
        tensor = self.tensors[getattr(node, "value", node).id]
        if isinstance(tensor, Sparse):
            tensor, exists = tensor.dense, exists & tensor.exists[place]
        return make_value(tensor[place], exists)

    def reduce(self, value, indices):
        if not indices:
            return value
        axes = [INDICES.index(each) for each in indices]
        terms = value.exists.sum(axes, keepdim=True)
        spread = (terms + 2) * size(value).sum(axes, keepdim=True)
        return make_value(
            value.number.sum(axes, keepdim=True),
            terms > 0,
            value.error.sum(axes, keepdim=True) + EPSILON * spread,
            spread,
        )

    def multiply(self, product, pending, here=frozenset()):
        factors = split_product(product)
        here = here | {
            index
            for index in pending
            if sum(index in get_free(each) for each in factors) > 1
        }

        def times(left, right):
            exists = left.exists & right.exists
            error = left.error * (size(right) + right.error) + right.error * size(left)
            # The second term allows for the parts of complex numbers.
            error = error + 4 * EPSILON * size(left) * size(right)
            number = torch.where(exists, left.number, 0) * torch.where(
                exists, right.number, 0
            )
            return make_value(number, exists, error)

        values = [self.factor(each, pending - here) for each in factors]
        return self.reduce(functools.reduce(times, values), here)

    def total(self, values):
        def plus(left, right):
            number = left.number + right.number
            spread = right.spread + (right.spread > 0) * 8 * size(left)
            error = (
                left.error + right.error + EPSILON * (number.detach().abs() + spread)
            )
            return make_value(number, left.exists | right.exists, error)

        return functools.reduce(
            plus,
            (each._replace(number=sign * each.number) for sign, each in values),
        )

    def add(self, node, pending):
        return self.total(
            (sign, self.multiply(each, pending)) for sign, each in split_sum(node)
        )

    def right_side(self, node, kept):
        values = []
        for sign, product in split_sum(node):
            inside, outside = set(), set()
            for index in get_free(product) - kept:
                lone, lacks = survey(product, index)
                if lone and lacks:
                    raise AmbiguousError(index)
                (outside if lone else inside).add(index)
            values.append((sign, self.multiply(product, inside, outside)))
        return self.total(values)


def evaluate(text, extents, tensors):
    """The result of a statement whose output has plain subscripts, and its error.

    Under += and -=, `tensors` has the output's starting contents.
    """
    left, operator, right = re.split(r" ([-+]?=) ", text)
    axes = re.findall(f"[{INDICES}]", left.partition("[")[2])
    value = Oracle(extents, tensors).right_side(parse(right), {*axes})
    shape = [extents[each] if each in axes else 1 for each in INDICES]
    number, error = (
        torch.einsum(f"{INDICES}->{''.join(axes)}", each.expand(shape))
        for each in (value.number, value.error)
    )
    if operator != "=":
        start = tensors[left.partition("[")[0]]
        number = start + number if operator == "+=" else start - number
    return number, error + EPSILON * number.detach().abs()
