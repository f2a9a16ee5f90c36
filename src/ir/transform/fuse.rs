//! Substitutes a map into the statements that read it, where that repeats little or no work.
//!
//! Only maps move, so no consumer can run ahead of a reduction or a scatter. Statements that
//! stay apart here may still share a loop over tiles, which lowering decides.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Freedom;
use crate::error::{Result, error};
use crate::ir::{
    Block, Callee, Expr, Extents, IndexSet, Op, Program, Statement, Stay, Step, TensorId,
};
use crate::limits::MAX_NESTING;
use crate::target::tuning::{MAX_FUSED_COST, MAX_REPEATS, REPEATABLE_COST, UNCOPIED_COST};
use crate::tensor::Tag;

/// How a tensor is read.
#[derive(Clone, Copy, Default)]
struct Readers {
    count: usize,
    /// Some read is evaluated many times for each element.
    broadcast: bool,
    /// Some use needs the tensor in memory, or needs its bounds checked.
    pinned: bool,
    /// The last step that reads it.
    last: usize,
    /// The last step that may update it in place. A read that moved past that would force a copy.
    updated: Option<usize>,
}

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    let is_sparse = super::may_be_sparse(program);
    super::each_block(program, |program, block, extents| {
        if block.steps.len() < 2 {
            Ok(())
        } else {
            fuse(program, block, extents.clone(), is_sparse)
        }
    })
}

fn fuse(
    program: &mut Program,
    block: &mut Block,
    mut extents: Extents,
    is_sparse: bool,
) -> Result<()> {
    let readers = readers(program, block, extents.clone());
    let has_updates = readers.values().any(|reading| reading.updated.is_some());
    let readers = |tensor| readers.get(&tensor).copied().unwrap_or_default();
    let mut fused: FxHashMap<TensorId, (IndexSet, Expr)> = FxHashMap::default();
    for (at, step) in block.steps.iter_mut().enumerate() {
        if let Step::Require(requirement) = step {
            extents.learn(requirement);
        }
        let Step::Define(statement) = step else {
            step.defined().into_iter().try_for_each(|tensor| check_untagged(program, tensor))?;
            continue;
        };
        adopt_indices(program, statement, &fused);
        for root in statement.roots_mut() {
            *root = program.rewrite(*root, |program, expr, subscripts| {
                let Op::Read(tensor) = program.graph[expr].op else { return None };
                let (axes, body) = fused.get(&tensor)?;
                if subscripts
                    .iter()
                    .map(|&at| program.as_index(at))
                    .eq(axes.iter().copied().map(Some))
                {
                    return Some(*body);
                }
                Some(program.substitute(*body, |_, op| match op {
                    Op::Index(index) => {
                        axes.iter().position(|&axis| axis == index).map(|axis| subscripts[axis])
                    }
                    _ => None,
                }))
            });
        }
        statement.bodies().try_for_each(|body| program.check_size(body))?;
        for other in statement.tensors().skip(1) {
            let data = &mut program.tensors[other];
            data.stays = Some(Stay::Reduction);
            if data.tag == Some(Tag::Inlined) {
                return Err(not_inlined(&data.name, Stay::Reduction).at(&statement.place));
            }
        }
        let reading = readers(statement.tensor);
        let is_updated = |source| {
            readers(source).updated.is_some_and(|update| at < update && update <= reading.last)
        };
        let axes = program.plain_target(statement, &extents);
        let stays = match &axes {
            _ if statement.reducer.is_some() => Some(Stay::Reduction),
            None => Some(Stay::Partial),
            _ if is_sparse && reading.broadcast && hides_gaps(program, statement, &extents) => {
                Some(Stay::Gathered)
            }
            _ => reason_to_stay(program, statement, reading).or_else(|| {
                let is_updated =
                    has_updates && program.tensors_in([statement.body]).into_iter().any(is_updated);
                is_updated.then_some(Stay::Updated)
            }),
        };
        let data = &mut program.tensors[statement.tensor];
        data.stays = stays;
        if let Some(reason) = stays.filter(|_| data.tag == Some(Tag::Inlined)) {
            return Err(not_inlined(&data.name, reason).at(&statement.place));
        }
        fused.extend(
            axes.filter(|_| stays.is_none()).map(|axes| (statement.tensor, (axes, statement.body))),
        );
    }
    Ok(())
}

/// Whether a vector is read from places that need checks. As a divisor in a sparse statement, that would keep it from skipping.
fn hides_gaps(program: &Program, map: &Statement, extents: &Extents) -> bool {
    let is_checked = |(access, _)| !extents.is_inside(program, map, access);
    map.target.len() == 1
        && program.tensors[map.tensor].tag.is_none()
        && program.accesses([map.body]).into_iter().any(is_checked)
}

fn not_inlined(name: &str, reason: Stay) -> crate::error::Error {
    error!(Unsupported, "`{name}` cannot be inlined, because {reason}")
}

/// What a loop, a branch or a call gives is always stored, and has no loops of its own to share out.
fn check_untagged(program: &Program, tensor: TensorId) -> Result<()> {
    let data = &program.tensors[tensor];
    match data.tag {
        None | Some(Tag::Stored) => Ok(()),
        Some(tag) => Err(error!(
            Unsupported,
            "`{}` cannot be tagged `{tag}`, because a loop, a branch or a call gives it", data.name
        )),
    }
}

/// Renames a statement's indices to those of a long body that is about to move into it. That body
/// then stays the same nodes, where a chain of statements would copy it at each link.
fn adopt_indices(
    program: &mut Program,
    statement: &mut Statement,
    fused: &FxHashMap<TensorId, (IndexSet, Expr)>,
) {
    let renaming = |(access, tensor): (Expr, TensorId)| {
        let (axes, body) = fused.get(&tensor)?;
        let used: IndexSet = program.graph[access]
            .args
            .iter()
            .map(|&at| program.as_index(at))
            .collect::<Option<_>>()?;
        let is_distinct = (0..used.len()).all(|at| !used[..at].contains(&used[at]));
        let is_free = statement.ranges.iter().all(|range| !axes.contains(&range.index));
        (is_distinct && is_free && program.cost(*body) > UNCOPIED_COST)
            .then(|| (used, axes.clone()))
    };
    let Some((old, new)) = program.accesses([statement.body]).into_iter().find_map(renaming) else {
        return;
    };
    let renamed = |index| old.iter().position(|&candidate| candidate == index).map(|at| new[at]);
    statement
        .ranges
        .iter_mut()
        .for_each(|range| range.index = renamed(range.index).unwrap_or(range.index));
    for root in statement.expressions_mut() {
        *root = program.rewrite(*root, |program, expr, _| {
            Some(program.index(renamed(program.as_index(expr)?)?))
        });
    }
}

/// Why a statement that writes each element at its own coordinates should not move into its readers.
fn reason_to_stay(program: &Program, statement: &Statement, readers: Readers) -> Option<Stay> {
    let tag = program.tensors[statement.tensor].tag;
    if statement.ranges.len() != statement.target.len() {
        return Some(Stay::Partial);
    }
    match tag {
        Some(Tag::Stored | Tag::Parallel(_)) => return Some(Stay::Tagged),
        _ if readers.pinned || program.graph.is_passed(statement.tensor) => {
            return Some(Stay::Needed);
        }
        Some(Tag::Inlined) => return None,
        None => {}
    }
    let cost = program.cost(statement.body);
    match (cost, readers.count) {
        (0, _) => None,
        _ if program.graph[statement.body].branching as usize > MAX_NESTING / 8 => {
            Some(Stay::Branching)
        }
        // A scalar is held in a register, so only a constant gains from moving.
        _ if statement.target.is_empty() => Some(Stay::Repeated),
        (1, _) => None,
        _ if readers.broadcast => Some(Stay::Repeated),
        (..=MAX_FUSED_COST, 1) | (..=REPEATABLE_COST, ..=MAX_REPEATS) => None,
        (_, 1) => Some(Stay::Long),
        _ => Some(Stay::Repeated),
    }
}

fn readers(program: &Program, block: &Block, mut extents: Extents) -> FxHashMap<TensorId, Readers> {
    let mut all: FxHashMap<TensorId, Readers> = FxHashMap::default();
    let mut pinned: FxHashSet<_> = program
        .outputs
        .iter()
        .copied()
        .chain(program.tensors_in(block.results.iter().copied()))
        .collect();
    // What moved past a yield would keep its operands in the task's frame.
    let (mut yielded, mut defined) = (0, FxHashMap::default());
    for (at, step) in block.steps.iter().enumerate() {
        let statement = match step {
            Step::Define(statement) => statement,
            Step::Require(requirement) => {
                extents.learn(requirement);
                continue;
            }
            _ => {
                if program
                    .meeting(std::slice::from_ref(step), |callee| callee == Callee::Yield)
                    .is_some()
                {
                    yielded = at;
                }
                for tensor in program.step_operands(step) {
                    pinned.insert(tensor);
                    all.entry(tensor).or_default().updated =
                        program.graph.is_passed(tensor).then_some(at);
                }
                continue;
            }
        };
        defined
            .extend(program.as_const(statement.body).is_none().then_some((statement.tensor, at)));
        // A bound is evaluated apart from the body.
        pinned.extend(
            program.tensors_in(statement.bounds().filter(|&bound| program.graph[bound].reads)),
        );
        for base in statement.base_tensors() {
            pinned.insert(base);
            all.entry(base).or_default().updated = (!statement.target.is_empty()).then_some(at);
        }
        for (access, tensor) in program.accesses(statement.roots()) {
            let node = &program.graph[access];
            let in_range = |axis| extents.is_proven(program, statement, access, axis);
            let readers = all.entry(tensor).or_default();
            (readers.count, readers.last) = (readers.count + 1, at);
            readers.broadcast |= node.indices.len() < statement.ranges.len();
            readers.pinned |= defined.get(&tensor).is_some_and(|&defined_at| defined_at < yielded);
            readers.pinned |= node.op != Op::Read(tensor) || !(0..node.args.len()).all(in_range);
        }
    }
    for tensor in pinned {
        all.entry(tensor).or_default().pinned = true;
    }
    all
}
