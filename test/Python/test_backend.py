"""torch.compile with the backend "insum" gives what PyTorch does without it."""

import copy
import functools

import pytest

torch = pytest.importorskip("torch")
insum_torch = pytest.importorskip("insum.torch")
functional = torch.nn.functional
Linear = torch.nn.Linear

NODES, EDGES, WIDTH = 40, 300, 8


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.compiler.reset()
    torch.manual_seed(0)
    return request.param


def without_inductor(module, inputs):
    """Inductor takes seconds for each graph, and adds nothing that these tests check."""
    from torch._dynamo.backends.debugging import aot_eager

    from insum._torch.backend import rewrite

    rewrite(module)
    return aot_eager(module, inputs)


def train(function, leaves, *arguments):
    result = function(*arguments)
    seed = (
        torch.arange(result.numel(), device=result.device).reshape(result.shape).sin()
    )
    gradients = torch.autograd.grad(
        result, leaves, seed.to(result.dtype), materialize_grads=True
    )
    return result, *gradients


def make_layer(nn, name):
    network = functools.partial(Linear, out_features=WIDTH)
    aggregators = ["mean", "min", "max", "std"]
    return {
        "GCN": lambda: nn.GCNConv(WIDTH, WIDTH),
        "SAGE": lambda: nn.SAGEConv(WIDTH, WIDTH),
        "GIN": lambda: nn.GINConv(network(WIDTH), train_eps=True),
        "GAT": lambda: nn.GATConv(WIDTH, 4, heads=2),
        "GATv2": lambda: nn.GATv2Conv(WIDTH, 4, heads=2, edge_dim=3),
        "Transformer": lambda: nn.TransformerConv(WIDTH, 4, heads=2, edge_dim=3),
        "EdgeConv": lambda: nn.EdgeConv(network(2 * WIDTH)),
        "PNA": lambda: nn.PNAConv(
            WIDTH,
            WIDTH,
            aggregators,
            ["amplification"],
            torch.tensor([1, 3, 4]),
            towers=2,
        ),
        "SchNet": lambda: nn.models.schnet.InteractionBlock(WIDTH, 3, WIDTH, 2.0),
    }[name]()


def make_graph(name, nodes, edges, device):
    place = {"device": device, "dtype": torch.float64}
    x = torch.randn(nodes, WIDTH, **place, requires_grad=True)
    ends = torch.randint(nodes - 2, (2, edges), device=device)
    lengths = [torch.rand(edges, **place, requires_grad=True)] * (name == "SchNet")
    has_features = name in ("GATv2", "Transformer", "SchNet")
    return x, ends, *lengths, *[torch.randn(edges, 3, **place)] * has_features


LAYERS = [
    "GCN",
    "SAGE",
    "GIN",
    "GAT",
    "GATv2",
    "Transformer",
    "EdgeConv",
    "PNA",
    "SchNet",
]


@pytest.mark.parametrize("name", LAYERS)
def test_an_unchanged_layer_on_changing_graphs(pyg, name, device):
    layer = make_layer(pyg.nn, name).to(device, torch.float64)
    backend = "insum" if device == "cuda" or name == "Transformer" else without_inductor
    compiled = torch.compile(layer, backend=backend)
    for step in range(4):
        graph = make_graph(name, NODES + 3 * step, EDGES + 17 * step, device)
        leaves = [x for x in (*graph, *layer.parameters()) if x.requires_grad]
        with torch.compiler.set_stance("fail_on_recompile" if step > 1 else "default"):
            found = train(compiled, leaves, *graph)
        torch.testing.assert_close(found, train(layer, leaves, *graph))
    report = insum_torch.explain(layer, *graph)
    assert "took: scatter" in report
    assert ("softmax[" in report) == (name in ("GAT", "GATv2", "Transformer"))


def test_attention_with_dropout_draws_one_mask(pyg, device):
    layer = pyg.nn.TransformerConv(WIDTH, 4, 2, dropout=0.5).to(device, torch.float64)
    graph = make_graph("", NODES, EDGES, device)
    results = []
    for function in layer, torch.compile(layer, backend=without_inductor):
        torch.manual_seed(1)
        results.append(train(function, [*layer.parameters()], *graph))
    torch.testing.assert_close(*results)
    assert "softmax[" in insum_torch.explain(layer, *graph)


def scatter(x, index, source):
    return torch.zeros_like(x).index_add(0, index, source)


def spread(index, like):
    return index[:, None].expand_as(like)


def softmax(s, T, x):
    top = x.new_full((len(x),), -torch.inf).index_reduce(0, T, s.detach(), "amax")
    weights = (s - top[T]).exp()
    return weights / x.new_zeros(len(x)).index_add(0, T, weights)[T]


def change_between(x, w, T, S):
    table = x * 2
    rows = table[S]
    table.add_(1)
    return scatter(x, T, rows * w[:, None]) + table


def change_rows(x, w, T, S):
    rows = x[S]
    view = rows.unsqueeze(0)
    functional.relu(rows, True)
    return scatter(x, T, view[0] * rows)


def ignore_the_result(x, w, T, S):
    out = torch.zeros_like(x)
    alias = out.view(-1)
    out.index_add_(0, T, x[S])
    return out.index_add_(0, S, x[T] * w[:, None]).view(-1) * alias


def without_gradients(x, w, T, S):
    with torch.no_grad():
        rows = x[S] * 2
    return scatter(x, T, rows * x[S])


def keep_the_best(x, w, T, S):
    rows = x[S.view(-1, 5)]
    scores = (rows * x[:1]).sum(2, keepdim=True)
    return torch.where(scores >= scores.topk(2, 1)[0][:, -1:], rows, 0.0).sum(1)


def update_the_table(x, w, T, S):
    h = x * 2
    h += scatter(x, T, h[S] * w[:, None])
    return h.index_add_(0, S, h[T] * w[:, None])


def checkpointed(x, w, T, S):
    def attend(x, w):
        return scatter(x, T, softmax(w, T, x)[:, None] * x[S]).sin()

    return torch.utils.checkpoint.checkpoint(attend, x, w, use_reentrant=False)


def push_forward(x, w, T, S):
    forward = torch.autograd.forward_ad
    with forward.dual_level():
        dual = forward.make_dual(x, x.detach().cos())
        return forward.unpack_dual(scatter(x, T, dual[S] * 2) + dual).tangent + x


TAKEN = {
    "a threshold that is one of the values": keep_the_best,
    "a table that is updated": update_the_table,
    "checkpointing": checkpointed,
    "a transposed start": lambda x, w, T, S: (
        x.t().index_add(1, T, x.t()[:, S]).view(-1)
    ),
    "other quotients": lambda x, w, T, S: (
        scatter(x, T, x[S].exp() / (S + 1)[:, None])
        + x[None, :6].exp().div(x.gather(0, spread(T[:6], x[:6]))).sum()
    ),
    "index_add": lambda x, w, T, S: scatter(x, T, w[:, None] * x[S]),
    "negative indices": lambda x, w, T, S: scatter(x, T, x[S - 20] * x[T]),
    "index_put": lambda x, w, T, S: x.index_put((T - 9,), x[S] ** 2, accumulate=True),
    "alpha": lambda x, w, T, S: x.index_add(0, T, x[S].sub(x[T], alpha=3), alpha=-2),
    "columns": lambda x, w, T, S: x.new_zeros(WIDTH, NODES).index_add(
        1, T, x.t()[:, S]
    ),
    "embedding": lambda x, w, T, S: functional.embedding(S.view(-1, 6), x).mean(1),
    "scores": lambda x, w, T, S: -(x[S] - x[T]).abs().sum(-1, keepdim=True) / 3,
    "two indices": lambda x, w, T, S: (x[S[:, None], T[:5] % WIDTH] * w[:5]).amax(1),
    "nested": lambda x, w, T, S: scatter(x, T, x.index_select(0, S.index_select(0, T))),
    "gather": lambda x, w, T, S: x.gather(0, S[: 5 * WIDTH].view(5, -1)).logsumexp(0),
    "each element": lambda x, w, T, S: x.new_zeros(NODES, 2).scatter_add(
        0, T.view(-1, 2), x.view(-1)[S.view(-1, 2)]
    ),
    "maximum with a start": lambda x, w, T, S: (x * 1).scatter_reduce_(
        0, spread(T, x[S]), x[S] * w[:, None], "amax"
    ),
    "minimum with zeros": lambda x, w, T, S: torch.zeros_like(x).index_reduce(
        0, T, x[S], "amin"
    ),
    "mean": lambda x, w, T, S: torch.zeros_like(x).index_reduce(
        0, T, x[S], "mean", include_self=False
    ),
    "functions": lambda x, w, T, S: scatter(
        x, T, functional.gelu(1 - x[S]) / (2 + torch.sigmoid(x[T]).clamp(0.4, 0.6))
    ),
    "choices": lambda x, w, T, S: scatter(
        x, T, torch.where(x[S] > 0, x[T], -0.5).masked_fill((S > 30)[:, None], 2)
    ),
    "softmax": lambda x, w, T, S: softmax((x[S] * x[T]).sum(1) * 100, T, x),
    "weights used twice": lambda x, w, T, S: (
        scatter(x, S, (p := softmax(w, T, x))[:, None] * x[S]) + p.var()
    ),
    "neighbour lists": lambda x, w, T, S: (
        (x[S.view(-1, 5)].sum(2, keepdim=True)).softmax(1) * x[T.view(-1, 5)]
    ).sum(1),
    "broadcast sum": lambda x, w, T, S: scatter(
        x, T, x[S][:, None].expand(-1, 3, -1).sum(1)
    ),
    "split axis": lambda x, w, T, S: x.new_zeros(NODES, 2, 4).index_add(
        0, T, x[S].view(-1, 2, 4) * x[T].view(-1, 2, 4).permute(0, 1, 2)
    ),
    "a maximum of 0": lambda x, w, T, S: x.new_zeros(x.shape).index_reduce(
        0, T, (x - x.detach() * (x < 1))[S], "amax", include_self=False
    ),
    "a minimum of 0": lambda x, w, T, S: x.new_zeros(x.shape).scatter_reduce(
        0, spread(T, x[S]), x[S] - x[T], "amin", include_self=False
    ),
    "a table that changes": change_between,
    "rows that change": change_rows,
    "an alias of the output": ignore_the_result,
    "no_grad": without_gradients,
    "detach": lambda x, w, T, S: scatter(x, T, x[S].detach() * x[T]),
    "padding_idx": lambda x, w, T, S: scatter(x, T, functional.embedding(S, x, 3)),
}
LEFT = {
    "forward mode": push_forward,
    "torch.func": lambda x, w, T, S: torch.vmap(lambda v: scatter(x, T, x[S]) * v)(
        w[:2]
    ),
    "only broadcast": lambda x, w, T, S: x.new_zeros(1, WIDTH).index_add(
        0, T.new_zeros(1).expand(EDGES), x[S] + 1
    ),
    "no statement reduces by prod": lambda x, w, T, S: x.index_reduce(
        0, T, x[S], "prod"
    ),
    "no statement reduces by mean": lambda x, w, T, S: x.index_reduce(
        0, T, x[S], "mean"
    ),
    "it overwrites part": lambda x, w, T, S: x.index_reduce(
        0, T, x[S], "amax", include_self=False
    ),
    "it gathers nothing": lambda x, w, T, S: w.new_zeros(NODES).index_add(0, T, w),
    "differ in shape": lambda x, w, T, S: x.scatter_add(0, T[:, None], x[S, :1]),
    "it gives torch.int64": lambda x, w, T, S: w * S.index_add(0, T, S),
}


def make_operands(device, dtype=torch.float64):
    x, w = (
        torch.randn(shape, device=device, dtype=dtype, requires_grad=True)
        for shape in ((NODES, WIDTH), EDGES)
    )
    return x, w, *torch.randint(NODES - 2, (2, EDGES), device=device)


@pytest.mark.filterwarnings("ignore:index_reduce")
@pytest.mark.parametrize("name", TAKEN | LEFT)
def test_pytorchs_meaning_holds(name, device):
    function, operands = (TAKEN | LEFT)[name], make_operands(device)
    found, expected = (
        train(each, operands[:2], *operands)
        for each in (torch.compile(function, backend=without_inductor), function)
    )
    torch.testing.assert_close(found, expected)
    report = insum_torch.explain(function, *operands)
    assert "took:" in report if name in TAKEN else name in report
    assert ("softmax[" in report) == (
        name in ("softmax", "weights used twice", "neighbour lists", "checkpointing")
    )


def test_an_index_out_of_range_is_an_error():
    x, w, T, S = make_operands("cpu")
    compiled = torch.compile(TAKEN["index_add"], backend=without_inductor)
    for bad in (T, S - NODES - 3), (T - 1, S):
        with pytest.raises(Exception, match="outside"):
            compiled(x, w, *bad)


def test_autocast_and_inductors_options(pyg, device):
    layer = pyg.nn.TransformerConv(WIDTH, 4, heads=2).to(device)
    x, ends = make_graph("", NODES, EDGES, device)
    compiled = torch.compile(layer, backend="insum", options={"epilogue_fusion": False})
    with torch.autocast(device, torch.bfloat16):
        found, expected = compiled(x.float(), ends), layer(x.float(), ends)
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03)


def test_what_is_kept_may_be_saved_elsewhere_or_made_again(pyg, device):
    layer = pyg.nn.TransformerConv(WIDTH, 4, heads=2).to(device, torch.float64)
    graph = make_graph("", NODES, EDGES, device)
    compiled = torch.compile(copy.deepcopy(layer), backend=without_inductor)

    def offload(*graph):
        with torch.autograd.graph.saved_tensors_hooks(torch.clone, lambda x: x):
            return compiled(*graph)

    def checkpoint(*graph):
        return torch.utils.checkpoint.checkpoint(compiled, *graph, use_reentrant=False)

    for function in offload, checkpoint:
        torch.testing.assert_close(
            train(function, graph[:1], *graph), train(layer, graph[:1], *graph)
        )


def test_explain_names_a_sparse_tensor_of_pytorch():
    M, x = torch.eye(4).to_sparse(), torch.ones(4, 2)
    text = insum_torch.explain(lambda M, x: torch.sparse.mm(M, x).relu(), M, x)
    assert "left: the ops on a sparse tensor" in text
