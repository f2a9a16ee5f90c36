//! A kernel's grids, loaded on their device.

use smallvec::SmallVec;

use super::Device;
use super::driver::{Kernels, MAX_GROUP, Memory};
use crate::backend::gpu::{DIRECT_WORDS, HEAD_WORDS, Image, Launch};
use crate::error::Result;
use crate::front::syntax::Name;
use crate::runtime::context::Entry;
use crate::stress::threshold;

/// The groups along each axis that CUDA takes in one launch, and OpenCL with 32-bit sizes.
const MAX_GROUPS: [usize; 3] = [
    threshold(1 << 22, 256) as usize,
    threshold(65_535, 256) as usize,
    threshold(65_535, 256) as usize,
];
/// CUDA's groups have at most so many items along the last axis.
const MAX_DEPTH: usize = 64;

pub(in crate::runtime) struct Program {
    pub(super) device: Device,
    /// The host's code.
    pub(super) entry: Entry,
    /// There are none if nothing is launched.
    kernels: Option<Box<dyn Kernels>>,
    pub(super) launches: Vec<Launch>,
    pub(super) labels: Vec<Name>,
    pub(super) has_checks: bool,
    pub bytes: usize,
}

impl Program {
    pub fn load(
        device: Device,
        Image { bytes, launches, labels }: Image,
        entry: Entry,
    ) -> Result<Program> {
        let last = launches.iter().map(|launch| launch.kernel).max();
        let kernels =
            last.map(|last| device.hardware.driver()?.load(&bytes, last + 1)).transpose()?;
        let has_checks = launches.iter().any(|launch| launch.has_checks);
        Ok(Program { device, entry, kernels, launches, labels, has_checks, bytes: bytes.len() })
    }

    /// Groups that follow the extents, and are small enough for every unit to get some. A processor compiles a kernel again for
    /// each shape, so it gets few.
    fn shape(&self, extents: [usize; 3], largest: usize) -> [usize; 3] {
        let (facts, items) = (
            &self.device.hardware.facts,
            extents.iter().fold(1usize, |all, &extent| all.saturating_mul(extent)),
        );
        let sixteens = |count: usize| 1 << (count.max(1).ilog2() & !3);
        let wanted = (items / (2 * facts.units)).max(if facts.is_gpu { 32 } else { 1 });
        let mut left = 1 << wanted.min(largest).clamp(1, MAX_GROUP).ilog2();
        std::array::from_fn(|axis| {
            let most = if axis == 2 { left.min(MAX_DEPTH) } else { left };
            let side = if facts.is_gpu {
                extents[axis].min(most).next_power_of_two()
            } else {
                sixteens(extents[axis].min(most))
            };
            left /= side;
            side
        })
    }

    /// Queues a grid. `arrays` start with the status.
    ///
    /// # Safety
    /// The rest are the grid's arguments, as lowering gives them.
    pub(super) unsafe fn launch(
        &self,
        launch: &Launch,
        turn: u64,
        extents: [usize; 3],
        mut arrays: SmallVec<[Memory; 16]>,
        scalars: &[u64],
    ) -> Result<()> {
        let (kernels, hardware) =
            (self.kernels.as_ref().expect("there is a launch"), self.device.hardware);
        let (direct, more) = scalars.split_at(scalars.len().min(DIRECT_WORDS));
        let block = (!more.is_empty()).then(|| hardware.allocate(size_of_val(more))).transpose()?;
        if let Some(block) = &block {
            // SAFETY: it has just that size.
            unsafe {
                hardware.driver()?.write(block.memory, more.as_ptr().cast(), size_of_val(more))
            }?;
            arrays.push(block.memory);
        }
        let shape = launch.group.map_or_else(
            || self.shape(extents, kernels.largest_group(launch.kernel)),
            |side| [side, side, 1],
        );
        let mut words = SmallVec::<[u64; HEAD_WORDS + DIRECT_WORDS]>::from_slice(&[
            turn,
            launch.first_site as u64,
        ]);
        words.extend(
            extents
                .map(|extent| extent as u64)
                .into_iter()
                .chain([0; 3])
                .chain(direct.iter().copied()),
        );
        let firsts = |axis: usize| (0..extents[axis]).step_by(MAX_GROUPS[axis] * shape[axis]);
        for first in
            firsts(2).flat_map(|z| firsts(1).flat_map(move |y| firsts(0).map(move |x| [x, y, z])))
        {
            words[HEAD_WORDS - 3..HEAD_WORDS].copy_from_slice(&first.map(|first| first as u64));
            let groups = [0, 1, 2].map(|axis| {
                (extents[axis] - first[axis]).div_ceil(shape[axis]).min(MAX_GROUPS[axis])
            });
            // SAFETY: as the caller promises. Items beyond the extents do nothing.
            unsafe { kernels.launch(launch.kernel, groups, shape, &arrays, &words) }?;
        }
        Ok(())
    }
}
