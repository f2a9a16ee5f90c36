//! The derivatives of a whole kernel, which are kernels with other inputs and outputs.

use rustc_hash::FxHashSet;

use crate::error::{Place, Result, error, list};
use crate::front::stage::{Flow, Interface, Item, Source, Stager};
use crate::front::syntax::{Local, Name};
use crate::world::Derivative;

/// How a kernel comes from another.
#[derive(Clone, Debug)]
pub(crate) struct Derivation {
    kind: Derivative,
    /// The inputs that it is taken in.
    chosen: Vec<Name>,
    /// That of the other kernel. The inputs of this one start with the same.
    inner: Interface,
}

/// `d` before each name, as often as it takes to differ from the names that are `taken`.
fn differentials(names: &[Name], taken: &[Name]) -> Vec<Name> {
    let mut taken: FxHashSet<_> = taken.iter().cloned().collect();
    let differential = |name: &Name| {
        let mut new: Name = format!("d{name}").into();
        while !taken.insert(new.clone()) {
            new = format!("d{new}").into();
        }
        new
    };
    names.iter().map(differential).collect()
}

impl Derivation {
    /// The derivation, and the interface of the kernel that it gives.
    pub fn new(
        kind: Derivative,
        chosen: Vec<Name>,
        inner: &Interface,
    ) -> Result<(Derivation, Interface)> {
        use Derivative::*;
        let Interface { inputs, outputs } = inner;
        let (known, mut seen) = (FxHashSet::from_iter(inputs), FxHashSet::default());
        for name in &chosen {
            if !known.contains(name) {
                return Err(error!(
                    Argument,
                    "`{name}` is not among the kernel's inputs ({})",
                    list(inputs)
                ));
            }
            if !seen.insert(name) {
                return Err(error!(Argument, "`{name}` is listed twice"));
            }
        }
        if outputs.is_empty() {
            return Err(error!(Argument, "the kernel has no output"));
        }
        if chosen.is_empty() {
            return Err(error!(Argument, "a derivative is taken in at least one input"));
        }
        if kind.needs_scalar() && outputs.len() > 1 {
            let error = error!(
                Derivative,
                "a gradient is of one float scalar, but the outputs are ({})",
                list(outputs)
            );
            return Err(error.with_help("choose one with `Options::outputs`, or take a `vjp`"));
        }
        match kind {
            Hessian => super::check_blocks(chosen.len(), chosen.len())?,
            Jacobian | ForwardJacobian | ReverseJacobian => {
                super::check_blocks(chosen.len(), outputs.len())?
            }
            _ => {}
        }
        let seeds = match kind {
            Vjp => differentials(outputs, inputs),
            Jvp | Hvp => differentials(&chosen, inputs),
            _ => Vec::new(),
        };
        let inputs = [&inputs[..], &seeds].concat();
        let taken = [&inputs[..], outputs].concat();
        let quotients = |above: &[Name]| -> Vec<Name> {
            above
                .iter()
                .flat_map(|above| {
                    chosen.iter().map(move |below| format!("d{above}/d{below}").into())
                })
                .collect()
        };
        let outputs = match kind {
            Grad | Hvp => differentials(&chosen, &taken),
            ValueAndGrad | Vjp => [outputs.clone(), differentials(&chosen, &taken)].concat(),
            Jvp => [outputs.clone(), differentials(outputs, &taken)].concat(),
            Hessian => quotients(&differentials(&chosen, &[])),
            Jacobian | ForwardJacobian | ReverseJacobian => quotients(outputs),
        };
        Ok((Derivation { kind, chosen, inner: inner.clone() }, Interface { inputs, outputs }))
    }
}

impl Derivation {
    /// Each new input and output of the derived kernel that has the shape of another argument, with that one.
    pub fn counterparts(&self, outer: &Interface) -> Vec<(Name, Name)> {
        use Derivative::*;
        let (chosen, outputs) = (&self.chosen[..], &self.inner.outputs[..]);
        let (seeded, derived) = match self.kind {
            Grad | ValueAndGrad => (&[][..], chosen),
            Vjp => (outputs, chosen),
            Jvp => (chosen, outputs),
            Hvp => (chosen, chosen),
            Hessian | Jacobian | ForwardJacobian | ReverseJacobian => return Vec::new(),
        };
        let seeds = outer.inputs[self.inner.inputs.len()..].iter().zip(seeded);
        let results = outer.outputs[outer.outputs.len() - derived.len()..].iter().zip(derived);
        seeds.chain(results).map(|(new, old)| (new.clone(), old.clone())).collect()
    }
}

impl Stager<'_> {
    /// The outputs of a kernel with these arguments. Its last derivation is the outermost.
    pub(in crate::front::stage) fn results(
        &mut self,
        source: &Source,
        derivations: &[Derivation],
        interface: &Interface,
        arguments: &[(Name, Item)],
    ) -> Flow<Vec<Item>> {
        let Some((Derivation { kind, chosen, inner }, earlier)) = derivations.split_last() else {
            for (name, item) in arguments {
                if let Some(&slot) = source.names.arguments.get(name) {
                    let item = self.confined(name, item, false, &Place::Unknown)?;
                    self.set_local(
                        &Local { name: name.clone(), slot, place: Place::Unknown },
                        &item,
                    );
                }
            }
            self.statements(&source.script.body)?;
            let result = |name| {
                let item = self.get(self.variable(source.names.results[name])).clone();
                self.in_its_pattern(name, &item)
            };
            return Ok(interface.outputs.iter().map(result).collect::<Result<_>>()?);
        };
        let argument = |name: &Name| {
            arguments
                .iter()
                .find(|argument| argument.0 == *name)
                .map(|argument| argument.1.clone())
                .unwrap_or_default()
        };
        for name in chosen {
            self.float(&argument(name), "a derivative is taken in floats")
                .map_err(|error| error.context(format_args!("`{name}`")))?;
        }
        let seeds = &interface.inputs[inner.inputs.len()..];
        let is_single = inner.outputs.len() == 1;
        let (at, seed) =
            (Item::tuple(chosen.iter().map(argument))?, Item::tuple(seeds.iter().map(argument))?);
        let seed =
            if *kind == Derivative::Vjp && is_single { seed.parts()[0].clone() } else { seed };
        let function = |stager: &mut Self, at: &Item| {
            let mut arguments = arguments.to_vec();
            arguments
                .retain(|argument| !seeds.contains(&argument.0) && !chosen.contains(&argument.0));
            arguments.extend(chosen.iter().cloned().zip(at.parts().iter().cloned()));
            let mut results = stager.results(source, earlier, inner, &arguments)?;
            for (name, result) in inner.outputs.iter().zip(&results) {
                if let Item::Unset | Item::Never = result {
                    return Err(crate::front::stage::interface::unassigned(name).into());
                }
                if *kind == Derivative::Vjp && matches!(result, Item::Tuple(_)) {
                    return Err(error!(
                        Derivative,
                        "`{name}` is a tuple, and no input can be its adjoint"
                    )
                    .with_help("assign its parts, and list them in `Options::outputs`")
                    .into());
                }
                stager
                    .outputs(*kind, result)
                    .map_err(|error| error.context(format_args!("`{name}`")))?;
            }
            Ok(if is_single { results.remove(0) } else { Item::tuple(results)? })
        };
        let derived =
            self.derivative(*kind, &function, [&at, &Item::unit(), &seed], &Place::Unknown)?;
        let outputs =
            |item: &Item| if is_single { vec![item.clone()] } else { item.parts().to_vec() };
        let parts = derived.parts();
        Ok(match kind {
            Derivative::Grad | Derivative::Hvp => parts.to_vec(),
            Derivative::ValueAndGrad | Derivative::Vjp => {
                [&outputs(&parts[0]), parts[1].parts()].concat()
            }
            Derivative::Jvp => parts.iter().flat_map(outputs).collect(),
            _ => {
                // An output that is a tuple gives as many more blocks, which the call must then take.
                let (blocks, count) = (super::leaves(&derived), interface.outputs.len());
                let mut blocks = blocks.into_iter();
                let first: Vec<_> = blocks.by_ref().take(count - 1).collect();
                let rest: Vec<_> = blocks.collect();
                let last = if let [only] = &rest[..] { only.clone() } else { Item::tuple(rest)? };
                first.into_iter().chain([last]).collect()
            }
        })
    }
}
