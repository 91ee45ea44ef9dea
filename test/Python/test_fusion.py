"""Layers become few kernels, which give the numbers of their formulas."""

import gc

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

LINE = "O[i,h,d] = softmax[j](A[i,j] * Q[i,h,c] * K[j,h,c]) * V[j,h,d]"
EDGES = "O[T[e],h,d] += softmax[e by T[e]](Q[T[e],h,c] * K[S[e],h,c]) * V[S[e],h,d]"
LAYERS = {
    "transformer": LINE,
    "three lines": """S[i,j,h] = A[i,j] * Q[i,h,c] * K[j,h,c]
        P[i,j,h] = softmax[j](S[i,j,h])
        O[i,h,d] = P[i,j,h] * V[j,h,d]""",
    "gatv2": """O[i,h,d] = V[j,h,d] *
        softmax[j](A[i,j] * a[h,c] * leaky_relu(Q[i,h,c] + K[j,h,c], 0.2))""",
    "distances": """O[i,h,d] = V[j,h,d] *
        softmax[j](-A[i,j] * sum[c]((Q[i,h,c] - K[j,h,c]) ** 2))""",
    "edge features": """O[i,h,d] = V[j,h,d] *
        softmax[j](A[i,j] * Q[i,h,c] * (K[j,h,c] + E[i,j,h,c]))""",
}
SCORES = {
    "gatv2": lambda q, k, t: t["a"] * torch.nn.functional.leaky_relu(q + k, 0.2),
    "distances": lambda q, k, t: -((q - k) ** 2),
    "edge features": lambda q, k, t: q * (k + t["E"]),
}


class Layer:
    """A bipartite graph with empty rows, a long row and a long column."""

    def __init__(self, heads=4, depth=32, width=32, dtype=torch.float32, size=700):
        rng = np.random.default_rng(0)
        mask = rng.random((size, size + 50)) < 6 / size
        mask[3], mask[:, 5], mask[7:10] = True, True, False
        self.T, self.S = map(torch.tensor, mask.nonzero())
        self.A = insum.sparse(
            (
                torch.stack([self.T, self.S]),
                torch.ones(len(self.T), dtype=dtype),
                mask.shape,
            )
        )
        shapes = {
            "Q": (size, heads, depth),
            "K": (size + 50, heads, depth),
            "V": (size + 50, heads, width),
            "E": (len(self.T), heads, depth),
            "a": (heads, depth),
            "seed": (size, heads, width),
        }
        self.leaves = {
            name: torch.tensor(rng.normal(size=shape) / 2).to(dtype).requires_grad_()
            for name, shape in shapes.items()
        }

    def bind(self, f):
        tensors = self.leaves | {"A": self.A, "T": self.T, "S": self.S}
        tensors["E"] = self.A.with_values(tensors["E"])
        tensors["O"] = tuple(self.leaves["seed"].shape)
        return {name: tensors[name] for name in f.tensors}

    def train(self, f, result=None):
        result = f(**self.bind(f)) if result is None else result
        leaves = [self.leaves[name] for name in f.tensors if name in self.leaves]
        return result, *torch.autograd.grad(result, leaves, self.leaves["seed"])

    def follow_formula(self, name):
        t = {name: each.double() for name, each in self.leaves.items()}
        score = SCORES.get(name, lambda q, k, t: q * k)
        weights = score(t["Q"][self.T], t["K"][self.S], t).sum(-1).exp()
        totals = weights.new_zeros(t["Q"].shape[:2]).index_add(0, self.T, weights)
        messages = (weights / totals[self.T])[..., None] * t["V"][self.S]
        result = torch.zeros_like(t["seed"]).index_add(0, self.T, messages)
        return result.to(self.leaves["Q"].dtype)

    def check(self, f, name=None):
        pairs = zip(
            self.train(f), self.train(f, self.follow_formula(name)), strict=True
        )
        for found, expected in pairs:
            share = max(
                4 * torch.finfo(found.dtype).eps, 1e-5 * (found.itemsize < 8), 1e-12
            )
            torch.testing.assert_close(
                found, expected, rtol=share, atol=share * expected.abs().max().item()
            )


def list_kernels(f, tensors):
    lines = map(str.strip, f.explain(**tensors).splitlines())
    return [line for line in lines if line.startswith("kernel:")]


@pytest.mark.parametrize("name", LAYERS)
def test_attention_is_one_pass_and_a_merge_of_long_rows(target, name):
    layer, f = Layer(), insum.compile(LAYERS[name], target=target)
    layer.check(f, name)
    with torch.no_grad():
        kernels = list_kernels(f, layer.bind(f))
    assert 1 <= len(kernels) <= 2
    assert all("softmax(" in each for each in kernels)


@pytest.mark.parametrize(
    ("heads", "depth", "width", "dtype"),
    [
        (1, 8, 200, torch.float32),
        (3, 5, 7, torch.float64),
        (8, 64, 64, torch.float16),
        (2, 16, 48, torch.bfloat16),
        (1, 600, 1, torch.float32),
    ],
    ids=str,
)
def test_any_heads_and_types(target, heads, depth, width, dtype):
    layer = Layer(heads, depth, width, dtype, size=150)
    layer.leaves["Q"].data /= depth**0.5
    layer.check(insum.compile(LINE, target=target))


@pytest.mark.parametrize("sizes", [(2, 24, 64), (3, 5, 7), (1, 600, 4)], ids=str)
@pytest.mark.parametrize("text", [LINE, EDGES], ids=["planned", "edges"])
def test_weights_add_up_to_one_in_every_kernel_however_large_the_scores(
    target, text, sizes
):
    layer, f = Layer(*sizes, size=150), insum.compile(text, target=target)
    for name in "QK":
        layer.leaves[name].data *= 3e4
    for name in "V", "seed":
        layer.leaves[name].data.fill_(1)
    rows = len(layer.T.unique())
    with torch.no_grad():
        inferred = f(**layer.bind(f))
    trained, *_, first = layer.train(f)
    result = f(**layer.bind(f))
    (again,) = torch.autograd.grad(result.sum(), layer.leaves["V"], create_graph=True)
    for each in inferred, trained, first, again:
        torch.testing.assert_close(each.sum(0), torch.full(each.shape[1:], float(rows)))


@pytest.mark.parametrize(
    "text",
    [
        "h[b,n] = X[b,k] * W[k,n]; t[b,n] = h[b,k] * W[k,n]; h[b,n] = tanh(t[b,n])",
        "h[b,n] = exp(X[b,n]); t[b,n] = h[b,k] * W[k,n]; h[b,n] += X[b,n]; y = t[b,n] * h[b,n]",
        "h[b,n] = X[b,n]; s[b] = h[b,n]; h[b,n] max= W[b,n]; t[b] = h[b,n]; y[b] = s[b] / t[b]",
    ],
)
def test_no_read_moves_past_an_update(target, text):
    X, W = np.random.default_rng(0).random((2, 8, 8))
    f = insum.compile(text, target=target)
    np.testing.assert_allclose(f(X=X, W=W), f.reference(X=X, W=W).values)


def test_repeated_squares_are_not_multiplied_out():
    squares = "".join(f"t{n + 1}[i,c] = t{n}[i,c] * t{n}[i,c];" for n in range(60))
    f = insum.compile(squares + "s[i] = t60[i,c] * t0[i,c]; y[d] = s[i] * t0[i,d]")
    assert f(t0=np.ones((3, 2))).tolist() == [6, 6]


def test_an_edge_list(target):
    Layer(size=150).check(insum.compile(EDGES, target=target))


@pytest.mark.parametrize("name", ["transformer", "gatv2"])
def test_deterministic_layers_give_the_same_bits_in_any_order(gpu_target, name):
    layer = Layer(size=300)
    seeds = [{"seed": n} if gpu_target == "sim" else {} for n in (1, 2)]
    first, second = (
        layer.train(
            insum.compile(LAYERS[name], target=gpu_target, deterministic=True, **each)
        )
        for each in seeds
    )
    assert all(map(torch.equal, first, second))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
@pytest.mark.parametrize("format", ["auto", "block:16x16", "dense"])
def test_a_bias_and_an_activation_finish_a_product(target, format, dtype):
    generator = torch.Generator().manual_seed(0)
    W, B, bias = (
        torch.randint(-2, 3, shape, generator=generator).to(dtype)
        for shape in [(128, 64), (64, 64), (64,)]
    )
    W[16:48] = 0
    text = "C[i,n] = relu(A[i,k] * B[k,n] + bias[n])"
    f = insum.compile(text, target=target, formats={"A": format})
    tensors = {"A": insum.sparse(W.to_sparse()), "B": B, "bias": bias}
    assert f(**tensors).equal((W @ B + bias).relu())
    assert all("finish(" in each for each in list_kernels(f, tensors))
    if dtype == torch.half and target != "cpu" and format != "auto":
        assert "mma" in f.explain(**tensors).partition("tensor cores:")[2]


def test_what_is_costly_to_compute_again_stays_in_memory():
    f = insum.compile("H[j,n] = gelu(X[j,n]); C[i,n] = A[i,j] * H[j,n]", arch="sm_90a")
    coords = np.random.default_rng(0).integers(4096, size=(2, 400_000))
    A = insum.sparse((coords, np.ones(400_000, "f4"), (4096, 4096)))
    kernels = list_kernels(f, {"A": A, "X": np.ones((4096, 128), "f4")})
    assert kernels[0].startswith("kernel: H[j,n] =")


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["transformer", "gatv2"])
def test_a_planned_layer_allocates_nothing_for_each_entry(name):
    f, nodes = insum.compile(LAYERS[name]), 20_000
    Q, K, V = (torch.randn(nodes, 4, 32, device="cuda").requires_grad_() for _ in "QKV")
    tensors = {"Q": Q, "K": K, "V": V, "a": Q[0].detach()}
    tensors = {name: each for name, each in tensors.items() if name in f.tensors}

    rows = torch.arange(nodes * 120, device="cuda") // 120
    columns = (rows + 37 * (torch.arange(len(rows), device="cuda") % 120)) % nodes
    ones = torch.ones(len(rows), device="cuda")
    A = insum.sparse((torch.stack([rows, columns]), ones, (nodes, nodes)))
    for _ in range(2):
        gc.collect()
        # A call frees what earlier ones have released.
        insum.synchronize()
        insum.einsum("s = x[i]", x=ones[:1])
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(f(A=A, **tensors), [Q, K, V], Q)
    # A float for each entry and head would take as much as four more of Q.
    assert 4 * Q.nbytes <= torch.cuda.max_memory_allocated() - before < 6.5 * Q.nbytes
