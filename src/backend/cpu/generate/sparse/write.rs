//! Writes a sparse result: straight into its arrays when the entries come in order, and otherwise
//! through a workspace.
//!
//! The first counter is the number of entries written, or of those listed in a dense workspace.

use std::mem::offset_of;

use super::spread::RESULT;
use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::expr::Evaluation;
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::abi::Host;
use crate::backend::cpu::machine::{Address, Motion, Type, Value};
use crate::loops::Nest;
use crate::tensor::{Cursor, DType, Delivery, IndexWidth, Part, Scalar, Spread};
use crate::world::Prim;

/// The addresses through which one share writes.
#[derive(Clone, Copy)]
pub(in crate::backend::cpu::generate) struct Writer {
    part: Value,
    /// A dense workspace, and its values, marks and list.
    spread: Option<(Value, [Value; 3])>,
}

impl Generator<'_> {
    pub(in crate::backend::cpu::generate) fn writer(&mut self, nest: &Nest) -> Option<Writer> {
        let writes = nest.writes()?;
        let share = self.share();
        let offset = self.b.scale(share, size_of::<Part>() as i64);
        let part = self.b.add(self.tensors[&nest.tensor].data, offset);
        let spread = writes.is_spread.then(|| {
            let workspace =
                self.workspace(nest, RESULT, nest.tensor, writes.delivery.order[writes.ordered]);
            let fields =
                [offset_of!(Spread, values), offset_of!(Spread, marks), offset_of!(Spread, list)];
            (workspace, fields.map(|field| self.b.load_word(workspace, field, Motion::Volatile)))
        });
        if writes.is_spread || !writes.has_workspace() {
            self.counters.push(self.b.word(0));
        }
        Some(Writer { part, spread })
    }

    fn target_coordinates(
        &mut self,
        nest: &Nest,
        state: &mut Evaluation<'_>,
        axes: &[usize],
    ) -> Vec<Value> {
        self.uncounted(|this| {
            axes.iter()
                .map(|&axis| this.target_subscript(nest, state, axis).value(&mut this.b))
                .collect()
        })
    }

    /// The front, with the place of its element if that is in a workspace.
    pub(in crate::backend::cpu::generate) fn with_slot(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
    ) -> Front {
        let mut front = front.clone();
        let Some((writes, writer)) =
            walk.nest.writes().filter(|writes| writes.has_workspace()).zip(walk.writer)
        else {
            return front;
        };
        let at = self.target_coordinates(
            walk.nest,
            &mut walk.state(&front),
            &writes.delivery.order[writes.ordered..],
        );
        let element = |base, index| Address { base, index, offset: 0 };
        front.points[0].slot = Some(match writer.spread {
            Some((_, [values, marks, list])) => {
                let (count, one) = (self.counters[0], self.b.constant(Scalar::U32(1)));
                let mark = self.b.load(
                    Type::scalar(DType::U8),
                    element(marks, at[0]),
                    None,
                    Motion::Volatile,
                );
                let narrow = self.b.convert(at[0], DType::U32);
                self.b.store(DType::U32, narrow, element(list, count), None);
                self.b.store(DType::U8, one, element(marks, at[0]), None);
                let is_new = self.b.xor(mark, one);
                let added = self.b.convert(is_new, DType::I64);
                self.counters[0] = self.advance(count, added);
                element(values, at[0])
            }
            None => {
                let words = [&[writer.part, self.b.word(at.len() as i64)], &at[..]].concat();
                let address = self.host(Host::Accumulator, &words, DType::I64, &walk.nest.place);
                self.b.at(address, 0)
            }
        });
        front
    }

    /// Has the host make room for `entries` entries, unless `needed` is within the cursor's field `room`.
    fn make_room(
        &mut self,
        walk: &Walk<'_>,
        part: Value,
        [entries, needed]: [Value; 2],
        room: usize,
    ) {
        let room = self.b.load_word(part, room, Motion::Volatile);
        let is_full = self.b.lt(room, needed);
        self.when(is_full, true, |this| {
            _ = this.host(Host::Grow, &[part, entries], DType::I64, &walk.nest.place)
        });
    }

    /// The addresses of the coordinates and of the values, with room for `more` entries.
    fn arrays(&mut self, walk: &Walk<'_>, more: Value) -> [Value; 2] {
        let (part, entries) =
            (walk.writer.expect("the result is sparse").part, self.b.add(self.counters[0], more));
        self.make_room(walk, part, [entries; 2], offset_of!(Cursor, room));
        [offset_of!(Cursor, coordinates), offset_of!(Cursor, values)]
            .map(|field| self.b.load_word(part, field, Motion::Volatile))
    }

    /// If the loop at `front` writes a fibre, makes room for one entry for each in `ranges`, so that
    /// it need not ask each time.
    pub(super) fn with_room(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        ranges: &[[Value; 2]],
    ) -> Front {
        let mut front = front.clone();
        if walk
            .nest
            .writes()
            .is_some_and(|writes| !writes.has_workspace() && writes.ordered == front.depth + 1)
        {
            let more = ranges.iter().fold(self.b.word(0), |sum, &[first, end]| {
                let count = self.b.sub(end, first);
                self.b.add(sum, count)
            });
            front.room = Some(self.arrays(walk, more));
        }
        front
    }

    /// Writes the next entry, or the two ends of a run. It counts unless it equals the fill.
    pub(in crate::backend::cpu::generate) fn append(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        value: Value,
    ) {
        let writes = walk.nest.writes().expect("the result is sparse");
        let (Delivery { blueprint, order, width, .. }, count) =
            (&writes.delivery, self.counters[0]);
        let mut coordinates =
            self.target_coordinates(walk.nest, &mut walk.state(front), &order[order.len() - 1..]);
        if let Some(length) = front.stretch {
            let past = self.b.add(coordinates[0], length);
            coordinates.push(self.b.offset(past, -1));
        }
        let (width, dtype) =
            (if *width == IndexWidth::Bits32 { DType::U32 } else { DType::I64 }, blueprint.dtype);
        let taken = self.b.word(coordinates.len() as i64);
        let arrays = front.room.unwrap_or_else(|| self.arrays(walk, taken));
        for (at, coordinate) in coordinates.into_iter().enumerate() {
            let coordinate = self.b.convert(coordinate, width);
            for (base, dtype, value) in [(arrays[0], width, coordinate), (arrays[1], dtype, value)]
            {
                self.b.store(
                    dtype,
                    value,
                    Address { base, index: count, offset: (at * dtype.size()) as i32 },
                    None,
                );
            }
        }
        if self.program.tensors[walk.nest.tensor].keeps_zeros {
            self.counters[0] = self.advance(count, taken);
            return;
        }
        let fill = self.tensors[&walk.nest.tensor].fill.expect("the result is sparse");
        let mut is_fill = self.compare(Prim::Eq, value, fill);
        if dtype.is_float()
            && self.b.function.constant(fill).is_none_or(|fill| fill.to_f64().is_nan())
        {
            let is_nan = [value, fill].map(|own| self.b.ne(own, own));
            let both = self.b.and(is_nan[0], is_nan[1]);
            is_fill = self.b.or(is_fill, both);
        }
        // Floats seldom cancel, and a branch spares the next store from waiting for this value.
        self.counters[0] = match dtype.is_float() {
            true => self.branch(is_fill, true, |this, is_fill| {
                vec![if is_fill { count } else { this.advance(count, taken) }]
            })[0],
            false => {
                let next = self.advance(count, taken);
                self.b.select(is_fill, count, next)
            }
        };
    }

    /// Ends a fibre of the result or empties its workspace, if `front` is at the depth for that.
    pub(super) fn end_fibre(&mut self, walk: &Walk<'_>, front: &Front) {
        let Some((writes, Writer { part, spread })) = walk.nest.writes().zip(walk.writer) else {
            return;
        };
        let order = &writes.delivery.order;
        if front.depth != writes.ordered.min(order.len() - 1) {
            return;
        }
        let (prefix, zero) = (
            self.target_coordinates(walk.nest, &mut walk.state(front), &order[..front.depth]),
            self.b.word(0),
        );
        if writes.has_workspace() {
            let (workspace, count) = spread.map_or((zero, zero), |spread| {
                (spread.0, std::mem::replace(&mut self.counters[0], zero))
            });
            let words =
                [&[part, workspace, count, self.b.word(prefix.len() as i64)], &prefix[..]].concat();
            let has_entries = if spread.is_some() {
                self.b.lt(zero, count)
            } else {
                self.b.constant(Scalar::Bool(true))
            };
            return self.when(has_entries, false, |this| {
                this.host(Host::Drain, &words, DType::I64, &walk.nest.place);
            });
        }
        let (count, before) =
            (self.counters[0], self.b.load_word(part, offset_of!(Cursor, count), Motion::Volatile));
        let has_entries = self.b.lt(before, count);
        self.when(has_entries, false, |this| {
            let index = this.b.load_word(part, offset_of!(Cursor, fibre_words), Motion::Volatile);
            let used = this.b.offset(index, order.len() as i64);
            this.make_room(walk, part, [count, used], offset_of!(Cursor, fibre_room));
            let base = this.b.load_word(part, offset_of!(Cursor, fibres), Motion::Volatile);
            for (at, &word) in prefix.iter().chain([&count]).enumerate() {
                this.b.store(
                    DType::I64,
                    word,
                    Address { base, index, offset: 8 * at as i32 },
                    None,
                );
            }

            this.b.store_at(used, part, offset_of!(Cursor, fibre_words));
            this.b.store_at(count, part, offset_of!(Cursor, count));
        });
    }
}
