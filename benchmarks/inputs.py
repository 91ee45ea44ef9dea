"""The matrices that the benchmarks multiply."""

import functools
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.io
import scipy.sparse as sp

Matrix: TypeAlias = "sp.csr_array[np.float32]"


def rmat(scale: int) -> "sp.coo_array[np.float32]":
    """A power-law graph of 16 draws a row, with its labels shuffled."""
    rng = np.random.default_rng(0)
    size = 1 << scale
    rows = np.zeros(16 * size, np.int32)
    columns = np.zeros_like(rows)
    for _ in range(scale):
        # The quadrants have the probabilities 0.57, 0.19, 0.19 and 0.05.
        draw = rng.integers(100, size=len(rows), dtype=np.uint8)
        rows = 2 * rows + (draw >= 76)
        columns = 2 * columns + (((draw >= 57) & (draw < 76)) | (draw >= 95))
    labels = rng.permutation(size).astype(np.int32)
    ones = np.ones(len(rows), np.float32)
    return sp.coo_array((ones, (labels[rows], labels[columns])), (size, size))


def stencil(side: int) -> "sp.coo_array[np.float32]":
    """The 27-point stencil on a cubic grid."""
    line = sp.coo_array(np.tril(np.triu(np.ones((side, side), np.float32), -1), 1))
    return sp.coo_array(sp.kron(sp.kron(line, line, "coo"), line, "coo"))


def _with_values(entries: Any) -> Matrix:
    matrix = sp.csr_array(entries, dtype=np.float32)
    matrix.sum_duplicates()
    matrix.data[:] = np.random.default_rng(0).uniform(0.5, 1.5, matrix.nnz)
    return matrix


@functools.cache
def files(data: Path | None) -> list[tuple[str, Matrix]]:
    """The files under `data`, with random values."""
    paths = sorted(data.glob("matrices/*.mtx*")) if data else []
    return [
        (path.name.split(".mtx")[0], _with_values(scipy.io.mmread(path)))
        for path in paths
    ]


def largest_graphs(data: Path | None) -> list[tuple[str, Matrix]]:
    """The five square files with the most entries, the largest last."""
    square = [each for each in files(data) if len(set(each[1].shape)) == 1]
    return sorted(square, key=lambda each: each[1].nnz)[-5:]


@functools.cache
def matrices(data: Path | None) -> list[tuple[str, Matrix]]:
    """Those, then two generated matrices."""
    return [
        *files(data),
        ("rmat-20", _with_values(rmat(20))),
        ("stencil-80", _with_values(stencil(80))),
    ]
