//! The back ends, which turn the loop IR into code.

pub(crate) mod cpu;
pub(crate) mod gpu;
