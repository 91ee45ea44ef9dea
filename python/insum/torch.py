"""Insum in PyTorch: layers, and the backend "insum" of torch.compile.

Import this module before `torch.export.load` reads a program that has statements.
"""

import torch

from insum._torch.backend import compile_graph, explain
from insum._torch.modules import SparseConv, SparseLinear

__all__ = ["SparseConv", "SparseLinear", "explain"]

# An installed package is found through its entry point, which names this function.
if "insum" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(compile_graph, "insum")
