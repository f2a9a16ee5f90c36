//! A level that lists the coordinates under each parent, in increasing order.

use super::{Array, LevelCode, Position};
use crate::loops::{Builder, Sum, Value};

pub(super) struct Compressed {
    pub starts: Array,
    pub coordinates: Array,
}

impl LevelCode for Compressed {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        self.starts.range(b, &parent.at)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.coordinates.load(b, entry)
    }

    fn list_len(&self) -> Option<Value> {
        Some(self.coordinates.len)
    }
}
