//! A level that lists the coordinates under each parent, in increasing order.

use super::{Generator, Level, Sum};
use crate::machine::{Builder, Motion, Type, Value};
use crate::tensor::{DType, IndexWidth, Scalar};
use crate::world::Prim;

type Array = (Value, IndexWidth);

pub(super) struct Compressed {
    pub positions: Array,
    pub coordinates: Array,
}

/// Validation has ruled out negative entries, so all are read as unsigned.
fn load(b: &mut Builder, (array, width): Array, position: Sum) -> Value {
    let dtype = if width == IndexWidth::Bits32 { DType::U32 } else { DType::I64 };
    let address = position.address(b, array, dtype);
    let entry = b.load(Type::scalar(dtype), address, None, Motion::Pinned);
    b.convert(entry, DType::I64)
}

impl Level for Compressed {
    /// Searches by bisection for the first entry that is not below the coordinate.
    fn locate(
        &self,
        generator: &mut Generator<'_>,
        parent: Sum,
        coordinate: Sum,
    ) -> (Sum, Option<Value>) {
        let b = &mut generator.b;
        let (entries, wanted) = (self.entries(b, parent), coordinate.value(b));
        let carried = b.begin_loop(&entries);
        let (low, high) = (carried[0], carried[1]);
        let sum = b.add(low, high);
        let middle = b.shift(Prim::Shr, sum, 1);
        let found = load(b, self.coordinates, middle.into());
        let (below, after) = (b.lt(found, wanted), b.offset(middle, 1));
        let next = [b.select(below, after, low), b.select(below, high, middle)];
        b.end_loop(&carried, &entries, &next, [low, high]);
        let exists = b.lt(low, entries[1]);
        let stored = generator.branch(exists, false, |this, exists| {
            if !exists {
                return vec![this.b.constant(Scalar::Bool(false))];
            }
            let found = load(&mut this.b, self.coordinates, low.into());
            vec![this.b.eq(found, wanted)]
        });
        (low.into(), Some(stored[0]))
    }

    fn entries(&self, b: &mut Builder, parent: Sum) -> [Value; 2] {
        [0, 1].map(|next| {
            load(b, self.positions, Sum { constant: parent.constant + next, ..parent.clone() })
        })
    }

    fn entry(&self, b: &mut Builder, _: Sum, entry: Value) -> (Value, Sum) {
        (load(b, self.coordinates, entry.into()), entry.into())
    }
}
