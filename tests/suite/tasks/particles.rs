//! The particle methods of the example, against the exact answers for its linear model.

use redpoll::Jit;

use super::filter::{MODEL, filter, gibbs, kalman, means};

#[test]
fn particles_agree_with_the_kalman_filter() {
    let (observations, mut rng) = ([0.5, 2.0, 1.0, -1.5, -2.0, 0.3], fastrand::Rng::with_seed(1));
    let start = Jit::new().unwrap().kernel(MODEL).unwrap().task_with(&observations, 0u64).unwrap();
    let (log_likelihood, exact) = kalman(&observations);
    let population = filter(&start, 50_000, None, &mut rng).unwrap();
    assert!(
        (population.log_likelihood - log_likelihood).abs() < 0.04,
        "{} is not {log_likelihood}",
        population.log_likelihood
    );
    // With so few particles, a filter that kept no reference would be far off.
    for paths in [population.paths, gibbs(&start, 5, 12_000, &mut rng).unwrap()] {
        let means = means(&paths);
        assert!(
            means.len() == 6 && means.iter().zip(&exact).all(|(a, b)| (a - b).abs() < 0.08),
            "{means:?} is not {exact:?}"
        );
    }
}
