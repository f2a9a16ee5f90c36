//! A gap such as `0 / d[i]` is one constant unless the data is unusual. The loops can then skip
//! by that constant, provided that they also visit the points at which the gap is something else.
//!
//! The constant is a guess, from two samples. A wrong guess costs time, and changes no result.

use super::guard::on_fills;
use crate::ir::{Expr, IndexId, Op, Program, Statement, Step};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

/// The usual value of a harmless expression, and an atom that holds wherever it has another.
/// `inner` are the indices along which that atom must not change.
pub(super) fn usual(
    program: &mut Program,
    statement: &Statement,
    gap: Expr,
    inner: &[IndexId],
) -> Option<[Expr; 2]> {
    let (first, second) = (sample(program, gap, 3.0)?, sample(program, gap, 7.0)?);
    first.same_number(second).then_some(())?;
    let value = program.constant(first.as_fill());
    let differs = program.prim(Prim::Ne, &[gap, value]);
    let (mut count, none) = (program.cast(differs, DType::F32), program.zero(DType::F32));
    if program.graph[gap].indices.iter().any(|index| inner.contains(index)) {
        count = total(program, statement, count);
    }
    Some([value, program.prim(Prim::Ne, &[count, none])])
}

/// The value of an expression if all its data were `value`.
fn sample(program: &mut Program, expr: Expr, value: f64) -> Option<Scalar> {
    let folded = program.rewrite(expr, |program, expr, args| match program.graph[expr].op {
        Op::Read(_) | Op::Padded(_) | Op::Index(_) | Op::Extent(..) => {
            Some(program.constant(Scalar::from_float(program.dtype(expr), value)))
        }
        _ => Some(on_fills(program, expr, args)),
    });
    program.as_const(folded).filter(|value| !value.to_f64().is_nan())
}

/// The sum of a count over its indices, which a new statement computes.
fn total(program: &mut Program, statement: &Statement, count: Expr) -> Expr {
    let sum = program.builtin_reducer(Prim::Add, program.dtype(count));
    let ranges = program.graph[count].indices.iter().map(|&index| statement.range(index)).collect();
    let total = program.define("unusual".into(), &[], ranges, Some(sum), count);
    let read = program.add(Op::Read(total.tensor), &[], &total.place);
    program.steps.push(Step::Define(total));
    read
}
