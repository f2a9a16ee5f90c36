//! Reads and writes elements, with the tests that lowering asked for.

use super::Generator;
use super::expr::{Evaluation, Point};
use super::level::{Level, Sum};
use crate::error::Place;
use crate::ir::{Affine, Expr, Fault, IndexId, Linear, Op, TensorId};
use crate::loops::{Bound, Nest};
use crate::machine::{Address, Motion, Type, Value};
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
    fn linear(&mut self, form: &Linear) -> Sum {
        let term = |&(term, coefficient): &(Expr, i64)| {
            let value = self.invariant(term);
            self.b.scale(value, coefficient)
        };
        Sum { terms: form.terms.iter().map(term).collect(), constant: form.constant }
    }

    /// A subscript at a point, or at lane 0.
    fn subscript(&mut self, state: &mut Evaluation<'_>, subscript: Expr) -> Sum {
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
                Reach::Apart => return self.by_lanes(state, access),
            };
        let coordinates: Vec<_> =
            subscripts.iter().map(|&subscript| self.subscript(state, subscript)).collect();
        let mut inside = self.b.constant(Scalar::Bool(true));
        for axis in (0..bounds.len()).filter(|&axis| bounds[axis] == Bound::Each) {
            let subscript = coordinates[axis].clone().value(&mut self.b);
            if pad.is_some() {
                let within = self.b.within(subscript, self.tensors[&tensor].shape[axis]);
                inside = self.b.and(inside, within);
            } else {
                self.check_subscript(tensor, axis, subscript, program.graph.place(access));
            }
        }
        let ty = &program.tensors[tensor].ty;
        let motion = match state.facts.bounds {
            None => Motion::Volatile,
            Some(_) if bounds.iter().all(|&bound| bound == Bound::Proven) && !ty.is_sparse() => {
                Motion::Free
            }
            Some(_) => Motion::Pinned,
        };
        // The walk starts below the deepest level that a loop is already stepping through.
        let reached = state.point.positions.iter().filter(|entry| {
            program.graph[entry.0].op.accessed() == Some(tensor)
                && program.graph[entry.0].args[..=entry.1] == subscripts[..=entry.1]
        });
        let (depth, start) =
            reached.map(|entry| (entry.1 + 1, entry.2.clone())).next_back().unwrap_or_default();
        let levels = self.levels(tensor);
        let element = |this: &mut Self, position: Option<Sum>| match (node.op, position) {
            (Op::Stored(_), position) => this.b.constant(Scalar::Bool(position.is_some())),
            (_, None) => this.b.constant(Scalar::zero(ty.dtype)),
            (_, Some(position)) => {
                let address = position.address(&mut this.b, this.tensors[&tensor].data, ty.dtype);
                this.b.load(Type { dtype: ty.dtype, lanes }, address, mask, motion)
            }
        };
        self.branch(inside, false, |this, inside| match pad.filter(|_| !inside) {
            Some(pad) => vec![pad],
            None => {
                vec![this.descend(&levels[depth..], &coordinates[depth..], start.clone(), &element)]
            }
        })[0]
    }

    /// Walks down `levels`, and gives `element` the position reached, if there is one.
    fn descend(
        &mut self,
        levels: &[Box<dyn Level>],
        coordinates: &[Sum],
        parent: Sum,
        element: &dyn Fn(&mut Self, Option<Sum>) -> Value,
    ) -> Value {
        let Some((level, below)) = levels.split_first() else { return element(self, Some(parent)) };
        let (position, stored) = level.locate(self, parent, coordinates[0].clone());
        let stored = stored.unwrap_or_else(|| self.b.constant(Scalar::Bool(true)));
        self.branch(stored, false, |this, stored| match stored {
            true => vec![this.descend(below, &coordinates[1..], position.clone(), element)],
            false => vec![element(this, None)],
        })[0]
    }

    /// The position in the level above `axis` of a read whose outer loops are all open.
    pub(super) fn parent_position(
        &mut self,
        state: &mut Evaluation<'_>,
        read: Expr,
        axis: usize,
    ) -> Sum {
        let node = &self.program.graph[read];
        let levels = self.levels(node.op.accessed().expect("the node is an access"));
        (0..axis).fold(Sum::default(), |parent, above| {
            match state.point.positions.iter().find(|entry| (entry.0, entry.1) == (read, above)) {
                Some(entry) => entry.2.clone(),
                None => {
                    let coordinate = self.subscript(state, node.args[above]);
                    levels[above].locate(self, parent, coordinate).0
                }
            }
        })
    }

    pub(super) fn target_address(&mut self, nest: &Nest, state: &mut Evaluation<'_>) -> Address {
        let mut position = Sum::default();
        for (axis, level) in self.levels(nest.tensor).iter().enumerate() {
            let coordinate = self.subscript(state, nest.target[axis]);
            if nest.target_bounds[axis] == Bound::Each {
                let subscript = coordinate.clone().value(&mut self.b);
                self.check_subscript(nest.tensor, axis, subscript, &nest.place);
            }
            position = level.locate(self, position, coordinate).0;
        }
        position.address(
            &mut self.b,
            self.tensors[&nest.tensor].data,
            self.program.dtype(nest.body),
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
