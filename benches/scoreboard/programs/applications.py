"""Filters, dynamic programs, particles and fluids, estimation, queries and likelihoods."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal

from .tools import Array, Peers, by_jax, by_numba, by_numpy, compiled


def sobel(image: Array, edges: Array) -> Peers:
    @compiled
    def magnitude(above: Array, row: Array, below: Array, left: int, j: int, right: int) -> Any:
        two = np.float32(2)
        gx = above[right] + two * row[right] + below[right] - above[left] - two * row[left] - below[left]
        gy = below[left] + two * below[j] + below[right] - above[left] - two * above[j] - above[right]
        return np.sqrt(gx * gx + gy * gy)

    def loops(image: Array, edges: Array) -> Array:
        m, n = image.shape
        for i in range(m):
            above, row, below = image[max(i - 1, 0)], image[i], image[min(i + 1, m - 1)]
            for j in range(n - 2):
                edges[i, j + 1] = magnitude(above, row, below, j, j + 1, j + 2)
            edges[i, 0] = magnitude(above, row, below, 0, 0, 1)
            edges[i, n - 1] = magnitude(above, row, below, n - 2, n - 1, n - 1)
        return edges

    def arrays(image: Array) -> Any:
        p = jnp.pad(image, 1, mode="edge")
        down, across = p[:-2] + 2 * p[1:-1] + p[2:], p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
        return jnp.sqrt((down[:, 2:] - down[:, :-2]) ** 2 + (across[2:] - across[:-2]) ** 2)

    yield by_numba(loops, image, edges)
    yield by_jax(arrays, image, out=edges)


def blur(image: Array, sigma: float, y: Array) -> Peers:
    g = np.exp(-((np.arange(9) - 4) ** 2) / (2 * sigma * sigma)).astype(np.float32)

    def loops(image: Array, w: Array, across: Array, y: Array) -> Array:
        for i in range(len(image)):
            for j in range(y.shape[1]):
                total = np.float32(0)
                for k in range(9):
                    total += w[k] * image[i, j + 3 * k]
                across[i, j] = total
        for i in range(len(y)):
            for j in range(y.shape[1]):
                total = np.float32(0)
                for k in range(9):
                    total += w[k] * across[i + k, j]
                y[i, j] = total
        return y.reshape(len(y), -1, 3)

    def arrays(image: Array, w: Array) -> Any:
        across: Any = sum(w[k] * image[:, k : k + y.shape[1]] for k in range(9))
        return sum(w[k] * across[k : k + len(y)] for k in range(9))

    rows, flat = image.reshape(len(image), -1), y.reshape(len(y), -1)
    yield by_numba(loops, rows, g / g.sum(), np.empty((len(image), flat.shape[1]), np.float32), flat)
    yield by_jax(arrays, image, g / g.sum(), out=y)


def biquad(x: Array, sections: Array, y: Array) -> Peers:
    def loops(x: Array, sections: Array, y: Array) -> Array:
        y[:] = x
        for row in y:
            for b0, b1, b2, a1, a2 in sections:
                z1, z2 = 0.0, 0.0
                for t in range(len(row)):
                    v = row[t]
                    out = b0 * v + z1
                    z1, z2, row[t] = b1 * v - a1 * out + z2, b2 * v - a2 * out, out
        return y

    normalised = np.insert(sections, 3, 1.0, axis=1)
    yield "SciPy", lambda: scipy.signal.sosfilt(normalised, x)
    yield by_numba(loops, x, sections, y)


def edit_distance(a: Array, b: Array, _: Array) -> Peers:
    def loops(a: Array, b: Array, D: Array) -> Any:
        D[:, 0], D[0] = np.arange(len(a) + 1), np.arange(len(b) + 1)
        for i in range(len(a)):
            for j in range(len(b)):
                D[i + 1, j + 1] = min(D[i, j + 1] + 1, D[i + 1, j] + 1, D[i, j] + (a[i] != b[j]))
        return D[-1, -1]

    yield by_numba(loops, a, b, np.empty((len(a) + 1, len(b) + 1), np.int64))


def viterbi(transition: Array, emission: Array, seen: Array, path: Array) -> Peers:
    def loops(transition: Array, emission: Array, seen: Array, path: Array, back: Array) -> Array:
        score, best = emission[:, seen[0]].copy(), np.empty(len(transition))
        for t in range(1, len(seen)):
            best[:] = -1e300
            for r in range(len(score)):
                for s in range(len(score)):
                    reached = score[r] + transition[r, s]
                    back[t, s] = r if reached > best[s] else back[t, s]
                    best[s] = max(best[s], reached)
            for s in range(len(score)):
                score[s] = best[s] + emission[s, seen[t]]
        path[-1] = score.argmax()
        for t in range(len(seen) - 1, 0, -1):
            path[t - 1] = back[t, path[t]]
        return path

    def arrays(transition: Array, emission: Array, seen: Array) -> Any:
        def step(score: Any, symbol: Any) -> Any:
            reached = score[:, None] + transition
            return reached.max(0) + emission[:, symbol], reached.argmax(0)

        score, back = jax.lax.scan(step, emission[:, seen[0]], seen[1:])
        earlier = jax.lax.scan(lambda state, row: (row[state], row[state]), score.argmax(), back, reverse=True)[1]
        return jnp.append(earlier, score.argmax())

    yield by_numba(loops, transition, emission, seen, path, np.empty((len(seen), len(transition)), np.int64))
    yield by_jax(arrays, transition, emission, seen)


def knapsack(weight: Array, value: Array, _: int, best: Array) -> Peers:
    def arrays(weight: Array, value: Array, best: Array) -> Array:
        best[:] = 0
        for w, worth in zip(weight, value):
            np.maximum(best[w:], best[:-w] + worth, out=best[w:])
        return best

    def loops(weight: Array, value: Array, best: Array, other: Array) -> Array:
        best[:] = 0
        for w, worth in zip(weight, value):
            for c in range(w):
                other[c] = best[c]
            kept, taken = best[w:], other[w:]
            for c in range(len(kept)):
                taken[c] = max(kept[c], best[c] + worth)
            best, other = other, best
        return best

    yield by_numpy(arrays, weight, value, best)
    yield by_numba(loops, weight, value, best, np.empty_like(best))


def lennard_jones(X: Array, side: float, steps: int, _: Array) -> Peers:
    def loops(X: Array, side: float, steps: int) -> Array:
        x, v = X.T.copy(), np.zeros((3, len(X)))
        for _ in range(steps):
            for i in range(len(X)):
                fx, fy, fz = 0.0, 0.0, 0.0
                for j in range(len(X)):
                    dx, dy, dz = x[0, i] - x[0, j], x[1, i] - x[1, j], x[2, i] - x[2, j]
                    dx, dy, dz = dx - side * np.rint(dx / side), dy - side * np.rint(dy / side), dz - side * np.rint(dz / side)
                    r2 = dx * dx + dy * dy + dz * dz
                    pull = 48 / r2**7 - 24 / r2**4 if (i != j) & (r2 < 6.25) else 0.0
                    fx, fy, fz = fx + pull * dx, fy + pull * dy, fz + pull * dz
                v[0, i], v[1, i], v[2, i] = v[0, i] + 0.001 * fx, v[1, i] + 0.001 * fy, v[2, i] + 0.001 * fz
            x += 0.001 * v
        return x.T

    def arrays(X: Array) -> Any:
        def step(_: int, state: Any) -> Any:
            x, v = state
            d = x[:, :, None] - x[:, None, :]
            d = d - side * jnp.round(d / side)
            r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2
            pull = jnp.where(~jnp.eye(len(X), dtype=bool) & (r2 < 6.25), 48 / r2**7 - 24 / r2**4, 0)
            v = v + 0.001 * (pull * d).sum(2)
            return x + 0.001 * v, v

        return jax.lax.fori_loop(0, steps, step, (X.T, 0 * X.T))[0].T

    yield by_numba(loops, X, side, steps)
    yield by_jax(arrays, X)


def shallow_water(start: Array, steps: int, out: Array) -> Peers:
    @compiled
    def advance(q: Array, f: Array, g: Array, new: Array) -> None:
        n = len(q)
        for i in range(n):
            up, down = (i + n - 1) % n, (i + 1) % n
            for j in range(n - 2):
                around = q[down, j + 1] + q[up, j + 1] + q[i, j + 2] + q[i, j]
                new[i, j + 1] = 0.25 * around - 0.01 * (f[down, j + 1] - f[up, j + 1] + g[i, j + 2] - g[i, j])
            for left, j, right in ((n - 1, 0, 1), (n - 2, n - 1, 0)):
                around = q[down, j] + q[up, j] + q[i, right] + q[i, left]
                new[i, j] = 0.25 * around - 0.01 * (f[down, j] - f[up, j] + g[i, right] - g[i, left])

    def loops(start: Array, steps: int, q: Array, new: Array, flux: Array) -> Any:
        q[0], q[1:] = start + 1, 0
        for _ in range(steps):
            for i in range(len(start)):
                for j in range(len(start)):
                    h, hu, hv = q[0, i, j], q[1, i, j], q[2, i, j]
                    flux[0, i, j], flux[1, i, j], flux[2, i, j] = hu * hu / h + 4.905 * h * h, hu * hv / h, hv * hv / h + 4.905 * h * h
            advance(q[0], q[1], q[2], new[0])
            advance(q[1], flux[0], flux[1], new[1])
            advance(q[2], flux[1], flux[2], new[2])
            q, new = new, q
        return q[0]

    def arrays(start: Array) -> Any:
        def advance(q: Any, f: Any, g: Any) -> Any:
            around = jnp.roll(q, -1, 0) + jnp.roll(q, 1, 0) + jnp.roll(q, -1, 1) + jnp.roll(q, 1, 1)
            return 0.25 * around - 0.01 * (jnp.roll(f, -1, 0) - jnp.roll(f, 1, 0) + jnp.roll(g, -1, 1) - jnp.roll(g, 1, 1))

        def step(_: int, state: Any) -> Any:
            h, hu, hv = state
            pressure, cross = 4.905 * h * h, hu * hv / h
            return advance(h, hu, hv), advance(hu, hu * hu / h + pressure, cross), advance(hv, cross, hv * hv / h + pressure)

        return jax.lax.fori_loop(0, steps, step, (start + 1, 0 * start, 0 * start))[0]

    yield by_numba(loops, start, steps, *(np.empty((3, *start.shape)) for _ in range(3)))
    yield by_jax(arrays, start, out=out)


def lattice_boltzmann(start: Array, steps: int, out: Array) -> Peers:
    cx, cy = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1]), np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
    w = np.array([4.0, 1, 1, 1, 1, 0.25, 0.25, 0.25, 0.25]) / 9

    def loops(start: Array, steps: int, f: Array, new: Array) -> Array:
        f[:], n = start + 1, f.shape[1]
        rho, ux, uy, after = np.empty(n), np.empty(n), np.empty(n), np.empty(n + 2)
        for _ in range(steps):
            for i in range(n):
                for j in range(n):
                    mass, px, py = 0.0, 0.0, 0.0
                    for q in range(9):
                        mass, px, py = mass + f[q, i, j], px + f[q, i, j] * cx[q], py + f[q, i, j] * cy[q]
                    rho[j], ux[j], uy[j] = mass, px / mass, py / mass
                for q in range(9):
                    for j in range(n):
                        cu = cx[q] * ux[j] + cy[q] * uy[j]
                        rest = w[q] * rho[j] * (1 + 3 * cu + 4.5 * cu * cu - 1.5 * (ux[j] ** 2 + uy[j] ** 2))
                        after[j + 1] = f[q, i, j] + 0.6 * (rest - f[q, i, j])
                    after[0], after[n + 1] = after[n], after[1]
                    target, moved = new[q, (i + cx[q] + n) % n], after[1 - cy[q] :]
                    for j in range(n):
                        target[j] = moved[j]
            f, new = new, f
        return f

    def arrays(start: Array) -> Any:
        def step(_: int, f: Any) -> Any:
            rho = sum(f[q] for q in range(9))
            ux, uy = (sum(f[q] * c[q] for q in range(9)) / rho for c in (cx, cy))

            def streamed(q: int) -> Any:
                cu = cx[q] * ux + cy[q] * uy
                rest = w[q] * rho * (1 + 3 * cu + 4.5 * cu**2 - 1.5 * (ux**2 + uy**2))
                return jnp.roll(f[q] + 0.6 * (rest - f[q]), (cx[q], cy[q]), (0, 1))

            return jnp.stack([streamed(q) for q in range(9)])

        return jax.lax.fori_loop(0, steps, step, start + 1)

    yield by_numba(loops, start, steps, out, np.empty_like(out))
    yield by_jax(arrays, start, out=out)


def kalman(F: Array, H: Array, seen: Array, track: Array) -> Peers:
    def arrays(F: Array, H: Array, seen: Array, track: Array) -> Array:
        x, P, drift, noise = np.zeros(len(F)), np.eye(len(F)), 0.01 * np.eye(len(F)), 0.5 * np.eye(len(H))
        for t in range(len(seen)):
            x, P = F @ x, F @ P @ F.T + drift
            HP = H @ P
            K = np.linalg.solve(HP @ H.T + noise, HP).T
            x, P = x + K @ (seen[t] - H @ x), P - K @ HP
            track[t] = x
        return track

    def scanned(F: Array, H: Array, seen: Array) -> Any:
        def step(state: Any, reading: Any) -> Any:
            x, P = F @ state[0], F @ state[1] @ F.T + 0.01 * jnp.eye(len(F))
            K = jnp.linalg.solve(H @ P @ H.T + 0.5 * jnp.eye(len(H)), H @ P).T
            x = x + K @ (reading - H @ x)
            return (x, P - K @ (H @ P)), x

        return jax.lax.scan(step, (jnp.zeros(len(F)), jnp.eye(len(F))), seen)[1]

    yield by_numba(arrays, F, H, seen, track)
    yield by_jax(scanned, F, H, seen)


def kmeans(X: Array, k: int, steps: int, centres: Array) -> Peers:
    def loops(X: Array, steps: int, centres: Array) -> Array:
        centres[:] = X[: len(centres)]
        for _ in range(steps):
            sums, counts = np.zeros_like(centres), np.zeros(len(centres), np.int64)
            for p in range(len(X)):
                least, nearest = 1e300, 0
                for c in range(len(centres)):
                    distance = 0.0
                    for d in range(X.shape[1]):
                        distance += (X[p, d] - centres[c, d]) ** 2
                    if distance < least:
                        least, nearest = distance, c
                counts[nearest] += 1
                for d in range(X.shape[1]):
                    sums[nearest, d] += X[p, d]
            centres[:] = sums / np.maximum(counts, 1).reshape(-1, 1)
        return centres

    def arrays(X: Array) -> Any:
        def step(_: int, centres: Any) -> Any:
            nearest = ((X[:, None] - centres) ** 2).sum(2).argmin(1)
            return jax.ops.segment_sum(X, nearest, k) / jnp.maximum(jnp.bincount(nearest, length=k), 1)[:, None]

        return jax.lax.fori_loop(0, steps, step, X[:k])

    yield by_numba(loops, X, steps, centres)
    yield by_jax(arrays, X)


def pricing(*arguments: Array) -> Peers:
    def loops(group: Array, day: Array, quantity: Array, price: Array, discount: Array, tax: Array, report: Array) -> Array:
        count, report[:] = np.zeros(6, np.int64), 0
        for i in range(len(group)):
            if day[i] <= 900:
                g, net = group[i], price[i] * (1 - discount[i])
                count[g] += 1
                report[g, 0] += quantity[i]
                report[g, 1] += net
                report[g, 2] += net * (1 + tax[i])
        report[:, 0] /= count
        return report

    def arrays(group: Array, day: Array, quantity: Array, price: Array, discount: Array, tax: Array) -> Array:
        key, net = np.where(day <= 900, group, 6), price * (1 - discount)
        count, units, nets, gross = (np.bincount(key, weights, 7)[:6] for weights in (None, quantity, net, net * (1 + tax)))
        return np.stack([units / count, nets, gross], 1)

    yield by_numpy(arrays, *arguments[:-1])
    yield by_numba(loops, *arguments)


def group_scores(key: Array, x: Array, groups: int, z: Array) -> Peers:
    def loops(key: Array, x: Array, groups: int, z: Array) -> Array:
        count, total, squares = np.zeros(groups, np.int64), np.zeros(groups), np.zeros(groups)
        for i in range(len(x)):
            count[key[i]] += 1
            total[key[i]] += x[i]
        mean = total / count
        for i in range(len(x)):
            squares[key[i]] += (x[i] - mean[key[i]]) ** 2
        deviation = np.sqrt(squares / count)
        for i in range(len(x)):
            z[i] = (x[i] - mean[key[i]]) / deviation[key[i]]
        return z

    def arrays(key: Array, x: Array, z: Array) -> Array:
        count = np.bincount(key, minlength=groups)
        centred = x - (np.bincount(key, x, groups) / count)[key]
        return np.divide(centred, np.sqrt(np.bincount(key, centred**2, groups) / count)[key], out=z)

    yield by_numpy(arrays, key, x, z)
    yield by_numba(loops, key, x, groups, z)


def mixture_gradient(X: Array, means: Array, scales: Array, weights: Array, *_: Array) -> Peers:
    def likelihood(means: Array, scales: Array, weights: Array, X: Array) -> Any:
        joint = weights + (-0.5 * ((X[:, None] - means) / jnp.exp(scales)) ** 2 - scales).sum(2)
        return (jax.nn.logsumexp(joint, 1) - jax.nn.logsumexp(weights)).sum()

    yield by_jax(jax.grad(likelihood, (0, 1, 2)), means, scales, weights, X)


def counts_gradient(X: Array, y: Array, beta: Array, r: float, *_: Array) -> Peers:
    def likelihood(beta: Array, r: Any, X: Array, y: Array) -> Any:
        mu, lgamma = jnp.exp(X @ beta), jax.lax.lgamma
        return (lgamma(y + r) - lgamma(r) - lgamma(y + 1.0) + r * jnp.log(r / (r + mu)) + y * jnp.log(mu / (r + mu))).sum()

    def flat(*inputs: Array) -> Any:
        value, slopes = jax.value_and_grad(likelihood, (0, 1))(*inputs)
        return value, *slopes

    yield by_jax(flat, beta, np.array(r), X, y)
