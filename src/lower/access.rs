//! Lowers subscripts, reads and addresses, with the tests that the schedule asks for.

use super::expr::Evaluator;
use super::level::Position;
use super::{Ranges, Site};
use crate::error::Place;
use crate::fault::Fault;
use crate::ir::{Affine, Expr, Linear, Op, Outside, TensorId};
use crate::loops::{Address, Build, Likelihood, Stability, Sum, Value};
use crate::schedule::{Bound, Nest, Write};
use crate::tensor::Scalar;

impl Evaluator<'_> {
    /// How a subscript is kept in range here.
    pub fn bound(&self, access: Expr, axis: usize) -> Bound {
        let (program, node) = (self.cx.program, &self.cx.program.graph[access]);
        match (self.nest, node.op) {
            (Some(nest), _) => nest.bounds[&access][axis],
            (None, Op::Read(tensor)) if program.is_found(tensor, axis, node.args[axis]) => {
                Bound::Proven
            }
            (None, _) => Bound::Each,
        }
    }

    pub fn linear(&mut self, form: &Linear) -> Sum {
        let term = |&(term, coefficient): &(Expr, i64)| {
            let value = self.eval(term);
            self.b.scale(value, coefficient)
        };
        Sum { terms: form.terms.iter().map(term).collect(), constant: form.constant }
    }

    pub fn linear_value(&mut self, form: &Linear) -> Value {
        let sum = self.linear(form);
        self.b.total(sum)
    }

    pub fn subscript(&mut self, subscript: Expr) -> Sum {
        let Some(affine) = self.cx.program.affine(subscript) else {
            return self.eval(subscript).into();
        };
        let mut sum = self.linear(&affine.offset);
        for &(index, coefficient) in &affine.terms {
            let value = self.point.get(index).expect("the index's loop is open");
            sum.terms.push(self.b.scale(value, coefficient));
        }
        sum
    }

    pub fn subscript_value(&mut self, subscript: Expr) -> Value {
        let sum = self.subscript(subscript);
        self.b.total(sum)
    }

    /// The least and the greatest value of a subscript, over the indices whose loops are not open.
    /// Their ranges must not be empty.
    fn extremes(&mut self, affine: &Affine, ranges: &Ranges) -> [Value; 2] {
        let mut extremes = [self.linear_value(&affine.offset); 2];
        for &(index, coefficient) in &affine.terms {
            let mut ends = match self.point.get(index) {
                Some(value) => [value; 2],
                None => [ranges[&index][0], self.b.offset(ranges[&index][1], -1)],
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

    pub fn check_subscript(
        &mut self,
        tensor: TensorId,
        axis: usize,
        subscript: Value,
        place: &Place,
    ) {
        let extent = self.tensors[&tensor].shape[axis];
        let is_outside = self.b.outside(subscript, extent);
        let fault =
            Fault::OutOfRange { tensor: self.cx.program.tensors[tensor].name.clone(), axis };
        self.b.check(is_outside, fault, &[subscript, extent], place);
    }

    /// Makes the [hoisted](Bound::Hoisted) checks of the loops of a nest that are not open, if those have any
    /// point. Returns whether they have.
    pub fn check_ahead(&mut self, nest: &Nest, ranges: &Ranges) -> Value {
        let (program, has_points) = (self.cx.program, self.has_points(nest, ranges));
        self.when(has_points, Likelihood::Usual, |this| {
            this.in_arm(|this| {
                for (tensor, subscripts, bounds, place) in nest.bounded_accesses(program) {
                    for axis in (0..bounds.len()).filter(|&axis| bounds[axis] == Bound::Hoisted) {
                        let affine = program
                            .affine(subscripts[axis])
                            .expect("a hoisted subscript is affine");
                        for extreme in this.extremes(&affine, ranges) {
                            this.check_subscript(tensor, axis, extreme, place);
                        }
                    }
                }
            });
        });
        has_points
    }

    /// Whether no range is empty, of those that are known and whose loops are not open.
    pub fn has_points(&mut self, nest: &Nest, ranges: &Ranges) -> Value {
        let closed = nest.ranges.iter().filter(|range| self.point.get(range.index).is_none());
        let known: Vec<_> = closed.filter_map(|range| ranges.get(&range.index).copied()).collect();
        let tests: Vec<_> = known.into_iter().map(|[start, end]| self.b.lt(start, end)).collect();
        self.b.all(&tests)
    }

    /// Evaluates a `Read`, a `Stored`, a `Position`, or a `Padded` with its pad.
    pub fn read(&mut self, access: Expr, pad: Option<Value>) -> Value {
        let (node, place) = (&self.cx.program.graph[access], self.cx.program.graph.place(access));
        let tensor = node.op.accessed().expect("the node is an access");
        let coordinates: Vec<_> =
            node.subscripts().iter().map(|&subscript| self.subscript(subscript)).collect();
        let mut is_inside = self.b.truth(true);
        for (axis, coordinate) in coordinates.iter().enumerate() {
            if self.bound(access, axis) == Bound::Each {
                let subscript = self.b.total(coordinate.clone());
                if node.op.is_checked() {
                    self.check_subscript(tensor, axis, subscript, place);
                } else {
                    let is_within = self.b.within(subscript, self.tensors[&tensor].shape[axis]);
                    is_inside = self.b.and(is_inside, is_within);
                }
            }
        }
        self.branch(is_inside, Likelihood::Usual, |this, is_inside| match pad {
            _ if is_inside => vec![this.element(access, tensor, &coordinates)],
            Some(pad) => vec![pad],
            None if matches!(node.op, Op::Position(..)) => vec![this.tensors[&tensor].arrays[0]],
            None => vec![this.b.truth(node.op == Op::Stored(tensor, Outside::Present))],
        })[0]
    }

    /// The value of an access whose coordinates are in range.
    fn element(&mut self, access: Expr, tensor: TensorId, coordinates: &[Sum]) -> Value {
        let (program, traversal) =
            (self.cx.program, self.nest.and_then(|nest| nest.traversal.as_ref()));
        let (depth, position) = self.reached(access);
        let mut position = self.descend(tensor, depth, position, coordinates);
        if traversal.is_some_and(|traversal| {
            traversal.path(access).any(|id| traversal.iterators[id].is_band)
        }) {
            position.present = self.b.truth(true);
        }
        match program.graph[access].op {
            Op::Stored(..) => return position.present,
            Op::Position(..) => {
                let at = self.b.total(position.at);
                return self.b.select(position.present, at, self.tensors[&tensor].arrays[0]);
            }
            _ => {}
        }
        let is_proven =
            (0..coordinates.len()).all(|axis| self.bound(access, axis) == Bound::Proven);
        let stability = match self.cx.site {
            Site::Host | Site::Formula if self.tensors[&tensor].loop_depth < self.cx.loop_depth => {
                Stability::Guarded
            }
            Site::Host | Site::Formula => Stability::Changing,
            Site::Queue if program.tensors[tensor].ty.is_sparse() => Stability::Changing,
            Site::Queue => unreachable!("the elements have not been brought to the host"),
            Site::Nest if is_proven && self.nest.is_some() => Stability::Proven,
            Site::Nest => Stability::Guarded,
        };
        let fill = self.tensors[&tensor].fill;
        position.value.unwrap_or_else(|| {
            self.branch(position.present, Likelihood::Usual, |this, is_present| {
                vec![
                    fill.filter(|_| !is_present).unwrap_or_else(|| {
                        this.stored_value(tensor, position.at.clone(), stability)
                    }),
                ]
            })[0]
        })
    }

    /// The value at a position in the last level.
    pub fn stored_value(&mut self, tensor: TensorId, position: Sum, stability: Stability) -> Value {
        let ty = &self.cx.program.tensors[tensor].ty;
        if ty.storage.as_ref().is_some_and(|storage| storage.pattern) {
            return self.b.constant(Scalar::from_int(ty.dtype, 1));
        }
        self.b.load(ty.dtype, Address::of(self.tensors[&tensor].data, position), stability)
    }

    /// How many levels of an access the loops have entered, and where that leads.
    pub fn reached(&mut self, access: Expr) -> (usize, Position) {
        let known = self.nest.and_then(|nest| nest.traversal.as_ref()).and_then(|traversal| {
            let entered =
                |id| Some((traversal.iterators[id].level + 1, self.point.positions[id].clone()?));
            traversal.path(access).find_map(entered)
        });
        known.unwrap_or_else(|| (0, Position::root(self.b)))
    }

    /// Goes through the levels from `depth` on. The coordinates are by axis.
    fn descend(
        &mut self,
        tensor: TensorId,
        depth: usize,
        position: Position,
        coordinates: &[Sum],
    ) -> Position {
        (depth..coordinates.len()).fold(position, |position, depth| {
            let level = self.cx.level(self.tensors, tensor, depth);
            level.locate(self.b, position, coordinates[level.axis].clone())
        })
    }

    /// The address of an element that is stored.
    pub fn element_address(&mut self, tensor: TensorId, coordinates: &[Sum]) -> Address {
        let root = Position::root(self.b);
        Address::of(self.tensors[&tensor].data, self.descend(tensor, 0, root, coordinates).at)
    }

    /// One subscript of what is written, checked if need be.
    pub fn target_subscript(&mut self, write: &Write, axis: usize, place: &Place) -> Sum {
        let coordinate = self.subscript(write.target[axis]);
        if write.bounds[axis] == Bound::Each {
            let subscript = self.b.total(coordinate.clone());
            self.check_subscript(write.tensor, axis, subscript, place);
        }
        coordinate
    }

    pub fn target_address(&mut self, write: &Write, place: &Place) -> Address {
        let coordinates: Vec<_> =
            (0..write.target.len()).map(|axis| self.target_subscript(write, axis, place)).collect();
        self.element_address(write.tensor, &coordinates)
    }
}
