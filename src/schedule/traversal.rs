//! Schedules a planned sparse statement: finds the loop in which each level is entered, and marks
//! the loops that merge, skip and vectorise.

use cranelift_entity::PrimaryMap;
use rustc_hash::{FxHashMap, FxHashSet};

use super::nest::{Setting, next_totals};
use super::order::{Liberties, vector_choice};
use super::registers::{Fit, Rows};
use crate::ir::{
    Args, Base, Expr, IndexId, IndexSet, Op, Outside, Program, Sparsity, Statement, TensorId,
};
use crate::schedule::{
    Collection, Gap, IteratorId, LevelIterator, Loop, LoopKind, Stretch, Traversal, Writes,
};
use crate::target::tuning::MAX_LINKS;
use crate::tensor::{Capabilities, DType, Delivery, EntryKind, IndexWidth, Level};
use crate::world::Prim;

pub(super) struct Traverser<'a> {
    pub program: &'a mut Program,
    pub statement: &'a Statement,
    pub sparsity: &'a Sparsity,
    pub setting: Setting<'a>,
    pub may: &'a Liberties,
}

impl Traverser<'_> {
    /// The loops, the traversal, and the bodies at the points that are visited.
    pub fn traverse(mut self) -> (Vec<Loop>, Traversal, Args) {
        let (order, vector) = self.order();
        let mut traversal = self.iterators(&order, vector);
        let loops: Vec<_> =
            (0..order.len()).map(|at| self.each(&traversal, &order, at, vector)).collect();
        let bodies: Args =
            self.statement.bodies().map(|body| self.simplified(&traversal, &order, body)).collect();
        let body = bodies[0];
        let (program, statement) = (&*self.program, self.statement);
        let is_proven = |(access, _)| self.setting.extents.is_inside(program, statement, access);
        let reducer = statement.operator().map(|reducer| program.functions[reducer].body);
        traversal.speculates = reducer.is_some_and(|reducer| !program.graph[reducer].can_fail)
            && !program.graph[body].can_fail
            && program.accesses([body]).into_iter().all(is_proven);
        traversal.scattered = self.scattered(&traversal, order.len()).filter(|_| self.may.optimize);
        traversal.vanishes = self.vanishes(&traversal, body);
        let is_lead = |iterator: &&LevelIterator| {
            iterator.level == 0 && iterator.depth == 1 && iterator.is_whole
        };
        traversal.lead = traversal.iterators.values().find(is_lead).map(|iterator| iterator.tensor);
        traversal.writes = self
            .writes(loops.last().is_some_and(|last| last.kind == LoopKind::Merge(Stretch::Write)));
        (loops, traversal, bodies)
    }

    fn fit(&self) -> Fit<'_> {
        Fit { program: self.program, statement: self.statement, target: self.setting.target }
    }

    fn conjuncts(&self) -> Vec<Expr> {
        self.program.operands_of(Prim::And, self.sparsity.support)
    }

    /// The planned order, with one index that no sparse level has moved to where it vectorises.
    fn order(&self) -> (IndexSet, Option<IndexId>) {
        let (program, statement, planned) =
            (&*self.program, self.statement, self.statement.indices());
        let may_move =
            self.may.optimize && self.sparsity.gaps.is_empty() && statement.scan().is_none();
        let Some(outputs) = self.may.outputs.as_ref().filter(|_| may_move) else {
            return (planned, None);
        };
        let pinned = program.box_depth(statement);
        let moved = |index: IndexId| {
            let mut order = planned.clone();
            order.retain(|other| *other != index);
            let after_outputs =
                order.iter().rposition(|other| outputs.contains(other)).map_or(0, |last| last + 1);
            order.insert(
                if outputs.contains(&index) { after_outputs.max(pinned) } else { order.len() },
                index,
            );
            order
        };
        let accesses = program.accesses(statement.bodies().chain([self.sparsity.support]));
        let (atoms, conjuncts) = (program.atoms(self.sparsity.support), self.conjuncts());
        let is_free = |&index: &IndexId| {
            let uses = |&expr: &Expr| program.graph[expr].indices.contains(&index);
            let is_bound = |atom: &Expr| {
                conjuncts.contains(atom)
                    && program.inequality(*atom).is_some()
                    && moved(index).last() == Some(&index)
            };
            // A band that every point needs is a dense stretch, which bounds the innermost loop.
            let is_band = |(access, tensor): (Expr, TensorId)| {
                let (node, ty) = (&program.graph[access], &program.tensors[tensor].ty);
                let is_same = |&atom: &Expr| {
                    program.graph[atom].op == Op::Stored(tensor, Outside::Absent)
                        && program.graph[atom].args == node.args
                };
                ty.storage.as_ref().is_some_and(|storage| {
                    storage.tiers[ty.rank() - 1].capabilities().entries == EntryKind::Band
                }) && conjuncts.iter().any(is_same)
                    && moved(index).last() == Some(&index)
                    && program.is_contiguous(tensor, node.subscripts(), index)
                    && self.setting.extents.is_inside(program, statement, access)
            };
            let is_stored = |atom: &&Expr| matches!(program.graph[**atom].op, Op::Stored(..));
            let is_writable = !program.tensors[statement.tensor].ty.is_sparse();
            (if outputs.contains(&index) { is_writable } else { self.may.reorders })
                && accesses.iter().all(|&access| {
                    is_band(access) || !program.level_subscripts(access.0).iter().any(uses)
                })
                && atoms.iter().filter(|atom| !is_stored(atom) && uses(atom)).all(is_bound)
        };
        let (outer, inner): (IndexSet, IndexSet) = planned[pinned..]
            .iter()
            .rev()
            .copied()
            .filter(is_free)
            .partition(|index| outputs.contains(index));
        let vector = vector_choice(self.fit(), outer.into_iter().chain(inner));
        (vector.map_or(planned.clone(), moved), vector)
    }

    fn iterators(&self, order: &IndexSet, vector: Option<IndexId>) -> Traversal {
        let (program, statement, extents) = (&*self.program, self.statement, self.setting.extents);
        let roots =
            || statement.outputs().flat_map(|output| output.target).chain(statement.bodies());
        let (certain, accesses) =
            (program.certain(roots()), program.accesses(roots().chain([self.sparsity.support])));
        let box_depth = program.box_depth(statement);
        let checked = accesses.iter().filter(|access| {
            certain.contains(&access.0) && program.graph[access.0].op.is_checked()
        });
        let always: FxHashSet<(TensorId, usize, Expr)> = checked
            .flat_map(|&(access, tensor)| {
                program.graph[access]
                    .args
                    .iter()
                    .enumerate()
                    .map(move |(axis, &at)| (tensor, axis, at))
            })
            .collect();
        let (mut iterators, mut reached) =
            (PrimaryMap::<IteratorId, LevelIterator>::new(), FxHashMap::default());
        let mut known = FxHashMap::default();
        for &(access, tensor) in &accesses {
            let (data, mut parent) = (&program.tensors[tensor], None);
            let tiers = data.ty.storage.iter().flat_map(|storage| &storage.tiers);
            for (level, (subscript, tier)) in
                program.level_subscripts(access).into_iter().zip(tiers).enumerate()
            {
                let (is_certain, affine) =
                    (always.contains(&(tensor, tier.axis, subscript)), program.affine(subscript));
                if !is_certain && !extents.is_harmless(program, statement, subscript) {
                    break;
                }
                let above = parent.map_or(0, |parent| iterators[parent].depth);
                let depth = program.depth_in(subscript, order).max(above);
                let index = order[..depth].last().filter(|_| depth > above);
                let iterator = || LevelIterator {
                    access,
                    tensor,
                    level,
                    parent,
                    subscript,
                    depth,
                    steps: !tier.is_full()
                        && index.is_some_and(|&index| program.ascends(subscript, index)),
                    is_whole: index.is_some_and(|&index| {
                        program.as_index(subscript) == Some(index)
                            && extents.covers(
                                program,
                                statement.range(index),
                                data.shape[tier.axis],
                            )
                    }),
                    is_band: vector.is_some() && index.copied() == vector,
                    is_proven: extents.is_proven(program, statement, access, tier.axis),
                    // An affine subscript is checked ahead of the loops that make a box.
                    fails: is_certain && (affine.is_none() || depth < box_depth),
                };
                let id = *known
                    .entry((tensor, parent, subscript))
                    .or_insert_with(|| iterators.push(iterator()));
                parent = Some(id);
            }
            reached.extend(parent.map(|last| (access, last)));
        }
        let Sparsity { support, first, .. } = *self.sparsity;
        Traversal {
            support,
            first,
            iterators,
            reached,
            scattered: None,
            speculates: false,
            vanishes: false,
            lead: None,
            writes: None,
        }
    }

    fn level(&self, iterator: &LevelIterator) -> Capabilities {
        let storage = self.program.tensors[iterator.tensor].ty.storage.as_ref();
        storage.map_or(Level::Dense.capabilities(), |storage| {
            storage.tiers[iterator.level].capabilities()
        })
    }

    fn each(
        &mut self,
        traversal: &Traversal,
        order: &IndexSet,
        at: usize,
        vector: Option<IndexId>,
    ) -> Loop {
        let (program, index, depth) = (&*self.program, order[at], at + 1);
        let (atoms, conjuncts, first) =
            (program.atoms(traversal.support), self.conjuncts(), traversal.first);
        // What was decided before the first loop that may skip is acted on there.
        let is_here = |at_depth: usize| at_depth == depth || at == first && at_depth < depth;
        let decides = |&atom: &Expr| match program.graph[atom].op {
            Op::Stored(..) => {
                traversal.path(atom).map(|id| &traversal.iterators[id]).any(|iterator| {
                    is_here(iterator.depth)
                        && (!self.level(iterator).is_full || !iterator.is_proven && !iterator.fails)
                })
            }
            _ => is_here(program.depth_in(atom, order)),
        };
        let skips = at >= first
            && (atoms.iter().any(decides)
                || at == first
                    && program.as_const(traversal.support).is_some_and(|all| all.is_zero()));
        let is_stretch = |atom: &Expr| {
            program.depth_in(*atom, order) == depth
                && !conjuncts.contains(atom)
                && program.inequality(*atom).is_some()
        };
        let merges = skips && atoms.iter().any(is_stretch)
            || traversal
                .iterators
                .values()
                .any(|iterator| iterator.depth == depth && !self.level(iterator).is_full);
        let kind = match vector {
            Some(vector) if vector == index => {
                LoopKind::Vector(self.fit().tile(index, Rows::Fixed(1)).1)
            }
            _ if merges => {
                LoopKind::Merge(self.stretch(traversal, order, at).unwrap_or(Stretch::Apart))
            }
            _ => LoopKind::Serial,
        };
        let folds =
            skips && !self.may.outputs.as_ref().is_some_and(|outputs| outputs.contains(&index));
        let gap = (folds && !self.sparsity.gaps.is_empty()).then(|| self.gap(index, depth));
        Loop { index, kind, skips, gap }
    }

    /// What a stretch of gaps does in the loop over `index`, inside which `depth` loops are open.
    fn gap(&mut self, index: IndexId, depth: usize) -> Gap {
        let (program, statement, gaps) = (&mut *self.program, self.statement, &self.sparsity.gaps);
        let Some(fold) = statement.fold() else {
            let reducer = statement.operator().expect("only a reduction has gaps");
            let (start, count) =
                (program.param(0, program.dtype(gaps[0])), program.param(1, DType::I64));
            let block = program.block_of(reducer, gaps[0], &statement.ranges[depth..]);
            return Gap::Counted(program.repeat(reducer, start, block, count));
        };
        let is_identity = gaps.iter().map(|&gap| program.as_const(gap)).eq(self
            .may
            .identity
            .iter()
            .flatten()
            .copied()
            .map(Some));
        match gaps.iter().any(|&gap| program.graph[gap].indices.contains(&index)) {
            _ if fold.is_scan && is_identity => Gap::Scanned(
                (0..gaps.len()).map(|at| program.param(at, program.dtype(gaps[at]))).collect(),
            ),
            _ if fold.is_scan => Gap::Scanned(next_totals(program, &fold.combine, gaps)),
            true => Gap::Ends(next_totals(program, &fold.combine, gaps)),
            false => Gap::Repeated(gaps.clone()),
        }
    }

    /// A run can be taken at once if nothing else changes along it.
    fn stretch(&mut self, traversal: &Traversal, order: &IndexSet, at: usize) -> Option<Stretch> {
        let (program, index, outputs) = (&*self.program, order[at], self.may.outputs.as_ref()?);
        let uses = |expr: Expr| program.graph[expr].indices.contains(&index);
        (self.statement.fold().is_none() && !self.statement.bounds().any(uses)).then_some(())?;
        let is_run = |id: IteratorId| {
            let iterator = &traversal.iterators[id];
            iterator.depth == at + 1
                && iterator.steps
                && iterator.is_proven
                && self.level(iterator).entries == EntryKind::Run
        };
        let nodes = program.post_order_by([self.statement.body, traversal.support], |_, node| {
            &node.args[node.op.accessed().map_or(0, |_| node.subscripts().len())..]
        });
        let is_steady = |&expr: &Expr| match program.graph[expr].op {
            Op::Index(used) => used != index,
            op if op.accessed().is_some() => {
                program.graph[expr].subscripts().iter().filter(|&&at| uses(at)).count()
                    == traversal.path(expr).filter(|&id| is_run(id)).count()
            }
            _ => true,
        };
        nodes.iter().all(is_steady).then_some(())?;
        let Some(reducer) = self.statement.operator() else {
            let Sparsity { delivery, ordered, .. } = self.sparsity;
            let is_last = at + 1 == order.len() && *ordered == delivery.len();
            let is_plain = is_last
                && program.affine(self.statement.target[*delivery.last()?])?.coefficient(index)
                    == 1;
            return (is_plain && program.blueprint(self.statement.tensor)?.takes_runs(delivery))
                .then_some(Stretch::Write);
        };
        (self.may.identity.is_some() && !order[at..].iter().any(|inner| outputs.contains(inner)))
            .then_some(())?;
        let (dtype, program) = (program.dtype(self.statement.body), &mut *self.program);
        let [start, value, count] =
            [(0, dtype), (1, dtype), (2, DType::I64)].map(|(at, dtype)| program.param(at, dtype));
        Some(Stretch::Fold(program.repeat(reducer, start, value, count)))
    }

    /// The body, without the tests that the loops have made already.
    fn simplified(&mut self, traversal: &Traversal, order: &IndexSet, body: Expr) -> Expr {
        let (mut enforced, program) = (self.conjuncts(), &mut *self.program);
        enforced.retain(|&atom| match (program.graph[atom].op, program.inequality(atom)) {
            _ if order.len() <= traversal.first => false,
            (Op::Stored(..), _) => {
                traversal.path(atom).count() == program.level_subscripts(atom).len()
            }
            (_, Some(inequality)) => program.never_wraps(&inequality),
            (op, None) => {
                op != Op::Prim(Prim::Or) && program.tensors[self.statement.tensor].keeps_zeros
            }
        });
        program.rewrite(body, |program, expr, args| {
            let node = program.graph[expr].clone();
            let is_same = |&atom: &Expr| {
                (program.graph[atom].op.accessed(), &program.graph[atom].args)
                    == (node.op.accessed(), &node.args)
            };
            match node.op {
                _ if node.op.accessed().is_none() && enforced.contains(&expr) => {
                    Some(program.truth(true))
                }
                // Trailing dense levels are checked only where they are read.
                Op::Stored(..)
                    if enforced.iter().any(is_same)
                        && program.level_subscripts(expr).len() == args.len() =>
                {
                    Some(program.truth(true))
                }
                op if op.accessed().is_some() => Some(expr),
                Op::Prim(Prim::And)
                    if node.dtype == DType::Bool && args.contains(&program.truth(true)) =>
                {
                    Some(program.both(args[0], args[1]))
                }
                Op::Prim(prim) if prim.is_comparison() && !enforced.is_empty() => {
                    [true, false].into_iter().find_map(|truth| {
                        let formula = program.as_inequalities(expr, truth)?;
                        program
                            .operands_of(Prim::And, formula)
                            .iter()
                            .all(|atom| enforced.contains(atom))
                            .then(|| program.truth(truth))
                    })
                }
                _ => None,
            }
        })
    }

    fn scattered(&self, traversal: &Traversal, depth: usize) -> Option<IteratorId> {
        let (program, iterators) = (&*self.program, &traversal.iterators);
        let lasts = self.conjuncts().into_iter().filter_map(|atom| traversal.path(atom).next());
        let innermost: Vec<_> =
            lasts.filter(|&id| iterators[id].depth == depth && iterators[id].steps).collect();
        let above =
            |id: IteratorId| iterators[id].parent.map_or(0, |parent| iterators[parent].depth);
        let [a, b] = innermost[..] else { return None };
        let (id, other) = if above(a) < above(b) { (a, b) } else { (b, a) };
        let (iterator, data) = (&iterators[id], &program.tensors[iterators[id].tensor]);
        let tiers = &data.ty.storage.as_ref()?.tiers;
        let fits = above(id) < above(other)
            && iterator.is_whole
            && iterator.level + 1 == tiers.len()
            && self.level(iterator) == Level::Compressed.capabilities()
            && program.as_const(data.fill?).is_some_and(|fill| !fill.is_nan())
            && self.setting.extents.is_affordable(program, data.shape[tiers[iterator.level].axis]);
        fits.then_some(id)
    }

    fn vanishes(&self, traversal: &Traversal, body: Expr) -> bool {
        let (program, reducer) = (&*self.program, self.statement.operator());
        let is_scattered_zero = |factor: Expr| {
            let Op::Read(tensor) = program.graph[factor].op else { return false };
            let fill = program.tensors[tensor].fill.and_then(|fill| program.as_const(fill));
            fill.is_some_and(|fill| fill.is_zero())
                && traversal.path(factor).next().is_some_and(|id| Some(id) == traversal.scattered)
        };
        traversal.speculates
            && self.may.reorders
            && self.sparsity.gaps.is_empty()
            && program.dtype(body).is_inexact()
            && reducer.and_then(|reducer| program.function_prim(reducer)) == Some(Prim::Add)
            && program.operands_of(Prim::Mul, body).into_iter().any(is_scattered_zero)
    }

    fn writes(&self, in_runs: bool) -> Option<Writes> {
        let (program, Sparsity { delivery: order, ordered, is_distinct, .. }) =
            (&*self.program, self.sparsity.clone());
        let (blueprint, shape) = (
            program.blueprint(self.statement.tensor)?,
            &program.tensors[self.statement.tensor].shape,
        );
        let (extent, base) = (
            shape[*order.last()?],
            if let Base::Tensor(base) = self.statement.base { Some(base) } else { None },
        );
        let (top, extents) = (blueprint.storage.tiers[0], self.setting.extents);
        // A square result with a dense level pays for its axes itself.
        let (is_affordable, keeps_zeros) = (
            extents.is_affordable(program, extent)
                || top.is_full() && extents.equal(program, shape[top.axis], extent),
            program.tensors[self.statement.tensor].keeps_zeros,
        );
        let points = program.known_points(self.statement.ranges[ordered..].iter().copied());
        let collection = match order.len() - ordered {
            0 => Collection::InOrder,
            1 if base.is_none()
                && keeps_zeros
                && points.is_some_and(|points| points <= MAX_LINKS) =>
            {
                Collection::Inserted
            }
            1 if base.is_none() && is_affordable => Collection::Dense,
            _ => Collection::Hashed,
        };
        // A dense workspace has 32-bit coordinates in any case.
        let is_narrow = is_affordable
            && matches!(collection, Collection::Dense | Collection::Inserted)
            && blueprint
                .storage
                .array_count()
                .checked_sub(1)
                .is_some_and(|last| blueprint.storage.width(last) == IndexWidth::Bits32);
        let width = if is_narrow {
            IndexWidth::Bits32
        } else {
            self.setting.extents.coordinate_width(program, extent)
        };
        let counts_rows = matches!(collection, Collection::InOrder | Collection::Inserted)
            && width == IndexWidth::Bits32
            && blueprint.is_by_rows(&order)
            && blueprint.storage.width(0) == IndexWidth::Bits32;
        Some(Writes {
            delivery: Delivery {
                blueprint,
                order,
                width,
                in_runs,
                keeps_zeros,
                counts_rows,
                is_distinct,
            },
            ordered,
            collection,
            base,
        })
    }
}
