"""Neighbouring indices that a kernel takes as one, and complex products, which have some."""

import numpy as np
import pytest

import insum

rng = np.random.default_rng(0)
SIZES = {"b": 96, "s": 80, "p": 1100, "a": 3, "e": 20_000, "h": 5, "d": 3}


def draw(subscripts, sizes=SIZES, dtype=np.float32):
    shape = [sizes[each] for each in subscripts]
    values = rng.integers(-3, 4, shape) + 1j * rng.integers(-3, 4, shape)
    return (values if np.dtype(dtype).kind == "c" else values.real).astype(dtype)


def spell(subscripts, name):
    return f"{name}[{','.join(subscripts)}]"


def compile_product(spelling, target, operator="="):
    left, right, output = spelling.replace("->", ",").split(",")
    text = f"{spell(output, 'C')} {operator} {spell(left, 'A')} * {spell(right, 'B')}"
    return insum.compile(text, target=target), left, right


@pytest.mark.parametrize("spelling", ["bs,spa->bpa", "bpa,spa->bs", "pas,sb->pab"])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_product_over_several_axes(target, spelling, dtype):
    f, *subscripts = compile_product(spelling, target)
    A, B = (draw(each, dtype=dtype) for each in subscripts)
    if (spelling, dtype) == ("bs,spa->bpa", np.float32):
        assert f.emit("insum", A=A, B=B).count("insum.merges") == 1
    expected = np.einsum(spelling, A.astype(float), B, optimize=True)
    np.testing.assert_array_equal(f(A=A, B=B), expected.astype(dtype))


def test_other_lengths_and_layouts_in_later_calls(target):
    f, *_ = compile_product("bs,spa->bpa", target, "+=")
    A, whole = draw("bs"), draw("spa")
    shifted = np.empty(whole.size + 1, np.float32)[1:].reshape(whole.shape)
    shifted[:] = whole
    others = [whole[:, :length].copy() for length in (1099, 1098, 1096, 0)]
    for B in whole, shifted, whole[:, :1096], whole[:, ::-1], *others:
        expected = 1 + np.tensordot(A, B, 1)
        found = f(C=np.ones_like(expected), A=A, B=B)
        np.testing.assert_array_equal(found, expected)


def test_a_finish_and_a_gather(target):
    f = insum.compile("v[b,p,a] = relu(w[I[b],s] * S[s,p,a] + t[p,a])", target=target)
    w, S, t, I = draw("bs"), draw("spa"), draw("pa"), rng.integers(96, size=96)
    expected = np.maximum(np.tensordot(w[I], S, 1) + t, 0)
    np.testing.assert_array_equal(f(w=w, S=S, t=t, I=I), expected)


@pytest.mark.parametrize("operator", ["=", "max=", "mean="])
def test_a_reduction_over_several_axes(target, operator):
    f = insum.compile(f"y[h] {operator} X[h,e,d]", target=target)
    X = draw("hed")
    reduce = {"=": np.sum, "max=": np.max, "mean=": np.mean}[operator]
    np.testing.assert_allclose(f(X=X), reduce(X.astype(float), (1, 2)), rtol=1e-6)


@pytest.mark.parametrize(
    "spelling", ["ik,kn->in", "ki,nk->in", "ik,kn->ni", "bik,bkn->bin", "ibk,kbn->in"]
)
@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("operator", ["=", "+="])
def test_a_complex_product_is_one_real_one(target, spelling, dtype, operator):
    f, *subscripts = compile_product(spelling, target, operator)
    A, B = (draw(x, {"b": 2, "i": 70, "k": 66, "n": 75}, dtype) for x in subscripts)
    product = np.einsum(spelling, A, B)
    C = np.full(product.shape, 1 + 2j, dtype)
    assert "_parts" in f.explain(C=C, A=A, B=B)
    expected = product + (C if operator == "+=" else 0)
    np.testing.assert_array_equal(f(C=C, A=A, B=B), expected)


def test_the_schedule_of_a_merged_kernel_can_be_given_again(target):
    text, A, B = "C[b,p,a] = A[b,s] * B[s,p,a]", draw("bs"), draw("spa")
    told = insum.compile(text, target=target).explain(A=A, B=B)
    schedule = told.partition("schedule: ")[2].splitlines()[0]
    again = insum.compile(text, target=target, schedule=schedule)
    assert "merged: p into a" in told
    assert "merged: p into a" in again.explain(A=A, B=B)
    np.testing.assert_array_equal(again(A=A, B=B), np.tensordot(A, B, 1))
