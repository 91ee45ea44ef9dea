"""Samples of front ends' IR, in the folder ir beside the public data, against NumPy."""

import subprocess
import sys

import numpy as np
import pytest
import scipy.sparse

import insum

rng = np.random.default_rng(0)
x, w, W, v = (
    rng.standard_normal(shape, np.float32)
    for shape in ((100, 32), 500, (32, 16), (100, 8))
)
S, T = rng.integers(100, size=(2, 500))
lists = rng.integers(100, size=(100, 8), dtype=np.int32)
S32, T32, B = np.int32(S), np.int32(T), rng.standard_normal((64, 128), np.float32)
A = scipy.sparse.random_array((64, 64), density=0.1, dtype=np.float32, rng=0)
small, D = A.tocsr()[:4, :4] + scipy.sparse.eye_array(4, dtype="f4"), np.tri(2)


def scatter(rows):
    total = np.zeros_like(x)
    np.add.at(total, T, rows)
    return total


LAYER = np.maximum(scatter(x[S] * w[:, None]) @ W, 0)
SAMPLES = {
    "jax-linalg-bag": ((x, lists), x[lists].sum(1)),
    "jax-stablehlo-bag": ((x, lists), x[lists].sum(1)),
    "jax-linalg-ell": ((x, lists, v), np.einsum("nk,nkc->nc", v, x[lists])),
    "jax-linalg-gnn": ((x, S32, T32, w, W), LAYER),
    "jax-stablehlo-gnn": ((x, S32, T32, w, W), LAYER),
    "torch-gnn": ((x, S, T, w, W), LAYER),
    "torch-edge": ((x, S, T), (x[S] * x[T]).sum(1)),
    "torch-scat": ((x, S, T), scatter(x[S])),
    "tgather": ((x, S[:, None], x[0]), x[S].sum(0) + x[0]),
    "tanh": ((v[0], w[0]), np.tanh(v[0]).sum() + w[0]),
    "encoded": ((small, w[:4], w[4:8]), small @ w[:4] + w[4:8]),
    "whole": ((D, D[1], D[0]), D @ D[1] + D[0]),
    "main": ((), 31),
    "nested": ((A, B, B), A @ B),
    "other-gpu": ((A, B, B), A @ B),
    "zero-fold": ((A, B, B), A @ B),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample(name, target, data, tmp_path):
    if not (path := data.parent / "ir" / f"{name}.mlir").exists():
        pytest.skip("there are no samples")
    operands, expected = SAMPLES[name]
    command = [sys.executable, "-m", "insum", path, f"--target={target}", "-o=r.npy"]
    for at, each in enumerate(operands):
        file = f"{at}.mtx" if scipy.sparse.issparse(each) else f"{at}.npy"
        insum.write(tmp_path / file, each)
        command.append(f"arg{at}={file}")
    subprocess.run(command, cwd=tmp_path, check=True)
    np.testing.assert_allclose(np.load(tmp_path / "r.npy"), expected, 1e-4, 1e-4)
