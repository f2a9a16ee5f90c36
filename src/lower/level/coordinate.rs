//! One column of a sorted list of tuples. In all but the last, a coordinate repeats, and its
//! entry is the first of the stretch.

use super::{Array, Fibre, LevelCode, Position};
use crate::loops::{Builder, Sum, Value};
use crate::tensor::Tier;

pub(super) struct Coordinate {
    pub tier: Tier,
    /// The level's `indptr`, if it has one.
    pub first: Array,
    pub coordinates: Array,
}

impl LevelCode for Coordinate {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        match parent.end {
            Some(end) => [b.total(parent.at.clone()), end],
            None if self.tier.is_root => [b.word(0), self.coordinates.len],
            None => self.first.range(b, &parent.at),
        }
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.coordinates.load(b, entry)
    }

    fn position(&self, b: &mut Builder, fibre: &Fibre, entry: Sum, _: Value) -> Position {
        let end = self.tier.joins_below.then(|| {
            let entry = b.total(entry.clone());
            self.next(b, fibre, entry)
        });
        Position { end, ..Position::stored(b, entry) }
    }

    fn next(&self, b: &mut Builder, fibre: &Fibre, entry: Value) -> Value {
        let after = b.offset(entry, 1);
        if !self.tier.joins_below {
            return after;
        }
        let coordinate = self.start(b, entry.into());
        let following = b.offset(coordinate, 1);
        self.seek(b, fibre, after, following)
    }
}
