//! PageRank by power iteration. `A[i,j]` is the weight of the link from `i` to `j`.
//!
//! ```text
//! cargo run --release --example pagerank -- [FILE.mtx] [--device DEVICE]
//! ```

mod device;
mod graph;

use device::Held;
use redpoll::{Format, Jit, Options, Tensor};

/// A node without links gives its rank to all.
const STEP: &str = "
    share[i] = if degree[i] > 0 { rank[i] / degree[i] } else { 0 }
    stranded += if degree[i] > 0 { 0 } else { rank[i] }
    flow[j] += abs(A[i,j]) * share[i]
    next[j] = damping * flow[j] + (damping * stranded + 1 - damping) / len(rank)
    change += abs(next[j] - rank[j])";

fn run() -> graph::Result<()> {
    let (jit, device) = (Jit::new()?, device::chosen()?);
    // A device would sort the links in each step to sum them by column, so it gets them in that order.
    let format = if device.is_some() { Format::csc() } else { Format::csr() };
    let links = graph::named(&format)?.map_or_else(|| graph::generated(&format), Ok)?;
    let degree = jit.kernel("degree[i] += abs(A[i,j])")?.eval(&links)?;
    let options = Options::new()
        .device(device)
        .constant("damping", 0.85)
        .inputs(["A", "degree", "rank"])
        .outputs(["next", "change"]);
    let step = jit.kernel_with(STEP, &options)?;

    let nodes = links.shape()[0];
    let (links, degree) = (Held::new(device, links)?, Held::new(device, degree)?);
    let mut rank = Held::new(device, Tensor::from(vec![1.0 / nodes as f64; nodes]))?;
    let mut next = rank.clone();
    let (mut change, mut steps) = (f64::INFINITY, 0);
    while change > 1e-12 {
        step.run((links.input(), degree.input(), rank.input()), (next.output(), &mut change))?;
        std::mem::swap(&mut rank, &mut next);
        steps += 1;
    }

    let mut best: Vec<_> = rank.into_host()?.into_vec::<f64>()?.into_iter().enumerate().collect();
    best.sort_by(|a, b| b.1.total_cmp(&a.1));
    println!("{nodes} nodes, {steps} steps");
    best.iter().take(5).for_each(|(node, rank)| println!("node {node}: {rank:.9}"));
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
