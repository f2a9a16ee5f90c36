//! What sparse kernels cost, in calls, loops and instructions.
//!
//! A kernel on a tensor with a billion rows and columns shows its cost by finishing at all.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use redpoll::Property::*;
use redpoll::{Batch, Format, Jit, Options, Stage, Tensor, io};

use super::*;

const VAST: usize = 1_000_000_000;
const LAST: usize = VAST - 1;

/// Defines `name`, and returns what tells how often it has been called since it last told.
fn counted<T: redpoll::Element>(
    jit: &Jit,
    name: &str,
    operator: fn(T, T) -> T,
) -> impl Fn() -> usize + use<T> {
    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let counting = move |a, b| {
        counter.fetch_add(1, Relaxed);
        operator(a, b)
    };
    jit.define_fn(name, counting).unwrap();
    move || calls.swap(0, Relaxed)
}

#[test]
fn declaring_properties_turns_a_dense_loop_into_a_sparse_one() {
    let jit = Jit::new().unwrap();
    let (products, _) =
        (counted(&jit, "times", |a: f64, b| a + b), counted(&jit, "plus", f64::min));
    jit.declare("plus", [Identity(f64::INFINITY.into())]).unwrap();
    let a = listed([40, 40], "csr,fill=inf", &[([0, 1], 2.0), ([1, 5], 3.0), ([1, 7], 1.0)]);
    let kernel = jit.kernel("C[i,j] plus= times(A[i,k], A[k,j])").unwrap();
    let dense = kernel.eval(&a).unwrap();
    let with_union = products();

    jit.declare("times", [Annihilator(f64::INFINITY.into())]).unwrap();
    assert_eq!(jit.refresh().stale.len(), 1);
    kernel.compile(&a, &mut Tensor::default()).unwrap();
    products();
    let sparse = kernel.eval(&a).unwrap();
    assert!(with_union > 200 && products() == 2, "{with_union}");
    assert_eq!(entries(&sparse), [(vec![0, 5], 5.0), (vec![0, 7], 3.0)]);
    assert_eq!(sparse.to_vec::<f64>().unwrap(), dense.to_vec::<f64>().unwrap());
}

#[test]
fn a_reduction_ends_at_its_annihilator() {
    let jit = Jit::new().unwrap();
    let calls = counted(&jit, "either", |a: bool, b| a | b);
    jit.apply(Batch::new().declare("either", [Identity(false.into()), Annihilator(true.into())]))
        .unwrap();
    let a = tensor(&[true; 300], &[3, 100]).to_format(&Format::csr()).unwrap();
    for text in
        ["y[i] either= A[i,j]", "y[i] either= A[i,j] & B[i,j]", "y[i] either= A[i,j] | B[i,j]"]
    {
        let kernel = jit.kernel_with(text, &Options::new().inputs(["A", "B"])).unwrap();
        kernel.compile((&a, &a), &mut [false; 3]).unwrap();
        calls();
        let mut y = [false; 3];
        kernel.run((&a, &a), &mut y).unwrap();
        assert_eq!((y, calls()), ([true; 3], 3), "{text}");
    }
}

#[test]
fn gaps_and_runs_fold_in_bulk() {
    let jit = Jit::new().unwrap();
    let calls = counted(&jit, "plus", |a: i64, b| a.wrapping_add(b));
    jit.declare("plus", [Associative, Identity(0.into())]).unwrap();
    let arrays =
        [vec![0u32, 2], vec![5, 500_000_000], vec![400_000_005, 500_000_001]].map(Into::into);
    let x = Tensor::sparse(&[VAST], &format("run-length,fill=1"), arrays, vec![3i64, 11]).unwrap();
    let kernel = jit.kernel("s plus= x[i]").unwrap();
    calls();
    assert_eq!(kernel.eval(&x).unwrap().to_vec::<i64>().unwrap(), [1_800_000_010]);
    assert!(calls() < 400);
    let mapped = jit.kernel("y[i] = max(x[i], 5) * 2").unwrap().eval(&x).unwrap();
    let arrays: Vec<Vec<_>> =
        mapped.view().indices().iter().map(|array| array.iter().collect()).collect();
    assert_eq!(
        (arrays, mapped.view().data().unwrap()),
        (vec![vec![0, 1], vec![500_000_000], vec![500_000_001]], &[22i64][..])
    );
    let square = jit
        .kernel("y[i] = x[i] * x[i]; z[i] = y[i] - x[i]; s += z[i] * y[i]")
        .unwrap()
        .eval(&x)
        .unwrap();
    assert_eq!(square.to_vec::<i64>().unwrap(), [54 * 400_000_000 + 110 * 121]);
    // The number of elements does not fit an integer.
    let cube = listed([VAST; 3], "csf,fill=0.5", &[([1, 2, 3], 4.0)]);
    let sum = entries(&jit.kernel("s += T[i,j,k]").unwrap().eval(&cube).unwrap())[0].1;
    assert!((sum / 0.5e27 - 1.0).abs() < 1e-14);
}

#[test]
fn a_billion_rows_load_and_multiply_at_once() {
    let text = format!(
        "%%MatrixMarket matrix coordinate real general\n{VAST} {VAST} 3\n1 {VAST} 2\n{VAST} 8 3\n8 8 5\n"
    );
    type Case<'a> = (&'a str, &'a [(&'a [usize], f64)]);
    let cases: [Case<'_>; 19] = [
        (
            "B[i,j] = A[len(A)-1-i,len(A)-1-j]",
            &[(&[0, LAST - 7], 3.0), (&[LAST - 7, LAST - 7], 5.0), (&[LAST, 0], 2.0)],
        ),
        (
            "B[i,j] max= A[2*i+a,2*j+b] for a in 0..2, b in 0..2",
            &[(&[0, LAST / 2], 2.0), (&[3, 3], 5.0), (&[LAST / 2, 3], 3.0)],
        ),
        ("s += w[k]; B[i,j] = A[i,j] > s; n[i] += B[i,j] * A[i,j]", &[(&[7], 5.0)]),
        ("C[i,j] += A[i,k] * A[k,j]", &[(&[0, 7], 6.0), (&[7, 7], 25.0), (&[LAST, 7], 15.0)]),
        ("C[i,j] += A[k,i] * A[k,j]", &[(&[7, 7], 34.0), (&[LAST, LAST], 4.0)]),
        ("C[i,j] = A[i,j] * A[j,i]", &[(&[7, 7], 25.0)]),
        ("y[i] += A[i,j] * x[j]", &[(&[7], 50.0), (&[LAST], 30.0)]),
        ("y[j] += A[i,j]", &[(&[7], 8.0), (&[LAST], 2.0)]),
        ("y[i] max= A[i,j]", &[(&[0], 2.0), (&[7], 5.0), (&[LAST], 3.0)]),
        ("d[i] = A[i,i]", &[(&[7], 5.0)]),
        ("y[j] = A[0,j]", &[(&[LAST], 2.0)]),
        ("B[i,j] = A[i+1,j+2]", &[(&[6, 5], 5.0), (&[LAST - 1, 5], 3.0)]),
        ("B[i,j] = A[7*i,2*j+1]", &[(&[0, LAST / 2], 2.0), (&[1, 3], 5.0)]),
        ("y[i] = pad(x[i-1], 0) - x[i]", &[(&[7], -10.0), (&[8], 10.0)]),
        ("y[i] += x[i+k] * w[k]", &[(&[6], 20.0), (&[7], 10.0)]),
        ("L[i,j] = if j < i { A[i,j] } else { 0 }", &[(&[LAST, 7], 3.0)]),
        ("t += A[i,j] * A[i,k] * A[k,j]", &[(&[], 170.0)]),
        (
            "P[i,j] += A[i,k] * A[k,j]; Q[i,j] = P[i,j] + A[i,j]; s += Q[i,j] * P[i,j]",
            &[(&[], 1056.0)],
        ),
        (
            "B[i,j] = A[i,j]; B[k,k] += w[k] for k in 0..2",
            &[(&[0, 0], 1.0), (&[0, LAST], 2.0), (&[1, 1], 2.0), (&[7, 7], 5.0), (&[LAST, 7], 3.0)],
        ),
    ];
    let (jit, x) = (Jit::new().unwrap(), listed([VAST], "compressed", &[([7], 10.0)]));
    for stored_as in ["dcsr", "coo", "1:hash,0:hash"] {
        let a = io::read_mtx(text.as_bytes(), &format(stored_as)).unwrap();
        for (text, expected) in cases {
            let kernel = jit.kernel_with(text, &Options::new().inputs(["A", "x", "w"])).unwrap();
            let mut found = entries(&kernel.eval((&a, &x, &[1.0, 2.0])).unwrap());
            found.sort_by(|a, b| a.0.cmp(&b.0));
            assert!(
                found.iter().map(|entry| (&entry.0[..], entry.1)).eq(expected.iter().copied()),
                "{stored_as}: {text}: {found:?}"
            );
        }
    }
}

#[test]
fn masks_permutations_and_bands_visit_only_their_entries() {
    let (jit, n) = (Jit::new().unwrap(), 200);
    let calls = counted(&jit, "times", |a: f64, b| a * b);
    jit.declare("times", [Annihilator(0.into())]).unwrap();
    let a = listed([n, n], "csr", &(0..n).map(|i| ([i, (i * i + 1) % n], 2.0)).collect::<Vec<_>>());
    let (x, p) = (
        tensor(&vec![1.0; 3 * n], &[n, 3]),
        vector(&(0..n as i32).map(|i| i * 7 % 200).collect::<Vec<_>>()),
    );
    let cases = [
        ("C[i,j] += A[i,j] * times(X[i,k], X[j,k])", 3 * n),
        ("P[i,j] += times(X[i,k], X[j,k]); C[i,j] = A[i,j] * P[i,j]", 3 * n),
        (
            "P[i,j] += times(X[i,k], X[j,k]); M[i,j] = if A[i,j] != 0 { P[i,j] } else { -inf }; m[i] max= M[i,j]; s[i] += exp(M[i,j] - m[i])",
            3 * n,
        ),
        ("C[i,j] = times(A[i,j] / (p[i] + 1) / (p[j] + 1), 2.0)", n),
        ("m[i] max= A[i,j]; y[i] min= if A[i,j] == m[i] { times(j as f64, 1.0) } else { inf }", n),
        ("C[i,j] = times(A[p[i],p[j]], X[j,0])", n),
        ("C[i,j] = times(A[i,len(p)-1-j], X[j,0])", n),
        ("y[i] += if abs(i - j) <= 1 { times(X[i,0], X[j,0]) } else { 0 }", 3 * n - 2),
        ("y[i] += if i == j || j == i + 5 { times(X[i,0], X[j,0]) } else { 0 }", 2 * n - 5),
    ];
    for (text, expected) in cases {
        let suite =
            Suite::with(&jit, text, Match::Equal, |options| options.inputs(["A", "X", "p"]));
        suite.run(&[&a, &x, &p]).unwrap();
        calls();
        suite.kernel().eval((&a, &x, &p)).unwrap();
        assert_eq!(calls(), expected, "{text}");
        let loops =
            suite.kernel().show(Stage::Loops, (&a, &x, &p), &mut Tensor::default()).unwrap();
        assert!(loops.contains("skips") && !loops.contains("searches A.0 level 1"), "{loops}");
    }
}

#[test]
fn the_compiler_picks_orders_transposes_and_workspaces() {
    let (jit, options) = (Jit::new().unwrap(), Options::new().inputs(["A", "X"]));
    let (a, x) = (listed([2, 2], "csr", &[]), tensor(&[0.0; 4], &[2, 2]));
    let texts = [
        "C[i,j] += A[i,k] * A[k,j]",
        "C[i,j] += A[i,k] * A[j,k]",
        "Y[j,k] += A[i,j] * X[i,k]",
        "Y[i,k] += A[i,j] * X[j,k]",
        "m[j] max= A[i,j]",
        "y[i] += if j <= i { X[i,j] } else { 0 }",
    ];
    let show = |text| {
        jit.kernel_with(text, &options)
            .unwrap()
            .show(Stage::Loops, (&a, &x), &mut Tensor::default())
            .unwrap()
    };
    insta::assert_snapshot!(texts.map(|text| format!("// {text}\n{}", show(text))).join("\n"));
}

#[test]
fn code_grows_linearly_with_operands_and_rank() {
    let size = |count: usize, rank: usize, operator: &str| {
        let at = ["i", "j", "k", "l", "m", "n", "o"][..rank].join(",");
        let terms: Vec<_> = (0..count).map(|number| format!("A{number}[{at}]")).collect();
        let operand =
            Tensor::from_entries(&vec![2; rank], &Format::csf(), [(vec![1; rank], 1.0)]).unwrap();
        let (kernel, inputs) = (
            Jit::new().unwrap().kernel(format!("C[{at}] = {}", terms.join(operator))).unwrap(),
            vec![operand; count],
        );
        assert_eq!(
            entries(&kernel.eval(&inputs[..]).unwrap()),
            [(vec![1; rank], if operator == "+" { count as f64 } else { 1.0 })]
        );
        kernel.show(Stage::Machine, &inputs[..], &mut Tensor::default()).unwrap().lines().count()
    };
    for operator in ["+", "*"] {
        assert!(size(32, 2, operator) < 9 * size(4, 2, operator), "{operator}");
        assert!(size(2, 7, operator) < 3 * size(2, 3, operator), "{operator}");
        assert!(size(8, 6, operator) < 3 * size(8, 3, operator), "{operator}");
    }
}

#[test]
fn a_sweep_of_a_square_matrix_has_one_poll_for_each_row_and_no_check_for_each_entry() {
    let text = "let mut s = 0.0; for i in 0..len(A) { for j in 0..len(A) { if A[i,j] != 0 { s = 0.5 * s + A[j,j] } } }; s";
    let kernel = Jit::new().unwrap().kernel(text).unwrap();
    let counts = |shape| {
        let a = listed(shape, "csr", &[([0, 1], 2.0), ([1, 1], 3.0)]);
        assert_eq!(kernel.eval(&a).unwrap().as_slice::<f64>().unwrap(), [4.5]);
        let lowered = kernel.show(Stage::Lowered, &a, &mut Tensor::default()).unwrap();
        ["poll", "fail if"].map(|word| lowered.matches(word).count())
    };
    assert_eq!(counts([2, 2]), [1, 0]);
    assert!(counts([2, 3])[1] > 0);
}
