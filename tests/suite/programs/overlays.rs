//! Overlays: what they reach, how they stack, and how they refresh.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use redpoll::{Batch, ErrorKind, Function, Jit, Options};

use super::*;

fn overlay(jit: &Jit, name: &str, text: &str) {
    jit.apply(Batch::new().overlay(name, Batch::new().redefine(text))).unwrap();
}

fn under(jit: &Jit, overlays: &[&str], text: &str, x: f64) -> f64 {
    let suite = Suite::with(jit, text, Match::Within(1e-12), |options| {
        overlays.iter().fold(options, |options, name| options.overlay(name))
    });
    suite.run(&[&scalar(x)]).unwrap().to_vec().unwrap()[0]
}

#[test]
fn an_overlay_reaches_through_every_kind_of_call() {
    let jit = Jit::new().unwrap();
    jit.define(
        "fn inner(x) = exp(x); fn each(f, ..xs) { let mut s = 0; for x in xs { s += f(x) }; s }",
    )
    .unwrap();
    jit.define("fn down(x, n) = if n == 0 { exp(x) } else { down(x, n - 1) }").unwrap();
    jit.apply(Batch::new().define_staged("staged", |_| Function::parse("|x| exp(x)"))).unwrap();
    overlay(&jit, "cheap", "fn exp(x) = line(x); fn line(x) = 1 + x");
    for text in [
        "exp(x)",
        "inner(x)",
        "each(@inner, x)",
        "down(x, 3)",
        "staged(x)",
        "(@sin, @exp)[x as i64 / 2](x)",
        "exp([x])[0]",
        "1 / sigmoid(-x) - 1",
    ] {
        assert_eq!(under(&jit, &["cheap"], text, 2.0), 3.0, "{text}");
        assert!((under(&jit, &[], text, 2.0) - 2f64.exp()).abs() < 1e-12, "{text}");
    }
    assert_eq!(under(&jit, &["cheap"], "fn exp(x) = x; exp(x)", 2.0), 2.0);
    assert_eq!(
        jit.kernel_with("line(x)", &Options::new().overlay("cheap"))
            .unwrap()
            .eval(1.0)
            .unwrap_err()
            .kind(),
        ErrorKind::UnknownOperator
    );
    assert_eq!(
        jit.kernel_with("x", &Options::new().overlay("dear"))
            .unwrap()
            .eval(1.0)
            .unwrap_err()
            .message(),
        "unknown overlay `dear`"
    );
}

#[test]
fn the_last_overlay_comes_first_and_can_call_what_it_replaces() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x; fn fact(n) = if n < 1 { 1 } else { n * fact(n - 1) }").unwrap();
    overlay(&jit, "plus", "fn f(x) = f(x) + 1");
    overlay(&jit, "times", "fn f(x) = f(x) * 10; fn fact(n) = 2 * fact(n)");
    assert_eq!(under(&jit, &["plus", "times"], "f(x)", 1.0), 20.0);
    assert_eq!(under(&jit, &["times", "plus"], "f(x)", 1.0), 11.0);
    assert_eq!(under(&jit, &["times"], "fact(x)", 3.0), 6.0 * 16.0);
}

#[test]
fn an_overlay_does_not_apply_to_its_own_text() {
    let jit = Jit::new().unwrap();
    overlay(
        &jit,
        "tropical",
        "#[identity(inf)] fn add(a: f64, b: f64) = min(a, b); fn mul(a: f64, b: f64) = a + b",
    );
    assert_eq!(under(&jit, &["tropical"], "let v = [5, x]; s += v[i] * v[i] * 3; s", 2.0), 7.0);
}

#[test]
fn a_typed_replacement_leaves_other_types_alone() {
    let jit = Jit::new().unwrap();
    overlay(&jit, "wide", "fn sqrt(x: f64) -> f64 = -1");
    assert_eq!(under(&jit, &["wide"], "sqrt(x) + sqrt(x as f32) + sqrt(x as i32)", 4.0), 0.0);
}

#[test]
fn a_multiply_can_be_counted() {
    let (jit, count) = (Jit::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let seen = count.clone();
    let counting = Batch::new().define_fn("mul", move |a: f64, b: f64| {
        seen.fetch_add(1, SeqCst);
        a * b
    });
    jit.apply(
        Batch::new()
            .overlay("count", counting)
            .overlay("any", Batch::new().define("fn mul(a, b) = a * b; fn add(a, b) = a + b")),
    )
    .unwrap();
    let kernel = jit
        .kernel_with(
            "y[i] += A[i,j] * x[2 * j + 1]",
            &Options::new().overlay("count").overlay("any"),
        )
        .unwrap();
    let y = kernel
        .eval((&tensor(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[3, 2]), &[0.0, 10.0, 0.0, 100.0]))
        .unwrap();
    assert_eq!((y.to_vec::<f64>().unwrap(), count.load(SeqCst)), (vec![210.0, 430.0, 650.0], 6));
}

#[test]
fn overlays_are_cached_and_refreshed_like_definitions() {
    let jit = Jit::new().unwrap();
    overlay(&jit, "o", "fn sin(x) = x");
    let kernel = |text: &str, options: &Options| jit.kernel_with(text, options).unwrap();
    let (with, without) = (Options::new().overlay("o"), Options::new());
    let kernels = [
        kernel("sin(x)", &with),
        kernel("sin(x)", &with),
        kernel("sin(x)", &without),
        kernel("cos(x)", &with),
    ];
    let results =
        || kernels.each_ref().map(|kernel| kernel.eval(0.0).unwrap().to_vec::<f64>().unwrap()[0]);
    assert_eq!((results(), jit.cache_stats().compiles), ([0.0, 0.0, 0.0, 1.0], 3));
    overlay(&jit, "o", "fn sin(x) = x + 5");
    assert_eq!(results(), [0.0, 0.0, 0.0, 1.0]);
    let report = jit.refresh();
    assert!(
        report.stale.iter().all(|stale| stale.causes[0].operator == "o/sin")
            && !report.stale.is_empty(),
        "{report}"
    );
    assert_eq!((results(), jit.cache_stats().compiles), ([5.0, 5.0, 0.0, 1.0], 4));
    jit.apply(Batch::new().overlay("o", Batch::new().remove("sin").define("fn cos(x) = x - 7")))
        .unwrap();
    jit.refresh();
    assert_eq!(results(), [0.0, 0.0, 0.0, -7.0]);
}
