"""What `auto` chooses, and that every format gives the same product."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_array_equal
from test_tensor_cores import SPMM, check, draw

import insum

rng = np.random.default_rng(0)


def from_mask(mask, dtype=np.float16):
    return insum.sparse((np.nonzero(mask), draw(mask.sum(), dtype=dtype), mask.shape))


def make_mask(size, block, density, scattered=0.0):
    kept = rng.random((size // block, size // block)) < density
    return np.kron(kept, np.ones((block, block), bool)) | (
        rng.random((size, size)) < scattered
    )


def choose(A, width=1024, statement=SPMM, **options):
    """The format and the reason on an H100. Nothing runs."""
    B = np.empty((A.shape[1], width), A.dtype)
    text = insum.compile(statement, arch="sm_90a", **options).explain(A=A, B=B)
    return re.search(r"format of A: (.*)", text)[1], re.search(r"reason: (.*)", text)[1]


@pytest.mark.parametrize("block", [16, 32, 128])
def test_full_blocks_are_found(block):
    format, reason = choose(from_mask(make_mask(2048, block, 0.1)))
    assert format.startswith(f"block:{block}x{block},")
    assert "its blocks are full" in reason


def test_zero_fill_needs_fast():
    mask = make_mask(4096, 32, 0.015) & (rng.random((4096, 4096)) < 0.7)
    format, reason = choose(from_mask(mask))
    assert "block" not in format
    assert "precision=fast would allow zero fill" in reason
    assert choose(from_mask(mask), precision="fast")[0].startswith("block:32x32")


def make_grid(unknowns, dtype=np.float32):
    line = sp.diags_array([1.0] * 3, offsets=[-1, 0, 1], shape=(16, 16))
    grid = sp.kron(sp.kron(line, line, "coo"), line, "coo")
    A = insum.sparse(sp.kron(grid, np.ones((unknowns, unknowns)), "coo"))
    return A.with_values(draw(A.entries, dtype=dtype))


@pytest.mark.parametrize(
    ("unknowns", "precision", "width", "expected"),
    [
        (2, "exact", 256, "block:2x1,group:4"),
        (2, "exact", 16, "group:4"),
        (3, "exact", 256, "group:4"),
        (3, "fast", 128, "block:4x1,group:4"),
    ],
)
def test_rows_with_the_same_columns_share_them(unknowns, precision, width, expected):
    format, _ = choose(make_grid(unknowns), width, precision=precision)
    assert format.startswith(expected)


def test_a_matrix_for_one_call_is_not_planned_for_sharing():
    format, _ = choose(make_grid(2).to_scipy(), 256)
    assert format.startswith("coo")


def test_a_small_output_with_a_long_sum_is_not_made_dense():
    A = from_mask(rng.random((512, 4608)) < 0.2, np.float32)
    assert choose(A, 128, precision="fast")[0].startswith("group")


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.float64])
@pytest.mark.parametrize("panel", [2, 3, 4, 8])
def test_a_panel_of_single_entries_is_exact(target, panel, dtype):
    """An Inf reaches only the rows that have its column, even through a stored 0."""
    A, B = from_mask(rng.random((37, 29)) < 0.3, dtype), draw(29, 128, dtype=dtype)
    B[::5, ::3] = np.inf
    formats = {"A": f"block:1x1,panel:{panel}"}
    check(insum.compile(SPMM, target=target, formats=formats), A=A, B=B)


def test_a_panel_loads_each_gathered_row_once():
    A, B = from_mask(np.ones((64, 64), bool), np.float32), draw(64, 128, dtype="f")

    def count_sectors(format):
        text = insum.compile(SPMM, target="sim", formats={"A": format}).explain(
            A=A, B=B
        )
        return int(re.search(r"sectors read: (\d+)", text)[1]), text

    shared, text = count_sectors("block:1x1,panel:4,group:4")
    assert 3 * shared < count_sectors("group:4")[0]
    assert "groups: 256" in text


@pytest.mark.parametrize(
    "lanes", ["[1, 1, 4, 1, 1]", "[1, 1, 4, 2, 1]", "[1, 1, 4, 1, 2]"]
)
def test_a_blocks_values_come_in_vectors(gpu_target, lanes):
    schedule = f"""#insum.schedule<family = lanes, run = [2, 0, 16, 4, 0],
        tile = [2, 1, 16, 4, 4], layout = <lanes = {lanes}, vector = 2, width = 4>,
        segment = 0, threads = 128>"""
    formats = {"A": "block:4x4,group:1,mode:0,run:8"}
    f = insum.compile(SPMM, target=gpu_target, formats=formats, schedule=schedule)
    A, B = from_mask(rng.random((30, 30)) < 0.3, np.float32), draw(30, 16, dtype="f")
    check(f, A=A, B=B)


def test_a_schedule_for_blocks_gets_groups_of_one(gpu_target):
    schedule = """#insum.schedule<family = lanes, run = [4, 0, 128, 4, 0],
        tile = [4, 1, 128, 4, 1], fetch = [32, 1, 1, 1, 1], segment = 0, threads = 128,
        layout = <lanes = [1, 1, 32, 1, 1], vector = 2, width = 4>>"""
    formats = {"A": "block:4x1,mode:0,run:8"}
    f = insum.compile(SPMM, target=gpu_target, formats=formats, schedule=schedule)
    check(f, A=make_grid(1), B=draw(4096, 128, dtype="f"))


def test_a_missing_lone_term_is_a_positive_zero(gpu_target):
    schedule = """#insum.schedule<family = lanes, run = [2, 8], tile = [2, 8],
        layout = <lanes = [1, 8], vector = 1>, threads = 32>"""
    f = insum.compile(
        "C[i,n] = W[I[i]] * B[n]", target=gpu_target, padding=-1, schedule=schedule
    )
    C = f(W=np.ones(2, "f"), I=np.array([0, -1, 1, -1]), B=np.ones(8, "f"))
    assert_array_equal(C[:, 0], [1, 0, 1, 0])
    assert not np.signbit(C).any()


def test_blocks_with_a_scattered_remainder():
    format, reason = choose(from_mask(make_mask(4096, 64, 0.06, scattered=0.0003)))
    assert format == "block:64x64,fill:100"
    assert "full blocks apart" in reason


@pytest.mark.parametrize(
    ("density", "precision", "dense"),
    [
        (0.001, "fast", False),
        (0.3, "fast", True),
        (0.001, "exact", False),
        (0.3, "exact", True),
        (1, "exact", True),
    ],
)
def test_a_dense_product(density, precision, dense):
    A = from_mask(rng.random((1024, 1024)) < density)
    assert (choose(A, precision=precision)[0] == "dense") == dense


def test_duplicates_stay_scattered():
    A = from_mask(np.ones((512, 512), bool))
    twice = insum.sparse((np.tile(A.coords, 2), np.tile(A.values, 2), A.shape))
    for precision in ("exact", "fast"):
        format, reason = choose(twice, precision=precision)
        assert re.match("coo|group", format)
        assert "duplicates" in reason


def test_an_extreme_has_no_zero_fill():
    A = from_mask(rng.random((256, 256)) < 0.9)
    format, reason = choose(A, statement=SPMM.replace("=", "max="), precision="fast")
    assert re.match("coo|group", format)
    assert "each entry is one term" in reason


@pytest.mark.parametrize("statement", [SPMM, "C[n,k] += A[i,k] * B[i,n]"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.int8])
@pytest.mark.parametrize(
    "format",
    [
        "dense",
        "block:16x16,fill:100",
        "block:16x16,fill:3",
        "block:8x1,group:32",
        "auto,bits:16",
        "group:2,reordered",
        "coo,run:4,split:4,reordered",
        "block:16x16,bits:16",
    ],
)
def test_forced_formats(target, statement, dtype, format):
    mask = make_mask(96, 16, 0.3, scattered=0.02)[:90, :90]
    A, B = from_mask(mask, dtype), draw(90, 24, dtype=dtype)
    f = insum.compile(statement, target=target, formats={"A": format})
    check(f, A=A, B=B)
    check(f, A=A.with_values(-A.values), B=B)


def test_the_last_format_names_its_remainder():
    A = from_mask(make_mask(96, 16, 0.3, scattered=0.02))
    insum.compile(SPMM, formats={"A": "block:16x16,fill:100"})(A=A, B=draw(96, 8))
    assert A.format == "block:16x16,fill:100"


def test_an_absent_entry_touches_nothing_beside_chosen_blocks(target):
    mask = make_mask(512, 32, 0.5, scattered=0.002)
    mask[5, 7] = False
    A = from_mask(mask, np.float32)
    B = np.ones((512, 256 if target == "sim" else 2048), np.float32)
    B[7] = np.inf
    C = insum.compile(SPMM, target=target)(A=A, B=B)
    assert_array_equal(np.isfinite(C).all(1), ~mask[:, 7])


def test_a_coordinate_that_does_not_fit_is_refused(target):
    A = insum.sparse(([[0], [40_000]], [1.0], (2, 50_000)))
    f = insum.compile(SPMM, target=target, formats={"A": "coo,bits:16"})
    with pytest.raises(
        insum.Error, match="40000 in axis 1 does not fit in the 16 bits"
    ):
        f(A=A, B=np.ones((50_000, 2)))


@pytest.mark.parametrize(
    "statement", [SPMM, SPMM.replace("=", "max="), "C[i] = A[i,k]"]
)
def test_one_value_serves_a_pattern(target, statement):
    mask = rng.random((50, 50)) < 0.2
    A = insum.sparse((np.nonzero(mask), np.full(mask.sum(), 3, np.float32), mask.shape))
    operands = {"B": draw(50, 16, dtype=np.float32)} if "B" in statement else {}
    f = insum.compile(statement, target=target)
    assert ",uniform" in f.explain(A=A, **operands)
    check(f, A=A, **operands)
    values = A.values
    values[-1] = 4
    assert ",uniform" not in f.explain(A=A.with_values(values), **operands)
    check(f, A=A.with_values(values), **operands)


def test_padding_is_masked_beside_one_infinite_value(target):
    A = insum.sparse(([[0, 0, 0, 2], [0, 1, 2, 0]], np.full(4, np.inf), (4, 3)))
    f = insum.compile(SPMM, target=target, formats={"A": "group:4"})
    assert_array_equal(f(A=A, B=np.ones((3, 8)))[:, 0], [np.inf, 0, np.inf, 0])


def test_a_hub_does_not_keep_the_cpu_from_reordering():
    line = sp.eye_array(300, k=1) + sp.eye_array(300, k=-1)
    mesh = sp.lil_array(sp.kronsum(line, line), dtype=np.float32)
    mesh[:400, 0] = 1
    mesh, labels = mesh.tocoo(), rng.permutation(mesh.shape[0])
    A = insum.sparse((labels[np.array(mesh.coords)], mesh.data, mesh.shape))
    B = draw(mesh.shape[0], 128, dtype=np.float32)
    assert_array_equal(A @ B, A.to_scipy() @ B)
    assert "reordered" in insum.compile(SPMM, target="cpu").explain(A=A, B=B)


def test_a_shuffled_mesh_is_reordered():
    line = sp.eye_array(500, k=1) + sp.eye_array(500, k=-1)
    mesh = sp.coo_array(sp.kronsum(line, line), dtype=np.float32)
    labels = rng.permutation(mesh.shape[0])
    shuffled = insum.sparse((labels[np.array(mesh.coords)], mesh.data, mesh.shape))
    assert "reordered" not in choose(insum.sparse(mesh), 128)[0]
    assert "reordered" in choose(shuffled, 128)[0]
    B = draw(mesh.shape[0], 32, dtype=np.float32)
    assert_array_equal(shuffled @ B, shuffled.to_scipy() @ B)
