"""Calls under JAX's transformations. Nothing imports these before it meets a tracer."""
