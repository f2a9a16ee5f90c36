//! A level that holds every coordinate. It has no arrays.

use std::ops::Range;

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::tensor::element_count;

pub(super) struct Dense;

impl Kind for Dense {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        element_count(&[parents, level.extent])
    }

    fn entries(&self, _: Stored<'_>, _: &Position) -> Range<usize> {
        0..1
    }

    fn entry(&self, level: Stored<'_>, parent: &Position, at: usize) -> Entry {
        Entry::stretch(at, 0..level.extent, parent.start * level.extent)
    }

    fn count(&self, level: Stored<'_>, parents: usize) -> usize {
        parents * level.extent
    }

    fn root_coordinate(&self, _: Stored<'_>, position: usize) -> usize {
        position
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        let count = element_count(&[packing.parents, packing.extent])?;
        for item in packing.items.iter_mut() {
            item.position =
                item.position * packing.extent + packing.table.coordinate(item, packing.tier.axis);
        }
        Ok(count)
    }
}
