"""Integers and booleans keep what they hold, on every way in and out."""

import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

import insum

SCALE = "y[i] = a * x[i]"
BANNER = "%%MatrixMarket matrix coordinate"


@pytest.mark.parametrize("kind", [int, np.int64, np.uint8, np.int16, np.uint64])
def test_an_integer_number_is_exact(target, kind):
    y = insum.compile(SCALE, target=target)(a=kind(3), x=np.array([2**60 + 1]))
    assert y.tolist() == [3 * (2**60 + 1)]


@pytest.mark.parametrize("a", [3, True, np.int64(3), np.True_])
def test_a_number_does_not_widen(a):
    for dtype in np.float16, np.int32:
        x = np.array([5], dtype)
        assert_array_equal(insum.einsum(SCALE, a=a, x=x), int(a) * x, strict=True)


def test_integer_numbers_alone_and_as_constants_are_exact():
    big = 2**53 + 1
    assert insum.einsum("t = a * b", a=big, b=3).item() == 3 * big
    assert insum.compile(SCALE, constants={"a": big})(x=np.array([3])).item() == 3 * big
    assert insum.compile(SCALE, constants={"x": np.array([big])})(a=3).item() == 3 * big


def test_a_number_that_the_output_cannot_hold_is_refused():
    x = np.array([5], np.int32)
    with pytest.raises(insum.Error, match="i32, which cannot hold 'a'"):
        insum.einsum(SCALE, a=10**10, x=x)
    assert insum.compile(SCALE, out_dtype="i64")(a=10**10, x=x).item() == 5 * 10**10
    for a in 2**63, np.uint64(2**63):
        with pytest.raises(insum.Error, match="overflows i64"):
            insum.einsum(SCALE, a=a, x=x)
    assert insum.einsum(SCALE, a=2**70, x=np.ones(1)).item() == 2**70


@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_a_scipy_matrix_of_integers_is_exact(format):
    matrix = scipy.sparse.coo_array(np.array([[0, 2**53 + 1]])).asformat(format)
    for A in matrix, insum.sparse(matrix):
        assert insum.einsum("ik,k->i", A, np.array([7, 3])).item() == 3 * (2**53 + 1)


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        *((each, each) for each in (np.bool_, np.int8, np.int32, np.int64)),
        *((each, np.int32) for each in (np.uint8, np.int16, np.uint16)),
        *((each, np.int64) for each in (np.uint32, np.uint64)),
    ],
)
def test_sparse_values_keep_their_type_or_widen(given, kept):
    most = True if given is np.bool_ else min(np.iinfo(given).max, 2**63 - 1)
    values = np.array([most, 0], given)
    A = insum.sparse(([[0, 1]], values, (2,)))
    for each in A, insum.sparse(([[0, 1]], [1.0, 2.0], (2,))).with_values(values):
        for found in each.values, each.to_dense(), each.to_scipy().data:
            assert_array_equal(found, values.astype(kept), strict=True)
    for source in ([[0, 1]], values, (2,)), A:
        assert insum.sparse(source, integers=False).dtype == np.float64


def test_unsigned_values_past_i64_are_refused():
    with pytest.raises(insum.Error, match="overflows i64"):
        insum.sparse(([[0]], np.array([2**63], np.uint64), (2,)))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int32, np.int64])
@pytest.mark.parametrize(
    ("text", "oracle", "result"),
    [
        ("C[i,n] = A[i,k] * B[k,n]", lambda A, B: A @ B, np.float32),
        ("C[i,j] = A[i,j] * B[i,n] * B[j,n]", lambda A, B: A * (B @ B.T), np.float32),
        ("C[i,j] = A[i,k] * A[k,j]", lambda A, B: A @ A, None),
        ("C[i,j] = A[i,j] - A[j,i]", lambda A, B: A - A.T, None),
        ("t = A[i,j] * A[j,k] * A[i,k]", lambda A, B: (A @ A * A).sum(), None),
    ],
)
def test_statements_on_integer_matrices(target, dtype, text, oracle, result):
    rng = np.random.default_rng(0)
    coords, values = rng.integers(0, 6, (2, 40)), rng.integers(0, 100, 40).astype(dtype)
    dense = np.zeros((6, 6), np.int64)
    np.add.at(dense, tuple(coords), values)
    B = rng.integers(-3, 4, (6, 8)).astype(np.float32)
    tensors = {"A": insum.sparse((coords, values, (6, 6)))}
    tensors |= {"B": B} if "B" in text else {}
    found = insum.compile(text, target=target)(**tensors)
    if isinstance(found, insum.SparseTensor):
        found = found.to_dense()
    result = result or (np.int32 if dtype in (np.int8, np.int32) else np.int64)
    assert_array_equal(found, oracle(dense, B).astype(result), strict=True)


@pytest.mark.parametrize(
    ("values", "total"),
    [
        (np.array([100, 100], np.int8), np.int64(200)),
        (np.array([100, 100, -100], np.int8), np.int8(100)),
        (np.array([True, True]), np.int64(2)),
        (np.array([2**31 - 1, 1], np.int32), np.int64(2**31)),
        (np.array([2**62 + 1, 2**62, -(2**62)]), np.int64(2**62 + 1)),
        (np.array([2**24, 1, 1], np.float32), np.float32(2**24 + 2)),
    ],
)
def test_to_dense_adds_duplicates_exactly(values, total):
    A = insum.sparse(([[0] * len(values)], values, (1,)))
    assert_array_equal(A.to_dense(), np.array([total]), strict=True)


def test_duplicates_that_overflow_are_refused():
    with pytest.raises(insum.Error, match="overflows i64"):
        insum.sparse(([[0, 0]], [2**62, 2**62], (1,))).to_dense()
    A = insum.sparse(([[0, 0], [1, 1]], np.array([2**30, 2**30], np.int32), (2, 2)))
    f = insum.compile("y[i] = A[i,k] * x[k]", formats={"A": "block:2x2"})
    with pytest.raises(insum.Error, match="their sum overflows i32"):
        f(A=A, x=np.ones(2, np.int32))
    assert f(A=A, x=np.ones(2)).tolist() == [2**31, 0]
    with pytest.raises(insum.Error, match="their sum overflows f16"):
        f(A=A.with_values(np.float16([60000, 60000])), x=np.ones(2))


@pytest.mark.parametrize("dtype", [np.bool_, np.int8, np.int64])
def test_integers_beside_floats_get_the_kernel_of_floats(dtype):
    matrix = scipy.sparse.random_array((64, 64), density=0.1, rng=0)
    A = insum.sparse(matrix).with_values(np.arange(matrix.nnz).astype(dtype))
    f = insum.compile("C[i,n] = A[i,k] * B[k,n]", arch="sm_90a")
    B = np.ones((64, 32), np.float32)
    floats = A.with_values(A.values.astype(np.float32))
    assert f.emit("ptx", A=A, B=B) == f.emit("ptx", A=floats, B=B)


def test_scipys_solvers_take_integers():
    matrix = scipy.sparse.csr_array(
        4 * np.eye(9, dtype=int) - np.eye(9, k=1, dtype=int)
    )
    matrix += matrix.T
    A, b = insum.sparse(matrix), np.arange(9.0)
    for name in "cg", "gmres", "bicg", "lsqr":
        x = getattr(scipy.sparse.linalg, name)(A, b)[0]
        assert_allclose(matrix @ x, b, atol=1e-3)
    largest = scipy.sparse.linalg.eigsh(A, 1, v0=b, return_eigenvectors=False)
    assert_allclose(largest, np.linalg.eigvalsh(matrix.toarray())[-1], rtol=1e-12)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("a.mtx", f"{BANNER} integer general\n1 1 1\n1 1 {2**53 + 1}", [2**53 + 1]),
        ("a.mtx", f"{BANNER} real general\n1 1 2\n1 1 1e-60\n1 1 2", [1e-60, 2]),
        ("a.mtx", f"{BANNER} real general\n1 1 1\n1 1 2", [2.0]),
        ("a.mtx", f"{BANNER} pattern general\n1 1 1\n1 1", [1]),
        ("a.tns", f"1 1 {2**53 + 1}\n1 2 -3\n1 3 +4", [2**53 + 1, -3, 4]),
        ("a.tns", "1 1 3\n1 2 4.0", [3.0, 4.0]),
        ("a.tns", "1 1 3\n1 2 -0", [3.0, -0.0]),
        ("a.tns", f"1 1 3\n1 2 {2**63}", [3.0, 2.0**63]),
        ("a.csv", f'from,to,weight\n0,1,"{2**53 + 1}"', [2**53 + 1]),
        ("a.csv", "0,1\n0,1", [1, 1]),
        ("a.txt", "0 1 {}\n1 0 {'weight': 0.5}", [1, 0.5]),
    ],
)
def test_text_keeps_what_it_holds(tmp_path, name, text, values):
    (tmp_path / name).write_text(text)
    found, expected = insum.read(tmp_path / name).values, np.array(values)
    assert (found.dtype, found.tobytes()) == (expected.dtype, expected.tobytes())


@pytest.mark.parametrize("place", [0, 100_000, 199_999])
def test_one_real_anywhere_in_a_long_file_makes_all_reals(tmp_path, place):
    values = [*range(200_000)]
    values[place] = 0.5
    (tmp_path / "a.tns").write_text("".join(f"1 1 {each}\n" for each in values))
    assert_array_equal(
        insum.read(tmp_path / "a.tns").values, np.array(values), strict=True
    )


def test_an_integer_file_past_i64_says_how_to_round_it(tmp_path):
    (tmp_path / "a.mtx").write_text(f"{BANNER} integer general\n1 1 1\n1 1 {2**63}")
    with pytest.raises(insum.Error, match="overflows i64; to round it, set dtype"):
        insum.read(tmp_path / "a.mtx")
    assert insum.read(tmp_path / "a.mtx", dtype="f64").values.tolist() == [2**63]


@pytest.mark.parametrize("dtype", [np.bool_, np.int32, np.int64])
def test_numpys_files_keep_their_type(tmp_path, dtype):
    M = np.array([[0, 1, 1], [1, 0, 0]], dtype)
    np.save(tmp_path / "a.npy", np.asfortranarray(M))
    assert_array_equal(insum.read(tmp_path / "a.npy"), M, strict=True)
    for format in "coo", "csr", "dia":
        scipy.sparse.save_npz(
            tmp_path / "a.npz", scipy.sparse.coo_array(M).asformat(format)
        )
        assert_array_equal(insum.read(tmp_path / "a.npz").to_dense(), M, strict=True)
    assert insum.read(tmp_path / "a.npz", dtype="f32").values.tolist() == [1, 1, 1]


def test_the_options_that_a_refusal_names_settle_it(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("user;item;timestamp;stars\n0;1;1700000000;2,5\n")
    with pytest.raises(insum.Error, match="set columns"):
        insum.read(path)
    assert insum.read(path, columns=(1, 2)).values.tolist() == [1]
    assert insum.read(path, columns=(1, 2, 4), decimal="comma").values.tolist() == [2.5]


def test_the_triangles_of_a_real_graph(data):
    A = insum.read(data / "matrices" / "squirrel.mtx.gz")
    assert insum.einsum("t = A[i,j] * A[j,k] * A[i,k]", A=A).item() == 57629063
