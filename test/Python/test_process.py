"""Imports, threads, forks, exits, memory and the disk cache."""

import importlib.util
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import insum

PRELUDE = """
import numpy as np
import insum

A = insum.sparse(([[0, 1], [1, 0]], [2.0, 3.0], (2, 2)))
f = insum.compile("y[i] = A[i,k] * x[k]")

def check():
    assert f(A=A, x=np.array([1.0, 10.0])).tolist() == [20, 3]
"""


def run(*parts, **environment):
    """The output of a program that must end well and write nothing to stderr."""
    result = subprocess.run(
        [sys.executable, "-W", "ignore", "-c", "\n".join(map(textwrap.dedent, parts))],
        env={**os.environ, **{name: str(each) for name, each in environment.items()}},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def require(package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"{package} is not installed")


def test_it_imports_no_optional_package():
    program = """
        check()
        import sys
        optional = {"cupy", "jax", "matplotlib", "ml_dtypes", "scipy", "torch"}
        print(optional & set(sys.modules))
    """
    assert run(PRELUDE, program) == "set()"


def test_it_changes_nothing_global():
    before = """
        import locale, os, signal, sys, warnings
        import numpy as np

        def observe():
            with open("/proc/self/status") as status:
                signals = [line for line in status if line.startswith("SigBlk")]
            return (
                signals, [signal.getsignal(each) for each in signal.Signals],
                dict(os.environ), os.getcwd(), os.sched_getaffinity(0),
                sys.getdlopenflags(), list(warnings.filters), np.geterr(),
                locale.setlocale(locale.LC_ALL), np.float32(1e-40) * np.float32(2) > 0,
            )
        state = observe()
    """
    assert run(before, PRELUDE, "check(); print(observe() == state)") == "True"


OTHER_COMPILERS = {
    "jax": "import jax; assert jax.jit(lambda x: x + 1)(1) == 2",
    "triton": "from triton._C.libtriton import ir; ir.load_dialects(ir.context())",
}


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize("package", OTHER_COMPILERS)
def test_it_shares_a_process_with_another_llvm(package, first, tmp_path):
    require(package)
    parts = [PRELUDE + "check()", OTHER_COMPILERS[package]]
    again = "print(insum.einsum('i,i', np.ones(3), np.ones(3)))"
    settings = {"INSUM_CACHE_DIR": tmp_path, "JAX_PLATFORMS": "cpu"}
    assert run(*(parts if first else parts[::-1]), again, **settings) == "3.0"


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_pytorch_without_the_exchange_table(device):
    require("torch")
    program = f"""
        import torch
        if hasattr(torch.Tensor, "__dlpack_c_exchange_api__"):
            del torch.Tensor.__dlpack_c_exchange_api__
        x = torch.tensor([1.0, 10.0], device="{device}").half()
        B = A.with_values(x + 1)
        y = f(A=B, x=x)
        insum.einsum("y[I[p]] += x[p]", y=y, I=B.coords[1], x=x)
        print(y.device.type, y.tolist(), y._version)
    """
    assert run(PRELUDE, program) == f"{device} [30.0, 12.0] 1"


def test_threads_share_a_statement_and_a_tensor(target):
    rng = np.random.default_rng(0)
    A = insum.sparse((rng.integers(50, size=(2, 400)), np.ones(400), (50, 50)))
    f, dense = insum.compile("C[i,n] = A[i,k] * B[k,n]", target=target), A.to_dense()

    def work(scale):
        B = np.full((50, 4), float(scale))
        for each in (A, A.with_values(np.ones(400)), A):
            assert_array_equal(f(A=each, B=B), dense @ B)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(32)))


def test_other_threads_run_during_a_call():
    # With so long an interval, the main thread runs only when it is let.
    program = """
        import sys, threading
        sys.setswitchinterval(1000)
        x, seen = np.ones((600, 600)), []
        g = insum.compile("C[i,n] = A[i,k] * B[k,n]")
        g(A=x, B=x)

        def work():
            for _ in range(100):
                if not seen:
                    g(C=y, A=x, B=x)
            print(bool(seen))

        y = np.empty_like(x)
        threading.Thread(target=work).start()
        seen.append(True)
    """
    assert run(PRELUDE, program) == "True"


def test_a_forked_child_runs_and_compiles():
    program = """
        import os
        big = np.ones((1000, 1000))
        insum.einsum("ik->i", big)
        check()
        child = os.fork()
        check()
        assert insum.einsum("ik->i", big)[0] == insum.einsum("ik->k", big)[0] == 1000
        if child:
            print(os.waitpid(child, 0)[1])
    """
    assert run(PRELUDE, program) == "0"


def test_exit_is_quiet_with_calls_in_flight():
    program = """
        import atexit, threading

        def work():
            while True:
                check()
                started.set()

        started = threading.Event()
        atexit.register(lambda: print(check() or "done"))
        threading.Thread(target=work, daemon=True).start()
        started.wait()
    """
    assert run(PRELUDE, program) == "done"


@pytest.mark.gpu
@pytest.mark.parametrize("package", ["torch", "cupy"])
def test_exit_is_quiet_with_device_memory_on_loan(package):
    require(package)
    program = f"""
        import {package}
        B = A.to("cuda")
        print(f(A=B, x=B.values).tolist())
    """
    assert run(PRELUDE, program) == "[6.0, 6.0]"


MEASURE = """
def measure_growth(function, count):
    def get_resident():
        with open("/proc/self/statm") as statm:
            return int(statm.read().split()[1]) * 4096
    for _ in range(count // 10):
        function()
    before = get_resident()
    for _ in range(count):
        function()
    print(get_resident() - before)
"""


def test_memory_is_flat_over_calls():
    assert int(run(PRELUDE, MEASURE, "measure_growth(check, 100_000)")) < 2**20


def test_new_graphs_soon_cost_no_memory_and_no_compiling():
    program = """
        rng = np.random.default_rng(0)

        def multiply():
            nodes, edges = rng.integers(100, 200), rng.integers(500, 1000)
            coords = rng.integers(nodes, size=(2, edges))
            graph = insum.sparse((coords, np.ones(edges), (nodes, nodes)))
            assert f(A=graph, x=np.ones(nodes)).sum() == edges

        measure_growth(multiply, 10_000)
        print(f.costs.compilations)
    """
    growth, compilations = map(int, run(PRELUDE, MEASURE, program).split())
    assert growth < 2**22
    assert compilations <= 8


def count_compilations(cache):
    program = "check(); print(f.costs.compilations)"
    return int(run(PRELUDE, program, INSUM_CACHE_DIR=cache))


def test_the_disk_cache_serves_the_next_process_unless_damaged(tmp_path):
    assert [count_compilations(tmp_path) for _ in range(2)] == [1, 0]
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-7])
    assert [count_compilations(tmp_path) for _ in range(2)] == [1, 0]


def test_a_cache_that_cannot_be_written_costs_a_compilation(tmp_path):
    (tmp_path / "file").touch()
    assert count_compilations(tmp_path / "file" / "cache") == 1


def test_eight_processes_fill_one_cache(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        assert max(pool.map(count_compilations, [tmp_path] * 8)) == 1
    assert count_compilations(tmp_path) == 0


def test_a_first_call_under_torch_compile_leaves_the_list_of_modules_alone():
    """The tracer fails if a module is imported while it walks through that."""
    require("torch")
    program = """
        import torch

        def layer(values, x):
            scaled = A.with_values(2 * values)
            return f(A=scaled, x=x) + scaled.matvec(x)

        ones = torch.ones(2, dtype=torch.float64)
        report = torch._dynamo.explain(layer)(ones, ones)
        guards = [each.name for each in report.out_guards]
        print(report.graph_break_count, [each for each in guards if "sys" in each])
    """
    assert run(PRELUDE, program) == "0 []"


def test_it_refuses_a_pytorch_that_is_too_old_and_needs_no_jit():
    require("torch")
    program = """
        import torch
        version, torch.__version__ = torch.__version__, "2.7.1+cu126"
        try:
            f(A=A, x=torch.ones(2))
        except insum.Error as error:
            print(error)
        check()
        torch.__version__ = version
        vars(torch._C).pop("_is_tracing", None)
        x = torch.ones(2, requires_grad=True)
        f(A=A, x=x).sum().backward()
        assert x.grad.tolist() == [3, 2]
    """
    assert run(PRELUDE, program) == "Insum needs PyTorch 2.8 or later, not 2.7.1+cu126"
