//! A level with at most one entry under each parent. The entry's number is the parent's position.

use super::{Array, Fibre, LevelCode, Position};
use crate::loops::{Builder, Sum, Value};

pub(super) struct Banded {
    pub starts: Array,
    pub firsts: Array,
}

impl Banded {
    fn place(&self, b: &mut Builder, entry: Sum, mut at: Sum) -> Position {
        let (position, first) = (self.starts.load(b, entry.clone()), self.firsts.load(b, entry));
        at.terms.push(b.sub(position, first));
        Position::stored(b, at)
    }
}

impl LevelCode for Banded {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        let ([start, end], entry) = (self.starts.range(b, &parent.at), b.total(parent.at.clone()));
        let is_filled = b.lt(start, end);
        let count = b.count_if(is_filled);
        [entry, b.add(entry, count)]
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.firsts.load(b, entry)
    }

    fn last(&self, b: &mut Builder, entry: Sum) -> Value {
        let ([start, end], first) = (self.starts.range(b, &entry), self.firsts.load(b, entry));
        let length = b.sub(end, start);
        let past = b.add(first, length);
        b.offset(past, -1)
    }

    fn position(&self, b: &mut Builder, _: &Fibre, entry: Sum, coordinate: Value) -> Position {
        self.place(b, entry, coordinate.into())
    }

    fn locate(&self, b: &mut Builder, parent: &Position, coordinate: Sum) -> Position {
        let ([start, end], first) =
            (self.starts.range(b, &parent.at), self.firsts.load(b, parent.at.clone()));
        let at = b.total(coordinate.clone());
        let (offset, length) = (b.sub(at, first), b.sub(end, start));
        Position {
            present: b.within(offset, length),
            ..self.place(b, parent.at.clone(), coordinate)
        }
    }
}
