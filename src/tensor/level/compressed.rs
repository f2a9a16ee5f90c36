//! A level whose coordinates under parent `p` are `indices[indptr[p]..indptr[p + 1]]`.

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;

pub(super) struct Compressed;

impl Kind for Compressed {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        level.check_lists(parents, level.extent, false)
    }

    fn entry(&self, level: Stored<'_>, _: &Position, at: usize) -> Entry {
        Entry::single(at, level.arrays[1].get(at))
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        packing.list(1, &[])
    }
}
