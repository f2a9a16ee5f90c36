//! Computes a map again in each of its readers, where that costs less than the way through memory.
//!
//! That is so for the cheap stages of a stencil, and for a tensor of pairs, which is far larger than its operands.
//! What the copies have in common counts once, so the choice is made by trying, from the last reader backwards.

use rustc_hash::FxHashSet;

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::fault::Fault;
use crate::ir::{
    Args, Block, Expr, Extents, IndexId, IndexSet, Linear, Op, Program, Requirement, Statement,
    Step, TensorId,
};
use crate::target::tuning::{MAX_FUSED_COST, MAX_GROUP, MAX_REPEATS, STORED_COST, UNROLLED_TERMS};
use crate::tensor::Format;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    if may_be_sparse(program) {
        return Ok(());
    }
    each_block(program, |program, block, extents| {
        let is_map = |step: &Step| matches!(step, Step::Define(statement) if statement.reducer.is_none() && !statement.ranges.is_empty());
        if block.steps.iter().rev().skip(1).any(is_map)
            && block.steps.iter().any(|step| may_gain(program, step))
        {
            recompute(program, block, &extents.assuming(&block.steps));
        }
        Ok(())
    })
}

/// Whether a statement is over pairs, or reads at a shift.
fn may_gain(program: &Program, step: &Step) -> bool {
    let Step::Define(statement) = step else { return false };
    statement.ranges.len() > 1
        || !statement.ranges.is_empty()
            && program.accesses(statement.bodies()).iter().any(|read| is_shifted(program, read.0))
}

fn is_shifted(program: &Program, read: Expr) -> bool {
    program.graph[read]
        .args
        .iter()
        .any(|&at| program.as_index(at).is_none() && !program.graph[at].indices.is_empty())
}

/// A step that comes after the map in hand.
struct Later {
    /// They go before it, and stand for the bounds of the tensors that have moved into it.
    checks: Vec<Requirement>,
    step: Step,
    operands: Vec<TensorId>,
}

fn recompute(program: &mut Program, block: &mut Block, extents: &Extents) {
    let pairs = tensors_of_pairs(program, &block.steps);
    // What is used beyond the window of steps that a map may move into.
    let mut needed: FxHashSet<_> = program
        .tensors_in(block.results.iter().copied())
        .into_iter()
        .chain(program.outputs.iter().copied())
        .collect();
    // The later steps, last first. Those from `window` on are statements and requirements.
    let (mut later, mut window) = (Vec::<Later>::new(), 0);
    for step in std::mem::take(&mut block.steps).into_iter().rev() {
        if let Step::Define(map) = &step
            && !needed.contains(&map.tensor)
            && substitute(program, map, pairs.contains(&map.tensor), &mut later[window..], extents)
                .is_some()
        {
            continue;
        }
        let closes = !matches!(step, Step::Define(_) | Step::Require(_));
        later.push(Later { checks: Vec::new(), operands: program.step_operands(&step), step });
        while later.len() - window > if closes { 0 } else { MAX_GROUP } {
            needed.extend(&later[window].operands);
            window += 1;
        }
    }
    block.steps = later
        .into_iter()
        .rev()
        .flat_map(|Later { checks, step, .. }| checks.into_iter().map(Step::Require).chain([step]))
        .collect();
}

/// The indices of a statement that go through its body together, with their lengths, and the others.
struct Indices {
    short: Vec<(IndexId, u32)>,
    long: IndexSet,
}

impl Indices {
    fn of(program: &Program, statement: &Statement) -> Indices {
        let (mut short, mut long) = (Vec::new(), IndexSet::new());
        for &range in &statement.ranges {
            match program
                .known_length(range)
                .filter(|&length| length < UNROLLED_TERMS && short.len() < 2)
            {
                Some(length) => short.push((range.index, length as u32)),
                None => long.push(range.index),
            }
        }
        Indices { short, long }
    }

    /// How often something with these indices is computed at each point of the long ones. What lacks one counts as hoisted.
    fn repeats(&self, indices: &[IndexId]) -> u32 {
        let short =
            self.short.iter().filter(|short| indices.contains(&short.0)).map(|short| short.1);
        short.product::<u32>() * u32::from(self.long.iter().all(|index| indices.contains(index)))
    }

    fn work(&self, program: &Program, statement: &Statement) -> u32 {
        program.weighted_cost(&Vec::from_iter(statement.roots()), |indices| self.repeats(indices))
    }
}

/// The maps that have more long axes than anything else that they are made from.
fn tensors_of_pairs(program: &Program, steps: &[Step]) -> FxHashSet<TensorId> {
    let mut pairs = FxHashSet::default();
    for step in steps {
        if let Step::Define(map @ Statement { reducer: None, .. }) = step
            && let indices = Indices::of(program, map)
            && indices.long.len() > 1
            && program.accesses([map.body]).iter().all(|&(read, tensor)| {
                pairs.contains(&tensor) || indices.repeats(&program.graph[read].indices) == 0
            })
        {
            pairs.insert(map.tensor);
        }
    }
    pairs
}

/// Moves a map into the steps that read it, if it can and that pays. It must be large, or be read as a stencil does.
fn substitute(
    program: &mut Program,
    map: &Statement,
    mut is_large: bool,
    later: &mut [Later],
    extents: &Extents,
) -> Option<()> {
    let data = &program.tensors[map.tensor];
    let is_free = map.reducer.is_none()
        && data.tag.is_none()
        && data.format == Format::default()
        && !program.graph.is_passed(map.tensor);
    let axes = is_free
        .then(|| program.plain_target(map, extents))?
        .filter(|axes| !axes.is_empty() && axes.len() == map.ranges.len())?;
    let (indices, sources) = (Indices::of(program, map), program.accesses([map.body]));
    let (work, stored) = (indices.work(program, map), indices.repeats(&axes) * STORED_COST);
    ((is_large || work <= 2 * stored) && !indices.long.is_empty()).then_some(())?;

    let (mut readers, mut is_disturbed) = (Vec::new(), false);
    for (at, Later { step, operands, .. }) in later.iter().enumerate().rev() {
        let Step::Define(reader) = step else { continue };
        // A read that moved past an update of its tensor would force a copy.
        is_disturbed |=
            reader.base_tensors().any(|base| sources.iter().any(|source| source.1 == base));
        if operands.contains(&map.tensor) {
            let is_whole = reader
                .base_tensors()
                .chain(program.tensors_in(reader.bounds()))
                .any(|tensor| tensor == map.tensor);
            let reads = Vec::from_iter(
                program
                    .accesses(reader.roots())
                    .into_iter()
                    .filter(|read| read.1 == map.tensor)
                    .map(|read| read.0),
            );
            let own = Indices::of(program, reader);
            let is_once = |&read: &Expr| {
                program.graph[read].op == Op::Read(map.tensor)
                    && own.repeats(&program.graph[read].indices) > 0
            };
            (!is_disturbed
                && !is_whole
                && readers.len() < MAX_REPEATS
                && own.long.len() == indices.long.len()
                && reads.iter().all(is_once))
            .then_some(())?;
            is_large |= reads.iter().any(|&read| is_shifted(program, read));
            readers.push((at, reader, reads, own));
        }
    }
    is_large.then_some(())?;
    let (mut room, mut replacements) = (work + stored, Vec::new());
    for (at, reader, reads, own) in readers {
        let checks: Vec<_> = reads
            .iter()
            .map(|&read| checks(program, reader, read, extents))
            .collect::<Option<_>>()?;
        let mut new = reader.clone();
        new.roots_mut()
            .for_each(|root| *root = inlined(program, *root, map.tensor, &axes, map.body));
        let after = Some(own.work(program, &new)).filter(|&after| after <= MAX_FUSED_COST)?;
        room = room.checked_sub(after.saturating_sub(own.work(program, reader)))?;
        new.bodies().all(|body| program.check_size(body).is_ok()).then_some(())?;
        replacements.push((at, checks.concat(), new));
    }
    for (at, checks, new) in replacements {
        later[at].checks.extend(checks);
        later[at].step = Step::Define(new);
        later[at].operands = program.step_operands(&later[at].step);
    }
    Some(())
}

/// Equal subscripts become one node, so that the copies share their reads.
fn inlined(
    program: &mut Program,
    root: Expr,
    tensor: TensorId,
    axes: &[IndexId],
    body: Expr,
) -> Expr {
    program.rewrite(root, |program, expr, subscripts| {
        (program.graph[expr].op == Op::Read(tensor)).then_some(())?;
        Some(program.rewrite(body, |program, expr, args| match program.graph[expr].op {
            Op::Index(index) => {
                axes.iter().position(|&axis| axis == index).map(|axis| subscripts[axis])
            }
            Op::Read(_) => {
                let plain = |&at: &Expr| {
                    if program.affine(at).is_some() { program.sum(&program.linear(at)) } else { at }
                };
                let args: Args = args.iter().map(plain).collect();
                Some(program.with_args(expr, &args))
            }
            _ => None,
        }))
    })
}

/// The requirements that fail exactly if a read is out of range.
fn checks(
    program: &mut Program,
    reader: &Statement,
    read: Expr,
    extents: &Extents,
) -> Option<Vec<Requirement>> {
    let (node, place, mut all) =
        (program.graph[read].clone(), program.graph.place(read).clone(), Vec::new());
    let data = program.tensors[node.op.accessed()?].clone();
    for (axis, (&subscript, &extent)) in node.args.iter().zip(&data.shape).enumerate() {
        if extents.is_proven(program, reader, read, axis) {
            continue;
        }
        let affine = program.affine(subscript).filter(|_| {
            program.is_box(reader) && program.unconditional(reader.roots()).contains(&read)
        })?;
        let (&[(index, 1)], shift) = (&affine.terms[..], affine.offset.as_constant()?) else {
            return None;
        };
        let range = reader.range(index);
        (program.as_int(range.start)?.checked_add(shift)? >= 0).then_some(())?;
        let (mut reach, mut has_points) = (
            program.sum(&Linear::constant(shift).plus(1, &program.linear(range.end))),
            program.truth(true),
        );
        for range in &reader.ranges {
            let is_filled = program.prim(Prim::Lt, &[range.start, range.end]);
            has_points = program.both(has_points, is_filled);
        }
        reach = program.prim(Prim::Max, &[reach, extent]);
        reach = program.fold(Op::If, &[has_points, reach, extent], &place);
        all.push(Requirement {
            extents: [reach, extent],
            fault: Fault::Reach { tensor: data.name.clone(), axis },
            place: place.clone(),
        });
    }
    Some(all)
}
