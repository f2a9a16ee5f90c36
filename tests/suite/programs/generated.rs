//! Random programs, on every back end against the interpreter.

use fastrand::Rng;
use redpoll::{DType, Format, Jit};

use super::generator::program;
use super::scalar;
use crate::support::*;

pub fn check(jit: &Jit, seed: u64) {
    let (text, mut rng) = (format!("// seed {seed}\n{}", program(seed)), Rng::with_seed(seed));
    let suite =
        Suite::with(jit, &text, Match::Equal, |options| options.inputs(["k", "x", "p", "A"]));
    let format =
        rng.choice([Format::dense(), Format::dense(), Format::csr(), Format::csc()]).unwrap();
    for n in [rng.usize(1..8), rng.usize(8..40)] {
        let (x, p) = (small(&mut rng, DType::F64, &[n]), small(&mut rng, DType::I32, &[n]));
        let a =
            filled(DType::F64, &[n, n], || if rng.bool() { 0.0 } else { rng.i32(-3..=4).into() });
        let (k, a) = (scalar(rng.i64(-5..20)), a.view().to_format(&format).unwrap());
        let x = Laid::scrambled(&mut Rng::with_seed(seed), &x);
        suite
            .check(&[k.view(), x.view(), p.view(), a.view()])
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
    }
}

#[test]
fn programs_agree_with_the_interpreter() {
    let jit = Jit::new().unwrap();
    seeds(50).for_each(|seed| check(&jit, seed));
}
