//! Equalities such as `j == p[i]` or `i / 4 == j / 4`, which give one index from another though they are not affine.

use super::{Expr, Extents, Op, Program, Range, Statement};
use crate::limits::MAX_COEFFICIENT;
use crate::tensor::DType;
use crate::world::Prim;

/// `solved / width == value`, where `value` depends on `given` alone. Both ranges start at 0 or above.
pub(crate) struct Equation {
    pub given: Range,
    pub solved: Range,
    pub width: i64,
    /// It cannot fail while both ranges have points.
    pub value: Expr,
}

impl Program {
    /// The equation between the two sides of a comparison in a statement.
    pub fn equation(
        &mut self,
        statement: &Statement,
        extents: &Extents,
        comparison: Expr,
    ) -> Option<Equation> {
        let node = &self.graph[comparison];
        let (&[left, right], &[a, b]) = (&node.args[..], &node.indices[..]) else { return None };
        let is_affine = [left, right].iter().all(|&side| self.affine(side).is_some());
        (self.dtype(left) == DType::I64 && !is_affine && self.is_box(statement)).then_some(())?;
        let ranges = [a, b].map(|index| statement.range(index));
        let is_natural = |range: &Range| self.as_int(range.start).is_some_and(|start| start >= 0);
        ranges.iter().all(is_natural).then_some(())?;

        let form = self.linear(left).plus(-1, &self.linear(right));
        let solve = |&(term, sign): &(Expr, i64)| {
            let (index, width) = match (self.as_prim(term), &self.graph[term].args[..]) {
                (Some(Prim::Div), &[index, width]) => (index, self.as_int(width)?),
                _ => (term, 1),
            };
            let (index, mut rest) = (self.as_index(index)?, form.clone());
            rest.add_term(term, sign.wrapping_neg());
            let fits = [1, -1].contains(&sign)
                && (1..=MAX_COEFFICIENT).contains(&width)
                && rest.terms.iter().all(|term| !self.graph[term.0].indices.contains(&index));
            fits.then(|| (index, width, super::Linear::default().plus(-sign, &rest)))
        };
        let (index, width, value) = form.terms.iter().filter_map(solve).min_by_key(|all| all.1)?;
        let [given, solved] = if index == b { ranges } else { [ranges[1], ranges[0]] };
        let is_harmless = self.is_harmless_between(statement, extents, comparison, ranges);
        is_harmless.then(|| Equation { given, solved, width, value: self.sum(&value) })
    }

    /// The end of a range that has points is positive, so `(i + 1) % n` cannot fail.
    fn is_harmless_between(
        &mut self,
        statement: &Statement,
        extents: &Extents,
        root: Expr,
        ranges: [Range; 2],
    ) -> bool {
        let undivided = self.rewrite(root, |program, expr, args| {
            let is_end = |range: &Range| {
                let end = &program.graph[range.end];
                let is_clamped =
                    end.op == Op::Prim(Prim::Max) && program.as_int(end.args[1]) == Some(0);
                extents.equal(program, args[1], range.end) || is_clamped && end.args[0] == args[1]
            };
            let divides = matches!(program.as_prim(expr), Some(Prim::Div | Prim::Rem))
                && ranges.iter().any(is_end);
            divides.then(|| program.prim(Prim::Xor, args))
        });
        extents.is_harmless(self, statement, undivided)
    }
}
