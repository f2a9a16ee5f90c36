//! The code that each kind of level needs. A tensor is a stack of levels, and a dense tensor is
//! no exception.

mod compressed;
mod dense;

use smallvec::SmallVec;

use super::{Generator, Held};
use crate::ir::TensorId;
use crate::machine::{Address, Builder, Value};
use crate::tensor::{DType, LevelKind};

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
    pub fn value(mut self, b: &mut Builder) -> Value {
        self.terms.sort_by_key(|&term| b.depth(term));
        let constant = b.word(self.constant);
        self.terms.iter().fold(constant, |sum, &term| b.add(term, sum))
    }

    /// The address of the element at this position in an array.
    pub fn address(mut self, b: &mut Builder, array: Value, dtype: DType) -> Address {
        let size = dtype.size() as i64;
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

pub(super) trait Level {
    /// The position of `coordinate` under `parent`, and whether it is stored unless it always is.
    /// If it is not, the position must not be followed.
    fn locate(
        &self,
        generator: &mut Generator<'_>,
        parent: Sum,
        coordinate: Sum,
    ) -> (Sum, Option<Value>);

    /// The range of the entries under `parent`.
    fn entries(&self, b: &mut Builder, parent: Sum) -> [Value; 2];

    /// The coordinate and the position of an entry.
    fn entry(&self, b: &mut Builder, parent: Sum, entry: Value) -> (Value, Sum);
}

impl Generator<'_> {
    pub(super) fn levels(&self, tensor: TensorId) -> Vec<Box<dyn Level>> {
        let Held { shape, strides, arrays, .. } = &self.tensors[&tensor];
        let mut arrays = arrays.iter().copied().skip(1);
        let mut next = || arrays.next().expect("the tensor holds its levels' arrays");
        let level = |(axis, kind): (usize, &LevelKind)| -> Box<dyn Level> {
            match *kind {
                LevelKind::Dense => {
                    Box::new(dense::Dense { extent: shape[axis], stride: strides[axis] })
                }
                LevelKind::Compressed { positions, coordinates } => {
                    Box::new(compressed::Compressed {
                        positions: (next(), positions),
                        coordinates: (next(), coordinates),
                    })
                }
            }
        };
        self.program.tensors[tensor].ty.levels.iter().enumerate().map(level).collect()
    }
}

/// How many arrays a level has.
pub(super) fn array_count(kind: LevelKind) -> usize {
    match kind {
        LevelKind::Dense => 0,
        LevelKind::Compressed { .. } => 2,
    }
}
