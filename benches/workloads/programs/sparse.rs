//! Sparse algorithms as they were first written. A derivative is held against its dense form, or against its function.

use redpoll::array::{Array, Extent};
use redpoll::{Format, Options, Tensor};

use super::spellings::against;
use super::{Draw, Program, count, text};
use crate::data;
use crate::source::Source;

const SIDE: usize = 500;
const ASSEMBLY: &str = "K = [0.0; n, n]; K[T[e,a], T[e,b]] += E[e,a,b]";
const STENCIL: &str = "fn f(u) {
    y[i,j] = 4 * u[i,j] - pad(u[i-1,j], 0) - pad(u[i+1,j], 0) - pad(u[i,j-1], 0) - pad(u[i,j+1], 0) + u[i,j] * u[i,j]
    y
}";

fn adjusted(source: Source, adjust: impl FnOnce(Options) -> Options) -> Source {
    match source {
        Source::Text(text, options) => Source::Text(text, Box::new(adjust(*options))),
        graph => graph,
    }
}

/// Two triangles for each cell of a grid, and a matrix for each.
fn elements(draw: &mut Draw, rows: usize) -> [Tensor; 3] {
    let cells = (rows - 1) * (SIDE - 1);
    let vertices = draw.each(&[2 * cells, 3], |_, at| {
        let cell = at / 6;
        (cell / (SIDE - 1) * SIDE + cell % (SIDE - 1) + [0, 1, SIDE, 1, SIDE + 1, SIDE][at % 6])
            as i64
    });
    [vertices, draw.between(&[2 * cells, 3, 3], 0.5, 1.5), count(rows * SIDE)]
}

fn algorithms(scale: usize) -> Vec<Program> {
    let rows = scale * SIDE;
    let system = move |draw: &mut Draw| [data::laplacian(rows, SIDE), draw.f64(&[rows * SIDE])];
    let roads = move |_: &mut Draw| [data::roads(scale), count(0)];
    let with_pattern = move |draw: &mut Draw| {
        let [vertices, matrices, n] = elements(draw, rows);
        let corners = vertices.as_slice::<i64>().unwrap().chunks(3);
        let pairs = corners.flat_map(|own| {
            (0..9).map(move |at| ([own[at / 3], own[at % 3]].map(|at| at as usize), 1.0))
        });
        let pattern = Tensor::from_entries(&[rows * SIDE; 2], &Format::csr(), pairs).unwrap();
        [vertices, matrices, n, pattern]
    };
    vec![
        Program::new("forward_sweep", text(include_str!("forward_sweep.rpl"), "A b -> y"), system),
        Program::new("solve_lower", text("y = solve_lower(A, b)", "A b -> y"), system),
        Program::new("ilu", text(include_str!("ilu.rpl"), "A -> Y"), move |_| {
            [data::laplacian(rows, SIDE)]
        }),
        Program::new(
            "search_by_queue",
            text(include_str!("search_by_queue.rpl"), "A src -> y"),
            roads,
        ),
        Program::new(
            "search_by_levels",
            text(include_str!("search_by_levels.rpl"), "A src -> y"),
            roads,
        ),
        Program::new(
            "assembly",
            adjusted(text(ASSEMBLY, "T E n -> K"), |options| options.format("K", Format::csr())),
            move |draw| elements(draw, rows),
        ),
        Program::new(
            "assembly_again",
            adjusted(text(ASSEMBLY, "T E n P -> K"), |options| options.pattern("K", "P")),
            with_pattern,
        ),
    ]
}

fn maps(scale: usize) -> Vec<Program> {
    let roads = move |draw: &mut Draw| {
        let matrix = data::roads(scale);
        let weights = draw.between(&matrix.shape()[..1], 0.5, 1.5);
        [matrix, weights]
    };
    vec![
        Program::new("normalise", text("C[i,j] = A[i,j] / sqrt(d[i] * d[j])", "A d -> C"), roads),
        Program::new(
            "entropy",
            text("let P[i,j] = d[i] * d[j]; s += xlogy(A[i,j], P[i,j])", "A d -> s"),
            roads,
        ),
        Program::new("heaviest", text("(_[i], at[i]) argmax= (A[i,j], j)", "A -> at"), move |_| {
            [data::roads(scale)]
        }),
    ]
}

fn matrix(name: &str) -> Array<f32> {
    Array::placeholder(name, [Extent::Unknown, Extent::Unknown])
}

fn rearrangements(scale: usize) -> Vec<Program> {
    let single = |matrix: Tensor| {
        let entries = matrix
            .view()
            .entries()
            .map(|entry| (entry.coordinates().to_vec(), entry.value().to_f64() as f32))
            .collect::<Vec<_>>();
        Tensor::from_entries(matrix.shape(), &Format::csr(), entries).unwrap()
    };
    let reshaped = || {
        let a = matrix("A");
        [
            vec![a.clone()],
            vec![a.reshape([data::ROAD_VERTICES as isize / 2, -1]).with_format(Format::csr())],
        ]
    };
    let joined = || {
        let a = matrix("A");
        [vec![a.clone()], vec![Array::concat(&[a.clone(), a], 1)]]
    };
    let kronecker = || {
        let (a, b) = (matrix("A"), matrix("B"));
        let product = &a.expand_dims(1).expand_dims(3) * &b.expand_dims(0).expand_dims(2);
        [
            vec![a, b],
            vec![product.reshape([-1, SIDE as isize * SIDE as isize]).with_format(Format::csr())],
        ]
    };
    vec![
        Program::new("reshape", Source::Graph(reshaped), move |_| [single(data::roads(scale))]),
        Program::new("concat", Source::Graph(joined), move |_| [single(data::roads(scale))]),
        Program::new("kronecker", Source::Graph(kronecker), move |_| {
            [(); 2].map(|()| single(data::laplacian(1, SIDE)))
        }),
    ]
}

fn derivatives(scale: usize) -> Vec<Program> {
    let gradient = |name: &str, body: &str, format: Format| {
        let source = text(&format!("dA = grad(|A| {{ {body} }})(A)"), "A -> dA");
        let inputs =
            move |draw: &mut Draw| {
                let dense = draw.each(&[scale * 400, 400], |rng, _| {
                    if rng.f64() < 0.2 { 0.5 + rng.f64() } else { 0.0 }
                });
                [dense.to_format(&format).unwrap()]
            };
        Program::new(name, source, inputs)
    };
    let gradients = [
        ("scan_gradient", "let c[i,j] += A[i,j] scan j; let s += square(c[i,j]); s"),
        ("product_gradient", "let p[i] *= A[i,j]; let s += p[i]; s"),
        ("argmax_gradient", "let (m[i], at[i]) argmax= (A[i,j], j); let s += m[i] * at[i]; s"),
    ];
    let mut all = Vec::from(gradients.map(|(name, body)| {
        against(gradient(name, body, Format::csr()), gradient(name, body, Format::dense()))
    }));
    let grid = move |draw: &mut Draw| [draw.f64(&[scale * 1000, 1000])];
    let jacobian = adjusted(text(&format!("{STENCIL}; J = jacobian(f)(u)"), "u -> J"), |options| {
        options.format("J", Format::csr())
    });
    let function =
        Program::new("stencil_jacobian", text(&format!("{STENCIL}; y = f(u)"), "u -> y"), grid);
    all.push(against(Program::new("stencil_jacobian", jacobian, grid), function));
    all
}

pub fn all(scale: usize) -> Vec<Program> {
    [algorithms(scale), maps(scale), rearrangements(scale), derivatives(scale)]
        .into_iter()
        .flatten()
        .collect()
}
