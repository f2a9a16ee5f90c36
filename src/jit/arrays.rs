//! Computes graphs of arrays: once, or as a function of their placeholders.

use super::graph::Wrapped;
use super::{Jit, Kernel, Options};
use crate::cache::Handle;
use crate::compile::contained;
use crate::error::{ErrorKind, Result};
use crate::front::stage::Source as Script;
use crate::front::trace::array::{Arrays, Graph};
use crate::runtime::{DeviceTensor, Limits};
use crate::tensor::Tensor;

/// What [`Jit::compile`] makes: a kernel with one input for each placeholder.
///
/// ```
/// let x = redpoll::array::Array::<f64>::placeholder("x", ["n"]);
/// let centred = redpoll::Jit::new()?.compile(&x, &(&x - x.mean(..)))?;
/// assert_eq!(centred.eval(&[1.0, 5.0])?.as_slice::<f64>()?, [-2.0, 2.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
pub type ArrayFunction = Kernel;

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
        let Graph { script, names, data, blocks, mut structure, places } =
            contained(|| Graph::new(inputs, outputs, options.output_names()))?;
        if sharing == Sharing::SameLines {
            structure += &places;
        }
        let placed = |tensor| match options.device {
            Some(device) => Box::new(DeviceTensor::lazy(device, tensor)) as _,
            None => Box::new(tensor) as _,
        };
        let data = Vec::from_iter(data.into_iter().map(placed));
        let wrapped = Some(Wrapped { placeholders: names.inputs.len() - data.len(), data }.into());
        let options = blocks
            .iter()
            .try_fold(options.clone(), |options, (name, axis)| options.with_block(name, *axis))?;
        let program = options.graph_program(Script { script, names }, &structure)?;
        Ok(Kernel { wrapped, ..Kernel::new(Handle::new(&self.cache, program)) })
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
                self.array_function(&(), &arrays, options, sharing)?.run_under(
                    limits,
                    (),
                    &mut results[..],
                )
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
