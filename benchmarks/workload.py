"""Random operands for a statement, as Insum and PyTorch each take them."""

import functools
import inspect
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import torch
from statements import Statement

import insum

CPU_SHARE = 16


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: "Matrix", dense: torch.Tensor) -> Any:
        ctx.matrix = matrix
        return matrix.csr @ dense

    @staticmethod
    def backward(ctx: Any, seed: torch.Tensor) -> Any:
        return None, ctx.matrix.adjoint @ seed


class Matrix:
    """A peer's sparse matrix, with whatever it needs made beforehand."""

    def __init__(self, entries: torch.Tensor) -> None:
        self.entries = entries.coalesce()
        self.csr = self._compress(self.entries)
        self.adjoint = self._compress(self.entries.T.coalesce(), conjugate=True)

    @staticmethod
    def _compress(entries: torch.Tensor, conjugate: bool = False) -> torch.Tensor:
        csr = entries.to_sparse_csr()
        indices = csr.crow_indices().int(), csr.col_indices().int()
        values = entries.values().conj_physical() if conjugate else entries.values()
        return torch.sparse_csr_tensor(*indices, values, csr.shape)

    @functools.cached_property
    def dense(self) -> torch.Tensor:
        return self.entries.to_dense()

    @functools.cached_property
    def T(self) -> "Matrix":
        return Matrix(self.entries.T)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __matmul__(self, dense: torch.Tensor) -> Any:
        return _Product.apply(self, dense)


def _list_accesses(text: str) -> Iterator[tuple[str, list[str]]]:
    """Each tensor with its subscripts, of which a lookup is only its tensor's name."""
    for match in re.finditer(
        r"(\w+)\[(?=((?:[^][]|\[(?:[^][]|\[[^]]*\])*\])*)\](.?))", text
    ):
        subscripts = match[2]
        while "[" in subscripts:
            subscripts = re.sub(r"\[[^][]*\]", ":", subscripts)
        if match[3] != "(":
            yield match[1], subscripts.split(",")


class Workload:
    def __init__(self, statement: Statement, device: str) -> None:
        torch.manual_seed(0)
        self.statement, self.device = statement, device
        self.f = insum.compile(statement.text)
        self.sizes: dict[str, int] = {}
        for name, size, star in re.findall(r"(\w+)=([\de]+)(\*?)", statement.sizes):
            share = CPU_SHARE if star and device == "cpu" else 1
            self.sizes[name] = int(float(size)) // share
        lookups = re.findall(r"(\w+):(\w+):?(\w*)", statement.sizes)
        self.sizes |= {f"{name}:": self.sizes[bound] for name, bound, _ in lookups}
        shapes = {
            name: tuple(map(self._measure, subscripts))
            for name, subscripts in _list_accesses(statement.text)
        }
        self.output, *inputs = self.f.tensors
        self.shape = shapes.get(self.output, ())
        self.tensors: dict[str, Any] = {
            name: self._make_lookup(shapes[name], self.sizes[bound], kind)
            for name, bound, kind in lookups
        }
        self.sparse: dict[str, Any] = {}
        for name, row in re.findall(r"(\w+)~(\d+)", statement.sizes):
            self.tensors[name] = Matrix(self._make_entries(shapes[name], int(row)))
            self.sparse[name] = insum.sparse(self.tensors[name].csr)
        self.leaves = [name for name in inputs if name not in self.tensors]
        self.tensors |= {name: self.make_values(shapes[name]) for name in self.leaves}
        self.out: Any = self.shape
        if statement.given:
            self.out = torch.zeros(self.shape, dtype=statement.dtype, device=device)

    def _measure(self, subscript: str) -> int:
        return 1 + sum(self.sizes[each] - 1 for each in subscript.split("+"))

    def make_values(self, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.randn(shape, dtype=self.statement.dtype, device=self.device) / 2

    def _make_lookup(self, shape: tuple[int, ...], bound: int, kind: str) -> Any:
        draws = torch.rand(shape, device=self.device, dtype=torch.float64)
        values = (draws ** (2 if kind == "hubs" else 1) * bound).long()
        if kind == "hubs":
            return torch.randperm(bound, device=self.device)[values]
        return values.sort().values if kind == "sorted" else values

    def _make_entries(self, shape: tuple[int, ...], row: int) -> torch.Tensor:
        cells = math.prod(shape)
        # So many draws leave the wanted number of distinct cells.
        draws = int(-cells * math.log1p(-row / shape[1]))
        kept = torch.randint(cells, (draws,), device=self.device).unique()
        coords = torch.stack([kept // shape[1], kept % shape[1]])
        return torch.sparse_coo_tensor(coords, self.make_values(kept.shape), shape)

    def count_bytes(self) -> int:
        """Of each operand once, or of the rows that an update touches."""
        matrices = [self.tensors[name].csr for name in self.sparse]
        dense = [x for x in self.tensors.values() if isinstance(x, torch.Tensor)]
        dense += [x for csr in matrices for x in (csr.values(), csr.col_indices())]
        written = 0 if self.statement.given else math.prod(self.shape)
        return sum(x.nbytes for x in dense) + written * self.statement.dtype.itemsize

    def transpose(self) -> dict[str, Any] | None:
        """The operands, with the largest matrix of values stored by columns."""
        matrices = [name for name in self.leaves if self.tensors[name].ndim > 1]
        if not matrices:
            return None
        name = max(matrices, key=lambda each: self.tensors[each].numel())
        return self.tensors | {name: self.tensors[name].mT.contiguous().mT}

    def call_insum(self, tensors: dict[str, Any]) -> Any:
        return self.f(**tensors | self.sparse | {self.output: self.out})

    def bind(self, peer: Callable[..., Any], compiles: bool) -> Callable[..., Any]:
        names = inspect.signature(peer).parameters
        function = torch.compile(peer, dynamic=False) if compiles else peer
        return lambda tensors: function(
            *(self.out if name == "out" else tensors[name] for name in names)
        )
