"""Ordinary statements of seven fields, each with PyTorch's usual spellings of it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import torch
from torch import einsum
from torch.nn import functional


@dataclasses.dataclass
class Statement:
    """`sizes` has a word for each index, as in "e=1e6*", and for each tensor that is
    not dense. A size with a star is smaller on the CPU.

    "T:n" is an index tensor with values below the size n. They are uniform, or with
    "T:n:hubs" skewed, or with "T:n:sorted" in order. "A~12" is a sparse tensor with so
    many entries in a row, on average. Each peer takes the tensors that it names, and
    may name `out`, which is the output's shape or, for a `given` output, a tensor.
    """

    name: str
    text: str
    sizes: str
    peers: tuple[Callable[..., Any], ...]
    dtype: torch.dtype
    given: bool


STATEMENTS: list[Statement] = []


def _add(
    name: str,
    text: str,
    sizes: str,
    *peers: Callable[..., Any],
    dtype: torch.dtype = torch.float32,
    given: bool = False,
) -> None:
    STATEMENTS.append(Statement(name, text, sizes, peers, dtype, given))


def _rows(table: Any, index: Any) -> Any:
    return table.index_select(0, index.flatten()).view(*index.shape, *table.shape[1:])


def _scatter(out: Any, index: Any, terms: Any) -> Any:
    return terms.new_zeros(out).index_add_(
        0, index.flatten(), terms.flatten(0, index.ndim - 1)
    )


def _reduce(out: Any, index: Any, terms: Any, how: str) -> Any:
    cells = index[:, None].expand_as(terms)
    return terms.new_zeros(out).scatter_reduce(0, cells, terms, how, include_self=False)


# Graph networks

_add(
    "gcn layer",
    "C[i,m] = A[i,k] * X[k,c] * W[c,m]",
    "i=55e3* k=55e3* c=256 m=128 A~12",
    lambda A, X, W: A @ (X @ W),
)
_add(
    "edge scores",
    "s[e,h] = Q[T[e],h,c] * K[S[e],h,c]",
    "e=1e6* n=5e4* h=8 c=16 T:n:sorted S:n",
    lambda Q, K, T, S: (_rows(Q, T) * _rows(K, S)).sum(-1),
)
_add(
    "relational convolution",
    "O[T[e],m] += X[S[e],c] * W[R[e],c,m]",
    "e=3e5* n=2e4* r=16 c=32 m=32 T:n S:n R:r",
    lambda out, X, W, T, S, R: _scatter(out, T, einsum("nc,rcm->nrm", X, W)[S, R]),
)
_add(
    "max aggregation",
    "O[T[e],c] max= X[S[e],c]",
    "e=8e5* n=6e4* c=64 T:n:hubs S:n",
    lambda out, X, T, S: _reduce(out, T, _rows(X, S), "amax"),
)
_add(
    "mean aggregation",
    "O[T[e],c] mean= X[S[e],c]",
    "e=6e5* n=4e4* c=100 T:n S:n",
    lambda out, X, T, S: (
        _scatter(out, T, _rows(X, S))
        / _scatter(out[:1], T, X.new_ones(len(T))).clamp(min=1)[:, None]
    ),
)
_add(
    "weighted degrees",
    "d[T[e]] += w[e]",
    "e=5e6* n=2e5* T:n:hubs",
    lambda out, w, T: _scatter(out, T, w),
)
_add(
    "graph readout",
    "G[B[i],c] += X[i,c]",
    "i=3e5* g=512 c=96 B:g:sorted",
    lambda out, X, B: _scatter(out, B, X),
)
_add(
    "normalised propagation",
    "Y[i,c] = d[i] * A[i,j] * d[j] * X[j,c]",
    "i=17e4* j=17e4* c=40 A~14",
    lambda A, d, X: d[:, None] * (A @ (d[:, None] * X)),
)
_add(
    "knowledge graph scores",
    "s[t] = E[H[t],d] * R[P[t],d] * E[O[t],d]",
    "t=5e5* n=15e3 r=237 d=200 H:n P:r O:n",
    lambda E, R, H, P, O: (_rows(E, H) * _rows(R, P) * _rows(E, O)).sum(-1),
)
_add(
    "edge transform",
    "H[e,m] = X[S[e],c] * W[c,m]",
    "e=4e5* n=3e4* c=128 m=64 S:n",
    lambda X, W, S: _rows(X @ W, S),
)
_add(
    "weighted heads",
    "O[T[e],h,d] += a[e,h] * V[S[e],h,d]",
    "e=7e5* n=5e4* h=8 d=8 T:n:hubs S:n",
    lambda out, a, V, T, S: _scatter(out, T, a[..., None] * _rows(V, S)),
)
_add(
    "label propagation",
    "Y[j,c] = A[i,j] * X[i,c]",
    "i=4e5* j=4e5* c=7 A~10",
    lambda A, X: A.T @ X,
)

# Recommenders

_add(
    "embedding bag",
    "E[b,d] = W[I[b,s],d]",
    "b=8192* s=40 n=1e6* d=64 I:n:hubs",
    lambda W, I: _rows(W, I).sum(1),
    lambda W, I: functional.embedding_bag(I, W, mode="sum"),
)
_add(
    "embedding update",
    "T[I[b,s],d] += G[b,d]",
    "b=2048 s=8 n=1048576* d=128 I:n",
    lambda out, G, I: out.index_add_(0, I.flatten(), G.repeat_interleave(8, 0)),
    dtype=torch.bfloat16,
    given=True,
)
_add(
    "weighted bag",
    "E[b,d] = w[b,s] * W[I[b,s],d]",
    "b=4096* s=100 n=2e5* d=48 I:n",
    lambda w, W, I: (w[..., None] * _rows(W, I)).sum(1),
    lambda w, W, I: functional.embedding_bag(I, W, mode="sum", per_sample_weights=w),
)
_add(
    "predicted ratings",
    "r[t] = U[I[t],k] * V[J[t],k]",
    "t=4e6* u=14e4* v=27e3 k=16 I:u J:v:hubs",
    lambda U, V, I, J: (_rows(U, I) * _rows(V, J)).sum(-1),
)
_add(
    "histogram",
    "c[I[p]] += w[p]",
    "p=16777216* n=256 I:n",
    lambda out, w, I: _scatter(out, I, w),
    lambda out, w, I: (
        _scatter(
            (1024 * out[0],),
            I + torch.arange(len(I), device=I.device) % 1024 * out[0],
            w,
        )
        .view(1024, -1)
        .sum(0)
    ),
)
_add(
    "feature interactions",
    "Z[b,f,g] = X[b,f,d] * X[b,g,d]",
    "b=4096* f=27 g=27 d=128",
    lambda X: X @ X.mT,
)
_add(
    "least-squares Gram matrices",
    "G[u,k,l] = R[u,i] * V[i,k] * V[i,l]",
    "u=2e4* i=1e4 k=16 l=16 R~60",
    lambda R, V: (R @ (V[:, :, None] * V[:, None]).flatten(1)).view(-1, 16, 16),
)
_add(
    "candidate scores",
    "s[b,n] = q[b,d] * E[C[b,n],d]",
    "b=1024* n=500 v=5e5* d=96 C:v",
    lambda q, E, C: (q[:, None] * _rows(E, C)).sum(-1),
    dtype=torch.float16,
)
_add(
    "lookups in many tables",
    "O[b,t,d] = W[t,I[b,t],d]",
    "b=16384* t=26 n=4e4* d=32 I:n",
    lambda W, I: W[torch.arange(26, device=I.device), I],
)

# Language models

_PRUNED = "y[b,o] = x[b,i] * W[o,i]"
_PRUNED_PEERS = (
    lambda x, W: functional.linear(x, W.dense),
    lambda x, W: (W @ x.T).T.contiguous(),
)
_add(
    "pruned layer, f16",
    _PRUNED,
    "b=4096* o=2048 i=512 W~102",
    *_PRUNED_PEERS,
    dtype=torch.float16,
)
_add("pruned layer", _PRUNED, "b=4096* o=2048 i=512 W~51", *_PRUNED_PEERS)
_add(
    "pruned layer, few tokens",
    _PRUNED,
    "b=8 o=11008* i=4096 W~200",
    *_PRUNED_PEERS,
    dtype=torch.float16,
)
_add("dense layer", _PRUNED, "b=2048* o=2048 i=2048", lambda x, W: x @ W.T)
_add(
    "an adapter for each token",
    "y[t,o] = x[t,i] * A[L[t],i,r] * B[L[t],r,o]",
    "t=256* l=32 i=4096 r=16 o=4096 L:l",
    lambda x, A, B, L: (x[:, None] @ _rows(A, L) @ _rows(B, L))[:, 0],
    lambda x, A, B, L: ((x[..., None] * A[L]).sum(1)[..., None] * B[L]).sum(1),
    dtype=torch.float16,
)
_add(
    "paged scores",
    "s[b,h,p,t] = q[b,h,d] * K[P[b,p],t,h,d]",
    "b=32* h=8 p=64 t=16 d=128 n=4096* P:n",
    lambda q, K, P: (
        (q[:, None, None] * _rows(K, P)).sum(-1).permute(0, 3, 1, 2).contiguous()
    ),
    dtype=torch.float16,
)
_add(
    "paged values",
    "o[b,h,d] = w[b,h,p,t] * V[P[b,p],t,h,d]",
    "b=32* h=8 p=64 t=16 d=128 n=4096* P:n",
    lambda w, V, P: (w.permute(0, 2, 3, 1)[..., None] * _rows(V, P)).sum((1, 2)),
    dtype=torch.float16,
)
_add(
    "RMS norm",
    "y[t,d] = x[t,d] * g[d] * rsqrt(mean[c](x[t,c] * x[t,c]) + 1e-6)",
    "t=8192* d=4096 c=4096",
    lambda x, g: functional.rms_norm(x, g.shape, g, 1e-6),
    dtype=torch.bfloat16,
)
_add(
    "weights from a codebook",
    "y[b,o] = x[b,i] * C[Q[o,i]]",
    "b=4 o=4096* i=4096 n=256 Q:n",
    lambda x, C, Q: x @ _rows(C, Q).T,
    lambda x, C, Q: (x[:, None] * C[Q]).sum(-1),
)
_add(
    "combining experts",
    "y[t,d] = g[t,k] * H[P[t,k],d]",
    "t=8192* k=2 d=2048 n=16384* P:n",
    lambda g, H, P: (g[..., None] * _rows(H, P)).sum(1),
    dtype=torch.bfloat16,
)
_add(
    "one token's logits",
    "y[o] = W[o,i] * x[i]",
    "o=32000* i=4096",
    lambda W, x: W @ x,
    dtype=torch.float16,
)
_add(
    "log-partition",
    "z[t] = logsumexp[v](X[t,v])",
    "t=2048* v=32000",
    lambda X: X.logsumexp(-1),
)

# Finite elements

_add(
    "load assembly",
    "F[N[e,a]] += f[e,a]",
    "e=2e6* a=4 n=4e5* N:n",
    lambda out, f, N: _scatter(out, N, f),
    dtype=torch.float64,
)
_add(
    "element matrices times a vector",
    "y[N[e,a]] += K[e,a,b] * x[N[e,b]]",
    "e=4e5* a=8 b=8 n=42e4* N:n",
    lambda out, K, x, N: _scatter(out, N, (K * _rows(x, N)[:, None]).sum(-1)),
    dtype=torch.float64,
)
_add(
    "gradients at quadrature points",
    "g[e,q,d] = D[q,a,d] * u[N[e,a]]",
    "e=3e5* q=8 a=8 d=3 n=32e4* N:n",
    lambda D, u, N: einsum("qad,ea->eqd", D, _rows(u, N)).contiguous(),
)
_add(
    "sum factorisation",
    "v[e,i,j,k] = B[i,a] * B[j,b] * B[k,c] * u[e,a,b,c]",
    "e=3e4* i=8 j=8 k=8 a=6 b=6 c=6",
    lambda B, u: einsum("eabc,kc,jb,ia->eijk", u, B, B, B).contiguous(),
)
_add(
    "element stiffness",
    "K[e,a,b] = w[e,q] * G[e,q,a,d] * G[e,q,b,d]",
    "e=1e5* q=8 a=8 b=8 d=3",
    lambda w, G: einsum("eqad,eqbd->eab", w[..., None, None] * G, G),
)
_add(
    "residual",
    "r[i] = b[i] - A[i,j] * x[j]",
    "i=1e6* j=1e6* A~15",
    lambda A, b, x: b - (A @ x[:, None])[:, 0],
    dtype=torch.float64,
)
_add(
    "a block of vectors",
    "Y[i,n] = A[i,j] * X[j,n]",
    "i=3e5* j=3e5* n=6 A~27",
    lambda A, X: A @ X,
    dtype=torch.float64,
)
_add(
    "Schur complement",
    "S[i,j] = D[i,j] - L[i,k] * U[k,j]",
    "i=1500* j=1500 k=700",
    lambda D, L, U: torch.addmm(D, L, U, alpha=-1),
    dtype=torch.float64,
)
_add(
    "energy",
    "s = x[i] * A[i,j] * x[j]",
    "i=8e5* j=8e5* A~9",
    lambda A, x: x @ (A @ x[:, None])[:, 0],
)

# Tensor decompositions

_add(
    "dense MTTKRP",
    "M[i,r] = X[i,j,k] * U[j,r] * V[k,r]",
    "i=400* j=300 k=200 r=32",
    lambda X, U, V: X.flatten(1) @ (U[:, None] * V).flatten(0, 1),
    lambda X, U, V: ((X @ V) * U).sum(1),
)
_add(
    "a middle mode times a matrix",
    "Y[i,r,k] = X[i,j,k] * U[j,r]",
    "i=256* j=256 k=256 r=24",
    lambda X, U: U.T @ X,
)
_add(
    "MTTKRP from a list",
    "M[I[p],r] += v[p] * U[J[p],r] * V[K[p],r]",
    "p=3e6* i=12e3 j=9e3 k=29e3 r=16 I:i:hubs J:j K:k",
    lambda out, v, U, V, I, J, K: _scatter(
        out, I, v[:, None] * _rows(U, J) * _rows(V, K)
    ),
)
_add(
    "Gram matrix",
    "G[r,s] = U[i,r] * U[i,s]",
    "i=1e6* r=32 s=32",
    lambda U: U.T @ U,
)
_add(
    "tensor-train lookup",
    "E[p,a,d] = A[I[p],a,b] * B[J[p],b,c] * C[K[p],c,d]",
    "p=2e4* n=200 a=8 b=16 c=16 d=8 I:n J:n K:n",
    lambda A, B, C, I, J, K: _rows(A, I) @ _rows(B, J) @ _rows(C, K),
)
_add(
    "Tucker core",
    "G[a,b,c] = X[i,j,k] * U[i,a] * V[j,b] * W[k,c]",
    "i=320* j=256 k=192 a=20 b=16 c=12",
    lambda X, U, V, W: einsum("ijk,kc,jb,ia->abc", X, W, V, U).contiguous(),
)
_add(
    "tensor completion",
    "v[p] = U[I[p],r] * V[J[p],r] * W[K[p],r]",
    "p=4e6* i=5e4 j=2e4 k=2e3 r=10 I:i J:j K:k",
    lambda U, V, W, I, J, K: (_rows(U, I) * _rows(V, J) * _rows(W, K)).sum(-1),
)
_add(
    "CP reconstruction",
    "X[i,j,k] = U[i,r] * V[j,r] * W[k,r]",
    "i=300* j=256 k=128 r=48",
    lambda U, V, W: (U[:, None] * V) @ W.T,
)
_add(
    "Tucker update from a list",
    "Y[I[p],r,s] += v[p] * U[J[p],r] * V[K[p],s]",
    "p=1e6* i=5e3 j=2e4 k=3e3 r=12 s=12 I:i J:j K:k",
    lambda out, v, U, V, I, J, K: _scatter(
        out, I, (v[:, None] * _rows(U, J))[..., None] * _rows(V, K)[:, None]
    ),
)

# Graphics

_add(
    "skinning",
    "v[p,a] = w[p,j] * M[B[p,j],a,b] * x[p,b]",
    "p=1e6* j=4 a=3 b=4 n=128 B:n",
    lambda w, M, x, B: (w[..., None, None] * _rows(M, B) * x[:, None, None]).sum(
        (1, 3)
    ),
)
_add(
    "barycentric shading",
    "c[p,d] = w[p,k] * V[F[T[p],k],d]",
    "p=2e6* k=3 d=3 f=2e5* n=1e5* T:f:sorted F:n",
    lambda w, V, F, T: (w[..., None] * _rows(V, _rows(F, T))).sum(1),
)
_add(
    "splatting",
    "I[P[p,k],c] += w[p,k] * f[p,c]",
    "p=1e6* k=4 c=3 n=1e6* P:n",
    lambda out, w, f, P: _scatter(out, P, w[..., None] * f[:, None]),
)
_add(
    "blend shapes",
    "v[b,p,a] = w[b,s] * S[s,p,a]",
    "b=256* s=300 p=6890 a=3",
    lambda w, S: einsum("bs,spa->bpa", w, S),
)
_add(
    "hash grid",
    "f[p,l,c] = w[p,l,k] * H[I[p,l,k],c]",
    "p=65536* l=16 k=8 c=2 n=524288 I:n",
    lambda w, H, I: (w[..., None] * _rows(H, I)).sum(2),
)
_add(
    "spherical harmonics",
    "c[p,a] = Y[p,l] * S[p,l,a]",
    "p=1e6* l=16 a=3",
    lambda Y, S: (Y[..., None] * S).sum(1),
)

# Signal processing

_add(
    "complex gridding",
    "Y[i,c] = A[i,j] * X[j,c]",
    "i=1e5* j=65536 c=32 A~16",
    lambda A, X: A @ X,
    dtype=torch.complex64,
)
_add(
    "FIR filter",
    "y[b,t] = x[b,t+r] * h[r]",
    "b=64* t=1e5 r=33",
    lambda x, h: (x.unfold(1, 33, 1) * h).sum(-1),
    lambda x, h: functional.conv1d(x[:, None], h[None, None])[:, 0],
)
_add(
    "beamforming",
    "y[f,b,t] = W[f,b,m] * X[f,m,t]",
    "f=257* b=32 m=64 t=500",
    lambda W, X: W @ X,
    dtype=torch.complex64,
)
_add(
    "mel spectrogram",
    "M[t,m] = F[m,f] * S[t,f]",
    "t=6e4* m=80 f=513 F~13",
    lambda F, S: S @ F.dense.T,
    lambda F, S: (F @ S.T).T.contiguous(),
)
_add(
    "back-projection",
    "v[p] = S[a,I[a,p]]",
    "p=262144* a=90 n=736 I:n",
    lambda S, I: S.gather(1, I).sum(0),
)
_add(
    "covariance of channels",
    "C[b,m,n] = X[b,m,t] * X[b,n,t]",
    "b=32* m=64 n=64 t=1e4",
    lambda X: X @ X.mT,
)
