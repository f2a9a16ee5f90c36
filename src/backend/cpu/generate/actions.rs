//! Generates the actions of the entry and of routines: memory, scalars, branches and loops.

use super::expr::{Evaluation, Facts, Point};
use super::level::Position;
use super::{Generator, Held};
use crate::backend::cpu::machine::abi::{Holder, Host};
use crate::backend::cpu::machine::{Motion, Value, Values};
use crate::error::Place;
use crate::ir::{Expr, Fault, Loop, Range, TensorId};
use crate::limits::{MAX_EXTENT, with_stack};
use crate::loops::{Action, Body, Home};
use crate::tensor::DType;

impl Generator<'_> {
    pub(super) fn actions(&mut self, actions: &[Action]) {
        with_stack(|| actions.iter().for_each(|action| self.action(action)));
    }

    fn action(&mut self, action: &Action) {
        match action {
            Action::Require(requirement) => {
                let extents = requirement.extents.map(|extent| self.invariant(extent));
                let differ = self.b.ne(extents[0], extents[1]);
                self.fail_if(differ, Some(requirement.fault.clone()), &extents, &requirement.place);
            }
            Action::Limit(range, place) => self.limit(*range, place),
            Action::Acquire(tensor, place) => self.acquire(*tensor, place),
            Action::Release(tensor) => self.release(self.tensors[tensor].holder),
            Action::Scalar(tensor, value) => {
                let value = self.invariant(*value);
                self.tensors.insert(*tensor, Held::scalar(value));
            }
            Action::Store { tensor, target, value, place } => {
                self.store(*tensor, target, *value, place)
            }
            Action::Convert(conversion) => self.convert(conversion),
            Action::Run(nests) => self.run(nests),
            Action::Branch { test, arms, results } => {
                let test = self.invariant(*test);
                let words = self.branch(test, false, |this, taken| {
                    this.body(&arms[usize::from(!taken)], results)
                });
                self.receive_all(results, &words);
            }
            Action::Repeat(own, body) => self.carry(own, body),
            Action::Call(call) => self.call_action(call),
            Action::Segment(..) => unreachable!("only the entry of a task has segments"),
        }
    }

    fn limit(&mut self, range: Range, place: &Place) {
        for bound in [range.start, range.end] {
            let bound = self.invariant(bound);
            let (shifted, span) =
                (self.b.offset(bound, MAX_EXTENT), self.b.word(2 * MAX_EXTENT + 1));
            let within = self.b.within(shifted, span);
            let (outside, index) = (self.b.not(within), self.program.indices[range.index].clone());
            self.fail_if(outside, Some(Fault::HugeRange { index }), &[bound], place);
        }
    }

    fn acquire(&mut self, tensor: TensorId, place: &Place) {
        let (data, home) = (&self.program.tensors[tensor], self.plan.homes[&tensor]);
        if let Home::InPlace(old) = home {
            self.tensors.insert(tensor, self.tensors[&old].clone());
            return;
        }
        let shape: Values = data.shape.iter().map(|&extent| self.invariant(extent)).collect();
        let held = match home {
            // The host finds the memory as the entries come.
            _ if data.ty.is_sparse() => {
                let holder = match home {
                    Home::Output(position) => {
                        self.b.word(Holder::Output(position).to_word() as i64)
                    }
                    _ => self.pooled(0, &[], place),
                };
                let fill = data.fill.map(|fill| self.invariant(fill));
                Held { holder: Some(holder), shape, fill, ..Held::scalar(self.b.word(0)) }
            }
            Home::Output(position) => {
                let slot = self.fit(position, tensor, &shape, place);
                self.described(tensor, slot, Some(shape))
            }
            // The group's function finds the memory. Until then, only the shape counts.
            Home::Tile(_) => Held { shape, ..Held::scalar(self.b.word(0)) },
            _ => self.scratch(tensor, shape, place),
        };
        self.tensors.insert(tensor, held);
    }

    pub(super) fn pooled(&mut self, size: usize, shape: &[Value], place: &Place) -> Value {
        let words = [0, size, shape.len()].map(|word| self.b.word(word as i64));
        self.host(Host::Acquire, &[&words[..], shape].concat(), DType::I64, place)
    }

    pub(super) fn scratch(&mut self, tensor: TensorId, shape: Values, place: &Place) -> Held {
        let holder = self.pooled(self.program.tensors[tensor].ty.dtype.size(), &shape, place);
        let mut strides: Values = shape.iter().map(|_| self.b.word(1)).collect();
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = self.b.mul(strides[axis], shape[axis]);
        }
        Held {
            holder: Some(holder),
            shape,
            strides,
            ..Held::scalar(self.b.load_word(holder, 0, Motion::Volatile))
        }
    }

    pub(super) fn release(&mut self, holder: Option<Value>) {
        self.host_call(Host::Release, &[holder.expect("a temporary has a holder")], DType::I64);
    }

    fn store(&mut self, tensor: TensorId, target: &[Expr], value: Expr, place: &Place) {
        let (value, facts) = (self.invariant(value), Facts::plain());
        let (mut state, mut position) =
            (Evaluation::new(&facts, &Point::default(), &[]), Position::root(&mut self.b));
        let coordinates: Vec<_> =
            target.iter().map(|&subscript| self.subscript(&mut state, subscript)).collect();
        for (axis, coordinate) in coordinates.iter().enumerate() {
            let subscript = coordinate.clone().value(&mut self.b);
            self.check_subscript(tensor, axis, subscript, place);
        }
        for (axis, level) in self.levels(tensor) {
            position = self.locate(&*level, position, coordinates[axis].clone());
        }
        let dtype = self.program.tensors[tensor].ty.dtype;
        let address = position.at.address(&mut self.b, self.tensors[&tensor].data, dtype);
        self.b.store(dtype, value, address, None);
    }

    /// The words in which a value travels.
    pub(super) fn words(&mut self, value: Expr) -> Vec<Value> {
        let Some(tensor) = self.program.as_whole(value) else { return vec![self.invariant(value)] };
        let (held, ty) = (self.tensors[&tensor].clone(), &self.program.tensors[tensor].ty);
        let holder = held.holder.unwrap_or_else(|| self.b.word(0));
        let strides = (0..ty.rank())
            .filter(|&axis| !ty.is_sparse() && ty.unit_axis != Some(axis))
            .map(|axis| held.strides[axis]);
        [held.data, holder]
            .into_iter()
            .chain(held.shape.clone())
            .chain(strides)
            .chain(held.arrays.clone())
            .chain(held.fill)
            .collect()
    }

    /// Holds a tensor that comes as [`Self::words`]. `next` gives each of those, of a given type.
    pub(super) fn take(
        &mut self,
        tensor: TensorId,
        mut next: impl FnMut(&mut Self, DType) -> Value,
    ) {
        let ty = &self.program.tensors[tensor].ty;
        let mut held = Held::scalar(next(self, if ty.rank() == 0 { ty.dtype } else { DType::I64 }));
        if ty.rank() > 0 {
            held.holder = Some(next(self, DType::I64));
            held.shape = (0..ty.rank()).map(|_| next(self, DType::I64)).collect();
            let stride = |axis| {
                if ty.is_sparse() || ty.unit_axis == Some(axis) {
                    self.b.word(1)
                } else {
                    next(self, DType::I64)
                }
            };
            held.strides = (0..ty.rank()).map(stride).collect();
            let arrays = ty.storage.as_ref().map_or(0, |storage| 1 + 2 * storage.array_count());
            held.arrays = (0..arrays).map(|_| next(self, DType::I64)).collect();
            held.fill = ty.is_sparse().then(|| next(self, ty.dtype));
            let constant =
                self.program.tensors[tensor].fill.and_then(|fill| self.program.as_const(fill));
            held.fill = constant.map(|fill| self.b.constant(fill)).or(held.fill);
        }
        self.tensors.insert(tensor, held);
    }

    /// The memory that a tensor shares with one that is held already.
    fn staying(&self, tensor: TensorId) -> Option<TensorId> {
        if let Some(&Home::InPlace(old)) = self.plan.homes.get(&tensor) { Some(old) } else { None }
    }

    /// The words of the values that are not where their receivers are already.
    fn send_all(&mut self, values: &[Expr], receivers: &[TensorId]) -> Vec<Value> {
        let mut words = Vec::new();
        for (&value, &receiver) in values.iter().zip(receivers) {
            if self.staying(receiver).is_none() {
                words.extend(self.words(value));
            }
        }
        words
    }

    fn receive_all(&mut self, receivers: &[TensorId], words: &[Value]) {
        let mut words = words.iter();
        for &tensor in receivers {
            match self.staying(tensor) {
                Some(old) => _ = self.tensors.insert(tensor, self.tensors[&old].clone()),
                None => self.take(tensor, |_, _| *words.next().expect("each value was sent")),
            }
        }
    }

    fn body(&mut self, body: &Body, receivers: &[TensorId]) -> Vec<Value> {
        self.actions(&body.actions);
        self.send_all(&body.results, receivers)
    }

    /// A condition is carried as a word that is negative while it holds.
    fn carry(&mut self, own: &Loop, body: &Body) {
        let [start, end] = own.range.map(|bound| self.invariant(bound));
        let [zero, one, negative] = [0, 1, -1].map(|value| self.b.word(value));
        let is_endless = own.is_conditional && self.b.function.integer(end) == Some(i64::MAX);
        let limits: Vec<_> =
            [own.is_conditional.then_some((1, zero)), (!is_endless).then_some((0, end))]
                .into_iter()
                .flatten()
                .collect();
        let encode = |this: &mut Self, counter: Value, mut words: Vec<Value>| {
            if own.is_conditional {
                words[0] = this.b.select(words[0], negative, zero);
            }
            words.insert(0, counter);
            words
        };
        let decode = |this: &mut Self, words: &[Value]| {
            this.tensors.insert(own.counter, Held::scalar(words[0]));
            let mut words = words[1..].to_vec();
            if own.is_conditional {
                words[0] = this.b.lt(words[0], zero);
            }
            this.receive_all(&own.carried, &words);
        };

        let initial = self.send_all(&own.initial, &own.carried);
        let initial = encode(self, start, initial);
        let last = self.repeat(&initial, &limits, |this, words| {
            decode(this, words);
            this.poll(&own.place);
            let next = this.body(body, &own.carried);
            let counter = this.advance(words[0], one);
            encode(this, counter, next)
        });
        decode(self, &last);
    }
}
