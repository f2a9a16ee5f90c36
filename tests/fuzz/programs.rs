//! The suite's random programs against the interpreter, with their choices steered by the fuzzer.
#![no_main]
#![allow(dead_code, unexpected_cfgs, unused_imports)]

// The generators draw from `fastrand::Rng`, which here is the steered one.
extern crate self as fastrand;

#[path = "../suite/arrays/mod.rs"]
mod arrays;
#[path = "../suite/derivatives/mod.rs"]
mod derivatives;
#[path = "../suite/generated.rs"]
mod generated;
#[path = "../suite/programs/mod.rs"]
mod programs;
#[path = "../suite/sparse/mod.rs"]
mod sparse;
mod steered;
#[path = "../suite/support/mod.rs"]
mod support;
#[path = "../suite/tasks/generated.rs"]
mod tasks;

use redpoll::Jit;
pub use steered::Rng;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let [kind, seed, tape @ ..] = data else { return };
    Rng::steer(tape);
    let (jit, seed) = (Jit::new().unwrap(), u64::from(*seed));
    match kind % 16 {
        0..4 => drop(generated::check(&generated::jit(), seed)),
        4..11 => sparse::generated::check(&sparse::generated::jit(), seed),
        11 | 12 => programs::generated::check(&jit, seed),
        13 => arrays::generated::check(&jit, seed),
        14 => tasks::check(&jit, seed),
        _ => derivatives::generated::check(&jit, seed, seed % 4 == 0),
    }
});
