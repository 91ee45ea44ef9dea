"""Attention under a mask of blocks, as chains of products on tensor cores."""

import ast

import numpy as np
import pytest

import insum
from insum import _recipes

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)

SCORE = "Q[b,h,i,c] * K[b,h,j,c]"
PLAIN = "O[b,h,i,d] = softmax[j](M[i,j] * {}) * V[b,h,j,d]"
SCORES = {
    "plain": (SCORE, lambda s, i, j: s),
    "causal": (
        f"where(j <= i, {SCORE}, -inf)",
        lambda s, i, j: s.where(j <= i, -torch.inf),
    ),
    "window": (
        f"where(abs(i - j) < 70, 0.25 * {SCORE}, -inf)",
        lambda s, i, j: (s / 4).where(abs(i - j) < 70, -torch.inf),
    ),
    "capped": (f"3 * tanh({SCORE} / 3)", lambda s, i, j: 3 * (s / 3).tanh()),
}


def make_mask(length, side, device, *, varied=False, empty=None):
    """It keeps the diagonal, the first row and a third of the other blocks."""
    count = -(-length // side)
    blocks = (rng.random((count, count)) < 0.3) | np.eye(count, dtype=bool)
    blocks[0] = True
    if empty is not None:
        blocks[empty] = blocks[:, empty] = False
    kept = torch.tensor(np.kron(blocks, np.ones((side, side)))[:length, :length])
    dense = (kept * (1 + varied * torch.rand(kept.shape))).half().to(device)
    if length % side:
        return insum.sparse(dense.to_sparse_csr()), dense
    return insum.sparse(dense.to_sparse_bsr((side, side))), dense


def draw(device, *shape, dtype=torch.float16):
    values = torch.tensor(rng.standard_normal(shape) / 2, device=device)
    return values.to(dtype).requires_grad_()


def attend(mask, scores, V):
    weights = (mask.double() * scores).where(mask != 0, -torch.inf)
    has_terms = (mask != 0).any(-1, keepdim=True)
    return (weights.where(has_terms, 0).softmax(-1) * has_terms) @ V


def explain_training(f, given, wanted, result):
    """The two passes that autograd runs, as a GPU would take them."""
    text, options = ast.literal_eval(f._recipe)
    options = {"arch": "sm_90a"} | dict(options, target="cuda")
    recipe = _recipes.make(text, options)
    forward, _ = _recipes.differentiate(recipe, wanted, "forward")
    backward, added = _recipes.differentiate(recipe, wanted, "backward")
    gradients = _recipes.build(backward)
    outputs = zip(gradients.names[-len(wanted) :], wanted, strict=True)
    more = dict.fromkeys(added, result) | {name: given[x] for name, x in outputs}
    return (
        _recipes.build(forward).statement._explain(given),
        gradients.statement._explain(given | more),
    )


def check(f, fixed, leaves, oracle):
    """Compares the result and its gradients, and says what each kernel uses."""
    found = f(**fixed, **leaves)
    wide = {name: x.detach().double().requires_grad_() for name, x in leaves.items()}
    expected, seed = oracle(**wide), torch.randn_like(found)
    found = found, *torch.autograd.grad(found, [*leaves.values()], seed)
    wanted = torch.autograd.grad(expected, [*wide.values()], seed.double())
    for left, right in zip(found, (expected, *wanted), strict=True):
        error = (left - right).abs().max() / right.abs().max()
        assert error <= 4 * torch.finfo(left.dtype).eps
    given = fixed | {name: each.detach() for name, each in leaves.items()}
    text = f.explain(**given)
    forward, backward = explain_training(f, given, (*leaves,), seed)
    assert text.count("a chain of") == forward.count("a chain of") == 1
    assert backward.count("a chain of") >= 2
    return text


def check_attention(
    target,
    device,
    length,
    side,
    depth,
    score="plain",
    arch=None,
    dtype=torch.float16,
    **more,
):
    M, mask = make_mask(length, side, device, **more)
    text, change = SCORES[score]
    i = torch.arange(length, device=device)
    return check(
        insum.compile(PLAIN.format(text), target=target, arch=arch, out_dtype=dtype),
        {"M": M},
        {name: draw(device, 2, 2, length, depth, dtype=dtype) for name in "QKV"},
        lambda Q, K, V: attend(mask, change(Q @ K.mT, i[:, None], i), V),
    )


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("depth", [64, 128])
@pytest.mark.parametrize("side", [32, 128])
def test_sizes(gpu_target, device, side, depth, arch):
    text = check_attention(gpu_target, device, 3 * side, side, depth, arch=arch)
    assert ("wgmma" in text) == (arch == "sm_90a" and side >= 64)
    assert "no temporary in memory" in text


@pytest.mark.parametrize("depth", [64, 256])
def test_small_blocks_in_bf16(gpu_target, device, depth):
    check_attention(gpu_target, device, 96, 32, depth, dtype=torch.bfloat16)


@pytest.mark.parametrize("depth", [32, 64, 128])
def test_large_blocks_in_bf16(gpu_target, device, depth):
    """Their products overlap, in an order that depends on the depth."""
    check_attention(gpu_target, device, 256, 128, depth, dtype=torch.bfloat16)


@pytest.mark.parametrize("side", [32, 64])
@pytest.mark.parametrize(
    "condition",
    [
        "j > i",
        "i == j + 33",
        "3 * j - i != 40",
        "abs(2 * i - j) >= 90",
        "abs(i - j) < abs(j - 50)",
        "i - 100 <= -2 * j",
        "j + 3000000000 > 2 * i",
        "j - 4294967296 > i",
        "abs(j - i - 4294967296) < 20",
        "j * 100000000 < i * 70000000",
    ],
)
def test_comparisons_of_positions(gpu_target, device, side, condition):
    M, mask = make_mask(128, side, device)
    text = PLAIN.format(f"where({condition}, {SCORE}, -1000)")
    Q, V = torch.zeros(1, 1, 128, 16, device=device).half(), torch.eye(128)
    operands = {"M": M, "Q": Q, "K": Q, "V": V[None, None].to(Q)}
    f, j = insum.compile(text, target=gpu_target), torch.arange(128, device=device)
    scores = torch.where(eval(condition, {"i": j[:, None], "j": j}), 0, -1000)
    assert "a chain of" in f.explain(**operands)
    expected = attend(mask, scores, V.to(device).double())
    torch.testing.assert_close(f(**operands)[0, 0], expected.half())


def test_only_the_least_weights_of_a_softmax_vanish(gpu_target, device):
    M, _ = make_mask(64, 64, device)
    Q, K = torch.zeros(2, 1, 1, 64, 16, device=device).bfloat16()
    Q[..., 0], K[..., 0] = 1, -2 * torch.arange(64)
    V = 2.0**100 * torch.eye(64)[None, None].to(Q)
    f = insum.compile(PLAIN.format(SCORE), target=gpu_target)
    found = f(M=M, Q=Q, K=K, V=V)[0, 0, 0].double()
    expected = 2.0**100 * K[0, 0, :, 0].double().softmax(0)
    torch.testing.assert_close(found, expected, rtol=2**-7, atol=2.0**-26)


def test_the_logarithm_of_a_tiny_weight(gpu_target, device):
    Q, K = torch.zeros(2, 64, 16, device=device).bfloat16()
    Q[:, 0], K[:, 0] = 1, -1.5 * torch.arange(64)
    text = "O[i,d] = log(softmax[j](Q[i,c] * K[j,c])) * V[j,d]"
    found = insum.compile(text, target=gpu_target)(Q=Q, K=K, V=torch.ones_like(K))
    expected = K[:, 0].double().log_softmax(0).sum()
    torch.testing.assert_close(found, expected.expand(64, 16).bfloat16())


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.parametrize("varied", [False, True])
def test_scores(gpu_target, device, score, varied):
    check_attention(gpu_target, device, 256, 64, 32, score, varied=varied)


@pytest.mark.parametrize(("length", "side"), [(200, 64), (150, 16), (192, 48)])
def test_odd_lengths_and_masked_rows(gpu_target, device, length, side):
    check_attention(gpu_target, device, length, side, 40, empty=1, dtype=torch.bfloat16)


def test_a_long_row_is_split(gpu_target, device):
    check_attention(gpu_target, device, 16 * 70, 16, 16)


def test_grouped_heads_after_the_tokens(gpu_target, device):
    M, mask = make_mask(256, 64, device)
    text = "O[i,g,r,d] = softmax[j](M[i,j] * Q[i,g,r,c] * K[j,g,c]) * V[j,g,d]"
    shapes = {"Q": (256, 2, 3, 64), "K": (256, 2, 64), "V": (256, 2, 32)}

    def oracle(Q, K, V):
        scores = torch.einsum("igrc,jgc->grij", Q, K)
        return attend(mask, scores, V.transpose(0, 1)[:, None]).permute(2, 0, 1, 3)

    leaves = {name: draw(device, *shape) for name, shape in shapes.items()}
    check(insum.compile(text, target=gpu_target), {"M": M}, leaves, oracle)


def test_without_a_softmax(gpu_target, device):
    M, mask = make_mask(256, 64, device, varied=True)
    text = "O[h,i,d] = M[i,j] * relu(Q[h,i,c] * K[h,j,c]) * V[h,j,d]"
    check(
        insum.compile(text, target=gpu_target),
        {"M": M},
        {name: draw(device, 4, 256, 32) for name in "QKV"},
        lambda Q, K, V: (mask * (Q @ K.mT).relu()) @ V,
    )


@pytest.mark.parametrize("weight", ["relu({})", "exp({} / 8192)"])
def test_weights_beyond_f16_do_not_overflow(gpu_target, device, weight):
    M, mask = make_mask(256, 64, device)
    Q = torch.full((2, 256, 32), 64.0, device=device).half()
    text = f"O[h,i,d] = M[i,j] * {weight.format('Q[h,i,c] * Q[h,j,c]')} * V[h,j,d]"
    O = insum.compile(text, target=gpu_target)(M=M, Q=Q, V=Q / 2**24)
    each = (2**17 if "relu" in weight else np.exp(16)) / 2**18
    expected = each * mask.double().sum(1, keepdim=True).expand_as(O)
    torch.testing.assert_close(O, expected.half())


@pytest.mark.parametrize("scale", [2**-13, 3000])
def test_gradients_of_scores_beyond_f16(gpu_target, device, scale):
    M, mask = make_mask(192, 64, device)
    Q, K, V, seed = (draw(device, 1, 2, 192, 32) for _ in range(4))
    size = 2**-7 if scale > 1 else 64
    Q, K, V = (Q * size, K / 128, V * (200 if scale > 1 else 2**-3))
    seed, f = seed * scale, insum.compile(PLAIN.format(SCORE), target=gpu_target)
    (found,) = torch.autograd.grad(f(M=M, Q=Q, K=K, V=V), K, seed)
    O = attend(mask, Q.double() @ K.double().mT, V.double())
    (expected,) = torch.autograd.grad(O, K, seed.double())
    assert (found - expected).abs().max() <= 2**-8 * expected.abs().max()


@pytest.mark.parametrize("axis", "ij")
@pytest.mark.parametrize("dtype", [torch.bool, torch.int32], ids=str)
def test_a_condition_on_rows_or_keys(gpu_target, device, dtype, axis):
    M, mask = make_mask(192, 64, device)
    keep = torch.arange(192, device=device) % 3 > 0
    chosen = keep[:, None] if axis == "i" else keep
    text = PLAIN.format(f"where(keep[{axis}], {SCORE}, -30)")
    check(
        insum.compile(text, target=gpu_target),
        {"M": M, "keep": keep.to(dtype)},
        {name: draw(device, 2, 2, 192, 32) for name in "QKV"},
        lambda Q, K, V: attend(mask, (Q @ K.mT).where(chosen, -30), V),
    )


def test_a_wide_result_has_no_narrow_weights(gpu_target, device):
    M, mask = make_mask(192, 64, device)
    Q, K, V = (draw(device, 1, 2, 192, 32).detach() for _ in "QKV")
    f = insum.compile(PLAIN.format(SCORE), target=gpu_target, out_dtype="f32")
    expected = attend(mask, Q.double() @ K.double().mT, V.double())
    torch.testing.assert_close(f(M=M, Q=Q, K=K, V=V), expected.float())
    text = PLAIN.format(SCORE) + "; Z[j] = V[0,0,j,0]"
    both = insum.compile(text, target=gpu_target, outputs=["O", "Z"])
    O, Z = torch.empty_like(Q).float(), Q.new_empty(192)
    both(M=M, Q=Q, K=K, V=V, O=O, Z=Z)
    torch.testing.assert_close(O, expected.float())
    text = PLAIN.format(SCORE) + "; Z[b,h,i,d] = 2 * O[b,h,i,d]"
    both = insum.compile(text, target=gpu_target, outputs=["O", "Z"])
    both(M=M, Q=Q, K=K, V=V, O=O.zero_(), Z=torch.empty_like(Q))
    torch.testing.assert_close(O, expected.float())


def test_without_a_mask(gpu_target, device):
    text = "O[h,i,d] = softmax[j](Q[h,i,c] * K[h,j,c]) * V[h,j,d]"
    lengths = {"Q": 300, "K": 270, "V": 270}
    check(
        insum.compile(text, target=gpu_target),
        {},
        {name: draw(device, 12, length, 32) for name, length in lengths.items()},
        lambda Q, K, V: (Q @ K.mT).softmax(-1) @ V,
    )


@pytest.mark.parametrize(("queries", "keys"), [(197, 197), (64, 512)])
def test_scores_no_larger_than_the_operands(gpu_target, device, queries, keys):
    text = "O[h,i,d] = softmax[j](Q[h,i,c] * K[h,j,c]) * V[h,j,d]"
    lengths = {"Q": queries, "K": keys, "V": keys}
    check(
        insum.compile(text, target=gpu_target),
        {},
        {name: draw(device, 24, length, 64) for name, length in lengths.items()},
        lambda Q, K, V: (Q @ K.mT).softmax(-1) @ V,
    )


def test_a_mask_that_is_half_full_is_trained_by_chains():
    blocks = torch.ones(32, 32).tril().to_sparse_csr()
    values = torch.ones(len(blocks.values()), 128, 128, dtype=torch.bfloat16)
    M = torch.sparse_bsr_tensor(blocks.crow_indices(), blocks.col_indices(), values)
    X = torch.zeros(1, 16, 4096, 64, dtype=torch.bfloat16)
    given = {"M": insum.sparse(M), "Q": X, "K": X, "V": X}
    _, text = explain_training(insum.compile(PLAIN.format(SCORE)), given, (*"QKV",), X)
    assert text.count("kernel:") == 3


def test_a_layer_with_its_projections(gpu_target, device):
    text = """
        Q[b,h,i,c] = X[b,i,e] * A[e,h,c]
        K[b,h,j,c] = X[b,j,e] * B[e,h,c]
        T[b,h,i,d] = softmax[j](Q[b,h,i,c] * K[b,h,j,c] / 64) * K[b,h,j,d]
        O[b,i,e] = T[b,h,i,d] * C[e,h,d]
    """

    def oracle(X, A, B, C):
        Q, K = (torch.einsum("bie,ehc->bhic", X, W) for W in (A, B))
        return torch.einsum("bhid,ehd->bie", (Q @ K.mT / 64).softmax(-1) @ K, C)

    leaves = {name: draw(device, 24, 4, 32) for name in "ABC"}
    leaves["X"] = draw(device, 6, 200, 24)
    check(insum.compile(text, target=gpu_target), {}, leaves, oracle)


def test_weights_with_few_rows_are_no_chain():
    """The sum of their gradients over a long batch would not be split."""
    f = insum.compile("O[i,d] = gelu(X[i,c] * W[c,j]) * U[j,d]")
    X, W = torch.zeros(65536, 64).bfloat16(), torch.zeros(64, 256).bfloat16()
    given = {"X": X, "W": W, "U": W.T.contiguous()}
    forward, backward = explain_training(f, given, (*"XWU",), X)
    assert "a chain of" in forward
    assert "along j and i" not in backward
    assert backward.count("tensor cores: wgmma") >= 3


@pytest.mark.parametrize("bias", ["", " + B[i,j]"])
@pytest.mark.parametrize(
    "sizes",
    [(4, 20, 48, 64, 64), (1, 300, 17, 16, 16), (2, 130, 300, 16, 300)],
    ids=str,
)
def test_weights_add_up_to_one_however_large_the_scores(
    gpu_target, device, sizes, bias
):
    """Some of the kernels that compute these scores could be chains, and some not."""
    h, i, j, c, d = sizes
    Q, K = (6e3 * draw(device, h, each, c, dtype=torch.bfloat16) for each in (i, j))
    V, B = Q.new_ones(h, j, d).requires_grad_(), Q.new_zeros(i, j).requires_grad_()
    text = f"O[h,i,d] = softmax[j](Q[h,i,c] * K[h,j,c]{bias}) * V[h,j,d]"
    O = insum.compile(text, target=gpu_target)(
        Q=Q, K=K, V=V, **{"B": B} if bias else {}
    )
    (weights,) = torch.autograd.grad(O.sum(), V)
    for each in O, weights.double().sum(1) / i:
        torch.testing.assert_close(each, torch.ones_like(each), rtol=2**-7, atol=0)


def test_large_scores_and_absent_infinities(gpu_target, device):
    M, mask = make_mask(192, 64, device, empty=2)
    Q, K, V = (draw(device, 1, 2, 192, 32).detach() for _ in "QKV")
    Q, K = (1000 * Q).round(), (1000 * K).round()
    expected = attend(mask, Q.double() @ K.double().mT, V.double())
    K[..., 128:, :] = V[..., 128:, :] = torch.inf
    O = insum.compile(PLAIN.format(SCORE), target=gpu_target)(M=M, Q=Q, K=K, V=V)
    torch.testing.assert_close(O, expected.half(), atol=2e-3, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("length", "side"), [(512, 32), (500, 64)])
def test_a_sampled_product_takes_blocks(gpu_target, device, length, side, dtype):
    A, mask = make_mask(length, side, device, varied=True)
    X, Y = (
        torch.randint(-1, 2, (length, 4, 256), device=device).to(dtype) for _ in "XY"
    )
    f = insum.compile(
        "S[i,j,h] = A[i,j] * X[i,h,c] * Y[j,h,c]", target=gpu_target, out_dtype="f32"
    )
    expected = mask[..., None].double() * torch.einsum(
        "ihc,jhc->ijh", X.double(), Y.double()
    )
    assert torch.equal(f(A=A, X=X, Y=Y).to_dense().double(), expected)
    assert "blocks[" in f.explain(A=A, X=X, Y=Y)


def test_the_gradient_of_blocks_takes_them(gpu_target, device):
    W, mask = make_mask(512, 32, device)
    values = W.values.reshape(-1, 32, 32).requires_grad_()
    x, seed = (torch.randint(-1, 2, (512, 512), device=device).half() for _ in range(2))
    y = insum.compile("y[b,o] = x[b,i] * W[o,i]", target=gpu_target)(
        W=W.with_values(values), x=x
    )
    (found,) = torch.autograd.grad(y, values, seed)
    assert torch.equal(W.with_values(found).to_dense(), mask * (seed.T @ x))


@pytest.mark.parametrize("weights", ["softmax[j]({})", "relu({})"])
def test_the_values_of_a_term_that_is_padding_are_not_read(gpu_target, weights):
    Q, K, V = torch.randn(3, 12, 260, 32).half() / 2
    P = torch.arange(260).masked_fill(torch.arange(260) % 7 == 3, -1)
    V[:, P < 0] = torch.nan

    def run(score):
        text = f"O[h,i,d] = {weights.format(score)} * V[h,j,d]"
        f = insum.compile(text, target=gpu_target, padding=-1)
        assert "a chain of" in f.explain(Q=Q, K=K, V=V, P=P)
        return f(Q=Q, K=K, V=V, P=P)

    scores = Q.double() @ K[:, P >= 0].double().mT
    scores = scores.softmax(-1) if "softmax" in weights else scores.relu()
    expected = scores @ V[:, P >= 0].double()
    assert (run("Q[h,i,c] * K[h,P[j],c]") - expected).norm() < 1e-3 * expected.norm()
    assert (run("Q[h,P[i],c] * K[h,j,c]")[:, P < 0] == 0).all()


def test_keys_and_values_of_different_widths_are_a_chain():
    f = insum.compile(
        "O[h,i,d] = softmax[j](Q[h,i,c] * K[h,j,c]) * V[h,j,d]", arch="sm_90a"
    )
    Q, V = (torch.zeros(8, 2048, width).half() for width in (192, 128))
    assert "a chain of" in f.explain(Q=Q, K=Q, V=V)
