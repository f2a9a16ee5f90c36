//! Turns inequalities between indices, and bands, into bounds of loops.

use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::level::Sum;
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::Value;
use crate::ir::{Expr, IndexId, Inequality};
use crate::tensor::Scalar;
use crate::world::Prim;

/// Offsets below this magnitude cannot make either side of an inequality wrap.
const MODERATE: i64 = 1 << 60;

impl Generator<'_> {
    /// The inequality, if the loop at `front` is the last that it needs.
    pub(super) fn closing(&self, walk: &Walk<'_>, front: &Front, atom: Expr) -> Option<Inequality> {
        self.program.inequality(atom).filter(|_| walk.depth_of(self, atom) == front.depth + 1)
    }

    /// The part of `range` that the conjuncts of the support leave to the loop at `front`.
    pub(super) fn narrowed(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        mut range: [Value; 2],
    ) -> [Value; 2] {
        for atom in self.program.operands_of(Prim::And, walk.traversal().support) {
            if let Some(inequality) = self.closing(walk, front, atom) {
                range = self.solved(front, walk.nest.loops[front.depth].index, &inequality, range);
            }
        }
        for (id, descent) in walk
            .traversal()
            .descents
            .iter()
            .filter(|own| own.1.is_band && own.1.depth == front.depth + 1)
        {
            let cursor = self.uncounted(|this| this.cursor(walk, front, id, descent.is_whole));
            let is_filled = self.b.lt(cursor.fibre.begin, cursor.fibre.end);
            let narrow = |this: &mut Self, is_filled: bool| {
                if !is_filled {
                    return vec![range[0]; 2];
                }
                let entry = Sum::from(cursor.fibre.begin);
                let ends = [
                    cursor.level.start(&mut this.b, entry.clone()),
                    cursor.level.last(&mut this.b, entry),
                ];
                let [first, last] = ends.map(|coordinate| this.b.sub(coordinate, cursor.offset));
                let past = this.b.offset(last, 1);
                vec![this.b.max(range[0], first), this.b.min(range[1], past)]
            };
            let bounds = self.branch(is_filled, false, narrow);
            range = [bounds[0], bounds[1]];
        }
        range
    }

    /// The part of `range` in which `index` may satisfy an inequality. Its bounds lie in `range`.
    pub(super) fn solved(
        &mut self,
        front: &Front,
        index: IndexId,
        inequality: &Inequality,
        range: [Value; 2],
    ) -> [Value; 2] {
        let offsets = [0, 1].map(|side| self.linear(&inequality.offsets[side]).value(&mut self.b));
        let (mut rest, mut slope) = (self.b.sub(offsets[0], offsets[1]), 0);
        for &(other, coefficient) in &inequality.terms {
            match front.points[0].get(other).filter(|_| other != index) {
                Some((value, _)) => {
                    let term = self.b.scale(value, coefficient);
                    rest = self.b.add(rest, term);
                }
                None => slope = coefficient,
            }
        }
        let mut is_exact = self.b.constant(Scalar::Bool(true));
        for offset in offsets.into_iter().filter(|_| !self.program.never_wraps(inequality)) {
            let (shifted, span) = (self.b.offset(offset, MODERATE), self.b.word(2 * MODERATE));
            let is_moderate = self.b.within(shifted, span);
            is_exact = self.b.and(is_exact, is_moderate);
        }
        // Each side says that `slope × index + rest` is at most 0.
        let mut sides = vec![(slope, self.b.offset(rest, i64::from(inequality.prim == Prim::Lt)))];
        sides.extend((inequality.prim == Prim::Eq).then(|| (-slope, self.b.scale(rest, -1))));
        let mut bounds = range;
        for (slope, rest) in sides {
            let negated = self.b.scale(rest, -1);
            let quotient = self.floor_div(negated, slope.abs());
            let bound =
                if slope > 0 { self.b.offset(quotient, 1) } else { self.b.scale(quotient, -1) };
            let (bound, side) = (self.b.max(bound, range[0]), usize::from(slope > 0));
            let bound = self.b.min(bound, range[1]);
            bounds[side] = self.b.select(is_exact, bound, range[side]);
        }
        bounds
    }

    /// Division by a positive constant, rounded down.
    pub(super) fn floor_div(&mut self, word: Value, divisor: i64) -> Value {
        if divisor.count_ones() == 1 {
            return self.b.shift(Prim::Shr, word, divisor.ilog2());
        }
        let (divisor, zero) = (self.b.word(divisor), self.b.word(0));
        let quotient = self.b.div(word, divisor);
        let covered = self.b.mul(quotient, divisor);
        let rest = self.b.sub(word, covered);
        let is_short = self.b.lt(rest, zero);
        let correction = self.b.count_if(is_short);
        self.b.sub(quotient, correction)
    }
}
