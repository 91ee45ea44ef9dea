"""Imports, threads, forks, exits, memory and the disk cache."""

import ast
import graphlib
import importlib.util
import os
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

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


def test_its_modules_import_each_other_in_no_circle():
    root = Path(insum.__file__).parent
    files = {
        ".".join(["insum", *path.relative_to(root).with_suffix("").parts]).removesuffix(
            ".__init__"
        ): path
        for path in root.rglob("*.py")
    }

    def list_imports(path):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom):
                for alias in node.names:
                    inner = f"{node.module}.{alias.name}"
                    yield (
                        inner
                        if inner in files or node.module == "insum"
                        else node.module
                    )

    uses = {name: set(list_imports(path)) for name, path in files.items()}
    order = list(graphlib.TopologicalSorter(uses).static_order())
    assert order.index("insum._sparse") < order.index("insum._torch.eager")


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


def test_threads_start_cold_on_a_join(target, tmp_path):
    """test/Runtime has the other kinds of statement, under ThreadSanitizer."""
    program = f"""
        import threading
        from concurrent.futures import ThreadPoolExecutor
        start = threading.Barrier(4)

        def work(_):
            square = insum.compile("C[i,j] = A[i,k] * A[k,j]", target="{target}")
            start.wait()
            return str(square(A=A).to_dense().tolist())

        with ThreadPoolExecutor(4) as pool:
            print(*set(pool.map(work, range(4))))
    """
    assert run(PRELUDE, program, INSUM_CACHE_DIR=tmp_path) == "[[6.0, 0.0], [0.0, 6.0]]"


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_ctrl_c_stops_a_kernel(target):
    """The signal comes once the first cell is written, and the last never is."""
    program = f"""
        import os, signal, threading, time
        X = np.broadcast_to(np.float32(1), (4096, {1 << 18 if target == "cpu" else 64}))
        C = np.zeros((4096, 4096), np.float32)

        def press():
            while not C[::64, ::64].any():
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        # A background job starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press).start()
        try:
            insum.compile("C[i,j] = X[i,k] * X[j,k]", target="{target}")(C=C, X=X)
        except KeyboardInterrupt:
            check()
            print(C.all())
    """
    assert run(PRELUDE, program, INSUM_NUM_THREADS=2) == "False"


def test_ctrl_c_stops_a_kernel_of_one_worker():
    program = """
        import os, signal, threading, time
        size = 1 << 20
        x, y = np.ones(size, np.float32), np.zeros(size, np.float32)

        def press():
            while not y[0]:
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGINT)

        # A background job starts with the signal ignored.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=press).start()
        try:
            X = np.broadcast_to(x, (size, size))
            insum.einsum("y[I[i]] += X[i,j]", y=y, I=np.arange(size), X=X)
        except KeyboardInterrupt:
            check()
            print(y[-1])
    """
    assert run(PRELUDE, program) == "0.0"


def test_ctrl_c_stops_a_search_which_is_then_not_recorded():
    program = """
        import signal
        g = insum.compile("C[i,n] = X[i,k] * X[k,n]", tune=True)
        X = np.ones((256, 256), np.float32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.05)
        try:
            g(X=X)
        except KeyboardInterrupt:
            print("tuning: none yet" in g.explain(X=X))
    """
    assert run(PRELUDE, program) == "True"


def test_ctrl_c_stops_the_reference_evaluator():
    """Unless it is stopped, this takes hours."""
    program = """
        import signal
        x = np.ones(1 << 22)
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.5)
        try:
            insum.compile("s = x[i] * x[j]").reference(x=x)
        except KeyboardInterrupt:
            print("stopped")
    """
    assert run(PRELUDE, program) == "stopped"


def test_a_signal_whose_handler_returns_leaves_a_call_alone():
    program = """
        import signal
        signal.signal(signal.SIGALRM, lambda *_: check())
        signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
        X = np.ones((1536, 1536))
        print(np.unique(insum.einsum("ik,jk->ij", X, X)))
        signal.setitimer(signal.ITIMER_REAL, 0)
    """
    assert run(PRELUDE, "check()", program) == "[1536.]"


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


def test_the_plans_of_many_lengths_do_not_pile_up():
    program = """
        coords = np.random.default_rng(0).integers(2000, size=(2, 200_000))
        B = insum.sparse((coords, np.ones(200_000), (2000, 2000)))
        g, lengths = insum.compile("y[i] = A[i+0,j]"), iter(range(1999, 0, -1))

        def add_rows():
            y = g(y=np.empty(next(lengths)), A=B)
            assert (y == np.bincount(coords[0])[: len(y)]).all()

        measure_growth(add_rows, 100)
        print(B.plan_bytes)
    """
    growth, kept = map(int, run(PRELUDE, MEASURE, program).split())
    assert growth < 2**25
    assert kept < 2**26


def test_a_loop_over_many_large_plans_soon_stops_planning():
    coords = np.random.default_rng(0).integers(2000, size=(2, 200_000))
    A = insum.sparse((coords, np.ones(200_000), (2000, 2000)))
    f, counts = insum.compile("y[i] = A[i+0,j]"), []
    for _ in range(3):
        for length in range(1970, 2000):
            f(y=np.empty(length), A=A)
        counts.append(A.plans)
    assert counts[0] < 30
    assert counts[2] == 30


def test_the_first_of_a_chain_of_results_does_not_keep_them_all():
    size = 2000
    first = insum.sparse(([np.arange(size)], np.arange(size, dtype=float), (size,)))
    shift, x = insum.compile("y[i] = x[i+1]", result="sparse"), first
    for step in range(1, 1000):
        x = shift(y=(size - step,), x=x)
    assert_array_equal(x.to_dense(), np.arange(999, size))
    assert first.plans < 600


def count_compilations(cache):
    program = "check(); print(f.costs.compilations)"
    return int(run(PRELUDE, program, INSUM_CACHE_DIR=cache))


def test_the_disk_cache_serves_the_next_process_unless_damaged(tmp_path):
    assert [count_compilations(tmp_path) for _ in range(2)] == [1, 0]
    for path in tmp_path.rglob("*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-7])
    assert [count_compilations(tmp_path) for _ in range(2)] == [1, 0]


@pytest.mark.parametrize("mode", [0o777, 0o1777, 0o770])
def test_code_in_a_folder_that_others_can_write_is_not_run(tmp_path, mode):
    assert count_compilations(tmp_path) == 1
    tmp_path.chmod(mode)
    assert count_compilations(tmp_path) == 1
    tmp_path.chmod(0o755)
    assert count_compilations(tmp_path) == 0


@pytest.mark.parametrize("change", ["mode", "owner"])
def test_code_in_a_file_that_others_can_write_is_replaced(tmp_path, change):
    if change == "owner" and os.geteuid() != 0:
        pytest.skip("only root can give a file away")
    assert count_compilations(tmp_path) == 1
    for path in tmp_path.iterdir():
        path.chmod(0o666) if change == "mode" else os.chown(path, 12345, -1)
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
