"""Random programs, each drawn together with its meaning in PyTorch's operators.

Every value is a dense tensor with an axis for each of i, j, k and l, of length 1
where it does not depend on that index.
"""

import functools
import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

INDICES = "ijkl"
EVERYWHERE = torch.ones((1,) * 4, dtype=torch.bool)
FUNCTIONS = {
    "abs({})": torch.abs,
    "exp(tanh({}))": lambda x: x.tanh().exp(),
    "sin({})": torch.sin,
    "cos({})": torch.cos,
    "tanh({})": torch.tanh,
    "erf({})": torch.erf,
    "sigmoid({})": torch.sigmoid,
    "relu({})": torch.relu,
    "silu({})": F.silu,
    "gelu({})": F.gelu,
    "leaky_relu({}, 0.2)": lambda x: F.leaky_relu(x, 0.2),
    "({}) ** 2": lambda x: x**2,
    "log(sigmoid(sin({})))": lambda x: x.sin().sigmoid().log(),
    "sqrt(exp(cos({})))": lambda x: x.cos().exp().sqrt(),
    "rsqrt(sigmoid(cos({})))": lambda x: x.cos().sigmoid().rsqrt(),
}
PAIRS = {
    "minimum({}, {})": torch.minimum,
    "maximum({}, {})": torch.maximum,
    "(({}) / exp(sin({})))": lambda x, y: x / y.sin().exp(),
    "(exp(cos({})) ** sin({}))": lambda x, y: x.cos().exp() ** y.sin(),
}


class Value(NamedTuple):
    number: torch.Tensor
    exists: torch.Tensor
    modes: frozenset | None
    """The indices along which it is sparse."""


class Node(NamedTuple):
    text: str
    free: frozenset
    evaluate: Callable
    """Takes the tensors, whether a function reads it, and whether max or mean does."""


def make(number, exists, modes):
    number, exists = torch.broadcast_tensors(number, exists)
    return Value(torch.where(exists, number, 0), exists, modes)


def meet(function, values):
    """A function exists where all its operands do."""
    exists = functools.reduce(torch.logical_and, (each.exists for each in values))
    modes = [each.modes for each in values if each.modes is not None]
    number = function(*(torch.where(exists, each.number, 1) for each in values))
    return make(number, exists, frozenset().union(*modes) if modes else None)


def add(left, right, strict):
    if strict and (left.modes is None or left.modes != right.modes):
        return meet(torch.add, [left, right])
    both = left.modes is not None and right.modes is not None
    return make(
        left.number + right.number,
        left.exists | right.exists,
        left.modes & right.modes if both else None,
    )


def reduce(kind, value, indices):
    axes = [INDICES.index(each) for each in indices]
    number, exists, modes = value
    if not axes:
        return value
    count = exists.sum(axes, keepdim=True)
    lowest = torch.where(count > 0, -torch.inf, 0).double()
    if kind in ("sum", "mean"):
        number = number.sum(axes, keepdim=True)
        number = number / count.clamp(min=1) if kind == "mean" else number
    elif kind == "min":
        number = torch.where(exists, number, -lowest).amin(axes, keepdim=True)
    else:
        function = torch.amax if kind == "max" else torch.logsumexp
        number = function(torch.where(exists, number, lowest), axes, keepdim=True)
    return make(number, count > 0, modes if modes is None else modes - {*indices})


def softmax(value, index, groups):
    axis, result = INDICES.index(index), 0
    for group in groups.unique():
        exists = value.exists & (groups == group)
        lowest = torch.where(exists.any(axis, keepdim=True), -torch.inf, 0).double()
        shares = torch.where(exists, value.number, lowest).softmax(axis)
        result = result + torch.where(exists, shares, 0)
    return value._replace(number=result)


class Program:
    """A program and its tensors, which all follow from a seed."""

    def __init__(self, seed):
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        pick = self.random.choice
        self.extents = {each: pick([2, 3, 5, 9, 21]) for each in "ij"}
        self.extents |= {"k": pick([1, 2, 3, 4]), "l": pick([2, 5, 8, 32])}
        self.sparse_share = pick([0, 0.3, 0.6])
        self.extremes = pick([False, True])
        self.dense, self.sparse, self.lookups = {}, {}, {}
        self.accesses, self.statements = [], []
        lines = [self.draw_statement(f"S{n}") for n in range(pick([1, 1, 2, 3]))]
        self.text = pick(["; ", "\n"]).join(lines)
        self.outputs = [name for name, _ in self.statements[-pick([1, 1, 1, 2]) :]]

    def position(self, index):
        shape = [-1 if each == index else 1 for each in INDICES]
        return torch.arange(self.extents[index]).reshape(shape)

    def draw_lookup(self, index):
        name = f"I{index}"
        self.lookups.setdefault(name, self.rng.integers(0, 4, self.extents[index]))
        values = torch.tensor(self.lookups[name])
        return f"{name}[{index}]", values[self.position(index)]

    def access(self, name, indices, subscripts):
        def evaluate(tensors, *_):
            number, exists, modes = tensors[name]
            place = tuple(each for _, each in subscripts)
            modes = modes and frozenset(indices[axis] for axis in modes)
            return make(number[place], exists[place] & EVERYWHERE, modes)

        text = f"{name}[{','.join(text for text, _ in subscripts)}]"
        self.accesses.append(Node(text, frozenset(indices), evaluate))
        return self.accesses[-1]

    def draw_access(self):
        pick, name = self.random.choice, f"F{len(self.accesses)}"
        if self.accesses and self.random.random() < 0.35:
            return pick(self.accesses[-4:])
        is_sparse = self.random.random() < self.sparse_share
        indices = (
            pick(["ij", "ij", "ij", "ji", "ijk", "i"])
            if is_sparse
            else pick(["i", "j", "l", "ij", "ik", "jk", "il", "jl", "ikl", "jkl", "kl"])
        )
        subscripts = [(each, self.position(each)) for each in indices]
        shape = [self.extents[each] for each in indices]
        if is_sparse:
            modes = shape[:2]
            cells = int(np.prod(modes))
            count = int(cells * pick([0.3, 0.3, 0.9, 0]))
            # Under max, each duplicate is a term, which no dense tensor can say.
            flat = self.rng.choice(cells, count, replace=not self.extremes)
            coords = np.stack(np.unravel_index(flat, modes))
            self.sparse[name] = coords, self.rng.normal(size=(count, *shape[2:])), modes
            return self.access(name, indices, subscripts)
        if self.random.random() < 0.2:
            subscripts[0], shape[0] = self.draw_lookup(indices[0]), 4
        self.dense[name] = self.rng.normal(size=shape)
        return self.access(name, indices, subscripts)

    def apply(self, template, function, nodes, is_function=True):
        def evaluate(tensors, is_read, strict):
            is_read |= is_function
            return meet(function, [n.evaluate(tensors, is_read, strict) for n in nodes])

        text = template.format(*(each.text for each in nodes))
        return Node(text, frozenset().union(*(each.free for each in nodes)), evaluate)

    def reduction(self, kind, body, indices):
        def evaluate(tensors, is_read, _):
            strict = kind in ("max", "min", "mean")
            inside = body.evaluate(tensors, kind != "sum", strict)
            value = reduce(kind, inside, indices)
            stays_sparse = value.modes is not None and (
                len(value.modes) > 1 or value.modes == inside.modes
            )
            if is_read and not stays_sparse:
                return make(value.number, EVERYWHERE, None)
            return value

        text = f"{kind}[{','.join(indices)}]({body.text})"
        return Node(text, body.free - {*indices}, evaluate) if indices else body

    def draw_softmax(self, body):
        index = self.random.choice(sorted(body.free))
        header, groups = index, torch.zeros((1,) * 4)
        if self.random.random() < 0.25:
            text, groups = self.draw_lookup(index)
            header += f" by {text}"
        return index, Node(
            f"softmax[{header}]({body.text})",
            body.free,
            lambda tensors, *_: softmax(
                body.evaluate(tensors, True, False), index, groups
            ),
        )

    def draw_indices(self, node):
        count = self.random.choice([1, 1, 2])
        return self.random.sample(sorted(node.free), min(count, len(node.free)))

    def draw_where(self, x, y):
        first, second = self.random.choice(["ij", "ji", "kl"])
        if {first, second} <= x.free | y.free:
            holds = self.position(first) <= self.position(second)
            template = f"where({first} <= {second}, {{}}, {{}})"
            return self.apply(template, functools.partial(torch.where, holds), [x, y])
        function = lambda x, y: torch.where(x > 0.25, y, x)  # noqa: E731
        return self.apply("where({0} > 0.25, {1}, {0})", function, [x, y])

    def draw(self, depth):
        pick = self.random.choice
        kinds = ["access", "product", "product", "add", "function", "pair", "where"]
        kind = pick([*kinds, "sum", "reduce", "softmax", "attention"])
        if depth == 0 or kind == "access":
            return self.draw_access()
        x = self.draw(depth - 1)
        if kind == "function" or (not x.free and kind not in kinds):
            template = pick(list(FUNCTIONS))
            return self.apply(f"({template})", FUNCTIONS[template], [x])
        if kind in ("sum", "reduce"):
            others = ["max", "min", "mean"] * self.extremes + ["logsumexp"]
            kind = pick(others) if kind == "reduce" else kind
            return self.reduction(kind, x, self.draw_indices(x))
        if kind == "softmax":
            return self.draw_softmax(x)[1]
        y = self.draw(self.random.randrange(depth))
        if kind == "attention":
            index, weights = self.draw_softmax(x)
            product = self.apply("({} * {})", torch.mul, [weights, y], False)
            return self.reduction("sum", product, [index])
        if kind == "product":
            return self.apply("({} * {})", torch.mul, [x, y], False)
        if kind == "where":
            return self.draw_where(x, y)
        if kind == "pair":
            template = pick(list(PAIRS))
            return self.apply(template, PAIRS[template], [x, y])
        return Node(
            f"({x.text} + {y.text})",
            x.free | y.free,
            lambda *given: add(x.evaluate(*given), y.evaluate(*given), given[2]),
        )

    def draw_statement(self, name):
        pick = self.random.choice
        body = self.draw(pick([1, 2, 2, 3]))
        if self.statements:
            body = self.apply("{} * {}", torch.mul, [self.last, body], False)
        kept = self.random.sample(
            sorted(body.free), min(len(body.free), pick([1, 2, 3]))
        )
        kept = sorted(kept) if self.random.random() < 0.7 else kept
        kind = pick(["sum", "sum", "sum", *["max", "mean"] * self.extremes])
        rest = sorted(body.free - {*kept})
        whole = self.reduction(kind, body, rest)
        line = f"{name}[{','.join(kept)}] " + (
            f"= {whole.text}" if kind == "sum" else f"{kind}= {body.text}"
        )

        def evaluate(tensors):
            strict = kind != "sum"
            number, exists, modes = whole.evaluate(tensors, strict and not rest, strict)
            equation = f"{INDICES}->{''.join(kept)}"
            number = torch.einsum(equation, number)
            axes = {kept.index(each) for each in modes or ()}
            if len(axes) < 2:
                return make(number, torch.tensor(True), None)
            return Value(number, torch.einsum(equation, exists.long()) > 0, axes)

        self.statements.append((name, evaluate))
        self.last = self.access(name, kept, [(e, self.position(e)) for e in kept])
        return line

    def get_leaves(self, dtype):
        """The dense tensors and the sparse ones' values, rounded to a type."""
        arrays = self.dense | {name: each[1] for name, each in self.sparse.items()}
        return {name: torch.tensor(each).to(dtype) for name, each in arrays.items()}

    def evaluate(self, leaves):
        """The outputs, as dense tensors of f64."""
        tensors = {
            name: make(each.double(), torch.tensor(True), None)
            for name, each in leaves.items()
        }
        for name, (coords, _, modes) in self.sparse.items():
            place, values = tuple(torch.tensor(coords)), leaves[name].double()
            dense = values.new_zeros((*modes, *values.shape[1:]))
            exists = torch.zeros(dense.shape, dtype=torch.bool)
            exists[place] = True
            dense = dense.index_put(place, values, accumulate=True)
            tensors[name] = Value(dense, exists, {*range(len(modes))})
        for name, evaluate in self.statements:
            tensors[name] = evaluate(tensors)
        return [tensors[name].number for name in self.outputs]
