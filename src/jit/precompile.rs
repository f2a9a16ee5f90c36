//! Compiles many kernels ahead of their use.

use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use rayon::prelude::*;

use super::Jit;
use crate::cache::Handle;
use crate::error::{Error, Result};
use crate::stage::Signature;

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
        let state = Mutex::new((0, progress));
        let compile = |(position, variant): (usize, &Variant)| {
            let result = variant.compile();
            let (done, progress) = &mut *state.lock();
            *done += 1;
            progress(Progress { position, done: *done, error: result.as_ref().err() });
            result
        };
        let results: Vec<_> =
            variants.par_iter().enumerate().with_max_len(1).map(compile).collect();
        results.into_iter().collect()
    }
}
