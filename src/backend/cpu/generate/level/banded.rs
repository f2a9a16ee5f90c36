//! A level with at most one entry under each parent. The entry's number is the parent's position.

use super::{Array, Fibre, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};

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

impl Level for Banded {
    fn traits(&self) -> Traits {
        Traits::STRETCHES
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        let b = &mut g.b;
        let ([start, end], entry) = (self.starts.range(b, &parent.at), parent.at.clone().value(b));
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

    fn position(
        &self,
        g: &mut Generator<'_>,
        _: &Fibre,
        entry: Sum,
        coordinate: Value,
    ) -> Position {
        self.place(&mut g.b, entry, coordinate.into())
    }

    fn locate(&self, g: &mut Generator<'_>, parent: &Position, coordinate: Sum) -> Position {
        let b = &mut g.b;
        let ([start, end], first) =
            (self.starts.range(b, &parent.at), self.firsts.load(b, parent.at.clone()));
        let at = coordinate.clone().value(b);
        let (offset, length) = (b.sub(at, first), b.sub(end, start));
        Position {
            present: b.within(offset, length),
            ..self.place(b, parent.at.clone(), coordinate)
        }
    }
}
