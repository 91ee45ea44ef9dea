"""Compiled statements."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from insum import _constants, _core, _names, _options, _recipes
from insum._errors import Error, TracerError, TrackedError, describe_type
from insum._tracing import is_compiling, is_exporting

_load: Callable[[str], Any] = functools.cache(importlib.import_module)


@dataclasses.dataclass(frozen=True)
class Costs:
    """What a statement has spent so far, in all its calls."""

    compile_seconds: float
    plan_seconds: float
    compilations: int
    """The functions that neither the memory nor the disk cache held."""


class Reference(NamedTuple):
    """The reference evaluator's answer, as two arrays of the output's shape."""

    values: NDArray[Any]
    """f64, or i64 or c128 if the output is of integers or complex."""
    tolerances: NDArray[np.float64]
    """How far from each value a correct kernel may be, in any order of summation."""


class Statement(_core.Statement):
    """A statement with its options and its kernels, as `insum.compile` gives it.

    Call it with each tensor by name, as in `f(A=A, B=B)`. The output may be an array,
    which is updated and returned, or a shape, or left out. Several threads may call
    it at once. The other methods take the same tensors and write to none of them.
    """

    __module__ = "insum"

    def __init__(
        self,
        text: str,
        options: dict[str, str],
        constants: dict[str, Any] | None = None,
        /,
    ) -> None:
        super().__init__(text, options, constants or {})
        self._text = text
        self._options = options
        self._constants = _constants.keep(self._get_constants()) if constants else None
        if self._constants:
            options = options | {"constants": self._constants.key}
        self._recipe = _recipes.make(text, options)

    def __call__(self, /, *positional: Any, **tensors: Any) -> Any:
        """Computes the statement and returns the output, or a tuple of several."""
        if positional:
            raise Error("a statement takes its tensors by name, as in f(A=A, B=B)")
        if not is_compiling():
            if _names.are_in_use:
                _names.check(tensors)
            try:
                result = self._run(tensors, False, -1, None)
                if result is not NotImplemented:
                    return result
            except TrackedError:
                pass
            except TracerError:
                return _load("insum._jax.tracing").call(self._recipe, tensors)
            if not is_exporting():
                return _load("insum._torch.eager").call(self._recipe, tensors, self)
        from insum._torch import tracing

        return tracing.call(self._recipe, tensors)

    @property
    def tensors(self) -> tuple[str, ...]:
        """The names of the tensors that a call takes, the outputs first."""
        return self._get_names()

    @property
    def costs(self) -> Costs:
        """The time that its calls have spent compiling and planning."""
        return Costs(*self._get_costs())

    def explain(self, /, **tensors: Any) -> str:
        """Lines of `name: value` on the formats and the schedule for these tensors."""
        return self._explain(tensors)

    def emit(
        self,
        stage: Literal["insum", "linalg", "vector", "nvgpu", "nvvm", "ptx"],
        /,
        **tensors: Any,
    ) -> str:
        """The code for these tensors at a stage. With `arch`, it needs no GPU."""
        return self._emit(stage, tensors)

    def reference(self, /, **tensors: Any) -> Any:
        """Evaluates the statement on host tensors, in wide types and plain loops.

        Gives a `Reference`, or a tuple with one for each of several outputs.
        """
        found = tuple(Reference(*each) for each in self._evaluate(tensors))
        return found if len(found) > 1 else found[0]

    def time(self, /, **tensors: Any) -> float:
        """The median seconds of a run; on a GPU, of its kernels with a cold L2."""
        return self._time(tensors)

    def __repr__(self) -> str:
        options = "".join(f", {name}={value}" for name, value in self._options.items())
        return f"Statement({self._text!r}{options})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles all but the kernels, which the disk cache supplies."""
        constants = self._constants and self._constants.get_arrays()
        return Statement, (self._text, self._options, constants)


def compile(
    statement: str,
    /,
    *,
    outputs: Iterable[str] | None = None,
    target: Literal["auto", "cpu", "cuda", "sim"] | None = None,
    arch: str | None = None,
    formats: Mapping[str, str] | None = None,
    precision: Literal["exact", "fast"] | None = None,
    deterministic: bool | None = None,
    padding: int | None = None,
    constants: Mapping[str, Any] | None = None,
    unique: Iterable[str] | None = None,
    result: Literal["auto", "dense", "sparse", "values"] | None = None,
    out_dtype: Any = None,
    schedule: str | None = None,
    tune: bool | float | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> Statement:
    """Parses a statement and fixes its options. Calls compile the kernels they need.

        f = insum.compile("C[i,n] = A[i,k] * B[k,n]", formats={"A": "group:8"})
        C = f(A=A, B=B)

    Args:
        statement: The text, in the language of `insum.einsum`. A program has several
            statements, parted by `;` or new lines.
        outputs: The left sides that a call returns, as a tuple if there are several.
            By default it returns the last.
        target: "auto", the default, runs where the operands are. "cuda" copies host
            operands to the GPU and back, and "sim" runs the GPU's code on the CPU.
        arch: The GPU to compile for, such as sm_86 or sm_90a.
        formats: For a sparse operand's name, "auto", "coo", "group:N", "block:NxN",
            "2:4" or "dense".
        precision: "exact", the default, or "fast", which allows TF32, the
            instructions for fp8, and zeros in place of absent entries.
        deterministic: Whether every run must give the same bits. By default it
            follows `torch.use_deterministic_algorithms`.
        padding: -1 makes that index value mean "no term".
        constants: Dense inputs by name, of up to 65,536 elements each, which calls
            then leave out. The statement keeps a snapshot, and may compile it in.
        unique: The names of index tensors that you promise hold no value twice,
            apart from padding. If one does, the result is undefined.
        result: Whether an omitted output is "dense" or "sparse". By default it is
            sparse if two of its indices subscript sparse axes in every product.
            "values" gives only the values of a result that has the pattern of the
            one sparse operand, as an array with a row for each entry.
        out_dtype: The type of an omitted output, such as "f16" or any library's
            dtype. By default the factors' types promote as in PyTorch.
        schedule: An `#insum.schedule` attribute to use instead of the chosen one.
        tune: The seconds for which the first call searches for each kernel's
            fastest schedule, or True for 10. The disk cache keeps the winner.
        seed: The order in which the simulator runs blocks and warps.
        **unknown: Refused. Tensors go to the call.

    Raises:
        Error: If the text or an option is not understood.
    """
    for name in unknown:
        raise Error(f"there is no option {name}; tensors go to the compiled statement")
    if constants is not None and not isinstance(constants, Mapping):
        raise Error(
            f"constants must map names to arrays, not {describe_type(constants)}"
        )
    given = _options.spell(
        outputs=outputs,
        target=target,
        arch=arch,
        formats=formats,
        precision=precision,
        deterministic=deterministic,
        padding=padding,
        unique=unique,
        result=result,
        out_dtype=out_dtype,
        schedule=schedule,
        tune=tune,
        seed=seed,
    )
    return Statement(statement, given, dict(constants or {}))


def synchronize() -> None:
    """Waits for every GPU in use.

    Raises:
        Error: If a kernel has met a bad index value that no call has reported yet.
    """
    _core.synchronize()
