//! Tasks: their sequences, their copies, their frames and their errors.

#[path = "../../../examples/particles/filter.rs"]
mod filter;
pub mod generated;
mod meaning;
mod particles;
