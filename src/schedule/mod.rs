//! Makes every choice for a program: each tensor's memory, and each statement's loops, for one [`Target`].
//!
//! Memory safety rests on this module. It assumes nothing about how ranges were inferred: every
//! subscript is either proven in range here, or marked to be checked.

mod border;
mod bounds;
mod buffers;
mod device;
mod element;
mod factors;
mod in_place;
mod nest;
mod order;
mod pace;
mod picks;
mod plan;
mod registers;
mod release;
mod storage;
mod strides;
mod threads;
mod tile;
mod traversal;

pub(crate) use border::write_apart;
pub(crate) use plan::*;

use self::buffers::Buffers;
use self::nest::Setting;
use self::storage::Main;
use crate::error::Place;
use crate::ir::TensorId;
use crate::ir::resume::{Machine, Ports, Segment};
use crate::ir::transform::{Freedom, Transform};
use crate::ir::{Argument, Base, Block, Callee, Extents, Op, Program, Statement, Step};
use crate::target::Target;
use crate::target::device::DeviceTarget;
use crate::tensor::{Key, Passing};

/// `outputs` are the keys of the call's outputs. A task has none, and its steps are in its `machine`.
pub(crate) fn schedule(
    mut program: Program,
    machine: Option<Machine>,
    outputs: &[Key],
    freedom: Freedom,
    target: &Target,
) -> Schedule {
    let mut placement = target.device.map(|_| device::place(&mut program));
    let task = machine.as_ref().map(|machine| (machine.frame.clone(), machine.stack_words));
    let (mut mains, ports): (Vec<_>, Vec<_>) = match machine {
        Some(machine) => machine.segments.into_iter().map(segment).unzip(),
        None => {
            let block = Block { steps: std::mem::take(&mut program.steps), results: Vec::new() };
            let outputs =
                (0..outputs.len()).map(|at| (at, outputs[at], program.outputs[at])).collect();
            (
                vec![Main {
                    block,
                    extents: Extents::default(),
                    inputs: program.inputs.clone(),
                    outputs,
                }],
                Vec::new(),
            )
        }
    };
    let called = mains.iter().flat_map(|main| program.reachable(&main.block.steps, Vec::new()));
    let live = Vec::from_iter(std::collections::BTreeSet::from_iter(called));
    let mut buffers = storage::assign_buffers(&mut program, &live, &mut mains, freedom);
    let mut scheduler = Scheduler {
        program: &mut program,
        buffers: &buffers,
        in_outs: Vec::new(),
        placement: None,
        freedom,
        target,
    };
    let mut routines = Vec::new();
    for routine in live {
        let original = &mut scheduler.program.routines[routine].body;
        let block =
            Block { steps: std::mem::take(&mut original.steps), results: original.results.clone() };
        routines.push((routine, scheduler.block(block, Extents::default())));
    }
    let mut bodies = Vec::new();
    scheduler.placement = placement.as_mut();
    for main in mains {
        scheduler.in_outs = main.inputs.iter().map(|input| input.1).collect();
        scheduler.program.outputs = main.outputs.iter().map(|output| output.2).collect();
        bodies.push(scheduler.block(main.block, main.extents));
    }
    release::insert(&program, &mut buffers, &mut bodies, &mut routines);
    let actions = match task {
        Some(_) => ports
            .into_iter()
            .zip(bodies)
            .map(|(ports, body)| Action::Segment(ports, body))
            .collect(),
        None => {
            let mut actions = bodies.remove(0).actions;
            // The whole pool is freed when a call ends, unless a formula keeps it.
            if outputs.iter().all(|key| key.passing() != Passing::Word) {
                while actions.pop_if(|last| matches!(last, Action::Release(_))).is_some() {}
            }
            actions
        }
    };
    Schedule {
        program,
        buffers: buffers.into_map(),
        actions,
        routines,
        outputs: outputs.into(),
        host: placement.map(|placement| placement.host).unwrap_or_default(),
        contracts: freedom.regroups(crate::tensor::DType::F64),
        task,
    }
}

/// A segment's arguments are slots of the frame, which take whatever they are given.
fn segment(Segment { steps, extents, outputs, ports }: Segment) -> (Main, Ports) {
    let inputs = ports.tensors.iter().map(|port| (port.0, port.1)).collect();
    let outputs =
        outputs.into_iter().map(|(slot, tensor)| (slot, Key::ANY_OWNED, tensor)).collect();
    (Main { block: Block { steps, results: Vec::new() }, extents, inputs, outputs }, ports)
}

struct Scheduler<'a> {
    program: &'a mut Program,
    buffers: &'a Buffers,
    /// The arguments that the steps read, among which are those that they also write.
    in_outs: Vec<Argument>,
    /// Set while the steps may run on a device.
    placement: Option<&'a mut device::Placement>,
    freedom: Freedom,
    target: &'a Target,
}

impl Scheduler<'_> {
    fn block(&mut self, block: Block, mut extents: Extents) -> Body {
        let mut tiler = match self.freedom.is_for_ranks {
            true => tile::Tiler::looking_ahead(self.program, &block.steps),
            false => tile::Tiler::default(),
        };
        for step in block.steps {
            if !matches!(step, Step::Require(_) | Step::Define(_)) {
                tiler.close(self.program);
            }
            let action = match step {
                Step::Define(statement) => {
                    self.statement(&statement, &extents, &mut tiler);
                    continue;
                }
                Step::Require(requirement) => {
                    extents.learn(&requirement);
                    Action::Require(requirement)
                }
                Step::Convert(conversion) => {
                    tiler.push_early(Action::Acquire(conversion.tensor, conversion.place.clone()));
                    self.stays(
                        &conversion.place,
                        conversion.tensor,
                        if conversion.values.is_some() {
                            Obstacle::SparseResult
                        } else {
                            Obstacle::Conversion
                        },
                    );
                    Action::Convert(conversion)
                }
                Step::Branch(branch) => {
                    let arms = branch.arms.map(|arm| self.block(arm, extents.clone()));
                    Action::Branch { test: branch.test, arms, results: branch.results }
                }
                Step::Loop(mut header) => {
                    let suspended = self
                        .placement
                        .take_if(|placement| placement.host.loops.contains(&header.counter));
                    let body = self.block(std::mem::take(&mut header.body), extents.clone());
                    self.placement = suspended.or(self.placement.take());
                    let pace = pace::of(self.program, self.buffers, &header, &body, self.freedom);
                    Action::Repeat(header, body, pace)
                }
                Step::Call(call) => {
                    if let Some(&result) = call.results.first() {
                        let obstacle = match call.callee {
                            Callee::Library(factorisation) => {
                                Obstacle::Native(factorisation.name().into())
                            }
                            Callee::TensorFn(function) => {
                                Obstacle::Native(self.program.tensor_fns[function].name.clone())
                            }
                            _ => Obstacle::Recursion,
                        };
                        self.stays(&call.place, result, obstacle);
                    }
                    let needs_memory = |result: &&TensorId| {
                        call.callee.fills_results() && self.program.tensors[**result].ty.rank() > 0
                    };
                    for &result in call.results.iter().filter(needs_memory) {
                        tiler.push_early(Action::Acquire(result, call.place.clone()));
                    }
                    Action::Call(call)
                }
            };
            tiler.push_early(action);
        }
        Body { actions: tiler.finish(self.program), results: block.results }
    }

    /// Notes why the step that gives a tensor is not on the device, if there is one.
    fn stays(&mut self, place: &Place, tensor: TensorId, obstacle: Obstacle) {
        let subject = || format!("`{}`", self.program.tensors[tensor].name);
        self.placement.iter_mut().for_each(|placement| {
            placement.host.reasons.push((place.clone(), subject(), obstacle.clone()))
        });
    }

    /// The device, if a statement runs on one.
    fn device_for(&mut self, statement: &Statement) -> Option<DeviceTarget> {
        let placement = self
            .placement
            .as_ref()
            .filter(|placement| !placement.is_host_made(statement.tensor))?;
        let Some(obstacle) = placement.obstacle(self.program, statement) else {
            return self.target.device.filter(|_| !statement.target.is_empty());
        };
        if !statement.ranges.is_empty() || self.program.graph[statement.body].reads {
            self.stays(&statement.place, statement.tensor, obstacle);
        }
        None
    }

    fn statement(&mut self, statement: &Statement, extents: &Extents, tiler: &mut tile::Tiler) {
        let target = &Target { device: self.device_for(statement), ..*self.target };
        let (program, tensor, place) = (&mut *self.program, statement.tensor, &statement.place);
        if statement.ranges.is_empty() && statement.target.is_empty() {
            let value = element::scalar_value(program, statement);
            return tiler.push_scalar(program, tensor, value);
        }
        for &range in &statement.ranges {
            if !(program.is_dependent(range)
                || program.within_limit(range.start) && program.within_limit(range.end))
            {
                tiler.push_early(Action::Limit(range, place.clone()));
            }
        }
        let setting = Setting { extents, buffers: self.buffers, freedom: self.freedom, target };
        let (buffer, replaces) = (self.buffers.get(tensor), setting.replaced(tensor));
        let body = &program.graph[statement.body];
        let is_renaming = replaces
            .is_some_and(|old| body.op == Op::Read(old) && body.args == statement.target)
            && statement.reducer.is_none()
            && matches!(statement.base, Base::Fill(_));
        let is_element =
            statement.ranges.is_empty() && statement.sparsity.is_none() && target.device.is_none();
        // Whatever still reads an in-out argument must finish before its result replaces it.
        if is_renaming
            || is_element
            || matches!(buffer, Some(Buffer::Output(at)) if self.in_outs.contains(&Argument::Output(at)))
        {
            tiler.close(program);
        }
        if is_renaming || is_element {
            tiler.push_early(Action::Acquire(tensor, place.clone()));
            let actions = if is_renaming {
                Vec::new()
            } else {
                element::actions(program, statement, setting)
            };
            return actions.into_iter().for_each(|action| tiler.push_early(action));
        }
        // Only the first result of a statement may take the memory of something that a group still reads.
        let is_fresh = |tensor| match self.buffers.get(tensor) {
            Some(Buffer::Output(at)) => !self.in_outs.contains(&Argument::Output(at)),
            _ => !setting.is_in_place(tensor),
        };
        let fuses =
            self.freedom.allows(Transform::Tile) && statement.tensors().skip(1).all(is_fresh);
        let nests = nest::nests(program, statement, setting);
        tiler.push_statement(program, extents, nests, replaces, fuses);
    }
}
