//! Prefetches the dense elements that the coming entries of a list will reach, if those lie far apart.
//!
//! Where they lie close together, as in a banded matrix, that would only cost time. So a nest first
//! looks at a few of the coordinates.

use super::need::Cursor;
use crate::ir::{Expr, IndexId, TensorId};
use crate::loops::{Build, Builder, Likelihood, Sum, Value};
use crate::lower::nest::{Front, NestLowering};
use crate::schedule::IteratorId;
use crate::target::tuning::{LEAST_PREFETCHED_LIST, LIST_SAMPLES, PREFETCH_ENTRIES};

/// The list whose loop may prefetch.
#[derive(Clone, Copy)]
pub(super) struct Prefetch {
    list: IteratorId,
    is_enabled: Value,
}

impl<'a> NestLowering<'a> {
    /// The dense accesses whose subscripts are plain indices, `index` among them.
    fn reached_by(&self, index: IndexId) -> impl Iterator<Item = (TensorId, &'a [Expr])> + use<'a> {
        let program = self.cx.program;
        self.nest.accesses(program).filter(move |&(tensor, subscripts)| {
            !program.tensors[tensor].ty.is_sparse()
                && subscripts.iter().all(|&at| program.as_index(at).is_some())
                && subscripts.iter().any(|&at| program.as_index(at) == Some(index))
        })
    }

    /// For the innermost list that the nest steps through.
    pub(super) fn prefetch(&mut self) -> Option<Prefetch> {
        let (program, traversal) = (
            self.cx.program,
            self.nest.traversal.as_ref().filter(|_| self.cx.target.has_cache_hints)?,
        );
        let stepping =
            traversal.iterators.iter().filter(|(_, iterator)| iterator.steps && iterator.is_whole);
        let (list, iterator) = stepping.max_by_key(|(_, iterator)| iterator.depth)?;
        let (index, level) = (program.as_index(iterator.subscript)?, self.level_of(list).code);
        let (tensor, subscripts) = self.reached_by(index).next()?;
        let axis = subscripts.iter().position(|&at| program.as_index(at) == Some(index))?;
        let (len, b) = (level.list_len()?, &mut *self.b);
        let [zero, least] = [0, LEAST_PREFETCHED_LIST].map(|value| b.word(value));
        let add_distance = |b: &mut Builder, at: Value, total: &[Value]| {
            let [here, there] =
                [0, PREFETCH_ENTRIES].map(|by| level.start(b, Sum::from(at).shifted(by)));
            let (up, down) = (b.sub(there, here), b.sub(here, there));
            let distance = b.max(up, down);
            vec![b.add(total[0], distance)]
        };
        let is_long = b.le(least, len);
        let total = b.branch(is_long, Likelihood::Usual, |b, is_long| {
            if !is_long {
                return vec![zero];
            }
            let (step, end) = (b.floor_div(len, LIST_SAMPLES), b.offset(len, -PREFETCH_ENTRIES));
            b.count([zero, end], step, &[zero], add_distance).1
        });
        let elements = b.mul(total[0], self.tensors[&tensor].strides[axis]);
        let far = b.word(
            LIST_SAMPLES * self.cx.target.caches.second
                / program.tensors[tensor].ty.dtype.size() as i64,
        );
        Some(Prefetch { list, is_enabled: b.le(far, elements) })
    }

    /// Whether the loop over a list prefetches, if it ever may.
    pub(super) fn is_far(&self, list: IteratorId) -> Option<Value> {
        self.sparse
            .prefetch
            .filter(|prefetch| prefetch.list == list)
            .map(|prefetch| prefetch.is_enabled)
    }

    /// Starts the step for `count` entries of a cursor.
    pub(super) fn look_ahead(&mut self, front: &Front, cursor: &Cursor, entry: Value, count: i64) {
        let (Some(is_far), Some(len)) = (self.is_far(cursor.id), cursor.level.code.list_len())
        else {
            return;
        };
        let (program, index) = (self.cx.program, self.next_loop(front).index);
        self.when(is_far, Likelihood::Rare, |this| {
            let (later, last) =
                (this.b.offset(entry, PREFETCH_ENTRIES), this.b.offset(len, -count));
            let later = this.b.min(later, last);
            for next in 0..count {
                let point = front
                    .point
                    .with(index, cursor.level.code.start(this.b, Sum::from(later).shifted(next)));
                // An index whose loop is not open yet counts as 0.
                let coordinate = |&at: &Expr| {
                    program
                        .as_index(at)
                        .and_then(|index| point.get(index))
                        .map_or(Sum::default(), Sum::from)
                };
                let mut addresses = Vec::new();
                for (tensor, subscripts) in this.reached_by(index) {
                    let address = this.at(front).element_address(
                        tensor,
                        &Vec::from_iter(subscripts.iter().map(coordinate)),
                    );
                    addresses.push((address, program.tensors[tensor].ty.dtype.size()));
                }
                this.b.prefetch(addresses, this.cx.target.caches.line);
            }
        });
    }
}
