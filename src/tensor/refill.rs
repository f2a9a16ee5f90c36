//! Makes a sparse tensor from the pattern of another, and a value for each of its positions.

use super::slice::SliceMut;
use std::mem::take;

use super::draft::Draft;

use super::{Assembly, Blueprint, Element, IndexWidth, Level, Scalar, Tensor, View};
use crate::error::Result;

/// This many values are still in the first-level cache when they have been copied, and are looked through.
const COPIED_PIECE: usize = 1024;

impl Blueprint {
    /// Whether the tensor's arrays can be plain copies of those of `source`.
    pub(super) fn has_levels_of(&self, source: &View<'_>) -> bool {
        let fits = |(at, array): (usize, &super::Indices<'_>)| {
            array.width() == IndexWidth::Bits32
                || self.storage.width(at) == IndexWidth::Bits64
                || array.iter().all(|value| value <= u32::MAX as usize)
        };
        source.sparse.as_ref().is_some_and(|sparse| {
            sparse.ty.storage.tiers == self.storage.tiers
                && sparse.arrays.iter().enumerate().all(fits)
        })
    }
}

impl Draft {
    /// Copies the arrays of a tensor with the same levels. Returns whether any of the values `is_marked`.
    pub(super) fn copy_levels<T: Element>(
        &mut self,
        blueprint: &Blueprint,
        source: &View<'_>,
        values: &[T],
        is_marked: impl Fn(T) -> bool,
    ) -> Result<bool> {
        for (at, (array, given)) in self.arrays().iter_mut().zip(source.indices()).enumerate() {
            array.prepare(blueprint.storage.width(at));
            array.resize(given.len())?;
            array.copy_from(0, given, given.len());
        }
        self.values().resize(values.len())?;
        let copies = SliceMut::typed::<T>(self.values().as_slice_mut()).unwrap_or_default();
        let pieces = copies.chunks_mut(COPIED_PIECE).zip(values.chunks(COPIED_PIECE));
        Ok(pieces.fold(false, |any, (copies, values)| {
            copies.copy_from_slice(values);
            values.iter().fold(any, |any, &value| any | is_marked(value))
        }))
    }

    /// Leaves out of a compressed last level the values that `drops`. Returns how many are left.
    fn compact<T: Element>(&mut self, drops: impl Fn(T) -> bool) -> Result<usize> {
        let mut values = std::mem::replace(self.values(), T::wrap(Vec::new()));
        let ([.., starts, coordinates], Some(all)) =
            (self.arrays(), SliceMut::typed::<T>(values.as_slice_mut()))
        else {
            unreachable!("the level has two arrays")
        };
        let (mut kept, mut begin) = (0, 0);
        for parent in 1..starts.len() {
            for entry in std::mem::replace(&mut begin, starts.get(parent))..begin {
                coordinates.write(kept, std::iter::once(coordinates.get(entry)));
                all[kept] = all[entry];
                kept += usize::from(!drops(all[kept]));
            }
            starts.write(parent, std::iter::once(kept));
        }
        coordinates.resize(kept)?;
        values.resize(kept)?;
        *self.values() = values;
        Ok(kept)
    }
}

impl Assembly {
    /// Replaces `result` with a tensor that has these values at the positions of `source`, whose last level is a list.
    pub fn refill<T: Element>(
        &mut self,
        source: &View<'_>,
        values: &[T],
        fill: Scalar,
        keeps_zeros: bool,
        blueprint: &Blueprint,
        result: &mut Tensor,
    ) -> Result<()> {
        let mut draft = Draft::new(take(result), blueprint, source.shape(), fill);
        let gap = fill.to_element::<T>();
        let drops = |value: T| !keeps_zeros && super::workspace::is_like(value, gap);
        let can_drop =
            blueprint.storage.tiers.last().is_some_and(|last| last.level == Level::Compressed);
        let is_whole = || !values.iter().any(|&value| drops(value));
        if !blueprint.storage.pattern && blueprint.has_levels_of(source) && (can_drop || is_whole())
        {
            // Without a NaN for its fill, the test is one comparison, which runs in vectors.
            let has_gaps = match fill.is_nan() {
                true => draft.copy_levels(blueprint, source, values, drops)?,
                false => draft.copy_levels(blueprint, source, values, |value| value == gap)?,
            };
            let count = if has_gaps && !keeps_zeros { draft.compact(drops)? } else { values.len() };
            *result = draft.finish(count);
            return Ok(());
        }
        self.entries.clear(source.shape().len(), T::DTYPE);
        let mut walk = source.walk();
        while let Some((at, position)) = walk.next_position() {
            if !drops(values[position]) {
                self.entries.push(at, values[position].pack())?;
            }
        }
        draft.sort(&mut self.entries)?;
        *result = draft.build(blueprint, &mut self.entries)?;
        Ok(())
    }
}
