"""Reads the arrays that the Rust side writes, and checks results against its own."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp


class Csf(NamedTuple):
    """For each level, the starts of its fibres and then its coordinates."""

    arrays: tuple
    data: np.ndarray
    dtype: np.dtype


def load(folder, tensor):
    parts = [*range(tensor["arrays"]), "values"]
    *arrays, values = [np.load(folder / f"{tensor['name']}.{part}.npy") for part in parts]
    if len(arrays) == 2:
        return sp.csr_array((values, arrays[1].view(np.int32), arrays[0].view(np.int32)), shape=tensor["shape"])
    return Csf(tuple(arrays), values, values.dtype) if arrays else values


def is_sparse(tensor):
    return not isinstance(tensor, np.ndarray)


def size(tensor):
    if not is_sparse(tensor):
        return tensor.nbytes
    arrays = tensor.arrays if isinstance(tensor, Csf) else (tensor.indptr, tensor.indices)
    return sum(own.nbytes for own in (*arrays, tensor.data))


def check(result, expected, context):
    """A sparse result is a SciPy or GraphBLAS matrix, or the starts, indices and values of compressed rows."""
    if hasattr(result, "nvals"):
        gap = np.inf if context.startswith("relax") else 0.0
        result = result.to_csr() if is_sparse(expected) else result.to_dense(gap)
    if sp.issparse(result):
        result = result.indptr, result.indices, result.data
    if is_sparse(expected):
        starts, indices, result = result
        assert np.array_equal(starts, expected.indptr) and np.array_equal(indices, expected.indices), context
        expected = expected.data
    tolerance = {"float32": 1e-3, "float64": 1e-9, "complex128": 1e-9}.get(expected.dtype.name, 0)
    floor = np.abs(expected[np.isfinite(expected)]).mean() / 100
    assert np.shape(result) == expected.shape, context
    assert np.allclose(result, expected, rtol=tolerance, atol=tolerance * floor), context
