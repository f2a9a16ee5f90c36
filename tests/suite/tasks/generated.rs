//! Random programs that yield, against the interpreter.

use fastrand::Rng;
use redpoll::{DType, Jit, Scalar, Task, Tensor};

use crate::programs::generator;
use crate::support::{Match, assert_matches, configurations, seeds, small};

fn handed(count: usize) -> i64 {
    count as i64 * 5 % 7
}

pub fn check(jit: &Jit, seed: u64) {
    let (is_handed, mut rng) = (seed.is_multiple_of(2), Rng::with_seed(seed));
    let (text, n) = (generator::task(seed, is_handed), rng.usize(1..8));
    let inputs =
        [(DType::I64, &[][..]), (DType::F64, &[n]), (DType::I32, &[n]), (DType::F64, &[n, n])];
    let inputs = inputs.map(|(dtype, shape)| small(&mut rng, dtype, shape));
    let kernels = configurations().map(|(name, options)| {
        (name, jit.kernel_with(&text, &options.inputs(["k", "x", "p", "A"])).unwrap())
    });
    let mut expected = Vec::new();
    let host = |yielded| {
        expected.push(yielded);
        Vec::from_iter(is_handed.then(|| Scalar::I64(handed(expected.len())).into()))
    };
    let results = kernels[0]
        .1
        .interpret_task(&inputs[..], host)
        .unwrap_or_else(|error| panic!("{error}\n{text}"));

    for (name, kernel) in &kernels {
        let context = || format!("{name}, seed {seed}:\n{text}");
        let assert_same = |actual: &[Tensor], expected: &[Tensor]| {
            assert_eq!(actual.len(), expected.len(), "{}", context());
            actual
                .iter()
                .zip(expected)
                .for_each(|(a, b)| assert_matches(&a.view(), &b.view(), Match::Exact, &context));
        };
        let first: Task<Vec<Tensor>> =
            kernel.task(&inputs[..]).unwrap_or_else(|error| panic!("{error}\n{}", context()));
        // Each task comes with the number of its resumes. They take turns, and keep what they have yielded.
        let (mut tasks, mut seen, mut copies) =
            (vec![(first.clone(), 0), (first, 0)], Vec::new(), 0);
        while !tasks.is_empty() {
            let (mut task, count) = tasks.swap_remove(rng.usize(..tasks.len()));
            if copies < 6 && rng.usize(..=expected.len()) < 2 {
                copies += 1;
                tasks.push((task.clone(), count));
            }
            let next = if is_handed && count > 0 {
                task.resume_with(handed(count))
            } else {
                task.resume()
            };
            match next.unwrap_or_else(|error| panic!("{error}\n{}", context())) {
                Some(yielded) => {
                    seen.push((yielded, count));
                    tasks.push((task, count + 1));
                }
                None => {
                    assert_eq!(count, expected.len(), "{}", context());
                    assert_same(&task.clone().result::<Vec<Tensor>>().unwrap(), &results);
                }
            }
        }
        seen.iter().for_each(|(yielded, count)| assert_same(yielded, &expected[*count]));
    }
}

#[test]
fn every_copy_gives_the_interpreters_sequence() {
    let jit = Jit::new().unwrap();
    seeds(60).for_each(|seed| check(&jit, seed));
}
