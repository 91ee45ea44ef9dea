"""Generated statements with brackets, against PyTorch on the same text.

INSUM_CASES sets how many run, and INSUM_SEED which ones.
"""

import os
import random

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")
oracle = pytest.importorskip("oracle")

SHARDS = 8
CASES = int(os.environ.get("INSUM_CASES", "320"))
SEED = int(os.environ.get("INSUM_SEED", "0"))


class Case:
    """A statement and its tensors, which all follow from a seed."""

    def __init__(self, seed, kinds):
        self.random = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        pick = self.random.choice
        self.kind = pick(kinds)
        self.indices = oracle.INDICES[: pick([2, 3, 3, 4])]
        self.extents = {each: pick([2, 3, 4, 5, 1, 9]) for each in self.indices}
        self.sparse_share = pick([0, 0.2, 0.4, 0.9])
        self.padded = pick([False, False, True])
        self.dense, self.sparse, self.accesses = {}, {}, []
        axes = self.random.sample(self.indices, pick([0, 1, 1, 2, 2]))
        self.shape = tuple(self.extents[each] for each in axes)
        self.operator = pick(["=", "=", "=", "+=", "-="])
        self.text = f"Out[{','.join(axes)}] {self.operator} {self.draw_sum(0)}"
        if self.operator != "=":
            self.dense["Out"] = self.draw_values(self.shape)

    def draw_values(self, shape):
        values = np.asarray(self.rng.integers(-3, 4, shape))
        if self.kind == "integer":
            return values + 2**40 * self.random.choice([0, 1])
        if self.kind == "complex":
            return np.asarray(values + 1j * self.rng.integers(-3, 4, shape), "c8")
        if self.kind == "smooth":
            return np.asarray(self.rng.normal(size=shape))
        values = np.asarray(values, np.float32)
        if self.kind == "infinite":
            values[self.rng.random(shape) < 0.1] = np.inf
        # The differences of these are exact, and their products are not.
        return np.asarray(values + 4096 * (self.kind == "close"), np.float32)

    def draw_subscript(self, index, sparse):
        """The text and the length of the axis."""
        length, choice = self.extents[index], self.random.random()
        if choice < 0.05:
            return "1", 3
        if sparse or choice > 0.25:
            return index, length
        name = f"I{len(self.dense)}"
        self.dense[name] = self.rng.integers(-self.padded, 4, length)
        return f"{name}[{index}]", 4

    def draw_access(self):
        if self.accesses and self.random.random() < 0.25:
            return self.random.choice(self.accesses)
        indices = self.random.sample(self.indices, self.random.choice([0, 1, 1, 2, 2]))
        modes = 0
        if indices and self.random.random() < self.sparse_share:
            modes = self.random.choice([len(indices), len(indices), 1])
        axes = [self.draw_subscript(each, modes > 0) for each in indices]
        shape = tuple(length for _, length in axes)
        name = f"F{len(self.accesses)}"
        if modes:
            entries = int(np.prod(shape[:modes]) * self.random.choice([0.4, 1, 0]))
            coords = self.rng.integers(0, shape[:modes], (entries, modes)).T
            values = self.draw_values((entries, *shape[modes:]))
            self.sparse[name] = coords, values, shape[:modes]
        else:
            self.dense[name] = self.draw_values(shape)
        subscripts = ",".join(text for text, _ in axes)
        self.accesses.append(f"{name}[{subscripts}]" if axes else name)
        return self.accesses[-1]

    def draw_factor(self, depth):
        choice = self.random.random()
        if choice < 0.08:
            return self.random.choice(["2", "3", "-1"])
        if depth == 3 or choice > 0.6 / (1 + depth):
            return self.draw_access()
        body = self.draw_sum(depth + 1)
        free = oracle.get_free(oracle.parse(body))
        if free and self.random.random() < 0.3:
            bound = self.random.sample(sorted(free), self.random.randint(1, len(free)))
            return f"sum[{','.join(bound)}]({body})"
        return f"({body})"

    def draw_sum(self, depth):
        text = ""
        for _ in range(self.random.choice([1, 2, 2, 3] if depth else [1, 1, 2])):
            text += self.random.choice([" + ", " - "]) if text else ""
            count = self.random.choice([1, 1, 2] if depth else [1, 2, 2, 3])
            text += " * ".join(self.draw_factor(depth) for _ in range(count))
        return text

    def compile(self, text=None, **options):
        padding = {"padding": -1} if self.padded else {}
        return insum.compile(text or self.text, **padding, **options)

    def get_leaves(self):
        """The dense tensors and the sparse ones' values, in PyTorch."""
        arrays = self.dense | {name: each[1] for name, each in self.sparse.items()}
        return {name: torch.tensor(each) for name, each in arrays.items()}

    def run(self, f, leaves):
        tensors = {"Out": self.shape} | leaves
        if "Out" in leaves:
            tensors["Out"] = leaves["Out"].clone()
        elif len(self.shape) == 2 and not any(x.requires_grad for x in leaves.values()):
            # Without a shape, the result may be sparse.
            free = oracle.get_free(oracle.parse(self.text.partition("= ")[2]))
            if {*self.text.partition("]")[0]} & {*self.indices} <= free:
                del tensors["Out"]
        for name, (coords, _, shape) in self.sparse.items():
            tensors[name] = insum.sparse((coords, leaves[name], shape))
        result = f(**{name: tensors[name] for name in f.tensors if name in tensors})
        if isinstance(result, insum.SparseTensor):
            result = result.to_dense()
        return torch.as_tensor(result), tensors | {
            name: leaves[name] for name in {"Out"} & {*leaves}
        }

    def evaluate(self, text, leaves):
        tensors = {}
        for name, each in leaves.items():
            wide = torch.complex128 if each.is_complex() else torch.float64
            tensors[name] = each if each.dtype == torch.long else each.to(wide)
        for name, (coords, _, shape) in self.sparse.items():
            place, values = tuple(torch.tensor(coords)), tensors[name]
            dense = values.new_zeros((*shape, *values.shape[1:]))
            exists = torch.zeros(dense.shape, dtype=torch.bool)
            exists[place] = True
            dense = dense.index_put(place, values, accumulate=True)
            tensors[name] = oracle.Sparse(dense, exists)
        return oracle.evaluate(text, self.extents, tensors)


def list_spellings(case):
    """The statement, or else the two that its refusal offers."""
    try:
        case.evaluate(case.text, case.get_leaves())
    except oracle.AmbiguousError:
        with pytest.raises(insum.Error, match="inside or outside") as refusal:
            case.compile()
        spellings = str(refusal.value).partition("write one of")[2].split("\n  ")[1:]
        assert len({*spellings}) == 2
        return spellings
    return [case.text]


def assert_within(found, expected, error, text):
    if expected.dtype == torch.long:
        assert found.tolist() == expected.tolist(), text
        return
    finite = expected.isfinite()
    assert found.isfinite().equal(finite), text
    excess = ((found - expected).abs() - error)[finite]
    assert not (excess > 0).any(), f"{text}\n{found} for {expected}"


def list_seeds(shard, share):
    count = -(-CASES // SHARDS // share)
    return range(
        (SEED * SHARDS + shard) * 10**4, (SEED * SHARDS + shard) * 10**4 + count
    )


@pytest.mark.parametrize("shard", range(SHARDS))
def test_values_match_pytorch(target, shard):
    kinds = ["close", "close", "infinite", "infinite", "integer", "complex"]
    for seed in list_seeds(shard, 4 if target == "cpu" else 10):
        case = Case(seed + 5000 * (target != "cpu"), kinds)
        for text in list_spellings(case):
            leaves = case.get_leaves()
            expected, error = case.evaluate(text, leaves)
            f = case.compile(text, target=target)
            found, tensors = case.run(f, leaves)
            assert_within(found, expected, error, f"{seed}: {text}")
            values, tolerances = map(torch.as_tensor, f.reference(**tensors))
            assert_within(values, expected, 1e-6 * error, f"{seed}: {text}")
            assert_within(found, values, tolerances, f"{seed}: {text}")


@pytest.mark.parametrize("shard", range(SHARDS))
def test_gradients_match_pytorch_to_second_order(shard):
    for seed in list_seeds(shard, 16):
        case = Case(seed, ["smooth"])
        text, leaves = list_spellings(case)[-1], case.get_leaves()
        # Sparse values have a gradient only beside no other sparse factor.
        trained = [
            name
            for name, each in leaves.items()
            if each.is_floating_point() and name not in case.sparse
        ]
        if [text.count(f"{name}[") for name in case.sparse] == [1]:
            (name,) = case.sparse
            subscripts = text.partition(f"{name}[")[2].partition("]")[0]
            trained += [name] * ("1" not in subscripts)
        trained = case.random.sample(trained, min(len(trained), 2))
        inputs = [leaves[name].requires_grad_() for name in trained]
        results = []
        for result in (
            case.run(case.compile(text), leaves)[0],
            case.evaluate(text, leaves)[0],
        ):
            results.append([result.double()])
            for _ in range(2 * bool(inputs)):
                loss = sum(each.sin().sum() for each in results[-1][-len(inputs) :])
                results[-1] += torch.autograd.grad(
                    loss + sum(each.sum() for each in inputs),
                    inputs,
                    create_graph=True,
                )
        torch.testing.assert_close(*results, msg=lambda m, t=text: f"{t}\n{m}")
