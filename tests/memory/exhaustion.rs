//! Each allocation that grows with the data is made to fail in turn. One that is not checked aborts the test.

use redpoll::{DType, ErrorKind, Format, InOut, Jit, Result, Tensor, View, io};

use crate::PRODUCTS_KEEP_BUFFERS;
use crate::counting::{LARGE, RATION};

const N: usize = LARGE + 1000;

#[track_caller]
fn survives<T>(what: &str, work: impl Fn() -> Result<T> + Sync) {
    for ration in 0.. {
        // A new thread has no scratch memory yet.
        let pool = rayon::ThreadPoolBuilder::new().num_threads(1).build().unwrap();
        let (result, has_failed) = pool.install(|| {
            // `faer` takes a buffer of a fixed size for each thread, and does not check.
            let square = faer::Mat::<f64>::identity(64, 64);
            drop(&square * &square);
            RATION.set(ration);
            (work().map(drop), RATION.replace(isize::MAX) < 0)
        });
        match result {
            Err(error) => {
                assert!(has_failed && error.kind() == ErrorKind::OutOfMemory, "{what}: {error}")
            }
            Ok(()) if has_failed => {}
            Ok(()) => return assert!(ration > 0, "{what} allocates nothing large"),
        }
    }
}

fn format(text: &str) -> Format {
    text.parse().unwrap()
}

/// One long row, and one entry in each of the others.
fn entries() -> impl Iterator<Item = ([usize; 2], f64)> {
    (0..N).flat_map(|at| [([at, at * 7 % N], 1.0 + at as f64), ([3, at], 2.0)])
}

fn matrix(stored_as: &str) -> Tensor {
    Tensor::from_entries(&[N, N], &format(stored_as), entries()).unwrap()
}

#[test]
fn building_and_converting() {
    let csr = matrix("csr");
    for text in [
        "csc",
        "dcsr",
        "coo",
        "hash,hash",
        "bitmap,banded",
        "run-length,run-length",
        "blocked2,blocked3",
    ] {
        survives(text, || Tensor::from_entries(&[N, N], &format(text), entries()));
        survives(text, || csr.to_format(&format(text)));
    }
    let dense = Tensor::new(vec![1.0; N], &[N]).unwrap();
    survives("zeros", || Tensor::zeros(DType::F32, &[N]));
    survives("to_vec", || dense.to_vec::<f64>());
    survives("a shared tensor", || dense.clone().as_mut_slice::<f64>().map(drop));
    survives("compressing", || dense.to_format(&format("compressed")));
    let sparse = Tensor::from_entries(&[N], &format("compressed"), [([5], 1.0)]).unwrap();
    survives("another fill", || sparse.to_format(&Format::default().fill(2)));
}

#[test]
fn reading_and_writing() {
    let (csr, dense) = (matrix("csr"), Tensor::new(vec![1.0; N], &[N]).unwrap());
    let [mut npy, mut mtx, mut tns] = [(); 3].map(|()| Vec::new());
    io::write_npy(&mut npy, &dense.view()).unwrap();
    io::write_mtx(&mut mtx, &csr.view()).unwrap();
    io::write_tns(&mut tns, &csr.view()).unwrap();
    let array = format!("%%MatrixMarket matrix array real general\n{N} 1\n{}", "1\n".repeat(N));
    let commented = format!("#{}\n1 1\n", " ".repeat(N));
    survives("npy", || io::read_npy(&npy[..], &Format::default()));
    survives("mtx", || io::read_mtx(&mtx[..], &Format::default()));
    survives("an array", || io::read_mtx(array.as_bytes(), &Format::default()));
    survives("tns", || io::read_tns(&tns[..], &Format::default()));
    survives("a long line", || io::read_tns(commented.as_bytes(), &Format::default()));
    survives("writing", || io::write_npy(std::io::sink(), &dense.view()));
}

#[test]
fn calling() {
    let (jit, x) = (Jit::new().unwrap(), Tensor::new(vec![1.0; N], &[N]).unwrap());
    let (a, b, thin) = (
        matrix("csr"),
        matrix("coo"),
        Tensor::from_entries(&[N, 1 << 30], &Format::dcsr(), entries()).unwrap(),
    );
    let product = "M[i,j] = sin(i + j) for i in 0..200, j in 0..200; C[i,j] += M[i,k] * M[k,j]";
    for text in [
        "t[i] = sin(x[i]); s += t[i]; y[i] = t[i] / s",
        "c[i] += x[i] scan i",
        "h = [0.0; len(x)]; h[i * 3 % len(x)] += x[i]",
        "C[i,j] = A[i,j] + B[j,i]",
        "C[i,j] += A[i,k] * B[k,j]",
        "C[i,j] += A[i,k] * T[k,j]",
        "y[j] += T[i,j] * x[i]",
        "t += A[i,j] * A[i,k] * A[k,j] for i in 0..3",
        "C[i,j] = A[i * 5 % len(x), j * 3 % len(x)] for i in 0..len(x), j in 0..len(x)",
        "M[i,j] = (i == j) as f64 for i in 0..120, j in 0..120; solve(M, M)",
        "grad(|mut s| { for k in 0..len(x) { s = sin(s) }; s })(x[0])",
    ]
    .into_iter()
    .chain(PRODUCTS_KEEP_BUFFERS.then_some(product))
    {
        let (kernel, inputs) = (
            jit.kernel_with(text, &redpoll::Options::new().inputs(["x", "A", "B", "T"])).unwrap(),
            (&x, &a, &b, &thin),
        );
        kernel.compile(inputs, &mut Tensor::default()).unwrap();
        survives(text, || kernel.eval(inputs));
    }
    let double = jit.kernel("x[i] = 2 * x[i]").unwrap();
    double.run(&x, &mut Vec::<f64>::new()).unwrap();
    survives("a vector", || double.run(&x, &mut Vec::<f64>::new()));
    survives("interpreting", || double.interpret(&x, &mut Vec::<f64>::new()));
    double.run((), InOut(&mut x.clone())).unwrap();
    survives("an in-out", || double.run((), InOut(&mut x.clone())));
    let gradient = jit.kernel("s += A[i,j] * A[j,i] * x[j]").unwrap().grad(["A"]).unwrap();
    gradient.eval((&a, &x)).unwrap();
    survives("a gradient", || gradient.eval((&a, &x)));
}

#[test]
fn resuming() {
    let kernel =
        Jit::new().unwrap().kernel("let mut y = x; for k in 0..3 { y[k] = 0; yield y }").unwrap();
    let values = vec![1.0; N];
    let run = || kernel.task::<Tensor>(&View::new(&values, &[N])?)?.collect::<Result<Vec<_>>>();
    run().unwrap();
    survives("a task", run);
}
