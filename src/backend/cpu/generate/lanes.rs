//! Decides how many lanes a vector loop gets.

use rustc_hash::FxHashSet;

use super::gather::{Gather, gather_of};
use crate::backend::cpu::machine::Unit;
use crate::ir::{Expr, Op, Program};
use crate::loops::{Bound, Nest};
use crate::tensor::DType::{self, *};
use crate::tensor::Scalar;
use crate::world::Prim;

/// Vector work must outweigh each operation that goes lane by lane by this much.
const LANEWISE_COST: u32 = 14;
/// The scalar steps, times their cost, that are faster than one partial vector.
const SHORT_COST: usize = 32;
/// A reduction of at most this many points writes about as often as a map.
const SHALLOW: usize = 16;

/// The lanes of the nest's vector loop on `unit`. With 1, it is only unrolled.
pub(super) fn lane_count(program: &Program, nest: &Nest, unit: Unit) -> usize {
    let Some(index) = nest.vector_index() else { return 1 };
    if !program.invoked(nest.roots().collect()).is_empty() {
        return 1;
    }
    let varies = |expr: Expr| program.graph[expr].indices.contains(&index);
    let mut widest = program.dtype(nest.body).size();
    let (mut lanewise, mut vector_cost, mut blends, mut picks) = (0, 0, 0, 0);
    let range =
        |index| *nest.ranges.iter().find(|range| range.index == index).expect("it has a range");
    if nest.target.iter().any(|&subscript| varies(subscript)) {
        let depth = program
            .known_points(nest.loops[nest.fold_depth..].iter().map(|each| range(each.index)));
        match program.is_contiguous(nest.tensor, &nest.target, index) {
            true => vector_cost += u32::from(nest.reduction.is_none()),
            false => lanewise += u32::from(depth.is_some_and(|depth| depth <= SHALLOW)),
        }
    }
    let nodes = program.post_order_by([nest.body], |_, node| {
        &node.args[node.op.accessed().map_or(0, |_| node.subscripts().len())..]
    });
    // Whatever the accumulator flows into has lanes too.
    let mut accumulates = FxHashSet::default();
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
            match gather_of(program, nest, expr, index, unit) {
                _ if adjacent => {}
                Some(Gather::Picked(_)) => picks += 1,
                Some(Gather::Blended) => blends += if node.dtype.is_float() { 1 } else { 3 },
                None => lanewise += 1,
            }
            continue;
        }
        widest = node.args.iter().map(|&arg| program.dtype(arg).size()).fold(widest, usize::max);
        match node.op {
            _ if !has_vector_form(program, expr, unit) => lanewise += 1,
            Op::Narrow(_) => vector_cost += 2,
            Op::Prim(prim) => {
                vector_cost += prim.cost();
                // It computes in `f64`.
                widest = if prim == Prim::Pow { 8 } else { widest };
            }
            _ => {}
        }
    }
    let (length, full) = (
        program.known_length(range(index)).filter(|_| !nest.is_flat),
        unit.vector_bytes() / widest.max(4),
    );
    let lanes = if length.is_some_and(|length| length < full) { full.min(4) } else { full };
    lanewise += if lanes == 8 { 0 } else { picks };
    let is_short = |length: usize| length < lanes && length * nest.cost as usize <= SHORT_COST;
    let gains = vector_cost >= lanewise * LANEWISE_COST + blends && !length.is_some_and(is_short);
    if gains { lanes } else { 1 }
}

/// The parts of a nest's body that fill only half of each of its vectors, and that repay computing two at once.
pub(super) fn narrow_parts(
    program: &Program,
    nest: &Nest,
    lanes: usize,
    unit: Unit,
) -> FxHashSet<Expr> {
    let mut narrow = FxHashSet::default();
    let Some(index) = nest.vector_index().filter(|_| unit.moves_lanes() && lanes == 4) else {
        return narrow;
    };
    let nodes = program.post_order_by([nest.body], |_, node| {
        if node.op.accessed().is_some() { &[] } else { &node.args }
    });
    let mut steady = FxHashSet::default();
    for expr in nodes {
        let node = &program.graph[expr];
        let varies = node.indices.contains(&index);
        let fits = node.dtype.size() <= 4
            && match node.op {
                Op::Const(_) => true,
                Op::Read(_) if node.args.is_empty() => true,
                Op::Read(tensor) => {
                    !program.tensors[tensor].ty.is_sparse()
                        && nest.bounds[&expr]
                            .iter()
                            .all(|bound| matches!(bound, Bound::Proven | Bound::Hoisted))
                        && program.is_contiguous(tensor, &node.args, index)
                }
                Op::Prim(Prim::Pow) => false,
                Op::Prim(_) | Op::Cast(_) | Op::If => {
                    has_vector_form(program, expr, unit)
                        && node.args.iter().all(|arg| narrow.contains(arg) || steady.contains(arg))
                }
                _ => false,
            };
        if fits {
            if varies { &mut narrow } else { &mut steady }.insert(expr);
        }
    }
    narrow.retain(|&expr| program.graph[expr].op.accessed().is_none());
    narrow
}

/// The operand of a tile's float minimum or maximum, if that is a sum and the multipliers would otherwise idle.
pub(super) fn multiplied_sums(
    program: &Program,
    nest: &Nest,
    lanes: usize,
    unit: Unit,
) -> FxHashSet<Expr> {
    let body = &program.graph[nest.body];
    let is_tile = lanes > 1
        && nest.loops.iter().any(|each| matches!(each.kind, crate::loops::LoopKind::Jam(_)));
    let applies = unit.adds_apart
        && is_tile
        && body.dtype.is_float()
        && matches!(body.op, Op::Prim(Prim::Min | Prim::Max));
    let is_sum =
        |arg: &Expr| applies && matches!(program.as_prim(*arg), Some(Prim::Add | Prim::Sub));
    body.args.iter().copied().filter(is_sum).collect()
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
        Op::Prim(Prim::Mul) => {
            !matches!(operand(), I64 | U64) || halves_type(program, expr).is_some()
        }
        Op::Prim(Prim::Shl | Prim::Shr) => program.as_const(node.args[1]).is_some(),
        Op::Prim(Prim::Floor | Prim::Ceil | Prim::Trunc | Prim::Round) => unit.rounding,
        _ => true,
    }
}

/// The type in which [`MulHalves`](crate::backend::cpu::machine::Op::MulHalves) gives a 64-bit product, if its factors are small enough.
pub(super) fn halves_type(program: &Program, product: Expr) -> Option<DType> {
    let node = &program.graph[product];
    let fits = |factor: Expr, half| match program.graph[factor].op {
        Op::Const(value) => Scalar::exactly(half, value.to_i128()).is_ok(),
        Op::Cast(_) => program.dtype(program.graph[factor].args[0]).promotes_to(half),
        _ => false,
    };
    (node.op == Op::Prim(Prim::Mul) && matches!(node.dtype, I64 | U64)).then_some(())?;
    let mut types = [(I32, I64), (U32, U64)].into_iter();
    types.find(|&(half, _)| node.args.iter().all(|&factor| fits(factor, half))).map(|types| types.1)
}

fn has_vector_cast(from: DType, to: DType) -> bool {
    !matches!((from, to), (F32 | F64, U32 | I64 | U64) | (U32 | I64 | U64, F32))
}
