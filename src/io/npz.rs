//! NumPy's `.npz` format, which is a ZIP archive of `.npy` files, and the sparse matrices that SciPy keeps in it.

use std::io::{Cursor, Read, Write, copy, sink};
use std::sync::Arc;

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::archive::Members;
use super::{from_entries, natural_format, npy};
use crate::error::{Error, ErrorKind, Result, error};
use crate::tensor::{Entries, Format, Tensor, View, try_push};

#[derive(Clone)]
struct Shared(Arc<Vec<u8>>);

impl AsRef<[u8]> for Shared {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub(super) struct Npz(ZipArchive<Cursor<Shared>>);

fn damaged(cause: impl Into<crate::Failure>) -> Error {
    Error::caused_by(ErrorKind::Malformed, cause).context("the archive is damaged or cut off")
}

impl Npz {
    pub fn new(bytes: Vec<u8>) -> Result<Npz> {
        ZipArchive::new(Cursor::new(Shared(Arc::new(bytes)))).map(Npz).map_err(damaged)
    }

    fn member<T>(
        &self,
        name: &str,
        read: impl FnOnce(&mut dyn Read) -> Result<T>,
    ) -> Option<Result<T>> {
        let (position, mut archive) =
            (self.0.index_for_name(&format!("{name}.npy"))?, self.0.clone());
        let checked = || {
            let mut file = archive.by_index(position).map_err(damaged)?;
            let value = read(&mut file)?;
            // The checksum is compared after the last byte.
            match copy(&mut file.take(1), &mut sink())? {
                0 => Ok(value),
                _ => Err(error!(Malformed, "there are more bytes than the header describes")),
            }
        };
        Some(
            checked().map_err(
                |error| if error.kind() == ErrorKind::Io { damaged(error) } else { error },
            ),
        )
    }

    fn part(&self, name: &str) -> Result<Tensor> {
        let part = self.member(name, |reader| npy::read_npy(reader, &Format::default()));
        part.unwrap_or_else(|| Err(error!(Malformed, "it is missing")))
            .map_err(|error| error.context(format_args!("`{name}`")))
    }

    fn counts(&self, name: &str) -> Result<Vec<usize>> {
        let (part, mut counts) = (self.part(name)?, Vec::new());
        for value in part.view().entries().map(|entry| entry.value()) {
            let count = usize::try_from(value.to_i128()).ok().filter(|_| part.dtype().is_integer());
            try_push(
                &mut counts,
                count.ok_or_else(|| {
                    error!(Malformed, "`{name}` holds {value}, which is not a count or an index")
                })?,
            )?;
        }
        Ok(counts)
    }

    /// The name of SciPy's layout, if this is one of its matrices.
    fn layout(&self) -> Option<String> {
        self.0.index_for_name("shape.npy").and(self.0.index_for_name("data.npy"))?;
        self.member("format", npy::short_text)?.ok()
    }

    fn matrix(&self, layout: &str, format: &Format) -> Result<Tensor> {
        let (shape, data) = (self.counts("shape")?, self.part("data")?);
        let (data, misfit) = (data.view(), || {
            error!(
                Malformed,
                "the arrays of the matrix do not fit each other and its shape {shape:?}"
            )
        });
        let count = data.shape().first().copied().unwrap_or(0);
        let axes = match layout {
            "coo" if shape.len() == 2 && self.0.index_for_name("row.npy").is_some() => {
                vec![self.counts("row")?, self.counts("col")?]
            }
            "coo" => self.counts("coords")?.chunks(count.max(1)).map(<[usize]>::to_vec).collect(),
            "csr" | "csc" => {
                let (starts, mut lines) = (self.counts("indptr")?, Vec::new());
                (starts.is_sorted() && starts.first() == Some(&0) && starts.last() == Some(&count))
                    .then_some(())
                    .ok_or_else(misfit)?;
                for (line, ends) in starts.windows(2).enumerate() {
                    (ends[0]..ends[1]).try_for_each(|_| try_push(&mut lines, line))?;
                }
                let mut axes = Vec::from_iter(
                    (shape.len() > 1).then_some(lines).into_iter().chain([self.counts("indices")?]),
                );
                if layout == "csc" {
                    axes.reverse();
                }
                axes
            }
            _ => {
                return Err(error!(
                    Unsupported,
                    "SciPy's layout `{}` is not supported",
                    layout.escape_debug()
                )
                .with_help("convert it with `tocsr()`"));
            }
        };
        let fits = |(axis, &extent): (&Vec<usize>, &usize)| {
            axis.len() == count && axis.iter().all(|&at| at < extent)
        };
        if data.shape().len() != 1
            || axes.len() != shape.len() && count > 0
            || !axes.iter().zip(&shape).all(fits)
        {
            return Err(misfit());
        }
        let (mut entries, mut point) = (Entries::default(), Vec::new());
        entries.clear(shape.len(), data.dtype());
        for (at, entry) in data.entries().enumerate() {
            point.clear();
            point.extend(axes.iter().map(|axis| axis[at]));
            entries.push(&point, entry.value().to_bits())?;
        }
        from_entries(entries, data.dtype(), &shape, &format.or(|| natural_format(&shape, count)))
    }
}

impl Members for Npz {
    fn names(&self) -> Vec<String> {
        if self.layout().is_some() {
            return vec!["matrix".into()];
        }
        self.0
            .file_names()
            .filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.into()))
            .collect()
    }

    fn load(&self, name: &str, format: &Format) -> Option<Result<Tensor>> {
        match self.layout() {
            Some(layout) => (name == "matrix").then(|| self.matrix(&layout, format)),
            None => self.member(name, |reader| npy::read_npy(reader, format)),
        }
    }
}

pub(super) fn write(mut writer: impl Write, tensors: &[(&str, &View<'_>)]) -> Result<()> {
    let failed = |cause| Error::caused_by(ErrorKind::Io, cause);
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, tensor) in tensors {
        let options = SimpleFileOptions::default()
            .compression_method(CompressionMethod::Stored)
            .large_file(true);
        archive.start_file(format!("{name}.npy"), options).map_err(failed)?;
        npy::write_npy(&mut archive, tensor)?;
    }
    Ok(writer.write_all(archive.finish().map_err(failed)?.get_ref())?)
}
