"""Sparse and indirect einsums, compiled for the CPU and NVIDIA GPUs.

    A = insum.read("graph.mtx")
    C = insum.einsum("C[i,n] = A[i,k] * B[k,n]", A=A, B=B)

Operands are NumPy, PyTorch, CuPy or JAX arrays, used where they are, and sparse
tensors. The result comes back in the library and on the device of the dense ones.
"""

from insum import _core
from insum._einsum import Insum, einsum
from insum._errors import Error
from insum._files import read, write
from insum._sparse import SparseTensor, sparse
from insum._statement import Costs, Reference, Statement, compile, synchronize

__all__ = [
    "Costs",
    "Error",
    "Insum",
    "Reference",
    "SparseTensor",
    "Statement",
    "compile",
    "einsum",
    "read",
    "sparse",
    "synchronize",
    "write",
]
__version__: str = _core.version
