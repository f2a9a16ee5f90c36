//! Calls a kernel on tensors. This is the warm path.

use std::mem::{self, MaybeUninit};
use std::ptr::NonNull;
use std::sync::Arc;

use super::context::{Context, Entry, Sinks, Sources};
use super::{Executable, Limits};
use crate::error::Result;
use crate::front::trace::function::Function;
use crate::ir::Argument;
use crate::tensor::{
    Descriptor, InputList, Key, Measure, OutputList, Room, Sink, Size, Source, SparseType, Tensor,
};

const INLINE_KEYS: usize = 8;

/// An executable, with a copy of all that a call needs, so that a call chases no pointers.
#[derive(Clone)]
pub(crate) struct Callable {
    /// The numbers of inputs and of outputs.
    counts: [usize; 2],
    /// The first keys of the inputs followed by the outputs.
    keys: [Key; INLINE_KEYS],
    entry: Entry,
    table: usize,
    /// The address of its program for a device, or 0.
    program: usize,
    frame_bytes: usize,
    parallel: bool,
    has_details: bool,
    executable: Arc<Executable>,
}

impl<T: InputList> Sources for T {
    fn get(&self, position: usize) -> Option<&dyn Source> {
        self.source(position)
    }
}

impl<T: OutputList> Sinks for T {
    fn get(&mut self, position: usize) -> Option<&mut dyn Sink> {
        self.sink(position)
    }
}

impl Callable {
    pub fn new(executable: Arc<Executable>) -> Callable {
        let signature = &executable.signature;
        let mut keys = signature.inputs.iter().chain(&signature.outputs).copied();
        Callable {
            // No call has so many outputs, so none runs the code of a task.
            counts: [
                signature.inputs.len(),
                signature.task.map_or(signature.outputs.len(), |_| usize::MAX),
            ],
            keys: std::array::from_fn(|_| keys.next().unwrap_or(Key::NONE)),
            entry: executable.entry,
            table: executable.table.as_ptr().expose_provenance(),
            program: executable
                .program
                .as_deref()
                .map_or(0, |program| std::ptr::from_ref(program).expose_provenance()),
            frame_bytes: executable.frame_bytes,
            parallel: executable.parallel,
            has_details: !signature.sparse.is_empty()
                || !signature.functions.is_empty()
                || !signature.sizes.is_empty(),
            executable,
        }
    }

    #[inline(always)]
    fn accepts(&self, inputs: &[Descriptor], outputs: &[Descriptor]) -> bool {
        let matches = |given: &[Descriptor], keys: &[Key]| {
            given.iter().zip(keys).fold(true, |all, (given, key)| all & (given.key == *key))
        };
        let signature = &self.executable.signature;
        let (for_inputs, for_outputs) = match inputs.len() + outputs.len() {
            ..=INLINE_KEYS => self.keys.split_at(inputs.len()),
            _ => (&signature.inputs[..], &signature.outputs[..]),
        };
        (self.counts[0] == inputs.len())
            & (self.counts[1] == outputs.len())
            & matches(inputs, for_inputs)
            & matches(outputs, for_outputs)
    }

    /// Code for a device takes its arguments from either side.
    #[inline(never)]
    fn accepts_residents(&self, inputs: &[Descriptor], outputs: &[Descriptor]) -> bool {
        let matches = |given: &[Descriptor], keys: &[Key]| {
            given.iter().map(|given| given.key.anywhere()).eq(keys.iter().copied())
        };
        matches(inputs, &self.executable.signature.inputs)
            && matches(outputs, &self.executable.signature.outputs)
    }

    /// A key says only that an argument is sparse, or is a function.
    #[inline(never)]
    fn accepts_details(
        &self,
        described: &[Descriptor],
        inputs: &dyn Sources,
        outputs: &mut dyn Sinks,
    ) -> bool {
        let signature = &self.executable.signature;
        let has_size = |&Size { input, measure, value }: &Size| {
            let (array, axis) = match measure {
                Measure::Extent(0) => return described[input].first_extent == value,
                Measure::Extent(axis) => (described[input].shape, axis),
                Measure::Stride(axis) => (described[input].strides, axis),
            };
            // SAFETY: the key has matched, so the input has this axis and at least two, and is still borrowed.
            unsafe { *std::ptr::with_exposed_provenance::<usize>(array).add(axis) == value }
        };
        let is_same = |(position, kept): &(usize, Function)| {
            inputs.get(*position).and_then(Function::passed_as) == Some(kept)
        };
        signature.sizes.iter().all(has_size)
            && signature.functions.iter().all(is_same)
            && signature.sparse.iter().all(|(argument, ty)| {
                let given: Option<&SparseType> = match *argument {
                    Argument::Input(position) => inputs.get(position).and_then(Source::sparse_type),
                    Argument::Output(position) => outputs
                        .get(position)
                        .and_then(|sink| Tensor::sparse_type(sink.as_tensor()?)),
                };
                given == Some(ty)
            })
    }

    /// Runs the first of `candidates` that was compiled for these arguments, if there is one,
    /// after showing its companion to `chosen`.
    #[inline]
    pub fn run<T, O: OutputList>(
        mut candidates: &[(Callable, T)],
        inputs: &impl InputList,
        outputs: &mut O,
        limits: Option<&Limits>,
        chosen: impl FnOnce(&T),
    ) -> Option<Result<()>> {
        let (mut input_room, mut output_room) = (Room::new(), Room::new());
        let sources = inputs.descriptors(&mut input_room);
        let mut targets = match outputs.descriptors(&mut output_room) {
            Ok(targets) => targets,
            Err(error) => return Some(Err(error)),
        };
        let (sources, targets) = (sources.as_ref(), targets.as_mut());
        let callable = loop {
            let (callable, companion) = candidates.split_off_first()?;
            if (callable.accepts(sources, targets)
                || callable.program != 0 && callable.accepts_residents(sources, targets))
                && (!callable.has_details || callable.accepts_details(sources, inputs, outputs))
            {
                chosen(companion);
                break callable;
            }
        };

        let given: NonNull<dyn Sources + '_> = NonNull::from(inputs);
        let sinks: NonNull<dyn Sinks + '_> = NonNull::from(outputs);
        // SAFETY: the lifetime is erased only for the context, which ends with this call.
        let (given, sinks) = unsafe {
            (
                mem::transmute::<NonNull<dyn Sources + '_>, NonNull<dyn Sources>>(given),
                mem::transmute::<NonNull<dyn Sinks + '_>, NonNull<dyn Sinks>>(sinks),
            )
        };
        let (table, mut place) =
            (std::ptr::with_exposed_provenance(callable.table), MaybeUninit::uninit());
        let context = Context::start(&mut place, table, callable.parallel);
        (context.sources, context.sinks, context.descriptors) =
            (Some(given), Some(sinks), targets.as_mut_ptr());
        let (inputs, outputs) =
            (sources.as_ptr().expose_provenance(), context.descriptors.expose_provenance());
        let (entry, program, frame_bytes) =
            (callable.entry, callable.program, callable.frame_bytes);
        let enter = move |context: &mut Context| {
            // SAFETY: the descriptors are of arguments that stay borrowed, and have the keys that the code is for.
            super::enter(frame_bytes, move || unsafe { entry(context, inputs, outputs, program) })
        };
        let status = match limits.map(|limits| context.limited(limits, enter)) {
            None => enter(context),
            Some(Ok(status)) => status,
            Some(Err(error)) => return Some(Err(error)),
        };
        // Without an error or scratch memory, the context owns nothing.
        if status == 0 && context.scratch.is_none() {
            return Some(Ok(()));
        }
        // SAFETY: the context is not used again, and its place does not drop it.
        Some(unsafe { callable.executable.finish(status, context) })
    }
}
