//! NumPy's `.npy` format.

use std::io::{Read, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use crate::error::{Error, Result, error};
use crate::tensor::{DType, Element, Format, Tensor, View, element_count, for_dtype};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit on a header.
const MAX_HEADER: usize = 10_000;
/// A header that describes a plain array opens two brackets. The parser recurses on them.
const MAX_BRACKETS: usize = 8;
const CHUNK: usize = 1 << 12;

/// Reads an array of one of the eight element types, in either order and either endianness.
/// A Fortran-ordered file gives a column-major tensor. It is converted if `format` has levels.
pub fn read_npy(reader: impl Read, format: &Format) -> Result<Tensor> {
    super::from_dense(array(reader)?, format)
}

fn array(mut reader: impl Read) -> Result<Tensor> {
    let header = header(&mut reader)?;
    let npyz::DType::Plain(descriptor) = header.dtype() else {
        return Err(error!(Unsupported, "structured arrays are not supported"));
    };
    let dtype = match (descriptor.type_char(), descriptor.size_field()) {
        (TypeChar::Complex, _) => {
            return Err(error!(Unsupported, "complex values are not supported"));
        }
        found => DType::ALL
            .into_iter()
            .find(|&dtype| (type_char(dtype), dtype.size() as u64) == found)
            .ok_or_else(|| {
                error!(Unsupported, "the element type `{descriptor}` is not supported").help(
                    "convert it to float32, float64, int32, int64, uint8, uint32, uint64 or bool",
                )
            })?,
    };
    let shape: Vec<_> = header
        .shape()
        .iter()
        .map(|&extent| usize::try_from(extent).unwrap_or(usize::MAX))
        .collect();
    let big_endian = descriptor.endianness() == Endianness::Big;
    for_dtype!(dtype, T => {
        let values = elements::<T>(reader, element_count(&shape)?, big_endian)?;
        if header.order() == Order::Fortran { Tensor::column_major(values, &shape) } else { Tensor::new(values, &shape) }
    })
}

fn type_char(dtype: DType) -> TypeChar {
    match dtype {
        DType::Bool => TypeChar::Bool,
        DType::F32 | DType::F64 => TypeChar::Float,
        DType::I32 | DType::I64 => TypeChar::Int,
        _ => TypeChar::Uint,
    }
}

/// Appends up to `len` bytes, and returns whether there were that many.
fn read_up_to(reader: &mut impl Read, len: usize, bytes: &mut Vec<u8>) -> Result<bool> {
    Ok(reader.take(len as u64).read_to_end(bytes)? == len)
}

/// Bounds the header before the parser sees it.
fn header(reader: &mut impl Read) -> Result<NpyHeader> {
    let cut_off = || error!(Malformed, "the file is cut off in its header");
    let mut bytes = Vec::new();
    let complete = read_up_to(reader, MAGIC.len() + 2, &mut bytes)?;
    if !MAGIC.starts_with(&bytes[..bytes.len().min(MAGIC.len())]) {
        return Err(error!(Malformed, "it is not a .npy file: it does not start with \\x93NUMPY"));
    }
    let width = if bytes.get(MAGIC.len()) == Some(&1) { 2 } else { 4 };
    if !complete || !read_up_to(reader, width, &mut bytes)? {
        return Err(cut_off());
    }
    let len =
        bytes[MAGIC.len() + 2..].iter().rev().fold(0, |len, &byte| len << 8 | usize::from(byte));
    if len > MAX_HEADER {
        return Err(error!(Limit, "the header has {len} bytes, above the limit of {MAX_HEADER}"));
    }
    let start = bytes.len();
    if !read_up_to(reader, len, &mut bytes)? {
        return Err(cut_off());
    }
    if bytes[start..].iter().filter(|byte| b"([{".contains(byte)).count() > MAX_BRACKETS {
        return Err(error!(Unsupported, "structured arrays are not supported"));
    }
    // The parser multiplies the extents, which can overflow.
    let numbers = bytes[start..]
        .rsplit(|&byte| byte == b'(')
        .next()
        .unwrap_or_default()
        .split(|&byte| byte == b')')
        .next()
        .unwrap_or_default();
    let mut extents = numbers
        .split(|byte| !byte.is_ascii_digit())
        .filter_map(|digits| std::str::from_utf8(digits).ok()?.parse::<u64>().ok());
    if extents.try_fold(1u64, |count, extent| count.checked_mul(extent.max(1))).is_none() {
        return Err(error!(
            Limit,
            "the shape ({}) has too many elements",
            String::from_utf8_lossy(numbers)
        ));
    }
    std::panic::catch_unwind(|| NpyHeader::from_reader(&bytes[..]))
        .map_err(|payload| {
            Error::from_panic(crate::error::ErrorKind::Malformed, "parsing the header", payload)
        })?
        .map_err(|cause| {
            error!(
                Malformed,
                "the header is invalid: {}",
                cause.to_string().lines().next().unwrap_or_default()
            )
        })
}

/// Reads in chunks, so that a header cannot claim memory that the file does not fill.
fn elements<T: Element>(mut reader: impl Read, count: usize, big_endian: bool) -> Result<Vec<T>> {
    let (mut values, mut bytes) = (Vec::new(), Vec::new());
    while values.len() < count {
        let wanted = CHUNK.min(count - values.len());
        bytes.clear();
        let complete = read_up_to(&mut reader, wanted * size_of::<T>(), &mut bytes)?;
        values
            .try_reserve(wanted)
            .map_err(|_| error!(OutOfMemory, "cannot allocate {count} elements"))?;
        values.extend(bytes.chunks_exact(size_of::<T>()).map(|element| {
            let append = |word, &byte| word << 8 | u64::from(byte);
            T::from_word(if big_endian {
                element.iter().fold(0, append)
            } else {
                element.iter().rev().fold(0, append)
            })
        }));
        if !complete {
            return Err(error!(
                Malformed,
                "the file is cut off after {} of its {count} elements",
                values.len()
            ));
        }
    }
    Ok(values)
}

/// Writes a tensor as a dense, row-major, little-endian array.
pub fn write_npy(writer: impl Write, tensor: &View<'_>) -> Result<()> {
    let shape: Vec<_> = tensor.shape().iter().map(|&extent| extent as u64).collect();
    for_dtype!(tensor.dtype(), T => {
        let values = tensor.to_vec::<T>()?;
        let mut array = npyz::WriteOptions::<T>::new().default_dtype().shape(&shape).writer(writer).begin_nd()?;
        array.extend(values)?;
        Ok(array.finish()?)
    })
}
