"""Sparse values that are being trained are read at each use."""

import copy
import gc
import io
import pickle
import weakref

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

COORDS = torch.tensor([[2, 0, 2, 0, 2], [1, 1, 0, 1, 3]])
SHAPE = (3, 4)
X = [1.0, 10.0, 100.0, 1000.0]


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.compiler.reset()
    return request.param


def make_pattern(device="cpu"):
    return insum.sparse((COORDS, torch.ones(5, device=device), SHAPE))


def make_parameter(device="cpu"):
    return torch.nn.Parameter(torch.arange(1.0, 6.0, device=device))


def assert_follows(A, dense):
    """Every member agrees with a dense matrix, in every mode."""
    dense = dense.detach()
    x = dense.new_tensor(X)
    assert (A.shape, A.dtype, A.entries) == (SHAPE, dense.dtype, len(A.values))
    assert torch.device(A.device) == dense.device
    for mode in torch.enable_grad, torch.no_grad, torch.inference_mode:
        with mode():
            torch.testing.assert_close(A @ x, dense @ x)
            listed = torch.sparse_coo_tensor(A.coords, A.values, SHAPE)
            for each in A, A.to_torch(), listed, pickle.loads(pickle.dumps(A)):
                torch.testing.assert_close(each.to_dense(), dense)
    with torch.no_grad():
        np.testing.assert_allclose(A.to_scipy().toarray(), dense.cpu(), rtol=1e-6)
        torch.testing.assert_close(A.arrays("dense")[0], dense)
    if A.device == "cpu":
        values, tolerances = insum.compile("y[i] = A[i,k] * x[k]").reference(A=A, x=x)
        assert (abs((dense @ x).numpy() - values) <= tolerances).all()


def densify(values):
    return values.new_zeros(SHAPE).index_put(tuple(COORDS), values, accumulate=True)


def step_fused(v):
    v.grad = torch.ones_like(v)
    torch.optim.Adam([v], lr=0.5, fused=True).step()


CHANGES = {
    "fused": step_fused,
    "data": lambda v: v.data.mul_(3),
    "detached": lambda v: v.detach().add_(1),
    "replaced": lambda v: setattr(v, "data", 2 * v.data.double()),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("made", ["with_values", "no_grad", "frozen", "sparse"])
def test_a_kept_tensor_follows_its_parameter(device, made, change):
    v = make_parameter(device).requires_grad_(made != "frozen")
    with torch.set_grad_enabled(made != "no_grad"):
        A = (
            insum.sparse((COORDS, v, SHAPE))
            if made == "sparse"
            else make_pattern(device).with_values(v)
        )
    assert_follows(A, densify(v))
    CHANGES[change](v.requires_grad_())
    assert_follows(A, densify(v))
    (gradient,) = torch.autograd.grad((A @ v.new_tensor(X)).sum(), v)
    assert gradient.tolist() == [10, 10, 1, 10, 1000]


def test_other_values_are_a_snapshot():
    v = make_parameter()
    A = make_pattern().with_values(v.detach())
    v.data.zero_()
    assert A.values.tolist() == [1, 2, 3, 4, 5]


def test_a_kept_tensor_keeps_its_plans(device):
    v = make_parameter(device)
    A, plans = make_pattern(device).with_values(v), []
    for _ in range(3):
        (A @ v.new_ones(4, 8).requires_grad_()).sum().backward()
        step_fused(v)
        plans.append(A.plans)
    assert plans == [4, 4, 4]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (torch.ones(4), "a value for each of 5 entries"),
        (torch.ones(()), "a value for each of 5 entries"),
        (torch.ones(5).to(torch.float8_e4m3fnuz), "values has the type"),
        (torch.ones(5).to_sparse(), "values must be dense"),
    ],
)
def test_bad_parameters_are_refused_at_once(values, message):
    with pytest.raises(insum.Error, match=message):
        make_pattern().with_values(torch.nn.Parameter(values))


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.v = make_parameter()
        self.A = make_pattern().with_values(self.v)

    def forward(self, x):
        return self.A.matvec(x)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad])
def test_a_copy_of_a_module_follows_its_own_parameter(mode):
    layer = Layer()
    with mode():
        twin = copy.deepcopy(layer)
    twin.v.data.mul_(3)
    assert_follows(twin.A, densify(twin.v))
    assert_follows(layer.A, densify(layer.v))
    twin(torch.tensor(X)).sum().backward()
    assert (layer.v.grad, twin.v.grad.tolist()) == (None, [10, 10, 1, 10, 1000])


def test_a_module_is_moved_and_loaded(device):
    layer = Layer().to(device, torch.float64)
    layer.load_state_dict({"v": -torch.ones(5)})
    assert_follows(layer.A, densify(layer.v))


@pytest.mark.gpu
def test_a_tensor_on_another_device_follows_too():
    v = make_parameter()
    A = make_pattern().with_values(v).to("cuda")
    v.data.mul_(3)
    assert_follows(A, densify(v).cuda())
    (A @ torch.tensor(X).cuda()).sum().backward()
    assert v.grad.tolist() == [10, 10, 1, 10, 1000]


def test_a_compiled_module_follows_its_parameter(device):
    layer, x = Layer().to(device), torch.tensor(X, device=device)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    for change in CHANGES["data"], step_fused:
        y = compiled(x)
        torch.testing.assert_close(y, densify(layer.v) @ x)
        assert torch.autograd.grad(y.sum(), layer.v)[0].tolist() == [
            10,
            10,
            1,
            10,
            1000,
        ]
        change(layer.v)
    torch.testing.assert_close(compiled(x), densify(layer.v) @ x)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_module_follows_its_parameter(device, strict):
    layer, x = Layer().to(device), torch.tensor(X, device=device)
    saved = io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,), strict=strict), saved)
    saved.seek(0)
    loaded = torch.export.load(saved).module()
    torch.testing.assert_close(loaded(x), densify(layer.v) @ x)
    loaded.v.data.mul_(3)
    torch.testing.assert_close(loaded(x), densify(loaded.v) @ x)


@pytest.mark.parametrize("layout", ["uncoalesced", "coo", "csr"])
def test_a_sparse_parameter_is_followed_through_steps(device, layout):
    start = torch.sparse_coo_tensor(COORDS, make_parameter().data, SHAPE, device=device)
    if layout != "uncoalesced":
        start = start.coalesce() if layout == "coo" else start.to_sparse_csr()
    S, x = torch.nn.Parameter(start), torch.tensor(X, device=device)
    A, mask = insum.sparse(S), start.to_dense() != 0
    for _ in range(2):
        (S._values() if S.is_sparse else S.values()).data.mul_(3)
        assert_follows(A, S.detach().to_dense())
        (gradient,) = torch.autograd.grad((A @ x).sum(), S)
        torch.testing.assert_close(gradient.to_dense(), mask * x)
        with torch.no_grad():
            S.add_(gradient, alpha=-0.5)
        assert_follows(A, S.detach().to_dense())


def test_a_mean_counts_duplicates_with_a_gradient_too():
    S = torch.sparse_coo_tensor([[0, 0, 0], [0, 0, 1]], torch.ones(3), (1, 2))
    for tracked in False, True:
        A, X = S.requires_grad_(tracked), torch.tensor([3.0, 9.0])
        assert insum.einsum("y[i] mean= A[i,k] * X[k]", A=A, X=X).item() == 5


def test_an_unsorted_tensor_keeps_the_callers_order():
    S = torch.sparse_coo_tensor([[1, 0], [1, 0]], torch.ones(2), requires_grad=True)
    A = insum.sparse(S).with_values(torch.tensor([5.0, 7.0]))
    assert A.to_dense().tolist() == [[7, 0], [0, 5]]


def test_duplicates_whose_gradients_differ_are_refused():
    v = make_parameter()
    S = torch.sparse_coo_tensor(COORDS, v, SHAPE)
    y = insum.einsum("y[i] max= A[i,k] * x[k]", A=S, x=torch.tensor(X))
    with pytest.raises(insum.Error, match="coalesce the tensor"):
        y.sum().backward()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
@pytest.mark.parametrize("trained", [False, True])
def test_a_compiled_graph_keeps_a_tensor_until_its_backward_pass(
    device, backend, trained
):
    v, x = make_parameter(device), torch.tensor(X, device=device, requires_grad=True)
    product = torch.compile(lambda A, x: A.matvec(x), fullgraph=True, backend=backend)
    pattern = insum.sparse((COORDS, v.detach(), SHAPE))
    loss = product(pattern.with_values(v) if trained else pattern, x).sum()
    alive = weakref.ref(pattern)
    del pattern
    gc.collect()
    loss.backward()
    torch.testing.assert_close(x.grad, densify(v).sum(0))
    del loss
    torch.compiler.reset()
    gc.collect()
    assert alive() is None


def test_a_checkpointed_graph_keeps_a_tensor_too():
    def layer(A, x):
        return torch.utils.checkpoint.checkpoint(
            lambda x: A.matvec(x).square(), x, use_reentrant=False
        )

    torch.compiler.reset()
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    x = torch.tensor(X, requires_grad=True)
    loss = compiled(make_pattern(), x).sum()
    gc.collect()
    loss.backward()
    dense = densify(torch.ones(5))
    torch.testing.assert_close(x.grad, 2 * dense.T @ dense @ x)


def test_new_patterns_do_not_compile_again():
    torch.compiler.reset()
    product = torch.compile(
        lambda A, x: A.matvec(x), fullgraph=True, backend="aot_eager"
    )
    x = torch.tensor(X, requires_grad=True)
    for step in range(12):
        A = insum.sparse(([[0], [step % 4]], torch.ones(1), SHAPE))
        assert product(A, x)[0] == X[step % 4]
