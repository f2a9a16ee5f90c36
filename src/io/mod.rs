//! Reads and writes tensors as NumPy `.npy`, Matrix Market `.mtx` and FROSTT `.tns` files.
//! A name that goes on with `.gz` stands for such a file compressed by gzip.
//!
//! ```
//! use redpoll::{Format, View, io};
//!
//! let mut file = Vec::new();
//! io::write_npy(&mut file, &View::new(&[1, 2, 3], &[3])?)?;
//! assert_eq!(io::read_npy(&file[..], &Format::default())?.as_slice::<i32>()?, [1, 2, 3]);
//! # Ok::<(), redpoll::Error>(())
//! ```

mod lines;
mod mtx;
mod npy;
mod tns;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
pub use mtx::{read_mtx, write_mtx};
pub use npy::{read_npy, write_npy};
pub use tns::{read_tns, write_tns};

use crate::error::{ErrorKind, Result, error};
use crate::tensor::{Blueprint, DType, Entries, Entry, Format, Scalar, Tensor, View};

enum FileKind {
    Npy,
    Mtx,
    Tns,
}

impl FileKind {
    fn read(self, reader: impl BufRead, format: &Format) -> Result<Tensor> {
        match self {
            FileKind::Npy => read_npy(reader, format),
            FileKind::Mtx => read_mtx(reader, format),
            FileKind::Tns => read_tns(reader, format),
        }
    }

    fn write(self, writer: impl Write, tensor: &View<'_>) -> Result<()> {
        let mut writer = BufWriter::new(writer);
        match self {
            FileKind::Npy => write_npy(&mut writer, tensor)?,
            FileKind::Mtx => write_mtx(&mut writer, tensor)?,
            FileKind::Tns => write_tns(&mut writer, tensor)?,
        }
        Ok(writer.flush()?)
    }
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

fn kind(path: &Path) -> Result<FileKind> {
    let inner = if is_gzip(path) { &path.with_extension("") } else { path };
    match inner.extension().map(|extension| extension.to_ascii_lowercase()) {
        Some(extension) if extension == "npy" => Ok(FileKind::Npy),
        Some(extension) if extension == "mtx" => Ok(FileKind::Mtx),
        Some(extension) if extension == "tns" => Ok(FileKind::Tns),
        _ => {
            Err(error!(Unsupported, "the name must end in .npy, .mtx or .tns, with or without .gz"))
        }
    }
}

fn from_dense(tensor: Tensor, format: &Format) -> Result<Tensor> {
    if format.has_levels() { tensor.to_format(format) } else { Ok(tensor) }
}

/// Sums duplicates. The elements that are not listed are the format's fill, or 0.
fn from_entries(
    mut entries: Entries,
    dtype: DType,
    shape: &[usize],
    format: &Format,
) -> Result<Tensor> {
    let fill = format.fill_as(dtype)?.unwrap_or(Scalar::zero(dtype));
    entries.summed(&Blueprint::new(dtype, format, shape.len())?, shape, fill)
}

/// The entries for a file in which whatever is not listed is 0.
fn nonzeros(tensor: &View<'_>, file: &str) -> Result<impl Iterator<Item = Entry>> {
    if let Some(fill) = tensor.fill().filter(|fill| !fill.is_zero()) {
        return Err(error!(
            Unsupported,
            "the tensor's fill is {fill}, but {file} leaves out only zeros"
        )
        .help("write a .npy file, or ask for the fill 0, which stores the other elements"));
    }
    Ok(tensor.entries().filter(|entry| !entry.value().is_zero()))
}

/// A value as text files hold it: a float with all the digits of an `f64`, and a `bool` as 0 or 1.
fn listed(value: Scalar) -> Scalar {
    value.cast(if value.dtype().is_float() { DType::F64 } else { value.dtype().promote(DType::U8) })
}

/// Reads a file of the kind that its extension names.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    load_as(path, &Format::default())
}

/// Like [`load`], straight into a format. Its fill is the value of the elements that the file does
/// not list.
pub fn load_as(path: impl AsRef<Path>, format: &Format) -> Result<Tensor> {
    let path = path.as_ref();
    let read = || {
        let (kind, file) = (kind(path)?, BufReader::new(File::open(path)?));
        if !is_gzip(path) {
            return kind.read(file, format);
        }
        let mut inflated = BufReader::new(MultiGzDecoder::new(file));
        // The checksum comes after the last byte.
        let tensor = kind
            .read(&mut inflated, format)
            .and_then(|tensor| Ok(inflated.fill_buf().map(|_| tensor)?));
        tensor.map_err(
            |error| if error.kind() == ErrorKind::Io { error.context("gzip") } else { error },
        )
    };
    read().map_err(|error| error.context(path.display()))
}

/// Writes files, each in the format that its extension names.
///
/// All are written under temporary names before any is renamed, so a failure leaves no partial
/// file, and a failure to write one leaves all as they were.
///
/// ```
/// use redpoll::{View, io};
///
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("identity.mtx");
/// io::save(&[(&path, View::new(&[1.0, 0.0, 0.0, 1.0], &[2, 2])?)])?;
/// assert_eq!(io::load(&path)?.view().entries().count(), 2);
/// # Ok::<(), redpoll::Error>(())
/// ```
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
            let file = File::create_new(&draft)?;
            drafts.0.push(draft);
            if !is_gzip(path) {
                return kind.write(file, tensor);
            }
            let mut deflated = GzEncoder::new(file, Compression::default());
            kind.write(&mut deflated, tensor)?;
            Ok(deflated.try_finish()?)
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
