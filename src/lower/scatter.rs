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
        let identities =
            reduction.identity.as_ref().expect("a regrouped reduction has an identity");
        let targets =
            Vec::from_iter(nest.writes.iter().zip(identities).map(|(write, &identity)| {
                (self.tensors[&write.tensor].data, self.b.constant(identity), identity.dtype())
            }));
        let (zero, one) = (self.b.word(0), self.b.word(1));
        let (size, chunks) = self.affordable_chunks(nest, ranges);
        let is_shared = self.b.lt(one, chunks);
        let room = targets.iter().map(|target| target.2.size()).max().unwrap_or(1);
        let memory = self.branch(is_shared, Likelihood::Rare, |this, is_shared| {
            if !is_shared {
                return vec![zero; 2];
            }
            let copies = this.b.offset(chunks, -1);
            let holder = this.pooled(room * targets.len(), &[copies, size], &nest.place);
            vec![holder, this.b.field(holder, 0)]
        });
        let (holder, copies) = (memory[0], memory[1]);
        let copies_of = |b: &mut Builder, chunk: Value| {
            let (before, bytes) = (b.offset(chunk, -1), b.scale(size, room as i64));
            let first = b.scale(before, targets.len() as i64);
            let copy = |at: usize| {
                let number = b.offset(first, at as i64);
                let skipped = b.mul(number, bytes);
                b.add(copies, skipped)
            };
            Vec::from_iter((0..targets.len()).map(copy))
        };
        let [start, end] = ranges[&nest.split.expect("the nest can be shared")];
        let length = self.b.sub(end, start);
        let whole = self.b.div(length, chunks);
        let chunking =
            Chunking { sharing: Sharing::Apart, is_shared, grain: self.b.offset(whole, 1) };
        let chunks = self.launch_nest(nest, ranges, Some(chunking), |this, ranges| {
            let chunk = this.chunk();
            let is_first = this.b.eq(chunk, zero);
            let cleared = this.b.select(is_first, zero, size);
            for ((write, &(target, identity, _)), copy) in
                nest.writes.iter().zip(&targets).zip(copies_of(this.b, chunk))
            {
                this.b.for_each([zero, cleared], |b, at| b.store(identity, Address::of(copy, at)));
                let data = this.b.select(is_first, target, copy);
                this.tensors.entry(write.tensor).and_modify(|words| words.data = data);
            }
            this.inline(nest, ranges, Start::Scheduled);
        });
        let merge = |this: &mut Self, copies: &[Value], at: Value| {
            let load = |(&(target, _, dtype), &copy): (&(_, _, _), &Value)| {
                [target, copy]
                    .map(|array| this.b.load(dtype, Address::of(array, at), Stability::Changing))
                    .into()
            };
            let (old, parts): (Vec<_>, Vec<_>) =
                targets.iter().zip(copies).map::<(Value, Value), _>(load).unzip();
            let new = this.evaluator().combined(&reduction.combine, &old, &parts);
            for (result, &(target, identity, _)) in targets.iter().enumerate() {
                // An element that nothing reached keeps the sign of its zero.
                let is_untouched = this.b.eq(parts[result], identity);
                let new = this.b.select(is_untouched, old[result], new[result]);
                this.b.store(new, Address::of(target, at));
            }
        };
        self.when(is_shared, Likelihood::Rare, |this| {
            this.for_each([one, chunks], |this, chunk| {
                let copies = copies_of(this.b, chunk);
                this.for_each([zero, size], |this, at| merge(this, &copies, at));
            });
            this.release(holder);
        });
        chunks
    }

    /// The size of the target, and how many chunks it can have. Copies are row-major, so a
    /// target that is not has one.
    fn affordable_chunks(&mut self, nest: &Nest, ranges: &Ranges) -> (Value, Value) {
        let (work, b) = (self.work(nest, ranges), &mut *self.b);
        let [one, most, least_work] =
            [1, MAX_SCATTER_CHUNKS, PARALLEL_WORK].map(|value| b.word(value));
        let (mut size, mut pays) = (one, b.le(least_work, work));
        for target in nest.writes.iter().map(|write| &self.tensors[&write.tensor]) {
            size = one;
            for (&extent, &stride) in target.shape.iter().zip(&target.strides).rev() {
                let follows = b.eq(stride, size);
                (pays, size) = (b.and(pays, follows), b.mul(size, extent));
            }
        }
        let chunk_work = b.scale(size, POINTS_PER_COPIED_ELEMENT * i64::from(nest.cost));
        let chunk_work = b.max(chunk_work, one);
        let chunks = b.div(work, chunk_work);
        let chunks = b.min(chunks, most);
        let chunks = b.max(chunks, one);
        (size, b.select(pays, chunks, one))
    }
}
