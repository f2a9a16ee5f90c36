//! The constants by which the compiler chooses between ways that are all right, each with its reason.
//!
//! A *cost* is roughly a number of instructions, as [`Prim::cost`](crate::world::Prim::cost) counts them. The values were
//! measured on AMD's Zen 3 and Zen 4. Those that follow from a machine's size are in its [`Target`](super::Target).

use crate::stress::threshold;

// What is computed where it is read, and what is stored.

/// A map above this cost is not fused into its reader. That keeps a long chain of statements linear to compile.
pub(crate) const MAX_FUSED_COST: u32 = 400;
/// A map this cheap may be computed a few times over...
pub(crate) const REPEATABLE_COST: u32 = 6;
/// ...namely this many.
pub(crate) const MAX_REPEATS: usize = 3;
/// A map above this cost is not copied when it is fused: its one reader takes over its indices.
pub(crate) const UNCOPIED_COST: u32 = 32;
/// What writing an element beyond the first-level cache costs, with reading it back.
pub(crate) const STORED_COST: u32 = 20;
/// A reduction of up to this many terms is written out. One fewer fills no vector.
pub(crate) const UNROLLED_TERMS: usize = 4;
/// With a table of integer literals, whose products then fold, it may have this many.
pub(crate) const UNROLLED_TABLE: usize = 25;
/// The reductions that share one pass. More would not keep their totals in registers.
pub(crate) const MAX_JOINED: usize = 4;
/// Reductions along an axis are joined only if they have this much in common.
pub(crate) const SHARED_COST: u32 = 3;
/// The part of a matrix that is reduced both ways before the next. It stays in the last cache, and is worth sharing out.
pub(crate) const BAND_BYTES: i64 = threshold(4 << 20, 256);
/// An index is split in two only if the inner part fills a vector of any type.
pub(crate) const SHORTEST_SPLIT_INDEX: i64 = 8;
/// A Jacobian with up to this many rows or columns has them written out, so that they share one pass.
pub(crate) const WRITTEN_OUT_SEEDS: usize = 4;
/// The links of a sparse Jacobian that one statement computes, and the points of a window that are written out for them.
pub(crate) const MAX_LINKS: usize = 32;
/// A tensor with more links gets a matrix, where they would otherwise be copied many times.
pub(crate) const FEW_LINKS: usize = 3;
/// So does one whose links have more nodes, which bounds the code.
pub(crate) const MAX_LINK_NODES: usize = 1500;
/// An operation of this cost is stored, and not computed again for each derivative.
pub(crate) const STASHED_COST: u32 = 20;
/// The reverse pass computes a value up to this cost again, in place of taking it from the tape.
pub(crate) const RECOMPUTED_COST: u32 = 12;
/// With fewer points, starting a nest costs more than its vectors save, so a loop is not raised to one.
/// With more, it stays a loop, which can be cancelled at each step.
pub(crate) const RAISED_POINTS: [f64; 2] = [32.0, (1u64 << 33) as f64];
/// A loop is taken for serial if more pairs of accesses than this would need the dependence test.
pub(crate) const MAX_TESTED_PAIRS: usize = 8192;
/// A tensor of constant shape with at most this many elements is filled without a loop, and counts as small.
pub(crate) const FEW_ELEMENTS: usize = 16;
/// With up to this many it may be taken apart into scalars. Those that spill cost no more than a load.
pub(crate) const SCALARISED_ELEMENTS: usize = 36;
/// A statement on such tensors is written out up to this cost, which takes in a product of 4 × 4 matrices.
pub(crate) const SCALARISED_COST: u32 = 256;
/// What that may add to one function in all, which bounds the time to compile it.
pub(crate) const SCALARISED_GROWTH: usize = 8192;

// Statements that write all of a tensor but its border.

/// The most elements at either end of an axis that count as a border.
pub(crate) const THIN_BORDER: i64 = 8;
/// Each side of a border takes a nest, which a smaller tensor does not repay...
pub(crate) const BORDERED_ELEMENTS: i64 = threshold(1024, 8);
/// ...and more axes have too many sides.
pub(crate) const MAX_BORDERED_AXES: usize = 3;

// The order of contractions. Extents are not known, so a cost is an order of magnitude.

/// A product of more factors is left as it is, since the search is quadratic in them.
pub(crate) const MAX_FACTORS: usize = 16;
/// What an index adds to the cost...
pub(crate) const AXIS_MAGNITUDE: usize = 3;
/// ...unless a sparse factor ties it to another.
pub(crate) const FIBRE_MAGNITUDE: usize = 1;
/// With a shorter side, the matrix library's packing costs more than it saves.
pub(crate) const SHORTEST_PRODUCT_SIDE: i64 = 16;
/// Likewise with fewer multiplications.
pub(crate) const LEAST_PRODUCT_WORK: i64 = 1 << 18;

// The order of dense loops.

/// An axis that is known to be no longer than this is not worth sharing out or cutting into tiles.
pub(crate) const SHORT_AXIS: usize = 64;
/// An outer axis is shared out all the same if it has this many steps.
pub(crate) const LEAST_SHARED_AXIS: usize = 16;
/// Joining the lanes of a fold costs as much as this many steps that gather across its rows.
pub(crate) const SHORT_FOLD: usize = 64;
/// Steps of a reduction between two visits to the result, when the operands are reused...
pub(crate) const REUSED_BLOCK: i64 = 256;
/// ...and when they stream from memory, where each step is one more stream to prefetch.
pub(crate) const STREAMED_BLOCK: i64 = 16;
/// A body above this cost has enough independent work of its own, and gains little from unrolling.
pub(crate) const HEAVY_COST: u32 = 24;
/// The statements that run together tile by tile. It bounds the work of checking a newcomer, and the code.
pub(crate) const MAX_GROUP: usize = 24;
/// The elements of a row of vectors that is long enough to stream from memory.
pub(crate) const STREAMED_ROW: i64 = 256;
/// Chunks and tiles have a multiple of this many rows, which keeps register tiles whole.
pub(crate) const ROW_GRAIN: i64 = 4;

// Vectors and unrolling.

/// Vector work must outweigh each operation that goes lane by lane by this much.
pub(crate) const LANE_BY_LANE_COST: u64 = 14;
/// The steps that an inner loop of unknown length is taken to have, when lanes are chosen.
pub(crate) const USUAL_STEPS: u64 = 64;
/// A subscript of up to this many operations is computed for each lane apart, which beats taking it out of a vector.
pub(crate) const MAX_LANE_SLICE: u32 = 16;
/// Scalar steps, times their cost, that are faster than one partial vector.
pub(crate) const SHORT_LOOP_COST: usize = 32;
/// The cost of a vector's worth of scalar steps, up to which a map's tail is scalar: a masked store costs more.
pub(crate) const LIGHT_TAIL_COST: u32 = 40;
/// An arm up to this cost runs whether or not a lane wants it, since asking would take as long.
pub(crate) const UNGUARDED_COST: u32 = 12;
/// A point up to this cost goes to its workspace even where a test of dense data fails, since a mispredicted branch takes longer.
pub(crate) const BLIND_COST: u32 = 32;
/// Above this cost, skipping the arms that no lane wants saves more than mispredicting that costs.
pub(crate) const SELECTED_COST: u32 = 80;
/// So many of the last tests in a chain of `&&` share their work with the arm that they guard. Each nests it deeper.
pub(crate) const MAX_CONJUNCTS: usize = 3;
/// The vectors that go through a masked loop together, if their values fit the registers. One alone would wait for its own results.
pub(crate) const MASKED_COPIES: usize = 2;
/// The iterations of a user's loop that go through its inner loops together, to hide the latency of a recurrence.
pub(crate) const INTERLEAVED_ITERATIONS: usize = 4;
/// From this many vectors, a map repays a partial first one that aligns its stores.
pub(crate) const ALIGNED_VECTORS: usize = 32;
/// A shorter row of vectors has too many partial lines at its ends to be stored around the caches.
pub(crate) const STREAMED_VECTORS: i64 = 128;
/// How far ahead a loop prefetches. A CPU's own prefetcher stays too few lines ahead to hide the way to memory.
pub(crate) const PREFETCH_BYTES: i32 = 2048;
/// A loop of known length is written out up to this cost.
pub(crate) const WRITTEN_OUT_COST: usize = 128;
/// A loop with more instructions is not split at its edges, since that takes a second copy of them.
pub(crate) const MAX_SPLIT_BODY: usize = 400;
/// A scalar loop gains far less by that, so it is split only if it may have this many steps...
pub(crate) const LEAST_SPLIT_STEPS: i64 = 16;
/// ...and its function has fewer values than this.
pub(crate) const SPLITTING_FUNCTION_SIZE: usize = 4000;
/// A subscript that wraps around sooner has too short an interior.
pub(crate) const LEAST_PERIOD: i64 = 16;
/// A scatter up to this cost is little more than its loop...
pub(crate) const LIGHT_SCATTER_COST: u32 = 8;
/// ...so it takes this many steps at a time.
pub(crate) const SCATTER_STEPS: usize = 4;
/// A nest of known size, up to this cost in all, is plain inline code. A function of its own would cost as much again.
pub(crate) const INLINE_NEST_COST: usize = 256;
/// A user's loop up to this cost may run in vector lanes, which takes two more copies of it.
pub(crate) const VECTORISED_LOOP_COST: u32 = 2400;
/// A loop inside an expression is inlined up to this cost, which bounds the growth of the code.
pub(crate) const INLINE_BODY_COST: u32 = 600;

/// No more are inlined into a function that has this many values, however many there are.
pub(crate) const INLINING_FUNCTION_SIZE: usize = 20_000;

// Sums of `f32`, which are taken in blocks so that rounding errors do not pile up.

/// The terms of a block in one scalar. So few do not drift.
pub(crate) const SERIAL_BLOCK: i64 = 512;
/// The terms of a block that is spread over lanes.
pub(crate) const VECTOR_BLOCK: i64 = 4096;
/// Blocks that come back to the result's memory grow, so that there are about this many.
pub(crate) const MAX_BLOCKS: u32 = 2048;
/// A scatter of more terms goes through `f64`...
pub(crate) const DRIFTING_TERMS: i64 = threshold(SERIAL_BLOCK, 4);
/// ...if it has a point for every so many elements, which pays for the wide copy.
pub(crate) const ELEMENTS_PER_POINT: i64 = 16;

// Threads and cancellation.

/// The work, in points times their cost, from which waking other threads pays: about 50 µs.
pub(crate) const PARALLEL_WORK: i64 = threshold(1 << 21, 256);
/// A nest that is known to have no more work than this gets no code for sharing.
pub(crate) const UNSHARED_WORK: usize = 1 << 16;
/// The copies of its target that a scatter may have. Each must be cleared and merged.
pub(crate) const MAX_SCATTER_CHUNKS: i64 = 16;
/// A chunk of a scatter has at least this many points for each element, which pays for its copy.
pub(crate) const POINTS_PER_COPIED_ELEMENT: i64 = 8;
/// Beside a body of this cost, a look for a cancellation at each step is free.
pub(crate) const POLLED_COST: u32 = 25;
/// This many points take no time worth interrupting.
pub(crate) const UNPOLLED_POINTS: usize = 4096;

// Sparse loops.

/// The length of a fibre, or of a range that depends on data, when the work of a nest is estimated.
pub(crate) const USUAL_FIBRE: i64 = 16;
/// The most points of a window that are written out, so that the outer loops can skip.
pub(crate) const MAX_WINDOW: usize = 32;
/// A body up to this cost is copied into special forms of the innermost loop. No other loop copies
/// its body, so code grows linearly with the rank.
pub(crate) const COPIED_COST: u32 = 40;
/// The entries that a reduction over one list takes at a time, each into its own accumulator.
pub(crate) const LIST_COPIES: usize = 4;
/// A predictor can learn the branches of a pass over about this many entries, if that is repeated.
pub(crate) const LEARNT_BRANCHES: i64 = threshold(1 << 17, 8);
/// Up to this ratio of their lengths, two lists mispredict so often that a union without branches is faster.
pub(crate) const BALANCED_RATIO: i64 = 4;
/// A fibre with this many entries takes about 100 µs, and is shared among threads.
pub(crate) const SHARED_FIBRE: i64 = threshold(1 << 18, 8);
/// From this ratio of lengths on, an intersection gallops through the longer list.
pub(crate) const GALLOP_RATIO: u32 = 16;
/// How many entries ahead a list prefetches the dense elements that it will reach.
pub(crate) const PREFETCH_ENTRIES: i64 = 32;
/// A shorter list is over before prefetching pays.
pub(crate) const LEAST_PREFETCHED_LIST: i64 = 1 << 16;
/// The places at which a list is sampled, to see whether its coordinates lie far apart.
pub(crate) const LIST_SAMPLES: i64 = 8;

/// A list of up to this many entries is searched by walking, which beats halving it.
pub(crate) const SCANNED_ENTRIES: i64 = 16;
/// The fibres that are tried for a loop to skip along. Each takes a pass over its body.
pub(crate) const TRIED_FIBRES: usize = 16;
/// The patterns that are tried for a tensor that is updated. Each takes a proof.
pub(crate) const TRIED_PATTERNS: usize = 6;
/// The definitions that such a proof looks into.
pub(crate) const PATTERN_PROOF_STEPS: usize = 4096;

/// The sizes and costs at which orders of sparse loops are compared.
pub(crate) mod sparse_order {
    /// The steps through the whole of a sparse axis.
    pub(crate) const LONG: f64 = 16384.0;
    /// The steps through an axis that is out of proportion to the entries.
    pub(crate) const VAST: f64 = 1e9;
    /// The steps through any other axis, which is vectorised.
    pub(crate) const SHORT: f64 = 8.0;
    /// The entries of an outermost sparse level.
    pub(crate) const ROOT: f64 = 256.0;
    /// The entries of a fibre below it.
    pub(crate) const FIBRE: f64 = 8.0;
    /// What transposing costs for one entry, in steps of a loop.
    pub(crate) const TRANSPOSE: f64 = 12.0;
    /// Likewise if that is done once, ahead of a loop. It still costs more than a scatter, since it takes memory.
    pub(crate) const HOISTED: f64 = 0.6;
    /// Likewise for a write that comes out of order: into a dense result...
    pub(crate) const SCATTER: f64 = 0.5;
    /// ...into one that the vectors would stride through...
    pub(crate) const STRIDED: f64 = 4.0;
    /// ...into one on a device, which sorts the writes...
    pub(crate) const DEVICE_SCATTER: f64 = 2.0;
    /// ...into a dense workspace...
    pub(crate) const WORKSPACE: f64 = 2.0;
    /// ...and into a hashed one.
    pub(crate) const HASHED: f64 = 24.0;
    /// The partial orders of each length that the search keeps.
    pub(crate) const BEAM: usize = 12;
}

/// The fewest terms for which a block of a sum in 32 bits pays for joining its lanes.
pub(crate) const SHORTEST_NARROW_BLOCK: i64 = 1024;
