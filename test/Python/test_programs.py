"""Programs, written reductions and softmax: what they mean, and what is refused."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import insum

f32 = np.float32


def matrix(rows, columns, values, shape=(3, 3)):
    return insum.sparse(([rows, columns], f32(values), shape))


@pytest.fixture
def run(target):
    def run(text, /, padding=None, **tensors):
        """Also checks that the reference agrees."""
        f = insum.compile(text, target=target, padding=padding)
        values = f.reference(**tensors).values
        result = f(**tensors)
        dense = result.to_dense() if isinstance(result, insum.SparseTensor) else result
        assert_allclose(dense, values, rtol=1e-6)
        return dense

    return run


def test_a_function_of_a_sparse_value_exists_after_duplicates_add(run):
    A = matrix([0, 0, 2], [1, 1, 0], [2, -3, 0])
    assert run("y[i] = sum[j](abs(A[i,j]))", A=A).tolist() == [1, 0, 0]
    assert run("y[i] = sum[j](cos(A[i,j] * 0))", A=A).tolist() == [1, 0, 1]
    assert insum.einsum("B[i,j] = exp(A[i,j])", A=A).entries == 2


def test_a_function_sees_0_for_an_empty_row(run):
    A, x = matrix([0], [1], [2]), f32([1, 1, 1])
    assert_allclose(run("y[i] = exp(A[i,k] * x[k])", A=A, x=x), np.exp([2, 0, 0]), 1e-6)


def test_min_takes_a_term_for_each_entry(run):
    A, x = matrix([0, 0, 0, 1], [1, 1, 2, 0], [5, 1, 9, 0]), f32([3, 2, -4])
    assert run("d[i] min= A[i,j] + x[j]", A=A, x=x).tolist() == [3, 3, 0]
    assert run("d[i] = max[j](A[i,j] + x[j])", A=A, x=x).tolist() == [7, 3, 0]
    assert run("d[i] = mean[j](A[i,j] + x[j])", A=A, x=x).tolist() == [5, 3, 0]
    assert run("d[i] max= sum[k](A[i,k] * x[k]) + x[j]", A=A, x=x)[0] == -21


def test_booleans_and_integers_have_extremes(run):
    A = insum.sparse(([[0, 0, 1], [1, 2, 0]], np.ones(3, bool), (3, 3)))
    labels = np.array([2**53 + 1, 7, 5])
    assert run("y[i] min= A[i,j] * x[j]", A=A, x=labels).tolist() == [5, 2**53 + 1, 0]


SCORES = [
    [1e4, 1e4 - 1],
    [-np.inf, 3],
    [-np.inf, -np.inf],
    [np.nan, 1],
    [np.inf, 1],
    [],
    [-1e4, -1e4],
]


def test_softmax_of_extreme_scores_is_pytorchs(target):
    torch = pytest.importorskip("torch")
    T, S = np.array([(i, j) for i, row in enumerate(SCORES) for j in range(len(row))]).T
    scores, shape = f32(np.concatenate(SCORES)), (len(SCORES), 2)
    coo = torch.sparse_coo_tensor(
        np.stack([T, S]), scores, shape, check_invariants=True
    )
    weights = torch.sparse.softmax(coo, 1).to_dense().numpy()
    A, V = insum.sparse(([T, S], scores, shape)), f32(np.arange(64).reshape(2, 32))

    def run(text, **tensors):
        return insum.compile(text, target=target)(**tensors)

    assert_allclose(run("P[i,j] = softmax[j](A[i,j])", A=A).to_dense(), weights, 1e-6)
    assert_allclose(
        run("p[e] = softmax[e by T[e]](s[e])", T=T, s=scores), weights[T, S], 1e-6
    )
    fused = run("O[i,d] = softmax[j](A[i,j]) * V[j,d]", A=A, V=V)
    assert_allclose(fused, weights @ V, 1e-6)
    listed = "O[T[e],d] += softmax[e by T[e]](s[e]) * V[S[e],d]"
    fused = run(listed, O=(len(SCORES), 32), T=T, S=S, s=scores, V=V)
    assert_allclose(fused, weights @ V, 1e-6)
    expected = [torch.tensor(row).logsumexp(0).item() if row else 0 for row in SCORES]
    assert_allclose(run("y[i] = logsumexp[j](A[i,j])", A=A), expected, 1e-6)


@pytest.mark.parametrize("entries", [3, 5000])
@pytest.mark.parametrize(
    "size", [f32(3e38), f32(1e-33), np.float64(1e308), np.float64(1e-300)]
)
@pytest.mark.parametrize(
    "text",
    [
        "O[i,d] = softmax[j](A[i,j]) * V[j,d]",
        "O[i,d] = g[i] * softmax[j](A[i,j]) * V[j,d]",
        "O[i,d] = softmax[j](X[i,j]) * V[j,d]",
        "O[T[e],d] += softmax[e by T[e]](s[e]) * V[S[e],d]",
    ],
)
def test_a_weighted_mean_is_as_large_or_as_small_as_its_values(
    target, text, size, entries
):
    rng = np.random.default_rng(0)
    X = rng.random((2, entries)).astype(size.dtype)
    V = (0.9 + 0.1 * rng.random((entries, 8))).astype(size.dtype) * size
    T, S = np.indices(X.shape).reshape(2, -1)
    A = insum.sparse(([T, S], X.ravel(), X.shape))
    tensors = {"O": (2, 8), "A": A, "X": X, "V": V, "T": T, "S": S}
    tensors |= {"s": X.ravel(), "g": X[:, 0] ** 0}
    weights = np.exp(X.astype("f8"))
    expected = weights / weights.sum(1, keepdims=True) @ V
    for deterministic in False, True:
        f = insum.compile(text, target=target, deterministic=deterministic)
        assert_allclose(
            f(**{name: tensors[name] for name in f.tensors}), expected, 1e-5
        )


def test_a_comparison_may_use_indices(run):
    X = np.zeros((3, 3), f32)
    P = run("P[i,j] = softmax[j](where(j <= i, X[i,j], -inf))", X=X)
    assert_allclose(P, np.tril(np.ones((3, 3))) / [[1], [2], [3]], 1e-6)


def test_padding_drops_a_term_from_its_softmax(run):
    tensors = {"T": np.array([0, -1, 0, 1]), "S": np.array([0, 1, -1, 1])}
    p = run("p[e] = softmax[e by T[e]](x[S[e]])", padding=-1, x=f32([1, 2]), **tensors)
    assert p.tolist() == [1, 0, 0, 1]


LAYER = "P[i,j] = softmax[j](A[i,j]); y[i] = P[i,j] * x[j]; s = y[i]"


def test_outputs_name_the_results(target):
    A, x = matrix([0, 0, 2], [0, 1, 2], [1, 1, 5]), f32([2, 4, 8])
    assert insum.compile(LAYER, target=target)(A=A, x=x) == 11
    f = pickle.loads(
        pickle.dumps(insum.compile(LAYER, outputs=["y", "P"], target=target))
    )
    assert f.tensors == ("y", "P", "A", "x")
    given = np.empty(3, f32)
    y, P = f(A=A, x=x, y=given)
    assert y is given
    assert y.tolist() == [3, 0, 8]
    assert P.values.tolist() == [0.5, 0.5, 1]
    assert_array_equal(f.reference(A=A, x=x)[1].values, P.to_dense())


def test_a_later_statement_may_update_a_left_side(run):
    x = f32([1, -2])
    assert run("y[i] = x[i]\ny[i] max= 0 * x[i]\ny[0] += 5", x=x).tolist() == [6, 0]


def test_an_index_tensor_bounds_a_temporary(run):
    text = "n[T[e]] += w[e]; p[e] = w[e] / n[T[e]]"
    assert run(text, T=np.array([70, 2, 70]), w=f32([1, 5, 3])).tolist() == [
        0.25,
        1,
        0.75,
    ]


def test_a_statement_may_span_lines(run):
    assert run("\r\n t[i] = x[i]\r\n  + 1\r\n\r\n s =\n t[i];\n", x=f32([1, 2])) == 5


@pytest.mark.parametrize(
    ("text", "cause", "marked"),
    [
        ("y[i] = softplus(x[i])", "softplus", "softplus("),
        ("y[i] = exp(x[i], 2)", "exp", ""),
        ("s = exp(x[i])", "inside or outside", "i])"),
        ("v = (x[i] - m) ** 2", "inside or outside", "i] -"),
        ("y[i] = t[i]; t[i] = x[i]", "before", "t[i];"),
        ("inf = x[i]; y[i] = x[i] / inf", "inf is infinity", "inf = "),
        ("y[i] = x[i] < 1", "where", "< 1"),
        ("y[i] = sum[k](x[i])", "k", "k]"),
        ("; ".join(f"t{n} = x" for n in range(65)), "more than 64 statements", ""),
        ("y = " + "exp(" * 17 + "x" + ")" * 17, "16", ""),
    ],
)
def test_a_fault_gets_its_cause_and_a_caret(text, cause, marked):
    with pytest.raises(insum.Error, match=cause) as refusal:
        insum.compile(text)
    lines = str(refusal.value).splitlines()
    at = next(n for n, line in enumerate(lines) if line.strip() == "^")
    assert lines[at - 1][lines[at].index("^") :].startswith(marked)


def test_what_is_refused_later():
    with pytest.raises(insum.Error, match="'x' is the left side of no statement"):
        insum.compile(LAYER, outputs=["x"])
    with pytest.raises(insum.Error, match="outputs must be a list of names"):
        insum.compile(LAYER, outputs="y")
    with pytest.raises(insum.Error, match="P is not in the statement"):
        insum.einsum(LAYER, A=np.eye(2), x=np.ones(2), P=np.eye(2))
    with pytest.raises(insum.Error, match="z is complex"):
        insum.einsum("y[i] = exp(z[i])", z=np.ones(2, complex))


def test_a_variance_in_16_bits_does_not_overflow(target):
    X = (300 * np.random.default_rng(0).standard_normal((3, 40))).astype(np.float16)
    W = np.eye(40, dtype=np.float16)
    statistics = "m[i] = mean[k](X[i,k]); v[i] = mean[k]((X[i,k] - m[i]) ** 2); "
    wide = X.astype(float)
    expected = (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)
    norm = "(X[i,k] - m[i]) * rsqrt(v[i])"
    for last, more in (
        (f"Y[i,k] = {norm}", {}),
        (f"Y[i,n] = {norm} * W[k,n]", {"W": W}),
        (f"N[i,k] = {norm}; Y[i,n] = N[i,k] * W[k,n]", {"W": W}),
    ):
        Y = insum.compile(statistics + last, target=target)(X=X, **more)
        assert Y.dtype == np.float16
        np.testing.assert_allclose(Y, expected, rtol=1e-3, atol=1e-5)


def test_a_total_in_16_bits_does_not_overflow(target):
    f = insum.compile("n[T[e],h] += w[e,h]; p[e,h] = w[e,h] / n[T[e],h]", target=target)
    p = f(T=np.zeros(64, np.int32), w=np.full((64, 2), 4096, np.float16))
    assert p.dtype == np.float16
    assert (p == 1 / 64).all()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "v[b,c] = mean[k](X[b,c,k] ** 2); "
            "Y[b,n,k] = X[b,c,k] * rsqrt(v[b,c]) * W[n,c]",
            16,
        ),
        ("v[b,c] = mean[k](X[b,c,k] ** 2); Y[b,n] = sqrt(v[b,c]) * W[c,n]", 4800),
        ("v[i] = sum[k,n](X[0,i,k] * W[k,n]); Y[i] = v[i] / 256", 300),
        ("q[i] = X[0,i,a] * W[a,b] * X[0,i,b]; Y[i] = sqrt(q[i])", 4800),
        ("v[i,c] = W[i,j] * X[0,j,c] ** 2; Y[i,c] = sqrt(v[i,c])", 1200),
        ("v[i,c] = W[i,j] * X[0,j,c] * X[0,j,c]; Y[i,c] = sqrt(v[i,c])", 1200),
        ("E[i,j] = exp(W[i,c] * W[j,c]); Y[i,j] = log(E[i,j])", 16),
        ("E[i,n] = (X[0,i,k] * W[k,n] - 800) ** 2; Y = sqrt(mean[i,n](E[i,n]))", 4000),
        (
            "E[i,n] = sum[k](X[0,i,k] * W[k,n]) * sum[k](X[1,i,k] * W[k,n]); "
            "Y[i,n] = sqrt(E[i,n])",
            4800,
        ),
        (
            "v[i,c] = X[0,i,c] ** 2; v[i,c] += W[i,k] * W[k,c]; "
            "Y[i,c] = sqrt(v[i,c] - 16)",
            300,
        ),
        (
            "v[i,c] = sum[k](W[i,k] * W[k,c]) + X[0,i,c] * X[0,i,c]; "
            "Y[i,c] = sqrt(v[i,c] - 16)",
            300,
        ),
        ("s[i,c] = 16 * A[i,j] * X[0,j,c]; Y[i,c] = s[i,c] / 256", 300),
    ],
)
def test_statistics_beside_a_matrix_product_do_not_overflow(target, text, expected):
    W = np.ones((16, 16), np.float16)
    A = insum.sparse((np.nonzero(W), W.ravel(), W.shape))
    tensors = {"X": np.full((2, 16, 16), 300, np.float16), "W": W, "A": A}
    f = insum.compile(text, target=target)
    assert (f(**{name: tensors[name] for name in f.tensors[1:]}) == expected).all()


def test_an_output_in_16_bits_is_rounded_only_as_it_is_returned(target):
    text = "v[i] = mean[k](X[i,k] ** 2); Y[i,k] = X[i,k] * rsqrt(v[i])"
    X = np.array([[300, -300], [3, 3]], np.float16)
    Y, v = insum.compile(text, outputs=["Y", "v"], target=target)(X=X)
    assert Y.dtype == v.dtype == np.float16
    assert Y.tolist() == [[1, -1], [1, 1]]
    assert v.tolist() == [np.inf, 9]

    text = "E[i,j] = exp(A[i,j]); y[i] = log(sum[j](E[i,j]))"
    A = insum.sparse(([[0, 1], [1, 0]], np.array([16, 0], np.float16), (2, 2)))
    y, E = insum.compile(text, outputs=["y", "E"], target=target)(A=A)
    assert y.tolist() == [16, 0]
    assert E.values.tolist() == [np.inf, 1]


@pytest.mark.parametrize(
    ("start", "totals", "share"),
    [((3,), [np.inf, 2, 0], 1), ([0, 6, 5], [np.inf, 8, 5], 0.25)],
)
def test_an_output_that_is_held_in_f32_keeps_what_it_had(target, start, totals, share):
    text = "n[T[e]] += w[e]; p[e] = w[e] / n[T[e]]"
    f = insum.compile(text, outputs=["p", "n"], target=target)
    tensors = {
        "T": np.array([0, 0, 1]),
        "w": np.array([49152, 49152, 2], np.float16),
        "n": start if isinstance(start, tuple) else np.array(start, np.float16),
    }
    assert f.reference(**tensors)[0].values.tolist() == [0.5, 0.5, share]
    p, n = f(**tensors)
    assert p.tolist() == [0.5, 0.5, share]
    assert n.tolist() == totals


def test_named_matrices_stay_on_tensor_cores():
    f = insum.compile(
        "H[i,n] = relu(X[i,k] * W[k,n]); Y[i,m] = H[i,n] * W[n,m]", arch="sm_90a"
    )
    X = np.ones((512, 512), np.float16)
    assert f.explain(X=X, W=X).count("wgmma in f16,") == 2
