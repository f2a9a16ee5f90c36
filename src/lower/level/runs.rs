//! A level whose entries are runs. All coordinates of one share its position.

use super::compressed::Compressed;
use super::{Array, LevelCode, Position};
use crate::loops::{Builder, Sum, Value};

pub(super) struct Runs {
    pub list: Compressed,
    pub ends: Array,
}

impl LevelCode for Runs {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        self.list.entries(b, parent)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.list.start(b, entry)
    }

    fn last(&self, b: &mut Builder, entry: Sum) -> Value {
        let end = self.ends.load(b, entry);
        b.offset(end, -1)
    }
}
