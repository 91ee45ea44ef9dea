"""Tensors in files."""

import os
from collections.abc import Sequence
from typing import Any, Literal

from insum import _convert, _core, _dtypes, _libraries, _names
from insum._dtypes import DType
from insum._errors import Error, describe_type
from insum._libraries import NUMPY
from insum._sparse import SparseTensor, sparse

Path = str | bytes | os.PathLike[str] | os.PathLike[bytes]


def _encode(path: Path) -> bytes:
    try:
        encoded = os.fsencode(path)
    except (TypeError, ValueError) as error:
        raise Error(f"path must name a file, not {describe_type(path)}") from error
    if b"\0" in encoded:
        raise Error("path contains a null character")
    return encoded


def read(
    path: Path,
    *,
    format: str | None = None,
    member: str | None = None,
    dtype: Any = None,
    shape: Sequence[int] | None = None,
    index_base: int | None = None,
    header: bool | None = None,
    names: bool | Sequence[str] | None = None,
    columns: Sequence[int] | str | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Any:
    """Reads a `SparseTensor`, or a NumPy array if the file holds a dense tensor.

    The end of the name gives the format: Matrix Market (.mtx), FROSTT (.tns), NumPy
    (.npy), SciPy's sparse matrix (.npz), DLMC (.smtx) or an edge list (.csv, .tsv,
    .txt, .edges, .edgelist, .cites). All but .npz may be compressed, or be in a .tar or
    .zip archive.

    Args:
        path: The file, which may be a pipe.
        format: One of those endings without its dot, or "table" for dense rows of
            numbers.
        member: The file to read in an archive that has several.
        dtype: The type of values that are read from text. By default integers are
            i64, as are the ones of a file without values, and reals are f64.
            With i32 or i64 they are exact, and one that does not fit is refused.
            Complex text is c128 with f64, and c64 with the narrower floats.
        shape: The shape of a .tns file or an edge list, which otherwise is as large
            as its coordinates need.
        index_base: The number of the first node of an edge list, 0 or 1.
        header: Whether an edge list or a table starts with a header.
        names: Whether an edge list's nodes have names instead of numbers. By default
            they do if they are words. The result's `names` then lists them.
            Give such a list to number the nodes in its order.
        columns: An edge list's columns of source, target and perhaps weight, or those
            of a table, counted from 1, such as (1, 2, 4) or range(2, 10).
        decimal: The decimal mark in text, "point" by default.

    Raises:
        Error: If the file cannot be read or is malformed, saying where.
    """
    encoded = _encode(path)
    options = {}
    if dtype is not None:
        options["dtype"] = _dtypes.parse("dtype", dtype, _dtypes.OUTPUTS).name
    for name, numbers, separator in ("shape", shape, "x"), ("columns", columns, ","):
        if numbers is None:
            continue
        if name == "columns" and isinstance(numbers, str):
            options[name] = numbers
            continue
        if not isinstance(numbers, Sequence) or isinstance(numbers, str):
            raise Error(f"{name} must be a sequence of integers, not {numbers!r}")
        options[name] = separator.join(map(str, numbers))
    words = {
        "format": format,
        "member": member,
        "index-base": index_base,
        "decimal": decimal,
    }
    options |= {name: str(x) for name, x in words.items() if x is not None}
    order = None if isinstance(names, bool | str | None) else tuple(map(str, names))
    flags = {"header": header, "names": names if order is None else True}
    options |= {name: str(x).lower() for name, x in flags.items() if x is not None}

    coords, values, lengths, nodes = _core.read_file(encoded, options)
    if values.dtype.name == "uint16":
        values = values.view(NUMPY.dtype(DType.bf16))
    if coords is None:
        return values
    own = tuple(each.decode(errors="surrogateescape") for each in nodes or ())
    if order is not None:
        coords, lengths = _names.renumber(coords, own, order), (len(order),) * 2
    return _names.attach(SparseTensor(coords, lengths, values, ()), order or own)


def write(path: Path, tensor: Any, *, format: str | None = None) -> None:
    """Writes a sparse tensor or an array, of any library and on any device.

    An old file is replaced only once the new one is complete.

    Args:
        path: The file. A sparse tensor goes to .mtx, .tns, or an edge list (.csv, .tsv,
            .txt, .edges, .edgelist). A dense one goes to .npy, .mtx, .tns, or a table
            (.csv, .tsv, .txt). Any of them may be followed by .gz.
        tensor: What to write. Nodes are written by number, also if they have names.
        format: One of those endings without its dot, in place of the path's own.

    Raises:
        Error: If the format cannot hold the tensor, or the file cannot be written.
    """
    coords, modes = None, ()
    if isinstance(tensor, SparseTensor) or _convert.is_sparse(tensor):
        own: Any = sparse(tensor)
        coords, modes, tensor = own._get_coords(), own._modes, own.values
    if (library := _libraries.find(tensor)) is None:
        raise Error(
            f"expected an array or a sparse tensor, not {describe_type(tensor)}"
        )
    values = tensor if library is NUMPY else library.to_numpy(tensor)
    _core.write_file(_encode(path), format, coords, modes, values)
