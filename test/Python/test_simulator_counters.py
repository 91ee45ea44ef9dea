"""Coalescing and conflict-free layouts, held in place without timing anything."""

import re

import numpy as np
import pytest
import scipy.sparse as sp

import insum

SPMM = "C[i,n] = A[i,k] * B[k,n]"
COUNTERS = "sectors read", "sectors written", "bank conflicts", "atomics", "mmas"
rng = np.random.default_rng(0)


def aligned(*shape, dtype=np.float32):
    """NumPy aligns new arrays to 16 bytes, which is all that a kernel asks."""
    return rng.integers(1, 4, shape).astype(dtype)


def count(statement, options=None, **tensors):
    f = insum.compile(statement, target="sim", **options or {})
    np.testing.assert_array_equal(f(**tensors), f.reference(**tensors).values)
    lines = dict(line.split(": ", 1) for line in f.explain(**tensors).splitlines())
    return {name: int(lines[name]) for name in COUNTERS}


def banded(rows, length):
    coords = np.repeat(np.arange(rows), length), rng.integers(rows, size=rows * length)
    return insum.sparse((coords, aligned(rows * length), (rows, rows)))


def test_short_rows_are_gathered_whole_and_stored_once():
    counters = count(SPMM, A=banded(200, 8), B=aligned(200, 128))
    assert counters["sectors written"] == 200 * 16
    assert counters["atomics"] == 0
    assert 1600 * 16 <= counters["sectors read"] <= 1600 * 17


@pytest.mark.parametrize("width", [129, 130, 132, 136, 160])
def test_a_few_more_columns_take_no_second_pass(target, width):
    A, B = banded(200, 8), aligned(200, width)
    f = insum.compile(SPMM, target=target)
    np.testing.assert_array_equal(f(A=A, B=B), A.to_scipy() @ B)
    tiles = re.findall(r"tile = \[(.*?)\]", f.explain(A=A, B=B))[-1]
    assert target == "cpu" or max(map(int, tiles.split(","))) >= width


def test_only_a_long_row_costs_atomics():
    rows = np.r_[np.zeros(2048, int), np.arange(1, 100)]
    A = insum.sparse(
        ((rows, rng.integers(100, size=len(rows))), aligned(len(rows)), (100, 100))
    )
    options = {"formats": {"A": "group:1,run:32,split:256"}}
    assert count(SPMM, options, A=A, B=aligned(100, 128))["atomics"] == 2048 // 256 * 32


def test_narrow_rows_share_a_warp_without_wasting_sectors():
    counters = count(SPMM, A=banded(256, 8), B=aligned(256, 16))
    assert counters["sectors written"] == 256 * 2
    # Two for a row of B, and at most one for each of the plan's three arrays.
    assert counters["sectors read"] <= 2048 * 5


def test_raw_coordinates_add_once_for_each_change_of_row():
    AM = np.repeat(np.arange(64), 8)
    tensors = {"AM": AM, "AK": rng.integers(64, size=512), "AV": aligned(512)}
    statement = "C[AM[p],n] += AV[p] * B[AK[p],n]"
    assert (
        count(statement, C=(64, 128), B=aligned(64, 128), **tensors)["atomics"]
        == 64 * 32
    )


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("block", [16, 32, 64])
@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
def test_tensor_cores_meet_no_bank_conflict_and_multiply_no_padding(
    arch, block, transposed
):
    mask = np.eye(256 // block, dtype=bool) | (rng.random((256 // block,) * 2) < 0.3)
    dense = np.kron(mask, np.ones((block, block))) * aligned(256, 256)
    A = insum.sparse(sp.bsr_array(dense, blocksize=(block, block)))
    B = aligned(256, 256, dtype=np.float16)
    counters = count(
        SPMM,
        {"arch": arch},
        A=A.with_values(A.values.astype(np.float16)),
        B=B.T if transposed else B,
    )
    # A warp's part of a wgmma is as wide as a block.
    width = block if arch == "sm_90a" else 8
    assert counters["mmas"] == mask.sum() * block * block * 256 // (16 * width * 16)
    assert counters["bank conflicts"] == 0
    assert counters["sectors written"] == 256 * 256 * 2 // 32


def test_f32_blocks_stay_off_tensor_cores():
    A = insum.sparse(sp.bsr_array(aligned(64, 64), blocksize=(32, 32)))
    assert count(SPMM, A=A, B=aligned(64, 64))["mmas"] == 0


@pytest.mark.parametrize(("arch", "width"), [("sm_80", 8), ("sm_90a", 32)])
def test_gathered_and_scattered_rows_take_tensor_cores(arch, width):
    Token = np.where(rng.random((3, 32)) < 0.8, rng.integers(50, size=(3, 32)), -1)
    tensors = {
        "Token": Token,
        "Expert": np.array([1, 0, 1]),
        "X": aligned(50, 32, dtype=np.float16),
    }
    statement = "Y[Token[g,r],f] += X[Token[g,r],d] * U[Expert[g],d,f]"
    U = aligned(2, 32, 64, dtype=np.float16)
    counters = count(
        statement, {"padding": -1, "arch": arch}, Y=(50, 64), U=U, **tensors
    )
    assert counters["mmas"] == 3 * 32 * 32 * 64 // (16 * width * 16)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_padded_neighbours_take_tensor_cores(precision):
    halves = {
        "In": aligned(40, 16, dtype=np.float16),
        "W": aligned(3, 16, 16, dtype=np.float16),
    }
    options = {"padding": -1, "precision": precision}
    Nbr = rng.integers(-1, 40, (3, 40))
    counters = count("Out[i,m] = In[Nbr[z,i],c] * W[z,c,m]", options, Nbr=Nbr, **halves)
    assert counters["mmas"] > 0
