//! Builds a tensor in any format, in the memory of the tensor that it replaces.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::entries::{Entries, Item, Packing, Table};
use super::layout::Layout;
use super::sparse::Sparse;
use super::values::Values;
use super::{DType, Format, IndexWidth, Indices, Scalar, Storage, Tensor, Tier};
use crate::error::{Result, error};

/// The type and storage of a tensor to be built.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Blueprint {
    #[serde(with = "crate::tensor::stored")]
    pub dtype: DType,
    pub storage: Storage,
    /// Whether an array may be wider than the storage says, where its integers need that.
    pub widens: bool,
}

impl Blueprint {
    pub fn new(dtype: DType, format: &Format, rank: usize) -> Result<Blueprint> {
        Ok(Blueprint { dtype, storage: format.storage(rank)?, widens: !format.fixes_width() })
    }

    /// The width for array `number` of a level, if it is to hold `values`.
    pub(super) fn width(
        &self,
        tier: Tier,
        number: usize,
        values: impl Iterator<Item = usize>,
    ) -> Result<IndexWidth> {
        let width = self.storage.width(tier.arrays().start + number);
        if width == IndexWidth::Bits64 {
            return Ok(width);
        }
        match values.enumerate().find(|entry| entry.1 > u32::MAX as usize) {
            None => Ok(width),
            Some(_) if self.widens => Ok(IndexWidth::Bits64),
            Some((at, value)) => {
                let depth = self.storage.axes().take_while(|&axis| axis != tier.axis).count();
                let name = tier.names()[number];
                Err(error!(
                    Limit,
                    "level {depth}: {name}[{at}] would be {value}, which does not fit {width}"
                )
                .with_help("ask for 64-bit indices, or leave their width open"))
            }
        }
    }
}

/// A tensor taken apart. Nothing else shares its allocations.
pub(super) struct Draft {
    layout: Arc<Layout>,
    values: Arc<Values>,
    sparse: Arc<Sparse<'static>>,
}

/// The only reference to an allocation: the one given if it is that, or a new one.
fn unique<T>(old: Option<Arc<T>>, new: impl FnOnce() -> T) -> Arc<T> {
    old.filter(|old| Arc::strong_count(old) == 1).unwrap_or_else(|| Arc::new(new()))
}

impl Draft {
    pub fn new(old: Tensor, blueprint: &Blueprint, shape: &[usize], fill: Scalar) -> Draft {
        let Tensor { layout, values, sparse, .. } = old;
        let values = Some(values).filter(|values| values.as_slice().dtype() == blueprint.dtype);
        let mut draft = Draft {
            layout: unique(Some(layout), || Layout::row_major(&[])),
            values: unique(values, || Values::new(blueprint.dtype)),
            sparse: unique(sparse, Sparse::empty),
        };
        Arc::make_mut(&mut draft.layout).arrange(shape, blueprint.storage.axes());
        let Sparse { ty, arrays, .. } = Arc::make_mut(&mut draft.sparse);
        ty.storage.assign(&blueprint.storage);
        ty.fill = fill.as_fill();
        arrays.resize_with(blueprint.storage.array_count(), Indices::default);
        draft
    }

    pub fn shape(&self) -> &[usize] {
        &self.layout.shape
    }

    pub fn fill(&self) -> Scalar {
        self.sparse.ty.fill
    }

    pub fn values(&mut self) -> &mut Values {
        Arc::make_mut(&mut self.values)
    }

    pub fn arrays(&mut self) -> &mut [Indices<'static>] {
        &mut Arc::make_mut(&mut self.sparse).arrays
    }

    /// Builds the first `depth` levels from sorted, distinct items, and returns the number of
    /// positions in the last of them.
    pub fn pack(
        &mut self,
        blueprint: &Blueprint,
        table: &Table,
        items: &mut Vec<Item>,
        arrays: &mut [Vec<usize>; 3],
        depth: usize,
    ) -> Result<usize> {
        let (tiers, mut parents) = (&blueprint.storage.tiers, 1);
        for (at, &tier) in tiers[..depth].iter().enumerate() {
            arrays.iter_mut().for_each(Vec::clear);
            let (below, extent) = (&tiers[at + 1..], self.layout.shape[tier.axis]);
            parents = tier.level.kind().pack(&mut Packing {
                table,
                items,
                tier,
                below,
                extent,
                parents,
                arrays,
            })?;
            for (number, array) in arrays.iter().enumerate().take(tier.names().len()) {
                self.write(blueprint, tier, number, array)?;
            }
        }
        Ok(parents)
    }

    pub fn write(
        &mut self,
        blueprint: &Blueprint,
        tier: Tier,
        number: usize,
        values: &[usize],
    ) -> Result<()> {
        let array = &mut self.arrays()[tier.arrays().start + number];
        array.prepare(blueprint.width(tier, number, values.iter().copied())?);
        array.resize(values.len())?;
        array.write(0, values.iter().copied());
        Ok(())
    }

    /// Orders the entries as the levels will hold them.
    pub fn sort(&self, entries: &mut Entries) -> Result<()> {
        let axes: SmallVec<[usize; 8]> = self.sparse.ty.storage.axes().collect();
        entries.sort(&axes, &self.layout.shape)
    }

    /// Builds all levels and the values from sorted, distinct entries.
    pub fn build(mut self, blueprint: &Blueprint, entries: &mut Entries) -> Result<Tensor> {
        let (Entries { table, items, arrays, .. }, fill) = (entries, self.sparse.ty.fill);
        if blueprint.storage.pattern {
            let value = |item: &Item| Scalar::from_bits(blueprint.dtype, table.value(item));
            if let Some(item) =
                items.iter().find(|item| value(item).to_f64() != 1.0 && !value(item).is_like(fill))
            {
                let (at, value) = (table.coordinates(item), value(item));
                return Err(error!(
                    Type,
                    "the element at {at:?} is {value}, but a pattern holds only ones"
                )
                .with_help(
                    "to drop the values, give the result of `B[i,j] = A[i,j] != 0` this format",
                ));
            }
            items.retain(|item| !value(item).is_like(fill));
        }
        let count = self.pack(blueprint, table, items, arrays, blueprint.storage.tiers.len())?;
        let placed = items
            .iter()
            .filter(|_| !blueprint.storage.pattern)
            .map(|item| (item.position, table.value(item)));
        self.values().assign(if blueprint.storage.pattern { 0 } else { count }, fill, placed)?;
        Ok(self.finish(count))
    }

    /// `count` is the number of positions in the last level.
    pub fn finish(mut self, count: usize) -> Tensor {
        Arc::make_mut(&mut self.sparse).seal(&self.layout.shape, count);
        let sparse = (!self.sparse.ty.storage.is_dense()).then_some(self.sparse);
        Tensor::assemble(self.layout, self.values, sparse)
    }
}
