//! Single values: typed scalars, and literals that take their type from their context.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use super::{DType, for_dtype};
use crate::error::{Error, Result, error};

/// One value of any element type.
///
/// Equality compares the type and the bits, so a NaN equals itself and `0.0` differs from `-0.0`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Scalar {
    Bool(bool),
    U8(u8),
    I32(i32),
    U32(u32),
    I64(i64),
    U64(u64),
    F32(f32),
    F64(f64),
}

/// Converts a Rust number with `as`; to `bool`, by comparing with zero.
macro_rules! convert {
    ($value:expr, $to:expr) => {
        match $to {
            DType::Bool => Scalar::Bool($value as f64 != 0.0),
            DType::U8 => Scalar::U8($value as u8),
            DType::I32 => Scalar::I32($value as i32),
            DType::U32 => Scalar::U32($value as u32),
            DType::I64 => Scalar::I64($value as i64),
            DType::U64 => Scalar::U64($value as u64),
            DType::F32 => Scalar::F32($value as f32),
            DType::F64 => Scalar::F64($value as f64),
        }
    };
}

impl Scalar {
    /// The value's type.
    pub fn dtype(self) -> DType {
        match self {
            Scalar::Bool(_) => DType::Bool,
            Scalar::U8(_) => DType::U8,
            Scalar::I32(_) => DType::I32,
            Scalar::U32(_) => DType::U32,
            Scalar::I64(_) => DType::I64,
            Scalar::U64(_) => DType::U64,
            Scalar::F32(_) => DType::F32,
            Scalar::F64(_) => DType::F64,
        }
    }

    /// The value as a tensor without axes.
    pub(crate) fn view(&self) -> super::View<'_> {
        use super::Source;
        match self {
            Scalar::Bool(value) => value.as_view(),
            Scalar::U8(value) => value.as_view(),
            Scalar::I32(value) => value.as_view(),
            Scalar::U32(value) => value.as_view(),
            Scalar::I64(value) => value.as_view(),
            Scalar::U64(value) => value.as_view(),
            Scalar::F32(value) => value.as_view(),
            Scalar::F64(value) => value.as_view(),
        }
    }

    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            // A thread that flushes to zero would convert it to 0.
            Scalar::F32(value) if value.to_bits() << 1 < 1 << 24 => {
                let units = f64::from(value.to_bits() << 1 >> 1);
                (units * const { f32::from_bits(1) as f64 }).copysign(value.into())
            }
            Scalar::F32(value) => value.into(),
            Scalar::F64(value) => value,
            _ => self.to_i128() as f64,
        }
    }

    /// The exact value of an integer or a `bool`. A float is truncated.
    pub(crate) fn to_i128(self) -> i128 {
        match self {
            Scalar::Bool(value) => value.into(),
            Scalar::U8(value) => value.into(),
            Scalar::I32(value) => value.into(),
            Scalar::U32(value) => value.into(),
            Scalar::I64(value) => value.into(),
            Scalar::U64(value) => value.into(),
            Scalar::F32(_) | Scalar::F64(_) => self.to_f64() as i128,
        }
    }

    /// An integer converted as by `as`: it wraps, or rounds to a float.
    pub(crate) fn from_int(dtype: DType, value: i128) -> Scalar {
        convert!(value, dtype)
    }

    /// A float converted as by `as`: it rounds, or saturates to an integer.
    pub(crate) fn from_float(dtype: DType, value: f64) -> Scalar {
        convert!(value, dtype)
    }

    pub(crate) fn zero(dtype: DType) -> Scalar {
        Scalar::from_int(dtype, 0)
    }

    pub(crate) fn is_zero(self) -> bool {
        // The bits say so even on a thread that takes subnormal numbers for zero.
        let sign = if self.dtype().is_float() { 1 << (self.dtype().bits() - 1) } else { 0 };
        self.to_bits() & !sign == 0
    }

    /// Equality in which the sign of a zero does not count.
    pub(crate) fn same_number(self, other: Scalar) -> bool {
        self == other || self.is_zero() && other.is_zero()
    }

    /// Whether an element with this value need not be stored beside `fill`.
    pub(crate) fn is_like(self, fill: Scalar) -> bool {
        self.same_number(fill) || self.to_f64().is_nan() && fill.to_f64().is_nan()
    }

    /// The value as a fill, of which a zero has no sign and a NaN no payload.
    pub(crate) fn as_fill(self) -> Scalar {
        match self.to_f64() {
            _ if self.is_zero() => Scalar::zero(self.dtype()),
            value if value.is_nan() => Scalar::from_float(self.dtype(), f64::NAN),
            _ => self,
        }
    }

    /// The sum that joins duplicate entries. That of floats is taken in `f64`, and `bool` takes the or.
    pub(crate) fn sum(dtype: DType, values: impl Iterator<Item = Scalar>) -> Result<Scalar> {
        if dtype.is_float() {
            return Ok(Scalar::from_float(dtype, values.map(Scalar::to_f64).sum()));
        }
        let sum = values.map(Scalar::to_i128).sum();
        if dtype == DType::Bool { Ok(Scalar::Bool(sum != 0)) } else { Scalar::exactly(dtype, sum) }
    }

    /// An integer as a `dtype`, or an error if it does not fit.
    pub(crate) fn exactly(dtype: DType, value: i128) -> Result<Scalar> {
        let scalar = Scalar::from_int(dtype, value);
        if scalar.to_i128() == value {
            Ok(scalar)
        } else {
            Err(error!(Arithmetic, "{value} does not fit {dtype}"))
        }
    }

    pub(crate) fn cast(self, to: DType) -> Scalar {
        if self.dtype().is_float() {
            Scalar::from_float(to, self.to_f64())
        } else {
            Scalar::from_int(to, self.to_i128())
        }
    }

    /// The value's bits, extended with zeros.
    pub(crate) fn to_bits(self) -> u64 {
        match self {
            Scalar::F32(value) => value.to_bits().into(),
            Scalar::F64(value) => value.to_bits(),
            Scalar::I32(value) => (value as u32).into(),
            _ => self.to_i128() as u64,
        }
    }

    /// The value as the Rust type that it has.
    pub(crate) fn to_element<T: super::Element>(self) -> T {
        T::from_word(self.to_bits())
    }

    pub(crate) fn from_bits(dtype: DType, bits: u64) -> Scalar {
        use super::values::Sealed;
        for_dtype!(dtype, T => T::from_word(bits).into())
    }
}

impl PartialEq for Scalar {
    fn eq(&self, other: &Self) -> bool {
        self.dtype() == other.dtype() && self.to_bits() == other.to_bits()
    }
}

impl Eq for Scalar {}

impl Hash for Scalar {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.dtype(), self.to_bits()).hash(state);
    }
}

impl fmt::Display for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            _ if self.to_f64().is_nan() => f.write_str("nan"),
            Scalar::Bool(value) => write!(f, "{value}"),
            Scalar::F32(value) => write!(f, "{value:?}"),
            Scalar::F64(value) => write!(f, "{value:?}"),
            _ => write!(f, "{}", self.to_i128()),
        }
    }
}

/// A number as written in a kernel: it takes the type of what it meets, as a Python number
/// does in NumPy 2.
///
/// Make one with `From` a Rust number or `bool`, or parse one from text such as `2`, `-1e-3`,
/// `inf` or `true`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Literal {
    Bool(bool),
    Int(i128),
    Float(f64),
}

impl Literal {
    /// The type that the literal has when it meets nothing typed.
    pub(crate) fn default_type(self) -> DType {
        match self {
            Literal::Bool(_) => DType::Bool,
            Literal::Int(value) if value > i64::MAX.into() => DType::U64,
            Literal::Int(_) => DType::I64,
            Literal::Float(_) => DType::F64,
        }
    }

    /// The literal as a `dtype`, or an error if it does not fit.
    pub(crate) fn to_scalar(self, dtype: DType) -> Result<Scalar> {
        let (scalar, fits) = match self {
            Literal::Bool(value) => (Scalar::Bool(value).cast(dtype), true),
            Literal::Int(value) => {
                let scalar = Scalar::from_int(dtype, value);
                (scalar, dtype.is_float() || scalar.to_i128() == value)
            }
            Literal::Float(value) => {
                let scalar = Scalar::from_float(dtype, value);
                (scalar, dtype.is_float() && scalar.to_f64().is_finite() == value.is_finite())
            }
        };
        if fits { Ok(scalar) } else { Err(error!(Type, "the literal {self} does not fit {dtype}")) }
    }

    /// The literal as a fill, an identity or an annihilator, if the type has that value. For an
    /// integer type, an infinity stands for its extreme value.
    pub(crate) fn as_element(self, dtype: DType) -> Option<Scalar> {
        match self {
            Literal::Float(value) if !dtype.is_float() => match value {
                f64::NEG_INFINITY if dtype == DType::Bool => Some(Scalar::Bool(false)),
                _ if value.is_infinite() => Some(Scalar::from_float(dtype, value)),
                _ if value.fract() == 0.0 => Literal::Int(value as i128).to_scalar(dtype).ok(),
                _ => None,
            },
            _ => self.to_scalar(dtype).ok(),
        }
    }

    fn identity(self) -> (u8, i128) {
        match self {
            Literal::Bool(value) => (0, value.into()),
            Literal::Int(value) => (1, value),
            Literal::Float(value) => (2, value.to_bits().into()),
        }
    }
}

impl PartialEq for Literal {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Literal {}

impl Hash for Literal {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl<T: Into<Scalar>> From<T> for Literal {
    fn from(value: T) -> Self {
        match value.into() {
            Scalar::Bool(value) => Literal::Bool(value),
            scalar if scalar.dtype().is_float() => Literal::Float(scalar.to_f64()),
            scalar => Literal::Int(scalar.to_i128()),
        }
    }
}

impl FromStr for Literal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (text.parse().map(Literal::Bool).ok())
            .or_else(|| text.parse().map(Literal::Int).ok())
            .or_else(|| text.parse().map(Literal::Float).ok())
            .ok_or_else(|| error!(Syntax, "`{text}` is not a number"))
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Literal::Bool(value) => write!(f, "{value}"),
            Literal::Int(value) => write!(f, "{value}"),
            Literal::Float(value) => Scalar::F64(value).fmt(f),
        }
    }
}
