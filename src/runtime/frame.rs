//! The frame of a task, and the resuming of its code.
//!
//! Generated code trusts a frame as it trusts a kernel's arguments: each slot that a segment reads holds a
//! tensor of the type that it was compiled for. Only this module writes a frame from outside, and it checks
//! every value against the layout.

use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use smallvec::SmallVec;

use super::context::{Context, Entry, Sinks, Sources};
use super::{Executable, Limits};
use crate::error::{Error, Result, error};
use crate::ir::Fault;
use crate::machine::abi::{ENDED, UNREADY};
use crate::resume::{EXPECTS, FAILED, Layout, Operation, Part, RETURNED};
use crate::tensor::{Key, Scalar, Sink, Source, Tensor};

/// The key that an input has in a frame. A [`Tensor`] is shared, and any other dense one is copied by rows.
#[inline]
pub(crate) fn kept_key(source: &dyn Source) -> Key {
    match source.as_owned() {
        Some(tensor) => tensor.descriptor().key,
        None => match source.describe().key {
            key if key == Key::FUNCTION || source.sparse_type().is_some() => key,
            key => plain(key),
        },
    }
}

/// The key that a task-local value has, or one that a yield is handed.
#[inline]
pub(crate) fn plain(key: Key) -> Key {
    if key == Key::FUNCTION { key } else { Key::row_major(key.dtype(), key.rank()) }
}

#[inline(never)]
fn copied(source: &dyn Source, key: Key) -> Result<Tensor> {
    let view = source.as_view();
    let tensor = if key == plain(key) { view.to_dense()? } else { view.to_tensor()? };
    if tensor.descriptor().key != key
        || key.is_sparse() && tensor.sparse_type() != source.sparse_type()
    {
        return Err(error!(Internal, "a copy has another type than its original"));
    }
    Ok(tensor)
}

/// What the caller of a routine needs when that returns. Copies of a task share these.
#[derive(Clone)]
struct Caller {
    /// The operation that saved it, which says where it goes back to.
    operation: usize,
    words: SmallVec<[u64; 4]>,
    tensors: Vec<Option<Tensor>>,
    depth: usize,
    below: Option<Arc<Caller>>,
}

impl Drop for Caller {
    /// A deep stack is taken apart without recursion.
    fn drop(&mut self) {
        let mut below = self.below.take();
        while let Some(mut caller) = below.and_then(Arc::into_inner) {
            below = caller.below.take();
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum State {
    Ready,
    /// At the yield before this segment, which takes a value.
    Expecting(usize),
    Returned,
    Failed,
}

/// A frame with more words is allocated.
const INLINE_WORDS: usize = 8;

pub(crate) struct Frame {
    /// These two are the executable's, so that a resume chases no pointers.
    entry: Entry,
    table: usize,
    words: SmallVec<[u64; INLINE_WORDS]>,
    slots: Box<[Option<Tensor>]>,
    callers: Option<Arc<Caller>>,
    executable: Arc<Executable>,
}

impl Clone for Frame {
    #[inline]
    fn clone(&self) -> Frame {
        Frame {
            words: SmallVec::from_slice(&self.words),
            slots: self.slots.clone(),
            callers: self.callers.clone(),
            executable: self.executable.clone(),
            ..*self
        }
    }
}

/// Stands at the address of a frame whose code is running, and holds the addresses of its words and slots.
struct Running;

/// The whole of a context. A resume only begins its own, which is most of the cost of one that needs no host.
///
/// # Safety
/// The context has been begun, and its call has not ended.
#[inline]
pub(super) unsafe fn opened<'a>(context: *mut Context) -> &'a mut Context {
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

#[inline]
fn layout_of(executable: &Executable) -> &Layout {
    executable.frame.as_ref().expect("the code is a task's")
}

impl Frame {
    /// `arguments` are the inputs and then the task-local values. The rest of a sparse one's type than its key is
    /// for the caller to match.
    #[inline]
    pub fn new<'a>(
        executable: &Arc<Executable>,
        mut arguments: impl Iterator<Item = &'a dyn Source>,
    ) -> Result<Frame> {
        let layout = layout_of(executable);
        let mut slots = Vec::with_capacity(layout.slots);
        slots.resize_with(layout.slots, || None);
        let mut frame = Frame {
            entry: executable.entry,
            table: executable.table.as_ptr().expose_provenance(),

            words: match layout.words {
                ..=INLINE_WORDS => SmallVec::from_buf_and_len([0; INLINE_WORDS], layout.words),
                count => SmallVec::from_elem(0, count),
            },
            slots: slots.into(),
            callers: None,
            executable: executable.clone(),
        };
        for (&part, &key) in
            layout.inputs.iter().chain(&layout.locals).zip(&executable.signature.inputs)
        {
            let source =
                arguments.next().ok_or_else(|| error!(Internal, "a task lacks an argument"))?;
            frame.put(part, source, key)?;
        }
        Ok(frame)
    }

    #[inline]
    pub fn layout(&self) -> &Layout {
        layout_of(&self.executable)
    }

    #[inline]
    pub fn state(&self) -> State {
        match self.words[0] {
            ..EXPECTS => State::Ready,
            RETURNED => State::Returned,
            FAILED => State::Failed,
            word => State::Expecting((word - EXPECTS) as usize),
        }
    }

    #[inline]
    fn put(&mut self, part: Part, source: &dyn Source, key: Key) -> Result<()> {
        let Some(at) = part.place else { return Ok(()) };
        if part.rank > 0 {
            match source.as_owned().filter(|tensor| tensor.descriptor().key == key) {
                Some(tensor) => self.slots[at] = Some(tensor.clone()),
                None => self.slots[at] = Some(copied(source, key)?),
            }
            return Ok(());
        }
        let descriptor = source.describe();
        if descriptor.key != key {
            return Err(error!(Internal, "the code was compiled for other arguments"));
        }
        let address = ptr::with_exposed_provenance::<u8>(descriptor.data);
        // SAFETY: the descriptor is that of one element of this size, which `source` still borrows.
        self.words[at] = unsafe {
            match key.dtype().size() {
                1 => address.read().into(),
                4 => address.cast::<u32>().read().into(),
                _ => address.cast::<u64>().read(),
            }
        };
        Ok(())
    }

    /// Puts values in the places of the parts that `select` gives, and says whether they have their types. If
    /// not, it changes nothing.
    #[inline]
    fn put_all<'a>(
        &mut self,
        select: impl Fn(&Layout) -> &[Part],
        values: impl Iterator<Item = &'a dyn Source> + Clone,
    ) -> Result<bool> {
        let key = |part: &Part| Key::row_major(part.dtype, part.rank);
        if !values
            .clone()
            .map(|value| plain(value.describe().key))
            .eq(select(self.layout()).iter().map(key))
        {
            return Ok(false);
        }
        for (at, value) in values.enumerate() {
            let part = select(self.layout())[at];
            self.put(part, value, key(&part))?;
        }
        Ok(true)
    }

    #[inline]
    pub fn set_locals<'a>(
        &mut self,
        values: impl Iterator<Item = &'a dyn Source> + Clone,
    ) -> Result<bool> {
        self.put_all(|layout| &layout.locals, values)
    }

    /// Gives the yield that expects them its values.
    #[inline]
    pub fn hand<'a>(
        &mut self,
        values: impl Iterator<Item = &'a dyn Source> + Clone,
    ) -> Result<bool> {
        let State::Expecting(segment) = self.state() else { return Ok(false) };
        let fits = self.put_all(|layout| &layout.expected[segment].parts, values)?;
        self.words[0] -= if fits { EXPECTS } else { 0 };
        Ok(fits)
    }

    /// Ends the task, and drops all its tensors but the task-local ones.
    pub fn fail(&mut self) {
        let layout = layout_of(&self.executable);
        for (at, slot) in self.slots.iter_mut().enumerate() {
            slot.take_if(|_| {
                layout.locals.iter().all(|own| own.rank == 0 || own.place != Some(at))
            });
        }
        (self.words[0], self.callers) = (FAILED, None);
    }

    pub fn word(&self, part: Part) -> u64 {
        part.place.filter(|_| part.rank == 0).map_or(0, |at| self.words[at])
    }

    pub fn tensor(&self, part: Part) -> Tensor {
        match part.rank {
            0 => Scalar::from_bits(part.dtype, self.word(part)).into(),
            _ => part.place.and_then(|at| self.slots[at].clone()).unwrap_or_default(),
        }
    }

    /// Takes what has just been yielded at a position. `word` is that, if it is a scalar.
    pub fn take_yielded(&mut self, position: usize, word: u64) -> Tensor {
        match self.layout().yielded.as_ref().map(|parts| parts[position]) {
            Some(Part { rank: 0, dtype, .. }) => Scalar::from_bits(dtype, word).into(),
            part => part.and_then(|part| self.slots[part.place?].take()).unwrap_or_default(),
        }
    }

    /// The bytes of its scalars and of its tensors' elements.
    pub fn bytes(&self) -> usize {
        let own = |words: usize, tensors: &[Option<Tensor>]| {
            8 * words + tensors.iter().flatten().map(Tensor::bytes).sum::<usize>()
        };
        let callers =
            std::iter::successors(self.callers.as_deref(), |caller| caller.below.as_deref());
        callers.fold(own(self.words.len(), &self.slots), |sum, caller| {
            sum + own(caller.words.len(), &caller.tensors)
        })
    }

    /// The number of words that a yield writes.
    #[inline]
    pub fn yield_count(&self) -> usize {
        self.layout().yielded.as_ref().map_or(0, Vec::len)
    }
}

/// A frame, with the knowledge that `Words` can hold what it yields.
pub(crate) struct Resumable<Words> {
    pub frame: Frame,
    words: std::marker::PhantomData<fn() -> Words>,
}

/// Room for the scalars of a yield. Nothing else may implement it.
pub trait Room: AsMut<[u64]> {
    /// The most that it can have.
    const MOST: usize;

    /// It has `count()` words, or more.
    fn new(count: impl FnOnce() -> usize) -> Self;
}

impl<const N: usize> Room for [u64; N] {
    const MOST: usize = N;

    #[inline]
    fn new(_: impl FnOnce() -> usize) -> Self {
        [0; N]
    }
}

impl Room for Vec<u64> {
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
            let Frame { entry, table, words, slots, .. } = &mut *frame;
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
            let status = match limits {
                None => entry(context, words, slots, room),
                Some(limits) => opened(context)
                    .limited(limits, |own| entry(own, words, slots, room))
                    .map_err(Halt::Failed)?,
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
                    let is_last =
                        cleared.contains(&from) && moves[at + 1..].iter().all(|own| own[0] != from);
                    moved.push(if is_last { slots[from].take() } else { slots[from].clone() });
                }
                cleared.iter().for_each(|&at| slots[at] = None);
                moves.iter().zip(moved).for_each(|(&[_, to], tensor)| slots[to] = tensor);
            }
            Operation::Claim(moves) => {
                for &[from, to] in moves {
                    slots[to] = slots[from].take();
                    if let Some(tensor) =
                        slots[to].as_mut().filter(|own| own.is_shared() && !own.view().is_sparse())
                    {
                        account.map_or(Ok(()), |account| account.charge(tensor.bytes()))?;
                        tensor.make_writable()?;
                    }
                }
            }
            Operation::Call { words: saved, slots: held, routine, .. } => {
                let depth = callers.as_ref().map_or(0, |caller| caller.depth);
                if depth >= most_calls {
                    return Err(Fault::Depth(routine.clone()).error([most_calls as i64, 0]));
                }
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
