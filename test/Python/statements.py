"""Hypothesis strategies for statements with their operands and options.

The structure of a case is drawn, so that it shrinks. Its numbers follow from a seed.
"""

import dataclasses
import math

import ml_dtypes
import numpy as np
from hypothesis import strategies as st

import insum

FLOATS = [np.float32, np.float64, np.float16, ml_dtypes.bfloat16]
EXTENTS = [2, 3, 1, 4, 5, 7, 8, 0, 12, 13, 16, 17, 31, 32, 33, 64, 65, 128, 130]
LAYOUTS = ["plain", "plain", "transposed", "stepped", "reversed", "offset", "padded"]
ARCHS = ["sm_90a", "sm_80"]


@dataclasses.dataclass
class Tensor:
    shape: tuple
    dtype: type
    layout: str = "plain"
    # For an index tensor, the length of the axis that it subscripts.
    bound: int | None = None
    # For a sparse tensor, its sparse axes and its entries for each coordinate.
    modes: int = 0
    density: float = 0


@dataclasses.dataclass
class Case:
    text: str
    tensors: dict
    # The indices of the indirect statement, which a schedule must match.
    indices: int
    options: dict
    omit_output: bool = False
    infinities: bool = False
    seed: int = 0

    def make_operands(self):
        rng = np.random.default_rng(self.seed)
        return {
            name: self._make(rng, name, each) for name, each in self.tensors.items()
        }

    def _make(self, rng, name, tensor):
        if tensor.bound is not None:
            low = -1 if "padding" in self.options else 0
            values = rng.integers(low, tensor.bound, tensor.shape)
            return lay_out(np.asarray(values, tensor.dtype), tensor.layout)
        if name == "Out" and self.omit_output:
            return tensor.shape
        shape = tensor.shape
        if tensor.modes:
            sparse = shape[: tensor.modes]
            entries = math.ceil(tensor.density * math.prod(sparse))
            # Squaring makes a few rows long and leaves many empty.
            draws = rng.random((tensor.modes, entries)) ** 2
            coords = (draws * np.array(sparse)[:, None]).astype(np.int64)
            shape = (entries, *shape[tensor.modes :])
        # Small integers make every sum exact, so that one lost term shows.
        values = np.asarray(rng.integers(-3, 4, shape), np.float64)
        if self.infinities:
            values[rng.random(shape) < 0.02] = np.inf
        values = values.astype(tensor.dtype)
        if tensor.modes:
            return insum.sparse((coords, values, sparse), integers=True)
        return lay_out(values, tensor.layout)


def lay_out(array, layout):
    """A copy of `array` with other strides, inside memory that is filled with 77."""
    if array.ndim == 0 or layout == "plain":
        return array
    if layout == "broadcast":
        return np.broadcast_to(array[:1], array.shape)
    room, view = {
        "transposed": (array.shape[::-1], lambda x: x.T),
        "stepped": ((*array.shape[:-1], 2 * array.shape[-1]), lambda x: x[..., ::2]),
        "reversed": (array.shape, lambda x: x[::-1]),
        "offset": ((array.size + 1,), lambda x: x[1:].reshape(array.shape)),
        "padded": ((*array.shape[:-1], array.shape[-1] + 8), lambda x: x[..., :-8]),
    }[layout]
    result = view(np.full(room, 77, array.dtype))
    result[...] = array
    return result


class Builder:
    def __init__(self, draw, extents):
        self.draw = draw
        self.extents = extents
        self.tensors = {}
        self.lookups = []
        self.used = set()

    def add(self, name, subscripts, dtype, **details):
        """Declares a tensor from (text, length) pairs, and returns its access."""
        layouts = LAYOUTS if name == "Out" else [*LAYOUTS, "broadcast"]
        shape = tuple(length for _, length in subscripts)
        layout = self.draw(st.sampled_from(layouts))
        self.tensors[name] = Tensor(shape, dtype, layout, **details)
        return f"{name}[{','.join(text for text, _ in subscripts)}]"

    def index(self, name):
        self.used.add(name)
        return name, self.extents[name]

    def subscript(self, depth, names=None):
        kinds = ["index"] * 5 + ["constant"] + ["lookup"] * 2 * (depth < 2)
        kind = self.draw(
            st.sampled_from(kinds + ["again"] * bool(self.lookups and not names))
        )
        if kind == "index":
            return self.index(self.draw(st.sampled_from(names or list(self.extents))))
        if kind == "again":
            return self.draw(st.sampled_from(self.lookups))
        length = self.draw(st.sampled_from([3, 1, 2, 8, 17]))
        if kind == "constant":
            return str(self.draw(st.integers(0, length - 1))), length
        return self.lookup(self.subscripts(2, depth + 1, names), length)

    def lookup(self, subscripts, length):
        dtype = self.draw(st.sampled_from([np.int32, np.int64]))
        text = self.add(f"I{len(self.tensors)}", subscripts, dtype, bound=length)
        self.lookups.append((text, length))
        return text, length

    def subscripts(self, most, depth=0, names=None):
        count = self.draw(st.sampled_from([*range(1, most + 1), 0]))
        result = []
        for _ in range(count):
            if math.prod(length for _, length in result) < 2000:
                result.append(self.subscript(depth, names))
        return result

    def finish(self, output, factors, options):
        indices = len(self.used)
        format = options.get("formats", {}).get("A", "")
        blocks = "block" in format
        if "A" in self.tensors:
            indices += 2 - (0 if blocks else self.tensors["A"].modes)
        if self.draw(st.booleans()):
            options["padding"] = -1
        if "split" not in format and self.draw(
            st.sampled_from([False, False, False, True])
        ):
            options["deterministic"] = True
        options["out_dtype"] = self.tensors["Out"].dtype
        # The zeros of a forced block are values, and the reference has none.
        combiner = self.draw(
            st.sampled_from(
                ["=", "+=", "=", "+=", *(() if blocks else ("max=", "min=", "mean="))]
            )
        )
        return Case(
            f"{output} {combiner} {' * '.join(factors)}",
            self.tensors,
            indices,
            options,
            omit_output=self.draw(st.sampled_from([False, False, True])),
            infinities=not blocks and self.draw(st.booleans()),
            seed=self.draw(st.integers(0, 1000)),
        )


def draw_extents(draw, names, choices=EXTENTS, most=20_000):
    extents = {}
    for name in names:
        room = most // max(1, math.prod(max(1, each) for each in extents.values()))
        extents[name] = draw(
            st.sampled_from([each for each in choices if each <= room] or [1])
        )
    return extents


def draw_format(draw, modes, sizes=(2, 1, 3, 4, 8)):
    groups = [1, 2, 3, 4, 8, 32] if modes > 1 else [1]
    kind = draw(
        st.sampled_from(["auto", "group", "block"] if sizes[0] < 8 else ["block"])
    )
    if kind == "auto":
        return kind
    text = f"group:{draw(st.sampled_from(groups))}"
    if kind == "block":
        text = "block:" + "x".join(
            str(draw(st.sampled_from(sizes))) for _ in range(modes)
        )
        text += f",group:{draw(st.sampled_from(groups[:3]))}"
    tables = [
        "",
        "",
        ",run:1",
        ",run:1,split:2",
        ",run:4,split:3",
        ",run:64,split:8",
        ",run:2,split:2,ordered",
        ",run:2,split:2,gang:4",
    ]
    if kind == "block":
        tables += [",run:1,split:64,wave:2/1", ",run:1,split:64,wave:7/2,ordered"]
    others = [
        "",
        "",
        ",bits:64",
        ",bits:16",
        ",reordered",
        f",mode:{modes - 1}",
        ",mode:0" + ",complete" * (modes > 1),
    ]
    return text + draw(st.sampled_from(tables)) + draw(st.sampled_from(others))


@st.composite
def products(draw, extents=EXTENTS, most=20_000, floats=FLOATS):
    """Any product of up to five factors, at most one of them sparse."""
    names = "ijkl"[: draw(st.integers(1, 4))]
    builder = Builder(draw, draw_extents(draw, names, extents, most))
    common = draw(st.sampled_from(floats))
    dtypes = st.sampled_from([common] * 6 + floats)
    factors, options = [], {}
    if draw(st.booleans()):
        modes = draw(
            st.lists(st.sampled_from(names), min_size=1, max_size=3, unique=True)
        )
        subscripts = [
            *map(builder.index, modes),
            *builder.subscripts(draw(st.integers(0, 1))),
        ]
        density = draw(st.sampled_from([0.3, 0, 0.02, 1.5]))
        factors.append(
            builder.add(
                "A", subscripts, draw(dtypes), modes=len(modes), density=density
            )
        )
        options["formats"] = {"A": draw_format(draw, len(modes))}
    for number in range(draw(st.integers(1 - len(factors), 5 - len(factors)))):
        if draw(st.sampled_from([False] * 7 + [True])):
            factors.append(draw(st.sampled_from(["2", "0.5", "-1", "0"])))
        else:
            factors.append(
                builder.add(f"F{number}", builder.subscripts(3), draw(dtypes))
            )
    output = builder.add("Out", builder.subscripts(3), draw(dtypes))
    return builder.finish(output, draw(st.permutations(factors)), options)


class SumBuilder(Builder):
    """Also draws affine subscripts, and sparse factors with any subscripts."""

    def affine(self, names):
        steps = [(name, self.draw(st.sampled_from([1, 2, -1]))) for name in names]
        ends = [size * max(self.extents[name] - 1, 0) for name, size in steps]
        offset = self.draw(st.integers(0, 2)) - sum(end for end in ends if end < 0)
        text = "".join(f"{size:+}*{name}" for name, size in steps)
        return f"{text}+{offset}", offset + sum(end for end in ends if end > 0) + 2

    def any_subscript(self, known, sparse=False):
        """Affine ones use the `known` indices, which have an extent already."""
        kinds = ["index"] * 6 + ["other"] + ["affine"] * bool(known)
        kind = self.draw(st.sampled_from(kinds))
        if kind == "affine":
            names = st.sampled_from(sorted(known))
            return self.affine(
                self.draw(st.lists(names, min_size=1, max_size=2, unique=True))
            )
        if kind == "other":
            return ("1", 3) if sparse else self.subscript(1)
        return self.index(self.draw(st.sampled_from(list(self.extents))))

    def product(self, known, dtypes):
        factors = []
        for _ in range(self.draw(st.sampled_from([2, 1, 3, 4]))):
            modes = self.draw(st.sampled_from([2, 0, 2, 0, 1, 3]))
            axes = self.draw(st.sampled_from([0, 0, 0, 1] if modes else [1, 2, 0]))
            subscripts = [
                self.any_subscript(known, sparse=True)
                for _ in range(modes + axes if modes else 0)
            ]
            subscripts += [
                self.any_subscript(known) for _ in range(0 if modes else axes)
            ]
            known = known | ({text for text, _ in subscripts} & {*self.extents})
            density = self.draw(st.sampled_from([0.5, 0.5, 0.1, 1.5, 0]))
            name = f"F{len(self.tensors)}"
            factors.append(
                self.add(
                    name, subscripts, self.draw(dtypes), modes=modes, density=density
                )
            )
            if self.draw(st.sampled_from([False] * 7 + [True])):
                factors.append(factors[-1])
        return " * ".join(factors + self.draw(st.sampled_from([[], [], ["2"]])))


@st.composite
def scatters(draw):
    """Into axes that may be far longer than the part that their terms meet in."""
    builder = SumBuilder(draw, draw_extents(draw, "ijk", [9, 3, 16, 2, 40, 300], 6000))
    names = st.lists(st.sampled_from("ijk"), min_size=1, max_size=2, unique=True)
    dtype = draw(st.sampled_from([np.float16, ml_dtypes.bfloat16, np.float32]))
    factor = builder.add("F", [*map(builder.index, "ijk")], dtype)

    def look_up(length):
        return builder.lookup([*map(builder.index, draw(names))], min(length, 5))[0]

    length = draw(st.sampled_from([20_000, 2000, 5]))
    axes = [(look_up(length), length)]
    for kind in draw(st.lists(st.sampled_from("ppal"), max_size=2)):
        name = draw(st.sampled_from("kji"))
        axis = (
            builder.index(name)
            if kind == "p"
            else builder.affine([name])
            if kind == "a"
            else (look_up(3), 3)
        )
        if axis[1] * math.prod(length for _, length in axes) <= 1 << 20:
            axes.append(axis)
    output = builder.add("Out", draw(st.permutations(axes)), dtype)
    builder.tensors = {
        name: tensor
        for name, tensor in builder.tensors.items()
        if f"{name}[" in output + factor
    }
    return builder.finish(output, [factor], {})


@st.composite
def sums(draw):
    """Sums of products with several sparse factors, which are computed in steps."""
    names = "ijkl"[: draw(st.sampled_from([3, 2, 4]))]
    sizes = [3, 4, 2, 5, 7, 1, 3, 4, 9, 33, 0]
    builder = SumBuilder(draw, draw_extents(draw, names, sizes, 1500))
    inputs, output = draw(
        st.sampled_from(
            [
                ([np.float32], np.float32),
                ([np.float32, np.float64], np.float32),
                ([np.float16, ml_dtypes.float8_e4m3fn], np.float16),
                ([np.int8, np.int32], np.int32),
                ([np.int64, np.float64], np.float64),
            ]
        )
    )
    axes = [
        builder.index(name)
        for name in draw(st.permutations(names))[: draw(st.sampled_from([2, 1, 0, 3]))]
    ]
    known = {name for name, _ in axes}
    omit = draw(st.booleans())
    options = {"out_dtype": output}
    if omit and output != np.float16:
        options["result"] = "sparse"
    elif draw(st.booleans()):
        axes.append(builder.any_subscript(known))
    text = (
        f"{builder.add('Out', axes, output)} {draw(st.sampled_from(['=', '+=', '-=']))}"
    )
    for number in range(draw(st.sampled_from([1, 2, 1, 3]))):
        text += draw(st.sampled_from([" + ", " - "])) if number else " "
        text += builder.product(known, st.sampled_from(inputs))
    options |= draw(st.sampled_from([{}, {}, {"padding": -1}, {"deterministic": True}]))
    return Case(
        text, builder.tensors, 0, options, omit, seed=draw(st.integers(0, 1000))
    )


@st.composite
def matrix_products(draw):
    """Products with an M, an N and a K, which may suit tensor cores."""
    sizes = [16, 8, 24, 32, 33, 50, 64, 72, 130, 0]
    extents = draw_extents(draw, "mnk", sizes, 300_000) | draw_extents(
        draw, "bq", [2, 1, 3, 0]
    )
    builder = Builder(draw, extents)
    dtype = draw(st.sampled_from(FLOATS[2:]))

    def axes(required, optional):
        subscripts = [builder.index(name) for name in required]
        if draw(st.sampled_from([False] * 4 + [True])):
            subscripts[0] = builder.lookup(subscripts[:1], 9)
        if draw(st.booleans()):
            subscripts.append(builder.subscript(1, optional))
        return draw(st.permutations(subscripts))

    options = {}
    if draw(st.booleans()):
        modes = draw(st.permutations([builder.index("m"), builder.index("k")]))
        density = draw(st.sampled_from([0.1, 0, 0.002]))
        left = builder.add("A", modes, dtype, modes=2, density=density)
        options["formats"] = {"A": draw_format(draw, 2, (16, 8, 12, 32, 64))}
    else:
        left = builder.add("F0", axes("mk", ["b", "q"]), dtype)
    right = builder.add("F1", axes("kn", ["b", "q"]), dtype)
    output = builder.add(
        "Out", axes("mn", ["b"]), draw(st.sampled_from([dtype, np.float32]))
    )
    return builder.finish(output, draw(st.permutations([left, right])), options)


@st.composite
def schedules(draw, indices, family):
    """The text of a valid attribute, which the statement may still refuse."""
    vector = draw(st.integers(-1, indices - 1))
    width = 1 if vector < 0 else draw(st.sampled_from([1, 2, 4, 8]))
    segment = draw(st.sampled_from([-1, 0, -1, *range(indices)])) if indices else -1
    if segment == vector:
        segment = -1
    lanes, tile, run = [], [], []
    team, registers = 32 if family == "lanes" else 1, 16
    for index in range(indices):
        counts = [count for count in (1, 1, 2, 4, 8, 32) if count <= team]
        lanes.append(1 if index == segment else draw(st.sampled_from(counts)))
        rounds = draw(
            st.sampled_from([count for count in (1, 1, 2, 4) if count <= registers])
        )
        team, registers = team // lanes[-1], registers // rounds
        tile.append(lanes[-1] * rounds * (width if index == vector else 1))
        run.append(tile[-1] * draw(st.sampled_from([0, 1, 3])))
    fetch = ""
    if family == "lanes" and indices and draw(st.booleans()):
        sizes = [1] * indices
        sizes[segment if segment >= 0 else -1] = math.prod(lanes)
        fetch = f", fetch = {sizes}"
    return (
        f"#insum.schedule<family = {family}, run = {run}, tile = {tile}, "
        f"layout = <lanes = {lanes}, vector = {vector}, width = {width}>, "
        f"segment = {segment}{fetch}, "
        f"threads = {draw(st.sampled_from([32, 96]))}>"
    )
