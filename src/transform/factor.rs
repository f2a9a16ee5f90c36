//! Splits a reduction of a product into cheaper ones, where the product distributes over the
//! reducer: `Σ_r Σ_j R[r] × D[r,j] × U[j]` becomes `Σ_r R[r] × (Σ_j D[r,j] × U[j])`.

use super::Freedom;
use crate::error::Result;
use crate::ir::{Args, Expr, FunctionId, IndexId, IndexSet, Op, Program, Statement, Step};

/// A product of more factors is left as it is.
const MAX_FACTORS: usize = 16;

pub(super) fn run(program: &mut Program, freedom: Freedom) -> Result<()> {
    super::each_block(program, |program, block, _| {
        for mut step in std::mem::take(&mut block.steps) {
            if let Step::Define(statement) = &mut step {
                while let Some(inner) = split(program, statement, freedom) {
                    block.steps.push(Step::Define(inner));
                }
            }
            block.steps.push(step);
        }
        Ok(())
    })
}

/// Takes one inner reduction out of `statement`, and returns it.
pub(super) fn split(
    program: &mut Program,
    statement: &mut Statement,
    freedom: Freedom,
) -> Option<Statement> {
    let (product, factors) = factors(program, statement, freedom)?;
    let uses = |expr: Expr, index: IndexId| program.graph[expr].indices.contains(&index);
    let indices: IndexSet = statement.indices();
    let is_reduced = |index| !statement.target.iter().any(|&subscript| uses(subscript, index));
    let spanned = |index| -> IndexSet {
        let shares = |&other: &IndexId| {
            factors.iter().any(|&factor| uses(factor, index) && uses(factor, other))
        };
        indices.iter().copied().filter(shares).collect()
    };
    // The smallest loop nest that can finish one index. It must be smaller than the whole.
    let candidates =
        indices.iter().filter(|&&index| is_reduced(index)).map(|&index| (index, spanned(index)));
    let worthwhile = candidates.filter(|(_, span)| !span.is_empty() && span.len() < indices.len());
    let (chosen, span) = worthwhile.min_by_key(|(_, span)| span.len())?;
    let (inside, mut outside): (Args, Args) =
        factors.iter().copied().partition(|&factor| uses(factor, chosen));
    let is_kept =
        |&index: &IndexId| !is_reduced(index) || outside.iter().any(|&factor| uses(factor, index));
    let mut axes: IndexSet = span.iter().copied().filter(is_kept).collect();
    axes.sort_by_key(|&index| !is_reduced(index));

    // A temporary of higher rank than any operand could take more memory than all of them.
    let ranks = factors.iter().map(|&factor| program.graph[factor].indices.len());
    let starts_at_zero = |&index: &IndexId| program.as_int(statement.range(index).start) == Some(0);
    if outside.is_empty()
        || axes.len() > ranks.fold(statement.target.len(), usize::max)
        || !axes.iter().all(starts_at_zero)
    {
        return None;
    }
    let place = statement.place.clone();
    let multiply = |program: &mut Program, factors: Args| {
        factors.into_iter().reduce(|a, b| program.add(Op::Call(product), &[a, b], &place))
    };
    let body = multiply(program, inside)?;
    let order = axes.iter().chain(span.iter().filter(|index| !axes.contains(index)));
    let ranges = order.map(|&index| statement.range(index)).collect();
    let name = format!("{}_inner", program.tensors[statement.tensor].name);
    let inner = program.define(name.into(), &axes, ranges, statement.reducer, body);
    outside.push(program.add(Op::Read(inner.tensor), &inner.target, &place));
    statement.body = multiply(program, outside)?;
    statement.ranges.retain(|range| axes.contains(&range.index) || !span.contains(&range.index));
    Some(inner)
}

/// The operator at the top of the body and its operands, if the laws allow regrouping them.
pub(super) fn factors(
    program: &Program,
    statement: &Statement,
    freedom: Freedom,
) -> Option<(FunctionId, Args)> {
    let (reducer, body) = (&program.functions[statement.reducer?], &program.graph[statement.body]);
    let Op::Call(product) = body.op else { return None };
    let (sum, laws) = (&reducer.laws, &program.functions[product].laws);
    // An inner reduction may be empty, and its identity must then make the whole term vanish.
    let lawful = laws.distributes_over.contains(&reducer.definition)
        && (laws.associative && laws.commutative && sum.associative && sum.commutative)
        && sum.identity.is_some_and(|identity| laws.annihilators.contains(&identity));
    if !lawful || !freedom.regroups(body.dtype) || body.can_fail || statement.ranges.len() < 2 {
        return None;
    }
    // The inner statement must neither lose sparsity nor read what the whole might not have.
    let is_simple = |(access, tensor): (Expr, _)| {
        let plain = |&subscript| program.as_index(subscript).is_some();
        !program.tensors[tensor].ty.is_sparse()
            && program.graph[access].subscripts().iter().all(plain)
    };
    if !program.accesses([statement.body]).into_iter().all(is_simple) {
        return None;
    }
    let (mut factors, mut pending) = (Args::new(), vec![statement.body]);
    while let Some(expr) = pending.pop() {
        match program.graph[expr].op {
            _ if factors.len() + pending.len() >= MAX_FACTORS => return None,
            Op::Call(function) if function == product => {
                pending.extend(program.graph[expr].args.iter().rev())
            }
            _ => factors.push(expr),
        }
    }
    Some((product, factors))
}
