//! Picks the order of a sparse statement's loops.
//!
//! Extents and entry counts are unknown when compiling, so the cost is that for typical ones. What
//! it decides is whether a loop runs over entries or over a whole axis, and whether a transposed
//! copy or a workspace is the cheaper way round a conflict.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::ir::{Args, Expr, IndexId, IndexSet, Op, Program, Statement};
use crate::target::tuning::sparse_order::{
    BEAM, DEVICE_SCATTER, FIBRE, HASHED, HOISTED, LONG, ROOT, SCATTER, SHORT, STRIDED, TRANSPOSE,
    VAST, WORKSPACE,
};
use crate::tensor::{Level, Storage};
use crate::world::Prim;

pub(super) struct Problem<'a> {
    pub program: &'a Program,
    pub statement: &'a Statement,
    pub support: Expr,
    /// In each of these lists, the indices keep their order.
    pub chain: IndexSet,
    /// These are the innermost loops.
    pub last: IndexSet,
    /// The indices whose ranges are not in proportion to the operands.
    pub vast: IndexSet,
    /// Whether the result is sparse, and its storage if that is given.
    pub is_sparse: bool,
    pub storage: Option<&'a Storage>,
    /// Whether the statement may run many times, so that a copy of an input serves them all.
    pub is_repeated: bool,
    pub is_for_device: bool,
}

/// One access to a sparse tensor.
struct Operand {
    subscripts: Args,
    levels: SmallVec<[Level; 4]>,
    /// What a transposed copy costs.
    copy_cost: f64,
}

#[derive(Clone)]
struct Partial {
    order: IndexSet,
    points: f64,
    cost: f64,
    /// One flag for each operand.
    transposed: SmallVec<[bool; 8]>,
    /// Whether a short index, which will be the vector's, strides through the result.
    strides: bool,
}

/// Whether loops in this order meet a sparse level before the levels above it. A subscript that is fixed counts only
/// if the statement `is_repeated`, since one search of each fibre costs less than a copy.
pub(super) fn fights(
    program: &Program,
    subscripts: &[Expr],
    levels: &[Level],
    order: &IndexSet,
    is_repeated: bool,
) -> bool {
    let depth = |&subscript: &Expr| {
        let is_bound = program.graph[subscript].indices.iter().all(|index| order.contains(index));
        if is_bound { program.depth_in(subscript, order) } else { usize::MAX }
    };
    let depths: SmallVec<[usize; 8]> = subscripts.iter().map(depth).collect();
    (0..depths.len()).any(|at| {
        let (above, depth) = (&depths[..at], depths[at]);
        !levels[at].capabilities().is_full
            && (depth > 0 || is_repeated)
            && !above.contains(&depth)
            && above.iter().any(|&other| other > depth)
    })
}

/// The axes of the target that the outermost loops each step through in order.
pub(super) fn ordered_axes(
    program: &Program,
    statement: &Statement,
    order: &[IndexId],
) -> SmallVec<[usize; 4]> {
    let axis = |&index: &IndexId| {
        let is_bare_index = |&subscript: &Expr| {
            program.graph[subscript].indices[..] == [index] && program.ascends(subscript, index)
        };
        statement.target.iter().position(is_bare_index)
    };
    let mut axes: SmallVec<[usize; 4]> = order.iter().map_while(axis).collect();
    // Without a reducer there is no accumulator to hold an element across inner loops.
    if statement.reducer.is_none()
        && axes.len() == statement.target.len()
        && axes.len() < order.len()
    {
        axes.pop();
    }
    axes
}

impl Problem<'_> {
    pub fn solve(&self) -> IndexSet {
        let (program, written) = (self.program, self.statement.indices());
        let mut operands: Vec<Operand> = Vec::new();
        let mut numbers = FxHashMap::default();
        let tabled = program
            .accesses(self.statement.roots())
            .into_iter()
            .filter(|access| program.tensors[access.1].bound.is_some());
        let position =
            |(access, _): (Expr, _)| match program.graph[program.graph[access].args[0]].op {
                Op::Position(tensor, _) => Some(tensor),
                _ => None,
            };
        let positioned = Vec::from_iter(tabled.filter_map(position));
        for (access, tensor) in program.accesses(self.statement.bodies().chain([self.support])) {
            let Some(storage) = &program.tensors[tensor].ty.storage else { continue };
            let subscripts = program.level_subscripts(access);
            let levels: SmallVec<_> = storage.tiers.iter().map(|tier| tier.level).collect();
            let known = operands
                .iter()
                .position(|other| (&other.subscripts, &other.levels) == (&subscripts, &levels));
            numbers.insert(access, known.unwrap_or(operands.len()));
            if known.is_none() {
                let entries: f64 =
                    (0..subscripts.len()).map(|at| LONG * density(levels[at], at)).product();
                let each = match () {
                    // A copy has other positions.
                    _ if positioned.contains(&tensor) => VAST,
                    _ if self.is_repeated && program.is_input(tensor) => HOISTED,
                    _ => TRANSPOSE,
                };
                operands.push(Operand { subscripts, levels, copy_cost: each * entries });
            }
        }
        let formula = program.formula(self.support);
        let start = Partial {
            order: IndexSet::new(),
            points: 1.0,
            cost: 0.0,
            transposed: operands.iter().map(|_| false).collect(),
            strides: false,
        };
        let mut beam = vec![start];
        for _ in &written {
            let choices =
                beam.iter().flat_map(|partial| written.iter().map(move |&index| (partial, index)));
            let allowed = choices.filter(|(partial, index)| self.allows(&partial.order, *index));
            beam = allowed
                .map(|(partial, index)| self.extend(partial, index, &operands, &numbers, &formula))
                .collect();
            // The sort is stable, so of equal orders the one nearest to the written one wins.
            beam.sort_by(|a, b| a.cost.total_cmp(&b.cost));
            beam.truncate(BEAM);
        }
        let best = beam.into_iter().min_by(|a, b| self.total(a).total_cmp(&self.total(b)));
        best.map_or(written, |best| best.order)
    }

    fn allows(&self, order: &IndexSet, index: IndexId) -> bool {
        let is_next = self
            .chain
            .iter()
            .take_while(|&&other| other != index)
            .all(|other| order.contains(other));
        let is_late = order.len() + self.last.len() >= self.statement.ranges.len();
        !order.contains(&index)
            && (is_next || !self.chain.contains(&index))
            && self.last.contains(&index) == is_late
    }

    fn extend(
        &self,
        partial: &Partial,
        index: IndexId,
        operands: &[Operand],
        numbers: &FxHashMap<Expr, usize>,
        formula: &[Expr],
    ) -> Partial {
        let (program, mut next) = (self.program, partial.clone());
        next.order.push(index);
        let indices = |subscript: Expr| &program.graph[subscript].indices;
        let is_open = |order: &IndexSet, subscript| {
            indices(subscript).iter().all(|index| order.contains(index))
        };
        for (operand, transposed) in operands.iter().zip(&mut next.transposed) {
            if !*transposed
                && fights(
                    program,
                    &operand.subscripts,
                    &operand.levels,
                    &next.order,
                    self.is_repeated,
                )
            {
                *transposed = true;
                next.cost += operand.copy_cost;
            }
        }
        // The share of the loop's range at which each part of the support holds.
        let mut shares: FxHashMap<Expr, f64> = FxHashMap::default();
        for &part in formula {
            let (node, share) =
                (&program.graph[part], |at: usize| shares[&program.graph[part].args[at]]);
            let closes =
                |subscript| indices(subscript).contains(&index) && is_open(&next.order, subscript);
            let share = match node.op {
                Op::Prim(Prim::And) => share(0).min(share(1)),
                Op::Prim(Prim::Or) => share(0).max(share(1)),
                Op::Stored(..) => {
                    let (Operand { subscripts, levels, .. }, transposed) =
                        (&operands[numbers[&part]], next.transposed[numbers[&part]]);
                    let above = subscripts
                        .iter()
                        .filter(|&&subscript| is_open(&partial.order, subscript))
                        .count();
                    match subscripts.iter().position(|&subscript| {
                        closes(subscript) && program.ascends(subscript, index)
                    }) {
                        Some(_) if transposed && above > 0 => density(Level::Compressed, above),
                        Some(at) if !transposed => density(levels[at], at),
                        _ => 1.0,
                    }
                }
                Op::Prim(Prim::Eq) if closes(part) && program.inequality(part).is_some() => {
                    1.0 / LONG
                }
                // An exception that is known by now seldom makes the loop dense.
                _ if is_open(&partial.order, part) && program.is_thin(part) => 0.0,
                _ => 1.0,
            };
            shares.insert(part, share);
        }
        let is_bare_index = |&subscript: &Expr| indices(subscript)[..] == [index];
        let is_shared = |&subscript: &Expr| {
            indices(subscript).contains(&index) && self.statement.target.iter().any(is_bare_index)
        };
        let is_long = operands
            .iter()
            .flat_map(|operand| &operand.subscripts)
            .any(|subscript| is_bare_index(subscript) || is_shared(subscript));
        let steps = match shares[&self.support] {
            share if !is_long => SHORT * share,
            1.0 if self.vast.contains(&index) => VAST,
            share => LONG * share,
        };
        next.strides |= !is_long && self.statement.target.iter().rev().skip(1).any(is_bare_index);
        next.points *= steps.max(1.0);
        next.cost += next.points;
        next
    }

    /// Adds the cost of writing the result.
    fn total(&self, Partial { order, points, cost, strides, .. }: &Partial) -> f64 {
        let (program, statement) = (self.program, self.statement);
        let ordered = ordered_axes(program, statement, order);
        let writing = match statement.target.len() - ordered.len() {
            0 => 0.0,
            _ if !self.is_sparse && self.is_for_device && ordered.is_empty() => DEVICE_SCATTER,
            _ if !self.is_sparse && *strides => STRIDED,
            _ if !self.is_sparse => SCATTER,
            1 => WORKSPACE,
            _ => HASHED,
        };
        let is_given = self.storage.is_none_or(|storage| {
            storage.axes().zip(&ordered).all(|(axis, &wanted)| axis == wanted)
        });
        // Other things being equal, the result is stored row by row.
        let slant = if ordered.is_sorted() { 0.0 } else { 0.01 };
        cost + points * (writing + slant + if is_given { 0.0 } else { TRANSPOSE })
    }
}

/// The share of its axis that a level typically stores.
fn density(level: Level, depth: usize) -> f64 {
    match level {
        _ if level.capabilities().is_full => 1.0,
        _ if depth == 0 => ROOT / LONG,
        _ => FIBRE / LONG,
    }
}
