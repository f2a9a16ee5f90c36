//! Changes a statement's indices, where its sparse levels cannot be stepped through otherwise.

use super::Planner;
use crate::ir::{Base, Expr, IndexId, Op, Range, Statement};
use crate::target::tuning::MAX_WINDOW;
use crate::tensor::Coordinates;
use crate::world::Prim;

impl Planner<'_> {
    /// A reduction over a small window of constant size, as a map. Its gaps then have one value for
    /// each element of the result, which the outer loops can skip.
    pub(super) fn unrolled(&mut self, statement: &Statement) -> Option<Statement> {
        let program = &mut *self.program;
        let (outputs, Base::Fill(mut body)) =
            (program.plain_target(statement, &self.extents)?, statement.base)
        else {
            return None;
        };
        let (ranges, window): (Vec<_>, Vec<_>) =
            statement.ranges.iter().partition(|range| outputs.contains(&range.index));
        let bounds = window
            .iter()
            .map(|range: &Range| program.as_int(range.start).zip(program.as_int(range.end)));
        let bounds: Vec<_> = bounds.collect::<Option<_>>()?;
        let shape: Vec<_> = bounds
            .iter()
            .map(|&(start, end)| usize::try_from(end.checked_sub(start)?).ok())
            .collect::<Option<_>>()?;
        let size = shape.iter().fold(1usize, |size, &length| size.saturating_mul(length));
        ((1..=MAX_WINDOW).contains(&size) && !ranges.is_empty()).then_some(())?;
        let (combine, mut points) =
            (program.functions[statement.operator()?].body, Coordinates::new(&shape));
        while let Some(point) = points.advance() {
            let values: Vec<_> = point
                .iter()
                .zip(&bounds)
                .map(|(&step, bounds)| program.int(bounds.0 + step as i64))
                .collect();
            let element = program.substitute(statement.body, |_, op| {
                Some(values[window.iter().position(|range| op == Op::Index(range.index))?])
            });
            body = program.bind(combine, &[body, element]);
        }
        Some(Statement { ranges, reducer: None, body, ..statement.clone() })
    }

    /// Runs an index backwards if its sparse levels descend, and its range is too long to count
    /// through. `is_free` says whether the values of an index may come in any order.
    pub(super) fn reverse_descents(
        &mut self,
        statement: &mut Statement,
        support: &mut Expr,
        is_free: impl Fn(IndexId) -> bool,
    ) {
        let program = &mut *self.program;
        for range in statement.ranges.iter().filter(|range| is_free(range.index)) {
            let subscripts = program
                .stored_atoms(*support)
                .into_iter()
                .flat_map(|atom| program.level_subscripts(atom));
            let steepest = subscripts
                .filter_map(|at| Some(program.affine(at)?.coefficient(range.index)))
                .filter(|&step| step != 0)
                .max();
            if steepest.is_some_and(|step| step < 0)
                && !self.extents.is_affordable(program, range.end)
            {
                let (index, one) = (program.index(range.index), program.int(1));
                let sum = program.prim(Prim::Add, &[range.start, range.end]);
                let last = program.prim(Prim::Sub, &[sum, one]);
                let mirrored = program.prim(Prim::Sub, &[last, index]);
                for root in statement.target.iter_mut().chain([&mut statement.body, &mut *support])
                {
                    *root =
                        program.substitute(*root, |expr, _| (expr == index).then_some(mirrored));
                }
            }
        }
    }
}
