"""cuSPARSE's products of a CSR matrix, at their best.

PyTorch uses one algorithm and no preprocessing, so this calls the library itself.
"""

import ctypes
import functools
from collections.abc import Callable, Iterator
from ctypes import byref, c_float, c_int64, c_size_t, c_void_p

import torch

ALGORITHMS = {
    "SpMM": {"default": 0, "csr1": 4, "csr2": 6, "csr3": 12},
    "SpMV": {"default": 0, "csr1": 2, "csr2": 3},
}
TYPES = {torch.float32: 0, torch.float16: 2}
INDEX_32, ROW_MAJOR = 2, 2


@functools.cache
def _open() -> tuple[ctypes.CDLL, c_void_p]:
    library, handle = ctypes.CDLL("libcusparse.so.12"), c_void_p()
    _require(library.cusparseCreate(byref(handle)))
    return library, handle


def _require(status: int) -> None:
    if status != 0:
        raise RuntimeError(f"cuSPARSE failed with status {status}")


def _address(tensor: torch.Tensor) -> c_void_p:
    return c_void_p(tensor.data_ptr())


def _describe_dense(tensor: torch.Tensor) -> c_void_p:
    result, (rows, columns) = c_void_p(), map(c_int64, tensor.shape)
    layout = rows, columns, columns, _address(tensor), TYPES[tensor.dtype], ROW_MAJOR
    _require(_open()[0].cusparseCreateDnMat(byref(result), *layout))
    return result


def _describe_vector(tensor: torch.Tensor) -> c_void_p:
    result, layout = c_void_p(), (_address(tensor), TYPES[tensor.dtype])
    _require(
        _open()[0].cusparseCreateDnVec(byref(result), c_int64(len(tensor)), *layout)
    )
    return result


def _describe_sparse(A: torch.Tensor) -> tuple[c_void_p, object]:
    """The descriptor, and the arrays that must outlive it."""
    arrays = A.crow_indices().int(), A.col_indices().int(), A.values()
    matrix, sizes = c_void_p(), map(c_int64, (*A.shape, len(arrays[2])))
    types = INDEX_32, INDEX_32, 0, TYPES[A.dtype]
    _require(
        _open()[0].cusparseCreateCsr(
            byref(matrix), *sizes, *map(_address, arrays), *types
        )
    )
    return matrix, arrays


def _prepare(
    routine: str,
    flags: tuple[int, ...],
    operands: tuple[c_void_p, ...],
    algorithm: int,
    alive: object,
) -> Callable[[], None] | None:
    library, handle = _open()
    *inputs, output = operands
    scaled = byref(c_float(1)), *inputs, byref(c_float(0)), output
    arguments, size = (
        (handle, *flags, *scaled, TYPES[torch.float32], algorithm),
        c_size_t(),
    )
    library.cusparseSetStream(handle, None)
    if library[f"cusparse{routine}_bufferSize"](*arguments, byref(size)) != 0:
        return None
    workspace = torch.empty(size.value + 16, dtype=torch.uint8, device="cuda")
    _require(library[f"cusparse{routine}_preprocess"](*arguments, _address(workspace)))
    function = library[f"cusparse{routine}"]

    def multiply(_alive: object = alive) -> None:
        library.cusparseSetStream(
            handle, c_void_p(torch.cuda.current_stream().cuda_stream)
        )
        _require(function(*arguments, _address(workspace)))

    return multiply


def products(
    A: torch.Tensor, B: torch.Tensor, C: torch.Tensor
) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each algorithm that can compute C = A @ B, preprocessed, with 32-bit indices."""
    routine = "SpMM" if B.dim() == 2 else "SpMV"
    describe = _describe_dense if B.dim() == 2 else _describe_vector
    for name, algorithm in ALGORITHMS[routine].items():
        matrix, arrays = _describe_sparse(A)
        operands = matrix, describe(B), describe(C)
        if multiply := _prepare(routine, (0,) * B.dim(), operands, algorithm, arrays):
            yield name, multiply


def sampled_product(
    S: torch.Tensor, X: torch.Tensor, Y: torch.Tensor
) -> Callable[[], None]:
    """Sets the values of S to those of X @ Y.T."""
    matrix, arrays = _describe_sparse(S)
    operands = _describe_dense(X), _describe_dense(Y), matrix
    multiply = _prepare("SDDMM", (0, 1), operands, 0, arrays)
    assert multiply
    return multiply
