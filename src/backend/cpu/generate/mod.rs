//! Turns loop IR into machine IR. This is the vectoriser, written once for any width.
//!
//! A kernel becomes an entry function, which checks the arguments and finds memory, and one
//! function for each nest, which threads can share and either emitter can take. Each routine is a
//! function too.

mod access;
mod actions;
mod arithmetic;
mod cast;
mod collapse;
mod control;
mod deliver;
mod entry;
mod expr;
mod gather;
mod lanes;
mod launch;
mod level;
mod maths;
mod nest;
mod poll;
mod pow;
mod prefetch;
mod routine;
mod scatter;
mod segment;
mod shares;
mod sparse;
mod unroll;
mod vector;

use std::fmt;

use cranelift_entity::SecondaryMap;
use rustc_hash::FxHashMap;

use crate::backend::cpu::machine::abi::{Convention, Import, Site};
use crate::backend::cpu::machine::{Builder, Function, Unit, Value, Values};
use crate::error::{Result, error};
use crate::front::stage::Signature;
use crate::ir::{IndexId, Program, RoutineId, TensorId};
use crate::limits::SIZE_HELP;
use crate::loops::{Action, Plan};

/// The units for scalar code, and for vector loops.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Target {
    pub scalar: Unit,
    pub vector: Unit,
}

#[derive(Default)]
pub(crate) struct Module {
    /// Each with a description. The entry is the last.
    pub functions: Vec<(String, Function)>,
    pub imports: Vec<Import>,
    pub sites: Vec<Site>,
    /// That of a task.
    pub frame: Option<std::sync::Arc<crate::ir::resume::Layout>>,
    /// The number of each routine's function.
    pub routines: SecondaryMap<RoutineId, Option<usize>>,
    /// The imports that are shared by all who need them, by position.
    common: Vec<usize>,
    /// Those of all finished functions.
    instructions: usize,
}

impl Module {
    /// Adds a function, unless one of the last few is the same, and returns its number. Programs repeat
    /// themselves at short range, and a longer search would make compiling quadratic.
    fn add(&mut self, name: String, function: Function) -> usize {
        let recent = self.functions.len().saturating_sub(32)..self.functions.len();
        recent.rev().find(|&at| self.functions[at].1 == function).unwrap_or_else(|| {
            self.functions.push((name, function));
            self.functions.len() - 1
        })
    }
}

/// From this many actions, an entry is long.
const LONG: usize = 64;

pub(crate) fn generate(plan: &Plan, signature: &Signature, target: Target) -> Result<Module> {
    let mut module =
        Module { frame: plan.task.as_ref().map(|task| task.0.clone()), ..Module::default() };
    for (routine, body) in &plan.routines {
        let mut generator = Generator::new(
            plan,
            &mut module,
            target,
            Builder::new(target.vector, Convention::ORDINARY),
        );
        generator.routine(*routine, body);
        let function = generator.finish(None);
        module.routines[*routine] = Some(module.functions.len());
        module.functions.push((plan.program.routines[*routine].name.to_string(), function));
    }
    // The wide emitter is several times as fast to compile, which tells from the second nest on.
    let nests = |action: &Action| match action {
        Action::Run(nests) => nests.len(),
        _ => 2 * action.bodies().len(),
    };
    let is_long = plan.actions.len() >= LONG || plan.actions.iter().map(nests).sum::<usize>() > 1;
    let b = match signature.is_formula() {
        true => Builder::new(target.scalar, Convention::FORMULA),
        false => {
            Builder::new(if is_long { target.vector } else { target.scalar }, Convention::ORDINARY)
        }
    };
    let mut generator = Generator::new(plan, &mut module, target, b);
    let result = generator.entry(signature);
    let entry = generator.finish(result);
    module.functions.push(("entry".into(), entry));
    crate::watch::poll()?;
    if module.instructions > plan.program.caps.instructions {
        return Err(error!(
            Limit,
            "the kernel needs more than the limit of {} instructions",
            plan.program.caps.instructions
        )
        .help(SIZE_HELP));
    }
    Ok(module)
}

impl fmt::Display for Module {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.functions.iter().try_for_each(|(name, function)| writeln!(f, "{name} {function}"))
    }
}

/// A tensor as a function holds it.
#[derive(Clone)]
struct Held {
    /// The address of the element whose coordinates are all 0, or a scalar's value.
    data: Value,
    /// The [`Holder`](crate::backend::cpu::machine::abi::Holder) of a temporary or a sparse tensor.
    holder: Option<Value>,
    shape: Values,
    strides: Values,
    /// For a sparse tensor: the number of values, then the address and the length of each index array.
    arrays: Values,
    fill: Option<Value>,
}

impl Held {
    fn scalar(value: Value) -> Held {
        Held {
            data: value,
            holder: None,
            shape: Values::new(),
            strides: Values::new(),
            arrays: Values::new(),
            fill: None,
        }
    }
}

/// Generates one function.
struct Generator<'a> {
    plan: &'a Plan,
    program: &'a Program,
    module: &'a mut Module,
    target: Target,
    b: Builder,
    tensors: FxHashMap<TensorId, Held>,
    /// The part of each index's range that the enclosing loops have left to visit.
    ranges: FxHashMap<IndexId, [Value; 2]>,
    /// Counters that every loop and branch carries along, such as the number of entries written.
    counters: Vec<Value>,
}

impl<'a> Generator<'a> {
    fn new(plan: &'a Plan, module: &'a mut Module, target: Target, b: Builder) -> Self {
        let (tensors, ranges, counters) = Default::default();
        Generator { plan, program: &plan.program, module, target, b, tensors, ranges, counters }
    }

    /// Whether the module has outgrown its limit, or the compile must stop. From then on nests are left out, and expressions are 0.
    fn is_refused(&self) -> bool {
        self.module.instructions + self.b.function.values.len() > self.program.caps.instructions
            || crate::watch::poll().is_err()
    }

    fn finish(self, result: Option<Value>) -> Function {
        self.module.instructions += self.b.function.values.len();
        self.b.finish(result)
    }
}
