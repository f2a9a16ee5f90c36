//! Expands a vector loop: its aligned head, its unrolled middle, and its tail.

use std::rc::Rc;

use super::counted::Pace;
use super::lanes::Survey;
use super::operations::Forms;
use super::shapes::{Activity, Reach, Shapes};
use super::variation::MAX_COPIES;
use super::{Expander, Lanes};
use crate::loops::{Access, Build, Carry, Kind, Likelihood, Op, Step, Test, Type, Value, Vector};
use crate::target::tuning::{ALIGNED_VECTORS, LIGHT_TAIL_COST, MASKED_COPIES, STREAMED_VECTORS};
use crate::tensor::DType;

/// How a loop takes the iterations that fill no vector.
#[derive(Clone, Copy, PartialEq)]
enum Tail {
    Masked,
    Scalar,
}

impl<'a> Expander<'a> {
    pub(super) fn vector_loop(
        &mut self,
        serial: &Pace<'_, 'a>,
        vector: &Vector,
        range: [Value; 2],
        totals: Vec<Value>,
    ) -> Vec<Value> {
        let (step, cost) = (serial.step, serial.each.body_cost);
        let shapes = Rc::new(Shapes::of(self.old, &self.variation, self.target, step));
        let (survey, length) = (Survey::of(self.old, &shapes, step), self.b.known_length(range));
        let count = survey.lanes(self.target, length, cost);
        let reduces = matches!(vector.carry, Carry::Reduction(_));
        let copies = match vector.carry {
            Carry::Scan => 1,
            // Scalar code gains from copies only where they break a chain of additions.
            Carry::Nothing if count == 1 && !survey.has_loops => 1,
            // Each copy has a mask beside them.
            _ if let Some(vectors) = survey.masked_vectors.filter(|_| count > 1) => {
                (self.target.accumulators() / (vectors + 1)).clamp(1, MASKED_COPIES)
            }
            _ => vector.copies.min(MAX_COPIES - 1),
        };
        // Each further accumulator must be combined with the others, so it should have a few steps of its own.
        let most =
            length.filter(|_| reduces).map_or(copies, |length| (length / count).div_ceil(4).max(1));
        let lanes = (count > 1).then(|| Lanes { count, shapes, digit: self.digit(step) });
        let may_overlap = vector.is_repeatable
            && totals.is_empty()
            && count > 1
            && length.is_none()
            && survey.is_whole();
        let pace = Pace { copies: copies.min(most), lanes, may_overlap, ..*serial };
        let is_light = !reduces && !survey.has_loops && cost * count as u32 <= LIGHT_TAIL_COST;
        let takes_mask = count > 1 && self.target.has_masked_memory && !survey.resists_masks;
        let is_scan = matches!(vector.carry, Carry::Scan);
        let tail = if takes_mask && !is_light && !is_scan { Tail::Masked } else { Tail::Scalar };
        let may_be_long = length.is_none_or(|length| length > ALIGNED_VECTORS * count);
        match self
            .aligning_store(&pace)
            .filter(|_| may_be_long && !survey.has_loops && totals.is_empty())
        {
            Some(store) => self.aligned(&pace, tail, range, store),
            // A row that fills no vector should not pay for joining the lanes.
            None if reduces && count > 1 && tail == Tail::Scalar && length.is_none() => {
                self.reduce_if_long(&pace, range, totals)
            }
            None => self.vectors(&pace, tail, range, totals),
        }
    }

    fn reduce_if_long(
        &mut self,
        pace: &Pace<'_, 'a>,
        [start, end]: [Value; 2],
        totals: Vec<Value>,
    ) -> Vec<Value> {
        let limit = self.b.offset(end, 1 - 2 * pace.width() as i64);
        let is_long = self.b.lt(start, limit);
        let rest = self.branch(is_long, Likelihood::Usual, |this, is_long| {
            if !is_long {
                return [&[start], &totals[..]].concat();
            }
            let (at, totals) = this.whole_vectors(pace, Tail::Scalar, [start, end], &totals);
            [vec![at], totals].concat()
        });
        self.serial(pace, [rest[0], end], &rest[1..])
    }

    fn vectors(
        &mut self,
        pace: &Pace<'_, 'a>,
        tail: Tail,
        [at, end]: [Value; 2],
        totals: Vec<Value>,
    ) -> Vec<Value> {
        let carry = pace.vector().map(|vector| &vector.carry);
        let fits = |&length: &usize| {
            matches!(carry, Some(Carry::Nothing))
                && length >= pace.width()
                && pace.width() * pace.copies > 1
                && (pace.copies > 1 || length.is_multiple_of(pace.width()))
        };
        if let Some(length) = self.b.known_length([at, end]).filter(fits) {
            self.fitted(pace, at, length);
            return Vec::new();
        }
        let (at, mut totals) = self.whole_vectors(pace, tail, [at, end], &totals);
        if tail == Tail::Scalar && pace.width() > 1 {
            let streams = self.streams.take();
            totals = self.serial(pace, [at, end], &totals);
            self.streams = streams;
        }
        totals
    }

    /// All but a scalar tail. Returns where that starts, and the totals.
    fn whole_vectors(
        &mut self,
        pace: &Pace<'_, 'a>,
        tail: Tail,
        [start, end]: [Value; 2],
        totals: &[Value],
    ) -> (Value, Vec<Value>) {
        let mut at = start;
        let carry = pace.vector().map(|vector| &vector.carry);
        let identities =
            if let Some(Carry::Reduction(identities)) = carry { Some(identities) } else { None };
        let mut carried =
            identities.map_or(totals.into(), |identities| self.identities(pace, identities));
        if pace.copies > 1 {
            (at, carried) = self.cover(pace, [at, end], &carried);
            if identities.is_some() {
                carried = self.join_copies(pace, &carried);
            }
        }
        let (single, streams) = (pace.with_copies(1), self.streams.take());
        (at, carried) = match pace.may_overlap {
            true => (self.overlapping(&single, [start, end], at), carried),
            false => self.cover(&single, [at, end], &carried),
        };
        if tail == Tail::Masked {
            carried = self.masked_tail(&single, [at, end], carried);
        }
        self.streams = streams;
        (at, if identities.is_some() { self.join_lanes(pace, totals, &carried) } else { carried })
    }

    /// A loop of known length that carries nothing needs no tail: its last vector overlaps the one before.
    /// Those two go through the body together, so that neither reads what the other has written.
    fn fitted(&mut self, pace: &Pace<'_, 'a>, start: Value, length: usize) {
        let vectors = length.div_ceil(pace.width());
        let overlap = vectors * pace.width() - length;
        let last = match vectors % pace.copies {
            rest if overlap == 0 => rest,
            0 => pace.copies,
            1 => pace.copies + 1,
            rest => rest,
        };
        let at = self.b.offset(start, ((vectors - last) * pace.width()) as i64);
        self.cover(pace, [start, at], &[]);
        let mut offsets = pace.with_copies(last).offsets();
        if let Some(offset) = offsets.last_mut() {
            *offset -= overlap as i64;
            self.iteration(pace, at, &offsets, None, &[]);
        }
    }

    /// Covers a range from `at` on, with a last vector that overlaps the one before. Only a range
    /// that fills no vector is then left to the tail. Returns where that starts.
    fn overlapping(&mut self, pace: &Pace<'_, 'a>, [start, end]: [Value; 2], at: Value) -> Value {
        let (last, step) =
            (self.b.offset(end, -(pace.width() as i64)), self.b.word(pace.width() as i64));
        let is_filled = self.b.le(start, last);
        let limit = self.b.select(is_filled, end, start);
        let vector = |this: &mut Self, at, _: &[Value]| {
            let at = this.b.min(at, last);
            this.iteration(pace, at, &[0], None, &[])
        };
        self.count([at, limit], step, &[], vector).0
    }

    /// The last, partial vector.
    fn masked_tail(
        &mut self,
        pace: &Pace<'_, 'a>,
        [at, end]: [Value; 2],
        carried: Vec<Value>,
    ) -> Vec<Value> {
        let remains = self.b.lt(at, end);
        self.branch(remains, Likelihood::Usual, |this, remains| {
            if !remains {
                return carried.clone();
            }
            let dtype =
                if pace.width() == this.target.least_lanes() { DType::I64 } else { DType::I32 };
            let numbers = this.b.emit(Op::Iota(1), Type { dtype, lanes: pace.width() }, &[]);
            let active = this.b.sub(end, at);
            let active = this.b.cast(active, dtype);
            let mask = this.b.lt(numbers, active);
            let next = this.iteration(pace, at, &[0], Some(mask), &carried);
            next.into_iter()
                .zip(&carried)
                .map(|(next, &old)| this.b.select(mask, next, old))
                .collect()
        })
    }

    /// The one store of a loop, if it fills whole vectors whose address is known before the loop.
    fn aligning_store<'s>(&self, pace: &Pace<'s, 'a>) -> Option<(Access, &'s Step)> {
        let (shapes, body) = (&pace.lanes.as_ref()?.shapes, &pace.step.blocks[0]);
        let mut stores = body.steps().filter_map(|step| match step.kind {
            Kind::Store(access, _) => Some((access, step)),
            _ => None,
        });
        let (access, store) = stores.next().filter(|_| stores.next().is_none())?;
        let depth = |value: Value| self.old.depth(value);
        let is_known = |&arg: &Value| arg == body.params[0] || depth(arg) < depth(body.params[0]);
        let dtype = self.old.ty(store.args[0]).dtype;
        (self.target.has_masked_memory
            && !dtype.is_complex()
            && pace.width() * dtype.size() == self.target.vector_bytes
            && shapes.store_reach(access, &store.args, Activity::All) == Reach::Adjacent
            && store.args[1..].iter().all(is_known))
        .then_some((access, store))
    }

    /// Splits a long range where the stores become aligned, so that none straddles a cache line.
    /// Both parts run the same code. A reduction is never aligned: its grouping must not depend on addresses.
    fn aligned(
        &mut self,
        pace: &Pace<'_, 'a>,
        tail: Tail,
        [start, end]: [Value; 2],
        (access, store): (Access, &Step),
    ) -> Vec<Value> {
        let (size, width) = (self.old.ty(store.args[0]).dtype.size(), pace.width() as i64);
        let (point, length) = (self.points[0], self.b.sub(end, start));
        let has_vectors = |this: &mut Self, vectors: i64| {
            let least = this.b.word(vectors * width);
            this.b.le(least, length)
        };
        let is_long = has_vectors(self, ALIGNED_VECTORS as i64);
        let middle = self.branch(is_long, Likelihood::Usual, |this, is_long| {
            if !is_long {
                return vec![end];
            }
            this.set(pace.step.blocks[0].params[0], point, start.into());
            let forms: Forms = store.args[1..].iter().map(|&arg| this.form(arg, point)).collect();
            let (address, b) = (this.address(access, &forms, size), &mut this.b);
            let base = b.offset(address.array, address.bytes.into());
            let (before, within) = (b.floor_div(base, size as i64), b.total(address.element));
            let (elements, mask) = (b.add(before, within), b.word(2 * width - 1));
            let (excess, whole) = (b.and(elements, mask), b.offset(start, 2 * width));
            vec![b.sub(whole, excess)]
        });
        // The first part is too short for a step of the unrolled loop, unless it is aligned as well.
        let streams =
            pace.vector().and_then(|vector| vector.streams).filter(|_| self.points.len() == 1);
        self.streams = streams.filter(|_| pace.copies > 1).map(|is_large| {
            let (is_large, is_long) =
                (self.operand(is_large, point), has_vectors(self, STREAMED_VECTORS));
            self.b.and(is_large, is_long)
        });
        self.repeat_while(
            &[start, middle[0]],
            |part| [Test::Below(part[0], end)],
            |this, part| {
                this.vectors(pace, tail, [part[0], part[1]], Vec::new());
                vec![part[1], end]
            },
        );
        self.streams = None;
        Vec::new()
    }
}
