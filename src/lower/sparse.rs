//! Finds the sparse reads whose gaps a statement can skip.

use crate::ir::{Expr, Extents, IndexId, IndexSet, Op, Program, Statement, TensorId};
use crate::tensor::{LevelKind, Scalar};

/// An index that visits only what a level stores.
pub(super) struct Driven {
    pub index: IndexId,
    pub read: Expr,
    pub axis: usize,
    /// The indices of the levels above, whose loops must be outside.
    pub parents: IndexSet,
}

pub(super) struct Skips {
    pub driven: Vec<Driven>,
    /// The body at the points that are visited.
    pub body: Expr,
    /// The body at the points that are skipped.
    pub fill: Option<Scalar>,
}

impl Skips {
    pub fn none(statement: &Statement) -> Skips {
        Skips { driven: Vec::new(), body: statement.body, fill: None }
    }
}

/// A read drives loops if the body is a constant wherever it stores nothing, and that constant
/// is the reducer's identity or, for a map that is `plain`, can be written beforehand.
pub(super) fn skips(
    program: &mut Program,
    statement: &Statement,
    extents: &Extents,
    plain: bool,
) -> Skips {
    let mut skips = Skips::none(statement);
    match statement.reducer.map(|reducer| program.functions[reducer].laws.identity) {
        None if plain => {}
        Some(Some(identity)) => skips.fill = Some(identity),
        _ => return skips,
    }
    for (read, tensor) in program.accesses([statement.body]) {
        let Some(driven) = levels(program, statement, extents, read, tensor) else { continue };
        let clashes = |new: &Driven| {
            skips
                .driven
                .iter()
                .any(|old| old.index == new.index || old.parents.contains(&new.index))
        };
        if driven.iter().any(clashes) {
            continue;
        }
        let subscripts = program.graph[read].args.clone();
        let stored = program.add(Op::Stored(tensor), &subscripts, &statement.place);
        let [no, yes, zero] =
            [Scalar::Bool(false), Scalar::Bool(true), Scalar::zero(program.dtype(read))]
                .map(|value| program.constant(value));
        let gap = program.substitute(skips.body, |expr, _| {
            (expr == stored).then_some(no).or((expr == read).then_some(zero))
        });
        if let Some(fill) = program
            .as_const(gap)
            .filter(|&fill| skips.fill.is_none_or(|needed| needed.same_number(fill)))
        {
            skips.body = program.substitute(skips.body, |expr, _| (expr == stored).then_some(yes));
            skips.fill = Some(fill);
            skips.driven.extend(driven);
        }
    }
    skips
}

/// The loops that a read could drive, if its subscripts are distinct indices over whole axes.
fn levels(
    program: &Program,
    statement: &Statement,
    extents: &Extents,
    read: Expr,
    tensor: TensorId,
) -> Option<Vec<Driven>> {
    let (node, data) = (&program.graph[read], &program.tensors[tensor]);
    if node.op != Op::Read(tensor) || !data.ty.is_sparse() {
        return None;
    }
    let (mut parents, mut driven) = (IndexSet::new(), Vec::new());
    for (axis, &subscript) in node.args.iter().enumerate() {
        let index = program.as_index(subscript).filter(|index| !parents.contains(index))?;
        extents.covers(program, statement.range(index), data.shape[axis]).then_some(())?;
        if data.ty.levels[axis] != LevelKind::Dense {
            driven.push(Driven { index, read, axis, parents: parents.clone() });
        }
        parents.push(index);
    }
    Some(driven)
}
