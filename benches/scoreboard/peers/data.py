"""The rows on users' own data in NumPy, SciPy, Numba and JAX."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import scipy.fft
from programs.tools import Array, Peers, by_jax, by_numba


def complex_map(a: Array, b: Array, y: Array) -> Peers:
    def loop(a: Array, b: Array, y: Array) -> Array:
        for i in range(len(y)):
            y[i] = a[i] * np.conj(b[i]) + 0.5 * a[i] * a[i]
        return y

    yield "NumPy", lambda: np.add(a * np.conj(b), 0.5 * a * a, out=y)
    yield by_numba(loop, a, b, y)
    yield by_jax(lambda a, b: a * jnp.conj(b) + 0.5 * a * a, a, b, out=y)


def complex_matmul(A: Array, B: Array, C: Array) -> Peers:
    yield "NumPy", lambda: np.matmul(A, B, out=C)
    yield by_jax(lambda A, B: A @ B, A, B, out=C)


def fft(x: Array, y: Array) -> Peers:
    yield "NumPy", lambda: np.fft.fft(x, out=y)
    yield "SciPy", lambda: scipy.fft.fft(x)
    yield by_jax(jnp.fft.fft, x, out=y)


def half_sum(x: Array, _: Array) -> Peers:
    """Numba has no half floats."""
    yield "NumPy", lambda: x.sum(dtype=np.float32)
    yield by_jax(lambda x: x.sum(dtype=jnp.float32), x)


def short_sum(x: Array, _: Array) -> Peers:
    def loop(x: Array) -> Any:
        total = 0
        for i in range(len(x)):
            total += x[i]
        return total

    yield "NumPy", x.sum
    yield by_numba(loop, x)
    yield by_jax(lambda x: x.sum(dtype=jnp.int64), x)


def selection(x: Array, _: Array) -> Peers:
    def loop(x: Array, room: Array) -> Array:
        count = np.uint64(0)
        for i in range(len(x)):
            room[count] = x[i]
            count += np.uint64(x[i] > 0.5)
        return room[:count]

    yield "NumPy", lambda: np.compress(x > 0.5, x)
    yield by_numba(loop, x, np.empty_like(x))


def sort(x: Array, y: Array) -> Peers:
    def in_place() -> Array:
        y[:] = x
        y.sort()
        return y

    yield "NumPy", in_place


def null_groups(store: Array, bits: Array, quantity: Array, price: Array, total: Array) -> Peers:
    def loop(store: Array, bits: Array, quantity: Array, price: Array, total: Array) -> Array:
        total[:] = 0
        for i in range(len(store)):
            counts = ((bits[i >> 3] >> (i & 7)) & 1 == 1) & (quantity[i] < 24)
            total[store[i]] += price[i] * quantity[i] if counts else 0.0
        return total

    def arrays() -> Array:
        counts = np.unpackbits(bits, count=len(store), bitorder="little").view(bool) & (quantity < 24)
        return np.bincount(store, np.where(counts, price * quantity, 0), len(total))

    yield "NumPy", arrays
    yield by_numba(loop, store.view(np.uint32), bits, quantity, price, total)
