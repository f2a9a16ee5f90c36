//! The operands of the sparse workloads.

use std::path::PathBuf;

use fastrand::Rng;
use redpoll::{Format, Tensor, View, io};

/// Compressed rows, as the peers take them.
#[derive(Clone, Default, PartialEq)]
pub struct Csr {
    pub columns: usize,
    pub starts: Vec<u32>,
    pub indices: Vec<u32>,
    pub values: Vec<f64>,
}

impl Csr {
    pub fn of(tensor: &Tensor) -> Csr {
        let tensor = tensor.to_format(&Format::csr()).unwrap();
        let view = tensor.view();
        let [starts, indices] = [0, 1].map(|at| view.indices()[at].as_slice().unwrap().to_vec());
        Csr { columns: view.shape()[1], starts, indices, values: view.data().unwrap().to_vec() }
    }

    pub fn rows(&self) -> usize {
        self.starts.len() - 1
    }

    #[inline]
    pub fn row(&self, row: usize) -> (&[u32], &[f64]) {
        let entries = self.starts[row] as usize..self.starts[row + 1] as usize;
        (&self.indices[entries.clone()], &self.values[entries])
    }

    pub fn view(&self, fill: f64) -> View<'_> {
        let arrays = [(&self.starts).into(), (&self.indices).into()];
        View::sparse(&[self.rows(), self.columns], &Format::csr().fill(fill), arrays, &self.values)
            .unwrap()
    }

    pub fn transposed(&self) -> Csr {
        let arrays = [(&self.starts).into(), (&self.indices).into()];
        let view = View::sparse(&[self.columns, self.rows()], &Format::csc(), arrays, &self.values)
            .unwrap();
        Csr::of(&view.to_format(&Format::csr()).unwrap())
    }

    pub fn sprs(&self) -> sprs::CsMatViewI<'_, f64, u32> {
        sprs::CsMatViewI::new(
            (self.rows(), self.columns),
            &self.starts,
            &self.indices,
            &self.values,
        )
    }

    /// The transpose, since `faer` works by columns.
    pub fn faer(&self) -> faer::sparse::SparseColMatRef<'_, u32, f64> {
        let pattern = faer::sparse::SymbolicSparseColMatRef::new_checked(
            self.columns,
            self.rows(),
            &self.starts,
            None,
            &self.indices,
        );
        faer::sparse::SparseColMatRef::new(pattern, &self.values)
    }
}

pub fn weights(rng: &mut Rng, len: usize) -> Vec<f64> {
    (0..len).map(|_| 0.5 + rng.f64()).collect()
}

/// A file of the public data, if `REDPOLL_DATA` names the folder that has it.
pub fn public(name: &str) -> Option<Tensor> {
    let path = PathBuf::from(std::env::var_os("REDPOLL_DATA")?).join(name);
    Some(io::load(path).unwrap())
}

/// The pattern of a public matrix, with new weights.
pub fn reweighted(name: &str) -> Option<Csr> {
    let matrix = public(name)?;
    let ones = matrix
        .view()
        .entries()
        .map(|entry| (entry.coordinates().to_vec(), 1.0))
        .collect::<Vec<_>>();
    let pattern = Csr::of(&Tensor::from_entries(matrix.shape(), &Format::csr(), ones).unwrap());
    Some(Csr { values: weights(&mut Rng::with_seed(1), pattern.values.len()), ..pattern })
}

/// Ten million entries in a million rows and columns. Both kinds of degree follow a power law with
/// the exponent 2.5, independently.
pub fn power_law() -> Csr {
    const NODES: usize = 1_000_000;
    let mut rng = Rng::with_seed(2);
    let labels = [(); 2].map(|()| {
        let mut labels: Vec<_> = (0..NODES).collect();
        rng.shuffle(&mut labels);
        labels
    });
    let mut node = |side: usize| labels[side][(rng.f64().powi(3) * NODES as f64) as usize];
    let entries = (0..10_005_000).map(|_| ([node(0), node(1)], 1.0));
    let pattern = Csr::of(&Tensor::from_entries(&[NODES; 2], &Format::csr(), entries).unwrap());
    Csr { values: weights(&mut rng, pattern.values.len()), ..pattern }
}
