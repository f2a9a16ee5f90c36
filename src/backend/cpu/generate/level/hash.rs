//! A compressed level whose table leads from a coordinate to its entry.

use super::compressed::Compressed;
use super::{Array, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Value};
use crate::tensor::{DType, HASH_FACTORS};
use crate::world::Prim;

pub(super) struct Hash {
    pub list: Compressed,
    pub table: Array,
}

impl Level for Hash {
    fn traits(&self) -> Traits {
        Traits { is_direct: true, ..Traits::LIST }
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        self.list.entries(g, parent)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.list.start(b, entry)
    }

    fn locate(&self, g: &mut Generator<'_>, parent: &Position, coordinate: Sum) -> Position {
        let ([begin, end], b) = (self.entries(g, parent), &mut g.b);
        let (parent, coordinate) = (parent.at.clone().value(b), coordinate.value(b));
        let spread = b.scale(parent, HASH_FACTORS[0] as i64);
        let sum = b.add(spread, coordinate);
        let mixed = b.scale(sum, HASH_FACTORS[1] as i64);
        let bits = b.bitcast(mixed, DType::U64);
        let high = b.shift(Prim::Shr, bits, 32);
        let high = b.bitcast(high, DType::I64);
        let (hash, mask) = (b.xor(mixed, high), b.offset(self.table.len, -1));
        // The outcome is -2 while the search goes on, and then what the last slot gives: -1 or an entry.
        let (searching, missing, length) = (b.word(-2), b.word(-1), b.sub(end, begin));
        let found = g.repeat(&[searching, hash], &[(0, missing)], |g, carried| {
            let slot = g.b.and(carried[1], mask);
            let held = self.table.load(&mut g.b, slot.into());
            let entry = g.b.offset(held, -1);
            let offset = g.b.sub(entry, begin);
            let is_own = g.b.within(offset, length);
            let outcome = g.branch(is_own, false, |g, is_own| {
                let ends = match is_own {
                    true => {
                        let own = self.start(&mut g.b, entry.into());
                        g.b.eq(own, coordinate)
                    }
                    false => g.b.eq(entry, missing),
                };
                vec![g.b.select(ends, entry, searching)]
            });
            vec![outcome[0], g.b.offset(slot, 1)]
        })[0];
        Position { present: g.b.lt(missing, found), ..Position::stored(&mut g.b, found.into()) }
    }
}
