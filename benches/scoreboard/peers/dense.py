"""The dense rows in NumPy, Numba and JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from .tools import by_jax, by_numba


def fused(x, z, y):
    def loop(x, z, y):
        for i in range(len(y)):
            y[i] = 2.5 * x[i] + 0.5 * z[i] - x[i] * z[i]

    yield "NumPy", lambda: np.subtract(2.5 * x + 0.5 * z, x * z, out=y)
    yield by_numba(loop, x, z, y)
    yield by_jax(lambda x, z: 2.5 * x + 0.5 * z - x * z, x, z, out=y)


def maths(x, z, y):
    def loop(x, z, y):
        for i in range(len(y)):
            y[i] = np.exp(-x[i] * x[i]) * np.sin(z[i]) + np.log(1.0 + x[i] * x[i])

    def whole(xp, x, z):
        squares = x * x
        return xp.exp(-squares) * xp.sin(z) + xp.log(1.0 + squares)

    yield "NumPy", lambda: whole(np, x, z)
    yield by_numba(loop, x, z, y)
    yield by_jax(lambda x, z: whole(jnp, x, z), x, z, out=y)


def distance(x, z, _):
    def loop(x, z):
        total = 0.0
        for i in range(len(x)):
            total += (x[i] - z[i]) * (x[i] - z[i])
        return total

    d = np.empty_like(x)
    yield "NumPy", lambda: np.subtract(x, z, out=d) @ d
    yield by_numba(loop, x, z)
    yield by_jax(lambda x, z: jnp.sum((x - z) ** 2), x, z)


def softmax(X, Y):
    def loop(X, Y):
        for i in range(len(X)):
            top, total = X[i].max(), np.float32(0)
            for j in range(X.shape[1]):
                Y[i, j] = np.exp(X[i, j] - top)
                total += Y[i, j]
            Y[i] /= total

    def whole():
        np.exp(np.subtract(X, X.max(1, keepdims=True), out=Y), out=Y)
        return np.divide(Y, Y.sum(1, keepdims=True), out=Y)

    yield "NumPy", whole
    yield by_numba(loop, X, Y)
    yield by_jax(jax.nn.softmax, X, out=Y)


def stencil(A, B):
    def loop(A, B):
        for i in range(B.shape[0]):
            for j in range(B.shape[1]):
                B[i, j] = 0.25 * (A[i, j + 1] + A[i + 2, j + 1] + A[i + 1, j] + A[i + 1, j + 2])

    def whole(A):
        return 0.25 * (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:])

    yield "NumPy", lambda: whole(A)
    yield by_numba(loop, A, B)
    yield by_jax(whole, A, out=B)


def matmul(A, B, C):
    yield "NumPy", lambda: np.matmul(A, B, out=C)
    yield by_jax(jnp.matmul, A, B, out=C)


def min_plus(A, B, C):
    def loop(A, B, C):
        for i in range(len(A)):
            C[i] = 1e30
            for k in range(len(B)):
                a = A[i, k]
                for j in range(B.shape[1]):
                    C[i, j] = min(C[i, j], a + B[k, j])

    yield by_numba(loop, A, B, C)
    yield by_jax(lambda A, B: jnp.min(A[:, :, None] + B, axis=1), A, B, out=C)


def element_gradient(R, D, U, G):
    def loop(R, D, U, G):
        n = D.shape[1]
        T = U @ D.reshape(-1, D.shape[2]).T
        for e in range(len(U)):
            for x in range(len(G)):
                G[x, e] = 0
                for r in range(len(D)):
                    weight, t = R[x, r, e], T[e, r * n : (r + 1) * n]
                    for i in range(n):
                        G[x, e, i] += weight * t[i]

    yield "NumPy", lambda: np.einsum("xre,rij,ej->xei", R, D, U, optimize=True, out=G)
    yield by_numba(loop, R, D, U, G)
    yield by_jax(lambda *args: jnp.einsum("xre,rij,ej->xei", *args), R, D, U, out=G)


def nearest(X, C, m):
    def loop(X, C, m):
        for p in range(len(X)):
            best = 1e300
            for c in range(len(C)):
                total = 0.0
                for k in range(X.shape[1]):
                    total += (X[p, k] - C[c, k]) ** 2
                best = min(best, total)
            m[p] = best

    yield "NumPy", lambda: ((C * C).sum(1)[:, None] - 2 * C @ X.T).min(0) + np.einsum("pk,pk->p", X, X)
    yield by_numba(loop, X, C, m)
    yield by_jax(lambda X, C: ((X[:, None] - C) ** 2).sum(2).min(1), X, C, out=m)
