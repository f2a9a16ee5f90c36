//! Reads and writes tensors as NumPy `.npy` and Matrix Market `.mtx` files.
//!
//! ```
//! use redpoll::{View, io};
//!
//! let mut file = Vec::new();
//! io::write_npy(&mut file, &View::new(&[1, 2, 3], &[3])?)?;
//! assert_eq!(io::read_npy(&file[..])?.as_slice::<i32>()?, [1, 2, 3]);
//! # Ok::<(), redpoll::Error>(())
//! ```

mod mtx;
mod npy;

use std::fs::{self, File};
use std::io::{BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

pub use mtx::{read_mtx, write_mtx};
pub use npy::{read_npy, write_npy};

use crate::error::{Result, error};
use crate::tensor::{Tensor, View};

enum FileKind {
    Npy,
    Mtx,
}

fn kind(path: &Path) -> Result<FileKind> {
    match path.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "npy" => Ok(FileKind::Npy),
        Some(extension) if extension == "mtx" => Ok(FileKind::Mtx),
        _ => Err(error!(Unsupported, "the name must end in .npy or .mtx")),
    }
}

/// Reads a file, in the format that its extension names.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    let path = path.as_ref();
    let read = || match (kind(path)?, BufReader::new(File::open(path)?)) {
        (FileKind::Npy, file) => read_npy(file),
        (FileKind::Mtx, file) => read_mtx(file),
    };
    read().map_err(|error| error.context(path.display()))
}

/// Writes files, each in the format that its extension names.
///
/// All are written under temporary names before any is renamed, so a failure leaves no partial
/// file, and a failure to write one leaves all as they were.
pub fn save<P: AsRef<Path>>(files: &[(P, View<'_>)]) -> Result<()> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let mut drafts = Drafts(Vec::new());
    for (path, tensor) in files {
        let path = path.as_ref();
        let mut write = || {
            let kind = kind(path)?;
            if path.is_dir() {
                return Err(error!(Io, "it is a directory"));
            }
            let draft = path.with_extension(format!(
                "{}-{}.tmp",
                std::process::id(),
                NEXT.fetch_add(1, Ordering::Relaxed)
            ));
            let mut file = BufWriter::new(File::create_new(&draft)?);
            drafts.0.push(draft);
            match kind {
                FileKind::Npy => write_npy(&mut file, tensor)?,
                FileKind::Mtx => write_mtx(&mut file, tensor)?,
            }
            Ok(file.flush()?)
        };
        write().map_err(|error| error.context(path.display()))?;
    }
    for (draft, (path, _)) in drafts.0.iter().zip(files) {
        fs::rename(draft, path)
            .map_err(|cause| error!(Io, "{}: {cause}", path.as_ref().display()))?;
    }
    Ok(())
}

/// Removes whichever temporary files still exist.
struct Drafts(Vec<PathBuf>);

impl Drop for Drafts {
    fn drop(&mut self) {
        for draft in &self.0 {
            let _ = fs::remove_file(draft);
        }
    }
}
