"""Checks the examples against NumPy and SciPy.

usage: against_numpy.py EXAMPLES [DATA]

EXAMPLES is the folder of the built examples. DATA is a folder of public files, in `formats/`,
`matrices/` and `tensors/`.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
import warnings
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse.csgraph
import scipy.special

EXAMPLES = Path(sys.argv[1]).resolve()
DATA = Path(sys.argv[2] if len(sys.argv) > 2 else "data").resolve()
needs_data = unittest.skipUnless(DATA.is_dir(), "no public data")
normal = np.random.default_rng(1).standard_normal


class Run(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_example(self, program, *flags, **values):
        for name, value in values.items():
            if isinstance(value, np.ndarray):
                np.save(self.folder / f"{name}.npy", value)
                values[name] = f"{name}.npy"
        arguments = [f"{name}={value}" for name, value in values.items()]
        return subprocess.run([EXAMPLES / "run", program, *arguments, *flags], cwd=self.folder, capture_output=True, text=True, check=False)

    def result(self, program, output, *flags, **values):
        done = self.run_example(program, "--out", f"{output}=result.npy", *flags, **values)
        self.assertEqual(done.returncode, 0, done.stderr)
        return np.load(self.folder / "result.npy")

    def check(self, program, output, expected, **values):
        tolerance = 1e-5 if expected.dtype == np.float32 else 1e-11
        for flags in [(), ("--portable", "--threads", "1")]:
            with self.subTest(program=program, flags=flags):
                actual = self.result(program, output, *flags, **values)
                atol = tolerance * np.abs(expected).mean()
                np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=atol, strict=True)

    def test_dense_workloads(self):
        for n in [4096, 1 << 24]:
            x, z = normal(n), normal(n)
            self.check("y[i] = 2.5*x[i] + 0.5*z[i] - x[i]*z[i]", "y", 2.5 * x + 0.5 * z - x * z, x=x, z=z)
        x, z = normal(65536), normal(65536)
        maths = np.exp(-x * x) * np.sin(z) + np.log(1 + x * x)
        self.check("y[i] = exp(-x[i]*x[i]) * sin(z[i]) + log(1.0 + x[i]*x[i])", "y", maths, x=x, z=z)
        x, z = normal(16384), normal(16384)
        self.check("s += (x[i] - z[i]) * (x[i] - z[i])", "s", np.array((x - z) @ (x - z)), x=x, z=z)
        X = normal((1024, 1024), np.float32)
        softmax = "m[i] max= X[i,j]; E[i,j] = exp(X[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]"
        self.check(softmax, "Y", scipy.special.softmax(X, axis=1), X=X)
        A = normal((1024, 1024))
        stencil = 0.25 * (A[:-2, 1:-1] + A[2:, 1:-1] + A[1:-1, :-2] + A[1:-1, 2:])
        self.check("B[i,j] = 0.25 * (A[i,j+1] + A[i+2,j+1] + A[i+1,j] + A[i+1,j+2])", "B", stencil, A=A)
        A, B = normal((512, 512)), normal((512, 512))
        self.check("C[i,j] += A[i,k] * B[k,j]", "C", A @ B, A=A, B=B)
        A, B = normal((256, 256), np.float32), normal((256, 256), np.float32)
        self.check("C[i,j] min= A[i,k] + B[k,j]", "C", (A[:, :, None] + B).min(axis=1), A=A, B=B)
        R, D, U = normal((3, 3, 20000)), normal((3, 20, 20)), normal((20000, 20))
        gradient = np.einsum("xre,rij,ej->xei", R, D, U)
        self.check("G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]", "G", gradient, R=R, D=D, U=U)
        X, C = normal((20000, 16)), normal((32, 16))
        nearest = "d[p,c] += (X[p,k] - C[c,k]) * (X[p,k] - C[c,k]); m[p] min= d[p,c]"
        self.check(nearest, "m", ((X[:, None] - C) ** 2).sum(axis=2).min(axis=1), X=X, C=C)

    @unittest.skipUnless(np.finfo(np.longdouble).nmant > 60, "no extended precision")
    def test_f64_maths_against_extended_precision(self):
        rng, n = np.random.default_rng(2), 1_000_000
        with np.errstate(all="ignore"):
            sizes = [
                rng.integers(0, 0x7FF << 52, n).view(np.float64),
                rng.uniform(0, 4, n),
                rng.uniform(0, 760, n),
                1 + rng.choice([-1, 1], n) * np.exp2(rng.uniform(-50, 0, n)),
                np.round(np.exp2(rng.uniform(0, 32, n))) * (np.pi / 2),
                np.exp2(rng.uniform(-35, 35, n)),
            ]
            x = np.concatenate(sizes)
            z = rng.uniform(-750, 750, len(x)) / np.log(x)
            signed = x * rng.choice([-1, 1], len(x))
            cases = {name: [signed] for name in ["exp", "log1p", "sin", "cos", "tanh"]} | {"log": [x], "pow": [x, z]}
            for name, operands in cases.items():
                values = dict(zip("xz", operands))
                actual = self.result(f"y[i] = {name}({', '.join(key + '[i]' for key in values)})", "y", **values)
                exact = getattr(np, name)(*(operand.astype(np.longdouble) for operand in operands))
                rounded = exact.astype(np.float64)
                finite = np.isfinite(rounded)
                np.testing.assert_array_equal(actual[~finite], rounded[~finite])
                worst = np.max((abs(actual - exact) / np.spacing(abs(rounded)))[finite])
                print(f"\n{name} in f64: {worst:.2f} ULP", end=" ", flush=True)
                self.assertLessEqual(worst, 3.5)

    @unittest.skipUnless(np.finfo(np.longdouble).nmant > 60, "no extended precision")
    def test_every_other_function_over_its_whole_range(self):
        rng, n, special = np.random.default_rng(3), 20_000, scipy.special
        wide = ["tan", "arcsin", "arccos", "arctan", "sinh", "cosh", "arcsinh", "arccosh", "arctanh", "exp2", "expm1", "log2", "log10", "cbrt"]
        wide += ["sqrt", "floor", "ceil", "trunc", "rint", "sign", "arctan2", "hypot", "fmod", "copysign", "logaddexp"]
        # Each has its oracle, the type that this computes in, its error in ULP, and the size below which that is absolute.
        cases = {name: (getattr(np, name), np.longdouble, 3.5, 0) for name in wide}
        cases |= {name: (getattr(np, name), None, 0, 0) for name in ["floor_divide", "remainder"]}
        cases |= {
            "logaddexp": (np.logaddexp, np.longdouble, 3.5, 1),
            "sigmoid": (special.expit, np.longdouble, 4, "tiny"),
            "softplus": (lambda x: np.logaddexp(x, 0), np.longdouble, 4, 0),
            "xlogy": (special.xlogy, np.float64, 4, 0),
            "erf": (special.erf, np.float64, 8, 0),
            "erfc": (special.erfc, np.float64, 1000, "tiny"),
            "lgamma": (lambda x: special.gammaln(abs(x)), np.float64, 8, 1),
        }
        for dtype, bits in [(np.float64, np.uint64), (np.float32, np.uint32)]:
            with np.errstate(all="ignore"):
                edges = [0, 1, 2, np.inf, np.nan, np.finfo(dtype).max, np.finfo(dtype).smallest_subnormal] * 200
                sizes = [rng.integers(0, np.iinfo(bits).max, n, bits).view(dtype), rng.uniform(0, 4, n), rng.uniform(0, 760, n), edges]
                sizes += [1 + rng.choice([-1, 1], n) * np.exp2(rng.uniform(-50, 0, n)), np.exp2(rng.uniform(-35, 35, n))]
                x = np.concatenate([np.asarray(size, dtype) for size in sizes])
                x, z = (np.copysign(own, rng.choice([-1, 1], len(x))).astype(dtype) for own in [x, rng.permutation(x)])
                for name, (oracle, exact_type, ulps, floor) in cases.items():
                    values = dict(zip("xz", [x, z][: getattr(oracle, "nin", 1)]))
                    if name == "lgamma":
                        values["x"] = np.where(abs(x) < np.finfo(dtype).tiny, 1, abs(x))
                    with self.subTest(name=name, dtype=dtype):
                        actual = self.result(f"y = {name}({', '.join(values)})", "y", **values)
                        exact = oracle(*(own.astype(exact_type or dtype) for own in values.values()))
                        rounded = exact.astype(dtype)
                        finite = np.isfinite(rounded)
                        np.testing.assert_array_equal(actual[~finite], rounded[~finite])
                        least = np.finfo(dtype).tiny / np.finfo(dtype).eps if floor == "tiny" else floor
                        unit = np.spacing(np.minimum(np.maximum(abs(rounded), dtype(least)), np.finfo(dtype).max / 2))
                        errors = np.where(finite, abs(actual - exact) / unit, 0)
                        at = np.argmax(errors)
                        self.assertLessEqual(errors[at], ulps, (x[at], z[at], actual[at], exact[at]))

    def test_npy_types_orders_and_endianness(self):
        for code in ["?", "u1", "i4", "u4", "i8", "u8", "f4", "f8"]:
            for endianness, order in ["<C", ">F"]:
                A = np.array(np.arange(24).reshape(2, 3, 4) % 5, dtype=endianness + code, order=order)
                np.testing.assert_array_equal(self.result("B[i,j,k] = k * A[i,j,k] * a", "B", A=A, a=2), np.arange(4) * A * 2, strict=True)
                np.testing.assert_array_equal(self.result("B[i,j,k] = a * A[i,j,k]", "B", A=A, a=2.5), 2.5 * A, strict=True)

    def test_in_out_and_sparse_output(self):
        y, x = np.array([1.0, -2.0]), np.array([3.0, 2.0])
        self.assertEqual(self.run_example("y[i] += x[i]; s += y[i]", x=x, y=y, s=10).stdout.split()[-1], "14.0")
        np.testing.assert_array_equal(self.result("y[i] += x[i]", "y", x=x, y=y), [4, 0])
        (self.folder / "kernel.txt").write_text("B[i,j] = (x[i] + y[i]) * x[j]\n")
        self.run_example("@kernel.txt", "--out", "B=B.mtx", x=x, y=y)
        np.testing.assert_array_equal(scipy.io.mmread(self.folder / "B.mtx").toarray(), [[12, 8], [0, 0]])

    def test_show_and_time(self):
        lines = self.run_example("s += A[i,j]", "--format", "A=csr", "--show", "loops", "--time", A=np.eye(3)).stdout.splitlines()
        self.assertTrue(any("steps A.0 level 1" in line for line in lines))
        times = json.loads(lines[-1])
        self.assertEqual(list(times), ["compile_us", "run_ns"])
        self.assertGreater(min(times.values()), 0)

    def test_gradients(self):
        x, A = np.linspace(-1, 1, 7), np.arange(21.0).reshape(3, 7)
        done = self.run_example("t[i] += A[i,j] * x[j]; s += k * t[i] * t[i]", "--grad", "x=dx.npy", "--grad", "k", A=A, x=x, k=2)
        np.testing.assert_allclose(np.load(self.folder / "dx.npy"), 4 * A.T @ A @ x)
        self.assertAlmostEqual(float(done.stdout.split()[-1]), np.sum((A @ x) ** 2))
        fitted = subprocess.run([EXAMPLES / "fit"], capture_output=True, text=True, check=True).stdout.splitlines()[1:]
        np.testing.assert_allclose([float(line.split()[-1]) for line in fitted], [2.5, 1.3, 0.5], atol=0.01)

    def test_failures(self):
        x = np.arange(3)
        for status, program, flags in [
            (1, "y[i] = 1 / x[i]", []),
            (1, "y[i] = x[i] * z[i]", []),
            (1, "y[i] = x[i]; z[i,j,k] = x[i] * x[j] * x[k]", ["--out", "z=z.mtx"]),
            (2, "y[i] = x[i]", ["--threads", "0"]),
            (2, "y[i] = x[i]", ["x=1"]),
        ]:
            done = self.run_example(program, "--out", "y=y.npy", *flags, x=x)
            self.assertEqual((done.returncode, done.stdout), (status, ""), done.stderr)
            self.assertEqual([path.name for path in self.folder.iterdir()], ["x.npy"])

    def matrices(self):
        """A generated matrix, and the public ones if they are there. Each is also in `A.mtx`."""
        rng = np.random.default_rng(2)
        patterns = [scipy.sparse.random_array((300, 300), density=0.03, rng=rng)]
        patterns += [scipy.io.mmread(path) for path in sorted(DATA.glob("matrices/*.mtx"))]
        for pattern in patterns:
            A = scipy.sparse.csr_array(pattern, dtype=float)
            A.data = rng.uniform(0.5, 1.5, A.nnz)
            scipy.io.mmwrite(self.folder / "A.mtx", A)
            yield A

    def check_sparse(self, program, expected, *flags, **values):
        done = self.run_example(program, "--out", "C=C.mtx", "--format", "C=csr", *flags, A="A.mtx", **values)
        self.assertEqual(done.returncode, 0, done.stderr)
        actual, expected = scipy.io.mmread(self.folder / "C.mtx"), expected.tocsr().sorted_indices().tocoo()
        np.testing.assert_array_equal(actual.coords, expected.coords, program)
        np.testing.assert_allclose(actual.data, expected.data, rtol=1e-9, atol=1e-12, err_msg=program)

    def test_sparse_workloads(self):
        for A in self.matrices():
            n, (rows, columns) = A.shape[0], A.tocoo().coords
            x, X, Z = normal(n), normal((n, 32)), normal((n, 32))
            self.check("y[i] += A[i,j] * x[j]", "y", A @ x, A="A.mtx", x=x)
            self.check("Y[i,k] += A[i,j] * X[j,k]", "Y", A @ X, A="A.mtx", X=X)
            self.check("t += A[i,j] * A[i,k] * A[k,j]", "t", np.array((A * (A @ A)).sum()), A="A.mtx")
            nearest = np.full(n, np.inf)
            np.minimum.at(nearest, rows, A.data + x[columns])
            np.testing.assert_array_equal(self.result("y[i] min= A[i,j] + x[j]", "y", "--fill", "A=inf", A="A.mtx", x=x), nearest)
            scipy.io.mmwrite(self.folder / "B.mtx", A.T)
            self.check_sparse("C[i,j] = A[i,j] + B[i,j]", A + A.T, B="B.mtx")
            self.check_sparse("C[i,j] += A[i,j] * X[i,k] * Z[j,k]", A * (X @ Z.T), X=X, Z=Z)
            self.check_sparse("C[i,j] += A[i,k] * A[k,j]", A @ A)

    def test_formats_and_fills(self):
        A = next(self.matrices())
        p = np.random.default_rng(3).permutation(A.shape[0])
        for format in ["csc", "dcsr", "coo", "dense", "hash,bitmap", "run-length,banded", "1:blocked2,0:blocked"]:
            self.check_sparse("C[i,j] = A[p[i],p[j]] - 2 * A[j,i]", A[p][:, p] - 2 * A.T, "--format", f"A={format}", p=p)
            filled = self.result("B[i,j] = A[i,j]", "B", "--format", f"A={format}", "--fill", "A=nan", A="A.mtx")
            np.testing.assert_array_equal(filled, np.where(A.toarray() == 0, np.nan, A.toarray()))
        refused = self.run_example("C[i,j] = A[i,j] + 1", "--out", "C=ones.mtx", A="A.mtx")
        self.assertEqual((refused.returncode, list(self.folder.glob("ones*"))), (1, []))
        self.assertIn("fill is 1.0", refused.stderr)
        self.check_sparse("C[i,j] = A[i,j] + 1", scipy.sparse.coo_array(A.toarray() + 1), "--fill", "C=0")

    @needs_data
    def test_tensor_files(self):
        paths = sorted(DATA.glob("tensors/*.tns"))
        self.assertTrue(paths)
        for path in paths:
            table = np.loadtxt(path)
            at = (table[:, :-1] - min(table[:, :-1].min(), 1)).astype(int).T
            factors = {name: normal((own.max() + 1, 16)) for name, own in zip("BCD", at[1:])}
            expected = np.zeros((at[0].max() + 1, 16))
            np.add.at(expected, at[0], table[:, -1:] * np.prod([own[rows] for own, rows in zip(factors.values(), at[1:])], axis=0))
            indices = ",".join("ijkl"[: len(at)])
            program = f"Y[i,r] += T[{indices}]" + "".join(f" * {name}[{index},r]" for name, index in zip(factors, "jkl"))
            self.check(program, "Y", expected, T=path, **factors)
            self.run_example(f"U[{indices}] = T[{indices}]", "--out", "U=copy.tns", "--format", "U=coo", T=path)
            self.check(program, "Y", expected, T="copy.tns", **factors)

    def test_graph_examples(self):
        def last_number(example, name="A.mtx", line=-1):
            done = subprocess.run([EXAMPLES / example, name], cwd=self.folder, capture_output=True, text=True, check=True)
            return float(done.stdout.splitlines()[line].split()[-1])

        for A in self.matrices():
            n, degrees = A.shape[0], A.sum(axis=1, dtype=float)[:, None]
            steps = np.divide(A.toarray(), degrees, out=np.full((n, n), 1 / n), where=degrees > 0)
            ranks = np.linalg.solve(np.eye(n) - 0.85 * steps.T, np.full(n, 0.15 / n))
            self.assertAlmostEqual(last_number("pagerank", line=1), ranks.max(), places=8)
            distances = scipy.sparse.csgraph.dijkstra(A, indices=0)
            self.assertAlmostEqual(last_number("shortest_paths"), distances[np.isfinite(distances)].max(), places=6)
            L = scipy.sparse.tril(A + A.T != 0, -1).astype(int)
            self.assertEqual(last_number("triangles"), (L * (L @ L)).sum())
            scipy.io.mmwrite(self.folder / "S.mtx", scipy.sparse.csgraph.laplacian(A + A.T) + scipy.sparse.eye_array(n))
            self.assertLess(last_number("conjugate_gradients", "S.mtx"), 1e-8)

    @needs_data
    def test_matrix_market_files(self):
        paths = sorted((DATA / "formats").glob("*.mtx"))
        self.assertTrue(paths)
        for path in paths:
            lines = [line.strip() for line in path.read_text().splitlines() if line.strip()]
            banner, body = lines[0].lower().lstrip("%").split()[1:], [line for line in lines if line[0] != "%"]
            with self.subTest(path.name):
                # SciPy is stricter about layout, and reads a vector only as one column.
                is_vector = banner[0] == "vector"
                if is_vector:
                    body = [line.replace(" ", " 1 ", 1) for line in body]
                (self.folder / "tidy.mtx").write_text("\n".join([" ".join(["%%MatrixMarket matrix", *banner[1:]]), *body, ""]))
                expected = scipy.sparse.coo_array(scipy.io.mmread(self.folder / "tidy.mtx")).toarray()
                actual = self.result("B[i] = A[i]" if is_vector else "B[i,j] = A[i,j]", "B", A=path)
                np.testing.assert_array_equal(actual, expected[:, 0] if is_vector else expected, strict=True)


class Arrays(unittest.TestCase):
    """The results that `tests/suite/arrays/operations.rs` has left. One that is missing was an error."""

    @unittest.skipUnless("REDPOLL_CASES" in os.environ, "no results of the Rust tests")
    def test_operations(self):
        def put(m, p, values):
            m = m.copy()
            m[:, p] = values
            return m

        def add_at(m, p, value):
            m = m.copy()
            np.add.at(m, (slice(None), p), value)
            return m

        folder = Path(os.environ["REDPOLL_CASES"])
        lines = (folder / "cases.txt").read_text().splitlines()
        self.assertGreater(len(lines), 300)
        for setup, number, expression in (line.split(" ", 2) for line in lines):
            operands = {name: np.load(folder / f"{name}{setup}.npy") for name in "ampv"}
            result = folder / f"result{setup}_{number}.npy"
            with self.subTest(expression=expression, shape=operands["a"].shape), warnings.catch_warnings(action="ignore"):
                try:
                    expected = np.asarray(eval(expression, {"np": np, "put": put, "add_at": add_at, **operands}))
                except (ValueError, IndexError):
                    self.assertFalse(result.exists(), "NumPy refuses it")
                else:
                    np.testing.assert_allclose(np.load(result), expected, rtol=1e-5, atol=1e-6, strict=True)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1], verbosity=2)
