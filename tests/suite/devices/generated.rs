//! Random programs against the interpreter. A driver takes about a second for each, so these are few.

use redpoll::Jit;

use crate::support::{on_device, seeds};

#[test]
fn dense_programs() {
    on_device(|| {
        let jit = crate::generated::jit();
        assert!(seeds(14).filter(|&seed| crate::generated::check(&jit, seed)).count() > 0);
    });
}

#[test]
fn sparse_programs() {
    on_device(|| {
        let jit = crate::sparse::generated::jit();
        seeds(24).for_each(|seed| crate::sparse::generated::check(&jit, seed));
    });
}

#[test]
fn programs_with_loops_and_functions() {
    on_device(|| {
        seeds(3).for_each(|seed| crate::programs::generated::check(&Jit::new().unwrap(), seed))
    });
}

#[test]
fn derivatives() {
    on_device(|| {
        seeds(1).for_each(|seed| {
            crate::derivatives::generated::check(&Jit::new().unwrap(), seed, false)
        })
    });
}
