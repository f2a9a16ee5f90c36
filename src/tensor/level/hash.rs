//! A compressed level with a table, whose length is a power of two. A slot holds 0, or one more
//! than a position. A search starts at the slot of its hash and moves up until it meets a 0.

use super::compressed::Compressed;
use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::error::error;
use crate::tensor::values::try_resize;

pub(super) struct Hash;

/// The hash is `h ^ h >> 32`, where `h` is `(parent * first + coordinate) * second`, wrapped.
pub(crate) const HASH_FACTORS: [u64; 2] = [0x9e37_79b9_7f4a_7c15, 0xd6e8_feb8_6659_fd93];

/// The slots to search, in order.
fn probes(parent: usize, coordinate: usize, len: usize) -> impl Iterator<Item = usize> {
    let [first, second] = HASH_FACTORS;
    let mixed =
        (parent as u64).wrapping_mul(first).wrapping_add(coordinate as u64).wrapping_mul(second);
    (0..len).map(move |step| ((mixed ^ mixed >> 32) as usize).wrapping_add(step) & (len - 1))
}

impl Kind for Hash {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        let (count, table) = (Compressed.validate(level, parents)?, &level.arrays[2]);
        if let Some(at) = (0..table.len()).find(|&at| !(0..=count as i128).contains(&table.raw(at)))
        {
            return Err(level.fault(2, at, format!("outside 0..={count}")));
        }
        if !table.len().is_power_of_two() || table.iter().all(|slot| slot != 0) {
            return Err(error!(
                Malformed,
                "table must have a free slot, and a power of two as its length"
            ));
        }
        for parent in 0..parents {
            for at in self.entries(level, &(parent..parent + 1)) {
                let slots = probes(parent, level.arrays[1].get(at), table.len())
                    .map(|slot| table.get(slot));
                if !slots.take_while(|&slot| slot != 0).any(|slot| slot == at + 1) {
                    return Err(level.fault(1, at, "but the table does not lead to it"));
                }
            }
        }
        Ok(count)
    }

    fn entry(&self, level: Stored<'_>, parent: &Position, at: usize) -> Entry {
        Compressed.entry(level, parent, at)
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        let count = Compressed.pack(packing)?;
        let [starts, coordinates, table] = packing.arrays;
        try_resize(table, (2 * count + 1).next_power_of_two())?;
        for (parent, fibre) in starts.windows(2).enumerate() {
            for (at, &coordinate) in (fibre[0]..).zip(&coordinates[fibre[0]..fibre[1]]) {
                let free = probes(parent, coordinate, table.len()).find(|&slot| table[slot] == 0);
                table[free.expect("the table is at most half full")] = at + 1;
            }
        }
        Ok(count)
    }
}
