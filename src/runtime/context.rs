//! The state of one call on one thread.

use std::ptr::{self, NonNull};

use super::scratch::{Scratch, Slots};
use crate::error::Error;
use crate::machine::abi::Header;
use crate::tensor::{Descriptor, Sink, Source};

/// A function of the ordinary convention.
pub(super) type Entry = unsafe extern "C" fn(*mut Context, usize, usize, usize) -> u32;

/// The status of a host function that failed outside any site, and left its error in the context.
pub(super) const HOST_FAILURE: u32 = u32::MAX;

/// A call's inputs, with their types erased.
pub(super) trait Sources {
    fn get(&self, position: usize) -> Option<&dyn Source>;
}

/// A call's outputs, with their types erased.
pub(super) trait Sinks {
    fn get(&mut self, position: usize) -> Option<&mut dyn Sink>;
}

#[repr(C)]
pub(super) struct Context {
    pub header: Header,
    /// The arguments, and the outputs' descriptors. Only the calling thread's context has them.
    pub sources: Option<NonNull<dyn Sources>>,
    pub sinks: Option<NonNull<dyn Sinks>>,
    pub descriptors: *mut Descriptor,
    /// Taken from the thread's pool at the first need, so that a small kernel never pays for it.
    pub scratch: Option<Scratch>,
    pub error: Option<Error>,
    pub parallel: bool,
}

impl Context {
    #[inline]
    pub fn new(imports: *const usize, parallel: bool) -> Context {
        let header = Header { imports, fault: [0; 2], share: 0, status: 0 };
        Context {
            header,
            sources: None,
            sinks: None,
            descriptors: ptr::null_mut(),
            scratch: None,
            error: None,
            parallel,
        }
    }

    pub fn slots(&mut self) -> &mut Slots {
        self.scratch.get_or_insert_with(Scratch::take).slots()
    }

    /// Called after a failure.
    pub fn spoil(&mut self) {
        if let Some(scratch) = &mut self.scratch {
            scratch.slots().spoil();
        }
    }
}
