//! The operands of the workloads.

use std::path::PathBuf;

use fastrand::Rng;
use redpoll::{DType, Element, Format, Tensor, View, io};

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

impl From<sprs::CsMatI<f64, u32>> for Csr {
    fn from(matrix: sprs::CsMatI<f64, u32>) -> Csr {
        let (columns, (starts, indices, values)) = (matrix.cols(), matrix.into_raw_storage());
        Csr { columns, starts, indices, values }
    }
}

impl From<faer::sparse::SparseColMat<u32, f64>> for Csr {
    fn from(transpose: faer::sparse::SparseColMat<u32, f64>) -> Csr {
        let (pattern, values) = transpose.into_parts();
        let (columns, _, starts, _, indices) = pattern.into_parts();
        Csr { columns, starts, indices, values }
    }
}

/// Standard normal numbers, as `f32` or `f64`.
pub fn normal<T: Element>(rng: &mut Rng, shape: &[usize]) -> Tensor {
    let draw =
        |_| (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos();
    let values = (0..shape.iter().product()).map(draw);
    match T::DTYPE {
        DType::F32 => Tensor::new(values.map(|own| own as f32).collect(), shape),
        _ => Tensor::new(values.collect(), shape),
    }
    .unwrap()
}

pub fn weights(rng: &mut Rng, len: usize) -> Vec<f64> {
    (0..len).map(|_| 0.5 + rng.f64()).collect()
}

/// A file of the public data, if `REDPOLL_DATA` names the folder that has it, repeated along the diagonal.
pub fn public(name: &str, copies: usize) -> Option<Tensor> {
    let one = io::load(PathBuf::from(std::env::var_os("REDPOLL_DATA")?).join(name)).unwrap();
    let (view, shape) = (one.view(), one.shape());
    let copy = |copy: usize| {
        view.entries().map(move |entry| {
            let at = entry.coordinates().iter().zip(shape).map(|(at, extent)| at + copy * extent);
            (at.collect::<Vec<_>>(), entry.value().to_f64())
        })
    };
    let shape: Vec<_> = shape.iter().map(|extent| extent * copies).collect();
    Some(Tensor::from_entries(&shape, &view.format(), (0..copies).flat_map(copy)).unwrap())
}

/// The pattern of a matrix, with new weights.
pub fn reweighted(matrix: &Tensor) -> Csr {
    let ones = matrix
        .view()
        .entries()
        .map(|entry| (entry.coordinates().to_vec(), 1.0))
        .collect::<Vec<_>>();
    let pattern = Csr::of(&Tensor::from_entries(matrix.shape(), &Format::csr(), ones).unwrap());
    Csr { values: weights(&mut Rng::with_seed(1), pattern.values.len()), ..pattern }
}

/// Ten million entries in a million rows and columns. Both kinds of degree follow a power law with
/// the exponent 2.5, independently.
pub fn power_law(scale: usize) -> Csr {
    let nodes = scale * 1_000_000;
    let mut rng = Rng::with_seed(2);
    let labels = [(); 2].map(|()| {
        let mut labels: Vec<_> = (0..nodes).collect();
        rng.shuffle(&mut labels);
        labels
    });
    let mut node = |side: usize| labels[side][(rng.f64().powi(3) * nodes as f64) as usize];
    let entries = (0..scale * 10_005_000).map(|_| ([node(0), node(1)], 1.0));
    let pattern = Csr::of(&Tensor::from_entries(&[nodes; 2], &Format::csr(), entries).unwrap());
    Csr { values: weights(&mut rng, pattern.values.len()), ..pattern }
}

/// The five-point Laplacian of a grid.
pub fn laplacian(rows: usize, columns: usize) -> Tensor {
    let links = |at: usize| {
        let earlier = [(!at.is_multiple_of(columns)).then(|| at - 1), at.checked_sub(columns)]
            .into_iter()
            .flatten();
        earlier
            .flat_map(move |other| [([at, other], -1.0), ([other, at], -1.0)])
            .chain([([at, at], 4.0)])
    };
    Tensor::from_entries(&[rows * columns; 2], &Format::csr(), (0..rows * columns).flat_map(links))
        .unwrap()
}

const ROAD_WIDTH: usize = 111;
pub const ROAD_VERTICES: usize = 900 * ROAD_WIDTH;

/// A connected graph like a road map, with 2.6 edges a vertex and a diameter near 1,000. Each point of a long grid is
/// joined to one of its two earlier neighbours, and in three cases of ten to both.
pub fn roads(scale: usize) -> Tensor {
    let (mut rng, vertices, mut entries) = (Rng::with_seed(5), scale * ROAD_VERTICES, Vec::new());
    for at in 0..vertices {
        let mut earlier = Vec::from_iter(
            [(at % ROAD_WIDTH > 0).then(|| at - 1), at.checked_sub(ROAD_WIDTH)]
                .into_iter()
                .flatten(),
        );
        rng.shuffle(&mut earlier);
        for other in earlier.into_iter().take(if rng.f64() < 0.3 { 2 } else { 1 }) {
            let length = 0.5 + rng.f64();
            entries.extend([([at, other], length), ([other, at], length)]);
        }
    }
    Tensor::from_entries(&[vertices; 2], &Format::csr(), entries).unwrap()
}
