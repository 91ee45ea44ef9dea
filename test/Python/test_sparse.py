"""insum.sparse, insum.read and the members of a sparse tensor."""

import copy
import gc
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
from numpy.testing import assert_allclose, assert_array_equal

import insum

COORDS = [[2, 0, 2, 0], [1, 3, 1, 0]]
VALUES = [1.0, 2.0, 3.0, 4.0]
DENSE = np.array([[4, 0, 0, 2], [0, 0, 0, 0], [0, 4, 0, 0]], np.float64)
X = np.array([1.0, 10.0, 100.0, 1000.0])


@pytest.fixture
def A():
    return insum.sparse((COORDS, VALUES, (3, 4)))


def test_members_keep_the_callers_order_and_duplicates(A):
    assert (A.shape, A.ndim, A.entries) == ((3, 4), 2, 4)
    assert (A.dtype, A.device) == (np.float64, "cpu")
    assert_array_equal(A.coords, COORDS)
    assert_array_equal(A.values, VALUES)
    assert_array_equal(A.to_dense(), DENSE, strict=True)
    assert insum.sparse(A) is A


def test_repr_shows_the_format_in_use(A):
    start = "SparseTensor(shape=(3, 4), entries=4, dtype=f64, device=cpu, format="
    assert repr(A) == start + "coo)"
    insum.compile("y[i] = A[i,k] * x[k]", formats={"A": "group:2"})(A=A, x=X)
    assert repr(A) == start + "group:2)"


def test_it_is_a_snapshot():
    coords, values = np.array(COORDS), np.array(VALUES)
    A = insum.sparse(coords, values, (3, 4))
    coords[:], values[:], A.values[:] = 0, 0, 0
    A.coords[:] = 0
    assert_array_equal(A @ X, DENSE @ X)


def test_coords_outlive_their_tensor():
    coords = insum.sparse((COORDS, VALUES, (3, 4))).coords
    gc.collect()
    other = insum.sparse((np.zeros((2, 4), int), VALUES, (3, 4)))
    assert_array_equal(coords, COORDS)
    assert_array_equal(other.coords, 0)


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("format", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_scipy_format(format, kind):
    matrix = getattr(scipy.sparse, f"{format}_{kind}")(DENSE)
    assert_array_equal(insum.sparse(matrix).to_dense(), DENSE)
    assert_array_equal(insum.einsum("ik,k->i", matrix, X), DENSE @ X)


@pytest.mark.parametrize("format", ["coo", "csr"])
def test_a_scipy_vector(format):
    vector = scipy.sparse.coo_array(DENSE[0]).asformat(format)
    assert insum.einsum("k,k", vector, X) == 2004


def test_scipy_blocks_become_the_format(target):
    dense = np.kron([[1, 0], [2, 3]], np.triu(np.arange(1, 257).reshape(16, 16) % 5))
    A = insum.sparse(scipy.sparse.bsr_array(dense.astype("f4"), blocksize=(16, 16)))
    B = np.arange(32 * 8, dtype=np.float32).reshape(32, 8) % 7
    assert A.entries == 3 * 256
    for each in (A, pickle.loads(pickle.dumps(A))):
        product = insum.compile("C[i,n] = A[i,k] * B[k,n]", target=target)
        assert_array_equal(product(A=each, B=B), dense @ B)
        assert each.format.startswith("block:16x16")


def test_oblong_blocks():
    matrix = scipy.sparse.bsr_array(DENSE, blocksize=(3, 2))
    assert_array_equal(insum.sparse(matrix) @ X, DENSE @ X)


def test_a_foreign_matrix_is_read_afresh():
    matrix, f = scipy.sparse.csr_array(DENSE), insum.compile("y[i] = A[i,k] * x[k]")
    before = f(A=matrix, x=X)
    matrix.data *= 2
    assert_array_equal(f(A=matrix, x=X), 2 * before)


def test_a_damaged_foreign_matrix_is_named():
    matrix = scipy.sparse.csr_array(DENSE)
    matrix.indices[1] = 9
    with pytest.raises(insum.Error, match=r"in M, entry 1 .* 9"):
        insum.einsum("y[i] = M[i,k] * x[k]", M=matrix, x=X)
    matrix.indptr[1] = 1000
    with pytest.raises(insum.Error, match=r"in M, .*malformed"):
        insum.einsum("y[i] = M[i,k] * x[k]", M=matrix, x=X)


def test_int8_values_keep_their_type():
    assert insum.sparse(scipy.sparse.eye_array(2, dtype=np.int8)).dtype == np.int8


@pytest.mark.parametrize("dtype", [np.uint8, np.int32, np.int64, ">i8"])
def test_coordinates_of_any_integer_type(dtype):
    A = insum.sparse((np.array(COORDS, dtype), VALUES, (3, 4)))
    assert_array_equal(A.coords, COORDS)


def test_no_entries(target):
    A = insum.sparse(([[], []], [], (3, 4)))
    f = insum.compile("y[i] = A[i,k] * x[k]", target=target)
    assert_array_equal(f(A=A, x=X), [0, 0, 0])
    assert (A.coords.shape, A.values.shape, A.to_scipy().nnz) == ((2, 0), (0,), 0)
    assert_array_equal(insum.sparse(scipy.sparse.csr_array((3, 4))).to_dense(), 0)


@pytest.mark.parametrize("shape", [(3,), (3, 2)])
def test_dense_axes(shape):
    A = insum.sparse(([[2, 0, 2]], [[1, 2], [3, 4], [5, 6]], shape))
    assert A.shape == (3, 2)
    assert_array_equal(A.to_dense(), [[3, 4], [0, 0], [6, 8]])
    assert_array_equal(A @ np.array([1.0, 10.0]), [43, 0, 86])
    assert_array_equal(A.to_scipy().toarray(), A.to_dense())


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (DENSE, "not numpy.ndarray"),
        ((COORDS, VALUES), "not tuple"),
        ((COORDS, VALUES, (3, 3)), "entry 1 .* 3"),
        (([[0, -1]], [1, 1], (3,)), "entry 1 .* -1"),
        ((COORDS, VALUES[:3], (3, 4)), "a value for each of 4 entries"),
        ((COORDS, 1.0, (3, 4)), "values must be an array"),
        ((COORDS, np.array(1.0), (3, 4)), "a value for each of 4 entries"),
        ((COORDS, np.ones(4, np.longdouble), (3, 4)), "values has the type float128"),
        ((COORDS, list("abcd"), (3, 4)), "values has the type"),
        ((COORDS, VALUES, (3,)), "shape is"),
        ((COORDS, VALUES, (3, 4, 5)), "shape is"),
        ((COORDS, VALUES, (3, -4)), "shape has a length outside"),
        ((COORDS, VALUES, (3, 2**63)), "shape has a length outside"),
        ((COORDS, VALUES, (3.0, 4)), "shape must be a sequence of integers"),
        ((COORDS, VALUES, None), "shape must be a sequence of integers"),
        ((np.array(COORDS, float), VALUES, (3, 4)), "coords must be integers"),
        ((np.array(COORDS[0]), VALUES, (3,)), "coords must have a row"),
        (([[0, 1], [0]], [1, 1], (3, 4)), "coords cannot be made an array"),
        ((np.ma.array(COORDS), VALUES, (3, 4)), "coords is a masked array"),
    ],
)
def test_bad_parts_are_refused(source, message):
    with pytest.raises(insum.Error, match=message):
        insum.sparse(source)


def test_a_sparse_output_is_refused(A):
    for output in (A, scipy.sparse.csr_array(DENSE)):
        with pytest.raises(insum.Error, match="output C must be dense"):
            insum.einsum("C[i,k] += B[i,k]", C=output, B=DENSE)


def test_with_values_plans_nothing(A, target):
    f = insum.compile("y[i] = A[i,k] * x[k]", target=target, formats={"A": "group:2"})
    f(A=A, x=X)
    plans, compilations = A.plans, f.costs.compilations
    doubled = A.with_values(2 * A.values)
    assert_array_equal(f(A=doubled, x=X), 2 * DENSE @ X)
    assert_array_equal(f(A=A, x=X), DENSE @ X)
    assert plans > 0
    assert A.plan_bytes > 0
    assert (doubled.plans, f.costs.compilations) == (plans, compilations)


def test_with_values_may_change_the_type_but_not_the_count(A):
    other = A.with_values(np.ones((4, 5), np.float16))
    assert (other.shape, other.dtype) == ((3, 4, 5), np.float16)
    with pytest.raises(insum.Error, match="a value for each of 4 entries"):
        A.with_values([1.0, 2.0])


def test_to_scipy_keeps_the_entries(A):
    matrix = A.with_values(np.array(VALUES, np.float16)).to_scipy()
    assert (matrix.format, matrix.dtype) == ("coo", np.float32)
    assert_array_equal(matrix.coords, COORDS)
    matrix.sum_duplicates()
    assert_array_equal(matrix.toarray(), DENSE)
    assert_array_equal(A.coords, COORDS)


def test_a_huge_shape_costs_only_its_entries():
    A = insum.sparse(([[2**40], [7]], [1.0], (2**41, 2**41)))
    assert A.to_scipy().shape == A.shape
    with pytest.raises(insum.Error, match="too large to be dense"):
        A.to_dense()


def test_to_checks_the_device(A):
    assert A.to("cpu") is A
    for device in ("gpu", "cuda:-1", None, -1):
        with pytest.raises(insum.Error, match="device must be"):
            A.to(device)
    with pytest.raises(insum.Error):
        A.to("cuda:999")


def test_products_with_vectors_and_matrices(A):
    B, L = np.arange(8.0).reshape(4, 2), np.arange(6.0).reshape(2, 3)
    assert_array_equal(A @ X, DENSE @ X)
    assert_array_equal(A @ B, DENSE @ B)
    assert_array_equal(L[1] @ A, L[1] @ DENSE)
    assert_array_equal(L @ A, L @ DENSE)
    assert_array_equal(A.rmatmat(L.T), DENSE.T @ L.T)
    with pytest.raises(insum.Error, match="do not fit @"):
        A @ np.ones(5)


@pytest.mark.parametrize("solver", ["cg", "gmres", "bicg", "lsqr"])
def test_scipy_solvers_accept_it(solver):
    matrix = scipy.sparse.diags_array([-1.0, 4, -1], offsets=[-1, 0, 1], shape=(9, 9))
    b = np.arange(9.0)
    x = getattr(scipy.sparse.linalg, solver)(insum.sparse(matrix), b)[0]
    assert_allclose(matrix @ x, b, atol=1e-3)


def test_arrays_fit_the_hand_written_statement(A, target):
    AM, AK, AV = A.arrays("group:4")
    assert (AM.shape, AK.shape, AV.shape) == ((2,), (2, 4), (2, 4))
    assert_array_equal(AV[AK == -1], 0)
    f = insum.compile("y[AM[p]] += AV[p,q] * x[AK[p,q]]", target=target, padding=-1)
    assert_array_equal(f(y=(3,), AM=AM, AK=AK, AV=AV, x=X), DENSE @ X)
    for format in ("zigzag", None):
        with pytest.raises(insum.Error, match="format"):
            A.arrays(format)


def test_arrays_have_every_value_of_a_uniform_tensor(A):
    assert_array_equal(
        A.with_values(np.ones(4)).arrays("coo,uniform")[-1].ravel(), 4 * [1]
    )


def test_the_dense_format_has_one_array(A):
    assert_array_equal(A.arrays("dense"), [DENSE])


def test_it_survives_a_deep_copy(A):
    twin = copy.deepcopy(A)
    assert_array_equal(twin.coords, COORDS)
    assert_array_equal(twin @ X, DENSE @ X)


def test_plot_counts_entries_and_rows(A):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    assert A.plot(figure) is figure
    axes = {each.get_title().split(":")[0]: each for each in figure.axes}
    cells = axes["Pattern"].images[0].get_array().filled(0)
    assert_array_equal(cells, [[1, 0, 0, 1], [0, 0, 0, 0], [0, 2, 0, 0]])
    assert [bar.get_height() for bar in axes["Row lengths"].patches] == [1, 0, 2]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "parts",
    [
        ([[], []], [], (0, 0)),
        ([[1]], [1], (5,)),
        ([[2**40], [0], [1]], [1], (2**41, 1, 2)),
    ],
)
def test_plot_of_odd_shapes(parts, tmp_path):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    insum.sparse(parts).plot(figure).savefig(tmp_path / "pattern.png")
    assert (tmp_path / "pattern.png").stat().st_size > 0


def test_read_gives_a_sparse_tensor_in_f64(tmp_path):
    scipy.io.mmwrite(tmp_path / "a.mtx", scipy.sparse.coo_array(DENSE))
    assert_array_equal(insum.read(tmp_path / "a.mtx").to_dense(), DENSE, strict=True)
    assert insum.read(str(tmp_path / "a.mtx"), dtype=np.float32).dtype == np.float32


def test_read_gives_a_dense_file_as_an_array(tmp_path):
    np.save(tmp_path / "a.npy", DENSE)
    array = insum.read(tmp_path / "a.npy")
    array += 1
    assert_array_equal(array, DENSE + 1, strict=True)


def test_read_passes_its_options(tmp_path):
    (tmp_path / "edges.csv").write_text("7,7\n1,2\n2,1\n")
    A = insum.read(tmp_path / "edges.csv", shape=(2, 3), index_base=1, header=True)
    assert_array_equal(A.to_dense(), [[0, 1, 0], [1, 0, 0]])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("absent.mtx", "absent.mtx"),
        (b"\xff.mtx", "mtx"),
        ("a.mtx\0", "null character"),
        (3, "path must name a file"),
    ],
)
def test_read_refuses_a_bad_path(path, message):
    with pytest.raises(insum.Error, match=message):
        insum.read(path)
