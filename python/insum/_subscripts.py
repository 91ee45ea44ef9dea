"""NumPy's spelling of an einsum, rewritten as a statement.

"...ik,kn->...in" with ranks 3 and 2 becomes

    out[ellipsis0,i,n] = operand0[ellipsis0,i,k] * operand1[k,n]

so the library's errors speak of the user's own letters and of positions in the call.
"""

import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from insum._errors import Error

_ELLIPSIS = "..."
_TOKEN = re.compile(r"\.\.\.|->|[a-zA-Z,]|(\S)")


def get_broadcast_shapes(operands: Sequence[Any]) -> tuple[tuple[int, ...], ...]:
    """All that `rewrite` needs of the shapes: the ranks, and which lengths are 1."""
    return tuple(
        tuple(1 if length == 1 else 0 for length in getattr(operand, "shape", ()))
        for operand in operands
    )


def join_sublists(arguments: Sequence[Any]) -> tuple[str, tuple[Any, ...]]:
    """The subscripts and the operands of `A, [0, 1], x, [1], [0]`."""
    ends = len(arguments) // 2 * 2
    text = ",".join(map(_spell, arguments[1::2]))
    text += "".join("->" + _spell(each) for each in arguments[ends:])
    return text, tuple(arguments[:ends:2])


def _spell(sublist: Any) -> str:
    letters: dict[Any, str] = dict(enumerate(ascii_uppercase + ascii_lowercase))
    letters[...] = _ELLIPSIS
    try:
        return "".join(letters[each] for each in sublist)
    except (KeyError, TypeError):
        raise Error(
            f"a sublist has integers from 0 to 51 and ..., unlike {sublist!r}"
        ) from None


def rewrite(subscripts: str, shapes: tuple[tuple[int, ...], ...]) -> str:
    """The statement that `subscripts` means for operands of these shapes."""
    inputs, output = _parse(subscripts)
    if len(inputs) != len(shapes):
        raise Error(
            f"the subscripts {subscripts!r} are for {len(inputs)} operands, "
            f"but the call has {len(shapes)}"
        )
    spans = [
        _get_span(position, labels, shape)
        for position, (labels, shape) in enumerate(zip(inputs, shapes, strict=True))
    ]
    names = [f"ellipsis{axis}" for axis in range(max(map(len, spans)))]
    # Spans align at their ends, and a length of 1 stretches to match the others.
    subscripts_of = [
        _expand(labels, names[len(names) - len(span) :])
        for labels, span in zip(inputs, spans, strict=True)
    ]
    longs = [
        {name for name, length in zip(own, shape, strict=False) if length != 1}
        for own, shape in zip(subscripts_of, shapes, strict=True)
    ]
    factors = []
    for position, own in enumerate(subscripts_of):
        stretched = set().union(*longs) - longs[position]
        written = ["0" if name in stretched else name for name in own]
        factors.append(f"operand{position}[{','.join(written)}]")

    counts = Counter(label for labels in inputs for label in labels)
    del counts[_ELLIPSIS]
    if output is None:
        output = [_ELLIPSIS, *sorted(label for label in counts if counts[label] == 1)]
    for label in output:
        if label != _ELLIPSIS and label not in counts:
            raise Error(f"the output of {subscripts!r} has {label}, but no input does")
        if output.count(label) > 1:
            raise Error(f"the output of {subscripts!r} has {label} more than once")
    if names and _ELLIPSIS not in output:
        raise Error(f"the output of {subscripts!r} needs the ... that its inputs have")
    return f"out[{','.join(_expand(output, names))}] = {' * '.join(factors)}"


def _parse(subscripts: str) -> tuple[list[list[str]], list[str] | None]:
    inputs: list[list[str]] = []
    labels: list[str] = []
    explicit = False
    for match in _TOKEN.finditer(subscripts):
        token = match[0]
        separates = token in (",", "->")
        repeats = token == _ELLIPSIS and token in labels
        if match[1] or repeats or (separates and explicit):
            line = re.sub(r"\s", " ", subscripts)
            raise Error(
                f"unexpected '{token}' in the subscripts\n"
                f"  {line}\n  {' ' * match.start()}^"
            )
        if separates:
            inputs.append(labels)
            labels, explicit = [], token == "->"
        else:
            labels.append(token)
    return (inputs, labels) if explicit else ([*inputs, labels], None)


def _get_span(
    position: int, labels: list[str], shape: tuple[int, ...]
) -> tuple[int, ...]:
    """The lengths of the axes that an operand's ellipsis stands for."""
    if _ELLIPSIS not in labels:
        return ()
    count = len(shape) - (len(labels) - 1)
    if count < 0:
        raise Error(
            f"operand{position} has rank {len(shape)}, too low for the "
            f"subscripts {''.join(labels)!r}"
        )
    start = labels.index(_ELLIPSIS)
    return shape[start : start + count]


def _expand(labels: list[str], span: list[str]) -> list[str]:
    return [i for label in labels for i in (span if label == _ELLIPSIS else [label])]
