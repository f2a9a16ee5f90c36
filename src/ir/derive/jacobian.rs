//! Whole Jacobians: one derivative for each element of an input or of an output.

use rustc_hash::FxHashSet;

use super::{Derived, Deriver, Region};
use crate::error::{Result, error};
use crate::ir::{Expr, Loop, Renamer, Step, TensorId, each_step};
use crate::limits::MAX_RANK;
use crate::target::tuning::WRITTEN_OUT_SEEDS;
use crate::tensor::Coordinates;
use crate::world::Prim;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    /// One column at a time.
    Forward,
    /// One row at a time.
    Reverse,
}

impl Deriver<'_> {
    /// For each output in turn, its derivative in each input, which has the axes of both. Without a
    /// mode, it goes by rows if the outputs have fewer elements than the inputs, or where that is not known, fewer axes.
    pub fn jacobian(mut self, region: Region, mode: Option<Mode>) -> Result<Derived> {
        let [inward, outward] = [&region.inputs, &region.outputs]
            .map(|all| all.iter().map(|&tensor| self.rank_of(tensor)).max().unwrap_or(0));
        if inward + outward > MAX_RANK {
            return Err(error!(Limit, "a tensor has at most {MAX_RANK} axes"));
        }
        let [columns, rows] = [&region.inputs, &region.outputs].map(|all| {
            all.iter()
                .try_fold(0usize, |count, &tensor| count.checked_add(self.known_elements(tensor)?))
        });
        let has_fewer_rows = rows
            .zip(columns)
            .map_or(outward < inward, |(rows, columns)| 2 * rows < columns || outward < inward);
        let mode = mode.unwrap_or(if has_fewer_rows { Mode::Reverse } else { Mode::Forward });
        // This copy gives the shapes and the errors, and most of it is then pruned. A loop that may not end would stay.
        let is_fixed = |&tensor: &TensorId| {
            self.shape_of(tensor).iter().all(|&extent| self.ir().as_int(extent).is_some())
        };
        if columns.min(rows).is_none_or(|seeds| seeds == 0) || !region.outputs.iter().all(is_fixed)
        {
            self.extents = self.extents.assuming(&region.steps);
            self.steps = region.steps.clone();
        }
        let mut blocks = Vec::new();
        for at in 0..if mode == Mode::Forward { region.inputs.len() } else { region.outputs.len() }
        {
            blocks.push(self.sweep(&region, mode, at)?);
        }
        let results = match mode {
            Mode::Reverse => blocks.concat(),
            Mode::Forward => (0..region.outputs.len())
                .flat_map(|at| blocks.iter().map(move |block| block[at]))
                .collect(),
        };
        Ok(Derived { steps: self.steps, results })
    }

    fn known_elements(&self, tensor: TensorId) -> Option<usize> {
        self.ir().known_shape(tensor)?.into_iter().try_fold(1usize, usize::checked_mul)
    }

    /// The blocks of the Jacobian for the input or the output at a position.
    fn sweep(&mut self, region: &Region, mode: Mode, at: usize) -> Result<Vec<TensorId>> {
        let (seeded, others) = match mode {
            Mode::Forward => (region.inputs[at], &region.outputs),
            Mode::Reverse => (region.outputs[at], &region.inputs),
        };
        let arrange = |first: &[Expr], other: &[Expr]| {
            if mode == Mode::Forward { [other, first].concat() } else { [first, other].concat() }
        };
        let (shape, mut empty) = (self.shape_of(seeded), Vec::new());
        for &other in others {
            let dtype = self.dtype_of(if mode == Mode::Forward { other } else { seeded });
            let zero = self.edit().zero(dtype);
            empty.push(self.filled(
                "jacobian".into(),
                &arrange(&shape, &self.shape_of(other)),
                zero,
            ));
        }
        for &block in &empty {
            self.edit().tensors[block].why_dense =
                Some("a Jacobian or a Hessian is dense, unless it is given a sparse format".into());
        }
        let (spans, position, mut hoisted) = (self.spans(&shape), self.steps.len(), Vec::new());
        let mut each = |this: &mut Self, point: &[Expr], current: &[TensorId]| {
            let seed = this.unit(seeded, point);
            let Derived { steps, results } = this.along(region, mode, at, seed)?;
            let mut varying = FxHashSet::from_iter([seed]);
            for step in steps {
                let operands = this.ir().free(std::slice::from_ref(&step), &[]);
                if operands.iter().any(|operand| varying.contains(&operand.tensor())) {
                    varying.extend(step.defined());
                    this.steps.push(step);
                } else {
                    hoisted.push(step);
                }
            }
            let mut next = Vec::new();
            for ((&block, &other), result) in current.iter().zip(others).zip(results) {
                let (ranges, subscripts) = this.axes(&this.shape_of(other));
                let (element, dtype) = (this.read(result, &subscripts), this.dtype_of(block));
                let element = this.edit().cast(element, dtype);
                next.push(this.update(block, &ranges, &arrange(point, &subscripts), element));
            }
            Ok(next)
        };
        // With constant seeds, the zeros fold away, and what the copies share is computed once.
        let mut is_plain = true;
        each_step(&region.steps, &mut |step| {
            is_plain &= !matches!(step, Step::Loop(_) | Step::Call(_))
        });
        let count = self.known_elements(seeded).filter(|&count| {
            self.freedom.optimize && (count == 1 || is_plain && count <= WRITTEN_OUT_SEEDS)
        });
        let blocks = match count.and(self.ir().known_shape(seeded)) {
            Some(shape) => {
                let (mut points, mut blocks) = (Coordinates::new(&shape), empty);
                while let Some(point) = points.advance() {
                    let point = Vec::from_iter(point.iter().map(|&at| self.edit().int(at as i64)));
                    blocks = each(self, &point, &blocks)?;
                }
                blocks
            }
            None => {
                let blocks = self.loops(&spans, &empty, &mut each)?;
                if let Some(Step::Loop(Loop { counter, .. })) =
                    self.steps.last().filter(|_| !spans.is_empty())
                {
                    let counter = *counter;
                    self.edit().tensors[counter].repeats_others = true;
                }
                blocks
            }
        };
        self.steps.splice(position..position, hoisted.into_iter().collect::<Vec<Step>>());
        Ok(blocks)
    }

    /// A tensor like another, with a single 1.
    pub(super) fn unit(&mut self, like: TensorId, point: &[Expr]) -> TensorId {
        let ((ranges, at), mut is_one) = (self.axes(&self.shape_of(like)), self.edit().truth(true));
        for (&index, &position) in at.iter().zip(point) {
            let is_equal = self.prim(Prim::Eq, index, position);
            is_one = self.edit().both(is_one, is_equal);
        }
        let dtype = self.dtype_of(like);
        let element = self.edit().cast(is_one, dtype);
        self.map("unit".into(), &ranges, &at, element)
    }

    /// The derivative of a new copy of the region, for one seed.
    pub(super) fn along(
        &mut self,
        region: &Region,
        mode: Mode,
        at: usize,
        seed: TensorId,
    ) -> Result<Derived> {
        let mut renamer = Renamer::default();
        let steps = renamer.steps(self.edit(), &region.steps);
        let outputs: Vec<_> = region.outputs.iter().map(|&output| renamer.tensor(output)).collect();
        match mode {
            Mode::Forward => {
                let (inputs, originals) = (vec![region.inputs[at]], vec![region.originals[at]]);
                self.nested().forward(Region { steps, inputs, originals, outputs }, &[seed])
            }
            Mode::Reverse => {
                let (region, seed) = (
                    Region { steps, outputs: vec![outputs[at]], ..region.clone() },
                    self.value(seed),
                );
                self.nested().reverse(region, &[Some(seed)])
            }
        }
    }
}
