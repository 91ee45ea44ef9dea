"""GAT, GATv2 and a graph transformer over a fixed graph, each as one statement.

A score, its softmax and the weighted sum become one pass over the graph's entries.
"""

import torch
from torch.nn.functional import leaky_relu

import insum

gat = insum.compile(
    "O[i,h,d] = softmax[j](A[i,j] * leaky_relu(u[i,h] + v[j,h], 0.2)) * X[j,h,d]"
)
gatv2 = insum.compile(
    "O[i,h,d] = softmax[j](A[i,j] * a[h,c] * leaky_relu(L[i,h,c] + R[j,h,c], 0.2))"
    " * R[j,h,d]"
)
transformer = insum.compile("""
    S[i,j,h] = A[i,j] * Q[i,h,c] * K[j,h,c] / sqrt(8)
    P[i,j,h] = softmax[j](S[i,j,h])
    O[i,h,d] = P[i,j,h] * V[j,h,d]
""")


def attend(scores: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    """The dense formula, with scores for every pair of nodes and each head."""
    weights = scores.masked_fill(~mask[..., None], -torch.inf).softmax(1)
    return torch.einsum("ijh,jhd->ihd", weights, values)


torch.manual_seed(0)
nodes = 60
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    mask = (torch.rand(nodes, nodes) < 0.15).fill_diagonal_(True)
    A = insum.sparse(mask.to_sparse())
    X, Y, Z = (torch.randn(nodes, 4, 8, requires_grad=True) for _ in range(3))
    a = torch.randn(4, 8, requires_grad=True)
    u, v = (X * a).sum(-1), (Y * a).sum(-1)
    layers = [
        (gat(A=A, u=u, v=v, X=Z), attend(leaky_relu(u[:, None] + v, 0.2), Z)),
        (
            gatv2(A=A, a=a, L=X, R=Y),
            attend((a * leaky_relu(X[:, None] + Y, 0.2)).sum(-1), Y),
        ),
        (
            transformer(A=A, Q=X, K=Y, V=Z),
            attend(torch.einsum("ihc,jhc->ijh", X, Y) / 8**0.5, Z),
        ),
    ]
    for pair in layers:
        results = [
            (
                y,
                *torch.autograd.grad(
                    y.square().sum(),
                    [X, Y, Z, a],
                    retain_graph=True,
                    materialize_grads=True,
                ),
            )
            for y in pair
        ]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
print("matches three dense formulas, with their gradients")
