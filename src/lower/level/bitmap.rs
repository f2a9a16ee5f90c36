//! A level with a bit for each coordinate. An entry's number is its coordinate.

use super::dense::Dense;
use super::{Array, Fibre, LevelCode, Position};
use crate::loops::{Build, Builder, Likelihood, Op, Sum, Type, Value};

pub(super) struct Bitmap {
    pub bits: Array,
    pub extent: Value,
}

impl Bitmap {
    /// The bits from a coordinate within the extent to the end of its word.
    fn bits_from(&self, b: &mut Builder, parent: &Sum, coordinate: Value) -> Value {
        let (padded, parent) = (b.offset(self.extent, 63), b.total(parent.clone()));
        let [words, word] = [padded, coordinate].map(|count| b.floor_div(count, 64));
        let first = b.mul(parent, words);
        let (bits, low) =
            (self.bits.load(b, Sum { terms: [first, word][..].into(), constant: 0 }), b.word(63));
        let bit = b.and(coordinate, low);
        b.emit(Op::ShiftDown, Type::WORD, &[bits, bit])
    }

    /// The first stored coordinate in `from..end`, or `end`.
    fn scan(&self, b: &mut Builder, parent: &Sum, [from, end]: [Value; 2]) -> Value {
        let [zero, one, low] = [0, 1, 63].map(|value| b.word(value));
        let last = b.repeat(&[from, zero], &[(0, end), (1, one)], |b, carried| {
            let bits = self.bits_from(b, parent, carried[0]);
            let any = b.ne(bits, zero);
            b.branch(any, Likelihood::Usual, |b, any| match any {
                true => {
                    let skipped = b.emit(Op::LowestBit, Type::WORD, &[bits]);
                    vec![b.add(carried[0], skipped), one]
                }
                false => {
                    let last = b.or(carried[0], low);
                    vec![b.offset(last, 1), zero]
                }
            })
        });
        b.min(last[0], end)
    }
}

impl LevelCode for Bitmap {
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2] {
        let zero = b.word(0);
        [self.scan(b, &parent.at, [zero, self.extent]), self.extent]
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        b.total(entry)
    }

    fn position(&self, b: &mut Builder, fibre: &Fibre, entry: Sum, _: Value) -> Position {
        let parent = Position::stored(b, fibre.parent.clone());
        Dense::Packed(self.extent).locate(b, &parent, entry)
    }

    fn next(&self, b: &mut Builder, fibre: &Fibre, entry: Value) -> Value {
        let after = b.offset(entry, 1);
        self.scan(b, &fibre.parent, [after, fibre.end])
    }

    fn seek(&self, b: &mut Builder, fibre: &Fibre, from: Value, coordinate: Value) -> Value {
        let from = b.max(from, coordinate);
        self.scan(b, &fibre.parent, [from, fibre.end])
    }

    fn locate(&self, b: &mut Builder, parent: &Position, coordinate: Sum) -> Position {
        let (at, one) = (b.total(coordinate.clone()), b.word(1));
        let bits = self.bits_from(b, &parent.at, at);
        let bit = b.and(bits, one);
        Position {
            present: b.eq(bit, one),
            ..Dense::Packed(self.extent).locate(b, parent, coordinate)
        }
    }
}
