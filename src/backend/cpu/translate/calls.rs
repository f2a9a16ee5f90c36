//! Calls of the host, of functions written in Rust, and of routines.

use std::mem::offset_of;
use std::sync::Arc;

use super::Translator;
use crate::backend::cpu::machine::abi::{Header, Host, Import};
use crate::backend::cpu::machine::{Motion, Type, Value};
use crate::error::Place;
use crate::fault::Fault;
use crate::loops::host::{Description, HostCall};
use crate::loops::{self, Call, CallMode};
use crate::tensor::DType;
use crate::watch::Watch;
use crate::world::{Foreign, Native};

impl Translator<'_> {
    pub(super) fn import(&mut self, import: Import) -> Value {
        let is_same = |other: &Import| match (other, &import) {
            (Import::Host(a), Import::Host(b)) => a == b,
            (Import::Native(Foreign::Scalars(a)), Import::Native(Foreign::Scalars(b))) => {
                Arc::ptr_eq(a, b) || a.prim.is_some() && (a.prim, &a.params) == (b.prim, &b.params)
            }
            (Import::Routine(a), Import::Routine(b)) => a == b,
            (Import::FrameBytes, Import::FrameBytes) => true,
            _ => false,
        };
        let module = &mut *self.module;
        let known = module.common_imports.iter().copied().find(|&at| is_same(&module.imports[at]));
        let position = known.unwrap_or_else(|| {
            module.common_imports.extend(is_same(&import).then_some(module.imports.len()));
            module.imports.push(import.clone());
            module.imports.len() - 1
        });
        let table = self.b.load_word(self.context(), offset_of!(Header, imports), Motion::Volatile);
        self.b.load_word(table, 8 * position, Motion::Volatile)
    }

    /// Puts words on the stack, with room for `more`, and runs `body` with their address.
    pub(super) fn with_words<T>(
        &mut self,
        words: &[Value],
        more: usize,
        body: impl FnOnce(&mut Self, Value) -> T,
    ) -> T {
        let (array, mark) = self.b.reserve(8 * (words.len() + more));
        for (at, &word) in words.iter().enumerate() {
            self.b.store_at(word, array, 8 * at);
        }
        let result = body(self, array);
        self.b.release(mark);
        result
    }

    /// Some scalars as the words in which they are passed.
    pub(super) fn words(&mut self, values: &[loops::Value]) -> Vec<Value> {
        let words = |&value: &loops::Value| {
            let parts = self.parts(value);
            self.words_of(self.source.ty(value).dtype, parts)
        };
        values.iter().flat_map(words).collect()
    }

    /// The machine values of the scalars that are in the words of an array, from `position` on.
    pub(super) fn read_words(
        &mut self,
        array: Value,
        mut position: usize,
        dtypes: &[DType],
    ) -> Vec<Value> {
        let read = |&dtype: &DType| {
            let address = self.b.at(array, 8 * position);
            position += dtype.words();
            self.load(Type::scalar(dtype), address, None)
                .into_iter()
                .take(1 + usize::from(dtype.is_complex()))
        };
        dtypes.iter().flat_map(read).collect()
    }

    pub(super) fn dtypes(&self, values: &[loops::Value]) -> Vec<DType> {
        values.iter().map(|&value| self.source.ty(value).dtype).collect()
    }

    /// Returns the host's status, and then its result as a `dtype`.
    pub(super) fn call_host(&mut self, host: Host, words: &[Value], dtype: DType) -> Vec<Value> {
        self.with_words(words, 1, |this, array| {
            let function = this.import(Import::Host(host));
            [vec![this.b.call(function, &[array])], this.read_words(array, 0, &[dtype])].concat()
        })
    }

    /// Gives the host's result, and fails at `place` if the host does. Without a place, that cannot.
    fn ask_host(
        &mut self,
        host: Host,
        words: &[Value],
        dtype: DType,
        place: Option<&Place>,
    ) -> Vec<Value> {
        let mut result = self.call_host(host, words, dtype);
        let status = result.remove(0);
        if let Some(place) = place {
            let failed = self.is_failure(status);
            self.fail_if(failed, None, &[], place);
        }
        result
    }

    pub(super) fn serve(&mut self, call: &HostCall, args: &[loops::Value]) -> Value {
        let description = call.description.clone().map(|description| match description {
            Description::Blueprint(blueprint) => self.import(Import::Blueprint(blueprint)),
            Description::TensorFn(body) => self.import(Import::Native(Foreign::Tensors(body))),
            Description::Delivery(delivery) => self.import(Import::Delivery(delivery)),
        });
        let words = [description.as_slice(), &self.words(args)].concat();
        let known = self.module.sites.len();
        let result =
            self.ask_host(Host::Service(call.service), &words, DType::I64, call.place.as_ref());
        self.module.sites[known..].iter_mut().for_each(|site| site.note.clone_from(&call.note));
        result[0]
    }

    pub(super) fn native(
        &mut self,
        native: &Arc<Native>,
        args: &[Value],
        place: &Place,
    ) -> Vec<Value> {
        let words =
            [&[self.import(Import::Native(Foreign::Scalars(native.clone())))], args].concat();
        self.ask_host(Host::Native, &words, native.result, (!native.total).then_some(place))
    }

    /// A routine's environment is in its caller's frame. It holds the arguments, and then the results.
    pub(super) fn call_routine(
        &mut self,
        call: &Call,
        args: &[loops::Value],
        results: &[loops::Value],
    ) -> Vec<Value> {
        let (args, results) = (self.words(args), self.dtypes(results));
        self.with_words(
            &args,
            results.iter().map(|dtype| dtype.words()).sum(),
            |this, environment| {
                let function = this.import(Import::Routine(call.routine));
                let status = match &call.mode {
                    CallMode::Plain => this.b.call(function, &[environment]),
                    CallMode::Apart => {
                        this.call_host(Host::Nested, &[function, environment], DType::I64)[0]
                    }
                    CallMode::Recursive(fault) => {
                        this.recurse(function, environment, fault, &call.place)
                    }
                };
                this.propagate(status);
                this.read_words(environment, args.len(), &results)
            },
        )
    }

    /// Calls within the limits on time, depth and stack, and returns the status.
    fn recurse(
        &mut self,
        function: Value,
        environment: Value,
        too_deep: &Fault,
        place: &Place,
    ) -> Value {
        let context = self.context();
        self.poll(place);
        let depth = self.b.load_word(context, offset_of!(Header, depth), Motion::Volatile);
        let limit = self.watched(offset_of!(Watch, depth));
        let is_too_deep = self.b.le(limit, depth);
        self.fail_if(is_too_deep, Some(too_deep.clone()), &[limit], place);
        let one = self.b.word(1);
        let deeper = self.b.add(depth, one);
        self.b.store_at(deeper, context, offset_of!(Header, depth));
        let floor = self.b.load_word(context, offset_of!(Header, stack_floor), Motion::Volatile);
        let [top, floor] = [environment, floor].map(|address| self.b.bitcast(address, DType::U64));
        let is_low = self.b.lt(top, floor);
        let status = self.rarely(is_low, |this, is_low| {
            if !is_low {
                return vec![this.b.call(function, &[environment])];
            }
            let frame = this.import(Import::FrameBytes);
            vec![this.call_host(Host::Deepen, &[function, environment, frame], DType::I64)[0]]
        });
        self.b.store_at(depth, context, offset_of!(Header, depth));
        status[0]
    }
}
