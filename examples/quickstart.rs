//! Defines an operator, runs a kernel, redefines the operator and refreshes.

use std::time::Instant;

use redpoll::{Jit, Kernel, View};

fn main() -> redpoll::Result<()> {
    let jit = Jit::new()?;
    jit.define("fn damp(x) = x / (1.0 + abs(x))")?;
    let step = jit.kernel("t[i] += A[i,j] * x[j]; y[i] = damp(t[i])")?;
    let plain = jit.kernel("y[i] += A[i,j] * x[j]")?;

    // A sparse matrix over borrowed arrays: [[2, 0, 1], [0, -1, 0], [0.5, 0, 0]].
    let a = View::csr([3, 3], &[0u32, 2, 3, 4], &[0u32, 2, 1, 0], &[2.0, 1.0, -1.0, 0.5])?;
    let x = [1.0, 2.0, 3.0];
    let call = |what: &str, kernel: &Kernel| {
        let (mut y, start) = ([0.0; 3], Instant::now());
        kernel.run((&a, &x), &mut y)?;
        println!("{what:<36} y = {y:7.4?}  in {:.1?}", start.elapsed());
        redpoll::Result::Ok(())
    };

    call("first call, which compiles:", &step)?;
    call("second call:", &step)?;
    call("a kernel without damp:", &plain)?;

    jit.redefine("fn damp(x) = tanh(x)")?;
    call("redefined, but not refreshed:", &step)?;

    let start = Instant::now();
    let report = jit.refresh();
    println!("\nrefreshed in {:.1?} to {report}\n", start.elapsed());

    call("next call, which compiles again:", &step)?;
    call("the kernel without damp, as it was:", &plain)
}
