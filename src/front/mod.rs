//! The front ends: text, traces and lazy arrays become one syntax tree, which is staged into the tensor IR.

pub(crate) mod stage;
pub(crate) mod syntax;
pub mod trace;
pub(crate) mod trial;
