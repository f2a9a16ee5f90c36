//! The loop IR that each kind of level needs. A tensor is a stack of levels, and a dense tensor is
//! no exception.
//!
//! The coordinates under one parent are a *fibre*: a sorted sequence of entries, each of which
//! covers a stretch of coordinates. Loops and searches are written once, in those terms.

mod banded;
mod bitmap;
mod blocked;
mod compressed;
mod coordinate;
mod dense;
mod hash;
mod runs;
mod search;

use smallvec::SmallVec;

use super::TensorWords;
use crate::loops::{Address, Build, Builder, Likelihood, Stability, Sum, Value};
use crate::tensor::{Capabilities, DType, IndexWidth, Level, TensorType};

/// Where a walk down the levels of a tensor has come to.
#[derive(Clone)]
pub(super) struct Position {
    pub at: Sum,
    /// The end of the stretch of its list that a coordinate level hands down.
    pub end: Option<Value>,
    /// Unless this holds, nothing is stored, and the position must not be followed.
    pub present: Value,
    /// The element, if it was found in a workspace and not by its position.
    pub value: Option<Value>,
}

impl Position {
    pub fn root(b: &mut Builder) -> Position {
        Position::stored(b, Sum::default())
    }

    pub fn stored(b: &mut Builder, at: Sum) -> Position {
        Position { at, end: None, present: b.truth(true), value: None }
    }

    pub fn absent(b: &mut Builder) -> Position {
        Position { present: b.truth(false), ..Position::root(b) }
    }

    /// The position that `find` gives if `test` holds, or else one that is absent.
    pub fn only_if(
        b: &mut Builder,
        test: Value,
        find: impl FnOnce(&mut Builder) -> Position,
    ) -> Position {
        match b.integer(test) {
            Some(0) => return Position::absent(b),
            Some(_) => return find(b),
            None => {}
        }
        let (mut find, mut parts) = (Some(find), 0);
        let found = b.branch(test, Likelihood::Usual, |b, _| {
            let Some(Position { at, end, present, .. }) = find.take().map(|find| find(b)) else {
                return [b.truth(false), b.word(0), b.word(0)][..parts].into();
            };
            let all: Vec<_> = [present, b.total(at)].into_iter().chain(end).collect();
            parts = all.len();
            all
        });
        Position { present: found[0], at: found[1].into(), end: found.get(2).copied(), value: None }
    }
}

/// The entries under one parent.
#[derive(Clone)]
pub(super) struct Fibre {
    pub parent: Sum,
    pub begin: Value,
    pub end: Value,
}

/// One index array.
#[derive(Clone, Copy)]
struct Array {
    address: Value,
    len: Value,
    width: IndexWidth,
    stability: Stability,
}

impl Array {
    /// Validation has ruled out negative entries, so all are read as unsigned.
    fn load(self, b: &mut Builder, position: Sum) -> Value {
        let entry =
            b.load(index_type(self.width), Address::of(self.address, position), self.stability);
        b.cast(entry, DType::I64)
    }

    /// Two neighbours of an `indptr`.
    fn range(self, b: &mut Builder, position: &Sum) -> [Value; 2] {
        [0, 1].map(|next| self.load(b, position.shifted(next)))
    }
}

pub(super) fn index_type(width: IndexWidth) -> DType {
    if width == IndexWidth::Bits32 { DType::U32 } else { DType::I64 }
}

/// What one kind of level must say. Each method takes a parent that is present, and an entry within its fibre.
pub(super) trait LevelCode {
    /// The first entry under `parent`, and the end of them.
    fn entries(&self, b: &mut Builder, parent: &Position) -> [Value; 2];

    /// The first coordinate of an entry.
    fn start(&self, b: &mut Builder, entry: Sum) -> Value;

    /// The number of entries of all fibres, if [`start`](Self::start) takes any number below it.
    fn list_len(&self) -> Option<Value> {
        None
    }

    /// The last coordinate of an entry.
    fn last(&self, b: &mut Builder, entry: Sum) -> Value {
        self.start(b, entry)
    }

    /// The position of a coordinate that the entry covers.
    fn position(&self, b: &mut Builder, _: &Fibre, entry: Sum, _coordinate: Value) -> Position {
        Position::stored(b, entry)
    }

    fn next(&self, b: &mut Builder, _: &Fibre, entry: Value) -> Value {
        let one = b.word(1);
        b.advance(entry, one)
    }

    /// The first entry from `from` on that reaches `coordinate`, or the fibre's end. Either of them
    /// may be out of range.
    fn seek(&self, b: &mut Builder, fibre: &Fibre, from: Value, coordinate: Value) -> Value {
        search::gallop(self, b, [from, fibre.end], coordinate)
    }

    /// The position of a coordinate within the extent.
    fn locate(&self, b: &mut Builder, parent: &Position, coordinate: Sum) -> Position {
        search::locate(self, b, parent, coordinate)
    }
}

/// One level of one tensor.
pub(super) struct TensorLevel {
    pub axis: usize,
    pub can: Capabilities,
    pub code: Box<dyn LevelCode>,
}

impl TensorLevel {
    /// Level 0 is the outermost.
    pub fn new(ty: &TensorType, words: &TensorWords, depth: usize) -> TensorLevel {
        let Some(storage) = &ty.storage else {
            let code = Box::new(dense::Dense::Strided(words.strides[depth]));
            return TensorLevel { axis: depth, can: Level::Dense.capabilities(), code };
        };
        let tier = storage.tiers[depth];
        let array = |at: usize| Array {
            address: words.arrays[2 * at + 1],
            len: words.arrays[2 * at + 2],
            width: storage.width(at),
            stability: Stability::Guarded,
        };
        let (arrays, extent): (SmallVec<[Array; 3]>, _) =
            (tier.arrays().map(array).collect(), words.shape[tier.axis]);
        let list = || compressed::Compressed { starts: arrays[0], coordinates: arrays[1] };
        let code: Box<dyn LevelCode> = match tier.level {
            Level::Dense => Box::new(dense::Dense::Packed(extent)),
            Level::Compressed => Box::new(list()),
            Level::Coordinate => Box::new(coordinate::Coordinate {
                tier,
                first: arrays[0],
                coordinates: arrays[arrays.len() - 1],
            }),
            Level::Hash => Box::new(hash::Hash { list: list(), table: arrays[2] }),
            Level::Bitmap => Box::new(bitmap::Bitmap { bits: arrays[0], extent }),
            Level::RunLength => Box::new(runs::Runs { list: list(), ends: arrays[2] }),
            Level::Banded => Box::new(banded::Banded { starts: arrays[0], firsts: arrays[1] }),
            Level::Blocked(size) => {
                Box::new(blocked::Blocked { list: list(), size: size as i64, extent })
            }
        };
        TensorLevel { axis: tier.axis, can: tier.capabilities(), code }
    }

    /// A dense vector of sorted keys as a list, which can only be searched.
    pub fn of_keys(words: &TensorWords) -> TensorLevel {
        let keys = Array {
            address: words.data,
            len: words.shape[0],
            width: IndexWidth::Bits64,
            stability: Stability::Changing,
        };
        TensorLevel {
            axis: 0,
            can: Level::Compressed.capabilities(),
            code: Box::new(compressed::Compressed { starts: keys, coordinates: keys }),
        }
    }

    /// The fibre under a parent. It is empty if that is absent.
    pub fn fibre(&self, b: &mut Builder, parent: &Position) -> Fibre {
        let entries = b.branch(parent.present, Likelihood::Usual, |b, is_present| {
            if is_present { self.code.entries(b, parent).into() } else { vec![b.word(0); 2] }
        });
        Fibre { parent: parent.at.clone(), begin: entries[0], end: entries[1] }
    }

    /// The first of some listed entries that reaches a coordinate, or their end.
    pub fn scan(&self, b: &mut Builder, entries: [Value; 2], coordinate: Value) -> Value {
        search::scan(&*self.code, b, entries, coordinate)
    }

    /// The position of a coordinate, which must be within the extent if the parent is present.
    pub fn locate(&self, b: &mut Builder, parent: Position, coordinate: Sum) -> Position {
        if self.can.is_full {
            return Position {
                present: parent.present,
                ..self.code.locate(b, &parent, coordinate)
            };
        }
        Position::only_if(b, parent.present, |b| self.code.locate(b, &parent, coordinate))
    }
}
