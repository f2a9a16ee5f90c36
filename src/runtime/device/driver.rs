//! All that is asked of OpenCL or of CUDA. Each device has one queue, whose commands run in order.

use crate::error::{Result, error};
use crate::runtime::product::{Axis, Header};
use crate::target::device::{GROUP_SIDE, SHARED_BYTES};

/// A driver's handle of some memory.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct Memory(pub u64);

/// The most items in a group.
pub(super) const MAX_GROUP: usize = 256;

pub(super) struct Facts {
    pub name: String,
    /// Code that was made under another may not load.
    pub version: String,
    pub is_gpu: bool,
    pub has_f64: bool,
    pub has_products: bool,
    pub memory: usize,
    pub largest_block: usize,
    pub shared_bytes: usize,
    pub largest_group: usize,
    /// How many groups run at once, at least.
    pub units: usize,
}

impl Facts {
    pub fn has_tiles(&self) -> bool {
        self.largest_group >= GROUP_SIDE * GROUP_SIDE && self.shared_bytes >= SHARED_BYTES
    }
}

/// A device that is not open yet.
pub(super) struct Found {
    pub facts: Facts,
    pub open: Box<dyn Fn() -> Result<Box<dyn Driver>> + Send + Sync>,
}

/// Every method that takes [`Memory`] needs it to be this driver's, not freed, and long enough.
pub(super) trait Driver: Send + Sync {
    fn compile(&self, source: &str) -> Result<Vec<u8>>;

    /// Loads the kernels whose names have the numbers below `count`.
    fn load(&'static self, image: &[u8], count: usize) -> Result<Box<dyn Kernels>>;

    /// Gives nothing if the device is full. A device that shares the host's memory may use `host`, which must then last forever.
    unsafe fn allocate(&self, bytes: usize, host: Option<*mut u8>) -> Result<Option<Memory>>;

    /// What has been launched may still use it.
    unsafe fn free(&self, memory: Memory);

    /// It has read the bytes when it returns.
    unsafe fn write(&self, to: Memory, from: *const u8, bytes: usize) -> Result<()>;

    /// Waits for all that came before.
    unsafe fn read(&self, from: Memory, to: *mut u8, bytes: usize) -> Result<()>;

    unsafe fn copy(&self, from: Memory, to: Memory, bytes: usize) -> Result<()>;

    /// Writes a word past the queue, while a kernel may be running.
    unsafe fn signal(&self, to: Memory, offset: usize, word: &'static u64) -> Result<()>;

    /// Waits for the queue, and for any signal.
    fn wait(&self) -> Result<()>;

    /// Waits for what is in the queue now, as long as `goes_on`, which may sleep. Returns whether that is done.
    fn wait_while(&self, goes_on: &mut dyn FnMut() -> bool) -> Result<bool>;

    /// Queues a product of matrices, unless the library cannot take its strides. The addresses count from the starts of the `blocks`.
    unsafe fn multiply(
        &self,
        _blocks: [Memory; 3],
        _header: Header,
        _axes: &[Axis],
    ) -> Result<bool> {
        Err(error!(Internal, "the device has no library"))
    }
}

/// The kernels of one program.
pub(super) trait Kernels: Send + Sync {
    /// The most items that a group of a kernel can have.
    fn largest_group(&self, kernel: usize) -> usize;

    /// Queues so many `groups` of this `shape`.
    ///
    /// # Safety
    /// The arguments are the kernel's, and keep it within its arrays.
    unsafe fn launch(
        &self,
        kernel: usize,
        groups: [usize; 3],
        shape: [usize; 3],
        arrays: &[Memory],
        words: &[u64],
    ) -> Result<()>;
}
