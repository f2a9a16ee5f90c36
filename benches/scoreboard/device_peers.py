"""The rows that have a dense result, on whole arrays of PyTorch, JAX and CuPy. The first two compile them."""

import importlib
import sys
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np


def softmax(xp: Any, x: Any) -> Any:
    powers = xp.exp(x - xp.amax(x, 1)[:, None])
    return powers / powers.sum(1)[:, None]


# Each takes the library's namespace first. A name also stands for the rows that add to it after `_`.
ROWS: dict[str, Callable[..., Any]] = {
    "fused": lambda xp, x, z: 2.5 * x + 0.5 * z - x * z,
    "maths": lambda xp, x, z: xp.exp(-x * x) * xp.sin(z) + xp.log(1.0 + x * x),
    "distance": lambda xp, x, z: ((x - z) ** 2).sum(),
    "softmax": softmax,
    "stencil": lambda xp, a: 0.25 * (a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + a[1:-1, 2:]),
    "matmul": lambda xp, a, b: a @ b,
    "min_plus": lambda xp, a, b: xp.amin(a[:, :, None] + b[None], 1),
    "element_gradient": lambda xp, r, d, u: xp.einsum("xre,rei->xei", r, xp.einsum("rij,ej->rei", d, u)),
    "nearest": lambda xp, x, c: xp.amin(((x[:, None] - c[None]) ** 2).sum(2), 1),
    "spmv": lambda xp, a, x: a @ x,
    "spmm": lambda xp, a, x: a @ x,
}


class Library(NamedTuple):
    name: str
    namespace: Any
    dense: Callable[[Any], Any]
    sparse: Callable[[Any], Any]
    # It takes a function, and whether that has a sparse operand.
    compile: Callable[[Any, bool], Any]
    wait: Callable[[Any], Any]
    to_host: Callable[[Any], Any]

    def prepare(self, row: str, inputs: list[Any]) -> Callable[[], Any] | None:
        function = next((own for name, own in ROWS.items() if f"{row}_".startswith(f"{name}_")), None)
        if function is None:
            return None
        held = [self.dense(own) if isinstance(own, np.ndarray) else self.sparse(own) for own in inputs]
        return partial(self.compile(lambda *arrays: function(self.namespace, *arrays), not isinstance(inputs[0], np.ndarray)), *held)


def by_torch(torch: Any) -> Library:
    def dense(array: Any) -> Any:
        return torch.from_numpy(array).cuda()

    def sparse(matrix: Any) -> Any:
        return torch.sparse_csr_tensor(dense(matrix.indptr), dense(matrix.indices), dense(matrix.data), matrix.shape)

    def compiled(function: Any, is_sparse: bool) -> Any:
        # The rows share their wrapper's code, for which only a few compiles are kept.
        torch.compiler.reset()
        return function if is_sparse else torch.compile(function, dynamic=False)

    return Library("PyTorch", torch, dense, sparse, compiled, lambda _: torch.cuda.synchronize(), lambda result: result.cpu().numpy())


def by_jax(jax: Any) -> Library:
    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_default_matmul_precision", "highest")
    sparse = importlib.import_module("jax.experimental.sparse").BCSR.from_scipy_sparse
    name = f"JAX on {jax.default_backend()}"
    return Library(name, jax.numpy, jax.device_put, sparse, lambda function, _: jax.jit(function), jax.block_until_ready, np.asarray)


def by_cupy(cupy: Any) -> Library:
    csr, host = importlib.import_module("cupyx.scipy.sparse").csr_matrix, importlib.import_module("scipy.sparse").csr_matrix
    wait = cupy.cuda.runtime.deviceSynchronize
    return Library("CuPy", cupy, cupy.asarray, lambda matrix: csr(host(matrix)), lambda function, _: function, lambda _: wait(), cupy.asnumpy)


def installed() -> list[Library]:
    found = []
    for name, adapt in [("torch", by_torch), ("jax", by_jax), ("cupy", by_cupy)]:
        try:
            found.append(adapt(importlib.import_module(name)))
        except ModuleNotFoundError:
            print(f"{name} is not installed, and is left out", file=sys.stderr)
    return found
