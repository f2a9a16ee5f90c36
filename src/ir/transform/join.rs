//! Makes one pass of sibling reductions that go through the same operands in the same order.

use rustc_hash::FxHashSet;

use super::{Freedom, each_block, may_be_sparse};
use crate::error::Result;
use crate::ir::{
    Args, Expr, Extents, Fold, FoldLaws, Op, Program, Reducer, Statement, Step, TensorId,
};
use crate::target::tuning::{MAX_GROUP, MAX_JOINED, SHARED_COST};

/// Reductions with the ranges and indices of the last.
struct Siblings {
    members: Vec<Statement>,
    /// Where they stand among the steps.
    position: usize,
    results: FxHashSet<TensorId>,
    operands: FxHashSet<TensorId>,
}

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    if may_be_sparse(program) {
        return Ok(());
    }
    each_block(program, |program, block, extents| {
        let is_reduction = |step: &&Step| matches!(step, Step::Define(statement) if statement.reducer.is_some() && !statement.ranges.is_empty());
        if block.steps.iter().filter(is_reduction).count() > 1 {
            block.steps = join(program, std::mem::take(&mut block.steps), extents.clone(), freedom);
        }
        Ok(())
    })
}

/// Earlier siblings move down to the last, past the steps that neither need their results nor update their operands.
fn join(
    program: &mut Program,
    steps: Vec<Step>,
    mut extents: Extents,
    freedom: Freedom,
) -> Vec<Step> {
    let (mut placed, mut open) = (Vec::<Option<Step>>::new(), Vec::<Siblings>::new());

    for step in steps {
        let needs = Vec::from_iter(
            program
                .free(std::slice::from_ref(&step), &[])
                .into_iter()
                .map(|operand| operand.tensor()),
        );
        open.retain(|siblings| {
            let passes = match &step {
                Step::Define(statement) => {
                    statement.base_tensors().all(|base| !siblings.operands.contains(&base))
                }
                step => matches!(step, Step::Require(_)),
            };
            passes
                && placed.len() - siblings.position <= MAX_GROUP
                && needs.iter().all(|tensor| !siblings.results.contains(tensor))
        });
        let statement = match step {
            Step::Define(statement) if can_join(program, &statement, freedom) => statement,
            step => {
                if let Step::Require(requirement) = &step {
                    extents.learn(requirement);
                }
                placed.push(Some(step));
                continue;
            }
        };
        let found = open.iter().enumerate().find_map(|(at, siblings)| {
            Some((at, aligned(program, &siblings.members, &statement, &extents)?))
        });
        let mut siblings = Siblings {
            members: Vec::new(),
            position: 0,
            results: FxHashSet::default(),
            operands: FxHashSet::default(),
        };
        if let Some((at, members)) = found {
            siblings = Siblings { members, ..open.remove(at) };
            placed[siblings.position] = None;
        }
        siblings.position = placed.len();
        siblings.results.insert(statement.tensor);
        siblings.operands.extend(needs);
        siblings.members.push(statement);
        placed.push(Some(Step::Define(fold(program, &siblings.members))));
        open.extend((siblings.members.len() < MAX_JOINED).then_some(siblings));
    }
    placed.into_iter().flatten().collect()
}

/// Some reductions have ways of their own: blocks for a sum of `f32`, an early end, skipping by the indices, the library.
fn can_join(program: &Program, statement: &Statement, freedom: Freedom) -> bool {
    let Some(reducer) = statement
        .operator()
        .filter(|_| !statement.ranges.is_empty() && freedom.reorders(program, statement))
    else {
        return false;
    };
    let (laws, dtype) = (&program.functions[reducer].laws, program.dtype(statement.body));
    let tests_indices = |expr: Expr| {
        let node = &program.graph[expr];
        program.as_prim(expr).is_some_and(|prim| prim.is_comparison())
            && !node.reads
            && !node.indices.is_empty()
    };
    (dtype.undrifting().is_none() || laws.idempotent)
        && (dtype.is_inexact() || laws.annihilators.is_empty())
        && program.is_box(statement)
        && program.tensors[statement.tensor].tag.is_none()
        && program.matrix_product(statement).is_none()
        && !program.post_order([statement.body]).into_iter().any(tests_indices)
}

/// The members with the indices of `last`, if they have its ranges and target, and gain from its company.
fn aligned(
    program: &mut Program,
    members: &[Statement],
    last: &Statement,
    extents: &Extents,
) -> Option<Vec<Statement>> {
    let first = &members[0];
    let bounds = first.bounds().zip(last.bounds());
    let shapes = program.tensors[first.tensor]
        .shape
        .iter()
        .copied()
        .zip(program.tensors[last.tensor].shape.iter().copied());
    let is_alike = (first.ranges.len(), first.target.len())
        == (last.ranges.len(), last.target.len())
        && bounds.chain(shapes).all(|(a, b)| extents.equal(program, a, b));
    is_alike.then_some(())?;
    let mut members = members.to_vec();
    for member in &mut members {
        for root in member.roots_mut() {
            *root = program.rewrite(*root, |program, expr, _| {
                let at = first
                    .ranges
                    .iter()
                    .position(|range| program.graph[expr].op == Op::Index(range.index))?;
                Some(program.index(last.ranges[at].index))
            });
        }
        member.ranges.clone_from(&last.ranges);
    }
    let (theirs, ours) =
        (Vec::from_iter(members.iter().flat_map(Statement::roots)), Vec::from_iter(last.roots()));
    let cost = |roots: &[Expr]| {
        program.weighted_cost(roots, |indices| u32::from(indices.len() == last.ranges.len()))
    };
    let shared = cost(&theirs) + cost(&ours) - cost(&[theirs, ours].concat());
    // Reductions along an axis already share their operands, tile by tile.
    let is_tiled = !last.target.is_empty() && program.output_indices(last).is_some();
    (members[0].target == last.target && shared >= if is_tiled { SHARED_COST } else { 1 })
        .then_some(members)
}

fn fold(program: &mut Program, members: &[Statement]) -> Statement {
    let [first, others @ ..] = members else { unreachable!("siblings have a member") };
    if others.is_empty() {
        return first.clone();
    }
    let reducers = Vec::from_iter(members.iter().filter_map(Statement::operator));
    let next = |(at, &reducer): (usize, &crate::ir::FunctionId)| {
        let params = [at, members.len() + at]
            .map(|position| program.param(position, program.dtype(members[at].body)));
        program.bind(program.functions[reducer].body, &params)
    };
    let combine: Args = reducers.iter().enumerate().map(next).collect();
    let identity =
        reducers.iter().map(|&reducer| program.functions[reducer].laws.identity).collect();
    let laws = FoldLaws {
        identity,
        associative: true,
        commutative: true,
        picks_position: false,
        is_joined: true,
    };
    let fold = Fold {
        name: "siblings".into(),
        others: others.iter().flat_map(Statement::outputs).collect(),
        combine,
        laws,
        is_scan: false,
    };
    Statement { reducer: Some(Reducer::Fold(Box::new(fold))), ..first.clone() }
}
