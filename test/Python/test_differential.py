"""Generated statements on each target, against the reference evaluator.

INSUM_CASES sets how many run on each target, and INSUM_SEED which ones.
"""

import os

import numpy as np
import pytest
import statements
from hypothesis import HealthCheck, event, given, seed, settings
from hypothesis import strategies as st

import insum

SHARDS = 16
CASES = int(os.environ.get("INSUM_CASES", "320"))
SEED = int(os.environ.get("INSUM_SEED", "0"))


def get_memory(array):
    return array if array.base is None else array.base


def to_gpu(operand):
    """A PyTorch view with the same strides and alignment, where it can have them."""
    import torch

    if isinstance(operand, tuple):
        return operand
    if isinstance(operand, insum.SparseTensor):
        return operand.to(torch.device("cuda"))
    if (
        min(operand.strides, default=0) < 0
        or not get_memory(operand).flags.c_contiguous
    ):
        operand = operand.copy()
    memory = get_memory(operand)
    raw = torch.tensor(
        np.frombuffer(memory.tobytes() + bytes(8), np.uint8), device="cuda"
    )
    return (
        raw[: memory.nbytes]
        .view(getattr(torch, operand.dtype.name))
        .as_strided(
            operand.shape,
            [stride // operand.itemsize for stride in operand.strides],
            (operand.ctypes.data - memory.ctypes.data)
            // operand.itemsize
            * (operand.size > 0),
        )
    )


def to_dense(result):
    return result.to_dense() if isinstance(result, insum.SparseTensor) else result


def run(case, target, **options):
    operands = case.make_operands()
    f = insum.compile(case.text, target=target, **case.options, **options)
    expected, tolerances = f.reference(**operands)
    if target == "cuda":
        result = f(**{name: to_gpu(operand) for name, operand in operands.items()})
        insum.synchronize()
        result = to_dense(result)
        result = np.asarray(result.double().cpu() if hasattr(result, "cpu") else result)
    else:
        result = to_dense(f(**operands))
    if target != "cuda" and case.tensors["Out"].layout in (
        "stepped",
        "offset",
        "padded",
    ):
        cells = get_memory(result)
        assert (cells == 77).sum() - (result == 77).sum() == cells.size - result.size
    result = result.astype(np.float64)
    with np.errstate(invalid="ignore"):
        close = np.abs(result - expected) <= tolerances
    same = (result == expected) | (np.isnan(result) & np.isnan(expected))
    wrong = ~(close | same)
    assert not wrong.any(), f"{result[wrong]} for {expected[wrong]}"


def generated(shard, count):
    configure = settings(
        max_examples=count,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    return lambda check: seed(SEED * SHARDS + shard)(configure(check))


@pytest.mark.parametrize("shard", range(SHARDS))
def test_statement_matches_reference(target, shard):
    @generated(shard, -(-CASES // SHARDS))
    @given(
        st.one_of(
            statements.products(), statements.products(), statements.matrix_products()
        ),
        st.data(),
    )
    def check(case, data):
        options = {}
        if target == "sim":
            options["arch"] = data.draw(st.sampled_from(statements.ARCHS))
            options["seed"] = case.seed
        if data.draw(st.sampled_from([False, False, True])):
            family = "cores" if target == "cpu" else "lanes"
            schedule = data.draw(statements.schedules(case.indices, family))
            try:
                event("a drawn schedule")
                return run(case, target, schedule=schedule, **options)
            except insum.Error as error:
                refusals = "segment", "a fetch", "without atomics", "teams to a"
                if not any(words in str(error) for words in refusals):
                    raise
                event("a drawn schedule, refused")
        return run(case, target, **options)

    check()


@pytest.mark.parametrize("shard", range(4))
def test_scatter_matches_reference(target, shard):
    @generated(shard, -(-CASES // 16))
    @given(statements.scatters())
    def check(case):
        run(case, target)

    check()


@pytest.mark.parametrize("shard", range(4))
def test_sum_matches_reference(target, shard):
    @generated(shard, -(-CASES // 32))
    @given(statements.sums())
    def check(case):
        try:
            run(case, target)
        except insum.Error as error:
            if "cannot be sparse, as none of its indices" not in str(error):
                raise
            event("a sparse result, refused")
            del case.options["result"]
            run(case, target)

    check()
