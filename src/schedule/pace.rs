//! Decides whether the iterations of a user's loop may run together, in vector lanes or interleaved.

use rustc_hash::FxHashSet;

use super::buffers::Buffers;
use super::{Action, Body, Buffer, Pace};
use crate::ir::transform::Freedom;
use crate::ir::{Args, Expr, Loop, Op, Program, TensorId};
use crate::target::tuning::{
    HEAVY_COST, INLINE_BODY_COST, INTERLEAVED_ITERATIONS, VECTORISED_LOOP_COST,
};

/// What a body does, if it needs nothing of the host.
#[derive(Default)]
struct Contents {
    roots: Vec<Expr>,
    writes: Vec<(TensorId, Args)>,
    defined: FxHashSet<TensorId>,
    has_loops: bool,
}

impl Contents {
    fn add(&mut self, program: &Program, buffers: &Buffers, body: &Body) -> Option<()> {
        let is_held = |&tensor: &TensorId| {
            program.tensors[tensor].ty.rank() == 0
                || matches!(buffers.get(tensor), Some(Buffer::InPlace(_)))
        };
        let scalars = |values: &[Expr]| {
            Vec::from_iter(
                values.iter().copied().filter(|&value| program.as_whole(value).is_none()),
            )
        };
        for action in &body.actions {
            let (defined, roots) = match action {
                Action::Require(requirement) => (Vec::new(), requirement.extents.into()),
                Action::Acquire(tensor, _) => (vec![*tensor], Vec::new()),
                Action::Scalar(tensor, value) => (vec![*tensor], vec![*value]),
                Action::Store { write, value, .. } => {
                    self.writes.push((write.tensor, write.target.clone()));
                    (Vec::new(), [&write.target[..], &[*value]].concat())
                }
                Action::Branch { test, results, .. } => (results.clone(), vec![*test]),
                Action::Repeat(header, ..) => {
                    self.has_loops = true;
                    (
                        [&header.carried[..], &[header.counter]].concat(),
                        [&header.range, &scalars(&header.initial)[..]].concat(),
                    )
                }
                _ => return None,
            };
            defined.iter().all(is_held).then_some(())?;
            self.defined.extend(defined);
            self.roots.extend(roots);
            action.bodies().iter().try_for_each(|inner| self.add(program, buffers, inner))?;
        }
        self.roots.extend(scalars(&body.results));
        Some(())
    }
}

pub(super) fn of(
    program: &mut Program,
    buffers: &Buffers,
    header: &Loop,
    body: &Body,
    freedom: Freedom,
) -> Pace {
    let mut contents = Contents::default();
    if !freedom.optimize || header.is_conditional || contents.add(program, buffers, body).is_none()
    {
        return Pace {
            cost: INLINE_BODY_COST,
            is_plain: false,
            is_one_fibre: false,
            together: None,
        };
    }
    let cost = program.cost_of_all(&contents.roots) + contents.writes.len() as u32 + 1;
    // What is written in Rust, and a routine, may do anything.
    let is_simple = program.post_order(contents.roots.iter().copied()).into_iter().all(|expr| {
        match program.graph[expr].op {
            Op::Invoke(..) | Op::Repeat(_) | Op::List(..) | Op::Fail(..) => false,
            Op::Native(native) => program.natives[native].total,
            op => op.accessed().is_none_or(|tensor| !program.tensors[tensor].ty.is_sparse()),
        }
    });
    let stays = |&tensor: &TensorId| matches!(buffers.get(tensor), Some(Buffer::InPlace(_)));
    let may_be_independent = is_simple
        && cost <= VECTORISED_LOOP_COST
        && !contents.writes.is_empty()
        && header.carried.iter().all(stays);
    let is_independent = may_be_independent && {
        let reads = program.accesses(contents.roots.iter().copied()).into_iter();
        let mut reads: Vec<_> =
            reads.map(|(read, tensor)| (tensor, program.graph[read].subscripts().into())).collect();
        reads
            .iter_mut()
            .chain(&mut contents.writes)
            .for_each(|access| access.0 = buffers.root(access.0));
        program.are_iterations_apart(header.counter, &contents.defined, &contents.writes, &reads)
    };
    let calls = |expr: &Expr| matches!(program.graph[*expr].op, Op::Invoke(..) | Op::Native(_));
    let is_one_fibre = program.tensors[header.counter].counts_entries
        && !contents.has_loops
        && !program.post_order(contents.roots.iter().copied()).iter().any(calls);
    // A short inner loop waits for its own results.
    let copies =
        if contents.has_loops && cost <= 2 * HEAVY_COST { INTERLEAVED_ITERATIONS } else { 1 };
    Pace {
        is_one_fibre,
        cost,
        is_plain: is_simple && !contents.has_loops,
        together: is_independent.then_some(copies),
    }
}
