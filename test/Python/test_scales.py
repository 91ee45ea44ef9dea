"""Products of 8-bit floats, and the scales that go with them."""

import numpy as np
import pytest
from test_tensor_cores import E4M3, E5M2, SPMM, check, draw, get_instruction

import insum

rng = np.random.default_rng(0)
BLOCKWISE = "C[i,n] = A[i,g,k] * a[i,g] * B[n,g,k] * b[n,g]"


@pytest.fixture(params=["sm_90a", "sm_80"])
def options(request, gpu_target):
    return {"target": gpu_target, "arch": request.param}


def draw_scales(*shape):
    return 2 ** rng.integers(-2, 3, shape).astype(np.float32)


@pytest.mark.parametrize("dtype", [E4M3, E5M2, np.float16])
@pytest.mark.parametrize("precision", ["exact", "fast"])
@pytest.mark.parametrize("shape", [(128, 3, 128, 128), (70, 2, 48, 200)], ids=str)
def test_a_scale_for_each_group_of_terms(options, dtype, precision, shape):
    rows, groups, depth, columns = shape
    operands = {
        "A": draw(rows, groups, depth, dtype=dtype),
        "B": draw(columns, groups, depth, dtype=dtype),
        "a": draw_scales(rows, groups),
        "b": draw_scales(columns, groups),
    }
    f = insum.compile(BLOCKWISE, precision=precision, **options)
    found = get_instruction(f, **operands)
    native = precision == "fast" and options["arch"] == "sm_90a" and dtype != np.float16
    assert ("in f8" in found) == native
    assert found.endswith("each step is scaled by a and b")
    check(f, **operands)


def test_a_scale_for_each_block(options):
    f = insum.compile(
        "C[AM[p],i,n] += AV[p,q,i,k] * s[p,q] * B[n,AK[p,q],k] * t[AK[p,q]]",
        precision="fast",
        padding=-1,
        **options,
    )
    operands = {
        "C": np.zeros((3, 64, 72), np.float32),
        "AM": np.array([2, 0, 2]),
        "AK": np.array([[0, 3], [1, -1], [2, 1]]),
        "AV": draw(3, 2, 64, 64, dtype=E4M3),
        "s": draw_scales(3, 2),
        "B": draw(72, 4, 64, dtype=E4M3),
        "t": draw_scales(4),
    }
    operands["s"][1, 1] = np.inf
    assert "scaled by" in get_instruction(f, **operands)
    check(f, **operands)


@pytest.mark.parametrize("statement", [SPMM, "C[i,n] = r[i] * A[i,k] * B[n,k] * r[n]"])
def test_blocks(gpu_target, statement):
    mask = np.kron([[1, 0], [1, 1]], np.ones((128, 128)))
    A = insum.sparse((np.nonzero(mask), draw(3 << 14, dtype=E4M3), mask.shape))
    operands = {"A": A, "B": draw(256, 256, dtype=E4M3)}
    if statement != SPMM:
        operands["r"] = draw_scales(256)
    f = insum.compile(
        statement, target=gpu_target, precision="fast", formats={"A": "block:128x128"}
    )
    assert get_instruction(f, **operands).startswith("wgmma in f8")
    check(f, **operands)


@pytest.mark.parametrize("precision", ["exact", "fast"])
def test_a_long_sum_keeps_its_small_terms(gpu_target, precision):
    """The instruction alone would keep some 14 bits of it."""
    A = np.full((64, 2048), 2**-6, E4M3)
    A[:, :128] = 256
    f = insum.compile(
        "C[i,n] = A[i,k] * B[n,k]", target=gpu_target, precision=precision
    )
    assert (f(A=A, B=np.ones_like(A)) == 128 * 256 + 1920 / 64).all()
