//! What the host does with each kind of level: validate it, walk it and build it.
//!
//! A level maps a position in the level above, and a coordinate, to a position of its own. A
//! position in the last level selects a value. The coordinates under one parent are a *fibre*: a
//! sorted sequence of entries, each of which covers a stretch of coordinates.

mod banded;
mod bitmap;
mod blocked;
mod capabilities;
mod compressed;
mod coordinate;
mod dense;
mod hash;
mod runs;

use std::ops::Range;

pub(crate) use capabilities::{Capabilities, EntryKind};
pub(crate) use hash::HASH_FACTORS;

use super::entries::Packing;
use super::{Indices, Level, Tier};
use crate::error::{Error, Result, error};

/// One position, except that a coordinate level hands the level below a stretch of its list.
pub(super) type Position = Range<usize>;

/// One level of one tensor.
#[derive(Clone, Copy)]
pub(super) struct Stored<'a> {
    pub tier: Tier,
    pub extent: usize,
    pub arrays: &'a [Indices<'a>],
}

#[derive(Clone, Default)]
pub(super) struct Entry {
    pub coordinates: Range<usize>,
    /// The position of the first coordinate, and how far apart those of the others are.
    pub position: Position,
    pub step: usize,
    /// The number of the next entry.
    pub next: usize,
}

impl Entry {
    /// Entry `at` of a list.
    fn single(at: usize, coordinate: usize) -> Entry {
        Entry {
            coordinates: coordinate..coordinate + 1,
            position: at..at + 1,
            step: 0,
            next: at + 1,
        }
    }

    /// An entry whose coordinates have adjacent positions.
    fn stretch(at: usize, coordinates: Range<usize>, position: usize) -> Entry {
        Entry { coordinates, position: position..position + 1, step: 1, next: at + 1 }
    }

    pub fn position_of(&self, coordinate: usize) -> Position {
        let offset = (coordinate - self.coordinates.start) * self.step;
        self.position.start + offset..self.position.end + offset
    }
}

pub(super) trait Kind {
    /// Checks the arrays against the number of positions above, and returns the number here.
    /// Afterwards, every method is safe on any parent.
    fn validate(&self, level: Stored<'_>, parents: usize) -> Result<usize>;

    /// For a level that joins the one above: checks one stretch that is handed down to it.
    fn validate_fibre(&self, _level: Stored<'_>, _stretch: Position) -> Result<()> {
        Ok(())
    }

    /// The numbers of the entries under `parent`.
    fn entries(&self, level: Stored<'_>, parent: &Position) -> Range<usize> {
        level.arrays[0].get(parent.start)..level.arrays[0].get(parent.start + 1)
    }

    fn entry(&self, level: Stored<'_>, parent: &Position, at: usize) -> Entry;

    /// The position of a coordinate within the extent, if it is stored.
    fn locate(&self, level: Stored<'_>, parent: &Position, coordinate: usize) -> Option<Position> {
        let (entries, entry) = (self.entries(level, parent), |at| self.entry(level, parent, at));
        let at = bisect(entries.clone(), |at| entry(at).coordinates.end <= coordinate);
        let found = entries.contains(&at).then(|| entry(at))?;
        found.coordinates.contains(&coordinate).then(|| found.position_of(coordinate))
    }

    /// How many positions lie under the first `parents` parents.
    fn count(&self, level: Stored<'_>, parents: usize) -> usize {
        level.arrays[0].get(parents)
    }

    /// The first coordinate at a position of the outermost level.
    fn root_coordinate(&self, level: Stored<'_>, position: usize) -> usize {
        level.arrays[1].get(position)
    }

    /// Writes the arrays for sorted items, moves each item to its position in this level, and
    /// returns the number of positions.
    fn pack(&self, packing: &mut Packing<'_>) -> Result<usize>;
}

impl Level {
    pub(super) fn kind(self) -> &'static dyn Kind {
        match self {
            Level::Dense => &dense::Dense,
            Level::Compressed => &compressed::Compressed,
            Level::Coordinate => &coordinate::Coordinate,
            Level::Hash => &hash::Hash,
            Level::Bitmap => &bitmap::Bitmap,
            Level::RunLength => &runs::Runs,
            Level::Banded => &banded::Banded,
            Level::Blocked(_) => &blocked::Blocked,
        }
    }
}

/// The first number in `range` for which `before` is false, or its end.
pub(crate) fn bisect(mut range: Range<usize>, before: impl Fn(usize) -> bool) -> usize {
    while !range.is_empty() {
        let middle = range.start + range.len() / 2;
        if before(middle) { range.start = middle + 1 } else { range.end = middle }
    }
    range.start
}

impl Stored<'_> {
    /// An error about one integer of one array.
    fn fault(&self, array: usize, at: usize, cause: impl std::fmt::Display) -> Error {
        error!(
            Malformed,
            "{}[{at}] is {}, {cause}",
            self.tier.names()[array],
            self.arrays[array].raw(at)
        )
    }

    fn check_len(&self, array: usize, needed: usize) -> Result<()> {
        let (name, len) = (self.tier.names()[array], self.arrays[array].len());
        if len != needed {
            return Err(error!(Malformed, "{name} has {len} entries, but must have {needed}"));
        }
        Ok(())
    }

    /// Checks `indptr`, which must end at the length of the array `listing`. Returns where it ends.
    fn check_starts(&self, parents: usize, listing: Option<usize>) -> Result<usize> {
        let starts = &self.arrays[0];
        self.check_len(0, parents + 1)?;
        if starts.raw(0) != 0 {
            return Err(self.fault(0, 0, "but must be 0"));
        }
        if let Some(at) = (0..parents).find(|&at| starts.raw(at + 1) < starts.raw(at)) {
            return Err(self.fault(0, at + 1, format!("below indptr[{at}] = {}", starts.raw(at))));
        }
        match listing.map(|array| (self.tier.names()[array], self.arrays[array].len())) {
            Some((name, len)) if len != starts.get(parents) => {
                Err(self.fault(0, parents, format!("but {name} has {len} entries")))
            }
            _ => Ok(starts.get(parents)),
        }
    }

    /// Checks that a stretch of an array lies in `0..limit` and increases, strictly unless it
    /// `repeats`.
    fn check_sorted(
        &self,
        array: usize,
        stretch: Range<usize>,
        limit: usize,
        repeats: bool,
    ) -> Result<()> {
        let mut previous = -1;
        for at in stretch {
            let value = self.arrays[array].raw(at);
            if !(0..limit as i128).contains(&value) {
                return Err(self.fault(array, at, format!("outside 0..{limit}")));
            }
            if value < previous + i128::from(!repeats) {
                return Err(self
                    .fault(array, at, format!("but must be above the {previous} before it"))
                    .with_help(
                        "`Tensor::from_entries` takes entries in any order, with duplicates",
                    ));
            }
            previous = value;
        }
        Ok(())
    }

    /// Checks `indptr` and `indices`, whose values must be below `limit`. Returns their number.
    fn check_lists(&self, parents: usize, limit: usize, repeats: bool) -> Result<usize> {
        let (count, starts) = (self.check_starts(parents, Some(1))?, &self.arrays[0]);
        (0..parents).try_for_each(|at| {
            self.check_sorted(1, starts.get(at)..starts.get(at + 1), limit, repeats)
        })?;
        Ok(count)
    }
}
