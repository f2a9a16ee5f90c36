//! What is too large is refused at a small cost, and what is dropped is returned. Allocations stand in for time.

use redpoll::{ErrorKind, Format, Jit, Limits, Result, Settings, io};

use crate::counting::{COUNTS, Counts};

#[track_caller]
fn is_cheap<T>(words: &str, megabytes: isize, work: impl FnOnce() -> Result<T>) {
    COUNTS.set(Counts { allocations: 0, live: 0, peak: 0 });
    let error = work().map(drop).expect_err(words);
    let Counts { allocations, peak, .. } = COUNTS.get();
    assert!(
        matches!(error.kind(), ErrorKind::Limit | ErrorKind::Malformed)
            && error.message().contains(words),
        "{}",
        error.message()
    );
    // A debug build also verifies the program after every pass.
    let allowed = if cfg!(debug_assertions) { 80_000 } else { 50_000 };
    assert!(
        peak < megabytes << 20 && (allocations as isize) < allowed * megabytes,
        "{words}: {peak} bytes, {allocations} allocations"
    );
}

#[test]
fn programs() {
    let jit = Jit::new_with(&Settings::new().source_bytes(100_000)).unwrap();
    let run = |text: &str| jit.kernel(text)?.eval(&[1.0]);
    run("x").unwrap();
    let long = "x + ".repeat(1 << 20);
    is_cheap("100000", 1, || run(&long));
    for opener in ["(", "[", "{", "-", "f(", "|a| ", "if true { "] {
        is_cheap("limit of 128", 8, || run(&opener.repeat(10_000)));
    }
    is_cheap("limit of 32", 1, || run(&format!("[x[0]; {}]", ["1"; 1000].join(","))));
}

/// Short programs that double at each line, each with the megabytes that refusing it may take at a low `size`.
fn explosions() -> [(isize, String); 7] {
    let doubling = |ty: &str, call: &str| -> String {
        let levels = (1..60)
            .map(|n| format!("fn g{n}(x{ty}) = {}\n", call.replace('f', &format!("g{}", n - 1))));
        format!("fn g0(x{ty}) = sin(x)\n{}g59(x)", String::from_iter(levels))
    };
    let twice = |times: usize| "let f = |v| f(f(v))\n".repeat(times);
    let nests = "let f = |v| { s += sin(v[i]); y[i] = cos(s * v[i]); y }";
    [
        (16, doubling(": f64[_]", "f(f(x))")),
        (16, doubling("", "f(x) + f(2 * x)")),
        (16, doubling("", "(f(x), f(x))")),
        (16, format!("let f = |v| sin(v)\n{}f(x)", twice(60))),
        (16, format!("{}|v| exp(sin(v) * v){}(x[0])", "grad(".repeat(40), ")".repeat(40))),
        // These have few expressions and many instructions: in one function, and in many.
        (24, format!("let f = |v| sin(v)\n{}f(x[0])", twice(14))),
        (32, format!("{nests}\n{}f(x)", twice(10))),
    ]
}

#[test]
fn programs_that_explode() {
    let (low, default) =
        (Jit::new_with(&Settings::new().size(20_000)).unwrap(), Jit::new().unwrap());
    for (megabytes, text) in explosions() {
        is_cheap("limit", megabytes, || low.kernel(&text)?.eval(&[1.0]));
        is_cheap("limit", 200, || default.kernel(&text)?.eval(&[1.0]));
    }
}

#[test]
fn padding_does_not_put_a_refusal_off() {
    let (jit, padding) =
        (Jit::new().unwrap(), format!("let _padding = {};\n", ["1"; 20_000].join(" + ")));
    // With that much room, the last two fit.
    for (_, text) in &explosions()[..5] {
        is_cheap("limit", 280, || jit.kernel(padding.clone() + text)?.eval(&[1.0]));
    }
}

#[test]
fn calls() {
    let (jit, limits) = (Jit::new().unwrap(), Limits::new().memory(1 << 20));
    for text in [
        "y[i] = i for i in 0..n",
        "c[i] += i scan i for i in 0..n; c[7]",
        "let mut x = [1]; loop { x = [n; 2 * len(x)]; x[0] = 1; if x[1] == 0 { break } }; x",
    ] {
        let (kernel, mut result) = (jit.kernel(text).unwrap(), redpoll::Tensor::default());
        kernel.compile(1i64 << 39, &mut result).unwrap();
        is_cheap("memory limit", 4, || kernel.run_within(&limits, 1i64 << 39, &mut result));
    }
}

#[test]
fn headers() {
    let mtx = |text: &str| {
        io::read_mtx(format!("%%MatrixMarket matrix {text}").as_bytes(), &Format::default())
    };
    is_cheap("cut off", 1, || mtx("coordinate real general\n1000000 1000000 1000000000000\n1 1 1"));
    is_cheap("cut off", 1, || mtx("array real general\n1000000 1000000\n1"));
    let header = b"{'descr': '<f8', 'fortran_order': False, 'shape': (1000000, 1000000), }\n";
    let npy = [b"\x93NUMPY\x01\x00", &[header.len() as u8, 0][..], header, &[0; 8]].concat();
    is_cheap("cut off", 1, || io::read_npy(&npy[..], &Format::default()));
    is_cheap("limit", 1, || {
        io::read_npy(&b"\x93NUMPY\x02\x00\xff\xff\xff\xff"[..], &Format::default())
    });
}

#[test]
fn a_dropped_jit_returns_its_heap() {
    let round = || {
        let jit = Jit::new().unwrap();
        jit.define("fn f(x) = x * x").unwrap();
        let kernels = (0..50)
            .map(|n| jit.kernel(format!("s += f(x[i]) + {n}")).unwrap().grad(["x"]).unwrap());
        let kernels: Vec<_> = kernels.inspect(|kernel| _ = kernel.eval(&[1.0]).unwrap()).collect();
        let task = jit.kernel("yield f(x)").unwrap().task::<f64>(1.0).unwrap();
        let held = COUNTS.get().live;
        drop((jit, kernels, task));
        [held, COUNTS.get().live]
    };
    // The first round leaves the built-in operators and this thread's buffers.
    let ([_, before], [held, after]) = (round(), round());
    assert!(held > before + 100_000 && after == before, "{before}, {held}, {after}");
}
