//! Kernels across ranks. `tests/ranks.sh` runs these under MPI.

mod calls;
mod errors;
mod generated;
mod messages;
mod methods;

use redpoll::{Format, Jit, Kernel, Options, Ranks, Tensor};

/// A kernel whose arguments of these names are sharded along axis 0.
fn by_rows(jit: &Jit, ranks: &Ranks, text: &str, names: &[&str]) -> Kernel {
    let options = names.iter().fold(Options::new().ranks(ranks), |all, name| all.shard(name, 0));
    jit.kernel_with(text, &options).unwrap()
}

/// This rank's even share of a vector.
fn share(ranks: &Ranks, extent: usize, element: impl Fn(usize) -> f64) -> Vec<f64> {
    ranks.share(extent).map(element).collect()
}

/// Some rows of a square matrix, which has the value 1 in each of the columns that a row is given.
fn rows_of(
    rows: std::ops::Range<usize>,
    extent: usize,
    columns: impl Fn(usize) -> Vec<usize>,
) -> Tensor {
    let entries = rows
        .clone()
        .enumerate()
        .flat_map(|(at, row)| columns(row).into_iter().map(move |column| ([at, column], 1.0)));
    Tensor::from_entries(&[rows.len(), extent], &Format::csr(), entries).unwrap()
}
