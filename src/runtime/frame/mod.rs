//! The frame of a task.
//!
//! Generated code trusts a frame as it trusts a kernel's arguments: each slot that a segment reads holds a
//! tensor of the type that it was compiled for. Only this module writes a frame from outside, and it checks
//! every value against the layout.

mod resume;
mod running;

use std::ptr::{self};
use std::sync::Arc;

use smallvec::SmallVec;

pub(crate) use self::resume::{Halt, Resumable, Room};
pub(super) use self::running::opened;
use super::Executable;
use super::context::Entry;
use crate::error::{Result, error};
use crate::task_frame::{EXPECTS, FAILED, Form, Layout, Part, RETURNED};
use crate::tensor::{Assembly, Bits, Conversions, Format, Key, Scalar, Source, Tensor, for_dtype};

/// A sparse value is made dense if that takes at most so many elements, or so many for each of its entries.
const MAX_DENSIFIED: usize = 1 << 22;
const ELEMENTS_PER_ENTRY: usize = 16;

/// The key that an input has in a frame. A [`Tensor`] is shared, and any other dense one is copied by rows.
#[inline]
pub(crate) fn kept_key(source: &dyn Source) -> Key {
    match source.as_owned() {
        Some(tensor) => tensor.descriptor().key,
        None => match source.describe().key.anywhere() {
            key if key == Key::FUNCTION || source.sparse_type().is_some() => key,
            key => plain(key),
        },
    }
}

/// The key of a dense copy.
#[inline]
fn plain(key: Key) -> Key {
    match key {
        Key::FUNCTION => key,
        _ if key.packing().is_some() => Key::row_major(crate::DType::Bool, 1),
        _ => Key::row_major(key.dtype(), key.rank()),
    }
}

/// A copy by rows. The code has been compiled by now, so a value that should stay sparse can only be refused.
fn made_dense(source: &dyn Source) -> Result<Tensor> {
    let view = source.as_view();
    if !view.is_sparse() {
        return source.to_tensor();
    }
    let (entries, elements) = (
        view.positions(),
        view.shape().iter().fold(1usize, |all, &extent| all.saturating_mul(extent)),
    );
    let tensor = match elements > MAX_DENSIFIED.max(entries.saturating_mul(ELEMENTS_PER_ENTRY)) {
        true => {
            Err(error!(Argument, "it has {entries} entries, and would take {elements} elements"))
        }
        false => source.to_tensor(),
    };
    tensor.map_err(|error| {
        error.context("the task takes this sparse value dense").with_help(
            "give the variable that takes it a sparse format with `Options::format`, or start the task-local value sparse",
        )
    })
}

#[inline(never)]
fn copied(source: &dyn Source, key: Key) -> Result<Tensor> {
    let tensor =
        if key == plain(key) { made_dense(source)? } else { source.as_view().to_tensor()? };
    if tensor.descriptor().key != key {
        return Err(error!(Internal, "a copy has another type than its original"));
    }
    Ok(tensor)
}

/// The key that a task-local value has.
#[inline]
pub(crate) fn local_key(source: &dyn Source) -> Key {
    let key = source.describe().key;
    if key.is_sparse() { kept_key(source) } else { plain(key) }
}

/// A tensor in a sparse form. One that has it already is shared.
#[inline(never)]
fn in_form(source: &dyn Source, Form { blueprint, fill }: &Form) -> Result<Tensor> {
    let (fill, view) = (Scalar::from_bits(blueprint.dtype, *fill), source.as_view());
    if source.sparse_type().is_some_and(|ty| (&ty.storage, ty.fill) == (&blueprint.storage, fill)) {
        return source.as_owned().map_or_else(|| view.to_tensor(), |tensor| Ok(tensor.clone()));
    }
    let refilled = (view.fill() != Some(fill))
        .then(|| view.to_format(&Format::csf().fill(fill)))
        .transpose()?;
    let mut tensor = Tensor::default();
    Assembly::default()
        .convert(&refilled.as_ref().map_or(view, Tensor::view), blueprint, &mut tensor)
        .map(|()| tensor)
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
        if let Some(form) = part.form {
            self.slots[at] = Some(in_form(source, &self.layout().forms[form])?);
            return Ok(());
        }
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
        // SAFETY: the descriptor is that of one element of this type, which `source` still borrows.
        let bits = for_dtype!(key.dtype(), T => unsafe { address.cast::<T>().read() }.pack());
        self.words[at] = bits as u64;
        if key.dtype().words() > 1 {
            self.words[at + 1] = (bits >> 64) as u64;
        }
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
                layout.locals.iter().all(|local| local.rank == 0 || local.place != Some(at))
            });
        }
        (self.words[0], self.callers) = (FAILED, None);
    }

    pub fn bits(&self, part: Part) -> Bits {
        let words = part
            .place
            .filter(|_| part.rank == 0)
            .map_or(&[][..], |at| &self.words[at..at + part.dtype.words()]);
        words.iter().rev().fold(0, |bits, &word| bits << 64 | Bits::from(word))
    }

    pub fn tensor(&self, part: Part) -> Tensor {
        match part.rank {
            0 => Scalar::from_bits(part.dtype, self.bits(part)).into(),
            _ => part.place.and_then(|at| self.slots[at].clone()).unwrap_or_default(),
        }
    }

    /// Takes what has just been yielded at a position. `bits` are that, if it is a scalar.
    pub fn take_yielded(&mut self, position: usize, bits: Bits) -> Tensor {
        match self.layout().yielded.as_ref().map(|parts| parts[position]) {
            Some(Part { rank: 0, dtype, .. }) => Scalar::from_bits(dtype, bits).into(),
            part => part.and_then(|part| self.slots[part.place?].take()).unwrap_or_default(),
        }
    }

    /// The bytes of its scalars and of its tensors' elements.
    pub fn bytes(&self) -> usize {
        let bytes_of = |words: usize, tensors: &[Option<Tensor>]| {
            8 * words + tensors.iter().flatten().map(Tensor::bytes).sum::<usize>()
        };
        let callers =
            std::iter::successors(self.callers.as_deref(), |caller| caller.below.as_deref());
        callers.fold(bytes_of(self.words.len(), &self.slots), |sum, caller| {
            sum + bytes_of(caller.words.len(), &caller.tensors)
        })
    }

    /// The number of values that a yield writes.
    #[inline]
    pub fn yield_count(&self) -> usize {
        self.layout().yielded.as_ref().map_or(0, Vec::len)
    }
}
