//! Each way in which work items share a nest, at sizes that take it.

use fastrand::Rng;
use redpoll::Property::*;
use redpoll::{DType, Format, Input, Jit, Options, Tensor};

use super::counted;
use crate::support::*;

fn jit() -> Jit {
    let jit = Jit::new().unwrap();
    jit.define("fn last(a, b) = if b != 0 { b } else { a }; fn horner(a, b) = 3 * a + b").unwrap();
    jit.declare("last", [Associative, Identity(0.into())]).unwrap();
    jit
}

/// Compares with the interpreter, and returns the plan and the number of launches. Nothing may be left to the host.
#[track_caller]
fn check(text: &str, inputs: &[&Tensor]) -> (String, usize) {
    let suite = Suite::new(&jit(), text, Match::Equal);
    suite.run(inputs).unwrap();
    let inputs = Vec::from_iter(inputs.iter().map(|&input| input as &dyn Input));
    let report = suite
        .kernel()
        .explain(&inputs[..], &mut vec![Tensor::default(); suite.kernel().outputs().len()][..])
        .unwrap();
    assert!(!report.contains("steps on the host"), "{report}");
    let launches = counted(&report, "launches");
    (report, launches)
}

fn positions(rng: &mut Rng, len: usize, below: usize) -> Tensor {
    filled(DType::I32, &[len], || rng.usize(..below) as f64)
}

#[test]
fn reductions_go_in_stages_and_keep_their_order() {
    on_device(|| {
        let rng = &mut Rng::with_seed(1);
        let (x, a) = (small(rng, DType::F32, &[5003]), small(rng, DType::I64, &[7, 701]));
        assert_eq!(check("s += x[i]", &[&x]).1, 3);
        assert_eq!(check("s last= x[i] * (i % 1000 < 900)", &[&x]).1, 3);
        assert_eq!(check("(m, at) argmax= (x[i], i)", &[&x]).1, 3);
        assert!(check("y[i] += A[i,j]", &[&a]).1 > 1);
        assert!(check("y[j] max= A[i,j]", &[&small(rng, DType::I64, &[701, 7])]).1 > 1);
        assert_eq!(
            check("y[i] = A[i,0]; y[i] horner= A[i,j]", &[&a]).1,
            2,
            "it cannot be regrouped"
        );
    });
}

#[test]
fn scans_go_in_parts() {
    on_device(|| {
        let rng = &mut Rng::with_seed(2);
        assert_eq!(check("c[i] += x[i] scan i", &[&small(rng, DType::F64, &[5003])]).1, 3);
    });
}

#[test]
fn contractions_and_transposes_go_in_tiles_for_any_semiring() {
    on_device(|| {
        let rng = &mut Rng::with_seed(3);
        let [a, b] = [[67, 19], [19, 70]].map(|shape| small(rng, DType::F32, &shape));
        for (text, inputs) in [
            ("C[i,j] += A[i,k] * B[k,j]", &[&a, &b][..]),
            ("C[i,j] last= min(abs(A[i,k]) as i32, B[k,j] as i32)", &[&a, &b]),
            ("B[j,i] = A[i,j] + j", &[&small(rng, DType::F64, &[67, 70])]),
        ] {
            let (report, launches) = check(text, inputs);
            assert!(report.contains("in tiles") && launches == 1, "{report}");
        }
    });
}

#[test]
fn scatters_go_into_copies_or_are_sorted() {
    on_device(|| {
        let rng = &mut Rng::with_seed(4);
        let (x, few, many) =
            (small(rng, DType::F64, &[1500]), positions(rng, 1500, 3), positions(rng, 1500, 1500));
        let histogram = "let mut h = [0.0; 3]; h[p[i]] += x[i] for i in 0..600; h";
        assert!((4..10).contains(&check(histogram, &[&few, &x]).1));
        // The last write wins, as on the host.
        for reducer in ["", "+"] {
            let text = format!("y[i] = 7.0 + 0 * x[i]; y[p[i]] {reducer}= x[i]");
            assert!(check(&text, &[&x, &many]).1 > 9);
        }
    });
}

#[test]
fn sparse_rows_of_any_length_and_their_transpose() {
    on_device(|| {
        let rng = &mut Rng::with_seed(5);
        let lengths = [3, 0, 1300, 511, 513, 1, 768, 0];
        let entries = lengths
            .iter()
            .enumerate()
            .flat_map(|(row, &length)| (0..length).map(move |at| ([row, at], (1 + at % 5) as f64)));
        let a = Tensor::from_entries(&[8, 1400], &Format::csr(), entries).unwrap();
        let [x, wide, z] =
            [&[1400][..], &[1400, 2], &[8]].map(|shape| small(rng, DType::F64, shape));
        for (text, other) in
            [("y[i] last= A[i,j] * x[j]", &x), ("Y[i,k] += A[i,j] * X[j,k]", &wide)]
        {
            assert!(check(text, &[&a, other]).0.contains("long rows in windows"));
        }
        assert!(check("y[j] += A[i,j] * z[i]", &[&a, &z]).1 > 9);
    });
}

#[test]
fn random_numbers_are_those_of_the_host() {
    on_device(|| {
        _ = check(
            "y[i] = random::uniform(key, i) for i in 0..100",
            &[&Tensor::from(redpoll::Scalar::U64(7))],
        )
    });
}

#[test]
fn a_long_sum_of_f32_is_accurate_and_the_same_in_every_run() {
    let Some(device) = device() else { return };
    let (x, jit) = (vec![0.1f32; 1 << 22], Jit::new().unwrap());
    for device in [device, device.as_gpu()] {
        let sum = jit.kernel_with("s += x[i]", &Options::new().device(device)).unwrap();
        let sums = [(); 3].map(|()| sum.eval(&x).unwrap().as_slice::<f32>().unwrap()[0]);
        assert!((sums[0] / 419_430.4 - 1.0).abs() < 1e-5 && sums == [sums[0]; 3], "{sums:?}");
    }
}

/// With cuBLAS, these go to it.
#[test]
fn large_products_in_either_order_of_each_matrix() {
    let Some(device) = device() else { return };
    let (rng, jit) = (&mut Rng::with_seed(6), Jit::new().unwrap());
    for (text, shapes) in [
        ("C[i,j] += A[i,k] * B[k,j]", [&[70, 60][..], &[60, 80]]),
        ("C[i,j] += A[k,i] * B[j,k+1] for k in 0..60", [&[60, 70], &[80, 62]]),
        ("C[b,j,i] += -A[b,i,k] * B[b,k,j]", [&[2, 70, 60], &[2, 60, 80]]),
    ] {
        let [a, b] = shapes
            .map(|shape| small(rng, if shape.len() == 2 { DType::F32 } else { DType::F64 }, shape));
        let [expected, found] = [None, Some(device)].map(|device| {
            jit.kernel_with(text, &Options::new().device(device)).unwrap().eval((&a, &b)).unwrap()
        });
        assert_eq!(found, expected, "{text}");
    }
}
