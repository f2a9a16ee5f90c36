//! Solves `A x = b` by conjugate gradients, with and without an incomplete LU factorisation, for the `b` whose
//! solution is all ones. `A` must be symmetric and positive definite. Without a file, it is the Laplacian of a grid.
//!
//! ```text
//! cargo run --release --example incomplete_factors [FILE.mtx]
//! ```

use redpoll::{Format, Jit, Options, Tensor, io};

/// The five-point Laplacian of an `m` by `m` grid.
const GRID: &str = "
    A = [0.0; m * m, m * m]
    A[i,i] += 4 for i in 0..m * m
    for i in 0..m * m {
        if i % m > 0 { A[i,i-1] = -1; A[i-1,i] = -1 }
        if i >= m { A[i,i-m] = -1; A[i-m,i] = -1 }
    }";

/// Gaussian elimination that drops whatever falls outside the pattern of `A`.
const FACTORISE: &str = "
    let mut F = A
    for i in 1..len(A) {
        for (k, _) in entries(A[i, _]) {
            if k >= i { break }
            F[i,k] /= F[k,k]
            for (j, _) in entries(A[k, _]) {
                if j > k && stored(A[i,j]) { F[i,j] -= F[i,k] * F[k,j] }
            }
        }
    }
    L[i,j] = if j < i { F[i,j] } else if j == i { 1 } else { 0 }
    U[i,j] = if j >= i { F[i,j] } else { 0 }";

const SOLVE: &str = "
    let precondition = |r| if uses_factors { solve_upper(U, solve_lower(L, r)) } else { r }
    let b[i] += A[i,j]
    let (mut x, mut r, mut p) = (b * 0, b, precondition(b))
    let mut rho += r[i] * p[i]
    let goal = 1e-24 * rho
    steps = 0
    while rho > goal && steps < 10 * len(b) {
        let q[i] += A[i,j] * p[j]
        let curvature += p[i] * q[i]
        x += rho / curvature * p
        r -= rho / curvature * q
        let z = precondition(r)
        let next += r[i] * z[i]
        p = z + next / rho * p
        rho = next
        steps += 1
    }
    error max= abs(x[i] - 1)";

fn main() -> redpoll::Result<()> {
    let jit = Jit::new()?;
    let a = match std::env::args_os().nth(1) {
        Some(path) => io::load_as(path, &Format::csr())?,
        None => jit.kernel_with(GRID, &Options::new().format("A", Format::csr()))?.eval(200)?,
    };
    let (mut lower, mut upper) = (Tensor::default(), Tensor::default());
    let factorise = jit.kernel_with(FACTORISE, &Options::new().outputs(["L", "U"]))?;
    factorise.run(&a, (&mut lower, &mut upper))?;

    let options =
        Options::new().inputs(["A", "L", "U", "uses_factors"]).outputs(["steps", "error"]);
    let solve = jit.kernel_with(SOLVE, &options)?;
    println!("{} unknowns", a.shape()[0]);
    for (name, uses_factors) in [("plain", false), ("with the factors", true)] {
        let (mut steps, mut error) = (0i64, 0.0f64);
        solve.run((&a, &lower, &upper, uses_factors), (&mut steps, &mut error))?;
        println!("{name}: {steps} steps, largest error {error:.1e}");
    }
    Ok(())
}
