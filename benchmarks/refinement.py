"""Iterative refinement on an f32 copy of a matrix, beside conjugate gradients in f64."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gpu
import inputs
import numpy as np
import scipy.io
import scipy.sparse as sp
import torch
from common import Result

import insum

EXAMPLE = runpy.run_path(
    str(Path(__file__).parents[1] / "examples" / "iterative_refinement.py")
)
REDUCTION = 1e-12


def measure(name: str, matrix: Any) -> Result:
    exact = insum.sparse(matrix).to(torch.device("cuda"))
    rough = exact.with_values(exact.values.float())
    diagonal = torch.tensor(matrix.diagonal(), device="cuda")

    def product(x: torch.Tensor) -> Any:
        return EXAMPLE["multiply"](A=exact, x=x)

    b = product(torch.rand_like(diagonal))
    times = []
    for solve in (
        partial(EXAMPLE["refine"], exact, rough, b, diagonal, REDUCTION),
        partial(EXAMPLE["conjugate_gradients"], product, b, diagonal, REDUCTION),
    ):
        if not (b - product(solve())).norm() <= 2 * REDUCTION * b.norm():
            raise ArithmeticError("the result is wrong, so it was not timed")
        times.append(gpu.step_microseconds(solve, 1) / 1e3)
    return Result(name, "ms", times[0], times[1])


def solves(data: Path | None) -> Iterator[Result]:
    torch.manual_seed(0)
    for path in data.glob("matrices/bcsstk16.mtx*") if data else ():
        yield measure("bcsstk16", scipy.io.mmread(path))
    # The stencil's Laplacian, scaled so that f32 cannot hold it exactly.
    stencil = inputs.stencil(80).astype(np.float64)
    yield measure("stencil-80", (27 * sp.eye_array(stencil.shape[0]) - stencil) / 3)
