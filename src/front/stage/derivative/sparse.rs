//! Takes a Jacobian again, by the sparse method, once it is given a sparse format.

use std::rc::Rc;

use crate::error::{Place, Result};
use crate::front::stage::Stager;
use crate::front::stage::item::Item;
use crate::front::syntax::Name;
use crate::ir::TensorId;
use crate::ir::derive::{Deriver, Region};
use crate::tensor::Format;

/// Where one block of a Jacobian comes from.
#[derive(Clone)]
pub(in crate::front::stage) struct JacobianBlock {
    region: Rc<Region>,
    /// The positions of its output and of its input.
    ends: [usize; 2],
    /// The number of blocks that were open.
    depth: usize,
    place: Place,
}

impl Stager<'_> {
    /// `blocks` are those of each output in turn.
    pub(super) fn note_jacobian(&mut self, region: Region, blocks: &[TensorId], place: &Place) {
        let (count, region, depth) = (region.inputs.len(), Rc::new(region), self.open.len());
        for (at, &tensor) in blocks.iter().enumerate() {
            let block = JacobianBlock {
                region: region.clone(),
                ends: [at / count, at % count],
                depth,
                place: place.clone(),
            };
            self.jacobians.insert(tensor, block);
        }
    }

    /// The item, unless it is a Jacobian and the variable or the output of this name is to be sparse.
    pub(in crate::front::stage) fn sparse_if_asked(
        &mut self,
        name: &Name,
        item: &Item,
    ) -> Result<Item> {
        match self.pins.format(name).filter(|_| self.frame().function.is_none()).cloned() {
            Some(format) => self.sparse_jacobian(item, &format),
            None => Ok(item.clone()),
        }
    }

    pub(in crate::front::stage) fn sparse_jacobian(
        &mut self,
        item: &Item,
        format: &Format,
    ) -> Result<Item> {
        let &Item::Tensor(dense) = item else { return Ok(item.clone()) };
        let storage =
            format.storage(self.program.tensors[dense].ty.rank()).or_else(|_| format.storage(2));
        let is_sparse = format.has_levels() && storage.is_ok_and(|storage| !storage.is_dense());
        let block =
            self.jacobians.get(&dense).filter(|block| is_sparse && block.depth == self.open.len());
        let Some(JacobianBlock { region, ends: [output, input], place, .. }) = block.cloned()
        else {
            return Ok(item.clone());
        };
        let (inputs, originals) = (vec![region.inputs[input]], vec![region.originals[input]]);
        let region = Region {
            steps: region.steps.clone(),
            inputs,
            originals,
            outputs: vec![region.outputs[output]],
        };
        let (freedom, extents) = (self.freedom, self.extents.clone());
        let derived =
            Deriver::new(self, freedom, extents, place).sparse_jacobian(&region, format)?;
        derived.steps.into_iter().for_each(|step| self.emit(step));
        self.unnamed.insert(derived.results[0]);
        self.program.has_replaced_steps = true;
        Ok(Item::Tensor(derived.results[0]))
    }
}
