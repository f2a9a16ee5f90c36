//! A level with one stretch of coordinates under each parent `p`. It begins at `starts[p]`, and
//! has the positions `indptr[p]..indptr[p + 1]`. Its entry's number is `p`.

use std::ops::Range;

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::tensor::entries::accumulate;
use crate::tensor::values::try_resize;

pub(super) struct Banded;

impl Kind for Banded {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        let count = level.check_starts(parents, None)?;
        level.check_len(1, parents)?;
        for at in 0..parents {
            let (start, len) =
                (level.arrays[1].raw(at), level.arrays[0].raw(at + 1) - level.arrays[0].raw(at));
            if start < 0 || start + len > level.extent as i128 {
                return Err(level.fault(
                    1,
                    at,
                    format!("so its band of {len} leaves 0..{}", level.extent),
                ));
            }
        }
        Ok(count)
    }

    fn entries(&self, _: Stored<'_>, parent: &Position) -> Range<usize> {
        parent.clone()
    }

    fn entry(&self, level: Stored<'_>, _: &Position, at: usize) -> Entry {
        let (start, position) = (level.arrays[1].get(at), level.arrays[0].get(at));
        Entry::stretch(at, start..start + level.arrays[0].get(at + 1) - position, position)
    }

    fn root_coordinate(&self, level: Stored<'_>, position: usize) -> usize {
        level.arrays[1].get(0) + position
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        let Packing { table, items, tier, parents, arrays: [lengths, starts, _], .. } = packing;
        try_resize(lengths, *parents + 1)?;
        try_resize(starts, *parents)?;
        for band in items.chunk_by(|a, b| a.position == b.position) {
            let [first, last] =
                [0, band.len() - 1].map(|at| table.coordinate(&band[at], tier.axis));
            (starts[band[0].position], lengths[band[0].position + 1]) = (first, last + 1 - first);
        }
        accumulate(lengths);
        for item in items.iter_mut() {
            item.position =
                lengths[item.position] + table.coordinate(item, tier.axis) - starts[item.position];
        }
        Ok(lengths[*parents])
    }
}
