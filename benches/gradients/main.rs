//! The time of a value with its gradient, against that of the value alone, on one thread.
//!
//! Each gradient is checked against differences. With `REDPOLL_CASES` naming a folder, the arguments and
//! the results are left there for `against_jax.py`.

mod rows;

use std::hint::black_box;
use std::path::Path;
use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use redpoll::array::Array;
use redpoll::{Jit, Kernel, Options, Result, Tensor, io};
use rows::Row;

/// The row without a text is the one on lazy arrays.
fn compiled(row: &Row, with_gradient: bool) -> Result<Kernel> {
    let (jit, options) = (Jit::new()?, Options::new().parallel(false));
    if row.text.is_empty() {
        let x = Array::<f64>::placeholder("x", ["m", "n"]);
        let s = x.exp().cos().sin().sum(..);
        let outputs = [s.clone(), s.grad(&x)];
        return jit.compile_with(&x, &outputs[..1 + usize::from(with_gradient)], &options);
    }
    let names = || row.inputs.iter().map(|input| input.0);
    let kernel = jit.kernel_with(&row.text, &options.inputs(names()))?;
    if with_gradient { kernel.value_and_grad(names().take(row.chosen)) } else { Ok(kernel) }
}

fn save(folder: &Path, row: &Row, kind: &str, tensors: &[Tensor]) -> Result<()> {
    let path = |at| folder.join(format!("{}.{kind}{at}.npy", row.name));
    io::save(&Vec::from_iter(tensors.iter().enumerate().map(|(at, own)| (path(at), own.view()))))
}

fn gradients(c: &mut Criterion) {
    for row in rows::rows() {
        let inputs: Vec<_> = row.inputs.iter().map(|input| input.1.clone()).collect();
        let [value, gradient] = [false, true].map(|own| compiled(&row, own).unwrap());
        value.check_derivatives(value.inputs().take(row.chosen), &inputs[..]).unwrap();
        let mut outputs = vec![Tensor::default(); 1 + row.chosen];
        gradient.run(&inputs[..], &mut outputs[..]).unwrap();
        if let Some(folder) = std::env::var_os("REDPOLL_CASES") {
            save(folder.as_ref(), &row, "input", &inputs).unwrap();
            save(folder.as_ref(), &row, "output", &outputs).unwrap();
        }
        let mut group = c.benchmark_group(row.name);
        group.bench_function("value", |b| {
            b.iter(|| value.run(black_box(&inputs[..]), &mut outputs[..1]).unwrap())
        });
        group.bench_function("gradient", |b| {
            b.iter(|| gradient.run(black_box(&inputs[..]), &mut outputs[..]).unwrap())
        });
        group.bench_function("compile_gradient", |b| {
            b.iter(|| compiled(&row, true).unwrap().compile(&inputs[..], &mut outputs[..]).unwrap())
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_millis(200)).measurement_time(Duration::from_millis(600)).sample_size(20);
    targets = gradients
}
criterion_main!(benches);
