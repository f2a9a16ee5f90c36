//! A level that lists the coordinates under each parent, in increasing order.

use super::{Array, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};

pub(super) struct Compressed {
    pub starts: Array,
    pub coordinates: Array,
}

impl Level for Compressed {
    fn traits(&self) -> Traits {
        Traits::LIST
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        self.starts.range(&mut g.b, &parent.at)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.coordinates.load(b, entry)
    }

    fn list_len(&self) -> Option<Value> {
        Some(self.coordinates.len)
    }
}
