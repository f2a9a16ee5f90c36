//! Counts the triangles of a graph, whose edges count in both directions.
//!
//! ```text
//! cargo run --release --example triangles [FILE.mtx]
//! ```

mod graph;

use redpoll::{Format, Jit, Options};

/// `L` has each edge once, from its larger end. The sum intersects two rows for each edge, and
/// never forms a product of matrices.
const COUNT: &str = "
    L[i,j] = j < i && (A[i,j] != 0 || A[j,i] != 0)
    edges += L[i,j]
    triangles += L[i,j] & L[i,k] & L[k,j]";

fn run() -> graph::Result<()> {
    let format = Format::csr();
    let graph = graph::named(&format)?.map_or_else(|| graph::generated(&format), Ok)?;
    let count = Jit::new()?.kernel_with(COUNT, &Options::new().outputs(["edges", "triangles"]))?;
    let (mut edges, mut triangles) = (0i64, 0i64);
    count.run(&graph, (&mut edges, &mut triangles))?;
    println!("{} nodes, {edges} edges\ntriangles: {triangles}", graph.shape()[0]);
    Ok(())
}

fn main() -> std::process::ExitCode {
    graph::report(run())
}
