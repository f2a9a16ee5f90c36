//! Calls a nest's function, in shares on several threads if it has enough work.

use std::mem::offset_of;

use super::Generator;
use super::launch::{Closure, STREAMED_ROW};
use crate::backend::cpu::machine::abi::{Header, Host, Import};
use crate::backend::cpu::machine::{Motion, Value};
use crate::loops::Nest;
use crate::stress::threshold;
use crate::tensor::DType;

/// The work, in points times their cost, from which waking other threads pays: about 50 µs.
pub(super) const PARALLEL_WORK: i64 = threshold(1 << 21, 256);
/// The length of a typical sparse fibre.
const FIBRE: i64 = 16;

impl Generator<'_> {
    /// The number of the share that is running.
    pub(super) fn share(&mut self) -> Value {
        self.b.load_word(self.b.function.params[0], offset_of!(Header, share), Motion::Volatile)
    }

    pub(super) fn call(&mut self, closure: Closure, [start, end]: [Value; 2]) -> Value {
        self.b.call(closure.function, &[closure.environment, start, end])
    }

    /// Calls a closure on the range of the first nest's split index, in shares if there is enough
    /// work. Returns the number of shares.
    pub(super) fn dispatch(&mut self, closure: Closure, nests: &[Nest]) -> Value {
        let (first, one) = (&nests[0], self.b.word(1));
        let Some(index) = first.split else {
            let status = self.call(closure, [one; 2]);
            self.propagate(status);
            return one;
        };
        let work = nests.iter().fold(self.b.word(0), |sum, nest| {
            let work = self.work(nest);
            self.b.add(sum, work)
        });
        let threshold = self.b.word(PARALLEL_WORK);
        let is_large = self.b.le(threshold, work);
        // Shares keep register tiles whole, and rows of vectors long enough to stream.
        let grain = self.b.word(if first.vector_index() == Some(index) { STREAMED_ROW } else { 4 });
        self.share_out(closure, nests, is_large, grain)
    }

    /// Calls a closure on shares whose lengths `grain` divides, or else on the whole range.
    /// Returns the number of shares.
    pub(super) fn share_out(
        &mut self,
        closure: Closure,
        nests: &[Nest],
        is_shared: Value,
        grain: Value,
    ) -> Value {
        let first = &nests[0];
        let range = self.ranges[&first.split.expect("the nest can be shared")];
        let results = self.branch(is_shared, true, |this, is_shared| {
            if !is_shared {
                return vec![this.call(closure, range), this.b.word(1)];
            }
            let apart = this.b.word((first.target.is_empty() || first.has_copies).into());
            let lead = nests.iter().find_map(|nest| {
                nest.traversal.as_ref()?.lead.filter(|_| nest.split == Some(nest.loops[0].index))
            });
            let words = [
                closure.function,
                closure.environment,
                range[0],
                range[1],
                grain,
                apart,
                this.holder(lead),
                this.import(Import::FrameBytes),
            ];
            let (status, shares) = this.host_call(Host::Parallel, &words, DType::I64);
            vec![status, shares]
        });
        self.propagate(results[0]);
        results[1]
    }

    /// An estimate of a nest's instructions. It may wrap, which only costs speed.
    pub(super) fn work(&mut self, nest: &Nest) -> Value {
        let (program, mut work) = (self.program, self.b.word(nest.cost.into()));
        let support = nest
            .traversal
            .as_ref()
            .map(|traversal| traversal.support)
            .filter(|&support| program.is_thin(support));
        let atoms = support.map_or(Vec::new(), |support| program.stored_atoms(support));
        let subscripts: Vec<_> = atoms.iter().map(|&atom| program.level_subscripts(atom)).collect();
        let is_sparse = |index| {
            subscripts.iter().flatten().any(|&at| program.graph[at].indices.contains(&index))
        };
        let (sparse, dense): (Vec<_>, Vec<_>) =
            nest.ranges.iter().map(|range| range.index).partition(|&index| is_sparse(index));
        if let Some(rank) = subscripts.iter().map(|own| own.len()).max() {
            let operands = atoms.iter().filter_map(|&atom| program.graph[atom].op.accessed());
            let entries = operands.fold(self.b.word(0), |sum, tensor| {
                self.b.add(sum, self.tensors[&tensor].arrays[0])
            });
            // A scalar step with indirect loads takes about as long as half a vector. Each loop beyond
            // one operand's rank goes through another fibre.
            let entries = self
                .b
                .scale(entries, 2 * FIBRE.pow(sparse.len().saturating_sub(rank).min(4) as u32));
            work = self.b.mul(work, entries);
        }
        dense.into_iter().fold(work, |work, index| {
            let length = self.length(index);
            self.b.mul(work, length)
        })
    }
}
