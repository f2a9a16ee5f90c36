//! Generates what a nest does with sparse tensors: enters their levels, skips the points at which
//! the support is false, and accounts for those.

mod ahead;
mod bounds;
mod merge;
mod need;
mod special;
mod spread;
mod write;

use std::rc::Rc;

use rustc_hash::FxHashMap;
pub(super) use spread::Spread;
pub(super) use write::Writer;

use super::Generator;
use super::expr::Evaluation;
use super::level::Position;
use super::nest::{Front, Walk};
use crate::backend::cpu::machine::Value;
use crate::ir::{Expr, Op};
use crate::loops::{DescentId, Loop, LoopKind, Stretch, Traversal};
use crate::tensor::Scalar;
use crate::world::Prim;

impl Front {
    /// The points of a front differ only in dense indices, so they share their positions.
    fn set(&mut self, id: DescentId, position: Position) {
        let mut positions = Rc::default();
        self.points.iter_mut().for_each(|point| positions = std::mem::take(&mut point.positions));
        Rc::make_mut(&mut positions)[id] = Some(position);
        self.points.iter_mut().for_each(|point| point.positions = positions.clone());
    }

    fn position(&self, id: DescentId) -> Option<&Position> {
        self.points[0].positions[id].as_ref()
    }
}

impl<'a> Walk<'a> {
    fn traversal(&self) -> &'a Traversal {
        self.nest.traversal.as_ref().expect("the nest is sparse")
    }

    /// An evaluation of what the points of a front have in common.
    fn state(&self, front: &Front) -> Evaluation<'_> {
        Evaluation::new(&self.facts, &front.points[0], &[])
    }

    /// How many loops must be open for an expression to have a value.
    fn depth_of(&self, generator: &Generator<'_>, expr: Expr) -> usize {
        let indices = &generator.program.graph[expr].indices;
        self.nest
            .loops
            .iter()
            .rposition(|each| indices.contains(&each.index))
            .map_or(0, |at| at + 1)
    }
}

impl Generator<'_> {
    fn parent_of(&mut self, walk: &Walk<'_>, front: &Front, id: DescentId) -> Position {
        let parent = walk.traversal().descents[id].parent.and_then(|parent| front.position(parent));
        parent.cloned().unwrap_or_else(|| Position::root(&mut self.b))
    }

    /// Continues inside the loop that `front` has just entered, if the support may hold there.
    pub(super) fn descend(
        &mut self,
        walk: &Walk<'_>,
        traversal: &Traversal,
        mut front: Front,
        accumulators: &[Value],
    ) -> Vec<Value> {
        let mut searched = false;
        for (id, descent) in traversal.descents.iter() {
            if descent.depth == front.depth && !descent.is_band && front.position(id).is_none() {
                let position = self.uncounted(|this| this.search(walk, &front, id));
                searched |= self.b.function.integer(position.present).is_none();
                front.set(id, position);
            }
        }
        let Some(each) = walk.nest.loops[..front.depth].last().filter(|each| each.skips) else {
            return self.visit(walk, &front, accumulators);
        };
        let holds = self.uncounted(|this| this.guard(walk, &front, each, searched));
        let is_look_up =
            |position: &Position| position.value.is_some() && position.present == holds;
        let speculates = traversal.speculates
            && !accumulators.is_empty()
            && each.gap.is_none()
            && traversal.spread.and_then(|id| front.position(id)).is_some_and(is_look_up);
        let present = self.b.constant(Scalar::Bool(true));
        for atom in self.program.operands_of(Prim::And, traversal.support) {
            if let Some((id, position)) =
                traversal.path(atom).find_map(|id| Some((id, front.position(id)?.clone())))
            {
                front.set(id, Position { present, ..position });
            }
        }
        if speculates {
            let next = self.visit(walk, &front, accumulators);
            return next
                .into_iter()
                .zip(accumulators)
                .map(|(next, &old)| self.b.select(holds, next, old))
                .collect();
        }
        self.branch(holds, false, |this, holds| {
            if holds { this.visit(walk, &front, accumulators) } else { accumulators.to_vec() }
        })
    }

    /// Takes a descent that no loop steps through.
    fn search(&mut self, walk: &Walk<'_>, front: &Front, id: DescentId) -> Position {
        let (descent, mut parent) =
            (&walk.traversal().descents[id], self.parent_of(walk, front, id));
        let level = self.level(descent.tensor, descent.level);
        if descent.is_proven {
            let coordinate = self.subscript(&mut walk.state(front), descent.subscript);
            return self
                .look_up(walk, front, id, &coordinate)
                .unwrap_or_else(|| self.locate(&*level, parent, coordinate));
        }
        let axis = self.levels(descent.tensor)[descent.level].0;
        // Where an inner loop is empty, the subscript is not evaluated as written, and must not fail.
        let mut has_points = self.b.constant(Scalar::Bool(true));
        for each in walk.nest.loops[front.depth..].iter().filter(|_| descent.fails) {
            let [start, end] = self.ranges[&each.index];
            let is_filled = self.b.lt(start, end);
            has_points = self.b.and(has_points, is_filled);
        }
        let coordinate = self.branch(has_points, false, |this, has_points| {
            if !has_points {
                return vec![this.b.word(-1)];
            }
            let coordinate =
                this.subscript(&mut walk.state(front), descent.subscript).value(&mut this.b);
            if descent.fails {
                this.check_subscript(
                    descent.tensor,
                    axis,
                    coordinate,
                    this.program.graph.place(descent.access),
                );
            }
            vec![coordinate]
        })[0];
        let within = self.b.within(coordinate, self.tensors[&descent.tensor].shape[axis]);
        parent.present = self.b.and(parent.present, within);
        self.locate(&*level, parent, coordinate.into())
    }

    /// Whether the support may hold in an iteration, beyond what its loop has made sure of.
    /// `searched` says that some level was not stepped through.
    fn guard(&mut self, walk: &Walk<'_>, front: &Front, each: &Loop, searched: bool) -> Value {
        let (program, traversal) = (self.program, walk.traversal());
        let is_new = |depth: usize| {
            depth == front.depth || front.depth == traversal.first + 1 && depth < front.depth
        };
        let is_bound = |this: &Self, atom| {
            walk.depth_of(this, atom) == front.depth && program.inequality(atom).is_some()
        };
        let is_test = |this: &Self, &atom: &Expr| {
            !matches!(program.graph[atom].op, Op::Stored(..))
                && is_new(walk.depth_of(this, atom))
                && !is_bound(this, atom)
        };
        let mut holds = self.b.constant(Scalar::Bool(true));
        for conjunct in program.operands_of(Prim::And, traversal.support) {
            let is_open = match program.graph[conjunct].op {
                Op::Stored(..) | Op::Const(_) => true,
                Op::Prim(Prim::Or) => {
                    let is_first = traversal.first > 0 && front.depth == traversal.first + 1;
                    searched
                        || is_first
                        || each.kind == LoopKind::Serial
                        || program.atoms(conjunct).iter().any(|atom| is_test(self, atom))
                }
                _ => is_test(self, &conjunct),
            };
            if is_open {
                let mut values = FxHashMap::default();
                for part in program.formula(conjunct) {
                    let value = match (program.graph[part].op, &program.graph[part].args) {
                        (Op::Prim(prim @ (Prim::And | Prim::Or)), args) => {
                            self.b.prim(prim, &[values[&args[0]], values[&args[1]]])
                        }
                        _ => self.may_hold(walk, front, part),
                    };
                    values.insert(part, value);
                }
                holds = self.b.and(holds, values[&conjunct]);
            }
        }
        holds
    }

    /// Whether an atom may hold at some point inside `front`.
    fn may_hold(&mut self, walk: &Walk<'_>, front: &Front, atom: Expr) -> Value {
        match self.program.graph[atom].op {
            Op::Stored(..) => self.reached(&walk.state(front), atom).1.present,
            _ if walk.depth_of(self, atom) <= front.depth => {
                self.eval(&mut walk.state(front), atom)
            }
            _ => self.b.constant(Scalar::Bool(true)),
        }
    }

    /// An iteration that is not skipped.
    fn visit(&mut self, walk: &Walk<'_>, front: &Front, accumulators: &[Value]) -> Vec<Value> {
        let (each, mut accumulators) =
            (walk.nest.loops[..front.depth].last(), accumulators.to_vec());
        if let Some(&Loop { index, gap: Some(gap), .. }) = each {
            let (last, taken) =
                (self.counters.len() - 1, front.stretch.unwrap_or_else(|| self.b.word(1)));
            let mut done = self.counters[last];
            if !walk.reduction().reorders {
                let (at, _) = front.points[0].get(index).expect("the loop is open");
                let skipped = self.b.sub(at, done);
                (accumulators[0], done) =
                    (self.fold_with(walk, front, gap, &[accumulators[0], skipped]), at);
            }
            self.counters[last] = self.b.add(done, taken);
        }
        let inner = |this: &mut Self, accumulators: &[Value]| {
            let results = this
                .with_spread(walk, front, |this, front| this.proceed(walk, front, accumulators));
            this.end_fibre(walk, front);
            results
        };
        let (Some(count), Some(&Loop { kind: LoopKind::Merge(Stretch::Fold(repeat)), .. })) =
            (front.stretch, each)
        else {
            return inner(self, &accumulators);
        };
        let identities = self.identities(walk, front);
        let once = inner(self, &identities);
        let repeated = |(&total, once): (&Value, Value)| {
            self.fold_with(walk, front, repeat, &[total, once, count])
        };
        accumulators.iter().zip(once).map(repeated).collect()
    }

    fn fold_with(&mut self, walk: &Walk<'_>, front: &Front, expr: Expr, params: &[Value]) -> Value {
        let result = self.uncounted(|this| {
            this.eval(&mut Evaluation::new(&walk.facts, &front.points[0], params), expr)
        });
        self.b.splat(result, self.b.ty(params[0]).lanes)
    }

    /// A loop that skips. If it folds its gaps, a counter says how far it has accounted for.
    pub(super) fn skipping(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        accumulators: Vec<Value>,
    ) -> Vec<Value> {
        let Loop { index, gap, .. } = walk.nest.loops[front.depth];
        let whole = self.ranges[&index];
        let narrowed = self.narrowed(walk, front, whole);
        self.ranges.insert(index, narrowed);
        self.counters.extend(gap.map(|_| whole[0]));
        let mut accumulators = self.each(walk, front, accumulators);
        self.ranges.insert(index, whole);
        if let Some(gap) = gap {
            let done = self.counters.pop().expect("the counter is still there");
            let skipped = self.b.sub(whole[1], done);
            accumulators[0] = self.fold_with(walk, front, gap, &[accumulators[0], skipped]);
        }
        accumulators
    }
}
