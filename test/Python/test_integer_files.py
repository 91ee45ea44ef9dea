"""Integers in files, against SciPy."""

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

import insum

BANNER = "%%MatrixMarket matrix coordinate"


def densify(tensor):
    return tensor.to_dense() if isinstance(tensor, insum.SparseTensor) else tensor


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric"])
@pytest.mark.parametrize("form", [np.array, scipy.sparse.coo_array])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_matrix_market_is_exact(tmp_path, symmetry, form, dtype):
    most = np.iinfo(dtype).max
    M = np.array([[0, 0, 0], [most, 0, 0], [1 - most, 7, 0]], dtype)
    M += {"general": 0, "symmetric": 1, "skew-symmetric": -1}[symmetry] * M.T
    scipy.io.mmwrite(tmp_path / "a.mtx", form(M), symmetry=symmetry)
    found = insum.read(tmp_path / "a.mtx", dtype=dtype)
    assert_array_equal(densify(found), M, strict=True)
    floats = densify(insum.read(tmp_path / "a.mtx", dtype="f64"))
    assert_array_equal(floats, M.astype(np.float64), strict=True)


@pytest.mark.parametrize(
    ("name", "text", "values"),
    [
        ("a.mtx", f"{BANNER} pattern symmetric\n2 2 1\n2 1", [1, 1]),
        ("a.mtx", f"{BANNER} real general\n2 2 2\n1 1 +3\n2 1 -1.5e+01", [3, -15]),
        ("a.tns", f"1 1 {-(2**63)}\n2 2 {2**63 - 1} # most", [-(2**63), 2**63 - 1]),
        ("a.csv", f"source,target,weight\n0,1,{2**53 + 1}", [2**53 + 1]),
        ("a.txt", "0 1 {'weight': 4}\n1 0 {}", [4, 1]),
    ],
)
@pytest.mark.parametrize("dtype", [np.int64, np.complex64])
def test_any_text(tmp_path, name, text, values, dtype):
    (tmp_path / name).write_text(text)
    found = insum.read(tmp_path / name, dtype=dtype)
    assert_array_equal(found.values, np.array(values, dtype), strict=True)


def test_npz(tmp_path):
    M = np.array([[0, 2**62 + 1], [-3, 0]])
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.csr_array(M))
    for dtype in np.int64, np.complex128:
        found = insum.read(tmp_path / "a.npz", dtype=dtype).to_dense()
        assert_array_equal(found, M.astype(dtype), strict=True)
    with pytest.raises(insum.Error, match=f"the value {2**62 + 1} overflows i32"):
        insum.read(tmp_path / "a.npz", dtype="i32")


@pytest.mark.parametrize(
    ("kind", "entry", "dtype", "message"),
    [
        ("integer general", f"1 1 {2**31}", "i32", "overflows i32"),
        ("integer general", f"1 1 {2**63}", "i64", "overflows i64"),
        ("real general", "1 1 inf", "i64", "overflows i64"),
        ("real general", "1 1 2.5", "i32", "not an integer, so it cannot be read"),
        ("real general", "1 1 nan", "i64", "not an integer, so it cannot be read"),
        ("real general", "1 1 1e17", "i64", "may have been rounded"),
        ("integer general", "1 1 7x", "i64", "is not a number"),
        ("integer skew-symmetric", f"2 1 {-(2**31)}", "i32", "mirror image"),
        ("integer skew-symmetric", "1 1 4", "i64", "only zeros on its diagonal"),
    ],
)
def test_refusals(tmp_path, kind, entry, dtype, message):
    (tmp_path / "a.mtx").write_text(f"{BANNER} {kind}\n2 2 1\n{entry}\n")
    with pytest.raises(insum.Error, match=f"a.mtx:3: .*{message}"):
        insum.read(tmp_path / "a.mtx", dtype=dtype)
