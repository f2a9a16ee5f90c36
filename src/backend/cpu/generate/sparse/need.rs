//! What the support asks of one loop, in terms of the fibres that the loop can step through.

use rustc_hash::FxHashMap;

use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::level::{Fibre, Level};
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::{Builder, Value};
use crate::ir::Op;
use crate::limits::{MAX_COEFFICIENT, MAX_EXTENT};
use crate::loops::DescentId;
use crate::world::Prim;

/// A subscript with a larger offset than this never comes within any extent.
pub(super) const FARTHEST_OFFSET: i64 = (MAX_COEFFICIENT + 2) * MAX_EXTENT;

/// A fibre, whose coordinate is `step × index + offset`.
pub(super) struct Cursor {
    pub id: DescentId,
    pub level: Box<dyn Level>,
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

    pub fn is_plain_list(&self) -> bool {
        self.step == 1 && self.level.traits().is_list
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
}

impl Generator<'_> {
    /// The fibres of the loop at `front`, and the needs that each iteration must meet.
    pub(super) fn needs(&mut self, walk: &Walk<'_>, front: &Front) -> (Needs, Vec<usize>) {
        let (program, traversal, each) =
            (self.program, walk.traversal(), walk.nest.loops[front.depth]);
        let conjuncts = program.operands_of(Prim::And, traversal.support);
        let is_cut = walk.nest.split == Some(each.index)
            || conjuncts.iter().any(|&atom| self.closing(walk, front, atom).is_some());
        let own = traversal
            .descents
            .iter()
            .filter(|(_, descent)| descent.depth == front.depth + 1 && descent.steps);
        let cursors: Vec<_> = own
            .map(|(id, descent)| self.cursor(walk, front, id, descent.is_whole && !is_cut))
            .collect();
        let mut needs = Needs { all: (0..cursors.len()).map(Need::Cursor).collect(), cursors };
        let mut known = FxHashMap::default();
        for part in program.formula(traversal.support).into_iter().filter(|_| each.skips) {
            let cursor = traversal
                .path(part)
                .find_map(|id| needs.cursors.iter().position(|cursor| cursor.id == id));
            let number = match (program.graph[part].op, cursor, self.closing(walk, front, part)) {
                (Op::Prim(prim @ (Prim::And | Prim::Or)), ..) => {
                    let [a, b] = [0, 1].map(|at| known[&program.graph[part].args[at]]);
                    self.join(&mut needs, prim, a, b)
                }
                (_, Some(cursor), _) => cursor,
                (_, _, Some(inequality)) if !conjuncts.contains(&part) => {
                    needs.push(Need::Interval(self.solved(
                        front,
                        each.index,
                        &inequality,
                        self.ranges[&each.index],
                    )))
                }
                _ => needs.push(Need::Flag(self.may_hold(walk, front, part))),
            };
            known.insert(part, number);
        }
        // The guards of this loop and of those outside it see to the flags.
        let is_both = |need| matches!(need, Need::Both(..));
        let mut roots = needs.parts(known.get(&traversal.support).copied().as_slice(), is_both);
        roots.retain(|&root| !matches!(needs.all[root], Need::Both(..) | Need::Flag(_)));
        (needs, roots)
    }

    fn join(&mut self, needs: &mut Needs, prim: Prim, a: usize, b: usize) -> usize {
        let is_neutral = |at: usize| match needs.all[at] {
            Need::Flag(flag) => {
                self.b.function.integer(flag).map(|flag| (flag != 0) == (prim == Prim::And))
            }
            _ => None,
        };
        let need = match ([a, b].map(is_neutral), [a, b].map(|at| needs.all[at])) {
            _ if a == b => return a,
            ([Some(true), _] | [_, Some(false)], _) => return b,
            ([Some(false), _] | [_, Some(true)], _) => return a,
            (_, [Need::Flag(a), Need::Flag(b)]) => Need::Flag(self.b.prim(prim, &[a, b])),
            _ if prim == Prim::And => Need::Both(a, b),
            _ => Need::Either(a, b),
        };
        needs.push(need)
    }

    pub(super) fn cursor(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        id: DescentId,
        is_whole: bool,
    ) -> Cursor {
        let (descent, index) = (&walk.traversal().descents[id], walk.nest.loops[front.depth].index);
        let (level, parent) =
            (self.level(descent.tensor, descent.level), self.parent_of(walk, front, id));
        let step = self
            .program
            .affine(descent.subscript)
            .expect("a subscript that steps is affine")
            .coefficient(index);
        let mut state = walk.state(front);
        state.point = state.point.with(index, self.b.word(0), 0);
        let mut offset = self.subscript(&mut state, descent.subscript).value(&mut self.b);
        if !descent.is_proven {
            let [least, most] = [-FARTHEST_OFFSET, FARTHEST_OFFSET].map(|value| self.b.word(value));
            offset = self.b.max(offset, least);
            offset = self.b.min(offset, most);
        }
        Cursor { id, fibre: self.fibre(&*level, &parent), level, step, offset, is_whole }
    }
}
