//! Runs a frame's code to its next yield.

use std::mem::MaybeUninit;
use std::ptr::{self};

use super::{Frame, opened};
use crate::error::{Error, Result};
use crate::runtime::context::Context;
use crate::runtime::{Limits, enter};
use crate::task_frame::{ENDED, UNREADY};
use crate::tensor::Bits;

/// A frame, with the knowledge that `Words` can hold what it yields.
pub(crate) struct Resumable<Words> {
    pub frame: Frame,
    words: std::marker::PhantomData<fn() -> Words>,
}

/// Room for the scalars of a yield. Nothing else may implement it.
pub trait Room: AsMut<[Bits]> {
    /// The most that it can have.
    const MOST: usize;

    /// It has `count()` words, or more.
    fn new(count: impl FnOnce() -> usize) -> Self;
}

impl<const N: usize> Room for [Bits; N] {
    const MOST: usize = N;

    #[inline]
    fn new(_: impl FnOnce() -> usize) -> Self {
        [0; N]
    }
}

impl Room for Vec<Bits> {
    const MOST: usize = usize::MAX;

    fn new(count: impl FnOnce() -> usize) -> Self {
        vec![0; count()]
    }
}

impl<Words> Clone for Resumable<Words> {
    #[inline]
    fn clone(&self) -> Self {
        Resumable { frame: self.frame.clone(), ..*self }
    }
}

impl<Words: Room> Resumable<Words> {
    #[inline]
    pub fn new(frame: Frame) -> Option<Self> {
        (frame.yield_count() <= Words::MOST)
            .then_some(Resumable { frame, words: std::marker::PhantomData })
    }

    /// Runs to the next yield and gives its scalars, if the task is ready.
    #[inline(always)]
    pub fn run(&mut self, limits: Option<&Limits>) -> Result<Words, Halt> {
        let mut yielded = Words::new(|| self.frame.yield_count());
        let (frame, mut place) = (ptr::from_mut(&mut self.frame), MaybeUninit::uninit());
        // SAFETY: the pointer is from a reference. The frame is in a state that its code left it in, but for
        // values that were checked, and `new` checked the room.
        unsafe {
            let Frame { entry, table, words, slots, executable, .. } = &mut *frame;
            let frame_bytes = executable.frame_bytes;
            let (entry, words, slots) = (
                *entry,
                words.as_mut_ptr().expose_provenance(),
                slots.as_mut_ptr().expose_provenance(),
            );
            Context::begin(
                &mut place,
                ptr::with_exposed_provenance(*table),
                frame.expose_provenance(),
            );
            let (context, room) =
                (place.as_mut_ptr(), yielded.as_mut().as_mut_ptr().expose_provenance());
            let run = move |context| enter(frame_bytes, move || entry(context, words, slots, room));
            let status = match limits {
                None => run(context),
                Some(limits) => {
                    opened(context).limited(limits, |context| run(context)).map_err(Halt::Failed)?
                }
            };
            if status != 0 || (*context).header.unopened == 0 {
                finish(frame, status, context)?;
            }
        }
        Ok(yielded)
    }
}

/// Why a resume has yielded nothing.
pub(crate) enum Halt {
    Returned,
    Unready,
    Failed(Error),
}

/// # Safety
/// The context is that of a resume of the frame, and is neither used nor dropped afterwards.
#[inline(never)]
unsafe fn finish(frame: *mut Frame, status: u32, context: *mut Context) -> Result<(), Halt> {
    // SAFETY: as the caller promises.
    let (context, frame) = unsafe { (opened(context), &mut *frame) };
    let failure = if let ENDED | UNREADY = status { 0 } else { status };
    // SAFETY: as the caller promises.
    if let Err(error) = unsafe { frame.executable.finish(failure, context) } {
        frame.fail();
        return Err(Halt::Failed(error));
    }
    match status {
        ENDED => Err(Halt::Returned),
        UNREADY => Err(Halt::Unready),
        _ => Ok(()),
    }
}
