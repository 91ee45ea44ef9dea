"""Counts a graph's triangles, and the neighbours that its pairs of nodes share."""

import numpy as np
import scipy.sparse

import insum

edges = scipy.sparse.random_array(
    (500, 500), density=0.02, rng=np.random.default_rng(0)
)
upper = scipy.sparse.triu(edges, 1).sign()
graph = scipy.sparse.csr_array(upper + upper.T)
A = insum.sparse(graph)

# The third factor masks the product of the other two, which is never built.
triangles = insum.einsum("t = A[i,j] * A[j,k] * A[i,k]", A=A) / 6
shared = insum.einsum("S[i,k] = A[i,j] * A[j,k]", A=A)

assert (shared.to_scipy() != graph @ graph).nnz == 0
assert triangles == (shared.to_scipy() * graph).sum() / 6
print(f"{triangles:.0f} triangles, and {shared.entries} pairs with a common neighbour")
print("matches SciPy")
