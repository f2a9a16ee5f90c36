//! A failure on one rank comes back on all, and the next call works.

use std::time::{Duration, Instant};

use redpoll::{Cancel, ErrorKind, InOut, Jit, Limits, Options, Ranks, Result, Tensor};

use super::{by_rows, share};
use crate::support::on_ranks;

fn is_last(ranks: &Ranks) -> bool {
    ranks.rank() + 1 == ranks.count()
}

/// Checks that the last rank is named.
#[track_caller]
fn assert_blames<T>(ranks: &Ranks, result: Result<T>, kind: ErrorKind, words: &str) {
    let (Err(error), last) = (result, ranks.count() - 1) else { panic!("it did not fail") };
    assert_eq!((error.kind(), error.rank()), (kind, Some(last)), "{error}");
    assert!(error.message().contains(words), "{error}");
    assert!(last == 0 || error.message().contains(&format!("rank {last}")), "{error}");
}

const STEPS: &str = "
    y[i] = x[i]
    for t in 0..5 {
        let s += y[i]
        y[i] = pad(y[i-1], 0) + pad(y[i+1], 0) + s * 0 + if t == 3 { risky(x[p[i]]) } else { 0 }
    }";

#[test]
fn a_subscript_memory_and_a_panic_come_back_on_every_rank() {
    on_ranks(|ranks| {
        let jit = Jit::new().unwrap();
        jit.define_fn("risky", |x: f64| {
            if x < 0.0 { std::panic::resume_unwind(Box::new("below zero")) } else { x }
        })
        .unwrap();
        let kernel = by_rows(&jit, ranks, STEPS, &["x", "p"]);
        let (x, p) =
            (share(ranks, 4000, |_| 1.0), Vec::from_iter(ranks.share(4000).map(|at| at as i64)));
        let right = kernel.eval((&x, &p)).unwrap();
        let (mut far, mut negative, mut limits) = (p.clone(), x.clone(), Limits::new());
        if is_last(ranks) {
            (far[7], negative[7], limits) = (4000, -1.0, limits.memory(100));
        }

        let error = kernel.eval((&x, &far));
        assert_eq!(
            error.as_ref().unwrap_err().span().map(|span| &span.text()[span.range()]),
            Some("x[p[i]]")
        );
        assert_blames(
            ranks,
            error,
            ErrorKind::OutOfRange,
            "index 4000 is out of range for axis 0 of `x`, whose extent is 4000",
        );
        assert_eq!(kernel.eval((&x, &p)).unwrap(), right);
        assert_blames(
            ranks,
            kernel.eval((&negative, &p)),
            ErrorKind::Panic,
            "`risky(-1.0)` panicked: below zero",
        );
        assert_eq!(kernel.eval((&x, &p)).unwrap(), right);
        assert_blames(ranks, kernel.eval_within(&limits, (&x, &p)), ErrorKind::Limit, "bytes");
        assert_eq!(kernel.eval((&x, &p)).unwrap(), right);
        let wrong = if is_last(ranks) { kernel.eval(&x) } else { kernel.eval((&x, &p)) };
        assert_eq!(wrong.unwrap_err().kind(), ErrorKind::Argument);
        assert_eq!(kernel.eval((&x, &p)).unwrap(), right);
    });
}

#[test]
fn a_range_past_the_end_gives_the_whole_extent() {
    on_ranks(|ranks| {
        let (jit, x) = (Jit::new().unwrap(), share(ranks, 10, |_| 1.0));
        for (text, index) in [
            ("s += x[i] for i in 0..12", "11"),
            ("s += x[i] for i in -2..3", "-2"),
            ("s += if i > 10 { x[i] } else { 0 } for i in 0..12", "11"),
            ("y[i] = x[i] + x[i+1] for i in 0..10", "10"),
            ("y[i] = x[i]; y[10] = 1", "10"),
            ("x[-1]", "-1"),
        ] {
            let error = by_rows(&jit, ranks, text, &["x"]).eval(&x).unwrap_err();
            let (start, end) =
                (format!("index {index} is out of range for axis 0"), "whose extent is 10");
            assert!(
                error.message().contains(&start) && error.message().ends_with(end),
                "{text}: {error}"
            );
        }
    });
}

#[test]
fn one_ranks_deadline_or_token_stops_all() {
    on_ranks(|ranks| {
        let (jit, x) = (Jit::new().unwrap(), share(ranks, 100, |_| 1.0));
        for text in [
            "let mut s = 1.0; while s > 0 { s += x[i] }; s",
            "s += x[i]; while s > 0 { s += 1 }; s",
        ] {
            let kernel = by_rows(&jit, ranks, text, &["x"]);
            let below = share(ranks, 100, |_| -1.0);
            let right = kernel.eval(&below).unwrap();
            let soon = Limits::new().deadline(Instant::now() + Duration::from_millis(30));
            let limits = if is_last(ranks) { soon } else { Limits::new() };
            assert_blames(
                ranks,
                kernel.eval_within(&limits, &x),
                ErrorKind::TimedOut,
                "the deadline passed",
            );

            let token = Cancel::new();
            let limits = if is_last(ranks) { Limits::new().token(&token) } else { Limits::new() };
            token.cancel();
            assert_blames(
                ranks,
                kernel.eval_within(&limits, &x),
                ErrorKind::Cancelled,
                "cancelled",
            );
            assert_eq!(kernel.eval(&below).unwrap(), right);
        }
    });
}

#[test]
fn ranks_that_differ_get_an_error() {
    on_ranks(|ranks| {
        if ranks.count() == 1 {
            return;
        }
        let (jit, x, odd) = (Jit::new().unwrap(), share(ranks, 20, |_| 1.0), is_last(ranks));
        let other = by_rows(&jit, ranks, if odd { "s max= x[i]" } else { "s += x[i]" }, &["x"]);
        assert_blames(ranks, other.eval(&x), ErrorKind::Definition, "is not the one on rank 0");

        jit.define("fn f(x) = 2 * x").unwrap();
        jit.define_fn("g", |x: f64| x).unwrap();
        let kernel = by_rows(&jit, ranks, "s += f(x[i]) * g(w[j])", &["x"]);
        let sum = |w: &[f64]| kernel.eval((&x, w)).map(|sum| sum.as_slice::<f64>().unwrap()[0]);
        assert_eq!(sum(&[1.0]).unwrap(), 40.0);
        let edits: [(&dyn Fn(), f64); 2] = [
            (&|| jit.redefine("fn f(x) = 3 * x").map(drop).unwrap(), 60.0),
            (&|| jit.redefine_fn("g", |x: f64| 2.0 * x).map(drop).unwrap(), 120.0),
        ];
        for (edit, expected) in edits {
            edit();
            if odd {
                jit.refresh();
            }
            assert_blames(ranks, sum(&[1.0]), ErrorKind::Definition, "is not the one on rank 0");
            jit.refresh();
            assert_eq!(sum(&[1.0]).unwrap(), expected);
        }
        assert_blames(
            ranks,
            sum(if odd { &[1.0, 1.0] } else { &[1.0] }),
            ErrorKind::Extent,
            "passes `w` as f64[2]",
        );
        assert_blames(
            ranks,
            sum(if odd { &[2.0] } else { &[1.0] }),
            ErrorKind::Argument,
            "`w` has other values",
        );
        assert_eq!(sum(&[1.0]).unwrap(), 120.0);

        let wide = Tensor::zeros(redpoll::DType::F64, &[2, 3 + usize::from(odd)]).unwrap();
        assert_eq!(ranks.gather(&wide, 0).unwrap_err().kind(), ErrorKind::Extent);
    });
}

#[test]
fn ranks_that_take_different_paths_do_not_wait_for_ever() {
    on_ranks(|ranks| {
        let (jit, rank) = (Jit::new().unwrap(), ranks.rank() as f64);
        jit.define_fn("here", move |x: f64| x + rank).unwrap();
        for text in [
            "for t in 0..here(k) as i64 { u[i] = u[i] + pad(u[i-1], 0) }",
            "for t in 0..here(k) as i64 { u[i] = u[i] + pad(u[i+1], 0) }",
            "if here(k) > k { u[i] = u[i] + pad(u[i-1], 0) } else { let s += u[i]; u[i] = u[i] + s }",
        ] {
            let options =
                Options::new().ranks(ranks).shard("u", 0).inputs(["k", "u"]).outputs(["u"]);
            let result = jit
                .kernel_with(text, &options)
                .unwrap()
                .run(3.0, InOut(&mut share(ranks, 20, |_| 1.0)));
            match ranks.count() {
                1 => result.unwrap(),
                _ => assert!(result.unwrap_err().message().contains("different paths"), "{text}"),
            }
        }
    });
}

#[test]
fn options_that_cannot_hold_are_refused() {
    on_ranks(|ranks| {
        let (jit, on_ranks) = (Jit::new().unwrap(), Options::new().ranks(ranks));
        let refusal = |options: &Options| {
            let kernel = jit.kernel_with("y[i] = 2 * x[i]", options);
            kernel.and_then(|kernel| kernel.eval(&[1.0])).unwrap_err().to_string()
        };
        assert!(refusal(&Options::new().shard("x", 0)).contains("Options::ranks"));
        assert!(refusal(&on_ranks.clone().shard("q", 0)).contains("the inputs are (x)"));
        assert!(refusal(&on_ranks.clone().shard("x", 1)).contains("its rank is 1"));
        assert!(refusal(&on_ranks.clone().shard("y", 1)).contains("its rank is 1"));
        let task = jit.kernel_with("yield x; x", &on_ranks).unwrap().task::<f64>(1.0).map(drop);
        assert_eq!(task.unwrap_err().kind(), ErrorKind::Unsupported);
    });
}
