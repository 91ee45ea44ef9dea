"""Sparse results and several sparse factors, against NumPy and SciPy."""

import os
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import insum

SQUARE = "C[i,j] = A[i,k] * B[k,j]"
SDDMM = "S[i,j] = A[i,j] * X[i,c] * Y[j,c]"
TRIANGLES = "t = A[i,j] * A[j,k] * A[i,k]"


def dense(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng((seed, *shape)).integers(-3, 4, shape).astype(dtype)


def sparse(*shape, entries=None, axes=(), seed=0, dtype=np.float32):
    """Unsorted, with duplicates, and with positive values so that none cancel."""
    rng = np.random.default_rng((seed, *shape))
    entries = int(np.prod(shape)) // 3 if entries is None else entries
    coords = [rng.integers(0, length, entries) for length in shape]
    values = rng.integers(1, 4, (entries, *axes)).astype(dtype)
    return insum.sparse((coords, values, shape), integers=True)


def densify(tensors):
    return [
        each.to_dense() if isinstance(each, insum.SparseTensor) else each
        for each in tensors
    ]


def assert_canonical(result):
    entries = [*map(tuple, result.coords.T)]
    assert entries == sorted({*entries})


def run(target, subscripts, *tensors, **options):
    """Gives the result and NumPy's."""
    inputs, output = subscripts.split("->")
    factors = [f"T{n}[{','.join(each)}]" for n, each in enumerate(inputs.split(","))]
    text = f"R[{','.join(output)}] = {' * '.join(factors)}"
    f = insum.compile(text, target=target, **options)
    result = f(**{f"T{n}": each for n, each in enumerate(tensors)})
    return result, np.einsum(subscripts, *densify(tensors))


def test_sddmm_shares_the_pattern(target):
    A, X, Y = sparse(6, 5, entries=20), dense(6, 8), dense(5, 8)
    S = insum.compile(SDDMM, target=target)(A=A, X=X, Y=Y)
    rows, columns = A.coords
    assert_array_equal(S.coords, A.coords)
    assert_array_equal(S.values, A.values * (X[rows] * Y[columns]).sum(1))
    assert_array_equal(S @ Y, S.to_scipy() @ Y)
    assert S.plans == A.plans


@pytest.mark.parametrize(
    ("subscripts", "tensors", "modes"),
    [
        ("ij->ji", [sparse(4, 5)], 2),
        ("ijk,k->ij", [sparse(4, 5, 6), dense(6)], 2),
        ("ijk,kr->ijr", [sparse(4, 5, 6), dense(6, 3)], 2),
        ("ijk,jr->irk", [sparse(4, 5, 6), dense(5, 3)], 3),
        ("iijk,j->kj", [sparse(3, 3, 4, 5), dense(4)], 2),
        ("ik,kj->ij", [sparse(7, 6), sparse(6, 9)], 2),
        ("ki,jk->ji", [sparse(6, 7), sparse(9, 6)], 2),
        ("ik,k,kj,j->ij", [sparse(7, 6), dense(6), sparse(6, 9), dense(9)], 2),
        ("ij,ij->ij", [sparse(7, 6), sparse(7, 6, seed=1)], 2),
        ("ij,j->ij", [sparse(7, 6), sparse(6)], 2),
        ("i,j->ij", [sparse(7), sparse(6)], 2),
        ("bik,bkj->bij", [sparse(3, 4, 5), sparse(3, 5, 6)], 3),
        ("ikl,ljkm->jim", [sparse(4, 3, 2), sparse(2, 5, 3, 2)], 3),
        ("ik,kl,lj->ij", [sparse(7, 6), sparse(6, 5), sparse(5, 8)], 2),
        ("ik,kj,ij->ij", [sparse(7, 6), sparse(6, 9), sparse(7, 9)], 2),
        ("ikc,kjc->ij", [sparse(7, 6, axes=[2]), sparse(6, 9, axes=[2])], 2),
        ("ik,kj->ij", [sparse(7, 6, entries=0), sparse(6, 9)], 2),
        ("ik,kj->ij", [sparse(7, 6, dtype=np.int8), sparse(6, 9, dtype=np.int32)], 2),
        (
            "ik,kj->ij",
            [sparse(7, 6, dtype=np.float16), sparse(6, 9, dtype=np.float16)],
            2,
        ),
        (
            "ik,kj->ij",
            [sparse(7, 6, dtype=np.complex64), sparse(6, 9, dtype=np.float64)],
            2,
        ),
    ],
)
def test_other_results_are_sorted_and_unique(target, subscripts, tensors, modes):
    result, expected = run(target, subscripts, *tensors)
    assert (len(result.coords), result.dtype) == (modes, expected.dtype)
    assert_canonical(result)
    assert_array_equal(result.to_dense(), expected)
    if all(isinstance(each, insum.SparseTensor) for each in tensors):
        assert result.entries == np.count_nonzero(expected)


@pytest.mark.parametrize(
    ("subscripts", "tensors"),
    [
        ("ijk,jr,kr->ir", [sparse(4, 5, 6), dense(5, 3), dense(6, 3)]),
        ("ir,ijk,jr->kr", [dense(4, 3), sparse(4, 5, 6), dense(5, 3)]),
        ("irj,jc,rcm->im", [sparse(6, 3, 6), dense(6, 4), dense(3, 4, 5)]),
        ("pqz,qc,zcm->pm", [sparse(7, 7, 9, entries=20), dense(7, 4), dense(9, 4, 5)]),
        ("abcde,e,b->a", [sparse(2, 3, 2, 3, 4), dense(4), dense(3)]),
        ("ii->i", [sparse(5, 5, entries=20)]),
        ("iji,j->", [sparse(4, 3, 4), dense(3)]),
        ("ij,ij->", [sparse(5, 4)] * 2),
        ("ij,ji->", [sparse(5, 5)] * 2),
        ("ij,jk,ik->", [sparse(9, 9)] * 3),
        ("ij,jk,ik->i", [sparse(9, 9)] * 3),
        ("ij,jk,kl,li->", [sparse(6, 6)] * 4),
        ("ik,kj,jn->in", [sparse(7, 6), sparse(6, 9), dense(9, 4)]),
        ("ik,kn->in", [sparse(7, 6), sparse(6, axes=[4])]),
        ("ij,kl->", [sparse(3, 4), sparse(4, 5)]),
    ],
)
def test_dense_results(target, subscripts, tensors):
    assert_array_equal(*run(target, subscripts, *tensors))


def test_constant_and_affine_subscripts_of_sparse_axes(target):
    A, x = sparse(7, 6, entries=60), dense(6)
    D = A.to_dense()
    for text, output, expected in [
        ("y = A[2,k] * x[k]", None, D[2] @ x),
        ("y[k] = A[2,3] * x[k]", None, D[2, 3] * x),
        ("y[i] = A[5-2*i,k] * x[k]", (3,), D[5::-2] @ x),
    ]:
        assert_array_equal(
            insum.compile(text, target=target)(y=output, A=A, x=x), expected
        )


def test_a_join_of_a_dense_axis_with_a_subscript(target):
    A, B = sparse(5, entries=4, axes=[7]), sparse(6, 4)
    C = insum.compile("C[i,j] = A[i,k+1] * B[k,j]", target=target)(A=A, B=B)
    assert_array_equal(C.to_dense(), A.to_dense()[:, 1:] @ B.to_dense())
    with pytest.raises(insum.Error, match="cannot be joined with another sparse"):
        insum.einsum("C[i,j] = A[i,I[k]] * B[k,j]", A=A, B=B, I=np.arange(6))


def test_the_convolution_of_a_sparse_image(target):
    X, W = sparse(9, 8, entries=12, axes=[3]), dense(3, 2, 3, 4)
    text = "Y[i,j,m] = X[2*i+r,j+s,c] * W[r,s,c,m]"
    expected = sum(
        X.to_dense()[r : r + 7 : 2, s : s + 7] @ W[r, s] for r, s in np.ndindex(3, 2)
    )
    Y = insum.compile(text, target=target, result="sparse")(Y=(4, 7, 4), X=X, W=W)
    assert Y.entries < 28
    assert_array_equal(Y.to_dense(), expected)


def test_sums_have_the_union_of_the_patterns(target):
    A, B, x = sparse(6, 6), sparse(6, 6, seed=1), dense(6)
    text = "C[i,j] = A[i,j] * x[j] - 2 * B[j,i] + A[i,k] * B[k,j]"
    C = insum.compile(text, target=target)(A=A, B=B, x=x)
    a, b = densify([A, B])
    assert_canonical(C)
    assert C.entries == np.count_nonzero(a + b.T + a @ b)
    assert_array_equal(C.to_dense(), a * x - 2 * b.T + a @ b)
    assert_array_equal(insum.einsum("C[i,j] = A[i,j] + x[j]", A=A, x=x), a + x)


def test_tensors_with_one_pattern_keep_it(target):
    A = insum.sparse(([[2, 0, 1], [1, 1, 0]], [1, 2, 3], (3, 2)))
    text = "C[i,j] = A[i,j] * B[i,j] - B[i,j]"
    C = insum.compile(text, target=target)(A=A, B=A.with_values([4, 5, 6]))
    assert_array_equal(C.coords, A.coords)
    assert_array_equal(C.values, [0, 5, 12])


def test_each_entry_is_a_term_of_an_extreme(target):
    A = insum.sparse(([[1, 0, 1], [0, 1, 0]], [-4, 2, -3], (2, 2)))
    C = insum.compile("C[i,j] max= A[i,j]", target=target)(A=A)
    assert (C.coords.tolist(), C.values.tolist()) == ([[0, 1], [1, 0]], [2, -3])


def test_the_option_overrides_the_rule(target):
    A, B = sparse(9, 4, entries=5), sparse(4, 5)
    assert_array_equal(*run(target, "ik,kj->ij", A, B, result="dense"))
    y, expected = run(target, "ik,k->i", A, dense(4), result="sparse")
    assert_array_equal(y.coords[0], np.unique(A.coords[0]))
    assert_array_equal(y.to_dense(), expected)


def test_one_operand_twice_and_no_overlap(target):
    f = insum.compile(SQUARE, target=target)
    S = insum.sparse(([[0, 1], [1, 0]], [2, 3], (2, 2)))
    assert f(A=S, B=S).to_dense().tolist() == [[6, 0], [0, 6]]
    first, last = (insum.sparse(([[n], [n]], [1], (2, 2))) for n in (0, 1))
    empty = f(A=first, B=last)
    assert (empty.entries, empty.to_scipy().shape, f(A=empty, B=S).entries) == (
        0,
        (2, 2),
        0,
    )


def test_an_absent_entry_meets_no_infinity(target):
    A = insum.sparse(([[0, 1], [1, 2]], [2, 3], (3, 3)))
    M = insum.sparse(([[0, 0], [1, 2]], [np.inf, 5], (3, 3)))
    assert insum.compile("t = A[i,j] * A[j,k] * M[i,k]", target=target)(A=A, M=M) == 30
    x = np.array([np.inf, 0, 1])
    y = insum.compile("y[i] = d[i] * A[i,j] * A[j,k] * x[k]", target=target)
    assert y(d=np.array([1, np.inf, np.inf]), A=A, x=x).tolist() == [6, 0, 0]


@pytest.mark.parametrize("deterministic", [False, True])
def test_rows_of_every_length(target, deterministic):
    rng = np.random.default_rng(0)
    coords = (rng.random((2, 3000)) ** 3 * 300).astype(int)
    A = insum.sparse((coords, rng.integers(1, 4, 3000), (300, 300)))
    C = insum.compile(SQUARE, target=target, deterministic=deterministic)(A=A, B=A)
    assert_canonical(C)
    assert_array_equal(C.to_dense(), A.to_dense() @ A.to_dense())


def test_pairs_may_outnumber_the_entries_a_hundred_to_one():
    side = 410
    coords = np.indices((side, side)).reshape(2, -1)
    A = insum.sparse((coords, dense(side * side), (side, side)))
    assert_array_equal((A @ A).to_dense(), A.to_dense() @ A.to_dense())
    assert A.plan_bytes < 16 * A.entries


def test_long_rows_whose_columns_lie_far_apart():
    width = 4_000_000
    filler = np.arange(0, width, 4)
    far = np.linspace(0, width - 1, 40).astype(int)
    coords = np.c_[[np.arange(40) % 2, far], [0 * filler + 2, filler]]
    B = insum.sparse((coords, np.ones(coords.shape[1]), (3, width)))
    A = insum.sparse(([[0, 0], [0, 1]], [1, 1], (1, 3)))
    assert_array_equal((A @ B).coords[1], far)


@pytest.mark.parametrize("width", [31, 33, 2000, 300_000])
@pytest.mark.parametrize("each", [1, 3, 40])
def test_patterns_match_scipy(width, each):
    """Keys are met from once to often, in rows that are sorted in each way."""
    rng = np.random.default_rng((width, each))

    def make(rows, columns, entries):
        coords = (rng.random((2, entries)) ** [[3], [1]] * [[rows], [columns]]).astype(
            int
        )
        return scipy.sparse.coo_array((np.ones(entries), coords), (rows, columns))

    a, b = make(500, 3000, 1000 * each), make(3000, width, 80_000)
    mask = make(500, width, 5000)
    expected = a.tocsr() @ b.tocsr()
    for C, wanted in [
        (insum.einsum(SQUARE, A=a, B=b), expected),
        (insum.einsum(SQUARE + " * M[i,j]", A=a, B=b, M=mask), expected * mask.tocsr()),
    ]:
        wanted.sort_indices()
        assert_array_equal(C.coords, wanted.tocoo().coords)
        assert_array_equal(C.values, wanted.data)


def test_more_entries_than_the_first_pass_keeps():
    rows, columns = np.arange(4500), 2 * np.arange(4000)
    A = insum.sparse(([rows, rows % 2], rows, (4500, 2)))
    coords = [np.repeat([0, 1], 4000), np.r_[columns, columns + 1]]
    C = A @ insum.sparse((coords, np.ones(8000), (2, 8000)))
    found = C.coords.reshape(2, 4500, 4000)
    assert (found[0] == rows[:, None]).all()
    assert (found[1] == columns + rows[:, None] % 2).all()
    assert (C.values.reshape(4500, 4000) == rows[:, None]).all()


def test_a_square_of_unsorted_entries(target):
    A = sparse(7, 7, dtype=np.float16)
    D = A.to_dense()
    for factors, expected in [
        ("A[i,k] * A[k,j]", D @ D),
        ("A[k,i] * A[j,k]", D.T @ D.T),
        ("A[i,k] * A[j,k]", D @ D.T),
    ]:
        C = insum.compile("C[i,j] = " + factors, target=target)(A=A)
        assert_array_equal(C.to_dense(), expected)


def test_a_fixed_order_gives_the_same_bits():
    A = sparse(40, 40)
    A = A.with_values(np.random.default_rng(0).random(A.entries, np.float32))
    results = [
        insum.compile(SQUARE, target="sim", deterministic=True, seed=seed)(A=A, B=A)
        for seed in (1, 2)
    ]
    assert_array_equal(results[0].values, results[1].values)


def test_memory_follows_the_entries_and_not_the_shape(target):
    far = 2**62
    T = insum.sparse(
        ([[far, 5, far], [far, 7, far], [0, 1, 1]], [1, 2, 3], (far + 1, far + 1, 2))
    )
    Y = insum.compile("Y[i,j] = T[i,j,k] * x[k]", target=target)(
        T=T, x=np.array([1.0, 10])
    )
    assert (Y.coords.tolist(), Y.values.tolist()) == ([[5, far], [7, far]], [20, 31])
    C = insum.compile(SQUARE, target=target)(A=Y, B=Y)
    assert (C.coords.tolist(), C.values.tolist()) == ([[far], [far]], [961])
    assert insum.compile("y[k] = T[i,j,k]", target=target)(T=T).tolist() == [1, 5]


def test_a_result_that_is_too_large_is_refused_with_its_size():
    length = 2_000_000
    ends = np.stack([np.arange(length), np.zeros(length, int)])
    A = insum.sparse((ends, np.ones(length), (length, 1)))
    with pytest.raises(insum.Error, match=f"at least {length**2} entries needs"):
        insum.einsum("C[i,j] = A[i,k] * A[j,k]", A=A)
    x = np.broadcast_to(1.0, 2**30)
    with pytest.raises(
        insum.Error, match=f"{length} entries needs {length * 2**33} bytes"
    ):
        insum.einsum("C[i,k,n] = A[i,k] * x[n]", A=A, x=x)


TOO_LARGE = """
import resource, sys, numpy as np, insum

# Each row meets 64 rows of 100 columns, none of which overlap.
rows = int(sys.argv[1])
A = insum.sparse((np.indices((rows, 64)).reshape(2, -1), np.ones(64 * rows), (rows, 64)))
B = insum.sparse(([np.arange(6400) // 100, np.arange(6400)], np.ones(6400), (64, 6400)))
resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31))
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
try:
    A @ B
except insum.Error as error:
    print(error)
assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 200_000
"""


@pytest.mark.parametrize(
    ("rows", "message"),
    [(25_000, "of 160000000 entries needs 2560000000 bytes"), (100_000, "at least")],
)
def test_a_result_is_counted_before_it_is_allocated(rows, message):
    threads = {"INSUM_NUM_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-c", TOO_LARGE, str(rows)]
    assert message in subprocess.check_output(
        command, env=os.environ | threads, text=True
    )


def test_the_plan_is_reused_and_ends_with_its_operands():
    A, f = sparse(20, 20), insum.compile(SQUARE)
    first = f(A=A, B=A)
    plans = A.plans
    doubled = A.with_values(2 * A.values)
    assert_array_equal(f(A=doubled, B=doubled).values, 4 * first.values)
    assert A.plans == plans
    before = A.plan_bytes
    other = insum.sparse(first.to_scipy())
    product = f(A=A, B=other)
    assert A.plan_bytes > before
    del other
    assert (A.plans, A.plan_bytes) == (plans, before)
    assert_array_equal(product.to_dense(), A.to_dense() @ first.to_dense())


def test_a_masked_product_computes_only_the_mask():
    # A star's square is full, and it has no triangle until two leaves are joined.
    leaves = np.arange(1, 2000)
    edges = np.c_[np.stack([0 * leaves, leaves]), [1, 2]]
    A = insum.sparse((np.c_[edges, edges[::-1]], np.ones(4000), (2000, 2000)))
    f = insum.compile(TRIANGLES)
    assert f(A=A) == 6
    assert "entries: 6\n" in f.explain(A=A)
    assert A.plan_bytes < 1_000_000


SERIAL = (
    "#insum.schedule<family = cores, run = [0], tile = [1], layout = <lanes = [1]>>"
)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("y[p] = A[I[p],k]", {}, r"sparse axis of 'A' has the subscript I\[p\]"),
        ("y[i] = A[i,k] + x[i]", {"result": "sparse"}, "none of its indices"),
        ("y[i] = A[i,k] * A[k,j] * x[j]", {"formats": {"x": "coo"}}, "takes no format"),
        ("y[i] = A[i,k] + x[i]", {"schedule": SERIAL}, "a schedule is for one kernel"),
    ],
)
def test_refusals(text, options, message):
    f = insum.compile(text, **options)
    known = {"A": sparse(4, 4), "x": dense(4), "I": np.array([1])}
    with pytest.raises(insum.Error, match=message):
        f(**{name: known[name] for name in f.tensors[1:]})


@pytest.mark.parametrize("name", ["cora", "bayer10"])
def test_public_matrices(data, name):
    path = data / "matrices" / f"{name}.mtx.gz"
    A, matrix = (
        insum.read(path),
        abs(scipy.sparse.csr_array(scipy.io.mmread(path, spmatrix=False))),
    )
    A = A.with_values(abs(A.values))
    square = matrix @ matrix
    assert abs((A @ A).to_scipy() - square).max() <= 1e-14 * square.max()
    assert_allclose(insum.einsum(TRIANGLES, A=A), (square * matrix).sum(), rtol=1e-12)


def test_a_public_tensor(data):
    T = insum.read(data / "tensors" / "kinship.tns.gz")
    U, V = dense(T.shape[1], 8), dense(T.shape[2], 8)
    assert_array_equal(*run("cpu", "ijk,jr,kr->ir", T, U, V))
    result, expected = run("cpu", "ijk,kr->ijr", T, V)
    assert_array_equal(result.to_scipy().toarray(), expected)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
class TestPyTorch:
    def test_results_stay_on_the_device(self, device):
        torch = pytest.importorskip("torch")
        host = sparse(30, 30, entries=90)
        A = host.to(torch.device(device))
        cube = A @ A @ A
        assert cube.device.startswith(device)
        x = torch.ones(30, device=device)
        expected = torch.tensor(
            np.linalg.matrix_power(host.to_dense(), 3), device=device
        )
        torch.testing.assert_close(cube.to_torch().to_dense(), expected)
        torch.testing.assert_close(cube @ x, expected @ x)

    def test_gradients_pass_a_result_with_an_operands_pattern(self, device):
        torch = pytest.importorskip("torch")
        pattern = sparse(4, 4, entries=9).to(torch.device(device))
        leaves = [
            torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
            for shape in [(9,), (4, 3), (4,)]
        ]

        def layer(values, X, b):
            text = "S[i,j] = A[i,j] * (X[i,c] * X[j,c] + b[j])"
            S = insum.einsum(text, A=pattern.with_values(values), X=X, b=b)
            return insum.einsum("Y[i,c] = S[i,j] * X[j,c] + S[j,i]", S=S, X=X)

        assert torch.autograd.gradcheck(layer, leaves, nondet_tol=1e-10)
        traced = torch.compile(layer, backend="aot_eager", fullgraph=True)
        torch.testing.assert_close(
            *(
                torch.autograd.grad(f(*leaves).square().sum(), leaves)
                for f in (layer, traced)
            )
        )

    def test_a_new_pattern_is_made_outside_a_compiled_graph(self, device):
        torch = pytest.importorskip("torch")
        A = sparse(4, 4, entries=9).to(torch.device(device))

        def square(values):
            scaled = A.with_values(2 * values)
            return insum.einsum(SQUARE, A=scaled, B=A).values + 1

        traced = torch.compile(square, backend="aot_eager")
        builder = torch._dynamo.variables.builder.VariableBuilder
        with mock.patch.object(
            builder, "_wrap", autospec=True, side_effect=builder._wrap
        ) as wrap:
            torch.testing.assert_close(traced(A.values), square(A.values))
        # A walk through those fails if anything is imported meanwhile.
        assert all(call.args[1] is not sys.modules for call in wrap.call_args_list)

    def test_other_gradients(self, device):
        torch = pytest.importorskip("torch")
        A = sparse(4, 4, entries=9, dtype=np.float64).to(torch.device(device))
        x = torch.randn(4, dtype=torch.float64, device=device, requires_grad=True)
        chain = insum.compile("y[i] = A[i,k] * A[k,j] * x[j]")
        assert torch.autograd.gradcheck(lambda x: chain(A=A, x=x), x, nondet_tol=1e-10)


@pytest.mark.gpu
def test_a_warm_product_can_be_captured_and_timed():
    torch = pytest.importorskip("torch")
    A = sparse(30, 30, entries=90).to(torch.device("cuda"))
    f = insum.compile(TRIANGLES)
    expected, graph = f(A=A), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        count = f(A=A)
    graph.replay()
    assert count == expected
    assert insum.compile(SQUARE).time(A=A, B=A) > 0
