//! A compressed level whose table leads from a coordinate to its entry.

use super::compressed::Compressed;
use super::{Array, LevelCode, Position};
use crate::loops::{Build, Builder, Likelihood, Op, Sum, Type, Value};
use crate::tensor::HASH_FACTORS;

pub(super) struct Hash {
    pub list: Compressed,
    pub table: Array,
}

impl LevelCode for Hash {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        self.list.entries(b, parent)
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        self.list.start(b, entry)
    }

    fn locate(&self, b: &mut Builder, parent: &Position, coordinate: Sum) -> Position {
        let [begin, end] = self.entries(b, parent);
        let (parent, coordinate) = (b.total(parent.at.clone()), b.total(coordinate));
        let spread = b.scale(parent, HASH_FACTORS[0] as i64);
        let sum = b.add(spread, coordinate);
        let mixed = b.scale(sum, HASH_FACTORS[1] as i64);
        let half = b.word(32);
        let high = b.emit(Op::ShiftDown, Type::WORD, &[mixed, half]);
        let (hash, mask) = (b.xor(mixed, high), b.offset(self.table.len, -1));
        // The outcome is -2 while the search goes on, and then what the last slot gives: -1 or an entry.
        let (searching, missing, length) = (b.word(-2), b.word(-1), b.sub(end, begin));
        let found = b.repeat(&[searching, hash], &[(0, missing)], |b, carried| {
            let slot = b.and(carried[1], mask);
            let held = self.table.load(b, slot.into());
            let entry = b.offset(held, -1);
            let offset = b.sub(entry, begin);
            let is_in_fibre = b.within(offset, length);
            let outcome = b.branch(is_in_fibre, Likelihood::Usual, |b, is_in_fibre| {
                let ends = match is_in_fibre {
                    true => {
                        let stored = self.start(b, entry.into());
                        b.eq(stored, coordinate)
                    }
                    false => b.eq(entry, missing),
                };
                vec![b.select(ends, entry, searching)]
            });
            vec![outcome[0], b.offset(slot, 1)]
        })[0];
        Position { present: b.lt(missing, found), ..Position::stored(b, found.into()) }
    }
}
