//! Compiles many kernels ahead of their use.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Jit;
use crate::cache::Handle;
use crate::error::{Error, Result};
use crate::front::stage::Signature;
use crate::runtime::{pool_threads, share_out};
use crate::watch::{watched, watching};

/// A kernel with the types of some arguments, for [`Jit::precompile`]. See [`Kernel::variant`](crate::Kernel::variant).
#[derive(Clone)]
#[must_use]
pub struct Variant {
    pub(super) handle: Arc<Handle>,
    pub(super) signature: Signature,
}

impl Variant {
    pub(super) fn compile(&self) -> Result<()> {
        self.handle.fetch(&self.signature).map(drop)
    }
}

impl fmt::Debug for Variant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Variant({} for ({}))", self.handle.program.label, self.signature)
    }
}

/// Says that [`Jit::precompile`] has dealt with one more variant.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// That variant's position in the list.
    pub position: usize,
    /// How many are done, this one included.
    pub done: usize,
    /// Why it did not compile.
    pub error: Option<&'a Error>,
}

impl Jit {
    /// Compiles variants on the threads of the current rayon pool, and calls `progress` after each, from one
    /// thread at a time. All are tried, and the error is that of the first in the list that fails.
    ///
    /// ```
    /// let jit = redpoll::Jit::new()?;
    /// let norm = jit.kernel("s += x[i] * x[i]")?;
    /// let variants = [norm.variant(&[0f32], &mut 0f32)?, norm.variant(&[0f64], &mut 0f64)?];
    /// jit.precompile(&variants, |progress| println!("{} of {}", progress.done, variants.len()))?;
    /// norm.run(&[3.0, 4.0], &mut 0.0)?;
    /// assert_eq!(jit.cache_stats().compiles, 2);
    /// # Ok::<(), redpoll::Error>(())
    /// ```
    pub fn precompile(
        &self,
        variants: &[Variant],
        progress: impl FnMut(Progress<'_>) + Send,
    ) -> Result<()> {
        let (state, watches) = (Mutex::new((0, progress, Vec::new())), watched());
        share_out(variants.len(), pool_threads(), |position| {
            let error = watching(&watches, || variants[position].compile()).err();
            let (done, progress, errors) = &mut *state.lock();
            *done += 1;
            progress(Progress { position, done: *done, error: error.as_ref() });
            errors.extend(error.map(|error| (position, error)));
        });
        let (.., errors) = state.into_inner();
        errors.into_iter().min_by_key(|error| error.0).map_or(Ok(()), |first| Err(first.1))
    }
}
