"""CPU outputs that are large enough to be written past the caches."""

from typing import Any

import numpy as np
import pytest
import scipy.sparse as sp

import insum


@pytest.mark.parametrize("offset", [0, 16])
@pytest.mark.parametrize(
    ("dtype", "width", "form"),
    [
        (np.float32, 128, "auto"),
        (np.float32, 24, "group:4"),
        (np.float64, 200, "auto"),
        (np.float16, 64, "auto"),
        (np.float32, 32, "block:4x4"),
    ],
)
def test_rows_anywhere_in_a_line(
    dtype: Any, width: int, form: str, offset: int
) -> None:
    rng = np.random.default_rng(0)
    row_bytes = width * np.dtype(dtype).itemsize
    rows = (33 << 20) // row_bytes
    coords = rng.integers(0, [[rows], [50]], (2, 2 * rows))
    values = rng.integers(-2, 3, 2 * rows)
    B = rng.integers(-2, 3, (50, width))
    memory = np.full(rows * row_bytes + 256, 0xFF, np.uint8)
    start = 64 + -memory.ctypes.data % 64 + offset
    end = start + rows * row_bytes
    C = memory[start:end].view(dtype).reshape(rows, width)

    product = insum.compile(
        "C[i,n] = A[i,k] * B[k,n]", target="cpu", formats={"A": form}
    )
    A = insum.sparse((coords, values.astype(dtype), (rows, 50)))
    product(C=C, A=A, B=B.astype(dtype))

    assert np.array_equal(C, sp.coo_array((values, tuple(coords)), (rows, 50)) @ B)
    assert (memory[:start] == 0xFF).all()
    assert (memory[end:] == 0xFF).all()
