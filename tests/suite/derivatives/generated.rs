//! Derivatives of random programs.

use fastrand::Rng;
use redpoll::{DType, Jit};

use super::{check_twice, random};
use crate::programs::generator::loss;
use crate::support::{Match, Suite, seeds, small};

pub fn check(jit: &Jit, seed: u64, checkpoints: bool) {
    let (text, mut rng) = (loss(seed), Rng::with_seed(seed));
    let suite = Suite::with(jit, &text, Match::Within(1e-8), |options| {
        options.inputs(["k", "x", "p", "A"]).checkpoint(checkpoints)
    });
    let n = rng.usize(1..7);
    let (k, p) = (small(&mut rng, DType::I64, &[]), small(&mut rng, DType::I32, &[n]));
    let (x, a) = (random(&mut rng, &[n]), random(&mut rng, &[n, n]));
    check_twice(&suite, &["x", "A"], &[&k, &x, &p, &a], &format!("seed {seed}\n{text}"));
}

#[test]
fn programs_agree_with_differences_to_second_order() {
    let jit = Jit::new().unwrap();
    seeds(12).for_each(|seed| check(&jit, seed, false));
}

#[test]
fn so_do_programs_with_checkpoints() {
    let jit = Jit::new().unwrap();
    seeds(3).for_each(|seed| check(&jit, seed + (1 << 20), true));
}
