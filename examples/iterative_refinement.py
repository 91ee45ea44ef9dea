"""Solves A x = b to f64 accuracy, with almost all products on an f32 copy of A."""

from collections.abc import Callable

import scipy.sparse as sp
import torch

import insum

Product = Callable[[torch.Tensor], torch.Tensor]
# The f32 values meet an f64 vector, so the sums are in f64.
multiply = insum.compile("y[i] = A[i,k] * x[k]")


def conjugate_gradients(
    product: Product, b: torch.Tensor, diagonal: torch.Tensor, reduction: float
) -> torch.Tensor:
    """Reduces the residual by `reduction`, preconditioned by the diagonal."""
    x, r = torch.zeros_like(b), b.clone()
    p = r / diagonal
    rho, goal = r @ p, reduction * b.norm()
    while r.norm() > goal:
        # Looking at the residual waits for the GPU, so it is seldom done.
        for _ in range(8):
            q = product(p)
            step = rho / (p @ q)
            x, r = x.addcmul(step, p), r.addcmul(step, q, value=-1)
            z = r / diagonal
            rho, last = r @ z, rho
            p = z.addcmul(rho / last, p)
    return x


def refine(
    exact: insum.SparseTensor,
    rough: insum.SparseTensor,
    b: torch.Tensor,
    diagonal: torch.Tensor,
    reduction: float,
) -> torch.Tensor:
    """Corrects x by solving for its exact residual with the rough matrix."""
    x, r = torch.zeros_like(b), b
    while (left := float(reduction * b.norm() / r.norm())) < 1:
        x += conjugate_gradients(
            lambda p: multiply(A=rough, x=p), r, diagonal, max(left / 2, 1e-6)
        )
        r = b - multiply(A=exact, x=x)
    return x


def main() -> None:
    line = sp.diags_array([-0.9, 2.1, -0.9], offsets=[-1, 0, 1], shape=(40, 40))
    matrix = sp.kronsum(line, line)
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    exact = insum.sparse(matrix).to(device)
    rough = exact.with_values(exact.values.float())
    b = torch.rand(1600, dtype=torch.float64, device=device)
    x = refine(exact, rough, b, torch.tensor(matrix.diagonal(), device=device), 1e-13)
    torch.testing.assert_close(
        matrix @ x.cpu().numpy(), b.cpu().numpy(), rtol=0, atol=1e-11
    )
    print("matches b to f64 accuracy")


if __name__ == "__main__":
    main()
