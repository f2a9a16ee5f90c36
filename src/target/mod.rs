//! All that scheduling knows of a machine. A back end describes its own, and makes no choice itself.

pub(crate) mod device;
pub(crate) mod tuning;

use crate::stress::threshold;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub vector_bytes: usize,
    pub vector_registers: usize,
    /// Whether vector loads and stores of 32-bit and 64-bit elements can take a mask.
    pub has_masked_memory: bool,
    /// Whether it can prefetch, and store around the caches.
    pub has_cache_hints: bool,
    /// Whether it can replace one lane, take half of a vector, and pick bytes at a stride.
    pub moves_lanes: bool,
    /// Whether each lane can be shifted by a count of its own.
    pub shifts_lanes: bool,
    /// Whether `floor` and its kin are instructions.
    pub has_rounding: bool,
    /// Whether sums, minima and maxima share pipes that fused multiplications leave alone, as on AMD's Zen.
    pub adds_apart: bool,
    pub caches: Caches,
    /// What runs the nests that it can, if not the processor itself.
    pub device: Option<device::DeviceTarget>,
}

/// Typical sizes in bytes. They are not asked of the CPU, so that like machines get the same code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Caches {
    /// One tile of all the results of a group should fill it.
    pub first: i64,
    /// Elements that lie farther apart than this, on average, do not stay in it.
    pub second: i64,
    /// Smaller operands are likely to be in it, and prefetching them would cost a quarter more.
    pub last: i64,
    /// From this size on, a result and its operands push each other out of the last level. Fetching
    /// its lines before they are written then only costs bandwidth.
    pub overflowing: i64,
    pub line: u32,
}

impl Caches {
    pub const TYPICAL: Caches = Caches {
        first: threshold(32 << 10, 512),
        second: 1 << 20,
        last: threshold(12 << 20, 256),
        overflowing: threshold(16 << 20, 512),
        line: 64,
    };
}

impl Target {
    /// The lanes of a whole vector of elements of this size. Bytes are held in 32 bits.
    pub fn lanes(&self, element_bytes: usize) -> usize {
        self.vector_bytes / element_bytes.max(4)
    }

    /// The lanes of the widest elements. Narrower ones can use as few, in half a register.
    pub fn least_lanes(&self) -> usize {
        self.lanes(8)
    }

    /// The accumulators of a register tile. The other registers hold its operands.
    pub fn accumulators(&self) -> usize {
        self.vector_registers * 5 / 8
    }

    /// The rows of a register tile, if nothing else decides. With two vectors in each, that fills half the registers.
    pub fn tile_rows(&self) -> usize {
        self.vector_registers / 4
    }
}
