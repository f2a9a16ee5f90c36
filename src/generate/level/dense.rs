//! A level that holds every coordinate, a stride apart.

use super::{Generator, Level, Sum};
use crate::machine::{Builder, Value};

pub(super) struct Dense {
    pub extent: Value,
    pub stride: Value,
}

impl Dense {
    fn position(&self, b: &mut Builder, mut parent: Sum, coordinate: Sum) -> Sum {
        if b.function.integer(self.stride) == Some(1) {
            parent.terms.extend(coordinate.terms);
            parent.constant = parent.constant.wrapping_add(coordinate.constant);
        } else {
            let coordinate = coordinate.value(b);
            parent.terms.push(b.mul(coordinate, self.stride));
        }
        parent
    }
}

impl Level for Dense {
    fn locate(
        &self,
        generator: &mut Generator<'_>,
        parent: Sum,
        coordinate: Sum,
    ) -> (Sum, Option<Value>) {
        (self.position(&mut generator.b, parent, coordinate), None)
    }

    fn entries(&self, b: &mut Builder, _: Sum) -> [Value; 2] {
        [b.word(0), self.extent]
    }

    fn entry(&self, b: &mut Builder, parent: Sum, entry: Value) -> (Value, Sum) {
        (entry, self.position(b, parent, entry.into()))
    }
}
