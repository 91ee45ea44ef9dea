"""The operators of a sparse tensor give what those of SciPy's sparse arrays do."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import insum

rng = np.random.default_rng(0)
DENSE = np.arange(35.0).reshape(5, 7) + 1


def make(dtype="f8", shape=(5, 7), entries=14):
    """Unsorted, with duplicates."""
    coords = np.stack([rng.integers(length, size=entries) for length in shape])
    coords[:, -1] = coords[:, 0]
    values = rng.integers(-3, 4, entries) + (0.5j if np.dtype(dtype).kind == "c" else 0)
    return scipy.sparse.coo_array((values.astype(dtype), coords), shape)


OPERATIONS = {
    "transpose": lambda A, B: A.T,
    "add": lambda A, B: A + B,
    "subtract": lambda A, B: A - B,
    "multiply": lambda A, B: A * B,
    "scale": lambda A, B: 2 * A,
    "scale by a float": lambda A, B: A * 2.5,
    "divide": lambda A, B: A / 4.0,
    "negate": lambda A, B: -A,
    "abs": lambda A, B: abs(A),
    "builtin sum": lambda A, B: sum([A, B]),
    "plus dense": lambda A, B: A + DENSE,
    "dense minus": lambda A, B: DENSE - A,
    "times dense": lambda A, B: A * DENSE,
    "times a column": lambda A, B: DENSE[:, :1] * A,
    "times a row": lambda A, B: A * DENSE[0],
    "rows": lambda A, B: A[[4, 0, -1, 2]],
    "no rows": lambda A, B: A[[]],
    "mask": lambda A, B: A[np.array([True, False, True, True, False])],
    "slices": lambda A, B: A[1:4, ::-2],
    "columns": lambda A, B: A[:, np.array([6, 6, 1])],
    "row": lambda A, B: A[3],
    "element": lambda A, B: A[2, -3],
    "total": lambda A, B: A.sum(),
    "column sums": lambda A, B: A.sum(0),
    "row sums": lambda A, B: A.sum(axis=-1),
    "diagonal": lambda A, B: A.diagonal(),
    "upper diagonal": lambda A, B: A.diagonal(3),
    "lower diagonal": lambda A, B: A.diagonal(-2),
    "no diagonal": lambda A, B: A.diagonal(9),
    "astype": lambda A, B: A.astype(np.complex128),
    "product": lambda A, B: A @ B.T,
}


@pytest.mark.parametrize("dtype", ["f4", "i8", "c16"])
@pytest.mark.parametrize("name", OPERATIONS)
def test_an_operator_is_scipys(name, dtype):
    A, B = make(dtype), make(dtype)
    found = OPERATIONS[name](insum.sparse(A), insum.sparse(B))
    expected = OPERATIONS[name](A.tocsr(), B.tocsr())
    assert isinstance(found, insum.SparseTensor) == scipy.sparse.issparse(expected)
    expected = expected.toarray() if scipy.sparse.issparse(expected) else expected
    assert_array_equal(np.asarray(found), expected)
    if name != "divide":
        assert found.dtype == expected.dtype


@pytest.mark.parametrize("dtype", [bool, "i1"])
@pytest.mark.parametrize(
    "name", ["transpose", "add", "multiply", "rows", "diagonal", "total"]
)
def test_small_types_are_kept(name, dtype):
    A, B = make(dtype).tocsr(), make(dtype).tocsr()
    found = OPERATIONS[name](insum.sparse(A), insum.sparse(B))
    expected = OPERATIONS[name](A, B)
    expected = expected.toarray() if scipy.sparse.issparse(expected) else expected
    assert_array_equal(np.asarray(found), expected, strict=True)


def test_coalesce_sorts_and_adds():
    A = make()
    found = insum.sparse(A).coalesce()
    A.sum_duplicates()
    assert (found.nnz, found.coords.tolist()) == (A.nnz, np.stack(A.coords).tolist())
    assert_array_equal(found.values, A.data)
    halves = insum.sparse(([[0, 0], [1, 1]], [0.5, 0.5], (2, 2)))
    assert halves.astype("i32").to_dense().tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((7,), (7,)),
        ((7,), (7, 3)),
        ((5, 7), (7,)),
        ((5, 7), (2, 7, 3)),
        ((2, 5, 7), (7, 3)),
        ((2, 5, 7), (7,)),
        ((2, 1, 5, 7), (3, 7, 4)),
    ],
)
def test_matmul_is_numpys(left, right):
    A, B = make(shape=left), make(shape=right)
    L, R, expected = insum.sparse(A), insum.sparse(B), A.toarray() @ B.toarray()
    for found in L @ R, L @ B.toarray(), A.toarray() @ R, L @ B:
        assert_array_equal(np.asarray(found), expected, strict=True)


@pytest.mark.parametrize(
    ("fault", "kind", "message"),
    [
        (
            lambda A: A @ np.ones(5),
            insum.Error,
            r"shapes \(5, 7\) and \(5,\) do not fit @",
        ),
        (lambda A: A + A.T, insum.Error, r"shapes \(5, 7\) and \(7, 5\) do not fit \+"),
        (lambda A: A + 1, insum.Error, "would fill every cell"),
        (lambda A: A / A, insum.Error, "would fill every cell"),
        (lambda A: A[5], IndexError, "5 is outside an axis of length 5"),
        (lambda A: A[[0], [1]], insum.Error, "only one subscript"),
        (lambda A: A[0.5], insum.Error, "must be an integer"),
        (lambda A: A.sum(2), insum.Error, "has no axis 2"),
        (lambda A: list(A), TypeError, "not iterable"),
    ],
)
def test_a_fault_names_its_cause(fault, kind, message):
    with pytest.raises(kind, match=message):
        fault(insum.sparse(make()))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", sorted(set(OPERATIONS) - {"astype"}))
def test_gradients_flow_through_an_operator(name, device):
    torch = pytest.importorskip("torch")
    patterns = [insum.sparse(make()) for _ in range(2)]
    leaves = [torch.randn(14, dtype=torch.float64, device=device) for _ in patterns]
    tensors = [
        each.with_values(x.requires_grad_())
        for each, x in zip(patterns, leaves, strict=True)
    ]
    dense = torch.tensor(DENSE, device=device)
    operation = type(OPERATIONS[name])(
        OPERATIONS[name].__code__, globals() | {"DENSE": dense}
    )
    found = operation(*tensors)
    found = found.to_dense() if isinstance(found, insum.SparseTensor) else found
    if name == "slices":
        expected = tensors[0].to_dense()[1:4].flip(1)[:, ::2]
    else:
        expected = operation(*[each.to_dense() for each in tensors])
    seed = torch.randn_like(expected)
    ours, theirs = (
        torch.autograd.grad(each, leaves, seed, materialize_grads=True)
        for each in (found, expected)
    )
    torch.testing.assert_close([found, *ours], [expected, *theirs])


def test_numpys_spelling_stretches_and_takes_options():
    x, Y = np.float32([[1, 2, 3]]), np.arange(6, dtype="f4").reshape(2, 3)
    assert_array_equal(insum.einsum("bi,bi->b", x, Y), np.einsum("bi,bi->b", x, Y))
    found = insum.einsum("bi,bi->b", Y, Y, optimize=True, dtype=np.float64)
    assert_array_equal(found, np.einsum("bi,bi->b", Y, Y, dtype="f8"), strict=True)
    for sublists in [(Y, [0, 1], x[0], [1]), (Y, [..., 30], Y, [2, 30], [2, ...])]:
        assert_array_equal(insum.einsum(*sublists), np.einsum(*sublists))
    A = insum.sparse(make())
    options = {"target": "sim", "formats": {"operand0": "group:2"}}
    assert_allclose(insum.einsum("ik,nk", A, DENSE, **options), A.to_dense() @ DENSE.T)
    assert A.format == "group:2"


@pytest.mark.parametrize("dtype", ["u1", "i2", "u2", "u4", "u8"])
def test_any_integers_are_values_and_indices(dtype):
    x, I = np.float32([1, 2, 4]), np.array([2, 0, 2], dtype)
    assert insum.einsum("y[p] = x[I[p]] * w[p]", x=x, I=I, w=I).tolist() == [8, 0, 8]
    A = insum.sparse(((I, np.int64([0, 1, 2])), I, (3, 3)))
    assert (A @ x).tolist() == [0, 0, 10]
    torch = pytest.importorskip("torch")
    x, I = torch.tensor(x, requires_grad=True), torch.from_numpy(I)
    insum.einsum("s = x[I[p]] * w[p]", x=x, I=I, w=I).backward()
    assert x.grad.tolist() == [0, 0, 4]


def test_pydatas_arrays_are_operands():
    sparse = pytest.importorskip("sparse")
    A = make(shape=(3, 5, 7)).toarray()
    for each in sparse.COO(A), sparse.GCXS(A):
        assert_array_equal(
            insum.einsum("bik,ik->b", each, DENSE), (A * DENSE).sum((1, 2))
        )
    with pytest.raises(insum.Error, match="the fill value is 1"):
        insum.sparse(sparse.COO(A) + 1)


def test_duplicates_that_do_not_fit_their_type_are_kept_whole():
    A = insum.sparse(([[0, 0, 1], [1, 1, 0]], [True] * 3, (2, 2)))
    assert A.T.to_dense().tolist() == [[0, 1], [2, 0]]
    assert A[0].to_dense().tolist() == [0, 2]


def test_equality_is_not_identity():
    A = insum.sparse(([[0], [0]], [1.0], (2, 2)))
    for other in A.T, 0:
        with pytest.raises(insum.Error, match="no == or !="):
            other != A  # noqa: B015
