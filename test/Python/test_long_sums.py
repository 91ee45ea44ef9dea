"""Sums of more terms than f32 can take one after another."""

import numpy as np
import pytest

import insum

TERMS = 20_000_000


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def run(request):
    """The simulator would take minutes."""

    def run(text, /, deterministic=False, **tensors):
        f = insum.compile(text, target=request.param, deterministic=deterministic)
        return f(**tensors)

    return run


def repeat(value, *shape, dtype=np.float32):
    return np.broadcast_to(dtype(value), shape)


@pytest.mark.parametrize("cells", [1, 1_000_000])
def test_a_scatter_into_one_cell(run, cells):
    I = repeat(0, TERMS, dtype=np.int32)
    assert run("y[I[p]] += v[p]", y=(cells,), I=I, v=repeat(1, TERMS))[0] == TERMS
    assert run("y[I[p]] mean= v[p]", y=(cells,), I=I, v=repeat(3, TERMS))[0] == 3


@pytest.mark.parametrize("terms", [200_000, 1_000_000, 4_000_000])
@pytest.mark.parametrize("width", [(), (32,)])
def test_a_scatter_that_is_too_short_to_stall_does_not_drift(run, terms, width):
    I, X = np.arange(terms, dtype=np.int32) % 2, repeat(0.1, terms, *width)
    n = ",n" * len(width)
    Y = run(f"Y[I[p]{n}] mean= X[p{n}]", Y=(2, *width), I=I, X=X)
    np.testing.assert_allclose(Y, 0.1, rtol=1e-6)


def test_a_scatter_that_changes_its_cell_with_every_term(run):
    I = np.arange(2 * TERMS, dtype=np.int32) % 2
    y = run("y[I[p]] += v[p]", y=np.float32([0, 4]), I=I, v=repeat(1, 2 * TERMS))
    assert y.tolist() == [TERMS, TERMS + 4]


@pytest.mark.parametrize("combiner", ["+=", "=", "mean="])
@pytest.mark.parametrize("cells", [2, 1000])
def test_a_scatter_of_rows(run, combiner, cells):
    """With 1000 cells, no sum is long after all."""
    terms = 12_000_000
    I = np.arange(terms, dtype=np.int32) % cells
    X = np.broadcast_to(np.full(16, 3, np.float32), (terms, 16))
    Y = run(f"Y[I[p],n] {combiner} X[p,n]", Y=np.ones((1001, 16), "f"), I=I, X=X)
    total = 3 * terms // cells
    assert (Y[:cells] == {"+=": total + 1, "=": total, "mean=": 3}[combiner]).all()
    assert (Y[cells:] == 1).all()


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_dense_sum(run, deterministic):
    x = repeat(3, TERMS)
    assert run("s = x[i]", deterministic, x=x) == pytest.approx(3 * TERMS, rel=1e-6)
    assert run("s mean= x[i]", deterministic, x=x) == pytest.approx(3, rel=1e-6)
    columns = run("s[j] = X[i,j]", deterministic, X=np.ones((TERMS, 2), "f"))
    assert columns.tolist() == [TERMS] * 2


def test_a_sum_in_a_bracket(run):
    y = run("y = 2 * (sum[i](x[i]) - b)", True, x=repeat(1, TERMS), b=TERMS - 2.0)
    assert y == 4


@pytest.fixture(scope="module")
def row():
    coords = np.stack([np.zeros(TERMS, np.int32), np.arange(TERMS, dtype=np.int32)])
    return insum.sparse((coords, repeat(1, TERMS), (2, TERMS)))


def test_a_long_row(run, row):
    assert run("y[i] = A[i,k] * x[k]", A=row, x=repeat(1, TERMS)).tolist() == [TERMS, 0]
    Y = run("Y[i,n] = A[i,k] * B[k,n]", A=row, B=np.ones((TERMS, 2), "f"))
    assert Y.tolist() == [[TERMS] * 2, [0] * 2]


def test_a_long_row_times_itself(run, row):
    G = run("G[i,j] = A[i,k] * A[j,k]", A=row)
    assert (G.dtype, G.values.tolist()) == (np.float32, [TERMS])


def test_duplicates_of_one_entry(run):
    A = insum.sparse((np.zeros((2, TERMS), np.int32), repeat(1, TERMS), (1, 1)))
    assert run("D[i,j] = A[i,j]", D=(1, 1), A=A).tolist() == [[TERMS]]
    one = insum.sparse(([[0], [0]], repeat(1, 1), (1, 1)))
    assert run("C[i,j] = A[i,k] * B[k,j]", A=A, B=one).values.tolist() == [TERMS]
    assert A.to_dense().tolist() == [[TERMS]]


def test_the_reference_would_notice_a_stall():
    values, tolerances = insum.compile("s = x[i]").reference(x=repeat(1, TERMS))
    assert values - tolerances > 2**24


def test_only_a_large_scatter_counts_its_terms():
    f = insum.compile("Y[I[p],n] += X[p,n]", arch="sm_90a")
    many, few = (
        f.explain(Y=(9, 32), I=repeat(0, n, dtype=np.int32), X=repeat(1, n, 32))
        for n in (TERMS, 1000)
    )
    assert ("sums: f64" in many, "sums: f64" in few) == (True, False)


@pytest.mark.parametrize(
    ("length", "period"),
    [(1, 2), (2, 2), (16, 2), (61, 2), (128, 2), (2048, 2), (128, 9), (512, 9)],
)
def test_a_long_sum_is_found_whatever_its_period(gpu_target, length, period):
    """In each period, one stretch of narrow rows meets in the first cell."""
    terms, cells = 1_100_000, 50_000
    p = np.arange(terms, dtype=np.int32)
    I = np.where(p // length % period == 1, 0, 1 + p % (cells - 1))
    f = insum.compile("Y[I[p],n] += X[p,n]", target=gpu_target)
    tensors = {"Y": (cells, 2), "I": I, "X": np.full((terms, 2), 0.1, np.float32)}
    assert "table = " in f.explain(**tensors).partition("counts[I")[2]
    expected = np.bincount(I) * float(np.float32(0.1))
    np.testing.assert_allclose(f(**tensors)[:, 1], expected, rtol=1e-6)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_long_sum_is_found_among_padding_wherever_its_terms_are(gpu_target, dtype):
    terms, cells = 1_100_000, 50_000
    I = np.random.default_rng(0).integers(-cells, cells, terms).clip(-1).astype(dtype)
    I[-200_000:-130_000] = cells - 1
    f = insum.compile("Y[I[p],n] += X[p,n]", target=gpu_target, padding=-1)
    Y = f(Y=(cells, 2), I=I, X=np.full((terms, 2), 0.1, np.float32))
    expected = np.bincount(I + 1)[1:] * float(np.float32(0.1))
    np.testing.assert_allclose(Y[:, 1], expected, rtol=1e-6)
