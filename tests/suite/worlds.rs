//! The eight rules of worlds, the cache, and both under threads.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use redpoll::Property::*;
use redpoll::{Batch, Change, ErrorKind, Formula, Function, Jit, Kernel, Options, Report, Scalar};

fn at(kernel: &Kernel, x: impl Into<Scalar>) -> f64 {
    kernel.eval(&redpoll::Tensor::from(x.into())).unwrap().view().get(&[]).unwrap().to_f64()
}

/// Each stale kernel, with the operator and the change that made it so.
fn stale(report: &Report) -> Vec<(&str, &str, Change)> {
    report
        .stale
        .iter()
        .flat_map(|entry| {
            entry.causes.iter().map(|cause| (&*entry.kernel, &*cause.operator, cause.change))
        })
        .collect()
}

#[test]
fn handles_are_send_sync_and_clone() {
    fn shared<T: Send + Sync + Clone>(value: T) -> T {
        value.clone()
    }
    let jit = shared(Jit::new().unwrap());
    let (kernel, mut formula) =
        (shared(jit.kernel("y = -x").unwrap()), shared(jit.formula::<f64, f64>("-x").unwrap()));
    assert_eq!(
        thread::spawn(move || at(&kernel, 1.0) + formula.call(2.0).unwrap()).join().unwrap(),
        -3.0
    );
}

#[test]
fn each_change_or_batch_is_one_world() {
    let jit = Jit::new().unwrap();
    let worlds = [
        Ok(jit.world()),
        jit.define("fn f(a, b) = a + b; fn g(a) = a"),
        jit.define_fn("f", |a: i32, b: i32| a.wrapping_add(b)),
        jit.declare("f", [Associative, Commutative]),
        jit.apply(Batch::new().redefine("fn g(a) = -a").declare("g", [Involution]).remove("f")),
    ];
    assert_eq!(worlds.map(|world| world.unwrap().number()), [0, 1, 2, 3, 4]);
}

#[test]
fn a_handle_stays_in_its_world_even_for_later_compiles() {
    let jit = Jit::new().unwrap();
    let first = jit
        .define("fn top(x) = middle(x); fn middle(x) = bottom(x); fn bottom(x) = x + 1")
        .unwrap();
    let old = jit.kernel("y = top(x)").unwrap();
    let second = jit.redefine("fn bottom(x) = x + 2").unwrap();
    let new = jit.kernel("y = top(x)").unwrap();
    assert_eq!(
        [at(&new, 0.0), at(&old, 0.0), at(&old, 0), at(&old.clone(), 0f32)],
        [2.0, 1.0, 1.0, 1.0]
    );
    assert_eq!([old.world(), new.world()], [first, second]);

    let report = jit.refresh();
    assert_eq!((report.world, old.world()), (second, second));
    assert_eq!(stale(&report), [("y = top(x)", "bottom", Change::Redefined); 3]);
    let compiles = jit.cache_stats().compiles;
    assert_eq!(at(&old, 0.0), 2.0);
    assert_eq!(jit.cache_stats().compiles, compiles, "the newer handle's code serves both");
}

#[test]
fn refresh_drops_exactly_the_code_whose_lookups_differ() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x + 1; fn unused(x) = x; fn plus(a, b) = a + b; fn lib::g(x) = abs(x)")
        .unwrap();
    let texts = [
        "y = f(x)",
        "dead = unused(x); y = x",
        "y = x + unused(1) * 0",
        "y = 0; y plus= x",
        "y = lib::g(x)",
        "fn f(x) = x; y = f(x)",
    ];
    let kernels = texts.map(|text| jit.kernel(text).unwrap());
    let after = |change: redpoll::Result<_>, expected: &[(usize, &str, Change)]| {
        change.unwrap();
        let (report, compiles) = (jit.refresh(), jit.cache_stats().compiles);
        let mut found = stale(&report);
        found.sort_by_key(|entry| texts.iter().position(|text| *text == entry.0));
        assert_eq!(
            found,
            expected
                .iter()
                .map(|&(at, name, change)| (texts[at], name, change))
                .collect::<Vec<_>>()
        );
        kernels.iter().for_each(|kernel| assert!(at(kernel, 1.0).is_finite()));
        assert_eq!(jit.cache_stats().compiles - compiles, expected.len() as u64);
    };
    kernels.iter().for_each(|kernel| assert!(at(kernel, 1.0).is_finite()));
    after(jit.define("fn other(x) = x"), &[]);
    after(jit.define("fn f(x: f32) = x; fn f(a, b) = a"), &[]);
    after(jit.define("fn f(x: f64) = x"), &[(0, "f", Change::Defined)]);
    after(
        jit.redefine("fn unused(x) = 2 * x"),
        &[(1, "unused", Change::Redefined), (2, "unused", Change::Redefined)],
    );
    after(jit.declare("plus", [Associative]), &[(3, "plus", Change::Properties)]);
    after(jit.define("fn lib::abs(x) = x"), &[(4, "lib::abs", Change::Defined)]);
    after(jit.remove("lib::abs"), &[(4, "lib::abs", Change::Removed)]);
}

#[test]
fn a_broken_kernel_fails_and_never_falls_back() {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x + 1").unwrap();
    let (kernel, mut formula) =
        (jit.kernel("y = f(x)").unwrap(), jit.formula::<f64, f64>("f(x)").unwrap());
    assert_eq!((at(&kernel, 1.0), formula.call(1.0).unwrap()), (2.0, 2.0));
    jit.remove("f").unwrap();
    assert_eq!(jit.refresh().stale.len(), 2);
    for _ in 0..2 {
        assert_eq!(kernel.eval(1.0).unwrap_err().kind(), ErrorKind::UnknownOperator);
        assert_eq!(formula.call(1.0).unwrap_err().kind(), ErrorKind::UnknownOperator);
    }
    jit.define("fn f(x) = x + 5").unwrap();
    assert!(kernel.eval(1.0).is_err(), "it is still in the world without `f`");
    jit.refresh();
    assert_eq!((at(&kernel, 1.0), formula.call(1.0).unwrap()), (6.0, 6.0));
}

#[test]
fn redefining_drops_properties_unless_restated() {
    let jit = Jit::new().unwrap();
    let laws = || [Associative, Identity(0.into())];
    jit.apply(Batch::new().define("fn plus(a, b) = a + b").declare("plus", laws())).unwrap();
    let sum = jit.kernel("s plus= x").unwrap();
    jit.apply(Batch::new().redefine("fn plus(a, b) = b + a").declare("plus", laws())).unwrap();
    jit.refresh();
    assert_eq!(at(&sum, 2.0), 2.0);
    jit.redefine("fn plus(a, b) = a + b").unwrap();
    jit.refresh();
    assert_eq!(sum.eval(2.0).unwrap_err().kind(), ErrorKind::Property);
}

#[test]
fn overloads_and_built_ins_are_per_jit() {
    let (jit, other) = (Jit::new().unwrap(), Jit::new().unwrap());
    jit.define("fn kind(x) = 0; fn kind(x: f32) = 32; fn narrow(x: i64) = 64").unwrap();
    jit.define_fn("kind", |_: u8| 8u8).unwrap();
    let kind = jit.kernel("y = kind(x)").unwrap();
    assert_eq!([at(&kind, 1.0), at(&kind, 1f32), at(&kind, 1u8)], [0.0, 32.0, 8.0]);
    let narrow = jit.kernel("y = narrow(x)").unwrap();
    assert_eq!((at(&narrow, 1u8), narrow.eval(1.0).unwrap_err().kind()), (64.0, ErrorKind::Type));
    jit.redefine("fn exp(x) = 1 + x").unwrap();
    assert_eq!(
        [&jit, &other].map(|jit| at(&jit.kernel("y = sigmoid(x)").unwrap(), -1.0)),
        [1.0 / 3.0, 1.0 / (1.0 + 1f64.exp())]
    );
    assert_eq!(
        other.kernel("y = kind(x)").unwrap().eval(1.0).unwrap_err().kind(),
        ErrorKind::UnknownOperator
    );
}

#[test]
fn a_running_call_finishes_in_its_world_and_then_frees_it() {
    let (jit, gate, token) = (Jit::new().unwrap(), Arc::new(Barrier::new(2)), Arc::new(()));
    let (inside, held) = (gate.clone(), token.clone());
    jit.define_fn("pause", move |x: f64| {
        x + f64::from(
            inside.wait().is_leader() | inside.wait().is_leader() | (Arc::strong_count(&held) > 0),
        )
    })
    .unwrap();
    jit.define("fn f(x) = 10 * x").unwrap();
    let kernel = jit.kernel("y = f(pause(x))").unwrap();
    thread::scope(|scope| {
        let call = scope.spawn(|| at(&kernel, 1.0));
        gate.wait();
        jit.apply(Batch::new().redefine_fn("pause", |x: f64| x).redefine("fn f(x) = -x")).unwrap();
        assert_eq!(jit.refresh().stale.len(), 1);
        assert_eq!((at(&kernel, 1.0), Arc::strong_count(&token)), (-1.0, 2));
        gate.wait();
        assert_eq!(call.join().unwrap(), 20.0);
    });
    assert_eq!(Arc::strong_count(&token), 1);
}

#[test]
fn an_operator_may_call_back_into_its_jit() {
    let jit = Jit::new().unwrap();
    let (inner, again) = (
        jit.kernel("t[i] += i * j for i in 0..4, j in 0..n; s += t[i] * t[3-i]").unwrap(),
        jit.clone(),
    );
    jit.define_fn("nested", move |n: i64| at(&inner, n) + again.refresh().stale.len() as f64)
        .unwrap();
    let outer =
        jit.kernel("t[i] += j + i for i in 0..2, j in 0..x; s += nested(t[i]) + t[1-i]").unwrap();
    assert_eq!(at(&outer, 2), 4.0 * 9.0 + 4.0);
}

#[test]
fn threads_that_miss_together_compile_once_and_block_no_one_else() {
    let jit = Jit::new().unwrap();
    let (started, has_started) = mpsc::channel();
    let gate = Arc::new(Barrier::new(2));
    let inside = gate.clone();
    let generator = Batch::new().define_staged("slow", move |_| {
        started.send(()).unwrap();
        inside.wait();
        Function::parse("|x| x")
    });
    jit.apply(generator).unwrap();
    let slow = jit.kernel("y = slow(x)").unwrap();
    thread::scope(|scope| {
        let calls = [(); 4].map(|()| scope.spawn(|| at(&slow, 3.0)));
        has_started.recv().unwrap();
        assert_eq!(at(&jit.kernel("y = -x").unwrap(), 1.0), -1.0);
        jit.define("fn f(x) = x").unwrap();
        jit.refresh();
        gate.wait();
        assert_eq!(calls.map(|call| call.join().unwrap()), [3.0; 4]);
    });
    assert_eq!(jit.cache_stats().compiles, 2);
}

#[test]
fn the_cache_keeps_to_its_budget_and_spares_what_is_used() {
    let jit = Jit::new().unwrap();
    let hot = jit.kernel("y = -x").unwrap();
    at(&hot, 0.0);
    let budget = jit.cache_stats().bytes * 5;
    jit.set_cache_budget(budget);
    let kernels: Vec<_> = (0..40).map(|n| jit.kernel(format!("y = x + {n}")).unwrap()).collect();
    for kernel in &kernels {
        at(kernel, 0.0);
        assert_eq!(at(&hot, 1.0), -1.0);
        assert!(jit.cache_stats().bytes <= budget);
    }
    let stats = jit.cache_stats();
    assert_eq!((stats.compiles, stats.evictions + stats.entries as u64), (41, 41));
    assert_eq!((at(&kernels[0], 1.0), jit.cache_stats().compiles), (1.0, 42));
    assert_eq!((at(&jit.kernel("y = -x").unwrap(), 2.0), jit.cache_stats().hits), (-2.0, 1));
    jit.set_cache_budget(0);
    assert_eq!((at(&hot, 3.0), jit.cache_stats().entries), (-3.0, 0));
}

#[test]
fn every_result_belongs_wholly_to_one_world() {
    let jit = Jit::new().unwrap();
    let definitions = |n| format!("fn up(x) = x + {n}; fn down(x) = x - 1000 * {n}");
    jit.define(&definitions(0)).unwrap();
    let kernel = jit.kernel("t[i] = up(x[i]); m max= t[i]; y[i] = down(m)  + t[i] - t[i]").unwrap();
    let formula: Formula<f64, f64> = jit.formula("down(up(x))").unwrap();
    let (published, done) = (AtomicU64::new(0), AtomicBool::new(false));
    let caller = |call: &mut dyn FnMut() -> Vec<f64>| {
        let mut last = 0.0;
        while !done.load(SeqCst) {
            let (floor, y) = (published.load(SeqCst) as f64, call());
            let world = y[0] / -999.0;
            assert!(
                world.fract() == 0.0 && y.iter().all(|&each| each == y[0]),
                "mixed worlds: {y:?}"
            );
            assert!(world >= floor && world >= last, "world {world} came after {floor} and {last}");
            last = world;
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| caller(&mut || kernel.eval(&[0.0; 40]).unwrap().to_vec().unwrap()));
        scope.spawn(|| {
            caller(&mut || {
                kernel
                    .eval(&[0i32; 9])
                    .unwrap()
                    .to_vec::<i32>()
                    .unwrap()
                    .into_iter()
                    .map(f64::from)
                    .collect()
            })
        });
        let mut own = formula.clone();
        scope.spawn(move || caller(&mut || vec![own.call(0.0).unwrap()]));
        for n in 1..=300 {
            jit.redefine(&definitions(n)).unwrap();
            jit.refresh();
            published.store(n, SeqCst);
            jit.set_cache_budget(if n % 7 == 0 { 0 } else { 1 << 20 });
            if n % 3 == 0 {
                kernel.eval(&[0.0; 3]).unwrap();
            }
        }
        done.store(true, SeqCst);
    });
}

#[test]
fn formulas_take_any_scalars() {
    let jit = Jit::new().unwrap();
    let mut mixed =
        jit.formula::<(u8, f32, bool), f32>("t = a * b; if c { t } else { -t }").unwrap();
    assert_eq!(
        [mixed.call((3, 0.5, true)).unwrap(), mixed.call((3, 0.5, false)).unwrap()],
        [1.5, -1.5]
    );
    let mut ratio = jit
        .formula_with::<[i32; 3], i32>("b / a", &Options::new().inputs(["a", "b", "spare"]))
        .unwrap();
    assert_eq!(ratio.call([0, 7, 0]).unwrap_err().message(), "integer division of 7 by zero");
    assert_eq!(ratio.call([-2, 7, 0]).unwrap(), -3);
    assert_eq!(jit.formula::<i64, i64>("s += k for k in 0..n").unwrap().call(5).unwrap(), 10);
    assert!(jit.formula::<u8, bool>("x + 1 == 0").unwrap().call(255).unwrap());
    let mut many =
        jit.formula::<(i32, u32, i64, u8, f32, bool), f64>("a + b + c + d + e + f").unwrap();
    assert_eq!(many.call((-1, 20, -300, 40, 0.5, true)).unwrap(), -239.5);
    assert_eq!(jit.formula::<(), f32>("1 / 4.0").unwrap().call(()).unwrap(), 0.25);
    assert_eq!(jit.formula::<f64, f64>("x > 0").unwrap_err().kind(), ErrorKind::Type);
}

#[test]
fn a_report_names_a_sparse_arguments_format() {
    let jit = Jit::new().unwrap();
    jit.define("fn scale(x) = 2 * x").unwrap();
    let a = redpoll::View::csr([1, 2], &[0u32, 1], &[1u32], &[3.0]).unwrap();
    jit.kernel("s += scale(A[i,j])").unwrap().eval(&a).unwrap();
    jit.redefine("fn scale(x) = 3 * x").unwrap();
    let report = jit.refresh().to_string();
    assert!(report.contains("for (f64[csr"), "{report}");
}
