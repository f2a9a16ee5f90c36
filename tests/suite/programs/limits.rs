//! Stopping a call: by a token, a deadline, its memory or its depth.

use std::time::{Duration, Instant};

use redpoll::{Cancel, ErrorKind, Jit, Limits, Tensor};

use super::*;

const RUNAWAYS: [&str; 16] = [
    "fn g(a, b) = 3 * a + b; s = n; s g= i for i in 0..1 << 40",
    "s += sin(i % 7 + n) as i64 for i in 0..1 << 40",
    "while n != 1 { n = n / 2 }; n",
    "let mut s = n; for i in 0..1 << 62 { s = s * 3 + i }; s",
    "let mut s = n; for i in 0..1 << 50 { for j in 0..1 << 16 { s += i ^ j } }; s",
    "fn spin(mut v) { while v != 1 { v = v / 2 }; v }; s += spin(n * i) for i in 0..1000000",
    "fn burn(d) = if d == 0 { 1 } else { burn(d - 1) ^ burn(d - 1) + 1 }; burn(n + 60)",
    "s += (n + i) ^ j for i in 0..1 << 30, j in 0..1 << 10",
    // The outermost index is short, or nothing in memory bounds the others.
    "s += (n + i) ^ j ^ k for i in 0..2, j in 0..1 << 40, k in 0..1 << 40",
    "s += (n + i) ^ 0x5 for i in 0..1 << 40",
    "y[i] += (n + i) ^ j for i in 0..16, j in 0..1 << 40; y[n]",
    "x = [n; n + 9999]; x[n] = 1; s += x[i] ^ x[j] ^ x[k] ^ x[l] ^ x[m]",
    "x = [n; 3]; x[n] = 1; s += pad(x[i + j], 1) for i in 0..2, j in 0..1 << 40",
    "s += i ^ j ^ k ^ l for i in 0..2, j in 0..1 << 40, k in 0..1 << 40, l in 0..n",
    "h = [0; 3]; h[j & 1] += i ^ n for i in 0..2, j in 0..1 << 40; h[0]",
    "t[r] += r ^ i ^ n for r in 0..8, i in 0..1 << 40; u[r] max= t[r] ^ i for i in 0..9; u[n]",
];

#[test]
fn a_deadline_or_a_token_stops_a_runaway() {
    let jit = Jit::new().unwrap();
    for (text, (name, options)) in
        RUNAWAYS.iter().flat_map(|text| configurations().map(|configuration| (text, configuration)))
    {
        let kernel = jit.kernel_with(text, &options).unwrap();
        kernel.compile(0i64, &mut 0i64).unwrap();
        let soon = Limits::new().deadline(Instant::now() + Duration::from_millis(5));
        assert_eq!(
            kernel.run_within(&soon, 0i64, &mut 0i64).unwrap_err().message(),
            "the deadline passed",
            "{name}: {text}"
        );
        let token = Cancel::new();
        std::thread::scope(|scope| {
            let call =
                scope.spawn(|| kernel.run_within(&Limits::new().token(&token), 0i64, &mut 0i64));
            std::thread::sleep(Duration::from_millis(2));
            token.cancel();
            assert_eq!(
                call.join().unwrap().unwrap_err().kind(),
                ErrorKind::Cancelled,
                "{name}: {text}"
            );
        });
    }
    let mut halve = jit.formula::<i64, i64>(RUNAWAYS[2]).unwrap();
    assert_eq!(
        halve.call_within(&Limits::new().deadline(Instant::now()), 0).unwrap_err().kind(),
        ErrorKind::TimedOut
    );
    assert_eq!(halve.call(64).unwrap(), 1);
}

#[test]
fn a_deadline_stops_sparse_statements() {
    let (jit, entries) =
        (Jit::new().unwrap(), (0..100 * 100).map(|at| ([at / 100, at % 100], 1.0)));
    let a = Tensor::from_entries(&[100, 1 << 40], &redpoll::Format::csr(), entries).unwrap();
    for text in [
        "s += sin(A[i,j] + j)",
        "r[i] = 1.0 + i for i in 0..1000000; r[0] = 0; s += sin(r[i] * r[j] * A[0,0])",
        "s += A[i,j] * sin(k + A[i,j]) for k in 0..1 << 40",
        "s += A[i,j] * A[i,k] * A[i,l] * A[i,m] * A[i,n] * A[i,o] * sin(j + k + l + m + n + o)",
    ] {
        for (name, options) in configurations() {
            let kernel = jit.kernel_with(text, &options).unwrap();
            kernel.compile(&a, &mut 0.0).unwrap();
            let soon = Limits::new().deadline(Instant::now() + Duration::from_millis(5));
            assert_eq!(
                kernel.run_within(&soon, &a, &mut 0.0).unwrap_err().kind(),
                ErrorKind::TimedOut,
                "{name}: {text}"
            );
        }
    }
}

#[test]
fn memory_is_limited() {
    let (jit, limits) = (Jit::new().unwrap(), Limits::new().memory(1 << 20));
    for text in [
        "[0.0; n]",
        "let mut t = [1.0; n]; for i in 1..n { t[i] += t[i-1] }; t[n - 1]",
        "fn f(d) { let mut t = [1.0; 1000]; t[d % 1000] = 2; if d == 0 { 0 } else { f(d - 1) + t[d * 7 % 1000] } }; f(n / 500)",
    ] {
        let kernel = jit.kernel(text).unwrap();
        kernel.run_within(&limits, 1000i64, &mut Tensor::default()).unwrap();
        assert_eq!(
            kernel.run_within(&limits, 1_000_000i64, &mut Tensor::default()).unwrap_err().kind(),
            ErrorKind::Limit,
            "{text}"
        );
        kernel.run(1_000_000i64, &mut Tensor::default()).unwrap();
        assert!(
            kernel.run_within(&limits, 1_000_000i64, &mut Tensor::default()).is_err(),
            "memory kept from the last call counts: {text}"
        );
    }
}

#[test]
fn recursion_stops_at_its_limit_on_any_stack() {
    let body = || {
        let suite = Suite::new(
            &Jit::new().unwrap(),
            "fn count(n) = if n == 0 { 0 } else { 1 + count(n - 1) }; count(n)",
            Match::Exact,
        );
        assert_eq!(suite.run(&[&scalar(9_999i64)]).unwrap().to_vec::<i64>().unwrap(), [9_999]);
        assert_eq!(
            suite.run(&[&scalar(-1i64)]).unwrap_err().message(),
            "`count` recurses deeper than the limit of 10000 calls"
        );
        let mut depth = 0i64;
        suite.kernel().run_within(&Limits::new().depth(1_000_000), 900_000i64, &mut depth).unwrap();
        assert_eq!(depth, 900_000);
        assert_eq!(
            suite
                .kernel()
                .run_within(&Limits::new().depth(5), 5i64, &mut depth)
                .unwrap_err()
                .kind(),
            ErrorKind::Limit
        );
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(body).unwrap().join().unwrap();
}

#[test]
fn deep_nests_compile_or_are_refused() {
    let jit = Jit::new().unwrap();
    let nest = |open: &str, depth| {
        format!("let mut s = 0; {} s += n {}; s", open.repeat(depth), "}".repeat(depth))
    };
    for open in ["for _ in 0..n {", "if n > 0 { s += 1;", "while s < n {"] {
        let (kernel, mut results) = (jit.kernel(nest(open, 60)).unwrap(), [0i64; 2]);
        kernel.run(1i64, &mut results[0]).unwrap();
        kernel.interpret(1i64, &mut results[1]).unwrap();
        assert_eq!(results[0], results[1]);
        assert_eq!(jit.kernel(nest(open, 1000)).unwrap_err().kind(), ErrorKind::Limit);
    }
    let doubling: String =
        (1..60).map(|n| format!("fn g{n}(x) = g{0}(g{0}(x))\n", n - 1)).collect();
    assert_eq!(
        jit.kernel(format!("fn g0(x) = x\n{doubling}g59(x)"))
            .unwrap()
            .eval(&[1.0])
            .unwrap_err()
            .kind(),
        ErrorKind::Limit
    );
}
