"""The reference evaluator on integers and complex values, against NumPy."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import insum


def make(*shape):
    rng = np.random.default_rng(shape)
    return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)


def test_integers_are_exact():
    x = np.array([2**62, 1, 2])
    values, tolerances = insum.compile("s = x[i]").reference(x=x)
    assert_array_equal(values, np.int64(2**62 + 3), strict=True)
    assert tolerances == 0


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_sums(target, dtype):
    A, B, C = (make(*shape).astype(dtype) for shape in [(9, 40), (40, 5), (5, 9)])
    A[A.real < 0] = 0
    d, C = B[:, 0].real, C.T
    tensors = {"A": insum.sparse(scipy.sparse.coo_array(A)), "B": B, "C": C, "d": d}
    text = "C[i,n] -= a * A[i,k] * d[k] * B[k,n] + 2 * d[k]"
    f = insum.compile(text, target=target)
    values, tolerances = f.reference(a=2 - 1j, **tensors)
    wide = d.astype(np.float64)
    expected = C - (2 - 1j) * (A * wide) @ B.astype(complex) - 2 * wide.sum()
    assert_allclose(values, expected, rtol=1e-12, strict=True)
    assert (tolerances < 1e5 * np.finfo(dtype).eps).all()
    assert (np.abs(f(a=2 - 1j, **tensors) - values) <= tolerances).all()


def test_a_real_infinity_meets_no_imaginary_zero():
    f = insum.compile("y[I[p]] = x[p] * w[p]")
    tensors = {"I": np.array([1]), "x": np.array([np.inf]), "w": np.array([2.0])}
    values = f.reference(y=np.full(2, 1j), **tensors).values
    assert_array_equal(values, [1j, np.inf])
