//! Each workload as a Rust programmer who cares about speed would write it. Like a kernel, each learns its
//! extents at run time, and keeps only memory from call to call.

pub mod assorted;
pub mod data;
pub mod dense;
#[cfg(feature = "opencl")]
pub mod opencl;
pub mod sparse;
