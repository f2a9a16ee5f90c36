//! PageRank by power iteration. `A[i,j]` is the weight of the link from `i` to `j`.
//!
//! ```text
//! cargo run --release --example pagerank [FILE.mtx]
//! ```

mod graph;

use redpoll::{Format, Jit, Options};

/// A node without links gives its rank to all.
const STEP: &str = "
    share[i] = if degree[i] > 0 { rank[i] / degree[i] } else { 0 }
    stranded += if degree[i] > 0 { 0 } else { rank[i] }
    flow[j] += abs(A[i,j]) * share[i]
    next[j] = damping * flow[j] + (damping * stranded + 1 - damping) / len(rank)
    change += abs(next[j] - rank[j])";

fn run() -> graph::Result<()> {
    let (jit, format) = (Jit::new()?, Format::csr());
    let links = graph::named(&format)?.map_or_else(|| graph::generated(&format), Ok)?;
    let degree = jit.kernel("degree[i] += abs(A[i,j])")?.eval(&links)?;
    let options = Options::new()
        .constant("damping", 0.85)
        .inputs(["A", "degree", "rank"])
        .outputs(["next", "change"]);
    let step = jit.kernel_with(STEP, &options)?;

    let nodes = links.shape()[0];
    let (mut rank, mut next) = (vec![1.0 / nodes as f64; nodes], Vec::<f64>::new());
    let (mut change, mut steps) = (f64::INFINITY, 0);
    while change > 1e-12 {
        step.run((&links, &degree, &rank), (&mut next, &mut change))?;
        std::mem::swap(&mut rank, &mut next);
        steps += 1;
    }

    let mut best: Vec<_> = rank.into_iter().enumerate().collect();
    best.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("{nodes} nodes, {steps} steps");
    best.iter().take(5).for_each(|(node, rank)| println!("node {node}: {rank:.9}"));
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
