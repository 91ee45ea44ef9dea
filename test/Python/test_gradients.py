"""Autograd, autocast and determinism, on the CPU and on a GPU."""

import copy
import os
import weakref

import numpy as np
import pytest
import statements
from hypothesis import HealthCheck, assume, given, seed, settings

import insum

torch = pytest.importorskip("torch")

SPMM = "C[i,n] = A[i,k] * B[k,n]"
SPMV = "y[AM[p]] += AV[p] * x[AK[p]]"
COORDS = [[2, 0, 2, 0, 2], [1, 1, 0, 1, 3]]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.manual_seed(0)
    with torch.device(request.param):
        yield request.param


def leaf(values):
    return torch.tensor(values, dtype=torch.float64, requires_grad=True)


def random(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize("shard", range(4))
def test_generated_statements_to_second_order(device, shard):
    @seed(shard)
    @settings(
        max_examples=int(os.environ.get("INSUM_CASES", "320")) // 32,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(statements.products([2, 3, 1, 4, 0], 24, [np.float64]))
    def check(case):
        case.infinities = False
        # An extreme has no derivative where terms tie, as they do under a zero.
        assume(" 0 " not in case.text + " " or "m" not in case.text)
        f, fixed, leaves = insum.compile(case.text, **case.options), {}, {}
        for name, operand in case.make_operands().items():
            if isinstance(operand, insum.SparseTensor):
                fixed[name], leaves[name] = operand, random(*operand.values.shape)
            elif isinstance(operand, tuple):
                fixed[name] = operand
            elif operand.dtype.kind == "i":
                fixed[name] = torch.tensor(operand.copy())
            else:
                leaves[name] = random(*operand.shape)
        assume(0 < sum(each.numel() for each in leaves.values()) < 200)

        def function(*values):
            tensors = fixed | dict(zip(leaves, values, strict=True))
            if "A" in tensors:
                tensors["A"] = fixed["A"].with_values(tensors["A"])
            if "Out" in leaves:
                tensors["Out"] = tensors["Out"].clone()
            return f(**tensors)

        options = {"fast_mode": True, "nondet_tol": 1e-10}
        assert torch.autograd.gradcheck(function, [*leaves.values()], **options)
        assert torch.autograd.gradgradcheck(function, [*leaves.values()], **options)

    check()


def test_second_derivative(device):
    AV, x = leaf([2, 3]), leaf([5, 7])
    y = insum.einsum(
        SPMV, y=(1,), AM=torch.tensor([0, 0]), AK=torch.tensor([0, 1]), AV=AV, x=x
    )
    (dx,) = torch.autograd.grad((y**2).sum(), x, create_graph=True)
    second = torch.autograd.grad(dx.sum(), [AV, x])
    assert [each.tolist() for each in (dx, *second)] == [
        [124, 186],
        [112, 132],
        [20, 30],
    ]


def test_a_cell_that_nothing_reaches_has_no_gradient(device):
    for _ in range(3):
        W = random(3)
        y = insum.einsum(
            "y[t] = W[E[t]] * X[t]", W=W, E=torch.tensor([0, 2]), X=leaf([2, 3])
        )
        y.backward(leaf([5, 7]))
        assert W.grad.tolist() == [10, 0, 21]
        W.grad.fill_(torch.nan)


def test_values_get_their_gradient_in_the_callers_order_and_plans_are_kept(device):
    pattern = insum.sparse((COORDS, torch.ones(5), (3, 4)))
    for _ in range(3):
        v, B, G = random(5), random(4, 6), random(3, 6)
        insum.einsum(SPMM, A=pattern.with_values(v), B=B).backward(G)
        torch.testing.assert_close(v.grad, (G[COORDS[0]] * B[COORDS[1]]).sum(1))
        torch.testing.assert_close(B.grad, pattern.with_values(v).to_dense().T @ G)
        # The matrix and its transpose, and a list of each coordinate.
        assert pattern.plans == 4


@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_a_pytorch_sparse_tensor_gets_its_gradient(device, layout):
    dense = torch.tensor([[0.0, 2], [3, 0]])
    A = getattr(dense, f"to_sparse_{layout}")().requires_grad_()
    insum.einsum("y[i] = A[i,k] * x[k]", A=A, x=torch.tensor([5.0, 7])).sum().backward()
    assert A.grad.to_dense().tolist() == [[0, 7], [5, 0]]


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16])
@pytest.mark.parametrize(("combiner", "sign"), [("max=", 1), ("min=", -1)])
def test_ties_share_their_gradient(device, combiner, sign, dtype):
    start, v = leaf([4, 9, 0]), leaf([4, 4, 4, 1, 2])
    I = torch.tensor([0, 0, 0, 0, 1])
    y = (sign * start).to(dtype)
    insum.einsum(f"y[I[p]] {combiner} v[p]", y=y, I=I, v=(sign * v).to(dtype))
    (sign * y).sum().backward()
    assert v.grad.tolist() == [0.25, 0.25, 0.25, 0, 0]
    assert start.grad.tolist() == [0.25, 1, 1]


def test_padding_has_no_gradient_and_recompiles_nothing(device):
    f = insum.compile(SPMV, padding=-1)
    kernels = []
    for count in (40, 3, 64, 0):
        AM, AK = torch.where(torch.arange(64) < count, torch.randint(5, (2, 64)), -1)
        AV, x = random(64), random(5)
        f(y=(5,), AM=AM, AK=AK, AV=AV, x=x).sum().backward()
        torch.testing.assert_close(AV.grad, torch.where(AK >= 0, x[AK], 0))
        kernels.append(len(os.listdir(os.environ["INSUM_CACHE_DIR"])))
    assert len(set(kernels)) == 1


def test_an_updated_view_carries_gradients_to_its_base(device):
    start, B = random(3, 4), random(3, 2)
    whole = start.clone()
    insum.einsum("C[i,n] = 2 * B[i,n]", C=whole[:, ::2], B=B)
    whole.sum().backward()
    assert start.grad.tolist() == [[0, 1, 0, 1]] * 3
    assert B.grad.tolist() == [[2, 2]] * 3


@pytest.mark.parametrize("changed", ["AK", "AV", "x"])
def test_a_change_before_backward_is_an_error(device, changed):
    tensors = {
        "AM": torch.tensor([0]),
        "AK": torch.tensor([1]),
        "AV": random(1),
        "x": random(2),
    }
    y = insum.einsum(SPMV, y=(1,), **tensors)
    with torch.no_grad():
        tensors[changed].zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


def test_what_cannot_carry_a_gradient_is_an_error():
    v = random(5)
    A = insum.sparse((COORDS, v, (3, 4)))
    for refused in A.to_scipy, lambda: A.arrays("coo"):
        with pytest.raises(insum.Error, match="requires a gradient"):
            refused()
    with pytest.raises(insum.Error, match="the output y must be a PyTorch tensor"):
        insum.einsum("y[i] += v[i]", y=np.zeros(5), v=v)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_that_cannot_see_a_kernel_are_refused():
    from torch.fx.experimental.proxy_tensor import make_fx

    def square(x):
        return insum.einsum("i,i", x, x)

    for trace in (
        *([torch.jit.trace] if hasattr(torch.jit, "trace") else []),
        lambda f, x: make_fx(f)(x),
    ):
        with pytest.raises(insum.Error, match="of PyTorch's tracers, only"):
            trace(square, torch.ones(2))


def test_a_copy_keeps_its_own_parameter():
    v = torch.nn.Parameter(torch.ones(5))
    v, A = copy.deepcopy((v, insum.sparse((COORDS, v, (3, 4)))))
    (A @ torch.ones(4)).sum().backward()
    assert v.grad.tolist() == [1] * 5


def test_a_sparse_tensor_can_leave_a_compiled_function():
    pattern, v = insum.sparse((COORDS, torch.ones(5), (3, 4))), random(5)
    A = torch.compile(lambda v: pattern.with_values(2 * v), backend="aot_eager")(v)
    (A.to_dense().sum() + (A @ torch.ones(4)).sum()).backward()
    assert v.grad.tolist() == [4] * 5


def test_a_kept_loss_does_not_keep_the_sparse_values():
    A = insum.sparse((COORDS, random(5).detach(), (3, 4)))
    loss, alive = (A @ random(4)).sum(), weakref.ref(A)
    del A
    loss.backward()
    assert alive() is None


def test_gradients_of_gathered_and_scattered_halves(device):
    Token, Expert = torch.randint(-1, 40, (3, 16)), torch.tensor([1, 0, 1])
    f = insum.compile(
        "Y[Token[g,r],f] += X[Token[g,r],d] * U[Expert[g],d,f]", padding=-1
    )
    X, U, G = (
        torch.randint(-2, 3, shape) for shape in [(40, 24), (2, 24, 32), (40, 32)]
    )
    results = []
    for dtype in torch.float16, torch.float64:
        leaves = [each.to(dtype).requires_grad_() for each in (X, U)]
        Y = f(Y=(40, 32), X=leaves[0], U=leaves[1], Token=Token, Expert=Expert)
        results.append(
            [
                each.tolist()
                for each in (Y, *torch.autograd.grad(Y, leaves, G.to(dtype)))
            ]
        )
    assert results[0] == results[1]


def test_numpy_indices_and_numbers_go_with_a_gradient():
    v, s = random(3), random()
    insum.einsum(
        "y[I[p]] += t * s * v[p]", y=(2,), I=np.array([1, 1, 0]), v=v, s=s, t=3
    ).sum().backward()
    torch.testing.assert_close(v.grad, 3 * s.expand(3))
    torch.testing.assert_close(s.grad, 3 * v.sum())


def test_autocast_narrows_a_product_but_not_its_gradients(device):
    v, B = random(5, dtype=torch.float32), random(4, 8, dtype=torch.float32)
    A = insum.sparse((COORDS, v, (3, 4)))
    with torch.autocast(device, torch.bfloat16):
        C = insum.einsum(SPMM, A=A, B=B)
        assert insum.einsum("t = B[k,n]", B=B).dtype == torch.float32
        assert insum.einsum("D[k,n] = B[k,n] * B[k,n]", B=B).dtype == torch.float32
        assert torch.compile(A.__matmul__, fullgraph=True, backend="aot_eager")(
            B
        ).equal(C)
    assert C.dtype == torch.bfloat16
    found = torch.autograd.grad(C.sum(), [v, B])
    expected = torch.autograd.grad((A.to_dense() @ B).sum(), [v, B])
    torch.testing.assert_close(found, expected, rtol=0.03, atol=0.03)


@pytest.mark.parametrize("compiled", [False, True])
def test_autocast_narrows_only_a_contraction(device, compiled):
    b, A, x = torch.tensor([1001.0, 1002]), torch.eye(2), torch.tensor([1000.0, 1000])

    def layer(b, A, x):
        return (
            insum.einsum("r[i] = b[i] - A[i,k] * x[k]", b=b, A=A, x=x),
            insum.einsum("r[i] = b[i] - A[i,k] * b[k]", b=b, A=A),
            insum.einsum("r = (b[i] - x[i]) * (b[i] - x[i])", b=b, x=x),
            insum.einsum("r[i] = h[i] - A[i,k] * x[k]", h=x.bfloat16(), A=A, x=x),
        )

    if compiled:
        layer = torch.compile(layer, fullgraph=True, backend="aot_eager")
    with torch.autocast(device, torch.bfloat16):
        results = layer(b, A, x)
    assert [each.tolist() for each in results] == [[1, 2], [0, 0], 5, [0, 0]]
    assert [each.dtype for each in results] == [torch.float32] * 3 + [torch.bfloat16]


def test_the_only_trained_tensor_may_give_its_own_gradient_a_length(device):
    x = leaf([1, 2, 4])
    insum.einsum("s = sum[i](x[i] - x[0])", x=x).backward()
    assert x.grad.tolist() == [-2, 1, 1]


@pytest.mark.parametrize("planned", [True, False])
def test_pytorchs_deterministic_mode_gives_the_same_bits(device, planned):
    AM, AK = (torch.rand(2, 20_000) ** 4 * 300).long()
    v, B, G = (
        random(*shape, dtype=torch.float32)
        for shape in [(20_000,), (300, 128), (300, 128)]
    )
    pattern = insum.sparse(((AM, AK), v.detach(), (300, 300)))

    def get_bits():
        if planned:
            C = insum.einsum(SPMM, A=pattern.with_values(v), B=B)
        else:
            C = insum.einsum(
                "C[AM[p],n] += v[p] * B[AK[p],n]", C=(300, 128), AM=AM, AK=AK, v=v, B=B
            )
        results = C, *torch.autograd.grad(C, [v, B], G)
        return b"".join(each.numpy(force=True).tobytes() for each in results)

    torch.use_deterministic_algorithms(True)
    try:
        assert (
            len({get_bits() for _ in range(100 if device == "cuda" and planned else 3)})
            == 1
        )
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("combiner", ["+=", "max=", "mean="])
def test_one_graph_under_torch_compile(device, combiner):
    pattern = insum.sparse((COORDS, torch.ones(5, dtype=torch.float64), (3, 4)))
    scatter = insum.compile(f"y[I[p],n] {combiner} 2 * s * x[J[p],n]", padding=-1)

    def layers(v, B, I, J):
        x = insum.einsum(
            f"C[i,n] {combiner} A[i,k] * B[k,n]", A=pattern.with_values(v), B=B
        )
        x = (x + insum.einsum("ik,kn->in", pattern, B)).sin()
        x = x + pattern.with_values(2 * v).matvec(pattern.rmatvec(x))
        y = x.cos()
        scatter(y=y, I=I, J=J, x=x, s=0.5)
        return y + scatter(y=tuple(x.shape), I=J, J=I, x=x, s=1.5)

    torch.compiler.reset()
    backend = "inductor" if combiner == "+=" and device == "cuda" else "aot_eager"
    compiled = torch.compile(layers, fullgraph=True, backend=backend)
    for edges, columns in (4, 6), (7, 6), (9, 2):
        v, B, (I, J) = random(5), random(4, columns), torch.randint(-1, 3, (2, edges))
        found, expected = (
            (y, *torch.autograd.grad(y.square().sum(), [v, B]))
            for y in (compiled(v, B, I, J), layers(v, B, I, J))
        )
        torch.testing.assert_close(found, expected)


@pytest.mark.gpu
def test_a_training_step_is_captured_and_never_waits():
    with torch.device("cuda"):
        v, B, G, I = random(5), random(4, 8), random(3, 8), torch.tensor([0, 2, -1])
        pattern = insum.sparse((COORDS, v.detach(), (3, 4)))
    scatter = insum.compile("y[I[p],n] += x[p,n]", padding=-1)

    def step():
        y = scatter(y=(3, 8), I=I, x=pattern.with_values(v) @ B)
        return torch.autograd.grad(y, [v, B], G)

    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    with torch.cuda.graph(graph, stream=side):
        captured = step()
    with torch.no_grad():
        v.mul_(2)
        I.copy_(torch.tensor([1, 1, 0]))
    graph.replay()
    torch.testing.assert_close(captured, step())


def test_a_backward_pass_is_one_function(device):
    f = insum.compile("Y[T[e],n] mean= w[e] * X[S[e],n] * X[T[e],n]", padding=-1)
    S, T = torch.tensor([0, 1, -1, 2, 2]), torch.tensor([1, 1, 1, -1, 0])
    w, X = random(5), random(3, 2)
    ours = torch.autograd.grad(f(Y=(3, 2), w=w, X=X, S=S, T=T).square().sum(), (w, X))
    terms = w[:, None] * X[S] * X[T]
    loss = terms[:2].mean(0).square().sum() + terms[4].square().sum()
    torch.testing.assert_close(ours, torch.autograd.grad(loss, (w, X)))

    from insum import _recipes as recipes

    gradients = recipes.build(recipes.differentiate(f._recipe, ("w", "X"))[0])
    assert gradients.statement._get_costs()[0] > 0


def test_a_gradient_refuses_to_run_without_what_it_reads():
    source = insum.compile("y[i] = x[i] * z[i]")
    gradient = insum._core.Statement(source, [1, 2], "")
    ones = {name: np.ones(3) for name in ("y'", "x'", "z'")}
    with pytest.raises(insum.Error, match="the gradient reads 'z'"):
        gradient._run(ones | {"x": np.ones(3)}, True, -1, None)
    with pytest.raises(insum.Error, match="expected 'x'' to be a dense 3 array of f32"):
        gradient._run(ones | {"x": np.ones(3, "f4"), "z": np.ones(3)}, True, -1, None)


def test_the_values_of_a_result_alone(device):
    A = insum.sparse((COORDS, torch.arange(5.0), (3, 4)))
    X, Y = random(3, 2), random(4, 2)
    f = insum.compile("C[i,j] = A[i,j] * X[i,c] * Y[j,c]", result="values")
    expected = torch.arange(5.0) * (X[COORDS[0]] * Y[COORDS[1]]).sum(1)
    with torch.no_grad():
        torch.testing.assert_close(f(A=A, X=X, Y=Y), expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(v.sum(), (X, Y)) for v in (f(A=A, X=X, Y=Y), expected))
    )
    with pytest.raises(insum.Error, match="the pattern of its one sparse tensor"):
        insum.compile("C[j,i] = A[i,j]", result="values")(A=A)


@pytest.mark.gpu
def test_one_backward_pass_on_two_devices():
    for place in ("cpu", "cuda", "cpu"):
        x = torch.arange(64.0, device=place, requires_grad=True)
        z = torch.arange(64.0, device=place)
        insum.einsum("y[i] = 3 * x[i] * z[i]", x=x, z=z).backward(torch.ones_like(z))
        assert x.grad.equal(3 * z)


@pytest.mark.parametrize("deterministic", [False, True])
def test_gradients_that_want_different_plans(device, deterministic):
    A = insum.sparse((COORDS, torch.arange(1.0, 6).double(), (3, 4)))
    x, z, dense = random(4), random(3), A.to_dense()
    f = insum.compile(
        "O[i,k] = (x[k] + sum[l](x[l])) * z[i] * A[i,k]", deterministic=deterministic
    )
    results = f(O=(3, 4), A=A, x=x, z=z), (x + x.sum()) * z[:, None] * dense
    torch.testing.assert_close(
        *(torch.autograd.grad(each.square().sum(), (x, z)) for each in results)
    )
