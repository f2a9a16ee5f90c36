//! Recognises the matrix products that the library can compute.

use super::{Expr, IndexId, Op, Program, Statement};
use crate::loops::host::AxisRole;
use crate::target::tuning::{LEAST_PRODUCT_WORK, SHORTEST_PRODUCT_SIDE};
use crate::world::Prim;

/// `result[..] += left[..] * right[..]` on dense floats, with linear subscripts. Several indices may have one role.
#[derive(Clone)]
pub(crate) struct MatrixProduct {
    /// The reads.
    pub operands: [Expr; 2],
    pub negates: bool,
    pub roles: Vec<(IndexId, AxisRole)>,
}

impl Program {
    /// The read, if a factor is one with linear subscripts or its negation.
    pub fn product_operand(&self, factor: Expr) -> Option<Expr> {
        let read = if self.as_prim(factor) == Some(Prim::Neg) {
            self.graph[factor].args[0]
        } else {
            factor
        };
        let Op::Read(tensor) = self.graph[read].op else { return None };
        (!self.tensors[tensor].ty.is_sparse()
            && self.graph[read].args.iter().all(|&at| self.affine(at).is_some()))
        .then_some(read)
    }

    /// Gives nothing for a product that is known to be too small for the library.
    pub fn matrix_product(&self, statement: &Statement) -> Option<MatrixProduct> {
        let (reducer, body) = (statement.operator()?, &self.graph[statement.body]);
        let laws = &self.functions[reducer].laws;
        let is_sum =
            self.function_prim(reducer) == Some(Prim::Add) && laws.associative && laws.commutative;
        (is_sum
            && body.op == Op::Prim(Prim::Mul)
            && body.dtype.is_inexact()
            && !body.dtype.is_half()
            && statement.ranges.len() >= 3
            && self.is_box(statement))
        .then_some(())?;
        let operands = [self.product_operand(body.args[0])?, self.product_operand(body.args[1])?];
        let outputs = self.output_indices(statement)?;
        let role = |index: IndexId| match (
            outputs.contains(&index),
            operands.map(|read| self.graph[read].indices.contains(&index)),
        ) {
            (true, [true, true]) => Some(AxisRole::Batch),
            (true, [true, false]) => Some(AxisRole::Row),
            (true, [false, true]) => Some(AxisRole::Column),
            (false, [true, true]) => Some(AxisRole::Depth),
            _ => None,
        };
        let roles: Vec<_> = statement
            .indices()
            .into_iter()
            .map(|index| Some((index, role(index)?)))
            .collect::<Option<_>>()?;
        // The windows of a convolution make matrices that are too small.
        let mut subscripts = operands.iter().flat_map(|&read| &self.graph[read].args);
        let is_unmixed = subscripts.all(|&at| {
            self.graph[at].indices.windows(2).all(|pair| role(pair[0]) == role(pair[1]))
        });
        // Such a result, or such operands, would be many matrices with gaps.
        let mut axes = Vec::from_iter(
            statement.target.iter().filter_map(|&at| role(*self.graph[at].indices.first()?)),
        );
        axes.dedup();
        let is_interleaved = (1..axes.len()).any(|at| axes[..at].contains(&axes[at]))
            || operands
                .iter()
                .filter_map(|&read| self.as_index(*self.graph[read].args.last()?))
                .any(|last| role(last) == Some(AxisRole::Batch));
        let sides = AxisRole::SIDES.map(|side| {
            self.known_points(
                roles.iter().filter(|pair| pair.1 == side).map(|pair| statement.range(pair.0)),
            )
        });
        let work = sides.iter().try_fold(1usize, |work, &side| work.checked_mul(side?));
        let is_large = sides.iter().flatten().all(|&side| side >= SHORTEST_PRODUCT_SIDE as usize)
            && work.is_none_or(|work| work >= LEAST_PRODUCT_WORK as usize);
        let negates = (operands[0] != body.args[0]) != (operands[1] != body.args[1]);
        (is_unmixed && !is_interleaved && is_large).then_some(MatrixProduct {
            operands,
            negates,
            roles,
        })
    }
}
