//! The code that each kind of level needs. A tensor is a stack of levels, and a dense tensor is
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

use super::{Generator, Held};
use crate::backend::cpu::machine::{Address, Builder, Motion, Type, Value};
use crate::ir::TensorId;
use crate::tensor::{self, DType, IndexWidth, Scalar, Tier};

/// A sum of words and a constant. It is kept apart until it becomes an address, so that each
/// term is added in the outermost loop that can, and the constant costs nothing.
#[derive(Clone, Default)]
pub(super) struct Sum {
    pub terms: SmallVec<[Value; 4]>,
    pub constant: i64,
}

impl From<Value> for Sum {
    fn from(value: Value) -> Sum {
        Sum { terms: [value][..].into(), constant: 0 }
    }
}

impl Sum {
    pub fn shifted(&self, by: i64) -> Sum {
        Sum { terms: self.terms.clone(), constant: self.constant + by }
    }

    pub fn value(mut self, b: &mut Builder) -> Value {
        self.terms.sort_by_key(|&term| b.depth(term));
        let constant = b.word(self.constant);
        self.terms.iter().fold(constant, |sum, &term| b.add(term, sum))
    }

    /// The address of the element at this position in an array.
    pub fn address(mut self, b: &mut Builder, array: Value, dtype: DType) -> Address {
        let size = dtype.size() as i64;
        self.terms.retain(|term| {
            let known = b.function.integer(*term);
            self.constant = self.constant.wrapping_add(known.unwrap_or(0));
            known.is_none()
        });
        if self.constant.unsigned_abs() >= 1 << 24 {
            self.terms.push(b.word(std::mem::take(&mut self.constant)));
        }
        self.terms.sort_by_key(|&term| b.depth(term));
        let index = self.terms.pop().unwrap_or_else(|| b.word(0));
        let base = self.terms.iter().fold(array, |base, &term| {
            let bytes = b.scale(term, size);
            b.add(base, bytes)
        });
        Address { base, index, offset: (self.constant * size) as i32 }
    }
}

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
        Position { at, end: None, present: b.constant(Scalar::Bool(true)), value: None }
    }

    pub fn absent(b: &mut Builder) -> Position {
        Position { present: b.constant(Scalar::Bool(false)), ..Position::root(b) }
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
pub(super) struct Array {
    address: Value,
    len: Value,
    width: IndexWidth,
}

impl Array {
    /// Validation has ruled out negative entries, so all are read as unsigned.
    fn load(self, b: &mut Builder, position: Sum) -> Value {
        let dtype = if self.width == IndexWidth::Bits32 { DType::U32 } else { DType::I64 };
        let address = position.address(b, self.address, dtype);
        let entry = b.load(Type::scalar(dtype), address, None, Motion::Pinned);
        b.convert(entry, DType::I64)
    }

    /// Two neighbours of an `indptr`.
    fn range(self, b: &mut Builder, position: &Sum) -> [Value; 2] {
        [0, 1].map(|next| self.load(b, position.shifted(next)))
    }
}

/// What loops may assume of a level.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    /// Each entry is one coordinate.
    pub is_unit: bool,
    /// Besides, the entries are numbered without gaps.
    pub is_list: bool,
    /// A coordinate is found in constant time.
    pub is_direct: bool,
    /// Every coordinate is stored, and finding one reads no memory.
    pub is_full: bool,
}

impl Traits {
    const LIST: Traits = Traits { is_unit: true, is_list: true, is_direct: false, is_full: false };
    const STRETCHES: Traits = Traits { is_unit: false, is_list: false, ..Traits::LIST };
}

/// Each method takes a parent that is present, and an entry within its fibre.
pub(super) trait Level {
    fn traits(&self) -> Traits;

    /// The first entry under `parent`, and the end of them.
    fn entries(&self, g: &mut Generator<'_>, parent: &Position) -> [Value; 2];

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
    fn position(
        &self,
        g: &mut Generator<'_>,
        _: &Fibre,
        entry: Sum,
        _coordinate: Value,
    ) -> Position {
        Position::stored(&mut g.b, entry)
    }

    fn next(&self, g: &mut Generator<'_>, _: &Fibre, entry: Value) -> Value {
        let one = g.b.word(1);
        g.advance(entry, one)
    }

    /// The first entry from `from` on that reaches `coordinate`, or the fibre's end. Either of them
    /// may be out of range.
    fn seek(&self, g: &mut Generator<'_>, fibre: &Fibre, from: Value, coordinate: Value) -> Value {
        search::gallop(self, &mut g.b, [from, fibre.end], coordinate)
    }

    /// The position of a coordinate within the extent.
    fn locate(&self, g: &mut Generator<'_>, parent: &Position, coordinate: Sum) -> Position {
        search::locate(self, g, parent, coordinate)
    }
}

impl Generator<'_> {
    /// A tensor's levels, outermost first, each with its axis.
    pub(super) fn levels(&self, tensor: TensorId) -> Vec<(usize, Box<dyn Level>)> {
        let Held { shape, strides, .. } = &self.tensors[&tensor];
        let dense = |axis: usize| (axis, Box::new(dense::Dense::Strided(strides[axis])) as _);
        match &self.program.tensors[tensor].ty.storage {
            Some(storage) => storage
                .tiers
                .iter()
                .enumerate()
                .map(|(at, tier)| (tier.axis, self.level(tensor, at)))
                .collect(),
            None => (0..shape.len()).map(dense).collect(),
        }
    }

    /// One level of a sparse tensor.
    pub(super) fn level(&self, tensor: TensorId, depth: usize) -> Box<dyn Level> {
        let (held, storage) =
            (&self.tensors[&tensor], self.program.tensors[tensor].ty.storage.as_ref());
        let storage = storage.expect("the tensor is sparse");
        let tier: Tier = storage.tiers[depth];
        let array = |at: usize| Array {
            address: held.arrays[2 * at + 1],
            len: held.arrays[2 * at + 2],
            width: storage.width(at),
        };
        let (arrays, extent): (SmallVec<[Array; 3]>, _) =
            (tier.arrays().map(array).collect(), held.shape[tier.axis]);
        let list = || compressed::Compressed { starts: arrays[0], coordinates: arrays[1] };
        match tier.level {
            tensor::Level::Dense => Box::new(dense::Dense::Packed(extent)),
            tensor::Level::Compressed => Box::new(list()),
            tensor::Level::Coordinate => Box::new(coordinate::Coordinate {
                tier,
                first: arrays[0],
                coordinates: arrays[arrays.len() - 1],
            }),
            tensor::Level::Hash => Box::new(hash::Hash { list: list(), table: arrays[2] }),
            tensor::Level::Bitmap => Box::new(bitmap::Bitmap { bits: arrays[0], extent }),
            tensor::Level::RunLength => Box::new(runs::Runs { list: list(), ends: arrays[2] }),
            tensor::Level::Banded => {
                Box::new(banded::Banded { starts: arrays[0], firsts: arrays[1] })
            }
            tensor::Level::Blocked(size) => {
                Box::new(blocked::Blocked { list: list(), size: size as i64, extent })
            }
        }
    }

    /// The fibre under a parent. It is empty if that is absent.
    pub(super) fn fibre(&mut self, level: &dyn Level, parent: &Position) -> Fibre {
        let entries = self.branch(parent.present, false, |this, present| match present {
            true => level.entries(this, parent).into(),
            false => vec![this.b.word(0); 2],
        });
        Fibre { parent: parent.at.clone(), begin: entries[0], end: entries[1] }
    }

    /// The position of a coordinate, which must be within the extent if the parent is present.
    pub(super) fn locate(
        &mut self,
        level: &dyn Level,
        parent: Position,
        coordinate: Sum,
    ) -> Position {
        if level.traits().is_full {
            return Position { present: parent.present, ..level.locate(self, &parent, coordinate) };
        }
        self.position_if(parent.present, |this| level.locate(this, &parent, coordinate))
    }

    /// The position that `find` gives if `test` holds, or else one that is absent.
    pub(super) fn position_if(
        &mut self,
        test: Value,
        find: impl FnOnce(&mut Self) -> Position,
    ) -> Position {
        match self.b.function.integer(test) {
            Some(0) => return Position::absent(&mut self.b),
            Some(_) => return find(self),
            None => {}
        }
        let (mut find, mut parts) = (Some(find), 0);
        let found = self.branch(test, false, |this, _| {
            let Some(Position { at, end, present, .. }) = find.take().map(|find| find(this)) else {
                return [this.b.constant(Scalar::Bool(false)), this.b.word(0), this.b.word(0)]
                    [..parts]
                    .into();
            };
            let all: Vec<_> = [present, at.value(&mut this.b)].into_iter().chain(end).collect();
            parts = all.len();
            all
        });
        Position { present: found[0], at: found[1].into(), end: found.get(2).copied(), value: None }
    }
}
