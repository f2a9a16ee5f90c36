//! Writes a sparse result: straight into its arrays when the entries come in order, and otherwise
//! through a workspace.
//!
//! The builder's first variable is the number of entries written, or of those listed in a dense workspace. Where
//! entries are inserted, its second is the greatest coordinate in the open fibre.

use std::mem::offset_of;

use super::scattered::Purpose;
use crate::loops::host::Service;
use crate::loops::{Address, Build, Likelihood, Op, Stability, Sum, Type, Value};
use crate::lower::level::index_type;
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::{Bound, Collection, Writes};
use crate::target::tuning::MAX_LINKS;
use crate::tensor::{Cursor, DType, DenseWorkspace, Part};
use crate::world::Prim;

/// The addresses through which one chunk writes.
#[derive(Clone, Copy)]
pub(super) struct Writer {
    part: Value,
    dense: Option<DenseArrays>,
}

/// Where an element of the result is collected, and what is there if that is known.
pub(in crate::lower) struct Slot {
    pub address: Address,
    pub value: Option<Value>,
}

/// The addresses of a [`DenseWorkspace`] and of its arrays.
#[derive(Clone, Copy)]
struct DenseArrays {
    workspace: Value,
    values: Value,
    marks: Value,
    list: Value,
}

impl<'a> NestLowering<'a> {
    pub(super) fn writer(&mut self) -> Option<Writer> {
        let (writes, tensor) = (self.nest.sparse_writes()?, self.nest.tensor());
        let chunk = self.b.emit(Op::Chunk, Type::WORD, &[]);
        let offset = self.b.scale(chunk, size_of::<Part>() as i64);
        let dense = (writes.collection == Collection::Dense).then(|| {
            let workspace =
                self.workspace(Purpose::Result, tensor, writes.delivery.order[writes.ordered]);
            let [values, marks, list] = [
                offset_of!(DenseWorkspace, values),
                offset_of!(DenseWorkspace, marks),
                offset_of!(DenseWorkspace, list),
            ]
            .map(|field| self.b.field(workspace, field));
            DenseArrays { workspace, values, marks, list }
        });
        if writes.collection != Collection::Hashed {
            let zero = self.b.word(0);
            self.b.variables.push(zero);
        }
        if writes.collection == Collection::Inserted {
            let none = self.b.word(-1);
            self.b.variables.push(none);
        }
        Some(Writer { part: self.b.add(self.tensors[&tensor].data, offset), dense })
    }

    fn writing(&self) -> Option<(&'a Writes, Writer)> {
        self.nest.sparse_writes().zip(self.sparse.writer)
    }

    fn target_coordinates(&mut self, front: &Front, axes: &[usize]) -> Vec<Value> {
        let (nest, mut evaluator) = (self.nest, self.at(front));
        let coordinate = |&axis: &usize| {
            let sum = evaluator.target_subscript(&nest.writes[0], axis, &nest.place);
            evaluator.b.total(sum)
        };
        axes.iter().map(coordinate).collect()
    }

    /// Where entries are inserted, makes room for all that a fibre may have, if `front` is at its start.
    pub(super) fn begin_fibre(&mut self, front: &Front) -> Front {
        let begins = |(writes, _): &(&Writes, _)| {
            writes.collection == Collection::Inserted && writes.ordered == front.depth
        };
        let Some((_, writer)) = self.writing().filter(begins) else { return front.clone() };
        let most = self.b.word(MAX_LINKS as i64);
        self.b.variables[1] = self.b.word(-1);
        Front { room: Some(self.arrays(writer.part, most)), ..front.clone() }
    }

    /// Whether the loop at `front` has so few steps, each of which inserts an entry, that it is written out.
    pub fn inserts_few(&self, front: &Front) -> bool {
        self.writing().is_some_and(|(writes, _)| {
            writes.collection == Collection::Inserted && writes.ordered <= front.depth
        })
    }

    /// The place of the element at a coordinate of the open fibre, and its value so far.
    fn inserted(&mut self, front: &Front, writes: &Writes, part: Value, coordinate: Value) -> Slot {
        let ([coordinates, values], tensor) =
            (front.room.expect("the fibre has room"), self.nest.tensor());
        let (fill, place) =
            (self.tensors[&tensor].fill.expect("the result is sparse"), &self.nest.place);
        let (count, is_next) = (self.b.variables[0], self.b.lt(self.b.variables[1], coordinate));
        let is_early = self.b.not(is_next);
        let found = self.b.branch(is_early, Likelihood::Rare, |b, is_early| {
            if !is_early {
                let narrow = b.cast(coordinate, index_type(writes.delivery.width));
                b.store(narrow, Address::of(coordinates, count));
                (b.variables[0], b.variables[1]) = (b.offset(count, 1), coordinate);
                return vec![count, fill];
            }
            let (found, one) =
                (b.host(Service::Insert, &[part, count, coordinate], place), b.word(1));
            let (position, is_new) = (b.floor_div(found, 2), b.prim(Prim::And, &[found, one]));
            b.variables[0] = b.add(count, is_new);
            vec![
                position,
                b.load(b.ty(fill).dtype, Address::of(values, position), Stability::Changing),
            ]
        });
        Slot { address: Address::of(values, found[0]), value: Some(found[1]) }
    }

    /// The place of the result's element, unless that is written in order.
    pub fn workspace_slot(&mut self, front: &Front) -> Option<Slot> {
        let (writes, writer) =
            self.writing().filter(|(writes, _)| writes.collection != Collection::InOrder)?;
        let at = self.target_coordinates(front, &writes.delivery.order[writes.ordered..]);
        if writes.collection == Collection::Inserted {
            return Some(self.inserted(front, writes, writer.part, at[0]));
        }
        let b = &mut *self.b;
        let Some(DenseArrays { values, marks, list, .. }) = writer.dense else {
            let words = [&[writer.part, b.word(at.len() as i64)], &at[..]].concat();
            let address = Address::field(b.host(Service::Accumulator, &words, &self.nest.place), 0);
            return Some(Slot { address, value: None });
        };
        let (count, always) = (b.variables[0], b.truth(true));
        let counts = b.cast(front.counts.unwrap_or(always), DType::U8);
        let (mark, narrow) = (
            b.load(DType::U8, Address::of(marks, at[0]), Stability::Changing),
            b.cast(at[0], DType::U32),
        );
        b.store(narrow, Address::of(list, count));
        // A mark is 0 or 1.
        let marked = if front.counts.is_some() { b.or(mark, counts) } else { counts };
        b.store(marked, Address::of(marks, at[0]));
        let is_new = b.xor(mark, marked);
        let added = b.cast(is_new, DType::I64);
        b.variables[0] = b.advance(count, added);
        Some(Slot { address: Address::of(values, at[0]), value: None })
    }

    /// Has the host make room for `entries` entries, unless `needed` is within the cursor's field `room`.
    fn make_room(&mut self, part: Value, [entries, needed]: [Value; 2], room: usize) {
        let room = self.b.field(part, room);
        let is_full = self.b.lt(room, needed);
        self.b.when(is_full, Likelihood::Rare, |b| {
            _ = b.host(Service::Grow, &[part, entries], &self.nest.place)
        });
    }

    /// The addresses of the coordinates and of the values, with room for `more` entries.
    fn arrays(&mut self, part: Value, more: Value) -> [Value; 2] {
        let entries = self.b.add(self.b.variables[0], more);
        self.make_room(part, [entries; 2], offset_of!(Cursor, room));
        [offset_of!(Cursor, coordinates), offset_of!(Cursor, values)]
            .map(|field| self.b.field(part, field))
    }

    /// If the loop at `front` writes a fibre, makes room for one entry for each in `ranges`, so that
    /// it need not ask each time.
    pub(super) fn with_room(&mut self, front: &Front, ranges: &[[Value; 2]]) -> Front {
        let writes_fibre = |(writes, _): &(&Writes, _)| {
            writes.collection == Collection::InOrder && writes.ordered == front.depth + 1
        };
        let Some((_, writer)) = self.writing().filter(writes_fibre) else { return front.clone() };
        let terms = ranges.iter().map(|&[first, end]| self.b.sub(end, first)).collect();
        let more = self.b.total(Sum { terms, constant: 0 });
        Front { room: Some(self.arrays(writer.part, more)), ..front.clone() }
    }

    /// Writes the next entry, or the two ends of a run. It counts unless it equals the fill.
    pub fn append(&mut self, front: &Front, value: Value) {
        let ((writes, writer), count) =
            (self.writing().expect("the result is sparse"), self.b.variables[0]);
        let (order, tensor) = (&writes.delivery.order, self.nest.tensor());
        let mut coordinates = self.target_coordinates(front, &order[order.len() - 1..]);
        if let Some(length) = front.run {
            let past = self.b.add(coordinates[0], length);
            coordinates.push(self.b.offset(past, -1));
        }
        let taken = self.b.word(coordinates.len() as i64);
        let arrays = front.room.unwrap_or_else(|| self.arrays(writer.part, taken));
        let b = &mut *self.b;
        for (at, coordinate) in (0..).zip(coordinates) {
            let coordinate = b.cast(coordinate, index_type(writes.delivery.width));
            b.store(coordinate, Address::of(arrays[0], Sum::from(count).shifted(at)));
            b.store(value, Address::of(arrays[1], Sum::from(count).shifted(at)));
        }
        let is_dropped = if self.cx.program.tensors[tensor].keeps_zeros {
            b.truth(false)
        } else {
            self.is_fill(value)
        };
        let b = &mut *self.b;
        // Floats seldom cancel, and a branch spares the next store from waiting for this value.
        b.variables[0] = if b.ty(value).dtype.is_inexact() {
            b.branch(is_dropped, Likelihood::Rare, |b, is_dropped| {
                vec![if is_dropped { count } else { b.advance(count, taken) }]
            })[0]
        } else {
            let next = b.advance(count, taken);
            b.select(is_dropped, count, next)
        };
    }

    fn is_fill(&mut self, value: Value) -> Value {
        let (fill, b) =
            (self.tensors[&self.nest.tensor()].fill.expect("the result is sparse"), &mut *self.b);
        let is_equal = b.eq(value, fill);
        if !b.ty(value).dtype.is_inexact()
            || b.function.constant(fill).is_some_and(|fill| !fill.is_nan())
        {
            return is_equal;
        }
        let are_nan = [value, fill].map(|number| b.ne(number, number));
        let are_nan = b.all(&are_nan);
        b.or(is_equal, are_nan)
    }

    /// Ends a fibre of the result or empties its workspace, if `front` is at the depth for that.
    pub(super) fn end_fibre(&mut self, front: &Front) {
        let Some((writes, writer)) = self.writing() else { return };
        let order = &writes.delivery.order;
        if front.depth != writes.ordered.min(order.len() - 1) {
            return;
        }
        let prefix = self.target_coordinates(front, &order[..front.depth]);
        if matches!(writes.collection, Collection::InOrder | Collection::Inserted) {
            self.list_fibre(writer.part, &prefix)
        } else {
            self.drain(writer, &prefix)
        }
    }

    fn drain(&mut self, writer: Writer, prefix: &[Value]) {
        let b = &mut *self.b;
        let zero = b.word(0);
        let (workspace, count) = writer.dense.map_or((zero, zero), |dense| {
            (dense.workspace, std::mem::replace(&mut b.variables[0], zero))
        });
        let words =
            [&[writer.part, workspace, count, b.word(prefix.len() as i64)], prefix].concat();
        let may_have_entries =
            if writer.dense.is_some() { b.lt(zero, count) } else { b.truth(true) };
        b.when(may_have_entries, Likelihood::Usual, |b| {
            _ = b.host(Service::Drain, &words, &self.nest.place)
        });
    }

    /// Notes the outer coordinates and the end of a fibre, or its length, if it has any entries.
    fn list_fibre(&mut self, part: Value, prefix: &[Value]) {
        let (count, before) = (self.b.variables[0], self.b.field(part, offset_of!(Cursor, count)));
        let delivery = &self.writing().expect("the result is sparse").0.delivery;
        let counts_rows = delivery.counts_rows;
        // A row that is known to exist needs no test.
        let has_entries =
            match counts_rows && self.nest.writes[0].bounds[delivery.order[0]] == Bound::Proven {
                true => self.b.truth(true),
                false => self.b.lt(before, count),
            };
        self.when(has_entries, Likelihood::Usual, |this| {
            this.b.store(count, Address::field(part, offset_of!(Cursor, count)));
            if counts_rows {
                let (lengths, length) =
                    (this.b.field(part, offset_of!(Cursor, lengths)), this.b.sub(count, before));
                let length = this.b.cast(length, DType::U32);
                return this.b.store(length, Address::of(lengths, Sum::from(prefix[0]).shifted(1)));
            }
            let first = this.b.field(part, offset_of!(Cursor, fibre_words));
            let used = this.b.offset(first, prefix.len() as i64 + 1);
            this.make_room(part, [count, used], offset_of!(Cursor, fibre_room));
            let fibres = this.b.field(part, offset_of!(Cursor, fibres));
            for (at, &word) in (0..).zip(prefix.iter().chain([&count])) {
                this.b.store(word, Address::of(fibres, Sum::from(first).shifted(at)));
            }
            this.b.store(used, Address::field(part, offset_of!(Cursor, fibre_words)));
        });
    }
}
