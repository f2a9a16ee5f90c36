//! Asks for the cache lines that a light loop over large tensors will soon reach. A CPU's own
//! prefetcher stays too few lines ahead to hide the way to memory.

use super::Generator;
use super::expr::{Evaluation, Point};
use super::nest::{Front, Walk};
use crate::backend::cpu::machine::{Address, Motion, Op, Type, Value};
use crate::ir::TensorId;
use crate::loops::{Home, LoopKind};
use crate::stress::threshold;
use crate::tensor::Scalar;

/// Smaller tensors are likely to be in the last-level cache, from which prefetching them costs a quarter more.
const LARGE_BYTES: i64 = threshold(12 << 20, 256);
const AHEAD_BYTES: i32 = 2048;
const LINE_BYTES: u32 = 64;

impl Generator<'_> {
    /// Whether a nest's tensors are large together, if it goes through them in order.
    pub(super) fn prefetches(&mut self, walk: &Walk<'_>) -> Option<Value> {
        let nest = walk.nest;
        let (innermost, outer) = nest.loops.split_last()?;
        let is_orderly = matches!(innermost.kind, LoopKind::Vector(2..))
            && outer.iter().all(|each| each.kind == LoopKind::Serial);
        (is_orderly
            && walk.lanes > 1
            && nest.traversal.is_none()
            && self.b.unit().has_masked_memory())
        .then_some(())?;
        let mut tensors: Vec<_> = nest.accesses(self.program).map(|own| own.0).collect();
        tensors.sort();
        tensors.dedup();
        Some(self.take_bytes(&tensors, LARGE_BYTES))
    }

    /// Whether tensors take at least so many bytes. Scalars and tiles do not count.
    pub(super) fn take_bytes(&mut self, tensors: &[TensorId], least: i64) -> Value {
        let mut total = self.b.word(0);
        for tensor in
            tensors.iter().filter(|own| !matches!(self.plan.homes.get(own), Some(Home::Tile(_))))
        {
            if let Some(held) = self.tensors.get(tensor).filter(|held| !held.shape.is_empty()) {
                let size = self.b.word(self.program.tensors[*tensor].ty.dtype.size() as i64);
                let bytes =
                    held.shape.iter().fold(size, |bytes, &extent| self.b.mul(bytes, extent));
                total = self.b.add(total, bytes);
            }
        }
        let least = self.b.word(least);
        self.b.le(least, total)
    }

    /// Ends a step of a vector loop, which has gone through `points`.
    pub(super) fn prefetch(&mut self, walk: &Walk<'_>, front: &Front, points: &[Point]) {
        let (Some(is_large), Some(index)) = (walk.prefetches, walk.nest.vector_index()) else {
            return;
        };
        let (nest, loads) = (walk.nest, self.b.vector_loads());
        let size = self.program.dtype(nest.body).size();
        let is_plain = !nest.target.is_empty()
            && nest.target.iter().all(|&at| self.program.as_index(at).is_some())
            && self.program.is_contiguous(nest.tensor, &nest.target, index);
        let stores: Vec<_> = points
            .iter()
            .filter(|_| is_plain)
            .map(|point| {
                (self.target_address(nest, &mut Evaluation::new(&walk.facts, point, &[])), size)
            })
            .collect();
        let streams = front.streams.unwrap_or_else(|| self.b.constant(Scalar::Bool(false)));
        self.when(is_large, true, |this| {
            this.fetch(loads, AHEAD_BYTES);
            let is_cached = this.b.not(streams);
            this.when(is_cached, false, |this| this.fetch(stores, AHEAD_BYTES));
        });
    }

    /// Takes addresses with their element sizes, and passes over those within a line of an earlier one.
    pub(super) fn fetch(&mut self, mut addresses: Vec<(Address, usize)>, ahead: i32) {
        addresses.sort_by_key(|(own, _)| (own.base, own.index, own.offset));
        addresses.dedup_by(|(own, _), (kept, _)| {
            (own.base, own.index) == (kept.base, kept.index)
                && own.offset.abs_diff(kept.offset) < LINE_BYTES
        });
        for (Address { base, index, offset }, size) in addresses {
            let op = Op::Prefetch { offset: offset.wrapping_add(ahead), scale: size as u8 };
            self.b.emit(op, Type::WORD, &[base, index], Motion::Volatile);
        }
    }
}
