//! Proves subscripts to be in range from the loops around them, which spares a look-up its checks.

use crate::ir::{Expr, Extents, Linear, Op, Program};

/// Beyond this, a constant is not followed. So nothing that has bounds has wrapped.
const GREATEST_SHIFT: i64 = 1 << 20;

/// A value lies in `least..extent + excess`.
#[derive(Clone, Copy)]
pub(super) struct Span {
    least: i64,
    extent: Expr,
    excess: i64,
}

impl Span {
    pub fn of_axis(extent: Expr) -> Span {
        Span { least: 0, extent, excess: 0 }
    }
}

/// The spans of scalars in the open blocks. One may have several, in terms of different extents.
#[derive(Clone)]
pub(super) struct Bounds {
    extents: Extents,
    spans: Vec<(Expr, Span)>,
}

impl Bounds {
    pub fn new(extents: &Extents) -> Bounds {
        Bounds { extents: extents.clone(), spans: Vec::new() }
    }

    pub fn learn(&mut self, scalar: Expr, spans: impl IntoIterator<Item = Span>) {
        self.spans.extend(spans.into_iter().map(|span| (scalar, span)));
    }

    /// Whether a loop around goes along an axis.
    pub fn has_any(&self) -> bool {
        !self.spans.is_empty()
    }

    fn of_term(&self, program: &Program, term: Expr) -> Vec<Span> {
        let is_extent = matches!(program.graph[term].op, Op::Extent(..));
        let own = is_extent.then_some(Span { least: 0, extent: term, excess: 1 });
        self.spans.iter().filter(|known| known.0 == term).map(|known| known.1).chain(own).collect()
    }

    /// The spans of a scalar that is shifted, or that is taken from its extent.
    pub fn of(&self, program: &Program, &Linear { ref terms, constant }: &Linear) -> Vec<Span> {
        let mut spans = match terms[..] {
            _ if constant.unsigned_abs() > GREATEST_SHIFT as u64 => Vec::new(),
            [(term, 1)] => self.of_term(program, term),
            [(extent, 1), (term, -1)] | [(term, -1), (extent, 1)] => {
                let spans = self.of_term(program, term).into_iter();
                spans
                    .filter(|span| self.extents.equal(program, span.extent, extent))
                    .map(|span| Span { least: 1 - span.excess, extent, excess: 1 - span.least })
                    .collect()
            }
            _ => Vec::new(),
        };
        for span in &mut spans {
            (span.least, span.excess) = (span.least + constant, span.excess + constant);
        }
        spans
    }

    fn least(&self, program: &Program, form: &Linear) -> Option<i64> {
        let constant = form.as_constant().filter(|at| at.unsigned_abs() <= GREATEST_SHIFT as u64);
        constant.or_else(|| self.of(program, form).iter().map(|span| span.least).max())
    }

    /// The spans of a loop's counter.
    pub fn of_counter(&self, program: &Program, range: [Expr; 2]) -> Vec<Span> {
        let [start, end] = range.map(|bound| program.linear(bound));
        let Some(least) = self.least(program, &start) else { return Vec::new() };
        let below = |span: Span| Span { least, excess: span.excess - 1, ..span };
        self.of(program, &end).into_iter().map(below).collect()
    }

    pub fn is_natural(&self, program: &Program, form: &Linear) -> bool {
        self.least(program, form).is_some_and(|least| least >= 0)
    }

    pub fn is_within(&self, program: &Program, form: &Linear, extent: Expr) -> bool {
        let is_below = |span: &Span| {
            let difference = self.extents.difference(program, span.extent, extent);
            difference.is_some_and(|difference| difference + span.excess <= 0)
        };
        self.is_natural(program, form) && self.of(program, form).iter().any(is_below)
    }
}
