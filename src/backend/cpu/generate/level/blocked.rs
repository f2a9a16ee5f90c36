//! A level whose entries are aligned blocks. The last may be cut off by the extent.

use super::compressed::Compressed;
use super::{Fibre, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};

pub(super) struct Blocked {
    pub list: Compressed,
    pub size: i64,
    pub extent: Value,
}

impl Level for Blocked {
    fn traits(&self) -> Traits {
        Traits::STRETCHES
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        self.list.entries(g, parent)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        let block = self.list.start(b, entry);
        b.scale(block, self.size)
    }

    fn last(&self, b: &mut Builder, entry: Sum) -> Value {
        let start = self.start(b, entry);
        let [full, last] = [b.offset(start, self.size - 1), b.offset(self.extent, -1)];
        b.min(full, last)
    }

    fn position(
        &self,
        g: &mut Generator<'_>,
        _: &Fibre,
        entry: Sum,
        coordinate: Value,
    ) -> Position {
        let b = &mut g.b;
        let (start, entry) = (self.start(b, entry.clone()), entry.value(b));
        let position = b.scale(entry, self.size);
        let at = Sum { terms: [b.sub(position, start), coordinate][..].into(), constant: 0 };
        Position::stored(b, at)
    }
}
