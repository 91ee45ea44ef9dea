"""The gradients of a statement are statements, which `apply` runs in turn.

So they have gradients too, and the same code serves a trace.
"""

from typing import Any, NamedTuple

import torch

from insum import _core
from insum._errors import Error
from insum._torch import recipes
from insum._torch.operands import (
    Part,
    describe_constants,
    get_dtype,
    get_shape,
    get_tensor,
    is_recorded,
    list_entries,
    run,
    trace,
)
from insum._torch.recipes import Combiner

_EXTREMES = Combiner.max, Combiner.min


class _Call(NamedTuple):
    recipe: str
    operands: dict[str, Any]
    dtype: torch.dtype | None
    traced: bool
    statement: _core.Statement | None


def apply(
    recipe: str,
    output: Any,
    operands: dict[str, Any],
    dtype: torch.dtype | None = None,
    traced: bool = False,
    statement: _core.Statement | None = None,
) -> Any:
    """Runs or traces a statement, and records it if a gradient must flow."""
    if is_recorded(output, *operands.values()):
        if any(get_dtype(each).is_complex for each in (output, *operands.values())) or (
            recipes.build(recipe).out_dtype in ("c64", "c128")
        ):
            raise Error("a statement with complex values has no gradient")
        tensors = [get_tensor(each) for each in operands.values()]
        call = _Call(recipe, operands, dtype, traced, statement)
        return _Einsum.apply(output, call, *tensors)
    if traced:
        return trace(recipe, output, operands, dtype)
    return run(recipe, output, operands, dtype, statement)


def _with_tensor(operand: Any, tensor: torch.Tensor | None) -> Any:
    return operand._replace(source=tensor) if isinstance(operand, Part) else tensor


class _Einsum(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, output: Any, call: _Call, *tensors: torch.Tensor | None
    ) -> Any:
        built = recipes.build(call.recipe)
        given = isinstance(output, torch.Tensor)
        extreme = built.combiner in _EXTREMES
        start = output.clone() if given and extreme else None
        if call.traced:
            result = trace(call.recipe, output, call.operands, call.dtype)
        else:
            result = run(call.recipe, output, call.operands, call.dtype, call.statement)
            if given:
                ctx.mark_dirty(output)

        wanted = [
            name
            for name, needed in zip(
                call.operands, ctx.needs_input_grad[2:], strict=True
            )
            if needed
        ]
        # A factor may be large, and its own gradient does not read it.
        alone = len(wanted) == 1 and built.uses[wanted[0]] == 1
        spare = wanted[0] if alone and not extreme else None
        ctx.save_for_backward(
            result if extreme else None,
            start,
            *(
                None if name == spare else each
                for name, each in zip(call.operands, tensors, strict=True)
            ),
        )
        ctx.wanted = {
            name: (each.shape, each.dtype, each.device)
            for name, each in zip(call.operands, tensors, strict=True)
            if name in wanted and each is not None
        }
        ctx.shapes = {name: get_shape(each) for name, each in call.operands.items()}
        bare = {
            name: each if tensor is None else _with_tensor(each, None)
            for (name, each), tensor in zip(call.operands.items(), tensors, strict=True)
        }
        ctx.call = call._replace(operands=bare)
        return result

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise Error("a statement has no forward-mode derivative")

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        result, start, *tensors = ctx.saved_tensors
        operands = {
            name: each if tensor is None else _with_tensor(each, tensor)
            for (name, each), tensor in zip(
                ctx.call.operands.items(), tensors, strict=True
            )
        }
        backward = _Backward(ctx.call, operands, ctx.shapes, gradient, result, start)
        # Autograd frees only the tensors that it saved, not a sparse one's packings.
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            del ctx.call
        return (
            backward.of_output() if ctx.needs_input_grad[0] else None,
            None,
            *(
                backward.of_factor(name, *ctx.wanted[name])
                if name in ctx.wanted
                else None
                for name in operands
            ),
        )


class _Backward:
    def __init__(
        self,
        call: _Call,
        operands: dict[str, Any],
        shapes: dict[str, tuple[int, ...]],
        gradient: torch.Tensor,
        result: torch.Tensor | None,
        start: torch.Tensor | None,
    ) -> None:
        self.recipe, self.traced = call.recipe, call.traced
        self.built = recipes.build(call.recipe)
        self.operands, self.shapes, self.gradient = operands, shapes, gradient
        self.result = None if result is None else result.detach()
        # Which cells kept their starting value as the extreme.
        self.kept = None if start is None or result is None else start == result
        self.share = gradient
        if self.built.combiner in _EXTREMES:
            # A term that is tested and multiplied reads a sparse factor twice.
            self.recipe, self.operands = list_entries(self.recipe, operands)
            self.share = gradient / self.count(self.recipe, self.operands)
        elif self.built.combiner == Combiner.mean:
            recipe, ones = list_entries(self.recipe, operands)
            constants = describe_constants(self.built)
            for name in self.built.factors:
                shape = shapes[name] if name in shapes else get_shape(constants[name])
                if isinstance(sparse := operands.get(name), Part):
                    shape = get_shape(sparse._replace(kind="values"))
                ones[name] = gradient.new_ones(()).expand(shape)
            self.share = gradient / self.count(recipe, ones)
        self.share = self.share.to(gradient.dtype)

    def run(
        self, recipe: str, output: Any, known: dict[str, Any], dtype: torch.dtype | None
    ) -> Any:
        """Any input that is not `known` is the result."""
        built = recipes.build(recipe)
        operands = {name: known.get(name, self.result) for name in built.names[1:]}
        # A tensor that was not saved may still give the length of an axis.
        for name, operand in operands.items():
            if operand is None:
                operands[name] = self.gradient.new_zeros(()).expand(self.shapes[name])
        return apply(recipe, output, operands, dtype, self.traced)

    def count(self, recipe: str, operands: dict[str, Any]) -> torch.Tensor:
        """How many terms share each cell's gradient, and at least 1."""
        dtype = torch.promote_types(self.gradient.dtype, torch.float32)
        with torch.no_grad():
            counts = self.run(
                recipes.derive(recipe, "count"),
                tuple(self.gradient.shape),
                operands,
                dtype,
            )
            if self.kept is not None:
                counts = counts + self.kept
            return torch.clamp(counts, min=1)

    def of_output(self) -> Any:
        """The gradient of a given output's starting contents."""
        if self.kept is not None:
            return torch.where(self.kept, self.share, 0)
        if self.built.combiner == Combiner.add:
            return self.gradient
        copy = self.gradient.clone(memory_format=torch.contiguous_format)
        return self.run(recipes.derive(self.recipe, "clear"), copy, self.operands, None)

    def of_factor(
        self, name: str, shape: Any, dtype: torch.dtype, device: torch.device
    ) -> Any:
        """The gradient of a tensor, summed over the factors that it is."""
        total = None
        for position, factor in enumerate(self.built.factors):
            if factor != name:
                continue
            recipe, operands, places = self.recipe, self.operands, [position]
            if isinstance(operands[name], Part):
                product = recipes.derive(recipe, "product", position)
                recipe, operands = list_entries(product, operands)
                factors = recipes.build(recipe).factors
                places = [at for at, each in enumerate(factors) if each == name]
            for place in places:
                part = self.run(
                    recipes.derive(recipe, "gradient", place),
                    tuple(shape),
                    operands | {self.built.names[0]: self.share},
                    dtype,
                )
                total = part if total is None else total + part
        # A tensor that is only tested moves no term.
        return None if total is None else total.to(device)
