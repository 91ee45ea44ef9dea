"""One linalg.matmul over CSR, through Insum and through MLIR's sparsifier.

Both are compiled ahead of time for this machine, and write into a given result.
Neither side's time includes building its sparse arrays.
"""

import ctypes
import itertools
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
from common import COLUMNS, Result
from rounds import fastest, in_turns

BUILD = Path(__file__).resolve().parents[1] / "build"
HOST, F32, I32 = -1, 2, 4

TYPES = f"""
#csr = #sparse_tensor.encoding<{{map = (i, k) -> (i : dense, k : compressed),
                                 posWidth = 32, crdWidth = 32}}>
!sparse = tensor<?x?xf32, #csr>
!rows = tensor<?x{COLUMNS}xf32>
"""
PROGRAM = """
func.func @product(%A: !sparse, %B: !rows, %C: !rows) -> !rows {
  %zero = arith.constant 0.0 : f32
  %zeros = linalg.fill ins(%zero : f32) outs(%C : !rows) -> !rows
  %r = linalg.matmul ins(%A, %B : !sparse, !rows) outs(%zeros : !rows) -> !rows
  return %r : !rows
}
"""

# As --sparsifier, but that runs parallel loops in order, so here they go to OpenMP,
# and its fusion would allocate a new result.
UPSTREAM = """
--linalg-generalize-named-ops
--sparsification-and-bufferization={options} --sparse-storage-specifier-to-llvm
--canonicalize --llvm-request-c-wrappers --convert-linalg-to-{loops}
--convert-vector-to-scf {threads} --canonicalize --expand-strided-metadata
--lower-affine --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm
--reconcile-unrealized-casts
"""
# With 0, LLVM vectorises the loops instead.
VECTOR_LENGTHS = (0, 8, 16, 32, 64, COLUMNS)


def run(*command: str | Path, given: bytes = b"") -> bytes:
    return subprocess.run(
        command, input=given, stdout=subprocess.PIPE, check=True
    ).stdout


def find_llvm_tool(name: str) -> Path:
    found = re.search(
        r"^MLIR_DIR:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M
    )
    assert found
    return Path(found[1]).parents[2] / "bin" / name


def address(array: Any) -> ctypes.c_void_p:
    return ctypes.c_void_p(array.ctypes.data)


class Upstream:
    def __init__(self, folder: Path, parallel: bool, vector: int) -> None:
        self.name = f"{'parallel' if parallel else 'serial'},vl={vector}"
        strategy = "dense-outer-loop" if parallel else "none"
        passes = [
            word.format(
                options=f"parallelization-strategy={strategy} vl={vector}",
                loops="parallel-loops" if parallel else "loops",
                threads="--convert-scf-to-openmp" if parallel else "--cse",
            )
            for word in UPSTREAM.split()
        ]
        code = run(
            find_llvm_tool("mlir-opt"), *passes, given=(TYPES + PROGRAM).encode()
        )
        code = run(find_llvm_tool("mlir-translate"), "--mlir-to-llvmir", given=code)
        path = folder / f"{strategy}-{vector}.so"
        flags = "-O3 -march=native -ffp-contract=fast -w -shared -fPIC -x ir -"
        run(
            find_llvm_tool("clang"),
            *flags.split(),
            "-l:libomp.so.5",
            "-o",
            path,
            given=code,
        )
        self.function = ctypes.CDLL(str(path))["_mlir_ciface_product"]

    def bind(self, A: inputs.Matrix, B: Any, C: Any) -> Callable[[], object]:
        def buffer(array: Any) -> Any:
            strides = [stride // array.itemsize for stride in array.strides]
            words = [array.ctypes.data, array.ctypes.data, 0, *array.shape, *strides]
            return (ctypes.c_int64 * len(words))(*words)

        # LLVM passes the fields of the storage specifier as separate arguments.
        sizes = map(ctypes.c_int64, [*A.shape, len(A.indptr), A.nnz, A.nnz])
        storage = [buffer(A.indptr), buffer(A.indices), buffer(A.data), *sizes]
        return partial(self.function, buffer(C), *storage, buffer(B), buffer(C))


class Array(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_void_p) for name in ("data", "shape", "strides")),
        *((name, ctypes.c_int32) for name in ("rank", "dtype", "device")),
    )


def describe(array: Any) -> Any:
    dtype = F32 if array.dtype == np.float32 else I32
    shape = ctypes.cast(array.ctypes.shape, ctypes.c_void_p)
    return ctypes.byref(Array(address(array), shape, None, array.ndim, dtype, HOST))


class Raised:
    def __init__(self, folder: Path) -> None:
        passes = "--insum-raise-linalg", "--insum-export"
        code = run(BUILD / "bin/insum-opt", *passes, given=(TYPES + PROGRAM).encode())
        translate = partial(run, BUILD / "bin/insum-translate", given=code)
        found = re.search(rb'_format0 "(.*)"', translate("--export-header"))
        assert found
        self.format = found[1]
        translate("--export-object", "-o", folder / "raised.o")
        runtime = f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", "-linsum_runtime"
        path = folder / "raised.so"
        run(
            find_llvm_tool("clang"),
            "-shared",
            folder / "raised.o",
            *runtime,
            "-o",
            path,
        )
        self.library = ctypes.CDLL(str(path))
        self.library.insumGetLastError.restype = ctypes.c_char_p
        self.plan = ctypes.c_void_p()

    def call(self, name: str, *arguments: object) -> None:
        if self.library[name](*arguments):
            raise RuntimeError(self.library.insumGetLastError().decode())

    def bind(self, A: inputs.Matrix, B: Any, C: Any) -> Callable[[], object]:
        self.library.insumPlanDestroy(self.plan)
        coords = np.array(A.tocoo().coords, np.int32)
        shape = (ctypes.c_int64 * 2)(*A.shape)
        pattern = self.format, describe(coords), shape
        result = ctypes.byref(self.plan)
        self.call("insumPlanCreate", *pattern, describe(A.data), HOST, result)
        return partial(
            self.call, "insum_product", self.plan, describe(B), describe(C), None
        )


def allocate(rows: int) -> Any:
    """Rows that start on cache lines, as those of a buffer that MLIR allocates do."""
    memory = np.empty(rows * COLUMNS + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + rows * COLUMNS].reshape(rows, COLUMNS)


def check(call: Callable[[], object], C: Any, expected: Any) -> None:
    C.fill(np.nan)
    call()
    if not np.allclose(C, expected, rtol=1e-4):
        raise ArithmeticError("a compiled product is wrong")


def products(data: Path | None) -> Iterator[Result]:
    """The sparsifier gets, for each matrix, whichever of its settings is fastest."""
    if threads := os.environ.get("INSUM_NUM_THREADS"):
        os.environ["OMP_NUM_THREADS"] = threads
    # By default OpenMP's threads spin for 200 ms, into the other side's turn.
    os.environ["KMP_BLOCKTIME"] = "20"
    with tempfile.TemporaryDirectory() as folder:
        raised = Raised(Path(folder))
        settings = itertools.product((False, True), VECTOR_LENGTHS)
        peers = [Upstream(Path(folder), *setting) for setting in settings]
    for name, A in inputs.matrices(data):
        A.indptr, A.indices = A.indptr.astype(np.int32), A.indices.astype(np.int32)
        B, C = allocate(A.shape[1]), allocate(A.shape[0])
        np.random.default_rng(0).random(dtype=np.float32, out=B)
        expected = A @ B
        call = raised.bind(A, B, C)
        check(call, C, expected)
        calls = {each.name: each.bind(A, B, C) for each in peers}
        trials = {setting: fastest(each, 0.03) for setting, each in calls.items()}
        finalists = sorted(trials, key=trials.__getitem__)[:2]
        for setting in finalists:
            check(calls[setting], C, expected)
        ours, *theirs = in_turns(call, *map(calls.__getitem__, finalists), pause=0.03)
        peer, best = min(zip(theirs, finalists, strict=True))
        yield Result(name, "ms", 1e3 * ours, 1e3 * peer, {"peer": best})
