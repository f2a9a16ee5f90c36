//! Random graphs, on every back end against the interpreter.

use fastrand::Rng;
use redpoll::Transform::*;
use redpoll::array::{Extent, KeepDims, Slice};
use redpoll::{DType, Format};

use super::*;

fn extents(array: &Array) -> Option<Vec<usize>> {
    array
        .shape()
        .ok()?
        .iter()
        .map(|extent| if let Extent::Known(extent) = extent { Some(*extent) } else { None })
        .collect()
}

fn leaf(rng: &mut Rng, sizes: [usize; 3]) -> Array {
    let (shape, dtype): (Vec<_>, _) = (
        (0..rng.usize(..4)).map(|_| sizes[rng.usize(..3)]).collect(),
        rng.choice([DType::I32, DType::I64]).unwrap(),
    );
    let dense = filled(dtype, &shape, || if rng.bool() { 0.0 } else { rng.i32(-3..5).into() });
    let format = rng
        .choice([Format::csr(), Format::csc(), Format::dcsr()])
        .filter(|_| shape.len() == 2 && rng.bool());
    format.map_or(dense.clone(), |format| dense.to_format(&format).unwrap()).into()
}

/// The shapes may not suit the operation.
fn operation(rng: &mut Rng, a: &Array, b: &Array) -> Array {
    let (axis, number) = (rng.isize(-2..2), rng.isize(-3..4));
    match rng.u8(..20) {
        0 | 1 => a + b,
        2 | 3 => a * b,
        4 => a.maximum(b) - number as i64,
        5 => a.less(b).where_(a, b * 2),
        6 => a.sum(axis),
        7 => a.max(KeepDims(axis)),
        8 => a.argmin(axis).astype(),
        9 => a.cumulative_sum(axis),
        10 => a.matrix_transpose(),
        11 => a.reshape([-1, number.abs().max(1)]),
        12 => a.slice((
            ..,
            Slice::new(
                rng.bool().then(|| rng.isize(-4..4)),
                rng.bool().then(|| rng.isize(-4..4)),
                number,
            ),
        )),
        13 => a.roll(number, axis).flip(0),
        14 => a.pad(&[[1, 0], [number.unsigned_abs(), 1]], rng.i64(0..2)),
        15 => Array::concat(&[a.clone(), b.clone()], axis),
        16 => a.take(&Array::from(vec![0, -1, 0]), axis),
        17 => a.scatter("add", &Array::from(vec![-1, 0, -1]), b, axis),
        _ => a.matmul(b),
    }
}

pub fn check(jit: &Jit, seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let sizes = [
        rng.usize(..3).max(usize::from(!seed.is_multiple_of(8))),
        rng.usize(2..6),
        rng.usize(2..20),
    ];
    let mut arrays: Vec<_> = (0..4).map(|_| leaf(&mut rng, sizes)).collect();
    for _ in 0..rng.usize(2..24) {
        let (a, b) = (arrays.len() - 1 - rng.usize(..3), rng.usize(..arrays.len()));
        let next = operation(&mut rng, &arrays[a], &arrays[b]);
        arrays.extend(
            extents(&next).filter(|shape| shape.iter().product::<usize>() < 3000).map(|_| next),
        );
    }
    // Only a position in an empty axis can fail, and then the value may not be needed.
    let last = &arrays[arrays.len() - 1];
    let is_filled =
        arrays.iter().all(|array| extents(array).is_some_and(|shape| !shape.contains(&0)));
    if is_filled || jit.compile((), last).unwrap().interpret((), &mut Tensor::default()).is_ok() {
        let expected = checked(jit, last, Match::Exact, &|| format!("seed {seed}")).unwrap();
        for transform in [
            Prune,
            Raise,
            Cancel,
            Regroup,
            Factor,
            Merge,
            Fuse,
            Pack,
            Tile,
            Scalarise,
            Hoist,
            Reindex,
            Unroll,
            Select,
            Join,
            Interchange,
        ] {
            let actual =
                jit.freeze_with(last, &redpoll::Options::new().without(transform)).unwrap();
            assert_matches(&actual.view(), &expected.view(), Match::Exact, &|| {
                format!("seed {seed} without {transform:?}")
            });
        }
    }
}

#[test]
fn graphs_agree_with_the_interpreter() {
    let jit = Jit::new().unwrap();
    seeds(60).for_each(|seed| check(&jit, seed));
}
