"""A new sparse tensor runs from its own arrays, until a plan would pay."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from test_tensor_cores import SPMM, draw

import insum

torch = pytest.importorskip("torch")
rng = np.random.default_rng(0)
LAYOUTS = ["csr", "csc", "coo"]
SIZE = 704


@pytest.fixture
def device(target):
    return "cuda" if target == "cuda" else "cpu"


def make_matrix(entries=6000, size=SIZE):
    """Unsorted, with duplicates, empty rows, and long ones at both ends."""
    coords = (size * rng.random((2, entries)) ** 4).astype(np.int64)
    coords[:, ::5] = size - 1 - coords[:, ::5]
    coords[coords % 7 == 3] = 1
    return sp.coo_array((draw(entries, dtype=np.float32), coords), (size, size))


def convert(matrix, layout, device, index="int64", dtype=torch.float32):
    matrix = matrix.asformat(layout)
    arrays = (
        [np.array(matrix.coords)]
        if layout == "coo"
        else [matrix.indptr, matrix.indices]
    )
    arrays = [torch.tensor(each.astype(index), device=device) for each in arrays]
    values = torch.tensor(matrix.data, device=device).to(dtype)
    make = getattr(torch, f"sparse_{layout}_tensor")
    return make(*arrays, values, matrix.shape, check_invariants=False)


STATEMENTS = {
    SPMM: lambda A, B: A @ B,
    "C[k,n] = A[i,k] * B[i,n]": lambda A, B: A.T @ B,
    "C[i] = A[i,k] * B[k,0]": lambda A, B: A @ B[:, 0],
    "C[k] = A[i,k] * B[i,0]": lambda A, B: A.T @ B[:, 0],
    "C[n] = A[i,k] * B[k,n]": lambda A, B: (A @ B).sum(0),
    "C[i,n] = relu(A[i,k] * B[k,n] + 1)": lambda A, B: np.maximum(A @ B + 1, 0),
}


@pytest.mark.parametrize("statement", STATEMENTS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_statements(target, device, layout, statement):
    matrix, B = make_matrix(12000), draw(SIZE, 16, dtype=np.float32)
    A, f = (
        insum.sparse(convert(matrix, layout, device)),
        insum.compile(statement, target=target),
    )
    C = f(A=A, B=torch.tensor(B, device=device))
    assert_array_equal(C.cpu(), STATEMENTS[statement](matrix, B))
    assert target == "cpu" or A.plans == 0


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.float64], ids=str)
@pytest.mark.parametrize("lengths", ["even", "one row", "any"])
def test_rows_of_any_length(target, device, lengths, dtype, index):
    counts = {"even": np.full(64, 64), "one row": [0, 5000, 0]}.get(
        lengths, rng.permutation(np.r_[0:140, 500, 511, 512, 513])
    )
    pointers = np.r_[0, np.cumsum(counts)]
    parts = rng.choice([-1.0, 1.0], pointers[-1]), rng.integers(50, size=pointers[-1])
    matrix, B = sp.csr_array((*parts, pointers), (len(counts), 50)), draw(50, 32)
    C = torch.full((len(counts), 32), torch.nan, dtype=dtype, device=device)
    A = convert(matrix, "csr", device, index, dtype)
    insum.compile(SPMM, target=target)(C=C, A=A, B=torch.tensor(B).to(C))
    assert_array_equal(C.cpu(), matrix @ B.astype(float))


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("side", "dtype"), [(2, torch.float32), (16, torch.float16)])
def test_blocks(target, device, side, dtype, transposed):
    blocks = make_matrix(4200, 200).tocsr()
    blocks.resize(200, 200)
    indices = np.r_[blocks.indices, rng.integers(200, size=2500)]
    values = rng.integers(-1, 2, (len(indices), side, side)).astype(np.float32)
    pointers = np.r_[blocks.indptr[:-1], len(indices)]
    matrix = sp.bsr_array((values, indices, pointers), (200 * side,) * 2)
    B = rng.integers(-1, 2, (200 * side, 16)).astype(np.float32)
    A = insum.sparse(convert(matrix, "bsr", device, dtype=dtype))
    statement = SPMM.replace("A[i,k]", "A[k,i]") if transposed else SPMM
    f = insum.compile(statement, target=target, out_dtype="f32")
    for _ in range(2):
        operands = {"A": A, "B": torch.tensor(B, device=device).to(dtype)}
        assert_array_equal(
            f(**operands).cpu(), (matrix.T if transposed else matrix) @ B
        )
        assert f"block:{side}x{side}" in f.explain(**operands)
        A = A.with_values(torch.tensor(values, device=device).to(dtype))
    assert_array_equal(A.values.cpu(), values.ravel())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_gradients(target, device, layout):
    matrix = make_matrix(12000).tocsr()
    A = insum.sparse(convert(matrix, layout, device))
    values = A.values.requires_grad_()
    B, G = (torch.tensor(draw(SIZE, 8, dtype="f4"), device=device) for _ in "BG")
    C = insum.compile(SPMM, target=target)(
        A=A.with_values(values), B=B.requires_grad_()
    )
    dv, dB = torch.autograd.grad(C, [values, B], G)
    rows, columns = A.coords.long()
    assert_array_equal(dv.cpu(), (G[rows] * B[columns]).sum(1).detach().cpu())
    assert_array_equal(dB.cpu(), matrix.T @ G.cpu().numpy())


@pytest.mark.parametrize("deterministic", [False, True])
def test_a_pattern_that_is_used_again_is_planned(target, device, deterministic):
    matrix = make_matrix(12000).tocsr() / 3
    given = convert(matrix, "csr", device)
    A, B = insum.sparse(given), torch.randn(SIZE, 64, device=device)
    f = insum.compile(SPMM, target=target, deterministic=deterministic)
    first, calls = f(A=given, B=B), 0
    while not A.plans:
        calls += 1
        assert_allclose(
            f(A=A, B=B).cpu(), first.cpu(), atol=0 if deterministic else 1e-2, rtol=0
        )
    assert calls == 1 if deterministic else 6 < calls < 50


def test_unsorted_columns_give_the_same_bits_once_planned(target, device):
    columns = np.argsort(rng.random((SIZE, SIZE)))[:, :20].ravel()
    parts = rng.random(len(columns), "f"), columns, 20 * np.arange(SIZE + 1)
    A = insum.sparse(convert(sp.csr_array(parts, (SIZE, SIZE)), "csr", device))
    f = insum.compile(SPMM, target=target, deterministic=True)
    first = f(A=A, B=(B := torch.randn(SIZE, 16, device=device)))
    f.explain(A=A, B=B)
    assert torch.equal(f(A=A, B=B), first)


def test_one_block_can_be_dense(target, device):
    A, B = torch.ones(2, 8, 8, device=device)
    f = insum.compile(SPMM, target=target, formats={"A": "dense"})
    assert torch.equal(f(A=insum.sparse(A.to_sparse_bsr((8, 8))), B=B), A @ B)


def test_an_output_cannot_be_the_values(target, device):
    A = convert(sp.eye_array(5000, dtype="f4"), "csr", device)
    f = insum.compile("y[i] = A[i,k] * x[k]", target=target)
    with pytest.raises(insum.Error, match="'y' overlaps 'A'"):
        f(y=A.values(), A=A, x=torch.ones(5000, device=device))


@pytest.mark.parametrize("entries", [90, 12000])
@pytest.mark.parametrize("bad", [-1, SIZE, 2**32])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_bad_arrays_are_named(target, device, layout, bad, entries):
    from insum._torch_sparse import get_indices

    A, f = (
        convert(make_matrix(entries), layout, device),
        insum.compile(SPMM, target=target),
    )

    def call():
        f(A=A, B=torch.ones(SIZE, 8, device=device))
        insum.synchronize()

    *pointers, indices = get_indices(A)
    good, indices.view(-1)[7] = int(indices.view(-1)[7]), bad
    with pytest.raises(insum.Error, match=r"in A, .*entry 7 .* outside the shape"):
        call()
    indices.view(-1)[7] = good
    call()
    for each in pointers:
        each[-2] = bad * 10**5
        with pytest.raises(insum.Error, match=r"in A, .*pointers do not rise"):
            call()


@pytest.mark.gpu
def test_a_bad_tensor_stays_refused():
    coords = torch.zeros((2, 50), dtype=torch.int64, device="cuda")
    good = insum.sparse((coords, torch.ones(50, device="cuda"), (9, 9)))
    coords[1, 43] = 77
    bad = insum.sparse((coords, good.values, (9, 9)))
    with pytest.raises(insum.Error, match="entry 43"):
        insum.synchronize()
    B = torch.ones(9, 4, device="cuda")
    for use in lambda: bad @ B, lambda: bad.coords:
        with pytest.raises(insum.Error, match="entry 43"):
            use()
    assert (good @ B).sum() == 200


@pytest.mark.gpu
@pytest.mark.parametrize("wrap", [insum.sparse, lambda A: A], ids=["sparse", "direct"])
@pytest.mark.parametrize("layout", [*LAYOUTS, "bsr"])
@pytest.mark.parametrize("entries", [0, 40, 12000])
def test_a_graph_follows_the_arrays(layout, wrap, entries):
    from insum._torch_sparse import get_indices

    matrix = make_matrix(entries)
    if layout == "bsr":
        matrix = matrix.tocsr().tobsr((16, 16))
    A, B = (
        convert(matrix, layout, "cuda"),
        torch.tensor(draw(SIZE, 32, dtype="f4")).cuda(),
    )
    f, graph = insum.compile(SPMM), torch.cuda.CUDAGraph()
    f(A=wrap(A), B=B)
    with torch.cuda.graph(graph):
        C = f(A=wrap(A), B=B)
    get_indices(A)[-1].div_(2, rounding_mode="floor")
    graph.replay()
    assert torch.equal(C, f(A=A.cpu(), B=B.cpu()).cuda())


@pytest.mark.gpu
def test_a_capture_plans_a_tensor_that_was_made_before():
    matrix, B = make_matrix(12000), torch.ones(SIZE, 32, device="cuda")
    A, graph = insum.sparse(convert(matrix, "coo", "cuda")), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        C = A @ B
    assert A.plans == 1
    assert_array_equal((A @ B).cpu(), matrix @ B.cpu().numpy())
    graph.replay()
    assert torch.equal(C, A @ B)


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["sparse", "values", "edges", "attention"])
def test_inductor_captures_the_operator(kind):
    from torch._dynamo.utils import counters

    torch.compiler.reset()
    A = insum.sparse(convert(make_matrix().tocsr(), "csr", "cuda"))
    A, (T, S) = A.with_values(A.values), A.coords
    attend = "C[i,n] = softmax[k](A[i,k] * B[i,c] * B[k,c]) * B[k,n]"
    layer = {
        "sparse": lambda v, B: insum.einsum(SPMM, A=A, B=B) * v[0],
        "values": lambda v, B: insum.einsum(SPMM, A=A.with_values(v), B=B),
        "edges": lambda v, B: insum.einsum(
            "C[T[e],n] += v[e] * B[S[e],n]", C=(SIZE, 8), T=T, S=S, v=v, B=B
        ),
        "attention": lambda v, B: insum.einsum(attend, A=A.with_values(v), B=B),
    }[kind]
    compiled = torch.compile(lambda v, B: layer(v, B).sin(), mode="reduce-overhead")
    skips = counters["inductor"]["cudagraph_skips"]
    for step in range(5):
        leaves = [
            torch.randn(x, dtype=torch.float64).cuda().requires_grad_()
            for x in (A.entries, (SIZE, 8))
        ]
        expected = layer(*leaves).sin()
        with torch.profiler.profile(
            activities=[torch.profiler.ProfilerActivity.CPU]
        ) as profile:
            found = compiled(*leaves)
            gradients = torch.autograd.grad(found.sum(), leaves)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(
            gradients, torch.autograd.grad(expected.sum(), leaves)
        )
        assert step < 3 or not any("insum::" in each.name for each in profile.events())
        del found, gradients
    assert counters["inductor"]["cudagraph_skips"] == skips
