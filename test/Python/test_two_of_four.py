"""Matrices with at most two entries in each four columns, on the sparse instructions."""

import re

import numpy as np
import pytest
from test_tensor_cores import BF16, SPMM, check, draw, get_instruction

import insum

rng = np.random.default_rng(0)
LINEAR = "C[n,i] = B[n,k] * A[i,k]"


@pytest.fixture(params=["sm_90a", "sm_80"])
def options(request, gpu_target):
    return {"target": gpu_target, "arch": request.param, "formats": {"A": "2:4"}}


def prune(rows, columns, dtype=np.float16, kept=1.0):
    """Every choice of two, or with `kept` below 1, of one and of none too."""
    ranks = rng.random((rows, -(-columns // 4), 4)).argsort(-1).reshape(rows, -1)
    mask = (ranks[:, :columns] < 2) & (rng.random((rows, columns)) < kept)
    values = draw(mask.sum(), dtype=dtype)
    return insum.sparse((np.nonzero(mask), values, mask.shape)), mask


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("statement", [SPMM, LINEAR])
@pytest.mark.parametrize("shape", [(256, 128, 128), (300, 198, 72), (20, 64, 40)])
def test_products(options, dtype, statement, shape):
    rows, depth, width = shape
    A, _ = prune(rows, depth, dtype, kept=0.8)
    B = draw(*((depth, width) if statement == SPMM else (width, depth)), dtype=dtype)
    f = insum.compile(statement, out_dtype="f32", **options)
    wide = options["arch"] == "sm_90a" and rows > 32
    assert get_instruction(f, A=A, B=B).startswith("wgmma.sp" if wide else "mma.sp")
    check(f, A=A, B=B)


@pytest.mark.parametrize("persistent", ["false", "true"])
@pytest.mark.parametrize(("depth", "stages"), [(32, 2), (64, 3), (128, 3)])
def test_one_register_has_the_metadata_of_two_instructions(
    gpu_target, depth, stages, persistent
):
    f = insum.compile(
        SPMM,
        target=gpu_target,
        formats={"A": "block:128x128,group:1,2:4,mode:0,run:1"},
        schedule="#insum.schedule<family = tiles, run = [1, 0, 32, 128, 0], "
        f"tile = [1, 1, 32, 128, {depth}], layout = <lanes = [1, 1, 1, 4, 1]>, "
        f"threads = 128, stages = {stages}, producers = 32, persistent = {persistent}>",
    )
    operands = {"A": prune(200, 384, kept=0.8)[0], "B": draw(384, 72)}
    selectors = re.findall(r"%r\d+, (\d), 1, 1, 1, 0, 1;", f.emit("ptx", **operands))
    assert set(selectors) == ({"0", "1"} if depth > 32 else {"0"})
    check(f, **operands)


def test_it_takes_half_the_instructions():
    A, _ = prune(64, 128)
    counts = [
        int(
            insum.compile(SPMM, target="sim", arch="sm_80", formats={"A": format})
            .explain(A=A, B=draw(128, 64))
            .split("mmas: ")[1]
        )
        for format in ("2:4", "block:64x64")
    ]
    assert counts == [64 * 128 * 64 // (16 * 8 * depth) for depth in (32, 16)]


def test_an_infinity_reaches_only_the_rows_that_have_its_column(options):
    A, mask = prune(64, 64, kept=0.5)
    A = A.with_values(np.ones(A.entries, np.float16))
    for column in range(4):
        B = draw(64, 64)
        B[column] = np.inf
        C = insum.compile(SPMM, **options)(A=A, B=B)
        np.testing.assert_array_equal(np.isfinite(C).all(1), ~mask[:, column])


def test_blocks_may_be_absent(options):
    _, mask = prune(256, 256)
    mask &= np.kron(np.eye(4, dtype=bool)[[0, 0, 3, 1]], np.ones((64, 64), bool))
    mask[64:128] = False
    A = insum.sparse((np.nonzero(mask), draw(mask.sum()), mask.shape))
    f = insum.compile(SPMM, **options | {"formats": {"A": "block:64x64,2:4"}})
    assert ".sp in" in get_instruction(f, A=A, B=draw(256, 64))
    check(f, A=A, B=draw(256, 64))


@pytest.mark.parametrize("format", ["2:4", "block:16x32,2:4"])
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize(
    "statement",
    [
        SPMM,
        "C[k,n] = A[i,k] * B[i,n]",
        "C[i] = A[i,k] * B[k,0]",
        "C[i,n] = A[i,k] * B[k,n] * B[k,0]",
        "C[] = A[i,k] * B[k,i]",
    ],
)
def test_any_statement_takes_it(target, statement, dtype, format):
    A, _ = prune(70, 70, dtype, kept=0.8)
    B = draw(70, 70, dtype=dtype)
    f = insum.compile(statement, target=target, formats={"A": format}, out_dtype="f32")
    check(f, A=A, B=B)


def test_unsorted_entries_and_duplicates(options):
    A, _ = prune(64, 64)
    order = rng.integers(A.entries, size=3000)
    A = insum.sparse((A.coords[:, order], A.values[order], A.shape))
    check(insum.compile(SPMM, **options), A=A, B=draw(64, 64))


def test_the_first_offending_position_is_named(target):
    coords = [[9, 9, 9, 5, 5, 5, 5], [0, 1, 2, 11, 3, 8, 9]]
    A = insum.sparse((coords, np.ones(7, np.float16), (16, 16)))
    message = (
        "'A' is not 2:4: its entry at row 5, column 11 is the third in columns 8 to 11"
    )
    with pytest.raises(insum.Error, match=message):
        insum.compile(SPMM, target=target, formats={"A": "2:4"})(A=A, B=draw(16, 16))


def test_gradients(gpu_target):
    torch = pytest.importorskip("torch")
    A, mask = prune(64, 64)
    values = torch.tensor(A.values, requires_grad=True)
    B = torch.tensor(draw(64, 64), requires_grad=True)
    f = insum.compile(SPMM, target=gpu_target, formats={"A": "2:4"})
    weights = draw(64, 64)
    f(A=A.with_values(values), B=B).backward(torch.tensor(weights))
    np.testing.assert_array_equal(B.grad, A.to_dense().T @ weights)
    np.testing.assert_array_equal(values.grad, (weights @ B.detach().numpy().T)[mask])
