"""Sums, parentheses, affine subscripts and complex values, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import insum


def make(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    rng = np.random.default_rng((seed, *shape))
    values = rng.integers(-4, 5, shape).astype(dtype)
    if np.issubdtype(dtype, np.complexfloating):
        values += 1j * rng.integers(-4, 5, shape)
    return values


def run(target, text, /, **tensors):
    return insum.compile(text, target=target)(**tensors)


def test_subtracting_from_the_output(target):
    A, x, y = make(3, 4), make(4), make(3)
    expected = y - A @ x
    assert run(target, "y[i] -= A[i,k] * x[k]", y=y, A=A, x=x) is y
    assert_array_equal(y, expected)


@pytest.mark.parametrize("sparse", [False, True])
def test_each_product_sums_its_own_indices(target, sparse):
    A, x, b = make(3, 4), make(4), make(3)
    given = insum.sparse(scipy.sparse.coo_array(A)) if sparse else A
    r = run(target, "r[i] = b[i] - A[i,k] * x[k] + 2", A=given, x=x, b=b)
    assert_array_equal(r, b - A @ x + 2)


def test_parentheses(target):
    X, Y = make(5, 3), make(4, 3)
    text = "D[i,j] = (X[i,c] - Y[j,c]) * (X[i,c] - Y[j,c])"
    assert_array_equal(run(target, text, X=X, Y=Y), ((X[:, None] - Y) ** 2).sum(-1))


def test_an_index_that_a_product_lacks_is_broadcast(target):
    a, b = make(3), make(4)
    assert_array_equal(run(target, "C[i,j] = a[i] + b[j]", a=a, b=b), a[:, None] + b)
    assert_array_equal(run(target, "C[i,j] = a[i]", C=(3, 2), a=a), np.c_[a, a])


def test_a_sum_of_halves_is_rounded_once(target):
    big, one = np.float16([60000, 2048]), np.float16([60000, 1])
    assert_array_equal(run(target, "y[i] = a[i] + b[i] - a[i]", a=big, b=one), one)
    y = run(target, "y[i] += b[i] + b[i]", y=big[1:].copy(), b=one[1:])
    assert (y.dtype, y[0]) == (np.float16, 2050)


def test_a_sum_overwrites_only_the_cells_that_it_addresses(target):
    y, rows = np.full(3, np.nan, np.float16), np.array([2, 0, 2])
    run(target, "y[I[p]] = a[p] - 1", y=y, I=rows, a=np.float16([5, 6, 7]))
    assert_array_equal(y, [5, np.nan, 10])


def test_a_bad_index_in_a_later_product_changes_nothing():
    y, x = make(2), make(2, seed=1)
    with pytest.raises(insum.Error, match=r"I\[1\]"):
        run("cpu", "y[i] += x[i] + x[I[i]]", y=y, x=x, I=np.array([0, 2]))
    assert_array_equal(y, make(2))


def test_a_strided_convolution(target):
    X, W = make(2, 9, 8, 3), make(3, 2, 3, 4)
    text = "Y[b,i,j,m] = X[b,2*i+r,j+3*s,c] * W[r,s,c,m]"
    expected = sum(
        X[:, r : r + 7 : 2, 3 * s : 3 * s + 5] @ W[r, s] for r, s in np.ndindex(3, 2)
    )
    assert_array_equal(run(target, text, Y=(2, 4, 5, 4), X=X, W=W), expected)


def test_a_stencil_and_a_reversal(target):
    x = make(7)[::-1]
    y = run(target, "y[i] = x[i+2] - 2 * x[i+1] + x[4-i]", y=(5,), x=x)
    assert_array_equal(y, x[2:] - 2 * x[1:-1] + x[4::-1])


def test_affine_subscripts_of_an_output_and_of_an_index_tensor(target):
    x, w = make(6), make(3)
    y = run(target, "y[i+r] = x[i] * w[r]", y=np.full(9, 7, np.float32), x=x, w=w)
    assert_array_equal(y, [*np.convolve(x, w), 7])
    rows = np.array([0, 5, 1, 2, 9, 3])
    text = "y[i] = x[I[2*i+1]]"
    assert_array_equal(run(target, text, y=(3,), x=x, I=rows), x[rows[1::2]])
    with pytest.raises(insum.Error, match=r"I\[4\]"):
        run(target, "y[i] = x[I[2*i]]", y=(3,), x=x, I=rows)


def test_an_empty_index_reaches_nothing(target):
    y = run(target, "y[i] = x[i+r+100] * w[r]", y=(2,), x=make(3), w=make(0))
    assert_array_equal(y, [0, 0])


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("sparse", [False, True])
def test_complex_products(target, dtype, sparse):
    A, B, d = make(3, 4, dtype=dtype), make(4, 2, dtype=dtype), make(4)
    given = insum.sparse(scipy.sparse.coo_array(A)) if sparse else A
    text = "C[i,n] = a * A[i,k] * d[k] * B[k,n]"
    C = run(target, text, a=2 - 1j, A=given, d=d, B=B)
    assert C.dtype == dtype
    assert_array_equal(C, (2 - 1j) * A @ (d[:, None] * B))


def test_a_complex_output_takes_real_factors(target):
    x = make(3)
    assert_array_equal(run(target, "y[i] += x[i]", y=np.full(3, 1j), x=x), x + 1j)
    assert_array_equal(run(target, "y[i] = x[i]", y=np.full(3, 1j), x=x), x)


def test_solvers_get_the_conjugate_transpose():
    A, x = make(3, 4, dtype=np.complex128), make(3, dtype=np.complex128)
    given = insum.sparse(scipy.sparse.csr_array(A))
    assert_array_equal(given.rmatvec(x), A.conj().T @ x)


@pytest.mark.parametrize(
    ("text", "tensors", "message"),
    [
        ("y[i] = x[i+1]", {"y": (3,)}, r"i\+1 reaches 3, outside axis 0 of x"),
        ("y[i] = x[1-i]", {"y": (3,)}, "reaches -1"),
        ("y[2*i] = x[i]", {"y": (4,)}, "reaches 4, outside axis 0 of y"),
        ("y[i] = x[i+1]", {}, "its shape must be given"),
        ("y[i+1] = x[i]", {}, r"because it has the subscript i\+1"),
        ("y[i] = x[i+r]", {"y": (1,)}, r"index r of the subscript i\+r has no extent"),
        ("y[i] = x[i] + a[i]", {"a": make(2)}, "index i has extent 3"),
        ("y[i] = a * x[i]", {"y": make(3), "a": 1j}, "but the factor a is c128"),
        ("y[i] max= a * x[i]", {"a": 1j}, "need a real output"),
    ],
)
def test_refusals(text, tensors, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(text, x=make(3), **tensors)


def test_explain_and_emit_give_each_step():
    f = insum.compile("y[i] = x[i+1] - x[k]", arch="sm_80")
    assert "view: x'[i] is x[i+1]" in f.explain(y=(2,), x=make(4))
    kernels = f.explain(y=(2,), x=make(4)).count("kernel:")
    assert f.emit("ptx", y=(2,), x=make(4)).count(".entry") == kernels


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
class TestPyTorch:
    @pytest.mark.parametrize(
        ("text", "shapes"),
        [
            (
                "y[i] -= a[i,k] * (x[k] - 2) + a[i,0]",
                {"y": (3,), "a": (3, 2), "x": (2,)},
            ),
            ("y[i] += x[2*i+r] * w[r]", {"y": (3,), "x": (7,), "w": (3,)}),
            ("y[i] max= x[i+r] * w[r]", {"y": (3,), "x": (5,), "w": (3,)}),
            ("y[i+1] = x[i]", {"y": (4,), "x": (2,)}),
            ("y[i+r] mean= x[i] * w[r]", {"y": (5,), "x": (3,), "w": (2,)}),
            (
                "y[i] = x[i+r] * w[r] + z[i]",
                {"y": (2,), "x": (4,), "w": (3,), "z": (2,)},
            ),
            ("y = sum[i](x[i] - m)", {"y": (), "x": (3,), "m": ()}),
            ("y = sum[i](x[i] - x[0])", {"y": (), "x": (3,)}),
            ("y max= (2 * x[i]) * (x[i] * w[i])", {"y": (), "x": (3,), "w": (3,)}),
            ("y[i] = x[i] + z[k]", {"y": (3,), "x": (3,), "z": (2,)}),
        ],
    )
    def test_gradients(self, device, text, shapes):
        torch = pytest.importorskip("torch")
        torch.manual_seed(0)
        leaves = [
            torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
            for shape in shapes.values()
        ]

        def function(y, *others):
            return insum.einsum(
                text, **dict(zip(shapes, (y.clone(), *others), strict=True))
            )

        assert torch.autograd.gradcheck(function, leaves, nondet_tol=1e-10)
        assert torch.autograd.gradgradcheck(function, leaves, nondet_tol=1e-10)

    def test_complex_tensors(self, device):
        torch = pytest.importorskip("torch")
        x = torch.tensor(make(4, dtype=np.complex64), device=device)
        norm = insum.einsum("s = a[i] * b[i]", a=x.conj(), b=x)
        torch.testing.assert_close(norm, torch.vdot(x, x))
