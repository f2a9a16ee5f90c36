//! Code that is fitted to shapes: when it is compiled, and that it computes what the interpreter does.

use fastrand::Rng;
use redpoll::{Backend, DType, Format, Jit, Options, Stage, Tensor, View, ViewMut};

use crate::support::{Laid, Match, Suite, filled, seeds, small};

/// Each with the axes of its inputs, as letters that stand for extents.
const KERNELS: [(&str, &[&str]); 24] = [
    ("Y[n,c] = X[n,c] * 2 + Z[n,c]", &["nc", "nc"]),
    ("Y[n,c,k] = X[n,c,k] - Z[n,c,k]", &["nck", "nck"]),
    ("s += X[n,c,k] * Z[n,c,k]", &["nck", "nck"]),
    ("s max= X[n,c]", &["nc"]),
    ("Y[n,c] = X[n,c] * w[c]", &["nc", "c"]),
    ("Y = X; Y[n,c] = Y[n,c] * w[c] + 1", &["nc", "c"]),
    ("Y[n,c] = X[n,c] + Z[c,n]", &["nc", "cn"]),
    ("m[c] += X[n,c]", &["nc"]),
    ("m[c] max= X[n,c]", &["nc"]),
    ("g[n] += X[n,c] * (w[c] as f32)", &["nc", "c"]),
    ("g[n] += a[n] * X[n,c] * w[c]", &["n", "nc", "c"]),
    ("Y[n,c] += M[n,c,k] * X[n,k]", &["nck", "nk"]),
    ("Y[n,c,d] += M[n,c,k] * N[n,k,d]", &["nck", "nkd"]),
    ("Y[n,c] += X[n,k] * W[c,k]", &["nk", "ck"]),
    ("Y[d,n,c] += W[d,k,c] * X[n,k]", &["dkc", "nk"]),
    ("Y[d,n,c] += R[d,k,n] * Z[k,n,c]", &["dkn", "knc"]),
    ("G[c,d] += X[n,c] * Z[n,d]", &["nc", "nd"]),
    ("C[n,c] min= A[n,k] + B[k,c]", &["nk", "kc"]),
    ("C[n,c] max= A[n,k] - B[k,c]", &["nk", "kc"]),
    ("y[i] += x[i+c] * w[c]", &["n", "c"]),
    ("y[i] = x[3*i] + x[3*i+2]", &["n"]),
    ("y[i] = x[(z[i] as i32 + 3) % 3] * z[i]", &["n", "n"]),
    ("s += if x[i] <= 2 && z[i] >= 1 { (x[i] * z[i]) as i64 } else { 0 }", &["n", "n"]),
    ("h[b] = x[0] * 0 for b in 0..8; h[(z[i] as i32 + 3) % 8] += x[i]", &["n", "n"]),
];

#[test]
fn generated_shapes_give_the_interpreters_results() {
    let jit = Jit::new().unwrap();
    for (number, (text, axes)) in KERNELS.into_iter().enumerate() {
        let suite = Suite::new(&jit, text, Match::Exact);
        for seed in seeds(5) {
            let mut rng = Rng::with_seed(seed << 8 | number as u64);
            let dtype = [DType::F64, DType::F32, DType::U8, DType::I32][(seed % 4) as usize];
            let most = [4, 9, 22, 45][rng.usize(..4)];
            let extents = [
                rng.usize(3..70),
                rng.usize(1..=most),
                rng.usize(1..=most.min(9)),
                rng.usize(1..6),
            ];
            let input = |axes: &&str| {
                let shape: Vec<_> =
                    axes.chars().map(|axis| extents["nckd".find(axis).unwrap()]).collect();
                filled(dtype, &shape, || rng.i32(1..=4).into())
            };
            let inputs: Vec<_> = axes.iter().map(input).collect();
            let views: Vec<_> = inputs.iter().map(Tensor::view).collect();
            suite.check(&views).unwrap();
            if seed % 4 == 0 {
                let laid: Vec<_> =
                    inputs.iter().map(|input| Laid::scrambled(&mut rng, input)).collect();
                suite.check(&Vec::from_iter(laid.iter().map(Laid::view))).unwrap();
                suite.check_buffer(&mut rng, &views, None);
            }
        }
    }
}

#[test]
fn interleaved_bytes_are_picked_at_every_stride() {
    let suite = Suite::new(&Jit::new().unwrap(), "g[p] += P[p,c] * w[c]", Match::Exact);
    let mut rng = Rng::with_seed(0);
    for (pixels, channels) in
        (1..7).flat_map(|channels| [(8, channels), (16, channels), (43, channels)])
    {
        let image = filled(DType::U8, &[pixels, channels], || rng.u8(..).into());
        suite.run(&[&image, &small(&mut rng, DType::F32, &[channels])]).unwrap();
    }
}

#[test]
fn dense_rows_under_sparse_ones_fit_every_width() {
    let (jit, mut rng) = (Jit::new().unwrap(), Rng::with_seed(0));
    let a =
        filled(DType::F64, &[5, 5], || f64::from(rng.u8(..3))).to_format(&Format::csr()).unwrap();
    let texts = [
        "Y[i,k] += A[i,j] * X[j,k]",
        "Y[j,k] += A[i,j] * X[i,k]",
        "C[i,j] += A[i,j] * X[i,k] * X[j,k]",
    ];
    for suite in texts.map(|text| Suite::new(&jit, text, Match::Equal)) {
        for width in [0, 1, 3, 4, 5, 13, 32, 33, 47] {
            suite.run(&[&a, &small(&mut rng, DType::F64, &[5, width])]).unwrap();
        }
    }
}

#[test]
fn a_minimum_of_sums_keeps_nan_and_the_sign_of_zero() {
    let suite = Suite::new(&Jit::new().unwrap(), "C[i,j] min= A[i,k] + B[k,j]", Match::Exact);
    let values = [0.0, -0.0, 0.0, -0.0, 1.0, 2.0, f64::INFINITY, f64::NAN];
    for mut rng in seeds(4).map(Rng::with_seed) {
        let [a, b] =
            [[9, 2], [2, 19]].map(|shape| filled(DType::F32, &shape, || values[rng.usize(..8)]));
        suite.run(&[&a, &b]).unwrap();
    }
}

#[test]
fn a_large_result_streams_at_any_alignment() {
    let (jit, n) = (Jit::new().unwrap(), (1 << 21) + 13);
    let x: Vec<_> = (0..n).map(|at| at as f64).collect();
    let mut buffer = vec![0.0; n + 9];
    for (text, shape) in
        [("y[i] = x[i] + 1", &[n][..]), ("y[i,j] = x[i,j] + (1 + 0 * i)", &[n / 1001, 1001])]
    {
        let (kernel, len) = (jit.kernel(text).unwrap(), shape.iter().product());
        for offset in [0, 1, 3, 4, 7] {
            buffer.fill(0.0);
            let mut out = ViewMut::new(&mut buffer[offset..][..len], shape).unwrap();
            kernel.run(&View::new(&x[..len], shape).unwrap(), &mut out).unwrap();
            let expected =
                |at: usize| at.checked_sub(offset).filter(|&at| at < len).map_or(0, |at| at + 1);
            assert!(
                buffer.iter().enumerate().all(|(at, &own)| own == expected(at) as f64),
                "{text} at {offset}"
            );
        }
    }
}

#[test]
fn loops_that_prefetch_give_the_results_of_plain_ones() {
    let (jit, x) = (Jit::new().unwrap(), small(&mut Rng::with_seed(1), DType::F64, &[1601, 1003]));
    for text in ["B[i,j] = A[i,j+1] - A[i+2,j]", "s += A[i,j] * A[i,j]", "m[i] max= A[i,j] + j"] {
        let [tuned, plain] = [true, false]
            .map(|optimize| jit.kernel_with(text, &Options::new().optimize(optimize)).unwrap());
        assert!(
            tuned.eval(&x).unwrap().to_vec::<f64>().unwrap()
                == plain.eval(&x).unwrap().to_vec::<f64>().unwrap(),
            "{text}"
        );
    }
}

#[test]
fn a_list_that_reaches_far_gives_the_sums_of_its_entries() {
    let (jit, mut rng, shape) = (Jit::new().unwrap(), Rng::with_seed(1), [9000, 700_000]);
    let entries: Vec<_> =
        (0..80_000).map(|_| (shape.map(|extent| rng.usize(..extent)), 2.0)).collect();
    let a = Tensor::from_entries(&shape, &Format::csr(), entries.clone()).unwrap();
    for (text, [from, to], width) in [
        ("y[i] += A[i,j] * x[j]", [1, 0], &[][..]),
        ("y[j] += A[i,j] * x[i]", [0, 1], &[]),
        ("Y[i,k] += A[i,j] * X[j,k]", [1, 0], &[5]),
    ] {
        let x = small(&mut rng, DType::F64, &[&[shape[from]], width].concat());
        let (values, width) = (x.as_slice::<f64>().unwrap(), width.iter().product::<usize>());
        let mut expected = vec![0.0; shape[to] * width];
        for (at, value) in &entries {
            (0..width)
                .for_each(|k| expected[at[to] * width + k] += value * values[at[from] * width + k]);
        }
        assert!(
            jit.kernel(text).unwrap().eval((&a, &x)).unwrap().to_vec::<f64>().unwrap() == expected,
            "{text}"
        );
    }
}

#[test]
fn small_extents_cost_one_more_compile_at_most() {
    let compiles = |options: Options, shapes: &[[usize; 2]]| {
        let jit = Jit::new().unwrap();
        for shape in shapes {
            // Each is a new handle, so that the bound is the cache's.
            let kernel = jit.kernel_with("y[n] += X[n,c]", &options).unwrap();
            let sums = kernel.eval(&filled(DType::F64, shape, || 1.0)).unwrap();
            assert_eq!(sums.as_slice::<f64>().unwrap(), vec![shape[1] as f64; shape[0]]);
        }
        jit.cache_stats().compiles
    };
    let varied = [[5000, 3], [4000, 3], [3000, 4], [2000, 5], [9, 9], [5000, 3]];
    assert_eq!(compiles(Options::new(), &varied[..2]), 1);
    assert_eq!(compiles(Options::new(), &varied), 2);
    assert_eq!(compiles(Options::new(), &[[9, 9], [5000, 3], [3000, 4]]), 1);
    assert_eq!(compiles(Options::new().specialize(false), &varied), 1);
    assert_eq!(compiles(Options::new().specialize(true), &varied), 5);
}

#[test]
fn a_handle_tells_apart_the_shapes_and_strides_that_its_code_is_for() {
    let kernel = Jit::new().unwrap().kernel("y[n] += X[n,c]").unwrap();
    let data: Vec<_> = (0..20_000).map(|at| at % 4).collect();
    let first = |view: Result<View<'_>, _>| {
        kernel.eval(&view.unwrap()).unwrap().to_vec::<i64>().unwrap()[..2].to_vec()
    };
    assert_eq!(first(View::new(&data[..15_000], &[5000, 3])), [3, 4]);
    assert_eq!(first(View::strided(&data, &[5000, 3], &[4, 1], 0)), [3, 3]);
    assert_eq!(first(View::new(&data, &[5000, 4])), [6, 6]);
}

#[test]
fn a_short_axis_has_no_loop() {
    let inputs =
        [&[5000, 3, 3][..], &[5000, 3]].map(|shape| Tensor::zeros(DType::F64, shape).unwrap());
    let loops = |options: Options| {
        let kernel =
            Jit::new().unwrap().kernel_with("Y[b,i] += M[b,i,j] * X[b,j]", &options).unwrap();
        kernel
            .show(Stage::Machine, &inputs[..], &mut Tensor::default())
            .unwrap()
            .matches("while")
            .count()
    };
    assert_eq!(loops(Options::new()), 1);
    assert_eq!(loops(Options::new().backend(Backend::Portable)), 1);
    assert!(loops(Options::new().specialize(false)) > 2);
}

/// Results alone would not show that one of these has stopped being applied.
#[cfg(target_arch = "x86_64")]
#[test]
fn wide_loops_stream_prefetch_and_gather() {
    if !(is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("bmi2"))
    {
        return;
    }
    let zeros = |dtype, shape: &[usize]| Tensor::zeros(dtype, shape).unwrap();
    let [x, single, p] = [DType::F64, DType::F32, DType::I32].map(|dtype| zeros(dtype, &[5000]));
    let a = Tensor::from_entries(&[5000; 2], &Format::csr(), (0..5000).map(|at| ([at; 2], 1.0)))
        .unwrap();
    let cases = [
        ("y[i] = x[i] + 1", vec![x.clone()], "vmovntps"),
        ("s += x[i]", vec![x.clone()], "prefetcht0"),
        ("y[i] += A[i,j] * x[j]", vec![a, x], "prefetcht0"),
        ("y[i] = x[p[i]] * w[i]", vec![single.clone(), p.clone(), single], "vpblendd"),
        (
            "g[p] += P[p,c] * w[c]",
            vec![zeros(DType::U8, &[5000, 3]), zeros(DType::F32, &[3])],
            "vpshufb",
        ),
        ("s += (p[i] * p[i] + 1) as i64", vec![p], "vextracti128"),
    ];
    for (text, inputs, instruction) in cases {
        let kernel = Jit::new().unwrap().kernel(text).unwrap();
        let assembly = kernel.show(Stage::Assembly, &inputs[..], &mut Tensor::default()).unwrap();
        assert!(assembly.contains(instruction), "{text} has no {instruction}");
    }
}
