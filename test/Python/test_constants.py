"""Operands that are known when compiling, and promises about index tensors."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

TABLE = "Z[b,I[p]] += V[p] * X[b,J[p]]"
X = np.arange(12, dtype=np.float32).reshape(4, 3)


def make_table():
    return {
        "I": np.array([1, 0, 1], np.int32),
        "J": np.array([0, 2, 1]),
        "V": np.array([2, 3, -1], np.float32),
    }


def expect(table, X):
    matrix = np.zeros((3, 2), np.float32)
    np.add.at(matrix, (table["J"], table["I"]), table["V"])
    return X @ matrix


def test_calls_leave_constants_out(target):
    table = make_table()
    f = insum.compile(TABLE, target=target, constants=table)
    expected = expect(table, X)
    table["V"][:] = 0
    assert f.tensors == ("Z", "X")
    assert_array_equal(f(Z=(4, 2), X=X), expected)
    assert_array_equal(f.reference(Z=(4, 2), X=X).values, expected)
    assert_array_equal(pickle.loads(pickle.dumps(f))(Z=(4, 2), X=X), expected)


def test_other_values_get_other_code(target):
    for value in (5, 7):
        table = make_table()
        table["V"][1] = value
        f = insum.compile(TABLE, target=target, constants=table)
        assert_array_equal(f(Z=(4, 2), X=X), expect(table, X))


def test_the_imported_function_has_shapes_and_values():
    code = insum.compile(TABLE, constants=make_table()).emit("insum", Z=(4, 2), X=X)
    assert "dense<[1, 0, 1]> : tensor<3xi32>" in code
    assert "tensor<?x3xf32>" in code


def test_a_constant_can_give_the_output_its_shape(target):
    W = X[::-1, ::2]
    f = insum.compile(
        "y[i] = a * W[i,k] * x[k]", target=target, constants={"W": W, "a": 2}
    )
    assert_array_equal(f(x=X[0, 1:]), 2 * W @ X[0, 1:])


@pytest.mark.parametrize("value", [3, -1])
def test_constant_indices_are_checked(target, value):
    table = make_table()
    table["J"][1] = value
    f = insum.compile(TABLE, target=target, constants=table)
    with pytest.raises(insum.Error, match=r"out of range: J\[1\]"):
        f(Z=(4, 2), X=X)


def test_constants_may_have_padding(target):
    table = make_table()
    table["J"][1] = -1
    f = insum.compile(TABLE, target=target, constants=table, padding=-1)
    assert_array_equal(f(Z=(4, 2), X=X), expect(table | {"V": [2, 0, -1]}, X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": {"Z": X}}, "'Z', which is not an input"),
        ({"constants": {"W": X}}, "'W', which is not an input"),
        (
            {"constants": {"V": np.ones(65537)}},
            "65537 elements, and the limit is 65536",
        ),
        ({"constants": {"V": insum.sparse(([[0]], [1], (2,)))}}, "V must be dense"),
        ({"constants": [X]}, "constants must map names"),
        ({"unique": ["V"]}, "'V' is said to be unique, but it is not an index tensor"),
        ({"unique": "I"}, "unique must be a list"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(insum.Error, match=message):
        insum.compile(TABLE, **options)


def test_a_call_may_not_name_a_constant():
    f = insum.compile(TABLE, constants=make_table())
    with pytest.raises(insum.Error, match="V is constant"):
        f(Z=(4, 2), X=X, V=np.ones(3))


def test_unique_is_a_fact_of_the_named_tensors_alone(target):
    f = insum.compile("Y[R[p],n] += X[S[p],n]", target=target, unique=["R"], padding=-1)
    tensors = {"R": np.array([2, -1, 0, -1]), "S": np.array([1, 0, 1, 3]), "X": X}
    assert f.emit("insum", Y=(3, 3), **tensors).count("unique = true") == 1
    assert_array_equal(f(Y=(3, 3), **tensors), [X[1], 0 * X[1], X[1]])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("combiner", ["+=", "mean=", "max="])
def test_gradients_and_torch_compile(device, combiner):
    torch = pytest.importorskip("torch")
    table = {
        name: torch.tensor(each, device=device) for name, each in make_table().items()
    }
    text = TABLE.replace("+=", combiner)
    f, plain = insum.compile(text, constants=table), insum.compile(text)
    x = torch.randn(4, 3, dtype=torch.float64, device=device, requires_grad=True)
    expected = plain(Z=(4, 2), X=x, **table)
    (gradient,) = torch.autograd.grad(expected.square().sum(), x)

    def layer(x):
        return f(Z=(4, 2), X=x)

    for function in layer, torch.compile(layer, backend="aot_eager", fullgraph=True):
        result = function(x)
        torch.testing.assert_close(result, expected)
        torch.testing.assert_close(
            torch.autograd.grad(result.square().sum(), x)[0], gradient
        )
    with pytest.raises(insum.Error, match="V requires a gradient"):
        insum.compile(text, constants={"V": x})


def test_the_statement_of_a_gradient_keeps_its_constants():
    pytest.importorskip("torch")
    from insum import _recipes as recipes

    f = insum.compile(TABLE, constants=make_table())
    gradient = recipes.build(recipes.differentiate(f._recipe, ("X",))[0])
    assert set(gradient.constants.contents) == {"I", "J", "V"}
