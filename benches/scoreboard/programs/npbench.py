"""The computations of NPBench."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse as sp

from .tools import Array, Peers, by_jax, by_numba, by_numpy, compiled


def azimint_naive(value: Array, radius: Array, bins: int, y: Array) -> Peers:
    def loops(value: Array, radius: Array, bins: int, y: Array) -> Array:
        high = radius.max()
        for b in range(bins):
            low, past, total, count = high * b / bins, high * (b + 1) / bins, 0.0, 0
            for i in range(len(radius)):
                inside = (low <= radius[i]) & (radius[i] < past)
                total += value[i] if inside else 0.0
                count += inside
            y[b] = total / count
        return y

    def arrays(value: Array, radius: Array) -> Any:
        edges = radius.max() * jnp.arange(bins + 1) / bins

        def mean(b: Any) -> Any:
            inside = (edges[b] <= radius) & (radius < edges[b + 1])
            return jnp.where(inside, value, 0).sum() / inside.sum()

        return jax.lax.map(mean, jnp.arange(bins))

    yield by_numba(loops, value, radius, bins, y)
    yield by_jax(arrays, value, radius)


def bicg(A: Array, p: Array, r: Array, s: Array, q: Array) -> Peers:
    def loops(A: Array, p: Array, r: Array, s: Array, q: Array) -> tuple[Array, Array]:
        s[:] = 0
        for i in range(len(A)):
            total, weight = 0.0, r[i]
            for j in range(len(p)):
                s[j] += weight * A[i, j]
                total += A[i, j] * p[j]
            q[i] = total
        return s, q

    yield "NumPy", lambda: (np.matmul(r, A, out=s), np.matmul(A, p, out=q))
    yield by_numba(loops, A, p, r, s, q)
    yield by_jax(lambda A, p, r: (r @ A, A @ p), A, p, r)


def channel_flow(start: Array, h: float, dt: float, *_: Array) -> Peers:
    @compiled
    def wrap(f: Array) -> None:
        """The first and the last column repeat the other side."""
        for i in range(len(f)):
            f[i, 0], f[i, -1] = f[i, -2], f[i, 1]

    @compiled
    def advanced(f: Array, u: float, v: float, drop: float, i: int, j: int) -> Any:
        carried = (u * (f[i, j] - f[i, j - 1]) + v * (f[i, j] - f[i - 1, j]) + drop / 2) / h
        around = f[i, j + 1] + f[i, j - 1] + f[i + 1, j] + f[i - 1, j]
        return f[i, j] + dt * (0.1 * (around - 4 * f[i, j]) / (h * h) - carried)

    def loops(start: Array) -> tuple[Array, Array]:
        n, change = len(start), 1.0
        u = np.empty((n, n + 2))
        u[:, 1:-1] = start
        wrap(u)
        v, p, U, V, P, b = u.copy(), u + 1, u.copy(), u.copy(), u + 1, u.copy()
        while change > 0.005:
            for i in range(1, n - 1):
                for j in range(1, n + 1):
                    ux, uy = (u[i, j + 1] - u[i, j - 1]) / (2 * h), (u[i + 1, j] - u[i - 1, j]) / (2 * h)
                    vx, vy = (v[i, j + 1] - v[i, j - 1]) / (2 * h), (v[i + 1, j] - v[i - 1, j]) / (2 * h)
                    b[i, j] = (ux + vy) / dt - ux * ux - 2 * uy * vx - vy * vy
            for _ in range(5):
                p, P = P, p
                for i in range(1, n - 1):
                    for j in range(1, n + 1):
                        p[i, j] = (P[i, j + 1] + P[i, j - 1] + P[i + 1, j] + P[i - 1, j] - h * h * b[i, j]) / 4
                for j in range(n + 2):
                    p[0, j], p[n - 1, j] = p[1, j], p[n - 2, j]
                wrap(p)
            u, U, v, V = U, u, V, v
            for i in range(1, n - 1):
                for j in range(1, n + 1):
                    u[i, j] = advanced(U, U[i, j], V[i, j], p[i, j + 1] - p[i, j - 1], i, j) + dt
                for j in range(1, n + 1):
                    v[i, j] = advanced(V, U[i, j], V[i, j], p[i + 1, j] - p[i - 1, j], i, j)
            wrap(u)
            wrap(v)
            before, after = 0.0, 0.0
            for i in range(n):
                for j in range(1, n + 1):
                    before, after = before + U[i, j], after + u[i, j]
            change = 1 - before / after
        return u[:, 1:-1], p[:, 1:-1]

    yield by_numba(loops, start)


def covariance(X: Array, C: Array) -> Peers:
    def arrays(X: Array, C: Array) -> Array:
        Z = X - X.mean(0)
        np.matmul(Z.T, Z, out=C)
        C /= len(X) - 1
        return C

    yield by_numpy(arrays, X, C)
    yield by_jax(lambda X: jnp.cov(X, rowvar=False), X, out=C)


def crc16(data: Array, _: Array) -> Peers:
    def loops(data: Array) -> int:
        state = 0xFFFF
        for byte in data:
            for bit in range(8):
                state = state >> 1 ^ 0x8408 if (state ^ byte >> bit) & 1 else state >> 1
        return state ^ 0xFFFF

    yield by_numba(loops, data)


def deriche(image: Array, y: Array) -> Peers:
    def loops(image: Array, y: Array, f: Array, g: Array, x: Array) -> Array:
        m, n = image.shape
        f[:, :2], g[:, -2:] = 0, 0
        for i in range(m):
            for j in range(2, n):
                f[i, j] = 0.1 * image[i, j] - 0.06 * image[i, j - 1] + 0.84 * f[i, j - 1] - 0.6 * f[i, j - 2]
            for j in range(n - 3, -1, -1):
                g[i, j] = 0.09 * image[i, j + 1] - 0.05 * image[i, j + 2] + 0.84 * g[i, j + 1] - 0.6 * g[i, j + 2]
            for j in range(n):
                x[i, j] = f[i, j] + g[i, j]
        f[:2], g[-2:] = 0, 0
        for i in range(2, m):
            for j in range(n):
                f[i, j] = 0.1 * x[i, j] - 0.06 * x[i - 1, j] + 0.84 * f[i - 1, j] - 0.6 * f[i - 2, j]
        for i in range(m - 3, -1, -1):
            for j in range(n):
                g[i, j] = 0.09 * x[i + 1, j] - 0.05 * x[i + 2, j] + 0.84 * g[i + 1, j] - 0.6 * g[i + 2, j]
        return np.add(f, g, y)

    yield by_numba(loops, image, y, *(np.empty_like(y) for _ in range(3)))


def hdiff(u: Array, c: Array, y: Array) -> Peers:
    def arrays(u: Array, c: Array) -> Any:
        lap = 4 * u[1:-1, 1:-1] - u[2:, 1:-1] - u[:-2, 1:-1] - u[1:-1, 2:] - u[1:-1, :-2]
        f, g = lap[1:, 1:-1] - lap[:-1, 1:-1], lap[1:-1, 1:] - lap[1:-1, :-1]
        f = jnp.where(f * (u[2:-1, 2:-2] - u[1:-2, 2:-2]) > 0, 0, f)
        g = jnp.where(g * (u[2:-2, 2:-1] - u[2:-2, 1:-2]) > 0, 0, g)
        return u[2:-2, 2:-2] - c * (f[1:] - f[:-1] + g[:, 1:] - g[:, :-1])

    @compiled
    def flux(u: Array, i: int, j: int, a: int, b: int, k: int) -> Any:
        here = 4 * u[i, j, k] - u[i + 1, j, k] - u[i - 1, j, k] - u[i, j + 1, k] - u[i, j - 1, k]
        there = 4 * u[a, b, k] - u[a + 1, b, k] - u[a - 1, b, k] - u[a, b + 1, k] - u[a, b - 1, k]
        return 0.0 if (there - here) * (u[a, b, k] - u[i, j, k]) > 0 else there - here

    def loops(u: Array, c: Array, y: Array) -> Array:
        for i in range(2, len(c) + 2):
            for j in range(2, c.shape[1] + 2):
                for k in range(c.shape[2]):
                    down = flux(u, i, j, i + 1, j, k) - flux(u, i - 1, j, i, j, k)
                    across = flux(u, i, j, i, j + 1, k) - flux(u, i, j - 1, i, j, k)
                    y[i - 2, j - 2, k] = u[i, j, k] - c[i - 2, j - 2, k] * (down + across)
        return y

    yield by_numba(loops, u, c, y)
    yield by_jax(arrays, u, c, out=y)


def k2mm(A: Array, B: Array, C: Array, D: Array, E: Array) -> Peers:
    def arrays(A: Array, B: Array, C: Array, D: Array) -> Array:
        return 1.5 * (A @ B) @ C + 1.2 * D

    yield by_numpy(arrays, A, B, C, D)
    yield by_numba(arrays, A, B, C, D)
    yield by_jax(arrays, A, B, C, D, out=E)


def lu(A: Array, F: Array) -> Peers:
    def loops(A: Array, F: Array) -> Array:
        F[:] = A
        for k in range(len(F)):
            pivots = F[k, k + 1 :]
            for i in range(k + 1, len(F)):
                F[i, k] /= F[k, k]
                row, factor = F[i, k + 1 :], F[i, k]
                for j in range(len(row)):
                    row[j] -= factor * pivots[j]
        return F

    yield by_numba(loops, A, F)


def ludcmp(A: Array, b: Array, x: Array) -> Peers:
    @compiled
    def dot(row: Array, column: Array, start: int, end: int) -> float:
        total = 0.0
        for k in range(np.uint64(start), np.uint64(end)):
            total += row[k] * column[k]
        return total

    def loops(A: Array, b: Array, x: Array, F: Array) -> Array:
        F[:], x[:], n = A, b, len(A)
        for r in range(n):
            for c in range(r):
                F[r, c] = (F[r, c] - dot(F[r], F[:, c], 0, c)) / F[c, c]
            for c in range(r, n):
                F[r, c] -= dot(F[r], F[:, c], 0, r)
        for r in range(n):
            x[r] -= dot(F[r], x, 0, r)
        for r in range(n - 1, -1, -1):
            x[r] = (x[r] - dot(F[r], x, r + 1, n)) / F[r, r]
        return x

    yield by_numba(loops, A, b, x, np.empty_like(A))


def mlp(*arguments: Array) -> Peers:
    def arrays(xp: Any, x: Array, w1: Array, b1: Array, w2: Array, b2: Array, w3: Array, b3: Array) -> Any:
        z = xp.maximum(xp.maximum(x @ w1 + b1, 0) @ w2 + b2, 0) @ w3 + b3
        e = xp.exp(z - z.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    yield by_numpy(arrays, np, *arguments[:-1])
    yield by_jax(lambda *inputs: arrays(jnp, *inputs), *arguments[:-1])


def nbody(X: Array, V: Array, mass: Array, steps: int, _: Array, energy: Array) -> Peers:
    def loops(X: Array, V: Array, mass: Array, energy: Array) -> tuple[Array, Array]:
        x, v = X.T.copy(), V.T.copy()
        for t in range(len(energy)):
            total = 0.0
            for i in range(len(mass)):
                total += 0.5 * mass[i] * (v[0, i] ** 2 + v[1, i] ** 2 + v[2, i] ** 2)
                ax, ay, az = 0.0, 0.0, 0.0
                for j in range(i):
                    dx, dy, dz = x[0, j] - x[0, i], x[1, j] - x[1, i], x[2, j] - x[2, i]
                    total -= mass[i] * mass[j] / np.sqrt(dx * dx + dy * dy + dz * dz)
                for j in range(len(mass)):
                    dx, dy, dz = x[0, j] - x[0, i], x[1, j] - x[1, i], x[2, j] - x[2, i]
                    softened = dx * dx + dy * dy + dz * dz + 0.01
                    pull = mass[j] / (softened * np.sqrt(softened))
                    ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
                v[0, i], v[1, i], v[2, i] = v[0, i] + 0.002 * ax, v[1, i] + 0.002 * ay, v[2, i] + 0.002 * az
            energy[t] = total
            x += 0.002 * v
        return x.T, energy

    def arrays(X: Array, V: Array, mass: Array) -> Any:
        def step(state: Any, _: None) -> Any:
            x, v = state
            gap = x[:, None, :] - x[:, :, None]
            squares = (gap**2).sum(0)
            pairs = jnp.tril(mass[:, None] * mass / jnp.sqrt(squares), -1)
            total = 0.5 * (mass * v**2).sum() - pairs.sum()
            v = v + 0.002 * (gap * (mass * (squares + 0.01) ** -1.5)).sum(2)
            return (x + 0.002 * v, v), total

        (x, _), totals = jax.lax.scan(step, (X.T, V.T), length=steps)
        return x.T, totals

    yield by_numba(loops, X, V, mass, energy)
    yield by_jax(arrays, X, V, mass)


def seidel_2d(start: Array, steps: int, a: Array) -> Peers:
    def loops(start: Array, steps: int, a: Array) -> Array:
        a[:], n = start, len(a)
        for _ in range(steps):
            for i in range(1, n - 1):
                for j in range(1, n - 1):
                    above, below = a[i - 1, j - 1] + a[i - 1, j] + a[i - 1, j + 1], a[i + 1, j - 1] + a[i + 1, j] + a[i + 1, j + 1]
                    a[i, j] = (above + below + a[i, j] + a[i, j + 1] + a[i, j - 1]) / 9
        return a

    yield by_numba(loops, start, steps, a)


def spmv_arrays(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> Peers:
    def loops(starts: Array, columns: Array, values: Array, x: Array, y: Array) -> Array:
        for i in range(len(y)):
            total = 0.0
            for k in range(starts[i], starts[i + 1]):
                total += values[k] * x[columns[k]]
            y[i] = total
        return y

    matrix = sp.csr_array((values, columns.view(np.int32), starts.view(np.int32)), shape=(len(y), len(x)))
    yield "SciPy", lambda: matrix @ x
    yield by_numba(loops, starts, columns, values, x, y)


def syr2k(A: Array, B: Array, C: Array, D: Array) -> Peers:
    def arrays(xp: Any, A: Array, B: Array, C: Array) -> Any:
        return xp.where(xp.tri(len(C), dtype=bool), 1.2 * C + 1.5 * (B @ A.T + A @ B.T), C)

    yield by_numpy(arrays, np, A, B, C)
    yield by_jax(lambda *inputs: arrays(jnp, *inputs), A, B, C, out=D)
