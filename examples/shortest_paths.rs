//! Shortest paths from node 0, by Bellman-Ford over a semiring that the program registers. The
//! length of an edge is the magnitude of its entry.
//!
//! ```text
//! cargo run --release --example shortest_paths [FILE.mtx]
//! ```

mod graph;

use redpoll::Property::*;
use redpoll::{Batch, Format, Jit, Options};

const FAR: f64 = f64::INFINITY;

/// The properties are all that lets the kernel skip the edges that do not exist.
fn semiring() -> Batch {
    Batch::new()
        .define("fn shorter(a: f64, b: f64) = if b < a { b } else { a }")
        .declare("shorter", [Associative, Commutative, Idempotent, Identity(FAR.into())])
        .define_fn("then", |path: f64, edge: f64| path + edge)
        .declare("then", [Annihilator(FAR.into())])
}

const ROUND: &str = "
    next[j] = known[j]
    next[j] shorter= then(known[i], abs(A[i,j]))
    improved += next[j] < known[j]";

fn run() -> graph::Result<()> {
    let (jit, format) = (Jit::new()?, Format::csr().fill(FAR));
    let edges = graph::named(&format)?.map_or_else(|| graph::generated(&format), Ok)?;
    jit.apply(semiring())?;
    let round = jit
        .kernel_with(ROUND, &Options::new().inputs(["A", "known"]).outputs(["next", "improved"]))?;

    let (mut known, mut next) = (vec![FAR; edges.shape()[0]], Vec::<f64>::new());
    known[0] = 0.0;
    let (mut improved, mut rounds) = (1i64, 0);
    while improved > 0 {
        round.run((&edges, &known), (&mut next, &mut improved))?;
        std::mem::swap(&mut known, &mut next);
        rounds += 1;
    }

    known.retain(|distance| distance.is_finite());
    println!("{} nodes reached in {rounds} rounds", known.len());
    println!("farthest: {:.9e}", known.iter().copied().fold(0.0, f64::max));
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
