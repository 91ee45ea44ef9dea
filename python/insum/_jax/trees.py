"""Sparse tensors as pytrees, whose one leaf is the values."""

from typing import Any

import jax

from insum._sparse import SparseTensor
from insum._tracing import JaxSparse


class _Pattern:
    """Equal for tensors that `with_values` has made of one another."""

    def __init__(self, tensor: SparseTensor) -> None:
        self.tensor = tensor

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Pattern) and hash(self) == hash(other)

    def __hash__(self) -> int:
        return id(self.tensor._shared)

    def __repr__(self) -> str:
        return f"{self.tensor.entries} entries in {self.tensor._modes}"


def _flatten(tensor: Any) -> tuple[list[Any], _Pattern]:
    return [tensor.values], _Pattern(tensor._pattern)


def _unflatten(pattern: _Pattern, leaves: Any) -> Any:
    """JAX also makes trees of placeholders, and of values that it has stacked."""
    (values,), tensor = leaves, pattern.tensor
    if isinstance(values, jax.Array) and values.shape[:1] == (tensor.entries,):
        return tensor.with_values(values)
    return JaxSparse(tensor, values)


for kind in SparseTensor, JaxSparse:
    jax.tree_util.register_pytree_node(kind, _flatten, _unflatten)
