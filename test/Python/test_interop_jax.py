"""JAX's arrays, on the CPU and on the GPU where there is one."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import insum

jax = pytest.importorskip("jax")
jnp = jax.numpy

ADD = "C[i,n] += B[i,n]"
MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    try:
        return jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("JAX is not built for CUDA")


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
def test_the_result_is_a_jax_array_beside_the_operands(device, dtype):
    B = jax.device_put(MATRIX.astype(dtype), device)
    C = insum.einsum(ADD, B=B)
    assert isinstance(C, jax.Array)
    assert (C.dtype, C.devices()) == (B.dtype, {device})
    assert_array_equal((C + 1).astype(jnp.float32), MATRIX + 1)


def test_an_output_is_never_written(device):
    source = MATRIX.copy()
    C = jax.device_put(source, device)
    result = insum.einsum(ADD, C=C, B=C)
    assert result.devices() == {device}
    assert_array_equal(result, 2 * MATRIX)
    assert_array_equal(C + 0, MATRIX)
    assert_array_equal(source, MATRIX)


@pytest.mark.parametrize("subscripts", ["in->", "in->i"])
def test_results_do_not_share_memory(device, subscripts):
    inputs = [jax.device_put(scale * MATRIX, device) for scale in (1, 2)]
    first, second = (insum.einsum(subscripts, each) for each in inputs)
    assert_array_equal(first, np.einsum(subscripts, MATRIX))
    assert_array_equal(second, 2 * first)
    assert not jnp.zeros(first.shape).any()


def test_pending_work_is_waited_for(device):
    ones = jax.device_put(np.ones((512, 512), np.float32), device)
    assert_array_equal(insum.einsum("in->i", (ones @ ones) / 512), 512)


def test_what_jax_would_narrow_is_refused():
    cpu = jax.devices("cpu")[0]
    A, x = insum.sparse(scipy.sparse.eye_array(4) * 2), jax.device_put(MATRIX[1], cpu)
    large, ones = np.array([2**40 + 3]), jax.device_put(np.ones(1, np.int32), cpu)
    cases = [
        (lambda: insum.einsum("i,i->i", large, ones), large),
        (lambda: insum.compile("y[i] = x[i]", out_dtype="f64")(x=x), np.arange(4.0, 8)),
        (lambda: A @ x, 2 * np.arange(4.0, 8)),
        (lambda: A.to(cpu).values, A.values),
        (
            lambda: insum.einsum("S[i,j] = A[i,j] * x[i]", A=A, x=x).values,
            2 * np.arange(4.0, 8),
        ),
    ]
    for compute, expected in cases:
        with pytest.raises(insum.Error, match="jax_enable_x64"):
            compute()
        with jax.enable_x64():
            assert_array_equal(compute(), expected, strict=True)
    y = insum.compile("y[i] = A[i,k] * x[k]", out_dtype="f32")(A=A, x=x)
    assert_array_equal(y, 2 * MATRIX[1], strict=True)


def test_sparse_members_are_jax_arrays(device):
    coords, values = jax.device_put((np.array([[1, 0], [2, 3]]), MATRIX[0, 2:]), device)
    A = insum.sparse((coords, values, (2, 4)))
    members = [A.coords, A.values, A.to_dense(), *A.arrays("group:2")]
    assert all(member.devices() == {device} for member in members)
    assert_array_equal(A @ jax.device_put(MATRIX[1], device), [21, 12])


def test_bad_arrays_are_named():
    with pytest.raises(insum.Error, match="B is being traced"):
        jax.jit(lambda B: insum.compile(ADD).explain(B=B))(MATRIX)
    with pytest.raises(insum.Error, match="B has the type int4"):
        insum.einsum(ADD, B=jnp.ones((3, 4), jnp.int4))
    deleted = jnp.ones((3, 4))
    deleted.delete()
    with pytest.raises(insum.Error, match="cannot read the memory of B"):
        insum.einsum(ADD, B=deleted)
