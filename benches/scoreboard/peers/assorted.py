"""The assorted rows in NumPy, SciPy, Numba and JAX."""

import jax.numpy as jnp
import numpy as np

from .sparse import arrays, spmv
from .tools import by_jax, by_numba

short_rows = spmv


def transposed_sum(A, B, C):
    def loop(A, B, C):
        for i in range(C.shape[0]):
            for j in range(C.shape[1]):
                C[i, j] = A[i, j] + B[j, i]

    yield "NumPy", lambda: np.add(A, B.T, out=C)
    yield by_numba(loop, A, B, C)
    yield by_jax(lambda A, B: A + B.T, A, B, out=C)


def transposed_matvec(A, x, y):
    yield "NumPy", lambda: np.matmul(x, A, out=y)
    yield by_jax(lambda A, x: x @ A, A, x)


def small_matrices(M, X, Y):
    def loop(M, X, Y):
        for b in range(len(M)):
            for i in range(M.shape[1]):
                total = 0.0
                for j in range(M.shape[2]):
                    total += M[b, i, j] * X[b, j]
                Y[b, i] = total

    yield "NumPy", lambda: np.einsum("bij,bj->bi", M, X, out=Y)
    yield by_numba(loop, M, X, Y)
    yield by_jax(lambda M, X: (M * X[:, None]).sum(2), M, X, out=Y)


def filter(x, w, y):
    def loop(x, w, y):
        y[:] = 0
        for k in range(len(w)):
            weight, shifted = w[k], x[k:]
            for i in range(len(y)):
                y[i] += weight * shifted[i]

    yield "NumPy", lambda: np.correlate(x, w)
    yield by_numba(loop, x, w, y)
    yield by_jax(lambda x, w: sum(w[k] * x[k : k + len(y)] for k in range(len(w))), x, w, out=y)


def gram(X, G):
    yield "NumPy", lambda: np.matmul(X.T, X, out=G)
    yield by_jax(lambda X: X.T @ X, X)


def layer_norm(X, g, Y):
    def loop(X, g, Y):
        n = np.float32(len(g))
        for i in range(len(X)):
            mean = variance = np.float32(0)
            for j in range(len(g)):
                mean += X[i, j] / n
            for j in range(len(g)):
                variance += (X[i, j] - mean) * (X[i, j] - mean) / n
            root = np.sqrt(variance + np.float32(1e-5))
            for j in range(len(g)):
                Y[i, j] = (X[i, j] - mean) / root * g[j]

    def whole(xp, X, g):
        return (X - X.mean(1, keepdims=True)) / xp.sqrt(X.var(1, keepdims=True) + 1e-5) * g

    yield "NumPy", lambda: whole(np, X, g)
    yield by_numba(loop, X, g, Y)
    yield by_jax(lambda X, g: whole(jnp, X, g), X, g, out=Y)


def grey(P, w, g):
    def loop(P, w, g):
        for p in range(len(P)):
            total = np.float32(0)
            for c in range(len(w)):
                total += P[p, c] * w[c]
            g[p] = total

    yield "NumPy", lambda: np.matmul(P, w, out=g)
    yield by_numba(loop, P, w, g)
    yield by_jax(lambda P, w: (P * w).sum(1), P, w, out=g)


def query(q, d, p, _):
    def loop(q, d, p):
        total = 0
        for i in range(len(q)):
            total += np.int32(p[i] * d[i]) * ((q[i] < 24) & (d[i] >= 5) & (d[i] <= 7))
        return total

    def whole(q, d, p):
        return (p * d * ((q < 24) & (d >= 5) & (d <= 7))).sum(dtype=np.int64)

    yield "NumPy", lambda: whole(q, d, p)
    yield by_numba(loop, q, d, p)
    yield by_jax(whole, q, d, p)


def gather(x, p, w, y):
    def loop(x, p, w, y):
        for i in range(len(y)):
            y[i] = x[p[i]] * w[i]

    yield "NumPy", lambda: np.multiply(x.take(p), w, out=y)
    yield by_numba(loop, x, p.view(np.uint32), w, y)
    yield by_jax(lambda x, p, w: x[p] * w, x, p, w, out=y)


def group_sum(p, w, h):
    def loop(p, w, h):
        h[:] = 0
        for i in range(len(p)):
            h[p[i]] += w[i]

    yield "NumPy", lambda: np.bincount(p, w, len(h))
    yield by_numba(loop, p.view(np.uint32), w, h)
    yield by_jax(lambda p, w: jnp.zeros_like(h).at[p].add(w), p, w)


def short_columns(A, x, y):
    def loop(starts, indices, values, x, y):
        y[:] = 0
        for i in range(len(x)):
            for p in range(starts[i], starts[i + 1]):
                y[indices[p]] += values[p] * x[i]

    transposed = A.T
    yield "SciPy", lambda: transposed @ x
    yield by_numba(loop, *arrays(A), x, y)
