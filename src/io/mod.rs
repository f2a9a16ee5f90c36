//! Reads and writes tensors as NumPy `.npy`, Matrix Market `.mtx` and FROSTT `.tns` files.
//! An [`Archive`] holds several by name: `.npz`, `.safetensors`, or with the feature `arrow`, `.arrow`.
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

mod archive;
#[cfg(feature = "arrow")]
mod arrow;
mod lines;
mod mtx;
mod npy;
mod npz;
mod safetensors;
mod tns;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

pub use archive::Archive;
use flate2::Compression;
use flate2::bufread::MultiGzDecoder;
use flate2::write::GzEncoder;
pub use mtx::{read_mtx, write_mtx};
pub use npy::{read_npy, write_npy};
pub use tns::{read_tns, write_tns};

use crate::error::{ErrorKind, Result, error};
use crate::tensor::{
    Bits, Blueprint, DType, Element, Entries, Entry, Format, Scalar, Tensor, View,
};

#[derive(Clone, Copy)]
enum FileKind {
    Npy,
    Mtx,
    Tns,
    Npz,
    Safetensors,
    #[cfg(feature = "arrow")]
    Arrow,
}

impl FileKind {
    fn read(self, reader: impl BufRead, format: &Format) -> Result<Tensor> {
        match self {
            FileKind::Npy => read_npy(reader, format),
            FileKind::Mtx => read_mtx(reader, format),
            FileKind::Tns => read_tns(reader, format),
            _ => Archive::read(self, reader)?.only(format),
        }
    }

    fn write(self, writer: impl Write, tensors: &[(&str, &View<'_>)]) -> Result<()> {
        let (mut writer, mut names) = (BufWriter::new(writer), rustc_hash::FxHashSet::default());
        match (self, tensors) {
            (FileKind::Npz | FileKind::Safetensors, _)
                if let Some((name, _)) = tensors.iter().find(|tensor| !names.insert(tensor.0)) =>
            {
                return Err(error!(Argument, "two tensors have the name `{name}`"));
            }
            (FileKind::Npz, _) => npz::write(&mut writer, tensors)?,
            (FileKind::Safetensors, _) => safetensors::write(&mut writer, tensors)?,
            #[cfg(feature = "arrow")]
            (FileKind::Arrow, _) => {
                return Err(error!(Unsupported, "Arrow's files can only be read"));
            }
            (FileKind::Npy, [(_, tensor)]) => write_npy(&mut writer, tensor)?,
            (FileKind::Mtx, [(_, tensor)]) => write_mtx(&mut writer, tensor)?,
            (FileKind::Tns, [(_, tensor)]) => write_tns(&mut writer, tensor)?,
            _ => {
                return Err(error!(
                    Argument,
                    "the file is given {} tensors, but can hold only one",
                    tensors.len()
                ));
            }
        }
        Ok(writer.flush()?)
    }
}

fn is_gzip(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("gz"))
}

fn kind(path: &Path) -> Result<FileKind> {
    let inner = if is_gzip(path) { &path.with_extension("") } else { path };
    match &*inner.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase() {
        "npy" => Ok(FileKind::Npy),
        "mtx" => Ok(FileKind::Mtx),
        "tns" => Ok(FileKind::Tns),
        "npz" => Ok(FileKind::Npz),
        "safetensors" => Ok(FileKind::Safetensors),
        #[cfg(feature = "arrow")]
        "arrow" | "feather" => Ok(FileKind::Arrow),
        #[cfg(not(feature = "arrow"))]
        "arrow" | "feather" => Err(error!(Unsupported, "Arrow's files need the feature `arrow`")),
        _ => Err(error!(
            Unsupported,
            "the name must end in .npy, .mtx, .tns, .npz, .safetensors or .arrow, with or without .gz"
        )),
    }
}

/// The format for so many entries, in which memory follows the file.
fn natural_format(shape: &[usize], entries: usize) -> Format {
    /// CSR takes memory for each row, so a header gets no more rows than these, or than its entries justify.
    const FREE_ROWS: usize = 1 << 22;
    const ROWS_PER_ENTRY: usize = 16;
    match *shape {
        [rows, _] if rows <= FREE_ROWS.max(ROWS_PER_ENTRY * entries) => Format::csr(),
        _ => Format::levels(vec![crate::Level::Compressed; shape.len()]),
    }
}

fn from_dense(tensor: Tensor, format: &Format) -> Result<Tensor> {
    if format.has_levels() { tensor.to_format(format) } else { Ok(tensor) }
}

/// An element from its bytes, the lowest first.
#[inline]
fn from_bytes<T: Element>(bytes: &[u8]) -> T {
    let mut all = [0; size_of::<Bits>()];
    all[..size_of::<T>()].copy_from_slice(bytes);
    T::unpack(Bits::from_le_bytes(all))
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
        .with_help("write a .npy file, or ask for the fill 0, which stores the other elements"));
    }
    Ok(tensor.entries().filter(|entry| !entry.value().is_zero()))
}

/// A value as text files hold it: a float with all the digits of an `f64`, a complex number as two of those, and a `bool` as 0 or 1.
fn listed(value: Scalar) -> String {
    match value.dtype() {
        dtype if dtype.is_complex() => {
            let [re, im] = value.parts().map(listed);
            format!("{re} {im}")
        }
        dtype => value
            .cast(dtype.promote(if dtype.is_float() { DType::F64 } else { DType::U8 }))
            .to_string(),
    }
}

/// Reads a file of the kind that its extension names. An [`Archive`] must hold one tensor.
pub fn load(path: impl AsRef<Path>) -> Result<Tensor> {
    load_as(path, &Format::default())
}

/// Like [`load`], straight into a format. Its fill is the value of the elements that the file does
/// not list.
pub fn load_as(path: impl AsRef<Path>, format: &Format) -> Result<Tensor> {
    let path = path.as_ref();
    kind(path)
        .and_then(|kind| read_file(path, |reader| kind.read(reader, format)))
        .map_err(|error| error.context(path.display()))
}

fn read_file<T>(path: &Path, read: impl FnOnce(&mut dyn BufRead) -> Result<T>) -> Result<T> {
    let mut file = BufReader::new(File::open(path)?);
    if !is_gzip(path) {
        return read(&mut file);
    }
    let mut inflated = BufReader::new(MultiGzDecoder::new(file));
    // The checksum comes after the last byte.
    let value = read(&mut inflated).and_then(|value| Ok(inflated.fill_buf().map(|_| value)?));
    value.map_err(|error| if error.kind() == ErrorKind::Io { error.context("gzip") } else { error })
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
    save_named(&Vec::from_iter(files.iter().map(|(path, tensor)| (path, "arr_0", tensor.clone()))))
}

/// Like [`save`], with a name for each tensor. Those that have the same `.npz` or `.safetensors` path make one [`Archive`].
pub fn save_named<P: AsRef<Path>>(tensors: &[(P, &str, View<'_>)]) -> Result<()> {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    let (mut drafts, mut files) =
        (Drafts(Vec::new()), std::collections::BTreeMap::<_, Vec<_>>::new());
    tensors.iter().for_each(|(path, name, tensor)| {
        files.entry(path.as_ref()).or_default().push((*name, tensor))
    });
    for (path, tensors) in &files {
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
                return kind.write(file, tensors);
            }
            let mut deflated = GzEncoder::new(file, Compression::default());
            kind.write(&mut deflated, tensors)?;
            Ok(deflated.try_finish()?)
        };
        write().map_err(|error| error.context(path.display()))?;
    }
    for (draft, (path, _)) in drafts.0.iter().zip(files) {
        fs::rename(draft, path)
            .map_err(|cause| crate::Error::from(cause).context(path.display()))?;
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
