//! Shares a scatter among threads. Each chunk but the first reduces into a copy of the target.
//!
//! The number of copies depends on sizes alone, so the result is the same on any number of threads.

use super::launch::Chunking;
use super::nest::Start;
use super::{Actions, Ranges};
use crate::loops::host::Sharing;
use crate::loops::{Address, Build, Builder, Likelihood, Stability, Value};
use crate::schedule::Nest;
use crate::target::tuning::{MAX_SCATTER_CHUNKS, PARALLEL_WORK, POINTS_PER_COPIED_ELEMENT};

impl Actions<'_> {
    /// Returns the number of chunks.
    pub fn scatter(&mut self, nest: &Nest, ranges: &Ranges) -> Value {
        let reduction = nest.reduction.as_ref().expect("only a reduction has copies");
        let identity =
            reduction.identity.as_ref().expect("a regrouped reduction has an identity")[0];
        let (dtype, target) = (identity.dtype(), self.tensors[&nest.tensor()].data);
        let (zero, one, identity) = (self.b.word(0), self.b.word(1), self.b.constant(identity));
        let (size, chunks) = self.affordable_chunks(nest, ranges);
        let is_shared = self.b.lt(one, chunks);
        let memory = self.branch(is_shared, Likelihood::Rare, |this, is_shared| {
            if !is_shared {
                return vec![zero; 2];
            }
            let copies = this.b.offset(chunks, -1);
            let holder = this.pooled(dtype.size(), &[copies, size], &nest.place);
            vec![holder, this.b.field(holder, 0)]
        });
        let (holder, copies) = (memory[0], memory[1]);
        let copy_of = |b: &mut Builder, chunk: Value| {
            let before = b.offset(chunk, -1);
            let elements = b.mul(before, size);
            let bytes = b.scale(elements, dtype.size() as i64);
            b.add(copies, bytes)
        };
        let [start, end] = ranges[&nest.split.expect("the nest can be shared")];
        let length = self.b.sub(end, start);
        let whole = self.b.div(length, chunks);
        let chunking =
            Chunking { sharing: Sharing::Apart, is_shared, grain: self.b.offset(whole, 1) };
        let chunks = self.launch_nest(nest, ranges, Some(chunking), |this, ranges| {
            let chunk = this.chunk();
            let (is_first, copy) = (this.b.eq(chunk, zero), copy_of(this.b, chunk));
            let cleared = this.b.select(is_first, zero, size);
            this.b.for_each([zero, cleared], |b, at| b.store(identity, Address::of(copy, at)));
            let data = this.b.select(is_first, target, copy);
            this.tensors.entry(nest.tensor()).and_modify(|words| words.data = data);
            this.inline(nest, ranges, Start::Scheduled);
        });
        let merge = |this: &mut Self, copy: Value, at: Value| {
            let [old, part] = [target, copy]
                .map(|array| this.b.load(dtype, Address::of(array, at), Stability::Changing));
            let new = this.evaluator().combined(&reduction.combine, &[old], &[part])[0];
            // An element that nothing reached keeps the sign of its zero.
            let is_untouched = this.b.eq(part, identity);
            let new = this.b.select(is_untouched, old, new);
            this.b.store(new, Address::of(target, at));
        };
        self.when(is_shared, Likelihood::Rare, |this| {
            this.for_each([one, chunks], |this, chunk| {
                let copy = copy_of(this.b, chunk);
                this.for_each([zero, size], |this, at| merge(this, copy, at));
            });
            this.release(holder);
        });
        chunks
    }

    /// The size of the target, and how many chunks it can have. Copies are row-major, so a
    /// target that is not has one.
    fn affordable_chunks(&mut self, nest: &Nest, ranges: &Ranges) -> (Value, Value) {
        let (work, target, b) =
            (self.work(nest, ranges), &self.tensors[&nest.tensor()], &mut *self.b);
        let [one, most, least_work] =
            [1, MAX_SCATTER_CHUNKS, PARALLEL_WORK].map(|value| b.word(value));
        let (mut size, mut pays) = (one, b.le(least_work, work));
        for (&extent, &stride) in target.shape.iter().zip(&target.strides).rev() {
            let follows = b.eq(stride, size);
            (pays, size) = (b.and(pays, follows), b.mul(size, extent));
        }
        let chunk_work = b.scale(size, POINTS_PER_COPIED_ELEMENT * i64::from(nest.cost));
        let chunk_work = b.max(chunk_work, one);
        let chunks = b.div(work, chunk_work);
        let chunks = b.min(chunks, most);
        let chunks = b.max(chunks, one);
        (size, b.select(pays, chunks, one))
    }
}
