"""An equivariant tensor product, whose Clebsch-Gordan tables become straight-line code.

Features hold the 2l + 1 components of each degree l in turn, so component m of
degree l is at l² + m.
"""

import functools
import itertools

import numpy as np
from scipy.linalg import block_diag
from scipy.spatial.transform import Rotation
from scipy.special import sph_harm_y

import insum

PER_SAMPLE = "Z[b,I[p],w] = V[p] * X[b,J[p],u] * Y[b,K[p]] * W[b,L[p],u,w]"
SHARED = "Z[b,I[p],w] = V[p] * X[b,J[p],u] * Y[b,K[p]] * W[L[p],u,w]"
ON_EDGES = "Z[To[e],I[p],u] += V[p] * X[From[e],J[p],u] * Y[e,K[p]] * W[e,L[p],u]"


def harmonics(degree: int, points: np.ndarray) -> np.ndarray:
    """The real spherical harmonics of one degree, a column for each point."""
    x, y, z = points.T
    order = np.arange(-degree, degree + 1)[:, None]
    values = sph_harm_y(
        degree, abs(order), np.arctan2(np.hypot(x, y), z), np.arctan2(y, x)
    )
    return np.where(order < 0, values.imag, values.real) * np.where(order, 2**0.5, 1)


def represent(degree: int, rotation: Rotation) -> np.ndarray:
    """The matrix by which a rotation acts on the components of one degree."""
    points = np.random.default_rng(0).normal(size=(64, 3))
    before = harmonics(degree, points)
    return harmonics(degree, rotation.apply(points)) @ np.linalg.pinv(before)


def clebsch_gordan(degrees: tuple[int, ...]) -> np.ndarray:
    """The one tensor of unit norm that every rotation leaves as it is."""
    moved = []
    for rotation in Rotation.random(2, rng=1):
        matrix = functools.reduce(
            np.kron, [represent(each, rotation) for each in degrees]
        )
        moved.append(matrix - np.eye(len(matrix)))
    fixed = np.linalg.svd(np.vstack(moved), full_matrices=False).Vh[-1]
    return fixed.reshape([2 * each + 1 for each in degrees])


def make_tables(highest: int) -> dict[str, np.ndarray]:
    """For each coefficient: its components of Z, X and Y, its path and its value."""
    paths = [
        (c, a, b)
        for a, b, c in itertools.product(range(highest + 1), repeat=3)
        if abs(a - b) <= c <= a + b and (a + b + c) % 2 == 0
    ]
    places, values = [], []
    for path, degrees in enumerate(paths):
        dense = clebsch_gordan(degrees)
        for place in np.argwhere(abs(dense) > 1e-9):
            places.append([*(place + np.square(degrees)), path])
            values.append(dense[tuple(place)])
    return dict(zip("IJKLV", [*np.transpose(places), np.array(values)], strict=True))


def main() -> None:
    tables, rng = make_tables(2), np.random.default_rng(0)
    X, Y = rng.normal(size=(20, 9, 16)), rng.normal(size=(20, 9))
    To, From = rng.integers(0, 20, (2, 20))
    D = block_diag(*(represent(degree, Rotation.random(rng=2)) for degree in range(3)))
    for statement, others in [
        (PER_SAMPLE, {"W": rng.normal(size=(20, 11, 16, 16))}),
        (SHARED, {"W": rng.normal(size=(11, 16, 16))}),
        (ON_EDGES, {"W": rng.normal(size=(20, 11, 16)), "To": To, "From": From}),
    ]:
        product = insum.compile(statement, constants=tables)
        Z = product(Z=X.shape, X=X, Y=Y, **others)
        rotated = product(Z=X.shape, X=D @ X, Y=Y @ D.T, **others)
        assert Z.any()
        np.testing.assert_allclose(rotated, D @ Z, atol=1e-9)
    print("matches itself under a random rotation")


if __name__ == "__main__":
    main()
