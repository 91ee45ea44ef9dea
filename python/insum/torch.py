"""Insum's operators for PyTorch.

Import this module before `torch.export.load` reads a program that has statements.
"""

from insum import _torch  # noqa: F401
