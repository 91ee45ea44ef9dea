"""Gradients of programs, of sparse results and of complex values, in every mode."""

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
LAYER = "P[i,j] = softmax[j](A[i,j] * Q[i,c] * K[j,c]); O[i,c] = P[i,j] * K[j,c]"
COORDS = [[0, 2, 2, 3, 0, 2, 1, 3], [1, 2, 0, 3, 3, 0, 1, 0]]


def draw(*shape, dtype=torch.float64, device="cpu"):
    generator = torch.Generator().manual_seed(sum(shape))
    return (
        torch.randn(shape, dtype=dtype, generator=generator).to(device).requires_grad_()
    )


def make_pattern(device="cpu", dtype=torch.float64):
    return insum.sparse((COORDS, torch.ones(8, dtype=dtype, device=device), (4, 4)))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("text", "dtype"),
    [
        *(
            (text, torch.float64)
            for text in [
                "C[j,i] = A[i,j] * x[j]",
                "C[i,j] = A[i,j] - 2 * A[j,i] * x[i]",
                "C[i,j] = A[i,k] * A[k,j] * x[j]",
                "y[i] = A[i,k] * A[k,j] * x[j]",
                "t = A[i,j] * A[j,k] * A[i,k] * x[0]",
                "y[i] = A[i,i] * x[i]",
                "y[i] = A[i,0] * x[i] + A[2,i]",
                "y[i] = x[i] * A[i,k+1] * w[k]",
                "y[i] max= A[i,k] * A[k,j] * x[j]",
                "C[b,i,j] = A[i,j] * x[b]",
                "C[i,j] = exp(A[i,j] * A[j,i]) * x[i]",
            ]
        ),
        ("y[i] = A[i,k] * x[k] * x[i]", torch.complex128),
        ("C[i,j] = A[i,k] * A[k,j] * x[j]", torch.complex128),
    ],
    ids=str,
)
def test_sparse_algebra_has_two_derivatives(text, dtype, device):
    f, pattern = insum.compile(text), make_pattern(device)
    rest = {"w": draw(3, device=device).detach()} if "w" in f.tensors else {}

    def run(values, x):
        result = f(A=pattern.with_values(values), x=x, **rest)
        return result.values if isinstance(result, insum.SparseTensor) else result

    leaves = [draw(length, dtype=dtype, device=device) for length in (8, 4)]
    options = {"fast_mode": True, "nondet_tol": 1e-10}
    assert torch.autograd.gradcheck(run, leaves, **options)
    assert torch.autograd.gradgradcheck(run, leaves, **options)


def test_complex_gradients_follow_pytorchs_convention():
    z, x = draw(3, 4, dtype=torch.complex64), draw(4, dtype=torch.float32)
    found, expected = (
        torch.autograd.grad(y.abs().sum(), [z, x])
        for y in (
            insum.einsum("y[i] = z[i,k] * z[i,k] * x[k]", z=z, x=x),
            (z * z * x).sum(1),
        )
    )
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("device", DEVICES)
def test_several_outputs_given_sparse_or_unused(device):
    A, Q, K = (
        make_pattern(device),
        draw(4, 2, device=device),
        draw(4, 2, device=device) * 2,
    )
    f = insum.compile(LAYER.replace("O[i,c] =", "O[i,c] +="), outputs=["P", "O"])

    def run(Q, K, start):
        P, O = f(A=A, Q=Q, K=K, O=start.clone())
        return P.values, O

    assert torch.autograd.gradcheck(
        run, [Q, K, draw(4, 2, device=device)], nondet_tol=1e-10
    )


def step(layer, Q, K):
    result = layer(Q, K)
    return result.detach(), *torch.autograd.grad(result.square().sum(), [Q, K])


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("text", [LAYER, "O[i,c] max= A[i,j] * tanh(K[j,c] + Q[i,c])"])
def test_gradients_do_not_depend_on_how_a_layer_is_run(text, device):
    A, f = make_pattern(device), insum.compile(text)
    Q, K = draw(4, 3, device=device), draw(4, 3, device=device).flip(0)

    def layer(Q, K):
        return f(A=A, Q=Q, K=K).relu()

    expected = step(layer, Q, K)
    for other in [
        lambda Q, K: f(A=A, Q=Q, K=K).relu_(),
        lambda Q, K: f(A=A, Q=Q, K=K, O=torch.full_like(Q, -9)).relu(),
        lambda Q, K: torch.utils.checkpoint.checkpoint(
            layer, Q, K, use_reentrant=False
        ),
        torch.compile(layer, fullgraph=True, backend="aot_eager"),
    ]:
        torch.testing.assert_close(step(other, Q, K), expected)


def test_a_retained_graph_keeps_its_sums_and_notices_a_changed_input():
    Q, K = draw(4, 3), draw(4, 3) + 1
    loss = insum.einsum(LAYER, A=make_pattern(), Q=Q, K=K).sum()
    first, second = (torch.autograd.grad(loss, Q, retain_graph=True) for _ in "12")
    torch.testing.assert_close(first, second, rtol=0, atol=0)
    K.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_compiled_function_takes_several_outputs():
    f = insum.compile(
        "m[i] max= X[i,k]; n[i] = sum[k](where(X[i,k] > 0, 1, 0)); y[i] = exp(m[i])",
        outputs=["y", "n"],
    )
    X = draw(5, 3)
    for function in (
        f,
        torch.compile(lambda X: f(X=X), fullgraph=True, backend="aot_eager"),
    ):
        y, n = function(X=X)
        assert n.equal((X > 0).sum(1))
        found, expected = (
            torch.autograd.grad(each.sum(), X) for each in (y, X.amax(1).exp())
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("left", ["X[e,d]", "tanh(X[e,d])"])
def test_a_torch_size_is_a_shape(left):
    X, T = draw(3, 2), torch.tensor([0, 0, 2])
    insum.einsum(f"O[T[e],d] += {left}", O=X.shape, T=T, X=X).sum().backward()
    torch.testing.assert_close(X.grad, 1 - ("tanh" in left) * X.detach().tanh() ** 2)


def test_values_without_columns_give_gradients_of_zero(target):
    f = insum.compile(
        "O[i,d] = softmax[j](A[i,j] * Q[i,c] * K[j,c]) * V[j,d]", target=target
    )
    Q, V = draw(4, 3), draw(4, 0)
    for _ in range(50):
        # Memory that is used again then holds NaNs.
        np.full((4, 4), np.nan)
        result = f(A=make_pattern(), Q=Q, K=Q, V=V)
        assert not torch.autograd.grad(result.sum(), Q)[0].any()


def test_a_dense_temporary_that_is_only_sampled_is_never_whole():
    nodes = 10**6
    A = insum.sparse(([[0, 0], [1, nodes - 1]], torch.ones(2), (nodes, nodes)))
    text = """Z[i,j] = leaky_relu(u[i] + u[j], 0.2)
        P[i,j] = softmax[j](A[i,j] * Z[i,j]); y[i] = P[i,j] * x[j]"""
    u, x = torch.zeros(nodes, requires_grad=True), torch.zeros(nodes)
    x[1] = 20
    insum.einsum(text, A=A, u=u, x=x).sum().backward()
    torch.testing.assert_close(u.grad[[0, 1, -1]], torch.tensor([0.0, 1, -1]))


def test_a_masked_branch_passes_no_nan():
    x = torch.tensor([4.0, 0.0, -1.0], requires_grad=True)
    insum.einsum("y[i] = where(x[i] > 0, sqrt(x[i]), 0)", x=x).sum().backward()
    assert x.grad.tolist() == [0.25, 0, 0]


def test_numbers_and_other_libraries_may_be_inputs():
    x, scale = draw(3), draw()
    y = insum.einsum("y[i] = exp(x[i] * s) * w[i] * t", x=x, s=scale, w=np.ones(3), t=2)
    found, expected = (
        torch.autograd.grad(each.sum(), [x, scale])
        for each in (y, 2 * (x * scale).exp())
    )
    torch.testing.assert_close(found, expected)
