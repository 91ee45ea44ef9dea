"""EdgeConv: each point takes the largest message from its nearest neighbours.

A linear layer on (x_i, x_j - x_i) is one on x_i plus one on x_j, so the matrices are
applied to the points, and no tensor has a feature vector for each edge.
"""

import torch

import insum

edge_convolution = insum.compile("""
    U[i,n] = X[i,c] * (own[c,n] - other[c,n]) + bias[n]
    V[j,n] = X[j,c] * other[c,n]
    Y[i,n] max= relu(U[i,n] + V[N[i,k],n])
""")

torch.manual_seed(0)
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    X = torch.randn(200, 3, dtype=torch.float64, requires_grad=True)
    linear = torch.nn.Linear(6, 32, dtype=torch.float64)
    neighbours = torch.cdist(X, X).topk(8, largest=False).indices

own, other = linear.weight.T.split(3)
found = edge_convolution(X=X, own=own, other=other, bias=linear.bias, N=neighbours)

centres = X[:, None].expand(-1, 8, -1)
expected = linear(torch.cat([centres, X[neighbours] - centres], -1)).relu().amax(1)
results = [
    (y, *torch.autograd.grad(y.square().sum(), [X, *linear.parameters()]))
    for y in (found, expected)
]
torch.testing.assert_close(*results)
print("matches the formula with a message for each edge, with its gradients")
