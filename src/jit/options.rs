//! A kernel's options, and the program that they make with its source.

use super::code::Origin;
use crate::backend::cpu::Backend;
use crate::cache::Program;
use crate::compile::Spec;
use crate::error::{Result, error, list};
use crate::front::stage::{Interface, Pins, Source};
use crate::front::syntax::{Name, Names};
use crate::ir::transform::{Freedom, Transform};
use crate::limits::Caps;
use crate::runtime::{Device, Ranks};
use crate::shard::Placement;
use crate::tensor::{Format, Literal, Specialising, Tag};

/// How a kernel meets its caller, and how it is compiled.
///
/// ```
/// use redpoll::{Jit, Options};
///
/// let options = Options::new().outputs(["low", "high"]).constant("scale", 2);
/// let range = Jit::new()?.kernel_with("low min= scale * x[i]; high max= scale * x[i]", &options)?;
/// let (mut low, mut high) = (0f32, 0f32);
/// range.run(&[3f32, -1.0, 2.0], (&mut low, &mut high))?;
/// assert_eq!((low, high), (-2.0, 6.0));
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    name: Option<Name>,
    inputs: Option<Vec<Name>>,
    outputs: Option<Vec<Name>>,
    pins: Pins,
    freedom: Freedom,
    backend: Backend,
    parallel: bool,
    pub(super) device: Option<Device>,
    ranks: Option<Ranks>,
    specialising: Specialising,
}

impl Default for Options {
    fn default() -> Self {
        Options {
            name: None,
            inputs: None,
            outputs: None,
            pins: Pins::default(),
            freedom: Freedom::default(),
            backend: Backend::default(),
            parallel: true,
            device: None,
            ranks: None,
            specialising: Specialising::default(),
        }
    }
}

fn names(names: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Vec<Name>> {
    Some(names.into_iter().map(|name| name.as_ref().into()).collect())
}

fn pin<T>(pins: &mut Vec<(Name, T)>, name: &str, value: T) {
    pins.retain(|pin| *pin.0 != *name);
    pins.push((name.into(), value));
}

impl Options {
    /// The defaults: tuned, optimised and parallel.
    pub fn new() -> Options {
        Options::default()
    }

    /// What a [`Report`](crate::Report) calls the kernel, in place of its text.
    pub fn name(self, name: &str) -> Options {
        Options { name: Some(name.into()), ..self }
    }

    /// The inputs, in the order in which calls pass them. By default that is the order of first
    /// appearance. The list may have names that the kernel does not read.
    pub fn inputs(self, inputs: impl IntoIterator<Item = impl AsRef<str>>) -> Options {
        Options { inputs: names(inputs), ..self }
    }

    /// The outputs, in the order in which calls pass them. By default they are the final
    /// expression, or else what the last assignment assigns.
    pub fn outputs(self, outputs: impl IntoIterator<Item = impl AsRef<str>>) -> Options {
        Options { outputs: names(outputs), ..self }
    }

    /// Binds a name to a literal, so that it is no input.
    pub fn constant(mut self, name: &str, value: impl Into<Literal>) -> Options {
        pin(&mut self.pins.constants, name, value.into());
        self
    }

    /// Compiles for one extent of the indices of this name. A call with another is an error.
    pub fn extent(mut self, index: &str, extent: usize) -> Options {
        pin(&mut self.pins.extents, index, extent);
        self
    }

    /// How the output or the temporary of this name is stored. What the format leaves open is
    /// inferred. See [the manual](crate::manual::formats).
    pub fn format(mut self, name: &str, format: Format) -> Options {
        pin(&mut self.pins.formats, name, format);
        self
    }

    /// Fixes the pattern of the output or the temporary of this name to that of an input, which may be itself.
    /// See [the manual](crate::manual::algorithms#fixed-patterns).
    pub fn pattern(mut self, name: &str, input: &str) -> Options {
        pin(&mut self.pins.patterns, name, input.into());
        self
    }

    /// Overrides how the tensors of this name are computed. See [the manual](crate::array#tags).
    pub fn tag(mut self, name: &str, tag: Tag) -> Options {
        pin(&mut self.pins.tags, name, tag);
        self
    }

    /// Compiles with the operators of an overlay in place of the world's. Of several, the one that
    /// is added last comes first. See [the manual](crate::manual::overlays).
    pub fn overlay(mut self, name: &str) -> Options {
        self.pins.overlays.push(name.into());
        self
    }

    /// Which code generators to use.
    pub fn backend(self, backend: Backend) -> Options {
        Options { backend, ..self }
    }

    /// With `true`, floats are computed exactly as written: nothing is fused or regrouped.
    pub fn strict(self, strict: bool) -> Options {
        Options { freedom: Freedom { strict, ..self.freedom }, ..self }
    }

    /// With `false`, each statement becomes its own scalar loops, as written.
    pub fn optimize(self, optimize: bool) -> Options {
        Options { freedom: Freedom { optimize, ..self.freedom }, ..self }
    }

    /// Turns one optimisation off.
    pub fn without(mut self, transform: Transform) -> Options {
        self.freedom.withheld |= 1 << transform as u16;
        self
    }

    /// With `true`, derivatives run their loops again in stretches, so that a loop of n steps takes memory
    /// for about √n of them. See [the manual](crate::manual::derivatives#memory).
    pub fn checkpoint(self, checkpoints: bool) -> Options {
        Options { freedom: Freedom { checkpoints, ..self.freedom }, ..self }
    }

    /// With `true`, each shape of the dense inputs gets code of its own. With `false`, one compile serves all.
    /// [The default](crate::manual::calling#shapes) is between the two.
    pub fn specialize(self, always: bool) -> Options {
        Options {
            specialising: if always { Specialising::Always } else { Specialising::Never },
            ..self
        }
    }

    /// With `false`, calls stay on the calling thread. The results are the same.
    pub fn parallel(self, parallel: bool) -> Options {
        Options { parallel, ..self }
    }

    /// Runs the kernel on a device, or with `None` on the host. See [the manual](crate::manual::devices).
    pub fn device(self, device: impl Into<Option<Device>>) -> Options {
        Options { device: device.into(), ..self }
    }

    /// Runs the kernel on all these ranks together. See [the manual](crate::manual::ranks).
    pub fn ranks(self, ranks: &Ranks) -> Options {
        Options { ranks: Some(ranks.clone()), ..self }
    }

    /// Each rank has a block of the input, the output or the temporary of this name, along `axis`.
    pub fn shard(mut self, name: &str, axis: usize) -> Options {
        pin(&mut self.pins.placements, name, Placement::Along(axis));
        self
    }

    /// Every rank gets all of the output of this name.
    pub fn whole(mut self, name: &str) -> Options {
        pin(&mut self.pins.placements, name, Placement::Whole);
        self
    }

    pub(super) fn with_block(self, name: &str, axis: usize) -> Result<Options> {
        match self.ranks {
        Some(_) => Ok(self.shard(name, axis)),
        None => Err(error!(Argument, "an array wraps one rank's block, but the options have no ranks").with_help("pass `Options::ranks` to `freeze_with` or `compile_with`, or wrap the block with `Array::thaw` to compute on it alone")),
    }
    }

    pub(super) fn program(&self, origin: Origin<'_>, caps: Caps) -> Result<Program> {
        let [inputs, outputs] =
            [&self.inputs, &self.outputs].map(|names| names.as_deref().unwrap_or_default());
        let mut script = origin.script(inputs, outputs, caps)?;
        if script.body.statements.is_empty() && script.body.value.is_none() {
            return Err(error!(Syntax, "the kernel has no statement"));
        }
        let constants: Vec<_> = self.pins.constants.iter().map(|pin| pin.0.clone()).collect();
        let mut names = Names::resolve(&mut script, &[inputs, &constants].concat())?;
        names.inputs.retain(|name| !constants.contains(name));
        self.program_of(Source { script, names }, origin.label(), &origin.identity())
    }

    /// The names that the caller has given to the outputs.
    pub(super) fn output_names(&self) -> &[Name] {
        self.outputs.as_deref().unwrap_or_default()
    }

    /// The program of a graph of arrays, which has its own inputs and outputs.
    pub(super) fn graph_program(&self, source: Source, identity: &str) -> Result<Program> {
        if self.inputs.is_some() || !self.pins.constants.is_empty() {
            return Err(error!(
                Argument,
                "the inputs of a graph of arrays are its placeholders, so options cannot name any"
            ));
        }
        let label =
            format!("arrays ({}) -> ({})", list(&source.names.inputs), list(&source.names.last))
                .into();
        Options { outputs: Some(source.names.last.clone()), ..self.clone() }.program_of(
            source,
            label,
            &format!("arrays {identity}"),
        )
    }

    fn program_of(&self, source: Source, label: Name, identity: &str) -> Result<Program> {
        let mut read = source.names.inputs.clone();
        for (_, input) in &self.pins.patterns {
            read.extend((!read.contains(input)).then(|| input.clone()));
        }
        let interface = Interface {
            inputs: self.inputs.clone().unwrap_or(read),
            outputs: self.outputs.clone().unwrap_or_else(|| source.names.last.clone()),
        };
        let constants: Vec<_> = self.pins.constants.iter().map(|pin| pin.0.clone()).collect();
        self.check(&interface, &source.names, &constants)?;
        let Options { freedom, backend, parallel, device, .. } = *self;
        let has_result = self.outputs.is_some() || source.names.has_value;
        Ok(Program {
            spec: Spec {
                source: source.into(),
                derivations: Vec::new(),
                interface,
                has_result,
                pins: self.pins.clone(),
                freedom: Freedom {
                    is_for_device: device.is_some(),
                    is_for_ranks: self.ranks.is_some(),
                    ..freedom
                },
                ranks: self.ranks.clone(),
                backend,
                parallel,
                device,
                specialising: if freedom.optimize {
                    self.specialising
                } else {
                    Specialising::Never
                },
            },
            label: self.name.clone().unwrap_or(label),
            identity: format!("{self:?}{identity}").into(),
        })
    }

    fn check_placements(&self, interface: &Interface, names: &Names) -> Result<()> {
        if self.ranks.is_some() && self.device.is_some() {
            return Err(error!(
                Unsupported,
                "a kernel runs on ranks or on a device, but not on both"
            ));
        }
        for (name, placement) in &self.pins.placements {
            if self.ranks.is_none() {
                return Err(error!(
                    Argument,
                    "`{name}` is given a place on ranks, but the kernel has none"
                )
                .with_help("give it those with `Options::ranks`"));
            }
            let is_argument = interface.inputs.contains(name) || interface.outputs.contains(name);
            if !(is_argument || *placement != Placement::Whole && names.variables.contains(name)) {
                let (inputs, outputs) = (list(&interface.inputs), list(&interface.outputs));
                return Err(error!(
                    Argument,
                    "`{name}` is given a place on ranks, but the inputs are ({inputs}) and the outputs ({outputs})"
                ));
            }
        }
        Ok(())
    }

    fn check(&self, interface: &Interface, names: &Names, constants: &[Name]) -> Result<()> {
        let Interface { inputs, outputs } = interface;
        if let Some(name) = outputs.iter().find(|name| !names.assigned.contains(name)) {
            return Err(error!(Argument, "the output `{name}` is never assigned")
                .with_help(format!("the kernel assigns {}", list(&names.assigned))));
        }

        if let Some(name) = self
            .inputs
            .as_ref()
            .and_then(|given| names.inputs.iter().find(|name| !given.contains(name)))
        {
            let error = error!(
                Argument,
                "the kernel reads `{name}`, but the inputs given are ({})",
                list(inputs)
            );
            let is_near = |given: &&Name| strsim::osa_distance(name, given) <= name.len() / 3;
            let help = match inputs.iter().chain(constants).find(is_near) {
                Some(meant) => format!("did you mean `{meant}`?"),
                None if outputs.contains(name) => {
                    format!(
                        "give `{name}` a value on every path, or if it is passed as `InOut`, list it in `Options::inputs` too"
                    )
                }
                None => format!(
                    "a variable needs a value on every path and ends with its block; an operator as a value is `@{name}`"
                ),
            };
            return Err(error.at(&names.places[name]).with_help(help));
        }
        let chooses_outputs = self.outputs.is_some() || !names.has_value;
        if let Some(slip) = names
            .slips
            .iter()
            .find(|slip| !(outputs.contains(&slip.unread) || slip.may_be_spare && chooses_outputs))
        {
            return Err(slip.error.clone());
        }
        for group in [&[&inputs[..], constants].concat(), outputs] {
            let mut seen = rustc_hash::FxHashSet::default();
            if let Some(name) = group.iter().find(|&name| !seen.insert(name)) {
                return Err(error!(Argument, "`{name}` is listed twice"));
            }
        }
        // A Jacobian or a Hessian of the kernel will have such an output.
        let is_quotient = |name: &str| {
            let is_known = |all: &[Name], name: &str| {
                all.iter().any(|known| {
                    name.strip_suffix(&**known).is_some_and(|prefix| {
                        !prefix.is_empty() && prefix.chars().all(|letter| letter == 'd')
                    })
                })
            };
            name.split_once('/').is_some_and(|(above, below)| {
                is_known(inputs, below) && (is_known(outputs, above) || is_known(inputs, above))
            })
        };
        if let Some((name, _)) = self
            .pins
            .formats
            .iter()
            .find(|pin| !names.variables.contains(&pin.0) && !is_quotient(&pin.0))
        {
            return Err(error!(
                Argument,
                "`{name}` is given a format, but the kernel assigns only {}",
                list(&names.variables)
            )
            .with_help("an input has the format of its argument, and a function's variable that of the kernel's variable that receives it"));
        }

        for (name, input) in &self.pins.patterns {
            if !names.variables.contains(name) {
                return Err(error!(
                    Argument,
                    "`{name}` is given a pattern, but the kernel assigns only {}",
                    list(&names.variables)
                ));
            }
            if !inputs.contains(input) {
                return Err(error!(
                    Argument,
                    "`{name}` is given the pattern of `{input}`, but the inputs are ({})",
                    list(inputs)
                ));
            }
        }
        if let Some((name, _)) = self.pins.tags.iter().find(|pin| !names.variables.contains(&pin.0))
        {
            return Err(error!(
                Argument,
                "`{name}` is given a tag, but the kernel assigns only {}",
                list(&names.variables)
            ));
        }
        self.check_placements(interface, names)?;
        match self.pins.extents.iter().find(|pin| !names.indices.contains(&pin.0)) {
            Some((name, _)) => Err(error!(
                Argument,
                "the extent of `{name}` is pinned, but no index has that name"
            )),
            None => Ok(()),
        }
    }
}
