//! Splits a loop of n steps into about √n stretches. The reverse pass keeps only what the loop carries
//! at the start of each, and runs one stretch again at a time.

use super::Deriver;
use crate::error::Result;
use crate::ir::{Block, Loop, Op, Renamer, Statement, Step, each_step};
use crate::tensor::DType;
use crate::world::Prim;

/// Each level of loops that is split triples the code inside it.
pub(super) const LEVELS: usize = 2;

impl Deriver<'_> {
    /// Marks the loops that are to be split.
    pub(super) fn choose_loops(&mut self, steps: &[Step], levels: usize) {
        for step in steps.iter().filter(|_| levels > 0) {
            let counter = if let Step::Loop(header) = step { Some(header.counter) } else { None };
            self.replayed.extend(counter.filter(|_| self.is_active(step)));
            step.blocks().iter().for_each(|block| {
                self.choose_loops(&block.steps, levels - usize::from(counter.is_some()))
            });
        }
    }

    pub(super) fn checkpoint(&mut self, step: Step) -> Result<()> {
        let header = match &step {
            Step::Loop(header) if self.replayed.remove(&header.counter) => header,
            _ => {
                self.steps.push(step);
                return Ok(());
            }
        };
        // A loop that may end early is run once to count its steps.
        let last = match header.is_conditional {
            true => {
                let mut renamer = Renamer::default();
                let trial = renamer.step(self.edit(), &step);
                self.steps.push(trial);
                self.edit().value_of(renamer.tensor(header.counter))
            }
            false => self.prim(Prim::Max, header.range[0], header.range[1]),
        };
        let [zero, one] = [0, 1].map(|value| self.edit().int(value));
        let count = self.prim(Prim::Sub, last, header.range[0]);
        let real = self.edit().cast(count, DType::F64);
        let root = self.edit().prim(Prim::Sqrt, &[real]);
        let root = self.edit().cast(root, DType::I64);
        let length = self.prim(Prim::Add, root, one);
        let length = self.named("stretch".into(), length);

        let mut renamer = Renamer::default();
        let Step::Loop(mut inner) = renamer.step(self.edit(), &step) else {
            unreachable!("it is a loop")
        };
        each_step(&header.body.steps, &mut |step| match step {
            Step::Loop(nested) if self.replayed.contains(&nested.counter) => {
                self.replayed.insert(renamer.tensor(nested.counter));
            }
            _ => {}
        });
        let counter = self.edit().scalar("stretches".into(), DType::I64);
        let position = self.node(Op::Read(counter), &[]);
        let done = self.prim(Prim::Mul, position, length);
        let start = self.prim(Prim::Add, header.range[0], done);
        let end = self.prim(Prim::Add, start, length);
        (inner.range, inner.is_conditional) = ([start, self.prim(Prim::Min, end, last)], false);
        inner.initial = self.values_of(&header.carried);

        // The square of the length exceeds the count, so as many stretches are enough.
        let body =
            Block { results: self.values_of(&inner.carried), steps: vec![Step::Loop(inner)] };
        let outer =
            Loop { counter, range: [zero, length], is_conditional: false, body, ..header.clone() };
        let last = Statement { tensor: header.counter, ..self.statement(&[], &[], last) };
        self.steps.extend([Step::Loop(outer), Step::Define(last)]);
        self.replayed.insert(counter);
        Ok(())
    }
}
