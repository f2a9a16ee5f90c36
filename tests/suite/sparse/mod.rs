//! Sparse tensors: their storage, their meaning in kernels, and what those cost.

mod algorithms;
mod contractions;
mod cost;
mod equations;
pub mod generated;
mod jacobians;
mod loops;
mod meaning;
mod solvers;
mod storage;

use fastrand::Rng;
use redpoll::{DType, Format, IndexWidth, Level, Tensor};

use crate::support::*;

pub const LEVELS: [Level; 9] = [
    Level::Dense,
    Level::Compressed,
    Level::Coordinate,
    Level::Hash,
    Level::Bitmap,
    Level::RunLength,
    Level::Banded,
    Level::Blocked(2),
    Level::Blocked(3),
];

/// Any levels in any order. The common formats come often, since they take the special loops.
pub fn any_format(rng: &mut Rng, rank: usize) -> Format {
    let style = rng.u8(..9);
    let level = |depth| match style {
        0 | 1 if depth == 0 && rank > 1 => Level::Dense,
        0..=2 => Level::Compressed,
        3 => Level::Coordinate,
        4 if depth + 1 == rank => Level::Banded,
        5 if rng.u8(..3) > 0 => Level::Dense,
        6 if depth + 1 == rank => Level::RunLength,
        _ => *rng.choice(&LEVELS).unwrap(),
    };
    let (levels, mut axes): (Vec<_>, Vec<_>) =
        ((0..rank).map(level).collect(), (0..rank).collect());
    if rng.u8(..3) == 0 {
        rng.shuffle(&mut axes);
    }
    let format = Format::levels(levels).order(axes);
    if rng.u8(..4) == 0 { format.index_width(IndexWidth::Bits64) } else { format }
}

/// All coordinates of a shape, the last axis fastest.
pub fn coordinates(shape: &[usize]) -> Vec<Vec<usize>> {
    let longer = |all: Vec<Vec<usize>>, &extent| {
        all.iter().flat_map(|at| (0..extent).map(move |last| [&at[..], &[last]].concat())).collect()
    };
    shape.iter().fold(vec![Vec::new()], longer)
}

/// Entries in clusters, with empty fibres, runs of one value, and some that equal the fill.
pub fn scattered(
    rng: &mut Rng,
    dtype: DType,
    shape: &[usize],
    format: &Format,
    values: &[f64],
) -> Tensor {
    let (density, mut state) = (*rng.choice(&[0.03, 0.15, 0.3, 0.5, 0.95]).unwrap(), None);
    let mut entries = Vec::new();
    for at in coordinates(shape) {
        if rng.u8(..3) > 0 {
            state = (rng.f64() < density).then(|| *rng.choice(values).unwrap());
        }
        entries.extend(state.map(|value| (at, value)));
    }
    rng.shuffle(&mut entries);
    typed!(dtype, T => Tensor::from_entries(shape, format, entries.iter().map(|(at, value)| (at, T::from_f64(*value)))).unwrap())
}

pub fn format(text: &str) -> Format {
    text.parse().unwrap()
}

/// A tensor of `f64` from its entries.
pub fn listed<const RANK: usize>(
    shape: [usize; RANK],
    stored_as: &str,
    entries: &[([usize; RANK], f64)],
) -> Tensor {
    Tensor::from_entries(&shape, &format(stored_as), entries.iter().copied()).unwrap()
}

pub fn entries(tensor: &Tensor) -> Vec<(Vec<usize>, f64)> {
    tensor
        .view()
        .entries()
        .map(|entry| (entry.coordinates().into(), entry.value().to_f64()))
        .collect()
}
