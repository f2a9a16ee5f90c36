//! Takes apart the reductions that would otherwise be followed step by step through every gap of a sparse operand.

use super::Deriver;
use super::reducers::Reduction;
use crate::error::Result;
use crate::ir::{Base, Op, Range, Statement, Step};
use crate::world::Prim;

impl Deriver<'_> {
    /// Makes `argmin` or `argmax` give only the position, and computes the value again from that.
    pub(super) fn pick_again(&mut self, statement: &Statement) -> Option<()> {
        let laws = &statement.fold().filter(|fold| fold.laws.picks_position && !fold.is_scan)?.laws;
        let (program, mut outputs) = (self.ir(), Vec::from_iter(statement.outputs()));
        let axes =
            program.plain_target(statement, &self.extents).filter(|_| program.is_box(statement))?;
        let (ranges, reduced): (Vec<Range>, Vec<Range>) =
            statement.ranges.iter().partition(|range| axes.contains(&range.index));
        let (&[along], [value, position]) = (&reduced[..], &outputs[..]) else { return None };
        let starts = outputs.iter().map(|output| {
            if let Base::Fill(start) = output.base { program.as_const(start) } else { None }
        });
        let fits = starts.eq(laws.identity.iter().flatten().copied().map(Some))
            && program.as_index(position.body) == Some(along.index)
            && position.target == value.target
            && program.dtype(value.body) == self.dtype_of(value.tensor);
        let (Base::Fill(start), true) = (value.base, fits) else { return None };
        let (at, mut search) = (self.read(position.tensor, &value.target), statement.clone());
        let (low, high) =
            (self.prim(Prim::Le, along.start, at), self.prim(Prim::Lt, at, along.end));
        let (is_found, picked) = (
            self.edit().both(low, high),
            self.edit()
                .substitute(value.body, |_, op| (op == Op::Index(along.index)).then_some(at)),
        );
        let body = self.node(Op::If, &[is_found, picked, start]);
        let data = self.ir().tensors[value.tensor].clone();
        outputs[0].tensor = self.edit().temporary(data.name, data.ty.dtype, data.shape);
        search.set_outputs(outputs);
        self.steps.extend(
            [search, Statement { ranges, reducer: None, body, ..statement.clone() }]
                .map(Step::Define),
        );
        Some(())
    }

    /// Reduces the entries apart from the gaps, whose part is a constant. Returns whether it has.
    pub(super) fn reduce_gaps_apart(&mut self, statement: &Statement) -> Result<bool> {
        let program = self.ir();
        let fits = self.patterns.has_any()
            && !statement.ranges.is_empty()
            && self.freedom.reorders(program, statement)
            && program.is_box(statement)
            && program.plain_target(statement, &self.extents).is_some();
        let Some((reducer, identity)) =
            statement.operator().zip(self.freedom.regrouping(program, statement)).filter(|_| fits)
        else {
            return Ok(false);
        };
        let is_serial = self.reduction(statement)? == Reduction::Serial;
        let Some((is_entry, fill)) = self
            .entries_of(statement.body)?
            .filter(|found| is_serial && !found.1.same_number(identity))
        else {
            return Ok(false);
        };
        let [identity, fill] = [identity, fill].map(|value| self.edit().constant(value));
        let (name, shape) =
            (self.ir().tensors[statement.tensor].name.clone(), self.shape_of(statement.tensor));
        let parts =
            [(statement.base, statement.body, identity), (Base::Fill(identity), identity, fill)]
                .map(|(base, entry, gap)| {
                    let body = self.node(Op::If, &[is_entry, entry, gap]);
                    let part = self.emit(
                        name.clone(),
                        &shape,
                        Statement { base, body, ..statement.clone() },
                    );
                    self.read(part, &statement.target)
                });
        let (body, mut ranges) = (self.node(Op::Call(reducer), &parts), statement.ranges.clone());
        ranges.retain(|range| {
            statement.target.iter().any(|&at| self.ir().as_index(at) == Some(range.index))
        });
        self.steps.push(Step::Define(Statement {
            base: Base::Fill(identity),
            ranges,
            reducer: None,
            body,
            ..statement.clone()
        }));
        Ok(true)
    }
}
