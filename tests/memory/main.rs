//! Allocations, counted by a global allocator, which is why these tests have their own binary.

mod counting;
mod exhaustion;
mod refusals;

use counting::COUNTS;

use redpoll::{Format, InOut, Jit, Options, Tensor, View};

#[allow(dead_code)]
#[path = "../../benches/programs/programs.rs"]
mod programs;

#[path = "../../benches/gradients/rows.rs"]
mod gradients;

#[path = "../../examples/wave/mesh.rs"]
mod mesh;
#[path = "../../examples/wave/scheme.rs"]
mod scheme;

/// On other processors, `faer` takes a new buffer for each large matrix product, and does not check it.
const PRODUCTS_KEEP_BUFFERS: bool = cfg!(target_arch = "x86_64");

/// The allocations of a call once it is warm.
fn warm_allocations(mut call: impl FnMut()) -> usize {
    call();
    let before = COUNTS.get().allocations;
    call();
    COUNTS.get().allocations - before
}

#[test]
fn a_warm_call_allocates_nothing() {
    let (jit, serial) = (Jit::new().unwrap(), Options::new().parallel(false));
    jit.define_fn("half", |x: f64| x / 2.0).unwrap();
    let a = Tensor::new(vec![1.0; 300 * 300], &[300, 300]).unwrap();
    let csr = a.to_format(&Format::csr()).unwrap();
    let kernels = [
        "y[i,j] = 2 * A[i,j] + sin(A[i,j] * 1e20)",
        "s += half(A[i,j])",
        "m[i] max= A[i,j]; E[i,j] = exp(A[i,j] - m[i]); s[i] += E[i,j]; Y[i,j] = E[i,j] / s[i]",
        "t[i] += A[i,j]; y[i] = t[i] + t[0]",
    ];
    for (text, input) in kernels
        .into_iter()
        .flat_map(|text| [(text, &a), (text, &csr)])
        .chain(PRODUCTS_KEEP_BUFFERS.then_some(("C[i,j] += A[i,k] * A[k,j]", &a)))
    {
        let (kernel, mut result) = (jit.kernel_with(text, &serial).unwrap(), Tensor::default());
        assert_eq!(warm_allocations(|| kernel.run(input, &mut result).unwrap()), 0, "{text}");
    }
    let small = Tensor::from_entries(
        &[40, 40],
        &Format::csr(),
        (0..300).map(|at| ([at % 40, at * at % 37], 1.0)),
    )
    .unwrap();
    let sparse = [
        ("C[i,j] += A[i,k] * A[j,k]", "csr"),
        ("C[i,j] = A[i,j] + 2 * A[i,j]", "coo"),
        ("C[i,j] += A[i,k] * A[k,j]; s += C[i,j] * A[i,j]", "hash,run-length"),
        ("C[i,j] = A[i,j]; C[i,j/2] += A[i,j]", "csc"),
    ];
    for (text, format) in sparse {
        let kernel =
            jit.kernel_with(text, &serial.clone().format("C", format.parse().unwrap())).unwrap();
        let mut result = Tensor::default();
        // The first call leaves its memory with the result, so the second may still grow some.
        kernel.run(&small, &mut result).unwrap();
        assert_eq!(warm_allocations(|| kernel.run(&small, &mut result).unwrap()), 0, "{text}");
    }
    let (axpy, mut y) = (jit.kernel("y[i] += a * x[i]").unwrap(), [0.0]);
    assert_eq!(
        warm_allocations(|| axpy
            .run((2.0, &View::new(&[1.0], &[1]).unwrap()), InOut(&mut y))
            .unwrap()),
        0
    );
    assert_eq!(
        warm_allocations(|| axpy.run_named(&[("x", &[1.0]), ("a", &2.0)], &mut y).unwrap()),
        0
    );
    assert_ne!(warm_allocations(|| drop(axpy.eval((2.0, &[1.0])))), 0);
    let mut formula = jit.formula::<f64, f64>("half(x)").unwrap();
    assert_eq!(warm_allocations(|| assert_eq!(formula.call(1.0).unwrap(), 0.5)), 0);
}

/// The pages of address space, which include the code.
fn mapped_pages() -> isize {
    let statistics = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
    statistics.split(' ').next().and_then(|pages| pages.parse().ok()).unwrap_or(0)
}

/// How much the heap's bytes and the mapped pages grow over `rounds` of redefine, refresh and call.
fn growth(rounds: u32) -> [isize; 2] {
    let jit = Jit::new().unwrap();
    jit.define("fn f(x) = x; fn plus(a: f64, b: f64) = a + b + 0 * g(a)").unwrap();
    jit.define_fn("g", |x: f64| x).unwrap();
    jit.declare("plus", [redpoll::Property::Identity(0.into())]).unwrap();
    let (kernel, mut formula) =
        (jit.kernel("s plus= g(f(x[i]))").unwrap(), jit.formula::<f64, f64>("f(x)").unwrap());
    let mut round = |n: u32| {
        let captured = vec![f64::from(n); 100];
        jit.apply(
            redpoll::Batch::new()
                .redefine(&format!("fn f(x) = x + {n}"))
                .redefine_fn("g", move |x: f64| x + captured[0]),
        )
        .unwrap();
        jit.refresh();
        let (mut s, n) = (0.0, f64::from(n));
        kernel.run(&[0.0; 3], &mut s).unwrap();
        assert_eq!((s, formula.call(1.0).unwrap()), (6.0 * n, n + 1.0));
        drop(jit.kernel("y = x").unwrap());
    };
    (0..100).for_each(&mut round);
    let before = [COUNTS.get().live, mapped_pages()];
    (100..100 + rounds).for_each(&mut round);
    [COUNTS.get().live - before[0], mapped_pages() - before[1]]
}

#[test]
fn the_heap_stays_flat_over_redefinitions() {
    let [bytes, _] = growth(500);
    assert!(bytes < 2000, "the heap grew by {bytes} bytes");
}

#[test]
#[ignore = "takes a minute; run it in release mode"]
fn soak() {
    let [bytes, pages] = growth(100_000);
    println!(
        "over 100,000 rounds the heap grew by {bytes} bytes, and the address space by {pages} pages"
    );
    assert!(bytes < 10_000 && pages < 256);
}

#[test]
fn memory_follows_the_entries_and_not_the_extents() {
    let (jit, serial) = (Jit::new().unwrap(), Options::new().parallel(false));
    let texts = [
        "C[i,j] += A[i,k] * A[j,k]",
        "C[i,j] = A[i,j] + A[j,i]",
        "t += A[i,j] * A[i,k] * A[k,j]",
        "P[i,j] += A[i,k] * A[k,j]; C[i,j] = A[i,j] * P[i,j]",
    ];
    for (text, (format, spread)) in texts
        .into_iter()
        .flat_map(|text| [(Format::csr(), 1), (Format::dcsr(), 50_000)].map(|own| (text, own)))
    {
        let kernel = jit.kernel_with(text, &serial).unwrap();
        let [small, large] = [2_000, 20_000].map(|n| {
            // Column 0 is full, so a product that is not masked would have n² entries.
            let columns =
                |i: usize| [(i + 1) % n, (i + 2) % n, if text.contains("A[j,k]") { i } else { 0 }];
            let entries = (0..n).flat_map(|i| columns(i).map(|j| ([i * spread, j * spread], 1.0)));
            let hub = (0..n).filter(|_| !text.contains("A[j,k]")).map(|j| ([0, j * spread], 1.0));
            let a = Tensor::from_entries(&[n * spread; 2], &format, entries.chain(hub)).unwrap();
            kernel.compile(&a, &mut Tensor::default()).unwrap();
            // A new thread starts without scratch memory, and keeps what it takes.
            let bytes = || kernel.eval(&a).map(|_result| COUNTS.get().live).unwrap();
            std::thread::scope(|scope| scope.spawn(bytes).join().unwrap())
        });
        assert!(
            large < 15 * small && large < 1000 * 20_000,
            "{text} in {format}: {small} and {large} bytes"
        );
    }
}

#[test]
fn a_warm_program_allocates_nothing() {
    let (jit, serial) = (Jit::new().unwrap(), Options::new().parallel(false));
    let (x, mut y) = ([2.0, 3.0, 4.0], Tensor::default());
    let kernel = |text: &str| jit.kernel_with(text, &serial).unwrap();
    let (mandelbrot, tridiagonal, rk4) =
        (kernel(programs::MANDELBROT), kernel(programs::TRIDIAGONAL), kernel(programs::RK4));
    assert_eq!(warm_allocations(|| mandelbrot.run((&x, &x), &mut y).unwrap()), 0);
    assert_eq!(warm_allocations(|| tridiagonal.run((&x, &x, &x, &x), &mut y).unwrap()), 0);
    assert_eq!(warm_allocations(|| rk4.run((10, 0.01), &mut y).unwrap()), 0);
    let n_body = jit.kernel_with(programs::N_BODY, &serial.clone().outputs(["x", "v"])).unwrap();
    let [mut p, mut v] =
        [(); 2].map(|()| Tensor::new((0..9).map(f64::from).collect(), &[3, 3]).unwrap());
    assert_eq!(
        warm_allocations(|| n_body.run((2, &x), (InOut(&mut p), InOut(&mut v))).unwrap()),
        0
    );
    for text in [
        "fn f(v, n) = if n == 0 { v } else { f(v + 1, n - 1) * 2 }; f(x, 20)",
        "for k in 0..9 { let t[i] = x[len(x) - 1 - i] + k for i in 0..len(x); x = t }",
        "A[i,j] = if i == j { x[i] } else { 0 * x[j] }; solve(A, solve_lower(cholesky(A), x))",
    ] {
        let kernel = kernel(text);
        assert_eq!(warm_allocations(|| kernel.run(&x, &mut y).unwrap()), 0, "{text}");
    }
}

#[test]
fn a_warm_step_of_the_wave_example_allocates_nothing() {
    let jit = Jit::new().unwrap();
    let mesh = mesh::Mesh::new(&jit, [20, 20], &redpoll::Ranks::alone()).unwrap();
    let (step, [p, u, v]) = (
        scheme::step(&jit, &mesh, Options::new().parallel(false)).unwrap(),
        scheme::exact(&mesh, 0.0),
    );
    let [mut p, mut u, mut v] = jit.freeze((&p, &u, &v)).unwrap();
    assert_eq!(
        warm_allocations(|| step
            .run(mesh.step(), (InOut(&mut p), InOut(&mut u), InOut(&mut v)))
            .unwrap()),
        0
    );
}

#[test]
fn a_warm_gradient_allocates_nothing() {
    let (jit, serial) = (Jit::new().unwrap(), Options::new().parallel(false));
    let recursion = "fn f(v, n) = if n == 0 { v[0] } else { sin(f(v, n - 1) * v[n]) }; f(x, 999)";
    let mut rows = gradients::rows();
    for text in [recursion, RECURRENCE] {
        rows.push(gradients::Row { text: text.into(), inputs: rows[0].inputs.clone(), ..rows[0] });
    }
    rows.retain(|row| PRODUCTS_KEEP_BUFFERS || !["simple_mlp", "gp_lml"].contains(&row.name));
    for row in rows.iter().filter(|row| !row.text.is_empty()) {
        let (names, inputs): (Vec<_>, Vec<_>) = row.inputs.iter().cloned().unzip();
        let kernel = jit.kernel_with(&row.text, &serial.clone().inputs(&names)).unwrap();
        let (kernel, mut results) =
            (kernel.grad(&names[..row.chosen]).unwrap(), vec![Tensor::default(); row.chosen]);
        assert_eq!(
            warm_allocations(|| kernel.run(&inputs[..], &mut results[..]).unwrap()),
            0,
            "{}",
            row.name
        );
    }
}

/// Each step reads one element and writes one.
const RECURRENCE: &str = "t = x; for k in 1..len(x) { t[k] = sin(t[k-1]) * t[k] }; t[len(x) - 1]";

/// The most bytes that a call with one output holds at once.
fn peak(kernel: &redpoll::Kernel, inputs: impl redpoll::Inputs) -> usize {
    let text = kernel.explain(inputs, &mut Tensor::default()).unwrap();
    text.split_whitespace().nth_back(1).unwrap().parse().unwrap()
}

#[test]
fn a_tape_holds_only_the_elements_that_are_read() {
    let jit = Jit::new().unwrap();
    let gradient = jit.kernel(RECURRENCE).unwrap().grad(["x"]).unwrap();
    assert!(peak(&gradient, &vec![1.0; 100_000]) < 100_000 * 8 * 16);
    let linear = jit.kernel("s = x; for k in 0..1000000 { s = 1 - s * 0.5 }; s").unwrap();
    assert!(peak(&linear.grad(["x"]).unwrap(), 1.0) < 100);
}

#[test]
fn checkpoints_take_the_square_root_of_the_memory() {
    let jit = Jit::new().unwrap();
    let step = "s += 1e-6 * sin(s)";
    for text in [
        format!("for k in 0..n {{ {step} }}; s + 0"),
        format!("k = 0; while k * k < n as i64 * n {{ {step}; k += 1 }}; s + 0"),
    ] {
        let [plain, sparing] = [false, true].map(|checkpoints| {
            let options = Options::new().inputs(["s", "n"]).checkpoint(checkpoints);
            jit.kernel_with(&text, &options).unwrap().grad(["s"]).unwrap()
        });
        let [short, long] = [10_000, 1_000_000].map(|steps| peak(&sparing, (1.0, steps)));
        assert!(long <= 16 * short && long < 200 * 1000, "{short} and {long} bytes: {text}");

        let (limits, mut slopes) = (redpoll::Limits::new().memory(1 << 20), [0f64; 2]);
        let error = plain.run_within(&limits, (1.0, 1_000_000), &mut slopes[0]).unwrap_err();
        assert_eq!(error.kind(), redpoll::ErrorKind::Limit, "{error}");
        plain.run((1.0, 1_000_000), &mut slopes[0]).unwrap();
        sparing.run_within(&limits, (1.0, 1_000_000), &mut slopes[1]).unwrap();
        assert!(slopes[0] > 1.0 && (slopes[0] - slopes[1]).abs() < 1e-9, "{slopes:?}");
    }
}

#[test]
fn tasks_allocate_only_for_tensors() {
    let jit = Jit::new().unwrap();
    let kernel = |text| jit.kernel_with(text, &Options::new().parallel(false)).unwrap();
    let (small, large) = (
        kernel("loop { x = sin(x); let by: f64 = yield x; x += by; yield x }"),
        kernel("for k in 0..len(x) { x[k] += 1; yield x[0] }"),
    );
    let mut task = small.task::<f64>(1.0).unwrap();
    assert_eq!(
        warm_allocations(|| _ = [task.resume(), task.resume_with(1.0)].map(Result::unwrap)),
        0
    );
    assert_eq!(warm_allocations(|| drop((small.task::<f64>(1.0).unwrap(), task.clone()))), 0);
    assert_eq!((size_of_val(&task), task.frame_bytes()), (120, 32));

    let megabyte = Tensor::new(vec![0.0; 1 << 17], &[1 << 17]).unwrap();
    let mut task = large.task::<f64>(&megabyte).unwrap();
    assert_eq!(warm_allocations(|| _ = task.resume().unwrap()), 0);
    assert_eq!(warm_allocations(|| drop(large.task::<f64>(&megabyte).unwrap())), 1);
    let before = COUNTS.get();
    let mut copy = task.clone();
    assert!(
        COUNTS.get().allocations == before.allocations + 1
            && COUNTS.get().live <= before.live + 256
    );
    copy.resume().unwrap();
    assert!(COUNTS.get().live > before.live + (1 << 20));

    let mut task =
        kernel("loop { x = x * 0.5 + 1; let s += x[i]; yield s }").task::<f64>(&megabyte).unwrap();
    task.resume().unwrap();
    assert_eq!(warm_allocations(|| _ = task.resume().unwrap()), 0);
}

#[test]
fn a_million_small_tasks_fit_in_200_megabytes() {
    let walk = Jit::new()
        .unwrap()
        .kernel("for t in 0..n { x = x + random::uniform(task_local(), t); yield x }")
        .unwrap();
    let (mut task, before) = (walk.task_with::<f64>((9, 0.0), 1u64).unwrap(), COUNTS.get().live);
    task.resume().unwrap();
    let all = vec![task; 1_000_000];
    assert!(COUNTS.get().live - before < 200_000_000 && !all[999_999].is_finished());
}

#[test]
fn tasks_leak_nothing() {
    let text = "fn f(mut v, n) { if n > 0 { v[n] += 1; let w = f(v, n - 1); yield w; w + v } else { v[9 * (v[1] > 5) as i64] = 0; v } }; f(x, 3)";
    let kernel = Jit::new().unwrap().kernel_with(text, &Options::new().parallel(false)).unwrap();
    let round = || {
        // The second start fails at the deepest call.
        for start in [0.0, 9.0] {
            let mut tasks = vec![kernel.task::<Tensor>(&[start; 4]).unwrap()];
            for at in 0..6 {
                tasks.push(tasks[at].clone());
                drop(tasks[at + 1].resume());
            }
        }
        COUNTS.get().live
    };
    let [_, second, third] = [round(), round(), round()];
    assert_eq!(second, third);
}

/// Updates that read their own table `F`, which starts as the input `A`.
const SELF_UPDATES: [&str; 3] = [
    "for t in 1..len(F) { F[t,j] += F[t-1,l] * A[l,j] * 1e-3 }",
    "for r in 0..len(F) {
        for c in 0..r { F[r,c] -= F[r,k] * F[k,c] for k in 0..c; F[r,c] /= F[c,c] }
        F[r,c] -= F[r,k] * F[k,c] for c in r..len(F), k in 0..r
    }",
    "fn mix(a, b) = 0.5 * a + sin(b); for r in 1..len(F) { F[r,0] mix= F[r-1,k] }",
];

#[test]
fn an_update_that_reads_its_table_does_not_copy_it() {
    let (jit, n) = (Jit::new().unwrap(), 70);
    let values =
        (0..n * n).map(|at| if at % (n + 1) == 0 { n as f64 } else { (at % 7) as f64 / 7.0 });
    let a = Tensor::new(values.collect::<Vec<_>>(), &[n, n]).unwrap();
    for update in SELF_UPDATES {
        let kernel = jit.kernel(format!("F = A\n{update}\ns += F[i,j]")).unwrap();
        // The table itself, and no row beside it.
        assert!(peak(&kernel, &a) < 8 * n * (n + 1), "{update}");
        let gradient = kernel.grad(["A"]).unwrap();
        let loops = gradient.show(redpoll::Stage::Loops, &a, &mut Tensor::default()).unwrap();
        let is_whole_table =
            |line: &&str| line.contains("f64[len(A.0, 0), len(A.0, 1)] in scratch");
        assert!(loops.lines().filter(is_whole_table).all(|line| !line.starts_with(' ')), "{loops}");
    }
}
