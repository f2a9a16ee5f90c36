//! Kernels on a device. `support/devices.rs` has the variables that choose it.
//!
//! The unit tests run the conformance suite there too, in a build whose small inputs take the paths of large ones.

mod calls;
mod errors;
mod generated;
mod methods;

use redpoll::{Input, Kernel, Outputs};

/// A number that `explain` gives, such as that of the launches.
fn counted(report: &str, what: &str) -> usize {
    let line = report.lines().find_map(|line| line.strip_prefix(what)?.strip_prefix(": "));
    line.unwrap_or_else(|| panic!("{report}")).parse().unwrap()
}

/// The lines of `explain` about transfers.
fn transfers(kernel: &Kernel, inputs: &[&dyn Input], outputs: impl Outputs) -> Vec<String> {
    let report = kernel.explain(inputs, outputs).unwrap();
    report
        .lines()
        .filter(|line| line.contains(" bytes in "))
        .map(|line| line.trim().into())
        .collect()
}
