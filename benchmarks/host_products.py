"""The CPU beside SciPy and PyTorch, and the simulator."""

import os
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import scipy.sparse as sp
from common import COLUMNS, SPMM, Result
from rounds import in_turns

import insum


def beside_scipy(matrix: inputs.Matrix, A: Any, B: Any, expected: Any) -> list[float]:
    """Both sides allocate their result, as SciPy cannot be given one."""
    call = partial(insum.compile(SPMM), A=A, B=B)
    if not np.allclose(call(), expected, rtol=1e-4):
        raise ArithmeticError("Insum and SciPy disagree")
    return in_turns(call, partial(matrix.__matmul__, B))


def beside_torch(matrix: inputs.Matrix, A: Any, B: Any, expected: Any) -> list[float]:
    """Both sides overwrite one result. MKL gets the 32-bit indices that it works in."""
    import torch

    if threads := os.environ.get("INSUM_NUM_THREADS"):
        torch.set_num_threads(int(threads))
    parts = matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32), matrix.data
    starts, columns, values = map(torch.from_numpy, parts)
    csr = torch.sparse_csr_tensor(starts, columns, values, matrix.shape)
    B, C = torch.from_numpy(B).clone(), torch.empty(expected.shape)
    calls = (
        partial(insum.compile(SPMM), A=A, B=B, C=C),
        partial(torch.addmm, C, csr, B, beta=0, out=C),
    )
    for call in calls:
        C.fill_(np.nan)
        call()
        if not np.allclose(C.numpy(), expected, rtol=1e-4):
            raise ArithmeticError("Insum or PyTorch disagrees with SciPy")
    return in_turns(*calls, pause=0.03)


def cpu(data: Path | None) -> Iterator[Result]:
    """SciPy is the peer, and the details and the last row are about PyTorch."""
    import torch

    ratios = []
    for name, matrix in inputs.matrices(data):
        B = np.random.default_rng(0).random((matrix.shape[1], COLUMNS), np.float32)
        problem = matrix, insum.sparse(matrix), B, matrix @ B
        ours, peer = beside_scipy(*problem)
        given, theirs = beside_torch(*problem)
        ratios.append(theirs / given)
        details: dict[str, float | str] = {
            "in_place_ms": 1e3 * given,
            "torch_ms": 1e3 * theirs,
            "over_torch": ratios[-1],
        }
        yield Result(name, "ms", 1e3 * ours, 1e3 * peer, details)
    yield Result(
        "Over PyTorch's CSR product, as a geometric mean",
        "x",
        statistics.geometric_mean(ratios),
        details={"worst": min(ratios), "mkl": str(torch.backends.mkl.is_available())},
    )


def exchange(data: Path | None) -> Iterator[Result]:
    """Counted, not timed. The headline figure is for 8 parts."""
    from insum.distributed import count_exchanged_rows

    for path in sorted(data.glob("matrices/*.mtx*")) if data else []:
        A = insum.read(path)
        if A.shape[0] == A.shape[1]:
            counts = {
                parts: count_exchanged_rows(A, parts) / A.shape[0]
                for parts in (2, 4, 8, 16, 32, 64)
            }
            details: dict[str, float | str] = {
                f"parts_{n}": each for n, each in counts.items()
            }
            yield Result(path.name.split(".mtx")[0], "", counts[8], details=details)


def simulator(data: Path | None) -> Iterator[Result]:
    """From the statement's text to its result, with all checks on."""
    rng = np.random.default_rng(0)
    kept = rng.permutation(256).reshape(16, 16) < 26
    dense = np.kron(kept, np.ones((32, 32))) * rng.standard_normal((512, 512))
    blocks = insum.sparse(sp.bsr_array(dense, blocksize=(32, 32)))
    products: dict[str, tuple[Any, int, Any]] = {
        "512³ blocks, 90% sparse": (blocks, 512, np.dtype(np.float16))
    }
    if data:
        cora = insum.read(data / "matrices" / "cora.mtx.gz")
        products["cora, 128 columns"] = cora, COLUMNS, np.dtype(np.float32)
    for name, (A, columns, dtype) in products.items():
        A = A.with_values(A.values.astype(dtype))
        B = rng.standard_normal((A.shape[1], columns)).astype(dtype)
        start = time.perf_counter()
        f = insum.compile(SPMM, target="sim")
        C = f(A=A, B=B)
        elapsed = time.perf_counter() - start
        values, tolerances = f.reference(A=A, B=B)
        np.testing.assert_array_less(
            np.abs(C - values), np.nextafter(tolerances, np.inf)
        )
        yield Result(name, "s", elapsed)
