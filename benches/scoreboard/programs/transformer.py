"""A transformer block, and its gradients."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special

from .tools import Array, Function, Peers, by_jax, by_numpy

HEADS = 4


def block(xp: Any, erf: Function, x: Array, parameters: tuple[Array, ...]) -> Any:
    def normalised(x: Any, gain: Array) -> Any:
        centred = x - x.mean(-1, keepdims=True)
        return centred / xp.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * gain

    query, key, value, mix, up, down, first_gain, second_gain = parameters
    batch, length, width = x.shape
    h = normalised(x, first_gain)
    q, k, v = ((h @ weights).reshape(batch, length, HEADS, -1).transpose(0, 2, 1, 3) for weights in (query, key, value))
    scores = q @ k.swapaxes(-1, -2) / math.sqrt(width // HEADS)
    shares = xp.exp(scores - scores.max(-1, keepdims=True))
    attended = shares / shares.sum(-1, keepdims=True) @ v
    middle = x + attended.transpose(0, 2, 1, 3).reshape(x.shape) @ mix
    hidden = normalised(middle, second_gain) @ up
    return middle + (0.5 * hidden * (1 + erf(hidden / math.sqrt(2)))) @ down


def transformer(x: Array, *rest: Array) -> Peers:
    yield by_numpy(block, np, scipy.special.erf, x, rest[:8])
    yield by_jax(lambda x, *parameters: block(jnp, jax.lax.erf, x, parameters), x, *rest[:8], out=rest[8])


def transformer_gradient(x: Array, *rest: Array) -> Peers:
    def gradients(x: Array, *parameters: Array) -> Any:
        return jax.grad(lambda parameters: (block(jnp, jax.lax.erf, x, parameters) ** 2).mean())(parameters)

    yield by_jax(gradients, x, *rest[:8])
