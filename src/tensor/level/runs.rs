//! A level of runs. Entry `e` covers `starts[e]..ends[e]`, and all of those share position `e`.

use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::tensor::entries::{Item, accumulate};
use crate::tensor::try_push;
use crate::tensor::values::try_resize;

pub(super) struct Runs;

impl Kind for Runs {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        let count = level.check_lists(parents, level.extent, false)?;
        level.check_len(2, count)?;
        for parent in 0..parents {
            let entries = self.entries(level, &(parent..parent + 1));
            for at in entries.clone() {
                let least = level.arrays[1].raw(at) + 1;
                let most =
                    if at + 1 < entries.end { level.arrays[1].get(at + 1) } else { level.extent };
                if !(least..=most as i128).contains(&level.arrays[2].raw(at)) {
                    return Err(level.fault(2, at, format!("outside {least}..={most}")));
                }
            }
        }
        Ok(count)
    }

    fn entry(&self, level: Stored<'_>, _: &Position, at: usize) -> Entry {
        Entry {
            coordinates: level.arrays[1].get(at)..level.arrays[2].get(at),
            ..Entry::single(at, 0)
        }
    }

    /// The items of a coordinate that repeats its neighbour are dropped.
    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        let Packing { table, items, below, tier, arrays: [counts, starts, ends], .. } = packing;
        try_resize(counts, packing.parents + 1)?;
        let key = |item: &Item| (item.position, table.coordinate(item, tier.axis));
        let is_same =
            |(a, b): (&Item, &Item)| table.value(a) == table.value(b) && table.agree(a, b, below);
        // The items before `kept` are done, and the latest run's are `run..kept`.
        let (mut read, mut run, mut kept, mut next) = (0, 0, 0, None);
        while let Some(first) = items.get(read).map(key) {
            let group =
                read..read + items[read..].iter().take_while(|item| key(item) == first).count();
            let repeats = next == Some(first)
                && group.len() == kept - run
                && items[group.clone()].iter().zip(&items[run..kept]).all(is_same);
            (read, next) = (group.end, Some((first.0, first.1 + 1)));
            if repeats {
                ends.pop();
            } else {
                (run, kept) = (kept, kept + group.len());
                items.copy_within(group, run);
                items[run..kept].iter_mut().for_each(|item| item.position = starts.len());
                counts[first.0 + 1] += 1;
                try_push(starts, first.1)?;
            }
            try_push(ends, first.1 + 1)?;
        }
        items.truncate(kept);
        accumulate(counts);
        Ok(starts.len())
    }
}
