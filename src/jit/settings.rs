//! What is fixed when a `Jit` is made.

use std::path::PathBuf;

use crate::cache::Folder;
use crate::error::{Result, error};
use crate::limits::{Caps, MAX_NESTING, MAX_RANK, MAX_SIZE};

/// Settings for [`Jit::new_with`](crate::Jit::new_with). See [the manual](crate::manual::limits).
///
/// ```
/// use redpoll::{ErrorKind, Jit, Settings};
///
/// let jit = Jit::new_with(&Settings::new().source_bytes(10))?;
/// assert_eq!(jit.kernel("y[i] = 2 * x[i]").unwrap_err().kind(), ErrorKind::Limit);
/// # Ok::<(), redpoll::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Settings {
    caps: Caps,
    folder: Option<PathBuf>,
    disk_budget: Option<u64>,
    pub(super) perf_map: bool,
}

impl Settings {
    /// The defaults, which write no file.
    pub fn new() -> Settings {
        Settings::default()
    }

    /// Keeps compiled code in this folder, so that later processes need not compile it.
    ///
    /// **The folder is trusted like executable code.** Whoever can write to it can run anything in your
    /// process. So on Unix, one that another user owns or can write to is refused.
    pub fn disk_cache(self, folder: impl Into<PathBuf>) -> Settings {
        Settings { folder: Some(folder.into()), ..self }
    }

    /// The most bytes that the [cache on disk](Self::disk_cache) keeps: 256 MiB by default.
    pub fn disk_budget(self, bytes: u64) -> Settings {
        Settings { disk_budget: Some(bytes), ..self }
    }

    /// With `true`, names each kernel for Linux's `perf`, in `/tmp/perf-PID.map`.
    pub fn perf_map(self, perf_map: bool) -> Settings {
        Settings { perf_map, ..self }
    }

    /// The most bytes in one text: 16 MiB by default.
    pub fn source_bytes(self, source_bytes: usize) -> Settings {
        Settings { caps: Caps { source_bytes, ..self.caps }, ..self }
    }

    /// How deep brackets, blocks and calls may nest: 128 by default, and at most.
    pub fn nesting(self, nesting: usize) -> Settings {
        Settings { caps: Caps { nesting, ..self.caps }, ..self }
    }

    /// The most axes of a tensor in a kernel, and indices of a statement: 32 by default, and at most.
    pub fn rank(self, rank: usize) -> Settings {
        Settings { caps: Caps { rank, ..self.caps }, ..self }
    }

    /// The most expressions in a kernel after inlining, which bounds the time and the memory of compiling
    /// it: 2²⁸ at most. The default follows the program's length, from 2¹⁷ to 2²¹.
    pub fn size(self, size: usize) -> Settings {
        Settings { caps: Caps { size, first_size: size, final_size: size, ..self.caps }, ..self }
    }

    /// For how many signatures one kernel may hold code at once: 1,024 by default.
    pub fn variants(self, variants: usize) -> Settings {
        Settings { caps: Caps { variants, ..self.caps }, ..self }
    }

    pub(super) fn folder(&self) -> Result<Option<Folder>> {
        let budget = self.disk_budget.unwrap_or(256 << 20);
        self.folder.as_deref().map(|path| Folder::open(path, budget)).transpose()
    }

    pub(super) fn caps(&self) -> Result<Caps> {
        let Caps { nesting, rank, size, .. } = self.caps;
        for (name, value, most) in
            [("nesting", nesting, MAX_NESTING), ("rank", rank, MAX_RANK), ("size", size, MAX_SIZE)]
        {
            if value > most {
                return Err(error!(
                    Argument,
                    "the limit on {name} can be at most {most}, not {value}"
                ));
            }
        }
        Ok(self.caps)
    }
}
