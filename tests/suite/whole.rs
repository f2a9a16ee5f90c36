//! The optimisations that whole programs need. Each case must be optimised, and agree with the interpreter.

use fastrand::Rng;
use redpoll::{DType, ErrorKind, Jit, Options, Stage, Tensor, Transform};

use crate::support::*;

/// Inputs of small whole numbers, by their shapes.
fn inputs(shapes: &[&[usize]]) -> Vec<Tensor> {
    let mut rng = Rng::with_seed(1);
    shapes.iter().map(|shape| small(&mut rng, DType::F64, shape)).collect()
}

fn shown(text: &str, options: &Options, stage: Stage, inputs: &[Tensor]) -> String {
    let kernel = Jit::new().unwrap().kernel_with(text, options).unwrap();
    let mut outputs = vec![Tensor::default(); kernel.outputs().len()];
    kernel.show(stage, inputs, &mut outputs[..]).unwrap()
}

#[track_caller]
fn agrees(text: &str, inputs: &[Tensor]) -> redpoll::Result<Tensor> {
    Suite::new(&Jit::new().unwrap(), text, Match::Within(1e-12)).run(&Vec::from_iter(inputs))
}

/// Checks the text at sizes around those of vectors, jams and bands. An extent of 0 in `shapes` stands for the size.
#[track_caller]
fn agrees_at_every_size(text: &str, shapes: &[&[usize]]) {
    let suite = Suite::new(&Jit::new().unwrap(), text, Match::Within(1e-12));
    for n in [1, 2, 3, 5, 16, 37] {
        let sized = |shape: &&[usize]| {
            Vec::from_iter(shape.iter().map(|&extent| if extent == 0 { n } else { extent }))
        };
        let shapes = Vec::from_iter(shapes.iter().map(sized));
        let inputs = inputs(&Vec::from_iter(shapes.iter().map(|shape| &shape[..])));
        suite.run(&Vec::from_iter(&inputs)).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn each_transform_applies_and_keeps_the_result() {
    use Transform::*;
    let cases: &[(Transform, &str, &[&[usize]])] = &[
        (
            Hoist,
            "let mut u = x; for t in 0..9 { let m += x[i] * x[i]; u = u * 0.5 + m }; u",
            &[&[0]],
        ),
        (
            Reindex,
            "y[i,j] = x[(4 * i + j) / 4, (4 * i + j) % 4] for i in 0..len(x), j in 0..4",
            &[&[0, 4]],
        ),
        (Unroll, "d[i,j] += P[i,c] * P[j,c] for c in 0..3; y[i,j] = sqrt(abs(d[i,j]))", &[&[0, 3]]),
        (
            Select,
            "let mut s = 0.0; for i in 0..len(x) { if x[i] > s { s = s + 1.0 } else { s = s * 0.5 } }; s",
            &[&[0]],
        ),
        (Join, "a += x[i] * w[i]; b += x[i] * x[i]; (a, b)", &[&[0], &[0]]),
        (Join, "a[i] += A[i,j] * x[j]; b[j] += A[i,j] * x[i]; (a, b)", &[&[0, 0], &[0]]),
        (
            Interchange,
            "let mut Y = X; for j in 1..len(X, 1) { Y[i,j] = 0.5 * Y[i,j-1] + X[i,j] }; Y",
            &[&[0, 0]],
        ),
        (Regroup, "let mut s = 1.0; s -= x[i] * x[i]; s", &[&[0]]),
        (
            Fuse,
            "D[i,j] = x[i] - x[j]; a[i] += D[i,j] * D[i,j]; b[i] max= D[i,j] * x[j]; (a, b)",
            &[&[0]],
        ),
    ];
    for &(transform, text, shapes) in cases {
        let sized = Vec::from_iter(shapes.iter().map(|shape| {
            Vec::from_iter(shape.iter().map(|&extent| if extent == 0 { 50 } else { extent }))
        }));
        let inputs = inputs(&Vec::from_iter(sized.iter().map(|shape| &shape[..])));
        let [with, without] = [Options::new(), Options::new().without(transform)]
            .map(|options| shown(text, &options, Stage::Transformed, &inputs));
        assert_ne!(with, without, "{transform:?} does nothing to {text}");
        agrees_at_every_size(text, shapes);
    }
}

#[test]
fn products_in_disguise_go_to_the_library() {
    let square: &[usize] = &[70, 70];
    let cases: &[(&str, &[&[usize]])] = &[
        (
            "let mut C = [1000.0; len(A), len(B, 1)]; C[i,j] += A[i,k] * B[k,j]; C",
            &[square, square],
        ),
        ("let mut C = A; C[i,j] -= A[i,k] * B[k,j]; C", &[square, square]),
        ("C[i,j] += A[i,k] * B[k,j] / 8.0", &[square, square]),
        ("C[i,j] += 1.5 * A[i,k] * B[j,k] + 1.5 * B[i,k] * A[j,k]", &[square, square]),
        ("C[i,j] += A[k,i] * A[k,j]", &[square]),
        ("C[i,j] += (A[k,i] - 1.0) * (A[k,j] - 1.0)", &[square]),
        ("C[b,i,j] += A[b,i,k] * B[b,j,k]", &[&[2, 66, 65], &[2, 67, 65]]),
    ];
    for &(text, shapes) in cases {
        let inputs = inputs(shapes);
        let loops = shown(text, &Options::new(), Stage::Loops, &inputs);
        assert!(loops.contains("matrix product"), "{text}\n{loops}");
        agrees(text, &inputs).unwrap();
    }
}

#[test]
fn edges_wrap_and_clamp_at_every_size() {
    for text in [
        "let n = len(A); Y[i,j] = A[(i + 1) % n, j] + A[i, (j + n - 1) % n] for i in 0..n, j in 0..n",
        "let n = len(A); Y[i,j] = A[max(i - 2, 0), min(j + 3, n - 1)] for i in 0..n, j in 0..n",
        "let n = len(A); Y[i,j] = A[i, remainder(j - 7, n)] for i in 0..n, j in 0..n",
        "let n = len(A); Y[i,j] = if j == 0 || j == n - 1 { 0.0 } else { A[i,j-1] + A[i,j+1] } for i in 0..n, j in 0..n",
        "let n = len(A); Y[i,j] += A[i, clip(j + k - 2, 0, n - 1)] for i in 0..n, j in 0..n, k in 0..5",
        "let n = len(A); let mut Y = A; for i in 0..n { for j in 1..n { Y[i,j] += Y[i,j-1] - Y[(i + 1) % n, j] } }; Y",
    ] {
        agrees_at_every_size(text, &[&[0, 0]]);
    }
}

#[test]
fn a_stencil_writes_new_memory_and_then_its_border() {
    let sweeps = |step: &str| {
        format!("let mut A = X; let (n, m) = (len(X), len(X, 1)); for t in 0..3 {{ {step} }}; A")
    };
    let texts = [
        sweeps("A[i,j] = A[i-1,j] + A[i+1,j] - A[i,j+2] for i in 1..n-1, j in 0..m-2"),
        sweeps("A[i,j] += A[i,j-1] - A[i,j+1] for i in 0..n, j in 1..m-1"),
        sweeps("A[i,j] max= A[i,m-1-j] - A[0,j]"),
        // Whether this border is thin is known only at run time.
        sweeps("A[i,j] -= A[i-1,j] + A[i,j-1] for i in 1..n, j in 1..n-1"),
        sweeps(
            "let B[i,j] = A[i-2,j-1] for i in 2..n, j in 1..m; A[i,j] += B[i,j] for i in 0..len(B), j in 0..len(B, 1)",
        ),
    ];
    for text in &texts {
        agrees_at_every_size(text, &[&[0, 0]]);
        agrees_at_every_size(text, &[&[0, 70]]);
    }
    let loops = shown(&texts[0], &Options::new(), Stage::Loops, &inputs(&[&[70, 70]]));
    assert!(!loops.contains("buffer part"), "{loops}");
    // The range runs past the rows.
    let error = agrees(&texts[3], &inputs(&[&[70, 40]])).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::OutOfRange, "{error}");
}

#[test]
fn a_test_shares_its_work_with_the_arm_that_it_guards() {
    let costly = "exp(x[i] * 0.1) * sin(x[i]) * cos(x[i] + 2)";
    let texts = [
        format!("y[i] = if x[i] > -2 && {costly} < 0.1 {{ 1 + {costly} }} else {{ 0 }}"),
        format!(
            "y[i] = if x[i] > -2 && {costly} < 0.1 && x[i] != 3 {{ 1 + {costly} }} else {{ 0 }}"
        ),
        format!("y[i] = (if x[i] > -2 {{ x[i+1] * {costly} }} else {{ 0 }}) + {costly}"),
    ];
    for text in &texts {
        agrees_at_every_size(text, &[&[0]]);
        let lowered = shown(text, &Options::new(), Stage::Lowered, &inputs(&[&[50]]));
        assert_eq!(lowered.matches("= exp ").count(), 1, "{lowered}");
    }
}

#[test]
fn work_that_moves_out_fails_only_if_it_is_reached() {
    for text in [
        "y[i] = if x[i] > 0.0 { let d += w[j] * x[j]; d } else { 0.0 }",
        "let mut u = x; for t in 0..x[0] as i64 { u = u + { let d += w[j] * x[j]; d } }; u",
        "let mut u = x; for t in 0..3 { if u[0] > 0.0 { u = u + { let d += w[j] * x[j]; d } } }; u",
    ] {
        let suite = Suite::with(&Jit::new().unwrap(), text, Match::Equal, |options| {
            options.inputs(["x", "w"])
        });
        let (negative, positive, short) =
            (vector(&[-1.0; 9]), vector(&[1.0; 9]), vector(&[1.0; 2]));
        suite.run(&[&negative, &short]).unwrap();
        suite.run(&[&positive, &negative]).unwrap();
        assert_eq!(suite.run(&[&positive, &short]).unwrap_err().kind(), ErrorKind::Extent);
    }
}

#[test]
fn a_division_outside_a_reduction_is_correctly_rounded() {
    let mut rng = Rng::with_seed(3);
    let x = filled(DType::F64, &[1000], || rng.f64());
    for text in [
        "y[i] = x[i] / 3.0",
        "y[i] = x[i] / x[0]",
        "let mut u = x; for t in 0..3 { u = u / x[1] }; u",
    ] {
        Suite::new(&Jit::new().unwrap(), text, Match::Exact).run(&[&x]).unwrap();
    }
}

#[test]
fn explain_names_the_costs_that_another_text_may_avoid() {
    let cases: &[(&str, &[&[usize]])] = &[
        (
            "let mut s = 0.0\nfor i in 0..len(x) {\n  let mut u = x\n  u[i] = s\n  s += u[0]\n}\ns",
            &[&[4]],
        ),
        (
            "let mut B = A\nfor t in 0..9 {\n  let C[i,j] = B[j,i]\n  B = cholesky(C)\n}\nB",
            &[&[0, 0]],
        ),
        ("let mut s = 0.0\nfor i in 0..len(x) { s = 0.5 * s + x[i] }\ns", &[&[4]]),
        ("let mut u = x\n\nfor i in 1..len(x) { u[i] = sin(u[i-1]) }\nu", &[&[4]]),
        ("let mut s = x[0]\nwhile s > 1.0 { s = s / 2.0 }\ns", &[&[4]]),
        ("let mut s = 1.0\ns /= x[i]\ns", &[&[4]]),
        ("let mut h = [0.0; 9]\nh[abs(x[i]) as i64] += x[i]\nh", &[&[4]]),
        ("y[i] = polygamma(0, x[i])", &[&[4]]),
        ("m[i] max= X[i,j]; Y[i,j] = exp(X[i,j] - m[i])", &[&[4, 4]]),
    ];
    let report = |&(text, shapes): &(&str, &[&[usize]])| {
        let storage = shown(text, &Options::new(), Stage::Storage, &inputs(shapes));
        format!(
            "{text}\n{}",
            storage.split_once("may avoid:\n").map_or("  none\n", |parts| parts.1)
        )
    };
    insta::assert_snapshot!(Vec::from_iter(cases.iter().map(report)).join("\n"));
}

#[test]
fn an_element_that_was_just_stored_is_not_loaded_again() {
    let text = "let mut y = x; let mut s = 0.0; for i in 0..len(x) { y[i] = x[i] / (s + 9); s = y[i] }; (y, s)";
    let lowered = shown(text, &Options::new(), Stage::Lowered, &inputs(&[&[50]]));
    let (_, body) = lowered.split_once("div ").unwrap();
    assert!(!body.contains("f64 = load"), "{lowered}");
    agrees_at_every_size(text, &[&[0]]);
}

#[test]
fn a_search_for_the_nearest_point_holds_one_tile_of_the_distances() {
    let search = "S[i,j] += square(Q[i,k] - P[j,k]); (d[i], at[i]) argmin= (S[i,j], j)";
    for last in [
        "y[i] = at[i]",
        "y[i] = d[i] + at[i]",
        "y[i] = d[i] + at[len(at)-1-i]",
        "Y[i,j] = S[i,j] * at[i]",
    ] {
        let text = format!("{search}; {last}");
        agrees_at_every_size(&text, &[&[0, 3], &[0, 3]]);
        let loops = shown(&text, &Options::new(), Stage::Storage, &inputs(&[&[300, 5], &[200, 5]]));
        let is_tile =
            |line: &str| line.contains("S.") && line.contains("is stored one tile at a time");
        assert!(loops.lines().any(is_tile), "{loops}");
    }
}
