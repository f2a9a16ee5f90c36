//! Decides where each tensor lives.

use rustc_hash::FxHashMap;

use crate::ir::{Argument, Base, Extents, Op, Program, Statement, Step, TensorId};
use crate::loops::{Action, Home, Nest};
use crate::tensor::{Key, Passing};

type Homes = FxHashMap<TensorId, Home>;

/// Puts results in the caller's outputs, updates in place where nothing needs the old value, and
/// the rest in scratch memory. Each tensor takes the layout of its memory.
pub(super) fn assign_homes(program: &mut Program, outputs: &[Key]) -> Homes {
    let mut homes = in_place_updates(program);
    for (position, key) in outputs.iter().enumerate() {
        let mut result = program.outputs[position];
        let mut first = first_version(&homes, result);
        if program.tensors[result].ty.rank() == 0
            || program.inputs.iter().any(|input| input.0 == first)
        {
            continue;
        }
        // The argument's old elements are still needed while the result is computed. A sparse result
        // has been planned to come last.
        let is_dense = !program.tensors[result].ty.is_sparse();
        if is_dense && program.inputs.iter().any(|input| input.1 == Argument::Output(position)) {
            let copy = program.copy(result, program.tensors[result].ty.dtype);
            (result, first) = (copy.tensor, copy.tensor);
            program.outputs[position] = result;
            program.steps.push(Step::Define(copy));
        }
        homes.insert(first, Home::Output(position));
        if key.passing() == Passing::Borrowed {
            program.tensors[first].ty = key.tensor_type();
        }
    }
    for tensor in program.statements().map(|statement| statement.tensor).collect::<Vec<_>>() {
        if let Some(&Home::InPlace(old)) = homes.get(&tensor) {
            program.tensors[tensor].ty = program.tensors[old].ty.clone();
        }
    }
    homes
}

fn first_version(homes: &Homes, mut tensor: TensorId) -> TensorId {
    while let Some(&Home::InPlace(old)) = homes.get(&tensor) {
        tensor = old;
    }
    tensor
}

fn in_place_updates(program: &Program) -> Homes {
    let mut last_use = FxHashMap::default();
    for (at, step) in program.steps.iter().enumerate() {
        last_use.extend(program.step_operands(step).into_iter().map(|tensor| (tensor, at)));
    }
    // The tensors that may be overwritten, with the in-out argument that each lives in.
    let mut writable: FxHashMap<TensorId, Option<usize>> = FxHashMap::default();
    for &(tensor, argument) in &program.inputs {
        if let Argument::Output(position) = argument
            && !program.tensors[tensor].ty.is_sparse()
        {
            writable.insert(tensor, Some(position));
        }
    }
    let (mut homes, mut extents) = (Homes::default(), Extents::default());
    for (at, step) in program.steps.iter().enumerate() {
        let statement = match step {
            Step::Require(requirement) => {
                extents.learn(requirement);
                continue;
            }
            Step::Define(statement) if statement.target.is_empty() => continue,
            Step::Define(statement) if !program.tensors[statement.tensor].ty.is_sparse() => {
                statement
            }
            _ => {
                homes.extend(step.defined().map(|tensor| (tensor, Home::Scratch(0))));
                continue;
            }
        };
        let output = program.outputs.iter().position(|&output| output == statement.tensor);
        let old = overwritable(program, statement, &extents).into_iter().find(|old| {
            let fits = |argument: &Option<usize>| {
                argument.is_none() || output.is_none() || *argument == output
            };
            last_use[old] == at && writable.get(old).is_some_and(fits)
        });
        homes.insert(statement.tensor, old.map_or(Home::Scratch(0), Home::InPlace));
        if output.is_none() {
            writable.insert(statement.tensor, old.and_then(|old| writable[&old]));
        }
    }
    homes
}

/// The operands that the statement could overwrite as it goes, were they not needed afterwards.
fn overwritable(program: &Program, statement: &Statement, extents: &Extents) -> Vec<TensorId> {
    let reads = program.accesses(statement.roots());
    // A map that skips writes its gaps first.
    let skips = statement
        .sparsity
        .as_ref()
        .is_some_and(|sparsity| program.as_const(sparsity.support).is_none_or(|all| all.is_zero()));
    let is_map =
        !skips && statement.reducer.is_none() && program.plain_target(statement, extents).is_some();
    // A map may read the very element that it then writes, but no other.
    let undisturbed = |old: TensorId| {
        reads.iter().all(|&(read, tensor)| {
            let node = &program.graph[read];
            tensor != old || is_map && node.op == Op::Read(old) && node.args == statement.target
        })
    };
    if let Base::Tensor(base) = statement.base {
        return [base].into_iter().filter(|&base| undisturbed(base)).collect();
    }
    let new = &program.tensors[statement.tensor];
    let is_earlier_version = |&old: &TensorId| {
        let data = &program.tensors[old];
        (&data.name, data.ty.dtype, data.shape.len()) == (&new.name, new.ty.dtype, new.shape.len())
            && data.shape.iter().zip(&new.shape).all(|(&a, &b)| extents.equal(program, a, b))
    };
    reads
        .iter()
        .map(|read| read.1)
        .filter(is_earlier_version)
        .filter(|&old| is_map && undisturbed(old))
        .collect()
}

/// Shrinks temporaries that one tiled loop keeps to itself to a tile, and lets the others share
/// slots once they are dead. This comes last, because it depends on the final order of actions.
pub(super) fn assign_slots(program: &Program, actions: &[Action], homes: &mut Homes) {
    let mut first_versions: FxHashMap<TensorId, TensorId> = FxHashMap::default();
    // For each buffer: the actions that touch it, from the first to the last.
    let mut spans: FxHashMap<TensorId, [usize; 2]> = FxHashMap::default();
    for (at, action) in actions.iter().enumerate() {
        let (roots, written): (Vec<_>, Vec<_>) = match action {
            Action::Acquire(tensor, _) => {
                if let Home::InPlace(old) = homes[tensor] {
                    first_versions
                        .insert(*tensor, first_versions.get(&old).copied().unwrap_or(old));
                }
                continue;
            }
            Action::Scalar(_, value) => (vec![*value], Vec::new()),
            Action::Run(nests) => (
                nests.iter().flat_map(Nest::roots).collect(),
                nests
                    .iter()
                    .flat_map(|nest| {
                        nest.writes()
                            .and_then(|writes| writes.base)
                            .into_iter()
                            .chain([nest.tensor])
                    })
                    .collect(),
            ),
            Action::Convert(conversion) => (Vec::new(), vec![conversion.source, conversion.tensor]),
            Action::Require(_) | Action::Limit(..) => continue,
        };
        for tensor in program.accesses(roots).into_iter().map(|read| read.1).chain(written) {
            spans
                .entry(first_versions.get(&tensor).copied().unwrap_or(tensor))
                .or_insert([at; 2])[1] = at;
        }
    }
    let mut busy_until: Vec<usize> = Vec::new();
    for (at, action) in actions.iter().enumerate() {
        let Action::Acquire(tensor, _) = action else { continue };
        let Home::Scratch(_) = homes[tensor] else { continue };
        let [first, last] = spans[tensor];
        let slot = busy_until.iter().position(|&until| until < at).unwrap_or(busy_until.len());
        busy_until.resize(busy_until.len().max(slot + 1), 0);
        busy_until[slot] = last;
        let axis = match &actions[first] {
            Action::Run(nests) if first == last && nests.len() > 1 => {
                nests.iter().find(|nest| nest.tensor == *tensor).and_then(|nest| {
                    nest.target
                        .iter()
                        .position(|&subscript| program.as_index(subscript) == nest.split)
                })
            }
            _ => None,
        };
        homes.insert(*tensor, axis.map_or(Home::Scratch(slot), |axis| Home::Tile { slot, axis }));
    }
}
