//! Infers the hidden path of a state-space model that is given as text, with particles on all threads.
//!
//! ```text
//! cargo run --release --example particles [MODEL.txt [OBSERVATIONS.npy]]
//! ```
//!
//! `filter.rs` has the default model, and says what any other must do. Its one input is the observations.

mod filter;

use std::process::ExitCode;

use redpoll::{Jit, Tensor, io};

fn run() -> Result<(), Box<dyn std::error::Error>> {
    let mut args = std::env::args().skip(1);
    let given = args.next().map(std::fs::read_to_string).transpose()?;
    let wave = || Tensor::new((0..12).map(|t| 2.0 * (0.6 * f64::from(t)).sin()).collect(), &[12]);
    let observations = args.next().map_or_else(wave, io::load)?;

    let model = Jit::new()?.kernel(given.as_deref().unwrap_or(filter::MODEL))?;
    let (start, mut rng) =
        (model.task_with::<f64>(&observations, 0u64)?, fastrand::Rng::with_seed(1));
    let population = filter::filter(&start, 20_000, None, &mut rng)?;
    let chain = filter::gibbs(&start, 50, 1000, &mut rng)?;

    println!("log-likelihood: {:.3}", population.log_likelihood);
    println!("means by SMC:   {:5.2?}", filter::means(&population.paths));
    println!("means by Gibbs: {:5.2?}", filter::means(&chain));
    if given.is_none() {
        let (log_likelihood, means) = filter::kalman(&observations.to_vec()?);
        println!("exact means:    {means:5.2?}\nexact log-likelihood: {log_likelihood:.3}");
    }
    Ok(())
}

fn main() -> ExitCode {
    run()
        .inspect_err(|error| eprintln!("error: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
