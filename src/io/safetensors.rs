//! The `.safetensors` format.

use std::io::Write;

use safetensors::tensor::{Metadata, TensorView};
use safetensors::{Dtype, SafeTensors};

use super::archive::Members;
use super::{from_bytes, from_dense};
use crate::error::{Error, ErrorKind, Result, error};
use crate::tensor::{Conversions, DType, Format, Tensor, View, for_dtype, reserve};

/// The format counts the bits of both parts of a complex number.
const TYPES: [(Dtype, DType); 14] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::I8, DType::I8),
    (Dtype::U16, DType::U16),
    (Dtype::I16, DType::I16),
    (Dtype::U32, DType::U32),
    (Dtype::I32, DType::I32),
    (Dtype::U64, DType::U64),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
    (Dtype::C64, DType::C32),
];

pub(super) struct Safetensors {
    bytes: Vec<u8>,
    /// The crate has checked it against the length of the file.
    header: Metadata,
}

impl Safetensors {
    pub fn new(bytes: Vec<u8>) -> Result<Safetensors> {
        let damaged = |cause| {
            Error::caused_by(ErrorKind::Malformed, cause).context("the file is damaged or cut off")
        };
        Ok(Safetensors { header: SafeTensors::read_metadata(&bytes).map_err(damaged)?.1, bytes })
    }
}

impl Members for Safetensors {
    fn names(&self) -> Vec<String> {
        self.header.offset_keys()
    }

    fn load(&self, name: &str, format: &Format) -> Option<Result<Tensor>> {
        let info = self.header.info(name)?;
        let bytes = &self.bytes[self.bytes.len() - self.header.data_len()..]
            [info.data_offsets.0..info.data_offsets.1];
        let load = || {
            let known = TYPES.iter().find(|pair| pair.0 == info.dtype);
            let dtype = known
                .ok_or_else(|| {
                    error!(Unsupported, "the element type {} is not supported", info.dtype)
                })?
                .1;
            for_dtype!(dtype, T => {
                let mut values = Vec::new();
                reserve(&mut values, bytes.len() / dtype.size())?;
                values.extend(bytes.chunks_exact(size_of::<T>()).map(from_bytes::<T>));
                from_dense(Tensor::new(values, &info.shape)?, format)
            })
        };
        Some(load())
    }
}

pub(super) fn write(mut writer: impl Write, tensors: &[(&str, &View<'_>)]) -> Result<()> {
    let failed = |cause| Error::caused_by(ErrorKind::Io, cause);
    let mut encoded = Vec::new();
    for (name, tensor) in tensors {
        let known = TYPES.iter().find(|pair| pair.1 == tensor.dtype());
        let dtype = known
            .ok_or_else(|| {
                error!(Unsupported, "`{name}` is {}, which the format lacks", tensor.dtype())
            })?
            .0;
        let mut bytes = Vec::new();
        for_dtype!(tensor.dtype(), T => {
            let values = tensor.to_vec::<T>()?;
            reserve(&mut bytes, size_of_val(&values[..]))?;
            values.iter().for_each(|value| bytes.extend_from_slice(&value.pack().to_le_bytes()[..size_of::<T>()]));
        });
        encoded.push((dtype, bytes));
    }
    let views = tensors.iter().zip(&encoded).map(|((name, tensor), (dtype, bytes))| {
        Ok((name, TensorView::new(*dtype, tensor.shape().into(), bytes)?))
    });
    let file = views
        .collect::<Result<Vec<_>, _>>()
        .and_then(|views| safetensors::serialize(views, None))
        .map_err(failed)?;
    Ok(writer.write_all(&file)?)
}
