//! Faults that fuzzing and trials have found.

use redpoll::{Batch, Cancel, DType, ErrorKind, Jit, Limits, Settings, Stage, Tensor};

use crate::support::*;

#[test]
fn a_long_loop_around_an_empty_one_is_not_written_out() {
    let kernel =
        Jit::new().unwrap().kernel("y[i,j] = x[0] for i in 0..1 << 40, j in 0..0").unwrap();
    assert!(kernel.show(Stage::Machine, &[1.0], &mut Tensor::default()).unwrap().len() < 10_000);
}

#[test]
fn a_chain_of_shrinking_extents_stays_small() {
    let jit = Jit::new().unwrap();
    for link in ["x[i] = x[i] + x[i+1]\n", "x = [x[0] + 1; len(x) * 7 % 101]\n"] {
        let size = |links: usize| {
            jit.kernel(link.repeat(links))
                .unwrap()
                .show(Stage::Typed, &[1], &mut Tensor::default())
                .unwrap()
                .len()
        };
        assert!(size(400) < 5 * size(100), "{link}");
        Suite::new(&jit, &link.repeat(40), Match::Exact).run(&[&vector(&[1; 50])]).unwrap();
    }
}

#[test]
fn a_token_is_noticed_between_long_statements() {
    for statement in ["t = logdet(B)", "t = 0.0; t fold= B[i,j]"] {
        let (jit, token) = (Jit::new().unwrap(), Cancel::new());
        let limits = Limits::new().token(&token);
        let stop = move |x: f64| {
            token.cancel();
            x
        };
        jit.apply(Batch::new().define_fn("stop", stop).define("fn fold(a, b) = a / 2 + b"))
            .unwrap();
        let kernel = jit.kernel(format!("B[0,0] = stop(B[0,0]); {statement}")).unwrap();
        let error = kernel.run_within(&limits, &tensor(&[1.0; 4], &[2, 2]), &mut 0.0).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Cancelled, "{statement}");
    }
}

#[test]
fn recursion_counts_against_the_limit_on_memory() {
    let (jit, limits) = (Jit::new().unwrap(), Limits::new().depth(usize::MAX).memory(1 << 20));
    let kernel = jit.kernel("fn f(k) = if k == 0 { 0 } else { 1 + f(k - 1) }; f(n)").unwrap();
    kernel.run_within(&limits, 1000i64, &mut 0i64).unwrap();
    assert!(
        kernel
            .run_within(&limits, 5_000_000i64, &mut 0i64)
            .unwrap_err()
            .message()
            .contains("memory limit")
    );
    let kernel =
        jit.kernel("fn f(k) = if k == 0 { yield k; 0 } else { 1 + f(k - 1) }; f(n)").unwrap();
    let resume = |n: i64| kernel.task::<i64>(n).unwrap().resume_within(&limits, ());
    assert_eq!(resume(1000).unwrap(), Some(0));
    assert!(resume(5_000_000).unwrap_err().message().contains("memory limit"));
}

#[test]
fn a_superscript_is_no_part_of_a_name() {
    let jit = Jit::new().unwrap();
    assert_eq!(jit.kernel("x²").unwrap_err().kind(), ErrorKind::Syntax);
    assert!(jit.kernel("x₁ + x₂").unwrap().inputs().eq(["x₁", "x₂"]));
}

#[test]
fn a_closure_that_captures_a_tensor_may_first_appear_in_an_inner_loop() {
    let text = "let mut f = |z| z + k
        for a in 0..3 { for b in 0..len(p) { if a >= b { f = |z| z + p[k & 0] } } }
        f(k)";
    let suite =
        Suite::with(&Jit::new().unwrap(), text, Match::Equal, |options| options.inputs(["k", "p"]));
    for length in [1, 100] {
        let result =
            suite.run(&[&Tensor::new(vec![2i64], &[]).unwrap(), &vector(&vec![3i64; length])]);
        assert_eq!(result.unwrap().as_slice::<i64>().unwrap(), [5]);
    }
}

#[test]
fn the_limit_on_size_may_cut_a_block_that_was_expanded_before() {
    let text =
        "g[2 * n] += { let mut w = X[n,c] as f32; while w > 1 { w = w / 2 }; w } * w[c] as f32
        g[2 * n] += X[n,c] * w[c] as f32";
    let inputs = [&[9, 9][..], &[9]].map(|shape| Tensor::zeros(DType::F64, shape).unwrap());
    let compile = |size| {
        let kernel = Jit::new_with(&Settings::new().size(size))?.kernel(text)?;
        kernel.compile(&inputs[..], &mut Tensor::default())
    };
    for error in (1..).map_while(|size| compile(size).err()) {
        assert_eq!(error.kind(), ErrorKind::Limit, "{error}");
    }
}
