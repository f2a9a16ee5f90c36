//! The special forms of the loop over sparse fibres: one fibre, and the intersection and the union
//! of two lists.

use super::need::Cursor;
use super::spread::LookUp;
use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::level::{Position, Sum};
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::Value;
use crate::tensor::Scalar;
use crate::world::Prim;

/// The entries that a reduction over one list takes at a time, each into its own accumulator.
const UNROLL: usize = 4;
/// From this ratio of lengths on, an intersection gallops through the longer list.
const SKEW: u32 = 16;

impl Generator<'_> {
    /// The entries of a cursor that may lie in the loop's range. For a level of single
    /// coordinates, they all do.
    pub(super) fn clipped(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursor: &Cursor,
    ) -> [Value; 2] {
        let [start, end] = self.ranges[&walk.nest.loops[front.depth].index];
        let (first, fibre) = (self.first_entry(cursor, start), &cursor.fibre);
        if cursor.is_whole {
            return [first, fibre.end];
        }
        let coordinate = cursor.coordinate(&mut self.b, end);
        let last = self.uncounted(|this| cursor.level.seek(this, fibre, first, coordinate));
        let past = self.b.offset(last, i64::from(!cursor.level.traits().is_unit));
        [first, if past == last { last } else { self.b.min(past, fibre.end) }]
    }

    /// The index at which an entry starts.
    fn index_of(&mut self, cursor: &Cursor, entry: Sum) -> Value {
        let coordinate = cursor.level.start(&mut self.b, entry);
        self.b.sub(coordinate, cursor.offset)
    }

    /// The iteration `at`, in which each cursor is at the entry given, or has nothing.
    fn step_into(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        at: Value,
        entries: &[(&Cursor, Option<Sum>)],
    ) -> Front {
        let mut inner = front.enter(walk.nest.loops[front.depth].index, at, 1, 1, None);
        for (cursor, entry) in entries {
            let coordinate = cursor.coordinate(&mut self.b, at);
            let position = match entry {
                Some(entry) => self.uncounted(|this| {
                    cursor.level.position(this, &cursor.fibre, entry.clone(), coordinate)
                }),
                None => Position::absent(&mut self.b),
            };
            inner.set(cursor.id, position);
        }
        inner
    }

    pub(super) fn single(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursor: &Cursor,
        accumulators: &[Value],
    ) -> Vec<Value> {
        let entries = self.clipped(walk, front, cursor);
        let reserved = cursor.is_plain_list().then(|| self.with_room(walk, front, &[entries]));
        let (front, each) = (reserved.as_ref().unwrap_or(front), walk.nest.loops[front.depth]);
        let is_chain = walk
            .nest
            .reduction
            .as_ref()
            .is_some_and(|reduction| reduction.reorders && reduction.exit.is_none());
        if !(is_chain
            && walk.may_copy(front)
            && cursor.is_plain_list()
            && accumulators.len() == 1
            && each.gap.is_none())
        {
            return self.entries_of(walk, front, cursor, None, entries, accumulators);
        }
        // A fibre that starts afresh need not wait for the one before it.
        let identities = self.identities(walk, front);
        let (rest, partial) = self.unrolled_list(walk, front, cursor, entries, identities[0]);
        let partials = self.entries_of(walk, front, cursor, None, [rest, entries[1]], &[partial]);
        if accumulators == identities {
            partials
        } else {
            self.combine_each(walk, accumulators, &partials)
        }
    }

    /// Covers as many entries as whole groups do. Returns where it stopped, and their result.
    fn unrolled_list(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursor: &Cursor,
        [first, end]: [Value; 2],
        identity: Value,
    ) -> (Value, Value) {
        let [step, mut margin, all] =
            [UNROLL as i64, 1 - UNROLL as i64, i64::MIN / 2].map(|word| self.b.word(word));
        // While the loads wait for memory, a second loop only adds a branch that is hard to predict.
        if let Some(is_far) = walk.is_far(cursor.id) {
            margin = self.b.select(is_far, all, margin);
        }
        let limit = self.b.add(end, margin);

        let [last, partials] = self.sweep(
            walk,
            &[first],
            &[(0, limit)],
            &[identity; UNROLL],
            |this, entry, partials| {
                let one = |(copy, &partial): (usize, &Value)| {
                    let entry = Sum::from(entry[0]).shifted(copy as i64);
                    let at = this.index_of(cursor, entry.clone());
                    let inner = this.step_into(walk, front, at, &[(cursor, Some(entry))]);
                    this.inside(walk, &inner, &[partial])[0]
                };
                let partials = partials.iter().enumerate().map(one).collect();
                [vec![this.advance(entry[0], step)], partials]
            },
        );
        (last[0], self.combine_all(walk, &partials))
    }

    /// A loop over some entries of one cursor, in which `other` has nothing.
    fn entries_of(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursor: &Cursor,
        other: Option<&Cursor>,
        [first, end]: [Value; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        let range = self.ranges[&walk.nest.loops[front.depth].index];
        let [_, accumulators] =
            self.sweep(walk, &[first], &[(0, end)], accumulators, |this, entry, accumulators| {
                this.look_ahead(walk, front, cursor, entry[0]);
                let (entry, start) = (entry[0], this.index_of(cursor, entry[0].into()));
                let entries: Vec<_> = [(cursor, Some(entry.into()))]
                    .into_iter()
                    .chain(other.map(|other| (other, None)))
                    .collect();
                if cursor.level.traits().is_unit {
                    let inner = this.step_into(walk, front, start, &entries);
                    let accumulators = this.inside(walk, &inner, accumulators);
                    let known = inner.position(cursor.id).and_then(|position| position.end);
                    let next = known.unwrap_or_else(|| {
                        this.uncounted(|this| cursor.level.next(this, &cursor.fibre, entry))
                    });
                    return [vec![next], accumulators];
                }
                let last = cursor.level.last(&mut this.b, entry.into());
                let last = this.b.sub(last, cursor.offset);
                let (mut stretch, one) = ([start, this.b.offset(last, 1)], this.b.word(1));
                if !cursor.is_whole {
                    stretch = [this.b.max(stretch[0], range[0]), this.b.min(stretch[1], range[1])];
                }
                let [_, accumulators] = this.sweep(
                    walk,
                    &stretch[..1],
                    &[(0, stretch[1])],
                    accumulators,
                    |this, at, accumulators| {
                        let inner = this.step_into(walk, front, at[0], &entries);
                        let accumulators = this.inside(walk, &inner, accumulators);
                        [vec![this.advance(at[0], one)], accumulators]
                    },
                );
                [vec![this.advance(entry, one)], accumulators]
            });
        accumulators
    }

    /// Whether the first range is [`SKEW`] times as long as the second.
    pub(super) fn is_skewed(&mut self, ranges: [[Value; 2]; 2]) -> Value {
        let [long, short] = ranges.map(|[first, end]| self.b.sub(end, first));
        let part = self.b.shift(Prim::Shr, long, SKEW.ilog2());
        self.b.lt(short, part)
    }

    pub(super) fn intersection(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursors: [&Cursor; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        let is_spread =
            |at: &usize| walk.traversal().spread == Some(cursors[*at].id) && walk.may_copy(front);
        let Some((spread, at)) = front.spread.zip((0..2).find(is_spread)) else {
            return self.leapfrog(walk, front, cursors, accumulators);
        };
        let (driver, ranges) = (
            cursors[1 - at],
            [1 - at, at].map(|at| [cursors[at].fibre.begin, cursors[at].fibre.end]),
        );
        let is_skewed = self.is_skewed(ranges);
        if let (true, &[total]) = (walk.traversal().vanishes, accumulators)
            && self.b.ty(total).lanes == 1
        {
            // If the sum of all the driver's entries is a number, those that met a gap added nothing.
            let (nan, zeros) = (
                self.b.constant(Scalar::from_float(self.b.ty(total).dtype, f64::NAN)),
                self.identities(walk, front),
            );
            let sum = self.branch(is_skewed, true, |this, is_skewed| match is_skewed {
                true => vec![nan],
                false => this.single(walk, &front.looking_up(LookUp::Blind), driver, &zeros),
            });
            let merges = self.b.ne(sum[0], sum[0]);
            return self.branch(merges, true, |this, merges| match merges {
                true => this.leapfrog(walk, front, cursors, accumulators),
                false => this.combine_each(walk, accumulators, &sum),
            });
        }
        let merges = self.b.or(is_skewed, spread.holds_fill);
        self.branch(merges, true, |this, merges| match merges {
            true => this.leapfrog(walk, front, cursors, accumulators),
            false => this.single(walk, &front.looking_up(LookUp::Tested), driver, accumulators),
        })
    }

    fn leapfrog(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursors: [&Cursor; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        let [a, b] = cursors.map(|cursor| self.clipped(walk, front, cursor));
        let skews = [[a, b], [b, a]].map(|ranges| self.is_skewed(ranges));
        let (gallops, one) = (self.b.or(skews[0], skews[1]), self.b.word(1));
        let [_, accumulators] = self.sweep(
            walk,
            &[a[0], b[0]],
            &[(0, a[1]), (1, b[1])],
            accumulators,
            |this, entries, accumulators| {
                let indices = [0, 1].map(|at| this.index_of(cursors[at], entries[at].into()));
                let meets = this.b.eq(indices[0], indices[1]);
                let mut next = this.branch(meets, false, |this, meets| {
                    if meets {
                        let inner = this.step_into(
                            walk,
                            front,
                            indices[0],
                            &[0, 1].map(|at| (cursors[at], Some(entries[at].into()))),
                        );
                        let accumulators = this.inside(walk, &inner, accumulators);
                        return [
                            &[0, 1].map(|at| this.advance(entries[at], one))[..],
                            &accumulators,
                        ]
                        .concat();
                    }
                    let catch_up = |this: &mut Self, gallops: bool| {
                        let next = |at: usize| {
                            let (cursor, other) = (cursors[at], indices[1 - at]);
                            if gallops {
                                let coordinate = cursor.coordinate(&mut this.b, other);
                                return cursor.level.seek(
                                    this,
                                    &cursor.fibre,
                                    entries[at],
                                    coordinate,
                                );
                            }
                            let is_behind = this.b.lt(indices[at], other);
                            let step = this.b.count_if(is_behind);
                            this.advance(entries[at], step)
                        };
                        (0..2).map(next).collect()
                    };
                    [&this.branch(gallops, false, catch_up)[..], accumulators].concat()
                });
                let accumulators = next.split_off(2);
                [next, accumulators]
            },
        );
        accumulators
    }

    /// Three cases while both lists last, and then the rest of each.
    pub(super) fn union(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursors: [&Cursor; 2],
        accumulators: &[Value],
    ) -> Vec<Value> {
        let (ranges, one) =
            (cursors.map(|cursor| self.clipped(walk, front, cursor)), self.b.word(1));
        let front = &self.with_room(walk, front, &ranges);
        let (firsts, limits) = (ranges.map(|range| range[0]), [0, 1].map(|at| (at, ranges[at][1])));
        let [rests, accumulators] =
            self.sweep(walk, &firsts, &limits, accumulators, |this, entries, accumulators| {
                let indices = [0, 1].map(|at| this.index_of(cursors[at], entries[at].into()));
                let case = |this: &mut Self, has: [bool; 2]| {
                    let stored =
                        [0, 1].map(|at| (cursors[at], has[at].then(|| entries[at].into())));
                    let inner = this.step_into(walk, front, indices[usize::from(!has[0])], &stored);
                    let accumulators = this.inside(walk, &inner, accumulators);
                    let next = [0, 1].map(|at| {
                        if has[at] { this.advance(entries[at], one) } else { entries[at] }
                    });
                    [&next[..], &accumulators].concat()
                };
                let meets = this.b.eq(indices[0], indices[1]);
                let mut next = this.branch(meets, false, |this, meets| {
                    if meets {
                        return case(this, [true; 2]);
                    }
                    let is_first = this.b.lt(indices[0], indices[1]);
                    this.branch(is_first, false, |this, is_first| case(this, [is_first, !is_first]))
                });
                let accumulators = next.split_off(2);
                [next, accumulators]
            });
        (0..2).fold(accumulators, |accumulators, at| {
            self.entries_of(
                walk,
                front,
                cursors[at],
                Some(cursors[1 - at]),
                [rests[at], ranges[at][1]],
                &accumulators,
            )
        })
    }
}
