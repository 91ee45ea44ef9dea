"""Prints graph attention, as JAX lowers it, in MLIR's generic form."""

import jax
import jax.numpy as jnp

NODES, EDGES, HEADS, WIDTH = 10_000, 500_000, 4, 32


def attend(q, k, v, sources, targets):
    scores = (q[targets] * k[sources]).sum(-1) / WIDTH**0.5
    weights = jnp.exp(scores - jax.ops.segment_max(scores, targets, NODES)[targets])
    weights /= jax.ops.segment_sum(weights, targets, NODES)[targets]
    return jax.ops.segment_sum(weights[..., None] * v[sources], targets, NODES)


features = jax.ShapeDtypeStruct((NODES, HEADS, WIDTH), jnp.float32)
ends = jax.ShapeDtypeStruct((EDGES,), jnp.int32)
module = jax.jit(attend).lower(features, features, features, ends, ends).compiler_ir()
print(module.operation.get_asm(print_generic_op_form=True))
