//! A level that lists blocks as a compressed level lists coordinates. Entry `e` covers the
//! coordinates from `indices[e] * size`, at the positions from `e * size`.

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::tensor::{Level, Tier, element_count};

pub(super) struct Blocked;

fn size(tier: Tier) -> usize {
    if let Level::Blocked(size) = tier.level { size } else { 1 }
}

impl Kind for Blocked {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        let size = size(level.tier);
        element_count(&[level.check_lists(parents, level.extent.div_ceil(size), false)?, size])
    }

    fn entry(&self, level: Stored<'_>, _: &Position, at: usize) -> Entry {
        let size = size(level.tier);
        let first = level.arrays[1].get(at) * size;
        Entry::stretch(at, first..level.extent.min(first + size), at * size)
    }

    fn count(&self, level: Stored<'_>, parents: usize) -> usize {
        level.arrays[0].get(parents) * size(level.tier)
    }

    fn root_coordinate(&self, level: Stored<'_>, position: usize) -> usize {
        let size = size(level.tier);
        level.arrays[1].get(position / size) * size
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        packing.list(size(packing.tier), &[])
    }
}
