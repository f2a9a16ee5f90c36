//! Gets the reverse of a block the values that it reads from that block, which has ended by then.
//! What is cheap is computed again, and the rest goes on the tape.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Deriver, Region};
use crate::error::Result;
use crate::ir::{
    Args, Base, Block, Callee, Expr, ListPart, Op, Operand, Renamer, Statement, Step, TensorId,
    each_step,
};
use crate::target::tuning::RECOMPUTED_COST;
use crate::world::Prim;

/// How the tensors of a block get to its reverse.
struct WayBack {
    renamer: Renamer,
    /// What each push saves, in the order of the pops.
    saved: Vec<Vec<Expr>>,
    /// The steps with which the reverse starts.
    steps: Vec<Step>,
    /// The steps that list sparse matrices, at the end of the block.
    listing: Vec<Step>,
    /// By formula and shape: the list of a pattern, and its copy in the reverse.
    lists: FxHashMap<(Expr, Args), [Vec<TensorId>; 2]>,
}

impl Deriver<'_> {
    /// A tensor is volatile if it exists anew in each iteration or call, or has single elements updated.
    pub(super) fn find_volatile(&mut self, region: &Region) {
        let mut all = FxHashSet::default();
        let mut repeated =
            |steps: &[Step]| each_step(steps, &mut |step| all.extend(step.defined()));
        self.copies.values().for_each(|copy| repeated(&copy.body.steps));
        let mut updated = Vec::new();
        each_step(&region.steps, &mut |step| match step {
            Step::Loop(_) => repeated(std::slice::from_ref(step)),
            Step::Define(Statement { base: Base::Tensor(base), ranges, .. })
                if ranges.is_empty() =>
            {
                updated.push(*base)
            }
            _ => {}
        });
        let params = self
            .copies
            .values()
            .flat_map(|copy| &copy.params)
            .filter(|&&param| !self.is_shared(param));
        all.extend(params.map(|param| param.tensor()).chain(updated));
        all.retain(|&tensor| self.rank_of(tensor) > 0);
        self.volatile = all;
    }

    /// An expression of a statement that reads copies of the small parts that it needs of volatile
    /// tensors. `parts` gets the steps that make those, and `kept` remembers them.
    pub(super) fn stable(
        &mut self,
        statement: &Statement,
        root: Expr,
        kept: &mut FxHashMap<Expr, Expr>,
        parts: &mut Vec<Step>,
    ) -> Expr {
        if self.volatile.is_empty() {
            return root;
        }
        self.rewrite(root, |this, old, new| {
            if !this.is_narrow(statement, old) {
                return new;
            }
            *kept.entry(old).or_insert_with(|| match this.safely(statement, old) {
                Some(safe) => this.within(parts, |this| this.stash("part".into(), statement, safe)),
                None => new,
            })
        })
    }

    /// Whether an expression reads a volatile tensor, and may need much less than all of it.
    fn is_narrow(&self, statement: &Statement, expr: Expr) -> bool {
        let (program, node) = (self.ir(), &self.ir().graph[expr]);
        if let Op::List(keys, ListPart::Seek(_)) = node.op {
            return self.volatile.contains(&keys) && node.indices.is_empty();
        }
        let Some(tensor) = node.op.accessed().filter(|tensor| self.volatile.contains(tensor))
        else {
            return false;
        };
        let shape = &program.tensors[tensor].shape;
        // What a pad holds is evaluated where the reverse is.
        node.args[shape.len()..].iter().all(|&pad| program.as_const(pad).is_some())
            && node.indices.len() <= shape.len()
            && (node.indices.is_empty() || !self.patterns.may_be_sparse(tensor))
            && !self.spans_all(statement, tensor, node.subscripts())
    }

    /// Whether subscripts of a statement seem to reach about all of a tensor.
    pub(super) fn spans_all(
        &self,
        statement: &Statement,
        tensor: TensorId,
        subscripts: &[Expr],
    ) -> bool {
        let program = self.ir();
        subscripts.iter().zip(&program.tensors[tensor].shape).all(|(&at, &extent)| {
            program.graph[at].indices.iter().map(|&index| statement.range(index)).any(|range| {
                self.extents.covers(program, range, extent)
                    || program.as_const(range.end).is_none()
                        && program.tensors_in([range.start, range.end, at]).is_empty()
            })
        })
    }

    /// An expression of a statement that can be evaluated for all values of its own indices, also
    /// where the statement does not. There it may give anything.
    pub(super) fn safely(&mut self, statement: &Statement, expr: Expr) -> Option<Expr> {
        let (program, node) = (self.ir(), &self.ir().graph[expr]);
        let is_certain = |read: Expr| program.unconditional(statement.roots()).contains(&read);
        if node.indices.len() == statement.ranges.len()
            && (node.args == statement.target || is_certain(expr))
        {
            return Some(expr);
        }
        // A search is safe in any row: one that is out of range has no entries.
        let fails = |&expr: &Expr| match program.graph[expr].op {
            Op::List(_, ListPart::Seek(_)) | Op::Read(_) | Op::Padded(_) | Op::If => false,
            Op::Prim(prim) if prim.is_comparison() || matches!(prim, Prim::Add | Prim::Sub) => {
                false
            }
            _ => program.graph[expr].can_fail,
        };
        let can_fail = node.can_fail && program.post_order([expr]).iter().any(fails);
        (!can_fail).then(|| self.edit().padded(expr))
    }

    /// Whether computing a statement again gives the same, and costs less than saving it would.
    fn is_cheap(&self, statement: &Statement) -> bool {
        let program = self.ir();
        let is_float = |&expr: &Expr| program.dtype(expr).is_inexact();
        // A decision must not change with the rounding of what it is made from.
        let decides =
            !is_float(&statement.body) && program.post_order([statement.body]).iter().any(is_float);
        let cost = |&expr: &Expr| match program.graph[expr].op {
            Op::Call(function) => self.cost_of(function),
            Op::Invoke(..) => u32::MAX >> 8,
            op => u32::from(op.accessed().is_some() && program.graph[expr].reads),
        };
        let cost =
            program.post_order([statement.body]).iter().map(cost).fold(0, u32::saturating_add);
        let is_map = statement.reducer.is_none() && matches!(statement.base, Base::Fill(_));
        is_map
            && !decides
            && program.tensors[statement.tensor].tag.is_none()
            && cost <= if self.is_repeated { RECOMPUTED_COST } else { 16 * RECOMPUTED_COST }
    }

    /// The steps that are computed again, by position. `needed` grows by what they need.
    fn recomputed(
        &self,
        primal: &[Step],
        locals: &FxHashSet<TensorId>,
        needed: &mut Vec<Operand>,
    ) -> FxHashSet<usize> {
        let program = self.ir();
        let operands = |step| program.free(std::slice::from_ref(step), &[]);
        let mut free = FxHashSet::default();
        let is_free = |free: &FxHashSet<TensorId>, operand: &Operand| match *operand {
            Operand::Value(value) if locals.contains(&value) => free.contains(&value),
            Operand::Value(value) => !self.volatile.contains(&value),
            Operand::Extent(..) => true,
        };
        for step in primal {
            if let Step::Define(statement) = step
                && self.is_cheap(statement)
                && operands(step).iter().all(|operand| is_free(&free, operand))
            {
                free.insert(statement.tensor);
            }
        }
        let (mut chosen, mut wanted) =
            (FxHashSet::default(), FxHashSet::from_iter(needed.iter().copied()));
        for (at, step) in primal.iter().enumerate().rev() {
            let defined = step.defined();
            let mut more = program.operands(
                defined
                    .iter()
                    .filter(|&&tensor| wanted.contains(&Operand::Value(tensor)))
                    .flat_map(|&tensor| self.shape_of(tensor)),
            );
            if let Step::Define(statement) = step
                && wanted.contains(&Operand::Value(statement.tensor))
            {
                let is_there =
                    |operand: &Operand| is_free(&free, operand) || wanted.contains(operand);
                // To list a sparse tensor and assemble it again costs more.
                let is_sparse = program.tensors[statement.tensor].ty.is_sparse()
                    || self.patterns.may_be_sparse(statement.tensor)
                        && program.tensors[statement.tensor].tag.is_none();
                if is_sparse || self.is_cheap(statement) && operands(step).iter().all(is_there) {
                    chosen.insert(at);
                    more.extend(operands(step));
                }
            }
            // No tape can hold a copy with levels.
            if let Step::Convert(copy) = step
                && wanted.contains(&Operand::Value(copy.tensor))
            {
                chosen.insert(at);
                more.extend(operands(step));
            }
            needed.extend(more.into_iter().filter(|&operand| wanted.insert(operand)));
        }
        chosen
    }

    /// Returns `reverse` in terms of its own copies of what it reads from `primal` and of the tensors
    /// that are `entering` that. `primal` gets the steps that save them.
    pub(super) fn bridge(
        &mut self,
        primal: &mut Vec<Step>,
        entering: &[TensorId],
        mut renamer: Renamer,
        reverse: Block,
    ) -> Result<Block> {
        let locals: FxHashSet<_> =
            primal.iter().flat_map(Step::defined).chain(entering.iter().copied()).collect();
        let mut needed = self.ir().with_shapes(self.ir().free(&reverse.steps, &reverse.results));
        let recomputed = self.recomputed(primal, &locals, &mut needed);
        let mut needed = self.ir().with_shapes(needed);
        needed.retain(|operand| locals.contains(&operand.tensor()));
        let wanted: FxHashSet<_> = needed.iter().copied().collect();
        let again: FxHashSet<_> = recomputed.iter().flat_map(|&at| primal[at].defined()).collect();
        needed.retain(|operand| !again.contains(&operand.tensor()));

        // Scalars and extents come off the tape first, because the shapes of tensors are made of them.
        let (mut saved, mut scalars) = (Vec::new(), Vec::new());
        for &operand in &needed {
            match operand {
                Operand::Value(tensor) if self.rank_of(tensor) > 0 => continue,
                Operand::Value(tensor) => scalars.push(renamer.fresh(self.edit(), tensor)),
                Operand::Extent(tensor, axis) => {
                    let scalar = self.edit().scalar("extent".into(), crate::tensor::DType::I64);
                    let value = self.edit().value_of(scalar);
                    renamer.extent(self.edit(), tensor, axis, value);
                    scalars.push(scalar);
                }
            }
            saved.push(self.edit().operand_value(operand));
        }
        let steps = Vec::from_iter(self.pop(scalars));
        let (listing, lists) = Default::default();
        let mut way = WayBack { renamer, saved: vec![saved], steps, listing, lists };
        let is_wanted = |tensor: &TensorId| wanted.contains(&Operand::Value(*tensor));
        entering
            .iter()
            .copied()
            .filter(is_wanted)
            .try_for_each(|tensor| self.restore_tensor(tensor, true, &mut way))?;
        for (at, step) in primal.iter().enumerate() {
            // What was required of extents is as useful to know on the way back.
            let is_known =
                |operand: &Operand| !locals.contains(&operand.tensor()) || wanted.contains(operand);
            match step {
                Step::Require(requirement)
                    if !self.ir().operands(requirement.extents).iter().all(is_known) => {}
                _ if matches!(step, Step::Require(_)) || recomputed.contains(&at) => {
                    way.steps.push(way.renamer.step(self.edit(), step))
                }
                _ => {
                    // The values of a factor are read through its marker, without which they have no derivative.
                    let has_values = !matches!(step, Step::Call(call) if matches!(call.callee, Callee::Library(_)));
                    for tensor in step.defined().into_iter().filter(is_wanted) {
                        self.restore_tensor(tensor, has_values, &mut way)?;
                    }
                }
            }
        }
        primal.append(&mut way.listing);
        for values in way.saved.into_iter().rev() {
            primal.extend(self.push(values));
        }
        let mut reverse = way.renamer.block(self.edit(), &reverse);
        reverse.steps.splice(0..0, way.steps);
        Ok(reverse)
    }

    /// Saves a tensor as it is, and returns its copy in the reverse.
    fn by_tape(&mut self, tensor: TensorId, way: &mut WayBack) -> TensorId {
        way.saved.push(vec![self.edit().value_of(tensor)]);
        let copy = way.renamer.fresh(self.edit(), tensor);
        let data = &mut self.edit().tensors[copy];
        (data.tag, data.format, data.keeps_zeros) = Default::default();
        way.steps.extend(self.pop(vec![copy]));
        copy
    }

    /// Gives the reverse a copy of a tensor, unless that is a scalar and so has one. Unless it `has_values`, a sparse one gets only its pattern.
    fn restore_tensor(
        &mut self,
        tensor: TensorId,
        has_values: bool,
        way: &mut WayBack,
    ) -> Result<()> {
        let Some(support) = self.patterns.support(tensor).filter(|_| self.rank_of(tensor) > 1)
        else {
            if self.rank_of(tensor) > 0 {
                self.by_tape(tensor, way);
            }
            return Ok(());
        };
        let key = (support.formula, self.shape_of(tensor));
        if !way.lists.contains_key(&key) {
            let list = self.within(&mut way.listing, |this| this.list_pattern(tensor, support))?;
            let copies = list.iter().map(|&part| self.by_tape(part, way)).collect();
            way.lists.insert(key.clone(), [list, copies]);
        }
        let [list, copies] = way.lists[&key].clone();
        let values = self.within(&mut way.listing, |this| match has_values {
            true => this.list_values(tensor, &list),
            false => {
                let fill = this.edit().constant(support.fill);
                this.filled("unused".into(), &this.shape_of(list[1]), fill)
            }
        });
        let (values, copy) = (self.by_tape(values, way), way.renamer.fresh(self.edit(), tensor));
        way.steps.push(self.unlist(copy, support, &copies, values)?);
        Ok(())
    }
}
