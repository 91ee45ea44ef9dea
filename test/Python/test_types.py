"""Integers and 8-bit floats."""

import ml_dtypes
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import insum

PRODUCT = "C[i,n] = A[i,k] * B[k,n]"
FLOAT8 = [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2]


def make(dtype, *shape):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize("dtype", FLOAT8)
def test_the_reference_reads_every_float8(dtype):
    x = np.arange(256, dtype=np.uint8).view(dtype)
    values = insum.compile("y[i] = x[i]").reference(x=x).values
    assert_array_equal(values, x.astype(np.float64))


def test_the_reference_wraps_integers():
    x = np.array([2**31 - 1, 5], np.int32)
    values, tolerances = insum.compile("s = 3 * x[i] * x[i]").reference(x=x)
    assert (values, tolerances) == ((3 * x * x).sum(dtype=np.int32), 0)


@pytest.mark.parametrize("dtype", [*FLOAT8, np.int8])
def test_sparse_tensors_keep_8_bit_values(dtype):
    A = insum.sparse(([[0, 2], [1, 1]], np.array([3, -2], dtype), (3, 2)))
    assert A.dtype == A.values.dtype == A.arrays("group:2")[-1].dtype == dtype
    assert_array_equal(A.to_scipy().toarray(), [[0, 3], [0, 0], [0, -2]])
    assert_array_equal(A.to_dense().astype(int), [[0, 3], [0, 0], [0, -2]])


def test_wider_integers_are_kept():
    matrix = scipy.sparse.csr_array(np.array([[0, 2**60 + 1]]))
    assert insum.sparse(matrix).dtype == np.int64
    A = insum.sparse(matrix, integers=True)
    assert A.with_values(A.values + 2).to_dense().tolist() == [[0, 2**60 + 3]]


@pytest.mark.parametrize(
    ("text", "tensors", "message"),
    [
        ("y[i] = x[i]", {"y": np.int8, "x": np.int8}, "y is the output, so it must"),
        ("y[i] = x[i]", {"y": FLOAT8[0], "x": np.int8}, "not f8e4m3"),
        ("y[i] = x[i]", {"y": np.int32, "x": np.float32}, "but the factor x is f32"),
        ("y[i] = 0.5 * x[i]", {"y": np.int32, "x": np.int32}, "0.5 is a float"),
        (
            "y[i] mean= x[i]",
            {"y": np.int32, "x": np.int32},
            "needs an output of floats",
        ),
        ("y[i] = x[I[i]]", {"x": np.float32, "I": np.int8}, "i32 or i64, not i8"),
    ],
)
def test_refusals(text, tensors, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(
            text, **{name: np.zeros(2, each) for name, each in tensors.items()}
        )


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        *((each, np.float32) for each in FLOAT8),
        (np.int8, np.int32),
        (np.int32, np.int32),
        (np.int64, np.int64),
    ],
)
def test_products(target, dtype, result, sparse):
    A, B = make(dtype, 5, 300), make(dtype, 300, 8)
    expected = A.astype(result) @ B.astype(result)
    if sparse:
        coords = np.nonzero(A.astype(result))
        A = insum.sparse((coords, A[coords], A.shape), integers=True)
    C = insum.compile(PRODUCT, target=target)(A=A, B=B)
    assert C.dtype == result
    assert_array_equal(C, expected)


def test_integer_sums_wrap_in_the_type_of_the_output(target):
    f = insum.compile("y[I[p]] += a * x[p] * x[p]", target=target)
    x, rows = np.array([2**30 + 1, 7, 2**29], np.int32), np.array([1, 0, 1])
    for dtype in np.int32, np.int64:
        expected = np.ones(2, dtype)
        np.add.at(expected, rows, 3 * x.astype(dtype) ** 2)
        assert_array_equal(f(y=np.ones(2, dtype), I=rows, a=3, x=x), expected)


def test_an_output_of_floats_converts_integers(target):
    x = np.array([2**30, -3], np.int32)
    y = insum.compile("y[i] = x[i] * x[i]", target=target)(y=np.zeros(2), x=x)
    assert_array_equal(y, [2.0**60, 9])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("name", ["float8_e4m3fn", "float8_e5m2", "int8", "int64"])
def test_pytorch(device, name):
    torch = pytest.importorskip("torch")
    x = torch.tensor(make(np.float32, 6, 6), device=device)
    narrow = x.to(getattr(torch, name))
    coords = np.indices((6, 6)).reshape(2, -1)[:, ::-1].copy()
    values = x.flatten().flip(0).to(narrow.dtype)
    A = insum.sparse((coords, values, (6, 6)), integers=True)

    def product(A, B):
        return insum.einsum("C[i,n] = a * A[i,k] * B[k,n]", a=2, A=A, B=B)

    traced = torch.compile(product, backend="aot_eager", fullgraph=True)
    dtype = {"int8": torch.int32, "int64": torch.int64}.get(name, torch.float32)
    for result in product(narrow, narrow), product(A, narrow), traced(narrow, narrow):
        torch.testing.assert_close(result, (2 * x @ x).to(dtype))
    torch.compiler.reset()


@pytest.mark.parametrize(
    ("dtype", "result"),
    [
        (np.bool_, np.int64),
        (np.int8, np.int32),
        (np.int32, np.int32),
        (np.float16, np.float16),
        (np.float32, np.float32),
    ],
)
def test_a_mask_takes_the_type_of_what_it_multiplies(target, dtype, result):
    A, B = make(np.int8, 5, 300) > 0, make(dtype, 300, 8)
    C = insum.compile(PRODUCT, target=target)(A=A, B=B)
    assert_array_equal(C, A.astype(result) @ B.astype(result), strict=True)


def test_bf16_keeps_subnormal_numbers(target):
    x = np.linspace(1e-40, 1e-38, 100, dtype=np.float32)
    y = np.empty(100, ml_dtypes.bfloat16)
    insum.compile("y[i] = x[i]", target=target)(y=y, x=x)
    assert_array_equal(y.view(np.int16), x.astype(y.dtype).view(np.int16))
