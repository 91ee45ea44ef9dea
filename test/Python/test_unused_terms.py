"""What padding or an absent entry leaves unused reaches no result and no gradient."""

import re

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")
P = torch.tensor([0, -1, 1])
KEPT = P >= 0
A = torch.tensor([[1.0, 0, 2], [3, 0, 0]], dtype=torch.float64)


def scatter(rows):
    return rows.new_zeros(2, rows.shape[1]).index_add(0, P[KEPT], rows)


# Z has an unused row, which the oracles are not given.
CASES = {
    "O[P[e],m] += tanh(Z[e,c] * W[c,m])": lambda Z, W: scatter((Z @ W).tanh()),
    "O[P[e],n] += sqrt(Z[e,c] * W[c,m]) * W[m,n]": lambda Z, W: scatter(
        (Z @ W).sqrt() @ W
    ),
    "O[P[i],d] += softmax[j](Z[i,c] * W[j,c]) * W[j,d]": lambda Z, W: scatter(
        (Z @ W.T).softmax(1) @ W
    ),
    "O[i,d] = log(W[i,c] * Z[j,c]) * W[P[j],d]": lambda Z, W: (W @ Z.T).log() @ W,
    "O[i,d] = exp(W[i,c] * Z[j,c]) * W[P[j],d]": lambda Z, W: (W @ Z.T).exp() @ W,
    "O[i,d] = A[i,j] * sqrt(Z[j,d]) * W[i,d]": lambda Z, W: A[:, KEPT] @ Z.sqrt() * W,
    "O[i,d] = A[i,j] * W[i,d] * log(Z[j,0] * W[0,0])": lambda Z, W: (
        A[:, KEPT] @ (Z[:, :1] * W[0, 0]).log() * W
    ),
}


def bind(text, **tensors):
    return {x: each for x, each in tensors.items() if re.search(rf"\b{x}\[", text)}


def differentiate(result, leaves):
    first = torch.autograd.grad(result.square().sum(), leaves, create_graph=True)
    second = torch.autograd.grad(first[1].sum(), leaves[1])
    return result, *first, *second


@pytest.mark.parametrize("fill", [0, 1e4, torch.nan])
@pytest.mark.parametrize("text", CASES)
def test_an_unused_row(target, text, fill):
    used, W = (torch.rand(2, 2, dtype=A.dtype).requires_grad_() for _ in range(2))
    Z = W.new_full((3, 2), fill).index_put((KEPT,), used.detach()).requires_grad_()
    given = bind(text, Z=Z, W=W, P=P, A=insum.sparse(A.to_sparse_csr()), O=(2, 2))
    f = insum.compile(text, target=target, padding=-1)
    gradients = torch.autograd.grad(f(**given).square().sum(), (Z, W))
    result, *wanted, second = differentiate(CASES[text](used, W), (used, W))
    wanted[0] = torch.zeros_like(Z).index_put((KEPT,), wanted[0])
    torch.testing.assert_close([f(**given), *gradients], [result, *wanted])
    if fill == 1e4:
        torch.testing.assert_close(differentiate(f(**given), (Z, W))[-1], second)


def test_a_gradient_of_0_still_has_a_derivative(target):
    x = torch.tensor([1.0, 2, 4], dtype=A.dtype, requires_grad=True)
    f = insum.compile("y[i] = A[i,j] * sqrt(x[j])", target=target)
    y, seed = f(A=insum.sparse(A.to_sparse_csr()), x=x), x.new_zeros(2)
    (first,) = torch.autograd.grad(y, x, seed.requires_grad_(), create_graph=True)
    (found,) = torch.autograd.grad(first.sum(), seed)
    torch.testing.assert_close(found, A @ (0.5 * x.rsqrt()))


def test_a_softmax_that_is_written_out(target):
    text = """
        L[i] = logsumexp[j](Q[i,c] * K[P[j],c])
        O[i,d] = exp(Q[i,c] * K[P[j],c] - L[i]) * K[P[j],d]
    """
    Q = torch.full((2, 2), -40.0, dtype=A.dtype, requires_grad=True)
    K = (10 + torch.rand(2, 2, dtype=A.dtype) / 40).requires_grad_()
    found = insum.compile(text, target=target, padding=-1)(Q=Q, K=K, P=P)
    both = found, (Q @ K.T).softmax(1) @ K
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), (Q, K)) for x in both))


def test_a_normalised_product_trains(target):
    X, dense = torch.rand(3, 2, dtype=A.dtype, requires_grad=True), A + torch.eye(2, 3)
    f = insum.compile("y[i,d] = A[i,j] * X[j,d] / sum[k](A[k,j])", target=target)
    f(A=insum.sparse(dense.to_sparse_csr()), X=X).sum().backward()
    torch.testing.assert_close(X.grad, torch.ones_like(X))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("O[d] = softmax[j](x[P[j]] + x[P[j]] + x[N[j]]) * V[j,d]", [3]),
        ("O[d] = softmax[j](x[N[j]] + x[U[j]]) * V[j,d]", [0]),
        ("O = logsumexp[j](x[P[j]] + x[N[j]])", -1000 + np.log(2)),
        ("O[d] = softmax[j](x[N[j]] + x[P[j]]) * V[N[j],d] * g[d]", [0]),
        ("O[i,j] = softmax[j](A[i,j] * (B[i,j] * x[P[j]] + x[N[j]]))", [[0, 0, 1]]),
    ],
)
def test_a_score_whose_summands_are_padded_apart(target, text, expected):
    given = bind(
        text,
        x=np.full(2, -1000.0),
        P=P.numpy(),
        N=np.full(3, -1),
        U=np.full(3, -1),
        V=np.array([[1.0], [100], [5]]),
        g=np.array([np.inf]),
        A=insum.sparse(([[0, 0, 0], [0, 1, 2]], np.ones(3), (1, 3))),
        B=insum.sparse(([[0], [2]], np.ones(1), (1, 3))),
    )
    f = insum.compile(text, target=target, padding=-1, result="dense")
    np.testing.assert_allclose(f(**given), expected)
