//! Operators whose body is a Rust function.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use smallvec::SmallVec;

use super::Prim;
use crate::error::{Error, ErrorKind, Result};
use crate::front::syntax::Name;
use crate::tensor::{DType, Element, Scalar};

/// A Rust function or closure that can be an operator: it takes up to eight [`Element`]s and
/// returns one. `Args` is the tuple of its parameter types.
pub trait NativeFn<Args>: Sealed<Args> {}

impl<Args, F: Sealed<Args>> NativeFn<Args> for F {}

pub trait Sealed<Args>: Send + Sync + 'static {
    const PARAMS: &'static [DType];
    const RESULT: DType;
    fn call_words(&self, words: &[u64]) -> u64;
}

macro_rules! native_fns {
    ($(($($type:ident $position:tt),*))*) => {$(
        impl<Func, R: Element, $($type: Element),*> Sealed<($($type,)*)> for Func
        where
            Func: Fn($($type),*) -> R + Send + Sync + 'static,
        {
            const PARAMS: &'static [DType] = &[$($type::DTYPE),*];
            const RESULT: DType = R::DTYPE;

            fn call_words(&self, _words: &[u64]) -> u64 {
                self($($type::from_word(_words[$position])),*).to_word()
            }
        }
    )*};
}

native_fns! {
    () (A 0) (A 0, B 1) (A 0, B 1, C 2) (A 0, B 1, C 2, D 3) (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5) (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}

type WordFn = dyn Fn(&[u64]) -> Result<u64> + Send + Sync;

/// A Rust function with its types erased: each value travels in the low bits of a word.
pub(crate) struct Native {
    pub name: Name,
    pub params: Vec<DType>,
    pub result: DType,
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
            total: !prim.can_fail(dtype, None),
            prim: Some(prim),
            function: Box::new(move |words| {
                let operands: SmallVec<[Scalar; 2]> =
                    words.iter().map(|&word| Scalar::from_bits(dtype, word)).collect();
                Ok(prim.eval(&operands)?.to_bits())
            }),
        })
    }

    /// Calls the function. A panic becomes an error that shows the arguments.
    #[inline]
    pub fn call_words(&self, words: &[u64]) -> Result<u64> {
        catch_unwind(AssertUnwindSafe(|| (self.function)(words))).unwrap_or_else(|payload| {
            let values = self.params.iter().zip(words);
            let values =
                crate::error::list(values.map(|(&dtype, &word)| Scalar::from_bits(dtype, word)));
            Err(Error::from_panic(ErrorKind::Panic, &format!("`{}({values})`", self.name), payload))
        })
    }

    pub fn call(&self, arguments: &[Scalar]) -> Result<Scalar> {
        let words: SmallVec<[u64; 4]> = arguments.iter().map(|value| value.to_bits()).collect();
        Ok(Scalar::from_bits(self.result, self.call_words(&words)?))
    }
}

impl fmt::Debug for Native {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}
