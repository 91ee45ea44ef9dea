"""The order in which three or more factors are contracted."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

rng = np.random.default_rng(0)

LAYER = "C[i,m] = A[i,k] * X[k,c] * W[c,m]"


def make(*shape, dtype=np.float32):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(dtype)


def make_graph(rows, columns, entries, dtype=np.float32):
    """Its first row and its first column are empty."""
    rng = np.random.default_rng(0)
    coords = rng.integers(1, [[rows], [columns]], (2, entries))
    return insum.sparse((coords, np.ones(entries, dtype), (rows, columns)))


@pytest.mark.parametrize(("rows", "columns", "first"), [(90, 9, "c"), (9, 90, "k")])
def test_the_cheaper_side_goes_first(target, rows, columns, first):
    A, X, W = make_graph(rows, columns, 400), make(columns, 32), make(32, 32)
    f = insum.compile(LAYER, target=target)
    assert f"order: {first} is summed first" in f.explain(A=A, X=X, W=W)
    assert_array_equal(f(A=A, X=X, W=W), A.to_dense() @ X @ W)


@pytest.mark.parametrize(("rows", "columns"), [(90, 9), (9, 90)])
def test_an_absent_entry_meets_no_infinity_in_a_later_step(target, rows, columns):
    A, X, W = make_graph(rows, columns, 400), make(columns, 32), make(32, 32)
    X[0], W[0, 0] = np.inf, np.inf
    C = insum.compile(LAYER, target=target)(A=A, X=X, W=W)
    assert_array_equal(C[0], 0)
    assert np.isfinite(C[:, 1:]).all()


def test_temporaries_are_not_rounded_to_halves(target):
    A = make_graph(90, 9, 400, np.float16)
    A = A.with_values(A.values / 1024)
    X, W = np.full((9, 32), 255, np.float16), np.full((32, 32), 33, np.float16)
    f = insum.compile(LAYER, target=target)
    assert "order:" in f.explain(A=A, X=X, W=W)
    expected = A.to_dense().astype(np.float64) @ X @ W
    assert_array_equal(f(A=A, X=X, W=W), expected.astype(np.float16))


def test_a_chain_of_dense_matrices(target):
    A, B, C, x = make(20, 24), make(24, 28), make(28, 32), make(32)
    f = insum.compile("y[i] += 2 * A[i,j] * B[j,k] * C[k,l] * x[l]", target=target)
    tensors = {"y": np.ones(20, np.float32), "A": A, "B": B, "C": C, "x": x}
    assert "step 2" in f.explain(**tensors)
    assert_array_equal(f(**tensors), 1 + 2 * A @ B @ C @ x)


@pytest.mark.parametrize(
    ("factor", "rows"), [("X[k,c]", 300), ("X[S[k],c]", 20), ("X[S[k],c]", 9000)]
)
def test_a_row_that_no_entry_reaches_keeps_its_infinity_from_a_gradient(
    target, factor, rows
):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    A, S = torch.rand(200, 300).double(), torch.randint(rows - 1, (300,))
    A[A > 0.1], A[:, -1], S[-1] = 0, 0, rows - 1
    X, W = (torch.randn(n, 32).double().requires_grad_() for n in (rows, 32))
    lookups = {"S": S} if "S" in factor else {}
    expected = (A @ (X[S] if lookups else X) @ W).tanh().sum()
    expected = torch.autograd.grad(expected, [X, W])
    X.data[-1] = torch.inf
    f = insum.compile(
        f"Y[i,m] = tanh(sum[k,c](A[i,k] * {factor} * W[c,m]))", target=target
    )
    found = f(A=insum.sparse(A.to_sparse()), X=X, W=W, **lookups).sum()
    torch.testing.assert_close(torch.autograd.grad(found, [X, W]), expected)


def test_relational_convolution_sums_each_relation_first(target):
    coords = np.random.default_rng(0).integers(0, [[6], [4], [40]], (3, 500))
    T = insum.sparse((coords, np.ones(500, np.float32), (7, 4, 40)))
    tensors = {"T": T, "X": make(40, 16), "W": make(4, 16, 16)}
    f = insum.compile("O[i,m] = T[i,r,j] * X[j,c] * W[r,c,m]", target=target)
    assert "order: j is summed first" in f.explain(**tensors)
    expected = np.einsum("irj,jc,rcm->im", T.to_dense(), tensors["X"], tensors["W"])
    assert_array_equal(f(**tensors), expected)


def test_what_saves_nothing_stays_one_kernel():
    coords = np.random.default_rng(0).integers(0, 50, (3, 9000))
    T, U = insum.sparse((coords, np.ones(9000), (50, 50, 50))), make(50, 32)
    f = insum.compile("M[i,r] = T[i,j,k] * U[j,r] * U[k,r]")
    assert "order:" not in f.explain(T=T, U=U)
    f = insum.compile(LAYER.replace("=", "max="))
    assert "order:" not in f.explain(
        A=make_graph(90, 9, 400), X=make(9, 32), W=make(32, 32)
    )


def test_padding_leaves_no_term_after_an_early_sum(target):
    Token, Expert = rng.integers(-1, 50, (6, 64)), np.array([0, -1, 2, 1, -1, 0])
    Token[Expert < 0] = 50
    X, Y, W = (
        rng.integers(-2, 3, x).astype("f") for x in [(51, 48), (51, 48), (3, 48, 48)]
    )
    expected = np.einsum("grd,gdf,grf->gr", X[Token], W[Expert], Y[Token])
    expected *= (Token >= 0) & (Expert >= 0)[:, None]
    X[50] = Y[50] = np.inf
    text = "G[g,r] = X[Token[g,r],d] * W[Expert[g],d,f] * Y[Token[g,r],f]"
    f = insum.compile(text, target=target, padding=-1)
    operands = {"X": X, "Y": Y, "W": W, "Token": Token, "Expert": Expert}
    assert "is summed first" in f.explain(**operands)
    assert_array_equal(f(**operands), expected)


def test_a_weight_beside_padding(target):
    S, w = rng.integers(-1, 40, 1500), np.full(1500, 2, "f")
    w[S < 0] = np.inf
    f = insum.compile("Y[e,m] = X[S[e],c] * W[c,m] * w[e]", target=target, padding=-1)
    Y = f(X=np.ones((40, 32), "f"), W=np.ones((32, 48), "f"), S=S, w=w)
    assert_array_equal(Y.T, [64 * (S >= 0)] * 48)


def test_a_sum_along_padding_is_not_taken_early(target):
    I = rng.integers(40, size=(40, 32))
    I[0] = -1
    X, W, s = np.ones((40, 32), "f"), np.ones((32, 32), "f"), np.ones((40, 32), "f")
    s[0] = np.inf
    text = "C[i,m] = X[I[i,q],c] * W[c,m] * s[i,m]"
    C = insum.compile(text, target=target, padding=-1)(X=X, W=W, s=s, I=I)
    assert_array_equal(C, np.r_[[[0] * 32], np.full((39, 32), 1024)])
