//! Reductions to scalars and long scans. Each chunk of those has totals of its own, which are then combined in order.

use super::launch::Chunking;
use super::nest::Start;
use super::{Actions, Ranges};
use crate::loops::host::{MAX_CHUNKS, Sharing};
use crate::loops::{Address, Build, Builder, Likelihood, Op, Stability, Type, Value};
use crate::schedule::{Nest, Reduction};
use crate::tensor::{Bits, DType};

/// The bytes of the widest total.
const ROOM: usize = size_of::<Bits>();

/// Memory on the stack, with room for each total of each chunk.
pub(super) struct ChunkTotals {
    memory: Value,
    dtypes: Vec<DType>,
}

impl ChunkTotals {
    pub fn with<B: Build>(
        builder: &mut B,
        dtypes: Vec<DType>,
        body: impl FnOnce(&mut B, &ChunkTotals) -> Vec<Value>,
    ) -> Vec<Value> {
        builder.with_local(ROOM * MAX_CHUNKS * dtypes.len(), |this, memory| {
            body(this, &ChunkTotals { memory, dtypes })
        })
    }

    fn address(&self, b: &mut Builder, chunk: Value, at: usize) -> Address {
        let element = b.scale(chunk, (ROOM / self.dtypes[at].size()) as i64);
        Address { bytes: (ROOM * MAX_CHUNKS * at) as i32, ..Address::of(self.memory, element) }
    }

    pub fn load(&self, b: &mut Builder, chunk: Value) -> Vec<Value> {
        let load = |at: usize| {
            let address = self.address(b, chunk, at);
            b.load(self.dtypes[at], address, Stability::Changing)
        };
        (0..self.dtypes.len()).map(load).collect()
    }

    pub fn store(&self, b: &mut Builder, chunk: Value, totals: &[Value]) {
        for (at, &total) in totals.iter().enumerate() {
            let address = self.address(b, chunk, at);
            b.store(total, address);
        }
    }
}

impl Actions<'_> {
    /// The number of the chunk that is running.
    pub fn chunk(&mut self) -> Value {
        self.b.emit(Op::Chunk, Type::WORD, &[])
    }

    fn with_chunk_totals(
        &mut self,
        nest: &Nest,
        body: impl FnOnce(&mut Self, &ChunkTotals) -> Vec<Value>,
    ) -> Vec<Value> {
        let totals = nest.reduction.as_ref().map_or(&nest.values, |reduction| &reduction.combine);
        let dtypes: Vec<_> = totals.iter().map(|&total| self.cx.program.dtype(total)).collect();
        ChunkTotals::with(self, dtypes, body)
    }

    /// Launches a reduction to scalars. Returns the number of chunks.
    fn reduce_chunks(
        &mut self,
        nest: &Nest,
        ranges: &Ranges,
        chunking: Option<Chunking>,
        totals: &ChunkTotals,
    ) -> Value {
        self.launch_nest(nest, ranges, chunking, |this, ranges| {
            let start = if chunking.is_some() { Start::Identity } else { Start::Scheduled };
            let results = this.inline(nest, ranges, start);
            let chunk = if chunking.is_some() { this.chunk() } else { this.b.word(0) };
            totals.store(this.b, chunk, &results);
        })
    }

    /// Combines the totals of the chunks in order. `visit` sees each chunk with the result of those before it.
    fn join_chunks(
        &mut self,
        reduction: &Reduction,
        chunks: Value,
        totals: &ChunkTotals,
        visit: impl FnOnce(&mut Builder, Value, &[Value]),
    ) -> Vec<Value> {
        let start = self.evaluator().all(reduction.start.as_ref().expect("it starts from values"));
        let [zero, one] = [0, 1].map(|value| self.b.word(value));
        let join = |this: &mut Self, chunk, before: &[Value]| {
            let partial = totals.load(this.b, chunk);
            visit(this.b, chunk, before);
            this.evaluator().combined(&reduction.combine, before, &partial)
        };
        self.count([zero, chunks], one, &start, join).1
    }

    pub fn reduce_to_scalars(&mut self, nest: &Nest, ranges: &Ranges) -> Vec<Value> {
        if self.is_inlined(nest, ranges) {
            return self.inline(nest, ranges.clone(), Start::Scheduled);
        }
        let chunking = self.chunking(std::slice::from_ref(nest), ranges, Sharing::Apart);
        self.with_chunk_totals(nest, |this, totals| {
            let (chunks, first) =
                (this.reduce_chunks(nest, ranges, chunking, totals), this.b.word(0));
            match nest.reduction.as_ref().filter(|_| chunking.is_some()) {
                Some(reduction) => this.join_chunks(reduction, chunks, totals, |_, _, _| ()),
                None => totals.load(this.b, first),
            }
        })
    }

    /// A long scan takes two passes. The first, which is `reduce`, finds what each chunk starts from.
    pub fn scan_in_chunks(&mut self, nest: &Nest, reduce: &Nest, ranges: &Ranges) -> Value {
        let chunking = self
            .chunking(std::slice::from_ref(nest), ranges, Sharing::Apart)
            .expect("it can be shared");
        let reduction = reduce.reduction.as_ref().expect("a scan has a reducer");
        self.with_chunk_totals(nest, |this, totals| {
            this.branch(chunking.is_shared, Likelihood::Rare, |this, is_shared| {
                if is_shared {
                    let always = Chunking { is_shared: this.b.truth(true), ..chunking };
                    let chunks = this.reduce_chunks(reduce, ranges, Some(always), totals);
                    this.join_chunks(reduction, chunks, totals, |b, chunk, before| {
                        totals.store(b, chunk, before)
                    });
                } else {
                    let (first, start) =
                        (this.b.word(0), reduction.start.as_ref().expect("it starts from values"));
                    let start = this.evaluator().all(start);
                    totals.store(this.b, first, &start);
                }
                Vec::new()
            });
            vec![this.launch_nest(nest, ranges, Some(chunking), |this, ranges| {
                let chunk = this.chunk();
                let start = totals.load(this.b, chunk);
                this.inline(nest, ranges, Start::Given(start));
            })]
        })[0]
    }
}
