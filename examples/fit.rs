//! Fits a model that is given as text to points, by Newton's method on the squared error.
//!
//! ```text
//! cargo run --release --example fit ['a * exp(-b * x) + c' [POINTS.npy]]
//! ```
//!
//! Every name but `x` is a parameter, and starts at 1. The file has a row `x, y` for each point. Without
//! one, the points lie near `2.5 * exp(-1.3 * x) + 0.5`.

use std::process::ExitCode;

use redpoll::{ErrorKind, Jit, Options, Tensor, io};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The step is damped towards one of gradient descent, as in Levenberg and Marquardt's method.
const STEP: &str = "
    H = hessian(@error)(p, points)
    H[i,i] += damping
    L = cholesky(H)
    U[i,j] = L[j,i]
    next = p - solve_upper(U, solve_lower(L, grad(@error)(p, points)))
    (next, error(p, points), error(next, points))";

fn generated() -> redpoll::Result<Tensor> {
    let mut rng = fastrand::Rng::with_seed(1);
    let point = |at| {
        let x = f64::from(at) / 250.0;
        [x, 2.5 * (-1.3 * x).exp() + 0.5 + 0.02 * (rng.f64() - 0.5)]
    };
    Tensor::new((0..1000).flat_map(point).collect(), &[1000, 2])
}

fn run() -> Result<()> {
    let mut args = std::env::args().skip(1);
    let model = args.next().unwrap_or("a * exp(-b * x) + c".into());
    let points = args.next().map_or_else(generated, io::load)?;

    let jit = Jit::new()?;
    let names: Vec<_> =
        jit.kernel(&model)?.inputs().filter(|&name| name != "x").map(String::from).collect();
    let elements: Vec<_> = (0..names.len()).map(|at| format!("p[{at}]")).collect();
    jit.define(&format!(
        "fn model(x, {}) {{ {model} }}
         fn error(p, points: _[_, 2]) {{ let e += square(model(points[i,0], {}) - points[i,1]); e / len(points) }}",
        names.join(", "),
        elements.join(", "),
    ))?;
    let step = jit.kernel_with(STEP, &Options::new().inputs(["p", "points", "damping"]))?;

    let (mut p, mut next) = (vec![1.0; names.len()], Vec::<f64>::new());
    let (mut damping, mut error, mut steps) = (1.0, f64::NAN, 0);
    while damping < 1e12 && steps < 1000 {
        let mut after = f64::NAN;
        match step.run((&p, &points, damping), (&mut next, &mut error, &mut after)) {
            // Far from the minimum, the Hessian needs more damping to be positive definite.
            Err(cause) if cause.kind() == ErrorKind::Matrix => damping *= 4.0,
            Err(cause) => return Err(cause.into()),
            Ok(()) if after < error => {
                (p, error, damping, steps) = (next.clone(), after, damping / 4.0, steps + 1)
            }
            Ok(()) => damping *= 4.0,
        }
    }
    if !error.is_finite() {
        return Err("the model has no finite error and curvature where it starts".into());
    }
    println!("{steps} steps, root mean square error {:.6}", error.sqrt());
    names.iter().zip(p).for_each(|(name, value)| println!("{name} = {value:.6}"));
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
