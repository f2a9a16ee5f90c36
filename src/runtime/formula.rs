//! Calls code whose arguments and result are scalars passed as words.

use std::marker::PhantomData;
use std::mem::{self, MaybeUninit};
use std::sync::Arc;

use super::context::{Context, Entry};
use super::{Executable, Limits};
use crate::backend::cpu::machine::abi::WORD_REGISTERS;
use crate::error::{Error, Result, error};
use crate::tensor::Bits;

/// A register that the code reads only if there is an argument for it.
type Register = MaybeUninit<f64>;

super::convention::in_convention! {
    [
        /// A function of the formula convention.
        type WordEntry =
    ]
    fn(*mut Context, MaybeUninit<*const u64>, Register, Register, Register, Register) -> f64;
}

/// The bits of some arguments. Nothing else may implement it.
pub trait WordArray: Copy {
    const LEN: usize;
    type Words: AsRef<[u64]>;

    fn words(self, shift: u32) -> Self::Words;
}

impl<const N: usize> WordArray for [Bits; N] {
    const LEN: usize = N;
    type Words = [u64; N];

    #[inline]
    fn words(self, shift: u32) -> [u64; N] {
        self.map(|bits| (bits >> shift) as u64)
    }
}

/// It keeps its context from call to call.
pub(crate) struct WordCaller<Words> {
    entry: WordEntry,
    frame_bytes: usize,
    context: Context,
    executable: Arc<Executable>,
    words: PhantomData<fn(Words)>,
}

// SAFETY: between calls the context points only to tables that never change, and it is used
// only through `&mut self`.
unsafe impl<Words> Send for WordCaller<Words> {}
// SAFETY: as for `Send`.
unsafe impl<Words> Sync for WordCaller<Words> {}

impl<Words: WordArray> WordCaller<Words> {
    pub fn new(executable: Arc<Executable>) -> Result<Self> {
        if !executable.signature.is_formula() || executable.signature.inputs.len() != Words::LEN {
            return Err(error!(Internal, "the code does not take {} words", Words::LEN));
        }
        // SAFETY: the entry for such a signature has the formula convention.
        let entry = unsafe { mem::transmute::<Entry, WordEntry>(executable.entry) };
        let context = Context::new(executable.table.as_ptr(), executable.parallel);
        Ok(WordCaller {
            entry,
            frame_bytes: executable.frame_bytes,
            context,
            executable,
            words: PhantomData,
        })
    }

    /// `is_wide` must hold if an argument takes two words.
    #[inline]
    pub fn call(&mut self, bits: Words, is_wide: bool, limits: Option<&Limits>) -> Result<Bits> {
        let both = [bits.words(0), bits.words(64)];
        let words = both[0].as_ref();
        let register = |at: usize| {
            words.get(at).map_or(Register::uninit(), |&word| Register::new(f64::from_bits(word)))
        };
        // Without their address, a few words need never be stored.
        let all = if is_wide {
            MaybeUninit::new(both.as_ptr().cast())
        } else if Words::LEN > WORD_REGISTERS {
            MaybeUninit::new(words.as_ptr())
        } else {
            MaybeUninit::uninit()
        };
        let (entry, frame_bytes, [a, b, c, d]) =
            (self.entry, self.frame_bytes, [0, 1, 2, 3].map(register));
        let enter = move |context: &mut Context| {
            // SAFETY: `new` checked that the code reads this many words.
            super::enter(frame_bytes, move || unsafe { entry(context, all, a, b, c, d) })
        };
        let result = match limits {
            None => enter(&mut self.context),
            Some(limits) => self.context.limited(limits, enter)?,
        };
        let bits = Bits::from(result.to_bits()) | (self.context.header.fault[0] as Bits) << 64;
        if self.context.header.status == 0 { Ok(bits) } else { Err(self.failure()) }
    }

    #[cold]
    fn failure(&mut self) -> Error {
        self.executable.failure(mem::take(&mut self.context.header.status), &mut self.context)
    }
}

impl<Words> Clone for WordCaller<Words> {
    fn clone(&self) -> Self {
        let context = Context::new(self.executable.table.as_ptr(), self.executable.parallel);
        WordCaller { context, executable: self.executable.clone(), ..*self }
    }
}
