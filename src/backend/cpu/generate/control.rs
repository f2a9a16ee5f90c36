//! Loops, branches, failures and calls to the host.

use std::mem::offset_of;
use std::sync::Arc;

use super::Generator;
use crate::backend::cpu::machine::abi::{Header, Host, Import, Site};
use crate::backend::cpu::machine::{Address, Inst, Motion, Op, Type, Value};
use crate::error::Place;
use crate::ir::Fault;
use crate::tensor::{DType, Scalar};
use crate::world::{Native, Prim};

impl Generator<'_> {
    /// A loop from `start`, by `step`, while below `end`. `body` takes the counter and the
    /// carried values, and gives their next values. Returns the last counter and values.
    pub(super) fn count(
        &mut self,
        [start, end]: [Value; 2],
        step: Value,
        initial: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Vec<Value>,
    ) -> (Value, Vec<Value>) {
        let last = self.repeat(&[&[start], initial].concat(), &[(0, end)], |this, carried| {
            let mut next = body(this, carried[0], &carried[1..]);
            next.insert(0, this.advance(carried[0], step));
            next
        });
        (last[0], last[1..].to_vec())
    }

    /// A counter's next value. It is computed here and shared with nothing, so that it can take the
    /// place of the current one.
    pub(super) fn advance(&mut self, counter: Value, step: Value) -> Value {
        self.b.emit(Op::Prim(Prim::Add), Type::WORD, &[counter, step], Motion::Volatile)
    }

    /// A loop that runs while each of the carried values named in `limits` is below its limit.
    /// `body` gives their next values. Returns their last.
    pub(super) fn repeat(
        &mut self,
        initial: &[Value],
        limits: &[(usize, Value)],
        body: impl FnOnce(&mut Self, &[Value]) -> Vec<Value>,
    ) -> Vec<Value> {
        let all = [initial, &self.counters].concat();
        let mut carried = self.b.begin_loop(&all);
        self.counters = carried[initial.len()..].to_vec();
        let mut next = body(self, &carried[..initial.len()]);
        next.append(&mut self.counters);
        let tests: Vec<_> = limits.iter().map(|&(at, limit)| [carried[at], limit]).collect();
        self.b.end_loop(&carried, &all, &next, &tests);
        self.counters = carried.split_off(initial.len());
        carried
    }

    /// Runs `body`, which leaves the counters alone, so that its loops need not carry them.
    pub(super) fn uncounted<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let counters = std::mem::take(&mut self.counters);
        let result = body(self);
        self.counters = counters;
        result
    }

    /// A branch. `arm` generates either side, the taken one for `true`.
    pub(super) fn branch(
        &mut self,
        test: Value,
        rare: bool,
        mut arm: impl FnMut(&mut Self, bool) -> Vec<Value>,
    ) -> Vec<Value> {
        if let Some(known) = self.b.function.integer(test) {
            return arm(self, known != 0);
        }
        let counters = self.counters.clone();
        let arms = [true, false].map(|taken| {
            self.b.begin_arm();
            self.counters.clone_from(&counters);
            let mut results = arm(self, taken);
            results.append(&mut self.counters);
            self.b.end_arm(results)
        });
        let mut results = self.b.branch(test, rare, arms);
        self.counters = results.split_off(results.len() - counters.len());
        results
    }

    /// A branch with one side, and no results.
    pub(super) fn when(&mut self, test: Value, rare: bool, then: impl FnOnce(&mut Self)) {
        let mut then = Some(then);
        self.branch(test, rare, |this, taken| {
            then.take_if(|_| taken).into_iter().for_each(|then| then(this));
            Vec::new()
        });
    }

    /// Fails if `failed` holds.
    pub(super) fn fail_if(
        &mut self,
        failed: Value,
        fault: Option<Fault>,
        values: &[Value],
        place: &Place,
    ) {
        if self.b.function.constant(failed).is_none() && self.b.rule_out(failed) {
            return;
        }
        self.when(failed, true, |this| {
            for (at, &value) in values.iter().enumerate() {
                this.b.store_at(
                    value,
                    this.b.function.params[0],
                    offset_of!(Header, fault) + 8 * at,
                );
            }
            this.module.sites.push(Site { fault, place: place.clone() });
            let status = this.b.constant(Scalar::U32(this.module.sites.len() as u32));
            this.fail(status);
        });
    }

    fn fail(&mut self, mut status: Value) {
        if self.b.function.result != DType::U32 {
            self.b.store_at(status, self.b.function.params[0], offset_of!(Header, status));
            status = self.b.constant(Scalar::zero(self.b.function.result));
        }
        self.b.push(Inst::Return(status));
    }

    fn is_failure(&mut self, status: Value) -> Value {
        let success = self.b.constant(Scalar::U32(0));
        self.b.ne(status, success)
    }

    /// Passes on the failure of one of the kernel's own functions.
    pub(super) fn propagate(&mut self, status: Value) {
        let failed = self.is_failure(status);
        self.when(failed, true, |this| this.fail(status));
    }

    pub(super) fn import(&mut self, import: Import) -> Value {
        let is_same = |other: &Import| match (other, &import) {
            (Import::Host(a), Import::Host(b)) => a == b,
            (Import::Native(a), Import::Native(b)) => {
                Arc::ptr_eq(a, b) || a.prim.is_some() && (a.prim, &a.params) == (b.prim, &b.params)
            }
            (Import::Routine(a), Import::Routine(b)) => a == b,
            (Import::FrameBytes, Import::FrameBytes) => true,
            _ => false,
        };
        let known =
            self.module.common.iter().copied().find(|&at| is_same(&self.module.imports[at]));
        let position = known.unwrap_or_else(|| {
            self.module.common.extend(is_same(&import).then_some(self.module.imports.len()));
            self.module.imports.push(import.clone());
            self.module.imports.len() - 1
        });
        let table = self.b.load_word(
            self.b.function.params[0],
            offset_of!(Header, imports),
            Motion::Volatile,
        );
        self.b.load_word(table, 8 * position, Motion::Volatile)
    }

    /// Calls the host. Returns its status, and its result as a `dtype`.
    pub(super) fn host_call(
        &mut self,
        host: Host,
        words: &[Value],
        dtype: DType,
    ) -> (Value, Value) {
        let (array, mark) = self.b.reserve(8 * words.len());
        for (at, &word) in words.iter().enumerate() {
            self.b.store_at(word, array, 8 * at);
        }
        let function = self.import(Import::Host(host));
        let status = self.b.call(function, &[array]);
        let address = self.b.at(array, 0);
        let result = self.b.load(Type::scalar(dtype), address, None, Motion::Volatile);
        self.b.release(mark);
        (status, result)
    }

    /// Calls the host, and fails at `place` if it does.
    pub(super) fn host(
        &mut self,
        host: Host,
        words: &[Value],
        dtype: DType,
        place: &Place,
    ) -> Value {
        let (status, result) = self.host_call(host, words, dtype);
        let failed = self.is_failure(status);
        self.fail_if(failed, None, &[], place);
        result
    }

    /// Calls a Rust function on scalars.
    pub(super) fn native(&mut self, native: &Arc<Native>, args: &[Value], place: &Place) -> Value {
        let words = [&[self.import(Import::Native(native.clone()))], args].concat();
        if native.total {
            return self.host_call(Host::Native, &words, native.result).1;
        }
        self.host(Host::Native, &words, native.result, place)
    }

    /// Runs scalar code for each of the first `active` lanes, and gathers its results if it has
    /// any. `body` takes the lane's number and its part of `args`.
    pub(super) fn each_lane(
        &mut self,
        lanes: usize,
        active: Value,
        args: &[Value],
        body: impl FnOnce(&mut Self, Value, &[Value]) -> Option<Value>,
    ) -> Option<Value> {
        let bytes = self.b.unit().vector_bytes();
        let (slots, mark) = self.b.reserve(bytes * (args.len() + 1));
        let slot =
            |at: usize, lane| Address { base: slots, index: lane, offset: (at * bytes) as i32 };
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        for (at, &arg) in args.iter().enumerate() {
            if self.b.ty(arg).is_vector() {
                self.b.store(self.b.ty(arg).dtype, arg, slot(at, zero), None);
            }
        }
        let mut dtype = None;
        self.count([zero, active], one, &[], |this, lane, _| {
            let part = |(at, &arg): (usize, &Value)| match this.b.ty(arg) {
                ty if ty.is_vector() => {
                    this.b.load(Type::scalar(ty.dtype), slot(at, lane), None, Motion::Volatile)
                }
                _ => arg,
            };
            let parts: Vec<_> = args.iter().enumerate().map(part).collect();
            if let Some(result) = body(this, lane, &parts) {
                let own = *dtype.insert(this.b.ty(result).dtype);
                this.b.store(own, result, slot(args.len(), lane), None);
            }
            Vec::new()
        });
        let gathered = dtype.map(|dtype| {
            self.b.load(Type { dtype, lanes }, slot(args.len(), zero), None, Motion::Volatile)
        });
        self.b.release(mark);
        gathered
    }
}
