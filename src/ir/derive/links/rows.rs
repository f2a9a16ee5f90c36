//! Updates single rows of a Jacobian, so that an iteration of a loop costs what its own links do.

use super::Link;
use crate::error::Result;
use crate::ir::derive::reducers::Reduction;
use crate::ir::derive::{Arithmetic, Deriver};
use crate::ir::{Base, Expr, Op, Outside, Statement, Step, Steps, TensorId, each_step};

impl Deriver<'_> {
    /// Writes a statement out as loops over single elements, and links those.
    pub(super) fn link_in_loops(&mut self, statement: &Statement) -> Result<()> {
        let reads_base = statement
            .base_tensors()
            .any(|base| self.ir().tensors_in(statement.roots()).contains(&base));
        let is_plain =
            matches!(self.reduction(statement)?, Reduction::None | Reduction::Sum) && !reads_base;
        let mut steps = Vec::new();
        self.within(&mut steps, |this| match is_plain {
            true => this.point_by_point(statement),
            false => this.serialise(statement.clone(), statement.ranges.len()),
        })?;
        let mut defined = Vec::new();
        each_step(&steps, &mut |step| defined.extend(step.defined()));
        defined.retain(|&tensor| self.dtype_of(tensor).is_inexact());
        self.active.extend(defined);
        crate::limits::with_stack(|| self.link_steps(steps))
    }

    /// Links a statement that has no indices.
    pub(super) fn link_element(&mut self, statement: &Statement) -> Result<()> {
        let (tensor, is_update) = (statement.tensor, matches!(statement.base, Base::Tensor(_)));
        // An update stays in place only if all that reads the old elements comes first.
        self.steps.extend((!is_update).then(|| Step::Define(statement.clone())));
        let mut links = self.point_links(statement, None)?;
        let (base, adds) = (statement.base_tensors().next(), statement.reducer.is_some());
        if statement.target.is_empty() {
            links.extend(
                base.filter(|_| adds).iter().flat_map(|&base| self.links_of(base).to_vec()),
            );
            let links = self.merged(links)?;
            let links = Vec::from_iter(links.iter().map(|link| self.computed(link)));
            if self.has_changing_links(&links) {
                self.gather_row(tensor, &links)?;
            } else {
                self.links.of.insert(tensor, links.into());
            }
        } else {
            let old = match base {
                Some(base) => self.matrix_of(base)?,
                None => self.empty_matrix(tensor),
            };
            let (row, kept) = (
                self.flat(tensor, &statement.target),
                self.number(self.dtype_of(tensor), f64::from(adds)),
            );
            // The statement has the first say on a subscript that is out of range.
            let is_inside = self.inside(&statement.target, &self.shape_of(tensor));
            let new = self.updated_row(old, row, is_inside, kept, links)?;
            self.hold_matrix(tensor, new);
        }
        self.steps.extend(is_update.then(|| Step::Define(statement.clone())));
        Ok(())
    }

    /// A link whose expressions are computed here, before the tensors that they read are updated.
    fn computed(&mut self, link: &Link) -> Link {
        let guard = self.named("guard".into(), link.guard);
        let link = self.mapped(link, |this, root| {
            match this.ir().graph[root].reads || this.ir().graph[root].can_fail {
                true if root != link.guard => {
                    let value = this.only_if(guard, true, root);
                    this.named("link".into(), value)
                }
                _ => root,
            }
        });
        Link { guard, ..link }
    }

    /// Gives a scalar a matrix of one row. That takes the place of another scalar's, if it is linked to one.
    pub(super) fn gather_row(&mut self, scalar: TensorId, links: &[Link]) -> Result<TensorId> {
        let is_row = |link: &&Link| {
            link.at.is_empty()
                && link
                    .source
                    .matrix
                    .is_some_and(|matrix| self.dtype_of(matrix) == self.dtype_of(scalar))
        };
        let old = links.iter().filter(is_row).filter_map(|link| link.source.matrix).min();
        let (row, always, kept) = (
            self.edit().int(0),
            self.edit().truth(true),
            self.number(self.dtype_of(scalar), f64::from(old.is_none())),
        );
        let old = old.unwrap_or_else(|| self.empty_matrix(scalar));
        let matrix = self.updated_row(old, row, always, kept, links.to_vec())?;
        self.hold_matrix(scalar, matrix);
        Ok(matrix)
    }

    /// The matrix in which, if `applies`, one row is multiplied by `kept` and has the links added to it.
    fn updated_row(
        &mut self,
        matrix: TensorId,
        row: Expr,
        applies: Expr,
        mut kept: Expr,
        links: Vec<Link>,
    ) -> Result<TensorId> {
        let (dtype, columns) = (self.dtype_of(matrix), self.columns());
        let (mut others, mut from_itself) = (Vec::new(), Vec::new());
        for link in links {
            let position = self.flat(link.source.tensor, &link.at);
            let is_same_row = self.ir().linear(position) == self.ir().linear(row);
            match link.source.matrix {
                Some(source) if source == matrix && is_same_row => {
                    let value = self.only_if(link.guard, true, link.value);
                    kept = self.add(kept, value)?;
                }
                source if source == Some(matrix) => from_itself.push(link),
                source => others.push((link.guard, position, link.value, source)),
            }
        }
        // One of the other rows may be this one after all.
        if !from_itself.is_empty() {
            let sum = self.edit().scalar("row".into(), dtype);
            let (empty, [zero, one]) =
                (self.empty_matrix(sum), [self.edit().int(0), self.number(dtype, 1.0)]);
            others.push((
                applies,
                zero,
                one,
                Some(self.updated_row(empty, zero, applies, one, from_itself)?),
            ));
        }
        let (clears, scales, sum) =
            (self.is_number(kept, 0.0), !self.is_number(kept, 1.0), self.sum_reducer(dtype)?);
        let (times, place) = (self.rules.arithmetic(Arithmetic::Times, dtype)?, self.place.clone());
        let mut out = Steps::new(self.rules.program_mut(), &place);
        let (start, zero) = (out.program.value_of(matrix), out.program.int(0));
        // Makes `visit` update the matrix for each entry of a row, given its column and its value times a factor.
        let along = |out: &mut Steps<'_>,
                     current: Expr,
                     (source, row, factor): (Option<TensorId>, Expr, Expr),
                     visit: &dyn Fn(&mut Steps<'_>, Expr, Expr, Expr) -> Expr| {
            out.repeat("column".into(), [zero, columns], &[current], |out, column, current| {
                let source = source.or(out.program.as_whole(current[0])).expect("it is a matrix");
                let [is_stored, value] = [Op::Stored(source, Outside::Fails), Op::Read(source)]
                    .map(|op| out.node(op, &[row, column]));
                let value = out.program.cast(value, dtype);
                let value = out.node(Op::Call(times), &[factor, value]);
                out.when(is_stored, current, |out| vec![visit(out, current[0], column, value)])
            })[0]
        };
        let update = |out: &mut Steps<'_>| {
            let (row, mut current) = (out.named("row", row), start);
            if clears {
                let (mut clear, tensor) = (out.program.copy(matrix, dtype), out.like(start));
                (clear.tensor, clear.base, clear.target[0], clear.body) =
                    (tensor, Base::Tensor(matrix), row, out.program.zero(dtype));
                clear.ranges.remove(0);
                out.steps.push(Step::Define(clear));
                current = out.program.value_of(tensor);
            } else if scales {
                let kept = out.named("factor", kept);
                current = along(out, current, (None, row, kept), &|out, current, column, value| {
                    out.store(current, &[row, column], None, value)
                });
            }
            for &(guard, position, value, source) in &others {
                let add = |out: &mut Steps<'_>, current: Expr, column: Expr, value: Expr| {
                    out.store(current, &[row, column], sum.clone(), value)
                };
                current = out.when_needed(guard, current, |out| {
                    let value = out.program.cast(value, dtype);
                    let (position, value) =
                        (out.named("position", position), out.named("link", value));
                    if source.is_some() {
                        along(out, current, (source, position, value), &add)
                    } else {
                        add(out, current, position, value)
                    }
                });
            }
            current
        };
        let new = if scales || !others.is_empty() {
            out.when_needed(applies, start, update)
        } else {
            start
        };
        let (new, mut steps, mut versions) =
            (out.program.as_whole(new).expect("it is a matrix"), out.steps, Vec::new());
        each_step(&steps, &mut |step| versions.extend(step.defined()));
        versions.retain(|&tensor| self.rank_of(tensor) == 2);
        versions.into_iter().for_each(|version| _ = self.mark_matrix(version));
        self.steps.append(&mut steps);
        Ok(new)
    }
}
