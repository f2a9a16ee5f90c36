//! Triangles on the periodic unit square, with ten nodes each, and the matrices of one triangle.

use std::ops::Range;

use redpoll::{Jit, Ranks, Result, Tensor};

pub const NODES: usize = 10;
/// Three faces of four nodes.
pub const FACE_NODES: usize = 12;

/// Where the Gauss-Lobatto points divide an edge.
const STOPS: [f64; 4] = [0.0, 0.276_393_202_250_021, 0.723_606_797_749_979, 1.0];
const CORNERS: [[f64; 2]; 3] = [[0.0, 0.0], [1.0, 0.0], [0.0, 1.0]];

/// The nodes go round the triangle, three to an edge. The last is its centre.
fn node(number: usize) -> [f64; 2] {
    if number == NODES - 1 {
        return [1.0 / 3.0; 2];
    }
    let (from, to) = (CORNERS[number / 3], CORNERS[(number / 3 + 1) % 3]);
    [0, 1].map(|axis| from[axis] + STOPS[number % 3] * (to[axis] - from[axis]))
}

/// The node at each place on the faces.
pub fn face_node(place: usize) -> u32 {
    ((3 * (place / 4) + place % 4) % 9) as u32
}

/// The derivatives along both axes, and the matrix that lifts face values into the triangle. They
/// follow from the monomials `r^a s^b`, whose integrals are known.
const MATRICES: &str = "
    fn factorial(n) { let p *= k as f64 for k in 1..=n; p }
    fn mass(values, integrals) {
        let one[i,j] = (i == j) as f64 for i in 0..len(values), j in 0..len(values)
        let basis = solve(values, one)
        let M[i,j] += basis[m,i] * integrals[m,k] * basis[k,j];
        (M, basis)
    }
    let a = [0, 1, 0, 2, 1, 0, 3, 2, 1, 0]
    let b = [0, 0, 1, 0, 1, 2, 0, 1, 2, 3]
    V[n,m] = pow(at[n,0], a[m]) * pow(at[n,1], b[m])
    G[m,k] = factorial(a[m] + a[k]) * factorial(b[m] + b[k]) / factorial(a[m] + a[k] + b[m] + b[k] + 2)
    let (M, basis) = mass(V, G)
    Dr[n,j] += a[m] * pow(at[n,0], max(a[m] - 1, 0)) * pow(at[n,1], b[m]) * basis[m,j]
    Ds[n,j] += b[m] * pow(at[n,0], a[m]) * pow(at[n,1], max(b[m] - 1, 0)) * basis[m,j]
    W[n,m] = pow(stops[n], m) for m in 0..4
    H[m,k] = 1.0 / (m + k + 1) for m in 0..4, k in 0..4
    let edge = mass(W, H).0
    E = [0.0; 10, 12]
    E[faces[4 * f + j], 4 * f + k] += edge[j,k] for f in 0..3;
    (Dr, Ds, solve(M, E))";

/// Some of the triangles. Each table has one column for each.
pub struct Mesh {
    cells: [usize; 2],
    /// Whether it has all of them.
    pub is_whole: bool,
    /// The coordinates of the nodes.
    pub points: [Tensor; 2],
    /// `dr/dx`, `dr/dy`, `ds/dx` and `ds/dy`, which are vectors.
    pub metric: [Tensor; 4],
    /// At each place on the faces: the outward normal, and the face's length over twice the area.
    pub normal: [Tensor; 2],
    pub scale: Tensor,
    /// The node and the triangle on the other side of each place.
    pub opposite: [Tensor; 2],
    pub derivatives: [Tensor; 2],
    pub lift: Tensor,
}

impl Mesh {
    /// Each cell of a grid is cut into a lower triangle and an upper one, which is the lower turned half round.
    pub fn new(jit: &Jit, cells @ [columns, rows]: [usize; 2], ranks: &Ranks) -> Result<Mesh> {
        let (own, size) = (&ranks.share(2 * columns * rows), cells.map(|cells| 1.0 / cells as f64));
        let (cell, turn) = (
            |triangle: usize| [triangle / 2 % columns, triangle / 2 / columns],
            |triangle: usize| if triangle.is_multiple_of(2) { 1.0 } else { -1.0 },
        );
        fn table<T: redpoll::Element>(
            height: usize,
            columns: &Range<usize>,
            entry: impl Fn(usize, usize) -> T,
        ) -> Result<Tensor> {
            let count = columns.len();
            let entries =
                (0..height * count).map(|at| entry(at / count, columns.start + at % count));
            Tensor::new(entries.collect(), &[height, count])
        }
        let point = |axis: usize| {
            table(NODES, own, |number, triangle| {
                size[axis]
                    * ((cell(triangle)[axis] + triangle % 2) as f64
                        + turn(triangle) * node(number)[axis])
            })
        };
        let metric = |slope: f64| {
            Tensor::new(own.clone().map(|triangle| turn(triangle) * slope).collect(), &[own.len()])
        };
        let outward = [[0.0, -size[0]], [size[1], size[0]], [-size[1], 0.0]];
        let length = |place: usize| f64::hypot(outward[place / 4][0], outward[place / 4][1]);
        let normal = |axis: usize| {
            table(FACE_NODES, own, |place, triangle| {
                turn(triangle) * outward[place / 4][axis] / length(place)
            })
        };
        let neighbour = |place: usize, triangle: usize| {
            let ([column, row], back) = (cell(triangle), triangle.is_multiple_of(2));
            let moved = |at: usize, extent: usize, face: usize| {
                (at + if place / 4 != face {
                    0
                } else if back {
                    extent - 1
                } else {
                    1
                }) % extent
            };
            (2 * (moved(row, rows, 0) * columns + moved(column, columns, 2)) + 1 - triangle % 2)
                as u32
        };

        let (at, faces) = (
            table(NODES, &(0..2), |number, axis| node(number)[axis])?,
            (0..FACE_NODES).map(face_node).collect::<Vec<_>>(),
        );
        let [mut dr, mut ds, mut lift] = [(); 3].map(|()| Tensor::default());
        jit.kernel(MATRICES)?.run((&at, &STOPS, &faces), (&mut dr, &mut ds, &mut lift))?;
        Ok(Mesh {
            cells,
            is_whole: ranks.count() == 1,
            points: [point(0)?, point(1)?],
            metric: [metric(1.0 / size[0])?, metric(0.0)?, metric(0.0)?, metric(1.0 / size[1])?],
            normal: [normal(0)?, normal(1)?],
            scale: table(FACE_NODES, own, |place, _| length(place) / (size[0] * size[1]))?,
            opposite: [
                table(FACE_NODES, own, |place, _| face_node(place ^ 3))?,
                table(FACE_NODES, own, neighbour)?,
            ],
            derivatives: [dr, ds],
            lift,
        })
    }

    /// A time step that is stable.
    pub fn step(&self) -> f64 {
        0.04 / self.cells[0].max(self.cells[1]) as f64
    }
}
