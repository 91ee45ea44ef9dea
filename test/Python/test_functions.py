"""Each function of the language, against PyTorch's."""

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")
F = torch.nn.functional

UNARY = {
    **{
        f"{name}(x[i])": getattr(torch, name)
        for name in ["abs", "sqrt", "rsqrt", "exp", "log", "sin", "cos", "tanh", "erf"]
    },
    "sigmoid(x[i])": torch.sigmoid,
    "relu(x[i])": torch.relu,
    "silu(x[i])": F.silu,
    "gelu(x[i])": F.gelu,
    "leaky_relu(x[i], 0.25)": lambda x: F.leaky_relu(x, 0.25),
    "x[i] ** 3": lambda x: x**3,
    "x[i] ** -1": lambda x: x**-1,
    "x[i] ** 1.5": lambda x: x**1.5,
    "2 ** x[i]": lambda x: 2**x,
    "where(x[i] >= 1, x[i], -inf)": lambda x: torch.where(x >= 1, x, -torch.inf),
}
BINARY = {
    "x[i] / z[i]": torch.div,
    "x[i] ** z[i]": torch.pow,
    "minimum(x[i], z[i])": torch.minimum,
    "maximum(x[i], z[i])": torch.maximum,
    **{
        f"where(x[i] {symbol} z[i], x[i], 7)": lambda x, z, test=test: torch.where(
            test(x, z), x, 7
        )
        for symbol, test in {"<": torch.lt, "==": torch.eq, "!=": torch.ne}.items()
    },
}
SPECIAL = [0, -0.0, 1, -1, 2, -2, 3, -3, 0.5, -0.5, np.inf, -np.inf, np.nan]
TYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16]


def draw(dtype, seed):
    """Every binade of the type, and many values near 0."""
    rng, largest = np.random.default_rng(seed), np.log(torch.finfo(dtype).max)
    wide = np.exp(rng.uniform(-largest, largest, 2000)) * rng.choice([-1, 1], 2000)
    near = rng.normal(size=3000) * rng.choice([1, 4, 40], 3000)
    return torch.tensor(np.concatenate([wide, near])).to(dtype)


def assert_accurate(found, exact, slack=0):
    """Within four units in the last place, and with the same NaNs and Infs."""
    limits, rounded = torch.finfo(found.dtype), exact.to(found.dtype)
    allowed = 4 * limits.eps * (exact.abs() + slack) + limits.smallest_normal
    same = (found == rounded) | (found.isnan() & rounded.isnan())
    wrong = ~same & ~((found - exact).abs() <= allowed.nan_to_num(0, 0))
    assert not wrong.any(), (wrong.nonzero()[:3], found[wrong][:3], exact[wrong][:3])


@pytest.mark.parametrize("dtype", TYPES[:3], ids=str)
def test_functions_of_one_value(target, dtype):
    x = torch.cat([torch.tensor(SPECIAL, dtype=dtype), draw(dtype, 0)])
    names = [f"y{n}" for n in range(len(UNARY))]
    text = "\n".join(f"{y}[i] = {call}" for y, call in zip(names, UNARY, strict=True))
    results = insum.compile(text, outputs=names, target=target)(x=x)
    for (call, function), found in zip(UNARY.items(), results, strict=True):
        assert found.dtype == dtype
        # PyTorch's own gelu cancels in its negative tail.
        slack = x.double().abs() * call.startswith("gelu")
        exact = function(x.double())
        if call.startswith(("gelu", "silu")):
            exact[x == np.inf] = np.inf
        assert_accurate(found, exact, slack.nan_to_num(0, 0))


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_functions_of_two_values(target, dtype):
    x, z = torch.cartesian_prod(*[torch.tensor(SPECIAL, dtype=dtype)] * 2).T
    x, z = torch.cat([x, draw(dtype, 1)]), torch.cat([z, draw(dtype, 2) / 4])
    for call, function in BINARY.items():
        found = insum.compile(f"y[i] = {call}", target=target)(x=x, z=z)
        assert_accurate(found, function(x.double(), z.double()))


@pytest.mark.parametrize("call", [*UNARY, *BINARY])
def test_two_derivatives_at_kinks_too(call):
    points = torch.tensor([0, 1, -1, 0.3, 2.5, -2.5, 30, -30], dtype=torch.float64)
    x, z = (
        each.clone().requires_grad_() for each in torch.cartesian_prod(points, points).T
    )
    leaves = {"x": x} if call in UNARY else {"x": x, "z": z}

    def derive(y):
        first = torch.autograd.grad(
            y.sum(), x, create_graph=True, materialize_grads=True
        )[0]
        if not first.requires_grad:
            return first, torch.zeros_like(x)
        return first, *torch.autograd.grad(first.sum(), x, materialize_grads=True)

    found = derive(insum.einsum(f"y[i] = {call}", **leaves))
    expected = derive((UNARY | BINARY)[call](*leaves.values()))
    torch.testing.assert_close(found[0], expected[0], equal_nan=True)
    finite = expected[1].isfinite() & expected[0].isfinite()
    torch.testing.assert_close(found[1][finite], expected[1][finite])


def test_integers_stay_exact_until_a_function_gives_floats(target):
    def run(right):
        y = insum.compile(f"y[i] = {right}", target=target)(x=np.array([-3, 2**53 + 1]))
        return y.dtype, y.tolist()

    assert run("abs(x[i])") == (np.int64, [3, 2**53 + 1])
    assert run("maximum(x[i], 0) + relu(-x[i])") == (np.int64, [3, 2**53 + 1])
    assert run("where(x[i] > 9007199254740992, 1, 0)") == (np.int64, [0, 1])
    assert run("minimum(x[i], 2) ** 3") == (np.int64, [-27, 8])
    assert run("x[i] / 2") == (np.float32, [-1.5, 2**52])


def test_a_tensor_may_have_the_name_of_a_function():
    exp, top = np.array([0.0, 1.0]), np.array([4.0, 2.0])
    y = insum.einsum("y[i] = exp(exp[i]) * max[i](max[i])", exp=exp, max=top)
    np.testing.assert_allclose(y, 4 * np.exp(exp))
