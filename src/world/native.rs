//! Operators whose body is a Rust function.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Prim;
use crate::error::{Error, ErrorKind, Result};
use crate::front::syntax::Name;
use crate::tensor::{Bits, DType, Element, Scalar};

/// A Rust function or closure that can be an operator: it takes up to eight [`Element`]s and
/// returns one. `Args` is the tuple of its parameter types.
pub trait NativeFn<Args>: Sealed<Args> {}

impl<Args, F: Sealed<Args>> NativeFn<Args> for F {}

pub trait Sealed<Args>: Send + Sync + 'static {
    const PARAMS: &'static [DType];
    const RESULT: DType;
    fn call_words(&self, words: &[u64]) -> Bits;
}

macro_rules! native_fns {
    ($(($($type:ident)*))*) => {$(
        impl<Func, R: Element, $($type: Element),*> Sealed<($($type,)*)> for Func
        where
            Func: Fn($($type),*) -> R + Send + Sync + 'static,
        {
            const PARAMS: &'static [DType] = &[$($type::DTYPE),*];
            const RESULT: DType = R::DTYPE;

            #[allow(unused_mut)]
            fn call_words(&self, mut _words: &[u64]) -> Bits {
                self($($type::unpack(take(&mut _words, $type::DTYPE))),*).pack()
            }
        }
    )*};
}

native_fns! {
    () (A) (A B) (A B C) (A B C D) (A B C D E) (A B C D E F) (A B C D E F G) (A B C D E F G H)
}

/// Takes the bits of a value from the front of some words.
#[inline]
fn take(words: &mut &[u64], dtype: DType) -> Bits {
    let value = words.split_off(..dtype.words()).unwrap_or_default();
    value.iter().rev().fold(0, |bits, &word| bits << 64 | Bits::from(word))
}

type WordFn = dyn Fn(&[u64]) -> Result<Bits> + Send + Sync;

/// A Rust function with its types erased: each value travels in the low bits of one word, or in two.
pub(crate) struct Native {
    pub name: Name,
    pub params: Vec<DType>,
    pub result: DType,
    /// How many words the arguments take.
    pub words: usize,
    /// Whether it is known never to fail, so that it may be called on constants when compiling.
    pub total: bool,
    /// The primitive that it stands for, if any.
    pub prim: Option<Prim>,
    function: Box<WordFn>,
}

impl Native {
    pub fn new<Args, F: NativeFn<Args>>(name: Name, function: F, total: bool) -> Arc<Native> {
        let function = Box::new(move |words: &[u64]| Ok(function.call_words(words)));
        Arc::new(Native {
            name,
            params: F::PARAMS.to_vec(),
            result: F::RESULT,
            words: F::PARAMS.iter().map(|dtype| dtype.words()).sum(),
            total,
            prim: None,
            function,
        })
    }

    /// A primitive as a call, for where generated code has no instructions for it.
    pub fn from_prim(prim: Prim, dtype: DType) -> Arc<Native> {
        Arc::new(Native {
            name: prim.to_string().into(),
            params: vec![dtype; prim.arity()],
            result: prim.result(dtype),
            words: prim.arity() * dtype.words(),
            total: !prim.can_fail(dtype, None),
            prim: Some(prim),
            function: Box::new(move |mut words| {
                let operands: SmallVec<[Scalar; 2]> = (0..prim.arity())
                    .map(|_| Scalar::from_bits(dtype, take(&mut words, dtype)))
                    .collect();
                Ok(prim.eval(&operands)?.to_bits())
            }),
        })
    }

    /// Calls the function. A panic becomes an error that shows the arguments.
    #[inline]
    pub fn call_words(&self, mut words: &[u64]) -> Result<Bits> {
        catch_unwind(AssertUnwindSafe(|| (self.function)(words))).unwrap_or_else(|payload| {
            let values = crate::error::list(
                self.params.iter().map(|&dtype| Scalar::from_bits(dtype, take(&mut words, dtype))),
            );
            Err(Error::from_panic(ErrorKind::Panic, &format!("`{}({values})`", self.name), payload))
        })
    }

    pub fn call(&self, arguments: &[Scalar]) -> Result<Scalar> {
        let words_of = |&value: &Scalar| {
            (0..value.dtype().words()).map(move |at| (value.to_bits() >> (64 * at)) as u64)
        };
        let words: SmallVec<[u64; 4]> = arguments.iter().flat_map(words_of).collect();
        Ok(Scalar::from_bits(self.result, self.call_words(&words)?))
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
