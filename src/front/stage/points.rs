//! Stages what an index statement does at each point, as expressions in its indices.
//!
//! It is staged as steps, with a scalar for each index, so that it can hold any term. The steps that
//! depend on no index are done once, ahead of the statement. The others are flattened.

use rustc_hash::FxHashSet;

use super::blocks::Exit;
use super::deferred::Point;
use super::guards::Guards;
use super::join::Ty;
use super::{Flow, Item, Stager, Value};
use crate::error::{Place, error};
use crate::ir::transform::hoist_invariants;
use crate::ir::{Block, Expr, Flattener, IndexId, Op, Step, TensorId, is_flat};
use crate::tensor::DType;

/// A read that has a say in the ranges.
pub(super) struct Access {
    pub tensor: TensorId,
    /// Those that depend on something inside the statement are left out.
    pub subscripts: Vec<Option<Expr>>,
    /// For each axis, whether the subscript may leave it: the read is padded, or a condition guards it.
    pub may_leave: Vec<bool>,
    pub place: Place,
}

impl Stager<'_> {
    pub(super) fn note_access(&mut self, access: Expr, place: &Place) {
        if let Some(accesses) = &mut self.frame_mut().accesses {
            accesses.push((access, place.clone()));
        }
    }

    pub(super) fn access_count(&self) -> usize {
        self.frame().accesses.as_ref().map_or(0, Vec::len)
    }

    pub(super) fn forget_accesses(&mut self, count: usize) {
        self.frame_mut().accesses.iter_mut().for_each(|accesses| accesses.truncate(count));
    }

    /// The scalars that `stage` gives at a point, and the accesses that are written in it.
    pub(super) fn at_points(
        &mut self,
        indices: &[IndexId],
        place: &Place,
        stage: &dyn Fn(&mut Self, &[Expr]) -> Flow<Item>,
    ) -> Flow<(Item, Vec<Access>)> {
        let (mut flattener, mut inner, mut point) =
            (Flattener::default(), FxHashSet::default(), Vec::new());
        let (first, mut scalars) = (self.program.tensors.next_key(), Vec::new());
        for &index in indices {
            let (scalar, value) = (
                self.program.scalar(self.program.indices[index].clone(), DType::I64),
                self.program.index(index),
            );
            flattener.bind(&mut self.program, scalar, value);
            self.counters.insert(scalar);
            inner.insert(scalar);
            scalars.push(scalar);
            point.push(self.program.value_of(scalar));
        }
        let (is_outermost, count) = (self.frame().accesses.is_none(), self.access_count());
        self.frame_mut().accesses.get_or_insert_default();
        let arm = self.arm(|stager| stage(stager, &point));
        let accesses = &mut self.frame_mut().accesses;
        let written = if is_outermost {
            accesses.take()
        } else {
            accesses.as_ref().map(|all| all[count..].to_vec())
        };
        let mut arm = arm?;
        if arm.value == Item::Never {
            return Err(self.leave(Exit::Return));
        }

        let ty = Ty::of(&arm.value, &|leaf| {
            if let Item::Scalar(Value::Typed(_)) = leaf {
                self.varying(leaf)
            } else {
                Ty::Fixed(leaf.clone())
            }
        });
        if ty.has_tensor() {
            let error = error!(
                Type,
                "a statement with indices gives scalars, but this is {}",
                self.arg_type(arm.value.parts().last().unwrap_or(&arm.value))
            );
            return Err(error.with_help("a tensor needs its subscripts here, as in `x[i]`").into());
        }
        let (mut results, mut hoisted) = (Vec::new(), FxHashSet::default());
        self.pack(&arm.value, &ty, &mut results)?;
        if !arm.steps.iter().all(|step| is_flat(&self.program, step)) {
            if let Some(call) =
                self.program.meeting(&arm.steps, |callee| callee == crate::ir::Callee::Yield)
            {
                return Err(super::yields::misplaced(call.callee, &call.place).into());
            }
            hoist_invariants(&mut self.program, &mut arm.steps, self.freedom);
            for step in std::mem::take(&mut arm.steps) {
                if self.depends_on(&step, &inner) {
                    inner.extend(step.defined());
                    arm.steps.push(step);
                } else {
                    hoisted.extend(step.defined());
                    self.emit(step);
                }
            }
            if !indices.is_empty() {
                self.defer(Point { indices, scalars: &scalars, place }, &[], &mut arm.steps)?;
            }
        }
        let values = flattener.block(
            &mut self.program,
            &"element".into(),
            Block { steps: arm.steps, results },
            place,
        )?;

        let is_outside = |tensor: TensorId| tensor < first || hoisted.contains(&tensor);
        let mut guards = Guards::new(&values);
        let (mut seen, mut accesses) = (FxHashSet::default(), Vec::new());
        for (access, place) in written.into_iter().flatten().filter(|access| seen.insert(access.0))
        {
            let node = self.program.graph[access].clone();
            let Some(tensor) = node.op.accessed().filter(|&tensor| is_outside(tensor)) else {
                continue;
            };
            let subscript = |&subscript: &Expr| {
                let subscript = flattener.expr(&mut self.program, subscript);
                let is_known = self.program.as_index(subscript).is_some()
                    || self
                        .program
                        .operands([subscript])
                        .iter()
                        .all(|operand| is_outside(operand.tensor()));
                is_known.then_some(subscript)
            };
            let subscripts: Vec<_> = node.subscripts().iter().map(subscript).collect();
            let read = flattener.expr(&mut self.program, access);
            let may_leave = |subscript: &Option<Expr>| {
                let shifted = subscript
                    .and_then(|at| self.program.affine(at))
                    .filter(|at| at.as_plain().is_none());
                matches!(node.op, Op::Padded(_))
                    || shifted.is_some_and(|at| guards.protect(&self.program, read, &at))
            };
            accesses.push(Access {
                tensor,
                may_leave: subscripts.iter().map(may_leave).collect(),
                subscripts,
                place,
            });
        }
        Ok((self.assemble(&ty, values), accesses))
    }

    fn depends_on(&self, step: &Step, inner: &FxHashSet<TensorId>) -> bool {
        self.program
            .free(std::slice::from_ref(step), &[])
            .iter()
            .any(|operand| inner.contains(&operand.tensor()))
    }
}
