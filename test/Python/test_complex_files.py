"""Complex values in files, against SciPy and NumPy."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import insum

M = np.array([[1 + 2j, 0, 3j], [4 - 5j, 6, 0], [-7 + 0.5j, 8j, 9 - 1j]])
MATRICES = {
    "general": M,
    "symmetric": M + M.T,
    "skew-symmetric": M - M.T,
    "hermitian": M + M.conj().T,
}


def densify(tensor):
    if isinstance(tensor, insum.SparseTensor):
        return tensor.to_dense()
    return tensor.toarray() if scipy.sparse.issparse(tensor) else tensor


@pytest.mark.parametrize("symmetry", MATRICES)
@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
@pytest.mark.parametrize(("part", "whole"), [("f32", "c8"), ("f64", "c16")])
def test_matrix_market(tmp_path, symmetry, form, part, whole):
    path = tmp_path / "a.mtx"
    scipy.io.mmwrite(path, form(MATRICES[symmetry]), symmetry=symmetry)
    found = densify(insum.read(path, dtype=part))
    assert_array_equal(found, MATRICES[symmetry].astype(whole), strict=True)


@pytest.mark.parametrize(
    "name", ["eye3_complex", "array_hermitian", "coordinate_hermitian_row"]
)
def test_public_files(data, name):
    path = data / "mtx-forms" / f"fmm-{name}.mtx"
    expected = densify(scipy.io.mmread(path, spmatrix=False))
    assert_array_equal(densify(insum.read(path)), expected, strict=True)


@pytest.mark.parametrize("dtype", ["<c8", ">c8", "<c16", ">c16"])
@pytest.mark.parametrize("order", "CF")
def test_npy(tmp_path, dtype, order):
    np.save(tmp_path / "a.npy", M[:2].astype(dtype, order=order))
    found = insum.read(tmp_path / "a.npy")
    assert_array_equal(found, M[:2].astype(dtype[1:]), strict=True)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "bsr", "dia"])
def test_npz(tmp_path, form):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_array(M).asformat(form))
    assert_array_equal(insum.read(tmp_path / "a.npz").to_dense(), M, strict=True)
