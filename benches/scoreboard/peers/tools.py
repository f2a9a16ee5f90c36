"""Peers from plain functions."""

import jax
import numba


def by_numba(function, *args, name="Numba"):
    """The result is the last argument, unless the function returns one."""
    compiled = numba.njit(function, fastmath=True, error_model="numpy")

    def call():
        result = compiled(*args)
        return args[-1] if result is None else result

    return name, call


def by_jax(function, *args, out=None):
    """Each result's memory is donated to the next call, if the row gives an `out`."""
    args = [jax.device_put(arg) for arg in args]
    if out is None:
        compiled = jax.jit(function)
        return "JAX", lambda: compiled(*args).block_until_ready()
    compiled = jax.jit(lambda _, *args: function(*args), donate_argnums=0, keep_unused=True)
    last = [jax.device_put(out.copy())]

    def call():
        last[0] = compiled(last[0], *args).block_until_ready()
        return last[0]

    return "JAX", call
