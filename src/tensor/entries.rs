//! Entries in any order: the form through which tensors are built and converted.
//!
//! Every buffer keeps its memory, so that a warm call does not allocate.

use super::values::{held_bytes, try_resize};
use super::{Bits, DType, Tier, View, try_push};
use crate::error::Result;

/// An entry, and the position that it has reached in the levels built so far.
#[derive(Clone, Copy, Default)]
pub(super) struct Item {
    /// Where its row starts in the [`Table`].
    pub row: usize,
    pub position: usize,
}

/// One row for each entry: its coordinates by axis, and then the bits of its value.
#[derive(Default)]
pub(super) struct Table {
    pub rank: usize,
    /// Whether a value takes two words.
    pub is_wide: bool,
    pub words: Vec<usize>,
}

impl Table {
    #[inline]
    pub fn coordinate(&self, item: &Item, axis: usize) -> usize {
        self.words[item.row + axis]
    }

    pub fn coordinates(&self, item: &Item) -> &[usize] {
        &self.words[item.row..item.row + self.rank]
    }

    #[inline]
    pub fn value(&self, item: &Item) -> Bits {
        let word = |at: usize| self.words[item.row + self.rank + at] as Bits;
        if self.is_wide { word(0) | word(1) << 64 } else { word(0) }
    }

    /// The words of a row.
    #[inline]
    pub fn width(&self) -> usize {
        self.rank + 1 + usize::from(self.is_wide)
    }

    /// Whether two items have the same coordinates in these levels.
    pub fn agree(&self, a: &Item, b: &Item, tiers: &[Tier]) -> bool {
        tiers.iter().all(|tier| self.coordinate(a, tier.axis) == self.coordinate(b, tier.axis))
    }
}

#[derive(Default)]
pub(crate) struct Entries {
    pub(super) table: Table,
    /// The entries in the order of the last sort.
    pub(super) items: Vec<Item>,
    spare: Vec<Item>,
    pub(super) arrays: [Vec<usize>; 3],
}

impl Entries {
    pub fn clear(&mut self, rank: usize, dtype: DType) {
        (self.table.rank, self.table.is_wide) = (rank, dtype.size() > 8);
        self.table.words.clear();
    }

    pub(super) fn held_bytes(&self) -> usize {
        let words = self.arrays.iter().chain([&self.table.words]).map(held_bytes);
        words.sum::<usize>() + held_bytes(&self.items) + held_bytes(&self.spare)
    }

    pub fn len(&self) -> usize {
        self.table.words.len() / self.table.width()
    }

    #[inline]
    pub fn push(&mut self, coordinates: &[usize], value: Bits) -> Result<()> {
        let len = self.table.words.len() + self.table.width();
        super::allowance::reserve(&mut self.table.words, len)?;
        self.table.words.extend(coordinates.iter().copied().chain([value as usize]));
        if self.table.is_wide {
            self.table.words.push((value >> 64) as usize);
        }
        Ok(())
    }

    /// Subtracts `by` from every coordinate.
    pub fn lower_coordinates(&mut self, by: usize) {
        let (rank, width) = (self.table.rank, self.table.width());
        self.table
            .words
            .chunks_mut(width)
            .flat_map(|row| &mut row[..rank])
            .for_each(|at| *at -= by);
    }

    /// Replaces the entries with those that a tensor stores and `keeps` accepts.
    pub fn collect(
        &mut self,
        view: &View<'_>,
        keeps: impl Fn(super::Scalar) -> bool,
    ) -> Result<()> {
        self.clear(view.shape().len(), view.dtype());
        let mut walk = view.walk();
        while let Some((at, value)) = walk.advance() {
            if keeps(value) {
                self.push(at, value.to_bits())?;
            }
        }
        Ok(())
    }

    /// Orders the items by these axes. Equal ones stay in the order in which they came.
    pub(super) fn sort(&mut self, axes: &[usize], shape: &[usize]) -> Result<()> {
        let count = self.len();
        let Entries { table, items, spare, arrays: [counts, ..] } = self;
        try_resize(items, count)?;
        for (at, item) in items.iter_mut().enumerate() {
            *item = Item { row: at * table.width(), position: 0 };
        }
        let compare = |a: &Item, b: &Item, axes: &[usize]| {
            let key = |item, axis| table.coordinate(item, axis);
            axes.iter().map(|&axis| key(a, axis)).cmp(axes.iter().map(|&axis| key(b, axis)))
        };
        // A transposed matrix is already in order along its second axis.
        let is_done =
            |&from: &usize| items.is_sorted_by(|a, b| compare(a, b, &axes[from..]).is_le());
        let unsorted = &axes[..(0..axes.len()).find(is_done).unwrap_or(axes.len())];
        if unsorted.iter().any(|&axis| shape[axis] > 4 * count) {
            items.sort_unstable_by(|a, b| compare(a, b, unsorted).then(a.row.cmp(&b.row)));
            return Ok(());
        }
        for &axis in unsorted.iter().rev() {
            counts.clear();
            try_resize(counts, shape[axis] + 1)?;
            try_resize(spare, count)?;
            items.iter().for_each(|item| counts[table.coordinate(item, axis) + 1] += 1);
            accumulate(counts);
            for item in items.iter() {
                let next = &mut counts[table.coordinate(item, axis)];
                spare[*next] = *item;
                *next += 1;
            }
            std::mem::swap(items, spare);
        }
        Ok(())
    }

    /// Joins sorted items that have the same coordinates. `join` gets those, and the values in order.
    pub(super) fn join(
        &mut self,
        mut join: impl FnMut(&[usize], Duplicates<'_>) -> Result<Bits>,
    ) -> Result<()> {
        let (Entries { table, items, .. }, mut kept, mut start) = (self, 0, 0);
        while let Some(&first) = items.get(start) {
            let at = table.coordinates(&first);
            let count =
                items[start..].iter().take_while(|item| table.coordinates(item) == at).count();
            if count > 1 {
                let mut values = items[start..start + count].iter().map(|item| table.value(item));
                let (joined, end) = (join(at, &mut values)?, first.row + table.width());
                let words = &mut table.words[first.row + table.rank..end];
                words.copy_from_slice(&[joined as usize, (joined >> 64) as usize][..words.len()]);
            }
            (items[kept], kept, start) = (first, kept + 1, start + count);
        }
        items.truncate(kept);
        Ok(())
    }
}

/// The bits of two or more values that have the same coordinates.
pub(super) type Duplicates<'a> = &'a mut dyn Iterator<Item = Bits>;

/// Turns counts into running totals.
pub(super) fn accumulate(counts: &mut [usize]) {
    let mut total = 0usize;
    for count in counts {
        total = total.saturating_add(*count);
        *count = total;
    }
}

/// One level being built from sorted, distinct items.
pub(super) struct Packing<'a> {
    pub table: &'a Table,
    pub items: &'a mut Vec<Item>,
    pub tier: Tier,
    pub below: &'a [Tier],
    pub extent: usize,
    /// The number of positions in the level above.
    pub parents: usize,
    /// The level's arrays, empty at first.
    pub arrays: &'a mut [Vec<usize>; 3],
}

impl Packing<'_> {
    /// Writes `indptr` and `indices`, with an entry for each block of `size` coordinates and each
    /// distinct tuple in the levels `joined`. Returns the number of positions.
    #[inline]
    pub fn list(&mut self, size: usize, joined: &[Tier]) -> Result<usize> {
        let [counts, blocks, _] = self.arrays;
        try_resize(counts, self.parents + 1)?;
        let mut last: Option<(Item, usize)> = None;
        for item in self.items.iter_mut() {
            let coordinate = self.table.coordinate(item, self.tier.axis);
            let (block, offset) =
                if size == 1 { (coordinate, 0) } else { (coordinate / size, coordinate % size) };
            let continues = |(last, last_block): (Item, usize)| {
                (last.position, last_block) == (item.position, block)
                    && self.table.agree(&last, item, joined)
            };
            if !last.is_some_and(continues) {
                counts[item.position + 1] += 1;
                try_push(blocks, block)?;
            }
            last = Some((*item, block));
            item.position = (blocks.len() - 1) * size + offset;
        }
        accumulate(counts);
        Ok(blocks.len() * size)
    }
}
