//! Generates the entry of a task: a choice among its segments, by the number in word 0 of its frame.
//!
//! Its three words are the addresses of the frame's words, of its slots, and of the room for the scalars that
//! it yields. The segments are tested in order, so a leap forwards costs a comparison or two.

use super::{Generator, Held};
use crate::backend::cpu::machine::abi::{ENDED, Host, UNREADY};
use crate::backend::cpu::machine::{Inst, Motion, Type, Value};
use crate::ir::Operand;
use crate::ir::resume::{Leap, Move, Next, Ports, RETURNED, Word};
use crate::loops::Action;
use crate::tensor::{DType, Scalar};

/// More segments are first halved.
const MOST_IN_A_ROW: usize = 4;

/// The number that matches no segment.
const NOWHERE: i64 = i64::MAX;

impl Generator<'_> {
    pub(super) fn task(&mut self, stack_words: usize) {
        let segments = &self.plan.actions[..];
        let stack =
            if stack_words > 0 { self.b.reserve(8 * stack_words).0 } else { self.b.word(0) };
        let first = self.b.load_word(self.b.function.params[1], 0, Motion::Volatile);
        if segments
            .iter()
            .enumerate()
            .any(|(at, own)| ports(own).leaps.iter().any(|leap| goes_back(at, leap)))
        {
            let end = self.b.word(segments.len() as i64);
            self.repeat(&[first], &[(0, end)], |this, number| {
                vec![this.choose(0..segments.len(), number[0], stack)]
            });
        } else {
            self.choose(0..segments.len(), first, stack);
        }
        let status = self.b.constant(Scalar::U32(UNREADY));
        self.b.push(Inst::Return(status));
    }

    /// Runs those of some segments that `number` leads to, and returns the number that is next.
    fn choose(&mut self, among: std::ops::Range<usize>, mut number: Value, stack: Value) -> Value {
        if among.len() > MOST_IN_A_ROW {
            let middle = among.start.midpoint(among.end);
            let bound = self.b.word(middle as i64);
            let is_early = self.b.lt(number, bound);
            let arm = |this: &mut Self, taken| {
                vec![if taken { this.choose(among.start..middle, number, stack) } else { number }]
            };
            let number = self.branch(is_early, false, arm)[0];
            return self.choose(middle..among.end, number, stack);
        }
        for at in among {
            let own = self.b.word(at as i64);
            let is_own = self.b.eq(number, own);
            number = self.branch(is_own, at == 0, |this, taken| {
                vec![if taken { this.segment(at, stack) } else { number }]
            })[0];
        }
        number
    }

    fn word(&self, word: Word, stack: Value) -> (Value, usize) {
        match word {
            Word::Frame(at) => (self.b.function.params[1], 8 * at),
            Word::Stack(at) => (stack, 8 * at),
            Word::Yielded(at) => (self.b.function.params[3], 8 * at),
        }
    }

    fn operate(&mut self, operation: usize, ports: &Ports) {
        let operation = self.b.word(operation as i64);
        self.host(Host::Frame, &[operation], DType::I64, &ports.place);
    }

    fn segment(&mut self, at: usize, stack: Value) -> Value {
        let action = &self.plan.actions[at];
        let ports = ports(action);
        self.tensors.clear();
        ports.claim.into_iter().for_each(|claim| self.operate(claim, ports));
        for &(operand, word) in &ports.scalars {
            let (base, offset) = self.word(word, stack);
            let dtype =
                operand.value().map_or(DType::I64, |own| self.program.tensors[own].ty.dtype);
            let address = self.b.at(base, offset);
            let value = self.b.load(Type::scalar(dtype), address, None, Motion::Volatile);
            match operand {
                Operand::Value(tensor) => _ = self.tensors.insert(tensor, Held::scalar(value)),
                Operand::Extent(tensor, axis) => self.hold_extent(tensor, axis, value),
            }
        }
        // The fill of one tensor may be made of the extents of another.
        for &(_, argument, original) in &ports.tensors {
            let shape =
                self.described_shape(self.slot(argument), self.program.tensors[original].ty.rank());
            shape
                .into_iter()
                .enumerate()
                .for_each(|(axis, extent)| self.hold_extent(original, axis, extent));
        }
        for &(tensor, argument, original) in &ports.tensors {
            let held = self.argument(tensor, argument, Some(self.tensors[&original].shape.clone()));
            self.tensors.insert(tensor, held);
        }
        self.actions(&action.bodies()[0].actions);
        match ports.test {
            Some(test) => {
                // The way to the segment that follows is the one without a jump.
                let far = usize::from(ports.leaps[0].next == Next::Segment(at + 1));
                let test = self.invariant(test);
                let test = if far == 1 { self.b.not(test) } else { test };
                self.branch(test, true, |this, taken| {
                    vec![this.leap(at, ports, if taken { far } else { 1 - far }, stack)]
                })[0]
            }
            None => self.leap(at, ports, 0, stack),
        }
    }

    fn leap(&mut self, at: usize, ports: &Ports, side: usize, stack: Value) -> Value {
        let (leap, frame) = (&ports.leaps[side], self.b.function.params[1]);
        for own in &leap.moves {
            match *own {
                Move::Operate(operation) => self.operate(operation, ports),
                Move::Store(word, value) => {
                    let (dtype, (base, offset)) =
                        (self.program.dtype(value), self.word(word, stack));
                    let (value, address) = (self.invariant(value), self.b.at(base, offset));
                    self.b.store(dtype, value, address, None);
                }
            }
        }
        if goes_back(at, leap) {
            self.poll(&ports.place);
        }
        match leap.next {
            Next::Segment(next) => self.b.word(next as i64),
            Next::Caller => self.b.load_word(frame, 0, Motion::Volatile),
            Next::Suspend(state) => {
                let status =
                    self.b.constant(Scalar::U32(if state == RETURNED { ENDED } else { 0 }));
                let state = self.b.word(state as i64);
                self.b.store_at(state, frame, 0);
                self.b.push(Inst::Return(status));
                self.b.word(NOWHERE)
            }
        }
    }
}

fn ports(action: &Action) -> &Ports {
    let Action::Segment(ports, _) = action else { unreachable!("a task has only segments") };
    ports
}

fn goes_back(at: usize, leap: &Leap) -> bool {
    leap.next == Next::Caller || matches!(leap.next, Next::Segment(next) if next <= at)
}
