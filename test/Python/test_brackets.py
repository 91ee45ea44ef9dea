"""Brackets, written sums and literals, with answers worked out by hand."""

import mmap
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse

import insum

f32 = np.float32


@pytest.fixture
def run(target):
    def run(text, /, padding=None, **tensors):
        """Also checks that the reference agrees, and with little tolerance."""
        f = insum.compile(text, target=target, padding=padding)
        values, tolerances = f.reference(**tensors)
        result = f(**tensors)
        dense = result.to_dense() if isinstance(result, insum.SparseTensor) else result
        np.testing.assert_allclose(dense, values, rtol=1e-6)
        assert (tolerances <= 0.01 * (1 + abs(values))).all()
        return dense.tolist()

    return run


def matrix(entries, shape=(2, 2)):
    coords = np.array([*entries]).reshape(-1, 2).T
    return insum.sparse((coords, f32([*entries.values()]), shape))


def test_a_bracket_keeps_its_index(run):
    assert run("v = (x[i] - m) * (x[i] - m)", x=f32([1, 2, 3, 6]), m=3) == 14


def test_a_bracket_is_computed_before_it_is_used(run):
    text = "d[i] = (x[i] - y[i]) * (x[i] - y[i])"
    assert run(text, x=f32([4097]), y=f32([4098])) == [1]
    text = "d[i] = (x[i] - y[i]) * z[i]"
    assert run(text, x=f32([2]), y=f32([1]), z=f32([np.inf])) == [np.inf]


def test_a_bracketed_product_does_not_overflow(run):
    big, small = f32([2.0**100]), f32([2.0**-100])
    assert run("s = (a[i] * b[i]) * (a[i] * b[i])", a=big, b=small) == 1
    assert run("s = a[i] * (a[i] * b[i])", a=big, b=small) == 2.0**100
    A = matrix({(0, 0): 2.0**100}, (1, 1))
    assert run("y[i] = (A[i,k] * b[k]) * a[k] + 0", A=A, a=big, b=small) == [2.0**100]


def test_brackets_of_integers_and_of_scalars_lose_nothing(run):
    n, w = np.array([2**40 + 1]), f32([0.5])
    assert run("y[i] = (n[i] - m[i]) * w[i]", n=n, m=n - 1, w=w) == [0.5]
    assert run("y[i] = (n[k] * o[k] - m[i]) * w[i]", n=n, o=n**0, m=n - 1, w=w) == [0.5]
    assert run("y[i] = (1 - a) * w[i]", a=1 - 2.0**-40, w=w) == [2.0**-41]


def test_integers_cancel_before_they_meet_floats(run):
    S = insum.sparse(([[0], [0]], np.array([2**40 + 1]), (1, 1)))
    tensors = {"S": S, "R": S.with_values(S.values - 1), "X": f32([[0]])}
    f = insum.compile("C[i,j] = S[i,j] - R[i,j] + X[i,j]")
    assert f(**tensors).tolist() == [[1]]
    x = np.array([1_700_000_002])
    assert run("y[i] = w[i] * (x[i] - t)", w=f32([1]), x=x, t=1.7e9) == [2]


def test_a_sum_of_narrow_integers_is_i64_as_in_pytorch(run):
    x = np.int32([2**30] * 4)
    assert run("s = x[i]", x=x) == 2**32
    assert run("d[i] = A[i,j]", A=insum.sparse(([[0] * 4, range(4)], x, (1, 4)))) == [
        2**32
    ]


def test_a_bracket_that_no_memory_holds_is_named():
    A = matrix({(0, 0): 1}, (10**7, 10**7))
    with pytest.raises(insum.Error, match=r"to hold A\[i,j\], as a bracket is"):
        insum.einsum("s = (A[i,j] - 1) * (A[i,j] - 1)", A=A)


@pytest.mark.parametrize(
    "text",
    ["y[i] = (A[i,j] + A[i,j] * x[j])", "y[i] = 2 * (A[i,j] + A[i,j] * x[j]) * 0.5"],
)
def test_sparse_values_get_a_gradient_from_each_summand(text):
    torch = pytest.importorskip("torch")
    v = torch.ones(2, requires_grad=True)
    A = insum.sparse(([[0, 1], [0, 1]], v, (2, 2)))
    insum.einsum(text, A=A, x=torch.tensor([10.0, 20])).sum().backward()
    assert v.grad.tolist() == [11, 21]


def test_the_right_side_is_whole_before_it_is_added(target):
    big = f32([1e8])
    for text in "y[i] += a[i] - b[i]", "y[i] += a[k] * o[i] - b[k] * o[i]":
        f = insum.compile(text, target=target)
        tensors = {"y": f32([1]), "a": big, "b": big, "o": f32([1])}
        assert f(**{name: tensors[name] for name in f.tensors}).tolist() == [1]


def test_either_place_is_refused_and_both_spellings_work(run):
    with pytest.raises(insum.Error, match="the index i could be summed") as refusal:
        insum.compile("s = 2 * (x[i] - m)")
    spellings = str(refusal.value).splitlines()[-2:]
    assert [run(each, x=f32([1, 2, 3]), m=2) for each in spellings] == [8, 0]


def test_a_contraction_is_summed_inside(run):
    tensors = {"d": f32([2, 3]), "b": f32([5, 7]), "x": f32([1, 2])}
    for A in matrix({(0, 0): 1, (0, 1): 1}), f32([[1, 1], [0, 0]]):
        assert run("y[i] = d[i] * (b[i] - A[i,k] * x[k])", A=A, **tensors) == [4, 21]


def test_a_sum_may_hide_an_index_and_a_tensor_may_be_called_sum(run):
    assert run("y[i] = sum[i] - sum[i](sum[i])", sum=f32([1, 2])) == [-2, -1]


def test_what_does_not_exist_meets_no_inf(run):
    A, B, z = matrix({(0, 0): 2}), matrix({(0, 0): 3}), f32([1, np.inf])
    x = f32([1, 1])
    assert run("y[i] = z[i] * (A[i,k] * x[k])", A=A, x=x, z=z) == [2, 0]
    assert run("y[i] = (A[i,k] - B[i,k]) * z[k]", A=A, B=B, z=z) == [-1, 0]
    I = np.array([[0, -1], [-1, -1]])
    assert run("y[i] = z[i] * sum[k](x[I[i,k]])", -1, I=I, x=x, z=z) == [1, 0]


def test_a_sum_over_different_sparse_indices_is_absent_where_all_of_it_is(run):
    a = insum.sparse((np.array([[0]]), f32([1]), (2,)))
    B, M = matrix({(1, 0): 2}), matrix({(1, 0): -3, (1, 1): -5})
    inner = "sum[k]((a[i] + B[i,j]) * M[i,j] * w[k])"
    assert run(f"y[i] max= {inner} * w[0]", a=a, B=B, M=M, w=f32([1, 1])) == [0, -12]


def test_padding_leaves_a_zero_in_a_sparse_temporary(run):
    A, I = matrix({(0, 0): 2, (0, 1): 3, (1, 0): 4}), np.array([0, -1])
    text = "S[i,j] = A[i,j] * x[I[j]]; y[i] min= S[i,j]"
    assert run(text, -1, A=A, I=I, x=f32([1, 1])) == [0, 4]


def test_padding_takes_only_its_own_summand(run):
    S, T = np.array([0, -1, 1, -1]), np.array([1, 1, -1, -1])
    z = f32([1, 1, 1, np.inf])
    text = "d[e] = z[e] * (x[S[e]] - x[T[e]])"
    assert run(text, -1, S=S, T=T, x=f32([5, 3]), z=z) == [2, -3, 3, 0]


def test_padding_takes_nothing_from_a_sum_that_is_fused_beside_it(run):
    x, I = np.ones(32, f32), np.tile([0, -1], 16)
    text = """m[l] = maximum(softmax[l by I[l]](x[l]), sum[l](x[l]))
              P[j,l] = m[l] * abs(z[J[j]]); y[] = P[j,l]"""
    assert run(text, -1, x=x, I=I, z=f32([1]), J=np.array([-1, 0])) == 16 * 32


def test_a_bracket_beside_a_sparse_factor_is_computed_at_its_entries(run):
    """A dense temporary would take 4 TB."""
    n = 1_000_000
    A, X = matrix({(0, 1): 7, (n - 1, 0): 1}, (n, n)), np.ones((n, 2), f32)
    assert run("s = A[i,j] * (A[i,j] - X[i,c] * X[j,c])", A=A, X=X) == 34
    assert run("s = (A[i,j] + A[j,i]) * (A[i,j] + A[j,i])", A=A) == 100


def test_a_sampled_bracket_keeps_the_pattern_with_its_duplicates(target):
    A = insum.sparse(([[1, 0, 1], [1, 0, 1]], f32([1, 2, 3]), (2, 2)))
    f = insum.compile("S[i,j] = A[i,j] * (X[i,c] * X[j,c] - 1)", target=target)
    S = f(A=A, X=f32([[1, 1], [2, 1]]))
    assert (S.coords.tolist(), S.values.tolist()) == (A.coords.tolist(), [4, 2, 12])


def test_each_entry_in_a_bracket_is_one_term_of_a_mean(run):
    A = insum.sparse(([[0, 0, 0], [0, 0, 1]], f32([1, 1, 1]), (1, 2)))
    x = f32([0, 3, 9])
    assert run("y[i] mean= (2 * A[i,k]) * x[k]", A=A, x=x[1:]) == [10]
    assert run("y[i] mean= (2 * A[i,k]) * x[k+1]", A=A, x=x) == [10]


def test_a_bracket_takes_part_in_the_order_of_contraction():
    A = insum.sparse(scipy.sparse.random_array((1000, 1000), density=0.02, rng=0))
    tensors = {"X": np.ones((1000, 64)), "m": np.ones(64), "W": np.ones((64, 16))}
    f = insum.compile("C[i,n] = A[i,k] * (X[k,c] - m[c]) * W[c,n]")
    assert "order: c is summed first" in f.explain(A=A, **tensors)


def test_more_tensors_than_a_kernel_holds(run):
    tensors = {f"x{n}": f32([n]) for n in range(60)}
    total = " + ".join(f"{name}[i]" for name in tensors)
    assert run(f"y[i] = 2 * ({total})", **tensors) == [3540]


@pytest.mark.parametrize("padding", [None, -1])
def test_a_bracket_of_dense_tensors_is_one_kernel_and_so_are_its_gradients(padding):
    recipes = pytest.importorskip("insum._recipes")
    text = "d[e] = (X[S[e],c] - Y[T[e],c]) * (X[S[e],c] - Y[T[e],c])"
    f = insum.compile(text, arch="sm_90a", padding=padding)
    X, I = np.ones((9, 64), f32), np.zeros(100, np.int32)
    tensors = {"X": X, "Y": X, "S": I, "T": I}
    assert f.explain(**tensors).count("kernel:") == 1
    assert recipes.build(f._recipe).factors == ("X", "Y")
    gradient = recipes.build(recipes.differentiate(f._recipe, ("X", "Y"))[0])
    tensors |= {"d'": np.ones(100, f32), "X'": X.copy(), "Y'": X.copy()}
    # Each gradient is cleared, and then added to.
    assert gradient.statement._explain(tensors).count("kernel:") == 4


def test_literals_keep_what_they_hold(target):
    def run(text, **tensors):
        y = insum.compile(text, target=target)(**tensors)
        return y.dtype, y.tolist()

    five, one = np.int32([5]), np.int64([1])
    assert run("y[i] = 1e9 * x[i]", x=five) == (f32, [5e9])
    assert run("y[i] = 2.0 * x[i]", x=five) == (f32, [10])
    assert run("y[i] = 2 * x[i]", x=five) == (np.int32, [10])
    assert run("y[i] = 5000000000 * x[i]", x=five) == (np.int64, [25 * 10**9])
    assert run("y[i] = 9007199254740993 * x[i]", x=one) == (np.int64, [2**53 + 1])
    assert run("y[i] = x[i] + 9007199254740993", x=one) == (np.int64, [2**53 + 2])
    assert run("y = 16777217") == (np.int64, 2**24 + 1)
    assert run("y[i] = 100000000000000000000 * x[i]", x=np.ones(1))[1] == [1e20]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y[i] = 1e9 * x[i]", "the number 1e\\+09 is a float"),
        ("y[i] = 5000000000 * x[i]", "i32, which cannot hold the integer 5000000000"),
    ],
)
def test_an_integer_output_refuses_a_number_that_it_cannot_hold(text, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(text, y=np.int32([0]), x=np.int32([5]))


@pytest.mark.parametrize(("combiner", "sign"), [("max=", 1), ("min=", -1)])
@pytest.mark.parametrize(("dtype", "large"), [(np.int32, 2**30), (np.int64, 2**60)])
def test_extremes_of_integers_are_exact(run, combiner, sign, dtype, large):
    v = sign * dtype([large, large + 1, -5, -7])
    I = np.array([0, 0, 2, 2])
    expected = [sign * (large + 1), 0, sign * -5]
    assert run(f"y[I[p]] {combiner} v[p]", y=(3,), I=I, v=v) == expected
    assert run(f"y {combiner} v[p]", v=np.tile(v, 3000)) == expected[0]
    A = insum.sparse(([I, [0, 1, 0, 1]], v, (3, 2)))
    assert run(f"y[i] {combiner} A[i,k]", A=A) == expected


@pytest.mark.parametrize(
    ("subscript", "cells"),
    [
        ("i+99999990", range(99999990, 10**8)),
        ("10000000*i+5", range(5, 10**8, 10**7)),
        ("99999999-3*i", range(99999999, 99999970, -3)),
    ],
)
def test_a_far_subscript_takes_no_table_of_its_own_size(subscript, cells):
    def count_resident_bytes():
        return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE

    # Pages that nothing touches take no memory.
    y, x = np.zeros(10**8, f32), np.arange(1, 11, dtype=f32)
    before = count_resident_bytes()
    assert insum.einsum(f"y[{subscript}] += x[i]", y=y, x=x)[cells].tolist() == [*x]
    assert count_resident_bytes() - before < 200e6


def test_a_long_affine_subscript(target):
    x, w = np.arange(70_000, dtype=f32), f32([1, 2])
    f = insum.compile("y[i+r+3] = x[i] * w[r]", target=target)
    assert (f(y=(70_004,), x=x, w=w)[3:] == np.convolve(x, w)).all()
