//! Removes calls that the operators' properties make redundant.
//!
//! Floats are left alone: for them a property holds only up to rounding, NaN and the sign of zero.

use super::{Freedom, map_roots};
use crate::error::Result;
use crate::ir::{Expr, FunctionId, Op, Program};

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    if program.functions.values().all(|function| program.dtype(function.body).is_inexact()) {
        return Ok(());
    }
    map_roots(program, |program, root| {
        Ok(program.rewrite(root, |program, expr, args| match program.graph[expr].op {
            Op::Call(function) if !program.dtype(expr).is_inexact() => {
                cancel(program, function, args)
            }
            _ => None,
        }))
    })
}

fn cancel(program: &Program, outer: FunctionId, args: &[Expr]) -> Option<Expr> {
    let call = |expr: Expr| match program.graph[expr].op {
        Op::Call(function) => Some((function, &program.graph[expr].args[..])),
        _ => None,
    };
    let laws = &program.functions[outer].laws;
    let undoes = |undo: FunctionId, of: FunctionId| {
        let [undo, of] = [undo, of].map(|function| &program.functions[function]);
        let dtype = program.dtype(of.body);
        of.laws.inverses.contains(&undo.definition) && program.dtype(undo.body) == dtype
    };
    let is_identity = |expr| laws.identity.is_some() && program.as_const(expr) == laws.identity;
    match (args, args.first().and_then(|&first| call(first))) {
        (&[_], Some((inner, &[x])))
            if inner == outer && laws.involution || undoes(outer, inner) =>
        {
            Some(x)
        }
        (&[once], Some((inner, _))) if inner == outer && laws.idempotent => Some(once),
        (&[a, b], _) if is_identity(b) || a == b && laws.idempotent => Some(a),
        (&[a, b], _) if is_identity(a) => Some(b),
        (&[_, b], Some((inner, &[x, y]))) if y == b && undoes(outer, inner) => Some(x),
        (&[_, b], Some((inner, &[x, y]))) if inner == outer => {
            call(b).filter(|&(undo, operands)| operands == [y] && undoes(undo, outer)).map(|_| x)
        }
        _ => None,
    }
}
