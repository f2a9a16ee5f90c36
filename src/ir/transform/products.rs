//! Brings out the plain matrix products in a sum, so that the library or a register tile can compute them.
//!
//! Factors and divisors that the sum does not change move out of it, a sum of products becomes several, and a
//! computed operand gets a tensor of its own.

use super::{Freedom, may_be_sparse};
use crate::ir::{Args, Expr, Extents, IndexSet, Op, Program, Statement};
use crate::target::tuning::MAX_FACTORS;
use crate::world::Prim;

struct Sum<'a> {
    program: &'a mut Program,
    statement: &'a Statement,
    outputs: IndexSet,
    /// The statements that the result needs.
    parts: Vec<Statement>,
    /// A shared operand is met once for each use, so the work needs a bound.
    budget: usize,
}

/// Returns the statements that `statement` needs afterwards.
pub(super) fn expose(
    program: &mut Program,
    statement: &mut Statement,
    extents: &Extents,
    freedom: Freedom,
) -> Option<Vec<Statement>> {
    let (dtype, reducer) =
        (program.dtype(statement.body), program.function_prim(statement.operator()?)?);
    let outputs: IndexSet =
        statement.target.iter().map(|&at| program.as_index(at)).collect::<Option<_>>()?;
    let is_plain = reducer == Prim::Add
        && dtype.is_inexact()
        && !dtype.is_half()
        && freedom.reorders(program, statement)
        && (2..statement.ranges.len()).contains(&outputs.len())
        && statement.ranges.iter().all(|range| program.as_int(range.start) == Some(0))
        && program.is_box(statement)
        && program.plain_target(statement, extents).is_some()
        && extents.is_harmless(program, statement, statement.body)
        && !may_be_sparse(program);
    is_plain.then_some(())?;
    let mut sum = Sum { program, statement, outputs, parts: Vec::new(), budget: 2 * MAX_FACTORS };
    if let Some(body) = sum.product(statement.body) {
        let parts = sum.parts;
        statement.body = body;
        return Some(parts);
    }
    let body = sum.combination(statement.body)?;
    let Sum { outputs, parts, .. } = sum;
    // An infinite factor times an empty sum is NaN.
    let mut has_terms = program.truth(true);
    for range in statement.ranges.extract_if(.., |range| !outputs.contains(&range.index)) {
        let is_filled = program.prim(Prim::Lt, &[range.start, range.end]);
        has_terms = program.both(has_terms, is_filled);
    }
    let zero = program.zero(dtype);
    statement.body = program.fold(Op::If, &[has_terms, body, zero], &statement.place);
    Some(parts)
}

impl Sum<'_> {
    fn is_steady(&self, expr: Expr) -> bool {
        self.program.graph[expr].indices.iter().all(|index| self.outputs.contains(index))
    }

    /// What the sum of `expr` comes to, in terms of the sums of its products.
    fn combination(&mut self, expr: Expr) -> Option<Expr> {
        self.budget = self.budget.checked_sub(1)?;
        if let Some(Prim::Add | Prim::Sub | Prim::Neg) = self.program.as_prim(expr) {
            let terms: Args = self.program.graph[expr]
                .args
                .clone()
                .into_iter()
                .map(|term| self.combination(term))
                .collect::<Option<_>>()?;
            return Some(self.program.with_args(expr, &terms));
        }
        let mut scalings = Vec::new();
        let core = self.unscaled(expr, &mut scalings)?;
        let divides = scalings
            .iter()
            .any(|&(operation, _)| self.program.as_prim(operation) == Some(Prim::Div));
        let total = match (self.product(core), self.program.as_prim(core)) {
            (Some(product), _) => self.total(product),
            (_, Some(Prim::Add | Prim::Sub | Prim::Neg)) if !scalings.is_empty() => {
                self.combination(core)?
            }
            // A lone term is often divided so that its sum cannot overflow.
            (_, Some(Prim::Mul)) if divides => self.total(core),
            _ => return None,
        };
        Some(
            scalings.into_iter().fold(total, |total, (operation, by)| {
                self.program.with_args(operation, &[total, by])
            }),
        )
    }

    /// A term without its steady factors and divisors. Each joins `scalings`, with its operation.
    fn unscaled(&mut self, expr: Expr, scalings: &mut Vec<(Expr, Expr)>) -> Option<Expr> {
        self.budget = self.budget.checked_sub(1)?;
        let (rest, by) = match (self.program.as_prim(expr), &self.program.graph[expr].args[..]) {
            _ if self.is_steady(expr) => return None,
            (Some(Prim::Mul | Prim::Div), &[a, b]) if self.is_steady(b) => (a, b),
            (Some(Prim::Mul), &[a, b]) if self.is_steady(a) => (b, a),
            (Some(Prim::Mul), &[a, b]) => {
                let factors = [self.unscaled(a, scalings)?, self.unscaled(b, scalings)?];
                return Some(self.program.with_args(expr, &factors));
            }
            _ => return Some(expr),
        };
        let core = self.unscaled(rest, scalings)?;
        scalings.push((expr, by));
        Some(core)
    }

    /// A read of a new tensor that holds `body`, summed over the indices that are not among `axes`.
    fn stored(&mut self, name: &str, axes: &[crate::ir::IndexId], body: Expr, sums: bool) -> Expr {
        let ranges = if sums {
            self.statement.ranges.clone()
        } else {
            axes.iter().map(|&index| self.statement.range(index)).collect()
        };
        let part = self.program.define(
            name.into(),
            axes,
            ranges,
            self.statement.operator().filter(|_| sums),
            body,
        );
        let read = self.program.add(Op::Read(part.tensor), &part.target, &self.statement.place);
        self.parts.push(Statement { place: self.statement.place.clone(), ..part });
        read
    }

    fn total(&mut self, body: Expr) -> Expr {
        self.stored("product", &self.outputs.clone(), body, true)
    }

    /// A term as the product of two reads, if its factors fall into a left and a right operand.
    fn product(&mut self, term: Expr) -> Option<Expr> {
        let program = &*self.program;
        (program.as_prim(term) == Some(Prim::Mul)).then_some(())?;
        let indices = |expr: Expr| &program.graph[expr].indices;
        let (mut factors, mut pending) = (Vec::new(), vec![term]);
        while let Some(expr) = pending.pop() {
            (factors.len() + pending.len() < MAX_FACTORS).then_some(())?;
            match program.as_prim(expr) {
                Some(Prim::Mul) if indices(expr).len() == self.statement.ranges.len() => {
                    pending.extend(program.graph[expr].args.iter().rev())
                }
                _ => factors.push(expr),
            }
        }
        let lies_in = |factor: Expr, side: Expr| {
            indices(factor).iter().all(|index| indices(side).contains(index))
        };
        let widest = |factors: &[Expr]| {
            factors.iter().rev().copied().max_by_key(|&factor| indices(factor).len())
        };
        let first = widest(&factors)?;
        let (left, right): (Vec<_>, Vec<_>) =
            factors.iter().partition(|&&factor| lies_in(factor, first));
        let second = widest(&right)?;
        let is_product = indices(term).len() == self.statement.ranges.len()
            && right.iter().all(|&factor| lies_in(factor, second))
            && !lies_in(first, second)
            && self.statement.indices().iter().all(|index| {
                self.outputs.contains(index)
                    || indices(first).contains(index) && indices(second).contains(index)
            });
        is_product.then_some(())?;
        let operands = [left, right].map(|side| {
            let operand = side[1..]
                .iter()
                .fold(side[0], |product, &factor| self.program.with_args(term, &[product, factor]));
            match self.program.product_operand(operand) {
                Some(_) => operand,
                None => self.stored(
                    "operand",
                    &self.program.natural_axes(self.statement, operand),
                    operand,
                    false,
                ),
            }
        });
        Some(self.program.with_args(term, &operands))
    }
}
