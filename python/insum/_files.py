"""Tensors from files."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from insum import _core, _dtypes
from insum._dtypes import DType
from insum._errors import Error, describe_type
from insum._libraries import NUMPY
from insum._sparse import SparseTensor


def read(
    path: str | bytes | os.PathLike[str] | os.PathLike[bytes],
    *,
    dtype: Any = None,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    header: bool | None = None,
    columns: Sequence[int] | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Any:
    """Reads a `SparseTensor`, or a NumPy array if the file holds a dense tensor.

    The end of the name gives the format: Matrix Market (.mtx), FROSTT (.tns), NumPy
    (.npy), SciPy's sparse matrix (.npz) or an edge list (.csv, .tsv, .txt). All but
    .npz may be followed by .gz.

    Args:
        path: The file.
        dtype: The type of values that are read from text. By default integers are
            i64, as are the ones of a file without values, and reals are f64.
            With i32 or i64 they are exact, and one that does not fit is refused.
            Complex text is c128 with f64, and c64 with the narrower floats.
        shape: The shape of a .tns file or an edge list, which otherwise is as large
            as its coordinates need.
        index_base: The number of the first node of an edge list, 0 or 1.
        header: Whether an edge list starts with a header.
        columns: An edge list's columns of source, target and perhaps weight,
            counted from 1, such as (1, 2) or (1, 2, 4).
        decimal: The decimal mark in text, "point" by default.

    Raises:
        Error: If the file cannot be read or is malformed, saying where.
    """
    try:
        encoded = os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise Error(f"path must name a file, not {describe_type(path)}") from error
    if b"\0" in encoded:
        raise Error("path contains a null character")

    options = {}
    if dtype is not None:
        options["dtype"] = _dtypes.parse("dtype", dtype, _dtypes.OUTPUTS).name
    for name, numbers, separator in ("shape", shape, "x"), ("columns", columns, ","):
        if numbers is None:
            continue
        if not isinstance(numbers, Sequence) or isinstance(numbers, str):
            raise Error(f"{name} must be a sequence of integers, not {numbers!r}")
        options[name] = separator.join(map(str, numbers))
    if index_base is not None:
        options["index-base"] = str(index_base)
    if header is not None:
        options["header"] = str(header).lower()
    if decimal is not None:
        options["decimal"] = decimal

    coords, values, lengths = _core.read_file(encoded, options)
    if values.dtype.name == "uint16":
        values = values.view(NUMPY.dtype(DType.bf16))
    return values if coords is None else SparseTensor(coords, lengths, values, ())
