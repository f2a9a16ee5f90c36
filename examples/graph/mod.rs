//! What the graph examples share: their input, and the way that they end.

use std::process::ExitCode;

use redpoll::{Format, Tensor, io};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// The square matrix of `f64` in the file that the command line names, if it names one.
pub fn named(format: &Format) -> Result<Option<Tensor>> {
    let Some(path) = std::env::args_os().nth(1).filter(|first| first != "--device") else {
        return Ok(None);
    };
    let file = io::load(&path)?;
    if !matches!(file.shape(), [rows, columns] if rows == columns && *rows > 0) {
        return Err(
            format!("the matrix must be square, but its shape is {:?}", file.shape()).into()
        );
    }
    // The file may hold integers, or list zeros. Only what is not zero is an edge.
    let view = file.view();
    let edges = view.entries().map(|edge| (edge.coordinates().to_vec(), edge.value().to_f64()));
    Ok(Some(Tensor::from_entries(file.shape(), format, edges.filter(|edge| edge.1 != 0.0))?))
}

/// A directed graph with a few hubs and many short links, whose weights lie between 1 and 10.
pub fn generated(format: &Format) -> Result<Tensor> {
    const NODES: usize = 50_000;
    let mut rng = fastrand::Rng::with_seed(1);
    let edge = |number: usize| {
        let (from, hub) = (number % NODES, (rng.f64().powi(3) * NODES as f64) as usize);
        let to = if rng.bool() { hub } else { (from + rng.usize(1..10)) % NODES };
        ([from, to], 1.0 + 9.0 * rng.f64())
    };
    Ok(Tensor::from_entries_with(&[NODES; 2], format, (0..8 * NODES).map(edge), f64::min)?)
}

pub fn report(result: Result<()>) -> ExitCode {
    result
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
