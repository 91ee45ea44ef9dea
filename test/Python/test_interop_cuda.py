"""Streams, graph capture and allocators, with PyTorch and CuPy on a GPU."""

import gc

import numpy as np
import pytest

import insum

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

SPMV = "y[AM[p]] += AV[p] * x[AK[p]]"
# About half a second, which a warm call is far too short to outlast.
BUSY_CYCLES = 10**9


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


def on_gpu(values, dtype=None):
    return torch.tensor(values, dtype=dtype, device="cuda")


def make_swap():
    """The entries {(0,1): 1, (1,0): 1}."""
    return {"AM": on_gpu([0, 1]), "AK": on_gpu([1, 0]), "AV": on_gpu([1.0, 1.0])}


@pytest.fixture(params=["indirect", "planned", "workspace"])
def swap(request):
    """A warm function that swaps two values, and a vector for it of [1, 2]."""
    entries = make_swap()
    x = on_gpu([1.0, 2.0])
    if request.param == "planned":
        A = insum.sparse(((entries["AM"], entries["AK"]), entries["AV"], (2, 2)))
        f, tensors = insum.compile("y[i] = A[i,k] * x[k]"), {"A": A}
    else:
        # A scattered f16 sum accumulates in a workspace of f32.
        dtype = "f16" if request.param == "workspace" else "f32"
        f, tensors = insum.compile(SPMV, out_dtype=dtype), {"y": (2,), **entries}
    assert f(x=x, **tensors).tolist() == [2, 1]
    return lambda x: f(x=x, **tensors), x


def test_it_enqueues_on_the_current_stream_and_returns(swap):
    function, x = swap
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        # Loading a kernel or growing this stream's pool may wait for the GPU.
        torch.cuda._sleep(1)
        x.mul_(2)
        function(x)
        stream.synchronize()
        torch.cuda._sleep(BUSY_CYCLES)
        x.mul_(5)
        y = function(x)
        still_busy = not stream.query()
        assert y.tolist() == [20, 10]
    assert still_busy


def test_a_plan_outlives_its_tensor_while_a_kernel_needs_it():
    """Later plans take the memory of dropped ones from the same pool."""
    size = 1 << 13
    rows, ones = torch.arange(size, device="cuda"), torch.ones(size, device="cuda")
    f, x = insum.compile("y[i] = A[i,k] * x[k]"), rows.float()

    def make_shift(by):
        return insum.sparse((torch.stack([rows, rows.roll(by)]), ones, (size, size)))

    A = make_shift(1)
    f(A=A, x=x)
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        f(A=A, x=x)
        torch.cuda._sleep(BUSY_CYCLES)
        y = f(A=A, x=x)
    del A
    for _ in range(100):
        f(A=make_shift(2), x=x)
    stream.synchronize()
    assert torch.equal(y, x.roll(1))


def test_a_captured_graph_replays_on_new_contents(swap):
    function, x = swap
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = function(x)
    for contents in ([5.0, 6.0], [7.0, 8.0]):
        x.copy_(torch.tensor(contents))
        y.fill_(torch.nan)
        graph.replay()
        assert y.tolist() == contents[::-1]


def test_memory_is_flat_over_many_calls(swap):
    function, x = swap
    gc.collect()
    function(x)
    insum.synchronize()
    before = torch.cuda.memory_allocated()
    for _ in range(1000):
        function(x)
    insum.synchronize()
    assert torch.cuda.memory_allocated() == before


def test_a_workspace_comes_from_pytorch():
    y, I = torch.zeros(2**20, dtype=torch.float16, device="cuda"), on_gpu([7, 7])
    v = on_gpu([1, 2], torch.float16)
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    insum.einsum("y[I[p]] += v[p]", y=y, I=I, v=v)
    assert torch.cuda.max_memory_allocated() - before >= 4 * len(y)
    assert y[7] == 3


def check_values_come_from(get_used_bytes, values):
    pattern = insum.sparse(([np.arange(len(values))], np.ones(len(values)), [2**20]))
    gc.collect()
    before = get_used_bytes()
    A = pattern.with_values(values)
    assert A.device == "cuda:0"
    assert get_used_bytes() - before >= 4 * len(values)
    del A
    insum.synchronize()
    assert get_used_bytes() == before


def test_sparse_values_come_from_pytorch():
    values = torch.ones(2**18, device="cuda")
    check_values_come_from(torch.cuda.memory_allocated, values)


def test_sparse_values_come_from_cupy(cupy):
    values = cupy.ones(2**18, np.float32)
    check_values_come_from(cupy.get_default_memory_pool().used_bytes, values)


def test_mixed_devices_name_both_operands():
    with pytest.raises(insum.Error, match=r"\ba\b.*\bb\b|\bb\b.*\ba\b"):
        insum.einsum("y[i] = a[i] * b[i]", a=on_gpu([1.0]), b=torch.ones(1))
    with pytest.raises(insum.Error, match=r"\bA\b.*\bx\b|\bx\b.*\bA\b"):
        insum.sparse(([[0], [0]], [1.0], (1, 1))) @ on_gpu([1.0])


def test_pinned_memory_is_on_the_host():
    y = insum.einsum("y[i] = a[i] * b[i]", a=torch.ones(2).pin_memory(), b=np.ones(2))
    assert (y.device.type, y.tolist()) == ("cpu", [1, 1])


def test_a_bad_index_is_reported_once_by_synchronize():
    tensors = {**make_swap(), "AK": on_gpu([1, 2]), "x": on_gpu([1.0, 2.0])}
    y = insum.einsum(SPMV, y=(2,), **tensors)
    with pytest.raises(insum.Error, match=r"AK\[1\]"):
        insum.synchronize()
    insum.synchronize()
    assert y.tolist() == [2, 0]


def test_a_numpy_tensor_moves_to_the_gpu_and_back():
    A = insum.sparse(([[0, 1], [1, 0]], np.array([2, 3], np.float32), (2, 2)))
    moved = A.to("cuda")
    assert moved.device == "cuda:0"
    assert moved.to(0) is moved
    assert (moved @ on_gpu([1.0, 10.0])).tolist() == [20, 3]
    assert moved.to("cpu").values.tolist() == [2, 3]


def test_cupy_views_are_read_and_updated_in_place(cupy):
    B = cupy.arange(12, dtype=np.float32).reshape(3, 4)[::-1, 1::2]
    C = cupy.ones((2, 3), np.float32).T
    assert insum.einsum("C[i,n] += B[i,n]", C=C, B=B) is C
    assert C.tolist() == (B + 1).tolist()
    sums = insum.einsum("in->i", B)
    assert (type(sums), sums.tolist()) == (cupy.ndarray, [20, 12, 4])
    # The widened copy must outlive the allocation of the output.
    narrow = abs(B).astype(np.uint8)
    assert insum.einsum("in->i", narrow).tolist() == narrow.sum(1).tolist()


def test_cupy_managed_memory(cupy):
    x = cupy.ndarray(2, np.float32, cupy.cuda.malloc_managed(8))
    x.fill(3)
    assert insum.einsum("i,i", x, cupy.ones(2, np.float32)).item() == 6


@pytest.mark.parametrize("format", ["coo", "csr", "csc"])
def test_cupy_sparse_matrices(cupy, format):
    sparse = pytest.importorskip("cupyx.scipy.sparse")
    host = pytest.importorskip("scipy.sparse").coo_matrix([[0, 2.0, 0], [3, 0, 4]])
    matrix = getattr(sparse, f"{format}_matrix")(host.asformat(format))
    x = cupy.array([1.0, 10.0, 100.0])
    A = insum.sparse(matrix)
    assert {type(A.coords), type(A.values), type(A.to_dense())} == {cupy.ndarray}
    assert (A @ x).tolist() == insum.einsum("ik,k", matrix, x).tolist() == [20, 403]
    assert type(A.to("cpu").values) is np.ndarray
    assert A.to_torch().to_dense().tolist() == host.toarray().tolist()


def test_cupy_captures_its_current_stream(cupy):
    tensors = {name: cupy.array(each.tolist()) for name, each in make_swap().items()}
    x, y, f = cupy.array([1.0, 2.0]), cupy.zeros(2), insum.compile(SPMV)
    f(y=y, x=x, **tensors)
    insum.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        f(y=y, x=x, **tensors)
        graph = stream.end_capture()
        x += 4
        y.fill(0)
        graph.launch(stream)
        assert y.tolist() == [6, 5]


@pytest.mark.parametrize("leader", ["torch", "cupy"])
def test_one_librarys_stream_waits_for_the_others(cupy, leader):
    f = insum.compile("y[i] = x[i]")
    of_torch, of_cupy = on_gpu([1.0]), cupy.ones(1, np.float32)
    y, x = (of_torch, of_cupy) if leader == "torch" else (of_cupy, of_torch)
    f(y=y, x=x)
    x *= 2
    insum.synchronize()

    cupy_stream, torch_stream = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    busy = cupy_stream.ptr if leader == "torch" else torch_stream.cuda_stream
    with torch.cuda.stream(torch.cuda.ExternalStream(busy)):
        torch.cuda._sleep(BUSY_CYCLES)
    with cupy_stream, torch.cuda.stream(torch_stream):
        x *= 3
        assert f(y=y, x=x).tolist() == [6]
