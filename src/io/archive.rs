//! Files that hold several tensors, each under a name.

use std::fmt;
use std::io::Read;
use std::path::Path;

use super::npz::Npz;
use super::safetensors::Safetensors;
use super::{FileKind, kind, read_file};
use crate::error::{Result, error, list};
use crate::tensor::{Format, Tensor};

/// One format's side of an [`Archive`].
pub(super) trait Members: Send + Sync {
    fn names(&self) -> Vec<String>;
    /// `None` if there is no such tensor.
    fn load(&self, name: &str, format: &Format) -> Option<Result<Tensor>>;
}

/// A `.npz`, `.safetensors` or `.arrow` file in memory. Each tensor is decoded when it is asked for.
///
/// ```
/// use redpoll::{View, io};
///
/// # let folder = tempfile::tempdir()?;
/// let path = folder.path().join("model.safetensors");
/// io::save_named(&[(&path, "bias", View::new(&[1f32, 2.0], &[2])?), (&path, "steps", View::new(&[7], &[])?)])?;
/// let model = io::Archive::open(&path)?;
/// assert_eq!(model.names(), ["bias", "steps"]);
/// assert_eq!(model.load("bias")?.as_slice::<f32>()?, [1.0, 2.0]);
/// # Ok::<(), redpoll::Error>(())
/// ```
pub struct Archive {
    members: Box<dyn Members>,
    path: Option<String>,
}

impl Archive {
    /// Reads a file of the kind that its extension names.
    pub fn open(path: impl AsRef<Path>) -> Result<Archive> {
        let path = path.as_ref();
        let archive =
            kind(path).and_then(|kind| read_file(path, |reader| Archive::read(kind, reader)));
        Ok(Archive {
            path: Some(path.display().to_string()),
            ..archive.map_err(|error| error.context(path.display()))?
        })
    }

    pub(super) fn read(kind: FileKind, mut reader: impl Read) -> Result<Archive> {
        let decode = match kind {
            FileKind::Npz => Archive::from_npz,
            FileKind::Safetensors => Archive::from_safetensors,
            #[cfg(feature = "arrow")]
            FileKind::Arrow => Archive::from_arrow,
            _ => {
                return Err(error!(Unsupported, "the file holds one tensor, without a name")
                    .with_help("use `io::load`"));
            }
        };
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        decode(bytes)
    }

    fn of(members: impl Members + 'static) -> Archive {
        Archive { members: Box::new(members), path: None }
    }

    /// What NumPy's `savez` or `savez_compressed` wrote. What SciPy's `save_npz` wrote holds one tensor, named `matrix`.
    pub fn from_npz(bytes: Vec<u8>) -> Result<Archive> {
        Npz::new(bytes).map(Archive::of)
    }

    /// A `.safetensors` file.
    pub fn from_safetensors(bytes: Vec<u8>) -> Result<Archive> {
        Safetensors::new(bytes).map(Archive::of)
    }

    /// Arrow's IPC file format, without compression. Needs the feature `arrow`.
    ///
    /// Each column is a vector. One with nulls is loaded in two parts: `NAME.valid`, and `NAME.values`, which is 0 at the nulls.
    #[cfg(feature = "arrow")]
    pub fn from_arrow(bytes: Vec<u8>) -> Result<Archive> {
        super::arrow::Table::new(bytes).map(Archive::of)
    }

    /// The names of the tensors, in the order of the file.
    pub fn names(&self) -> Vec<String> {
        self.members.names()
    }

    /// The tensor of this name.
    pub fn load(&self, name: &str) -> Result<Tensor> {
        self.load_as(name, &Format::default())
    }

    /// Like [`load`](Self::load), into a format.
    pub fn load_as(&self, name: &str, format: &Format) -> Result<Tensor> {
        let tensor = match self.members.load(name, format) {
            Some(tensor) => {
                tensor.map_err(|error| error.context(format_args!("`{}`", name.escape_debug())))
            }
            None => Err(error!(
                Argument,
                "there is no tensor `{}`, only {}",
                name.escape_debug(),
                self.listing()
            )),
        };
        tensor.map_err(|error| self.path.iter().fold(error, |error, path| error.context(path)))
    }

    pub(super) fn only(&self, format: &Format) -> Result<Tensor> {
        match &self.names()[..] {
            [name] => self.load_as(name, format),
            _ => Err(error!(Argument, "the file does not hold one tensor, but {}", self.listing())
                .with_help("pick one by name, with `io::Archive`")),
        }
    }

    fn listing(&self) -> String {
        const MOST_SHOWN: usize = 12;
        let names = self.names();
        let shown = names
            .iter()
            .take(MOST_SHOWN)
            .map(|name| format!("{:.80}", name.escape_debug().to_string()));
        format!(
            "these {}: {}",
            names.len(),
            list(shown.chain((names.len() > MOST_SHOWN).then(|| "..".into())))
        )
    }
}

impl fmt::Debug for Archive {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Archive").field(&self.names()).finish()
    }
}
