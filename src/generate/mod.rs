//! Turns loop IR into machine IR. This is the vectoriser, written once for any width.
//!
//! A kernel becomes an entry function, which checks the arguments and finds memory, and one
//! function for each nest, which threads can share and either emitter can take.

mod access;
mod arithmetic;
mod cast;
mod control;
mod deliver;
mod entry;
mod expr;
mod lanes;
mod launch;
mod level;
mod maths;
mod nest;
mod pow;
mod sparse;
mod vector;

use std::fmt;

use rustc_hash::FxHashMap;

use crate::error::{Result, error};
use crate::ir::{IndexId, Program, TensorId};
use crate::limits::MAX_NODES;
use crate::loops::Plan;
use crate::machine::abi::{Convention, Import, Site};
use crate::machine::{Builder, Function, Unit, Value, Values};
use crate::stage::Signature;

/// The units for scalar code, and for vector loops.
#[derive(Clone, Copy)]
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
    /// Set when a function outgrows the limit. What is generated from then on is discarded.
    overflowed: bool,
}

pub(crate) fn generate(
    plan: &Plan,
    signature: &Signature,
    target: Target,
    contracts: bool,
) -> Result<Module> {
    let mut module = Module::default();
    let convention =
        if signature.is_formula() { Convention::FORMULA } else { Convention::ORDINARY };
    let mut generator =
        Generator::new(plan, &mut module, target, Builder::new(target.scalar, convention));
    let result = generator.entry(signature, contracts);
    let entry = generator.b.finish(result);
    module.functions.push(("entry".into(), entry));
    if module.overflowed {
        return Err(error!(
            Limit,
            "the kernel needs more than the limit of {MAX_NODES} instructions in one function"
        ));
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
}
