//! Reads and writes elements, with the tests that lowering asked for.

use super::Generator;
use super::expr::{Evaluation, Point};
use super::level::{Position, Sum};
use crate::backend::cpu::machine::{Address, Motion, Type, Value};
use crate::error::Place;
use crate::ir::{Affine, Expr, Fault, IndexId, Linear, Op, Outside, TensorId};
use crate::loops::{Bound, Nest};
use crate::tensor::Scalar;

/// How the lanes of a vector reach a tensor.
enum Reach {
    /// All at one element, or there are no lanes.
    Same,
    /// At adjacent elements, under this mask.
    Adjacent(usize, Option<Value>),
    Apart,
}

impl Generator<'_> {
    pub(super) fn linear(&mut self, form: &Linear) -> Sum {
        let term = |&(term, coefficient): &(Expr, i64)| {
            let value = self.invariant(term);
            self.b.scale(value, coefficient)
        };
        Sum { terms: form.terms.iter().map(term).collect(), constant: form.constant }
    }

    /// A subscript at a point, or at lane 0.
    pub(super) fn subscript(&mut self, state: &mut Evaluation<'_>, subscript: Expr) -> Sum {
        let Some(affine) = self.program.affine(subscript) else {
            return self.eval(state, subscript).into();
        };
        let mut sum = self.linear(&affine.offset);
        for &(index, coefficient) in &affine.terms {
            let (value, offset) = state.point.get(index).expect("the index's loop is open");
            sum.terms.push(self.b.scale(value, coefficient));
            sum.constant += offset * coefficient;
        }
        sum
    }

    /// The least and the greatest value of a subscript, over the indices that `point` leaves
    /// open, whose ranges must not be empty. The index `without` counts as 0.
    pub(super) fn extremes(
        &mut self,
        affine: &Affine,
        point: &Point,
        without: Option<IndexId>,
    ) -> [Value; 2] {
        let offset = self.linear(&affine.offset).value(&mut self.b);
        let mut extremes = [offset; 2];
        for &(index, coefficient) in affine.terms.iter().filter(|term| Some(term.0) != without) {
            let mut ends = match (point.get(index), self.ranges[&index]) {
                (Some((value, offset)), _) => [self.b.offset(value, offset); 2],
                (None, [start, end]) => [start, self.b.offset(end, -1)],
            };
            if coefficient < 0 {
                ends.reverse();
            }
            for (extreme, end) in extremes.iter_mut().zip(ends) {
                let term = self.b.scale(end, coefficient);
                *extreme = self.b.add(*extreme, term);
            }
        }
        extremes
    }

    pub(super) fn check_subscript(
        &mut self,
        tensor: TensorId,
        axis: usize,
        subscript: Value,
        place: &Place,
    ) {
        let extent = self.tensors[&tensor].shape[axis];
        let [index, limit] =
            [subscript, extent].map(|word| self.b.bitcast(word, crate::tensor::DType::U64));
        let outside = self.b.le(limit, index);
        let fault = Fault::OutOfRange { tensor: self.program.tensors[tensor].name.clone(), axis };
        self.fail_if(outside, Some(fault), &[subscript, extent], place);
    }

    fn reach(&self, point: &Point, tensor: TensorId, subscripts: &[Expr], tested: bool) -> Reach {
        let program = self.program;
        let varies = |index| {
            subscripts.iter().any(|&subscript| program.graph[subscript].indices.contains(&index))
        };
        let Some(lanes) = point.lanes.filter(|lanes| varies(lanes.index)) else {
            return Reach::Same;
        };
        let masks_bytes = lanes.mask.is_some() && program.tensors[tensor].ty.dtype.size() == 1;
        match tested || masks_bytes || !program.is_contiguous(tensor, subscripts, lanes.index) {
            true => Reach::Apart,
            false => Reach::Adjacent(lanes.count, lanes.mask),
        }
    }

    /// Evaluates a `Read`, a `Stored`, or a `Padded` with its pad.
    pub(super) fn read(
        &mut self,
        state: &mut Evaluation<'_>,
        access: Expr,
        pad: Option<Value>,
    ) -> Value {
        let program = self.program;
        let node = &program.graph[access];
        let (tensor, subscripts) =
            (node.op.accessed().expect("the node is an access"), node.subscripts());
        let bounds: Vec<_> = (0..subscripts.len())
            .map(|axis| state.facts.bound(access, axis, &state.point))
            .collect();
        let (lanes, mask) =
            match self.reach(&state.point, tensor, subscripts, bounds.contains(&Bound::Each)) {
                Reach::Same => (1, None),
                Reach::Adjacent(lanes, mask) => (lanes, mask),
                Reach::Apart => return self.gather(state, access),
            };
        let coordinates: Vec<_> =
            subscripts.iter().map(|&subscript| self.subscript(state, subscript)).collect();
        let mut inside = self.b.constant(Scalar::Bool(true));
        for axis in (0..bounds.len()).filter(|&axis| bounds[axis] == Bound::Each) {
            let subscript = coordinates[axis].clone().value(&mut self.b);
            if !node.op.is_checked() {
                let within = self.b.within(subscript, self.tensors[&tensor].shape[axis]);
                inside = self.b.and(inside, within);
            } else {
                self.check_subscript(tensor, axis, subscript, program.graph.place(access));
            }
        }
        let is_proven = bounds.iter().all(|&bound| bound == Bound::Proven);
        let ty = &program.tensors[tensor].ty;
        let element = |this: &mut Self| {
            // The walk starts below the last level that the loops have entered.
            let (depth, mut position) = this.reached(state, access);
            for (axis, level) in &this.levels(tensor)[depth..] {
                position = this.locate(&**level, position, coordinates[*axis].clone());
            }
            let traversal = state.facts.nest.and_then(|nest| nest.traversal.as_ref());
            if traversal.is_some_and(|own| own.path(access).any(|id| own.descents[id].is_band)) {
                position.present = this.b.constant(Scalar::Bool(true));
            }
            if let Op::Stored(..) = node.op {
                return position.present;
            }
            let motion = match state.facts.nest {
                None => Motion::Volatile,
                Some(_) if is_proven => Motion::Free,
                Some(_) => Motion::Pinned,
            };
            let (data, fill) = (this.tensors[&tensor].data, this.tensors[&tensor].fill);
            position.value.unwrap_or_else(|| {
                this.branch(position.present, false, |this, present| {
                    match fill.filter(|_| !present) {
                        Some(fill) => vec![fill],
                        None if ty.storage.as_ref().is_some_and(|storage| storage.pattern) => {
                            vec![this.b.constant(Scalar::from_int(ty.dtype, 1))]
                        }
                        None => {
                            let address = position.at.clone().address(&mut this.b, data, ty.dtype);
                            vec![this.b.load(
                                Type { dtype: ty.dtype, lanes },
                                address,
                                mask,
                                motion,
                            )]
                        }
                    }
                })[0]
            })
        };
        self.branch(inside, false, |this, inside| match pad {
            _ if inside => vec![element(this)],
            Some(pad) => vec![pad],
            None => {
                vec![this.b.constant(Scalar::Bool(node.op == Op::Stored(tensor, Outside::Present)))]
            }
        })[0]
    }

    /// How many levels of an access the loops have entered, and where that leads.
    pub(super) fn reached(&mut self, state: &Evaluation<'_>, access: Expr) -> (usize, Position) {
        let traversal = state.facts.nest.and_then(|nest| nest.traversal.as_ref());
        let known = traversal.and_then(|traversal| {
            traversal.path(access).find_map(|id| {
                Some((traversal.descents[id].level + 1, state.point.positions[id].clone()?))
            })
        });
        known.unwrap_or_else(|| (0, Position::root(&mut self.b)))
    }

    /// One subscript of a nest's target, checked if need be.
    pub(super) fn target_subscript(
        &mut self,
        nest: &Nest,
        state: &mut Evaluation<'_>,
        axis: usize,
    ) -> Sum {
        let coordinate = self.subscript(state, nest.target[axis]);
        if nest.target_bounds[axis] == Bound::Each {
            let subscript = coordinate.clone().value(&mut self.b);
            self.check_subscript(nest.tensor, axis, subscript, &nest.place);
        }
        coordinate
    }

    pub(super) fn target_address(&mut self, nest: &Nest, state: &mut Evaluation<'_>) -> Address {
        if let Some(slot) = state.point.slot {
            return slot;
        }
        self.element_address(nest.tensor, |this, axis| this.target_subscript(nest, state, axis))
    }

    /// The address of an element that is stored, from its coordinate on each axis.
    pub(super) fn element_address(
        &mut self,
        tensor: TensorId,
        mut coordinate: impl FnMut(&mut Self, usize) -> Sum,
    ) -> Address {
        let mut position = Position::root(&mut self.b);
        for (axis, level) in self.levels(tensor) {
            let coordinate = coordinate(self, axis);
            position = self.locate(&*level, position, coordinate);
        }
        position.at.address(
            &mut self.b,
            self.tensors[&tensor].data,
            self.program.tensors[tensor].ty.dtype,
        )
    }

    /// Loads the nest's target, or stores `value` there.
    pub(super) fn target(
        &mut self,
        nest: &Nest,
        state: &mut Evaluation<'_>,
        value: Option<Value>,
    ) -> Option<Value> {
        let (lanes, mask) = match self.reach(&state.point, nest.tensor, &nest.target, false) {
            Reach::Same => (1, None),
            Reach::Adjacent(lanes, mask) => (lanes, mask),
            Reach::Apart => {
                let lane = |this: &mut Self, state: &mut Evaluation<'_>, part: &[Value]| {
                    this.target(nest, state, part.first().copied())
                };
                return self.each_point(state, value.as_slice(), lane);
            }
        };
        let (address, dtype) = (self.target_address(nest, state), self.program.dtype(nest.body));
        let Some(value) = value else {
            return Some(self.b.load(Type { dtype, lanes }, address, mask, Motion::Volatile));
        };
        let value = self.b.splat(value, lanes);
        self.b.store(dtype, value, address, mask);
        None
    }
}
