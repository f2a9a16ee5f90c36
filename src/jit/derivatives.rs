//! The derivatives of a kernel.

use super::Kernel;
use crate::cache::Program;
use crate::compile::Spec;
use crate::error::{Result, list};
use crate::front::stage::Derivation;
use crate::front::syntax::Name;
use crate::shard::Placement;
use crate::world::Derivative;

/// Each of these is a kernel in the same world and with the same options, which is compiled at its first
/// call and can be differentiated again. It takes the same inputs first. `inputs` names those that the
/// derivative is taken in. See [the manual](crate::manual::derivatives).
impl Kernel {
    fn derived(
        &self,
        kind: Derivative,
        chosen: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Kernel> {
        let Program { spec, label, identity } = &self.handle.program;
        let chosen: Vec<Name> = chosen.into_iter().map(|name| name.as_ref().into()).collect();
        let prefix = format!("{} in ({}) of", kind.name(), list(&chosen));
        let (derivation, interface) = Derivation::new(kind, chosen, &spec.interface)?;
        let mut spec = Spec { interface, has_result: true, ..spec.clone() };
        let counterparts = derivation.counterparts(&spec.interface).into_iter();
        spec.pins.placements.extend(counterparts.map(|(new, old)| (new, Placement::Like(old))));
        spec.derivations.push(derivation);
        let [label, identity] = [label, identity].map(|text| format!("{prefix} {text}").into());
        let kernel = Kernel::new(self.handle.sibling(Program { spec, label, identity }));
        Ok(Kernel { wrapped: self.wrapped.clone(), ..kernel })
    }

    /// The gradient of the one output, which must be a float scalar: one output for each of `inputs`.
    ///
    /// ```
    /// let energy = redpoll::Jit::new()?.kernel("e += k * x[i] * x[i]")?;
    /// let (mut dk, mut dx) = (0.0, [0.0; 2]);
    /// energy.grad(["k", "x"])?.run((0.5, &[3.0, 4.0]), (&mut dk, &mut dx))?;
    /// assert_eq!((dk, dx), (25.0, [3.0, 4.0]));
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn grad(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Grad, inputs)
    }

    /// Like [`grad`](Self::grad), with the value as the first output.
    pub fn value_and_grad(
        &self,
        inputs: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<Kernel> {
        self.derived(Derivative::ValueAndGrad, inputs)
    }

    /// The reverse mode. It also takes an adjoint for each output, and gives the outputs and then the
    /// adjoint of each of `inputs`.
    pub fn vjp(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Vjp, inputs)
    }

    /// The forward mode. It also takes a tangent for each of `inputs`, and gives the outputs and then the
    /// tangent of each.
    pub fn jvp(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Jvp, inputs)
    }

    /// For each output in turn, its derivative in each of `inputs`, with the axes of the output first.
    pub fn jacobian(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Jacobian, inputs)
    }

    /// The Jacobian of the gradient: one output for each pair of `inputs`.
    pub fn hessian(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Hessian, inputs)
    }

    /// The Hessian times a vector, without forming it. It also takes that vector's part for each of
    /// `inputs`, and gives the product's.
    pub fn hvp(&self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Kernel> {
        self.derived(Derivative::Hvp, inputs)
    }
}
