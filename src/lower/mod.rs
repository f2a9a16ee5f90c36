//! Lowers a schedule to loop IR: spells out memory, addresses, checks and sparse iteration.
//!
//! It follows the schedule's choices, and gives scalar code. Three things build that:
//! - [`Actions`] lowers the steps of a function, and gives the host plan.
//! - [`nest::NestLowering`] lowers the loops of one statement.
//! - [`expr::Evaluator`] lowers the expressions at one point.

mod access;
mod actions;
mod arguments;
mod chunks;
mod device;
mod exchange;
mod expr;
mod launch;
mod level;
mod library;
mod list;
mod nest;
mod routine;
mod scatter;
mod sparse;
mod task;
mod tiles;

use std::collections::btree_map::{BTreeMap, Entry};

use rustc_hash::FxHashMap;

use self::level::TensorLevel;
use crate::error::Result;
use crate::front::stage::Signature;
use crate::ir::{IndexId, Program, RoutineId, TensorId};
use crate::limits::too_many_instructions;
use crate::loops::{Build, Builder, Function, Module, Role, Value, Values};
use crate::schedule::Schedule;
use crate::target::Target;

pub(crate) fn lower(schedule: &Schedule, signature: &Signature, target: &Target) -> Result<Module> {
    let program = &schedule.program;
    let size_limit = program.caps.instructions;
    let (mut room, queue) = (size_limit, device::Queue::new(target));
    let mut add =
        |name: &str, role, body: &dyn Fn(&mut Actions<'_>) -> Vec<Value>| -> Result<Function> {
            let mut b = Builder::new(name.into(), role, room);
            let site = match role {
                Role::Formula => Site::Formula,
                Role::Entry if queue.is_some() => Site::Queue,
                _ => Site::Host,
            };
            let cx = Context {
                schedule,
                program,
                target,
                queue: queue.as_ref(),
                site,
                is_item: false,
                loop_depth: 0,
            };
            let results = body(&mut Actions { cx, b: &mut b, tensors: &mut Tensors::default() });
            crate::watch::poll()?;
            room = Some(b.room())
                .filter(|_| !b.is_full())
                .ok_or_else(|| too_many_instructions(size_limit))?;
            Ok(b.finish(&results))
        };
    let entry = match &schedule.task {
        Some((_, stack_words)) => add("entry", Role::Entry, &|actions| actions.task(*stack_words))?,
        None if signature.is_formula() => {
            add("entry", Role::Formula, &|actions| actions.formula(signature))?
        }
        None => add("entry", Role::Entry, &|actions| actions.kernel())?,
    };
    // A routine that is inlined everywhere gets no function.
    let (mut pending, mut routines) = (entry.callees(), BTreeMap::new());
    while let Some(number) = pending.pop() {
        if let Entry::Vacant(place) = routines.entry(number) {
            let routine = RoutineId::from_u32(number as u32);
            let (name, body) = (&program.routines[routine].name, schedule.routine(routine));
            let function =
                add(name, Role::Routine(number), &|actions| actions.routine(routine, body))?;
            pending.extend(place.insert(function).callees());
        }
    }
    let functions = routines.into_values().chain([entry]).collect();
    Ok(Module {
        functions,
        grids: queue.map(device::Queue::into_grids),
        frame: schedule.task.as_ref().map(|task| task.0.clone()),
        size_limit,
    })
}

#[derive(Clone, Copy)]
struct Context<'a> {
    schedule: &'a Schedule,
    program: &'a Program,
    target: &'a Target,
    queue: Option<&'a device::Queue>,
    site: Site,
    /// Whether it runs in a work item, which can ask nothing of the host.
    is_item: bool,
    /// How many of the user's counted loops are open.
    loop_depth: usize,
}

/// Where the code that is being lowered will run.
#[derive(Clone, Copy, PartialEq)]
enum Site {
    /// In an entry or a routine, where memory may change from step to step.
    Host,
    /// Likewise, in a function that has no vectors.
    Formula,
    /// In an entry that launches grids. The elements of a dense tensor may be on the device alone.
    Queue,
    /// Inside a nest, whose operands do not change, and which launches nothing.
    Nest,
}

/// The values that stand for a tensor.
#[derive(Clone)]
struct TensorWords {
    /// The address of the element whose coordinates are all 0, or a scalar's value.
    data: Value,
    /// The [`Holder`](crate::loops::host::Holder) of a tensor with axes.
    holder: Option<Value>,
    shape: Values,
    strides: Values,
    /// For a sparse tensor: the number of values, then the address and the length of each index array.
    arrays: Values,
    fill: Option<Value>,
    /// Its elements do not change in loops that are deeper than this.
    loop_depth: usize,
}

impl TensorWords {
    fn scalar(value: Value) -> TensorWords {
        let [shape, strides, arrays] = Default::default();
        TensorWords {
            data: value,
            holder: None,
            shape,
            strides,
            arrays,
            fill: None,
            loop_depth: usize::MAX,
        }
    }
}

type Tensors = FxHashMap<TensorId, TensorWords>;

/// The part of each index's range that is left to visit.
type Ranges = FxHashMap<IndexId, [Value; 2]>;

impl Context<'_> {
    fn level(self, tensors: &Tensors, tensor: TensorId, depth: usize) -> TensorLevel {
        TensorLevel::new(&self.program.tensors[tensor].ty, &tensors[&tensor], depth)
    }
}

/// Lowers the actions of one function, or of a body that is inlined in an expression.
struct Actions<'a> {
    cx: Context<'a>,
    b: &'a mut Builder,
    tensors: &'a mut Tensors,
}

impl Build for Actions<'_> {
    fn builder(&mut self) -> &mut Builder {
        self.b
    }
}
