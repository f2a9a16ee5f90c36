//! The typed handle of a scalar formula.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crate::cache::Handle;
use crate::error::Result;
use crate::front::stage::Signature;
use crate::runtime::{Limits, WordArray, WordCaller};
use crate::tensor::{Bits, DType, Element, Key, Passing};
use crate::world::WorldId;

/// The arguments of a [`Formula`]: one [`Element`], a tuple of up to 12, or an array.
pub trait Arguments: Sealed {}

impl<T: Sealed> Arguments for T {}

pub trait Sealed {
    type Words: WordArray;
    /// Whether one of them takes two words.
    const IS_WIDE: bool;
    fn dtypes() -> Vec<DType>;
    fn into_words(self) -> Self::Words;
}

impl<T: Element> Sealed for T {
    type Words = [Bits; 1];
    const IS_WIDE: bool = T::DTYPE.words() > 1;

    fn dtypes() -> Vec<DType> {
        vec![T::DTYPE]
    }

    #[inline]
    fn into_words(self) -> Self::Words {
        [self.pack()]
    }
}

impl<T: Element, const N: usize> Sealed for [T; N] {
    type Words = [Bits; N];
    const IS_WIDE: bool = T::DTYPE.words() > 1;

    fn dtypes() -> Vec<DType> {
        vec![T::DTYPE; N]
    }

    #[inline]
    fn into_words(self) -> Self::Words {
        self.map(T::pack)
    }
}

macro_rules! tuples {
    ([$($type:ident $field:tt)*] $count:tt $($next:ident $($rest:tt)*)?) => {
        impl<$($type: Element),*> Sealed for ($($type,)*) {
            type Words = [Bits; $count];
            const IS_WIDE: bool = false $(|| $type::DTYPE.words() > 1)*;

            fn dtypes() -> Vec<DType> {
                vec![$($type::DTYPE),*]
            }

            #[inline]
            fn into_words(self) -> Self::Words {
                [$(self.$field.pack()),*]
            }
        }

        tuples!(@next [$($type $field)*] $count $($next $($rest)*)?);
    };
    (@next [$($done:tt)*] $count:tt) => {};
    (@next [$($done:tt)*] $count:tt $next:ident $($rest:tt)*) => {
        tuples!([$($done)* $next $count] $($rest)*);
    };
}

tuples!([] 0 A 1 B 2 C 3 D 4 E 5 F 6 G 7 H 8 I 9 J 10 K 11 L 12);

/// A compiled scalar formula from `A` to `R`. See [`Jit::formula`](crate::Jit::formula).
///
/// It owns its code and checks one counter for each call, which is why calling takes `&mut self`.
/// Give each thread a clone. After a refresh, each clone lets go of stale code at its next call.
///
/// ```
/// let mut price = redpoll::Jit::new()?.formula::<(i64, f64), f64>("count * each")?;
/// assert!(price.inputs().eq(["count", "each"]));
/// assert_eq!(price.call((3, 1.5))?, 4.5);
/// # Ok::<(), redpoll::Error>(())
/// ```
pub struct Formula<A: Arguments, R> {
    /// The handle's generation when `caller` was fetched.
    generation: u64,
    caller: WordCaller<A::Words>,
    handle: Arc<Handle>,
    types: PhantomData<fn(A) -> R>,
}

impl<A: Arguments, R: Element> Formula<A, R> {
    pub(super) fn new(handle: Arc<Handle>) -> Result<Self> {
        let key = |dtype| Key::row_major(dtype, 0).passed(Passing::Word);
        let signature = Signature {
            inputs: A::dtypes().into_iter().map(key).collect(),
            outputs: [key(R::DTYPE)][..].into(),
            ..Signature::default()
        };
        // The generation is read first, so that a refresh during the fetch is noticed.
        let generation = handle.generation.load(Ordering::Acquire);
        let (entry, kept) = handle.fetch(&signature)?;
        entry.touch();
        let generation = if kept { generation } else { generation.wrapping_sub(1) };
        Ok(Formula {
            generation,
            caller: WordCaller::new(entry.executable.clone())?,
            handle,
            types: PhantomData,
        })
    }

    /// Evaluates the formula.
    #[inline]
    pub fn call(&mut self, arguments: A) -> Result<R> {
        self.call_under(None, arguments)
    }

    /// Like [`call`](Self::call), within limits.
    pub fn call_within(&mut self, limits: &Limits, arguments: A) -> Result<R> {
        self.call_under(Some(limits), arguments)
    }

    #[inline(always)]
    fn call_under(&mut self, limits: Option<&Limits>, arguments: A) -> Result<R> {
        if self.handle.generation.load(Ordering::Acquire) != self.generation {
            self.reload(limits)?;
        }
        self.caller.call(arguments.into_words(), A::IS_WIDE, limits).map(R::unpack)
    }

    #[cold]
    #[inline(never)]
    fn reload(&mut self, limits: Option<&Limits>) -> Result<()> {
        let fetch = || Formula::new(self.handle.clone());
        *self = limits.map_or_else(fetch, |limits| limits.compiling(fetch))?;
        Ok(())
    }

    /// The names of the arguments, in order.
    pub fn inputs(&self) -> impl ExactSizeIterator<Item = &str> {
        self.handle.program.spec.interface.inputs.iter().map(|name| &**name)
    }

    /// The world whose operators the formula uses.
    pub fn world(&self) -> WorldId {
        self.handle.world().id()
    }
}

impl<A: Arguments, R> Clone for Formula<A, R> {
    fn clone(&self) -> Self {
        Formula { caller: self.caller.clone(), handle: self.handle.clone(), ..*self }
    }
}

impl<A: Arguments, R> fmt::Debug for Formula<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.handle.program.label).finish()
    }
}
