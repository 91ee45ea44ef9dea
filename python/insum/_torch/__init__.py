"""Calls that involve autograd, autocast, determinism or torch.compile.

Only `tracing`, `operators` and `handles` import PyTorch's compiler, which takes
seconds, so nothing imports them before there is a graph.
"""
