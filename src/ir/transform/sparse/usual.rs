//! A gap such as `0 / d[i]` is one constant unless the data is unusual. The loops can then skip
//! by that constant, provided that they also visit the points at which the gap is something else.
//!
//! The constant is a guess, from two samples. A wrong guess costs time, and changes no result.

use super::guard::on_fills;
use super::spans;
use crate::ir::{Expr, Extents, IndexId, Op, Outside, Program, Sparsity, Statement, Step};
use crate::tensor::{DType, Format, Scalar};
use crate::world::Prim;

/// The usual value of a harmless expression, and tests of which one holds wherever it has another. Looking for
/// those must cost less than visiting every point, so no test may have as many indices as `limit`.
pub(crate) fn usual_value(
    program: &mut Program,
    gap: Expr,
    limit: usize,
) -> Option<(Expr, Vec<Expr>)> {
    let (first, second) = (sample(program, gap, 3.0)?, sample(program, gap, 7.0)?);
    first.same_number(second).then_some(())?;
    let value = program.constant(first.as_fill());
    let tests = match program.graph[gap].indices.len() < limit {
        true => vec![program.prim(Prim::Ne, &[gap, value])],
        false => spans::exceptions(program, gap, first)?,
    };
    Some((value, tests))
}

/// A statement whose gaps are given their usual values.
pub(super) struct Usual<'a> {
    pub statement: &'a Statement,
    pub extents: &'a Extents,
    /// The indices that step through sparse levels.
    pub inner: &'a [IndexId],
}

impl Usual<'_> {
    /// The [usual value](usual_value) of an expression, and a formula that holds wherever it has another.
    pub fn of(&self, program: &mut Program, gap: Expr, limit: usize) -> Option<[Expr; 2]> {
        let (value, tests) = usual_value(program, gap, limit)?;
        let never = program.truth(false);
        let unusual = tests.into_iter().fold(never, |all, test| {
            let atom = self.atom(program, test);
            program.either(all, atom)
        });
        Some([value, unusual])
    }

    /// An atom that holds wherever a test does, and that no loop over entries must evaluate.
    fn atom(&self, program: &mut Program, test: Expr) -> Expr {
        let indices = program.graph[test].indices.clone();
        let ranges = Vec::from_iter(indices.iter().map(|&index| self.statement.range(index)));
        let (mut count, none) = (program.cast(test, DType::F32), program.zero(DType::F32));
        match ranges[..] {
            _ if !indices.iter().any(|index| self.inner.contains(index)) => {}
            [range]
                if program.as_int(range.start) == Some(0) && program.within_limit(range.end) =>
            {
                let mut flags = program.define("unusual".into(), &indices, ranges, None, test);
                let (never, support) = (program.truth(false), program.truth(true));
                program.tensors[flags.tensor].shape[0] = program.at_least_zero(range.end);
                program
                    .make_sparse(self.extents, flags.tensor, &Format::csf(), never, false)
                    .expect("it fits any rank");
                flags.sparsity = Some(Sparsity {
                    support,
                    first: 0,
                    gaps: Default::default(),
                    delivery: [0][..].into(),
                    ordered: 1,
                    is_distinct: true,
                });
                let atom = program.add(
                    Op::Stored(flags.tensor, Outside::Absent),
                    &flags.target,
                    &flags.place,
                );
                program.steps.push(Step::Define(flags));
                return atom;
            }
            _ => {
                let sum = program.builtin_reducer(Prim::Add, DType::F32);
                let total = program.define("unusual".into(), &[], ranges, Some(sum), count);
                count = program.value_of(total.tensor);
                program.steps.push(Step::Define(total));
            }
        }
        program.prim(Prim::Ne, &[count, none])
    }
}

impl super::Planner<'_> {
    /// Computes ahead the single elements that every point of a sparse matrix statement reads, such as `t[0]`. Their checks
    /// would keep a gap from having a usual value.
    pub(super) fn name_constant_reads(&mut self, statement: &mut Statement) {
        let program = &mut *self.program;
        let is_sparse = |&(_, tensor): &(Expr, _)| program.tensors[tensor].ty.is_sparse();
        if statement.target.len() < 2
            || !program.is_box(statement)
            || !program.accesses([statement.body]).iter().any(is_sparse)
        {
            return;
        }
        let mut reads = program.unconditional([statement.body]);
        reads.retain(|&read| {
            let node = &program.graph[read];
            node.reads
                && node.indices.is_empty()
                && matches!(node.op, Op::Read(tensor) if !program.tensors[tensor].ty.is_sparse())
        });
        let has_points = statement.ranges.iter().fold(program.truth(true), |all, range| {
            let is_filled = program.prim(Prim::Lt, &[range.start, range.end]);
            program.both(all, is_filled)
        });
        for read in reads.into_iter().rev() {
            let zero = program.zero(program.dtype(read));
            let value = program.fold(Op::If, &[has_points, read, zero], &statement.place);
            let (step, value) = program.named("element".into(), value);
            program.steps.push(step);
            statement.body =
                program.substitute(statement.body, |expr, _| (expr == read).then_some(value));
        }
    }
}

/// The value of an expression if all its data were `value`.
fn sample(program: &mut Program, expr: Expr, value: f64) -> Option<Scalar> {
    let folded = program.rewrite(expr, |program, expr, args| match program.graph[expr].op {
        Op::Read(_) | Op::Padded(_) | Op::Index(_) | Op::Extent(..) => {
            Some(program.constant(Scalar::from_float(program.dtype(expr), value)))
        }
        _ => Some(on_fills(program, expr, args)),
    });
    program.as_const(folded).filter(|value| !value.is_nan())
}
