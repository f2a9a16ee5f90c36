//! Spares the passes over entries that taking a tensor apart into a pattern and a vector would cost.

use super::Planner;
use crate::ir::transform::entries::Spread;
use crate::ir::{Base, ListPart, Op, Statement, Step, Steps};

impl Planner<'_> {
    /// Makes a copy of a tensor that was put together from a vector take that vector itself.
    pub(super) fn read_through_spread(&mut self, copy: &mut Statement) -> Option<()> {
        let (program, graph) = (&*self.program, &self.program.graph);
        (copy.reducer.is_none() && copy.ranges.len() == copy.target.len()).then_some(())?;
        program.plain_target(copy, &self.extents)?;
        let (read, mask) = match (graph[copy.body].op, &graph[copy.body].args[..]) {
            (Op::If, &[test, read, fill]) => (read, Some((test, fill))),
            _ => (copy.body, None),
        };
        let Op::Read(source) = graph[read].op else { return None };
        let map = self.shared.definitions.get(source)?;
        let spread = Spread::of(program, map)?;
        let is_same_mask = |(test, fill)| {
            fill == spread.fill
                && matches!(graph[test].op, Op::Stored(pattern, _) if pattern == spread.pattern)
                && graph[test].args == copy.target
        };
        let shapes = program.tensors[copy.tensor].shape.iter().zip(&program.tensors[source].shape);
        let fits = graph[read].args == copy.target
            && mask.is_none_or(is_same_mask)
            && !self.is_in_routine
            && shapes.into_iter().all(|(&a, &b)| self.extents.equal(program, a, b));
        fits.then(|| {
            *copy = Statement { tensor: copy.tensor, place: copy.place.clone(), ..map.clone() }
        })
    }

    /// Makes a dense copy of a statement that gathers the values of the pattern itself.
    pub(super) fn copy_values(&mut self, statement: &mut Statement) -> Option<()> {
        let graph = &self.program.graph;
        let (&[position], Base::Fill(fill), None) =
            (&statement.target[..], statement.base, &statement.reducer)
        else {
            return None;
        };
        let (Op::Position(pattern, _), body) = (graph[position].op, &graph[statement.body]) else {
            return None;
        };
        let whole = Statement { tensor: pattern, target: body.args.clone(), ..statement.clone() };
        (body.op == Op::Read(pattern) && body.args == graph[position].args).then_some(())?;
        self.program.plain_target(&whole, &self.extents)?;
        let mut out = Steps::new(self.program, &statement.place);
        let mut copy = out.program.copy(statement.tensor, out.program.dtype(fill));
        let count = out.node(Op::List(pattern, ListPart::Count), &[]);
        (copy.ranges[0].end, copy.body) =
            (count, out.node(Op::List(pattern, ListPart::Value), &copy.target));
        out.program.tensors[copy.tensor].is_written_first = true;
        let values = out.program.value_of(copy.tensor);
        out.steps.push(Step::Define(copy));
        out.store(values, &[count], None, fill);
        let Some(Step::Define(spare)) = out.steps.pop() else { return None };
        out.program.steps.append(&mut out.steps);
        *statement = Statement { tensor: statement.tensor, ..spare };
        Some(())
    }
}
