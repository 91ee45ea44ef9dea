"""JAX's and torch.func's transformations of a statement are those of its formula."""

import gc
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose

import insum

ROWS, COLUMNS = [2, 0, 2, 3, 3, 0], [1, 1, 0, 2, 0, 2]
PATTERN = insum.sparse(([ROWS, COLUMNS], np.ones(6, "f4"), (4, 3)))
PLACES = np.zeros((6, 4, 3))
PLACES[range(6), ROWS, COLUMNS] = 1


def spread(xp, v):
    return (v[:, None, None] * xp.asarray(PLACES.tolist(), dtype=v.dtype)).sum(0)


def attend(xp, v, X):
    weights = spread(xp, 1 + 0 * v) * xp.exp(spread(xp, v) * X[:, 0])
    totals = weights.sum(1)[:, None]
    return weights @ X / xp.where(totals == 0, 1, totals)


def scatter(xp, v, X):
    return spread(xp, v) @ xp.tanh(X)


def two(xp, v, X):
    P = spread(xp, v) @ X
    return P + (P * P).sum()


def run(text, **options):
    f = insum.compile(text, **options)
    return lambda v, X: f(A=PATTERN.with_values(v), X=X)


def run_two(v, X):
    f = insum.compile(
        "P[i,n] = A[i,k] * X[k,n]; s = P[i,n] * P[i,n]", outputs=["P", "s"]
    )
    P, s = f(A=PATTERN.with_values(v), X=X)
    return P + s


def run_edges(v, X):
    text = "O[T[e],n] += v[e] * tanh(X[S[e],n])"
    T, S = np.array(ROWS), np.array(COLUMNS)
    if hasattr(v, "is_cuda"):
        T, S = (v.new_tensor(each).long() for each in (ROWS, COLUMNS))
    return insum.einsum(text, O=(4, 2), T=T, S=S, v=v, X=X)


CASES = {
    "product": (run("C[i,n] = A[i,k] * X[k,n]"), lambda xp, v, X: spread(xp, v) @ X),
    "attention": (run("O[i,d] = softmax[j](A[i,j] * X[j,0]) * X[j,d]"), attend),
    "edges": (run_edges, scatter),
    "two outputs": (run_two, two),
    "maximum": (
        lambda v, X: insum.einsum("y[e] max= v[e] * X[k,n] * X[k,n]", v=v, X=X),
        lambda xp, v, X: xp.amax(v[:, None] * (X * X).reshape(-1), 1),
    ),
    "given output": (
        lambda v, X: insum.einsum("C[k,n] += v[e] * X[k,n]", C=X * X, v=v, X=X),
        lambda xp, v, X: X * X + v.sum() * X,
    ),
    "sampled": (
        lambda v, X: run("S[i,j] = A[i,j] * X[j,n] * X[j,n]")(v, X).values,
        lambda xp, v, X: v * (X * X).sum(1)[xp.asarray(COLUMNS)],
    ),
    "new pattern": (
        lambda v, X: (PATTERN.with_values(v).T @ PATTERN.with_values(v * v)) @ X,
        lambda xp, v, X: spread(xp, v).T @ spread(xp, v * v) @ X,
    ),
}
rng = np.random.default_rng(0)
V, X = rng.normal(size=(5, 6)), rng.normal(size=(5, 3, 2))


def list_transforms(lib):
    """Each takes a function, and batches of its two arguments."""

    def loss(f):
        return lambda v, X: (f(v, X) ** 2).sum()

    return {
        "grad": lambda f, v, X: lib.grad(loss(f), (0, 1))(v[0], X[0]),
        "vmap": lambda f, v, X: [lib.vmap(f)(v, X), lib.vmap(f, (None, 0))(v[0], X)],
        "vmap of grad": lambda f, v, X: lib.vmap(lib.grad(loss(f), (0, 1)))(v, X),
        "grad of vmap": lambda f, v, X: lib.grad(loss(lib.vmap(f)), (0, 1))(v, X),
        "jvp": lambda f, v, X: lib.jvp(f, (v[0], X[0]), (v[1], X[1])),
        "jacrev": lambda f, v, X: lib.jacrev(f, (0, 1))(v[0], X[0]),
        "hessian": lambda f, v, X: lib.hessian(loss(f), 1)(v[0], X[0])[None],
        "grad of grad": lambda f, v, X: lib.grad(loss(lib.grad(loss(f))), (0, 1))(
            v[0], X[0]
        ),
    }


TRANSFORMS = [*list_transforms(None)]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", CASES)
def test_torch_func(name, device):
    torch = pytest.importorskip("torch")
    ours, formula = CASES[name]
    with torch.device(device):
        batches = torch.tensor(V), torch.tensor(X)
        expected = {
            each: transform(lambda v, X: formula(torch, v, X), *batches)
            for each, transform in list_transforms(torch.func).items()
        }
    found = {
        each: transform(ours, *batches)
        for each, transform in list_transforms(torch.func).items()
    }
    torch.testing.assert_close(found, expected)


def test_forward_mode_autograd():
    torch = pytest.importorskip("torch")
    forward = torch.autograd.forward_ad
    v, B = torch.tensor(V), torch.tensor(X[0])
    with forward.dual_level():
        C = PATTERN.with_values(forward.make_dual(v[0], v[1])) @ B
        torch.testing.assert_close(
            forward.unpack_dual(C).tangent, spread(torch, v[1]) @ B
        )


@pytest.fixture(params=DEVICES)
def jax(request):
    jax = pytest.importorskip("jax")
    with jax.default_device(jax.devices(request.param)[0]), jax.enable_x64():
        yield jax


@pytest.mark.parametrize("name", CASES)
def test_jax(jax, name):
    ours, formula = CASES[name]
    batches = jax.numpy.asarray(V), jax.numpy.asarray(X)

    def apply_all(f, v, X):
        found = {name: each(f, v, X) for name, each in list_transforms(jax).items()}

        def scan(v):
            return jax.lax.scan(lambda total, x: (total + f(v, x).sum(), None), 0.0, X)[
                0
            ]

        return found | {"scan": jax.value_and_grad(scan)(v[0])}

    expected = jax.jit(apply_all, static_argnums=0)(
        lambda v, X: formula(jax.numpy, v, X), *batches
    )
    found = jax.jit(apply_all, static_argnums=0)(ours, *batches)
    jax.tree.map(lambda x, y: assert_allclose(x, y, atol=1e-11), found, expected)
    eager = list_transforms(jax)["grad"](ours, *batches)
    jax.tree.map(
        lambda x, y: assert_allclose(x, y, atol=1e-11), eager, expected["grad"]
    )


def test_jax_takes_complex_gradients_in_its_own_convention(jax):
    v, B = jax.numpy.asarray(V[0] + 1j * V[1]), jax.numpy.asarray(X[0] + 1j * X[1])
    found, expected = (
        jax.jit(jax.grad(lambda v, B, f=f: (f(v, B) ** 2).sum().imag, (0, 1)))(v, B)
        for f in (CASES["product"][0], lambda v, B: spread(jax.numpy, v) @ B)
    )
    jax.tree.map(assert_allclose, found, expected)


@pytest.mark.parametrize("traces_indices", [False, True])
@pytest.mark.parametrize(
    "text", ["y[i,n] = A[i,k] * X[k,n]", "y[i,n] min= A[i,k] + X[k,n]"]
)
def test_a_padded_bcoo_is_an_operand(jax, text, traces_indices):
    from jax.experimental.sparse import BCOO

    indices = jax.numpy.array([[4, 3], *zip(ROWS, COLUMNS, strict=True), [4, 3]])
    data, B = jax.numpy.array([np.nan, *V[0], 7]), jax.numpy.asarray(X[0])

    def loss(data, B, given):
        A = BCOO((data, given if traces_indices else indices), shape=(4, 3))
        return (insum.einsum(text, A=A, X=B) ** 2).sum()

    def plain(v, B):
        return (insum.einsum(text, A=PATTERN.with_values(v), X=B) ** 2).sum()

    total, (by_data, by_B) = jax.jit(jax.value_and_grad(loss, (0, 1)))(data, B, indices)
    expected, (by_v, by_X) = jax.value_and_grad(plain, (0, 1))(data[1:-1], B)
    assert_allclose([total, loss(data, B, indices)], expected)
    assert_allclose(by_data, [0, *by_v, 0])
    assert_allclose(by_B, by_X)


def test_batched_and_compressed_arrays_of_jax_are_operands(jax):
    from jax.experimental.sparse import BCOO, BCSR

    dense = jax.numpy.asarray(X * (X > 0))
    for A in BCOO.fromdense(dense, n_batch=1), BCSR.fromdense(dense, n_batch=1):
        add_up = lambda A: insum.einsum("bij->bj", A, result="dense")  # noqa: E731
        assert_allclose([add_up(A), jax.jit(add_up)(A)], [dense.sum(1)] * 2)


def test_a_sparse_tensor_is_a_pytree(jax):
    A, B = PATTERN.with_values(jax.numpy.asarray(V[0])), jax.numpy.asarray(X[0])
    gradient = jax.jit(jax.grad(lambda A: (A @ B).sum()))(A)
    assert isinstance(gradient, insum.SparseTensor)
    assert_allclose(gradient.values, X[0].sum(1)[COLUMNS])
    tripled = jax.lax.fori_loop(0, 2, lambda _, A: 3 * A, A)
    assert_allclose(tripled.values, 9 * V[0])


def test_a_computation_keeps_its_tensors_and_no_longer(jax):
    made = []

    def multiply(B):
        A = insum.sparse(([ROWS, COLUMNS], V[0], (4, 3)))
        made.append(weakref.ref(A))
        return A @ B

    B = jax.numpy.asarray(X[0])
    compiled = jax.jit(multiply).lower(B).compile()
    del multiply
    jax.clear_caches()
    gc.collect()
    assert_allclose(compiled(B), spread(np, V[0]) @ X[0])
    del compiled
    jax.clear_caches()
    gc.collect()
    assert made[0]() is None


def test_a_computation_may_be_dropped_before_it_runs(jax):
    B, x = jax.numpy.ones((1000, 1000)), jax.numpy.ones(1000)
    for _ in range(3):
        y = jax.jit(lambda B, x: insum.einsum("ij,j->i", B @ B, x))(B, x)
        assert_allclose(y, 1e6)


def test_jax_is_told_the_cause_of_a_fault(jax):
    x = jax.numpy.ones(3)
    with pytest.raises(insum.Error, match="extent"):
        jax.jit(lambda x: insum.einsum("s = x[i] * y[i]", x=x, y=x[1:]))(x)
    gather = jax.jit(lambda x, I: insum.einsum("y[p] = x[I[p]]", x=x, I=I))

    def gather_badly():
        gather(x, jax.numpy.array([0, 3])).block_until_ready()
        insum.synchronize()

    with pytest.raises((insum.Error, RuntimeError), match=r"I\[1\]"):
        gather_badly()
