"""Patterns that are large enough to be planned on the GPU that holds them."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_tensor_cores import SPMM, draw

import insum

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)


def make_matrix(size, entries):
    """Unsorted, with duplicates, empty rows and long ones."""
    coords = (size * rng.random((2, entries)) ** 3).astype(np.int64)
    return sp.coo_array((draw(entries, dtype=np.float32), coords), (size, size))


def plan(A):
    """Explaining a call ends the time in which a new pattern goes without plans."""
    insum.compile(
        "s = A[" + ",".join("ijk"[: len(A.shape)]) + "]",
        target="cpu" if A.device == "cpu" else "cuda",
    ).explain(A=A)
    return A


def place(matrix, device):
    coords = torch.tensor(np.array(matrix.coords), device=device)
    values = torch.tensor(matrix.data, device=device)
    return plan(insum.sparse((coords, values, matrix.shape)))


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


def test_strided_values(gpu_target, device):
    matrix, B = make_matrix(300, 5000), draw(300, 4, dtype=np.float32)
    pairs = torch.tensor(np.c_[matrix.data, -matrix.data], device=device)
    A = place(matrix, device).with_values(pairs[:, 1])
    C = insum.compile(SPMM, target=gpu_target)(A=A, B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), -matrix @ B)


@pytest.mark.parametrize("format", ["block:16x16", "block:32x16,panel:2", "dense"])
@pytest.mark.parametrize("transposed", [False, True])
def test_blocks_are_found_on_the_device(gpu_target, device, format, transposed):
    """The blocks at the edges are cut short, and some rows have none."""
    matrix = sp.coo_array(sp.kron(rng.random((20, 20)) < 0.15, np.ones((16, 16))))
    matrix = sp.coo_array(matrix.toarray()[:311, :311] * draw(311, 311), dtype="f4")
    statement = SPMM.replace("A[i,k]", "A[k,i]") if transposed else SPMM
    f = insum.compile(statement, target=gpu_target, formats={"A": format})
    B = draw(311, 32, dtype=np.float32)
    C = f(A=place(matrix, device), B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), (matrix.T if transposed else matrix) @ B)


def make_communities(nodes, communities, degree, inside=0.85):
    rows = np.repeat(np.arange(nodes), degree)
    size = nodes // communities
    near = rows // size * size + rng.integers(size, size=len(rows))
    columns = np.where(rng.random(len(rows)) < inside, near, rng.permutation(rows))
    labels = rng.permutation(nodes)
    ends = labels[np.r_[rows, columns]], labels[np.r_[columns, rows]]
    return sp.coo_array((draw(len(ends[0]), dtype=np.float32), ends), (nodes, nodes))


@pytest.mark.parametrize("options", ["", ",run:8,split:16", ",run:1,split:8,ordered"])
@pytest.mark.parametrize("mode", [0, 1])
def test_rows_in_the_order_of_their_communities(gpu_target, device, options, mode):
    matrix, B = make_communities(24000, 120, 9), draw(24000, 4, dtype=np.float32)
    statement = SPMM.replace("A[i,k]", "A[k,i]") if mode else SPMM
    formats = {"A": f"coo,mode:{mode},reordered{options}"}
    f = insum.compile(statement, target=gpu_target, formats=formats)
    C = f(A=place(matrix, device), B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), (matrix.T if mode else matrix) @ B)


@pytest.mark.parametrize("inside", [0, 0.85])
def test_a_graph_is_reordered_only_if_it_has_communities(inside):
    A = insum.sparse(make_communities(30000, 150, 18, inside))
    f = insum.compile(SPMM, target="sim", result="dense")
    f(A=A, B=np.ones((30000, 1), np.float32))
    wide = np.broadcast_to(np.ones(2048, np.float32), (30000, 2048))
    assert ("reordered" in f.emit("insum", A=A, B=wide)) == (inside > 0)
