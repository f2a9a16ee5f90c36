//! Decides how many lanes a vector loop gets.

use crate::ir::{Expr, Op, Program};
use crate::loops::{Bound, Nest};
use crate::machine::Unit;
use crate::tensor::DType::{self, *};
use crate::world::Prim;

/// Vector work must outweigh each operation that goes lane by lane by this much.
const LANEWISE_COST: u32 = 14;

/// The lanes of the nest's vector loop on `unit`. With 1, it is only unrolled.
pub(super) fn lane_count(program: &Program, nest: &Nest, unit: Unit) -> usize {
    let Some(index) = nest.vector_index() else { return 1 };
    if !program.invoked(nest.roots().collect()).is_empty() {
        return 1;
    }
    let varies = |expr: Expr| program.graph[expr].indices.contains(&index);
    let mut widest = program.dtype(nest.body).size();
    let mut lanewise = 0;
    let writes_lanes = nest.target.iter().any(|&subscript| varies(subscript));
    if writes_lanes
        && nest.reduction.is_none()
        && !program.is_contiguous(nest.tensor, &nest.target, index)
    {
        lanewise += 1;
    }
    let nodes = program.post_order_by([nest.body], |_, node| {
        &node.args[node.op.accessed().map_or(0, |_| node.subscripts().len())..]
    });
    // Whatever the accumulator flows into has lanes too.
    let mut accumulates = rustc_hash::FxHashSet::default();
    let mut vector_cost = 0;
    for expr in nodes {
        let node = &program.graph[expr];
        if matches!(node.op, Op::Param(..)) || node.args.iter().any(|arg| accumulates.contains(arg))
        {
            accumulates.insert(expr);
        } else if !varies(expr) {
            continue;
        }
        widest = widest.max(node.dtype.size());
        if let Some(tensor) = node.op.accessed() {
            let adjacent = !nest.bounds[&expr].contains(&Bound::Each)
                && program.is_contiguous(tensor, node.subscripts(), index);
            lanewise += u32::from(!adjacent);
            continue;
        }
        widest = node.args.iter().map(|&arg| program.dtype(arg).size()).fold(widest, usize::max);
        match node.op {
            _ if !has_vector_form(program, expr, unit) => lanewise += 1,
            Op::Prim(prim) => {
                vector_cost += prim.cost();
                // It computes in `f64`.
                widest = if prim == Prim::Pow { 8 } else { widest };
            }
            _ => {}
        }
    }
    if vector_cost < lanewise * LANEWISE_COST { 1 } else { unit.vector_bytes() / widest.max(4) }
}

/// Whether an operation on values can be done on all lanes at once.
pub(super) fn has_vector_form(program: &Program, expr: Expr, unit: Unit) -> bool {
    let node = &program.graph[expr];
    let operand = || program.dtype(node.args[0]);
    match node.op {
        Op::Native(_) | Op::Repeat(_) => false,
        Op::Cast(to) => has_vector_cast(operand(), to),
        Op::Prim(Prim::Rem) => false,
        Op::Prim(Prim::Div | Prim::Pow) => operand().is_float(),
        Op::Prim(Prim::Mul) => !matches!(operand(), I64 | U64),
        Op::Prim(Prim::Shl | Prim::Shr) => program.as_const(node.args[1]).is_some(),
        Op::Prim(Prim::Floor | Prim::Ceil | Prim::Trunc | Prim::Round) => unit.rounding,
        _ => true,
    }
}

fn has_vector_cast(from: DType, to: DType) -> bool {
    !matches!((from, to), (F32 | F64, U32 | I64 | U64) | (U32 | I64 | U64, F32))
}
