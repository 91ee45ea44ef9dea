"""What JAX exports gives JAX's own result, also for indices out of range."""

import re
import subprocess
import sys

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy
segment_sum, segment_max = jax.ops.segment_sum, jax.ops.segment_max

NODES, EDGES, WIDTH = 24, 150, 16


def attention(x, S, T, w, W):
    q, k, v = (jnp.tanh(x * scale).reshape(NODES, 2, -1) for scale in (1, 2, 3))
    scores = (q[T] * k[S]).sum(-1) / 3
    weights = jnp.exp(scores - segment_max(scores, T, NODES)[T])
    weights /= segment_sum(weights, T, NODES)[T]
    return segment_sum(weights[..., None] * v[S], T, NODES)


def gat(x, S, T, w, W):
    scores = jax.nn.leaky_relu(x[S, 0] + x[T, 1], 0.2)
    top = jax.lax.stop_gradient(segment_max(scores, T, NODES))
    weights = jnp.exp(scores - top[T])
    weights /= (segment_sum(weights, T, NODES) + 1e-16)[T]
    return segment_sum(x[S] * weights[:, None], T, NODES), weights


def layer(x, S, T, w, W):
    return jax.nn.relu(segment_sum(x[S] * w[:, None], T, NODES) @ W)


def winners(x, S, T, w, W):
    scores = (x[S] * x[T]).sum(1)
    best = scores == segment_max(scores, T, NODES)[T]
    return segment_sum(jnp.where(best[:, None], x[S], 0), T, NODES)


def lists(x, S, T, w, W):
    rows = x[S[: NODES * 6].reshape(NODES, 6)]
    weights = jax.nn.softmax(jnp.einsum("nc,nkc->nk", x, rows))
    return jnp.einsum("nk,nkc->nc", weights, rows)


PROGRAMS = {
    "layer": layer,
    "attention": attention,
    "gat": gat,
    "winners": winners,
    "lists": lists,
    "gradient": jax.grad(lambda *all: (layer(*all) ** 2).sum(), (0, 3, 4)),
    "bag": lambda x, S, T, w, W: x[S.reshape(-1, 5)].mean(1),
    "edge": lambda x, S, T, w, W: jnp.sqrt(((x[S] - x[T]) ** 2).sum(1)),
    "take fills": lambda x, S, T, w, W: jnp.take(x, S, axis=0).sum(1),
    "take clips": lambda x, S, T, w, W: jnp.take(x, S, axis=1, mode="clip").max(1),
    "along": lambda x, S, T, w, W: jnp.take_along_axis(x, T[:NODES, None], 1) * x,
    "add at": lambda x, S, T, w, W: x.at[T].add(jax.nn.silu(x[S])),
    "min at": lambda x, S, T, w, W: x.at[T, S].min(w),
    "clip at": lambda x, S, T, w, W: x.at[:, T].add(w, mode="clip"),
    "set at": lambda x, S, T, w, W: x.at[jnp.arange(3, 9) * 3].set(
        x[S[:6]], unique_indices=True
    ),
    "maximum": lambda x, S, T, w, W: segment_max(x[S] - x[T], T, NODES + 9),
    "mean": lambda x, S, T, w, W: (
        segment_sum(x[S], T, NODES)
        / jnp.maximum(segment_sum(jnp.ones(EDGES), T, NODES), 1)[:, None]
    ),
    "counts": lambda x, S, T, w, W: segment_sum(S * 3 - 1, T, NODES),
    "nested": lambda x, S, T, w, W: segment_sum(x[T[S]], T[T], NODES),
    "heads": lambda x, S, T, w, W: segment_sum(
        x[S].reshape(EDGES, 4, 4) * x[T][:, :4, None], T, NODES
    ),
    "stacked": lambda x, S, T, w, W: segment_sum(
        x[jnp.concatenate([S, T])], jnp.stack([T, S]).reshape(-1), NODES
    ),
    "batched": lambda x, S, T, w, W: jax.vmap(
        lambda x, S, T: segment_sum(x[S], T, NODES)
    )(x.T, S[: WIDTH * 9].reshape(WIDTH, 9), T[: WIDTH * 9].reshape(WIDTH, 9)),
    "windows": lambda x, S, T, w, W: jax.vmap(
        lambda start: jax.lax.dynamic_slice_in_dim(x, start, 3).sum(0)
    )(S),
    "sliced": jax.grad(lambda x, S, T, w, W: (x[S][3:, 1:12:2] ** 2).sum()),
    "reversed": lambda x, S, T, w, W: x[S][:, ::-1] * x[T[5]],
    "divided": lambda x, S, T, w, W: x[S // 3] + x[T % 7] * x[jax.lax.div(S, T)],
    "rounded": lambda x, S, T, w, W: x[(w * 9 / (w > -1)).astype("i4")],
    "softplus": lambda x, S, T, w, W: jax.nn.softplus(x[S]) * jax.nn.elu(x[T]),
    "near zero": lambda x, S, T, w, W: (
        jnp.log1p(x[S] * 1e-5) * 1e5,
        jnp.expm1(x[S] * 1e-5) * 1e5,
    ),
    "root": lambda x, S, T, w, W: (x[S] / (x[T] > 0)) ** 0.5,
    "constants": lambda x, S, T, w, W: x[np.array([0, 99, -1])],
    "subtract at": lambda x, S, T, w, W: x.at[T].subtract(x[S]),
    "first rows": lambda x, S, T, w, W: x.at[jnp.arange(2)].add(x[S[:2]]),
    "first half": lambda x, S, T, w, W: w.reshape(2, -1)[0] * w[S[: EDGES // 2]],
    "halves": lambda x, S, T, w, W: x.astype(jnp.bfloat16)[S].astype("f4").T @ x[T],
}


def make_operands():
    rng = np.random.default_rng(0)
    S, T = rng.integers(-3, NODES + 2, (2, EDGES), np.int32)
    S[:2] = -NODES - 5, 2**31 - 1
    x, w, W = (
        rng.standard_normal(shape, np.float32)
        for shape in ((NODES, WIDTH), EDGES, (WIDTH, 8))
    )
    return x, S, T, w, W


@pytest.fixture
def run(tmp_path):
    def run(function, *flags):
        operands = make_operands()
        module = jax.jit(function, keep_unused=True).lower(*operands).compiler_ir()
        (tmp_path / "f.mlir").write_text(
            module.operation.get_asm(print_generic_op_form=True)
        )
        for at, each in enumerate(operands):
            np.save(tmp_path / f"{at}.npy", each)
        command = [sys.executable, "-m", "insum", "f.mlir", *flags]
        command += [f"arg{at}={at}.npy" for at in range(len(operands))]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode in (0, 1)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize("name", PROGRAMS)
def test_jaxs_meaning_holds(name, target, run, tmp_path):
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(PROGRAMS[name](*map(jnp.asarray, make_operands())))
    files = [f"-o=result{at}=r{at}.npy" for at in range(len(expected))]
    assert run(PROGRAMS[name], f"--target={target}", *files) == ""
    for at, each in enumerate(expected):
        found = np.load(tmp_path / f"r{at}.npy")
        np.testing.assert_allclose(found, each, rtol=2e-4, atol=2e-4, strict=True)


@pytest.mark.parametrize("name", ["layer", "attention", "gat", "heads", "gradient"])
def test_no_tensor_has_a_row_of_features_for_each_edge(name, run):
    code = run(PROGRAMS[name], "--emit=insum", "--arch=sm_90a")
    assert "insum.einsum" in code
    for shape in re.findall(rf"tensor<{EDGES}x([\dx]+)x", code):
        assert np.prod([*map(int, shape.split("x"))]) < WIDTH


def test_an_activation_becomes_the_finish_of_its_product(run):
    code = run(PROGRAMS["layer"], "--emit=insum", "--arch=sm_90a")
    assert "finish" in code


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x, S, T, w, W: x.at[T].set(x[S]), "not said to be unique"),
        (lambda x, S, T, w, W: x.at[T].mul(x[S]), "none of add, maximum"),
        (lambda x, S, T, w, W: jnp.sort(x[S]), "no rewrite knows stablehlo.sort"),
    ],
)
def test_the_obstacle_is_named(function, reason, run):
    assert reason in run(function, "--target=cpu")
