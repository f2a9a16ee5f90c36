//! Splits a reduction of a product into cheaper ones, where the product distributes over the
//! reducer: `Σ_r Σ_j R[r] × D[r,j] × U[j]` becomes `Σ_r R[r] × (Σ_j D[r,j] × U[j])`.
//!
//! Extents are not known, so a cost is an order of magnitude. Each index adds [`AXIS_MAGNITUDE`] to it, or
//! only [`FIBRE_MAGNITUDE`] if a sparse factor ties it to another.

use super::Freedom;
use crate::error::Result;
use crate::ir::{
    Args, Block, Expr, Extents, FunctionId, IndexId, IndexSet, Op, Outside, Program, Statement,
    Step,
};
use crate::target::tuning::{AXIS_MAGNITUDE, FIBRE_MAGNITUDE, MAX_FACTORS};
use crate::tensor::{DType, Scalar};
use crate::world::Prim;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    super::each_block(program, |program, block, extents| {
        factor(program, block, extents, freedom);
        Ok(())
    })
}

pub(super) fn factor(
    program: &mut Program,
    block: &mut Block,
    extents: &Extents,
    freedom: Freedom,
) {
    let extents = extents.assuming(&block.steps);
    for mut step in std::mem::take(&mut block.steps) {
        if let Step::Define(statement) = &mut step {
            block
                .steps
                .extend(split(program, statement, &extents, freedom).into_iter().map(Step::Define));
            let parts = super::products::expose(program, statement, &extents, freedom);
            block.steps.extend(parts.into_iter().flatten().map(Step::Define));
        }
        block.steps.push(step);
    }
}

/// Takes the inner reductions out of `statement`, and returns them.
pub(super) fn split(
    program: &mut Program,
    statement: &mut Statement,
    extents: &Extents,
    freedom: Freedom,
) -> Vec<Statement> {
    let split = || {
        let product = Product::of(program, statement, extents, freedom)?;
        let candidates = product.candidates(program, statement);
        candidates.into_iter().find_map(|inner| product.split(program, statement, inner))
    };
    std::iter::from_fn(split).flatten().collect()
}

/// Whether a factor is sparse, and makes the product vanish where it stores nothing.
fn is_thin(program: &Program, factor: Expr, zero: Scalar) -> bool {
    let Op::Read(tensor) = program.graph[factor].op else { return false };
    program.tensors[tensor]
        .fill
        .and_then(|fill| program.as_const(fill))
        .is_some_and(|fill| fill.same_number(zero))
}

/// The cost of a nest over `indices` that skips by the thin ones among `factors`.
fn cost(program: &Program, indices: &[IndexId], factors: &[Expr], zero: Scalar) -> usize {
    let mut groups: Vec<IndexSet> = indices.iter().map(|&index| [index][..].into()).collect();
    for &factor in factors.iter().filter(|&&factor| is_thin(program, factor, zero)) {
        let is_tied = |group: &mut IndexSet| {
            group.iter().any(|index| program.graph[factor].indices.contains(index))
        };
        let tied: IndexSet = groups.extract_if(.., is_tied).flatten().collect();
        groups.extend((!tied.is_empty()).then_some(tied));
    }
    groups.iter().map(|group| AXIS_MAGNITUDE + FIBRE_MAGNITUDE * (group.len() - 1)).sum()
}

/// The cost of any reduction, and whether it has a sparse factor.
pub(super) fn cost_of(
    program: &Program,
    statement: &Statement,
    extents: &Extents,
    freedom: Freedom,
) -> (usize, bool) {
    let Some(zero) =
        statement.operator().and_then(|reducer| program.functions[reducer].laws.identity)
    else {
        return (AXIS_MAGNITUDE * statement.ranges.len(), false);
    };
    let lone = || match program.graph[statement.body] {
        ref node if node.op == Op::If => node.args[1],
        _ => statement.body,
    };
    let factors = Product::of(program, statement, extents, freedom)
        .map_or_else(|| [lone()][..].into(), |product| product.factors);
    (
        cost(program, &statement.indices(), &factors, zero),
        factors.iter().any(|&factor| is_thin(program, factor, zero)),
    )
}

/// The body of a reduction, whose laws allow regrouping its factors.
pub(super) struct Product {
    pub operator: FunctionId,
    factors: Args,
    /// Conditions without which the term is `zero`, whatever its factors are.
    masks: Args,
    /// The reducer's identity, which annihilates the product.
    zero: Scalar,
}

impl Product {
    pub fn of(
        program: &Program,
        statement: &Statement,
        extents: &Extents,
        freedom: Freedom,
    ) -> Option<Product> {
        let reducer = &program.functions[statement.operator()?];
        let (sum, zero, mut body) = (&reducer.laws, reducer.laws.identity?, statement.body);
        let mut masks = Args::new();
        if let (Op::If, &[test, then, otherwise]) =
            (program.graph[body].op, &program.graph[body].args[..])
            && program.as_const(otherwise) == Some(zero)
        {
            (masks, body) = (program.operands_of(Prim::And, test).into(), then);
        }
        let Op::Call(operator) = program.graph[body].op else { return None };
        let laws = &program.functions[operator].laws;
        // An inner reduction may be empty, and its identity must then make the whole term vanish.
        let lawful = laws.distributes_over.contains(&reducer.definition)
            && (laws.associative && laws.commutative && sum.associative && sum.commutative)
            && laws.annihilators.contains(&zero);
        let is_mask = |&mask: &Expr| matches!(program.graph[mask].op, Op::Read(_));
        if !lawful
            || !freedom.regroups(zero.dtype())
            || program.graph[body].can_fail
            || statement.ranges.len() < 2
            || !program.is_box(statement)
            || !masks.iter().all(is_mask)
        {
            return None;
        }
        let (mut factors, mut pending) = (Args::new(), vec![body]);
        while let Some(expr) = pending.pop() {
            match program.graph[expr].op {
                _ if factors.len() + pending.len() >= MAX_FACTORS => return None,
                Op::Call(function) if function == operator => {
                    pending.extend(program.graph[expr].args.iter().rev())
                }
                _ => factors.push(expr),
            }
        }
        // The inner statement must neither lose sparsity nor read what the whole might not have.
        let is_simple = |(access, tensor): (Expr, _)| {
            let is_plain = |(axis, &subscript)| {
                program.as_index(subscript).is_some()
                    && (masks.is_empty() || extents.is_proven(program, statement, access, axis))
            };
            !program.tensors[tensor].ty.is_sparse()
                && program.graph[access].subscripts().iter().enumerate().all(is_plain)
        };
        let is_proven = |thin: Expr| {
            program.graph[thin].args.iter().enumerate().all(|(axis, &at)| {
                program.as_index(at).is_some() && extents.is_proven(program, statement, thin, axis)
            })
        };
        let (thin, dense): (Args, Args) = factors
            .iter()
            .chain(&masks)
            .copied()
            .partition(|&factor| is_thin(program, factor, zero));
        (thin.into_iter().all(is_proven) && program.accesses(dense).into_iter().all(is_simple))
            .then_some(Product { operator, factors, masks, zero })
    }

    fn body(&self, program: &mut Program, statement: &Statement) -> Option<Expr> {
        let place = &statement.place;
        let multiply = |a, b| program.add(Op::Call(self.operator), &[a, b], place);
        let product = self.factors.iter().copied().reduce(multiply)?;
        let (test, zero) = (all(program, &self.masks), program.constant(self.zero));
        Some(program.fold(Op::If, &[test, product, zero], place))
    }

    /// The reduced indices that a cheaper inner nest can finish, each with the indices of that nest.
    /// The cheapest comes first.
    fn candidates(&self, program: &Program, statement: &Statement) -> Vec<(IndexId, IndexSet)> {
        let uses = |expr: Expr, index: IndexId| program.graph[expr].indices.contains(&index);
        let indices = statement.indices();
        let candidate = |&index: &IndexId| {
            let inside: Args = self
                .factors
                .iter()
                .chain(&self.masks)
                .copied()
                .filter(|&factor| uses(factor, index))
                .collect();
            let span: IndexSet = indices
                .iter()
                .copied()
                .filter(|&other| inside.iter().any(|&factor| uses(factor, other)))
                .collect();
            let is_reduced = !statement.target.iter().any(|&subscript| uses(subscript, index));
            (is_reduced && !span.is_empty())
                .then(|| (cost(program, &span, &inside, self.zero), index, span))
        };
        let whole = cost(program, &indices, &self.factors, self.zero);
        let mut all: Vec<_> =
            indices.iter().filter_map(candidate).filter(|choice| choice.0 < whole).collect();
        all.sort_by_key(|choice| choice.0);
        all.into_iter().map(|(_, index, span)| (index, span)).collect()
    }

    /// Takes one inner reduction out of `statement`, and returns the statements that it needs.
    fn split(
        &self,
        program: &mut Program,
        statement: &mut Statement,
        (chosen, span): (IndexId, IndexSet),
    ) -> Option<Vec<Statement>> {
        let zero = self.zero;
        let uses = |expr: Expr, index: IndexId| program.graph[expr].indices.contains(&index);
        let side = |is_inner: bool| {
            let [factors, masks] = [&self.factors, &self.masks].map(|all| {
                all.iter().copied().filter(|&factor| uses(factor, chosen) == is_inner).collect()
            });
            Product { factors, masks, ..*self }
        };
        let (inside, mut outside) = (side(true), side(false));
        let is_reduced = |index| !statement.target.iter().any(|&subscript| uses(subscript, index));
        let is_kept = |&index: &IndexId| {
            !is_reduced(index)
                || outside.factors.iter().chain(&outside.masks).any(|&factor| uses(factor, index))
        };
        let mut axes: IndexSet = span.iter().copied().filter(is_kept).collect();
        axes.sort_by_key(|&index| !is_reduced(index));
        let mut left = statement.indices();
        left.retain(|index| axes.contains(index) || !span.contains(index));
        // A temporary of higher rank than any operand could take more memory than all of them.
        let ranks = self.factors.iter().map(|&factor| {
            if is_thin(program, factor, zero) { 1 } else { program.graph[factor].indices.len() }
        });
        let starts_at_zero =
            |&index: &IndexId| program.as_int(statement.range(index).start) == Some(0);
        if outside.factors.is_empty()
            || axes.len() > ranks.fold(statement.target.len(), usize::max)
            || !axes.iter().all(starts_at_zero)
            || cost(program, &left, &outside.factors, zero)
                >= cost(program, &statement.indices(), &self.factors, zero)
        {
            return None;
        }
        let body = inside.body(program, statement)?;
        let order: IndexSet =
            axes.iter().chain(span.iter().filter(|index| !axes.contains(index))).copied().collect();
        let mut parts = Vec::new();
        let mut part = |program: &mut Program,
                        suffix: &str,
                        axes: &[IndexId],
                        indices: &[IndexId],
                        reducer,
                        body| {
            let name = format!("{}_{suffix}", program.tensors[statement.tensor].name);
            let ranges = indices.iter().map(|&index| statement.range(index)).collect();
            let inner = program.define(name.into(), axes, ranges, reducer, body);
            let read = program.add(Op::Read(inner.tensor), &inner.target, &statement.place);
            parts.push(inner);
            read
        };
        outside.factors.push(part(program, "inner", &axes, &order, statement.operator(), body));
        // A sum without a stored term must still win over a NaN that it is multiplied by.
        if let Some(present) = inside.presence(program) {
            let [axes, order] = [&axes, &order].map(|all| -> IndexSet {
                all.iter()
                    .copied()
                    .filter(|index| program.graph[present].indices.contains(index))
                    .collect()
            });
            let any = program.builtin_reducer(Prim::Or, DType::Bool);
            outside.masks.push(part(program, "present", &axes, &order, Some(any), present));
        }
        statement.body = outside.body(program, statement)?;
        statement.ranges.retain(|range| left.contains(&range.index));
        Some(parts)
    }

    /// Where a term of floats is not skipped, unless that is everywhere.
    fn presence(&self, program: &mut Program) -> Option<Expr> {
        let mut tests = self.masks.clone();
        for &factor in &self.factors {
            if let (Op::Read(tensor), true) =
                (program.graph[factor].op, is_thin(program, factor, self.zero))
            {
                let (subscripts, place) =
                    (program.graph[factor].args.clone(), program.graph.place(factor).clone());
                tests.push(program.add(Op::Stored(tensor, Outside::Fails), &subscripts, &place));
            }
        }
        (self.zero.dtype().is_inexact() && !tests.is_empty()).then(|| all(program, &tests))
    }
}

fn all(program: &mut Program, tests: &[Expr]) -> Expr {
    let always = program.truth(true);
    tests.iter().fold(always, |all, &test| program.both(all, test))
}
