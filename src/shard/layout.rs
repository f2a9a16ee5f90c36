//! Where each tensor is, and how it gets elsewhere.

use super::Sharder;
use super::choose::{Method, Sharing};
use super::cuts::CutId;
use super::scope::Recipe;
use crate::error::{Place, Result};
use crate::exchange::Exchange;
use crate::ir::{
    Args, Base, Block, Linear, Op, Outside, Renamer, Statement, Step, TensorData, TensorId,
};
use crate::limits::with_stack;
use crate::tensor::{Format, TensorType};

/// How a tensor is sharded.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Layout {
    pub axis: usize,
    pub cut: CutId,
}

#[derive(Clone)]
pub(super) struct Split {
    pub layout: Layout,
    /// The tensor that has this rank's part. What a loop carries at one length is its own block.
    pub block: TensorId,
    /// That of the whole.
    pub shape: Args,
}

impl Sharder<'_> {
    pub(super) fn layout(&self, tensor: TensorId) -> Option<Layout> {
        self.splits.get(&tensor).map(|split| split.layout)
    }

    pub(super) fn whole_shape(&self, tensor: TensorId) -> Args {
        let own = &self.program.tensors[tensor].shape;
        self.splits.get(&tensor).map_or(own, |split| &split.shape).clone()
    }

    pub(super) fn block_shape(&mut self, tensor: TensorId, layout: Layout) -> Args {
        let mut shape = self.whole_shape(tensor);
        shape[layout.axis] = self.owned_length(layout.cut, shape[layout.axis]);
        shape
    }

    /// Declares a dense tensor with the name and the element type of another.
    pub(super) fn dense_like(&mut self, tensor: TensorId, shape: Args) -> TensorId {
        let TensorData { name, ty, .. } = self.program.tensors[tensor].clone();
        let new = self.program.temporary(name, ty.dtype, shape);
        if !self.sparse.is_empty() {
            self.program.tensors[new].format = Format::dense();
        }
        new
    }

    pub(super) fn set_split(&mut self, tensor: TensorId, layout: Layout, block: TensorId) {
        let shape = self.whole_shape(tensor);
        self.splits.insert(tensor, Split { layout, block, shape });
    }

    /// A statement that copies all of a tensor, with its entries if it is sparse.
    pub(super) fn copy(&mut self, source: TensorId, shape: Args, place: &Place) -> Statement {
        let TensorData { name, keeps_zeros, is_pattern, .. } = self.program.tensors[source].clone();
        let ranges = self.program.axes(&shape);
        let axes = Vec::from_iter(ranges.iter().map(|range| range.index));
        let at = Args::from_iter(axes.iter().map(|&index| self.program.index(index)));
        let mut body = self.program.add(Op::Read(source), &at, place);
        let sparse = self.sparse.get(&source).cloned();
        if let Some((_, Some(fill))) = sparse.as_ref().filter(|_| keeps_zeros) {
            let is_stored = self.program.add(Op::Stored(source, Outside::Absent), &at, place);
            let fill = self.program.constant(*fill);
            body = self.choice(is_stored, body, fill);
        }
        let copy = self.program.define(name, &axes, ranges, None, body);
        let data = &mut self.program.tensors[copy.tensor];
        (data.keeps_zeros, data.is_pattern) = (keeps_zeros, is_pattern);
        self.sparse.extend(sparse.map(|sparse| (copy.tensor, sparse)));
        Statement { place: place.clone(), ..copy }
    }

    /// This rank's block of a tensor in a layout, which need not be its own.
    pub(super) fn block_in(
        &mut self,
        tensor: TensorId,
        layout: Layout,
        place: &Place,
    ) -> Result<TensorId> {
        if self.layout(tensor) == Some(layout) {
            return Ok(self.splits[&tensor].block);
        }
        let copy = self.copy(tensor, self.whole_shape(tensor), place);
        let (result, index) = (copy.tensor, copy.ranges[layout.axis].index);
        let method = Method::Own(vec![layout.axis]);
        self.distribute(
            copy,
            Sharing { index, shift: Linear::default(), cut: layout.cut, method },
        )?;
        Ok(self.splits[&result].block)
    }

    /// All of a tensor. It is gathered if need be, `because` of something.
    pub(super) fn whole(
        &mut self,
        tensor: TensorId,
        because: &str,
        place: &Place,
    ) -> Result<TensorId> {
        let Some(Split { layout, block, shape }) = self.splits.get(&tensor).cloned() else {
            return Ok(tensor);
        };
        let ([class, scale], value) = (self.cut_args(layout.cut), self.program.value_of(block));
        let extent = shape[layout.axis];
        self.has_gathered = true;
        let (depth, mut typed) = (self.hoisted(&[&[value, scale], &shape[..]].concat()), Ok(()));
        let made = self.once(Recipe::Whole(tensor), depth, |this| {
            let data = this.program.tensors[tensor].clone();
            let whole = this.program.temporary(data.name.clone(), data.ty.dtype, shape);
            if let Some((format, Some(fill))) = this.sparse.get(&tensor).cloned() {
                let (constant, extents) = (this.program.constant(fill), this.extents().clone());
                typed = this.program.make_sparse(&extents, whole, &format, constant, false);
                let new = &mut this.program.tensors[whole];
                (new.keeps_zeros, new.is_pattern) = (data.keeps_zeros, data.is_pattern);
                this.sparse.insert(whole, (format, Some(fill)));
            }
            let site =
                this.site(place, format!("all of `{}` is gathered, because {because}", data.name));
            let args = [site, class, scale, this.number(layout.axis), value, extent];
            this.exchange(depth, Exchange::Gather, &args, &[whole], place);
            vec![whole]
        });
        typed.map(|()| made[0])
    }

    /// Has a step, and those in it, use whole tensors alone.
    pub(super) fn use_wholes(
        &mut self,
        step: &mut Step,
        because: &str,
        place: &Place,
    ) -> Result<()> {
        let mut renamer = Renamer::default();
        let mut operands = self.program.step_operands(step);
        operands.retain(|tensor| self.splits.contains_key(tensor));
        for &tensor in &operands {
            let whole = self.whole(tensor, because, place)?;
            renamer.alias(self.program, tensor, whole);
        }
        if !operands.is_empty() {
            self.rename_operands(step, &mut renamer);
        }
        Ok(())
    }

    fn rename_operands(&mut self, step: &mut Step, renamer: &mut Renamer) {
        for root in step.entering_mut() {
            *root = renamer.expr(self.program, *root);
        }
        // A shape may count the entries of a sparse tensor.
        for tensor in step.defined() {
            let shape = self.program.tensors[tensor].shape.clone();
            self.program.tensors[tensor].shape =
                shape.into_iter().map(|extent| renamer.expr(self.program, extent)).collect();
        }
        match step {
            Step::Define(statement) => {
                for root in statement.expressions_mut() {
                    *root = renamer.expr(self.program, *root);
                }
                let mut outputs = Vec::from_iter(statement.outputs());
                for output in &mut outputs {
                    if let Base::Tensor(base) = &mut output.base {
                        *base = renamer.tensor(*base);
                        self.program.tensors[output.tensor].shape =
                            self.program.tensors[*base].shape.clone();
                    }
                }
                statement.set_outputs(outputs);
            }
            Step::Require(requirement) => {
                requirement.extents =
                    requirement.extents.map(|extent| renamer.expr(self.program, extent))
            }
            Step::Convert(conversion) => {
                conversion.source = renamer.tensor(conversion.source);
                conversion.values = conversion.values.map(|values| renamer.tensor(values));
            }
            _ => {}
        }
        for block in step.blocks_mut() {
            self.rename_in_block(block, renamer);
        }
    }

    pub(super) fn rename_in_block(&mut self, block: &mut Block, renamer: &mut Renamer) {
        with_stack(|| {
            block.steps.iter_mut().for_each(|inner| self.rename_operands(inner, renamer))
        });
        block.results.iter_mut().for_each(|root| *root = renamer.expr(self.program, *root));
    }

    /// Gives a tensor that stands for another the format that this has on one rank. A rank's own entries might suggest another.
    pub(super) fn settle_format(&mut self, original: TensorId, tensor: TensorId) {
        let data = &mut self.program.tensors[tensor];
        match self.sparse.get(&original) {
            _ if data.format.has_levels() || self.sparse.is_empty() => {}
            Some((levels, Some(fill))) => {
                data.format = data.format.or(|| levels.clone()).fill(*fill)
            }
            Some((_, None)) => {}
            None => data.format = Format::dense(),
        }
    }

    /// Declares the block of a tensor that a step defines.
    pub(super) fn block_like(&mut self, tensor: TensorId, shape: Args) -> TensorId {
        let data = self.program.tensors[tensor].clone();
        let ty = TensorType::row_major(data.ty.dtype, shape.len());
        let block = self.program.tensors.push(TensorData { shape, ty, fill: None, ..data });
        self.sparse.extend(self.sparse.get(&tensor).cloned().map(|sparse| (block, sparse)));
        block
    }
}
