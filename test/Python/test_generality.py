"""The kernels that keep an unforeseen statement from being slow, and their numbers."""

import os

import pytest

import insum

torch = pytest.importorskip("torch")

LAYER = "y[b,o] = x[b,i] * W[o,i]"


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def explain(text, **tensors):
    return insum.compile(text, arch="sm_90a").explain(**tensors)


def run(text, target, **tensors):
    """A real GPU gets its operands there, so that it also packs them."""
    if target == "cuda":
        tensors = {
            name: each if isinstance(each, tuple) else each.to(torch.device("cuda"))
            for name, each in tensors.items()
        }
    return insum.compile(text, target=target)(**tensors).cpu()


def assert_close(found, expected, share=1e-5):
    allowed = share * expected.abs().nan_to_num(0, 0, 0).max().item()
    torch.testing.assert_close(
        found.to(expected.dtype), expected, rtol=0, atol=allowed, equal_nan=True
    )


def prune(rows, columns, density, dtype=torch.float32):
    mask = torch.rand(rows, columns) < density
    dense = torch.randn(rows, columns, dtype=dtype) * mask
    return dense, insum.sparse((mask.nonzero().T, dense[mask], dense.shape))


@pytest.mark.parametrize("left", [False, True])
@pytest.mark.parametrize("right", [False, True])
@pytest.mark.parametrize("shape", [(520, 260, 500), (4001, 30, 259), (33, 20, 60_000)])
def test_a_dense_product_in_f32_is_tiled_in_shared_memory(
    gpu_target, shape, left, right
):
    rows, columns, depth = shape
    A = torch.randn(depth, rows).T if left else torch.randn(rows, depth)
    B = torch.randn(columns, depth).T if right else torch.randn(depth, columns)
    text = "C[i,n] = A[i,k] * B[k,n]"
    # With wgmma, some of these would be split into parts instead.
    f = insum.compile(text, target=gpu_target, arch="sm_90")
    assert left or not right or "stages = 3" in f.explain(A=A, B=B)
    assert_close(f(A=A, B=B), A.double() @ B.double())


def test_a_tiled_product_gathers_along_its_sum(gpu_target):
    X, G, S = (
        torch.randn(900, 64),
        torch.randn(20_000, 64),
        torch.randint(900, (20_000,)),
    )
    text = "W[c,m] = X[S[e],c] * G[e,m]"
    assert "stages = 3" in explain(text, X=X, G=G, S=S)
    assert_close(run(text, gpu_target, X=X, G=G, S=S), X.double()[S].T @ G.double())


def test_operands_are_transposed_for_a_sparse_layer(target):
    dense, W = prune(1500, 1200, 0.012)
    x = torch.randn(516, 1200)
    options = {"target": "cpu"} if target == "cpu" else {"arch": "sm_90a"}
    assert "x_copy[" in insum.compile(LAYER, **options).explain(x=x, W=W)
    assert_close(run(LAYER, target, x=x, W=W), x.double() @ dense.double().T)


def test_a_table_that_is_stored_by_columns_is_copied_only_if_that_pays():
    text, table = "E[b,d] = W[I[b,s],d]", torch.empty(64, 200_000).T
    many, few = (torch.zeros(bags, 40, dtype=torch.int64) for bags in (50_000, 50))
    assert "W_copy[" in explain(text, W=table, I=many)
    assert "W_copy[" not in explain(text, W=table, I=few)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
def test_a_dense_array_keeps_its_holes_from_an_infinity(target, dtype):
    _, W = prune(512, 512, 0.45, dtype)
    values, (rows, columns) = W.values, W.coords.long()
    values[::50] = 0
    W = W.with_values(values)
    x = torch.randn(520, 512).to(dtype)
    x[3, 7], x[400, 100], x[519, 511] = torch.inf, torch.nan, -torch.inf
    assert "format of W: dense" in explain(LAYER, x=x, W=W)
    assert "format of W: dense" in insum.compile(LAYER, target="cpu").explain(x=x, W=W)
    expected = torch.zeros(520, 512, dtype=torch.float64)
    for at in range(0, 520, 40):
        terms = x[at : at + 40, columns].double() * values.double()
        expected[at : at + 40].index_add_(1, rows, terms)
    assert expected[3].isnan().any()
    assert expected[3].isfinite().any()
    assert_close(
        run(LAYER, target, x=x, W=W), expected, 2 * torch.finfo(dtype).eps + 1e-5
    )
    assert torch.equal(W.with_values(values).values.signbit(), values.signbit())


def test_a_scale_beyond_f32_keeps_a_product_off_tensor_cores(gpu_target):
    x, y = torch.ones(64, 64, dtype=torch.float16), torch.zeros(64, 64)
    insum.compile("y[b,o] += 1e39 * x[b,i] * W[o,i]", target=gpu_target)(y=y, x=x, W=x)
    assert y.isposinf().all()


@pytest.mark.parametrize("combiner", ["+=", "max="])
@pytest.mark.parametrize("width", [(), (4,)])
def test_colliding_terms_go_to_private_copies(gpu_target, combiner, width):
    index, w = torch.randint(20, (400_000,)), torch.randn(400_000, *width)
    axis = ",n" * len(width)
    text = f"c[I[p]{axis}] {combiner} w[p{axis}]"
    start = torch.randn(21, *width)
    wanted = "table = " if combiner == "+=" and not width else "copies = "
    assert wanted in explain(text, c=start, I=index, w=w)
    expected = start.double().index_add(0, index, w.double())
    if combiner == "max=":
        cells = index.view(-1, *[1] * len(width)).expand_as(w)
        expected = start.double().scatter_reduce(0, cells, w.double(), "amax")
    assert_close(run(text, gpu_target, c=start, I=index, w=w), expected)


def test_a_narrow_scatter_touches_only_its_cells(target):
    text = "T[I[b,s],d] += G[b,d]"
    T, G = torch.randn(50_000, 16).bfloat16(), torch.randn(300, 16).bfloat16()
    index = torch.randint(40, (300, 8)) * 1000
    assert "workspace[d0,d1]" not in explain(text, T=T, I=index, G=G)
    sums = T.double().index_add(0, index.flatten(), G.double().repeat_interleave(8, 0))
    found = run(text, target, T=T, I=index, G=G)
    torch.testing.assert_close(found, sums.bfloat16(), rtol=2**-7, atol=1e-5)


def test_a_gathered_chain_is_contracted_in_order(target):
    text = "y[t,o] = x[t,i] * A[L[t],i,r] * B[L[t],r,o]"
    x, A, B = torch.randn(9, 200), torch.randn(3, 200, 4), torch.randn(3, 4, 150)
    tensors = {"x": x, "A": A, "B": B, "L": torch.randint(3, (9,))}
    assert "order: i is summed first" in explain(text, **tensors)
    L = tensors["L"]
    expected = (x.double()[:, None] @ A.double()[L] @ B.double()[L])[:, 0]
    assert_close(run(text, target, **tensors), expected)
    tensors["L"] = torch.tensor([0, 1, 3, 0, 0, 0, 0, 0, 0])
    with pytest.raises(insum.Error, match=r"L\[2\]"):
        insum.compile(text, target=target)(**tensors)


@pytest.mark.parametrize(
    "text", ["H[e,m] = X[S[e],c] * W[c,m]", "H[e,m] = 1 * relu(X[S[e],c] * W[c,m])"]
)
def test_rows_are_transformed_before_they_are_gathered(target, text):
    X, W, S = torch.randn(41, 64), torch.randn(64, 24), torch.randint(40, (5000,))
    # No edge has this row, so it must reach no result and no gradient.
    X[40] = torch.inf
    assert "for each row that could be gathered" in explain(text, X=X, W=W, S=S)
    leaves = [X.requires_grad_(), W.requires_grad_()]
    found = insum.compile(text, target=target)(X=X, W=W, S=S)
    expected = X.double()[S] @ W.double()
    expected = expected.relu() if "relu" in text else expected
    assert_close(found, expected)
    for ours, theirs in zip(
        *(torch.autograd.grad(each.sum(), leaves) for each in (found, expected)),
        strict=True,
    ):
        assert_close(ours, theirs, 1e-4)


def test_factors_that_share_no_sum_may_meet_first(target):
    text = "X[i,j,k] = U[i,r] * V[j,r] * W[k,r]"
    U, V, W = (torch.randn(length, 40) for length in (300, 14, 20))
    assert "V and W are multiplied first" in explain(text, U=U, V=V, W=W)
    expected = torch.einsum("ir,jr,kr->ijk", U.double(), V.double(), W.double())
    assert_close(run(text, target, U=U, V=V, W=W), expected)


@pytest.mark.parametrize("dtype", [torch.complex64, torch.complex128])
@pytest.mark.parametrize("width", [(), (5,), (32,)])
def test_a_complex_product_gathers_each_row_once(target, dtype, width):
    dense, A = prune(90, 70, 0.1, dtype)
    axis = ",c" * len(width)
    text, X = f"Y[i{axis}] += A[i,j] * X[j{axis}]", torch.randn(70, *width, dtype=dtype)
    start = torch.randn(90, *width, dtype=dtype)
    steps = explain(text, Y=start, A=A, X=X).splitlines()
    assert sum(each.startswith("kernel:") and "X_" in each for each in steps) == 1
    expected = start + dense @ X
    assert_close(run(text, target, Y=start, A=A, X=X), expected)


@pytest.mark.parametrize(
    ("text", "formula"),
    [
        ("s[b,t] = q[b,d] * K[b,t,d]", lambda q, K: (K @ q[..., None])[..., 0]),
        (
            "s[b,t] = softmax[t](q[b,d] * K[b,t,d])",
            lambda q, K: (K @ q[..., None])[..., 0].softmax(1),
        ),
    ],
)
def test_a_length_that_keeps_changing_stops_compiling(target, text, formula):
    f, q = insum.compile(text, target=target), torch.randn(3, 8)
    counts = []
    for length in range(601, 631, 2):
        K = torch.randn(3, length, 8)
        assert_close(f(q=q, K=K), formula(q.double(), K.double()))
        counts.append(f.costs.compilations)
    assert counts[2] == counts[-1]


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.float32, torch.float64, torch.int64]
)
@pytest.mark.parametrize("shape", [(1, 401, 513), (3, 40, 2000), (7, 128, 256)])
def test_a_transposition_passes_through_shared_memory(gpu_target, shape, dtype):
    text = "y[b,j,i] = x[b,i,j] * g[j]"
    large = {
        "x": torch.empty(2, 4096, 4096, dtype=dtype),
        "g": torch.empty(4096, dtype=dtype),
    }
    schedule = explain(text, **large).split("schedule: ")[1].splitlines()[0]
    x, g = torch.randint(-9, 9, shape).to(dtype), torch.randint(9, shape[-1:]).to(dtype)
    f = insum.compile(text, target=gpu_target, schedule=schedule)
    assert "st.shared" in f.emit("ptx", x=x, g=g)
    assert torch.equal(f(x=x, g=g), (x * g).mT)


@pytest.mark.parametrize("depth", [1, 1000, 9001, 16_384])
@pytest.mark.parametrize("rows", [0, 16, 70])
def test_a_spread_sum_takes_each_term_once(gpu_target, rows, depth):
    A, B = (torch.randint(-3, 4, x).half() for x in ((rows, depth), (depth, 24)))
    schedule = (
        "#insum.schedule<family = tiles, run = [32, 32, 2048], tile = [32, 32, 32], "
        "layout = <lanes = [2, 1, 1]>, threads = 64, stages = 3, spread = 22>"
    )
    f = insum.compile(
        "C[i,n] = A[i,k] * B[k,n]",
        target=gpu_target,
        schedule=schedule,
        out_dtype="f32",
    )
    assert torch.equal(f(A=A, B=B), A.float() @ B.float())


@pytest.mark.parametrize("transposed", ["", "A", "B"])
@pytest.mark.parametrize(
    "shape", [(20, 70, 300), (300, 20, 70), (5000, 3, 2), (1, 1, 9000)]
)
def test_a_complex_product_is_one_real_one_with_its_gradients(
    gpu_target, shape, transposed
):
    rows, depth, columns = shape
    A, B, seed = (
        torch.randn(x, dtype=torch.complex64)
        for x in ((rows, depth), (depth, columns), (rows, columns))
    )
    A, B = (
        x.T.contiguous().T if name == transposed else x
        for name, x in zip("AB", (A, B), strict=True)
    )
    leaves, text = (A.requires_grad_(), B.requires_grad_()), "C[i,n] = A[i,k] * B[k,n]"
    assert "kernel: C_parts[" in explain(text, A=A.detach(), B=B.detach())
    found, expected = (
        insum.compile(text, target=gpu_target)(A=A, B=B),
        A.cdouble() @ B.cdouble(),
    )
    assert_close(found.detach(), expected.detach())
    for pair in zip(
        torch.autograd.grad(found, leaves, seed),
        torch.autograd.grad(expected, leaves, seed.cdouble()),
        strict=True,
    ):
        assert_close(*pair)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64])
@pytest.mark.parametrize("width", [(), (3,)])
def test_the_threads_of_a_narrow_scatter_each_take_a_copy(dtype, width):
    axis = ",n" * len(width)
    f = insum.compile(f"c[I[p]{axis}] += w[p{axis}]", target="cpu", padding=-1)
    for terms in 300_001, 299_000:
        index = torch.randint(-1, 500, (terms,))
        w, start = (torch.randint(-2, 3, (n, *width)) for n in (terms, 501))
        tensors = {"c": start.to(dtype, copy=True), "I": index, "w": w.to(dtype)}
        assert ("copies = " in f.explain(**tensors)) == (
            len(os.sched_getaffinity(0)) > 1
        )
        expected = start.index_add(0, index[index >= 0], w[index >= 0])
        assert torch.equal(f(**tensors), expected.to(dtype))


def test_copies_in_a_given_schedule_for_the_cpu():
    schedule = (
        "#insum.schedule<family = cores, run = [1], tile = [1], "
        "layout = <lanes = [1]>, copies = 2>"
    )
    f = insum.compile("c[I[p]] += w[p]", target="cpu", schedule=schedule)
    tensors = {"c": (3,), "I": torch.arange(999) % 3, "w": torch.ones(999)}
    assert f(**tensors).tolist() == [333] * 3
    with pytest.raises(insum.Error, match="only for a sum that is split"):
        insum.compile("c[p] = w[p]", target="cpu", schedule=schedule)(w=tensors["w"])


@pytest.mark.parametrize(
    ("cell", "lookups"),
    [("I[b,s],d", "I"), ("d,I[b,s]", "I"), ("I[b,s],d,J[s]", "IJ")],
)
@pytest.mark.parametrize("combiner", ["+=", "max="])
def test_the_cpu_keeps_a_narrow_scatter_in_a_row_for_each_term(cell, lookups, combiner):
    f = insum.compile(f"T[{cell}] {combiner} G[b,d]", target="cpu", padding=-1)
    lengths = {"I": 20_000, "d": 9, "J": 3}
    axes = [each[0] for each in cell.replace("b,s", "").split(",")]
    for batch in 70, 61, 0:
        given = {"I": torch.randint(-1, 30, (batch, 8)), "J": torch.randint(3, (8,))}
        G = torch.randint(-9, 10, (batch, 9)).half()
        T = torch.randint(-9, 10, [lengths[each] for each in axes]).half()
        expected = T.clone()
        for b, s in (given["I"] >= 0).nonzero().tolist():
            place = {"I": given["I"][b, s], "d": slice(None), "J": given["J"][s]}
            at = tuple(place[each] for each in axes)
            combine = torch.add if combiner == "+=" else torch.maximum
            expected[at] = combine(expected[at], G[b])
        tensors = {"T": T, "G": G} | {name: given[name] for name in lookups}
        assert not batch or "slots[" in f.explain(**tensors)
        assert torch.equal(f(**tensors), expected)


@pytest.mark.parametrize("width", [1, 16])
def test_a_narrow_scatter_keeps_the_cells_of_each_batch_apart(width):
    X = torch.zeros(2, 50_000, width, dtype=torch.half, requires_grad=True)
    index = torch.tensor([[0, 1], [1, 2]])
    seed = torch.tensor([[1, 2], [10, 20]]).half()[..., None].expand(-1, -1, width)
    insum.einsum("Y[b,p,c] = X[b,I[b,p],c]", X=X, I=index).backward(seed)
    assert X.grad[:, :3, -1].tolist() == [[1, 2, 0], [0, 10, 20]]
    T = torch.zeros(50_000, 6, width, dtype=torch.half)
    G = torch.tensor([[1, 2, 3]]).half()
    insum.einsum("T[I[p],2*d,c] += G[p,d]", T=T, I=torch.tensor([7]), G=G)
    assert T[7, :, -1].tolist() == [1, 0, 2, 0, 3, 0]
