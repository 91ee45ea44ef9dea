"""Attention over keys that an index tensor gathers, and that may be padding."""

import numpy as np
import pytest
from test_block_attention import attend, check, draw, make_mask

import insum

torch = pytest.importorskip("torch")

SCORE = "M[i,j] * Q[h,i,c] * K[P[j],h,c]"
FORMS = {
    "one line": f"O[h,i,d] = softmax[j]({SCORE}) * V[P[j],h,d]",
    "named scores": f"S[i,j,h] = {SCORE};O[h,i,d] = softmax[j](S[i,j,h]) * V[P[j],h,d]",
    "named keys": "A[j,h,c] = K[P[j],h,c]; B[j,h,d] = V[P[j],h,d];"
    "O[h,i,d] = softmax[j](M[i,j] * Q[h,i,c] * A[j,h,c]) * B[j,h,d]",
}


def draw_pool(device, length, slots, heads=2, depth=64):
    shapes = {"Q": (heads, length, depth)} | dict.fromkeys("KV", (slots, heads, depth))
    return {name: draw(device, *shape) for name, shape in shapes.items()}


def gathering(mask, P):
    def oracle(Q, K, V):
        scores = Q @ K[P].permute(1, 2, 0)
        return attend(mask * (P >= 0), scores, V[P].transpose(0, 1))

    return oracle


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("slots", [100, 400])
@pytest.mark.parametrize(("length", "side"), [(256, 64), (272, 32)])
def test_forms(gpu_target, device, form, slots, length, side):
    """Some slots repeat, and some are unused."""
    M, mask = make_mask(length, side, device)
    P = torch.randint(slots, (length,), device=device)
    f = insum.compile(FORMS[form], target=gpu_target)
    check(f, {"M": M, "P": P}, draw_pool(device, length, slots), gathering(mask, P))


@pytest.mark.parametrize("option", [{"unique": ["P"]}, {"deterministic": True}])
def test_options(gpu_target, device, option):
    M, mask = make_mask(256, 128, device)
    P = torch.randperm(400, device=device)[:256].int()
    f = insum.compile(FORMS["one line"], target=gpu_target, **option)
    check(f, {"M": M, "P": P}, draw_pool(device, 256, 400), gathering(mask, P))


@pytest.mark.parametrize("arch", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("length", "side"), [(384, 128), (272, 32), (16 * 70, 16)])
def test_padding_beside_a_mask(gpu_target, device, length, side, arch):
    """The first rows are the longest, and the last have only padding."""
    M, mask = make_mask(length, side, device)
    j = torch.arange(length, device=device)
    kept = (j % 5 > 0) & (mask[-1] == 0)
    P = torch.randint(300, (length,), device=device).where(kept, -1)
    f = insum.compile(FORMS["one line"], target=gpu_target, padding=-1, arch=arch)
    check(f, {"M": M, "P": P}, draw_pool(device, length, 300), gathering(mask, P))


def test_padding_without_a_softmax(gpu_target, device):
    M, mask = make_mask(256, 64, device)
    P = torch.randint(-100, 300, (256,), device=device).clamp(min=-1)
    text = "O[h,i,d] = M[i,j] * sigmoid(Q[h,i,c] * K[P[j],h,c]) * V[P[j],h,d]"

    def oracle(Q, K, V):
        weights = mask * (P >= 0) * (Q @ K[P].permute(1, 2, 0)).sigmoid()
        return weights @ V[P].transpose(0, 1)

    f = insum.compile(text, target=gpu_target, padding=-1)
    check(f, {"M": M, "P": P}, draw_pool(device, 256, 300, 4), oracle)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
@pytest.mark.parametrize(("length", "side"), [(256, 64), (272, 32)])
def test_padded_rows_whose_weights_are_infinite(
    gpu_target, device, length, side, dtype
):
    M = make_mask(length, side, device)[1].bool()
    P = torch.randint(-50, 100, (length,), device=device).clamp(min=-1)
    Q, K = (1 + torch.rand(4, n, 64, device=device).to(dtype) for n in (100, length))
    text = "O[h,i,d] = M[i,j] * rsqrt(Q[h,P[i],c] * K[h,j,c]) * K[h,j,d]"
    f = insum.compile(text, target=gpu_target, padding=-1)
    given = {"M": insum.sparse(M.to_sparse_csr()), "Q": Q, "K": K, "P": P}
    weights = (Q[:, P].double() @ K.double().mT).rsqrt() * M * (P >= 0)[:, None]
    expected, share = weights @ K.double(), 2 * torch.finfo(dtype).eps
    torch.testing.assert_close(f(**given).double(), expected, rtol=share, atol=0)
    assert "a chain of" in f.explain(**given)


def test_heads_that_a_table_groups(gpu_target, device):
    M, mask = make_mask(256, 64, device)
    G = torch.tensor([1, 0, 1, 1], device=device)
    text = "O[h,i,d] = softmax[j](M[i,j] * Q[h,i,c] * K[G[h],j,c]) * V[G[h],j,d]"
    check(
        insum.compile(text, target=gpu_target),
        {"M": M, "G": G},
        {x: draw(device, 4 if x == "Q" else 3, 256, 64) for x in "QKV"},
        lambda Q, K, V: attend(mask, Q @ K[G].mT, V[G]),
    )


def test_an_index_for_each_score(gpu_target, device):
    Q, K = (draw(device, 2, 256, 64).detach() for _ in "QK")
    N, b = torch.randint(9, (256, 256), device=device), draw(device, 9).detach()
    text = "O[h,i,d] = softmax[j](Q[h,i,c] * K[h,j,c] * b[N[i,j]]) * K[h,j,d]"
    found = insum.compile(text, target=gpu_target, padding=-1)(Q=Q, K=K, N=N, b=b)
    expected = (Q.double() @ K.double().mT * b[N]).softmax(-1) @ K.double()
    assert (found - expected).abs().max() < 2**-9 * expected.abs().max()


def test_sequences_of_different_lengths(gpu_target, device):
    lengths = torch.tensor([[300], [0], [129], [1]], device=device)
    P = torch.randint(700, (4, 300), device=device)
    P = P.where(torch.arange(300, device=device) < lengths, -1)
    text = "O[b,h,i,d] = softmax[j](Q[b,h,i,c] * K[P[b,j],h,c]) * V[P[b,j],h,d]"

    def oracle(Q, K, V):
        scores = torch.einsum("bhic,bjhc->bhij", Q, K[P])
        return attend((P >= 0)[:, None, None], scores, V[P].transpose(1, 2))

    leaves = draw_pool(device, 1, 700, 6) | {"Q": draw(device, 4, 6, 130, 64)}
    check(insum.compile(text, target=gpu_target, padding=-1), {"P": P}, leaves, oracle)


def test_a_table_of_pages(gpu_target, device):
    P = torch.tensor([[3, 0, 5, 1], [3, 2, -1, -1]], device=device)
    text = "O[b,h,i,d] = softmax[p,t](Q[b,h,i,c] * K[P[b,p],t,h,c]) * V[P[b,p],t,h,d]"

    def oracle(Q, K, V):
        K, V = (pool[P].flatten(1, 2).transpose(1, 2) for pool in (K, V))
        return attend((P >= 0).repeat_interleave(64, 1)[:, None, None], Q @ K.mT, V)

    leaves = {name: draw(device, 7, 64, 12, 32) for name in "KV"}
    leaves["Q"] = draw(device, 2, 12, 128, 32)
    check(insum.compile(text, target=gpu_target, padding=-1), {"P": P}, leaves, oracle)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32], ids=str)
@pytest.mark.parametrize(("length", "side"), [(128, 64), (16 * 70, 16)])
def test_no_keys_give_0_and_no_scores_nan(gpu_target, device, length, side, dtype):
    M = insum.sparse(make_mask(length, side, device)[1].bool().to_sparse_csr())
    X = torch.ones(2, length, 16, dtype=dtype, device=device)
    score = "M[i,j] * where(b[j] == 0, Q[h,i,c] * K[h,P[j],c], -inf)"
    text = f"O[h,i,d] = softmax[j]({score}) * K[h,P[j],d]"
    f = insum.compile(text, target=gpu_target, padding=-1)
    P, b = torch.full((length,), -1, device=device), X[0, :, 0].clone()
    assert (f(M=M, Q=X, K=X, P=P, b=b) == 0).all()
    P[-3] = 0
    assert f(M=M, Q=X, K=X, P=P, b=b)[:, 0].isnan().all()
    assert (f(M=M, Q=X, K=X, P=P, b=b.zero_())[:, 0] == 1).all()


def test_a_bad_slot_is_reported(gpu_target, device):
    M, _ = make_mask(128, 64, device)
    P = torch.arange(128, device=device)
    P[70] = 128
    leaves = {name: x.detach() for name, x in draw_pool(device, 128, 128).items()}

    def run():
        insum.compile(FORMS["one line"], target=gpu_target)(M=M, P=P, **leaves)
        insum.synchronize()

    with pytest.raises(insum.Error, match=r"P\[70\] lies outside"):
        run()


@pytest.mark.parametrize(
    ("text", "finish"),
    [
        ("O[i,j] = softmax[j]({})", lambda W, V: W),
        ("O[i,d] = softmax[j]({}) * V[P[j],d]", lambda W, V: W @ V),
        ("O[i,d] = softmax[j]({}) * V[P[j],d] * Q[i,d]", None),
        ("O[i] = softmax[j]({}) ** 2 * V[P[j],0]", lambda W, V: W**2 @ V[:, 0]),
    ],
)
@pytest.mark.parametrize("factor", ["", "A[i,j] * "])
def test_gradients_where_every_score_is_far_below_0(target, text, finish, factor):
    P = torch.tensor([0, -1, 2, 1])
    Q, K, V = torch.rand(3, 3, 8, dtype=torch.float64) / 8
    leaves = {"Q": (Q - 40).requires_grad_(), "K": (K + 3).requires_grad_()}
    given = {"P": P} | ({"V": V} if "V" in text else {})
    if factor:
        given["A"] = insum.sparse(torch.ones(3, 4, dtype=V.dtype).to_sparse_csr())
    text = text.format(factor + "Q[i,c] * K[P[j],c]")
    found = insum.compile(text, target=target, padding=-1)(**given, **leaves)
    if isinstance(found, insum.SparseTensor):
        found = found.values.reshape(3, 4)
    W = (leaves["Q"] @ leaves["K"][P].T).where(P >= 0, -torch.inf).softmax(1)
    expected = finish(W, V[P]) if finish else W @ V[P] * leaves["Q"]
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(each.square().sum(), [*leaves.values()])
            for each in (found, expected)
        )
    )


def test_padded_lists_of_neighbours_take_one_pass(gpu_target, device):
    N = torch.randint(500, (500, 24), device=device)
    N = N.where(torch.rand(N.shape, device=device) < 0.7, -1)
    N[7] = -1
    Q, K, V = torch.randn(3, 500, 32, device=device)
    text = "O[i,d] = softmax[k](Q[i,c] * K[N[i,k],c]) * V[N[i,k],d]"
    f = insum.compile(text, target=gpu_target, padding=-1)
    expected = attend((N >= 0)[:, None], (K[N] @ Q[..., None]).mT, V[N].double())
    found = f(Q=Q, K=K, V=V, N=N)
    torch.testing.assert_close(found, expected[:, 0].float(), atol=1e-4, rtol=0)
    assert f.explain(Q=Q, K=K, V=V, N=N).count("kernel:") == 1


@pytest.mark.parametrize("weight", ["softmax[j](A[i,j] * {})", "A[i,j] * cos(0 * {})"])
def test_padding_leaves_the_scores_of_a_graph_sparse(weight):
    n = 300_000
    A = torch.sparse_coo_tensor(torch.arange(n).expand(2, n), torch.ones(n))
    P = torch.tensor(np.where(np.arange(n) % 3, np.arange(n) % 7, -1))
    Q, K = torch.ones(n, 4), torch.rand(7, 4)
    text = f"O[i,d] = {weight.format('Q[i,c] * K[P[j],c]')} * K[P[j],d]"
    found = insum.compile(text, padding=-1)(A=insum.sparse(A), Q=Q, K=K, P=P)
    torch.testing.assert_close(found, K[P] * (P >= 0)[:, None])
