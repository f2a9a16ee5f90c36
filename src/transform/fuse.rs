//! Substitutes a map into the statements that read it, where that repeats little or no work.
//!
//! Only maps move, so no consumer can run ahead of a reduction or a scatter. Statements that
//! stay apart here may still share a loop over tiles, which lowering decides.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Freedom;
use crate::error::Result;
use crate::ir::{Base, Expr, Extents, IndexSet, Op, Program, Statement, Step, TensorId};
use crate::limits::MAX_NESTING;

/// A larger body stays where it is. This keeps a long chain of statements linear to compile.
const MAX_COST: u32 = 400;
/// A body this cheap may be computed a few times over.
const CHEAP: u32 = 6;
const MAX_REPEATS: usize = 3;

/// How a tensor is read.
#[derive(Clone, Copy, Default)]
struct Readers {
    count: usize,
    /// Some read is evaluated many times for each element.
    broadcast: bool,
    /// Some use needs the tensor in memory, or needs its bounds checked.
    pinned: bool,
}

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    if program.statements().nth(1).is_none() {
        return Ok(());
    }
    let readers = readers(program);
    let mut fused: FxHashMap<TensorId, (IndexSet, Expr)> = FxHashMap::default();
    let mut extents = Extents::default();
    for at in 0..program.steps.len() {
        let mut statement = match &program.steps[at] {
            Step::Require(requirement) => {
                extents.learn(requirement);
                continue;
            }
            Step::Convert(_) => continue,
            Step::Define(statement) => statement.clone(),
        };
        for root in statement.target.iter_mut().chain([&mut statement.body]) {
            *root = program.rewrite(*root, |program, expr, subscripts| {
                let Op::Read(tensor) = program.graph[expr].op else { return None };
                let (axes, body) = fused.get(&tensor)?;
                Some(program.substitute(*body, |_, op| match op {
                    Op::Index(index) => {
                        axes.iter().position(|&axis| axis == index).map(|axis| subscripts[axis])
                    }
                    _ => None,
                }))
            });
        }
        program.check_size(statement.body)?;
        if let Some(axes) = program.plain_target(&statement, &extents)
            && pays(
                program,
                &statement,
                readers.get(&statement.tensor).copied().unwrap_or_default(),
            )
        {
            fused.insert(statement.tensor, (axes, statement.body));
        }
        program.steps[at] = Step::Define(statement);
    }
    Ok(())
}

fn pays(program: &Program, statement: &Statement, readers: Readers) -> bool {
    let body = &program.graph[statement.body];
    if statement.reducer.is_some()
        || statement.ranges.len() != statement.target.len()
        || readers.pinned
    {
        return false;
    }
    let cost = program.cost(statement.body);
    // A scalar is held in a register, so only a constant gains from moving.
    if statement.target.is_empty() || body.branching as usize > MAX_NESTING / 8 {
        return cost == 0;
    }
    cost <= 1
        || !readers.broadcast
            && (readers.count == 1 && cost <= MAX_COST
                || readers.count <= MAX_REPEATS && cost <= CHEAP)
}

fn readers(program: &Program) -> FxHashMap<TensorId, Readers> {
    let mut all: FxHashMap<TensorId, Readers> = FxHashMap::default();
    let mut pinned: FxHashSet<_> = program.outputs.iter().copied().collect();
    let mut extents = Extents::default();
    for step in &program.steps {
        let statement = match step {
            Step::Require(requirement) => {
                extents.learn(requirement);
                continue;
            }
            Step::Convert(_) => continue,
            Step::Define(statement) => statement,
        };
        if let Base::Tensor(base) = statement.base {
            pinned.insert(base);
        }
        for (access, tensor) in program.accesses(statement.roots()) {
            let node = &program.graph[access];
            let in_range = |axis| extents.is_proven(program, statement, access, axis);
            let readers = all.entry(tensor).or_default();
            readers.count += 1;
            readers.broadcast |= node.indices.len() < statement.ranges.len();
            readers.pinned |= node.op != Op::Read(tensor) || !(0..node.args.len()).all(in_range);
        }
    }
    for tensor in pinned {
        all.entry(tensor).or_default().pinned = true;
    }
    all
}
