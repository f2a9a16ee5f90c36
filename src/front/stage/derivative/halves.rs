//! Takes the sums of half floats that a derivative has made in `f32`, as those of a text are.

use crate::error::Result;
use crate::front::stage::Stager;
use crate::ir::derive::{Arithmetic, Rules};
use crate::ir::{Base, Reducer, Statement, Step};
use crate::limits::with_stack;
use crate::world::Prim;

impl Stager<'_> {
    pub(super) fn with_wide_sums(
        &mut self,
        steps: Vec<Step>,
        is_repeated: bool,
    ) -> Result<Vec<Step>> {
        let mut new = Vec::with_capacity(steps.len());
        for mut step in steps {
            let repeats = is_repeated || matches!(step, Step::Loop(_));
            for block in step.blocks_mut() {
                block.steps =
                    with_stack(|| self.with_wide_sums(std::mem::take(&mut block.steps), repeats))?;
            }
            match step {
                Step::Define(sum) if self.is_long_half_sum(&sum, is_repeated) => {
                    self.sum_in_f32(sum, &mut new)?
                }
                step => new.push(step),
            }
        }
        Ok(new)
    }

    fn is_long_half_sum(&self, statement: &Statement, is_repeated: bool) -> bool {
        let program = &self.program;
        // In a loop, a sum into a few elements cannot afford a wide copy of all.
        let is_affordable =
            || !is_repeated || program.plain_target(statement, &self.extents).is_some();
        program.dtype(statement.body).is_half()
            && statement.operator().and_then(|reducer| program.function_prim(reducer))
                == Some(Prim::Add)
            && program
                .output_indices(statement)
                .is_none_or(|outputs| outputs.len() < statement.ranges.len())
            && is_affordable()
    }

    fn sum_in_f32(&mut self, sum: Statement, steps: &mut Vec<Step>) -> Result<()> {
        let (half, data) = (self.program.dtype(sum.body), self.program.tensors[sum.tensor].clone());
        let wide = half.computed();
        let reducer = Some(Reducer::Operator(self.arithmetic(Arithmetic::Add, wide)?));
        let program = &mut self.program;
        let base = match sum.base {
            Base::Fill(fill) => Base::Fill(program.cast(fill, wide)),
            Base::Tensor(base) => {
                let copy = program.copy(base, wide);
                let base = Base::Tensor(copy.tensor);
                steps.push(Step::Define(copy));
                base
            }
        };
        let (tensor, body) =
            (program.temporary(data.name, wide, data.shape), program.cast(sum.body, wide));
        let rounded = Statement { tensor: sum.tensor, ..program.copy(tensor, half) };
        steps.extend([Statement { tensor, base, reducer, body, ..sum }, rounded].map(Step::Define));
        Ok(())
    }
}
