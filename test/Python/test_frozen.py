"""Pickles and result files of earlier versions. The samples are never written again."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

SAMPLES = Path(__file__).parent / "Inputs" / "version-1"
COORDS = [[2, 0, 2], [1, 1, 1]]
RESULTS = {
    "f32": np.array([[0.1, -0.0, 3e38], [2**24, 1e-45, np.inf]], np.float32),
    "f64": np.array([[1, 2, 0], [4, 12345678901234567168.0, -6]]),
    "i64": np.array([[2**63 - 1, 2, 0], [4, 2**53 + 1, -(2**63)]]),
    "c64": np.array([[0.1 + 2j, 2, 0], [4, 5j, -6]], np.complex64),
}


@pytest.fixture(scope="module")
def pickled():
    return pickle.loads((SAMPLES / "numpy.pickle").read_bytes())


@pytest.mark.parametrize(
    ("name", "coords", "values"),
    [
        ("floats", COORDS, np.array([1.5, 2, 3])),
        ("converted", COORDS, np.array([1.0, 2, 3])),
        ("integers", COORDS, np.array([2**60 + 1, 2, 3])),
        ("complex", COORDS, np.array([1j, 2, 3], np.complex64)),
        ("rows", COORDS[:1], np.array([[1, 2], [3, 4], [5, 6]], np.int8)),
    ],
)
def test_sparse_tensors(pickled, name, coords, values):
    assert pickled[name].shape == (3, 2)
    assert_array_equal(pickled[name].coords, coords)
    assert_array_equal(pickled[name].values, values, strict=True)


def test_blocks(pickled):
    assert (pickled["blocks"] @ np.float32([1, 10])).tolist() == [21, 40]
    assert pickled["blocks"].format.startswith("block:2x2")


def test_a_statement_with_options_and_constants(pickled):
    y = pickled["statement"](x=np.array([5.0, 7.0]))
    assert_array_equal(y, np.float32([14, 0]), strict=True)


def test_a_checkpoint_of_pytorch():
    torch = pytest.importorskip("torch")
    saved = torch.load(SAMPLES / "torch.pt", weights_only=False)
    y = saved["trained"] @ torch.tensor([1.0, 10.0])
    y.sum().backward()
    assert (y.tolist(), saved["v"].grad.tolist()) == ([20, 0, 45], [10, 10, 10])
    assert saved["fixed"].values.equal(torch.tensor([1.5, 2, 3]).bfloat16())


@pytest.mark.parametrize(
    "path", sorted(SAMPLES.glob("?[0-9][0-9].*")), ids=lambda p: p.name
)
def test_dense_results(path):
    expected = RESULTS[path.name[:3]]
    for dtype in None, expected.dtype:
        found = insum.read(path, dtype=dtype)
        if isinstance(found, insum.SparseTensor):
            found = found.to_dense()
        assert found.dtype.kind == expected.dtype.kind
        assert found.astype(expected.dtype).tobytes() == expected.tobytes()


@pytest.mark.parametrize("name", ["sparse.mtx", "sparse.tns"])
def test_sparse_results(name):
    A = insum.read(SAMPLES / name)
    assert (A.shape, A.coords.tolist()) == ((4, 3), COORDS)
    assert A.values.tolist() == [1.5, 2, 3]
