//! Learns the weights of a graph's edges from how it spreads signals, by gradient descent.
//!
//! ```text
//! cargo run --release --example edge_weights [FILE.mtx]
//! ```
//!
//! The gradient has one entry for each edge, so a step costs in proportion to the edges.

mod graph;

use redpoll::{Format, InOut, Jit, Options, Tensor};

/// How many random signals are sent through the graph.
const SIGNALS: usize = 32;

/// Each row counts for less the more edges it has, so that one step size suits all.
const LOSS: &str = "
    P[i,k] += W[i,j] * X[j,k]
    loss += square(P[i,k] - Y[i,k]) / (len(X, 1) + 2 * degree[i])";

fn run() -> graph::Result<()> {
    let (jit, format) = (Jit::new()?, Format::csr());
    let truth = graph::named(&format)?.map_or_else(|| graph::generated(&format), Ok)?;
    let signals = format!(
        "X[j,k] = random::normal(7, j * {SIGNALS} + k) for j in 0..len(A), k in 0..{SIGNALS}"
    );
    let x = jit.kernel(&signals)?.eval(&truth)?;
    let y = jit.kernel("Y[i,k] += A[i,j] * X[j,k]")?.eval((&truth, &x))?;
    let mut weights = jit.kernel("W[i,j] = (A[i,j] != 0) as f64")?.eval(&truth)?;
    let degree = jit.kernel("degree[i] += W[i,j]")?.eval(&weights)?;

    let loss = jit.kernel_with(LOSS, &Options::new().inputs(["W", "X", "Y", "degree"]))?;
    let (gradient, descend) =
        (loss.value_and_grad(["W"])?, jit.kernel("W[i,j] = W[i,j] - 0.3 * G[i,j]")?);
    let distance = jit.kernel("d += square(W[i,j] - A[i,j]); n += square(A[i,j]); sqrt(d / n)")?;
    let (mut value, mut slope, mut error) = (0.0, Tensor::default(), 0.0);
    for step in 0..=60 {
        gradient.run((&weights, &x, &y, &degree), (&mut value, &mut slope))?;
        if step % 20 == 0 {
            distance.run((&weights, &truth), &mut error)?;
            println!("step {step}: loss {value:.4e}, relative error of the weights {error:.4}");
        }
        descend.run(&slope, InOut(&mut weights))?;
    }
    let [edges, entries] = [&truth, &slope].map(|own| own.view().entries().count());
    println!("{edges} edges, {entries} entries in the gradient");
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
