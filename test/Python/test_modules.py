"""The sparse layers work as any of PyTorch's do."""

import copy
import dataclasses
import io
import pickle

import pytest

import insum

torch = pytest.importorskip("torch")
insum_torch = pytest.importorskip("insum.torch")
SparseLinear, SparseConv = insum_torch.SparseLinear, insum_torch.SparseConv
assert_close = torch.testing.assert_close


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    torch.compiler.reset()
    torch.manual_seed(0)
    return request.param


def make_pair(device="cpu", density=0.3, bias=True):
    dense = torch.nn.Linear(12, 12, bias)
    dense.weight.data *= torch.rand(12, 12) < density
    return dense.to(device), SparseLinear.from_dense(dense).to(device)


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("shape", [(12,), (0, 12), (2, 5, 12)])
def test_a_linear_layer_and_its_gradients(device, shape, bias):
    dense, sparse = make_pair(device, bias=bias)
    x = torch.randn(shape, device=device, requires_grad=True)
    assert_close(sparse(x), dense(x))
    assert_close(sparse.to_dense(), dense.weight)
    ours = torch.autograd.grad(sparse(x).square().sum(), [x, *sparse.parameters()])
    by_x, by_weight, *rest = torch.autograd.grad(
        dense(x).square().sum(), [x, *dense.parameters()]
    )
    assert_close(ours, (by_x, by_weight[dense.weight != 0], *rest))


def test_a_pruned_layer_is_taken_as_it_is_now():
    from torch.nn.utils import prune

    dense = prune.l1_unstructured(torch.nn.Linear(12, 5), "weight", 0.75)
    dense.weight_orig.data *= 2
    sparse, x = SparseLinear.from_dense(dense), torch.randn(3, 12)
    assert len(sparse.sparse_weight) == 15
    assert_close(sparse(x), dense(x))


@pytest.mark.parametrize("options", [{}, {"fused": True}])
def test_training_follows_a_masked_dense_layer(device, options):
    dense, sparse = make_pair(device)
    mask, x = dense.weight != 0, torch.randn(7, 12, device=device)
    dense.weight.register_hook(lambda gradient: gradient * mask)
    for layer in dense, sparse:
        optimizer = torch.optim.Adam(layer.parameters(), 0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            layer(x).square().sum().backward()
            optimizer.step()
    with torch.no_grad():
        assert_close(sparse(x), dense(x))


@pytest.mark.parametrize("assign", [False, True])
def test_a_stored_pattern_replaces_the_old_one(device, assign):
    dense, source = make_pair(device)
    torch.save(source.state_dict(), file := io.BytesIO())
    x = torch.randn(3, 12, device=device)
    flipped = SparseLinear(12, 12, source.sparse_indices.flip(0))
    for layer in (
        SparseLinear(12, 12, device=device),
        make_pair(device, 0.8)[1],
        flipped,
    ):
        layer(x).sum().backward()
        state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
        layer.load_state_dict(state, assign=assign)
        assert_close(layer(x), dense(x))
        layer(x).sum().backward()
    with pytest.raises(
        insum.Error, match=r"a weight has the input 1[01], but the layer has only 10"
    ):
        SparseLinear(10, 12).load_state_dict(state)


def test_indices_that_change_in_place_are_followed(device):
    dense, sparse = make_pair(device, bias=False)
    x = torch.randn(3, 12, device=device)
    sparse(x)
    sparse.sparse_indices.copy_(sparse.sparse_indices.flip(0))
    assert_close(sparse(x), x @ dense.weight)


def test_copies_types_and_autocast(device):
    dense, sparse = make_pair(device)
    x = torch.randn(3, 12, device=device)
    sparse(x)
    other = copy.deepcopy(sparse).double()
    sparse.sparse_weight.data.zero_()
    assert_close(other(x.double()), dense(x).double(), rtol=1e-5, atol=1e-6)
    with torch.autocast(device, torch.bfloat16):
        assert_close(other.float()(x), dense(x), rtol=0.02, atol=0.02)
    with torch.inference_mode():
        assert_close(copy.deepcopy(other)(x), dense(x))


def test_layers_with_any_patterns_share_one_graph(device):
    graphs = []

    def count(module, inputs):
        graphs.append(module)
        return torch._dynamo.lookup_backend("aot_eager")(module, inputs)

    x = torch.randn(3, 12, device=device, requires_grad=True)
    for number in range(10):
        dense, sparse = make_pair(device, 0.2 + number / 20)
        sparse.compile(backend=count, fullgraph=True)
        found, expected = (
            torch.autograd.grad(f(x).sin().sum(), x) for f in (sparse, dense)
        )
        assert_close(found, expected)
    assert len(graphs) == 1


def test_a_model_under_inductor(device):
    pairs = [make_pair(device) for _ in range(2)]
    dense, sparse = (torch.nn.Sequential(*each) for each in zip(*pairs, strict=True))
    x = torch.randn(3, 12, device=device)
    for model in dense, torch.compile(sparse, fullgraph=True):
        model(x).square().sum().backward()
    assert_close(
        sparse[0].sparse_weight.grad, dense[0].weight.grad[dense[0].weight != 0]
    )


def test_an_exported_layer_has_its_pattern(device):
    dense, sparse = make_pair(device)
    x = torch.randn(3, 12, device=device)
    batch = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(
        torch.export.export(sparse, (x,), dynamic_shapes=batch), file := io.BytesIO()
    )
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    assert_close(loaded(x.repeat(2, 1)), dense(x.repeat(2, 1)))


def test_gradients_for_each_sample(device):
    _, layer = make_pair(device)
    x = torch.randn(4, 12, device=device)

    def loss(parameters, buffers, x):
        return (
            torch.func.functional_call(layer, (parameters, buffers), x).square().sum()
        )

    state = dict(layer.named_parameters()), dict(layer.named_buffers())
    found = torch.func.vmap(torch.func.grad(loss), (None, None, 0))(*state, x)
    expected = [
        torch.autograd.grad(loss(*state, each), layer.sparse_weight)[0] for each in x
    ]
    assert_close(found["sparse_weight"], torch.stack(expected))


def train_in_parallel(rank, folder):
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/store", None, 2, rank
    )
    torch.manual_seed(0)
    layer, x = make_pair()[1], torch.randn(2, 3, 12)
    alone = copy.deepcopy(layer)
    if rank:
        layer.sparse_indices.copy_(layer.sparse_indices.flip(0))
        layer(x)
    model = torch.nn.parallel.DistributedDataParallel(layer)
    for _ in range(2):
        model(x[rank]).square().mean().backward()
        alone(x).square().mean().backward()
    assert_close(layer.sparse_weight.grad, alone.sparse_weight.grad)
    torch.distributed.destroy_process_group()


def test_distributed_data_parallel(tmp_path):
    torch.multiprocessing.spawn(train_in_parallel, (tmp_path,), 2)


@pytest.mark.parametrize(("size", "stride"), [(3, 1), (2, 1), (2, 2), (3, 2)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_the_gradients_of_a_convolution(device, size, stride, is_transposed):
    layer = SparseConv(2, 3, size, stride, device=device, dtype=torch.float64)
    voxels = layer.find_neighbours((torch.rand(4, 4, 3, device=device) < 0.4).nonzero())
    voxels = voxels.transposed() if is_transposed else voxels
    x = layer.weight.new_empty(len(voxels.inputs), 2).normal_().requires_grad_()

    def convolve(x, weight):
        return torch.func.functional_call(layer, {"weight": weight}, (x, voxels))

    options = {"fast_mode": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradcheck(convolve, (x, layer.weight), **options)
    assert torch.autograd.gradgradcheck(convolve, (x, layer.weight), **options)


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize(
    "case", ["replaced", "edited", "pickled", "evaluated", "complex"]
)
def test_a_convolution_has_the_gradient_of_the_map_as_it_is(case, stride):
    dtype = torch.complex128 if case == "complex" else torch.float64
    layer = SparseConv(2, 2, stride=stride, bias=False, dtype=dtype)
    voxels = layer.find_neighbours((torch.rand(4, 4, 3) < 0.5).nonzero())
    with torch.inference_mode(case == "evaluated"):
        voxels.transposed()
    if case == "replaced":
        voxels = dataclasses.replace(voxels, neighbours=0 * voxels.neighbours)
    elif case in ("edited", "pickled"):
        voxels.neighbours[14:] = 0
    elif case == "evaluated":
        voxels = voxels.transposed()
    voxels = pickle.loads(pickle.dumps(voxels)) if case == "pickled" else voxels
    x = torch.randn(len(voxels.inputs), 2, dtype=dtype, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: layer(x, voxels), x, fast_mode=True)


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_is_the_dense_one_at_its_voxels(device, stride):
    layer = SparseConv(4, 6, stride=stride, device=device, dtype=torch.float64)
    coords = (torch.rand(7, 7, 7, device=device) < 0.2).nonzero()
    x = torch.randn(
        len(coords), 4, device=device, dtype=torch.float64, requires_grad=True
    )
    voxels = layer.find_neighbours(coords)
    volume = x.new_zeros(7, 7, 7, 4).index_put(tuple(coords.T), x).permute(3, 0, 1, 2)
    kernel = layer.weight.permute(2, 1, 0).reshape(6, 4, 3, 3, 3)
    dense = torch.conv3d(volume, kernel, layer.bias, stride, 1)
    expected, leaves = (
        dense[(slice(None), *voxels.coords.T)].T,
        [x, *layer.parameters()],
    )
    theirs = torch.autograd.grad(expected.square().sum(), leaves)
    compiled = torch.compile(copy.copy(layer), backend="aot_eager", fullgraph=True)
    for function in layer, compiled:
        found = function(x, voxels)
        assert_close(found, expected)
        assert_close(torch.autograd.grad(found.square().sum(), leaves), theirs)
    exported = torch.export.export(layer, (x.detach(), voxels)).module()
    assert_close(exported(x.detach(), voxels), expected)
    with pytest.raises(insum.Error, match="not for a kernel of the size"):
        SparseConv(4, 6, (1, 3, 9))(x, voxels)


def test_an_edge_index_is_a_matrix_or_an_index_tensor(pyg, device):
    edges = pyg.EdgeIndex([[0, 2, 2], [1, 0, 1]], sparse_size=(4, 2), device=device)
    x = torch.tensor([1.0, 10], device=device, requires_grad=True)
    found = [
        insum.einsum("y[i] = A[i,k] * x[k]", A=edges, x=x),
        insum.einsum("y[E[0,e]] += x[E[1,e]]", y=(4,), E=edges, x=x),
        insum.einsum("y[T[e]] += x[S[e]]", y=(4,), T=edges[0], S=edges[1], x=x),
        insum.sparse(edges) @ x.detach(),
    ]
    assert [each.tolist() for each in found] == [[10, 0, 11, 0]] * 4


def test_indices_that_change_unseen_are_followed_on_the_cpu():
    layer, x = SparseLinear(3, 3, torch.tensor([[0, 1], [1, 2]])), torch.rand(2, 3)
    layer(x)
    layer.sparse_indices.data[0, 0] = 2
    torch.testing.assert_close(layer(x), x @ layer.to_dense().T + layer.bias)


def test_a_map_of_another_stride_is_refused():
    voxels = SparseConv(1, 1).find_neighbours(torch.zeros(1, 3, dtype=torch.int64))
    with pytest.raises(insum.Error, match="stride"):
        SparseConv(1, 1, stride=2)(torch.ones(1, 1), voxels)


def test_a_frozen_layer_stays_frozen():
    layer = SparseLinear.from_dense(torch.nn.Linear(4, 4).requires_grad_(False))
    assert not any(each.requires_grad for each in layer.parameters())


def test_a_transformer_can_hold_it():
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval()
    x = torch.randn(2, 3, 8)
    expected = model(x)
    model.linear1 = SparseLinear.from_dense(model.linear1)
    assert_close(model(x), expected)


def test_a_convolution_names_what_is_wrong_with_its_input():
    layer, coords = SparseConv(2, 2), torch.eye(4, dtype=torch.int64)
    with pytest.raises(insum.Error, match=r"4 columns, but the kernel has 3 axes"):
        layer.find_neighbours(coords)
    voxels = layer.find_neighbours(coords, batched=True)
    with pytest.raises(insum.Error, match="a row of 2 features for each voxel"):
        layer(torch.ones(4, 3), voxels)
    with pytest.raises(insum.Error, match="must be a tensor"):
        layer(torch.ones(4, 2).numpy(), voxels)


def test_forward_mode_through_an_index_tensor_that_comes_first():
    layer = SparseConv(2, 2, bias=False)
    voxels = layer.find_neighbours(torch.eye(3, dtype=torch.int64))
    x, tangent = torch.randn(2, 3, 2)
    found = torch.func.jvp(lambda x: layer(x, voxels), (x,), (tangent,))[1]
    assert_close(found, layer(tangent, voxels))
    f, I = insum.compile("y[I[i]] += x[i]"), torch.tensor([2, 0, 1])
    found = torch.func.jvp(lambda x: f(x=x, I=I, y=(3,)), (x[:, 0],), (tangent[:, 0],))
    assert_close(found[1][I], tangent[:, 0])
