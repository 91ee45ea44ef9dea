"""PyTorch's tensors, on the CPU and on the GPU where there is one."""

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")

ADD = "C[i,n] += B[i,n]"
MATRIX = torch.arange(12.0).reshape(3, 4)
DENSE = torch.tensor([[1.0, 2, 0, 0], [0, 3, 0, 0], [0, 0, 0, 0], [4, 0, 0, 5]])


class Subclass(torch.Tensor):
    """Takes the path of a PyTorch without DLPack's exchange table."""


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(params=[torch.Tensor, Subclass])
def make(request, device):
    """Copies a tensor to the device, as an ordinary tensor or as a subclass."""
    return lambda tensor: tensor.to(device, copy=True).as_subclass(request.param)


def assert_same(actual, expected):
    actual = actual.as_subclass(torch.Tensor)
    torch.testing.assert_close(actual, expected.to(actual.device), rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_the_result_is_an_ordinary_tensor_beside_the_operands(make, dtype):
    expected = MATRIX.to(getattr(torch, dtype))
    B = make(expected)
    C = insum.einsum(ADD, B=B)
    assert (type(C), C.device) == (torch.Tensor, B.device)
    assert_same(C, expected)
    assert C.resize_(100).shape == (100,)


def test_views_are_read_and_updated_in_place(make):
    whole = make(torch.zeros(9, 5))
    C, B = whole[1::2, 2:].T, make(MATRIX[1]).expand(3, 4)
    assert insum.einsum(ADD, C=C, B=B) is C
    assert_same(C, MATRIX[1].expand(3, 4))
    assert whole.sum() == B.sum()


def test_empty_tensors(make):
    C = make(MATRIX)
    I, v = make(torch.empty(0, dtype=torch.int64)), make(torch.empty(0, 4))
    assert_same(insum.einsum("C[I[p],n] += v[p,n]", C=C, I=I, v=v), MATRIX)
    assert insum.einsum(ADD, B=v).shape == (0, 4)


@pytest.mark.parametrize("a", [2, np.float64(2), torch.tensor(2.0)])
def test_a_scalar_may_stay_on_the_host(device, a):
    C = insum.einsum("C[i,n] = a * B[i,n]", a=a, B=MATRIX.to(device))
    assert C.device.type == device
    assert_same(C, 2 * MATRIX)


def test_which_library_gets_the_result():
    text, x = "y[i] = a[i] * x[i]", np.ones(2, np.float32)
    assert type(insum.einsum(text, a=x, x=torch.ones(2))) is torch.Tensor
    assert type(insum.einsum(text, y=x.copy(), a=x, x=torch.ones(2))) is np.ndarray
    assert type(insum.einsum("y[i] = a * x[i]", a=torch.ones(()), x=x)) is np.ndarray
    A = insum.sparse(torch.eye(2).to_sparse())
    assert type(A @ x) is np.ndarray
    assert type(insum.einsum("ik->i", A)) is torch.Tensor


def test_the_default_device_does_not_move_the_result():
    with torch.device("meta"):
        assert_same(insum.einsum(ADD, B=MATRIX), MATRIX)


def test_a_shape_and_a_dtype_in_pytorchs_words():
    C = insum.compile(ADD, out_dtype=torch.bfloat16)(C=MATRIX.shape, B=MATRIX)
    assert_same(C, MATRIX.bfloat16())


def test_a_leaf_is_updated_only_outside_grad_mode(make):
    tracked, plain = make(MATRIX).requires_grad_(), make(MATRIX)
    with pytest.raises(insum.Error, match="C is a leaf that requires a gradient"):
        insum.einsum(ADD, C=tracked, B=plain)
    assert "insum." in insum.compile(ADD).emit("insum", C=tracked, B=plain)
    with torch.no_grad():
        assert_same(insum.einsum(ADD, C=tracked, B=plain), 2 * MATRIX)


def test_a_parameter_works_in_inference_mode():
    weight = torch.nn.Parameter(MATRIX.clone())
    with torch.inference_mode():
        C = insum.einsum(ADD, C=insum.einsum(ADD, B=weight), B=weight)
    assert_same(C, 2 * MATRIX)


def test_an_inference_tensor_is_written_only_in_inference_mode(make):
    with torch.inference_mode():
        C = make(MATRIX)
        insum.einsum(ADD, C=C, B=make(MATRIX))
    for B in make(MATRIX), make(MATRIX).requires_grad_():
        with pytest.raises(
            insum.Error, match="inference tensor outside inference mode"
        ):
            insum.einsum(ADD, C=C, B=B)
    assert_same(insum.einsum(ADD, B=C), 2 * MATRIX)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tangent_is_never_lost():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level():
        assert_same(insum.einsum(ADD, B=MATRIX), MATRIX)
        dual = forward_ad.make_dual(MATRIX.clone(), MATRIX.clone())
        C = MATRIX.clone()
        insum.einsum(ADD, C=C, B=dual)
        assert_same(forward_ad.unpack_dual(C).tangent, MATRIX)
        with pytest.raises(insum.Error, match="must be a PyTorch tensor"):
            insum.einsum(ADD, C=MATRIX.clone().numpy(), B=dual)


def test_autograd_notices_an_update_in_place(make):
    saved = make(MATRIX)
    loss = (make(MATRIX).requires_grad_() * saved).sum()
    insum.einsum(ADD, C=saved, B=make(MATRIX))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_lazily_negated_tensors(device):
    def negated():
        return torch.complex(MATRIX, MATRIX).to(device).conj().imag

    C = negated()
    assert C.is_neg()
    assert_same(insum.einsum(ADD, B=negated()), -MATRIX)
    assert insum.einsum(ADD, C=C, B=3 * MATRIX.to(device)) is C
    assert_same(C, 2 * MATRIX)


@pytest.mark.parametrize(
    ("B", "message"),
    [
        (MATRIX.to(torch.float8_e4m3fnuz), "B has the type float8"),
        (MATRIX.to("meta"), "B is on meta"),
    ],
)
def test_bad_tensors_are_named(B, message):
    with pytest.raises(insum.Error, match=message):
        insum.einsum(ADD, B=B)


def test_tensors_without_memory_are_named():
    with pytest.raises(insum.Error, match="memory of B"):
        insum.einsum(ADD, B=torch._subclasses.FakeTensorMode().from_tensor(MATRIX))
    freed = MATRIX.clone()
    freed.untyped_storage().resize_(0)
    with pytest.raises(insum.Error, match="memory of B"):
        insum.einsum(ADD, B=freed)


@pytest.mark.filterwarnings("ignore:Dynamo does not know how to trace")
def test_a_compiled_statement_under_torch_compile():
    f = insum.compile("y[i] += A[i,k] * x[k]")
    step = torch.compile(lambda A, x: f(y=x + 1, A=A, x=x) * 2, backend="aot_eager")
    x = MATRIX[1]
    for A in (DENSE, DENSE.to_sparse_csr(), insum.sparse(DENSE.to_sparse())):
        assert_same(step(A, x), (x + 1 + DENSE @ x) * 2)


LAYOUTS = {
    "coo": lambda dense: dense.to_sparse(),
    "csr": lambda dense: dense.to_sparse_csr(),
    "csc": lambda dense: dense.to_sparse_csc(),
    "bsr": lambda dense: dense.to_sparse_bsr((2, 2)),
    "bsc": lambda dense: dense.to_sparse_bsc((2, 1)),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_sparse_layout(device, layout):
    tensor, B = LAYOUTS[layout](DENSE).to(device), MATRIX.T.to(device)
    A = insum.sparse(tensor)
    assert (A.dtype, A.values.device, A.coords.device) == (B.dtype, B.device, B.device)
    assert_same(A.to_dense(), DENSE)
    assert_same(A @ B, DENSE @ MATRIX.T)
    assert_same(insum.einsum("ik,kn->in", tensor, B), DENSE @ MATRIX.T)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_batch_axes_become_sparse_axes(layout):
    dense = torch.stack([DENSE, 2 * DENSE.flip(0)])
    assert_same(insum.sparse(LAYOUTS[layout](dense)).to_dense(), dense)


def test_dense_axes_of_sparse_layouts():
    dense = DENSE[:, :, None] * torch.tensor([1.0, 2, 3])
    for tensor in (dense.to_sparse(2), dense.to_sparse_bsr((2, 2), dense_dim=1)):
        A = insum.sparse(tensor)
        assert A.values.shape[1:] == (3,)
        assert_same(A.to_dense(), dense)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_uncoalesced_entries_make_a_round_trip(device, dtype):
    coords, values = torch.tensor([[1, 0, 1], [2, 0, 2]]), torch.tensor([1.0, 2, 3])
    source = torch.sparse_coo_tensor(coords, values, (2, 3), dtype=dtype, device=device)
    A = insum.sparse(source)
    back = A.to_torch()
    assert back.device == source.device
    assert_same(back._indices(), coords)
    assert_same(back._values(), values.to(dtype))
    assert A.to_scipy().toarray().tolist() == [[2, 0, 0], [0, 0, 4]]
    packed = A.arrays("group:2")[-1]
    assert (packed.dtype, packed.device, packed.sum()) == (dtype, source.device, 6)


def test_a_device_object_brings_its_library(device):
    A = insum.sparse(([[0, 1], [1, 0]], [2.0, 3.0], (2, 2))).to(torch.device(device))
    assert (A.dtype, A.values.device.type) == (torch.float64, device)
    assert_same(A.to("cpu").to_dense(), torch.tensor([[0, 2], [3, 0]]).double())
