"""Constant operands that unroll into straight-line code."""

import re

import numpy as np
import pytest

import insum

rng = np.random.default_rng(0)
# The third cell has only padding, and the last is never addressed.
TABLES = {
    "I": np.array([[0, 1, 1], [0, 2, -1], [3, 3, 3]]),
    "J": np.array([[2, 0, 2], [1, -1, 1], [0, 0, 1]], np.int32),
    "K": np.array([[0, 1, 1], [0, 0, 0], [1, 1, 0]]),
    "L": np.array([1, 0, 1]),
    "V": np.array([[2, -1, 3], [0, 1, 1], [1, 2, -2]], np.float32),
}
TERM = "V[p,q] * X[b,J[p,q],u] * Y[b,K[p,q]]"
EDGE = "V[p,q] * X[From[b],J[p,q],u] * Y[b,K[p,q]]"
STATEMENTS = {
    "per sample": (f"Z[b,I[p,q],w] += {TERM} * W[b,L[p],u,w]", "b2uw"),
    "shared": (f"Z[b,I[p,q],w] = 2 * {TERM} * W[L[p],u,w]", "2uw"),
    "transposed": (f"Z[b,I[p,q],w] = W[b,L[p],w,u] * {TERM}", "b2wu"),
    "edges": (f"Z[To[b],I[p,q],w] += {EDGE} * W[b,L[p],u,w]", "b2uw"),
    "edges by channel": (f"Z[To[b],I[p,q],u] = {EDGE} * W[b,L[p],u]", "b2u"),
    "mean": (f"Z[To[b],I[p,q],u] mean= {EDGE} * W[b,L[p],u]", "b2u"),
}


def draw(*shape, dtype=np.float32):
    return rng.integers(-3, 4, shape).astype(dtype)


def make_operands(f, weights, width, dtype):
    sizes = {"b": 9, "2": 2, "u": width, "w": width}
    operands = {
        "Z": draw(9, 5, width, dtype=dtype),
        "X": draw(9, 3, width, dtype=dtype),
        "Y": draw(9, 2, dtype=dtype),
        "W": draw(*map(sizes.get, weights), dtype=dtype),
        "To": np.sort(rng.integers(-1, 9, 9)),
        "From": rng.integers(-1, 9, 9),
    }
    return {name: each for name, each in operands.items() if name in f.tensors}


@pytest.mark.parametrize(("width", "dtype"), [(16, "f4"), (13, "f8"), (8, "f2")])
@pytest.mark.parametrize("name", STATEMENTS)
def test_unrolled_products(target, name, width, dtype):
    statement, weights = STATEMENTS[name]
    f = insum.compile(statement, constants=TABLES, padding=-1, target=target)
    operands = make_operands(f, weights, width, dtype)
    assert "unroll = [" in f.explain(**operands)
    expected, tolerances = f.reference(**operands)
    assert (abs(f(**operands) - expected) <= tolerances).all()


def test_a_table_stays_unrolled_in_a_scatter_over_many_edges():
    table = np.arange(64) % 8
    f = insum.compile(
        "Z[T[e],I[p],w] += X[e,J[p],w]",
        constants={"I": table, "J": table},
        arch="sm_90a",
    )
    X = np.broadcast_to(np.float32(1), (500_000, 8, 32))
    text = f.explain(Z=(50_000, 8, 32), T=np.zeros(500_000, np.int32), X=X)
    assert ("unroll" in text, "f64" in text) == (True, False)


def test_a_constant_zero_is_a_value(target):
    constants = {"V": np.array([0.0, 2.0]), "J": np.array([0, 1])}
    f = insum.compile("z[b] = V[p] * X[b,J[p]]", constants=constants, target=target)
    np.testing.assert_array_equal(f(X=np.array([[np.inf, 1], [3, 1]])), [np.nan, 2])


def test_an_infinity_does_not_reach_a_term_that_is_padding(target):
    f = insum.compile(
        "Z[b,I[p],u] = X[From[b],u] * Y[b,p]",
        constants={"I": np.array([1, 0])},
        padding=-1,
        target=target,
    )
    Z = f(
        Z=(2, 2, 4),
        X=np.ones((1, 4)),
        From=np.array([-1, 0]),
        Y=np.full((2, 2), np.inf),
    )
    np.testing.assert_array_equal(
        Z, np.stack([np.zeros((2, 4)), np.full((2, 4), np.inf)])
    )


def test_no_table_is_read_and_nothing_is_atomic():
    statement, weights = STATEMENTS["per sample"]
    f = insum.compile(statement, constants=TABLES, padding=-1, target="sim")
    operands = make_operands(f, weights, 16, "f4")
    assert "atomics: 0" in f.explain(**operands)
    assert not re.search(r"insum\.gather.*xi(32|64)>", f.emit("linalg", **operands))


def test_shared_weights_are_read_along_their_rows():
    f = insum.compile(
        STATEMENTS["shared"][0], constants=TABLES, padding=-1, target="sim"
    )
    X, Y, W = draw(500, 3, 16), draw(500, 2), draw(2, 16, 16)
    text = f.explain(Z=(500, 5, 16), X=X, Y=Y, W=W)
    indices, vector = re.findall(r"indices: (.*)\n.*vector = (\d).*unroll", text)[0]
    assert indices.split()[int(vector)] == "w"


@pytest.mark.parametrize("channels", [64, 35])
def test_a_large_table_shares_coefficients_between_transposed_weights(
    gpu_target, channels
):
    tables = {name: rng.permutation(48) % 16 for name in "IJKL"} | {"V": draw(48)}
    f = insum.compile(
        "Z[b,I[p],w] = V[p] * X[b,J[p],u] * Y[b,K[p]] * W[b,L[p],w,u]",
        constants=tables,
        target=gpu_target,
    )
    X, Y, W = draw(3, 16, 64), draw(3, 16), draw(3, 16, channels, 64)
    operands = {"Z": draw(3, 16, channels), "X": X, "Y": Y, "W": W}
    assert "tile = [1, 1, 2, 32]" in f.explain(**operands)
    expected = f.reference(**operands)[0]
    np.testing.assert_array_equal(f(**operands), expected)


def test_too_many_terms_stay_a_loop(target):
    J = rng.integers(0, 3, 5000)
    f = insum.compile("z[b] = X[b,J[p]] * X[b,J[p]]", constants={"J": J}, target=target)
    X = draw(4, 3)
    assert "unroll = " not in f.explain(X=X)
    assert target == "cpu" or "1 to 2048 terms" in f.explain(X=X)
    np.testing.assert_array_equal(f(X=X), (X[:, J] ** 2).sum(1))
