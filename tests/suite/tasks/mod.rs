//! Tasks: their sequences, their copies, their frames and their errors.

#[path = "../../../examples/particles/filter.rs"]
mod filter;
mod generated;
mod meaning;
mod particles;
