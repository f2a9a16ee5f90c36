//! Arrow's IPC file format. The blocks are cut from the file in memory, so that no length in it claims memory of its own.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use arrow_array::{Array, ArrayRef, new_empty_array};
use arrow_buffer::Buffer;
use arrow_ipc::reader::{FileDecoder, read_footer_length};
use arrow_ipc::{Block, MetadataVersion, root_as_footer};
use arrow_schema::SchemaRef;

use super::archive::Members;
use super::from_dense;
use crate::arrow::{Column, valid, values};
use crate::error::{Error, ErrorKind, Result, error};
use crate::tensor::{Format, Source, Tensor, for_dtype, reserve};

pub(super) struct Table {
    schema: SchemaRef,
    version: MetadataVersion,
    batches: Vec<(Block, Buffer)>,
    is_compressed: bool,
}

/// Runs a part of the crate, which does not promise that damage gives an error and no panic.
fn decoded<T>(decode: impl FnOnce() -> Result<T, crate::Failure>) -> Result<T> {
    let result = catch_unwind(AssertUnwindSafe(decode))
        .map_err(|payload| Error::from_panic(ErrorKind::Malformed, "decoding the file", payload))?;
    result.map_err(|cause| Error::caused_by(ErrorKind::Malformed, cause))
}

/// The header of a block. It follows a marker, which old files lack, and a length.
///
/// The decoder would panic on a block that is too short for these, and would skip one that has no header.
fn header(block: &[u8]) -> Option<arrow_ipc::RecordBatch<'_>> {
    let message = block.strip_prefix(&[0xff; 4]).unwrap_or(block).get(4..)?;
    arrow_ipc::root_as_message(message).ok()?.header_as_record_batch()
}

impl Table {
    pub fn new(bytes: Vec<u8>) -> Result<Table> {
        let file = Buffer::from_vec(bytes);
        decoded(|| {
            let cut_off = "the file is cut off, or its footer is damaged";
            let (rest, trailer) = file.split_last_chunk().ok_or(cut_off)?;
            let footer = rest
                .len()
                .checked_sub(read_footer_length(*trailer).map_err(|_| cut_off)?)
                .ok_or(cut_off)?;
            let footer = root_as_footer(&rest[footer..]).map_err(|_| cut_off)?;
            let (mut batches, mut end, mut is_compressed) = (Vec::new(), 0, false);
            for block in footer.recordBatches().iter().flatten() {
                let [start, head, body] =
                    [block.offset(), block.metaDataLength().into(), block.bodyLength()]
                        .map(usize::try_from);
                let (start, len) = (start?, head?.saturating_add(body?));
                if start < end || start.saturating_add(len) > file.len() {
                    return Err(format!(
                        "batch {} overlaps another, or lies outside the file",
                        batches.len()
                    )
                    .into());
                }
                let bytes = file.slice_with_length(start, len);
                let damaged = || format!("the header of batch {} is damaged", batches.len());
                is_compressed |= header(&bytes).ok_or_else(damaged)?.compression().is_some();
                batches.push((*block, bytes));
                end = start + len;
            }
            let schema = footer
                .schema()
                .filter(|schema| schema.endianness().equals_to_target_endianness())
                .ok_or("the schema is missing, or has the other byte order")?;
            Ok(Table {
                schema: Arc::new(arrow_ipc::convert::try_fb_to_schema(schema)?),
                version: footer.version(),
                batches,
                is_compressed,
            })
        })
    }

    fn column(&self, position: usize, part: &str) -> Result<Tensor> {
        let dtype = crate::arrow::dtype(self.schema.field(position).data_type())?;
        if self.is_compressed {
            let help =
                "write it without compression, in `pyarrow` with `compression=\"uncompressed\"`";
            return Err(error!(Unsupported, "the file is compressed").with_help(help));
        }
        let decoder =
            FileDecoder::new(self.schema.clone(), self.version).with_projection(vec![position]);
        let mut chunks: Vec<ArrayRef> =
            vec![new_empty_array(self.schema.field(position).data_type())];
        for (block, bytes) in &self.batches {
            chunks.extend(
                decoded(|| Ok(decoder.read_record_batch(block, bytes)?))?
                    .map(|batch| batch.column(0).clone()),
            );
        }
        let nulls: usize = chunks.iter().map(|chunk| chunk.null_count()).sum();
        if nulls > 0 && part.is_empty() {
            let name = self.schema.field(position).name().escape_debug();
            return Err(error!(Unsupported, "the column has {nulls} nulls")
                .with_help(format!("load `{name}.values` and `{name}.valid`")));
        }
        let tensor = |column: Column<'_>| column.to_tensor();
        for_dtype!(if part == ".valid" { crate::DType::Bool } else { dtype }, T => {
            let mut all = Vec::<T>::new();
            reserve(&mut all, chunks.iter().map(|chunk| chunk.len()).sum())?;
            for chunk in &chunks {
                let (truths, elements) = (tensor(valid(chunk))?, tensor(if part == ".valid" { valid(chunk) } else { values(chunk)? })?);
                let pairs = elements.as_slice::<T>()?.iter().zip(truths.as_slice::<bool>()?);
                all.extend(pairs.map(|(&element, &is_valid)| if is_valid { element } else { T::default() }));
            }
            Ok(all.into())
        })
    }
}

impl Members for Table {
    fn names(&self) -> Vec<String> {
        self.schema.fields().iter().map(|field| field.name().clone()).collect()
    }

    fn load(&self, name: &str, format: &Format) -> Option<Result<Tensor>> {
        let find = |part| Some((self.schema.index_of(name.strip_suffix(part)?).ok()?, part));
        let (position, part) = ["", ".values", ".valid"].into_iter().find_map(find)?;
        Some(self.column(position, part).and_then(|tensor| from_dense(tensor, format)))
    }
}
