"""A CPU follows operands of any layout with vectors, and touches nothing else."""

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

DTYPES = [torch.float32, torch.float64, torch.bfloat16, torch.int32]


def make(shape, dtype=torch.float32):
    """Small integers, whose sums are exact in any order."""
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(512, 256), (301, 517), (17, 9001), (9001, 17)])
def test_a_transposition_leaves_the_rest_of_its_array(shape, dtype):
    x, whole = make(shape, dtype), make((shape[1] + 1, shape[0] + 3), dtype)
    expected = whole.clone()
    expected[:-1, :-3] += x.T
    f = insum.compile("y[j,i] += x[i,j]", target="cpu")
    f(y=whole[:-1, :-3], x=x)
    assert torch.equal(whole, expected)
    sides = f.explain(y=whole[:-1, :-3], x=x).split("tile = [")[1].split("]")[0]
    assert len({*sides.split(", ")}) == 1


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("gap", [2, 3, 4])
def test_interleaved_rows_are_written_around_their_neighbours(gap, dtype):
    x, whole = make((30_001, gap), dtype), make((30_002, gap), dtype)
    expected = whole.clone()
    expected[:-1, 1] = 2 * x[:, 0] - x[:, -1]
    text = f"y[p,1] = 2 * x[p,0] - x[p,{gap - 1}]"
    insum.compile(text, target="cpu")(y=whole[:-1], x=x)
    assert torch.equal(whole, expected)


@pytest.mark.parametrize("gap", [2, 3])
def test_a_product_follows_the_long_axis_of_interleaved_rows(gap):
    w, S = make((9, 40, gap)), make((40, 1001, gap))
    f = insum.compile("v[b,p,a] = w[b,s,a] * S[s,p,a]", target="cpu")
    assert "vector = 1" in f.explain(w=w, S=S)
    assert torch.equal(f(w=w, S=S), torch.einsum("bsa,spa->bpa", w, S))


def make_statement(rng):
    """Two factors over a few indices, each stored with its axes in any order."""
    long = [17, 33, 64, 130, 257]
    lengths = dict(zip("ijk", rng.choice(long, 3).tolist(), strict=True))
    lengths["a"] = int(rng.integers(2, 6))
    left, right = (
        "".join(rng.permutation([*lengths])[: rng.integers(2, 4)]) for _ in "xy"
    )
    used = rng.permutation(sorted({*left, *right}))
    output = "".join(used[: rng.integers(max(1, len(used) - 2), len(used) + 1)])
    dtype = DTYPES[rng.integers(2)]

    def store(indices):
        order = rng.permutation(len(indices))
        stored = make([lengths[indices[at]] for at in order], dtype)
        return stored.permute(*np.argsort(order).tolist())

    return left, right, output, [*map(store, (left, right, output))]


@pytest.mark.parametrize("shard", range(4))
def test_any_layout_gives_pytorchs_numbers(shard):
    rng = np.random.default_rng(shard)
    for _ in range(15):
        *names, (x, y, z) = make_statement(rng)
        left, right, output = map(",".join, names)
        text = f"z[{output}] += x[{left}] * y[{right}]"
        expected = z + torch.einsum("{},{}->{}".format(*names), x, y)
        insum.compile(text, target="cpu")(z=z, x=x, y=y)
        assert torch.equal(z, expected), text


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("padding", [None, -1])
@pytest.mark.parametrize("name", ["T", "F"])
def test_one_bad_value_among_many_is_named_before_anything_is_written(
    name, padding, dtype
):
    T, F = torch.randint(99, (50_001,)), torch.randint(70, (100, 3))
    tensors = {"T": T.to(dtype), "F": F.to(dtype), "V": make((70,))}
    f = insum.compile("c[p] += V[F[T[p],k]]", target="cpu", padding=padding)
    c = torch.zeros(len(T))
    # No position uses this row.
    tensors["F"][99] = 1000
    assert "largest" in f.explain(c=c, **tensors)
    assert torch.equal(f(c=c.clone(), **tensors), tensors["V"][F[T]].sum(1))
    place, bound = {"T": ((50_000,), 100), "F": ((98, 2), 70)}[name]
    for value in bound, -2, torch.iinfo(dtype).min, *[-1] * (padding is None):
        tensors[name][place] = value
        position = ", ?".join(map(str, place))
        with pytest.raises(insum.Error, match=rf"{name}\[{position}\]"):
            f(c=c, **tensors)
        assert not c.any()
