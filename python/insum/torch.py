"""Insum's operators for PyTorch.

Import this module before `torch.export.load` reads a program that has statements.
"""

from insum._torch import tracing  # noqa: F401
