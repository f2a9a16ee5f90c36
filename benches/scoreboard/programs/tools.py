"""Peers from plain functions. Each call gives a result, or a tuple of them."""

from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import jax
import numba
import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Function = Callable[..., Any]
Peer = tuple[str, Callable[[], Any]]
Peers = Iterator[Peer]


def compiled(function: Function) -> Function:
    return numba.njit(function, fastmath=True, error_model="numpy")


def by_numba(function: Function, *args: Any, name: str = "Numba") -> Peer:
    native = compiled(function)
    return name, lambda: native(*args)


def by_numpy(function: Function, *args: Any) -> Peer:
    return "NumPy", lambda: function(*args)


def by_jax(function: Function, *args: Array, out: Array | None = None) -> Peer:
    """The memory of each result is donated to the next call, if the row gives an `out`."""
    held = [jax.device_put(arg) for arg in args]
    native = jax.jit(lambda _, *args: function(*args), donate_argnums=0, keep_unused=True)
    spare = None if out is None else jax.device_put(np.copy(out))

    def call() -> Any:
        nonlocal spare
        result = jax.block_until_ready(native(spare, *held))
        spare = None if out is None else result
        return result

    return "JAX", call
