//! What a program can learn of a `Jit`'s operators, and of a kernel's outputs.

use std::fmt;

use super::{Jit, Kernel};
use crate::compile::contained;
use crate::error::Result;
use crate::front::stage::Signature;
use crate::tensor::{AnyOutputs, DType, Inputs};
use crate::world::{Body, Property};

/// One overload of an operator. See [`Jit::operators`].
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Operator {
    /// With its namespace.
    pub name: String,
    /// The type of each parameter, as a text would write it. One that takes all further arguments starts with `..`.
    pub parameters: Vec<String>,
    /// Whether a new `Jit` has it.
    pub is_builtin: bool,
    /// Those that were declared, or that it has by nature.
    pub properties: Vec<Property>,
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}({})", self.name, self.parameters.join(", "))
    }
}

/// The type of one output. See [`Kernel::output_types`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct OutputType {
    /// An element of a tuple has its position after a dot, as in `result.0`.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The number of its axes, which is 0 for a scalar.
    pub rank: usize,
}

impl Jit {
    /// The operators of the latest world, by name. Those of overlays, and the helpers of built-in ones, are left out.
    ///
    /// ```
    /// let jit = redpoll::Jit::new()?;
    /// jit.define("fn net(gross: f64, rate) = gross / (1 + rate)")?;
    /// let own: Vec<_> = jit.operators().into_iter().filter(|operator| !operator.is_builtin).collect();
    /// assert_eq!(own[0].to_string(), "net(f64, _)");
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn operators(&self) -> Vec<Operator> {
        const NAMESPACED: [&str; 4] =
            ["random::bits", "random::uniform", "random::normal", "random::split"];
        let (world, mut all) = (self.cache.latest.load(), Vec::new());
        let mut names: Vec<_> = world.names().filter(|name| !name.contains(['/', '\''])).collect();
        names.sort_unstable();
        for overload in names.into_iter().flat_map(|name| world.overloads(name)) {
            let is_helper = overload.is_builtin()
                && overload.name.contains("::")
                && !NAMESPACED.contains(&&*overload.name);
            if !is_helper && !matches!(overload.body, Body::Refused(_)) {
                let rest = overload.params.rest.iter().map(|rest| format!("..{rest}"));
                all.push(Operator {
                    name: overload.name.to_string(),
                    parameters: overload
                        .params
                        .fixed
                        .iter()
                        .map(ToString::to_string)
                        .chain(rest)
                        .collect(),
                    is_builtin: overload.is_builtin(),
                    properties: overload
                        .properties
                        .iter()
                        .map(|declared| declared.property.clone())
                        .collect(),
                });
            }
        }
        all
    }
}

impl Kernel {
    /// The outputs that the kernel has for inputs of these types, with one for each element of a tuple. Nothing is run, so the inputs can be empty.
    ///
    /// ```
    /// let kernel = redpoll::Jit::new()?.kernel("top_k(x, 2)")?;
    /// let types = kernel.output_types(&[0f32; 0])?;
    /// assert_eq!(Vec::from_iter(types.iter().map(|output| format!("{}: {}", output.name, output.dtype))), ["result.0: f32", "result.1: i64"]);
    /// assert_eq!(kernel.eval_all(&[1f32, 5.0, 3.0])?[1].as_slice::<i64>()?, [1, 2]);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn output_types(&self, inputs: impl Inputs) -> Result<Vec<OutputType>> {
        let signature = Signature {
            takes_any_outputs: true,
            ..self.signature(&self.with_data(&inputs)?, &mut AnyOutputs::of(&mut ()))?
        };
        let (program, _) =
            contained(|| self.handle.program.spec.stage(&signature, &self.handle.world()))?;
        let outputs = program.outputs.iter().map(|&output| &program.tensors[output]);
        Ok(outputs
            .map(|data| OutputType {
                name: data.name.to_string(),
                dtype: data.ty.dtype,
                rank: data.ty.rank(),
            })
            .collect())
    }
}
