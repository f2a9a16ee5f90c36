//! What the sizes that a kernel is specialised on say about its loops and accesses.

use super::{Expr, Op, Program, Range, TensorId};

use crate::tensor::Measure;
use crate::world::Prim;

impl Program {
    /// A measure of an input that every call has.
    pub fn size(&self, tensor: TensorId, measure: Measure) -> Option<i64> {
        self.sizes.get(&(tensor, measure)).copied()
    }

    /// The value of an `i64` that is made of constants and such extents, as far as a short search finds it.
    fn known(&self, expr: Expr, depth: usize) -> Option<i64> {
        let (node, depth) = (&self.graph[expr], depth.checked_sub(1)?);
        let both = || Some((self.known(node.args[0], depth)?, self.known(node.args[1], depth)?));
        match node.op {
            Op::Const(_) => self.as_int(expr),
            Op::Extent(tensor, axis) => self.size(tensor, Measure::Extent(axis)),
            Op::Prim(Prim::Add) => both().and_then(|(a, b)| a.checked_add(b)),
            Op::Prim(Prim::Sub) => both().and_then(|(a, b)| a.checked_sub(b)),
            Op::Prim(Prim::Mul) => both().and_then(|(a, b)| a.checked_mul(b)),
            Op::Prim(Prim::Min) => both().map(|(a, b)| a.min(b)),
            Op::Prim(Prim::Max) => both().map(|(a, b)| a.max(b)),
            _ => None,
        }
    }

    /// Whether two extents are equal in every call.
    pub fn are_known_equal(&self, extents: [Expr; 2]) -> bool {
        let [a, b] = extents.map(|extent| self.known(extent, 8));
        a.is_some() && a == b
    }

    pub fn known_shape(&self, tensor: TensorId) -> Option<Vec<usize>> {
        self.tensors[tensor]
            .shape
            .iter()
            .map(|&extent| usize::try_from(self.known(extent, 8)?).ok())
            .collect()
    }

    pub fn known_length(&self, range: Range) -> Option<usize> {
        let [start, end] = [range.start, range.end].map(|bound| self.known(bound, 8));
        Some(end?.checked_sub(start?)?.max(0) as usize)
    }

    /// The number of points of some ranges.
    pub fn known_points(&self, ranges: impl IntoIterator<Item = Range>) -> Option<usize> {
        ranges
            .into_iter()
            .try_fold(1usize, |points, range| points.checked_mul(self.known_length(range)?))
    }
}
