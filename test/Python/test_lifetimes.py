"""When memory and code on a GPU are freed. test/Runtime has more, on a mock driver."""

import contextlib
import ctypes
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import kernels
import numpy as np
import pytest
from test_process import PRELUDE, run

import insum

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.gpu

PRODUCT = "y[i] = A[i,k] * x[k]"
# The GPU plans a pattern of this size, and the host a smaller one.
SIZE = 1 << 13


@pytest.fixture(scope="module")
def driver():
    torch.zeros(1, device="cuda")
    return ctypes.CDLL("libcuda.so.1")


@contextlib.contextmanager
def stalled(driver, stream):
    """Holds up a stream until the block ends, and checks that nothing waited for it.

    The stream waits for a word of the host's memory, which a timer sets if a wait would
    otherwise never end.
    """
    word = torch.zeros(1, dtype=torch.int32).pin_memory()
    cell = word.numpy()
    handle, address = (
        ctypes.c_void_p(stream.cuda_stream),
        ctypes.c_void_p(word.data_ptr()),
    )
    assert driver.cuStreamWaitValue32_v2(handle, address, 1, 0) == 0
    rescue = threading.Timer(5, cell.fill, (1,))
    rescue.start()
    try:
        yield
        assert not stream.query()
    finally:
        rescue.cancel()
        cell.fill(1)
        stream.synchronize()


def make_shift(by, size=SIZE):
    """Twice the matrix that rolls a vector, with entries that are not sorted."""
    rows = torch.arange(size, device="cuda").flip(0)
    values = torch.full((size,), 2.0, device="cuda")
    return insum.sparse((torch.stack([rows, (rows - by) % size]), values, (size, size)))


def make_vector(size=SIZE):
    return torch.arange(size, device="cuda", dtype=torch.float32)


def reuse_freed_memory(f, x):
    for _ in range(20):
        f(A=make_shift(7, len(x)), x=x)


def get_free_bytes():
    insum.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]


def assert_small(measure_growth, most):
    """Free memory is the whole GPU's, so another process may spoil a measurement."""
    assert any(measure_growth() <= most for _ in range(3))


def test_a_tensor_outlives_the_streams_that_it_has_met(driver):
    f, x, handles = insum.compile(PRODUCT), make_vector(), []
    for _ in range(2):
        handles.append(ctypes.c_void_p())
        assert driver.cuStreamCreate(ctypes.byref(handles[-1]), 1) == 0
    first, second = (torch.cuda.ExternalStream(each.value) for each in handles)
    y = torch.empty_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(first):
        A = make_shift(1)
    first.synchronize()
    assert driver.cuStreamDestroy_v2(handles[0]) == 0
    with torch.cuda.stream(second):
        f(y=y, A=A, x=x)
    assert driver.cuStreamDestroy_v2(handles[1]) == 0
    del A
    insum.synchronize()
    assert torch.equal(y, 2 * x.roll(1))


@pytest.mark.parametrize("size", [64, SIZE, 1 << 24])
def test_a_drop_does_not_wait_for_another_stream(driver, size):
    f, x = insum.compile(PRODUCT), make_vector(size)
    loader, busy = torch.cuda.Stream(), torch.cuda.Stream()
    with torch.cuda.stream(loader):
        A = make_shift(1, size)
    loader.synchronize()
    f(A=A, x=x)
    torch.cuda.synchronize()
    held = torch.cuda.memory_allocated()
    with stalled(driver, busy):
        del A
        assert torch.cuda.memory_allocated() < held


@pytest.mark.parametrize("default", [False, True])
def test_a_dropped_tensor_serves_the_kernel_that_is_still_to_run(driver, default):
    f, x = insum.compile(PRODUCT), make_vector()
    loader = torch.cuda.Stream()
    user = torch.cuda.default_stream() if default else torch.cuda.Stream()
    y = torch.empty_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(loader):
        reuse_freed_memory(f, x)
        A = make_shift(1)
        f(A=A, x=x)
    torch.cuda.synchronize()
    with torch.cuda.stream(user):
        torch.cuda._sleep(2 * 10**9)
        f(y=y, A=A, x=x)
    del A
    assert not user.query()
    with torch.cuda.stream(loader):
        reuse_freed_memory(f, x)
    user.synchronize()
    assert torch.equal(y, 2 * x.roll(1))


@pytest.mark.parametrize("size", [64, SIZE, 1 << 24])
def test_a_graph_keeps_what_is_dropped_during_its_capture(size):
    x, side = make_vector(size), torch.cuda.Stream()
    f = insum.compile("y[i] = A[i,k] * x[k] * c[0]", constants={"c": np.float32([3])})
    gc.collect()
    insum.synchronize()
    before = torch.cuda.memory_allocated()
    with torch.cuda.stream(side):
        A, other = make_shift(1, size), make_shift(2, size)
        f(A=A, x=x)
    torch.cuda.synchronize()
    f(A=other, x=x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del other
        y = f(A=A, x=x)
        del A, f
    torch.cuda.empty_cache()
    insum.synchronize()
    reuse_freed_memory(insum.compile(PRODUCT), x[:SIZE])
    graph.replay()
    assert torch.equal(y, 6 * x.roll(1))

    # The graph's own memory, or a thread of the driver's, says when it has ended.
    del graph, y
    torch.cuda.empty_cache()
    for _ in range(500):
        insum.synchronize()
        if torch.cuda.memory_allocated() <= before + 1024:
            break
        time.sleep(0.01)
    assert torch.cuda.memory_allocated() <= before + 1024


def test_a_tensor_is_rebound_during_a_capture():
    f, x, side = insum.compile(PRODUCT), make_vector(), torch.cuda.Stream()
    values = torch.ones(SIZE, device="cuda")
    A = make_shift(1)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(2):
            A = A.with_values(values)
            f(A=A, x=x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        A = A.with_values(values)
        y = f(A=A, x=x)
    values.fill_(5)
    graph.replay()
    assert torch.equal(y, 5 * x.roll(1))


def test_a_graph_keeps_the_plans_that_their_pattern_drops():
    size = 1 << 19
    A, x = make_shift(1, size), make_vector(size)
    f = insum.compile("y[i] = A[i+0,k] * x[k]")
    y = f(y=torch.empty(size - 1, device="cuda"), A=A, x=x)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        f(y=y, A=A, x=x)
    for length in range(size - 40, size - 1):
        f(y=torch.empty(length, device="cuda"), A=A, x=x)
    assert A.plans < 40
    y.zero_()
    graph.replay()
    assert torch.equal(y, 2 * x.roll(1)[:-1])


def test_a_call_on_another_thread_leaves_a_capture_alone():
    f, x, side = insum.compile(PRODUCT), make_vector(), torch.cuda.Stream()
    y, tensors = torch.empty_like(x), [make_shift(1)]
    f(A=tensors[0], x=x)

    def use_and_drop():
        with torch.cuda.stream(side):
            f(y=y, A=tensors.pop(), x=x)

    graph = torch.cuda.CUDAGraph()
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph):
        doubled = 2 * x
        pool.submit(use_and_drop).result()
    graph.replay()
    torch.cuda.synchronize()
    assert torch.equal(y, doubled.roll(1))


def test_code_is_unloaded_and_loaded_during_a_capture():
    x = make_vector()
    kernels.run("cuda", "", out=kernels.words(1))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = insum.einsum("y[i] = 12345 * x[i]", x=x[:4])
    graph.replay()
    assert y.tolist() == [0, 12345, 24690, 37035]


def test_a_graph_of_cupy_keeps_its_workspace():
    cupy = pytest.importorskip("cupy")
    f, I = insum.compile("y[I[p]] += v[p]"), cupy.array([7, 7])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        y, v = cupy.zeros(1 << 16, np.float16), cupy.ones(2, np.float16)
        f(y=y, I=I, v=v)
        stream.synchronize()
        stream.begin_capture()
        f(y=y, I=I, v=v)
        graph = stream.end_capture()
        bystander = cupy.full(1 << 16, 9, np.float32)
        graph.launch(stream)
        assert (y[7].item(), bystander.min().item()) == (4, 9)


@pytest.mark.parametrize("leader", ["torch", "cupy"])
def test_the_other_librarys_array_may_be_dropped_at_once(leader):
    cupy = pytest.importorskip("cupy")
    f = insum.compile("y[i] = x[i]")
    cupy_stream, torch_stream = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    makers = [
        lambda value: torch.full((64,), value, device="cuda"),
        lambda value: cupy.full(64, value, np.float32),
    ]
    make_own, make_other = makers if leader == "torch" else makers[::-1]
    leading = torch_stream.cuda_stream if leader == "torch" else cupy_stream.ptr
    with cupy_stream, torch.cuda.stream(torch_stream):
        y = f(y=make_own(0.0), x=make_other(2.0))
        with torch.cuda.stream(torch.cuda.ExternalStream(leading)):
            torch.cuda._sleep(10**9)
        f(y=y, x=make_other(3.0))
        make_other(4.0)
        assert y.tolist() == [3] * 64


def test_timing_host_operands_loses_no_memory():
    """On a thread that has no current GPU."""
    program = """
        import ctypes
        g, x = insum.compile("y[i] = x[i]", target="cuda"), np.ones(1 << 22)
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

        def get_free_bytes():
            free, total = ctypes.c_size_t(), ctypes.c_size_t()
            insum.synchronize()
            driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
            driver.cuCtxPushCurrent_v2(context)
            assert not driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
            driver.cuCtxPopCurrent_v2(ctypes.byref(context))
            return free.value

        g.time(x=x)
        before = get_free_bytes()
        for _ in range(20):
            g.time(x=x)
        print(before - get_free_bytes())
    """
    assert_small(lambda: int(run(PRELUDE, program)), 2 * 8 << 22)


def test_a_large_plan_goes_back_to_the_driver():
    size = 1 << 26
    f, x = insum.compile(PRODUCT), make_vector(size)
    f(A=make_shift(1), x=x[:SIZE])

    def measure_growth():
        before = get_free_bytes()
        f(A=make_shift(1, size), x=x)
        return before - get_free_bytes()

    assert_small(measure_growth, 192 << 20)


def test_ptx_that_the_driver_refuses_comes_with_its_log():
    body = 'llvm.inline_asm has_side_effects "nonsense.b32;", "" : () -> ()'
    with pytest.raises(insum.Error, match=r"(?s)compile the PTX.*nonsense"):
        kernels.run("cuda", body, out=kernels.words(1))
