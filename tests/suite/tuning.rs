//! What the optimiser does, read from the stages that it prints.

use redpoll::Property::*;
use redpoll::{Backend, DType, Jit, Options, Stage, Tensor};

fn show_with(
    jit: &Jit,
    options: &Options,
    stage: Stage,
    text: &str,
    dtype: DType,
    ranks: &[usize],
) -> String {
    let inputs: Vec<_> =
        ranks.iter().map(|&rank| Tensor::zeros(dtype, &vec![2; rank]).unwrap()).collect();
    jit.kernel_with(text, options)
        .unwrap()
        .show(stage, &inputs[..], &mut Tensor::default())
        .unwrap()
}

fn show(stage: Stage, text: &str, ranks: &[usize]) -> String {
    show_with(&Jit::new().unwrap(), &Options::new(), stage, text, DType::F64, ranks)
}

#[test]
fn the_tensor_and_loop_stages_print() {
    let text = "fn damp(x) = x / (1.0 + abs(x)); t[i] += A[i,j] * x[j]; u[i] = 2 * t[i]; y[i] = damp(u[i])";
    let plain = show_with(
        &Jit::new().unwrap(),
        &Options::new().optimize(false),
        Stage::Loops,
        text,
        DType::F64,
        &[2, 1],
    );
    let stages =
        [Stage::Typed, Stage::Transformed, Stage::Loops].map(|stage| show(stage, text, &[2, 1]));
    // A tile has a row for every four vector registers, and other processors have twice as many as x86-64.
    let rows = if cfg!(target_arch = "x86_64") { "jam 4" } else { "jam 8" };
    let stages = stages.join("\n").replace(rows, "jam ROWS");
    insta::assert_snapshot!(format!("{stages}\n{plain}"));
}

#[test]
fn temporaries_disappear_or_shrink_to_tiles() {
    let buffers = |text, ranks| {
        let loops = show(Stage::Loops, text, ranks);
        (loops.matches("in scratch").count(), loops.matches("as one tile").count())
    };
    assert_eq!(buffers("a[i] = x[i] + 1; b[i] = exp(a[i]); s += a[i] * b[i]", &[1]), (0, 0));
    assert_eq!(
        buffers(
            "m[i] max= X[i,j]; E[i,j] = exp(X[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]",
            &[2]
        ),
        (0, 3)
    );
    // The one in scratch is the small operand, transposed.
    assert_eq!(buffers("G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]", &[3, 3, 2]), (1, 1));
    let loops = show(Stage::Loops, "G[x,e,i] += R[x,r,e] * D[r,i,j] * U[e,j]", &[3, 3, 2]);
    assert!(
        loops
            .lines()
            .any(|line| line.starts_with("buffer G_inner") && line.contains("tile along axis 1")),
        "{loops}"
    );
    assert_eq!(buffers("e[i] = exp(x[i]); y[i,j] = e[i] * e[j]", &[1]), (1, 0));
}

#[test]
fn loops_follow_strides_and_products_go_to_the_library() {
    assert!(
        show(Stage::Loops, "y[j] += A[i,j]", &[2])
            .contains("for j in 0..len(A.0, 1) (parallel, vector")
    );
    assert!(show(Stage::Loops, "s += A[j,i]", &[2]).contains("for i in 0..len(A.0, 1) (vector"));
    assert!(show(Stage::Loops, "C[i,j] += B[j,k] * A[k,i]", &[2, 2]).contains("matrix product"));
}

#[test]
fn properties_decide_for_a_users_operator_as_for_a_built_in() {
    let jit = Jit::new().unwrap();
    jit.define("fn top(a, b) = if a > b { a } else { b }; fn flip(a: i32) = 7 - a; fn shift(a: i32) = a + 3; fn back(a: i32) = a - 3").unwrap();
    let portable = Options::new().backend(Backend::Portable);
    let stage = |stage, text| show_with(&jit, &portable, stage, text, DType::I32, &[1]);
    let accumulators = || {
        stage(Stage::Machine, "s = 0; s top= x[i]")
            .lines()
            .filter(|line| line.contains("while"))
            .map(|line| line.matches("i32x4").count())
            .max()
    };
    let calls = || {
        stage(Stage::Transformed, "y[i] = back(shift(flip(flip(x[i]))))").matches("sub(").count()
    };
    assert_eq!((accumulators(), calls()), (Some(0), 3));
    jit.declare("top", [Associative, Commutative, Identity(f64::NEG_INFINITY.into())]).unwrap();
    jit.declare("flip", [Involution]).unwrap();
    jit.declare("shift", [Inverse("back".into())]).unwrap();
    assert_eq!((accumulators(), calls()), (Some(4), 0));

    let factored = || {
        show_with(
            &jit,
            &portable,
            Stage::Transformed,
            "s top= plus(x[i], z[j])",
            DType::F64,
            &[1, 1],
        )
        .contains("s_inner")
    };
    jit.define("fn plus(a: f64, b: f64) = a + b").unwrap();
    jit.declare("plus", [Associative, Commutative, Annihilator(f64::NEG_INFINITY.into())]).unwrap();
    assert!(!factored());
    jit.declare("plus", [DistributesOver("top".into())]).unwrap();
    assert!(factored());
    assert_eq!(
        jit.kernel("s top= plus(x[i], z[j])")
            .unwrap()
            .eval((&[1.0, 4.0], &[2.0, -1.0]))
            .unwrap()
            .as_slice::<f64>()
            .unwrap(),
        [6.0]
    );
}

#[test]
fn maths_functions_are_vectorised() {
    let (jit, portable) = (Jit::new().unwrap(), Options::new().backend(Backend::Portable));
    for call in
        ["exp(x[i])", "log(x[i])", "sin(x[i])", "cos(x[i])", "tanh(x[i])", "pow(x[i], x[i])"]
    {
        let code =
            show_with(&jit, &portable, Stage::Machine, &format!("y[i] = {call}"), DType::F64, &[1]);
        let is_arithmetic =
            |line: &&str| ["f64x2 = mul", "f64x2 = fma"].iter().any(|op| line.contains(op));
        assert!(code.lines().filter(is_arithmetic).count() >= 10, "{call}:\n{code}");
    }
}

#[test]
fn sparse_rows_drive_their_loops() {
    let a = Tensor::csr([1, 1 << 39], vec![0u32, 1], vec![1u64 << 38], vec![2.0]).unwrap();
    let kernel = Jit::new().unwrap().kernel("y[i] += A[i,j] * j").unwrap();
    assert!(kernel.show(Stage::Loops, &a, &mut [0.0]).unwrap().contains("steps A.0 level 1"));
    assert_eq!(kernel.eval(&a).unwrap().as_slice::<f64>().unwrap(), [2f64.powi(39)]);
}

#[test]
fn output_is_deterministic() {
    let text = "t[i] += A[i,j] * sin(x[j]); m max= t[i]; y[i] = pow(t[i], m) + pad(t[i-1], 0)";
    for (stage, backend) in [
        (Stage::Machine, Backend::Tuned),
        (Stage::Cranelift, Backend::Portable),
        (Stage::Assembly, Backend::Tuned),
    ] {
        let show = || {
            show_with(
                &Jit::new().unwrap(),
                &Options::new().backend(backend),
                stage,
                text,
                DType::F64,
                &[2, 1],
            )
        };
        assert!(show().contains("entry") && show() == show());
    }
}

#[cfg(target_arch = "x86_64")]
#[test]
fn only_the_tuned_back_end_is_wide() {
    let is_wide = is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi2");
    let count = |backend, pattern| {
        let text = show_with(
            &Jit::new().unwrap(),
            &Options::new().backend(backend),
            Stage::Assembly,
            "s += x[i] * z[i]",
            DType::F64,
            &[1, 1],
        );
        text.matches(pattern).count()
    };
    // Four in the unrolled loop, one in the loop of single vectors, and one in the masked tail.
    assert_eq!(
        count(Backend::Tuned, "vfmadd231pd ymm") + count(Backend::Tuned, "vfmadd213pd ymm"),
        if is_wide { 6 } else { 0 }
    );
    assert_eq!((count(Backend::Portable, "ymm"), count(Backend::Baseline, "vfmadd")), (0, 0));
    assert!(count(Backend::Baseline, "mulpd") >= 4);
}
