"""Patterns that are large enough to be planned on the GPU that holds them."""

from functools import partial

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_tensor_cores import SPMM, draw

import insum

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)


@pytest.fixture
def device(gpu_target):
    """The simulator's target runs the same steps on the host."""
    return "cuda" if gpu_target == "cuda" else "cpu"


def make_matrix(size, entries):
    """Unsorted, with duplicates, empty rows and long ones."""
    coords = (size * rng.random((2, entries)) ** 3).astype(np.int64)
    return sp.coo_array((draw(entries, dtype=np.float32), coords), (size, size))


def place(matrix, device):
    coords = torch.tensor(np.array(matrix.coords), device=device)
    values = torch.tensor(matrix.data, device=device)
    return insum.sparse((coords, values, matrix.shape))


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize("canonical", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_product(gpu_target, device, transposed, canonical, deterministic):
    matrix, B = make_matrix(3000, 9000), draw(3000, 32, dtype=np.float32)
    if canonical:
        matrix.sum_duplicates()
    A = place(matrix, device)
    statement = SPMM.replace("A[i,k]", "A[k,i]") if transposed else SPMM
    f = insum.compile(statement, target=gpu_target, deterministic=deterministic)
    C = f(A=A, B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), (matrix.T if transposed else matrix) @ B)
    assert_array_equal(A.coords.cpu(), matrix.coords)


def test_a_square_feeds_the_next_product(gpu_target, device):
    matrix, B = make_matrix(6000, 5000), draw(6000, 4, dtype=np.float32)
    matrix.sum_duplicates()
    square = insum.compile("C[i,j] = A[i,k] * A[k,j]", target=gpu_target)
    A = square(A=place(matrix, device))
    assert (A.to_scipy() != matrix @ matrix).nnz == 0
    C = insum.compile(SPMM, target=gpu_target)(A=A, B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), matrix @ (matrix @ B))


def test_a_product_with_the_transpose(gpu_target, device):
    matrix = make_matrix(6000, 5000)
    f = insum.compile("C[i,j] = A[i,k] * A[j,k]", target=gpu_target)
    assert (f(A=place(matrix, device)).to_scipy() != matrix @ matrix.T).nnz == 0


@pytest.mark.parametrize("output", "ijk")
def test_three_modes(gpu_target, device, output):
    shape = 70, 1, 900
    coords = np.stack([rng.integers(length, size=5000) for length in shape])
    tensor = sp.coo_array((draw(5000, dtype=np.float32), coords), shape)
    f = insum.compile(f"y[{output}] = A[i,j,k]", target=gpu_target)
    expected = np.einsum(f"ijk->{output}", tensor.toarray())
    assert_array_equal(f(A=place(tensor, device)).cpu(), expected)


def test_a_bad_coordinate_is_named(device):
    coords = torch.zeros((2, 5000), dtype=torch.int64, device=device)
    coords[1, 4321] = 77
    with pytest.raises(insum.Error, match=r"4321.*77|77.*4321"):
        insum.sparse((coords, torch.ones(5000, device=device), (9, 9)))


def test_strided_values(gpu_target, device):
    matrix, B = make_matrix(300, 5000), draw(300, 4, dtype=np.float32)
    pairs = torch.tensor(np.c_[matrix.data, -matrix.data], device=device)
    A = place(matrix, device).with_values(pairs[:, 1])
    C = insum.compile(SPMM, target=gpu_target)(A=A, B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), -matrix @ B)


@pytest.mark.parametrize("layout", ["csr", "csc"])
@pytest.mark.parametrize("entries", [90, 9000])
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_compressed_matrices(gpu_target, device, layout, entries, index):
    matrix = make_matrix(3000, entries).asformat(layout)
    pointers, indices = (
        torch.tensor(each.astype(index), device=device)
        for each in (matrix.indptr, matrix.indices)
    )
    values, B = torch.tensor(matrix.data, device=device), draw(3000, 8, dtype="f4")
    make = getattr(torch, f"sparse_{layout}_tensor")
    A = make(pointers, indices, values, matrix.shape, check_invariants=False)
    f = partial(
        insum.compile(SPMM, target=gpu_target), B=torch.tensor(B, device=device)
    )
    assert_array_equal(f(A=A).cpu(), matrix @ B)
    indices[7] = 3000
    with pytest.raises(insum.Error, match=r"in A, entry 7 .* 3000"):
        f(A=A)
    pointers[5] = 10**6
    with pytest.raises(insum.Error, match=r"in A, .*pointers do not rise"):
        f(A=A)
