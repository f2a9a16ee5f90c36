//! Lowers the entry of a task: a choice among its segments, by the number in word 0 of its frame.
//!
//! The segments are tested in order, so a leap forwards costs a comparison or two.

use std::ops::Range;

use super::{Actions, TensorWords};
use crate::ir::Operand;
use crate::ir::resume::{Leap, Move, Next, Ports, Word};
use crate::loops::host::Service;
use crate::loops::{Address, Build, Kind, Likelihood, Stability, Value};
use crate::schedule::Action;
use crate::task_frame::{ENDED, RETURNED, UNREADY};
use crate::tensor::{Bits, DType};

/// More segments are first halved.
const MOST_IN_A_ROW: usize = 4;

/// The number that matches no segment.
const NOWHERE: i64 = i64::MAX;

/// The addresses of the arrays that a task keeps scalars in.
#[derive(Clone, Copy)]
struct Memory {
    frame: Value,
    stack: Value,
    yielded: Value,
}

impl Memory {
    fn address(self, word: Word) -> Address {
        match word {
            Word::Frame(at) => Address::field(self.frame, 8 * at),
            Word::Stack(at) => Address::field(self.stack, 8 * at),
            Word::Yielded(at) => Address::field(self.yielded, size_of::<Bits>() * at),
        }
    }
}

impl Actions<'_> {
    pub fn task(&mut self, stack_words: usize) -> Vec<Value> {
        let ([frame, _, yielded], segments) = (self.entry_words(), &self.cx.schedule.actions);
        let may_go_back =
            |(at, segment)| ports(segment).leaps.iter().any(|leap| goes_back(at, leap));
        self.with_local(8 * stack_words, |this, stack| {
            let (memory, first) = (Memory { frame, stack, yielded }, this.b.field(frame, 0));
            let choose = |this: &mut Self, number: &[Value]| {
                vec![this.choose(0..segments.len(), number[0], memory)]
            };
            if segments.iter().enumerate().any(may_go_back) {
                let end = this.b.word(segments.len() as i64);
                this.repeat(&[first], &[(0, end)], choose);
            } else {
                choose(this, &[first]);
            }
            Vec::new()
        });
        self.b.effect(Kind::Return(UNREADY), &[]);
        Vec::new()
    }

    /// Runs those of some segments that `number` leads to, and returns the number that is next.
    fn choose(&mut self, among: Range<usize>, mut number: Value, memory: Memory) -> Value {
        if among.len() > MOST_IN_A_ROW {
            let middle = among.start.midpoint(among.end);
            let bound = self.b.word(middle as i64);
            let is_early = self.b.lt(number, bound);
            number = self.branch(is_early, Likelihood::Usual, |this, is_early| {
                vec![if is_early {
                    this.choose(among.start..middle, number, memory)
                } else {
                    number
                }]
            })[0];
            return self.choose(middle..among.end, number, memory);
        }
        for at in among {
            let candidate = self.b.word(at as i64);
            let (is_next, likelihood) = (
                self.b.eq(number, candidate),
                if at == 0 { Likelihood::Rare } else { Likelihood::Usual },
            );
            number = self.branch(is_next, likelihood, |this, is_next| {
                vec![if is_next { this.segment(at, memory) } else { number }]
            })[0];
        }
        number
    }

    fn operate(&mut self, operation: usize, ports: &Ports) {
        let operation = self.b.word(operation as i64);
        self.b.host(Service::Frame, &[operation], &ports.place);
    }

    /// Holds what a segment takes from the frame.
    fn enter_segment(&mut self, ports: &Ports, memory: Memory) {
        let program = self.cx.program;
        self.tensors.clear();
        ports.claim.into_iter().for_each(|claim| self.operate(claim, ports));
        for &(operand, word) in &ports.scalars {
            let dtype =
                operand.value().map_or(DType::I64, |scalar| program.tensors[scalar].ty.dtype);
            let value = self.b.load(dtype, memory.address(word), Stability::Changing);
            match operand {
                Operand::Value(tensor) => {
                    _ = self.tensors.insert(tensor, TensorWords::scalar(value))
                }
                Operand::Extent(tensor, axis) => self.hold_extent(tensor, axis, value),
            }
        }
        // The fill of one tensor may be made of the extents of another.
        for &(_, argument, original) in &ports.tensors {
            let shape = self
                .described_shape(self.descriptor(argument), program.tensors[original].ty.rank());
            shape
                .into_iter()
                .enumerate()
                .for_each(|(axis, extent)| self.hold_extent(original, axis, extent));
        }
        for &(tensor, argument, original) in &ports.tensors {
            let words =
                self.argument(tensor, argument, Some(self.tensors[&original].shape.clone()));
            self.tensors.insert(tensor, words);
        }
    }

    fn segment(&mut self, at: usize, memory: Memory) -> Value {
        let action = &self.cx.schedule.actions[at];
        let ports = ports(action);
        self.enter_segment(ports, memory);
        self.actions(&action.bodies()[0].actions);
        let Some(test) = ports.test else { return self.leap(at, ports, 0, memory) };
        // The way to the segment that follows is the one without a jump.
        let (far, test) =
            (usize::from(ports.leaps[0].next == Next::Segment(at + 1)), self.eval(test));
        let goes_far = if far == 1 { self.b.not(test) } else { test };
        self.branch(goes_far, Likelihood::Rare, |this, goes_far| {
            vec![this.leap(at, ports, if goes_far { far } else { 1 - far }, memory)]
        })[0]
    }

    fn leap(&mut self, at: usize, ports: &Ports, side: usize, memory: Memory) -> Value {
        let leap = &ports.leaps[side];
        for transfer in &leap.moves {
            match *transfer {
                Move::Operate(operation) => self.operate(operation, ports),
                Move::Store(word, value) => {
                    let value = self.eval(value);
                    self.b.store(value, memory.address(word));
                }
            }
        }
        if goes_back(at, leap) {
            self.b.poll(&ports.place);
        }
        match leap.next {
            Next::Segment(next) => self.b.word(next as i64),
            Next::Caller => self.b.field(memory.frame, 0),
            Next::Suspend(state) => {
                let word = self.b.word(state as i64);
                self.b.store(word, Address::field(memory.frame, 0));
                self.b.effect(Kind::Return(if state == RETURNED { ENDED } else { 0 }), &[]);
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
