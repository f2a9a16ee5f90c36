//! Computes graphs of arrays: once, or as a function of their placeholders.

use super::{Jit, Kernel, Options, Variant};
use crate::cache::Handle;
use crate::compile::{Stage, contained};
use crate::error::{ErrorKind, Result, error, list};
use crate::front::stage::Source as Script;
use crate::front::trace::array::{Arrays, Graph};
use crate::runtime::Limits;
use crate::tensor::{Descriptor, InputList, Inputs, Outputs, Room, Source, Tensor};

/// A compiled graph of arrays, with the data that it wraps. See [`Jit::compile`].
///
/// Its calls are those of a [`Kernel`], with one input for each placeholder.
///
/// ```
/// let x = redpoll::array::Array::<f64>::placeholder("x", ["n"]);
/// let centred = redpoll::Jit::new()?.compile(&x, &(&x - x.mean(..)))?;
/// assert_eq!(centred.eval(&[1.0, 5.0])?.as_slice::<f64>()?, [-2.0, 2.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct ArrayFunction {
    kernel: Kernel,
    data: Vec<Tensor>,
}

/// The caller's inputs, and then the data.
struct WithData<'a, I> {
    inputs: I,
    count: usize,
    data: &'a [Tensor],
}

struct Borrowed<'a, I>(&'a WithData<'a, I>);

impl<I: Inputs> InputList for Borrowed<'_, I> {
    type Descriptors<'a> = &'a mut [Descriptor];

    fn descriptors<'a>(&self, room: &'a mut Room) -> Self::Descriptors<'a> {
        room.extend((0..).map_while(|position| self.source(position)).map(Source::describe));
        room
    }

    fn source(&self, position: usize) -> Option<&dyn Source> {
        match position.checked_sub(self.0.count) {
            None => self.0.inputs.source(position),
            Some(position) => Some(self.0.data.get(position)?),
        }
    }
}

impl ArrayFunction {
    fn with_data<I: Inputs>(&self, inputs: I) -> Result<WithData<'_, I>> {
        let (count, names) = (
            (0..).map_while(|position| inputs.source(position)).count(),
            self.kernel.inputs().take(self.kernel.inputs().len() - self.data.len()),
        );
        // A placeholder that has the name of an output may be passed as that output.
        let may_be_in_out =
            self.kernel.inputs().filter(|name| self.kernel.outputs().any(|output| output == *name));
        if count != names.len()
            && !(count < names.len() && count + may_be_in_out.count() >= names.len())
        {
            return Err(error!(
                Argument,
                "the placeholders are ({}), but the call passes {count} inputs",
                list(names)
            ));
        }
        Ok(WithData { inputs, count, data: &self.data })
    }

    /// Extents that disagree are reported with the shapes that were passed.
    fn call<I: Inputs, T>(
        &self,
        inputs: I,
        call: impl FnOnce(Borrowed<'_, I>) -> Result<T>,
    ) -> Result<T> {
        let inputs = self.with_data(inputs)?;
        call(Borrowed(&inputs)).map_err(|error| {
            if error.kind() != ErrorKind::Extent || inputs.count == 0 {
                return error;
            }
            let shape = |position| {
                Some(format!("[{}]", list(inputs.inputs.source(position)?.as_view().shape())))
            };
            error.help(format!(
                "the shapes passed are {}",
                list((0..inputs.count).filter_map(shape))
            ))
        })
    }

    /// See [`Kernel::run`].
    pub fn run(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<()> {
        self.call(inputs, |inputs| self.kernel.run(inputs, outputs))
    }

    /// See [`Kernel::run_within`].
    pub fn run_within(
        &self,
        limits: &Limits,
        inputs: impl Inputs,
        outputs: impl Outputs,
    ) -> Result<()> {
        self.call(inputs, |inputs| self.kernel.run_within(limits, inputs, outputs))
    }

    /// See [`Kernel::eval`].
    pub fn eval(&self, inputs: impl Inputs) -> Result<Tensor> {
        self.call(inputs, |inputs| self.kernel.eval(inputs))
    }

    /// See [`Kernel::eval_within`].
    pub fn eval_within(&self, limits: &Limits, inputs: impl Inputs) -> Result<Tensor> {
        self.call(inputs, |inputs| self.kernel.eval_within(limits, inputs))
    }

    /// See [`Kernel::compile`].
    pub fn compile(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<()> {
        self.kernel.compile(Borrowed(&self.with_data(inputs)?), outputs)
    }

    /// See [`Kernel::variant`].
    pub fn variant(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<Variant> {
        self.kernel.variant(Borrowed(&self.with_data(inputs)?), outputs)
    }

    /// See [`Kernel::show`].
    pub fn show(&self, stage: Stage, inputs: impl Inputs, outputs: impl Outputs) -> Result<String> {
        self.kernel.show(stage, Borrowed(&self.with_data(inputs)?), outputs)
    }

    /// See [`Kernel::explain`].
    pub fn explain(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<String> {
        self.kernel.explain(Borrowed(&self.with_data(inputs)?), outputs)
    }

    /// See [`Kernel::interpret`].
    pub fn interpret(&self, inputs: impl Inputs, outputs: impl Outputs) -> Result<()> {
        self.kernel.interpret(Borrowed(&self.with_data(inputs)?), outputs)
    }
}

/// With whom a graph shares its code.
#[derive(Clone, Copy, PartialEq)]
enum Sharing {
    SameStructure,
    /// Its errors then name its own lines.
    SameLines,
}

impl Jit {
    fn array_function(
        &self,
        inputs: &impl Arrays,
        outputs: &impl Arrays,
        options: &Options,
        sharing: Sharing,
    ) -> Result<ArrayFunction> {
        let Graph { script, names, data, mut structure, places } =
            contained(|| Graph::new(inputs, outputs, options.output_names()))?;
        if sharing == Sharing::SameLines {
            structure += &places;
        }
        let program = options.graph_program(Script { script, names }, &structure)?;
        Ok(ArrayFunction { kernel: Kernel::new(Handle::new(&self.cache, program)), data })
    }

    /// Computes arrays, all together, in the latest world. See [the manual](crate::array).
    pub fn freeze<A: Arrays>(&self, arrays: A) -> Result<A::Frozen> {
        self.freeze_with(arrays, &Options::new())
    }

    /// Like [`freeze`](Self::freeze), with options.
    pub fn freeze_with<A: Arrays>(&self, arrays: A, options: &Options) -> Result<A::Frozen> {
        self.freeze_under(None, arrays, options)
    }

    /// Like [`freeze_with`](Self::freeze_with), within limits. The token and the deadline also stop compiling.
    pub fn freeze_within<A: Arrays>(
        &self,
        limits: &Limits,
        arrays: A,
        options: &Options,
    ) -> Result<A::Frozen> {
        limits.compiling(|| self.freeze_under(Some(limits), arrays, options))
    }

    fn freeze_under<A: Arrays>(
        &self,
        limits: Option<&Limits>,
        arrays: A,
        options: &Options,
    ) -> Result<A::Frozen> {
        let mut results = vec![Tensor::default(); arrays.nodes().len()];
        if !results.is_empty() {
            let mut run = |sharing| {
                let function = self.array_function(&(), &arrays, options, sharing)?;
                function
                    .call((), |inputs| function.kernel.run_under(limits, inputs, &mut results[..]))
            };
            match run(Sharing::SameStructure) {
                Err(error)
                    if matches!(
                        error.kind(),
                        ErrorKind::OutOfRange | ErrorKind::Arithmetic | ErrorKind::Extent
                    ) =>
                {
                    run(Sharing::SameLines)
                }
                result => result,
            }?;
        }
        Ok(A::frozen(results))
    }

    /// Makes a function from `placeholders` to `outputs`, to be called many times.
    pub fn compile(
        &self,
        placeholders: impl Arrays,
        outputs: impl Arrays,
    ) -> Result<ArrayFunction> {
        self.compile_with(placeholders, outputs, &Options::new())
    }

    /// Like [`compile`](Self::compile), with options. [`Options::outputs`] names the outputs, for
    /// [`Options::format`], or after a placeholder, to update that in place.
    pub fn compile_with(
        &self,
        placeholders: impl Arrays,
        outputs: impl Arrays,
        options: &Options,
    ) -> Result<ArrayFunction> {
        self.array_function(&placeholders, &outputs, options, Sharing::SameLines)
    }
}
