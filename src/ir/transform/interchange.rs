//! Moves the index of a loop's statements outside the loop, where each step would touch one column.
//! The loop then runs along memory, and the rows, which are independent, go through it together.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{
    Args, Base, Block, Expr, Loop, Op, Program, Range, Renamer, Requirement, Statement, Step,
    TensorId,
};
use crate::tensor::DType;
use crate::world::Prim;

pub(super) fn run(program: &mut Program, _: Freedom) -> Result<()> {
    if may_be_sparse(program) {
        return Ok(());
    }
    each_block(program, |program, block, _| {
        for step in std::mem::take(&mut block.steps) {
            match step {
                Step::Loop(each) if let Some(steps) = interchanged(program, &each) => {
                    block.steps.extend(steps)
                }
                step => block.steps.push(step),
            }
        }
        Ok(())
    })
}

/// The one range of all the statements of a loop, if they are updates that stride along it.
fn common_range(program: &Program, each: &Loop) -> Option<Range> {
    let mut ranges = Vec::new();
    for step in &each.body.steps {
        match step {
            Step::Require(_) => {}
            _ if let Some(scalar) = step.as_scalar() => (!program.graph[scalar.body].can_fail
                && !program.graph[scalar.body].reads
                && scalar.reducer.is_none())
            .then_some(())?,
            Step::Define(statement @ Statement { base: Base::Tensor(_), .. })
                if statement.fold().is_none()
                    && program.tensors[statement.tensor].tag.is_none() =>
            {
                let ([range], [.., last]) = (&statement.ranges[..], &statement.target[..]) else {
                    return None;
                };
                let strides = |(read, tensor): (Expr, TensorId)| {
                    let node = &program.graph[read];
                    node.indices.is_empty()
                        || node.args.len() == 1
                        || !program.is_contiguous(tensor, node.subscripts(), range.index)
                };
                (program.graph[*last].indices.is_empty()
                    && program.accesses([statement.body]).into_iter().all(strides))
                .then(|| ranges.push(*range))?;
            }
            _ => return None,
        }
    }
    let first = *ranges.first()?;
    let is_common = ranges.iter().all(|range| (range.start, range.end) == (first.start, first.end));
    (is_common && program.within_limit(first.start) && program.within_limit(first.end))
        .then_some(first)
}

fn interchanged(program: &mut Program, each: &Loop) -> Option<Vec<Step>> {
    let has_axes = |&carried: &TensorId| program.tensors[carried].ty.rank() > 0;
    (!each.is_conditional && each.carried.iter().all(has_axes)).then_some(())?;
    let range = common_range(program, each)?;
    let defined: FxHashSet<_> =
        each.body.steps.iter().flat_map(Step::defined).chain([each.counter]).collect();
    let is_steady = |program: &Program, roots: [Expr; 2]| {
        program.operands(roots).iter().all(|operand| {
            !defined.contains(&operand.tensor()) && !each.carried.contains(&operand.tensor())
        })
    };
    is_steady(program, [range.start, range.end]).then_some(())?;

    let (row, runs) = (
        program.scalar(program.indices[range.index].clone(), DType::I64),
        program.prim(Prim::Lt, &each.range),
    );
    let (at, mut inner, mut steps) = (program.value_of(row), each.clone(), Vec::new());
    let mut chains: FxHashMap<_, _> =
        each.carried.iter().map(|&carried| (carried, carried)).collect();
    let (mut writes, mut reads) = (Vec::new(), Vec::<(TensorId, Args)>::new());
    for step in &mut inner.body.steps {
        match step {
            // It must hold even if there is no row.
            Step::Require(requirement) => {
                let [a, b] =
                    Some(requirement.extents).filter(|&extents| is_steady(program, extents))?;
                let extents = [program.fold(Op::If, &[runs, a, b], &requirement.place), b];
                steps.push(Step::Require(Requirement { extents, ..requirement.clone() }));
            }
            Step::Define(statement @ Statement { base: Base::Tensor(_), .. })
                if !statement.ranges.is_empty() =>
            {
                let index = statement.ranges.remove(0).index;
                statement.roots_mut().for_each(|root| {
                    *root =
                        program.substitute(*root, |_, op| (op == Op::Index(index)).then_some(at))
                });
                let (nodes, chain) = (
                    program.post_order(statement.roots()),
                    *chains.get(&statement.base_tensors().next()?)?,
                );
                nodes.iter().all(|&expr| program.as_whole(expr).is_none()).then_some(())?;
                let accesses = program.accesses(statement.roots()).into_iter();
                reads.extend(accesses.filter_map(|(read, tensor)| {
                    Some((*chains.get(&tensor)?, program.graph[read].subscripts().into()))
                }));
                writes.push((chain, statement.target.clone()));
                // A read of an older version would copy the whole tensor, now for each element.
                chains.retain(|_, other| *other != chain);
                let is_stale = |&tensor: &TensorId| {
                    program.tensors[tensor].ty.rank() > 0
                        && (defined.contains(&tensor) || each.carried.contains(&tensor))
                };
                let stale = program
                    .tensors_in(statement.roots())
                    .into_iter()
                    .filter(is_stale)
                    .filter(|&tensor| statement.base != Base::Tensor(tensor));
                stale.into_iter().all(|tensor| chains.contains_key(&tensor)).then_some(())?;
                chains.insert(statement.tensor, chain);
            }
            _ => {}
        }
    }
    let continues = |(&next, carried): (&Expr, &TensorId)| {
        program.as_whole(next).and_then(|next| chains.get(&next)) == Some(carried)
    };
    (each.body.results.iter().zip(&each.carried).all(continues)
        && program.are_iterations_apart(row, &defined, &writes, &reads))
    .then_some(())?;

    let current = Vec::from_iter(each.carried.iter().map(|&carried| program.value_of(carried)));
    let mut body = Renamer::default()
        .block(program, &Block { steps: vec![Step::Loop(inner)], results: current.clone() });
    if let [Step::Loop(inner)] = &mut body.steps[..] {
        inner.initial = current;
    }
    steps.push(Step::Loop(Loop {
        counter: row,
        range: [range.start, range.end],
        body,
        ..each.clone()
    }));
    let last = program.prim(Prim::Max, &each.range);
    steps.push(Step::Define(Statement {
        tensor: each.counter,
        ..program.define("last".into(), &[], Vec::new(), None, last)
    }));
    Some(steps)
}
