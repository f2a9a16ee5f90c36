"""The sparse rows in SciPy, Numba and SuiteSparse:GraphBLAS. Sparse results have sorted indices."""

import graphblas as gb
import numpy as np

from .tools import by_numba

gb.ss.config["nthreads"] = 1


def arrays(A):
    """Unsigned indices spare Numba its test for negative ones."""
    return A.indptr.view(np.uint32), A.indices.view(np.uint32), A.data


def by_graphblas(expression, *operands):
    def convert(own):
        if not isinstance(own, np.ndarray):
            return gb.io.from_scipy_sparse(own)
        return gb.Vector.from_dense(own) if own.ndim == 1 else gb.Matrix.from_dense(own)

    operands = [convert(own) for own in operands]

    def call():
        result = expression(*operands)
        return result.wait() if hasattr(result, "wait") else result or 0.0

    return "GraphBLAS", call


def spmv(A, x, y):
    def loop(starts, indices, values, x, y):
        for i in range(len(y)):
            total = 0.0
            for p in range(starts[i], starts[i + 1]):
                total += values[p] * x[indices[p]]
            y[i] = total

    yield "SciPy", lambda: A @ x
    yield by_numba(loop, *arrays(A), x, y)
    yield by_graphblas(lambda A, x: A.mxv(x).new(), A, x)


def spmm(A, X, Y):
    def loop(starts, indices, values, X, Y):
        for i in range(len(Y)):
            Y[i] = 0
            for p in range(starts[i], starts[i + 1]):
                j, value = indices[p], values[p]
                for k in range(X.shape[1]):
                    Y[i, k] += value * X[j, k]

    yield "SciPy", lambda: A @ X
    yield by_numba(loop, *arrays(A), X, Y)
    yield by_graphblas(lambda A, X: A.mxm(X).new(), A, X)


def relax(A, x, y):
    def loop(starts, indices, values, x, y):
        for i in range(len(y)):
            best = np.inf
            for p in range(starts[i], starts[i + 1]):
                best = min(best, values[p] + x[indices[p]])
            y[i] = best

    yield by_numba(loop, *arrays(A), x, y)
    yield by_graphblas(lambda A, x: A.mxv(x, gb.semiring.min_plus).new(), A, x)


def sddmm(A, X, Z, _):
    def loop(starts, indices, values, X, Z, C):
        C[0][:], C[1][:] = starts, indices
        for i in range(len(X)):
            for p in range(starts[i], starts[i + 1]):
                j, total = indices[p], 0.0
                for k in range(X.shape[1]):
                    total += X[i, k] * Z[j, k]
                C[2][p] = values[p] * total

    yield by_numba(loop, *arrays(A), X, Z, tuple(map(np.empty_like, arrays(A))))
    yield by_graphblas(lambda A, X, Z: X.mxm(Z.T).new(mask=A.S).ewise_mult(A).new(), A, X, Z)


def room(A, entries):
    return np.zeros(len(A.indptr), np.uint32), np.empty(entries, np.uint32), np.empty(entries)


def add(A, B, _):
    def loop(A, B, C):
        count = np.uint64(0)
        one = np.uint64(1)
        for i in range(len(C[0]) - 1):
            p, q, p_end, q_end = np.uint64(A[0][i]), np.uint64(B[0][i]), A[0][i + 1], B[0][i + 1]
            while p < p_end and q < q_end:
                if A[1][p] == B[1][q]:
                    C[1][count], C[2][count] = A[1][p], A[2][p] + B[2][q]
                    p, q = p + one, q + one
                elif A[1][p] < B[1][q]:
                    C[1][count], C[2][count] = A[1][p], A[2][p]
                    p += one
                else:
                    C[1][count], C[2][count] = B[1][q], B[2][q]
                    q += one
                count += one
            while p < p_end:
                C[1][count], C[2][count] = A[1][p], A[2][p]
                p, count = p + one, count + one
            while q < q_end:
                C[1][count], C[2][count] = B[1][q], B[2][q]
                q, count = q + one, count + one
            C[0][i + 1] = count
        return C[0], C[1][:count], C[2][:count]

    yield "SciPy", lambda: A + B
    yield by_numba(loop, arrays(A), arrays(B), room(A, A.nnz + B.nnz))
    yield by_graphblas(lambda A, B: A.ewise_add(B).new(), A, B)


def spgemm(A, _):
    def loop(starts, indices, values, sums, seen, C):
        count = 0
        for i in range(len(sums)):
            first = count
            for p in range(starts[i], starts[i + 1]):
                k, scale = indices[p], values[p]
                for q in range(starts[k], starts[k + 1]):
                    j = indices[q]
                    if not seen[j]:
                        seen[j], C[1][count] = True, j
                        count += 1
                    sums[j] += scale * values[q]
            C[1][first:count].sort()
            for p in range(first, count):
                j = C[1][p]
                C[2][p], sums[j], seen[j] = sums[j], 0.0, False
            C[0][i + 1] = count
        return C[0], C[1][:count], C[2][:count]

    def whole():
        C = A @ A
        C.sort_indices()
        return C

    n, products = A.shape[0], np.diff(A.indptr)[A.indices].sum()
    yield "SciPy", whole
    yield by_numba(loop, *arrays(A), np.zeros(n), np.zeros(n, bool), room(A, products))
    yield by_graphblas(lambda A: A.mxm(A).new(), A)


def triangles(A, _):
    def loop(starts, indices, values, row):
        total = 0.0
        for i in range(len(row)):
            for p in range(starts[i], starts[i + 1]):
                row[indices[p]] = values[p]
            for p in range(starts[i], starts[i + 1]):
                k, inner = indices[p], 0.0
                for q in range(starts[k], starts[k + 1]):
                    inner += values[q] * row[indices[q]]
                total += values[p] * inner
            for p in range(starts[i], starts[i + 1]):
                row[indices[p]] = 0.0
        return total

    yield by_numba(loop, *arrays(A), np.zeros(A.shape[0]))
    yield by_graphblas(lambda A: A.mxm(A).new(mask=A.S).ewise_mult(A).reduce_scalar().value, A)


def mttkrp(T, B, C, Y):
    def loop(arrays, values, B, C, Y):
        _, rows, slices, middles, fibres, lasts = arrays
        Y[:] = 0
        inner = np.empty(Y.shape[1])
        for s in range(len(rows)):
            i = rows[s]
            for f in range(slices[s], slices[s + 1]):
                inner[:] = 0
                for p in range(fibres[f], fibres[f + 1]):
                    k, value = lasts[p], values[p]
                    for r in range(len(inner)):
                        inner[r] += value * C[k, r]
                j = middles[f]
                for r in range(len(inner)):
                    Y[i, r] += inner[r] * B[j, r]

    yield by_numba(loop, T.arrays, T.data, B, C, Y)
