//! The random programs of the other tests, sharded at random.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Options};

use crate::programs::generator::loss;
use crate::support::{Match, Subject, filled, on_ranks, seeds, small};

/// Each number of ranks takes other seeds, unless some are named.
fn own_seeds(count: u64, ranks: &redpoll::Ranks) -> impl Iterator<Item = u64> + use<> {
    let first = if seeds(count) == (0..count) { count * (ranks.count() as u64 - 1) } else { 0 };
    seeds(count).map(move |seed| first + seed)
}

#[test]
fn dense_programs() {
    let jit = crate::generated::jit();
    on_ranks(|ranks| own_seeds(25, ranks).for_each(|seed| _ = crate::generated::check(&jit, seed)));
}

#[test]
fn sparse_programs() {
    let jit = crate::sparse::generated::jit();
    on_ranks(|ranks| {
        own_seeds(25, ranks).for_each(|seed| crate::sparse::generated::check(&jit, seed))
    });
}

#[test]
fn programs_with_loops_and_functions() {
    let jit = Jit::new().unwrap();
    on_ranks(|ranks| {
        own_seeds(4, ranks).for_each(|seed| crate::programs::generated::check(&jit, seed))
    });
}

#[test]
fn gradients() {
    let (jit, options) = (&Jit::new().unwrap(), Options::new().inputs(["k", "x", "p", "A"]));
    on_ranks(|ranks| {
        for seed in own_seeds(3, ranks) {
            let (text, mut rng) = (format!("// seed {seed}\n{}", loss(seed)), Rng::with_seed(seed));
            let n = rng.usize(1..24);
            let (k, p) = (small(&mut rng, DType::I64, &[]), small(&mut rng, DType::I32, &[n]));
            let x = filled(DType::F64, &[n], || rng.f64() - 0.5);
            let a = filled(DType::F64, &[n, n], || if rng.bool() { 0.0 } else { rng.f64() - 0.5 });
            let a =
                a.to_format(&if seed % 3 == 0 { Format::csr() } else { Format::dense() }).unwrap();
            let options = options.clone().checkpoint(seed % 5 == 0);
            let subject = Subject {
                jit,
                text: &text,
                options,
                derive: &|kernel| kernel.value_and_grad(["x", "A"]),
            };
            subject
                .check(ranks, &[k.view(), x.view(), p.view(), a.view()], None, Match::Within(1e-8))
                .unwrap();
        }
    });
}
