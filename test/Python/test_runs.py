"""How rows are dealt to workers: gangs, bands, waves and thread blocks that persist."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_tensor_cores import E4M3, SPMM, check, draw, make_blocks

import insum

rng = np.random.default_rng(0)


def make_rows(lengths, columns, dtype=np.float32):
    rows = np.repeat(np.arange(len(lengths)), lengths)
    places = np.concatenate([rng.permutation(columns)[:each] for each in lengths])
    values = draw(len(rows), dtype=dtype)
    return insum.sparse(((rows, places), values, (len(lengths), columns)))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize("width", [3, 32, 130])
@pytest.mark.parametrize("combiner", ["=", "+=", "max=", "mean="])
def test_a_gang_adds_up_the_pieces_of_a_row(target, combiner, width, dtype):
    """Rows need from one piece to more than the gang has, and some have none."""
    A = make_rows([0, 3, 200, 9, 17, 0, 1, 33, 64, 8, 5], 200, dtype)
    operands = {"A": A, "B": draw(200, width, dtype=dtype)}
    if combiner == "+=":
        operands["C"] = draw(11, width, dtype=dtype)
    f = insum.compile(
        SPMM.replace("=", combiner),
        target=target,
        formats={"A": "coo,run:4,split:8,gang:4"},
    )
    expected, tolerance = f.reference(**operands)
    result = f(**operands).astype(np.float64)
    close = np.isclose(result, expected, rtol=0, atol=tolerance * (combiner == "mean="))
    assert close.all()
    assert ("gang:" in f.explain(**operands)) == (target != "cpu")


@pytest.mark.parametrize(
    ("gang", "width"), [(1, 4), (2, 3), (8, 1), (128, 128), (1024, 8)]
)
def test_a_gang_of_any_size_is_kept(gpu_target, gang, width):
    A, B = make_rows([0, 3, 200, 9], 200), draw(200, width, dtype=np.float32)
    formats = {"A": f"coo,run:4,split:8,gang:{gang}"}
    f = insum.compile(SPMM, target=gpu_target, formats=formats)
    check(f, A=A, B=B)
    assert f"gang:{gang}" in f.explain(A=A, B=B)


def test_a_schedule_without_a_segment_ignores_the_gang(gpu_target):
    schedule = (
        "#insum.schedule<family = lanes, run = [4, 0, 32], tile = [1, 1, 32], "
        "layout = <lanes = [1, 1, 32], vector = 2>, threads = 96>"
    )
    formats = {"A": "coo,run:4,split:8,gang:4"}
    f = insum.compile(SPMM, target=gpu_target, formats=formats, schedule=schedule)
    check(f, A=make_rows([20, 3], 20), B=draw(20, 32, dtype=np.float32))


def test_a_schedule_that_does_not_suit_the_gang_is_refused():
    schedule = (
        "#insum.schedule<family = lanes, run = [4, 0, 32], tile = [4, 1, 32], "
        "layout = <lanes = [1, 1, 32], vector = 2>, segment = 0, threads = 96>"
    )
    formats = {"A": "coo,run:4,split:8,gang:4"}
    f = insum.compile(SPMM, target="sim", formats=formats, schedule=schedule)
    with pytest.raises(insum.Error, match="4 teams to a thread block"):
        f(A=make_rows([20], 20), B=draw(20, 32, dtype=np.float32))


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_small_product_with_a_long_row_is_one_launch(deterministic):
    A, B = make_rows([100] + [3] * 999, 1000), draw(1000, 128, dtype=np.float32)
    f = insum.compile(SPMM, target="sim", deterministic=deterministic)
    assert f.emit("ptx", A=A, B=B).count(".entry") == 1
    assert "atomics: 0" in f.explain(A=A, B=B)
    check(f, A=A, B=B)


@pytest.mark.parametrize(
    ("format", "message"),
    [
        ("coo,run:4,split:8,gang:3", "power of two"),
        ("coo,split:8,gang:4", "needs runs"),
        ("coo,run:4,split:8,gang:4,ordered", "not ordered"),
        ("coo,run:1,split:8,wave:4/1", "wave needs blocks"),
        ("block:8x8,run:1,split:8,wave:4", "needs two counts"),
        ("block:8x8,run:2,split:8,wave:4/1", "needs single runs"),
        ("block:8x8,run:1,wave:4/1", "needs a split"),
        ("block:8x8,run:1,split:8,gang:2,wave:4/1", "cannot go with a gang"),
        ("2:4,run:1,split:8,wave:4/1", "blocks of a given size"),
        ("block:8x8,run:1,split:8,wave:4/0", "from 1 to"),
    ],
)
def test_a_bad_gang_or_wave_is_refused(format, message):
    with pytest.raises(insum.Error, match=message):
        insum.compile(SPMM, formats={"A": format})


@pytest.mark.parametrize("width", [4, 8, 32])
def test_teams_of_one_warp_may_have_runs_of_any_lengths(gpu_target, width):
    """The shorter ones go on shuffling, and must meet no Inf while they do."""
    A = make_rows(rng.integers(0, 40, 50), 60)
    A = A.with_values(np.ones(A.entries, np.float32))
    B = draw(60, width, dtype=np.float32)
    B[0] = np.inf
    f = insum.compile(SPMM, target=gpu_target, formats={"A": "coo,run:8"})
    assert_array_equal(f(A=A, B=B), sp.csr_array(A.to_scipy()) @ B)


@pytest.mark.parametrize(
    "more", ["band = 2", "persistent = true", "band = 3, persistent = true"]
)
def test_blocks_in_bands(gpu_target, more):
    """Neither band divides the five tiles of a row."""
    A, dense, _ = make_blocks((640, 256), (64, 64), 0.5)
    schedule = (
        "#insum.schedule<family = tiles, run = [1, 0, 64, 0, 16], "
        "tile = [1, 1, 64, 64, 16], layout = <lanes = [1, 1, 4, 1, 1]>, "
        f"threads = 128, stages = 3, producers = 32, {more}>"
    )
    formats = {"A": "block:64x64,group:1,mode:0,run:1"}
    f = insum.compile(SPMM, target=gpu_target, formats=formats, schedule=schedule)
    B = draw(256, 72)
    assert_array_equal(f(A=A, B=B), dense @ B)


def test_warpgroups_take_registers_from_their_producers(gpu_target):
    schedule = (
        "#insum.schedule<family = tiles, run = [128, 256, 0], tile = [128, 256, 128], "
        "layout = <lanes = [8, 1, 1]>, threads = 256, stages = 3, producers = 128, "
        "persistent = true>"
    )
    f = insum.compile(
        "C[i,n] = A[i,k] * B[n,k]",
        target=gpu_target,
        precision="fast",
        schedule=schedule,
    )
    operands = {"A": draw(200, 256, dtype=E4M3), "B": draw(300, 256, dtype=E4M3)}
    assert "setmaxnreg.inc" in f.emit("ptx", **operands)
    check(f, **operands)


def test_panels_that_fill_the_gpu_evenly_are_not_split():
    """A quarter of a multiprocessor's share is about as long as each of them."""
    present = sp.csr_array(rng.random((128, 128)) < 0.15)
    blocks = np.ones((present.nnz, 32, 32), np.float32)
    A = insum.sparse(
        sp.bsr_array((blocks, present.indices, present.indptr), (4096,) * 2)
    )
    A, B = A.with_values(A.values.astype(np.float16)), np.ones((4096,) * 2, np.float16)
    f = insum.compile(SPMM, target="cuda", arch="sm_90a")
    explanation = f.explain(A=A, B=B)
    assert "panel:4" in explanation
    assert "shared rows: 0" in explanation


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("more", ["", ",ordered", ",panel:2"])
@pytest.mark.parametrize("combiner", ["=", "+="])
def test_rows_that_a_wave_leaves_over_are_split(target, combiner, more, dtype):
    A, _, _ = make_blocks((640, 256), (32, 32), 0.8)
    f = insum.compile(
        SPMM.replace("=", combiner),
        target=target,
        formats={"A": f"block:32x32,group:1,mode:0,run:1,split:64,wave:18/2{more}"},
        deterministic=more == ",ordered",
    )
    operands = {"C": draw(640, 72, dtype=dtype), "A": A, "B": draw(256, 72)}
    assert re.search("shared rows: [1-9]", f.explain(**operands))
    check(f, **operands)


@pytest.mark.parametrize("deterministic", [False, True])
@pytest.mark.parametrize(
    ("size", "density", "splits"),
    [(2176, 0.5, True), (2048, 0.5, False), (2176, 0.15, False), (2432, 0.5, False)],
)
def test_a_last_wave_is_split_if_it_is_long_and_mostly_idle(
    size, density, splits, deterministic
):
    """17 panels by 9 tiles are one wave of 132 thread blocks, and 21 more."""
    A, _, _ = make_blocks((size, size), (32, 32), density)
    f = insum.compile(
        SPMM,
        target="cuda",
        arch="sm_90a",
        formats={"A": "block:32x32"},
        deterministic=deterministic,
    )
    explanation = f.explain(A=A, B=draw(size, size))
    assert ("wave:" in explanation) == ("wave:132/9" in explanation) == splits
    assert ("band = 9" in explanation) == splits
    assert bool(re.search("shared rows: [1-9]", explanation)) == splits


@pytest.mark.parametrize("more", ["", ",ordered"])
@pytest.mark.parametrize(("rows", "shared"), [(2, 0), (4, 0), (5, 1), (6, 2), (7, 0)])
def test_the_rows_that_fill_at_most_half_a_last_wave_are_counted(rows, shared, more):
    A = insum.sparse(sp.coo_array(np.ones((32 * rows, 256))))
    A = A.with_values(A.values.astype(np.float16))
    formats = {"A": f"block:32x32,group:1,mode:0,run:1,split:8,wave:4/1{more}"}
    f = insum.compile(SPMM, target="cuda", arch="sm_90a", formats=formats)
    assert f"shared rows: {shared}\n" in f.explain(A=A, B=draw(256, 64))


@pytest.mark.parametrize(
    "statement",
    [
        "C[i,n] = A[i,k] * B[n,k]",
        "C[n,i] = B[k,n] * A[i,k]",
        "C[i,n] = A[k,i] * B[k,n]",
    ],
)
def test_a_transposed_spelling_gets_the_same_wave(statement):
    A, _, _ = make_blocks((2176, 2176), (32, 32), 0.5)
    options = {"target": "cuda", "arch": "sm_90a", "formats": {"A": "block:32x32"}}
    f = insum.compile(statement, **options)
    assert "wave:132/9" in f.explain(A=A, B=draw(2176, 2176))


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_partial_sums_are_not_read_as_constants(dtype):
    """A load with `.nc` may pass the wait for the kernel that writes them."""
    formats = {"A": "coo,mode:0,run:4,split:8,ordered"}
    f = insum.compile(SPMM, target="cuda", arch="sm_90a", formats=formats)
    ptx = f.emit("ptx", A=make_rows([3, 200], 200, dtype), B=draw(200, 64, dtype=dtype))
    *_, product, merge = ptx.split(".entry")
    assert "ld.global.nc" in product
    assert "ld.global" in merge.partition("griddepcontrol.wait")[2]
    assert "ld.global.nc" not in merge


def test_a_row_that_is_long_by_chance_takes_no_band():
    kept = rng.random((128, 128)) < 0.25
    kept[0] = np.arange(128) < 50
    blocks = sp.csr_array(kept)
    values = np.ones((blocks.nnz, 32, 32), np.float32)
    A = insum.sparse(sp.bsr_array((values, blocks.indices, blocks.indptr)))
    A = A.with_values(A.values.astype(np.float16))
    text = insum.compile(SPMM, arch="sm_90a").explain(A=A, B=np.empty(A.shape, A.dtype))
    assert "panel:4" in text
    assert "band" not in text


def test_the_long_panels_of_a_triangle_all_start_first():
    A = insum.sparse(sp.coo_array(np.tri(1024)))
    A = A.with_values(A.values.astype(np.float16))
    options = {"target": "cuda", "arch": "sm_90a", "formats": {"A": "block:32x32"}}
    assert "band = 16" in insum.compile(SPMM, **options).explain(
        A=A, B=draw(1024, 8192)
    )


def test_a_wave_that_is_asked_for_gets_its_band():
    A, _, _ = make_blocks((640, 256), (64, 64), 0.5)
    formats = {"A": "block:64x64,group:1,mode:0,run:1,split:64,wave:18/3"}
    f = insum.compile(SPMM, target="sim", formats=formats)
    assert "band = 3" in f.explain(A=A, B=draw(256, 768))
