//! Makes the loops of a region go by the entries of sparse inputs, before their derivatives are taken.

use rustc_hash::FxHashSet;

use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::transform::Freedom;
use crate::ir::transform::entries::{Definitions, Reordered, Site, Timing};
use crate::ir::{Extents, Program, Step, TensorId};
use crate::limits::with_stack;

struct Walk<'a> {
    program: &'a mut Program,
    freedom: Freedom,
    active: &'a FxHashSet<TensorId>,
    definitions: Definitions,
    is_in_routine: bool,
}

impl Deriver<'_> {
    pub(super) fn go_by_entries(&mut self, region: &mut Region) -> Result<()> {
        let (program, mut definitions) = (self.rules.program_mut(), Definitions::default());
        for (&tensor, &original) in
            region.inputs.iter().zip(&region.originals).filter(|pair| pair.0 != pair.1)
        {
            let copy = program.copy(original, program.tensors[original].ty.dtype);
            definitions.learn(&Step::Define(crate::ir::Statement { tensor, ..copy }));
        }
        Walk {
            program,
            freedom: self.freedom,
            active: &self.active,
            definitions,
            is_in_routine: false,
        }
        .steps(&mut region.steps, &self.extents);
        self.each_copy(|this, body| {
            let (program, definitions) = (this.rules.program_mut(), Definitions::default());
            Walk {
                program,
                freedom: this.freedom,
                active: &this.active,
                definitions,
                is_in_routine: true,
            }
            .steps(&mut body.steps, &this.extents);
            Ok(())
        })
    }
}

impl Walk<'_> {
    fn steps(&mut self, steps: &mut Vec<Step>, extents: &Extents) {
        let (extents, reordered) = (&extents.assuming(steps), &mut Reordered::default());
        for mut step in std::mem::take(steps) {
            let first = steps.len();
            match &mut step {
                Step::Loop(_) => {
                    let (timing, definitions) = (Timing::Deriving(self.active), &self.definitions);
                    let mut site = Site {
                        freedom: self.freedom,
                        timing,
                        extents,
                        definitions,
                        reordered,
                        is_repeated: self.is_in_routine,
                        is_in_routine: self.is_in_routine,
                    };
                    for step in site.in_place(self.program, step) {
                        steps.extend(site.skip_gaps(self.program, step));
                    }
                }
                _ => {
                    for arm in step.blocks_mut() {
                        with_stack(|| self.steps(&mut arm.steps, extents));
                    }
                    steps.push(step);
                }
            }
            steps[first..].iter().for_each(|step| self.definitions.learn(step));
        }
    }
}
