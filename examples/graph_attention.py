"""Multi-head attention over a graph whose edges change at every step.

The edges sit in a buffer of fixed capacity, padded with -1, so nothing is planned or
compiled again. No tensor has a feature vector for each edge.
"""

import torch

import insum

attend = insum.compile(
    "O[T[e],h,d] += softmax[e by T[e]](Q[T[e],h,c] * K[S[e],h,c] / sqrt(8)) * V[S[e],h,d]",
    padding=-1,
)

torch.manual_seed(0)
nodes, capacity = 50, 600
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    Q, K, V = (torch.randn(nodes, 4, 8, requires_grad=True) for _ in range(3))
    for _ in range(3):
        mask = (torch.rand(nodes, nodes) < 0.15).fill_diagonal_(True)
        edges = torch.full((2, capacity), -1)
        edges[:, : int(mask.sum())] = mask.nonzero().T
        T, S = edges[:, torch.randperm(capacity)]

        found = attend(O=tuple(V.shape), Q=Q, K=K, V=V, S=S, T=T)
        by_head = (each.transpose(0, 1) for each in (Q, K, V))
        expected = torch.nn.functional.scaled_dot_product_attention(
            *by_head, mask
        ).transpose(0, 1)
        results = [
            (y, *torch.autograd.grad(y.square().sum(), [Q, K, V]))
            for y in (found, expected)
        ]
        torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
print("matches dense masked attention, with its gradients")
