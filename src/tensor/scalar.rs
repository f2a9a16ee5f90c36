//! Single values of any element type.

use std::fmt;
use std::hash::{Hash, Hasher};

use num_complex::Complex;

use super::{Bits, Class, Conversions, DType, Literal, Source, View, element_types, for_dtype};
use crate::error::{Result, error};

macro_rules! scalars {
    ($($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {
        /// One value of any element type.
        ///
        /// Equality compares the type and the bits, so a NaN equals itself and `0.0` differs from `-0.0`.
        #[derive(Clone, Copy, Debug)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum Scalar { $($variant($type)),* }

        impl Scalar {
            /// The value's type.
            #[inline]
            pub fn dtype(self) -> DType {
                match self { $(Scalar::$variant(_) => DType::$variant),* }
            }

            /// The value as a tensor without axes.
            pub(crate) fn view(&self) -> View<'_> {
                match self { $(Scalar::$variant(value) => value.as_view()),* }
            }

            pub(crate) fn exact(self) -> Literal {
                match self { $(Scalar::$variant(value) => value.exact()),* }
            }

            #[inline]
            pub(crate) fn to_bits(self) -> Bits {
                match self { $(Scalar::$variant(value) => value.pack()),* }
            }
        }

        $(impl From<$type> for Scalar {
            fn from(value: $type) -> Self {
                Scalar::$variant(value)
            }
        })*
    };
}

element_types!(scalars);

impl Scalar {
    /// The nearest `f64`. A complex number whose imaginary part is not 0 gives NaN.
    pub fn to_f64(self) -> f64 {
        let value = self.to_complex();
        if value.im == 0.0 { value.re } else { f64::NAN }
    }

    /// The nearest complex number of `f64`.
    pub fn to_complex(self) -> Complex<f64> {
        Complex::nearest(self.exact())
    }

    /// The exact value of an integer or a `bool`. Any other is truncated.
    pub(crate) fn to_i128(self) -> i128 {
        match self.exact() {
            Literal::Bool(value) => value.into(),
            Literal::Int(value) => value,
            number => f64::nearest(number) as i128,
        }
    }

    /// See [`Conversions::nearest`].
    pub(crate) fn nearest(dtype: DType, number: Literal) -> Scalar {
        for_dtype!(dtype, T => T::nearest(number).into())
    }

    /// An integer converted as by `as`: it wraps, or rounds to a float.
    pub(crate) fn from_int(dtype: DType, value: i128) -> Scalar {
        Scalar::nearest(dtype, Literal::Int(value))
    }

    /// A float converted as by `as`: it rounds, or saturates to an integer.
    pub(crate) fn from_float(dtype: DType, value: f64) -> Scalar {
        Scalar::nearest(dtype, Literal::Float(value))
    }

    pub(crate) fn cast(self, to: DType) -> Scalar {
        Scalar::nearest(to, self.exact())
    }

    pub(crate) fn zero(dtype: DType) -> Scalar {
        Scalar::from_bits(dtype, 0)
    }

    pub(crate) fn is_zero(self) -> bool {
        // The bits say so even on a thread that takes subnormal numbers for zero.
        let dtype = self.dtype();
        let signs = Bits::from(dtype.is_inexact());
        self.to_bits() & !(signs << (dtype.bits() - 1) | signs << (dtype.real().bits() - 1)) == 0
    }

    /// Whether it, or either of its parts, is NaN.
    pub(crate) fn is_nan(self) -> bool {
        self.dtype().is_inexact() && self.to_complex().is_nan()
    }

    /// Equality in which the sign of a zero does not count.
    pub(crate) fn same_number(self, other: Scalar) -> bool {
        self == other
            || self.is_zero() && other.is_zero()
            || self.dtype().is_complex() && self.to_complex() == other.to_complex()
    }

    /// Whether an element with this value need not be stored beside `fill`.
    pub(crate) fn is_like(self, fill: Scalar) -> bool {
        self.same_number(fill) || self.is_nan() && fill.is_nan()
    }

    /// The value as a fill, of which a zero has no sign and a NaN no payload.
    pub(crate) fn as_fill(self) -> Scalar {
        match self.dtype() {
            dtype if self.is_zero() => Scalar::zero(dtype),
            dtype if self.is_nan() => Scalar::from_float(dtype, f64::NAN),
            _ => self,
        }
    }

    /// The sum that joins duplicate entries. That of floats is taken in `f64`, and `bool` takes the or.
    pub(crate) fn sum(dtype: DType, mut values: impl Iterator<Item = Scalar>) -> Result<Scalar> {
        match dtype.class() {
            Class::Truth => Ok(Scalar::Bool(values.any(|value| !value.is_zero()))),
            Class::Unsigned | Class::Signed => {
                Scalar::exactly(dtype, values.map(Scalar::to_i128).sum())
            }
            Class::Float => Ok(Scalar::from_float(dtype, values.map(Scalar::to_f64).sum())),
            Class::Complex => Ok(Scalar::C64(values.map(Scalar::to_complex).sum()).cast(dtype)),
        }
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

    /// The real and the imaginary part of a complex number.
    pub(crate) fn parts(self) -> [Scalar; 2] {
        let part = self.dtype().real();
        [0, part.bits()].map(|shift| Scalar::from_bits(part, self.to_bits() >> shift))
    }

    /// The value as the Rust type that it has.
    #[inline]
    pub(crate) fn to_element<T: super::Element>(self) -> T {
        T::unpack(self.to_bits())
    }

    #[inline]
    pub(crate) fn from_bits(dtype: DType, bits: Bits) -> Scalar {
        for_dtype!(dtype, T => T::unpack(bits).into())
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
        match self.dtype().class() {
            Class::Truth => write!(f, "{}", !self.is_zero()),
            Class::Unsigned | Class::Signed => write!(f, "{}", self.to_i128()),
            Class::Float if self.is_nan() => f.write_str("nan"),
            Class::Float if self.dtype() == DType::F64 => write!(f, "{:?}", self.to_f64()),
            Class::Float => write!(f, "{:?}", f32::nearest(self.exact())),
            Class::Complex => {
                let [re, im] = self.parts().map(|part| part.to_string());
                write!(f, "{re}{}{im}j", if im.starts_with('-') { "" } else { "+" })
            }
        }
    }
}
