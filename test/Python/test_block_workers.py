"""Workers that are thread blocks: with several contractions, or without tensor cores."""

from pathlib import Path

import numpy as np
import pytest
from test_tensor_cores import SPMM, check, draw

import insum

ATTENTION = (Path(__file__).parent / "Inputs" / "attention.mlir").read_text()
rng = np.random.default_rng(0)


@pytest.mark.parametrize(
    ("arch", "warps", "more"),
    [
        ("sm_80", [4, 1, 1, 1], "stages = 3"),
        ("sm_80", [2, 2, 1, 2], "stages = 2"),
        ("sm_90a", [4, 1, 1, 1], "stages = 4, producers = 32"),
        ("sm_90a", [8, 2, 1, 1], "stages = 2, producers = 64"),
        ("sm_90a", [8, 1, 1, 1], "stages = 3, producers = 128, persistent = true"),
    ],
    ids=str,
)
def test_two_contractions_and_three_accumulators(gpu_target, arch, warps, more):
    schedule = (
        "#schedule = #insum.schedule<family = tiles, run = [128, 0, 0, 0], "
        f"tile = [128, 32, 32, 64], layout = <lanes = {warps}>, "
        f"threads = {32 * np.prod(warps)}, {more}>\n"
    )
    Q, K, V = draw(600, 32), draw(600, 32), draw(600, 64)
    O, M = np.full((600, 64), np.nan, np.float32), np.full(600, np.nan, np.float32)
    options = {"target": gpu_target, "arch": arch}
    insum._core.run_program(schedule + ATTENTION, options, [Q, K, V, O, M])
    P = np.tril(np.maximum(Q.astype(float) @ K.astype(float).T, 0))
    np.testing.assert_array_equal(O, P @ V.astype(float) + P.sum(1, keepdims=True))
    np.testing.assert_array_equal(M, P.max(1))


def make_schedule(run, tile, lanes, vector, width, stages=1):
    return (
        f"#insum.schedule<family = lanes, run = {run}, tile = {tile}, "
        f"layout = <lanes = {lanes}, vector = {vector}, width = {width}>, "
        f"threads = {np.prod(lanes)}, stages = {stages}>"
    )


@pytest.mark.parametrize("stages", [1, 2, 3])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int32])
@pytest.mark.parametrize(
    "statement", [SPMM, "C[i,n] = A[k,i] * B[n,k]", "C[i,n] = A[I[i],k] * B[k,n]"]
)
def test_a_block_stages_the_operands_of_a_product(gpu_target, statement, dtype, stages):
    schedule = make_schedule([64, 64, 0], [64, 64, 8], [8, 16, 1], 1, 4, stages)
    f = insum.compile(statement, target=gpu_target, schedule=schedule)
    A, B = draw(2, 100, 100, dtype=dtype)
    operands = {"A": A, "B": B, "I": rng.permutation(100)}
    operands = {name: operands[name] for name in f.tensors[1:]}
    assert ("cp.async" in f.emit("ptx", **operands)) == (stages > 1)
    check(f, **operands)


@pytest.mark.parametrize("combiner", ["=", "max="])
def test_a_block_reduces_across_its_warps(gpu_target, combiner):
    schedule = make_schedule([2, 0], [2, 512], [2, 128], 1, 4)
    f = insum.compile(
        f"y[i] {combiner} A[i,k] * x[k]", target=gpu_target, schedule=schedule
    )
    check(f, A=draw(7, 1500, dtype=np.float32), x=draw(1500, dtype=np.float32))


def test_a_block_takes_wide_rows_of_a_sparse_product(gpu_target):
    schedule = make_schedule([4, 0, 256], [4, 1, 256], [1, 1, 64], 2, 4)
    schedule = schedule.replace("threads", "segment = 0, fetch = [32, 1, 1], threads")
    dense = draw(40, 50, dtype=np.float32) * (rng.random((40, 50)) < 0.3)
    A = insum.sparse((np.nonzero(dense), dense[dense != 0], dense.shape))
    f = insum.compile(
        SPMM, target=gpu_target, formats={"A": "group:1"}, schedule=schedule
    )
    check(f, A=A, B=draw(50, 300, dtype=np.float32))
