//! Staging: builds typed IR for one signature in one world.
//!
//! The [`Stager`] runs a syntax tree on stand-ins for its values. It resolves operators, promotes
//! types, infers ranges, takes tuples and function values apart, and turns mutation and early exits
//! into structured control flow. What it returns is well typed, and comes with every look-up that
//! shaped it.

mod assign;
mod blocks;
mod body;
mod branches;
mod call;
mod chains;
mod conform;
mod deferred;
mod derivative;
mod entries;
mod flatten;
mod fold;
mod functions;
mod guards;
mod instance;
mod interface;
mod item;
mod iteration;
mod join;
mod library;
mod lineage;
mod literals;
mod loops;
mod overflow;
mod points;
mod provenance;
mod ranges;
mod resolve;
mod rules;
mod scalars;

mod statement;
mod terms;
mod yields;

use std::sync::Arc;

use rustc_hash::FxHashSet;

use self::blocks::{Frame, Open, Variable};
pub(crate) use self::derivative::Derivation;
pub(crate) use self::interface::{Interface, Signature};
use self::item::{Item, Value};
pub(crate) use self::resolve::Definition;
use crate::error::{Error, Place, Result, error};
use crate::front::syntax::{Name, Names, Script, Unit};
use crate::ir::transform::Freedom;
use crate::ir::{Extents, Program, TensorId};
use crate::limits::Length;
use crate::tensor::{Format, Literal, Tag};
use crate::world::{Log, Lookups, World};

/// What a kernel is made from.
pub(crate) struct Source {
    pub script: Script,
    pub names: Names,
}

impl Source {
    /// Whether it has a `for` or `while` loop, leaving aside those of the world's operators.
    pub fn has_loops(&self) -> bool {
        self.names.has_loops || self.script.functions.iter().any(|function| function.has_loops)
    }
}

/// What is fixed when a kernel is made, by name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Pins {
    pub constants: Vec<(Name, Literal)>,
    pub extents: Vec<(Name, usize)>,
    pub formats: Vec<(Name, Format)>,
    /// Each with the input whose pattern it keeps to.
    pub patterns: Vec<(Name, Name)>,
    pub tags: Vec<(Name, Tag)>,
    /// The last one for a name wins.
    pub placements: Vec<(Name, crate::shard::Placement)>,
    /// The last one wins.
    pub overlays: Vec<Name>,
}

impl Pins {
    pub fn format(&self, name: &Name) -> Option<&Format> {
        self.formats.iter().find(|pin| pin.0 == *name).map(|pin| &pin.1)
    }
}

/// Why a term gives no value.
enum Stop {
    Error(Error),
    /// Every path has left it by `break`, `continue` or `return`.
    Left,
    /// The call in this frame has met itself, and must start again as a routine.
    Recursion(usize),
}

type Flow<T> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Stop {
        Stop::Error(error)
    }
}

impl Stop {
    fn map(self, change: impl FnOnce(Error) -> Error) -> Stop {
        if let Stop::Error(error) = self { Stop::Error(change(error)) } else { self }
    }

    fn at(self, place: &Place) -> Stop {
        self.map(|error| error.at(place))
    }

    fn into_error(self) -> Error {
        if let Stop::Error(error) = self {
            error
        } else {
            error!(Internal, "a path left the kernel")
        }
    }
}

pub(crate) struct Stager<'w> {
    pub program: Program,
    lookups: Lookups<'w>,
    pins: Pins,
    freedom: Freedom,
    registry: derivative::Registry,
    locals: resolve::Locals,
    instances: instance::Instances,
    origins: rules::Origins,
    provenance: provenance::Provenance,
    /// Whether a sparse input of integers has a fill other than 0.
    has_integer_fills: bool,
    /// The calls being staged, outermost first, and all their variables.
    frames: Vec<Frame>,
    variables: Vec<Variable>,
    /// The blocks that are not finished, outermost first.
    open: Vec<Open>,
    extents: Extents,
    /// The counters of loops, and the scalars that stand in for indices.
    counters: FxHashSet<TensorId>,
    deferred: Vec<deferred::Deferred>,
    /// The tensors that take the name of the first variable that holds them.
    unnamed: FxHashSet<TensorId>,
    /// The tensors that are known to keep to the patterns of their names.
    confined: FxHashSet<TensorId>,
    lineage: lineage::Lineage,
    jacobians: rustc_hash::FxHashMap<TensorId, derivative::JacobianBlock>,
    /// Whether only types are wanted, and the steps will be thrown away.
    is_trial: bool,
    /// The number of terms staged so far.
    work: usize,
    /// The addresses of the terms, the links and the statements among those, each once.
    written: [FxHashSet<usize>; 3],
    length: Length,
    /// The number of yields staged so far, and of calls of routines that may yield.
    yields: usize,
    /// What comes from the host of a task, each with the tensor whose format it has.
    handed: rustc_hash::FxHashMap<crate::ir::TensorId, crate::ir::TensorId>,
    /// The inputs that hold the task-local value.
    task_locals: Vec<TensorId>,
}

impl<'w> Stager<'w> {
    pub fn new(world: &'w World, pins: Pins, freedom: Freedom) -> Self {
        let mut stager = Stager {
            program: Program { caps: world.caps, ..Program::default() },
            lookups: Lookups::new(world),
            pins,
            freedom,
            registry: Default::default(),
            locals: Default::default(),
            instances: Default::default(),
            origins: Default::default(),
            provenance: Default::default(),
            has_integer_fills: false,
            frames: Vec::new(),
            variables: Vec::new(),
            open: vec![Open::default()],
            extents: Extents::default(),
            counters: FxHashSet::default(),
            deferred: Vec::new(),
            unnamed: FxHashSet::default(),
            confined: FxHashSet::default(),
            lineage: Default::default(),
            jacobians: Default::default(),
            is_trial: false,
            work: 0,
            written: Default::default(),
            length: Length::default(),
            yields: 0,
            handed: Default::default(),
            task_locals: Vec::new(),
        };
        stager.push_frame(Frame::default(), 0);
        stager
    }

    /// Builds the IR of a kernel.
    pub fn kernel(
        &mut self,
        source: &Source,
        derivations: &[Derivation],
        interface: &Interface,
        signature: &Signature,
    ) -> Result<()> {
        self.check_overlays()?;
        let context = self.local_context(&source.script.functions)?;
        self.push_frame(Frame::of_kernel(context), source.names.slots);
        let constants = self
            .pins
            .constants
            .clone()
            .into_iter()
            .chain(source.names.has_pi.then(|| ("pi".into(), crate::front::syntax::PI)))
            .map(|(name, value)| (name, Item::literal(value)));
        let arguments: Vec<_> = self
            .declare_inputs(interface, signature, &source.script.doubts)?
            .into_iter()
            .chain(constants)
            .collect();
        let results =
            self.results(source, derivations, interface, &arguments).map_err(Stop::into_error)?;
        let results = interface
            .outputs
            .iter()
            .zip(&results)
            .map(|(name, item)| self.sparse_if_asked(name, item))
            .collect::<Result<_>>()?;
        self.declare_outputs(interface, signature, results)?;
        self.check_yields(signature.task.is_some())
    }

    /// Checks a function for the types of its parameters, which must all be given.
    pub fn check(&mut self, unit: &Arc<Unit>) -> Result<()> {
        self.check_unit(unit).map_err(Stop::into_error)?;
        self.check_quotients()
    }

    /// The program, and the look-ups that decide whether it is still valid.
    pub fn finish(mut self) -> (Program, Log) {
        self.drop_markers();
        (self.program, self.lookups.into_log())
    }
}
