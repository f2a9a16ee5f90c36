//! What is stored, fused and shared among threads, and how a user sees and changes that.

use redpoll::{ErrorKind, Format, Options, Stage, Tag};

use super::*;

fn explained(array: &Array<f64>) -> (String, Tensor) {
    let mut result = Tensor::default();
    let text = Jit::new().unwrap().compile((), array).unwrap().explain((), &mut result).unwrap();
    (text, result)
}

fn peak(explanation: &str) -> usize {
    explanation.split_whitespace().nth_back(1).unwrap().parse().unwrap()
}

#[test]
fn a_plan_is_explained_and_drawn() {
    let (jit, x) = (Jit::new().unwrap(), Array::<f64>::placeholder("x", ["rows", "columns"]));
    let e = (&x - x.max(redpoll::array::KeepDims(1)).named("top")).exp().named("e");
    let (softmax, input) = (
        jit.compile(&x, &(&e / e.sum(1).named("total").expand_dims(1))).unwrap(),
        tensor(&[1.0; 6], &[2, 3]),
    );
    let [before, after] = [Stage::TypedGraph, Stage::TransformedGraph]
        .map(|stage| softmax.show(stage, &input, &mut Tensor::default()).unwrap());
    insta::assert_snapshot!(
        before + &after + &softmax.explain(&input, &mut Tensor::default()).unwrap()
    );
}

#[test]
fn a_chain_of_stored_temporaries_needs_the_memory_of_few() {
    let n = 10_000;
    let chain =
        (0..100).fold(Array::from(vec![1.0; n]), |x, _| (x.flip(0) + 1.0).tagged(Tag::Stored));
    let (text, result) = explained(&chain);
    assert!(result.to_vec::<f64>().unwrap() == vec![101.0; n]);
    assert!(text.matches("it is tagged so").count() >= 99, "{text}");
    assert!((2 * 8 * n..=3 * 8 * n).contains(&peak(&text)), "{}", peak(&text));
}

#[test]
fn tags_override_what_is_stored() {
    let x = Array::from(vec![0.0, 1.0]);
    let stores = |tag: Option<Tag>, reads: usize| {
        let own = x.exp().named("own");
        let own = tag.map_or(own.clone(), |tag| own.tagged(tag));
        let (text, result) = explained(&(1..reads).fold(&own + 1.0, |sum, _| sum + own.flip(0)));
        assert!(
            (result.to_vec::<f64>().unwrap()[0] - 2.0 - (reads - 1) as f64 * 1f64.exp()).abs()
                < 1e-12
        );
        text.contains("buffer own")
    };
    assert_eq!(
        [
            stores(None, 1),
            stores(Some(Tag::Stored), 1),
            stores(None, 2),
            stores(Some(Tag::Inlined), 2)
        ],
        [false, true, true, false]
    );
    let jit = Jit::new().unwrap();
    let error = jit
        .freeze(&(Array::<f64>::eye(2).sum(0).named("sums").tagged(Tag::Inlined) + 1.0))
        .unwrap_err();
    assert_eq!(error.message(), "`sums` cannot be inlined, because it is a reduction");
    assert_eq!(
        jit.freeze(&Array::<f64>::eye(3).with_format(Format::csc())).unwrap().view().format(),
        Format::csc()
    );
    let wrapped = Array::from(tensor(&[1.0], &[1, 1]));
    assert_eq!(
        jit.freeze(&wrapped.with_format(Format::csr())).unwrap().view().format(),
        Format::csr()
    );
    assert_eq!(
        jit.freeze(&(x.cumulative_sum(0).tagged(Tag::Inlined) + 1.0)).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
    let text = jit
        .kernel_with("t[i] = x[i] + 1; y[i] = 2 * t[i]", &Options::new().tag("t", Tag::Stored))
        .unwrap();
    assert!(
        text.explain(&[1.0], &mut [0.0]).unwrap().contains("is stored, because it is tagged so")
    );
}

#[test]
fn a_parallel_tag_picks_the_axis_or_names_the_race() {
    let jit = Jit::new().unwrap();
    let tagged = |text: &str, axis| {
        jit.kernel_with(text, &Options::new().tag("y", Tag::Parallel(axis))).unwrap()
    };
    let (a, p) = (filled(redpoll::DType::I64, &[3, 1 << 20], || 1.0), [1, 0, 1]);
    let by_columns = tagged("y = [0; 2, len(A, 1)]; y[p[i], j] += A[i,j]", 1);
    let plan = by_columns.show(Stage::Loops, (&a, &p), &mut Tensor::default()).unwrap();
    assert!(plan.lines().any(|line| line.contains("for j") && line.contains("parallel")), "{plan}");
    assert_eq!(
        by_columns.eval((&a, &p)).unwrap().to_vec::<i64>().unwrap(),
        [vec![1; 1 << 20], vec![2; 1 << 20]].concat()
    );
    let error =
        tagged("y = [0; 2, len(A, 1)]; y[p[i], j] += A[i,j]", 0).eval((&a, &p)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(
        error.message().matches("(p.1[i]), j]").count() == 2
            && error.message().contains("share out `i`"),
        "{error}"
    );
}

#[test]
fn siblings_and_chains_share_one_loop_over_tiles() {
    let text = "t[i,e] += D[i,j] * x[j,e]; u[i,e] += D[j,i] * x[j,e]; y[i,e] = t[i,e] * u[i,e]";
    let suite =
        Suite::with(&Jit::new().unwrap(), text, Match::Exact, |options| options.extent("j", 3));
    let mut rng = fastrand::Rng::with_seed(1);
    let (d, x) = (
        small(&mut rng, redpoll::DType::F64, &[3, 3]),
        small(&mut rng, redpoll::DType::F64, &[3, 1111]),
    );
    suite.run(&[&d, &x]).unwrap();
    let plan = suite.kernel().show(Stage::Loops, (&d, &x), &mut Tensor::default()).unwrap();
    assert_eq!(
        (plan.matches("for each tile").count(), plan.matches("as one tile").count()),
        (1, 2),
        "{plan}"
    );
}

#[test]
fn a_hook_rewrites_the_graph() {
    let (jit, x) = (Jit::new().unwrap(), Array::from(vec![1000.0]));
    let (graph, mut seen) = ((0..40).fold(x.exp().log(), |top, _| (&top + &top) / 2.0).sum(..), 0);
    let simpler = graph.rewrite(|own| {
        seen += 1;
        own.operands
            .first()?
            .operation()
            .filter(|inner| (own.name, inner.name) == ("log", "exp"))?
            .operands
            .pop()
    });
    let [before, after] =
        jit.freeze((&graph, &simpler)).unwrap().map(|result| result.to_vec::<f64>().unwrap()[0]);
    assert_eq!((before, after, seen), (f64::INFINITY, 1000.0, 83));
    assert_eq!(
        graph.rewrite(|_| Some(Array::zeros([2]))).shape().unwrap_err().message(),
        "the rewrite puts the shape [2] in place of [1]"
    );
}

#[test]
fn equal_statements_of_a_text_are_computed_once() {
    let (jit, a) = (Jit::new().unwrap(), tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2]));
    let text = "E[i,j] = exp(A[i,j]); F[k,l] = exp(A[k,l]); s[i] += E[i,j]; t[k] += F[k,l]; u[j] += F[i,j]; y[i] = s[i] * t[i] + u[i]";
    Suite::new(&jit, text, Match::Within(1e-13)).run(&[&a]).unwrap();
    let folds = |options: Options| {
        let plan =
            jit.kernel_with(text, &options).unwrap().show(Stage::Loops, &a, &mut Tensor::default());
        plan.unwrap().matches("= fold").count()
    };
    assert_eq!(
        [Options::new(), Options::new().without(redpoll::Transform::Merge)].map(folds),
        [2, 3]
    );
}

#[test]
fn placeholders_that_disagree_are_reported_with_their_shapes() {
    let [a, b] = ["a", "b"].map(|name| Array::<f64>::placeholder(name, ["n", "m"]));
    let sum = Jit::new().unwrap().compile((&a, &b), &(&a + &b)).unwrap();
    let error = sum.eval((&tensor(&[1.0; 6], &[2, 3]), &tensor(&[1.0; 4], &[2, 2]))).unwrap_err();
    assert!(error.to_string().contains("the shapes passed are [2, 3], [2, 2]"), "{error}");
}
