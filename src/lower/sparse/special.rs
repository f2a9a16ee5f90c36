//! The special forms of the loop over sparse fibres: one fibre, and the intersection and the union
//! of two lists.

use super::need::Cursor;
use super::scattered::LookUp;
use crate::loops::{Build, Builder, Likelihood, Stability, Sum, Value};
use crate::lower::level::Position;
use crate::lower::nest::{Front, NestLowering};
use crate::target::tuning::{BALANCED_RATIO, GALLOP_RATIO, LEARNT_BRANCHES};
use crate::tensor::Scalar;

/// Whether the first range is long enough beside the second to gallop through.
fn is_skewed(b: &mut Builder, ranges: [[Value; 2]; 2]) -> Value {
    let [long, short] = ranges.map(|[first, end]| b.sub(end, first));
    let part = b.floor_div(long, GALLOP_RATIO.into());
    b.lt(short, part)
}

impl NestLowering<'_> {
    /// The entries of a cursor that may lie in the loop's range. For a level of single coordinates, they all do.
    fn clipped(&mut self, front: &Front, cursor: &Cursor) -> [Value; 2] {
        let ([start, end], b) = (self.ranges[&self.next_loop(front).index], &mut *self.b);
        let first = cursor.first_entry(b, start);
        if cursor.is_whole {
            return [first, cursor.fibre.end];
        }
        let last = cursor.seek(b, first, end);
        if cursor.level.can.is_unit() {
            return [first, last];
        }
        let past = b.offset(last, 1);
        [first, b.min(past, cursor.fibre.end)]
    }

    /// The iteration `at`, in which each cursor is at the entry given, or has nothing.
    pub(super) fn step_into(
        &mut self,
        front: &Front,
        at: Value,
        entries: &[(&Cursor, Option<Sum>)],
    ) -> Front {
        let mut inner = self.enter(front, at);
        for (cursor, entry) in entries {
            let position = match entry {
                Some(entry) => cursor.position(self.b, entry.clone(), at),
                None => Position::absent(self.b),
            };
            inner.set(cursor.id, position);
        }
        inner
    }

    pub(super) fn single(
        &mut self,
        front: &Front,
        cursor: &Cursor,
        totals: &[Value],
    ) -> Vec<Value> {
        let entries = self.clipped(front, cursor);
        let reserved = cursor.is_plain_list().then(|| self.with_room(front, &[entries]));
        let (front, has_gaps) =
            (reserved.as_ref().unwrap_or(front), self.next_loop(front).gap.is_some());
        let is_chain = !self.cx.is_item
            && self.nest.scan.is_none()
            && self
                .nest
                .reduction
                .as_ref()
                .is_some_and(|reduction| reduction.reorders && reduction.exit.is_none());
        if !(is_chain
            && (self.may_copy(front) || self.nest.shares_fibres() && front.depth == 1)
            && cursor.is_plain_list()
            && totals.len() == 1
            && !has_gaps)
        {
            return self.entries_of(front, cursor, None, entries, totals);
        }
        let partial = [self.reduce_list(front, cursor, entries)];
        if totals == self.identities() { partial.into() } else { self.combine(totals, &partial) }
    }

    /// A loop over some entries of one cursor, in which `other` has nothing.
    pub(super) fn entries_of(
        &mut self,
        front: &Front,
        cursor: &Cursor,
        other: Option<&Cursor>,
        [first, end]: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let (range, one) = (self.ranges[&self.next_loop(front).index], self.b.word(1));
        let [_, totals] =
            self.sweep(front, &[first], &[(0, end)], totals, |this, entry, totals| {
                this.look_ahead(front, cursor, entry[0], 1);
                let (entry, start) = (entry[0], cursor.index_of(this.b, entry[0].into()));
                let entries: Vec<_> = [(cursor, Some(entry.into()))]
                    .into_iter()
                    .chain(other.map(|other| (other, None)))
                    .collect();
                if cursor.level.can.is_unit() {
                    let inner = this.step_into(front, start, &entries);
                    let totals = this.inside(&inner, totals);
                    let known = inner.position(cursor.id).and_then(|position| position.end);
                    return [
                        vec![known.unwrap_or_else(|| {
                            cursor.level.code.next(this.b, &cursor.fibre, entry)
                        })],
                        totals,
                    ];
                }
                let last = cursor.level.code.last(this.b, entry.into());
                let last = this.b.sub(last, cursor.offset);
                let mut stretch = [start, this.b.offset(last, 1)];
                if !cursor.is_whole {
                    stretch = [this.b.max(stretch[0], range[0]), this.b.min(stretch[1], range[1])];
                }
                let [_, totals] = this.sweep(
                    front,
                    &stretch[..1],
                    &[(0, stretch[1])],
                    totals,
                    |this, at, totals| {
                        let inner = this.step_into(front, at[0], &entries);
                        let totals = this.inside(&inner, totals);
                        [vec![this.b.advance(at[0], one)], totals]
                    },
                );
                [vec![this.b.advance(entry, one)], totals]
            });
        totals
    }

    pub(super) fn intersection(
        &mut self,
        front: &Front,
        cursors: [&Cursor; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let is_scattered = |at: &usize| {
            self.traversal().scattered == Some(cursors[*at].id) && self.may_copy(front)
        };
        let Some((scattered, at)) = front.scattered.zip((0..2).find(is_scattered)) else {
            return self.leapfrog(front, cursors, totals);
        };
        let (driver, ranges) = (
            cursors[1 - at],
            [1 - at, at].map(|at| [cursors[at].fibre.begin, cursors[at].fibre.end]),
        );
        let is_skewed = is_skewed(self.b, ranges);
        if let (true, &[total]) = (self.traversal().vanishes, totals) {
            // If the sum of all the driver's entries is a number, those that met a gap added nothing.
            let (nan, zeros) = (
                self.b.constant(Scalar::from_float(self.b.ty(total).dtype, f64::NAN)),
                self.identities(),
            );
            let sum = self.branch(is_skewed, Likelihood::Rare, |this, is_skewed| {
                if is_skewed {
                    vec![nan]
                } else {
                    this.single(&front.looking_up(LookUp::Blind), driver, &zeros)
                }
            });
            let merges = self.b.ne(sum[0], sum[0]);
            return self.branch(merges, Likelihood::Rare, |this, merges| {
                if merges {
                    this.leapfrog(front, cursors, totals)
                } else {
                    this.combine(totals, &sum)
                }
            });
        }
        let merges = self.b.or(is_skewed, scattered.holds_fill);
        self.branch(merges, Likelihood::Rare, |this, merges| {
            if merges {
                this.leapfrog(front, cursors, totals)
            } else {
                this.single(&front.looking_up(LookUp::Tested), driver, totals)
            }
        })
    }

    /// The iteration in which those of two lists that `have` it are at their entries. Returns their next
    /// entries, and then the totals.
    fn take_entries(
        &mut self,
        front: &Front,
        at: Value,
        lists: [(&Cursor, Value, bool); 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let inner = self.step_into(
            front,
            at,
            &lists.map(|(cursor, entry, has)| (cursor, has.then(|| entry.into()))),
        );
        let (totals, one) = (self.inside(&inner, totals), self.b.word(1));
        let next =
            lists.map(|(_, entry, has)| if has { self.b.advance(entry, one) } else { entry });
        [&next[..], &totals].concat()
    }

    fn leapfrog(&mut self, front: &Front, cursors: [&Cursor; 2], totals: &[Value]) -> Vec<Value> {
        let [left, right] = cursors.map(|cursor| self.clipped(front, cursor));
        let skews = [[left, right], [right, left]].map(|ranges| is_skewed(self.b, ranges));
        let (gallops, limits) = (self.b.any(&skews), [(0, left[1]), (1, right[1])]);
        let [_, totals] =
            self.sweep(front, &[left[0], right[0]], &limits, totals, |this, entries, totals| {
                let indices = [0, 1].map(|at| cursors[at].index_of(this.b, entries[at].into()));
                let catch_up = |b: &mut Builder, gallops: bool| {
                    let next = |at: usize| {
                        if gallops {
                            return cursors[at].seek(b, entries[at], indices[1 - at]);
                        }
                        let is_behind = b.lt(indices[at], indices[1 - at]);
                        let step = b.count_if(is_behind);
                        b.advance(entries[at], step)
                    };
                    (0..2).map(next).collect()
                };
                let meets = this.b.eq(indices[0], indices[1]);
                let next = this.branch(meets, Likelihood::Usual, |this, meets| match meets {
                    true => this.take_entries(
                        front,
                        indices[0],
                        [0, 1].map(|at| (cursors[at], entries[at], true)),
                        totals,
                    ),
                    false => {
                        [&this.b.branch(gallops, Likelihood::Usual, catch_up)[..], totals].concat()
                    }
                });
                [next[..2].into(), next[2..].into()]
            });
        totals
    }

    /// The entries of all of the first list's fibres, if both lists hold values.
    fn selectable_entries(&self, cursors: [&Cursor; 2]) -> Option<Value> {
        let is_last = |cursor: &&Cursor| {
            let own = &self.traversal().iterators[cursor.id];
            own.level + 1 == self.cx.program.tensors[own.tensor].ty.rank()
        };
        cursors[0].level.code.list_len().filter(|_| cursors.iter().all(is_last))
    }

    /// A step of a union, with a body for each of its three cases. Returns the next entries, and then the totals.
    fn step_by_cases(
        &mut self,
        front: &Front,
        cursors: [&Cursor; 2],
        entries: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let indices = [0, 1].map(|at| cursors[at].index_of(self.b, entries[at].into()));
        let case = |this: &mut Self, has: [bool; 2]| {
            let lists = [0, 1].map(|at| (cursors[at], entries[at], has[at]));
            this.take_entries(front, indices[usize::from(!has[0])], lists, totals)
        };
        let meets = self.b.eq(indices[0], indices[1]);
        self.branch(meets, Likelihood::Usual, |this, meets| {
            if meets {
                return case(this, [true; 2]);
            }
            let is_first = this.b.lt(indices[0], indices[1]);
            this.branch(is_first, Likelihood::Usual, |this, is_first| {
                case(this, [is_first, !is_first])
            })
        })
    }

    /// The same with one body, which loads both values and takes the fill for one that is ahead.
    fn step_by_selects(
        &mut self,
        front: &Front,
        cursors: [&Cursor; 2],
        entries: [Value; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let indices = [0, 1].map(|at| cursors[at].index_of(self.b, entries[at].into()));
        let least = self.b.min(indices[0], indices[1]);
        let (mut inner, mut next) = (self.enter(front, least), Vec::new());
        for (at, cursor) in cursors.into_iter().enumerate() {
            let (tensor, present) = (
                self.traversal().iterators[cursor.id].tensor,
                self.b.le(indices[at], indices[1 - at]),
            );
            let position = cursor.position(self.b, entries[at].into(), least);
            let value =
                self.at(front).stored_value(tensor, position.at.clone(), Stability::Guarded);
            let value =
                self.b.select(present, value, self.tensors[&tensor].fill.expect("it is sparse"));
            inner.set(cursor.id, Position { present, value: Some(value), ..position });
            let step = self.b.count_if(present);
            next.push(self.b.advance(entries[at], step));
        }
        [next, self.inside(&inner, totals)].concat()
    }

    /// One step at a time while both lists last, and then the rest of each.
    pub(super) fn union(
        &mut self,
        front: &Front,
        cursors: [&Cursor; 2],
        totals: &[Value],
    ) -> Vec<Value> {
        let ranges = cursors.map(|cursor| self.clipped(front, cursor));
        let front = &self.with_room(front, &ranges);
        let limits = [0, 1].map(|at| (at, ranges[at][1]));
        let merge = |this: &mut Self, state: &[Value], selects: bool| {
            let last =
                this.sweep(front, &state[..2], &limits, &state[2..], |this, entries, totals| {
                    let step = if selects { Self::step_by_selects } else { Self::step_by_cases };
                    let next = step(this, front, cursors, [entries[0], entries[1]], totals);
                    [next[..2].into(), next[2..].into()]
                });
            last.concat()
        };
        let mut state = [&ranges.map(|range| range[0]), totals].concat();
        if let Some(all) = self.selectable_entries(cursors) {
            // The cases are hard to predict if the fibres are unlike but neither is far longer, and there are too many to learn.
            let lengths = ranges.map(|[first, end]| self.b.sub(end, first));
            let differ = self.b.ne(lengths[0], lengths[1]);
            state = self.branch(differ, Likelihood::Rare, |this, differ| {
                if !differ {
                    return state.clone();
                }
                let b = &mut *this.b;
                let (learnt, most) = (
                    b.word(LEARNT_BRANCHES),
                    lengths.map(|length| b.scale(length, BALANCED_RATIO)),
                );
                let tests =
                    [b.lt(learnt, all), b.le(lengths[0], most[1]), b.le(lengths[1], most[0])];
                let is_irregular = b.all(&tests);
                this.branch(is_irregular, Likelihood::Usual, |this, is_irregular| {
                    if is_irregular { merge(this, &state, true) } else { state.clone() }
                })
            });
        }
        let state = merge(self, &state, false);
        let (rests, totals) = (&state[..2], state[2..].to_vec());
        (0..2).fold(totals, |totals, at| {
            self.entries_of(
                front,
                cursors[at],
                Some(cursors[1 - at]),
                [rests[at], ranges[at][1]],
                &totals,
            )
        })
    }
}
