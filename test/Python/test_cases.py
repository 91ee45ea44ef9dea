"""Small inputs that sparse libraries have got wrong, on every target and format."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

SPMV = "y[AM[p]] += AV[p] * x[AK[p]]"
SPMM = "C[AM[p],n] += AV[p] * B[AK[p],n]"
SCAT = "y[I[p]] += v[p]"
PLAIN_SPMV = "y[i] = A[i,k] * x[k]"
PLAIN_SPMM = "C[i,n] = A[i,k] * B[k,n]"
GROUPS = [
    "auto",
    "coo",
    "group:2",
    "group:8",
    "group:1,run:1,split:1",
    "group:2,mode:1",
]
FORMATS = [*GROUPS, "block:2x2", "block:32x32"]
FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
NAN, INF = np.nan, np.inf


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def matrix(shape, entries, dtype=np.float32):
    coords = np.array(list(entries), np.int64).reshape(-1, 2).T
    return insum.sparse((coords, np.array(list(entries.values()), dtype), shape))


@pytest.fixture
def run(target):
    def call(statement, format=None, **tensors):
        formats = format and {"A": format}
        return insum.compile(statement, target=target, formats=formats)(**tensors)

    return call


@pytest.mark.parametrize("columns", [2, 0])
def test_nothing_to_do(run, columns):
    C = f32([[1, 2], [3, 4]])[:, :columns]
    run(SPMM, C=C, AM=i32([]), AK=i32([]), AV=f32([]), B=np.ones_like(C))
    assert_array_equal(C, f32([[1, 2], [3, 4]])[:, :columns])


@pytest.mark.parametrize("format", FORMATS)
def test_no_entries(run, format):
    C = run(
        PLAIN_SPMM,
        format,
        C=np.full((2, 3), NAN),
        A=matrix((2, 2), {}),
        B=np.ones((2, 3)),
    )
    assert_array_equal(C, np.zeros((2, 3)))


def test_a_cell_that_nothing_reaches_in_recycled_memory(run):
    for _ in range(3):
        dW = run(
            "dW[E[t]] += X[t]*G[t]",
            dW=(3,),
            E=i32([0, 2]),
            X=f32([2, 3]),
            G=f32([5, 7]),
        )
        assert_array_equal(dW, [10, 0, 21])
        dW[:] = NAN


@pytest.mark.parametrize("format", FORMATS)
def test_overwriting_never_reads_the_output(run, format):
    y = run(
        PLAIN_SPMV,
        format,
        y=f32([NAN, NAN]),
        A=matrix((2, 2), {(0, 1): 3}),
        x=f32([1, 2]),
    )
    assert_array_equal(y, [6, 0])


def test_overwriting_leaves_the_cells_that_it_does_not_address(run):
    y = run("y[I[p]] = v[p]", y=f32([NAN, 7, NAN]), I=i32([2, 0, 2]), v=f32([1, 2, 4]))
    assert_array_equal(y, [2, 7, 5])


@pytest.mark.parametrize("format", [None, *FORMATS])
def test_unsorted(run, format):
    AM, AK, AV, x = (
        i32([1, 0, 1, 0]),
        i32([0, 0, 1, 1]),
        f32([3, 1, 4, 2]),
        f32([1, 10]),
    )
    if format:
        y = run(PLAIN_SPMV, format, A=insum.sparse(((AM, AK), AV, (2, 2))), x=x)
    else:
        y = run(SPMV, y=(2,), AM=AM, AK=AK, AV=AV, x=x)
    assert_array_equal(y, [21, 43])


def test_aliasing_is_refused(run):
    x, I = f32([1, 2, 3]), i32([0, 1, 2])
    with pytest.raises(insum.Error, match="output"):
        run("x[I[p]] += x[J[p]]", x=x, I=I, J=I)
    with pytest.raises(insum.Error, match="'y' overlaps 'v'"):
        run(SCAT, y=x, I=I[:1], v=x[2:])
    with pytest.raises(insum.Error, match="'y' overlaps itself"):
        run(
            SCAT,
            y=np.lib.stride_tricks.as_strided(x, (3,), (0,)),
            I=I,
            v=f32([1, 1, 1]),
        )
    assert_array_equal(x, [1, 2, 3])


def test_interleaved_views_do_not_alias(run):
    memory = f32([[0, 0, 1, 2], [0, 0, 3, 4]])
    run("C[i,n] = 2 * B[i,n]", C=memory[:, :2], B=memory[:, 2:])
    assert_array_equal(memory, [[2, 4, 1, 2], [6, 8, 3, 4]])


@pytest.mark.parametrize("format", GROUPS)
def test_padding_meets_inf(run, format):
    A = matrix((2, 3), {(0, 1): 2, (1, 1): 3, (1, 2): 4})
    assert_array_equal(run(PLAIN_SPMV, format, A=A, x=f32([INF, 1, 1])), [2, 7])


def test_padding_meets_inf_on_tensor_cores(run):
    B = np.ones((48, 16), np.float16)
    B[:16] = INF
    A = matrix((32, 48), {(0, 16): 2}, np.float16)
    C = run(PLAIN_SPMM, "block:16x16,group:2", A=A, B=B)
    assert_array_equal(C[:, 0], [2] + [0] * 31)


@pytest.mark.parametrize("combiner", ["+=", "max=", "min=", "mean="])
@pytest.mark.parametrize("dtype", FLOATS)
def test_nan_in_an_atomic(run, dtype, combiner):
    I, v = i32([0, 2, 0, 1, 2]), np.array([NAN, 1, 1, 2, -NAN], dtype)
    y = run(SCAT.replace("+=", combiner), y=(3,), I=I, v=v)
    assert_array_equal(y.astype(float), [NAN, 2, NAN])


@pytest.mark.parametrize("combiner", ["max=", "min="])
def test_an_extreme_keeps_a_nan_that_the_output_has(run, combiner):
    y = run(
        SCAT.replace("+=", combiner),
        y=f32([NAN, -NAN] * 2),
        I=i32(range(4)),
        v=f32([1, 1, -1, -1]),
    )
    assert np.isnan(y).all()


@pytest.mark.parametrize("dtype", FLOATS)
def test_maximum_of_negatives(run, dtype):
    I, v = i32([0, 0, 1, 1]), np.array([-7, -3, -0.0, -5], dtype)
    y = run("y[I[p]] max= v[p]", y=np.full(3, -INF, dtype), I=I, v=v).astype(float)
    assert_array_equal(y, [-3, 0, -INF])
    assert np.signbit(y[1])


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    ("combiner", "expected"),
    [("max=", [-2, 0, -INF]), ("min=", [-6, 0, -INF]), ("mean=", [-4, 0, -INF])],
)
def test_each_stored_entry_is_one_contribution(run, format, combiner, expected):
    A = insum.sparse((([0, 0, 0, 2], [0, 1, 1, 0]), f32([-2, -4, -6, -INF]), (3, 2)))
    y = run(PLAIN_SPMV.replace("=", combiner), format, A=A, x=f32([1, 1]))
    assert_array_equal(y, expected)


@pytest.mark.parametrize("combiner", ["+=", "=", "max=", "mean="])
def test_a_narrow_scatter_writes_no_other_cell(run, combiner):
    bits = np.array([0x8000, 0x3C00, 0x7D01] * 6, np.uint16)
    run(
        SCAT.replace("+=", combiner),
        y=bits.view(np.float16),
        I=i32([1, 1]),
        v=np.float16([1, 1]),
    )
    assert (
        np.delete(bits, 1).tolist() == [0x8000, 0x7D01] + [0x8000, 0x3C00, 0x7D01] * 5
    )


def test_duplicates_in_a_block_round_once(run):
    A = insum.sparse((np.zeros((2, 5000), int), np.ones(5000, np.float16), (2, 2)))
    assert_array_equal(
        run(PLAIN_SPMV, "block:2x2", A=A, x=np.float16([1, 1])), [5000, 0]
    )


@pytest.mark.parametrize("combiner", ["=", "mean="])
def test_a_bad_index_comes_before_a_clear(combiner):
    y, A = f32([7, 7, 7]), matrix((3, 2), {(0, 1): 3})
    with pytest.raises(insum.Error, match=r"J\[1\]"):
        insum.einsum(
            f"y[i] {combiner} A[i,k] * x[J[k]]", y=y, A=A, J=i32([0, 9]), x=f32([1])
        )
    assert_array_equal(y, 7)


def test_counts_of_entries_are_not_compiled_in(target):
    f = insum.compile("y[b,I[b,p]] += v[b,p]", target=target)
    for count in range(101, 110, 2):
        f(y=(2, 3), I=np.zeros((2, count), np.int32), v=np.ones((2, count), np.float32))
    assert f.costs.compilations <= 1


@pytest.mark.parametrize("format", [None, *FORMATS])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([1] * 5000, np.float16),
        ([1] * 1024, ml_dtypes.bfloat16),
        ([6e4, 6e4, -6e4], np.float16),
    ],
    ids=["f16", "bf16", "overflow"],
)
def test_half_precision_sums_round_once(run, values, dtype, format):
    count, v = len(values), np.array(values, dtype)
    if format:
        A = insum.sparse(((i32([0] * count), np.arange(count)), v, (1, count)))
        y = run(PLAIN_SPMM, format, A=A, B=np.ones((count, 16), dtype))
    else:
        y = run(SCAT, y=(1,), I=i32([0] * count), v=v)
    assert y.dtype == dtype
    assert_array_equal(y.astype(float), sum(values))


def test_tf32_is_not_used_unasked(run):
    A = matrix((32, 32), {(i, i): 1 + 2**-12 for i in range(32)})
    C = run(PLAIN_SPMM, "block:32x32", A=A, B=np.ones((32, 32), np.float32))
    assert_array_equal(C, 1.000244140625)


def make_zeros(target, *shape):
    """Untouched pages cost the host nothing."""
    if target == "cuda":
        torch = pytest.importorskip("torch")
        return torch.zeros(shape, dtype=torch.float16, device="cuda")
    return np.zeros(shape, np.float16)


@pytest.mark.parametrize("far", ["B", "C"])
def test_an_offset_beyond_31_bits(run, target, far):
    last = 2**21
    rows = {"B": 1, "C": 1, far: last + 1}
    B, C = (make_zeros(target, rows[name], 1024) for name in "BC")
    B[-1] = 3
    arrays = {
        "AM": i32([rows["C"] - 1]),
        "AK": i32([rows["B"] - 1]),
        "AV": np.float16([2]),
    }
    if target == "cuda":
        torch = pytest.importorskip("torch")
        arrays = {
            name: torch.tensor(each, device="cuda") for name, each in arrays.items()
        }
    if far == "C" and target != "cuda":
        # Colliding f16 sums take a pass over all of C, and a plan needs none.
        A = insum.sparse(((arrays["AM"], arrays["AK"]), arrays["AV"], (rows["C"], 1)))
        run("C[i,n] += A[i,k] * B[k,n]", C=C, A=A, B=B)
    else:
        run(SPMM, C=C, B=B, **arrays)
    assert C[-1].tolist() == [6] * 1024


def test_launch_limits(run):
    C = run(
        PLAIN_SPMM, A=matrix((1, 1), {(0, 0): 2}), B=np.ones((1, 2**24 + 1), np.float32)
    )
    assert (C == 2).all()


def test_views(run):
    B, AK = f32([[1, 2], [3, 4]]).T, i32([1, 9, 9])[::3]
    memory = np.zeros((2, 4), np.float32)
    run(SPMM, C=memory[:, ::2], AM=i32([0]), AK=AK, AV=f32([1]), B=B)
    assert_array_equal(memory, [[2, 0, 4, 0], [0, 0, 0, 0]])


def test_elements_at_odd_addresses(run):
    B, C = (np.zeros(33, np.uint8)[1:].view(np.float32).reshape(2, 4) for _ in range(2))
    B[:] = [[1], [2]]
    run(PLAIN_SPMM, C=C, A=matrix((2, 2), {(0, 1): 3}), B=B)
    assert_array_equal(C, [[6] * 4, [0] * 4])


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("block", ["block:4x4", "block:16x16"])
@pytest.mark.parametrize("columns", [1, 3, 17, 33])
def test_ragged_edges(run, columns, block, dtype):
    B = np.arange(5 * columns, dtype=dtype).reshape(5, columns)
    memory = np.full((7, columns + 2), 77, dtype)
    A = matrix((5, 5), {(i, i): 1 for i in range(5)}, dtype)
    run(PLAIN_SPMM, block, C=memory[1:-1, 1:-1], A=A, B=B)
    assert_array_equal(memory, np.pad(B, 1, constant_values=77))


@pytest.mark.parametrize(
    ("AM", "AK", "length", "culprit"),
    [
        (i32([0, -1]), i32([0, 0]), 2, r"AM\[1\]"),
        (i32([0]), i32([2]), 2, r"AK\[0\]"),
        (i32([0]), np.array([2**32]), 2, r"AK\[0\]"),
        (i32([0]), i32([0]), 0, r"AK\[0\]"),
    ],
)
def test_a_bad_index_is_named_and_later_calls_work(
    run, target, AM, AK, length, culprit
):
    y, AV = f32([1, 2, 3]), np.ones(len(AM), np.float32)
    with pytest.raises(insum.Error, match="index out of range: " + culprit):
        run(SPMV, y=y, AM=AM, AK=AK, AV=AV, x=np.ones(length, np.float32))
    if target == "cpu":
        assert_array_equal(y, [1, 2, 3])
    assert_array_equal(
        run(SPMV, y=(1,), AM=0 * AM, AK=0 * AK, AV=AV, x=f32([1])), len(AM)
    )


def test_a_bad_index_is_placed_in_all_its_axes(run):
    J = np.zeros((3, 5), np.int32)
    J[2, 1] = 4
    with pytest.raises(insum.Error, match=r"J\[2,1\]"):
        run("y[p] = x[I[J[p,q]]]", x=f32([1]), I=i32([0] * 4), J=J.T.copy().T)


def test_extents_must_agree(run):
    with pytest.raises(
        insum.Error, match=r"index p has extent 3 in .*A[MK].* but 1 in .*AV"
    ):
        run(SPMV, y=(1,), AM=i32([0] * 3), AK=i32([0] * 3), AV=f32([1]), x=f32([1]))


@pytest.mark.parametrize(
    ("text", "column"),
    [("C[i] += A[i] % B[i]", 13), ("C[i] + = A[i]", 5), ("C[i] += A[i] B[i]", 13)],
)
def test_text_that_is_not_understood_gets_a_caret(text, column):
    with pytest.raises(insum.Error) as error:
        insum.compile(text)
    assert str(error.value).splitlines()[-2:] == ["  " + text, " " * (2 + column) + "^"]


def test_deterministic_sums_ignore_the_order_of_warps():
    rng = np.random.default_rng(0)
    I, v = rng.integers(3, size=3000), rng.standard_normal(3000, np.float32)
    A = insum.sparse(((I, np.arange(3000)), v, (3, 3000)))

    def count_results(statement, deterministic, **tensors):
        options = {"target": "sim", "deterministic": deterministic}
        functions = [
            insum.compile(statement, seed=seed, **options) for seed in range(4)
        ]
        return len({f(y=(3,), **tensors).tobytes() for f in functions})

    # With more terms, each warp would have a copy of the output to itself.
    for statement, tensors in [
        (SCAT, {"I": I[:900], "v": v[:900]}),
        (PLAIN_SPMV, {"A": A, "x": v}),
    ]:
        assert count_results(statement, False, **tensors) > 1
        assert count_results(statement, True, **tensors) == 1
    assert count_results(SCAT, True, I=I, v=v) == 1


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_public_matrices(run, target, data, dtype):
    paths = sorted((data / "matrices").glob("*.mtx.gz"))
    for path in paths if target != "sim" else [data / "matrices" / "cora.mtx.gz"]:
        A = insum.read(path)
        rng = np.random.default_rng(0)
        A = A.with_values(rng.standard_normal(A.entries).astype(dtype))
        B = rng.standard_normal((A.shape[1], 16 if target == "cpu" else 128)).astype(
            dtype
        )
        values, tolerances = insum.compile(PLAIN_SPMM).reference(A=A, B=B)
        assert (np.abs(run(PLAIN_SPMM, A=A, B=B) - values) <= tolerances).all(), path
