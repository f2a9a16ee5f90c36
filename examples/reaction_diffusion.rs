//! Takes implicit steps of the Brusselator, two chemicals that react and diffuse on a periodic grid. Each step is
//! solved by Newton's method. Only the rates are written out: the sparse Jacobian comes from them.
//!
//! ```text
//! cargo run --release --example reaction_diffusion
//! ```

use redpoll::{Format, InOut, Jit, Options};

const SIDE: i64 = 48;

const START: &str = "
    c[i,j,k] = [1.0, 3.0][k] + 0.2 * random::uniform(k, i * n + j) for i in 0..n, j in 0..n, k in 0..2";

/// `c[i,j,k]` is the concentration of chemical `k`.
const STEP: &str = "
    fn rates(c) {
        let n = len(c)
        let spread[i,j,k] = c[(i+1) % n,j,k] + c[(i+n-1) % n,j,k] + c[i,(j+1) % n,k] + c[i,(j+n-1) % n,k] - 4 * c[i,j,k]
        let turned[i,j] = square(c[i,j,0]) * c[i,j,1] - 3 * c[i,j,0]
        let rate[i,j,k] = if k == 0 { 2 * spread[i,j,k] + 1 - c[i,j,0] + turned[i,j] } else { 16 * spread[i,j,k] - turned[i,j] }
        rate
    }

    let (old, n) = (c, len(c))
    let residual = |c| c - old - dt * rates(c)
    rounds = 0
    loop {
        let r = residual(c)
        let worst max= abs(r[i,j,k])
        if worst < 1e-10 || rounds == 20 { break }
        // Its format has two levels, so it is a matrix over the elements of `c` in row-major order.
        let J = jacobian(residual)(c)
        let flat[p] = r[p / (2 * n), p / 2 % n, p % 2] for p in 0..2 * n * n
        let change = solve(J, flat)
        c[i,j,k] -= change[(i * n + j) * 2 + k]
        rounds += 1
    }
    least min= c[i,j,0]
    most max= c[i,j,0]";

fn main() -> redpoll::Result<()> {
    let jit = Jit::new()?;
    let mut concentrations = jit.kernel(START)?.eval(SIDE)?;
    let options = Options::new().inputs(["c", "dt"]).outputs(["c", "rounds", "least", "most"]);
    let step = jit.kernel_with(STEP, &options.format("J", Format::csr()))?;
    // An explicit step would have to be shorter than 1/64.
    let dt = 0.25;
    for count in 1..=24 {
        let (mut rounds, mut least, mut most) = (0i64, 0.0f64, 0.0f64);
        step.run(dt, (InOut(&mut concentrations), &mut rounds, &mut least, &mut most))?;
        if count % 4 == 0 {
            let time = f64::from(count) * dt;
            println!(
                "t = {time}: {rounds} rounds, the first chemical from {least:.3} to {most:.3}"
            );
        }
    }
    Ok(())
}
