"""The computations of GradBench."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .tools import Array, Function, Peers, by_jax, by_numba


def reprojection(cam: Any, point: Any, weight: Any, seen: Any) -> Any:
    r, v = cam[:3], point - cam[3:6]
    angle = jnp.sqrt(r @ r)
    axis = r / angle
    turned = v * jnp.cos(angle) + jnp.cross(axis, v) * jnp.sin(angle) + axis * (axis @ v * (1 - jnp.cos(angle)))
    v = jnp.where(angle == 0, v + jnp.cross(r, v), turned)
    flat = v[:2] / v[2]
    r2 = flat @ flat
    return weight * (flat * (cam[6] * (1 + cam[9] * r2 + cam[10] * r2 * r2)) + cam[7:9] - seen)


def ba(*arguments: Array) -> Peers:
    def arrays(cams: Array, X: Array, w: Array, seen: Array, obs: Array) -> Any:
        return jax.vmap(reprojection)(cams[obs[:, 0]], X[obs[:, 1]], w, seen), 1 - w * w

    def loops(cams: Array, X: Array, w: Array, seen: Array, obs: Array, errors: Array, penalties: Array) -> tuple[Array, Array]:
        for o in range(len(w)):
            cam, point = cams[obs[o, 0]], X[obs[o, 1]]
            a, b, c, x, y, z = cam[0], cam[1], cam[2], point[0] - cam[3], point[1] - cam[4], point[2] - cam[5]
            angle, cos, sin, along = np.sqrt(a * a + b * b + c * c), 1.0, 1.0, 0.0
            if angle != 0:
                a, b, c, cos, sin = a / angle, b / angle, c / angle, np.cos(angle), np.sin(angle)
                along = (a * x + b * y + c * z) * (1 - cos)
            depth = z * cos + (a * y - b * x) * sin + c * along
            p, q = (x * cos + (b * z - c * y) * sin + a * along) / depth, (y * cos + (c * x - a * z) * sin + b * along) / depth
            r2 = p * p + q * q
            zoom = cam[6] * (1 + cam[9] * r2 + cam[10] * r2 * r2)
            errors[o, 0], errors[o, 1] = w[o] * (p * zoom + cam[7] - seen[o, 0]), w[o] * (q * zoom + cam[8] - seen[o, 1])
            penalties[o] = 1 - w[o] * w[o]
        return errors, penalties

    yield by_numba(loops, *arguments)
    yield by_jax(arrays, *arguments[:5])


def ba_jacobian(*arguments: Array) -> Peers:
    def arrays(mode: Function, cams: Array, X: Array, w: Array, seen: Array, obs: Array) -> Any:
        by_cam, by_point, by_weight = jax.vmap(mode(reprojection, (0, 1, 2)))(cams[obs[:, 0]], X[obs[:, 1]], w, seen)
        return jnp.concatenate([by_cam, by_point, by_weight[..., None]], 2), -2 * w

    yield "JAX reverse", by_jax(partial(arrays, jax.jacrev), *arguments[:5])[1]
    yield "JAX forward", by_jax(partial(arrays, jax.jacfwd), *arguments[:5])[1]


def solve_chain(x: Any, steps: int) -> Any:
    h = 2.0 / steps

    def rate(y: Any) -> Any:
        return x * jnp.concatenate([jnp.ones(1), y[:-1]])

    def step(_: int, y: Any) -> Any:
        a = rate(y)
        b = rate(y + h / 2 * a)
        c = rate(y + h / 2 * b)
        return y + h / 6 * (a + 2 * b + 2 * c + rate(y + h * c))

    return jax.lax.fori_loop(0, steps, step, jnp.zeros_like(x))


def ode(x: Array, steps: int, y: Array) -> Peers:
    def loops(x: Array, steps: int, y: Array, slopes: Array) -> Array:
        h, y[:], slopes[:, 0] = 2.0 / steps, 0, x[0]
        a, b, c, d = slopes[0], slopes[1], slopes[2], slopes[3]
        for _ in range(steps):
            for i in range(len(x) - 1):
                a[i + 1] = x[i + 1] * y[i]
            for before, after, part in ((a, b, h / 2), (b, c, h / 2), (c, d, h)):
                for i in range(len(x) - 1):
                    after[i + 1] = x[i + 1] * (y[i] + part * before[i])
            for i in range(len(x)):
                y[i] += h / 6 * (a[i] + 2 * b[i] + 2 * c[i] + d[i])
        return y

    yield by_numba(loops, x, steps, y, np.empty((4, len(x))))
    yield by_jax(lambda x: solve_chain(x, steps), x, out=y)


def ode_gradient(x: Array, steps: int, dx: Array) -> Peers:
    yield by_jax(jax.grad(lambda x: solve_chain(x, steps)[-1]), x, out=dx)


def particle(outer: Function, inner: Function, start: Array, _: Array) -> Peers:
    norm = jnp.linalg.norm

    def miss(w: Any) -> Any:
        def potential(x: Any) -> Any:
            return 1 / norm(x - jnp.array([10, 10 - w[0]])) + 1 / norm(x - jnp.array([10.0, 0]))

        def flies(state: Any) -> Any:
            return state[0][1] + 0.1 * state[1][1] > 0

        def step(state: Any) -> Any:
            return state[0] + 0.1 * state[1], state[1] - 0.1 * inner(potential)(state[0])

        state = jnp.array([0, 8.0]), jnp.array([0.75, 0])
        if outer is jax.jacfwd:
            x, v = jax.lax.while_loop(flies, step, state)
        else:
            # JAX cannot reverse a `while`, so it gets a bound on the steps that no flight reaches.
            x, v = jax.lax.fori_loop(0, 400, lambda _, state: jax.tree.map(partial(jnp.where, flies(state)), step(state), state), state)
        return (x[0] - x[1] / v[1] * v[0]) ** 2

    def descend(start: Any) -> Any:
        def goes_on(state: Any) -> Any:
            _, _, slope, rate, _ = state
            return (norm(slope) > 1e-5) & (norm(rate * slope) > 1e-5)

        def step(state: Any) -> Any:
            x, value, slope, rate, good = state
            moved = x - rate * slope
            lower = miss(moved)

            def accept() -> Any:
                return moved, lower, outer(miss)(moved), jnp.where(good == 9, 2 * rate, rate), (good + 1) % 10

            return jax.lax.cond(lower < value, accept, lambda: (x, value, slope, rate / 2, 0 * good))

        return jax.lax.while_loop(goes_on, step, (start, miss(start), outer(miss)(start), jnp.float64(1e-5), jnp.int64(0)))[0]

    yield by_jax(descend, start)


particle_reverse_reverse = partial(particle, jax.grad, jax.grad)
particle_reverse_forward = partial(particle, jax.grad, jax.jacfwd)
particle_forward_reverse = partial(particle, jax.jacfwd, jax.grad)
particle_forward_forward = partial(particle, jax.jacfwd, jax.jacfwd)
