"""Reading files, beside SciPy and pandas."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import inputs
import numpy as np
import scipy.io
import scipy.sparse as sp
from common import Result, seconds
from rounds import in_turns

import insum


def scaling(matrix: Any) -> Iterator[Result]:
    """The time for each entry of a matrix stacked ten times, and of one copy."""
    matrix = sp.coo_array(matrix, dtype=np.float64)
    matrix.data[:] = np.random.default_rng(0).random(matrix.nnz)
    with tempfile.TemporaryDirectory() as folder:
        paths = {copies: Path(folder, f"{copies}.mtx") for copies in (1, 10)}
        for copies, path in paths.items():
            stacked = sp.vstack([matrix] * copies, "coo")
            scipy.io.mmwrite(path, stacked, symmetry="general")
            read = insum.read(path)
            if not (
                np.array_equal(read.coords, stacked.coords)
                and np.array_equal(read.values, stacked.data)
            ):
                raise ArithmeticError(f"{copies} copies were read wrongly")
        once, tenfold = in_turns(
            *(partial(insum.read, path) for path in paths.values())
        )
    yield Result(
        f"An entry of {10 * matrix.nnz:,}, ten times the most",
        "ns",
        1e8 * tenfold / matrix.nnz,
        details={"one_copy_ns": 1e9 * once / matrix.nnz, "growth": tenfold / once},
    )


def matrices(data: Path | None) -> Iterator[Result]:
    largest: Any = None
    for path in sorted(data.glob("matrices/*.mtx*")) if data else []:
        matrix = sp.coo_array(scipy.io.mmread(path))
        if largest is None or matrix.nnz > largest.nnz:
            largest = matrix
        if (insum.read(path).to_scipy() != matrix).nnz:
            raise ArithmeticError(f"the two readers disagree on {path}")
        times = [
            1e3 * seconds(partial(read, path), 0.2)
            for read in (insum.read, scipy.io.mmread)
        ]
        yield Result(path.name.split(".mtx")[0], "ms", times[0], times[1])
    if largest is not None:
        yield from scaling(largest)


def _number_names(path: Path) -> Any:
    import pandas

    return pandas.factorize(pandas.read_csv(path).to_numpy().ravel())[0]


def tables(data: Path | None) -> Iterator[Result]:
    """Each kind of CSV file, and then one that is ten times as long."""
    import pandas

    rng = np.random.default_rng(0)
    ends = np.stack(inputs.rmat(14).coords, 1)
    first: dict[str, float] = {}
    for copies in 1, 10:
        edges = np.concatenate([ends + (at << 14) for at in range(copies)])
        edges[0] = 0
        numbered = pandas.DataFrame(edges, columns=["source", "target"])
        frames = {
            "edges": numbered,
            "weighted edges": numbered.assign(weight=rng.random(len(edges))),
            "named edges": "node" + numbered.astype(str),
            "features": pandas.DataFrame(rng.random((len(edges) // 32, 32))),
        }
        for name, frame in frames.items():
            with tempfile.TemporaryDirectory() as folder:
                path, is_table = Path(folder, "data.csv"), name == "features"
                frame.to_csv(path, index=False)
                options: Any = {"format": "table", "header": True} if is_table else {}
                ours = partial(insum.read, path, **options)
                found = ours()
                if not is_table:
                    found = np.array(found.names or range(1 << 18))[found.coords.T]
                if not (found == frame.to_numpy()[:, : found.shape[1]]).all():
                    raise ArithmeticError(f"the {name} were read wrongly")
                peer = _number_names if name == "named edges" else pandas.read_csv
                spent, wanted = in_turns(ours, partial(peer, path))
            yield Result(
                f"{name}, {len(frame):,} lines",
                "ms",
                1e3 * spent,
                1e3 * wanted,
                {"growth": spent / first.setdefault(name, spent)},
            )
