//! What tasks give, against answers worked out on paper.

use std::fmt::Debug;
use std::sync::Arc;

use redpoll::trace::{Val, for_range, suspend};
use redpoll::{
    Cancel, ErrorKind, Function, Inputs, Jit, Kernel, Limits, Options, Parts, Result, Task, Tensor,
    View,
};

use crate::sparse::{entries, listed};
use crate::support::{configurations, vector};

fn kernel(text: &str) -> Kernel {
    Jit::new().unwrap().kernel(text).unwrap()
}

/// Checks all that a kernel yields, in every configuration.
#[track_caller]
fn assert_yields<Y: Parts + PartialEq + Debug>(
    text: &str,
    inputs: impl Inputs + Copy,
    expected: &[Y],
) {
    for (name, options) in configurations() {
        let task =
            Jit::new().unwrap().kernel_with(text, &options).unwrap().task::<Y>(inputs).unwrap();
        assert_eq!(task.collect::<Result<Vec<_>>>().unwrap(), expected, "{name}: {text}");
    }
}

fn floats(tensor: Option<Tensor>) -> Vec<f64> {
    tensor.unwrap().to_vec().unwrap()
}

#[test]
fn yields_come_from_loops_and_branches() {
    assert_yields(
        "for k in 0..n { if k % 2 == 0 { yield k } else { yield -k; yield 9 } }",
        3,
        &[0i64, -1, 9, 2],
    );
    assert_yields(
        "yield 0; while x < 9 { x = x * 2; if x == 4 { continue }; yield x }",
        1f32,
        &[0f32, 2.0, 8.0, 16.0],
    );
    assert_yields(
        "s = 0; for v in x { s += v; yield (s, s > 2) }",
        &[1.5, 2.0],
        &[(1.5, false), (3.5, true)],
    );
    assert_yields("for k in 0..2 { yield }", (), &[(), ()]);
    assert_yields::<f64>("x + 1", 1.0, &[]);
    let endless =
        kernel("(a, b) = (0, 1); loop { yield a; (a, b) = (b, a + b) }").task::<i64>(()).unwrap();
    assert_eq!(endless.map(Result::unwrap).nth(50), Some(12_586_269_025));
}

#[test]
fn yields_come_from_every_kind_of_callee() {
    let count = "fn count(n) { for k in 0..n { yield k }; n };";
    // A callee starts from its beginning at each call, also when its value is dropped.
    assert_yields(
        &format!("{count} count(2); for k in 0..2 {{ yield 10 * count(k + 1) }}"),
        (),
        &[0i64, 1, 0, 10, 0, 1, 20],
    );
    let hanoi = "fn hanoi(n, a, b, c) { if n > 0 { hanoi(n - 1, a, c, b); yield (a, b); hanoi(n - 1, c, b, a) } }; hanoi(n, 0, 1, 2)";
    assert_yields(hanoi, 2, &[(0i64, 2i64), (0, 1), (2, 1)]);
    assert_yields(
        "fn each(..all) { for v in all { yield v as f64 } }; each(1, 2.5, true)",
        (),
        &[1.0, 2.5, 1.0],
    );
    let table =
        "let all = (count, |n| n, |n| { yield 7 * n; n }); for k in 0..3 { all[k](2 + 0 * k); }";
    assert_yields(&format!("{count} {table}"), (), &[0i64, 1, 14]);
    let permute = "fn permute(mut v, k) {
            if k == len(v) { yield 100 * v[0] + 10 * v[1] + v[2] }
            for j in k..len(v) { (v[k], v[j]) = (v[j], v[k]); permute(v, k + 1) }
        }
        permute(x, 0)";
    assert_yields(permute, &[1, 2, 3], &[123, 132, 213, 231, 312, 321]);
    assert_yields("for k in 1..3 { yield grad(|t| t * t * k)(x) }", 3.0, &[6.0, 12.0]);

    let jit = Jit::new().unwrap();
    jit.define("fn observe(x) { yield -x * x; x }").unwrap();
    let traced = Function::trace(|n: Val<i64>| {
        for_range(..n, Val::<f64>::new(1.0), |_, x| {
            redpoll::trace::call::<Val<f64>>("observe", x) + suspend::<Val<f64>>(x)
        })
    });
    let mut task = jit.kernel(&traced.unwrap()).unwrap().task::<f64>(1i64).unwrap();
    let all = [task.resume(), task.resume(), task.resume_with(4.0)].map(Result::unwrap);
    assert_eq!((all, task.result::<f64>().unwrap()), ([Some(-1.0), Some(1.0), None], 5.0));
}

#[test]
fn a_copy_shares_no_change() {
    let (x, counter) =
        (vector(&[0.0, 0.0]), kernel("for k in 0..9 { let by: f64 = yield x; x[k % 2] += by }"));
    let fresh = counter.task::<Tensor>(&x).unwrap();
    let mut first = fresh.clone();
    let kept = first.resume().unwrap();
    assert_eq!(floats(first.resume_with(1.0).unwrap()), [1.0, 0.0]);
    let mut second = first.clone();
    assert_eq!(floats(first.resume_with(2.0).unwrap()), [1.0, 2.0]);
    assert_eq!(
        floats(std::thread::spawn(move || second.resume_with(3.0)).join().unwrap().unwrap()),
        [1.0, 3.0]
    );
    for untouched in [kept, Some(x), fresh.clone().resume().unwrap()] {
        assert_eq!(floats(untouched), [0.0, 0.0]);
    }
}

#[test]
fn tensors_of_any_layout_go_in_and_out() {
    let columns = View::strided(&[1.0, 2.0, 3.0, 4.0], &[2, 2], &[1, 2], 0).unwrap();
    let power = kernel(
        "for k in 0..2 { let y[i] += A[i,j] * x[j]; let b: f64[_] = yield y; x = y + b }; A[0,1] = 9; A",
    );
    let sparse =
        listed([2, 2], "csc", &[([0, 0], 1.0), ([1, 0], 2.0), ([0, 1], 3.0), ([1, 1], 4.0)]);
    for a in [
        &columns as &dyn redpoll::Input,
        &sparse,
        &sparse.view(),
        &sparse.to_format(&"1:dense,0:dense".parse().unwrap()).unwrap(),
    ] {
        let mut task = power.task::<Tensor>((a, &[1.0, 0.0])).unwrap();
        assert_eq!(floats(task.resume().unwrap()), [1.0, 2.0]);
        assert_eq!(task.clone().resume_with(&[1.0; 3]).unwrap_err().kind(), ErrorKind::Extent);
        assert_eq!(floats(task.resume_with(&[0.0, -1.0]).unwrap()), [4.0, 6.0]);
        assert!(task.resume_with(&[0.0; 2]).unwrap().is_none());
        assert_eq!(floats(task.result().ok()), [1.0, 9.0, 2.0, 4.0]);
    }
    let chain = listed([900, 900], "csr", &[([0, 1], 2.0), ([1, 2], 3.0), ([2, 3], 5.0)]);
    let powers = kernel("B = A; for k in 0..2 { let C[i,j] += B[i,l] * A[l,j]; B = C; yield B }")
        .task::<Tensor>(&chain)
        .unwrap();
    let expected = [vec![(vec![0, 2], 6.0), (vec![1, 3], 15.0)], vec![(vec![0, 3], 30.0)]];
    assert_eq!(Vec::from_iter(powers.map(|power| entries(&power.unwrap()))), expected);
}

#[test]
fn each_copy_has_its_own_task_local_value() {
    let draws = kernel(
        "fn draw(n) = if n == 0 { task_local() } else { draw(n - 1) + 1 }; loop { let s += task_local() + 0 * x[i]; yield s + draw(2) }",
    );
    let mut task = draws.task_with::<i64>(&[0i64; 2], 10i64).unwrap();
    assert_eq!(task.resume().unwrap(), Some(32));
    let mut copy = task.clone();
    copy.set_local(20i64).unwrap();
    assert_eq!([task.resume().unwrap(), copy.resume().unwrap()], [Some(32), Some(62)]);
    assert_eq!([task.local::<i64>().unwrap(), copy.local().unwrap()], [10, 20]);

    let sums = kernel(
        "let (a, first) = task_local(); loop { let v = task_local().1; let s += a * v[i]; yield s + len(first) }",
    );
    let mut task = sums.task_with::<f64>((), (2.0, &[1.0])).unwrap();
    assert_eq!(task.resume().unwrap(), Some(3.0));
    task.set_local((0.0, &[1.0, 2.0, 3.0])).unwrap();
    assert_eq!(task.resume().unwrap(), Some(13.0));
    assert_eq!(floats(Some(task.local::<(f64, Tensor)>().unwrap().1)), [1.0, 2.0, 3.0]);
}

#[test]
fn a_task_keeps_its_world_and_then_frees_it() {
    let (jit, witness) = (Jit::new().unwrap(), Arc::new(1.0));
    let held = witness.clone();
    jit.define_fn("f", move |x: f64| x + *held).unwrap();
    let kernel = jit.kernel("loop { x = f(x); yield x }").unwrap();
    let mut old = kernel.task::<f64>(0.0).unwrap();
    old.resume().unwrap();
    jit.redefine_fn("f", |x: f64| x + 100.0).unwrap();
    jit.refresh();
    assert_eq!(kernel.task::<f64>(0.0).unwrap().resume().unwrap(), Some(100.0));
    let mut copy = old.clone();
    drop((old, kernel, jit));
    assert_eq!((copy.resume().unwrap(), Arc::strong_count(&witness)), (Some(2.0), 2));
    drop(copy);
    assert_eq!(Arc::strong_count(&witness), 1);
}

#[test]
fn a_frame_holds_only_what_is_live() {
    let sizes = |text: &str| {
        let mut task = kernel(text).task::<f64>(&vector(&[1.0; 1000])).unwrap();
        Vec::from_iter(
            std::iter::from_fn(|| task.resume().unwrap().map(|_| task.frame_bytes())).take(3),
        )
    };
    // Word 0 says where the task is.
    assert_eq!(sizes("t = exp(x); s += t[i] * t[i]; yield s"), [8]);
    assert_eq!(sizes("a += x[i]; b = a * 2; c = b + a; yield b; yield c; yield 1"), [16; 3]);
    assert_eq!(
        sizes("t[i] = x[i] * x[i] for i in 0..10; yield x[0]; yield t[1]; yield 1"),
        [88, 8, 8]
    );
    assert_eq!(sizes("s = 0.0; for k in 0..len(x) { s += x[k]; yield s }"), [8024; 3]);
}

#[test]
fn an_error_ends_one_task() {
    let lookup = kernel("loop { let k: i64 = yield 0; yield x[k] }");
    let mut task = lookup.task::<f64>(&[5.0]).unwrap();
    task.resume().unwrap();
    let mut copy = task.clone();
    assert_eq!(task.resume_with(1i64).unwrap_err().kind(), ErrorKind::OutOfRange);
    assert_eq!(
        (task.resume().unwrap_err().kind(), task.is_finished(), task.next().is_none()),
        (ErrorKind::Finished, true, true)
    );
    assert_eq!(copy.resume_with(0i64).unwrap(), Some(5.0));

    let deep = kernel("fn down(n) { if n == 0 { yield 0 } else { down(n - 1) } }; down(n)");
    assert_eq!(deep.task::<i64>(20_000).unwrap().resume().unwrap_err().kind(), ErrorKind::Limit);
    let mut task = deep.task::<i64>(200_000).unwrap();
    assert_eq!(task.resume_within(&Limits::new().depth(300_000), ()).unwrap(), Some(0));

    let (token, jit) = (Cancel::new(), Jit::new().unwrap());
    let own = token.clone();
    jit.define_fn("stop", move |x: i64| (own.cancel(), x).1).unwrap();
    let mut task = jit
        .kernel("k = 1; loop { if stop(k) == 0 { yield k }; k += 1 }")
        .unwrap()
        .task::<i64>(())
        .unwrap();
    assert_eq!(
        task.resume_within(&Limits::new().token(&token), ()).unwrap_err().kind(),
        ErrorKind::Cancelled
    );
}

#[test]
fn mistakes_with_tasks_are_explained() {
    let jit = Jit::new().unwrap();
    let made = |text: &str| jit.kernel_with(text, &Options::new().inputs(["x"]));
    let start = |text: &str| -> Result<Task<f64>> { made(text)?.task(&[1.0, 2.0]) };
    let after = |text: &str, resumes: usize| {
        let mut task = start(text).unwrap();
        (0..resumes).for_each(|_| _ = task.resume());
        task
    };
    let cases: [Result<()>; _] = [
        start("y[i] = { yield 1.0; x[i] }").map(drop),
        start("fn f(v) { yield v; v }; s += f(x[i])").map(drop),
        start("fn f(a, b) { yield a; a + b }; s = 0.0; s f= x[i]; s").map(drop),
        start("fn f(a, b) { yield a; a + b }; y[i] f= x[i] scan i; y").map(drop),
        start("fn f(v: f64) { yield v; v }; f(x)").map(drop),
        start("grad(|t| { yield t; t })(x[0])").map(drop),
        start("yield x[0]; yield x").map(drop),
        start("yield len(x); yield 0.5").map(drop),
        start("yield (x[0], 1); yield x[1]").map(drop),
        start("yield @sin").map(drop),
        start("let v = yield 1.0; v").map(drop),
        start("v = yield 1.0").map(drop),
        start("yield task_local()").map(drop),
        start("sin(x); yield 1.0").map(drop),
        start("yield len(x)").map(drop),
        made("yield 1; x").unwrap().eval(&[1.0]).map(drop),
        made("yield 1").unwrap().eval(&[1.0]).map(drop),
        after("yield 1.0", 2).resume().map(drop),
        after("yield x[2]", 1).resume().map(drop),
        after("let v: f64 = yield 1.0; v", 0).resume_with(1.0).map(drop),
        after("let v: f64 = yield 1.0; v", 1).resume().map(drop),
        after("let v: f64 = yield 1.0; v", 1).resume_with(1).map(drop),
        after("yield 1.0; x", 1).result::<Tensor>().map(drop),
        after("yield 1.0; x", 2).result::<f64>().map(drop),
        after("yield 1.0", 0).set_local(1u64),
    ];
    insta::assert_snapshot!(cases.map(|case| format!("{:?}\n", case.unwrap_err())).join("\n"));
}

#[test]
fn a_borrowed_sparse_input_keeps_its_type_and_its_entries() {
    let wide = View::csr([2, 2], &[0usize, 1, 3], &[1i64, 0, 1], &[3.0, -1.0, 0.0]).unwrap();
    let narrow = View::csr([2, 2], &[0i32, 1, 3], &[1u32, 0, 1], &[3.0, -1.0, 0.0]).unwrap();
    for view in [wide, narrow] {
        let [sums, doubled] = [false, true].map(|doubles| {
            let text =
                if doubles { "yield A * 2" } else { "let y[i] += A[i,j] * (j + 1); yield y" };
            let mut task = Jit::new().unwrap().kernel(text).unwrap().task::<Tensor>(&view).unwrap();
            task.resume().unwrap().unwrap().to_vec::<f64>().unwrap()
        });
        assert_eq!((sums, doubled), (vec![6.0, -1.0], vec![0.0, 6.0, -2.0, 0.0]));
    }
}

#[test]
fn iterating_ends_at_a_yield_that_waits() {
    let task =
        Jit::new().unwrap().kernel("let a: f64 = yield 1.0; a").unwrap().task::<f64>(()).unwrap();
    assert_eq!(Vec::from_iter(task.take(9).map(|own| own.ok())), [Some(1.0), None]);
}

#[test]
fn copying_a_shared_tensor_counts_against_the_memory_limit() {
    let x = Tensor::new(vec![0.0; 1 << 12], &[1 << 12]).unwrap();
    let mut task = Jit::new()
        .unwrap()
        .kernel("let mut y = x; y[0] = 1; yield y")
        .unwrap()
        .task::<Tensor>(&x)
        .unwrap();
    let error = task.clone().resume_within(&Limits::new().memory(1 << 10), ()).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Limit);
    assert!(task.resume_within(&Limits::new().memory(1 << 16), ()).is_ok());
}
