//! A level with a bit for each coordinate. An entry's number is its coordinate.

use super::dense::Dense;
use super::{Array, Fibre, Generator, Level, Position, Sum, Traits};
use crate::backend::cpu::machine::{Builder, Motion, Op, Type, Value};
use crate::tensor::DType;
use crate::world::Prim;

pub(super) struct Bitmap {
    pub bits: Array,
    pub extent: Value,
}

impl Bitmap {
    /// The bits from a coordinate within the extent to the end of its word.
    fn bits_from(&self, b: &mut Builder, parent: &Sum, coordinate: Value) -> Value {
        let (padded, parent) = (b.offset(self.extent, 63), parent.clone().value(b));
        let [words, word] = [padded, coordinate].map(|count| b.shift(Prim::Shr, count, 6));
        let first = b.mul(parent, words);
        let (bits, low) =
            (self.bits.load(b, Sum { terms: [first, word][..].into(), constant: 0 }), b.word(63));
        let bit = b.and(coordinate, low);
        let operands = [bits, bit].map(|word| b.bitcast(word, DType::U64));
        let rest = b.prim(Prim::Shr, &operands);
        b.bitcast(rest, DType::I64)
    }

    /// The first stored coordinate in `from..end`, or `end`.
    fn scan(&self, g: &mut Generator<'_>, parent: &Sum, [from, end]: [Value; 2]) -> Value {
        let [zero, one, low] = [0, 1, 63].map(|value| g.b.word(value));
        let last = g.repeat(&[from, zero], &[(0, end), (1, one)], |g, carried| {
            let bits = self.bits_from(&mut g.b, parent, carried[0]);
            let any = g.b.ne(bits, zero);
            g.branch(any, false, |g, any| match any {
                true => {
                    let skipped = g.b.emit(Op::LowestBit, Type::WORD, &[bits], Motion::Pinned);
                    vec![g.b.add(carried[0], skipped), one]
                }
                false => {
                    let last = g.b.or(carried[0], low);
                    vec![g.b.offset(last, 1), zero]
                }
            })
        });
        g.b.min(last[0], end)
    }
}

impl Level for Bitmap {
    fn traits(&self) -> Traits {
        Traits { is_list: false, is_direct: true, ..Traits::LIST }
    }

    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2] {
        let zero = g.b.word(0);
        [self.scan(g, &parent.at, [zero, self.extent]), self.extent]
    }

    fn start(&self, b: &mut Builder, entry: Sum) -> Value {
        entry.value(b)
    }

    fn position(&self, g: &mut Generator<'_>, fibre: &Fibre, entry: Sum, _: Value) -> Position {
        let parent = Position::stored(&mut g.b, fibre.parent.clone());
        Dense::Packed(self.extent).locate(g, &parent, entry)
    }

    fn next(&self, g: &mut Generator<'_>, fibre: &Fibre, entry: Value) -> Value {
        let after = g.b.offset(entry, 1);
        self.scan(g, &fibre.parent, [after, fibre.end])
    }

    fn seek(&self, g: &mut Generator<'_>, fibre: &Fibre, from: Value, coordinate: Value) -> Value {
        let from = g.b.max(from, coordinate);
        self.scan(g, &fibre.parent, [from, fibre.end])
    }

    fn locate(&self, g: &mut Generator<'_>, parent: &Position, coordinate: Sum) -> Position {
        let (at, one) = (coordinate.clone().value(&mut g.b), g.b.word(1));
        let bits = self.bits_from(&mut g.b, &parent.at, at);
        let bit = g.b.and(bits, one);
        Position {
            present: g.b.eq(bit, one),
            ..Dense::Packed(self.extent).locate(g, parent, coordinate)
        }
    }
}
