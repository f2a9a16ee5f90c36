//! What scheduling knows of a device, and the constants that go with it. None has been tuned on a real card.

use crate::stress::threshold;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct DeviceTarget {
    /// Whether neighbouring work items run in step, and so should touch neighbouring elements. If not, each core takes one after another.
    pub is_gpu: bool,
    /// Whether a group can have [`GROUP_SIDE`]² items, and [`SHARED_BYTES`] between them.
    pub has_tiles: bool,
    /// Whether a library multiplies matrices of `f32` and `f64`.
    pub has_products: bool,
}

impl DeviceTarget {
    pub const GPU: DeviceTarget =
        DeviceTarget { is_gpu: true, has_tiles: true, has_products: false };

    /// The work items that keep it busy. They are not asked of the device, so that like devices round alike.
    pub fn items(self) -> i64 {
        if self.is_gpu { 1 << 17 } else { 64 }
    }

    /// The points that repay a work item of their own.
    pub fn least_points(self) -> i64 {
        threshold(if self.is_gpu { 16 } else { 1 << 14 }, 2)
    }

    /// The points of a scatter that pay for one element of a copy of its target.
    pub fn points_per_copied_element(self) -> i64 {
        if self.is_gpu { 1 } else { super::tuning::POINTS_PER_COPIED_ELEMENT }
    }
}

/// From each of these lengths on, so many neighbouring items take turns along a loop. Their partial results then cost an eighth of it at most.
pub(crate) const LANES: [(i64, i64); 2] =
    [(threshold(64, 4), threshold(8, 2)), (threshold(512, 16), threshold(32, 4))];
/// The length that a loop is taken to have for that, if it depends on another.
pub(crate) const DEPENDENT_LENGTH: i64 = 64;
/// The totals that an item on a processor keeps side by side, which fill a vector or two. It is a power of two.
pub(crate) const ACCUMULATORS: usize = 8;
/// The partial results that one item combines in a stage. It is a power of two.
pub(crate) const STAGE: i64 = threshold(64, 4);
/// The entries of a long sparse row that one item takes. It is a power of two.
pub(crate) const WINDOW: i64 = threshold(256, 2);

/// The items along each side of a group that shares tiles.
pub(crate) const GROUP_SIDE: usize = threshold(16, 4) as usize;
/// The local memory that OpenCL promises a group.
pub(crate) const SHARED_BYTES: usize = 32 << 10;
/// The elements along each side that one item of a contraction keeps in registers...
pub(crate) const CONTRACTED_SIDE: usize = threshold(4, 2) as usize;
/// ...unless its body costs more than this, and is copied less.
pub(crate) const LIGHT_TILE_COST: u32 = 24;
/// The steps of a contraction between two barriers.
pub(crate) const TILE_DEPTH: usize = GROUP_SIDE;
/// With a shorter side, most items of a tile would idle...
pub(crate) const LEAST_TILED_SIDE: i64 = threshold(8, 2);
/// ...and with fewer elements, most of the device.
pub(crate) const LEAST_TILED_ELEMENTS: i64 = threshold(1 << 12, 16);

/// A scatter of this many points is sorted, unless as many items can take it otherwise.
pub(crate) const LEAST_SORTED_POINTS: i64 = threshold(1 << 10, 8);
/// Sorting stores every point, so there may be only this many for each element of the operands.
pub(crate) const SORTED_POINTS_PER_ELEMENT: i64 = 8;
/// The bits of the keys that one pass sorts by...
pub(crate) const DIGIT_BITS: i64 = threshold(6, 2);
/// ...and the keys that one item takes. It has a counter for each digit, so it should have several times as many.
pub(crate) const SORTED_RUN: i64 = threshold(256, 4);

/// A tensor of up to this many elements that needs no other is made on the host, as a table of literals is...
pub(crate) const HOST_MADE_ELEMENTS: i64 = 1 << 16;
/// ...by statements of up to this many points. One so small keeps no loop on the device either.
pub(crate) const HOST_MADE_POINTS: usize = threshold(64, 2) as usize;
/// One step of a single work item takes about as long as so many elements take to cross both ways.
pub(crate) const ELEMENTS_PER_BRIEF_STEP: i64 = threshold(256, 1);
/// A scalar up to this cost is computed by each item that reads it, which spares a launch.
pub(crate) const REPEATED_SCALAR_COST: u32 = 24;
/// A kernel calls nothing, so its routines are written out, up to this cost.
pub(crate) const MAX_INLINED_COST: u32 = 20_000;
/// A launch can pass this many arrays within the 1,024 bytes that OpenCL promises.
pub(crate) const MAX_ARRAYS: usize = 56;
