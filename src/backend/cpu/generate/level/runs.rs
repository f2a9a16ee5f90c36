//! A level whose entries are runs. All coordinates of one share its position.

use super::compressed::Compressed;
use super::{Array, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};

pub(super) struct Runs {
    pub list: Compressed,
    pub ends: Array,
}

impl Level for Runs {
    fn traits(&self) -> Traits {
        Traits::STRETCHES
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        self.list.entries(g, parent)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.list.start(b, entry)
    }

    fn last(&self, b: &mut Builder, entry: Sum) -> Value {
        let end = self.ends.load(b, entry);
        b.offset(end, -1)
    }
}
