//! Each operation, beside the NumPy that means the same.
//!
//! If `REDPOLL_CASES` names a folder, the operands and the results go there, for `against_numpy.py`.

use std::fmt::Write;
use std::path::PathBuf;

use fastrand::Rng;
use redpoll::array::{KeepDims, Slice};
use redpoll::trace::Dyn;
use redpoll::{DType, Format};

use super::*;

/// `a` has rank 3, `m` and `v` have its last two axes and its last one, and `p` holds positions in that.
struct Operands {
    a: Array,
    m: Array,
    v: Array,
    p: Array,
}

type Case = (&'static str, fn(&Operands) -> Array);

fn any<T: redpoll::trace::Kind>(array: Array<T>) -> Array {
    array.astype::<Dyn>()
}

#[rustfmt::skip]
const CASES: &[Case] = &[
    ("a + m * v - 2", |o| &o.a + &o.m * &o.v - 2),
    ("2.5 * a[:, :1] / (1 + abs(m))", |o| 2.5 * o.a.slice((.., ..1)) / (1 + o.m.abs())),
    ("np.where(a > v, m, 0)", |o| o.a.greater(&o.v).where_(&o.m, 0)),
    ("(a <= 1) & ~(m != v)", |o| any(o.a.less_equal(1) & !o.m.not_equal(&o.v))),
    ("np.hypot(np.exp(m), np.clip(v, 0, 2))", |o| o.m.exp().hypot(o.v.clip(0, 2))),
    ("np.maximum(a, v).astype(np.int32)", |o| any(o.a.maximum(&o.v).astype::<i32>())),
    ("np.full_like(m, 7) + np.arange(1) + np.ones((1, 1))", |o| o.m.full_like(7) + Array::arange(1) + Array::ones([1, 1])),
    ("np.eye(3) * np.linspace(-1, 2, 3) + np.full((2, 1, 1), 0.5)", |_| Array::eye(3) * Array::linspace(-1.0, 2.0, 3) + Array::<Dyn>::full([2, 1, 1], 0.5)),
    ("a.sum()", |o| o.a.sum(..)),
    ("a.sum((0, -1), keepdims=True)", |o| o.a.sum(KeepDims([0, -1]))),
    ("a.sum(())", |o| o.a.sum([])),
    ("(a > 0).sum(1)", |o| any(o.a.greater(0).sum(1))),
    ("m.prod(0)", |o| o.m.prod(0)),
    ("a.min(1)", |o| o.a.min(1)),
    ("a - a.max(-1, keepdims=True)", |o| &o.a - o.a.max(KeepDims(-1))),
    ("a.mean((0, 1))", |o| o.a.mean([0, 1])),
    ("a.var(2, ddof=1)", |o| o.a.var(2, 1.0)),
    ("m.std()", |o| o.m.std(.., 0.0)),
    ("a.any(0) ^ a.all(0)", |o| any(o.a.any(0) ^ o.a.all(0))),
    ("a.argmin(1)", |o| any(o.a.argmin(1))),
    ("a.argmax()", |o| any(o.a.argmax(..))),
    ("np.logaddexp.reduce(m * 1.0, 1)", |o| (&o.m * 1.0).reduce("logaddexp", 1)),
    ("a.cumsum(1)", |o| o.a.cumulative_sum(1)),
    ("m.cumprod(-1)", |o| o.m.cumulative_prod(-1)),
    ("np.maximum.accumulate(a, 0)", |o| o.a.scan("max", 0)),
    ("a.reshape(-1)", |o| o.a.reshape([-1])),
    ("a.reshape(-1, 2)", |o| o.a.reshape([-1, 2])),
    ("a.reshape(2, 1, -1)", |o| o.a.reshape([2, 1, -1])),
    ("a.reshape(3, 2, 5)", |o| o.a.reshape([3, 2, 5])),
    ("v.reshape(())", |o| o.v.reshape([0isize; 0])),
    ("a.transpose(2, 0, 1)", |o| o.a.permute_dims([2, 0, 1])),
    ("a.mT", |o| o.a.matrix_transpose()),
    ("m[:, None].squeeze(0)", |o| o.m.expand_dims(1).squeeze(0)),
    ("np.broadcast_to(m, (2, 3, 5))", |o| o.m.broadcast_to([2, 3, 5])),
    ("np.flip(a, (0, 2))", |o| o.a.flip([0, 2])),
    ("np.roll(a, 2, 2) - np.roll(a, -7, 1)", |o| o.a.roll(2, 2) - o.a.roll(-7, 1)),
    ("np.pad(m, [(1, 0), (2, 3)], constant_values=9)", |o| o.m.pad(&[[1, 0], [2, 3]], 9)),
    ("np.concat([m, 0.5 * v[None], m], 0)", |o| Array::concat(&[o.m.clone(), 0.5 * o.v.expand_dims(0), o.m.clone()], 0)),
    ("np.concat([v] * 70)", |o| Array::concat(&vec![o.v.clone(); 70], 0)),
    ("np.stack([m, -m], -1)", |o| Array::stack(&[o.m.clone(), -&o.m], -1)),
    ("a[1:, :-1, -2:]", |o| o.a.slice((1.., ..-1, -2..))),
    ("a[-1, ::-1, 1:99:2]", |o| o.a.slice((-1, Slice::new(None, None, -1), Slice::new(1, 99, 2)))),
    ("a[9:, 7:0:-2, -2:-99:-3]", |o| o.a.slice((9.., Slice::new(7, 0, -2), Slice::new(-2, -99, -3)))),
    ("m[1, 0]", |o| o.m.slice((1, 0))),
    ("a[:, :, p]", |o| o.a.take(&o.p, 2)),
    ("m.T[np.stack([p, p])]", |o| o.m.matrix_transpose().take(&Array::stack(&[o.p.clone(), o.p.clone()], 0), 0)),
    ("np.outer(v, v)[p[:, None], p]", |o| (o.v.expand_dims(1) * &o.v).gather(&[&o.p.expand_dims(1), &o.p])),
    ("np.take_along_axis(m, p[None], 1)", |o| o.m.take_along_axis(&o.p.expand_dims(0), 1)),
    ("put(m, p, 2 * m[:, p])", |o| o.m.put(&o.p, 2 * o.m.take(&o.p, 1), 1)),
    ("add_at(m, p, 3)", |o| o.m.scatter("add", &o.p, 3, 1)),
    ("a @ v", |o| o.a.matmul(&o.v)),
    ("v @ a.mT", |o| o.v.matmul(o.a.matrix_transpose())),
    ("a @ m.T[None]", |o| o.a.matmul(o.m.matrix_transpose().expand_dims(0))),
    ("m @ m", |o| o.m.matmul(&o.m)),
    ("np.tensordot(a, m, ([1, 2], [0, 1]))", |o| o.a.tensordot(&o.m, &[1, 2], &[0, 1])),
    ("np.tensordot(v, m, 0)", |o| o.v.tensordot(&o.m, &[], &[])),
    ("np.einsum('bij,kj,j->kb', a, m, v)", |o| Array::einsum("bij, kj, j -> kb", &[&o.a, &o.m, &o.v])),
    ("np.einsum('...j,...j', a, m)", |o| Array::einsum("...j,...j", &[&o.a, &o.m])),
    ("np.einsum('zaB', a)", |o| Array::einsum("zaB", &[&o.a])),
    ("np.einsum('bii->i', a)", |o| Array::einsum("bii->i", &[&o.a])),
];

#[test]
fn operations_agree_on_every_back_end() {
    let (jit, mut rng, mut listing) = (Jit::new().unwrap(), Rng::with_seed(1), String::new());
    let folder = std::env::var_os("REDPOLL_CASES").map(PathBuf::from);
    let save = |name: String, tensor: &Tensor| {
        folder.iter().for_each(|folder| {
            redpoll::io::save(&[(folder.join(format!("{name}.npy")), tensor.view())]).unwrap()
        })
    };
    let (dense, by_columns) = (Format::dense(), Format::csc());
    let setups = [
        ([2, 3, 5], DType::F64, &dense),
        ([2, 3, 5], DType::I32, &by_columns),
        ([3, 4, 4], DType::F32, &Format::csr()),
        ([1, 1, 1], DType::F64, &dense),
        ([2, 0, 3], DType::F64, &dense),
        ([0, 2, 1], DType::I32, &dense),
    ];
    for (setup, (shape, dtype, format)) in setups.into_iter().enumerate() {
        let [a, m, v] = [0, 1, 2].map(|first| small(&mut rng, dtype, &shape[first..]));
        let p = filled(DType::I64, &[4], || rng.i32(-(shape[2] as i32)..shape[2] as i32).into());
        [("a", &a), ("m", &m), ("v", &v), ("p", &p)]
            .into_iter()
            .for_each(|(name, tensor)| save(format!("{name}{setup}"), tensor));
        let a = if dtype == DType::F64 {
            a
        } else {
            a.to_format(&Format::dense().order([2, 0, 1])).unwrap()
        };
        let operands = Operands {
            a: a.into(),
            m: m.to_format(format).unwrap().into(),
            v: v.into(),
            p: p.into(),
        };
        for (number, (numpy, build)) in CASES.iter().enumerate() {
            let result = checked(&jit, &build(&operands), Match::Within(1e-5), &|| {
                format!("{numpy} on {shape:?}")
            });
            result.iter().for_each(|result| save(format!("result{setup}_{number}"), result));
            writeln!(listing, "{setup} {number} {numpy}").unwrap();
        }
    }
    folder.iter().for_each(|folder| std::fs::write(folder.join("cases.txt"), &listing).unwrap());
}
