"""Products with a sum in common, as gradients have, compute it once."""

import pytest
from test_block_attention import explain_training

import insum

torch = pytest.importorskip("torch")

EXPERTS = ["s[g,r]", "X[T[g,r],d]", "W[E[g],d,f]"]


def draw(*shape, dtype=torch.float32):
    """Small integers, whose sums are exact in any order."""
    generator = torch.manual_seed(sum(shape))
    return torch.randint(-1, 2, shape, generator=generator).to(dtype)


def differentiate(function, leaves):
    leaves = {name: x.clone().requires_grad_() for name, x in leaves.items()}
    result = function(**leaves)
    return torch.autograd.grad(result, [*leaves.values()], draw(*result.shape))


@pytest.mark.parametrize(
    ("text", "equation"),
    [
        ("Y[i,f] = A[i] * B[i,d] * C[d,f]", "i,id,df->if"),
        ("Y[i,f] = A[i,d] * B[d] * C[d,f]", "id,d,df->if"),
        ("Y[i,f] = A[d,i] * B[i,d] * C[f,d]", "di,id,fd->if"),
        ("Y[i,r] = A[i,r,k] * B[i,f] * C[f,k]", "irk,if,fk->ir"),
        ("Y[i,r,k] = A[i,d] * B[r,d] * C[k,d]", "id,rd,kd->irk"),
    ],
)
def test_gradients_of_three_factors(target, text, equation):
    lengths = {"i": 70, "d": 48, "f": 130, "r": 20, "k": 24}
    axes = dict(zip("ABC", equation.split("->")[0].split(","), strict=True))
    leaves = {name: draw(*map(lengths.get, own)) for name, own in axes.items()}
    found = differentiate(insum.compile(text, target=target), leaves)
    expected = differentiate(lambda A, B, C: torch.einsum(equation, A, B, C), leaves)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("order", [1, -1])
def test_padded_experts(target, order):
    """What only padding uses is infinite."""
    T, E = torch.arange(4 * 32).reshape(4, 32) * 7 % 41 - 1, torch.tensor([1, -1, 0, 1])
    T[E < 0] = 40
    kept = (T >= 0) & (E >= 0)[:, None]
    leaves = {"s": draw(4, 32), "X": draw(41, 48), "W": draw(3, 48, 160)}

    def oracle(s, X, W):
        rows = (s * kept)[..., None] * X[T] @ W[E]
        return rows.new_zeros(41, 160).index_add(0, T[kept], rows[kept])

    expected = differentiate(oracle, leaves)
    leaves["s"][~kept] = leaves["X"][40] = leaves["W"][2] = torch.inf
    text = "Y[T[g,r],f] += " + " * ".join(EXPERTS[::order])
    f = insum.compile(text, target=target, padding=-1)
    found = differentiate(lambda **given: f(Y=(41, 160), T=T, E=E, **given), leaves)
    assert all(map(torch.equal, found, expected))


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("left", ["Y[T[g,r],f] +=", "Y[g,r,f] ="])
def test_the_gradients_of_gates_and_tokens_take_one_product(order, left):
    shapes = {"s": (64, 128), "X": (4096, 1024), "W": (8, 1024, 1024)}
    given = {name: torch.empty(x, dtype=torch.bfloat16) for name, x in shapes.items()}
    Y = given["X"].new_empty((4096, 1024) if "T" in left else (64, 128, 1024))
    given |= {"T": torch.randint(4096, (64, 128)), "E": torch.arange(64) // 8, "Y": Y}
    f = insum.compile(left + " * ".join(EXPERTS[::order]), padding=-1)
    _, backward = explain_training(f, given, ("s", "X"), Y)
    assert backward.count("tensor cores: wgmma") == 1
    assert "_copy" not in backward


@pytest.mark.parametrize("axes", ["i,f", "f,i"])
def test_two_statements_share_a_product(target, axes):
    text = f"a[i] = X[i,d] * W[d,f] * U[i,f]; B[{axes}] = X[i,d] * W[d,f] * s[i]"
    given = {"X": draw(70, 400), "W": draw(400, 48), "U": draw(70, 48), "s": draw(70)}
    f = insum.compile(text, outputs=["a", "B"], target=target)
    (a, B), product = f(**given), given["X"] @ given["W"]
    assert torch.equal(a, (product * given["U"]).sum(1))
    assert torch.equal(B if axes == "i,f" else B.T, product * given["s"][:, None])
    kernels = [x for x in f.explain(**given).split("\n") if x.startswith("kernel:")]
    assert sum("W[" in each for each in kernels) == 1


@pytest.mark.parametrize(
    "first",
    [
        "T[i,f] = X[i,d] * W[d,f] / 8; a[i,f] = tanh(T[i,f])",
        "a[i] = X[i,d] * W[d,f] * U[i,f]",
    ],
)
def test_no_cheaper_order_is_given_up(first):
    given = {"X": draw(1024, 64), "W": draw(64, 1024), "v": draw(1024)}
    given |= {"U": draw(1024, 1024)} if "U" in first else {}
    text = first + "; b[i] = X[i,d] * W[d,f] * v[f]"
    lines = insum.compile(text, outputs=["a", "b"]).explain(**given)
    assert "order: d is summed first" not in lines
