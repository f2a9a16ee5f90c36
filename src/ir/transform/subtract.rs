//! Turns a reduction by `-` on floats into a sum of negated terms, which may be regrouped.

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{Expr, Op, Program, Reducer, Step};
use crate::target::tuning::MAX_FACTORS;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    each_block(program, |program, block, _| {
        for step in &mut block.steps {
            if let Step::Define(statement) = step
                && statement.operator().and_then(|reducer| program.function_prim(reducer))
                    == Some(Prim::Sub)
                && let dtype = program.dtype(statement.body)
                && dtype.is_inexact()
                && freedom.regroups(dtype)
                && program
                    .output_indices(statement)
                    .is_some_and(|outputs| outputs.len() < statement.ranges.len())
                && !may_be_sparse(program)
            {
                statement.reducer =
                    Some(Reducer::Operator(program.builtin_reducer(Prim::Add, dtype)));
                statement.body = negated(program, statement.body, MAX_FACTORS);
            }
        }
        Ok(())
    })
}

/// The sign goes to the first factor and inside a mask, so that a product stays one.
fn negated(program: &mut Program, term: Expr, depth: usize) -> Expr {
    let mut args = program.graph[term].args.clone();
    let at = match (program.graph[term].op, program.as_prim(term)) {
        _ if depth == 0 => None,
        (_, Some(Prim::Mul | Prim::Div)) => Some(0),
        (Op::If, _) => {
            program.as_const(args[2]).is_some_and(|otherwise| otherwise.is_zero()).then_some(1)
        }
        _ => None,
    };
    let Some(at) = at else { return program.prim(Prim::Neg, &[term]) };
    args[at] = negated(program, args[at], depth - 1);
    program.with_args(term, &args)
}
