//! The kernel language: text to a syntax tree, in which each name has its slot.
//!
//! Nothing here knows types or operators. The tree is no deeper than the nesting limit, so later
//! stages may recurse on it.

mod ast;
mod lexer;
mod names;
mod parser;

pub(crate) use ast::*;
pub(crate) use names::{Names, PI};
pub(crate) use parser::{
    is_operator_name, parse_definitions, parse_function, parse_generated, parse_kernel,
};
