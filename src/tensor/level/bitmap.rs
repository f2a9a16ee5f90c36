//! A level with positions like a dense one, and a bit that says whether each is stored. Each
//! parent has whole 64-bit words. An entry's number is its coordinate.

use std::ops::Range;

use super::dense::Dense;
use super::{Entry, Kind, Packing, Position, Stored};
use crate::error::Result;
use crate::error::error;
use crate::tensor::values::try_resize;
use crate::tensor::{IndexWidth, element_count};

pub(super) struct Bitmap;

/// The first stored coordinate from `from` on, or the extent.
fn scan(level: Stored<'_>, parent: usize, from: usize) -> usize {
    let words = level.extent.div_ceil(64);
    let first = |word: usize| {
        let bits = level.arrays[0].get(parent * words + word);
        let bits = if word == from / 64 { bits >> (from % 64) << (from % 64) } else { bits };
        (bits != 0).then(|| 64 * word + bits.trailing_zeros() as usize)
    };
    (from / 64..words).find_map(first).unwrap_or(level.extent)
}

impl Kind for Bitmap {
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize> {
        let (words, spare) = (level.extent.div_ceil(64), level.extent % 64);
        if level.arrays[0].width() != IndexWidth::Bits64 {
            return Err(error!(Malformed, "bits must hold 64-bit integers"));
        }
        level.check_len(0, element_count(&[parents, words])?)?;
        let mut lasts = (1..=parents).take_while(|_| spare != 0).map(|parent| parent * words - 1);
        match lasts.find(|&at| level.arrays[0].get(at) >> spare != 0) {
            Some(at) => {
                Err(level.fault(0, at, format!("which has a bit past the extent {}", level.extent)))
            }
            None => Dense.validate(level, parents),
        }
    }

    fn entries(&self, level: Stored<'_>, parent: &Position) -> Range<usize> {
        scan(level, parent.start, 0)..level.extent
    }

    fn entry(&self, level: Stored<'_>, parent: &Position, at: usize) -> Entry {
        let next = scan(level, parent.start, at + 1);
        Entry { next, ..Entry::single(parent.start * level.extent + at, at) }
    }

    fn locate(&self, level: Stored<'_>, parent: &Position, coordinate: usize) -> Option<Position> {
        let word = level.arrays[0].get(parent.start * level.extent.div_ceil(64) + coordinate / 64);
        Dense.locate(level, parent, coordinate).filter(|_| word >> (coordinate % 64) & 1 == 1)
    }

    fn count(&self, level: Stored<'_>, parents: usize) -> usize {
        Dense.count(level, parents)
    }

    fn root_coordinate(&self, _: Stored<'_>, position: usize) -> usize {
        position
    }

    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize> {
        let words = packing.extent.div_ceil(64);
        try_resize(&mut packing.arrays[0], element_count(&[packing.parents, words])?)?;
        for item in packing.items.iter() {
            let coordinate = packing.table.coordinate(item, packing.tier.axis);
            packing.arrays[0][item.position * words + coordinate / 64] |= 1 << (coordinate % 64);
        }
        Dense.pack(packing)
    }
}
