//! Transposes an operand that a reduction reads many times against its storage order, so that
//! the reduction can be vectorised along an index of its result.

use rustc_hash::FxHashMap;

use super::Freedom;
use crate::error::Result;
use crate::ir::{
    Block, Expr, Extents, IndexId, IndexSet, Op, Program, Range, Statement, Step, TensorId,
};
use crate::target::tuning::{FEW_ELEMENTS, UNROLLED_TERMS};

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    super::each_block(program, |program, block, extents| {
        pack(program, block, extents.clone(), freedom);
        Ok(())
    })
}

fn pack(program: &mut Program, block: &mut Block, mut extents: Extents, freedom: Freedom) {
    let mut columns = FxHashMap::default();
    for mut step in std::mem::take(&mut block.steps) {
        if let Step::Require(requirement) = &step {
            extents.learn(requirement);
        }
        if let Step::Define(statement) = &mut step {
            block.steps.extend(
                in_columns(program, statement, &extents, &mut columns)
                    .into_iter()
                    .map(Step::Define),
            );
            // The matrix product library packs its operands itself.
            let is_product = freedom.regroups(program.dtype(statement.body))
                && program.matrix_product(statement).is_some();
            if statement.sparsity.is_none() && statement.fold().is_none() && !is_product {
                for read in strided_reads(program, statement, &extents).unwrap_or_default() {
                    let copy = transpose(program, statement, read);
                    block.steps.push(Step::Define(copy));
                }
            }
        }
        block.steps.push(step);
    }
}

/// Makes a statement over pairs of short rows, such as points in space, read them from a copy in columns. Returns the
/// copies that are not yet among `columns`.
fn in_columns(
    program: &mut Program,
    statement: &mut Statement,
    extents: &Extents,
    columns: &mut FxHashMap<TensorId, TensorId>,
) -> Vec<Statement> {
    let (accesses, mut copies) = (program.accesses(statement.roots()), Vec::new());
    let is_long =
        |range: Range| program.known_length(range).is_none_or(|length| length > FEW_ELEMENTS);
    let is_paired = |&(read, tensor): &(Expr, TensorId)| {
        let (data, node) = (&program.tensors[tensor], &program.graph[read]);
        let (&[rows, width], Some(row)) =
            (&data.shape[..], node.args.first().and_then(|&at| program.as_index(at)))
        else {
            return false;
        };
        let is_other_row = |&(other, same): &(Expr, TensorId)| {
            same == tensor && program.graph[other].args[0] != node.args[0]
        };
        program.as_int(width).is_some_and(|width| width < UNROLLED_TERMS as i64)
            && extents.covers(program, statement.range(row), rows)
            && is_long(statement.range(row))
            && statement
                .ranges
                .iter()
                .any(|&range| is_long(range) && !node.indices.contains(&range.index))
            && (accesses.iter().any(is_other_row)
                || node.args[1..].iter().all(|&at| program.as_int(at).is_some()))
            && accesses.iter().all(|&(other, same)| {
                same != tensor || extents.is_inside(program, statement, other)
            })
    };
    let is_dense = statement.sparsity.as_ref().is_none_or(|sparsity| {
        sparsity.gaps.is_empty() && program.accesses([sparsity.support]).is_empty()
    }) && accesses.iter().all(|access| !program.tensors[access.1].ty.is_sparse());
    let tensors = Vec::from_iter(
        accesses.iter().filter(|access| is_dense && is_paired(access)).map(|access| access.1),
    );
    for &tensor in &tensors {
        columns.entry(tensor).or_insert_with(|| {
            let plain = program.copy(tensor, program.tensors[tensor].ty.dtype);
            let (name, axes) = (
                format!("{}_packed", program.tensors[tensor].name),
                [plain.ranges[1].index, plain.ranges[0].index],
            );
            copies.push(Statement {
                place: statement.place.clone(),
                ..program.define(name.into(), &axes, plain.ranges, None, plain.body)
            });
            copies[copies.len() - 1].tensor
        });
    }
    for root in statement.roots_mut().filter(|_| !tensors.is_empty()) {
        *root = program.rewrite(*root, |program, expr, args| {
            let tensor =
                program.graph[expr].op.accessed().filter(|tensor| tensors.contains(tensor))?;
            Some(program.add(
                Op::Read(columns[&tensor]),
                &[args[1], args[0]],
                &program.graph.place(expr).clone(),
            ))
        });
    }
    copies
}

/// The reads that stride along the result's last index, if every one of them is reused.
fn strided_reads(program: &Program, statement: &Statement, extents: &Extents) -> Option<Vec<Expr>> {
    let targets: IndexSet = statement
        .target
        .iter()
        .map(|&subscript| program.as_index(subscript))
        .collect::<Option<_>>()?;
    let fills_vector = |&&last: &&IndexId| {
        program.known_length(statement.range(last)).is_none_or(|length| length >= UNROLLED_TERMS)
    };
    let &last =
        targets.last().filter(|_| statement.ranges.len() > targets.len()).filter(fills_vector)?;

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
        let reused = targets.iter().any(|index| !node.indices.contains(index));
        // The copy reads the whole tensor, which is harmless only if the statement would too.
        let whole = node.op == Op::Read(tensor)
            && program.is_filled(tensor, &node.args, &statement.ranges, extents);
        (reused && whole).then(|| strided.push(access))?;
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
