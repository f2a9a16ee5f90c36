"""Times the step of the `wave` example in JAX, on one core: `taskset -c 0 python3 wave_jax.py`.

The tables have the example's shapes and connectivity. Their values do not affect the time, and are random.
"""

import time

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)
COLUMNS, ROWS = 200, 125
COUNT = 2 * COLUMNS * ROWS
OWN = np.array([(3 * (place // 4) + place % 4) % 9 for place in range(12)])


def neighbours():
    triangle = np.arange(COUNT)
    column, row, move = triangle // 2 % COLUMNS, triangle // 2 // COLUMNS, 2 * (triangle % 2) - 1
    cells = [((row + move) % ROWS, column), (row, column), (row, (column + move) % COLUMNS)]
    return np.repeat([2 * (row * COLUMNS + column) + 1 - triangle % 2 for row, column in cells], 4, axis=0)


def slopes(tables, fields):
    dr, ds, lift, (rx, ry, sx, sy), (nx, ny), scale, node, triangle = tables
    p, u, v = fields
    dp, du, dv = (field[node, triangle] - field[OWN] for field in fields)
    flux = 0.5 * scale * (dp - nx * du - ny * dv)

    def along(field, r, s):
        return r * (dr @ field) + s * (ds @ field)

    return lift @ flux - along(u, rx, sx) - along(v, ry, sy), -lift @ (nx * flux) - along(p, rx, sx), -lift @ (ny * flux) - along(p, ry, sy)


def step(tables, h, start):
    stage = result = start
    for weight, reach in [(1, 0.5), (2, 0.5), (2, 1), (1, 0)]:
        slope = slopes(tables, stage)
        result = [y + weight / 6 * h * k for y, k in zip(result, slope)]
        stage = [y + reach * h * k for y, k in zip(start, slope)]
    return result


def main():
    random = np.random.default_rng(1).random
    node = np.tile(OWN[np.arange(12) ^ 3][:, None], COUNT)
    tables = [random((10, 10)), random((10, 10)), random((10, 12)), list(random((4, COUNT))), list(random((2, 12, COUNT))), random((12, COUNT))]
    tables = jax.device_put([*tables, node.astype(np.uint32), neighbours().astype(np.uint32)])
    fields, compiled, times = jax.device_put(list(random((3, 10, COUNT)))), jax.jit(step, donate_argnums=2), []
    for _ in range(30):
        start = time.perf_counter()
        fields = jax.block_until_ready(compiled(tables, 1e-4, fields))
        times.append(time.perf_counter() - start)
    print(f"JAX {jax.__version__}: first call {times[0] * 1e3:.0f} ms, best step {min(times) * 1e3:.1f} ms")


if __name__ == "__main__":
    main()
