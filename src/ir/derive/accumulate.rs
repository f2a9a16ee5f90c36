//! Adds to the adjoints of tensors. None is filled with zeros unless something needs it in memory.

use std::collections::hash_map::Entry;

use super::chain::Term;
use super::{Arithmetic, Deriver, Value};
use crate::error::Result;
use crate::ir::{Args, Base, Branch, Expr, Op, Range, Statement, Step, TensorId};
use crate::world::Prim;

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Adjoint {
    pub value: Value,
    /// See [`Term::has_gaps`].
    pub has_gaps: bool,
}

impl Deriver<'_> {
    /// Takes the adjoint of a tensor, as it crosses the edge of a block.
    pub(super) fn take_adjoint(&mut self, tensor: TensorId) -> Expr {
        let zero = self.zero_of(tensor);
        match self.adjoints.remove(&tensor).map_or(Value::Uniform(zero), |adjoint| adjoint.value) {
            Value::Uniform(value) if self.rank_of(tensor) == 0 => value,
            value => {
                let whole = self.tensor_of(value, tensor);
                self.edit().value_of(whole)
            }
        }
    }

    /// Adds a whole value to the adjoint of a tensor, if that is active.
    pub(super) fn add_whole(&mut self, tensor: TensorId, adjoint: Adjoint) -> Result<()> {
        if !self.active.contains(&tensor) {
            return Ok(());
        }
        if let Entry::Vacant(place) = self.adjoints.entry(tensor) {
            place.insert(adjoint);
            return Ok(());
        }
        let (ranges, at) = self.axes(&self.adjoint_shape(tensor));
        let value = self.element(adjoint.value, &at);
        let points = self.statement(&ranges, &at, value);
        self.add_points(tensor, points, adjoint.has_gaps)
    }

    /// Like [`Self::add_whole`], for a value that crossed the edge of a block and the tensor that
    /// holds its adjoint.
    pub(super) fn add_crossing(&mut self, value: Expr, holder: TensorId) -> Result<()> {
        let adjoint = Adjoint { value: self.value(holder), has_gaps: true };
        self.as_tensor(value).map_or(Ok(()), |tensor| self.add_whole(tensor, adjoint))
    }

    fn adjoint_shape(&self, tensor: TensorId) -> Args {
        match self.adjoints.get(&tensor).map(|held| held.value) {
            Some(Value::Tensor(held)) => self.shape_of(held),
            _ => self.shape_of(tensor),
        }
    }

    /// Adds what one access of a statement gets. It `is_certain` if its subscripts are in range at
    /// every point. `adapt` is applied to whatever is evaluated.
    pub(super) fn add_access(
        &mut self,
        statement: &Statement,
        (access, term): (Expr, Term),
        is_certain: bool,
        adapt: &mut dyn FnMut(&mut Self, Expr) -> Expr,
    ) -> Result<()> {
        let (node, place) =
            (self.ir().graph[access].clone(), self.ir().graph.place(access).clone());
        let tensor = node.op.accessed().expect("the node is an access");
        let (mut ranges, mut target) = (statement.ranges.clone(), Args::from(node.subscripts()));
        let (mut value, mut is_possible) =
            (self.masked(tensor, &target, term.value), self.edit().truth(true));
        let (zero, one) = (self.edit().int(0), self.edit().int(1));
        for (axis, extent) in self.shape_of(tensor).into_iter().enumerate() {
            if is_certain
                || self.extents.is_proven(self.ir(), statement, access, axis)
                || self.narrow(&mut ranges, target[axis], extent)
            {
                continue;
            }
            // A point that reads nothing adds zero to some element, if there is one.
            let at = &self.ir().graph[target[axis]];
            let at = if at.reads || at.can_fail {
                self.guarded(&term.guard, target[axis])
            } else {
                target[axis]
            };
            let (inside, last) = (self.inside(&[at], &[extent]), self.prim(Prim::Sub, extent, one));
            value = self.only_if(inside, true, value);
            let at = self.prim(Prim::Min, at, last);
            target[axis] = self.prim(Prim::Max, at, zero);
            let is_filled = self.prim(Prim::Lt, zero, extent);
            is_possible = self.edit().both(is_possible, is_filled);
        }
        let value = self.guarded(&term.guard, value);
        let value = adapt(self, value);
        target.iter_mut().for_each(|at| *at = adapt(self, *at));
        let points = Statement { place, ..self.statement(&ranges, &target, value) };
        let has_gaps = term.has_gaps || !term.guard.is_empty() || self.has_pattern(tensor);
        match self.ir().as_const(is_possible) {
            Some(truth) if truth.is_zero() => Ok(()),
            Some(_) => self.add_points(tensor, points, has_gaps),
            None => {
                let old = self.take_adjoint(tensor);
                let added = self.block(|this| {
                    let whole = this.edit().value_of(tensor);
                    this.add_crossing(whole, this.as_tensor(old).expect("it has axes"))?;
                    this.add_points(tensor, points, true)?;
                    Ok(vec![this.take_adjoint(tensor)])
                })?;
                let (arms, result) =
                    ([added, self.block(|_| Ok(vec![old]))?], self.adjoint_slot(tensor));
                self.steps.push(Step::Branch(Branch {
                    test: is_possible,
                    arms,
                    results: vec![result],
                }));
                self.adjoints
                    .insert(tensor, Adjoint { value: Value::Tensor(result), has_gaps: true });
                Ok(())
            }
        }
    }

    /// Declares a tensor with the very shape of `tensor`, for its adjoint.
    pub(super) fn adjoint_slot(&mut self, tensor: TensorId) -> TensorId {
        let (name, dtype, shape) =
            (self.derivative_name(tensor), self.dtype_of(tensor), self.shape_of(tensor));
        self.edit().temporary(name, dtype, shape)
    }

    /// Cuts the range of an index down to where a shift of it is in range.
    fn narrow(&mut self, ranges: &mut [Range], subscript: Expr, extent: Expr) -> bool {
        let Some(affine) = self.ir().affine(subscript) else { return false };
        let ([(index, 1)], Some(shift)) = (&affine.terms[..], affine.offset.as_constant()) else {
            return false;
        };
        let range = ranges.iter_mut().find(|range| range.index == *index).expect("it has a range");
        let back = self.edit().int(-shift);
        let end = if shift == 0 { extent } else { self.prim(Prim::Add, extent, back) };
        (range.start, range.end) =
            (self.prim(Prim::Max, range.start, back), self.prim(Prim::Min, range.end, end));
        true
    }

    /// Adds the body of a statement to the adjoint of `tensor`, at its target.
    pub(super) fn add_points(
        &mut self,
        tensor: TensorId,
        mut points: Statement,
        has_gaps: bool,
    ) -> Result<()> {
        let (name, shape) = (self.derivative_name(tensor), self.adjoint_shape(tensor));
        let old = self.adjoints.get(&tensor).copied();
        let is_plain = self.covers(&points, &shape);
        let has_gaps = old.is_none_or(|old| old.has_gaps)
            && (has_gaps || !is_plain || shape.is_empty() && !points.ranges.is_empty());
        self.count_repeats(&mut points)?;
        if is_plain && points.ranges.len() > shape.len() {
            self.reduce_ahead(&name, &mut points)?;
        }
        let node = self.ir().graph[points.body].clone();
        let is_map = is_plain && points.ranges.len() == shape.len();
        let is_uniform =
            shape.is_empty() || node.indices.is_empty() && !node.reads && !node.can_fail;
        let value = match (old.map(|old| old.value), node.op) {
            (None, Op::Read(source))
                if is_map && node.args == points.target && self.shape_of(source) == shape =>
            {
                self.value(source)
            }
            (None, _) if is_map && is_uniform => Value::Uniform(self.named(name, points.body)),
            (Some(Value::Uniform(old)), _) if is_map && is_uniform => {
                let sum = self.add(old, points.body)?;
                Value::Uniform(self.named(name, sum))
            }
            (old, _) if is_map => {
                if let Some(old) = old {
                    let old = self.element(old, &points.target);
                    points.body = self.add(old, points.body)?;
                }
                Value::Tensor(self.emit(name, &shape, points))
            }
            (old, _) => {
                points.reducer = self.sum_reducer(node.dtype)?;
                points.base =
                    old.map_or(points.base, |old| Base::Tensor(self.tensor_of(old, tensor)));
                let sum = self.emit(name, &shape, points);
                // Nothing else would tell that a scatter into zeros is sparse.
                if !is_plain {
                    self.store_like(sum, tensor);
                }
                Value::Tensor(sum)
            }
        };
        self.adjoints.insert(tensor, Adjoint { value, has_gaps });
        Ok(())
    }

    /// Whether a statement's target is an index of its own for each whole axis of a shape.
    pub(super) fn covers(&self, statement: &Statement, shape: &[Expr]) -> bool {
        let (program, target) = (self.ir(), &statement.target);
        (0..shape.len()).all(|axis| {
            let index =
                program.as_index(target[axis]).filter(|_| !target[..axis].contains(&target[axis]));
            index.is_some_and(|index| {
                self.extents.covers(program, statement.range(index), shape[axis])
            })
        })
    }

    /// Multiplies by the length of each range that the statement only repeats itself over.
    fn count_repeats(&mut self, points: &mut Statement) -> Result<()> {
        let program = self.ir();
        let is_idle = |range: &mut Range| {
            points
                .target
                .iter()
                .chain([&points.body])
                .all(|&root| !program.graph[root].indices.contains(&range.index))
        };
        // With an empty range, the statement must evaluate nothing.
        if points.target.iter().any(|&at| program.as_index(at).is_none())
            || program.as_const(points.body).is_none() && !points.target.is_empty()
        {
            return Ok(());
        }
        let mut ranges = points.ranges.clone();
        for range in ranges.extract_if(.., is_idle).collect::<Vec<_>>() {
            let (length, dtype) =
                (self.prim(Prim::Sub, range.end, range.start), self.ir().dtype(points.body));
            let (length, is_filled) =
                (self.edit().cast(length, dtype), self.prim(Prim::Lt, range.start, range.end));
            let product = self.arithmetic(Arithmetic::Mul, &[points.body, length])?;
            points.body = self.only_if(is_filled, true, product);
        }
        points.ranges = ranges;
        Ok(())
    }

    /// Where a sum is the same for many elements, or is for a scalar, computes it once and leaves a map.
    fn reduce_ahead(
        &mut self,
        name: &crate::front::syntax::Name,
        points: &mut Statement,
    ) -> Result<()> {
        let program = self.ir();
        let is_used = |at: &Expr| {
            program
                .as_index(*at)
                .is_some_and(|index| program.graph[points.body].indices.contains(&index))
        };
        let kept: Args = points.target.iter().copied().filter(is_used).collect();
        let is_smaller = kept.len() < points.target.len()
            && self.extents.is_harmless(program, points, points.body);
        if !is_smaller && !points.target.is_empty() {
            return Ok(());
        }
        let is_among = |all: &[Expr], range: &Range| {
            all.iter().any(|&at| program.as_index(at) == Some(range.index))
        };
        let shape: Args =
            kept.iter().filter_map(|&at| Some(points.range(program.as_index(at)?).end)).collect();
        let mut inner = Statement { target: kept.clone(), ..points.clone() };
        inner.ranges.retain(|range| is_among(&kept, range) || !is_among(&points.target, range));
        points.ranges.retain(|range| is_among(&points.target, range));
        inner.reducer = self.sum_reducer(self.ir().dtype(points.body))?;
        let sum = self.emit(name.clone(), &shape, inner);
        points.body = self.read(sum, &kept);
        Ok(())
    }
}
