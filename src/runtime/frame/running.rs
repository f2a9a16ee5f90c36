//! Serves a task's running code: its context, its slots, and its calls of routines.

use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::{Caller, Frame, layout_of};
use crate::error::{Result, error};
use crate::fault::Fault;
use crate::runtime::context::{Context, Sinks, Sources};
use crate::task_frame::Operation;
use crate::tensor::{Sink, Source, Tensor};

/// Stands at the address of a frame whose code is running, and holds the addresses of its words and slots.
struct Running;

/// The whole of a context. A resume only begins its own, which is most of the cost of one that needs no host.
///
/// # Safety
/// The context has been begun, and its call has not ended.
#[inline]
pub(in crate::runtime) unsafe fn opened<'a>(context: *mut Context) -> &'a mut Context {
    // SAFETY: as the caller promises. An address there is that of the running frame.
    unsafe {
        let Some(frame) =
            NonNull::new(ptr::with_exposed_provenance_mut::<Frame>((*context).header.unopened))
        else {
            return &mut *context;
        };
        let context = Context::open(context, frame.as_ref().executable.parallel);
        context.sources = Some(frame.cast::<Running>());
        context.sinks = Some(frame.cast::<Running>());
        context
    }
}

impl Running {
    fn frame(&self) -> *mut Frame {
        ptr::with_exposed_provenance_mut(ptr::from_ref(self).addr())
    }

    fn slot(&self, at: usize) -> *mut Option<Tensor> {
        // SAFETY: the frame lives while its code runs. No reference to the other slots is made.
        let slots = unsafe { &raw mut *(*self.frame()).slots };
        assert!(at < slots.len(), "slot {at} is in the frame");
        slots.cast::<Option<Tensor>>().wrapping_add(at)
    }
}

impl Caller {
    /// The size of one that saves these words and slots.
    fn bytes(words: &[usize], slots: &[usize]) -> usize {
        size_of::<Caller>() + 8 * words.len() + size_of::<Tensor>() * slots.len()
    }
}

impl Frame {
    fn perform(&mut self, number: usize, context: &Context) -> Result<()> {
        let (watch, account) = context.limits();
        let most_calls = watch.depth.load(Relaxed);
        let Frame { words, slots, callers, executable, .. } = self;
        let layout = layout_of(executable);
        match &layout.operations[number] {
            Operation::Shuffle { moves, cleared } => {
                let mut moved = SmallVec::<[Option<Tensor>; 4]>::new();
                for (at, &[from, _]) in moves.iter().enumerate() {
                    let is_last = cleared.contains(&from)
                        && moves[at + 1..].iter().all(|later| later[0] != from);
                    moved.push(if is_last { slots[from].take() } else { slots[from].clone() });
                }
                cleared.iter().for_each(|&at| slots[at] = None);
                moves.iter().zip(moved).for_each(|(&[_, to], tensor)| slots[to] = tensor);
            }
            Operation::Claim(moves) => {
                for &[from, to] in moves {
                    slots[to] = slots[from].take();
                    if let Some(tensor) = slots[to]
                        .as_mut()
                        .filter(|tensor| tensor.is_shared() && !tensor.view().is_sparse())
                    {
                        account.map_or(Ok(()), |account| account.charge(tensor.bytes()))?;
                        tensor.make_writable()?;
                    }
                }
            }
            Operation::Call { words: saved, slots: held, routine, .. } => {
                let depth = callers.as_ref().map_or(0, |caller| caller.depth);
                if depth >= most_calls {
                    return Err(Fault::Depth(routine.clone()).error(&[most_calls as i64, 0]));
                }
                account.map_or(Ok(()), |account| account.charge(Caller::bytes(saved, held)))?;
                *callers = Some(Arc::new(Caller {
                    operation: number,
                    words: saved.iter().map(|&at| words[at]).collect(),
                    tensors: held.iter().map(|&at| slots[at].clone()).collect(),
                    depth: depth + 1,
                    below: callers.take(),
                }));
            }
            Operation::Return => {
                let mut caller =
                    Arc::unwrap_or_clone(callers.take().expect("a routine has a caller"));
                let Operation::Call { words: saved, slots: held, landing, .. } =
                    &layout.operations[caller.operation]
                else {
                    return Err(error!(Internal, "a caller was saved by no call"));
                };
                account.into_iter().for_each(|account| account.refund(Caller::bytes(saved, held)));
                saved.iter().zip(&caller.words).for_each(|(&at, &word)| words[at] = word);
                held.iter()
                    .zip(caller.tensors.drain(..))
                    .for_each(|(&at, tensor)| slots[at] = tensor);
                (words[0], *callers) = (*landing as u64, caller.below.take());
            }
        }
        Ok(())
    }
}

impl Sources for Running {
    fn get(&self, position: usize) -> Option<&dyn Source> {
        // SAFETY: a segment writes no slot that it takes as an input.
        unsafe { &*self.slot(position) }.as_ref().map(|tensor| tensor as _)
    }
}

impl Sinks for Running {
    fn get(&mut self, position: usize) -> Option<&mut dyn Sink> {
        // SAFETY: the slot is one of the segment's outputs, which nothing else refers to meanwhile.
        Some(unsafe { &mut *self.slot(position) }.get_or_insert_default())
    }

    unsafe fn operate(&mut self, operation: usize, context: &Context) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { (*self.frame()).perform(operation, context) }
    }
}
