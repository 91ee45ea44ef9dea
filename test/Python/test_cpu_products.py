"""The CPU's own ways to take a product give the numbers of the plain one."""

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

PRODUCT = "C[i,n] = A[i,k] * B[k,n]"
LAYER = "y[b,o] = x[b,i] * W[o,i]"


def make(*shape, dtype=torch.float32):
    """Small integers, whose sums are exact in any order."""
    if dtype.is_complex:
        return torch.view_as_complex(make(*shape, 2, dtype=dtype.to_real()))
    return torch.randint(-2, 3, shape).to(dtype)


def on_cpu(text, **options):
    return insum.compile(text, target="cpu", **options)


def stage(run, stages, text=PRODUCT):
    return on_cpu(
        text,
        schedule=f"#insum.schedule<family = cores, run = {run}, tile = [4, 16, 1], "
        f"layout = <lanes = [1, 1, 1], vector = 1, width = 8>, stages = {stages}>",
    )


def check_with_gradients(f, peer, output=None, **tensors):
    leaves = [each.requires_grad_() for each in tensors.values()]
    found, expected = f(**tensors | (output or {})), peer(*leaves)
    seed = make(*expected.shape, dtype=expected.dtype)
    for ours, theirs in zip(
        [found, *torch.autograd.grad(found, leaves, seed)],
        [expected, *torch.autograd.grad(expected, leaves, seed)],
        strict=True,
    ):
        assert torch.equal(ours, theirs)


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_large_product_goes_through_a_strip(dtype):
    A, B = make(1030, 1100, dtype=dtype), make(1100, 530, dtype=dtype)
    f = on_cpu(PRODUCT)
    assert "memref.alloca" in f.emit("linalg", A=A, B=B)
    assert torch.equal(f(A=A, B=B), (A.double() @ B.double()).to(dtype))


@pytest.mark.parametrize("run", [[32, 16, 0], [8, 48, 0], [32, 0, 20]])
def test_a_strip_takes_any_lengths(run):
    f = stage(run, 8)
    for rows, depth, columns in (70, 41, 37), (1, 8, 1), (33, 0, 5), (0, 9, 3):
        A, B = make(rows, depth), make(columns, depth).T
        assert torch.equal(f(A=A, B=B), A @ B)


def test_a_strip_keeps_the_order_of_the_terms():
    A, B = torch.randn(70, 300), torch.randn(300, 50)
    assert torch.equal(*(stage([32, 16, 0], each)(A=A, B=B) for each in (1, 7)))


def test_a_strip_that_the_stack_could_not_hold_is_left_out():
    A, B = make(70, 300), make(300, 50)
    for f in stage([32, 16, 0], 2**40), stage([2**40, 16, 0], 8):
        assert "memref.alloca" not in f.emit("linalg", A=A, B=B)
        assert torch.equal(f(A=A, B=B), A @ B)


def test_a_strip_serves_several_sums_and_a_finish():
    X, W, b = make(3, 600, 500), make(3, 500, 260), make(260)
    f = on_cpu("Y[t,o] = relu(2 * X[g,t,c] * W[g,c,o] + b[o])")
    assert "memref.alloca" in f.emit("linalg", X=X, W=W, b=b)
    assert torch.equal(f(X=X, W=W, b=b), (2 * (X @ W).sum(0) + b).relu())


def test_a_padded_row_of_a_strip_meets_no_infinity():
    A, B, K = make(40, 30), make(9, 20), torch.randint(-1, 9, (30,))
    A[:, K < 0] = torch.inf
    f = insum.compile(
        "C[i,n] = A[i,k] * B[K[k],n]",
        padding=-1,
        schedule="#insum.schedule<family = cores, run = [16, 16, 0], tile = [4, 16, 1], "
        "layout = <lanes = [1, 1, 1], vector = 1, width = 8>, stages = 8>",
    )
    assert (K < 0).any()
    assert torch.equal(f(A=A, B=B, K=K), A[:, K >= 0] @ B[K[K >= 0]])


def test_a_half_pruned_layer_trains_as_a_dense_one_but_skips_its_holes():
    mask = torch.rand(700, 600) < 0.6
    entries = mask.nonzero().T
    pattern = insum.sparse(entries, make(entries.shape[1]), mask.shape)
    x, f = make(520, 600), on_cpu(LAYER)
    assert "format of W: dense" in f.explain(x=x, W=pattern)

    def densify(values):
        return torch.zeros(mask.shape).index_put((*entries,), values)

    check_with_gradients(
        lambda x, values: f(x=x, W=pattern.with_values(values)),
        lambda x, values: x @ densify(values).T,
        x=x.clone(),
        values=pattern.values.clone(),
    )
    x[7, 11] = torch.inf
    y = f(x=x, W=pattern)
    assert torch.equal(y[7].isfinite(), ~mask[:, 11])
    x[7, 11] = 0
    assert torch.equal(y[y.isfinite()], (x @ densify(pattern.values).T)[y.isfinite()])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_sampled_product_takes_blocks_that_are_full_enough(dtype):
    blocks = torch.kron(torch.rand(32, 36) < 0.06, torch.ones(64, 64, dtype=torch.bool))
    mask = blocks[:2001, :2250] & (torch.rand(2001, 2250) < 0.9)
    entries = mask.nonzero().T
    A = insum.sparse(entries, make(entries.shape[1], dtype=dtype), mask.shape)
    X, Y = make(2001, 200, dtype=dtype), make(2250, 200, dtype=dtype)
    f = on_cpu("S[i,j] = A[i,j] * X[i,c] * Y[j,c]", result="values")
    assert "blocks[" in f.explain(A=A, X=X, Y=Y)
    assert torch.equal(f(A=A, X=X, Y=Y), A.values * (X @ Y.T)[mask])


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("length", [1, 37, 70_001])
def test_windows_that_overlap_all_reach_their_cells(length, stride):
    x, h = make(3, length), make(5)
    y = make(4, stride * length + 7)
    expected = y.clone()
    for r in range(5):
        expected[:3, r + 1 :: stride][:, :length] += x * h[r]
    on_cpu(f"y[b,{stride}*t+r+1] += x[b,t] * h[r]")(y=y[:3], x=x, h=h)
    assert torch.equal(y, expected)


def test_windows_that_overlap_take_a_vector():
    x, h = make(3, 5000), make(5)
    f = on_cpu("y[b,t+r] += x[b,t] * h[r]")
    assert "vector = 1" in f.explain(y=(3, 5004), x=x, h=h)
    g = on_cpu("y[b,t+r] max= x[b,t] * h[r]")
    terms = torch.full((5, 3, 5004), -9.0)
    for r in range(5):
        terms[r, :, r : r + 5000] = x * h[r]
    assert torch.equal(g(y=torch.full((3, 5004), -9.0), x=x, h=h), terms.amax(0))


def test_a_convolution_has_pytorchs_gradients():
    check_with_gradients(
        on_cpu("Y[b,o,y,x] = X[b,c,y+r,x+s] * W[o,c,r,s]"),
        torch.nn.functional.conv2d,
        {"Y": (2, 9, 21, 38)},
        X=make(2, 6, 23, 41),
        W=make(9, 6, 3, 4),
    )


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize(
    "indices", ["bf,f->bf", "f,bf->fb", "bf,bf->b", "b,f->bf", "bf,f->b", "bf,->bf"]
)
def test_a_complex_product_is_one_real_one(indices, dtype):
    left, right, output = indices.replace("->", ",").split(",")
    x, h = (
        make(*map({"b": 70, "f": 131}.get, each), dtype=dtype) for each in (left, right)
    )
    f = on_cpu("y[{}] = x[{}] * h[{}]".format(*map(",".join, (output, left, right))))
    assert "y_parts" in f.explain(x=x, h=h)
    check_with_gradients(f, lambda x, h: torch.einsum(indices, x, h), x=x, h=h)


@pytest.mark.parametrize("length", [10, 10_000])
def test_a_complex_product_keeps_the_sign_of_a_zero(length):
    x = torch.full((length,), complex(-1, -0.0))
    f = on_cpu("y[i] = x[i] * h[i]")
    assert (f(x=x, h=torch.ones_like(x)).angle() == -torch.pi).all()


@pytest.mark.parametrize("text", ["y[i] = x[i] * h[i]", "s = x[i] * h[i]"])
def test_a_complex_factor_that_is_read_once_is_not_doubled(text):
    x = make(10_000, dtype=torch.complex64)
    assert "h_blocks" not in on_cpu(text).explain(x=x, h=x.clone())


def test_a_complex_square_has_both_its_gradients():
    check_with_gradients(
        on_cpu("y[i,j] = x[i,k] * x[j,k]"),
        lambda x: x @ x.T,
        x=make(90, 100, dtype=torch.complex64),
    )


def test_a_sum_over_a_transposed_factor_copies_nothing():
    A, B = make(1001, 1203), make(1203, 1001)
    f = on_cpu("s = A[i,j] * B[j,i]")
    assert "_copy" not in f.explain(A=A, B=B)
    assert f(A=A, B=B) == (A * B.T).sum()


def test_distances_within_a_sum_stay_out_of_memory():
    X, Y = torch.randn(700, 3), torch.randn(901, 3)
    f = on_cpu("F[i] = sum[j](rsqrt(sum[c]((X[i,c] - Y[j,c]) ** 2) + 0.1))")
    assert "no temporary" in f.explain(X=X, Y=Y)
    squares = torch.cdist(X.double(), Y.double()) ** 2
    np.testing.assert_allclose(f(X=X, Y=Y), (squares + 0.1).rsqrt().sum(1), rtol=1e-5)


def test_each_f16_widens_exactly_without_a_vector():
    x = torch.arange(-(2**15), 2**15).short().view(torch.float16)
    K = torch.randperm(len(x))
    y = on_cpu("y[i] = x[K[i]]", out_dtype="f32")(x=x, K=K)
    np.testing.assert_array_equal(y, x[K].float())
    assert torch.equal(y.signbit(), x[K].signbit())
