"""Shortest paths and connected components, as steps of min= until nothing changes."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph

import insum

relax = insum.compile("d[i] min= A[j,i] + x[j]")
spread = insum.compile("d[i] min= A[i,j] * x[j]")


def settle(step: insum.Statement, A: insum.SparseTensor, x: Any) -> Any:
    while not np.array_equal(d := step(d=x.copy(), A=A, x=x), x):
        x = d
    return x


nodes = 500
graph = scipy.sparse.random_array((nodes, nodes), density=2 / nodes, rng=1)

start = np.full(nodes, np.inf)
source = graph.row[0]
start[source] = 0
distances = settle(relax, insum.sparse(graph), start)
np.testing.assert_allclose(distances, csgraph.dijkstra(graph, indices=source))

labels = settle(spread, insum.sparse((graph + graph.T) != 0), np.arange(nodes))
count, expected = csgraph.connected_components(graph, directed=False)
assert (np.unique(labels, return_inverse=True)[1] == expected).all()
print(
    f"matches SciPy's distances to {np.isfinite(distances).sum()} nodes, and its {count} components"
)
