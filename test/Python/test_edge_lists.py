"""A GPU sorts an edge list inside the call, and gives the same numbers for it."""

import pytest

import insum

torch = pytest.importorskip("torch")

PRODUCT = "C[T[e],n] += v[e] * B[S[e],n]"
ATTENTION = "O[T[e],h,d] += softmax[e by T[e]](Q[T[e],h,c] * K[S[e],h,c]) * V[S[e],h,d]"
ROWS, EDGES = 700, 9000
TARGETS = {
    "even": lambda: torch.randint(ROWS, (EDGES,)),
    "hubs": lambda: (torch.rand(EDGES) ** 6 * ROWS).long(),
    "sorted": lambda: (torch.rand(EDGES) ** 3 * ROWS).long().sort().values,
    "one row": lambda: torch.full((EDGES,), ROWS - 1),
    "strided i32": lambda: torch.randint(ROWS // 9, (EDGES, 3)).int()[:, 1] * 9,
}


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def make_product(targets, width=8, rows=ROWS):
    count = len(targets)
    return {
        "C": (rows, width),
        "T": targets,
        "S": torch.randint(50, (count,)),
        "v": torch.randn(count),
        "B": torch.randn(50, width),
    }


def add_up(tensors):
    T, S, v, B = (tensors[name].cpu() for name in "TSvB")
    start = tensors["C"]
    start = torch.zeros(start) if isinstance(start, tuple) else start
    terms = v[:, None].double() * B.double()[S]
    return start.double().index_add(0, T[T >= 0], terms[T >= 0])


def list_steps(text, tensors, **options):
    lines = insum.compile(text, arch="sm_90a", **options).explain(**tensors)
    return [
        line for line in lines.splitlines() if line.startswith(("kernel:", "sort:"))
    ]


def count_sorts(text, tensors, **options):
    return sum(x.startswith("sort:") for x in list_steps(text, tensors, **options))


@pytest.mark.parametrize("width", [1, 8, 128])
@pytest.mark.parametrize("name", TARGETS)
def test_a_sorted_product_adds_up_every_edge(gpu_target, name, width):
    tensors = make_product(TARGETS[name](), width)
    assert count_sorts(PRODUCT, tensors, deterministic=True) == 1
    found = insum.compile(PRODUCT, target=gpu_target, deterministic=True)(**tensors)
    torch.testing.assert_close(found.double(), add_up(tensors), rtol=1e-5, atol=2e-4)


@pytest.mark.parametrize("rows", [1, 255, 257, 40_000])
def test_a_given_output_keeps_what_it_held(gpu_target, rows):
    tensors = make_product(torch.randint(rows, (EDGES,)), rows=rows)
    tensors["C"] = torch.randn(tensors["C"])
    expected = add_up(tensors)
    insum.compile(PRODUCT, target=gpu_target, deterministic=True)(**tensors)
    torch.testing.assert_close(tensors["C"].double(), expected, rtol=1e-5, atol=2e-4)


def test_only_a_list_that_gains_is_sorted():
    def make(count, width, rows=10_000):
        return make_product(torch.zeros(count, dtype=torch.int64), width, rows)

    assert count_sorts(PRODUCT, make(1 << 20, 128)) == 1
    assert count_sorts(PRODUCT, make(1 << 13, 128)) == 0
    assert count_sorts(PRODUCT, make(1 << 20, 1)) == 0
    assert count_sorts(PRODUCT, make(1 << 20, 128), unique=["T"]) == 0
    # A plan would also write the rows that the list lacks.
    tensors = make(1 << 20, 128) | {"C": torch.zeros(10_000, 128)}
    assert count_sorts(PRODUCT.replace("+=", "="), tensors) == 0


def test_the_statements_of_a_program_share_a_sort():
    tensors = make_product(torch.zeros(1 << 20, dtype=torch.int64), 128)
    tensors["M"] = torch.zeros(tensors["C"])
    text = PRODUCT + "; M[T[e],n] max= B[S[e],n]"
    steps = list_steps(text, tensors, outputs=["C", "M"])
    assert sum(each.startswith("sort:") for each in steps) == 1
    assert sum("[T_M[p],n]" in each for each in steps) == 2


@pytest.mark.parametrize("count", [11, EDGES])
@pytest.mark.parametrize("rest", ["y[i] = t[i]", "y[i] += t[i]", "y[i] = u[i] + t[i]"])
def test_a_scatter_that_takes_over_a_copy_still_clears(gpu_target, count, rest):
    T, v = torch.randint(ROWS, (count,)), torch.randn(count)
    tensors = {"y": torch.ones(ROWS), "T": T, "v": v}
    tensors |= {"u": torch.ones(ROWS)} if "u" in rest else {}
    insum.compile(f"t[T[e]] += v[e]; {rest}", target=gpu_target)(**tensors)
    expected = torch.full((ROWS,), float("+" in rest)).index_add(0, T, v)
    torch.testing.assert_close(tensors["y"], expected)


def test_a_product_of_matrices_at_each_position_is_not_sorted():
    tensors = {
        "X": (30_000, 128),
        "S": torch.zeros(400_000, dtype=torch.int64),
        "H": torch.empty(400_000, 64),
        "W": torch.empty(128, 64),
    }
    assert count_sorts("X[S[e],c] += H[e,m] * W[c,m]", tensors) == 0


def test_axes_of_different_lengths_each_check_the_list(gpu_target):
    T = torch.randint(ROWS, (EDGES,))
    B = torch.randn(ROWS, 4)
    f = insum.compile("C[T[e],n] += B[T[e],n]", target=gpu_target, deterministic=True)
    for rows in ROWS, ROWS + 9:
        expected = torch.zeros(rows, 4).index_add(0, T, B[T])
        torch.testing.assert_close(f(C=(rows, 4), T=T, B=B), expected)
    T[5] = ROWS
    with pytest.raises(insum.Error, match=r"T\[5\]"):
        f(C=(ROWS + 9, 4), T=T, B=B)


@pytest.mark.parametrize("name", ["T", "S"])
@pytest.mark.parametrize("value", [-1, ROWS, 2**40])
def test_a_bad_value_is_named(gpu_target, name, value):
    tensors = make_product(TARGETS["hubs"]())
    tensors[name][4321] = value
    with pytest.raises(insum.Error, match=rf"{name}\[4321\]"):
        insum.compile(PRODUCT, target=gpu_target, deterministic=True)(**tensors)


def test_padding_gives_no_term(gpu_target):
    tensors = make_product(TARGETS["hubs"]())
    tensors["T"][::3] = -1
    tensors["v"][::3] = torch.nan
    options = {"deterministic": True, "padding": -1}
    assert count_sorts(PRODUCT, tensors, **options) == 1
    found = insum.compile(PRODUCT, target=gpu_target, **options)(**tensors)
    torch.testing.assert_close(found.double(), add_up(tensors), rtol=1e-5, atol=2e-4)


def make_attention(targets):
    shapes = {"Q": ROWS, "K": 60, "V": 60}
    return {
        "O": (ROWS, 2, 8),
        "T": targets,
        "S": torch.randint(60, targets.shape),
        **{x: torch.randn(n, 2, 8).requires_grad_() for x, n in shapes.items()},
    }


def attend(tensors):
    T, S, Q, K, V = (tensors[name] for name in "TSQKV")
    T, S = T[(T >= 0) & (S >= 0)], S[(T >= 0) & (S >= 0)]
    weights = (Q.double()[T] * K.double()[S]).sum(-1).exp()
    totals = weights.new_zeros(ROWS, 2).index_add(0, T, weights)
    messages = (weights / totals[T])[..., None] * V.double()[S]
    return messages.new_zeros(ROWS, 2, 8).index_add(0, T, messages)


@pytest.mark.parametrize(
    ("name", "padding"),
    [
        ("hubs", None),
        ("hubs", -1),
        ("even", -1),
        ("one row", None),
        ("strided i32", None),
    ],
)
def test_attention_and_its_gradients(gpu_target, name, padding):
    tensors = make_attention(TARGETS[name]())
    if padding:
        tensors["T"][::3] = tensors["S"][::5] = -1
        tensors["S"][tensors["T"] == 7] = -1
    leaves, seed = [tensors[x] for x in "QKV"], torch.randn(ROWS, 2, 8)
    f = insum.compile(ATTENTION, target=gpu_target, deterministic=True, padding=padding)
    found, expected = (
        [result.float(), *torch.autograd.grad(result, leaves, seed.to(result.dtype))]
        for result in (f(**tensors), attend(tensors))
    )
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["hubs", "one row"])
def test_a_softmax_by_a_padded_list_is_one_pass(gpu_target, name):
    text = "O[T[e],d] += softmax[e by T[e]](s[e]) * v[e,d]"
    T, s, v = TARGETS[name](), torch.randn(EDGES), torch.randn(EDGES, 8)
    T[::3], s[::3], v[::3] = -1, torch.nan, torch.nan
    tensors = {"O": (ROWS, 8), "T": T, "s": s, "v": v}
    options = {"deterministic": True, "padding": -1}
    assert sum("s[" in each for each in list_steps(text, tensors, **options)) == 1
    weights = torch.where(torch.arange(ROWS)[:, None] == T, s.double(), -torch.inf)
    expected = weights.softmax(1).nan_to_num() @ v.double().nan_to_num()
    found = insum.compile(text, target=gpu_target, **options)(**tensors)
    torch.testing.assert_close(found, expected.float())


@pytest.mark.gpu
def test_a_training_step_sorts_each_list_once():
    T, S = torch.randint(50_000, (2, 1 << 20), device="cuda")
    leaves = {x: torch.randn(50_000, 4, 32).cuda().requires_grad_() for x in "QKV"}
    f = insum.compile(ATTENTION)
    for _ in range(2):
        with torch.profiler.profile() as profile:
            f(O=(50_000, 4, 32), T=T, S=S, **leaves).sum().backward()
            torch.cuda.synchronize()
    assert sum("CountList" in each.name for each in profile.events()) == 2


@pytest.mark.parametrize(
    "text",
    [
        ATTENTION,
        """s[e,h] = Q[T[e],h,c] * K[S[e],h,c]
           p[e,h] = softmax[e by T[e]](s[e,h])
           O[T[e],h,d] += p[e,h] * V[S[e],h,d]""",
    ],
)
def test_attention_is_one_pass_over_a_sorted_list(text):
    ends = torch.zeros(1 << 20, dtype=torch.int64)
    tensors = {x: torch.zeros(50_000, 4, 32) for x in "QKV"}
    steps = list_steps(text, tensors | {"O": (50_000, 4, 32), "T": ends, "S": ends})
    assert sum("K[S[" in each or "V[S[" in each for each in steps) == 1


@pytest.mark.gpu
@pytest.mark.parametrize("deterministic", [False, True])
def test_a_graph_sorts_what_the_list_holds_when_it_is_replayed(deterministic):
    count, rows = 300_000, 20_000
    tensors = make_product((torch.rand(count) ** 4 * rows).long(), 128, rows)
    assert count_sorts(PRODUCT, tensors, deterministic=deterministic) == 1
    tensors |= {name: tensors[name].cuda() for name in "TSvB"}
    f = insum.compile(PRODUCT, deterministic=deterministic)
    first = f(**tensors)
    assert not deterministic or all(torch.equal(f(**tensors), first) for _ in range(20))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        found = f(**tensors)
    for power in 1, 9:
        tensors["T"].copy_((torch.rand(count) ** power * rows).long())
        graph.replay()
        expected = add_up(tensors)
        torch.testing.assert_close(found.cpu().double(), expected, rtol=1e-5, atol=2e-3)


BAG = "C[T[b,s],n] += w[b,s] * G[b,n]"


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("shape", [(1300, 7), (1, 9000), (9000, 1), (0, 5), (5, 0)])
def test_a_list_of_two_axes_is_sorted(gpu_target, shape, transposed):
    T = (torch.rand(shape) ** 4 * 91).int() - 1
    T = T.T.contiguous().T if transposed else T
    w, G = torch.randn(shape), torch.randn(shape[0], 12)
    tensors = {"C": (90, 12), "T": T, "w": w, "G": G}
    options = {"deterministic": True, "padding": -1}
    assert count_sorts(BAG, tensors, **options) == 1 or not T.numel()
    terms = (w[..., None] * G[:, None]).double()[T >= 0]
    expected = torch.zeros(90, 12).double().index_add(0, T[T >= 0], terms)
    found = insum.compile(BAG, target=gpu_target, **options)(**tensors)
    torch.testing.assert_close(found.double(), expected, rtol=1e-5, atol=1e-4)


def test_the_sort_of_two_axes_names_a_bad_value(gpu_target):
    T = torch.zeros(1300, 7, dtype=torch.int64)
    T[211, 5] = 90
    f = insum.compile(BAG, target=gpu_target, deterministic=True)
    with pytest.raises(insum.Error, match=r"T\[211, ?5\]"):
        f(C=(90, 12), T=T, w=torch.ones(1300, 7), G=torch.ones(1300, 12))


def test_a_sort_spares_a_narrow_output_its_workspace():
    T, w = torch.zeros(4096, 8, dtype=torch.int32), torch.ones(4096, 8).half()
    tensors = {"C": (100_000, 512), "T": T, "w": w, "G": torch.ones(4096, 512).half()}
    assert count_sorts(BAG, tensors) == 1


def test_a_list_that_is_sorted_in_memory_of_its_own(gpu_target):
    rows = 1 << 19
    tensors = make_product((torch.rand(EDGES) ** 6 * rows).long(), width=1, rows=rows)
    assert count_sorts(PRODUCT, tensors, deterministic=True) == 1
    found = insum.compile(PRODUCT, target=gpu_target, deterministic=True)(**tensors)
    torch.testing.assert_close(found.double(), add_up(tensors), rtol=1e-5, atol=2e-4)
