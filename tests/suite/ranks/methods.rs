//! Each way in which a statement is shared, with its gradient, and what it moves.

use fastrand::Rng;
use redpoll::{DType, Format, Jit, Kernel, Options, Property, Ranks, Stage, Tensor};

use crate::support::{Match, Subject, filled, on_ranks};

const NAMES: [&str; 8] = ["x", "z", "p", "U", "V", "A", "w", "k"];

/// `x`, `z`, `p`, the dense `U` and the CSR `A` are sharded by rows, `V` by columns, and `w` and `k` are whole.
fn inputs(n: usize) -> Vec<Tensor> {
    let mut rng = Rng::with_seed(n as u64);
    let mut random = |shape: &[usize]| filled(DType::F64, shape, || f64::from(rng.i8(-8..8)) / 4.0);
    let [x, z, u, v, w] = [&[n][..], &[n], &[n, 19], &[18, n], &[3]].map(&mut random);
    let p = filled(DType::I32, &[n], || rng.usize(..n) as f64);
    let mut at = 0;
    let a = filled(DType::F64, &[n, n], || {
        let is_stored = usize::abs_diff(at / n, at % n) < 2 || rng.usize(..8 * n) == 0;
        at += 1;
        if is_stored { f64::from(rng.u8(1..8)) / 2.0 } else { 0.0 }
    });
    vec![
        x,
        z,
        p,
        u,
        v,
        a.to_format(&Format::csr()).unwrap(),
        w,
        Tensor::new(vec![2i64], &[]).unwrap(),
    ]
}

/// Checks a text, and says whether it gathers anything.
fn check(
    ranks: &Ranks,
    jit: &Jit,
    text: &str,
    derive: &dyn Fn(Kernel) -> redpoll::Result<Kernel>,
) -> bool {
    let subject =
        Subject { jit, text, options: Options::new().inputs(NAMES).specialize(false), derive };
    let axes = [Some(0), Some(0), Some(0), Some(0), Some(1), Some(0), None, None];
    let mut gathers = false;
    for n in [41, 4] {
        let all = inputs(n);
        let views = Vec::from_iter(all.iter().map(Tensor::view));
        let (kernel, mut results) = subject
            .check(ranks, &views, Some(&axes), Match::Within(1e-10))
            .unwrap_or_else(|error| panic!("{text}\n{error}"));
        if n == 4 {
            gathers = kernel
                .show(Stage::Transformed, &all[..], &mut results[..])
                .unwrap()
                .contains("ranks::gather");
        }
    }
    gathers
}

/// None of these gathers anything, and neither does the gradient of the sum of its squares.
fn check_all(texts: &[&str]) {
    let jit = Jit::new().unwrap();
    on_ranks(|ranks| {
        for (at, text) in texts.iter().enumerate() {
            assert!(!check(ranks, &jit, text, &Ok), "{text}");
            // Half of the texts are differentiated on one rank, and the others on two.
            if (at + ranks.count()) % 2 == 0 || std::env::var_os("REDPOLL_SEEDS").is_some() {
                let subscripts = if text.contains("Y[") { "Y[a,b]" } else { "y[a]" };
                let loss = format!("{text}; loss += sin({subscripts})");
                assert!(
                    !check(ranks, &jit, &loss, &|kernel| kernel.grad(["x", "z", "U", "V", "w"])),
                    "{loss}"
                );
            }
        }
    });
}

#[test]
fn halos() {
    check_all(&[
        "y[i] = x[i+1] - x[i] * z[i]",
        "y[i] = pad(x[i-2], 1) * x[i] + pad(x[i+3], 0)",
        "n = len(x); y[i] = x[(i + n - 1) % n] - x[i] * x[(i + 1) % n]",
        "n = len(x); y[i] = x[remainder(i - k, n)] * x[max(i - 1, 0)] + x[min(i + 1, n - 1)] * z[i]",
        "y[i] = z[i] + if i > 0 { x[i-1] * x[i] } else { 0 }",
        "y[i] += w[j] * x[i+j]",
        "y[i] = x[2*i] * x[2*i+1]",
        "Y[i,j] = U[i,j]; Y[i,j] = U[i-1,j] * U[i+1,j] + U[i,j-1] for i in 1..len(U)-1, j in 1..19",
        "Y[j,i] = V[j,i+1] * V[j,i] + V[k,i+2]",
        "y[i] = x[i]; y[0] = y[len(y)-1] * y[1]; y[len(y)-1] += x[0]",
    ]);
}

#[test]
fn gathers_scatters_and_sparse_products() {
    check_all(&[
        "y[i] = x[p[i]] * z[i]",
        "y[i] = if p[i] > 2 { x[p[i] - 3] } else { x[i] * pad(x[i+1], 0) }",
        "y[i] = x[len(x)-1-i] * x[i]",
        "Y[i,j] = U[p[i],j] * x[i]",
        "y[i] = z[i]; y[p[i]] += x[i] * x[i]",
        "y[i] = z[i]; y[p[i]] -= x[p[i]] * z[i]",
        "y[i] += A[i,j] * x[j]",
        "y[j] += A[i,j] * x[i]",
        "Y[i,c] += A[i,j] * U[j,c]",
        "B[i,j] = A[i,j] * z[i]; y[i] += B[i,j] * (x[j] - x[i])",
    ]);
}

#[test]
fn loops_and_reductions() {
    check_all(&[
        "s += x[i] * z[i]; m max= x[i] + i; y[i] = x[i] * s - m",
        "y[j] += U[i,j] * x[i]",
        "y[b] = 0.0 for b in 0..3; y[p[i] % 3] += x[i]",
        "y[i] = x[i]; for t in 0..3 { y[i] = y[i] + sin(y[i-1] - y[i+1]) for i in 1..len(y)-1 }",
        "Y[j,i] = V[j,i]; for t in 1..18 { Y[t,i] = cos(Y[t-1,i] + pad(Y[t-1,i+1], 0)) }",
        "y[i] = x[i]; let mut e = 9.0; while e > 0.5 { let q[i] += A[i,j] * y[j]; y[i] = sin(q[i]) / 40; let m max= abs(y[i]); e = m }",
        "s += x[i]; let mut y = z; if s > 0 { y[i] = x[i] * pad(x[i-1], 0) }; y[i] = y[i] * 2",
        "let mut y = x; for i in 0..len(x) { y[i] = x[i] * z[i] }; y[i] = y[i] + 1",
    ]);
}

#[test]
fn a_loop_may_change_the_length_of_what_it_carries() {
    let jit = Jit::new().unwrap();
    on_ranks(|ranks| {
        for text in [
            "let mut y = x; for t in 0..k { let v[i] = sin(pad(y[i-1], 0) + pad(y[i+1], 0)) for i in 0..20*k; y = v }; s += y[i] * i",
            "let mut Y = U; for t in 0..3 { let W[i,j] = Y[i+1,j] * sin(Y[i,j+1]); Y = W }; s += Y[i,j] * (i + len(Y))",
        ] {
            assert!(!check(ranks, &jit, text, &Ok), "{text}");
            // Its tape holds whole tensors.
            assert!(check(ranks, &jit, text, &|kernel| kernel.grad(["x", "U"])), "{text}");
        }
    });
}

#[test]
fn reducers_meet_the_ranks_in_order() {
    let jit = Jit::new().unwrap();
    jit.define("fn later(a, b) = if b != 0 { b } else { a }; fn first(a, b) = a").unwrap();
    jit.declare("later", [Property::Associative, Property::Identity(0.into())]).unwrap();
    jit.declare("first", [Property::Associative]).unwrap();
    jit.define("#[associative] fn second(a, b) = b").unwrap();
    on_ranks(|ranks| {
        for text in [
            "s later= x[i] * pad(x[i+1], 0)",
            "s = 7.0; s second= x[i] + i",
            "y[j] = 7.0 for j in 0..19; y[j] first= U[i,j]",
            "y[i] = z[i]; y[p[i]] later= x[i]",
            "y[i] = z[i]; y[p[i]] = x[i]",
            "(m, at) argmax= (x[i], i)",
            "y[i] min= A[i,j] * x[j]",
            "B[i,j] = A[i,j] * x[j] * z[i]",
            "c[i,j] += U[i,j] scan j",
            "y[i * 19 + j] = U[i,j]",
        ] {
            assert!(!check(ranks, &jit, text, &Ok), "{text}");
        }
    });
}

#[test]
fn anything_else_gathers_an_operand() {
    let jit = Jit::new().unwrap();
    on_ranks(|ranks| {
        for text in [
            "y[i] += x[i] * z[j] * (i < j)",
            "c[i] += x[i] scan i",
            "B[i,j] = A[i,j] - A[j,i]",
            "sort(x)",
            "let mut y = x; for i in 0..len(x) { let mut s = 0.0; for j in 0..i { s += A[i,j] * y[j] }; y[i] -= s / 9 }; y",
            "fn walk(M, v, i: i64) -> f64 = if i == 0 { 0.0 } else { let s += M[j,i] * v[j]; s + walk(M, v, i - 1) }; walk(A, x, 3)",
        ] {
            assert!(check(ranks, &jit, text, &Ok), "{text}");
        }
    });
}
