//! Arrow's arrays as inputs of kernels, without a copy. Needs the feature `arrow`.
//!
//! An array is two inputs: its [`values`], and which of them are [`valid`]. Both may be of a slice of an array.
//!
//! ```
//! use arrow_array::Float64Array;
//! use redpoll::arrow::{valid, values};
//!
//! let price = Float64Array::from(vec![Some(2.0), None, Some(3.0)]);
//! let total = redpoll::Jit::new()?.kernel("total += if known[i] { price[i] } else { 0 }")?;
//! assert_eq!(total.eval((&valid(&price), &values(&price)?))?.as_slice::<f64>()?, [5.0]);
//! # Ok::<(), redpoll::Error>(())
//! ```

use arrow_array::cast::AsArray;
use arrow_array::{Array, downcast_primitive_array};
use arrow_buffer::BooleanBuffer;
use arrow_schema::DataType;

use crate::error::{Result, error};
use crate::tensor::{Bitmap, DType, Descriptor, Source, Tensor, View, for_dtype};

/// A vector that borrows one buffer of an Arrow array. It is an [`Input`](crate::Input).
#[derive(Clone, Debug)]
pub struct Column<'a>(Elements<'a>);

#[derive(Clone, Debug)]
enum Elements<'a> {
    Plain(View<'a>),
    Packed(Bitmap<'a>),
}

pub(crate) fn dtype(data_type: &DataType) -> Result<DType> {
    use DataType::*;
    Ok(match data_type {
        Boolean => DType::Bool,
        UInt8 => DType::U8,
        UInt16 => DType::U16,
        UInt32 => DType::U32,
        UInt64 => DType::U64,
        Int8 => DType::I8,
        Int16 => DType::I16,
        Int32 | Date32 | Time32(_) => DType::I32,
        Int64 | Date64 | Time64(_) | Timestamp(..) | Duration(_) => DType::I64,
        Float16 => DType::F16,
        Float32 => DType::F32,
        Float64 => DType::F64,
        Dictionary(..) => {
            return Err(error!(Unsupported, "Arrow's type {data_type} is not supported")
                .with_help("pass the dictionary's keys"));
        }
        _ => return Err(error!(Unsupported, "Arrow's type {data_type} is not supported")),
    })
}

fn packed(bits: &BooleanBuffer) -> Column<'_> {
    Column(Elements::Packed(Bitmap::new(bits.values(), bits.offset(), bits.len())))
}

/// The values of a primitive or boolean array. At a null, the value may be anything.
///
/// Dates, times and durations are their integers. Other types are an error.
pub fn values(array: &dyn Array) -> Result<Column<'_>> {
    let dtype = dtype(array.data_type())?;
    let bytes = downcast_primitive_array!(
        array => array.values().inner().as_slice(),
        _ => return Ok(packed(array.as_boolean().values())),
    );
    Ok(Column(Elements::Plain(
        for_dtype!(dtype, T => View::new(bytemuck::checked::cast_slice::<u8, T>(bytes), &[array.len()])?),
    )))
}

/// A vector of `bool`, which is false at the nulls of an array. For an array without any, the tests of it are compiled away.
pub fn valid(array: &dyn Array) -> Column<'_> {
    match array.nulls().filter(|nulls| nulls.null_count() > 0) {
        Some(nulls) => packed(nulls.inner()),
        None => {
            Column(Elements::Packed(Bitmap::all(*array.data_type() != DataType::Null, array.len())))
        }
    }
}

impl Column<'_> {
    #[inline]
    fn source(&self) -> &dyn Source {
        match &self.0 {
            Elements::Plain(view) => view,
            Elements::Packed(bitmap) => bitmap,
        }
    }
}

impl Source for Column<'_> {
    #[inline]
    fn describe(&self) -> Descriptor {
        self.source().describe()
    }

    fn as_view(&self) -> View<'_> {
        self.source().as_view()
    }

    fn to_tensor(&self) -> Result<Tensor> {
        self.source().to_tensor()
    }
}
