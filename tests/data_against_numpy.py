"""Checks the element types, the operators on whole tensors and the archives against NumPy and SciPy.

usage: data_against_numpy.py EXAMPLES

EXAMPLES is the folder of the built examples, with all features.
"""

import io
import itertools
import json
import subprocess
import sys
import tempfile
import unittest
import warnings
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pyarrow as pa
import safetensors.numpy
import scipy.io
import scipy.linalg
import scipy.sparse
import scipy.special

RUN = Path(sys.argv[1]).resolve() / "run"
rng = np.random.default_rng(18)
NAMES = ["bool", "u8", "i8", "u16", "i16", "u32", "i32", "u64", "i64", "f16", "f32", "f64", "c32", "c64"]
TYPES = dict(zip(NAMES, map(np.dtype, ["?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8", "c16"])))
ORDERED = [dtype for dtype in TYPES.values() if dtype.kind != "c"]
FIELDS = [TYPES[name] for name in ["f32", "f64", "c32", "c64"]]
SPECIAL = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan]


def draw(dtype, *shape):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    return (rng.standard_normal(shape) + (1j * rng.standard_normal(shape) if dtype.kind == "c" else 0)).astype(dtype)


def awkward(dtype, *shape):
    """Ties, the ends of the type, and every kind of float."""
    dtype = np.dtype(dtype)
    ends = SPECIAL if dtype.kind == "f" else [np.iinfo(dtype).min, np.iinfo(dtype).max, 0] if dtype.kind in "iu" else []
    return rng.choice(np.concatenate([draw(dtype, 24), np.array(ends, dtype)]), shape)


def adjoint(A):
    return np.conj(np.swapaxes(A, -1, -2))


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.enterContext(np.errstate(all="ignore"))
        self.enterContext(warnings.catch_warnings(action="ignore"))

    def launch(self, text, *flags, **values):
        np.savez(self.folder / "in.npz", **{name: value for name, value in values.items() if not isinstance(value, str)})
        arguments = [f"{name}={value if isinstance(value, str) else 'in.npz'}" for name, value in values.items()]
        return subprocess.run([RUN, text, *arguments, *flags], cwd=self.folder, capture_output=True, text=True, check=False)

    def results(self, terms, *flags, prelude="", **values):
        text = prelude + "".join(f"\nr{at} = {term}" for at, term in enumerate(terms))
        outputs = [flag for at in range(len(terms)) for flag in ["--out", f"r{at}=out.npz"]]
        done = self.launch(text, *outputs, *flags, **values)
        self.assertEqual(done.returncode, 0, done.stderr)
        with np.load(self.folder / "out.npz") as saved:
            return [saved[f"r{at}"] for at in range(len(terms))]

    def agree(self, expected, *flags, units=0, floor=1, **values):
        """Each term has NumPy's type and shape, and is within so many units of its rounding, or of that of `floor`."""
        for (term, wanted), actual in zip(expected.items(), self.results(expected, *flags, **values)):
            wanted = np.asarray(wanted)
            with self.subTest(term=term, flags=flags, inputs=[f"{value.dtype}{value.shape}" for value in values.values() if hasattr(value, "dtype")]):
                if units and wanted.dtype.kind in "fc":
                    tolerance = units * float(np.finfo(wanted.dtype).eps)
                    np.testing.assert_allclose(actual, wanted, rtol=tolerance, atol=tolerance * floor + float(np.finfo(wanted.dtype).tiny), strict=True)
                else:
                    np.testing.assert_array_equal(actual, wanted, strict=True)

    def refused(self, text, cause, *flags, **values):
        done = self.launch(text, *flags, **values)
        self.assertEqual(done.returncode, 1, done.stdout + done.stderr)
        self.assertIn(cause, done.stderr)


class Types(Case):
    def test_promotion_and_arithmetic(self):
        values = {f"x_{name}": draw(dtype, 37) for name, dtype in TYPES.items()}
        for a, x in values.items():
            expected = {f"{a} + {b}": x + y for b, y in values.items()} | {f"{a} * {b}": x * y for b, y in values.items()}
            expected |= {f"{a} == {b}": x == y for b, y in values.items()}
            expected |= {f"{a} < {b}": x < y for b, y in values.items() if "c" not in x.dtype.kind + y.dtype.kind}
            expected |= {f"{a} * 2": x * 2, f"{a} * 2.5": x * 2.5, f"{a} + 1j": x + 1j}
            self.agree(expected, units=4, floor=0, **values)

    def test_casts(self):
        for (name, dtype), flags in itertools.product(TYPES.items(), [(), ("--portable",)]):
            x = draw(dtype, 70) if dtype.kind in "biu" else (40 * draw(dtype, 70)).clip(0, 120).astype(dtype)
            self.agree({f"x as {to}": x.astype(kind) for to, kind in TYPES.items() if dtype.kind != "c" or kind.kind in "bc"} | {f"x as {name}": x}, *flags, x=x)

    def test_every_half_float(self):
        bits = np.arange(1 << 16, dtype=np.uint16)
        x, z = bits.view(np.float16), rng.permutation(bits).view(np.float16)
        wide = rng.integers(0, 1 << 32, 1 << 17, np.uint32).view(np.float32)
        near = np.nextafter((x[:-1].astype(float) + x[1:]) / 2, rng.choice([-np.inf, np.inf], len(x) - 1))
        for flags in [(), ("--portable",)]:
            exact = {"x + z": x + z, "x * z": x * z, "x / z": x / z, "sqrt(x)": np.sqrt(x), "x as f64": x.astype(float), "x < z": x < z, "round(x)": np.rint(x)}
            exact |= {"wide as f16": wide.astype(np.float16), "near as f16": near.astype(np.float16), "max(x, z)": np.maximum(x, z), "floor_divide(x, z)": x // z}
            exact |= {"wide as bf16 as f32": wide.astype(ml_dtypes.bfloat16).astype(np.float32)}
            exact |= {"(x as bf16 * z as bf16) as f32": (x.astype(ml_dtypes.bfloat16) * z.astype(ml_dtypes.bfloat16)).astype(np.float32)}
            self.agree(exact, *flags, x=x, z=z, wide=wide, near=near)
            maths = {f"{name}(x)": getattr(np, name)(x) for name in ["exp", "log", "sin", "tanh", "arctan", "expm1"]}
            self.agree(maths | {"sigmoid(x)": scipy.special.expit(x.astype(float)).astype(np.float16)}, *flags, units=1, floor=0, x=x)

    def test_narrow_integers(self):
        for name, flags in itertools.product(["i8", "i16", "u16"], [(), ("--portable",)]):
            x, z = awkward(TYPES[name], 131), draw(TYPES[name], 131) | 1
            expected = {"x - z": x - z, "-x": -x, "abs(x)": abs(x), "!x": ~x, "x ^ z": x ^ z, "x >> 3": x >> 3, "x << 5": x << 5, "min(x, z)": np.minimum(x, z)}
            expected |= {"floor_divide(x, z)": x // z, "remainder(x, z)": x % z, "floor_divide(x, 7)": x // 7, "x ** 3": x**3, "sign(x)": np.sign(x)}
            self.agree(expected, *flags, x=x, z=z)

    def test_reductions(self):
        for dtype, shape in itertools.product(TYPES.values(), [(0, 3), (5, 1003)]):
            A = np.asfortranarray(draw(dtype, *shape)) if shape[0] else draw(dtype, *shape)
            wide = A.astype(np.float32) if dtype == np.float16 else A
            expected = {"{ let s += A[i,j]; s }": wide.sum(), "{ let s[i] += A[i,j]; s }": wide.sum(1), "{ let s[j] += A[i,j]; s }": wide.sum(0)}
            expected |= {"{ let c[i,j] += A[i,j] scan j; c }": wide.cumsum(1)}
            if dtype.kind != "c":
                expected |= {"{ let m[i] max= A[i,j]; m }": A.max(1), "{ let (_[i], at[i]) argmin= (A[i,j], j); at }": A.argmin(1)}
            self.agree(expected, units=16, floor=60, A=A)
        x = np.full(3_000_000, 0.1, np.float16)
        self.agree({"{ let s += x[i]; s }": np.float32(x.astype(float).sum()), "{ let s += z[i]; s }": np.complex64(x.astype(float).sum() * (1 + 1j))}, units=16, x=x, z=(x * (1 + 1j)).astype(np.complex64))

    def test_complex_maths(self):
        for dtype in FIELDS[2:]:
            info = np.finfo(dtype)
            sizes = np.exp2(np.concatenate([rng.uniform(-4, 4, (2, 2000)), rng.uniform(info.minexp, info.maxexp - 1, (2, 2000))], axis=1))
            parts = np.concatenate([sizes * rng.choice([-1, 1], sizes.shape), np.array(list(itertools.product([0.0, -0.0, 0.5, -0.5, 2, -2], repeat=2))).T], axis=1)
            z = np.empty(parts.shape[1], dtype)
            z.real, z.imag = parts
            w, exact = rng.permutation(z), z.astype(np.clongdouble)
            names = ["sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh", "tanh", "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh", "sign", "conj", "abs", "angle", "real", "imag"]
            expected = {f"{name}(z)": getattr(np, name)(exact).astype(getattr(np, name)(z).dtype) for name in names} | {"z / w": (exact / w).astype(dtype)}
            for (term, wanted), actual in zip(expected.items(), self.results(expected, z=z, w=w)):
                with self.subTest(term=term, dtype=dtype):
                    finite = np.isfinite(wanted)
                    self.assertEqual(actual.dtype, wanted.dtype)
                    np.testing.assert_array_equal(np.isfinite(actual), finite)
                    np.testing.assert_allclose(actual[finite], wanted[finite], rtol=8 * info.eps, atol=4 * info.tiny)
            z, w = draw(dtype, 99), draw(dtype, 99)
            expected = {"z ** w": z**w, "z ** 2": z**2, "z ** -3": z**-3, "z ** 0.5": z**0.5, "expm1(z)": np.expm1(z), "log1p(z)": np.log1p(z), "exp2(z)": np.exp2(z), "round(3 * z)": np.round(3 * z)}
            self.agree(expected | {"ln(z)": np.log(z), "complex(imag(z), 2)": z.imag + 2j}, units=32, z=z, w=w)

    def test_complex_numbers_that_are_not_finite(self):
        z = np.array([complex(*parts) for parts in itertools.product([*SPECIAL[:5], 1.5, -2], repeat=2)])
        self.agree({f"{name}(z)": getattr(np, name)(z) for name in ["abs", "angle", "isnan", "isinf", "isfinite", "conj"]}, units=4, z=z)
        for name in ["sqrt", "log", "exp"]:
            wanted = getattr(np, name)(z)
            self.agree({f"real({name}(z))": wanted.real, f"abs(imag({name}(z)))": abs(wanted.imag)}, units=4, z=z)

    def test_special_functions(self):
        for dtype in ["f2", "f4", "f8"]:
            x = np.concatenate([rng.uniform(-9, 30, 500), [0, -0.0, 1, 2, np.inf, np.nan]]).astype(dtype)
            p = np.concatenate([rng.uniform(-1, 1, 500), 1 - np.exp2(-rng.uniform(1, 53, 200)), np.exp2(-rng.uniform(1, 300, 200)), [0, 1, -1, 2, np.nan]]).astype(dtype)
            wide = {"gamma(x)": scipy.special.gamma(x.astype(float)), "erfinv(p)": scipy.special.erfinv(p.astype(float)), "ln(x)": np.log(x.astype(float))}
            self.agree({term: value.astype(dtype) for term, value in wide.items()} | {"pi * x": np.pi * x}, units=16, floor=0, x=x, p=p)
            self.agree({"digamma(x)": scipy.special.digamma(x.astype(float)).astype(dtype)}, units=64, x=x)

    def test_mistakes(self):
        z = draw("c16", 4)
        for text in ["z < 1", "m max= z[i]", "sort(z)", "top_k(z, 1)", "unique(z)", "quantile(z, 0.5)", "searchsorted(z, 1)"]:
            self.refused(text, "complex numbers have no order", z=z)
        for text in ["z as f64", "let x: f64[_] = z; x"]:
            self.refused(text, "`real`", z=z)
        self.refused("compress(m, z)", "of `compress`", m=draw("?", 3), z=z)
        self.refused("sort(real(z), 1)", "axis 1, but the tensor has rank 1", z=z)
        self.refused("top_k(real(z), 5)", "5 elements of 4", z=z)
        self.refused("quantile(real(z), 1.5)", "between 0 and 1", z=z)
        self.refused("fft(z, 0)", "at least one point", z=z)
        self.refused("inv(A)", "singular", A=np.ones((3, 3)))
        self.refused("svd(A)", "[0, 0] of the matrix is not finite", A=np.full((2, 2), np.nan))


class Library(Case):
    def test_ordering(self):
        for dtype, shape in itertools.product(ORDERED, [(0,), (1,), (300,), (3, 0, 2), (4, 9, 5)]):
            x, expected = np.asfortranarray(awkward(dtype, *shape)), {}
            for axis in range(x.ndim):
                expected |= {f"sort(x, {axis})": np.sort(x, axis), f"argsort(x, {axis - x.ndim})": np.argsort(x, axis, stable=True)}
                k = (x.shape[axis] + 2) // 3
                at = np.take(x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=True), axis), range(k), axis)
                expected |= {f"top_k(x, {k}, {axis}).0": np.take_along_axis(x, at, axis), f"top_k(x, {k}, {axis}).1": at}
            values, inverse, counts = np.unique(x, return_inverse=True, return_counts=True)
            expected |= {"sort(x)": np.sort(x), "unique(x)": values, "unique_inverse(x).1": inverse, "unique_counts(x).1": counts}
            v = awkward(dtype, 2, 40)
            expected |= {f"searchsorted{suffix}(sort(ravel(x)), v)": np.searchsorted(np.sort(x, None), v, side) for suffix, side in [("", "left"), ("_right", "right")]}
            self.agree(expected, x=x, v=v)
        x = rng.integers(0, 2, (9, 12, 2))
        self.agree({f"unique(x, {axis})": np.unique(x, axis=axis) for axis in range(3)} | {"searchsorted([1, 2, 3], 2.5)": np.int64(2)}, x=x)

    def test_quantiles(self):
        for dtype in ["i2", "u4", "f4", "f8"]:
            x, q = rng.integers(0, 50, (4, 11, 6)).astype(dtype), np.linspace(0, 1, 9)
            if x.dtype.kind == "f":
                x[1, 2, 3] = np.nan
            kind = x.dtype if x.dtype.kind == "f" else float
            expected = {"quantile(x, 0.3)": np.quantile(x, 0.3), "median(x)": np.median(x)}
            for axis in range(3):
                expected |= {f"quantile(x, q, {axis})": np.quantile(x, q, axis), f"quantile(x, [0.9, 0.25], {axis})": np.quantile(x, [0.9, 0.25], axis), f"median(x, {axis})": np.median(x, axis)}
            self.agree({term: np.asarray(value, kind) for term, value in expected.items()}, units=64, x=x, q=q)
        x = np.array([[1, 2, np.inf], [-np.inf, -np.inf, 5], [np.inf, np.inf, np.inf]])
        self.agree({"median(x, 1)": np.median(x, 1), "median(x, 0)": np.median(x, 0)}, x=x)

    def test_selection(self):
        for dtype, shape in itertools.product(TYPES.values(), [(0,), (200,), (3, 70, 2)]):
            x = np.asfortranarray(np.where(draw("?", *shape), awkward(dtype, *shape), np.zeros((), dtype)))
            m, masks = draw("?", *shape), {f"m{axis}": draw("?", extent) for axis, extent in enumerate(shape)}
            expected = {"compress(m, x)": x[m], "compress(ravel(m), x)": np.compress(m.ravel(), x), "compress(m & !m, x)": x[m & ~m], "compress(m | !m, x)": x.ravel()}
            for axis, (name, mask) in enumerate(masks.items()):
                expected |= {f"compress({name}, x, {axis})": np.compress(mask, x, axis), f"nonzero(x).{axis}": np.nonzero(x)[axis]}
            self.agree(expected, x=x, m=m, **masks)
        A = scipy.sparse.random_array((30, 20), density=0.2, rng=rng).toarray()
        for layout in ["csr", "csc", "coo"]:
            self.agree({"nonzero(A).0": A.nonzero()[0], "nonzero(A).1": A.nonzero()[1], "nonzero(A - 1).1": (A - 1).nonzero()[1], "sort(A)": np.sort(A)}, "--format", f"A={layout}", A=A)

    def test_transforms(self):
        for dtype, shape in itertools.product([*FIELDS, np.dtype("i2"), np.dtype("f2")], [(1,), (97,), (0, 4), (6, 5, 16)]):
            x, expected = np.asfortranarray(draw(dtype, *shape) // 1000 if dtype.kind == "i" else draw(dtype, *shape)), {}
            for name in ["fft", "ifft", "irfft"] + ["rfft"] * (dtype.kind != "c"):
                transform = getattr(scipy.fft, name)
                expected |= {f"{name}(x, {n}, {axis})": transform(x, n, axis) for axis in range(x.ndim) for n in [3, 20]}
                expected |= {f"{name}(x)": transform(x)} if shape != (1,) or name != "irfft" else {}
            self.agree(expected, units=32, floor=10 * max(abs(x).max(initial=0), 1), x=x)
        x = np.array([1, np.nan, 2, 3])
        self.agree({"isnan(fft(x))": np.isnan(np.fft.fft(x))}, x=x)

    def test_rearranging_and_products(self):
        for dtype in TYPES.values():
            values = {name: draw(dtype, *shape) for name, shape in {"u": [4], "A": [3, 4], "B": [4, 5], "S": [2, 3, 4], "T": [2, 4, 2], "E": [4, 0]}.items()}
            values = {name: value % 4 if dtype.kind in "iu" else value for name, value in values.items()}
            expected = {f"matmul({a}, {b})": values[a] @ values[b] for a, b in ["uu", "Au", "uB", "AB", "SB", "Su", "AT", "ST", "AE"]}
            S = values["S"]
            expected |= {"transpose(S)": S.T, "transpose(S, (1, -1, 0))": S.transpose(1, 2, 0), "moveaxis(S, 0, -1)": np.moveaxis(S, 0, -1), "ravel(S)": S.ravel(), "take(S, [2, 0], 1)": S[:, [2, 0]]}
            self.agree(expected | {"eye(3)": np.eye(3), "eye(0, 2)": np.eye(0, 2)}, units=8, **values)
        for dtype in [*FIELDS[2:], np.dtype("f2")]:
            A, B = draw(dtype, 150, 130), draw(dtype, 130, 141)
            self.agree({"matmul(A, B)": A @ B, "matmul(conj(transpose(A)), A)": adjoint(A) @ A}, units=8, floor=20 if dtype.kind == "c" else 1, A=A, B=B)

    def test_decompositions(self):
        for dtype, shape in itertools.product(FIELDS, [(1, 1), (6, 6), (2, 7, 4), (3, 5), (0, 3), (0, 2, 2), (70, 60)]):
            A = np.asfortranarray(draw(dtype, *shape))
            terms = ["qr(A).0", "qr(A).1", "svd(A).0", "svd(A).1", "svd(A).2", "svd(A, false).0", "svd(A, false).2"]
            ours = self.results(terms, A=A)
            with self.subTest(dtype=dtype, shape=shape):
                theirs = [*np.linalg.qr(A), *np.linalg.svd(A), *np.linalg.svd(A, False)[::2]]
                self.assertEqual([(part.dtype, part.shape) for part in ours], [(part.dtype, part.shape) for part in theirs])
                Q, R, U, s, Vh, thin_U, thin_Vh = ours
                pairs = [(Q @ R, A), (abs(R), abs(theirs[1])), (s, theirs[3]), (thin_U * s[..., None, :] @ thin_Vh, A), (U[..., : s.shape[-1]] * s[..., None, :] @ Vh[..., : s.shape[-1], :], A)]
                for actual, wanted in pairs + [(adjoint(M) @ M, np.eye(M.shape[-1]) + 0 * (adjoint(M) @ M)) for M in [Q, U, adjoint(Vh)]]:
                    np.testing.assert_allclose(actual, wanted, atol=300 * np.finfo(dtype).eps)
            if shape[-1] == shape[-2]:
                w, V = np.linalg.eigh(A)
                self.agree({"inv(A)": np.linalg.inv(A), "eigh(A).0": w, "abs(eigh(A).1)": abs(V)}, units=2000, A=A)
        A = np.outer([1.0, 2, 0, 3], [0.0, 1, 1])
        self.agree({"{ let (Q, R) = qr(A); matmul(Q, R) }": A, "svd(A).1": np.linalg.svd(A)[1], "inv([[2, 0], [1, 1]])": np.linalg.inv([[2, 0], [1, 1]])}, units=64, A=A)

    def test_complex_solvers(self):
        for dtype, layout in itertools.product(FIELDS[2:], ["dense", "csr", "csc"]):
            A, b = (draw(dtype, 40, 40) * (rng.random((40, 40)) < 0.1) + 5 * np.eye(40)).astype(dtype), draw(dtype, 40, 2)
            H = A @ adjoint(A)
            H = (H + adjoint(H)) / 2
            expected = {"solve(A, b)": np.linalg.solve(A, b), "solve(H, b)": np.linalg.solve(H, b), "cholesky(H)": np.linalg.cholesky(H), "solve_lower(A, b)": scipy.linalg.solve_triangular(A, b, lower=True)}
            expected |= {f"slogdet({name}).{at}": np.linalg.slogdet(M)[at] for name, M in [("A", A), ("H", H)] for at in range(2)}
            self.agree(expected, "--format", f"A={layout}", "--format", f"H={layout}", units=200, A=A, H=H, b=b)


class Files(Case):
    def test_npy_in_both_byte_orders(self):
        for dtype in TYPES.values():
            x = draw(dtype, 3, 5)
            np.save(self.folder / "big.npy", np.asfortranarray(x.astype(dtype.newbyteorder(">"))))
            self.agree({"x": x}, x="big.npy")

    def test_npz(self):
        a, b = draw("c8", 3, 2), draw("i2", 0)
        np.savez_compressed(self.folder / "both.npz", a=a, **{"größe/b.c": b}, note=np.array("text"))
        self.agree({"a": a, "b": b}, a="both.npz", b="both.npz:größe/b.c")
        self.refused("c", "there is no tensor `c`", c="both.npz")
        self.refused("note", "`note`: the element type", note="both.npz")
        whole = (self.folder / "both.npz").read_bytes()
        (self.folder / "cut.npz").write_bytes(whole[: len(whole) // 2])
        self.refused("a", "cut off", a="cut.npz")
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, {"descr": "<f8", "fortran_order": False, "shape": (1 << 40,)})
        with zipfile.ZipFile(self.folder / "lying.npz", "w") as archive:
            archive.writestr("a.npy", header.getvalue() + bytes(16))
        self.refused("a", f"cut off after 2 of its {1 << 40} elements", a="lying.npz")
        np.savez(self.folder / "flipped.npz", a=np.full(50, 7.0))
        (self.folder / "flipped.npz").write_bytes((self.folder / "flipped.npz").read_bytes().replace(b"\x1c\x40", b"\x1d\x40", 1))
        self.refused("a", "checksum", a="flipped.npz")

    def test_scipy_npz(self):
        for dtype, layout in itertools.product(["f4", "c16", "i2"], ["csr", "csc", "coo"]):
            for A in [draw(dtype, 7, 9) * draw("?", 7, 9), np.zeros((2, 3), dtype)]:
                scipy.sparse.save_npz(self.folder / "A.npz", scipy.sparse.coo_array(A).asformat(layout))
                self.agree({"A": A}, A="A.npz")
        scipy.sparse.save_npz(self.folder / "A.npz", scipy.sparse.eye_array(3))
        self.refused("A", "`dia` is not supported", A="A.npz")

    def test_safetensors(self):
        values = {f"x_{name}": draw(dtype, 2, 3) for name, dtype in TYPES.items() if name != "c64"} | {"empty": draw("f4", 0, 2), "scalar": np.array(2.5)}
        brain = draw("f4", 5).astype(ml_dtypes.bfloat16)
        safetensors.numpy.save_file(values | {"layer.0.weight": brain}, self.folder / "in.safetensors", metadata={"format": "np"})
        files = dict.fromkeys(values, "in.safetensors") | {"w": "in.safetensors:layer.0.weight"}
        self.agree(values | {"(w * w) as f32": (brain * brain).astype("f4")}, **files)
        done = self.launch("a = x_c32; b = x_f16 as bf16", "--out", "a=out.safetensors", "--out", "b=out.safetensors", **files)
        self.assertEqual(done.returncode, 0, done.stderr)
        saved = safetensors.numpy.load_file(self.folder / "out.safetensors")
        np.testing.assert_array_equal(saved["a"], values["x_c32"], strict=True)
        np.testing.assert_array_equal(saved["b"], values["x_f16"].astype(ml_dtypes.bfloat16), strict=True)
        (self.folder / "cut.safetensors").write_bytes((self.folder / "in.safetensors").read_bytes()[:-9])
        self.refused("x", "cut off", x="cut.safetensors")
        header = json.dumps({"x": {"dtype": "F32", "shape": [1 << 40], "data_offsets": [0, 1 << 42]}}).encode()
        (self.folder / "lying.safetensors").write_bytes(len(header).to_bytes(8, "little") + header)
        self.refused("x", "cut off", x="lying.safetensors")

    def test_complex_matrix_market(self):
        A = draw("c16", 5, 5) * draw("?", 5, 5)
        for (symmetry, M), form in itertools.product({"general": A, "symmetric": A + A.T, "hermitian": A + adjoint(A), "skew-symmetric": A - A.T}.items(), [np.array, scipy.sparse.coo_array]):
            scipy.io.mmwrite(self.folder / "A.mtx", form(M), symmetry=symmetry)
            self.agree({"A": M}, A="A.mtx")
        self.assertEqual(self.launch("B = conj(A)", "--out", "B=B.mtx", A=A).returncode, 0)
        np.testing.assert_array_equal(scipy.io.mmread(self.folder / "B.mtx").toarray(), A.conj())

    def test_arrow(self):
        values, null = {f"x_{name}": draw(dtype, 21) for name, dtype in TYPES.items() if dtype.kind != "c"}, draw("?", 21)
        table = pa.table(values | {"gappy": pa.array(values["x_i16"], mask=null), "day": np.arange(21).astype("M8[D]"), "name": ["a"] * 21})
        with pa.ipc.new_file(self.folder / "t.arrow", table.schema) as writer:
            writer.write_table(table, max_chunksize=8)
        expected = values | {"v": np.where(null, 0, values["x_i16"]), "ok": ~null, "day": np.arange(21, dtype="i4")}
        self.agree(expected, **dict.fromkeys([*values, "day"], "t.arrow"), v="t.arrow:gappy.values", ok="t.arrow:gappy.valid")
        self.refused("gappy", "nulls", gappy="t.arrow")
        self.refused("name", "Utf8 is not supported", name="t.arrow")
        (self.folder / "cut.arrow").write_bytes((self.folder / "t.arrow").read_bytes()[:-40])
        self.refused("day", "cut off", day="cut.arrow")


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1] + sys.argv[2:])
