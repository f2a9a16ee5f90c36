//! Solves `y' = slope(t, y)` from `y = start()` at time 0 until time `end()`, where a file defines
//! those three functions. The state is a tuple or a vector. The whole adaptive loop is one kernel.
//!
//! ```text
//! cargo run --release --example ode [FILE]
//! ```
//!
//! It solves again each time that the file changes, until it is interrupted. Without a file, it
//! writes one for a spring, edits it once, and checks both answers against the exact ones.

use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use redpoll::{Batch, Function, Jit, Kernel, Limits};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The pair of orders 3 and 2 of Bogacki and Shampine.
const SOLVER: &str = "
    fn largest(values) {
        let mut most = 0.0
        for value in values { most max= abs(value) }
        most
    }

    let (mut t, mut y, mut h, mut steps) = (0.0, start() as f64, 0.001, 0)
    let mut a = slope(t, y)
    while t < end() && h > 1e-14 * t {
        let step = min(h, end() - t)
        let b = slope(t + step / 2, y + step / 2 * a)
        let c = slope(t + step * 0.75, y + step * 0.75 * b)
        let next = y + step / 9 * (2 * a + 3 * b + 4 * c)
        let d = slope(t + step, next)
        let error = largest(step / 72 * (6 * b + 8 * c - 5 * a - 9 * d) / (1 + abs(y))) / tolerance
        if error <= 1 { (t, y, a) = (if step < h { end() } else { min(t + step, end()) }, next, d); steps += 1 }
        h *= if isnan(error) { 0.2 } else { clip(0.9 / cbrt(error), 0.2, 5) }
    }
    let state[i] = y[i] for i in 0..len(y);
    (state, t, steps, t == end())";

const SPRING: &str = "
fn start() = (1, 0)
fn end() = 10
fn slope(t, (x, v)) = (v, -1 * x)
";

struct Solver {
    jit: Jit,
    kernel: Kernel,
    /// What the file held when it was last read.
    text: Option<String>,
}

impl Solver {
    fn new() -> Result<Solver> {
        let jit = Jit::new()?;
        Ok(Solver { kernel: jit.kernel(SOLVER)?, jit, text: None })
    }

    /// Solves the problem in a file, unless the file is as it was.
    fn update(&mut self, path: &Path) -> Result<Option<Vec<f64>>> {
        let text = std::fs::read_to_string(path)
            .map_err(|error| format!("{}: {error}", path.display()))?;
        if self.text.replace(text.clone()).is_some_and(|old| old == text) {
            return Ok(None);
        }
        // Each takes the whole file as its helpers, so that nothing of an older file lives on.
        let mut batch = Batch::new();
        for (name, params) in [("start", ""), ("end", ""), ("slope", "t, y")] {
            batch = batch.redefine_as(
                name,
                &Function::parse(&format!("{text}\n;|{params}| {name}({params})"))?,
            );
        }
        self.jit.apply(batch)?;
        for cause in self.jit.refresh().stale.iter().flat_map(|stale| &stale.causes) {
            println!("{cause}");
        }
        let (mut state, mut time, mut steps, mut is_done) = (Vec::new(), 0.0, 0i64, false);
        let limits = Limits::new().deadline(Instant::now() + Duration::from_secs(10));
        self.kernel.run_within(&limits, 1e-9, (&mut state, &mut time, &mut steps, &mut is_done))?;
        if !is_done {
            return Err(format!(
                "stopped at time {time}: the steps shrink to nothing, or the end is before it"
            )
            .into());
        }
        println!("y({time}) = {state:.6?} after {steps} steps");
        Ok(Some(state))
    }
}

fn watch(path: &Path) -> Result<()> {
    let mut solver = Solver::new()?;
    solver.update(path)?;
    loop {
        std::thread::sleep(Duration::from_millis(200));
        // An editor may remove the file for a moment, and a mistake in it can be mended.
        if path.exists()
            && let Err(error) = solver.update(path)
        {
            eprintln!("{error}");
        }
    }
}

fn demonstrate(path: &Path) -> Result<()> {
    let mut solver = Solver::new()?;
    for (text, frequency) in [(SPRING.into(), 1f64), (SPRING.replace("-1 *", "-4 *"), 2.0)] {
        std::fs::write(path, text)?;
        let (state, exact) =
            (solver.update(path)?.ok_or("the edit was missed")?, (10.0 * frequency).cos());
        if (state[0] - exact).abs() > 1e-6 {
            return Err(format!("the position should be {exact}").into());
        }
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = match &std::env::args_os().skip(1).collect::<Vec<_>>()[..] {
        [] => {
            let path =
                std::env::temp_dir().join(format!("redpoll-spring-{}.rpl", std::process::id()));
            demonstrate(&path).and(std::fs::remove_file(&path).map_err(Into::into))
        }
        [path] => watch(Path::new(path)),
        _ => {
            eprintln!("usage: ode [FILE]");
            return ExitCode::from(2);
        }
    };
    result.map_or_else(
        |error| {
            eprintln!("{error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
