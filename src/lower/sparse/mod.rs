//! Lowers what a nest does with sparse tensors: enters their levels, skips the points at which
//! the support is false, and accounts for those.

mod ahead;
mod bounds;
mod gaps;
mod lists;
mod merge;
mod need;
mod scattered;
mod special;
mod write;

use std::rc::Rc;

use rustc_hash::FxHashMap;
pub(super) use scattered::Scattered;
pub(super) use write::Slot;

use self::ahead::Prefetch;
use self::write::Writer;
use super::level::{Position, TensorLevel};
use super::nest::{Front, NestLowering};
use crate::ir::{Expr, Op};
use crate::loops::{Build, Likelihood, Value};
use crate::schedule::{Bound, Collection, IteratorId, Loop, LoopKind, Stretch, Traversal, Writes};
use crate::target::tuning::BLIND_COST;
use crate::world::Prim;

/// What a sparse nest finds out before its loops.
#[derive(Default)]
pub(super) struct SparseState {
    writer: Option<Writer>,
    /// The values of the workspace that a fibre is scattered to.
    workspace: Option<Value>,
    prefetch: Option<Prefetch>,
}

impl Front {
    fn set(&mut self, id: IteratorId, position: Position) {
        Rc::make_mut(&mut self.point.positions)[id] = Some(position);
    }

    fn position(&self, id: IteratorId) -> Option<&Position> {
        self.point.positions[id].as_ref()
    }
}

impl<'a> NestLowering<'a> {
    pub fn begin_sparse(&mut self) -> SparseState {
        SparseState {
            writer: self.writer(),
            workspace: self.operand_workspace(),
            prefetch: self.prefetch(),
        }
    }

    fn traversal(&self) -> &'a Traversal {
        self.nest.traversal.as_ref().expect("the nest is sparse")
    }

    /// How many loops must be open for an expression to have a value.
    fn depth_of(&self, expr: Expr) -> usize {
        let indices = &self.cx.program.graph[expr].indices;
        self.nest
            .loops
            .iter()
            .rposition(|each| indices.contains(&each.index))
            .map_or(0, |at| at + 1)
    }

    fn level_of(&self, id: IteratorId) -> TensorLevel {
        let iterator = &self.traversal().iterators[id];
        self.cx.level(self.tensors, iterator.tensor, iterator.level)
    }

    fn parent_of(&mut self, front: &Front, id: IteratorId) -> Position {
        let parent =
            self.traversal().iterators[id].parent.and_then(|parent| front.position(parent));
        parent.cloned().unwrap_or_else(|| Position::root(self.b))
    }

    /// Continues inside the loop that `front` has just entered, if the support may hold there.
    pub fn descend(
        &mut self,
        traversal: &Traversal,
        mut front: Front,
        totals: &[Value],
    ) -> Vec<Value> {
        let mut has_searched = false;
        for (id, iterator) in traversal.iterators.iter() {
            if iterator.depth == front.depth && !iterator.is_band && front.position(id).is_none() {
                let position = self.search(&front, id);
                has_searched |= self.b.integer(position.present).is_none();
                front.set(id, position);
            }
        }
        let Some(each) = self.nest.loops[..front.depth].last().filter(|each| each.skips) else {
            return self.visit(&front, totals);
        };
        let holds = self.guard(&front, each, has_searched);
        let is_look_up =
            |position: &Position| position.value.is_some() && position.present == holds;
        let speculates = traversal.speculates
            && !totals.is_empty()
            && each.gap.is_none()
            && traversal.scattered.and_then(|id| front.position(id)).is_some_and(is_look_up);
        let present = self.b.truth(true);
        for atom in self.cx.program.operands_of(Prim::And, traversal.support) {
            if let Some((id, position)) =
                traversal.path(atom).find_map(|id| Some((id, front.position(id)?.clone())))
            {
                front.set(id, Position { present, ..position });
            }
        }
        if self.collects_blindly(&front, each, has_searched) && self.b.integer(holds).is_none() {
            return self.visit(&Front { counts: Some(holds), ..front }, totals);
        }
        if speculates {
            let next = self.visit(&front, totals);
            return next
                .into_iter()
                .zip(totals)
                .map(|(next, &old)| self.b.select(holds, next, old))
                .collect();
        }
        self.branch(holds, Likelihood::Usual, |this, holds| {
            if holds { this.visit(&front, totals) } else { totals.into() }
        })
    }

    /// Whether a point that goes to a dense workspace costs less than a branch on the dense data that guards it, as in a search.
    fn collects_blindly(&self, front: &Front, each: &Loop, has_searched: bool) -> bool {
        let (nest, traversal) = (self.nest, self.traversal());
        let is_collected = |writes: &Writes| {
            writes.collection == Collection::Dense && !writes.delivery.keeps_zeros
        };
        nest.sparse_writes().is_some_and(is_collected)
            && nest.writes[0].bounds.iter().all(|bound| *bound == Bound::Proven)
            && [nest.loops.len(), nest.fold_depth] == [front.depth; 2]
            && nest.cost <= BLIND_COST
            && traversal.speculates
            && traversal.scattered.is_none()
            && each.gap.is_none()
            && !has_searched
    }

    /// Enters a level that no loop steps through.
    fn search(&mut self, front: &Front, id: IteratorId) -> Position {
        let (iterator, level) = (&self.traversal().iterators[id], self.level_of(id));
        let mut parent = self.parent_of(front, id);
        if iterator.is_proven {
            let coordinate = self.at(front).subscript(iterator.subscript);
            return self
                .look_up(front, id, &coordinate)
                .unwrap_or_else(|| level.locate(self.b, parent, coordinate));
        }
        // Where an inner loop is empty, the subscript is not evaluated as written, and must not fail.
        let (nest, ranges) = (self.nest, self.ranges.clone());
        let is_evaluated = if iterator.fails {
            self.at(front).has_points(nest, &ranges)
        } else {
            self.b.truth(true)
        };
        let coordinate = self.branch(is_evaluated, Likelihood::Usual, |this, is_evaluated| {
            if !is_evaluated {
                return vec![this.b.word(-1)];
            }
            let (place, mut evaluator) =
                (this.cx.program.graph.place(iterator.access), this.at(front));
            let coordinate = evaluator.subscript_value(iterator.subscript);
            if iterator.fails {
                evaluator.check_subscript(iterator.tensor, level.axis, coordinate, place);
            }
            vec![coordinate]
        })[0];
        let is_within = self.b.within(coordinate, self.tensors[&iterator.tensor].shape[level.axis]);
        parent.present = self.b.and(parent.present, is_within);
        level.locate(self.b, parent, coordinate.into())
    }

    /// Whether the support may hold in an iteration, beyond what its loop has made sure of.
    /// `has_searched` says that some level was not stepped through.
    fn guard(&mut self, front: &Front, each: &Loop, has_searched: bool) -> Value {
        let (program, traversal) = (self.cx.program, self.traversal());
        let is_new = |depth: usize| {
            depth == front.depth || front.depth == traversal.first + 1 && depth < front.depth
        };
        let is_bound = |this: &Self, atom| {
            this.depth_of(atom) == front.depth && program.inequality(atom).is_some()
        };
        let is_test = |this: &Self, &atom: &Expr| {
            !matches!(program.graph[atom].op, Op::Stored(..))
                && is_new(this.depth_of(atom))
                && !is_bound(this, atom)
        };
        let mut holds = self.b.truth(true);
        for conjunct in program.operands_of(Prim::And, traversal.support) {
            let is_open = match program.graph[conjunct].op {
                Op::Stored(..) | Op::Const(_) => true,
                Op::Prim(Prim::Or) => {
                    let is_first = traversal.first > 0 && front.depth == traversal.first + 1;
                    has_searched
                        || is_first
                        || each.kind == LoopKind::Serial
                        || program.atoms(conjunct).iter().any(|atom| is_test(self, atom))
                }
                _ => is_test(self, &conjunct),
            };
            if is_open {
                let may_hold = self.formula_may_hold(front, conjunct);
                holds = self.b.and(holds, may_hold);
            }
        }
        holds
    }

    fn formula_may_hold(&mut self, front: &Front, formula: Expr) -> Value {
        let (program, mut values) = (self.cx.program, FxHashMap::default());
        for part in program.formula(formula) {
            let value = match (program.graph[part].op, &program.graph[part].args) {
                (Op::Prim(prim @ (Prim::And | Prim::Or)), args) => {
                    self.b.prim(prim, &[values[&args[0]], values[&args[1]]])
                }
                _ => self.may_hold(front, part),
            };
            values.insert(part, value);
        }
        values[&formula]
    }

    /// Whether an atom may hold at some point inside `front`.
    fn may_hold(&mut self, front: &Front, atom: Expr) -> Value {
        match self.cx.program.graph[atom].op {
            Op::Stored(..) => self.at(front).reached(atom).1.present,
            _ if self.depth_of(atom) <= front.depth => self.at(front).eval(atom),
            _ => self.b.truth(true),
        }
    }

    /// An iteration that is not skipped.
    fn visit(&mut self, front: &Front, totals: &[Value]) -> Vec<Value> {
        let totals = self.pass_gaps(front, totals);
        let inner = |this: &mut Self, totals: &[Value]| {
            let front = &this.begin_fibre(front);
            let results = this.with_scattered(front, |this, front| this.proceed(front, totals));
            this.end_fibre(front);
            results
        };
        let kind = self.nest.loops[..front.depth].last().map(|each| each.kind);
        let (Some(count), Some(LoopKind::Merge(Stretch::Fold(repeat)))) = (front.run, kind) else {
            return inner(self, &totals);
        };
        let identities = self.identities();
        let once = inner(self, &identities);
        vec![self.at(front).with_params(&[totals[0], once[0], count]).eval(repeat)]
    }
}
