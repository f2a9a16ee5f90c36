//! Literals, which take their type from their context.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use num_complex::Complex;

use super::{Conversions, DType, Scalar};
use crate::error::{Error, Result, error};

/// A number as written in a kernel: it takes the type of what it meets, as a Python number
/// does in NumPy 2.
///
/// Make one with `From` a Rust number or `bool`, or parse one from text such as `2`, `-1e-3`,
/// `inf`, `1+2j` or `true`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Literal {
    Bool(bool),
    Int(i128),
    Float(f64),
    Complex(Complex<f64>),
}

impl Literal {
    /// The type that the literal has when it meets nothing typed.
    pub(crate) fn default_type(self) -> DType {
        match self {
            Literal::Bool(_) => DType::Bool,
            Literal::Int(value) if value > i64::MAX.into() => DType::U64,
            Literal::Int(_) => DType::I64,
            Literal::Float(_) => DType::F64,
            Literal::Complex(_) => DType::C64,
        }
    }

    /// The literal as a `dtype`, or an error if it does not fit.
    pub(crate) fn to_scalar(self, dtype: DType) -> Result<Scalar> {
        let scalar = Scalar::nearest(dtype, self);
        let fits = match self {
            Literal::Bool(_) => true,
            Literal::Int(value) if !dtype.is_inexact() => scalar.to_i128() == value,
            Literal::Complex(_) if !dtype.is_complex() => false,
            _ => {
                let is_finite = |number| Complex::<f64>::nearest(number).is_finite();
                dtype.is_inexact() && is_finite(scalar.exact()) == is_finite(self)
            }
        };
        if fits { Ok(scalar) } else { Err(error!(Type, "the literal {self} does not fit {dtype}")) }
    }

    /// The literal as a fill, an identity or an annihilator, if the type has that value. For an
    /// integer type, an infinity stands for its extreme value.
    pub(crate) fn as_element(self, dtype: DType) -> Option<Scalar> {
        match self {
            Literal::Float(value) if !dtype.is_inexact() => match value {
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
            Literal::Complex(value) => (3, value.pack().cast_signed()),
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
        value.into().exact()
    }
}

impl FromStr for Literal {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        (text.parse().map(Literal::Bool).ok())
            .or_else(|| text.parse().map(Literal::Int).ok())
            .or_else(|| text.parse().map(Literal::Float).ok())
            .or_else(|| {
                text.parse()
                    .map(Literal::Complex)
                    .ok()
                    .filter(|_| text.contains(|c: char| c.is_ascii_digit()))
            })
            .ok_or_else(|| error!(Syntax, "`{text}` is not a number"))
    }
}

impl fmt::Display for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Literal::Bool(value) => write!(f, "{value}"),
            Literal::Int(value) => write!(f, "{value}"),
            Literal::Float(value) => Scalar::F64(value).fmt(f),
            Literal::Complex(value) => Scalar::C64(value).fmt(f),
        }
    }
}
