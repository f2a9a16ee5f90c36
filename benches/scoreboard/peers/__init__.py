"""The Python peers. A row is a generator that takes the inputs and a dense output to reuse, and yields each peer's
name with a call that returns its result.

Numba and JAX functions are made anew for each row, so that the first call includes compiling.
"""

import numpy as np

from . import assorted, data, dense, sparse
from .tools import by_jax, by_numba

# Each compiler's own start-up is not counted against the first row.
by_numba(lambda x: x.sum(), np.ones(1))[1]()
by_jax(lambda x: x.sum(), np.ones(1))[1]()


def of(name, inputs, expected):
    """The peers of a row, whose name may end with that of its data."""
    rows = vars(dense) | vars(sparse) | vars(assorted) | vars(data)
    row = rows.get(name) or rows[name.split("_")[0]]
    return row(*inputs, np.empty_like(expected) if isinstance(expected, np.ndarray) else None)
