//! Simplifies `/` and `%` by constants from the ranges of the indices, as in `(32 * i + j) / 32` with `j` below 32.
//! That turns the subscripts of most reshapes into linear ones.

use super::{Expr, Linear, Op, Program, Range};
use crate::limits::MAX_EXTENT;
use crate::tensor::DType;
use crate::world::Prim;

/// How many divisions deep the bounds of a term are followed.
const DEPTH: usize = 4;

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Linear {
    /// The quotient and the remainder, term by term. A term that does not divide stays whole in the remainder.
    pub fn parted(&self, divisor: i64) -> [Linear; 2] {
        let mut parts = [self.constant.div_euclid(divisor), self.constant.rem_euclid(divisor)]
            .map(Linear::constant);
        for &(term, coefficient) in &self.terms {
            match coefficient % divisor {
                0 => parts[0].add_term(term, coefficient / divisor),
                _ => parts[1].add_term(term, coefficient),
            }
        }
        parts
    }
}

impl Program {
    /// The primitive, the dividend and the divisor, if that is a positive `i64` constant.
    pub fn as_division(&self, expr: Expr) -> Option<(Prim, Expr, i64)> {
        let (prim, args) = (
            self.as_prim(expr).filter(|prim| matches!(prim, Prim::Div | Prim::Rem))?,
            &self.graph[expr].args,
        );
        Some((prim, args[0], self.as_int(args[1]).filter(|&divisor| divisor > 0)?))
    }

    /// The greatest value of a form that is not negative and does not wrap.
    fn greatest(&self, form: &Linear, ranges: &[Range], depth: usize) -> Option<i64> {
        let mut most = Some(form.constant).filter(|&constant| constant >= 0)?;
        for &(term, coefficient) in &form.terms {
            let bound = match (self.graph[term].op, self.as_division(term)) {
                _ if coefficient < 0 => return None,
                (Op::Extent(..), _) => MAX_EXTENT,
                (Op::Index(index), _) => {
                    let range = ranges.iter().find(|range| range.index == index)?;
                    (self.as_int(range.start)? >= 0).then_some(())?;
                    self.as_int(range.end).map_or(MAX_EXTENT, |end| end.max(1) - 1)
                }
                (_, division) => {
                    let (prim, dividend, divisor) = division?;
                    let most =
                        self.greatest(&self.linear(dividend), ranges, depth.checked_sub(1)?)?;
                    if prim == Prim::Div { most / divisor } else { most.min(divisor - 1) }
                }
            };
            most = most.checked_add(coefficient.checked_mul(bound)?)?;
        }
        Some(most)
    }

    pub fn is_natural(&self, form: &Linear, ranges: &[Range]) -> bool {
        self.greatest(form, ranges, DEPTH).is_some()
    }

    /// Something simpler that equals an operation wherever the indices are in their ranges.
    pub fn simpler_quotient(&mut self, expr: Expr, ranges: &[Range]) -> Option<Expr> {
        (self.dtype(expr) == DType::I64).then_some(())?;
        if let (Some(Prim::Max), &[value, zero]) = (self.as_prim(expr), &self.graph[expr].args[..])
        {
            return (self.as_int(zero) == Some(0) && self.is_natural(&self.linear(value), ranges))
                .then_some(value);
        }
        let (prim, dividend, divisor) = self.as_division(expr)?;
        let form = self.linear(dividend);
        self.greatest(&form, ranges, DEPTH)?;
        let [whole, rest] = form.parted(divisor);
        // The terms below a common factor of the divisor and the other terms carry nothing into the quotient.
        let is_carried = |factor: i64| {
            self.greatest(&rest.parted(factor)[1], ranges, DEPTH).is_none_or(|most| most >= factor)
        };
        let factors = rest.terms.iter().map(|term| gcd(divisor, term.1)).chain([divisor]);
        let factor = factors.filter(|&factor| !is_carried(factor)).max().unwrap_or(1);
        (factor > 1 || divisor == 1 || whole != Linear::default()).then_some(())?;
        let [high, low] = rest.parted(factor);
        let operands = [self.sum(&high), self.int(divisor / factor)];
        let inner = self.prim(prim, &operands);
        let inner = self.linear(inner);
        Some(self.sum(&if prim == Prim::Div {
            whole.plus(1, &inner)
        } else {
            low.plus(factor, &inner)
        }))
    }

    /// An expression with all its quotients as simple as the ranges allow.
    pub fn with_simple_quotients(&mut self, root: Expr, ranges: &[Range]) -> Expr {
        self.rewrite(root, |program, expr, args| {
            let rebuilt = program.with_args(expr, args);
            Some(program.simpler_quotient(rebuilt, ranges).unwrap_or(rebuilt))
        })
    }
}
