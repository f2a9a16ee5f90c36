//! Gives tensors the sparse types that the compiler chooses for them.

use super::{Expr, Extents, Program, TensorId};
use crate::error::Result;
use crate::tensor::{Blueprint, Format, IndexWidth, Level, TensorType};

impl Program {
    /// Compressed levels in this order, under a dense one if that `is_tall` and affordable.
    pub fn plain_format(
        &self,
        extents: &Extents,
        tensor: TensorId,
        axes: &[usize],
        is_tall: bool,
    ) -> Format {
        let extent = self.tensors[tensor].shape[axes[0]];
        let is_dense = is_tall && axes.len() > 1 && extents.is_affordable(self, extent);
        let level = |at| if at == 0 && is_dense { Level::Dense } else { Level::Compressed };
        Format::levels((0..axes.len()).map(level)).order(axes.iter().copied())
    }

    /// Code is compiled for the widths of the arrays that it reads, so unless the tensor `is_final`
    /// they must hold whatever may come.
    pub fn make_sparse(
        &mut self,
        extents: &Extents,
        tensor: TensorId,
        format: &Format,
        fill: Expr,
        is_final: bool,
    ) -> Result<()> {
        let data = &self.tensors[tensor];
        let mut storage = format.storage(data.ty.rank())?;
        for tier in storage.tiers.clone().into_iter().filter(|_| !is_final && !format.fixes_width())
        {
            for (array, name) in tier.arrays().zip(tier.names()) {
                let holds_coordinates = ["indices", "starts", "ends"].contains(name);
                let width = extents.coordinate_width(self, data.shape[tier.axis]);
                storage
                    .set_width(array, if holds_coordinates { width } else { IndexWidth::Bits64 });
            }
        }
        let data = &mut self.tensors[tensor];
        (data.ty, data.fill) = (TensorType::sparse(data.ty.dtype, storage), Some(fill));
        data.format =
            if is_final { format.clone() } else { format.clone().index_width(IndexWidth::Bits64) };
        Ok(())
    }

    /// What building the tensor of a statement or a conversion needs to know.
    pub fn blueprint(&self, tensor: TensorId) -> Option<Blueprint> {
        let data = &self.tensors[tensor];
        Some(Blueprint {
            dtype: data.ty.dtype,
            storage: data.ty.storage.clone()?,
            widens: !data.format.fixes_width(),
        })
    }

    /// Declares a tensor for a copy of a sparse one, with plain levels in this order. It may be tall if the source is, or
    /// if its fibres are `picked` one by one.
    pub fn reordered(
        &mut self,
        extents: &Extents,
        source: TensorId,
        axes: &[usize],
        picked: bool,
    ) -> TensorId {
        let data = self.tensors[source].clone();
        let tensor = self.temporary(data.name, data.ty.dtype, data.shape);
        let is_tall = picked || data.ty.storage.is_some_and(|storage| storage.tiers[0].is_full());
        let format = self.plain_format(extents, tensor, axes, is_tall);
        self.make_sparse(extents, tensor, &format, data.fill.expect("the source is sparse"), false)
            .expect("the format has the tensor's rank");
        tensor
    }
}
