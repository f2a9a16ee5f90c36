//! Turns inequalities between indices, and bands, into bounds of loops.

use crate::ir::{Expr, Inequality};
use crate::loops::{Build, Builder, Likelihood, Sum, Value};
use crate::lower::nest::{Front, NestLowering};
use crate::world::Prim;

/// Offsets below this magnitude cannot make either side of an inequality wrap.
const MODERATE: i64 = 1 << 60;

impl NestLowering<'_> {
    /// The inequality, if the loop at `front` is the last that it needs.
    pub(super) fn closing(&self, front: &Front, atom: Expr) -> Option<Inequality> {
        self.cx.program.inequality(atom).filter(|_| self.depth_of(atom) == front.depth + 1)
    }

    /// The part of `range` that the conjuncts of the support leave to the loop at `front`.
    pub(super) fn narrowed(&mut self, front: &Front, mut range: [Value; 2]) -> [Value; 2] {
        let traversal = self.traversal();
        for atom in self.cx.program.operands_of(Prim::And, traversal.support) {
            if let Some(inequality) = self.closing(front, atom) {
                range = self.solved(front, &inequality, range);
            }
        }
        for (id, band) in traversal
            .iterators
            .iter()
            .filter(|(_, iterator)| iterator.is_band && iterator.depth == front.depth + 1)
        {
            let cursor = self.cursor(front, id, band.is_whole);
            let narrow = |b: &mut Builder, is_filled: bool| {
                if !is_filled {
                    return vec![range[0]; 2];
                }
                let (entry, code) = (Sum::from(cursor.fibre.begin), &cursor.level.code);
                let [first, last] = [code.start(b, entry.clone()), code.last(b, entry)]
                    .map(|at| b.sub(at, cursor.offset));
                let past = b.offset(last, 1);
                vec![b.max(range[0], first), b.min(range[1], past)]
            };
            let is_filled = self.b.lt(cursor.fibre.begin, cursor.fibre.end);
            let bounds = self.b.branch(is_filled, Likelihood::Usual, narrow);
            range = [bounds[0], bounds[1]];
        }
        range
    }

    /// The part of `range` in which the index of the loop at `front` may satisfy an inequality. Its bounds lie in `range`.
    pub(super) fn solved(
        &mut self,
        front: &Front,
        inequality: &Inequality,
        range: [Value; 2],
    ) -> [Value; 2] {
        let (index, offsets) = (
            self.next_loop(front).index,
            [0, 1].map(|side| self.at(front).linear_value(&inequality.offsets[side])),
        );
        let b = &mut *self.b;
        let (mut rest, mut slope) = (b.sub(offsets[0], offsets[1]), 0);
        for &(other, coefficient) in &inequality.terms {
            match front.point.get(other).filter(|_| other != index) {
                Some(value) => {
                    let term = b.scale(value, coefficient);
                    rest = b.add(rest, term);
                }
                None => slope = coefficient,
            }
        }
        let doubtful = if self.cx.program.never_wraps(inequality) { &[] } else { &offsets[..] };
        let tests: Vec<_> =
            doubtful.iter().map(|&offset| b.is_moderate(offset, MODERATE)).collect();
        let is_exact = b.all(&tests);
        // Each side says that `slope × index + rest` is at most 0.
        let mut sides = vec![(slope, b.offset(rest, i64::from(inequality.prim == Prim::Lt)))];
        sides.extend((inequality.prim == Prim::Eq).then(|| (-slope, b.scale(rest, -1))));
        let mut bounds = range;
        for (slope, rest) in sides {
            let negated = b.scale(rest, -1);
            let quotient = b.floor_div(negated, slope.abs());
            let bound = if slope > 0 { b.offset(quotient, 1) } else { b.scale(quotient, -1) };
            let (bound, side) = (b.max(bound, range[0]), usize::from(slope > 0));
            let bound = b.min(bound, range[1]);
            bounds[side] = b.select(is_exact, bound, range[side]);
        }
        bounds
    }
}
