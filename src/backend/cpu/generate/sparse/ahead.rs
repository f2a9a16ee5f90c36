//! Prefetches the dense elements that the coming entries of a list will reach, if those lie far apart.
//!
//! Where they lie close together, as in a banded matrix, that would only cost time. So a nest first
//! looks at a few of the coordinates.

use super::need::Cursor;
use crate::backend::cpu::generate::Generator;
use crate::backend::cpu::generate::expr::Point;
use crate::backend::cpu::generate::level::Sum;
use crate::backend::cpu::generate::nest::{Front, Walk};
use crate::backend::cpu::machine::{Address, Value};
use crate::ir::{Expr, IndexId, Program, TensorId};
use crate::loops::{DescentId, Nest};
use crate::world::Prim;

const AHEAD_ENTRIES: i64 = 32;
/// A shorter list is over before prefetching pays.
const LEAST_ENTRIES: i64 = 1 << 16;
const SAMPLES: i64 = 8;
/// From this mean distance on, the elements do not stay in the second-level cache.
const FAR_BYTES: i64 = 1 << 20;

/// The dense accesses whose subscripts are plain indices, `index` among them.
fn scattered<'a>(
    program: &'a Program,
    nest: &'a Nest,
    index: IndexId,
) -> impl Iterator<Item = (TensorId, &'a [Expr])> {
    nest.accesses(program).filter(move |&(tensor, subscripts)| {
        !program.tensors[tensor].ty.is_sparse()
            && subscripts.iter().all(|&at| program.as_index(at).is_some())
            && subscripts.iter().any(|&at| program.as_index(at) == Some(index))
    })
}

impl Generator<'_> {
    /// For the innermost list that a nest steps through: whether it reaches elements that lie far apart.
    pub(in crate::backend::cpu::generate) fn reaches_far(
        &mut self,
        nest: &Nest,
    ) -> Option<(DescentId, Value)> {
        let descents =
            nest.traversal.as_ref().filter(|_| self.b.unit().has_masked_memory())?.descents.iter();
        let (id, descent) =
            descents.filter(|own| own.1.steps && own.1.is_whole).max_by_key(|own| own.1.depth)?;
        let (index, level) =
            (self.program.as_index(descent.subscript)?, self.level(descent.tensor, descent.level));
        let (tensor, subscripts) = scattered(self.program, nest, index).next()?;
        let axis = subscripts.iter().position(|&at| self.program.as_index(at) == Some(index))?;
        let (len, least) = (level.list_len()?, self.b.word(LEAST_ENTRIES));
        let is_long = self.b.le(least, len);
        let total = self.branch(is_long, false, |this, is_long| {
            let zero = this.b.word(0);
            if !is_long {
                return vec![zero];
            }
            let (step, end) =
                (this.b.shift(Prim::Shr, len, SAMPLES.ilog2()), this.b.offset(len, -AHEAD_ENTRIES));
            let distance = |this: &mut Self, at: Value, total: &[Value]| {
                let [here, there] = [0, AHEAD_ENTRIES]
                    .map(|by| level.start(&mut this.b, Sum::from(at).shifted(by)));
                let (up, down) = (this.b.sub(there, here), this.b.sub(here, there));
                let distance = this.b.max(up, down);
                vec![this.b.add(total[0], distance)]
            };
            this.count([zero, end], step, &[zero], distance).1
        });
        let elements = self.b.mul(total[0], self.tensors[&tensor].strides[axis]);
        let far =
            self.b.word(SAMPLES * FAR_BYTES / self.program.tensors[tensor].ty.dtype.size() as i64);
        Some((id, self.b.le(far, elements)))
    }

    /// Starts the step for one entry of a cursor.
    pub(super) fn look_ahead(
        &mut self,
        walk: &Walk<'_>,
        front: &Front,
        cursor: &Cursor,
        entry: Value,
    ) {
        let (Some(is_far), Some(len)) = (walk.is_far(cursor.id), cursor.level.list_len()) else {
            return;
        };
        let index = walk.nest.loops[front.depth].index;
        self.when(is_far, true, |this| {
            let (later, last) = (this.b.offset(entry, AHEAD_ENTRIES), this.b.offset(len, -1));
            let later = this.b.min(later, last);
            let coordinate = cursor.level.start(&mut this.b, later.into());
            let mut addresses = Vec::new();
            for point in front.points.iter().map(|point| point.with(index, coordinate, 0)) {
                addresses
                    .extend(scattered(this.program, walk.nest, index).map(
                        |(tensor, subscripts)| this.first_element(tensor, subscripts, &point),
                    ));
            }
            this.fetch(addresses, 0);
        });
    }

    /// The address and the size of an element. An index whose loop is not open yet counts as 0.
    fn first_element(
        &mut self,
        tensor: TensorId,
        subscripts: &[Expr],
        point: &Point,
    ) -> (Address, usize) {
        let address = self.element_address(tensor, |this, axis| {
            let open = this.program.as_index(subscripts[axis]).and_then(|index| point.get(index));
            open.map_or(Sum::default(), |(at, by)| Sum::from(at).shifted(by))
        });
        (address, self.program.tensors[tensor].ty.dtype.size())
    }
}
