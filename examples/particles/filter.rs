//! Sequential Monte Carlo and particle Gibbs, for any model that is a task.
//!
//! A model draws its random numbers from the key `task_local()`, yields the logarithm of each observation's
//! likelihood, and returns its path. A particle is a task, and resampling copies it.

use fastrand::Rng;
use rayon::prelude::*;
use redpoll::{Result, Task, Tensor};

/// `x[t] = 0.8 x[t-1] + N(0, 1)` from 0, and `y[t] = x[t] + N(0, 1)`.
pub const MODEL: &str = "
    fn observe(y, mean) = yield -0.5 * square(y - mean) - 0.9189385332046728
    let mut path = [0.0; len(y)]
    let mut x = 0.0
    for t in 0..len(y) {
        x = 0.8 * x + random::normal(task_local(), t)
        path[t] = x
        observe(y[t], x)
    }
    path";

/// The particles of one run, which all weigh the same.
pub struct Population {
    pub log_likelihood: f64,
    pub paths: Vec<Vec<f64>>,
    /// For each step, the key that each particle drew from, and the particle that each later one is a copy of.
    history: Vec<(Vec<u64>, Vec<usize>)>,
}

impl Population {
    /// The keys that give a particle's path again.
    fn keys(&self, mut particle: usize) -> Vec<u64> {
        let key = |(keys, parents): &(Vec<u64>, Vec<usize>)| {
            particle = parents[particle];
            keys[particle]
        };
        let mut keys: Vec<_> = self.history.iter().rev().map(key).collect();
        keys.reverse();
        keys
    }
}

/// Runs `count` copies of a task that has not started. With `reference`, the first draws from those keys and always survives.
pub fn filter(
    start: &Task<f64>,
    count: usize,
    reference: Option<&[u64]>,
    rng: &mut Rng,
) -> Result<Population> {
    let (mut particles, mut log_likelihood, mut history) =
        (vec![start.clone(); count], 0.0, Vec::new());
    loop {
        let mut keys: Vec<_> = (0..count).map(|_| rng.u64(..)).collect();
        keys[0] = reference.and_then(|keys| keys.get(history.len())).map_or(keys[0], |&key| key);
        let advance = |(particle, &key): (&mut Task<f64>, &u64)| {
            particle.set_local(key).and_then(|()| particle.resume())
        };
        let weights: Vec<_> = particles
            .par_iter_mut()
            .zip(&keys)
            .with_min_len(256)
            .map(advance)
            .collect::<Result<_>>()?;
        let Some(weights) = weights.into_iter().collect::<Option<Vec<f64>>>() else { break };

        let (largest, mut total) = (weights.iter().copied().fold(f64::NEG_INFINITY, f64::max), 0.0);
        let running = |weight: &f64| {
            total += (weight - largest).exp();
            total
        };
        let bounds: Vec<_> = weights.iter().map(running).collect();
        log_likelihood += largest + (total / count as f64).ln();
        let mut parents: Vec<_> = (0..count)
            .map(|_| total * rng.f64())
            .map(|at| bounds[..count - 1].partition_point(|&bound| bound <= at))
            .collect();
        parents[0] = reference.map_or(parents[0], |_| 0);
        particles = parents.iter().map(|&parent| particles[parent].clone()).collect();
        history.push((keys, parents));
    }
    let paths = particles
        .iter()
        .map(|particle| particle.result::<Tensor>()?.to_vec())
        .collect::<Result<_>>()?;
    Ok(Population { log_likelihood, paths, history })
}

/// A Markov chain of paths, whose limit is the posterior for any number of particles.
pub fn gibbs(
    start: &Task<f64>,
    count: usize,
    sweeps: usize,
    rng: &mut Rng,
) -> Result<Vec<Vec<f64>>> {
    let (mut reference, mut chain) = (None::<Vec<u64>>, Vec::new());
    for _ in 0..sweeps {
        let mut population = filter(start, count, reference.as_deref(), rng)?;
        // The first particle was kept, not drawn. Every other is a fair draw by the last weights.
        let chosen = count - 1;
        reference = Some(population.keys(chosen));
        chain.push(population.paths.swap_remove(chosen));
    }
    Ok(chain)
}

pub fn means(paths: &[Vec<f64>]) -> Vec<f64> {
    let length = paths.iter().map(Vec::len).min().unwrap_or(0);
    (0..length)
        .map(|t| paths.iter().map(|path| path[t]).sum::<f64>() / paths.len() as f64)
        .collect()
}

/// The exact log-likelihood and posterior means of [`MODEL`], by Kalman's filter and the smoother of Rauch, Tung and Striebel.
pub fn kalman(observations: &[f64]) -> (f64, Vec<f64>) {
    let (mut mean, mut variance, mut log_likelihood) = (0.0, 0.0, 0.0);
    let (mut means, mut gains) = (Vec::new(), Vec::new());
    for y in observations {
        let (ahead, spread) = (0.8 * mean, 0.64 * variance + 1.0f64);
        let (surprise, total) = (y - ahead, spread + 1.0);
        log_likelihood -=
            0.5 * (surprise * surprise / total + (std::f64::consts::TAU * total).ln());
        (mean, variance) = (ahead + spread / total * surprise, spread / total);
        means.push(mean);
        gains.push(0.8 * variance / (0.64 * variance + 1.0));
    }
    for t in (1..means.len()).rev() {
        means[t - 1] += gains[t - 1] * (means[t] - 0.8 * means[t - 1]);
    }
    (log_likelihood, means)
}
