//! The handle of a tensor kernel.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use smallvec::SmallVec;

use super::Variant;
use super::agreement::Agreement;
use super::graph::{Wrapped, with_shapes};
use crate::cache::{Entry, Handle};
use crate::compile::{Stage, contained};
use crate::error::{Result, error, list};
use crate::front::stage::{Interface, Signature};
use crate::front::trace::function::Function;
use crate::ir::Argument;
use crate::ir::interp;
use crate::runtime::{Callable, DeviceTensor, Limits, Traffic};
use crate::tensor::{
    AnyInputs, AnyOutputs, Input, InputList, Inputs, OutputList, Outputs, Room, Scalar, Source,
    Tensor,
};
use crate::world::WorldId;

/// A kernel, which is compiled for each combination of argument types that it is called with.
///
/// Clones are the same handle: they share their code, and move to a new world together.
///
/// ```
/// use redpoll::{Jit, View};
///
/// let product = Jit::new()?.kernel("y[i] += A[i,j] * x[j]")?;
/// let a = View::new(&[1.0, 2.0, 3.0, 4.0], &[2, 2])?;
/// let mut y = [0.0; 2];
/// product.run((&a, &[1.0, 1.0]), &mut y)?;
/// assert_eq!(y, [3.0, 7.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    pub(super) handle: Arc<Handle>,
    /// If it was made from a graph of arrays.
    pub(super) wrapped: Option<Arc<Wrapped>>,
    /// If it has ranks.
    pub(super) agreement: Option<Arc<Mutex<Option<Agreement>>>>,
}

pub(super) fn signature(inputs: &AnyInputs<'_>, outputs: &mut AnyOutputs<'_>) -> Result<Signature> {
    let mut signature = Signature {
        inputs: inputs
            .descriptors(&mut Room::new())
            .as_ref()
            .iter()
            .map(|input| input.key.anywhere())
            .collect(),
        outputs: outputs
            .descriptors(&mut Room::new())?
            .as_mut()
            .iter()
            .map(|output| output.key.anywhere())
            .collect(),
        ..Signature::default()
    };
    for position in 0..signature.inputs.len() {
        let ty = inputs.source(position).and_then(Source::sparse_type);
        signature.sparse.extend(ty.map(|ty| (Argument::Input(position), ty.clone())));
        let function = inputs.source(position).and_then(Function::passed_as);
        signature.functions.extend(function.map(|function| (position, function.clone())));
    }
    for position in
        (0..signature.outputs.len()).filter(|&position| signature.outputs[position].is_sparse())
    {
        let ty = outputs.sink(position).and_then(|sink| Tensor::sparse_type(sink.as_tensor()?));
        signature.sparse.extend(ty.map(|ty| (Argument::Output(position), ty.clone())));
    }
    Ok(signature)
}

/// Runs code that was compiled for these arguments.
pub(super) fn run_entry(
    entry: &Entry,
    inputs: &AnyInputs<'_>,
    outputs: &mut AnyOutputs<'_>,
    limits: Option<&Limits>,
) -> Result<()> {
    Callable::run(&[(Callable::new(entry.executable.clone()), ())], inputs, outputs, limits, |_| ())
        .unwrap_or_else(|| Err(error!(Internal, "the code was compiled for other arguments")))
}

impl Kernel {
    pub(super) fn new(handle: Arc<Handle>) -> Kernel {
        Kernel {
            agreement: handle.program.spec.ranks.as_ref().map(|_| Arc::default()),
            handle,
            wrapped: None,
        }
    }

    /// The positions of the inputs that the kernel passes itself.
    fn own_inputs(&self) -> std::ops::Range<usize> {
        self.wrapped
            .as_ref()
            .map_or(0..0, |wrapped| wrapped.placeholders..wrapped.placeholders + wrapped.data.len())
    }

    /// All inputs of a call.
    pub(super) fn with_data<'a>(&'a self, inputs: &'a impl Inputs) -> Result<AnyInputs<'a>> {
        self.completed(AnyInputs::of(inputs))
    }

    fn completed<'a>(&'a self, mut inputs: AnyInputs<'a>) -> Result<AnyInputs<'a>> {
        let Some(wrapped) = &self.wrapped else { return Ok(inputs) };
        let (count, names) = (inputs.sources().count(), self.inputs());
        // A placeholder that has the name of an output may be passed as that output.
        let may_be_in_out =
            || self.inputs().filter(|name| self.outputs().any(|output| output == *name)).count();
        match names
            .len()
            .checked_sub(count)
            .filter(|&missing| missing == 0 || missing <= may_be_in_out())
        {
            Some(missing) => {
                inputs.0.insert_many(
                    wrapped.placeholders.saturating_sub(missing),
                    wrapped.data.iter().map(|data| &**data as _),
                );
                Ok(inputs)
            }
            None => Err(error!(
                Argument,
                "the placeholders are ({}), but the call passes {count} inputs",
                list(names)
            )),
        }
    }

    fn interface(&self) -> &Interface {
        &self.handle.program.spec.interface
    }

    /// The signature of a call, with the sizes that it would gain from.
    pub(super) fn signature(
        &self,
        inputs: &AnyInputs<'_>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<Signature> {
        if self.agreement.is_some() {
            return self.likely_signature(inputs, outputs);
        }
        let outlines: Vec<_> = inputs.sources().map(Source::outline).collect();
        let spec = &self.handle.program.spec;
        let sizes = spec.specialising.sizes(&outlines, spec.source.has_loops());
        Ok(Signature { sizes, ..signature(inputs, outputs)? })
    }

    /// The names of the inputs, in the order in which calls pass them.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &str> {
        let (all, own) = (&self.interface().inputs, self.own_inputs());
        (0..all.len() - own.len())
            .map(move |at| &*all[if at < own.start { at } else { at + own.len() }])
    }

    /// The names of the outputs, in the order in which calls pass them. One that turns out to be a tuple takes an output for
    /// each element, as [`output_types`](Self::output_types) shows.
    pub fn outputs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.interface().outputs.iter().map(|name| &**name)
    }

    /// The world whose operators the kernel uses.
    pub fn world(&self) -> WorldId {
        self.handle.world().id()
    }

    /// Runs the kernel into the caller's outputs, compiling it first if need be.
    ///
    /// After an error, the outputs hold valid but unspecified values.
    #[inline]
    pub fn run(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<()> {
        self.run_under(None, inputs, outputs)
    }

    /// Like [`run`](Self::run), within limits. The token and the deadline also stop compiling.
    pub fn run_within(
        &self,
        limits: &Limits,
        inputs: impl Inputs,
        outputs: impl Outputs,
    ) -> Result<()> {
        self.run_under(Some(limits), inputs, outputs)
    }

    #[inline(always)]
    pub(super) fn run_under(
        &self,
        limits: Option<&Limits>,
        inputs: impl Inputs,
        mut outputs: impl Outputs,
    ) -> Result<()> {
        if self.wrapped.is_none()
            && self.agreement.is_none()
            && let Some(result) = self.run_warm(limits, &inputs, &mut outputs)
        {
            return result;
        }
        self.run_otherwise(limits, &AnyInputs::of(&inputs), &mut AnyOutputs::of(&mut outputs))
    }

    #[inline(always)]
    fn run_warm(
        &self,
        limits: Option<&Limits>,
        inputs: &impl Inputs,
        outputs: &mut impl Outputs,
    ) -> Option<Result<()>> {
        Callable::run(&self.handle.entries.load(), inputs, outputs, limits, |entry| entry.touch())
    }

    /// A call that must compile, or that of a graph, whose own data joins its arguments here.
    #[inline(never)]
    fn run_otherwise<'a>(
        &'a self,
        limits: Option<&Limits>,
        given: &AnyInputs<'a>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<()> {
        if let Some(ranks) = &self.handle.program.spec.ranks {
            return self.run_on(ranks, limits, self.completed(given.clone()), outputs);
        }
        let inputs = &self.completed(given.clone())?;
        let mut run = || {
            if let Some(result) = self.run_warm(limits, inputs, outputs) {
                return result;
            }
            self.check_residents(inputs, outputs)?;
            let signature = self.signature(inputs, outputs)?;
            let fetch = || self.handle.fetch(&signature);
            let (entry, _) = limits.map_or_else(fetch, |limits| limits.compiling(fetch))?;
            run_entry(&entry, inputs, outputs, limits)
        };
        run()
            .map_err(|error| if self.wrapped.is_some() { with_shapes(error, given) } else { error })
    }

    pub(super) fn check_residents(
        &self,
        inputs: &AnyInputs<'_>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<()> {
        let input = inputs
            .sources()
            .position(|source| source.as_resident().is_some())
            .map(|position| ("input", position));
        let mut outputs =
            (0..).map_while(|position| Some(outputs.sink(position)?.as_resident().is_some()));
        match input.or_else(|| Some(("output", outputs.position(|is_resident| is_resident)?))) {
            Some((side, position)) if self.handle.program.spec.device.is_none() => Err(error!(
                Argument,
                "{side} {position} is on a device, but the kernel runs on the host"
            )
            .with_help(
                "give the kernel that device with `Options::device`, or `download` the tensor",
            )),
            _ => Ok(()),
        }
    }

    /// Like [`run`](Self::run), with the inputs given by name, in any order.
    pub fn run_named(
        &self,
        inputs: &[(&str, &dyn Input)],
        mut outputs: impl Outputs,
    ) -> Result<()> {
        let keys = signature(&AnyInputs::of(&()), &mut AnyOutputs::of(&mut outputs))?.outputs;
        let own = &self.interface().inputs[self.own_inputs()];
        let expected = || self.interface().passed_inputs(&keys).filter(|name| !own.contains(name));
        let find = |name: &str| inputs.iter().find(|input| input.0 == name).map(|input| input.1);
        let ordered: SmallVec<[&dyn Input; 32]> =
            expected().filter_map(|name| find(name)).collect();
        if ordered.len() != inputs.len() || ordered.len() != expected().count() {
            let given = list(inputs.iter().map(|input| input.0));
            return Err(error!(
                Argument,
                "the kernel's inputs are ({}), but the call names ({given})",
                list(expected())
            ));
        }
        self.run(&ordered[..], outputs)
    }

    /// Runs a kernel that has one output, and returns it. For several, use [`eval_all`](Self::eval_all).
    pub fn eval(&self, inputs: impl Inputs) -> Result<Tensor> {
        let mut result = Tensor::default();
        self.run(inputs, &mut result)?;
        Ok(result)
    }

    /// Runs the kernel, and returns all its outputs, with one for each element of a tuple.
    pub fn eval_all(&self, inputs: impl Inputs) -> Result<Vec<Tensor>> {
        self.results(AnyInputs::of(&inputs))
    }

    fn results<'a>(&'a self, inputs: AnyInputs<'a>) -> Result<Vec<Tensor>> {
        let keys = signature(&self.completed(inputs.clone())?, &mut AnyOutputs::of(&mut ()))?;
        let is_it = |other: &&Signature| {
            other.task.is_none()
                && (&other.inputs, &other.functions) == (&keys.inputs, &keys.functions)
                && !other.outputs.iter().any(|key| key.is_in_out())
        };
        let known = self
            .handle
            .entries
            .load()
            .iter()
            .map(|held| &held.1.executable.signature)
            .find(is_it)
            .map(|known| known.outputs.len());

        let mut results = vec![
            Tensor::default();
            known.map_or_else(
                || self.output_types(inputs.clone()).map(|types| types.len()),
                Ok
            )?
        ];
        self.run(inputs, &mut results[..]).map(|()| results)
    }

    /// Like [`eval`](Self::eval), within limits.
    pub fn eval_within(&self, limits: &Limits, inputs: impl Inputs) -> Result<Tensor> {
        let mut result = Tensor::default();
        self.run_within(limits, inputs, &mut result)?;
        Ok(result)
    }

    /// Compiles the kernel for arguments of these types, without running it.
    pub fn compile(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<()> {
        self.variant(inputs, outputs)?.compile()
    }

    /// Notes the types of these arguments, for [`Jit::precompile`](crate::Jit::precompile). Dense ones can be
    /// empty. A sparse one should have about the real share of entries, which [shapes the code](crate::manual::formats).
    pub fn variant(&self, inputs: impl Inputs, mut outputs: impl Outputs) -> Result<Variant> {
        Ok(Variant {
            handle: self.handle.clone(),
            signature: self
                .signature(&self.with_data(&inputs)?, &mut AnyOutputs::of(&mut outputs))?,
        })
    }

    /// The kernel at a stage of its compilation for arguments of these types. The text is for
    /// people, and its form may change.
    pub fn show(
        &self,
        stage: Stage,
        inputs: impl Inputs,
        mut outputs: impl Outputs,
    ) -> Result<String> {
        self.handle.program.spec.show(
            stage,
            &self.signature(&self.with_data(&inputs)?, &mut AnyOutputs::of(&mut outputs))?,
            &self.handle.world(),
        )
    }

    /// Runs the kernel once, which updates any in-out argument, and describes its loops, the tensors that it keeps in memory and why, the costs that another text may avoid, and
    /// the most memory that the call held, counted as for [`Limits::memory`]. With a device, it adds the steps on the host and the transfers, and with ranks the exchanges. The text is for people.
    pub fn explain(&self, inputs: impl Inputs, mut outputs: impl Outputs) -> Result<String> {
        self.explained(&AnyInputs::of(&inputs), &mut AnyOutputs::of(&mut outputs))
    }

    fn explained<'a>(
        &'a self,
        inputs: &AnyInputs<'a>,
        outputs: &mut AnyOutputs<'_>,
    ) -> Result<String> {
        let limits = Limits::new().memory(usize::MAX);
        let own =
            self.completed(inputs.clone()).and_then(|inputs| self.signature(&inputs, outputs));
        let (result, traffic) = Traffic::of(|| self.run_otherwise(Some(&limits), inputs, outputs));
        result?;
        let signature = self.agreed_signature().map_or(own, Ok)?;
        let plan =
            self.handle.program.spec.show(Stage::Storage, &signature, &self.handle.world())?;
        let exchanges = self.exchanges().unwrap_or_default();
        let traffic = self
            .handle
            .program
            .spec
            .device
            .map_or(String::new(), |device| format!("\ndevice: {device}\n{traffic}"));
        Ok(format!(
            "{plan}{exchanges}{traffic}\npeak memory: {} bytes\n",
            limits.peak.load(std::sync::atomic::Ordering::Relaxed)
        ))
    }

    /// Like [`run`](Self::run), but by the reference interpreter, which is slow and does
    /// everything in the order written. Its results are dense, unless they are given a format.
    pub fn interpret(&self, inputs: impl Inputs, mut outputs: impl Outputs) -> Result<()> {
        self.interpreted(self.with_data(&inputs)?, AnyOutputs::of(&mut outputs))
    }

    fn interpreted(&self, inputs: AnyInputs<'_>, mut outputs: AnyOutputs<'_>) -> Result<()> {
        let signature = signature(&inputs, &mut outputs)?;
        if self.handle.program.spec.ranks.as_ref().is_some_and(|ranks| ranks.count() > 1) {
            return Err(error!(Unsupported, "the interpreter runs on one rank")
                .with_help("interpret a kernel without ranks, on the whole tensors"));
        }
        let missing = || error!(Internal, "an output is missing");
        for tensor in inputs
            .sources()
            .filter_map(|source| source.as_resident()?.downcast_ref::<DeviceTensor>())
        {
            tensor.on_host()?;
        }
        contained(|| {
            let (program, _) = self.handle.program.spec.stage(&signature, &self.handle.world())?;
            let mut starts = vec![Tensor::default(); signature.outputs.len()];
            for (position, start) in starts
                .iter_mut()
                .enumerate()
                .filter(|(position, _)| signature.outputs[*position].is_in_out())
            {
                let sink = outputs.sink(position).ok_or_else(missing)?;
                *start = match sink.as_tensor() {
                    Some(tensor) => tensor.clone(),
                    None => sink.as_view_mut().view().to_dense()?,
                };
            }
            let given: Vec<_> = inputs.sources().map(Source::as_view).collect();
            let view = |input: &(_, Argument)| match input.1 {
                Argument::Input(position) => given[position].clone(),
                Argument::Output(position) => starts[position].view(),
            };
            let results =
                interp::run(&program, &program.inputs.iter().map(view).collect::<Vec<_>>(), None)?;
            for (position, result) in results.iter().enumerate() {
                let (sink, result) = (outputs.sink(position).ok_or_else(missing)?, result.view());
                let format = &program.tensors[program.outputs[position]].format;
                match sink.as_tensor() {
                    Some(tensor) => *tensor = result.to_format(format)?,
                    None => {
                        sink.fit(result.dtype(), result.shape())?;
                        sink.as_view_mut()
                            .fill_with(|at| result.get(at).unwrap_or(Scalar::zero(result.dtype())));
                    }
                }
            }
            Ok(())
        })
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(&self.handle.program.label).field(&self.world()).finish()
    }
}
