//! NumPy's `.npy` format.

use std::io::{Read, Write};

use npyz::{Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use crate::error::{Error, Result, error};
use crate::tensor::{Class, DType, Element, Format, Tensor, View, element_count, for_dtype};
use num_complex::Complex;

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit on a header.
const MAX_HEADER: usize = 10_000;
/// A header that describes a plain array opens two brackets. The parser recurses on them.
const MAX_BRACKETS: usize = 8;
const CHUNK: usize = 1 << 12;

/// Reads an array of any element type that NumPy and Redpoll share, in either order and either endianness.
/// A Fortran-ordered file gives a column-major tensor. It is converted if `format` has levels.
pub fn read_npy(reader: impl Read, format: &Format) -> Result<Tensor> {
    super::from_dense(array(reader)?, format)
}

fn array(mut reader: impl Read) -> Result<Tensor> {
    let header = header(&mut reader)?;
    let npyz::DType::Plain(descriptor) = header.dtype() else {
        return Err(error!(Unsupported, "structured arrays are not supported"));
    };
    let is_it = |&dtype: &DType| {
        (type_char(dtype), dtype.size() as u64)
            == (Some(descriptor.type_char()), descriptor.size_field())
    };
    let dtype = DType::ALL.into_iter().find(is_it).ok_or_else(|| {
        error!(Unsupported, "the element type `{descriptor}` is not supported").with_help("convert it to bool, an integer, or a float or complex type of at most double precision")
    })?;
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

/// The one short string of ASCII that an array holds, as bytes or as code points.
pub(super) fn short_text(mut reader: &mut dyn Read) -> Result<String> {
    let (header, mut bytes) = (header(&mut reader)?, Vec::new());
    match header.dtype() {
        npyz::DType::Plain(ty)
            if matches!(ty.type_char(), TypeChar::ByteStr | TypeChar::UnicodeStr) =>
        {
            read_up_to(&mut reader, 64, &mut bytes)?
        }
        _ => return Err(error!(Malformed, "it is not a string")),
    };
    Ok(String::from_utf8_lossy(&bytes).replace('\0', ""))
}

/// NumPy has no `bf16`.
fn type_char(dtype: DType) -> Option<TypeChar> {
    (dtype != DType::BF16).then_some(match dtype.class() {
        Class::Truth => TypeChar::Bool,
        Class::Unsigned => TypeChar::Uint,
        Class::Signed => TypeChar::Int,
        Class::Float => TypeChar::Float,
        Class::Complex => TypeChar::Complex,
    })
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
        if big_endian {
            bytes.chunks_exact_mut(T::DTYPE.real().size()).for_each(<[u8]>::reverse);
        }
        values.extend(bytes.chunks_exact(size_of::<T>()).map(super::from_bytes::<T>));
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
    macro_rules! write_as {
        ($($type:ty),*) => {$(
            if tensor.dtype() == <$type>::DTYPE {
                let values = tensor.to_vec::<$type>()?;
                let mut array = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(writer).begin_nd()?;
                array.extend(values)?;
                return Ok(array.finish()?);
            }
        )*};
    }
    write_as!(
        bool,
        u8,
        i8,
        u16,
        i16,
        u32,
        i32,
        u64,
        i64,
        half::f16,
        f32,
        f64,
        Complex<f32>,
        Complex<f64>
    );
    Err(error!(Unsupported, "NumPy has no {}", tensor.dtype())
        .with_help("write a .safetensors file, or cast to f32"))
}
