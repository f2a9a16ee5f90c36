"""Sparse algorithms over the three arrays of compressed rows, and in SciPy."""

from typing import Any

import numpy as np
import scipy.sparse as sp
import scipy.special

from .tools import Array, Peers, by_numba

Csr = Any
Arrays = tuple[Array, Array, Array]


def arrays(A: Csr) -> Arrays:
    """Unsigned indices spare Numba its test for negative ones."""
    return A.indptr.view(np.uint32), A.indices.view(np.uint32), A.data


def room(A: Csr) -> Arrays:
    starts, indices, values = arrays(A)
    return np.empty_like(starts), np.empty_like(indices), np.empty_like(values)


def forward_sweep(A: Csr, b: Array, y: Array) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, b: Array, y: Array) -> Array:
        one = np.uint64(1)
        for i in range(len(b)):
            total, p = b[i], np.uint64(starts[i])
            while indices[p] < i:
                total -= values[p] * y[indices[p]]
                p += one
            y[i] = total / values[p]
        return y

    yield by_numba(loop, *arrays(A), b, y)


solve_lower = forward_sweep


def ilu(A: Csr, _: None) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, L: Arrays, diagonal: Array) -> Arrays:
        factors, one = L[2], np.uint64(1)
        for p in range(len(starts)):
            L[0][p] = starts[p]
        for p in range(len(values)):
            L[1][p], factors[p] = indices[p], values[p]
        for i in range(len(diagonal)):
            at, end = np.uint64(starts[i]), np.uint64(starts[i + 1])
            while indices[at] < i:
                k = indices[at]
                factors[at] /= factors[diagonal[k]]
                own, other, other_end = at + one, diagonal[k] + one, np.uint64(starts[k + 1])
                while own < end and other < other_end:
                    if indices[own] == indices[other]:
                        factors[own] -= factors[at] * factors[other]
                        own, other = own + one, other + one
                    elif indices[own] < indices[other]:
                        own += one
                    else:
                        other += one
                at += one
            diagonal[i] = at
        return L

    yield by_numba(loop, *arrays(A), room(A), np.empty(A.shape[0], np.uint64))


def search_by_queue(A: Csr, source: int, y: Array) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, source: int, queue: Array, parent: Array) -> Array:
        parent[:] = -1
        queue[0], parent[source], head, tail = source, source, 0, 1
        while head < tail:
            u = queue[head]
            head += 1
            for p in range(starts[u], starts[u + 1]):
                v = indices[p]
                if values[p] != 0 and parent[v] < 0:
                    parent[v], queue[tail] = u, v
                    tail += 1
        return parent

    yield by_numba(loop, *arrays(A), source, np.empty(len(y), np.uint64), y)


def search_by_levels(A: Csr, source: int, y: Array) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, source: int, lists: Array, least: Array, parent: Array) -> Array:
        n, front, following, count = len(parent), lists[0], lists[1], 1
        parent[:], least[:] = -1, n
        front[0], parent[source] = source, source
        while count > 0:
            found = 0
            for u in front[:count]:
                for p in range(starts[u], starts[u + 1]):
                    v = indices[p]
                    if values[p] != 0 and parent[v] < 0:
                        if least[v] == n:
                            following[found] = v
                            found += 1
                        least[v] = min(least[v], u)
            for v in following[:found]:
                parent[v] = least[v]
            front, following, count = following, front, found
        return parent

    yield by_numba(loop, *arrays(A), source, np.empty((2, len(y)), np.uint32), np.empty_like(y), y)


def assembly(T: Array, E: Array, n: int, _: None) -> Peers:
    def call() -> Csr:
        vertices = T.astype(np.int32)
        coordinates = np.repeat(vertices, 3, axis=1).ravel(), np.tile(vertices, 3).ravel()
        return sp.coo_array((E.ravel(), coordinates), shape=(n, n)).tocsr()

    yield "SciPy", call


def assembly_again(T: Array, E: Array, n: int, P: Csr, _: None) -> Peers:
    def loop(T: Array, E: Array, starts: Array, indices: Array, K: Arrays) -> Arrays:
        one = np.uint64(1)
        for p in range(len(starts)):
            K[0][p] = starts[p]
        for p in range(len(indices)):
            K[1][p], K[2][p] = indices[p], 0.0
        for e in range(len(T)):
            for a in range(T.shape[1]):
                for b in range(T.shape[1]):
                    at = np.uint64(starts[T[e, a]])
                    while indices[at] < T[e, b]:
                        at += one
                    K[2][at] += E[e, a, b]
        return K

    yield by_numba(loop, T.view(np.uint64), E, *arrays(P)[:2], room(P))
    yield from assembly(T, E, n, None)


def normalise(A: Csr, d: Array, _: None) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, d: Array, C: Arrays) -> Arrays:
        C[0][0] = 0
        for i in range(len(d)):
            C[0][i + 1] = starts[i + 1]
            for p in range(starts[i], starts[i + 1]):
                C[1][p], C[2][p] = indices[p], values[p] / np.sqrt(d[i] * d[indices[p]])
        return C

    yield by_numba(loop, *arrays(A), d, room(A))


def entropy(A: Csr, d: Array, _: Array) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, d: Array) -> float:
        total = 0.0
        for i in range(len(d)):
            for p in range(starts[i], starts[i + 1]):
                total += values[p] * np.log(d[i] * d[indices[p]])
        return total

    yield by_numba(loop, *arrays(A), d)
    yield "SciPy", lambda: scipy.special.xlogy(A.data, np.repeat(d, np.diff(A.indptr)) * d[A.indices]).sum()


def heaviest(A: Csr, at: Array) -> Peers:
    def loop(starts: Array, indices: Array, values: Array, at: Array) -> Array:
        """The entries are positive, so a gap wins only in an empty row."""
        for i in range(len(at)):
            best, at[i] = 0.0, 0
            for p in range(starts[i], starts[i + 1]):
                if values[p] > best:
                    best, at[i] = values[p], indices[p]
        return at

    yield by_numba(loop, *arrays(A), at)


def reshape(A: Csr, _: None) -> Peers:
    yield "SciPy", lambda: A.reshape((49_950, -1)).tocsr()


def concat(A: Csr, _: None) -> Peers:
    yield "SciPy", lambda: sp.hstack([A, A], format="csr")


def kronecker(A: Csr, B: Csr, _: None) -> Peers:
    yield "SciPy", lambda: sp.kron(A, B, format="csr")
