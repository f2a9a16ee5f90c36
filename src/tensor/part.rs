//! The entries that one chunk of a loop has produced, fibre by fibre and in order.

use super::slice::{Slice, SliceMut};
use std::cmp::Ordering;
use std::mem::{offset_of, take};
use std::ops::Range;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::assembly::Share;
use super::entries::{Item, accumulate};
use super::values::{Values, held_bytes, try_resize};
use super::{DType, Entries, IndexWidth, Indices, Scalar, for_dtype};
use crate::error::Result;
use crate::loops::host::MAX_CHUNKS;

/// One fibre of a matrix: its outer coordinate, and where its entries are.
pub(super) struct Line<'a> {
    pub outer: usize,
    pub coordinates: &'a Indices<'a>,
    pub values: Slice<'a>,
    pub entries: Range<usize>,
}

/// Shows each fibre of a matrix to a visitor, in order.
pub(super) type Lines<'a> = &'a dyn Fn(&mut dyn FnMut(Line<'_>));

/// The words of a [`Part`] that generated code uses.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Cursor {
    /// The addresses of the entries' last coordinates and of their values, and the room in both.
    pub coordinates: usize,
    pub values: usize,
    pub room: usize,
    /// The number of entries in finished fibres.
    pub count: usize,
    /// The address of the fibres, and the words that they take and could take. Each has its other
    /// coordinates, and then the number of entries up to its end.
    pub fibres: usize,
    pub fibre_words: usize,
    pub fibre_room: usize,
    /// The address of the rows' lengths, which all parts share, if those are written in place of fibres. The first is spare.
    pub lengths: usize,
}

#[repr(C, align(128))]
pub(crate) struct Part {
    cursor: Cursor,
    order: Order,
    pub(super) coordinates: Indices<'static>,
    pub(super) values: Values,
    fibres: Vec<usize>,
    /// The accumulators of a hashed workspace, and for each slot of its table 0 or a row plus one.
    /// There is no table while the elements are known to be new.
    pending: Entries,
    slots: Vec<usize>,
}

const _: () = assert!(offset_of!(Part, cursor) == 0);

/// What all parts of one result have in common.
#[derive(Clone)]
pub(super) struct Order {
    pub width: IndexWidth,
    /// The extents, in the order of delivery.
    pub extents: SmallVec<[usize; 8]>,
    pub fill: Scalar,
    pub keeps_zeros: bool,
    pub is_distinct: bool,
    /// See [`Cursor::lengths`].
    pub lengths: usize,
}

impl Order {
    pub fn rank(&self) -> usize {
        self.extents.len()
    }
}

impl Default for Part {
    fn default() -> Part {
        let (cursor, coordinates, fibres, pending, slots) = Default::default();
        let order = Order {
            width: IndexWidth::Bits32,
            extents: SmallVec::new(),
            fill: Scalar::F64(0.0),
            keeps_zeros: false,
            is_distinct: false,
            lengths: 0,
        };
        Part { cursor, order, coordinates, values: Values::new(DType::F64), fibres, pending, slots }
    }
}

impl Part {
    pub(super) fn held_bytes(&self) -> usize {
        self.coordinates.held_bytes()
            + self.values.held_bytes()
            + held_bytes(&self.fibres)
            + self.pending.held_bytes()
            + held_bytes(&self.slots)
    }

    pub(super) fn begin(&mut self, order: &Order) -> Result<()> {
        self.order.extents.clone_from(&order.extents);
        (self.order.width, self.order.fill, self.order.keeps_zeros) =
            (order.width, order.fill, order.keeps_zeros);
        self.order.is_distinct = order.is_distinct;
        self.coordinates.prepare(order.width);
        if self.values.as_slice().dtype() != order.fill.dtype() {
            self.values = Values::new(order.fill.dtype());
        }
        self.cursor = Cursor { lengths: order.lengths, ..Cursor::default() };
        self.pending.clear(0, order.fill.dtype());
        self.reserve(0, 0)
    }

    /// Makes room for this many entries and words of fibres in all. The arrays stay initialised up
    /// to their room, so they grow by little, within a capacity that doubles.
    fn reserve(&mut self, entries: usize, words: usize) -> Result<()> {
        let grown =
            |len: usize, needed: usize| if needed <= len { len } else { needed + needed.min(1024) };
        let room = grown(self.values.as_slice().len(), entries);
        self.values.resize(room)?;
        self.coordinates.resize(room)?;
        let fibre_room = grown(self.fibres.len(), words);
        try_resize(&mut self.fibres, fibre_room)?;
        self.cursor = Cursor {
            coordinates: self.coordinates.address_mut(),
            values: self.values.as_mut_ptr().expose_provenance(),
            fibres: self.fibres.as_mut_ptr().expose_provenance(),
            room,
            fibre_room,
            ..self.cursor
        };
        Ok(())
    }

    /// Makes room for one more fibre, and for `count` entries in all.
    pub fn grow(&mut self, count: usize) -> Result<()> {
        self.reserve(count, self.cursor.fibre_words + self.order.rank())
    }

    /// Appends a fibre of at most `most` entries, which `write` puts in the arrays from the
    /// position that it is given. It returns where it stopped.
    pub(super) fn append(
        &mut self,
        prefix: &[usize],
        most: usize,
        write: impl FnOnce(&mut Indices<'static>, &mut Values, usize) -> usize,
    ) -> Result<()> {
        let Cursor { count, fibre_words: words, .. } = self.cursor;
        if count + most > self.cursor.room || words + prefix.len() >= self.cursor.fibre_room {
            self.reserve(count + most, words + prefix.len() + 1)?;
        }
        let end = write(&mut self.coordinates, &mut self.values, count);
        if end > count {
            self.fibres[words..][..prefix.len()].copy_from_slice(prefix);
            self.fibres[words + prefix.len()] = end;
            (self.cursor.count, self.cursor.fibre_words) = (end, words + prefix.len() + 1);
        }
        Ok(())
    }

    pub(super) fn counts_rows(&self) -> bool {
        self.cursor.lengths != 0
    }

    pub(super) fn keeps_zeros(&self) -> bool {
        self.order.keeps_zeros
    }

    /// Finds a coordinate in the open fibre, which ends at `count`, or inserts it with the fill. There must be room.
    /// Returns twice its position, plus 1 if it is new.
    pub fn insert(&mut self, count: usize, coordinate: usize) -> usize {
        let later = (self.cursor.count..count)
            .rev()
            .take_while(|&at| self.coordinates.get(at) >= coordinate);
        let at = later.last().unwrap_or(count);
        if at < count && self.coordinates.get(at) == coordinate {
            return 2 * at;
        }
        self.coordinates.insert_within(at..count, coordinate);
        for_dtype!(self.order.fill.dtype(), T => {
            let values = &mut SliceMut::typed::<T>(self.values.as_slice_mut()).unwrap_or_default()[at..=count];
            values.copy_within(..count - at, 1);
            values[0] = self.order.fill.to_element();
        });
        2 * at + 1
    }

    /// The accumulator of the hashed workspace at the last coordinates of an element. It starts
    /// as the fill.
    pub fn accumulator(&mut self, at: &[usize]) -> Result<&mut [usize]> {
        let first_slot = |at: &[usize], len: usize| {
            let mix = |hash: usize, &at: &usize| {
                (hash.rotate_left(29) ^ at).wrapping_mul(super::HASH_FACTORS[0] as usize)
            };
            at.iter().fold(0, mix) >> (usize::BITS - len.ilog2())
        };
        let Part { order, pending, slots, .. } = self;
        let words = pending.table.words.len();
        if words == 0 {
            pending.table.rank = at.len();
            slots.clear();
        }
        let width = pending.table.width();
        if slots.is_empty() {
            let last = pending.table.words.rchunks(width).next().filter(|_| !order.is_distinct);
            let ordering = last.map_or(Ordering::Less, |last| last[..at.len()].iter().cmp(at));
            if ordering.is_lt() {
                pending.push(at, order.fill.to_bits())?;
            }
            if ordering.is_le() {
                let end = pending.table.words.len();
                return Ok(&mut pending.table.words[end - width + at.len()..]);
            }
        }
        if 2 * words >= slots.len() * width {
            let len = (8 * words / width).next_power_of_two().max(32);
            slots.clear();
            try_resize(slots, len)?;
            for (number, row) in pending.table.words.chunks(width).enumerate() {
                let mut slot = first_slot(&row[..at.len()], len);
                while slots[slot] != 0 {
                    slot = (slot + 1) & (len - 1);
                }
                slots[slot] = number * row.len() + 1;
            }
        }
        let mut slot = first_slot(at, slots.len());
        while slots[slot] != 0
            && !pending.table.words[slots[slot] - 1..].iter().zip(at).all(|(a, b)| a == b)
        {
            slot = (slot + 1) & (slots.len() - 1);
        }
        if slots[slot] == 0 {
            slots[slot] = pending.table.words.len() + 1;
            pending.push(at, order.fill.to_bits())?;
        }
        Ok(&mut pending.table.words[slots[slot] - 1..][at.len()..width])
    }

    /// Empties the hashed workspace into fibres that start with the coordinates `prefix`.
    pub fn drain(&mut self, prefix: &[usize]) -> Result<()> {
        if self.pending.table.words.is_empty() {
            return Ok(());
        }
        let (mut pending, last) = (take(&mut self.pending), self.order.rank() - prefix.len() - 1);
        let order = &self.order;
        let axes: SmallVec<[usize; 8]> = (0..=last).collect();
        pending.sort(&axes, &order.extents[prefix.len()..])?;
        let Entries { table, items, .. } = &mut pending;
        items.retain(|item| {
            order.keeps_zeros
                || !Scalar::from_bits(order.fill.dtype(), table.value(item)).is_like(order.fill)
        });
        let middle = |item: &Item| &table.coordinates(item)[..last];
        for fibre in items.chunk_by(|a, b| middle(a) == middle(b)) {
            let prefix: SmallVec<[usize; 8]> =
                prefix.iter().chain(middle(&fibre[0])).copied().collect();
            self.append(&prefix, fibre.len(), |coordinates, values, start| {
                coordinates.write(start, fibre.iter().map(|item| table.coordinate(item, last)));
                values.place((start..).zip(fibre.iter().map(|item| table.value(item))));
                start + fibre.len()
            })?;
        }
        pending.table.words.clear();
        self.pending = pending;
        Ok(())
    }

    pub(super) fn count(&self) -> usize {
        self.cursor.count
    }

    /// For a matrix: each row that has entries, and the end of those.
    pub(super) fn row_ends(&self) -> &[[usize; 2]] {
        self.fibres[..self.cursor.fibre_words].as_chunks().0
    }

    /// Appends the entries of the parts that follow, which makes `total`.
    pub(super) fn gather(&mut self, rest: &[Part], total: usize, share: Share<'_>) -> Result<()> {
        self.coordinates.resize(total)?;
        self.values.resize(total)?;
        let start = self.count();
        self.coordinates.gather(
            start,
            rest.iter().map(|part| (&part.coordinates, part.count())),
            share,
        );
        for_dtype!(self.order.fill.dtype(), T => {
            let parts = rest.iter().map(|part| &Slice::typed::<T>(part.values.as_slice()).unwrap_or_default()[..part.count()]);
            gather(&mut SliceMut::typed::<T>(self.values.as_slice_mut()).unwrap_or_default()[start..], parts, share)
        });
        Ok(())
    }

    /// Each fibre's outer coordinates and entries.
    pub(super) fn fibres(&self) -> impl Iterator<Item = (&[usize], Range<usize>)> {
        let (last, mut start) = (self.order.rank() - 1, 0);
        self.fibres[..self.cursor.fibre_words]
            .chunks(last + 1)
            .map(move |row| (&row[..last], std::mem::replace(&mut start, row[last])..row[last]))
    }

    /// Takes the entries of a matrix whose fibres run along the other axis, by counting. `starts` and
    /// `slots` are scratch memory.
    pub(super) fn transpose(
        &mut self,
        lines: Lines<'_>,
        starts: &mut Vec<usize>,
        slots: &mut Vec<usize>,
    ) -> Result<()> {
        starts.clear();
        try_resize(starts, self.order.extents[0] + 1)?;
        let mut longest = 0;
        lines(&mut |line| {
            longest = line.entries.len().max(longest);
            line.coordinates.for_each(line.entries, |at| starts[at + 1] += 1);
        });
        try_resize(slots, longest)?;
        let filled = starts.iter().filter(|&&count| count > 0).count();
        accumulate(starts);
        let count = starts[starts.len() - 1];
        self.reserve(count, 2 * filled)?;
        let fibres = starts.windows(2).enumerate().filter(|(_, range)| range[0] < range[1]);
        for (row, (outer, range)) in self.fibres.chunks_exact_mut(2).zip(fibres) {
            row.copy_from_slice(&[outer, range[1]]);
        }
        (self.cursor.count, self.cursor.fibre_words) = (count, 2 * filled);
        lines(&mut |line| {
            let (slots, starts) = (&mut slots[..line.entries.len()], &mut starts[..]);
            let mut next = slots.iter_mut();
            line.coordinates.for_each(line.entries.clone(), |at| {
                next.next().into_iter().for_each(|slot| *slot = starts[at]);
                starts[at] += 1;
            });
            self.coordinates.scatter(slots, line.outer);
            self.values.scatter(slots, line.values, line.entries.start);
        });
        Ok(())
    }
}

/// Copies slices one after another.
pub(super) fn gather<'p, T: Copy + Send + Sync + 'p>(
    mut all: &mut [T],
    parts: impl Iterator<Item = &'p [T]>,
    share: Share<'_>,
) {
    let pair = |part: &'p [T]| {
        Mutex::new((all.split_off_mut(..part.len()).expect("there is room for all"), part))
    };
    let copies: SmallVec<[_; MAX_CHUNKS]> = parts.map(pair).collect();
    share(copies.len(), &|at| {
        let (to, from) = &mut *copies[at].lock();
        to.copy_from_slice(from);
    });
}
