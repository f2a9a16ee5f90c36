//! Generates routines, and the calls of them and of the library.
//!
//! A routine's environment is in its caller's frame. It holds the words of the arguments, and then
//! those of the results.

use std::mem::offset_of;

use super::{Generator, Held};
use crate::backend::cpu::machine::abi::{Header, Host, Import};
use crate::backend::cpu::machine::{Motion, Type, Value};
use crate::error::Place;
use crate::ir::{Call, Callee, Fault, Operand, RoutineId, TensorId};
use crate::loops::{Action, Body};
use crate::tensor::DType;
use crate::watch::Watch;
use crate::world::Factorisation;

impl Generator<'_> {
    /// A reader of the words from `start` on.
    fn reader(base: Value, mut at: usize) -> impl FnMut(&mut Self, DType) -> Value {
        move |this, dtype| {
            let address = this.b.at(base, 8 * at);
            at += 1;
            this.b.load(Type::scalar(dtype), address, None, Motion::Volatile)
        }
    }

    /// Holds one extent of a tensor whose elements may be absent.
    pub(super) fn hold_extent(&mut self, tensor: TensorId, axis: usize, extent: Value) {
        let zero = self.b.word(0);
        let shape = self.program.tensors[tensor].shape.iter().map(|_| zero).collect();
        self.tensors.entry(tensor).or_insert(Held { shape, ..Held::scalar(zero) }).shape[axis] =
            extent;
    }

    pub(super) fn routine(&mut self, routine: RoutineId, body: &Body) {
        let (environment, mut count) = (self.b.function.params[1], 0);
        let mut reader = Self::reader(environment, 0);
        let mut next = |this: &mut Self, dtype| {
            count += 1;
            reader(this, dtype)
        };
        for &param in &self.program.routines[routine].params {
            match param {
                Operand::Value(tensor) => self.take(tensor, &mut next),
                Operand::Extent(tensor, axis) => {
                    let extent = next(self, DType::I64);
                    self.hold_extent(tensor, axis, extent);
                }
            }
        }
        self.actions(&body.actions);
        let results: Vec<_> = body.results.iter().flat_map(|&result| self.words(result)).collect();
        for (at, word) in (count..).zip(results) {
            self.b.store_at(word, environment, 8 * at);
        }
    }

    /// Puts arguments in a new environment with room for `results` more words, and has `finish`
    /// call with it and read them.
    fn with_environment<T>(
        &mut self,
        args: &[Value],
        results: usize,
        finish: impl FnOnce(&mut Self, Value) -> T,
    ) -> T {
        let (environment, mark) = self.b.reserve(8 * (args.len() + results));
        for (at, &word) in args.iter().enumerate() {
            self.b.store_at(word, environment, 8 * at);
        }
        let result = finish(self, environment);
        self.b.release(mark);
        result
    }

    /// Calls a routine from an expression, and returns all its results.
    pub(super) fn invoke(&mut self, routine: RoutineId, args: &[Value]) -> Vec<Value> {
        // The nest that this is in may be using the context's share and workspaces.
        let runs_nests = |action: &Action| {
            matches!(action, Action::Run(_) | Action::Convert(_) | Action::Call(_))
        };
        let launches = |(_, body): &(RoutineId, Body)| {
            body.actions.iter().any(|action| action.any(&runs_nests))
        };
        let is_nested = self.plan.routines.iter().any(|own| own.0 == routine && launches(own));
        let results = &self.program.routines[routine].body.results;
        self.with_environment(args, results.len(), |this, environment| {
            let function = this.import(Import::Routine(routine.as_u32() as usize));
            let status = match is_nested {
                true => this.host_call(Host::Nested, &[function, environment], DType::I64).0,
                false => this.b.call(function, &[environment]),
            };
            this.propagate(status);
            let mut next = Self::reader(environment, args.len());
            results.iter().map(|&result| next(this, this.program.dtype(result))).collect()
        })
    }

    pub(super) fn call_action(&mut self, call: &Call) {
        let routine = match call.callee {
            Callee::Routine(routine) => routine,
            Callee::Library(kind) => return self.factorise(kind, call),
            Callee::Yield | Callee::Local => unreachable!("segments end at these"),
        };
        let args: Vec<_> = call.args.iter().flat_map(|&arg| self.words(arg)).collect();
        let room =
            call.results.iter().map(|&result| 2 + 2 * self.program.tensors[result].ty.rank()).sum();
        self.with_environment(&args, room, |this, environment| {
            let function = this.import(Import::Routine(routine.as_u32() as usize));
            let status = match this.program.routines[routine].is_recursive {
                true => this.recurse(routine, function, environment, &call.place),
                false => this.b.call(function, &[environment]),
            };
            this.propagate(status);
            let mut next = Self::reader(environment, args.len());
            call.results.iter().for_each(|&result| this.take(result, &mut next));
        });
    }

    /// Calls within the limits on time, depth and stack, and returns the status.
    fn recurse(
        &mut self,
        routine: RoutineId,
        function: Value,
        environment: Value,
        place: &Place,
    ) -> Value {
        let context = self.b.function.params[0];
        self.poll(place);
        let depth = self.b.load_word(context, offset_of!(Header, depth), Motion::Volatile);
        let limit = self.watched(offset_of!(Watch, depth), Motion::Volatile);
        let too_deep = self.b.le(limit, depth);
        self.fail_if(
            too_deep,
            Some(Fault::Depth(self.program.routines[routine].name.clone())),
            &[limit],
            place,
        );

        let deeper = self.b.offset(depth, 1);
        self.b.store_at(deeper, context, offset_of!(Header, depth));
        let floor = self.b.load_word(context, offset_of!(Header, stack_floor), Motion::Volatile);
        let is_low = self.b.within(environment, floor);
        let status = self.branch(is_low, true, |this, is_low| {
            if !is_low {
                return vec![this.b.call(function, &[environment])];
            }
            let frame = this.import(Import::FrameBytes);
            vec![this.host_call(Host::Deepen, &[function, environment, frame], DType::I64).0]
        });
        self.b.store_at(depth, context, offset_of!(Header, depth));
        status[0]
    }

    fn factorise(&mut self, kind: Factorisation, call: &Call) {
        let tensor =
            |at: usize| self.program.as_whole(call.args[at]).expect("the library takes tensors");
        let (first, last, dtype) =
            (tensor(0), tensor(call.args.len() - 1), self.program.dtype(call.args[0]));
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        let matrix = |this: &Self, tensor: TensorId| {
            let held = &this.tensors[&tensor];
            [held.data, held.strides[0], held.strides.get(1).copied().unwrap_or(zero)]
        };
        let (scalars, mark) = self.b.reserve(16);
        let gives_scalars = kind == Factorisation::LogDeterminant;
        let result =
            if gives_scalars { [scalars, one, zero] } else { matrix(self, call.results[0]) };
        let shape = self.tensors[&last].shape.clone();
        let words = [
            self.b.word(kind as i64),
            self.b.word(dtype.size() as i64),
            shape[0],
            shape.get(1).copied().unwrap_or(one),
        ];
        self.host(
            Host::Factorise,
            &[&words[..], &result, &matrix(self, first), &matrix(self, last)].concat(),
            DType::I64,
            &call.place,
        );
        for (at, &result) in call.results.iter().enumerate().filter(|_| gives_scalars) {
            let address = self.b.at(scalars, at * dtype.size());
            let value = self.b.load(Type::scalar(dtype), address, None, Motion::Volatile);
            self.tensors.insert(result, Held::scalar(value));
        }
        self.b.release(mark);
    }
}
