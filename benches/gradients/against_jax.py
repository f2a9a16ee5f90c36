"""Checks the gradients that the benchmark left in a folder against JAX's, and times those.

On one core: `taskset -c 0 python3 against_jax.py FOLDER`. Each time is the best batch of calls.
"""

import sys
import timeit
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.stats import norm, truncnorm

jax.config.update("jax_enable_x64", True)
jax.config.update("jax_cpu_enable_async_dispatch", False)


def scalar_loop(element):
    return lambda x: jax.lax.fori_loop(0, len(x), lambda n, s: s + element(x[n]), 0.0)


def sin_cos_exp(x):
    return jnp.sin(jnp.cos(jnp.exp(x)))


def naive_map(x):
    flat = x.ravel()
    return jax.lax.fori_loop(0, x.size, lambda n, y: y.at[n].set(sin_cos_exp(flat[n])), jnp.zeros(x.size)).sum()


def gp_lml(x, y, s):
    factor = jnp.linalg.cholesky(jnp.exp(-0.5 * (x[:, None] - x) ** 2) + s * jnp.eye(len(x)))
    z = solve_triangular(factor, y, lower=True)
    return -0.5 * z @ z - jnp.log(jnp.diag(factor)).sum() - 0.5 * len(x) * np.log(2 * np.pi)


def turing_broadcast(a, b, x):
    def bounded(t):
        share = jax.nn.sigmoid(t)
        value = 0.1 + 9.9 * share
        return value, truncnorm.logpdf(value, -0.45, 4.5, 1.0, 2.0) + jnp.log(9.9 * share * (1 - share))

    (mean, first), (deviation, second) = bounded(a), bounded(b)
    return (norm.logpdf(jnp.log(x), mean, deviation) - jnp.log(x)).sum() + first + second


def large_single_block(y, x):
    for _ in range(400):
        y = y * x
    return y


ROWS = {
    "sum_1000": jnp.sum,
    "_sum_1000": scalar_loop(lambda x: x),
    "sum_sin_1000": lambda x: jnp.sin(x).sum(),
    "_sum_sin_1000": scalar_loop(jnp.sin),
    "kron_sum": lambda x, y: jnp.kron(x, y).sum(),
    "kron_view_sum": lambda x, y: jnp.kron(x[:20, :20], jnp.triu(y)).sum(),
    "naive_map_sin_cos_exp": naive_map,
    "map_sin_cos_exp": lambda x: jax.vmap(sin_cos_exp)(x.ravel()).sum(),
    "broadcast_sin_cos_exp": lambda x: sin_cos_exp(x).sum(),
    "simple_mlp": lambda w2, w1, y, x: ((y - w2 @ jax.nn.relu(w1 @ x)) ** 2).sum(),
    "gp_lml": gp_lml,
    "turing_broadcast": turing_broadcast,
    "large_single_block": large_single_block,
}

for name, function in ROWS.items():
    inputs, outputs = ([np.load(path) for path in sorted(Path(sys.argv[1]).glob(f"{name}.{kind}*.npy"))] for kind in ["input", "output"])
    inputs = [jnp.asarray(array) for array in inputs]
    both = jax.jit(jax.value_and_grad(function, range(len(outputs) - 1))).lower(*inputs).compile()
    for ours, theirs in zip(outputs, jax.tree.leaves(both(*inputs)), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-10 * np.abs(theirs).max(), err_msg=name)
    best = min(timeit.repeat(lambda: both(*inputs)[0].block_until_ready(), number=20, repeat=50)) / 20
    print(f"{name}: agrees, {best * 1e6:.3g} µs")
