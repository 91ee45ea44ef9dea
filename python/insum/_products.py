"""The operator @ of sparse tensors."""

from collections.abc import Callable
from typing import Any, ClassVar

from insum._dtypes import DType


class Multiplies:
    """Products with vectors and matrices, for either kind of sparse tensor."""

    _einsum: ClassVar[Callable[..., Any]]
    """`insum.einsum`, which stands on the sparse tensors, and so sets this itself."""

    def matvec(self, x: Any) -> Any:
        """`A @ x`, under the name that SciPy's iterative solvers call."""
        return self._multiply(x, "y[i] = A[i,k] * x[k]", "y[i,n] = A[i,k] * x[k,n]")

    def rmatvec(self, x: Any) -> Any:
        """The conjugate transpose times `x`, under the name that SciPy's solvers call."""
        statements = "y[k] = A[i,k] * x[i]", "y[k,n] = A[i,k] * x[i,n]"
        if getattr(self, "_dtype", None) in (DType.c64, DType.c128):
            return self._multiply(x.conj(), *statements).conj()
        return self._multiply(x, *statements)

    rmatmat = rmatvec

    def __matmul__(self, x: Any) -> Any:
        """The product of this matrix and a vector or matrix."""
        return self.matvec(x)

    def __rmatmul__(self, x: Any) -> Any:
        """The product of a vector or matrix and this matrix."""
        return self._multiply(x, "y[k] = x[i] * A[i,k]", "y[n,k] = x[n,i] * A[i,k]")

    def _multiply(self, x: Any, with_vector: str, with_matrix: str) -> Any:
        statement = with_vector if getattr(x, "ndim", 1) == 1 else with_matrix
        return Multiplies._einsum(statement, A=self, x=x)
