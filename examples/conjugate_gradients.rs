//! Solves `A x = b` by conjugate gradients, scaled by the diagonal, for the `b` whose solution is
//! 1, 2, 3, 1, 2, 3 and so on. `A` must be symmetric and positive definite. Without a file, it is
//! a graph's Laplacian plus the identity.
//!
//! ```text
//! cargo run --release --example conjugate_gradients [FILE.mtx]
//! ```
//!
//! With the feature `mpi` it runs under `mpirun`. Each rank reads the matrix, and keeps some of its rows.

pub mod graph;
pub mod ranks;

use ranks::World;
use redpoll::{Format, InOut, Jit, Tensor};

pub const LAPLACIAN: &str = "
    W[i,j] = G[i,j] + G[j,i]
    degree[i] += W[i,j]
    A[i,j] = -W[i,j]
    A[i,i] += degree[i] + 1";

pub const START: &str = "
    d[i] = A[i,i]
    r[i] += A[i,j] * (1 + j % 3)
    p[i] = r[i] / d[i]
    rho += r[i] * p[i]";

pub const STEP: &str = "
    q[i] += A[i,j] * p[j]
    curvature += p[i] * q[i]
    x[i] += rho / curvature * p[i]
    r[i] = r[i] - rho / curvature * q[i]
    next += r[i] * r[i] / d[i]
    p[i] = r[i] / d[i] + next / rho * p[i]
    rho = next";

fn run() -> graph::Result<()> {
    let (jit, world, format) = (Jit::new()?, World::join()?, Format::csr());
    let whole = match graph::named(&format)? {
        Some(matrix) => matrix,
        None => jit.kernel(LAPLACIAN)?.eval(&graph::generated(&format)?)?,
    };
    if jit.kernel("skew max= abs(A[i,j] - A[j,i])")?.eval(&whole)?.as_slice::<f64>()? != [0.0] {
        return Err("the matrix is not symmetric".into());
    }
    let (unknowns, a) = (whole.shape()[0], whole.block(0, world.ranks.share_of_rows(&whole))?);
    drop(whole);

    let [mut d, mut r, mut p] = [(); 3].map(|()| Tensor::default());
    let (mut x, mut rho) = (vec![0.0; a.shape()[0]], 0.0);
    let start =
        jit.kernel_with(START, &world.options(&["A"], 0).outputs(["d", "r", "p", "rho"]))?;
    start.run(&a, (&mut d, &mut r, &mut p, &mut rho))?;

    let options = world
        .options(&["A", "d", "x", "r", "p"], 0)
        .inputs(["A", "d", "x", "r", "p", "rho"])
        .outputs(["x", "r", "p", "rho", "curvature"]);
    let (step, goal, mut steps) = (jit.kernel_with(STEP, &options)?, 1e-26 * rho, 0);
    let mut curvature = 0.0;
    loop {
        step.run(
            (&a, &d),
            (InOut(&mut x), InOut(&mut r), InOut(&mut p), InOut(&mut rho), &mut curvature),
        )?;
        steps += 1;
        match (curvature > 0.0 && rho >= 0.0, rho <= goal) {
            (false, _) => return Err("the matrix is not positive definite".into()),
            (_, true) => break,
            _ if steps > 10 * unknowns => return Err("the iteration does not converge".into()),
            _ => {}
        }
    }

    let error = jit
        .kernel_with("error max= abs(x[j] - (1 + j % 3))", &world.options(&["x"], 0))?
        .eval(&x)?;
    if world.is_first() {
        println!("{unknowns} unknowns, {steps} steps\nlargest error: {error}");
    }
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
