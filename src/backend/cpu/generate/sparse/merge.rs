//! The loop over sparse fibres: picks its form, and has the general one.
//!
//! The general loop has one body, whatever the support and however many the fibres. Each turn, it
//! asks the support for the next index at which it could hold.

use super::need::{Cursor, FARTHEST_OFFSET, Need, Needs};
use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::level::Position;
use crate::backend::cpu::generate::nest::{Front, SERIAL_BLOCK, Walk};
use crate::backend::cpu::machine::Value;
use crate::loops::{LoopKind, Stretch};
use crate::tensor::Scalar;

/// The coordinate of a fibre that has ended. It is beyond every subscript.
const ENDED: i64 = 2 * FARTHEST_OFFSET;
/// The cost of a body up to which it is copied into special forms of the innermost loop. No other
/// loop copies its body, so code grows linearly with the rank.
const COPIED_COST: u32 = 40;

/// Where a cursor stands: its entry, and that entry's first and last coordinates.
#[derive(Clone, Copy)]
struct Head {
    entry: Value,
    start: Value,
    last: Value,
}

impl Head {
    fn words(self, cursor: &Cursor) -> Vec<Value> {
        [self.entry, self.start, self.last][..3 - usize::from(cursor.level.traits().is_unit)].into()
    }

    fn take(words: &mut &[Value], cursor: &Cursor) -> Head {
        let own = words
            .split_off(..3 - usize::from(cursor.level.traits().is_unit))
            .expect("each cursor has its words");
        Head { entry: own[0], start: own[1], last: own[own.len() - 1] }
    }
}

impl Walk<'_> {
    pub(super) fn may_copy(&self, front: &Front) -> bool {
        front.depth + 1 == self.nest.loops.len()
            && front.points.len() == 1
            && self.nest.cost <= COPIED_COST
    }
}

impl Generator<'_> {
    pub(in crate::backend::cpu::generate) fn merge(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let (mut needs, mut roots) = self.uncounted(|this| this.needs(walk, front));
        // In an intersection, a level that is searched in constant time leaves the stepping to another.
        let is_direct =
            |root: usize| needs.cursors.get(root).map(|cursor| cursor.level.traits().is_direct);
        let driver = roots
            .iter()
            .copied()
            .filter(|&root| is_direct(root).is_some())
            .min_by_key(|&root| is_direct(root));
        roots.retain(|&root| is_direct(root) != Some(true) || Some(root) == driver);

        // A flag that asks for every index is tested once, ahead of the loop.
        let is_either = |need| matches!(need, Need::Either(..));
        let (mut all, mut rest) = (self.b.constant(Scalar::Bool(false)), Vec::new());
        for part in needs
            .parts(&roots, is_either)
            .into_iter()
            .filter(|_| roots.len() == 1 && walk.may_copy(front))
        {
            match needs.all[part] {
                Need::Flag(flag) => all = self.b.or(all, flag),
                Need::Either(..) => {}
                _ => rest.push(part),
            }
        }
        if let Some(root) = rest.into_iter().reduce(|a, b| needs.push(Need::Either(a, b))) {
            roots = vec![root];
        }
        self.branch(all, true, |this, all| {
            this.form(walk, front, &needs, if all { &[] } else { &roots }, &accumulators)
        })
    }

    fn form(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        needs: &Needs,
        roots: &[usize],
        accumulators: &[Value],
    ) -> Vec<Value> {
        let list = |at: usize| needs.cursors.get(at).filter(|cursor| cursor.is_plain_list());
        let takes_runs = walk.nest.loops[front.depth].kind != LoopKind::Merge(Stretch::Apart);
        match (roots, roots.first().map(|&root| needs.all[root])) {
            ([_], Some(Need::Cursor(only))) if needs.cursors[only].step == 1 && !takes_runs => {
                return self.single(walk, front, &needs.cursors[only], accumulators);
            }
            ([_], Some(Need::Either(a, b))) if walk.may_copy(front) => {
                if let Some((a, b)) = list(a).zip(list(b)) {
                    return self.union(walk, front, [a, b], accumulators);
                }
            }
            (&[a, b], _) => {
                if let Some((a, b)) = list(a).zip(list(b)) {
                    return self.intersection(walk, front, [a, b], accumulators);
                }
            }
            _ => {}
        }
        self.general(walk, front, needs, roots, takes_runs, accumulators)
    }

    /// A loop that carries `cursors` and the accumulators, while each cursor named in `limits` is
    /// below its limit. It ends early at the reducer's annihilator, and sums in blocks if need be.
    pub(super) fn sweep(
        &mut self,
        walk: &Walk<'_>,
        cursors: &[Value],
        limits: &[(usize, Value)],
        accumulators: &[Value],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> [Vec<Value>; 2],
    ) -> [Vec<Value>; 2] {
        let reduction = walk.nest.reduction.as_ref().filter(|_| !accumulators.is_empty());
        let is_single = accumulators.len() == 1 && self.b.lanes(accumulators) == 1;
        let exit = reduction
            .and_then(|reduction| reduction.exit)
            .filter(|_| is_single)
            .map(|exit| self.b.constant(exit));
        let block = reduction
            .filter(|reduction| reduction.blocked)
            .and_then(|reduction| reduction.identity);
        let (count, extra) = (cursors.len(), cursors.len() + accumulators.len());
        // The one further word counts the steps of a block, or is 1 once the exit is reached.
        let further =
            |this: &mut Self, accumulators: &[Value], steps: Option<Value>| match (exit, steps) {
                (Some(exit), _) => {
                    let is_done = this.b.eq(accumulators[0], exit);
                    Some(this.b.count_if(is_done))
                }
                (None, Some(steps)) => Some(this.b.offset(steps, 1)),
                (None, None) => block.map(|_| this.b.word(0)),
            };
        let run = |this: &mut Self, cursors: &[Value], accumulators: &[Value]| {
            let first = further(this, accumulators, None);
            let limit =
                first.map(|_| (extra, this.b.word(if exit.is_some() { 1 } else { SERIAL_BLOCK })));
            let initial = [cursors, accumulators, first.as_slice()].concat();
            let mut last =
                this.repeat(&initial, &[limits, limit.as_slice()].concat(), |this, carried| {
                    let [cursors, accumulators] =
                        body(this, &carried[..count], &carried[count..extra]);
                    let next = further(this, &accumulators, carried.get(extra).copied());
                    [&cursors[..], &accumulators, next.as_slice()].concat()
                });
            last.truncate(extra);
            last
        };
        let mut last = match block {
            None => run(self, cursors, accumulators),
            Some(_) => {
                let starts = self.block_starts(walk, accumulators);
                let mut last = self.repeat(
                    &[cursors, accumulators, &starts].concat(),
                    limits,
                    |this, carried| {
                        let block = run(this, &carried[..count], &carried[extra..]);
                        [
                            &block[..count],
                            &this.end_block(walk, &carried[count..extra], &block[count..]),
                        ]
                        .concat()
                    },
                );
                last.truncate(extra);
                last
            }
        };
        let accumulators = last.split_off(count);
        [last, accumulators]
    }

    /// The first entry of a cursor that reaches the index `from`.
    pub(super) fn first_entry(&mut self, cursor: &Cursor, from: Value) -> Value {
        if cursor.is_whole {
            return cursor.fibre.begin;
        }
        let coordinate = cursor.coordinate(&mut self.b, from);
        self.uncounted(|this| {
            cursor.level.seek(this, &cursor.fibre, cursor.fibre.begin, coordinate)
        })
    }

    fn head(&mut self, cursor: &Cursor, entry: Value) -> Vec<Value> {
        let exists = self.b.lt(entry, cursor.fibre.end);
        self.branch(exists, false, |this, exists| {
            let ended = this.b.word(ENDED);
            let (start, last) = match exists {
                true => (
                    cursor.level.start(&mut this.b, entry.into()),
                    cursor.level.last(&mut this.b, entry.into()),
                ),
                false => (ended, ended),
            };
            Head { entry, start, last }.words(cursor)
        })
    }

    /// The least index from `at` on at which a cursor may have an entry. Unless `end` or more, it
    /// is exact for a step of 1.
    fn next_stored(&mut self, cursor: &Cursor, head: Head, [at, end]: [Value; 2]) -> Value {
        if cursor.step == 1 {
            let index = self.b.sub(head.start, cursor.offset);
            return if cursor.level.traits().is_unit { index } else { self.b.max(index, at) };
        }
        let (coordinate, ended) = (cursor.coordinate(&mut self.b, at), self.b.word(ENDED));
        let is_ended = self.b.eq(head.start, ended);
        let start = self.b.select(is_ended, coordinate, head.start);
        let behind = self.b.sub(coordinate, start);
        let steps = self.floor_div(behind, cursor.step);
        let index = self.b.sub(at, steps);
        let index = self.b.max(index, at);
        self.b.select(is_ended, end, index)
    }

    fn general(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        needs: &Needs,
        roots: &[usize],
        takes_runs: bool,
        accumulators: &[Value],
    ) -> Vec<Value> {
        let index = walk.nest.loops[front.depth].index;
        let ([start, end], parts) = (self.ranges[&index], needs.parts(roots, |_| true));
        // A fibre that the support does not need is stepped through too, if that beats searching it.
        let follows = |at: usize| {
            takes_runs || roots.is_empty() && !needs.cursors[at].level.traits().is_direct
        };
        let stepped: Vec<_> =
            (0..needs.cursors.len()).filter(|&at| parts.contains(&at) || follows(at)).collect();
        let cursors = || stepped.iter().map(|&at| &needs.cursors[at]);
        // In a union, the next index that could hold does, and no fibre has to leap to it.
        let is_union = cursors().all(|cursor| cursor.step == 1)
            && !parts.iter().any(|&part| matches!(needs.all[part], Need::Both(..)))
            && (roots.is_empty()
                || roots.len() == 1 && stepped.iter().all(|at| parts.contains(at)));
        let mut initial = vec![start];
        for cursor in cursors() {
            let entry = self.first_entry(cursor, start);
            initial.append(&mut self.head(cursor, entry));
        }
        let [_, accumulators] =
            self.sweep(walk, &initial, &[(0, end)], accumulators, |this, carried, accumulators| {
                // It may step through every index, however few are stored.
                this.poll(&walk.nest.place);
                let (from, mut words) = (carried[0], &carried[1..]);
                let heads: Vec<_> =
                    cursors().map(|cursor| Head::take(&mut words, cursor)).collect();
                let mut nexts = vec![from; needs.all.len()];
                for &part in &parts {
                    nexts[part] = match needs.all[part] {
                        Need::Flag(flag) => this.b.select(flag, from, end),
                        Need::Cursor(at) => this.next_stored(
                            &needs.cursors[at],
                            heads[stepped.partition_point(|&own| own < at)],
                            [from, end],
                        ),
                        Need::Interval([low, high]) => {
                            let first = this.b.max(from, low);
                            let is_left = this.b.lt(first, high);
                            this.b.select(is_left, first, end)
                        }
                        Need::Both(a, b) => this.b.max(nexts[a], nexts[b]),
                        Need::Either(a, b) => this.b.min(nexts[a], nexts[b]),
                    };
                }
                let next = roots.iter().map(|&root| nexts[root]).reduce(|a, b| this.b.max(a, b));
                let next = next.map_or(from, |next| this.b.min(next, end));
                let (at, holds) = if is_union && !roots.is_empty() {
                    (next, this.b.lt(next, end))
                } else {
                    (from, this.b.eq(next, from))
                };
                let results = this.branch(holds, false, |this, holds| {
                    if !holds {
                        return [&[next], accumulators].concat();
                    }
                    let (mut inner, mut stop) = (front.enter(index, at, 1, 1, None), end);
                    for ((number, cursor), &head) in stepped.iter().zip(cursors()).zip(&heads) {
                        let coordinate = cursor.coordinate(&mut this.b, at);
                        let present = if roots.contains(number) {
                            this.b.constant(Scalar::Bool(true))
                        } else {
                            this.b.le(head.start, coordinate)
                        };
                        inner.set(
                            cursor.id,
                            this.uncounted(|this| {
                                this.head_position(cursor, head, coordinate, present)
                            }),
                        );
                        if takes_runs {
                            let past = this.b.offset(head.last, 1);
                            let change = this.b.select(present, past, head.start);
                            let change = this.b.sub(change, cursor.offset);
                            stop = this.b.min(stop, change);
                        }
                    }
                    inner.stretch = takes_runs.then(|| this.b.sub(stop, at));
                    let accumulators = this.inside(walk, &inner, accumulators);
                    [vec![if takes_runs { stop } else { this.b.offset(at, 1) }], accumulators]
                        .concat()
                });
                let mut words = vec![results[0]];
                for (cursor, head) in cursors().zip(heads) {
                    words.append(
                        &mut this
                            .uncounted(|this| this.catch_up(cursor, head, results[0], !is_union)),
                    );
                }
                [words, results[1..].to_vec()]
            });
        accumulators
    }

    fn head_position(
        &mut self,
        cursor: &Cursor,
        head: Head,
        coordinate: Value,
        present: Value,
    ) -> Position {
        let position = |this: &mut Self| {
            cursor.level.position(this, &cursor.fibre, head.entry.into(), coordinate)
        };
        // Only a list's position is known to take no load.
        if cursor.level.traits().is_list {
            Position { present, ..position(self) }
        } else {
            self.position_if(present, position)
        }
    }

    /// Moves a cursor on until it reaches the index `to`. Unless it `leaps`, one entry does it.
    fn catch_up(&mut self, cursor: &Cursor, head: Head, to: Value, leaps: bool) -> Vec<Value> {
        let coordinate = cursor.coordinate(&mut self.b, to);
        let is_behind = self.b.lt(head.last, coordinate);
        self.branch(is_behind, false, |this, is_behind| {
            if !is_behind {
                return head.words(cursor);
            }
            let entry = match leaps {
                true => {
                    let after = this.b.offset(head.entry, 1);
                    cursor.level.seek(this, &cursor.fibre, after, coordinate)
                }
                false => cursor.level.next(this, &cursor.fibre, head.entry),
            };
            this.head(cursor, entry)
        })
    }
}
