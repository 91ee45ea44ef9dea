"""JAX's StableHLO through insum-run, beside XLA's own code for it.

The details give the time of the same program, written in Insum's language.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import jax
import jax.numpy as jnp
import numpy as np
from common import COLUMNS, Result
from layers import DEPTH, EDGE_LIST, HEADS
from under_jit import time_step

LAYER = "H[T[e],k] += w[e] * X[S[e],k]; O[i,n] = relu(H[i,k] * W[k,n])"


def _layer(S: Any, T: Any, X: Any, w: Any, W: Any) -> Any:
    return jax.nn.relu(jax.ops.segment_sum(X[S] * w[:, None], T, len(X)) @ W)


def _attend(S: Any, T: Any, Q: Any, K: Any, V: Any) -> Any:
    scores = (Q[T] * K[S]).sum(-1)
    weights = jnp.exp(scores - jax.ops.segment_max(scores, T, len(Q))[T])
    weights /= jax.ops.segment_sum(weights, T, len(Q))[T]
    return jax.ops.segment_sum(weights[..., None] * V[S], T, len(Q))


def _time_insum(folder: str, expected: Any, *words: str) -> float:
    command = [sys.executable, "-m", "insum", *words, "--target=cuda", "--time"]
    text = subprocess.check_output([*command, "-o=O.npy"], cwd=folder, text=True)
    error = np.load(f"{folder}/O.npy") - expected
    # XLA multiplies matrices in TF32.
    if not np.linalg.norm(error) <= 2e-3 * np.linalg.norm(expected):
        raise ArithmeticError("the result is wrong")
    return 1e3 * float(re.findall(r"run: ([\d.]+) ms", text)[0])


def run(work: str, data: Path | None) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    function = jax.jit(_layer if work == "layer" else _attend)
    for name, matrix in inputs.largest_graphs(data):
        nodes = matrix.shape[0]
        T, S = rng.permutation(np.stack(matrix.tocoo().coords), axis=1)
        shapes: dict[str, Any] = dict.fromkeys("QKV", (nodes, HEADS, DEPTH))
        words = [EDGE_LIST, f"O=zeros:{nodes}x{HEADS}x{DEPTH}"]
        if work == "layer":
            shapes = {"X": (nodes, COLUMNS), "w": len(S), "W": (COLUMNS, COLUMNS)}
            words = [LAYER, f"O=zeros:{nodes}x{COLUMNS}"]
        operands = {"S": S.astype(np.int32), "T": T.astype(np.int32)} | {
            key: rng.standard_normal(x, np.float32) / 2 for key, x in shapes.items()
        }
        step = partial(function, *map(jnp.asarray, operands.values()))
        expected = np.asarray(step())
        with tempfile.TemporaryDirectory() as folder:
            module: Any = function.lower(*step.args).compiler_ir()
            text = module.operation.get_asm(print_generic_op_form=True)
            Path(folder, "f.mlir").write_text(text)
            for at, each in enumerate(operands.values()):
                np.save(f"{folder}/{at}.npy", each)
            words += [f"{key}={at}.npy" for at, key in enumerate(operands)]
            files = [f"arg{at}={at}.npy" for at in range(len(operands))]
            raised = _time_insum(folder, expected, "f.mlir", *files)
            written = _time_insum(folder, expected, *words)
        yield Result(name, "µs", raised, time_step(step), {"written": written})
