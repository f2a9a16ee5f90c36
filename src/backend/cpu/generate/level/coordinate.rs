//! One column of a sorted list of tuples. In all but the last, a coordinate repeats, and its
//! entry is the first of the stretch.

use super::{Array, Fibre, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};
use crate::tensor::Tier;

pub(super) struct Coordinate {
    pub tier: Tier,
    /// The level's `indptr`, if it has one.
    pub first: Array,
    pub coordinates: Array,
}

impl Level for Coordinate {
    fn traits(&self) -> Traits {
        Traits { is_list: !self.tier.joins_below, ..Traits::LIST }
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        match parent.end {
            Some(end) => [parent.at.clone().value(&mut g.b), end],
            None if self.tier.is_root => [g.b.word(0), self.coordinates.len],
            None => self.first.range(&mut g.b, &parent.at),
        }
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.coordinates.load(b, entry)
    }

    fn position(&self, g: &mut Generator<'_>, fibre: &Fibre, entry: Sum, _: Value) -> Position {
        let end = self.tier.joins_below.then(|| {
            let entry = entry.clone().value(&mut g.b);
            self.next(g, fibre, entry)
        });
        Position { end, ..Position::stored(&mut g.b, entry) }
    }

    fn next(&self, g: &mut Generator<'_>, fibre: &Fibre, entry: Value) -> Value {
        let after = g.b.offset(entry, 1);
        if !self.tier.joins_below {
            return after;
        }
        let own = self.start(&mut g.b, entry.into());
        let following = g.b.offset(own, 1);
        self.seek(g, fibre, after, following)
    }
}
