//! Collects the entries of a sparse result as generated code produces them.
//!
//! Each share of a parallel loop fills a [`Part`], in the order of its loops. The first part works
//! in the memory of the tensor that is being replaced, so when the loops agree with the format and
//! its last level is compressed, one thread's entries are never copied.

use std::mem::{offset_of, swap, take};

use smallvec::SmallVec;

use super::draft::Draft;
use super::entries::{Item, Table, accumulate};
use super::values::{Values, try_resize};
use super::{Blueprint, DType, Entries, IndexWidth, Indices, Level, Scalar, Tensor, View};
use crate::error::{Result, error};

/// What is known of a sparse result when compiling.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Delivery {
    pub blueprint: Blueprint,
    /// The axes, in the order in which entries come sorted.
    pub order: SmallVec<[usize; 4]>,
    /// The width of the coordinates that come along the last of them.
    pub width: IndexWidth,
}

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
}

#[repr(C, align(128))]
pub(crate) struct Part {
    cursor: Cursor,
    order: Order,
    coordinates: Indices<'static>,
    values: Values,
    fibres: Vec<usize>,
    /// The accumulators of a hashed workspace, and for each slot of its table 0 or a row plus one.
    pending: Entries,
    slots: Vec<usize>,
}

const _: () = assert!(offset_of!(Part, cursor) == 0);

/// What all parts of one result share.
#[derive(Clone)]
struct Order {
    width: IndexWidth,
    /// The extents, in the order of delivery.
    extents: SmallVec<[usize; 8]>,
    fill: Scalar,
}

impl Order {
    fn rank(&self) -> usize {
        self.extents.len()
    }
}

impl Default for Part {
    fn default() -> Part {
        let (cursor, coordinates, fibres, pending, slots) = Default::default();
        let order =
            Order { width: IndexWidth::Bits32, extents: SmallVec::new(), fill: Scalar::F64(0.0) };
        Part { cursor, order, coordinates, values: Values::new(DType::F64), fibres, pending, slots }
    }
}

impl Part {
    fn begin(&mut self, order: &Order) -> Result<()> {
        self.order.extents.clone_from(&order.extents);
        (self.order.width, self.order.fill) = (order.width, order.fill);
        self.coordinates.prepare(order.width);
        if self.values.as_slice().dtype() != order.fill.dtype() {
            self.values = Values::new(order.fill.dtype());
        }
        self.cursor = Cursor::default();
        self.pending.clear(0);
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

    /// The accumulator of the hashed workspace at the last coordinates of an element. It starts
    /// as the fill.
    pub fn accumulator(&mut self, at: &[usize]) -> Result<&mut usize> {
        let first_slot = |at: &[usize], len: usize| {
            let mix = |hash: usize, &at: &usize| {
                (hash.rotate_left(29) ^ at).wrapping_mul(super::HASH_FACTORS[0] as usize)
            };
            at.iter().fold(0, mix) >> (usize::BITS - len.ilog2())
        };
        let Part { order, pending, slots, .. } = self;
        let is_new = pending.table.words.is_empty();
        if is_new || 2 * pending.table.words.len() >= slots.len() * (at.len() + 1) {
            let len = if is_new { 32 } else { 4 * slots.len() };
            pending.table.rank = at.len();
            slots.clear();
            try_resize(slots, len)?;
            for (number, row) in pending.table.words.chunks(at.len() + 1).enumerate() {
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
        Ok(&mut pending.table.words[slots[slot] - 1 + at.len()])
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
            !Scalar::from_bits(order.fill.dtype(), table.value(item)).is_like(order.fill)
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
        pending.clear(0);
        self.pending = pending;
        Ok(())
    }

    fn fibres(&self, rank: usize) -> impl Iterator<Item = (&[usize], usize)> {
        self.fibres[..self.cursor.fibre_words]
            .chunks(rank)
            .map(move |row| (&row[..rank - 1], row[rank - 1]))
    }
}

/// One result in the making.
#[derive(Default)]
pub(crate) struct Assembly {
    pub parts: Vec<Part>,
    /// Set from when a result is opened until it is finished.
    order: Option<Order>,
    draft: Option<Draft>,
    pub entries: Entries,
}

impl Delivery {
    /// The last level, if the entries can stay where they are delivered.
    fn leaf(&self) -> Option<super::Tier> {
        let storage = &self.blueprint.storage;
        let is_plain = storage.axes().eq(self.order.iter().copied())
            && !storage.pattern
            && storage.tiers.iter().all(|tier| tier.level != Level::RunLength);
        storage.tiers.last().copied().filter(|tier| is_plain && tier.level == Level::Compressed)
    }
}

impl Assembly {
    /// Starts a result in the memory of `old`, with room for `parts` parts. The first is begun.
    pub fn open(
        &mut self,
        delivery: &Delivery,
        old: Tensor,
        shape: &[usize],
        fill: Scalar,
        parts: usize,
    ) -> Result<()> {
        super::layout::check_shape(shape)?;
        let extents: SmallVec<_> = delivery.order.iter().map(|&axis| shape[axis]).collect();
        if delivery.width == IndexWidth::Bits32 && extents.last() > Some(&(u32::MAX as usize)) {
            return Err(error!(
                Internal,
                "the shape {shape:?} was taken to have 32-bit coordinates"
            ));
        }
        self.parts.resize_with(parts, Part::default);
        let draft = self.draft.insert(Draft::new(old, &delivery.blueprint, shape, fill));
        if let Some(leaf) = delivery.leaf() {
            let coordinates = &mut draft.arrays()[leaf.arrays().end - 1];
            if coordinates.width() == delivery.width {
                swap(&mut self.parts[0].coordinates, coordinates);
            }
            swap(&mut self.parts[0].values, draft.values());
        }
        self.parts[0].begin(self.order.insert(Order { width: delivery.width, extents, fill }))
    }

    /// If a result is open, readies a part for each of `shares` shares.
    pub fn share(&mut self, shares: usize) -> Result<()> {
        let Some(order) = &self.order else { return Ok(()) };
        self.parts[1..shares].iter_mut().try_for_each(|part| part.begin(order))
    }

    /// Gives up the open result, if there is one.
    pub fn abandon(&mut self) {
        (self.order, self.draft) = (None, None);
    }

    /// Puts what `base` stores in the first part's hashed workspace.
    pub fn preload(&mut self, delivery: &Delivery, base: &View<'_>) -> Result<()> {
        let mut walk = base.walk();
        while let Some((at, value)) = walk.advance() {
            let at: SmallVec<[usize; 8]> = delivery.order.iter().map(|&axis| at[axis]).collect();
            *self.parts[0].accumulator(&at)? = value.to_bits() as usize;
        }
        Ok(())
    }

    /// Joins the first `shares` parts into the result.
    pub fn finish(&mut self, delivery: &Delivery, shares: usize) -> Result<Tensor> {
        let (mut draft, order) =
            self.draft.take().zip(self.order.take()).expect("the result is open");
        let (blueprint, rank) = (&delivery.blueprint, order.rank());
        self.parts[0].drain(&[])?;
        let (parts, entries) = (&mut self.parts[..shares], &mut self.entries);
        let mut at: SmallVec<[usize; 8]> = smallvec::smallvec![0; rank];
        entries.clear(rank);
        let mut total = 0;
        for part in parts.iter() {
            let mut start = 0;
            for (prefix, end) in part.fibres(rank) {
                delivery
                    .order
                    .iter()
                    .zip(prefix)
                    .for_each(|(&axis, &coordinate)| at[axis] = coordinate);
                if delivery.leaf().is_some() {
                    entries.push(&at, (end - start) as u64)?;
                } else {
                    for position in start..end {
                        at[delivery.order[rank - 1]] = part.coordinates.get(position);
                        entries.push(&at, part.values.as_slice().get(position).to_bits())?;
                    }
                }
                start = end;
            }
            total += start;
        }
        let Some(leaf) = delivery.leaf() else {
            draft.sort(entries)?;
            return draft.build(blueprint, entries);
        };

        // Each fibre is one item for the levels above, with its length as its value.
        entries.sort(&[], &[])?;
        let Entries { table, items, arrays, .. } = entries;
        let parents = draft.pack(blueprint, table, items, arrays, rank - 1)?;
        fibre_starts(table, items, parents, &mut arrays[0])?;
        draft.write(blueprint, leaf, 0, &arrays[0])?;
        let (first, rest) = parts.split_first_mut().expect("there is a share");
        first.coordinates.resize(total)?;
        first.values.resize(total)?;
        rest.iter().fold(first.cursor.count, |start, part| {
            first.coordinates.copy_from(start, &part.coordinates, part.cursor.count);
            first.values.copy_from(start, &part.values, part.cursor.count);
            start + part.cursor.count
        });
        let checked = if order.width == IndexWidth::Bits32 { 0 } else { total };
        let width = blueprint.width(leaf, 1, first.coordinates.iter().take(checked))?;
        let coordinates = &mut draft.arrays()[leaf.arrays().end - 1];
        if width == order.width {
            swap(coordinates, &mut first.coordinates);
        } else {
            coordinates.prepare(width);
            coordinates.resize(total)?;
            coordinates.copy_from(0, &first.coordinates, total);
        }
        swap(draft.values(), &mut first.values);
        Ok(draft.finish(total))
    }
}

fn fibre_starts(
    table: &Table,
    fibres: &[Item],
    parents: usize,
    starts: &mut Vec<usize>,
) -> Result<()> {
    starts.clear();
    try_resize(starts, parents + 1)?;
    fibres.iter().for_each(|fibre| starts[fibre.position + 1] = table.value(fibre) as usize);
    accumulate(starts);
    Ok(())
}
