"""Products whose matrices tensor cores take as exact parts of bf16."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse

import insum

PRODUCT = "C[i,n] = A[i,k] * B[k,n]"
SCHEDULES = [
    (128, 128, 8, "stages = 3, producers = 128"),
    (128, 32, 8, "stages = 3, producers = 128, persistent = true"),
    (64, 64, 4, "stages = 2, producers = 64"),
    (32, 64, 2, "stages = 3"),
]
rng = np.random.default_rng(0)


def split(target, text=PRODUCT, schedule=SCHEDULES[0]):
    rows, columns, warps, more = schedule
    return insum.compile(
        text,
        target=target,
        schedule=f"#insum.schedule<family = tiles, run = [{rows}, {columns}, 0], "
        f"tile = [{rows}, {columns}, 32], layout = <lanes = [{warps}, 1, 1]>, "
        f"threads = {32 * warps}, {more}>",
    )


def draw(*shape, dtype=np.float32):
    return rng.standard_normal(shape).astype(dtype)


def add_in_turn(A, B):
    """As FMAs would."""
    sums = np.zeros((len(A), B.shape[1]), np.float32)
    for column, row in zip(A.T.astype(float), B.astype(float), strict=True):
        sums = (sums + np.outer(column, row)).astype(np.float32)
    return sums


@pytest.mark.parametrize("schedule", SCHEDULES, ids=str)
@pytest.mark.parametrize("signed", [True, False])
def test_it_is_no_less_accurate_than_fmas(gpu_target, schedule, signed):
    A, B = (x if signed else abs(x) for x in (draw(150, 300), draw(300, 70)))
    f, exact = split(gpu_target, schedule=schedule), A.astype(float) @ B
    assert "as 6 products of exact parts" in f.explain(A=A, B=B)
    errors = [np.linalg.norm(x - exact) for x in (f(A=A, B=B), add_in_turn(A, B))]
    assert errors[0] <= errors[1]


@pytest.mark.parametrize(
    "text", [PRODUCT, "C[i,n] = A[k,i] * B[n,k]", "C[i,n] = B[k,i] * A[k,n]"]
)
def test_the_identity_keeps_every_bit(gpu_target, text):
    """From subnormal numbers on. Only the last row overflows, and is summed again."""
    powers = np.linspace(-145, 90, 64 * 64).astype(int).reshape(64, 64)
    powers[-1, -1] = 127
    A = np.ldexp(rng.uniform(-1, 1, (64, 64)), powers)
    A = A.astype(np.float32)
    found = split(gpu_target, text)(A=A, B=np.eye(64, dtype=np.float32))
    np.testing.assert_array_equal(found, A.T if "A[k,i]" in text else A)


def test_infinities_and_nans_reach_only_their_sums(gpu_target):
    A, B = rng.integers(1, 9, (2, 70, 70)).astype(np.float32)
    A[3, 5], A[9, 0], B[7, 20], A[30, 7] = np.inf, np.nan, -np.inf, 0
    with np.errstate(invalid="ignore"):
        expected = (A[:, :, None] * B).sum(1)
    np.testing.assert_array_equal(split(gpu_target)(A=A, B=B), expected)


@pytest.mark.parametrize(
    ("types", "products"),
    [("f4 f2", 5), ("i1 f4", 3), ("f2 f2 f2", 5), ("i1 i1 f4", 3), ("f4 f4 f4", 6)],
)
def test_each_side_has_as_many_parts_as_its_bits_need(gpu_target, types, products):
    A, B, *d = (
        (30 * rng.uniform(-1, 1, shape)).astype(dtype)
        for dtype, shape in zip(types.split(), [(70, 48), (48, 40), 48], strict=False)
    )
    operands = {"C": np.empty((70, 40), np.float32), "A": A, "B": B}
    operands |= {"d": d[0]} if d else {}
    f = split(gpu_target, PRODUCT + " * d[k]" * len(d))
    assert f"as {products} products" in f.explain(**operands)
    left, right = A * np.prod(d, 0, float), B.astype(float)
    assert (abs(f(**operands) - left @ right) <= 3e-7 * abs(left) @ abs(right)).all()


def test_only_a_large_product_is_split_by_default():
    f = insum.compile(PRODUCT, arch="sm_90a")
    large, small = np.zeros((2, 2048, 2048), np.float32), draw(2, 64, 64)
    assert "exact parts" in f.explain(A=large[0], B=large[1])
    assert "exact parts" not in f.explain(A=small[0], B=small[1])


def test_an_absent_weight_meets_no_infinity(gpu_target):
    W = scipy.sparse.random_array((512, 512), density=0.5, dtype=np.float32, rng=rng)
    W, x = W.tocsr(), abs(draw(768, 512))
    x[5, 7] = np.inf
    f = insum.compile("y[b,o] = x[b,i] * W[o,i]", target=gpu_target)
    A = insum.sparse(W)
    assert "exact parts" in f.explain(x=x, W=A)
    np.testing.assert_allclose(f(x=x, W=A), (W.astype(float) @ x.T).T, rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "size"), [(np.float16, 32), (ml_dtypes.bfloat16, 40)]
)
def test_the_products_of_one_row_of_a_list_become_one(gpu_target, dtype, size):
    """As in the gradient of the weights of experts."""
    f = insum.compile(
        "W[E[g],d,f] += G[g,r] * X[T[g,r],d] * Y[T[g,r],f]",
        target=gpu_target,
        padding=-1,
    )
    E, T = rng.choice([0, 1, 3, -1], 200), rng.integers(-1, 90, (200, size))
    G, X = (rng.integers(-30, 31, x).astype(dtype) for x in (T.shape, (90, 256)))
    Y = rng.integers(-3, 4, X.shape).astype(dtype)
    G[T < 0] = np.inf
    operands = {"W": np.ones((4, 256, 256), np.float32), "E": E, "T": T}
    operands |= {"G": G, "X": X, "Y": Y}
    text = f.explain(**operands)
    assert "sort:" in text
    assert "exact parts" in text
    expected = np.ones((4, 256, 256))
    for expert in range(4):
        own = (T >= 0) & (expert == E)[:, None]
        expected[expert] += X[T[own]].T.astype(float) * G[own] @ Y[T[own]].astype(float)
    np.testing.assert_array_equal(f(**operands), expected)


def test_a_weight_that_is_padding_meets_no_infinity(gpu_target):
    f = insum.compile(
        "C[i,n] = A[i,k] * d[P[k]] * B[k,n]",
        target=gpu_target,
        padding=-1,
        schedule="#insum.schedule<family = tiles, run = [128, 64, 0], "
        "tile = [128, 64, 64], layout = <lanes = [8, 1, 1]>, threads = 256, "
        "stages = 4, producers = 128>",
    )
    A, d, B = (rng.integers(-30, 31, x) for x in ((130, 200), 50, (200, 64)))
    P = rng.integers(-1, 50, 200)
    P[[7, 199]] = -1
    expected = A * np.where(P < 0, 0, d[P]) @ B
    A, d, B = (x.astype(ml_dtypes.bfloat16) for x in (A, d, B))
    A[3, 7], A[129, 199], B[7, 20] = np.inf, np.nan, -np.inf
    C = np.empty(expected.shape, np.float32)
    np.testing.assert_array_equal(f(C=C, A=A, d=d, P=P, B=B), expected)


def test_steps_that_are_all_padding_are_skipped(gpu_target):
    f = insum.compile("C[i,n] = X[N[z,i],c] * W[z,c,n]", target=gpu_target, padding=-1)
    X, W = (rng.integers(-9, 9, x).astype("f4") for x in ((500, 64), (9, 64, 64)))
    N = rng.integers(-1, 500, (9, 6000))
    N[2], N[5, :3000], W[2], W[5, 0, 0] = -1, -1, np.inf, 2**20 + 1
    assert "exact parts" in f.explain(X=X, W=W, N=N)
    terms = [
        X[N[z]].astype(float) @ W[z] * (N[z, :, None] >= 0) for z in {*range(9)} - {2}
    ]
    np.testing.assert_array_equal(f(X=X, W=W, N=N), sum(terms))
