//! What the support asks of one loop, in terms of the fibres that the loop can step through.

use rustc_hash::FxHashMap;

use crate::ir::Op;
use crate::limits::{MAX_COEFFICIENT, MAX_EXTENT};
use crate::loops::{Builder, Sum, Value};
use crate::lower::level::{Fibre, Position, TensorLevel};
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::IteratorId;
use crate::tensor::EntryKind;
use crate::world::Prim;

/// A subscript with a larger offset than this never comes within any extent.
pub(super) const FARTHEST_OFFSET: i64 = (MAX_COEFFICIENT + 2) * MAX_EXTENT;

/// A fibre, whose coordinate is `step × index + offset`.
pub(super) struct Cursor {
    pub id: IteratorId,
    pub level: TensorLevel,
    pub fibre: Fibre,
    pub step: i64,
    pub offset: Value,
    /// Whether every entry lies within the loop's range.
    pub is_whole: bool,
}

impl Cursor {
    pub fn coordinate(&self, b: &mut Builder, index: Value) -> Value {
        let scaled = b.scale(index, self.step);
        b.add(scaled, self.offset)
    }

    /// The index at which an entry starts, if the step is 1.
    pub fn index_of(&self, b: &mut Builder, entry: Sum) -> Value {
        let coordinate = self.level.code.start(b, entry);
        b.sub(coordinate, self.offset)
    }

    /// The first entry from `from` on that reaches an index.
    pub fn seek(&self, b: &mut Builder, from: Value, index: Value) -> Value {
        let coordinate = self.coordinate(b, index);
        self.level.code.seek(b, &self.fibre, from, coordinate)
    }

    /// The first entry that reaches the start of the loop's range.
    pub fn first_entry(&self, b: &mut Builder, start: Value) -> Value {
        if self.is_whole { self.fibre.begin } else { self.seek(b, self.fibre.begin, start) }
    }

    /// The position of an index that an entry covers.
    pub fn position(&self, b: &mut Builder, entry: Sum, index: Value) -> Position {
        let coordinate = self.coordinate(b, index);
        self.level.code.position(b, &self.fibre, entry, coordinate)
    }

    pub fn is_plain_list(&self) -> bool {
        self.step == 1 && self.level.can.entries == EntryKind::Listed
    }
}

/// A set of values of the loop's index.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Need {
    /// All or none.
    Flag(Value),
    Cursor(usize),
    Interval([Value; 2]),
    /// Of two earlier needs.
    Both(usize, usize),
    Either(usize, usize),
}

pub(super) struct Needs {
    pub cursors: Vec<Cursor>,
    /// Each comes after its parts. The first are the cursors.
    pub all: Vec<Need>,
}

impl Needs {
    pub fn push(&mut self, need: Need) -> usize {
        self.all.push(need);
        self.all.len() - 1
    }

    /// The distinct needs that `roots` are made of, themselves included, each after its parts.
    /// `enters` says which kinds are taken apart.
    pub fn parts(&self, roots: &[usize], enters: impl Fn(Need) -> bool) -> Vec<usize> {
        let mut used = vec![false; self.all.len()];
        roots.iter().for_each(|&root| used[root] = true);
        for (at, &need) in self.all.iter().enumerate().rev() {
            if let Need::Both(a, b) | Need::Either(a, b) = need
                && used[at]
                && enters(need)
            {
                (used[a], used[b]) = (true, true);
            }
        }
        (0..used.len()).filter(|&at| used[at]).collect()
    }

    /// The `And` or the `Or` of two needs.
    fn join(&mut self, b: &mut Builder, prim: Prim, [left, right]: [usize; 2]) -> usize {
        let is_neutral = |at: usize| match self.all[at] {
            Need::Flag(flag) => b.integer(flag).map(|flag| (flag != 0) == (prim == Prim::And)),
            _ => None,
        };
        let need = match ([left, right].map(is_neutral), [left, right].map(|at| self.all[at])) {
            _ if left == right => return left,
            ([Some(true), _] | [_, Some(false)], _) => return right,
            ([Some(false), _] | [_, Some(true)], _) => return left,
            (_, [Need::Flag(left), Need::Flag(right)]) => Need::Flag(b.prim(prim, &[left, right])),
            _ if prim == Prim::And => Need::Both(left, right),
            _ => Need::Either(left, right),
        };
        self.push(need)
    }
}

impl NestLowering<'_> {
    /// The fibres of the loop at `front`, and the needs that each iteration must meet.
    pub(super) fn needs(&mut self, front: &Front) -> (Needs, Vec<usize>) {
        let (program, traversal, each) = (self.cx.program, self.traversal(), self.next_loop(front));
        let conjuncts = program.operands_of(Prim::And, traversal.support);
        let lacks_first = self.nest.scan.is_some()
            && self.reduction().start.is_none()
            && front.depth == self.nest.fold_depth;
        let is_cut = self.is_cut(each.index)
            || lacks_first
            || conjuncts.iter().any(|&atom| self.closing(front, atom).is_some());
        let stepping = traversal
            .iterators
            .iter()
            .filter(|(_, iterator)| iterator.depth == front.depth + 1 && iterator.steps);
        let cursors: Vec<_> = stepping
            .map(|(id, iterator)| self.cursor(front, id, iterator.is_whole && !is_cut))
            .collect();
        let mut needs = Needs { all: (0..cursors.len()).map(Need::Cursor).collect(), cursors };
        let mut known = FxHashMap::default();
        for part in program.formula(traversal.support).into_iter().filter(|_| each.skips) {
            let cursor = traversal
                .path(part)
                .find_map(|id| needs.cursors.iter().position(|cursor| cursor.id == id));
            let number = match (program.graph[part].op, cursor, self.closing(front, part)) {
                (Op::Prim(prim @ (Prim::And | Prim::Or)), ..) => {
                    needs.join(self.b, prim, [0, 1].map(|at| known[&program.graph[part].args[at]]))
                }
                (_, Some(cursor), _) => cursor,
                (_, _, Some(inequality)) if !conjuncts.contains(&part) => needs.push(
                    Need::Interval(self.solved(front, &inequality, self.ranges[&each.index])),
                ),
                _ => needs.push(Need::Flag(self.may_hold(front, part))),
            };
            known.insert(part, number);
        }
        // The guards of this loop and of those outside it see to the flags.
        let is_both = |need| matches!(need, Need::Both(..));
        let mut roots = needs.parts(known.get(&traversal.support).copied().as_slice(), is_both);
        roots.retain(|&root| !matches!(needs.all[root], Need::Both(..) | Need::Flag(_)));
        (needs, roots)
    }

    pub(super) fn cursor(&mut self, front: &Front, id: IteratorId, is_whole: bool) -> Cursor {
        let (iterator, index) = (&self.traversal().iterators[id], self.next_loop(front).index);
        let (level, parent) = (self.level_of(id), self.parent_of(front, id));
        let step = self
            .cx
            .program
            .affine(iterator.subscript)
            .expect("a subscript that steps is affine")
            .coefficient(index);
        let zero = self.b.word(0);
        let mut offset = self.at(&self.enter(front, zero)).subscript_value(iterator.subscript);
        if !iterator.is_proven {
            let [least, most] = [-FARTHEST_OFFSET, FARTHEST_OFFSET].map(|value| self.b.word(value));
            offset = self.b.max(offset, least);
            offset = self.b.min(offset, most);
        }
        Cursor { id, fibre: level.fibre(self.b, &parent), level, step, offset, is_whole }
    }
}
