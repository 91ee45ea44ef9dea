"""A call as one primitive of JAX, with its rules."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from insum import _core, _dtypes
from insum._jax import handler
from insum._libraries.jax import LIBRARY
from insum._pure import Call

_CALL = Primitive("insum")
_CALL.multiple_results = True

Types = tuple[tuple[tuple[int, ...], Any, bool], ...]
"""For each result of a statement, its shape and type, and whether its pattern is new."""


def bind(call: Call, arrays: Sequence[Any], types: Types = ()) -> list[Any]:
    """The results. A gradient needs no types."""
    return list(_CALL.bind(*arrays, call=call, types=types))


@_CALL.def_abstract_eval  # type: ignore[untyped-decorator]
def _describe(*avals: Any, call: Call, types: Types) -> list[Any]:
    likes = [(avals[at].shape, avals[at].dtype) for at in call.wanted]
    return [jax.core.ShapedArray(*each[:2]) for each in likes or types]


@_CALL.def_impl  # type: ignore[untyped-decorator]
def _run(*arrays: Any, call: Call, types: Types) -> list[Any]:
    """Outside jit, this waits as any other call on JAX's arrays does."""
    if any(isinstance(each, handler.Unplanned) for each in call.patterns.values()):
        return list(jax.jit(lambda *given: bind(call, given, types))(*arrays))
    arrays = tuple(map(jnp.asarray, arrays))
    gpus = [x for each in arrays for x in each.devices() if x.platform != "cpu"]
    device = gpus[0].local_hardware_id if gpus else -1

    def make_like(array: Any) -> Any:
        return LIBRARY.empty(array.shape, _dtypes.of_array("", array.dtype), device)

    return [
        each._copy_values(LIBRARY, device)
        if isinstance(each, _core.Sparse)
        else jnp.asarray(each)
        for each in call.run(arrays, make_like)
    ]


def _lower(ctx: Any, *operands: Any, call: Call, types: Types) -> Any:
    starts = {
        call.names.index(name): at
        for at, name in enumerate(call.outputs)
        if name in call.names
    }
    order = [at for at in range(len(ctx.avals_out)) if at not in starts.values()]
    order.sort(key=lambda at: bool(types) and types[at][2])
    site = handler.Site(call, ctx.avals_in, ctx.avals_out, order)
    ctx.module_context.add_keepalive(site.hold())
    rule = jax.ffi.ffi_lowering(handler.TARGET, operand_output_aliases=starts)
    return rule(ctx, *operands, key=site.key)


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _push(primals: Any, tangents: Any, *, call: Call, types: Types) -> Any:
    results = bind(call, primals, types)
    wanted = [at for at, each in enumerate(tangents) if type(each) is not ad.Zero]
    wanted = [at for at in wanted if _is_inexact(primals[at])]
    varying = [at for at, each in enumerate(results) if wanted and _is_inexact(each)]
    found = [ad.Zero(jax.typeof(each).to_tangent_aval()) for each in results]
    if varying:
        # These only pick the terms that win, and stand in for seeds that nothing reads.
        fixed = jax.lax.stop_gradient(results)
        arrays = *primals, *call.pick_extremes(fixed), *fixed
        made = bind(
            call.push(wanted, varying), [*arrays, *(tangents[x] for x in wanted)]
        )
        for at, each in zip(varying, made, strict=True):
            found[at] = each
    return results, found


def _transpose(seeds: Any, *arrays: Any, call: Call, types: Types) -> list[Any]:
    """Insum's gradients are conjugated, as PyTorch's are, and JAX's are not."""
    unknown = [at for at, each in enumerate(arrays) if ad.is_undefined_primal(each)]
    seeds = [jnp.conj(ad.instantiate_zeros(each)) for each in seeds]
    source = call.source
    if source and source.wanted and unknown == [*range(len(source.names), len(arrays))]:
        # The gradient of a gradient by its seeds is that gradient.
        given = [*arrays[: len(source.names)]]
        if min(call.wanted) >= len(source.source.names if source.source else ()):
            for at, each in zip(call.wanted, seeds, strict=True):
                given[at] = each
            return _scatter(bind(source, given), unknown, len(arrays))
    given = [
        jnp.zeros(each.aval.shape, each.aval.dtype) if at in unknown else each
        for at, each in enumerate(arrays)
    ]
    return _scatter(bind(call.pull(unknown), given + seeds), unknown, len(arrays))


def _scatter(gradients: list[Any], positions: list[int], count: int) -> list[Any]:
    found = dict(zip(positions, map(jnp.conj, gradients), strict=True))
    return [found.get(at) for at in range(count)]


def _map(arrays: Any, axes: Any, *, call: Call, types: Types) -> Any:
    mapped = {
        at: jnp.moveaxis(arrays[at], axis, 0)
        for at, axis in enumerate(axes)
        if axis is not None
    }

    def step(items: dict[int, Any]) -> list[Any]:
        return bind(call, [items.get(at, x) for at, x in enumerate(arrays)], types)

    results = jax.lax.map(step, mapped)
    return results, [0] * len(results)


for platform in "cpu", "cuda":
    mlir.register_lowering(_CALL, _lower, platform)
ad.primitive_jvps[_CALL] = _push
ad.primitive_transposes[_CALL] = _transpose
batching.primitive_batchers[_CALL] = _map
