//! The loop over sparse fibres: picks its form, and has the general one.
//!
//! The general loop has one body, whatever the support and however many the fibres. Each turn, it
//! asks the support for the next index at which it could hold.

use super::need::{Cursor, FARTHEST_OFFSET, Need, Needs};
use crate::loops::{Build, Builder, Likelihood, Value};
use crate::lower::level::Position;
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::{LoopKind, Stretch};
use crate::target::tuning::{COPIED_COST, SERIAL_BLOCK};
use crate::tensor::EntryKind;

/// The coordinate of a fibre that has ended. It is beyond every subscript.
const ENDED: i64 = 2 * FARTHEST_OFFSET;

/// Where a cursor stands: its entry, and that entry's first and last coordinates.
#[derive(Clone, Copy)]
struct Head {
    entry: Value,
    start: Value,
    last: Value,
}

impl Cursor {
    /// How many words carry a head.
    fn head_len(&self) -> usize {
        if self.level.can.is_unit() { 2 } else { 3 }
    }

    fn words(&self, head: Head) -> Vec<Value> {
        [head.entry, head.start, head.last][..self.head_len()].into()
    }

    fn take_head(&self, words: &mut &[Value]) -> Head {
        let taken = words.split_off(..self.head_len()).expect("each cursor has its words");
        Head { entry: taken[0], start: taken[1], last: taken[taken.len() - 1] }
    }

    /// The words of the head at an entry, which may be the fibre's end.
    fn head(&self, b: &mut Builder, entry: Value) -> Vec<Value> {
        let (exists, ended, code) = (b.lt(entry, self.fibre.end), b.word(ENDED), &self.level.code);
        b.branch(exists, Likelihood::Usual, |b, exists| {
            let [start, last] = if exists {
                [code.start(b, entry.into()), code.last(b, entry.into())]
            } else {
                [ended; 2]
            };
            self.words(Head { entry, start, last })
        })
    }

    /// The least index from `at` on at which it may have an entry. Unless `end` or more, it is exact for a step of 1.
    fn next_stored(&self, b: &mut Builder, head: Head, [at, end]: [Value; 2]) -> Value {
        if self.step == 1 {
            let index = b.sub(head.start, self.offset);
            return if self.level.can.is_unit() { index } else { b.max(index, at) };
        }
        let (coordinate, ended) = (self.coordinate(b, at), b.word(ENDED));
        let is_ended = b.eq(head.start, ended);
        let start = b.select(is_ended, coordinate, head.start);
        let behind = b.sub(coordinate, start);
        let steps = b.floor_div(behind, self.step);
        let index = b.sub(at, steps);
        let index = b.max(index, at);
        b.select(is_ended, end, index)
    }

    fn head_position(&self, b: &mut Builder, head: Head, index: Value, present: Value) -> Position {
        let position = |b: &mut Builder| self.position(b, head.entry.into(), index);
        // Only a list's position is known to take no load.
        if self.level.can.entries == EntryKind::Listed {
            Position { present, ..position(b) }
        } else {
            Position::only_if(b, present, position)
        }
    }

    /// Moves on until it reaches the index `to`.
    fn catch_up(&self, b: &mut Builder, head: Head, to: Value, pace: Pace) -> Vec<Value> {
        let coordinate = self.coordinate(b, to);
        let is_behind = b.lt(head.last, coordinate);
        b.branch(is_behind, Likelihood::Usual, |b, is_behind| {
            let entry = match pace {
                _ if !is_behind => return self.words(head),
                Pace::Union => self.level.code.next(b, &self.fibre, head.entry),
                Pace::Leaping => {
                    let after = b.offset(head.entry, 1);
                    self.seek(b, after, to)
                }
            };
            self.head(b, entry)
        })
    }
}

/// How the general loop gets from one index to the next.
#[derive(Clone, Copy, PartialEq)]
enum Pace {
    /// The next index at which the support could hold is one where it does, and no fibre is more than an entry behind.
    Union,
    Leaping,
}

/// The general loop over some fibres.
struct General<'n> {
    needs: &'n Needs,
    roots: &'n [usize],
    /// All that the roots are made of.
    parts: Vec<usize>,
    /// The cursors that it steps through. It searches the others.
    stepped: Vec<usize>,
    pace: Pace,
    takes_runs: bool,
}

impl<'n> General<'n> {
    fn new(needs: &'n Needs, roots: &'n [usize], takes_runs: bool) -> Self {
        let parts = needs.parts(roots, |_| true);
        // A fibre that the support does not need is stepped through too, if that beats searching it.
        let follows =
            |at: usize| takes_runs || roots.is_empty() && !needs.cursors[at].level.can.is_direct;
        let stepped: Vec<_> =
            (0..needs.cursors.len()).filter(|&at| parts.contains(&at) || follows(at)).collect();
        let is_union = stepped.iter().all(|&at| needs.cursors[at].step == 1)
            && !parts.iter().any(|&part| matches!(needs.all[part], Need::Both(..)))
            && (roots.is_empty()
                || roots.len() == 1 && stepped.iter().all(|at| parts.contains(at)));
        General {
            needs,
            roots,
            parts,
            stepped,
            pace: if is_union { Pace::Union } else { Pace::Leaping },
            takes_runs,
        }
    }

    fn cursors(&self) -> impl Iterator<Item = &'n Cursor> {
        self.stepped.iter().map(|&at| &self.needs.cursors[at])
    }

    /// The least index in a range at which the support could hold, or its end.
    fn next_index(&self, b: &mut Builder, heads: &[Head], [from, end]: [Value; 2]) -> Value {
        let mut nexts = vec![from; self.needs.all.len()];
        for &part in &self.parts {
            nexts[part] = match self.needs.all[part] {
                Need::Flag(flag) => b.select(flag, from, end),
                Need::Cursor(at) => {
                    let head = heads[self.stepped.partition_point(|&earlier| earlier < at)];
                    self.needs.cursors[at].next_stored(b, head, [from, end])
                }
                Need::Interval([low, high]) => {
                    let first = b.max(from, low);
                    let is_left = b.lt(first, high);
                    b.select(is_left, first, end)
                }
                Need::Both(left, right) => b.max(nexts[left], nexts[right]),
                Need::Either(left, right) => b.min(nexts[left], nexts[right]),
            };
        }
        let next =
            self.roots.iter().map(|&root| nexts[root]).reduce(|left, right| b.max(left, right));
        next.map_or(from, |next| b.min(next, end))
    }

    /// Gives `inner` the positions of the cursors at the index `at`. Returns the index that is next.
    fn place(
        &self,
        b: &mut Builder,
        inner: &mut Front,
        heads: &[Head],
        [at, end]: [Value; 2],
    ) -> Value {
        let mut stop = end;
        for ((number, cursor), &head) in self.stepped.iter().zip(self.cursors()).zip(heads) {
            let coordinate = cursor.coordinate(b, at);
            let present = if self.roots.contains(number) {
                b.truth(true)
            } else {
                b.le(head.start, coordinate)
            };
            inner.set(cursor.id, cursor.head_position(b, head, at, present));
            let past = b.offset(head.last, 1);
            let change = b.select(present, past, head.start);
            let change = b.sub(change, cursor.offset);
            stop = b.min(stop, change);
        }
        inner.run = self.takes_runs.then(|| b.sub(stop, at));
        if self.takes_runs { stop } else { b.offset(at, 1) }
    }
}

impl NestLowering<'_> {
    /// Whether the body may be copied into the special forms of the loop at `front`.
    pub(super) fn may_copy(&self, front: &Front) -> bool {
        front.depth + 1 == self.nest.loops.len()
            && !self.is_in_vectors(front)
            && self.nest.cost <= COPIED_COST
    }

    pub fn merge(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let (mut needs, mut roots) = self.needs(front);
        // In an intersection, a level that is searched in constant time leaves the stepping to another.
        let is_direct =
            |root: usize| needs.cursors.get(root).map(|cursor| cursor.level.can.is_direct);
        let driver = roots
            .iter()
            .copied()
            .filter(|&root| is_direct(root).is_some())
            .min_by_key(|&root| is_direct(root));
        roots.retain(|&root| is_direct(root) != Some(true) || Some(root) == driver);
        // A flag that asks for every index is tested once, ahead of the loop.
        let (mut needs_all, mut rest) = (self.b.truth(false), Vec::new());
        if roots.len() == 1 && self.may_copy(front) {
            for part in needs.parts(&roots, |need| matches!(need, Need::Either(..))) {
                match needs.all[part] {
                    Need::Flag(flag) => needs_all = self.b.or(needs_all, flag),
                    Need::Either(..) => {}
                    _ => rest.push(part),
                }
            }
        }
        if let Some(root) =
            rest.into_iter().reduce(|left, right| needs.push(Need::Either(left, right)))
        {
            roots = vec![root];
        }
        self.branch(needs_all, Likelihood::Rare, |this, needs_all| {
            this.form(front, &needs, if needs_all { &[] } else { &roots }, totals)
        })
    }

    fn form(
        &mut self,
        front: &Front,
        needs: &Needs,
        roots: &[usize],
        totals: &[Value],
    ) -> Vec<Value> {
        let list = |at: usize| needs.cursors.get(at).filter(|cursor| cursor.is_plain_list());
        let takes_runs = self.next_loop(front).kind != LoopKind::Merge(Stretch::Apart);
        match (roots, roots.first().map(|&root| needs.all[root])) {
            ([_], Some(Need::Cursor(only))) if needs.cursors[only].step == 1 && !takes_runs => {
                self.single(front, &needs.cursors[only], totals)
            }
            ([_], Some(Need::Either(a, b)))
                if self.may_copy(front)
                    && let Some((a, b)) = list(a).zip(list(b)) =>
            {
                self.union(front, [a, b], totals)
            }
            (&[a, b], _) if let Some((a, b)) = list(a).zip(list(b)) => {
                self.intersection(front, [a, b], totals)
            }
            _ => self.general(front, &General::new(needs, roots, takes_runs), totals),
        }
    }

    /// A loop that carries `cursors` and the totals, while each cursor named in `limits` is below its
    /// limit. It ends early at the reducer's annihilator, and sums in blocks if need be.
    pub(super) fn sweep(
        &mut self,
        front: &Front,
        cursors: &[Value],
        limits: &[(usize, Value)],
        totals: &[Value],
        body: impl FnOnce(&mut Self, &[Value], &[Value]) -> [Vec<Value>; 2],
    ) -> [Vec<Value>; 2] {
        let reduction = self.nest.reduction.as_ref().filter(|_| !totals.is_empty());
        let exit = reduction
            .and_then(|reduction| reduction.exit)
            .filter(|_| totals.len() == 1 && !self.is_in_vectors(front));
        let (exit, is_blocked) = (
            exit.map(|exit| self.b.constant(exit)),
            reduction.is_some_and(|reduction| reduction.is_blocked),
        );
        let (count, both) = (cursors.len(), cursors.len() + totals.len());
        // The one further word counts the steps of a block, or is 1 once the exit is reached.
        let further = |b: &mut Builder, totals: &[Value], steps: Option<Value>| match (exit, steps)
        {
            (Some(exit), _) => {
                let is_done = b.eq(totals[0], exit);
                Some(b.count_if(is_done))
            }
            (None, Some(steps)) => Some(b.offset(steps, 1)),
            (None, None) => is_blocked.then(|| b.word(0)),
        };
        let run = |this: &mut Self, cursors: &[Value], totals: &[Value]| {
            let first = further(this.b, totals, None);
            let limit =
                first.map(|_| (both, this.b.word(if exit.is_some() { 1 } else { SERIAL_BLOCK })));
            let initial = [cursors, totals, first.as_slice()].concat();
            this.repeat(&initial, &[limits, limit.as_slice()].concat(), |this, carried| {
                let [cursors, totals] = body(this, &carried[..count], &carried[count..both]);
                let next = further(this.b, &totals, carried.get(both).copied());
                [&cursors[..], &totals, next.as_slice()].concat()
            })
        };
        let last = if is_blocked {
            let starts = self.identities().repeat(totals.len());
            self.repeat(&[cursors, totals, &starts].concat(), limits, |this, carried| {
                let block = run(this, &carried[..count], &carried[both..]);
                let ends: Vec<_> = (count..both)
                    .map(|at| this.end_block(&carried[at..=at], &block[at..=at]))
                    .collect();
                let [sums, starts] =
                    [0, 1].map(|part| Vec::from_iter(ends.iter().map(|end| end[part])));
                [&block[..count], &sums, &starts].concat()
            })
        } else {
            run(self, cursors, totals)
        };
        [last[..count].into(), last[count..both].into()]
    }

    fn general(&mut self, front: &Front, general: &General<'_>, totals: &[Value]) -> Vec<Value> {
        let [start, end] = self.ranges[&self.next_loop(front).index];
        let mut initial = vec![start];
        for cursor in general.cursors() {
            let entry = cursor.first_entry(self.b, start);
            initial.append(&mut cursor.head(self.b, entry));
        }
        let [_, totals] =
            self.sweep(front, &initial, &[(0, end)], totals, |this, carried, totals| {
                // It may step through every index, however few are stored.
                this.b.poll(&this.nest.place);
                let (from, mut words) = (carried[0], &carried[1..]);
                let heads: Vec<_> =
                    general.cursors().map(|cursor| cursor.take_head(&mut words)).collect();
                let next = general.next_index(this.b, &heads, [from, end]);
                let jumps = general.pace == Pace::Union && !general.roots.is_empty();
                let (at, holds) = if jumps {
                    (next, this.b.lt(next, end))
                } else {
                    (from, this.b.eq(next, from))
                };
                let results = this.branch(holds, Likelihood::Usual, |this, holds| {
                    if !holds {
                        return [&[next], totals].concat();
                    }
                    let mut inner = this.enter(front, at);
                    let following = general.place(this.b, &mut inner, &heads, [at, end]);
                    [vec![following], this.inside(&inner, totals)].concat()
                });
                let heads = general.cursors().zip(heads).flat_map(|(cursor, head)| {
                    cursor.catch_up(this.b, head, results[0], general.pace)
                });
                [[results[0]].into_iter().chain(heads).collect(), results[1..].into()]
            });
        totals
    }
}
