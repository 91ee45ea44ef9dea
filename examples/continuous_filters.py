"""A continuous-filter convolution, as in SchNet, with the forces that it gives.

The whole energy is one program. Forces are its gradient, so a loss on them takes
second derivatives.
"""

from collections.abc import Callable
from typing import Any

import torch

import insum

energy = insum.compile("""
    r[e] = sqrt(sum[a]((X[T[e],a] - X[S[e],a]) ** 2))
    filter[e,n] = tanh(exp(-(r[e] - centre[g]) ** 2) * W[g,n]) * (cos(r[e] * 1.25) + 1)
    M[T[e],n] += filter[e,n] * H[S[e],n]
    E = silu(M[i,n]) * H[i,n]
""")


def formula(**t: torch.Tensor) -> torch.Tensor:
    X, H, S, T = (t[name] for name in "XHST")
    r = (X[T] - X[S]).norm(dim=1, keepdim=True)
    filters = ((-((r - t["centre"]) ** 2)).exp() @ t["W"]).tanh() * (
        (r * 1.25).cos() + 1
    )
    M = torch.zeros_like(H).index_add(0, T, filters * H[S])
    return (torch.nn.functional.silu(M) * H).sum()


def train(function: Callable[..., Any]) -> list[torch.Tensor]:
    """The energy, the forces, and the weights' gradients of a loss on those."""
    E = function(X=X, H=H, W=W, centre=centres, S=S, T=T)
    forces = -torch.autograd.grad(E, X, create_graph=True)[0]
    return [E, forces, *torch.autograd.grad(forces.square().sum(), [W, H])]


torch.manual_seed(0)
with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
    X, H, W = (
        torch.randn(shape, dtype=torch.float64, requires_grad=True)
        for shape in [(30, 3), (30, 16), (10, 16)]
    )
    centres = torch.linspace(0, 2.5, 10, dtype=torch.float64)
    T, S = (torch.cdist(X, X).fill_diagonal_(9) < 2.5).nonzero().T
    torch.testing.assert_close(train(energy), train(formula))
print("matches the formula's energy and forces, and the gradients of a loss on them")
