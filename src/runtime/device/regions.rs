//! Which side has the elements of each array during a call, and the copies that follow from that.

use std::slice::from_raw_parts;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::DeviceTensor;
use super::hardware::Block;
use super::session::Session;
use super::span::Span;
use crate::error::Result;
use crate::loops::host::Holder;
use crate::runtime::context::Context;
use crate::tensor::{DType, Tensor};

/// An array, as [`DeviceService`](crate::loops::host::DeviceService) describes it.
#[derive(Clone)]
pub(super) struct Array {
    holder: usize,
    part: usize,
    changes: bool,
    label: usize,
    span: Span,
}

impl Array {
    /// # Safety
    /// The words describe one.
    pub unsafe fn read(words: *const usize) -> Array {
        // SAFETY: as the caller promises.
        unsafe {
            let [holder, first, part, changes, label, dtype, rank] = *words.cast::<[usize; 7]>();
            let (shape, strides) = (
                from_raw_parts(words.add(7), rank),
                from_raw_parts(words.add(7 + rank).cast(), rank),
            );
            Array {
                holder,
                part,
                changes: changes == 1,
                label,
                span: Span::new(DType::ALL[dtype], first, shape, strides),
            }
        }
    }
}

/// The sides whose elements are not stale.
#[derive(Clone, Copy, Default, PartialEq)]
enum Fresh {
    #[default]
    Host,
    Device,
    /// Or nothing has been written yet.
    Both,
}

#[derive(Default)]
struct Region {
    fresh: Fresh,
    block: Option<Arc<Block>>,
    /// The host's side of an output that has none of its own.
    mirror: Option<Tensor>,
    /// The last request that changed an output.
    changed: Option<Array>,
}

/// Those of each holder, by part. A tensor without any is on the host.
#[derive(Default)]
pub(super) struct Regions(FxHashMap<usize, SmallVec<[Region; 1]>>);

impl Regions {
    pub fn renew(&mut self, holder: usize) -> usize {
        self.0.insert(holder, [Region { fresh: Fresh::Both, ..Region::default() }].into());
        0
    }

    pub fn forget(&mut self, holder: usize) -> usize {
        self.0.remove(&holder);
        0
    }

    fn get(&mut self, array: &Array, resident: Option<&Arc<Block>>) -> &mut Region {
        let parts = self.0.entry(array.holder).or_default();
        let fresh = if resident.is_some() { Fresh::Device } else { Fresh::Host };
        parts
            .resize_with(parts.len().max(array.part + 1), || Region { fresh, ..Region::default() });
        let region = &mut parts[array.part];
        region.block = region.block.take().or_else(|| resident.cloned());
        region
    }
}

impl Context {
    /// The argument at a position, if there is one, and then if it lives on a device.
    pub(super) fn resident<'a>(&mut self, holder: Holder) -> Option<Option<&'a DeviceTensor>> {
        // SAFETY: the arguments stay borrowed throughout the call, and no caller keeps one while the kernel's code runs.
        let any = unsafe {
            match holder {
                Holder::Input(position) => self.sources?.as_ref().get(position)?.as_resident(),
                Holder::Output(position) => self.sinks?.as_mut().get(position)?.as_resident(),
                Holder::Slot(_) => return None,
            }
        };
        Some(any.and_then(|any| any.downcast_ref()))
    }
}

impl Session<'_> {
    fn allocate(&mut self, array: &Array) -> Result<Arc<Block>> {
        let name = &self.program.labels[array.label];
        let block = self
            .hardware
            .allocate(array.span.bytes()?)
            .map_err(|error| error.context(format_args!("`{name}`")))?;
        self.count(|traffic| traffic.allocations += usize::from(block.is_new));
        Ok(Arc::new(block))
    }

    fn count_transfer(&mut self, side: &'static str, array: &Array) {
        let (name, bytes) = (&self.program.labels[array.label], array.span.bytes().unwrap_or(0));
        self.count(|traffic| traffic.transfer(side, name, bytes));
    }

    fn upload(&mut self, array: &Array, block: &Block) -> Result<()> {
        self.before_upload()?;
        self.count_transfer("device", array);
        // SAFETY: the host's side is fresh, and the block was made for these extents.
        unsafe { array.span.upload(self.hardware, block) }
    }

    fn wait_for(&mut self, array: &Array) -> Result<()> {
        self.count_transfer("host", array);
        self.before_download()
    }

    fn download(&mut self, array: &Array, block: &Block) -> Result<()> {
        self.wait_for(array)?;
        // SAFETY: the kernel's code waits, and the block was made for these extents.
        unsafe { array.span.download(self.hardware, block) }
    }

    pub(super) fn bring_to_device(
        &mut self,
        context: &mut Context,
        mut array: Array,
    ) -> Result<&Block> {
        let holder = Holder::from_word(array.holder);
        let resident = context.resident(holder).flatten();
        let own = resident.and_then(DeviceTensor::block);
        let Region { fresh, block, mirror, .. } = self.regions.get(&array, own);
        array.span.first =
            mirror.as_ref().map_or(array.span.first, |mirror| mirror.descriptor().data);
        let (is_stale, block) = (*fresh == Fresh::Host, block.clone());
        let fill = |this: &mut Self| {
            let block = block.map_or_else(|| this.allocate(&array), Ok)?;
            if is_stale { this.upload(&array, &block).map(|()| block) } else { Ok(block) }
        };
        let block = match resident.filter(|_| is_stale && matches!(holder, Holder::Input(_))) {
            Some(tensor) => tensor.kept_block(array.part, || fill(self))?,
            None => fill(self)?,
        };
        let region = self.regions.get(&array, own);
        region.fresh = if array.changes {
            Fresh::Device
        } else if is_stale {
            Fresh::Both
        } else {
            region.fresh
        };
        if array.changes && matches!(holder, Holder::Output(_)) {
            region.changed = Some(array);
        }
        Ok(region.block.insert(block))
    }

    pub(super) fn bring_to_host(
        &mut self,
        context: &mut Context,
        mut array: Array,
    ) -> Result<usize> {
        let holder = Holder::from_word(array.holder);
        let resident = context.resident(holder).flatten().filter(|tensor| tensor.block().is_some());
        if let (Some(tensor), Holder::Input(_)) = (resident, holder) {
            if !tensor.has_copy() {
                self.wait_for(&array)?;
            }
            return Ok(tensor.on_host()?.descriptor().data);
        }
        let own = resident.and_then(DeviceTensor::block);
        let region = self.regions.get(&array, own);
        if let Some(tensor) = resident {
            let mirror = region
                .mirror
                .take()
                .map_or_else(|| Tensor::zeros(tensor.dtype(), tensor.shape()), Ok)?;
            array.span.first = region.mirror.insert(mirror).descriptor().data;
        }
        if let Some(block) = region.block.clone().filter(|_| region.fresh == Fresh::Device) {
            self.download(&array, &block)?;
            self.regions.get(&array, own).fresh = Fresh::Both;
        }
        let first = array.span.first;
        match (array.changes, resident) {
            (false, _) => {}
            // The host may release it unseen.
            (true, None) => _ = self.regions.forget(array.holder),
            (true, Some(_)) => {
                let region = self.regions.get(&array, own);
                (region.fresh, region.changed) = (Fresh::Host, Some(array));
            }
        }
        Ok(first)
    }

    /// Leaves each output on the side that the caller has it on.
    pub(super) fn deliver(&mut self, context: &mut Context) -> Result<()> {
        for Region { fresh, block, changed, mirror } in
            std::mem::take(&mut self.regions.0).into_values().flatten()
        {
            let Some((array, block)) = changed.zip(block) else { continue };
            let stays = context.resident(Holder::from_word(array.holder)).flatten().is_some();
            match fresh {
                Fresh::Host if mirror.is_some() => self.upload(&array, &block)?,
                Fresh::Device if !stays => self.download(&array, &block)?,
                _ => {}
            }
        }
        Ok(())
    }
}
