"""Scattered matrix products that a GPU computes through the inverse of their map."""

import numpy as np
import pytest

import insum

rng = np.random.default_rng(0)
SCATTER = "G[T[z,i],c] += D[R[i],m] * W[z,c,m]"
SLOTS, ROWS, WIDTH, DEPTH = 27, 16_500, 128, 16


def draw(dtype, rows=ROWS):
    """Small integers, so that every sum is exact. Few positions have a term."""
    T = np.full((SLOTS, ROWS), -1, np.int32)
    for slot in T:
        slot[rng.choice(ROWS, 40, replace=False)] = rng.choice(rows, 40, replace=False)
    return {
        "T": T,
        "R": rng.integers(0, 300, ROWS),
        "D": rng.integers(-3, 4, (300, DEPTH)).astype(dtype),
        "W": rng.integers(-3, 4, (SLOTS, WIDTH, DEPTH)).astype(dtype),
    }


def add_up(rows, T, R, D, W):
    G = np.zeros((rows, WIDTH))
    z, i = np.nonzero(T >= 0)
    np.add.at(G, T[z, i], np.einsum("pm,pcm->pc", D[R[i]], W[z], dtype=float))
    return G


@pytest.mark.parametrize("repeats", [False, True])
@pytest.mark.parametrize(
    ("dtype", "rows"), [(np.float16, ROWS // 3), (np.float32, ROWS + 77)]
)
def test_a_map_may_repeat_a_value(gpu_target, dtype, repeats, rows):
    tensors = draw(np.float16, rows)
    if repeats:
        tensors["T"][5, [7, ROWS - 1]] = rows - 1
    f = insum.compile(SCATTER, target=gpu_target, padding=-1, out_dtype=dtype)
    assert "inverse[z,i]" in f.explain(G=(rows, WIDTH), **tensors)
    G = f(G=(rows, WIDTH), **tensors)
    np.testing.assert_array_equal(G, add_up(rows, **tensors))


def test_an_infinite_weight_meets_no_padding(gpu_target):
    tensors = draw(np.float16)
    tensors["W"][3, 9, 2] = np.inf
    G = insum.compile(SCATTER, target=gpu_target, padding=-1)(
        G=(ROWS, WIDTH), **tensors
    )
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(G, add_up(ROWS, **tensors))


def test_a_bad_value_of_the_map_is_named(gpu_target):
    tensors = draw(np.float16)
    tensors["T"][2, 100] = ROWS
    f = insum.compile(SCATTER, target=gpu_target, padding=-1)

    def call():
        f(G=(ROWS, WIDTH), **tensors)
        insum.synchronize()

    with pytest.raises(insum.Error, match=r"\bT\b"):
        call()


def test_what_would_not_gain_is_scattered():
    f, tensors = insum.compile(SCATTER, arch="sm_90a", padding=-1), draw(np.float16)
    assert "inverse" not in f.explain(G=(10 * ROWS, WIDTH), **tensors)
    short = tensors | {"T": tensors["T"][:, :900].copy(), "R": tensors["R"][:900]}
    assert "inverse" not in f.explain(G=(900, WIDTH), **short)
