//! A level whose entries are aligned blocks. The last may be cut off by the extent.

use super::compressed::Compressed;
use super::{Fibre, LevelCode, Position};
use crate::loops::{Builder, Sum, Value};

pub(super) struct Blocked {
    pub list: Compressed,
    pub size: i64,
    pub extent: Value,
}

impl LevelCode for Blocked {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        self.list.entries(b, parent)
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

    fn position(&self, b: &mut Builder, _: &Fibre, entry: Sum, coordinate: Value) -> Position {
        let (start, entry) = (self.start(b, entry.clone()), b.total(entry));
        let position = b.scale(entry, self.size);
        let at = Sum { terms: [b.sub(position, start), coordinate][..].into(), constant: 0 };
        Position::stored(b, at)
    }
}
