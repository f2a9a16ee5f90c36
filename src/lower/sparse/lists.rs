//! Reduces one list in any order: in vector lanes or in several scalars, and on several threads if it is very long.

use super::need::Cursor;
use crate::loops::host::{Launch, Sharing};
use crate::loops::{Build, Carry, For, Kind, Likelihood, Mark, Op, Sum, Type, Value, Vector};
use crate::lower::chunks::ChunkTotals;
use crate::lower::nest::{Front, NestLowering};
use crate::target::tuning::{LIST_COPIES, SHARED_FIBRE};

impl NestLowering<'_> {
    /// What some entries of the innermost list come to. They start afresh, and so need not wait for the fibre before.
    pub(super) fn reduce_list(
        &mut self,
        front: &Front,
        cursor: &Cursor,
        entries: [Value; 2],
    ) -> Value {
        let (length, most) = (self.b.sub(entries[1], entries[0]), self.b.word(SHARED_FIBRE));
        let is_huge =
            if self.nest.shares_fibres() { self.b.le(most, length) } else { self.b.truth(false) };
        self.branch(is_huge, Likelihood::Rare, |this, is_huge| {
            vec![if is_huge {
                this.in_chunks(front, cursor, entries)
            } else {
                this.on_one_thread(front, cursor, entries)
            }]
        })[0]
    }

    fn in_chunks(&mut self, front: &Front, cursor: &Cursor, [first, end]: [Value; 2]) -> Value {
        let identities = self.identities();
        let dtypes = vec![self.b.ty(identities[0]).dtype];
        ChunkTotals::with(self, dtypes, |this, totals| {
            let block = this.block(&[Type::WORD; 2], |this, part| {
                let (total, chunk) = (
                    this.in_scalars(front, cursor, [part[0], part[1]]),
                    this.b.emit(Op::Chunk, Type::WORD, &[]),
                );
                totals.store(this.b, chunk, &[total]);
                Vec::new()
            });
            let ([zero, one], always) =
                ([0, 1].map(|value| this.b.word(value)), this.b.truth(true));
            let launch =
                Launch { name: "fibre".into(), sharing: Sharing::Apart, shares_fibres: false };
            let chunks = this.b.step(
                Kind::Launch(launch),
                &[first, end, always, one, zero],
                vec![block],
                &[Type::WORD],
            )[0];
            let join = |this: &mut Self, chunk, before: &[Value]| {
                let partial = totals.load(this.b, chunk);
                this.combine(before, &partial)
            };
            this.count([zero, chunks], one, &identities, join).1
        })[0]
    }

    fn on_one_thread(&mut self, front: &Front, cursor: &Cursor, entries: [Value; 2]) -> Value {
        let Some(len) = cursor
            .level
            .code
            .list_len()
            .filter(|_| self.may_copy(front) && self.fits_lanes(front, cursor))
        else {
            return self.in_scalars(front, cursor, entries);
        };
        let last = self.b.offset(len, -(self.cx.target.least_lanes() as i64));
        let is_near_end = self.b.lt(last, entries[1]);
        self.branch(is_near_end, Likelihood::Rare, |this, is_near_end| {
            let identities = this.identities();
            match is_near_end {
                true => this.entries_of(front, cursor, None, entries, &identities),
                false => vec![this.in_lanes(front, cursor, entries)],
            }
        })[0]
    }

    /// Whether the body has no control flow of its own, and can be evaluated for the entries of other fibres too.
    fn fits_lanes(&self, front: &Front, cursor: &Cursor) -> bool {
        let (traversal, program, reduction) = (self.traversal(), self.cx.program, self.reduction());
        let is_looked_up = |id| traversal.scattered == Some(id) && front.is_looking_up();
        let own = &traversal.iterators[cursor.id];
        traversal.speculates
            && cursor.is_whole
            && self.cx.target.moves_lanes
            && !reduction.is_blocked
            && program.dtype(reduction.combine[0]).is_float()
            && own.level + 1 == program.tensors[own.tensor].ty.rank()
            && traversal.iterators.iter().all(|(id, other)| {
                other.depth <= front.depth || id == cursor.id || is_looked_up(id)
            })
    }

    /// The last vector reaches into the fibres that follow, and is masked. So a short fibre takes no branch that depends on its length.
    fn in_lanes(&mut self, front: &Front, cursor: &Cursor, [first, end]: [Value; 2]) -> Value {
        let (identities, lanes) = (self.identities(), self.cx.target.least_lanes() as i64);
        let ([zero, step], limit) =
            ([0, lanes].map(|value| self.b.word(value)), self.b.offset(end, -lanes));
        let carry =
            Carry::Reduction(self.reduction().identity.clone().expect("it may be reordered"));
        let vector =
            Vector { copies: 1, carry, is_repeatable: false, streams: None, prefetches: None };
        let each =
            For { mark: Mark::Vector(vector), body_cost: self.nest.cost, written_out_cost: None };
        let combine = Some(self.combining_block(&identities));
        self.marked(each, [zero, step], &identities, combine, |this, lane, totals| {
            let take = |this: &mut Self, entry: Value, totals: &[Value]| {
                this.look_ahead(front, cursor, entry, lanes);
                let entry = Sum { terms: [entry, lane][..].into(), constant: 0 };
                let at = cursor.index_of(this.b, entry.clone());
                let inner = this.step_into(front, at, &[(cursor, Some(entry))]);
                this.inside(&inner, totals)
            };
            let (last, totals) = this.count([first, limit], step, totals, take);
            let (left, next) = (this.b.sub(end, last), take(this, last, &totals));
            let is_inside = this.b.lt(lane, left);
            vec![this.b.select(is_inside, next[0], totals[0])]
        })[0]
    }

    /// Takes whole groups of entries first, each into its own accumulator.
    fn in_scalars(&mut self, front: &Front, cursor: &Cursor, [first, end]: [Value; 2]) -> Value {
        if !self.may_copy(front) {
            let identities = self.identities();
            return self.entries_of(front, cursor, None, [first, end], &identities)[0];
        }
        let [step, mut margin, endless] =
            [LIST_COPIES as i64, 1 - LIST_COPIES as i64, i64::MIN / 2]
                .map(|word| self.b.word(word));
        // While the loads wait for memory, a second loop only adds a branch that is hard to predict.
        if let Some(is_far) = self.is_far(cursor.id) {
            margin = self.b.select(is_far, endless, margin);
        }
        let (limit, identities) = (self.b.add(end, margin), self.identities().repeat(LIST_COPIES));
        let [last, mut partials] =
            self.sweep(front, &[first], &[(0, limit)], &identities, |this, entry, partials| {
                let take = |(copy, &partial): (i64, &Value)| {
                    let entry = Sum::from(entry[0]).shifted(copy);
                    let at = cursor.index_of(this.b, entry.clone());
                    let inner = this.step_into(front, at, &[(cursor, Some(entry))]);
                    this.inside(&inner, &[partial])[0]
                };
                let partials = (0..).zip(partials).map(take).collect();
                [vec![this.b.advance(entry[0], step)], partials]
            });
        while partials.len() > 1 {
            partials =
                partials.chunks(2).flat_map(|pair| self.combine(&pair[..1], &pair[1..])).collect();
        }
        self.entries_of(front, cursor, None, [last[0], end], &partials)[0]
    }
}
