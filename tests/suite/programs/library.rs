//! Factorisations and random numbers.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Jit, Options};

use super::*;

#[test]
fn factorisations_give_known_answers() {
    let close = |got: Vec<f64>, wanted: &[f64]| {
        assert!(
            got.len() == wanted.len() && got.iter().zip(wanted).all(|(a, b)| (a - b).abs() < 1e-12),
            "{got:?}"
        )
    };
    let (a, b) = (tensor(&[4.0, 2.0, 2.0, 10.0], &[2, 2]), vector(&[2.0, 10.0]));
    close(values("cholesky(A)", &[&a]), &[2.0, 0.0, 1.0, 3.0]);
    close(values("solve(A, b)", &[&a, &b]), &[0.0, 1.0]);
    close(values("solve_lower(A, b)", &[&a, &b]), &[0.5, 0.9]);
    close(values("solve_upper(A, b)", &[&a, &b]), &[0.0, 1.0]);
    close(values("logdet(A)", &[&a]), &[36f64.ln()]);
    let swap = tensor(&[0, 2, 3, 0], &[2, 2]);
    close(values("let (sign, size) = slogdet(A); sign * exp(size)", &[&swap]), &[-6.0]);
    close(values("solve(A, A)", &[&swap]), &[1.0, 0.0, 0.0, 1.0]);
    assert!(values::<f64>("logdet(A)", &[&swap])[0].is_nan());
    assert_eq!(values::<f64>("logdet(A)", &[&tensor(&[1.0; 4], &[2, 2])]), [f64::NEG_INFINITY]);
}

#[test]
fn solves_leave_no_residual_at_any_size_or_layout() {
    let text = "
        S[i,k] += M[i,j] * M[k,j]
        S[i,i] += 1
        let L = cholesky(S)
        let U[i,j] = L[j,i]
        let (y, z) = (solve_upper(U, solve_lower(L, b)), solve(S, b))
        let r[i] += S[i,j] * y[j]
        let halves += log(L[i,i])
        worst = abs(logdet(S) - 2 * halves)
        worst max= abs(r[i] - b[i]) + abs(y[i] - z[i])";
    let mut rng = Rng::with_seed(1);
    for (dtype, tolerance) in [(DType::F64, 1e-9), (DType::F32, 5e-3)] {
        let suite = Suite::new(&Jit::new().unwrap(), text, Match::Within(tolerance));
        for n in [0, 1, 2, 7, 33, 70] {
            let (m, b) = (filled(dtype, &[n, n], || rng.f64() - 0.5), small(&mut rng, dtype, &[n]));
            let worst = suite
                .check(&[
                    Laid::scrambled(&mut rng, &m).view(),
                    Laid::scrambled(&mut rng, &b).view(),
                ])
                .unwrap();
            assert!(
                worst.dtype() == dtype && elements(&worst.view())[0].to_f64() < tolerance,
                "{n}: {worst}"
            );
        }
    }
}

#[test]
fn bad_matrices_are_errors() {
    let failure = |text: &str, a: &Tensor| {
        Suite::new(&Jit::new().unwrap(), text, Match::Exact).run(&[a]).unwrap_err()
    };
    let (indefinite, singular) =
        (tensor(&[1.0, 2.0, 2.0, 1.0], &[2, 2]), tensor(&[1.0, 2.0, 2.0, 4.0], &[2, 2]));
    assert_eq!(
        failure("cholesky(A)", &indefinite).message(),
        "the matrix is not positive definite: pivot 1 is not a positive number"
    );
    assert_eq!(failure("cholesky(A)", &tensor(&[f64::NAN], &[1, 1])).kind(), ErrorKind::Matrix);
    assert_eq!(failure("solve(A, [1, 1])", &singular).kind(), ErrorKind::Matrix);
    assert_eq!(failure("solve_lower(A - A, A)", &singular).kind(), ErrorKind::Matrix);
    assert_eq!(failure("solve(A, [1])", &indefinite).kind(), ErrorKind::Extent);
    assert_eq!(failure("cholesky(A)", &tensor(&[1.0; 2], &[1, 2])).kind(), ErrorKind::Extent);
}

#[test]
fn a_factorisation_can_be_replaced() {
    let jit = Jit::new().unwrap();
    let kernel = jit.kernel("logdet(A)").unwrap();
    kernel.eval(&tensor(&[1.0], &[1, 1])).unwrap();
    jit.redefine("fn slogdet(A) = (1, 42.0)").unwrap();
    assert_eq!(jit.refresh().stale.len(), 1);
    assert_eq!(kernel.eval(&tensor(&[1.0], &[1, 1])).unwrap().to_vec::<f64>().unwrap(), [42.0]);
}

/// The known answers that the authors of Threefry publish, with the first word as the low one.
#[test]
fn random_bits_are_threefry() {
    let bits = |key: u64, counter: u64| {
        values::<u64>("random::bits(key, counter)", &[&scalar(key), &scalar(counter)])[0]
    };
    assert_eq!(bits(0, 0), 0x99ba4efe_6b200159);
    assert_eq!(bits(u64::MAX, u64::MAX), 0xbb002be7_1cb996fc);
    assert_eq!(bits(0x03707344_13198a2e, 0x85a308d3_243f6a88), 0x483df7a0_c4923a9c);
}

#[test]
fn a_key_keeps_its_type_and_its_bits_through_a_loop() {
    let text =
        "let mut key = seed; for _ in 0..3 { key = random::split(key).0 }; random::bits(key, 0)";
    assert_eq!(values::<u64>(text, &[&scalar(42)]), values::<u64>(text, &[&scalar(42u64)]));
}

#[test]
fn random_numbers_are_the_same_everywhere_and_have_their_distribution() {
    let (jit, n) = (Jit::new().unwrap(), 200_000);
    let draw = |name: &str| {
        let text = format!(
            "let (a, b) = random::split(key); y[s, i] = random::{name}(if s == 0 {{ a }} else {{ b }}, i) for s in 0..2, i in 0..n"
        );
        Suite::new(&jit, &text, Match::Exact).run(&[&scalar(7), &scalar(40)]).unwrap();
        let [threaded, serial] = [true, false].map(|parallel| {
            jit.kernel_with(&text, &Options::new().parallel(parallel))
                .unwrap()
                .eval((7, n as i64))
                .unwrap()
                .to_vec::<f64>()
                .unwrap()
        });
        assert!(threaded == serial);
        serial
    };
    let mean = |values: &[f64], of: &dyn Fn(usize) -> f64| {
        (0..values.len() / 2).map(of).sum::<f64>() / n as f64
    };
    let (uniform, normal) = (draw("uniform"), draw("normal"));
    assert!(uniform.iter().all(|value| (0.0..1.0).contains(value)));
    for (got, wanted, tolerance) in [
        (mean(&uniform, &|i| uniform[i]), 0.5, 0.003),
        (mean(&uniform, &|i| uniform[i] * uniform[i + n]), 0.25, 0.003),
        (mean(&normal, &|i| normal[i]), 0.0, 0.01),
        (mean(&normal, &|i| normal[i].powi(2)), 1.0, 0.015),
        (mean(&normal, &|i| normal[i].powi(4)), 3.0, 0.1),
        (mean(&normal, &|i| normal[i] * normal[i + 1]), 0.0, 0.01),
    ] {
        assert!((got - wanted).abs() < tolerance, "{got} is not {wanted}");
    }
}
