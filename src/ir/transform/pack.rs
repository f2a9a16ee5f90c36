//! Transposes an operand that a reduction reads many times against its storage order, so that
//! the reduction can be vectorised along an index of its result.

use super::Freedom;
use crate::error::Result;
use crate::ir::{Block, Expr, Extents, IndexSet, Op, Program, Statement, Step};

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    super::each_block(program, |program, block, extents| {
        pack(program, block, extents.clone(), freedom);
        Ok(())
    })
}

fn pack(program: &mut Program, block: &mut Block, mut extents: Extents, freedom: Freedom) {
    for mut step in std::mem::take(&mut block.steps) {
        if let Step::Require(requirement) = &step {
            extents.learn(requirement);
        }
        if let Step::Define(statement) = &mut step && statement.sparsity.is_none() && statement.fold().is_none()

            // The matrix product library packs its operands itself.
            && !(freedom.regroups(program.dtype(statement.body)) && program.matrix_product(statement).is_some() && !program.is_known_thin(statement))
        {
            for read in strided_reads(program, statement, &extents).unwrap_or_default() {
                let copy = transpose(program, statement, read);
                block.steps.push(Step::Define(copy));
            }
        }
        block.steps.push(step);
    }
}

/// The reads that stride along the result's last index, if every one of them is reused.
fn strided_reads(program: &Program, statement: &Statement, extents: &Extents) -> Option<Vec<Expr>> {
    let targets: IndexSet = statement
        .target
        .iter()
        .map(|&subscript| program.as_index(subscript))
        .collect::<Option<_>>()?;
    let &last = targets.last().filter(|_| statement.ranges.len() > targets.len())?;
    let unconditional = program.unconditional([statement.body]);
    let mut strided = Vec::new();
    for (access, tensor) in program.accesses([statement.body]) {
        let (node, ty) = (&program.graph[access], &program.tensors[tensor].ty);

        let mut along = node
            .subscripts()
            .iter()
            .map(|&subscript| program.graph[subscript].indices.contains(&last))
            .enumerate();
        if along.all(|(axis, varies)| !varies || ty.unit_axis == Some(axis)) {
            continue;
        }
        let covers = |(&subscript, &extent): (&Expr, &Expr)| {
            let range = program.as_index(subscript).map(|index| statement.range(index));
            // The copy reads whole axes, which is harmless only if the statement would too.
            range.is_some_and(|range| extents.covers(program, range, extent))
        };
        let reused = targets.iter().any(|index| !node.indices.contains(index));
        let whole = node.op == Op::Read(tensor)
            && node.args.iter().zip(&program.tensors[tensor].shape).all(covers);
        (reused && whole && unconditional.contains(&access)).then(|| strided.push(access))?;
    }
    Some(strided)
}

/// Makes `statement` read a copy in which its last index is the last axis, and returns the copy.
fn transpose(program: &mut Program, statement: &mut Statement, read: Expr) -> Statement {
    let last = statement.target.last().and_then(|&subscript| program.as_index(subscript));
    let node = &program.graph[read];
    let mut axes: IndexSet = statement
        .ranges
        .iter()
        .map(|range| range.index)
        .filter(|index| node.indices.contains(index))
        .collect();
    axes.sort_by_key(|&index| Some(index) == last);
    let source = node.op.accessed().map_or("", |tensor| &program.tensors[tensor].name);
    let (name, ranges) =
        (format!("{source}_packed"), axes.iter().map(|&index| statement.range(index)).collect());
    let copy = program.define(name.into(), &axes, ranges, None, read);
    let packed = program.add(Op::Read(copy.tensor), &copy.target, &copy.place);
    statement.body = program.substitute(statement.body, |expr, _| (expr == read).then_some(packed));
    copy
}
