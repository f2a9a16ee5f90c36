//! Searches, assembly, and the maps, reshapes and calls that must not make a sparse tensor dense.

use fastrand::Rng;
use redpoll::array::Array;
use redpoll::{DType, ErrorKind, Format, Jit, Limits, Options, Tensor};

use super::{any_format, entries, format, listed, scattered};
use crate::support::*;

/// Each is in terms of the matrices `A` and `B`, the vector `d`, and the vertices `T` of some elements.
const TEXTS: &[&str] = &[
    "C[i,j] = A[i,j] / sqrt(d[i] * d[j])",
    "C[i,j] = A[i,j] / (d[i] * d[j])",
    "C[i,j] = A[i,j] / d[j]",
    "C[i] += A[i,j] / (1 + abs(d[i] - d[j]))",
    "C[i,j] = A[i,j] > d[i] * d[j]",
    "C[i,j] = A[i,j] / (T[i,0] * T[j,1]) as f64",
    "C[i,j] = xlogy(A[i,j], d[i] + B[i,j])",
    "C[i,j] = A[i / len(B), j / len(B)] * B[i % len(B), j % len(B)] for i in 0..len(A) * len(B), j in 0..len(A) * len(B)",
    "C[k] = A[k / len(A, 1), k % len(A, 1)] + d[k % 2] * 0 for k in 0..len(A) * len(A) - 1",
    "C[i,j] = A[(i * 3 + j) / len(A, 1), (i * 3 + j) % len(A, 1)] for i in 0..len(A) + 1, j in 0..3",
    "C[k] += A[k / 2, k % 2] * d[j] for k in 0..2 * len(A) + 1",
    "C = A; C[i + 1, j] = B[i,j] for i in 0..len(B) - 2",
    "C = A; C[i + 1, j + T[0,0]] = B[i,j] for i in 0..2, j in 0..2",
    "C = A; C[1, j] = 0",
    "C[j] min= if d[i] > 0 && A[i,j] != 0 { i } else { len(A) }",
    "C[j] max= if d[i] > 0 && A[i,j] > 0 { i } else { -1 }",
    "C[j] min= if d[i] > 0 && A[i,j] != 0 { A[i,j] + d[j] } else { 0.5 }",
    "C[j] += if B[0,i] != 0 && A[i,j] != 0 { A[i,j] } else { 2 }",
    "C[T[e,a], T[e,b]] += d[e] * (a + 1) for e in 0..len(T)",
    "C[T[e,a], T[e,b]] = d[e] + a",
    "C[T[e,a] + 1, b] -= d[e] for b in 0..T[0,0]",
    "fn power(M, k: i64) = if k == 0 { M } else { let N[i,j] += M[i,l] * M[l,j]; power(N, k - 1) }; C = power(A * 0.5, 2)",
    "fn shifted(M, k: i64) = if k == 0 { M + 1 } else { shifted(M * 2, k - 1) }; C = shifted(A * 0.5, 2)",
    "fn total(M, k: i64) -> f64 = if k == 0 { M[0,0] } else { total(M * 2, k - 1) + total(M + 1, k - 1) }; C = [total(A * B, 2)]",
    "n = len(A); let mut C = [-1; n]; let mut front = [false; n]; C[0] = 0; front[0] = true
     loop {
         let p[j] min= if front[i] && A[i,j] != 0 && C[j] < 0 { i } else { n }
         front[j] = p[j] < n; C[j] = if front[j] { p[j] } else { C[j] }
         let more |= front[j]; if !more { break }
     }",
    "let mut C = d > 1; let mut front = C
     for level in 0..3 { let next[j] |= front[i] & (A[i,j] != 0) & !C[j]; C[j] |= next[j]; front = next }
     C[j] ^= front[j]",
    "let mut C = d; let mut changed = d > 0
     for round in 0..3 {
         let near[j] min= if changed[i] && A[i,j] != 0 { C[i] + abs(A[i,j]) } else { inf }
         changed[j] = near[j] < C[j]; C[j] = min(C[j], near[j])
     }",
    "C = A; for i in 0..len(A) { if d[i] > 0 { C[i,j] = 0 }; C[T[i,0], i] += 1 }",
];

#[test]
fn they_agree_with_the_interpreter_in_every_format() {
    let jit = Jit::new().unwrap();
    for seed in seeds(4 * TEXTS.len() as u64) {
        let mut rng = Rng::with_seed(seed);
        let (text, n) = (
            format!("// seed {seed}\n{}", TEXTS[seed as usize % TEXTS.len()]),
            *rng.choice(&[1, 2, 3, 6, 9]).unwrap(),
        );
        let [a, b] = [(); 2].map(|()| {
            let stored = any_format(&mut rng, 2);
            scattered(&mut rng, DType::F64, &[n, n], &stored, &[1.0, 2.0, -1.0, 0.0])
        });
        let usual = rng.bool();
        let d = filled(DType::F64, &[n], || {
            *rng.choice(
                &[4.0, 1.0, 0.25, 0.0, -1.0, 1e-200, f64::INFINITY][..if usual { 3 } else { 7 }],
            )
            .unwrap()
        });
        let vertices = filled(DType::I64, &[n, 3], || rng.usize(..n) as f64);
        let result = text.contains("C[T[e").then(|| any_format(&mut rng, 2));
        let text = if result.is_some() {
            text.replace("\nC[", "\nC = [0.0; len(A), len(A)]; C[")
        } else {
            text
        };
        let suite = Suite::with(&jit, &text, Match::Within(1e-12), |options| {
            result
                .iter()
                .fold(options.inputs(["A", "B", "d", "T"]).outputs(["C"]), |options, stored| {
                    options.format("C", stored.clone())
                })
        });
        if let Err(error) = suite.run(&[&a, &b, &d, &vertices]) {
            assert_eq!(error.kind(), ErrorKind::OutOfRange, "{text}\n{error}");
        }
    }
}

#[test]
fn assembling_again_keeps_the_pattern_and_names_a_write_outside_it() {
    let (jit, text) = (Jit::new().unwrap(), "K[T[e,a], T[e,b]] += E[e,a,b]");
    let (mesh, other) = (tensor(&[0i64, 1, 1, 2], &[2, 2]), tensor(&[0i64, 1, 0, 2], &[2, 2]));
    let options = Options::new().inputs(["T", "E", "P"]).pattern("K", "P");
    let first = "K = [0.0; 3, 3]; K[T[e,a], T[e,b]] += E[e,a,b]";
    let assemble = jit
        .kernel_with(first, &Options::new().inputs(["T", "E"]).format("K", Format::csr()))
        .unwrap();
    let pattern = assemble.eval((&mesh, &filled(DType::F64, &[2, 2, 2], || 1.0))).unwrap();
    let (again, mut matrix) =
        (jit.kernel_with(format!("K = [0.0; 3, 3]; {text}"), &options).unwrap(), Tensor::default());
    let elements = tensor(&[1.0, 0.0, 2.0, 3.0, -3.0, 4.0, 5.0, 6.0], &[2, 2, 2]);
    again.run((&mesh, &elements, &pattern), &mut matrix).unwrap();
    assert_eq!(matrix.view().data::<f64>().unwrap(), [1.0, 0.0, 2.0, 0.0, 4.0, 5.0, 6.0]);

    let error = again.run((&other, &elements, &pattern), &mut matrix).unwrap_err();
    assert_eq!(
        (error.kind(), error.message()),
        (ErrorKind::OutOfRange, "the element at [0, 2] is outside the pattern of `P`")
    );
    assert_valid(&matrix.view(), &String::new);
}

/// Each builds `K` from the weights `g` of the edges `T`.
const ASSEMBLIES: &[&str] = &[
    "K = [0.0; n, n]; K[T[e,a], T[e,b]] += g[e] * if a == b { 1 } else { -1 }; K[i,i] += 2",
    "K = [0.0; n, n]; K[i,i] = 2 for i in 0..n; K[T[e,0], T[e,1]] -= g[e]; K[T[e,1], T[e,1]] += g[e] * g[e]",
    "K = [0.0; n, n]; K[T[e,0], T[e,1]] = g[e]; K[i,i] += 2",
    "K = [0.0; n, n]; for i in 0..n { K[i,i] = 2 }; for e in 0..len(g) { K[T[e,0], T[e,1]] -= g[e]; K[T[e,0], T[e,0]] += g[e] }",
    "fn made(T, g, n) { M = [0.0; n, n]; M[i,i] += 2; M[T[e,a], T[e,b]] += g[e] * (1 + a); M }; K = made(T, g, n)",
    "fn made(T, g, n) {
         M = [0.0; n, n]; M[i,i] += 2
         for e in 0..len(g) { let w[a,b] = g[e] * (1 + a * b) for a in 0..2, b in 0..2; M[T[e,a], T[e,b]] += w[a,b] }
         M
     }; K = made(T, g, n)",
];

#[test]
fn a_gradient_through_assembly_is_the_dense_one_at_the_cost_of_the_entries() {
    let jit = Jit::new().unwrap();
    // The weight of 0 has a gradient too.
    let (edges, weights) =
        (tensor(&[0i64, 1, 1, 2, 4, 1, 0, 1], &[4, 2]), tensor(&[0.5, 0.0, 0.25, 0.125], &[4]));
    let uses = [
        "x = solve(K, y); s += x[i] * x[i]",
        "s = logdet(K)",
        "s += K[i,j] * y[i] * y[j] * K[j,j]",
    ];
    for (assembly, then) in ASSEMBLIES.iter().flat_map(|assembly| uses.map(|then| (assembly, then)))
    {
        let text = format!("n = len(y)\n{assembly}\n{then}");
        let gradient = |format: Option<Format>, n: usize| {
            let options = Options::new().inputs(["T", "g", "y", "P"]).outputs(["s"]);
            let options = match format {
                Some(format) => options.format("K", format),
                None => options.pattern("K", "P"),
            };
            let block = (0..25).map(|at| [at / 5, at % 5]).chain((5..n).map(|at| [at; 2]));
            let pattern = listed([n, n], "csr", &Vec::from_iter(block.map(|at| (at, 1.0))));
            let (kernel, limits) = (
                jit.kernel_with(&text, &options).unwrap().grad(["g"]).unwrap(),
                Limits::new().memory(50 << 20),
            );
            let y = Vec::from_iter((0..n).map(|at| 1.0 + (at % 3) as f64));
            let found = kernel.eval_within(&limits, (&edges, &weights, &y, &pattern));
            found
                .unwrap_or_else(|error| panic!("{text}\n{error}"))
                .as_slice::<f64>()
                .unwrap()
                .to_vec()
        };
        let (dense, sparse) =
            (gradient(Some(Format::dense()), 5), gradient(Some(Format::csr()), 10_000));
        let confined = gradient(None, 10_000);
        for sparse in [sparse, confined] {
            assert!(
                dense.iter().zip(&sparse).all(|(a, b)| (a - b).abs() < 1e-12),
                "{text}\n{dense:?}\n{sparse:?}"
            );
        }
    }
}

#[test]
fn an_updated_copy_keeps_its_entries_until_it_is_replaced() {
    let jit = Jit::new().unwrap();
    let a = listed([2, 2], "csr", &[([0, 0], 1.0), ([0, 1], 2.0)]);
    let count = "for i in 0..2 { for (j, _) in entries(L[i, _]) { s += 1 } }";
    for (updates, expected) in [
        ("L[0,0] = 0; COUNT", 2),
        ("L[0,0] = 0; L[1,1] = 5; COUNT", 3),
        ("for round in 0..2 { if round == 0 { L[0,round] -= 1 }; COUNT }", 4),
        ("L[0,0] = 0; for round in 0..2 { COUNT; L = L * 2 }", 2),
    ] {
        let text =
            format!("let mut s = 0; let mut L = A; {}; y = s", updates.replace("COUNT", count));
        let found = jit.kernel(&text).unwrap().eval(&a).unwrap();
        assert_eq!(found.as_slice::<i64>().unwrap(), [expected], "{text}");
    }
}

const SIDE: usize = 500_000;

fn vast() -> Tensor {
    listed([SIDE, SIDE], "csr", &[([0, 1], 2.0), ([7, 3], 3.0), ([SIDE - 1, SIDE - 2], 5.0)])
}

fn at<const RANK: usize>(all: &[([usize; RANK], f64)]) -> Vec<(Vec<usize>, f64)> {
    all.iter().map(|(at, value)| (at.to_vec(), *value)).collect()
}

#[test]
fn arrays_are_reshaped_joined_and_multiplied_by_their_entries() {
    let (jit, a) = (Jit::new().unwrap(), Array::<f64>::thaw(&vast()));
    let found = |array: Array<f64>| entries(&jit.freeze(&array).unwrap());
    assert_eq!(
        found(a.reshape([-1])),
        at(&[([1], 2.0), ([7 * SIDE + 3], 3.0), ([SIDE * SIDE - 2], 5.0)])
    );
    let wide = at(&[([0, 1], 2.0), ([3, SIDE + 3], 3.0), ([SIDE / 2 - 1, 2 * SIDE - 2], 5.0)]);
    assert_eq!(found(a.reshape([SIDE as isize / 2, -1])), wide);
    assert_eq!(
        found(a.reshape([100, 5000, -1]).reshape([-1]).reshape([-1, 2 * SIDE as isize])),
        wide
    );

    let beside = found(Array::concat(&[a.clone(), &a * 2.0], 1));
    assert_eq!(
        beside[..4],
        at(&[([0, 1], 2.0), ([0, SIDE + 1], 4.0), ([7, 3], 3.0), ([7, SIDE + 3], 6.0)])
    );
    assert_eq!(
        found(Array::concat(&[a.clone(), a.clone(), a.clone()], 0))[8],
        (vec![3 * SIDE - 1, SIDE - 2], 5.0)
    );
    assert_eq!(found(Array::stack(&[a.clone(), a.clone()], 0)).len(), 6);

    let b = Array::<f64>::thaw(&listed([2, 2], "csr", &[([1, 0], 10.0)]));
    let product = &a.expand_dims(1).expand_dims(3) * &b.expand_dims(0).expand_dims(2);
    let kronecker = found(product.reshape([2 * SIDE as isize, -1]));
    assert_eq!(
        kronecker,
        at(&[([1, 2], 20.0), ([15, 6], 30.0), ([2 * SIDE - 1, 2 * SIDE - 4], 50.0)])
    );
}

#[test]
fn a_task_is_handed_sparse_values_and_keeps_a_sparse_local() {
    let text = "loop { let M: f64[_, _] = yield 0.0; let L = task_local(); let t += M[i,j] * L[i,j]; yield t }";
    let kernel =
        Jit::new().unwrap().kernel_with(text, &Options::new().format("M", Format::csr())).unwrap();
    let mut task = kernel.task_with::<f64>((), &vast()).unwrap();
    task.resume().unwrap();
    assert_eq!(task.resume_with(&vast()).unwrap(), Some(38.0));
    let other = listed([SIDE, SIDE], "coo,u64", &[([7, 3], 0.5)]);
    task.set_local(&other).unwrap();
    task.resume().unwrap();
    assert_eq!(task.resume_with(&other.to_format(&format("csc")).unwrap()).unwrap(), Some(0.25));
    assert_eq!(entries(&task.local::<Tensor>().unwrap()), entries(&other));

    let small = listed([2, 2], "csr", &[([0, 1], 3.0)]);
    let mut task = Jit::new().unwrap().kernel(text).unwrap().task_with::<f64>((), &small).unwrap();
    task.resume().unwrap();
    let error = task.resume_with(&listed([3000, 3000], "csr", &[([7, 3], 0.5)])).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Argument && error.help().unwrap().contains("`Options::format`"),
        "{error}"
    );
    assert_eq!(task.resume_with(&small).unwrap(), Some(9.0));
}

#[test]
fn a_gradient_in_what_a_task_is_handed_keeps_its_pattern() {
    let text = "fn f(M) { let s += M[i,j] * i; s }; let M: f64[_, _] = yield grad(f)(task_local()); yield grad(f)(M)";
    let kernel =
        Jit::new().unwrap().kernel_with(text, &Options::new().format("M", Format::csr())).unwrap();
    let mut task = kernel.task_with::<Tensor>((), &vast()).unwrap();
    let expected = at(&[([0, 1], 0.0), ([7, 3], 7.0), ([SIDE - 1, SIDE - 2], SIDE as f64 - 1.0)]);
    assert_eq!(entries(&task.resume().unwrap().unwrap()), expected);
    assert_eq!(entries(&task.resume_with(&vast()).unwrap().unwrap()), expected);
}

#[test]
fn a_dense_result_that_does_not_fit_says_why_it_is_dense() {
    let (jit, x) = (Jit::new().unwrap(), filled(DType::F64, &[SIDE], || 1.0));
    let cause = |text: &str| {
        let kernel = jit.kernel_with(text, &Options::new().inputs(["A", "x"])).unwrap();
        let error = kernel
            .run_within(&Limits::new().memory(1 << 30), (&vast(), &x), &mut Tensor::default())
            .unwrap_err();
        error.message().split(": ").next().unwrap().to_string()
    };
    assert_eq!(
        cause("C[i,j] = A[i,j] + x[j]"),
        "`C` has every element, because it is not one constant where `A` stores nothing"
    );
    assert_eq!(
        cause("C[i,j] += A[i,j] scan j"),
        "`C` has every element, because a scan writes every element, also where `A` stores nothing"
    );
    assert!(
        cause("J = jacobian(|x| x * x)(x)")
            .ends_with("a Jacobian or a Hessian is dense, unless it is given a sparse format")
    );
}
