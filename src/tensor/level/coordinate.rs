//! Adjacent coordinate levels hold one sorted list of distinct tuples, each in its own `indices`.
//! The first has an `indptr` into the list, unless it is the outermost level.

use std::ops::Range;

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::tensor::Indices;
use crate::tensor::values::try_resize;

pub(super) struct Coordinate;

fn indices<'a>(level: Stored<'a>) -> &'a Indices<'a> {
    &level.arrays[level.arrays.len() - 1]
}

impl Kind for Coordinate {
    /// The order within the stretches that a level above hands down is checked by
    /// [`Kind::validate_fibre`].
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        match (level.tier.is_root, level.tier.joins_above) {
            (true, _) => self.validate_fibre(level, 0..indices(level).len())?,
            (_, true) => level.check_len(0, parents)?,
            _ => return level.check_lists(parents, level.extent, level.tier.joins_below),
        }
        Ok(indices(level).len())
    }

    fn validate_fibre(&self, level: Stored<'_>, stretch: Position) -> Result<()> {
        level.check_sorted(0, stretch, level.extent, level.tier.joins_below)
    }

    fn entries(&self, level: Stored<'_>, parent: &Position) -> Range<usize> {
        match (level.tier.is_root, level.tier.joins_above) {
            (true, _) => 0..indices(level).len(),
            (_, true) => parent.clone(),
            _ => level.arrays[0].get(parent.start)..level.arrays[0].get(parent.start + 1),
        }
    }

    fn entry(&self, level: Stored<'_>, parent: &Position, at: usize) -> Entry {
        let mut entry = Entry::single(at, indices(level).get(at));
        if level.tier.joins_below {
            let is_same = |other| indices(level).get(other) == entry.coordinates.start;
            entry.next = super::bisect(at..self.entries(level, parent).end, is_same);
            entry.position.end = entry.next;
        }
        entry
    }

    fn count(&self, level: Stored<'_>, parents: usize) -> usize {
        match (level.tier.is_root, level.tier.joins_above) {
            (true, _) => parents * indices(level).len(),
            (_, true) => parents,
            _ => level.arrays[0].get(parents),
        }
    }

    fn root_coordinate(&self, level: Stored<'_>, position: usize) -> usize {
        indices(level).get(position)
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        if packing.tier.joins_above {
            try_resize(&mut packing.arrays[0], packing.parents)?;
            for item in packing.items.iter() {
                packing.arrays[0][item.position] =
                    packing.table.coordinate(item, packing.tier.axis);
            }
            return Ok(packing.parents);
        }
        let joined = packing.below.iter().take_while(|tier| tier.joins_above).count();
        let count = packing.list(1, &packing.below[..joined])?;
        if packing.tier.is_root {
            packing.arrays[0].clear();
            let [first, second, _] = packing.arrays;
            try_resize(first, second.len())?;
            first.copy_from_slice(second);
        }
        Ok(count)
    }
}
