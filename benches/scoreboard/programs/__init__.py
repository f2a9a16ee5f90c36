"""The peers of the whole programs in NumPy, Numba and JAX.

A row is a generator. It takes the inputs and then an array to reuse for each dense result, and yields its peers.
"""

from collections.abc import Iterator

import numpy as np

from . import applications, gradbench, npbench, sparse, transformer
from .tools import Array, Peer

ROWS = vars(npbench) | vars(gradbench) | vars(transformer) | vars(applications) | vars(sparse)


def of(name: str, inputs: list[Array], expected: list[Array]) -> Iterator[Peer]:
    """An input without axes is passed as a number."""
    arguments = [array.item() if array.ndim == 0 else array for array in inputs]
    results = [np.empty_like(array) if isinstance(array, np.ndarray) else None for array in expected]
    return ROWS[name](*arguments, *results)
