//! Branches, loops and failures.

use std::mem::offset_of;

use super::Translator;
use crate::backend::cpu::machine::abi::{Header, Site};
use crate::backend::cpu::machine::{Address, Inst, Motion, Op, Type, Value};
use crate::error::{Place, Result};
use crate::fault::Fault;
use crate::loops::{Likelihood, Step, Test};
use crate::tensor::{DType, Scalar};
use crate::watch::Watch;
use crate::world::Prim;

impl Translator<'_> {
    pub(super) fn choose(
        &mut self,
        step: &Step,
        test: Value,
        likelihood: Likelihood,
    ) -> Result<Vec<Value>> {
        if let Some(known) = self.b.function.integer(test) {
            return self.block(&step.blocks[usize::from(known == 0)], &[]);
        }
        let mut arm = |at: usize| -> Result<_> {
            self.b.begin_arm();
            let results = self.block(&step.blocks[at], &[])?;
            Ok(self.b.end_arm(results))
        };
        let arms = [arm(0)?, arm(1)?];
        Ok(self.b.branch(test, likelihood == Likelihood::Rare, arms))
    }

    /// A machine loop only compares words, so a flag that it tests is carried as a word that is negative while it holds.
    pub(super) fn repeat(
        &mut self,
        step: &Step,
        tests: &[Test],
        initial: Vec<Value>,
    ) -> Result<Vec<Value>> {
        let (body, [zero, negative]) = (&step.blocks[0], [0, -1].map(|value| self.b.word(value)));
        let params = Vec::from_iter(
            body.params.iter().flat_map(|&param| std::iter::repeat_n(param, self.width(param))),
        );
        let position = |value| params.iter().position(|&param| param == value);
        let flag = |test: &Test| if let Test::Holds(flag) = *test { position(flag) } else { None };
        let flags: Vec<_> = tests.iter().filter_map(flag).collect();
        let encode = |this: &mut Self, mut values: Vec<Value>| {
            flags.iter().for_each(|&at| values[at] = this.b.select(values[at], negative, zero));
            values
        };
        let decode = |this: &mut Self, mut words: Vec<Value>| {
            flags.iter().for_each(|&at| words[at] = this.b.lt(words[at], zero));
            words
        };
        let initial = encode(self, initial);
        let carried = self.b.begin_loop(&initial);
        let params = decode(self, carried.clone());
        let next = self.block(body, &params)?;
        let next = encode(self, next);
        let mut word =
            |value| position(value).map_or_else(|| self.parts(value)[0], |at| carried[at]);
        let compare = |test: &Test| match *test {
            Test::Below(a, b) => [word(a), word(b)],
            Test::Holds(flag) => [word(flag), zero],
        };
        let tests: Vec<_> = tests.iter().map(compare).collect();
        self.b.end_loop(&carried, &initial, &next, &tests);
        Ok(decode(self, carried))
    }

    /// A counter's next value. It is shared with nothing, so that it can take the place of the current one.
    pub(super) fn advance(&mut self, counter: Value, step: Value) -> Value {
        self.b.emit(Op::Prim(Prim::Add), Type::WORD, &[counter, step], Motion::Volatile)
    }

    /// A branch whose first arm is seldom taken. `arm` gives either side, the taken one for `true`.
    pub(super) fn rarely(
        &mut self,
        test: Value,
        arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        self.either(test, Likelihood::Rare, arm)
    }

    pub(super) fn either(
        &mut self,
        test: Value,
        likelihood: Likelihood,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(known) = self.b.function.integer(test) {
            return arm(self, known != 0);
        }
        let arms = [true, false].map(|taken| {
            self.b.begin_arm();
            let results = arm(self, taken);
            self.b.end_arm(results)
        });
        self.b.branch(test, likelihood == Likelihood::Rare, arms)
    }

    pub(super) fn context(&self) -> Value {
        self.b.function.params[0]
    }

    /// Without a fault, a host function has failed, and has left its own error in the context.
    pub(super) fn fail_if(
        &mut self,
        failed: Value,
        fault: Option<Fault>,
        values: &[Value],
        place: &Place,
    ) {
        self.rarely(failed, |this, failed| {
            if failed {
                for (at, &value) in values.iter().enumerate() {
                    this.b.store_at(value, this.context(), offset_of!(Header, fault) + 8 * at);
                }
                this.module.sites.push(Site {
                    fault: fault.clone(),
                    note: None,
                    place: place.clone(),
                });
                this.leave(this.module.sites.len() as u32);
            }
            Vec::new()
        });
    }

    pub(super) fn leave(&mut self, status: u32) {
        let status = self.b.constant(Scalar::U32(status));
        self.leave_with(status);
    }

    fn leave_with(&mut self, mut status: Value) {
        if self.b.function.result != DType::U32 {
            self.b.store_at(status, self.context(), offset_of!(Header, status));
            status = self.b.constant(Scalar::zero(self.b.function.result));
        }
        self.b.push(Inst::Return(status));
    }

    pub(super) fn is_failure(&mut self, status: Value) -> Value {
        let success = self.b.constant(Scalar::U32(0));
        self.b.ne(status, success)
    }

    /// Passes on the failure of one of the kernel's own functions.
    pub(super) fn propagate(&mut self, status: Value) {
        let failed = self.is_failure(status);
        self.rarely(failed, |this, failed| {
            if failed {
                this.leave_with(status);
            }
            Vec::new()
        });
    }

    /// A field of the call's [`Watch`].
    pub(super) fn watched(&mut self, field: usize) -> Value {
        let watch = self.b.load_word(self.context(), offset_of!(Header, watch), Motion::Free);
        self.b.load_word(watch, field, Motion::Volatile)
    }

    pub(super) fn poll(&mut self, place: &Place) {
        let (stop, zero) = (self.watched(offset_of!(Watch, stop)), self.b.word(0));
        let stops = self.b.ne(stop, zero);
        self.fail_if(stops, Some(Fault::Interrupted), &[stop], place);
    }

    pub(super) fn chunk(&mut self) -> Value {
        self.b.load_word(self.context(), offset_of!(Header, chunk), Motion::Volatile)
    }

    /// Runs scalar code for each lane, and makes a vector of each of its results, which are at most two. `body` takes the
    /// lane's number and its part of `args`.
    pub(super) fn each_lane(
        &mut self,
        lanes: usize,
        args: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let bytes = self.b.unit().vector_bytes();
        let (slots, mark) = self.b.reserve(bytes * (args.len() + 2));
        let slot =
            |at: usize, lane| Address { base: slots, index: lane, offset: (at * bytes) as i32 };
        let [zero, one, end] = [0, 1, lanes as i64].map(|value| self.b.word(value));
        for (at, &arg) in args.iter().enumerate() {
            if self.b.ty(arg).is_vector() {
                self.b.store(self.b.ty(arg).dtype, arg, slot(at, zero), None);
            }
        }
        let lane = self.b.begin_loop(&[zero])[0];
        let part = |(at, &arg): (usize, &Value)| match self.b.ty(arg) {
            ty if ty.is_vector() => {
                self.b.load(Type::scalar(ty.dtype), slot(at, lane), None, Motion::Volatile)
            }
            _ => arg,
        };
        let parts: Vec<_> = args.iter().enumerate().map(part).collect();
        let results = body(self, lane, &parts);
        debug_assert!(results.len() <= 2, "there is room for two results");
        for (at, &result) in (args.len()..).zip(&results) {
            self.b.store(self.b.ty(result).dtype, result, slot(at, lane), None);
        }
        let next = self.advance(lane, one);
        self.b.end_loop(&[lane], &[zero], &[next], &[[lane, end]]);
        let gather = |(at, result)| {
            self.b.load(Type { lanes, ..self.b.ty(result) }, slot(at, zero), None, Motion::Volatile)
        };
        let vectors = (args.len()..).zip(results).map(gather).collect();
        self.b.release(mark);
        vectors
    }
}
