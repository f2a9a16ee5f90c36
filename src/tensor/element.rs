//! The conversions of each element type: to and from its bits, and to and from an exact number.

use half::{bf16, f16};
use num_complex::Complex;

use super::{DType, Literal};

/// An element as it lies in memory, extended with zeros.
pub(crate) type Bits = u128;

pub trait Conversions: Copy {
    fn pack(self) -> Bits;
    /// Takes the low bits, and ignores the others.
    fn unpack(bits: Bits) -> Self;
    fn exact(self) -> Literal;
    /// Converts as `as` does. A complex number gives a real type its real part, and `bool` compares with zero.
    fn nearest(number: Literal) -> Self;
}

impl Conversions for bool {
    #[inline]
    fn pack(self) -> Bits {
        self.into()
    }

    #[inline]
    fn unpack(bits: Bits) -> bool {
        bits as u8 != 0
    }

    #[inline]
    fn exact(self) -> Literal {
        Literal::Bool(self)
    }

    #[inline]
    fn nearest(number: Literal) -> bool {
        Complex::<f64>::nearest(number) != Complex::ZERO
    }
}

/// The types that `as` converts, each with the conversions of its bits and to its exact number.
macro_rules! primitives {
    ($($type:ty: $pack:expr, $unpack:expr, $exact:expr;)*) => {$(
        #[allow(clippy::redundant_closure_call)]
        impl Conversions for $type {
            #[inline]
            fn pack(self) -> Bits {
                ($pack)(self).into()
            }

            #[inline]
            fn unpack(bits: Bits) -> Self {
                ($unpack)(bits as _)
            }

            #[inline]
            fn exact(self) -> Literal {
                ($exact)(self)
            }

            #[inline]
            fn nearest(number: Literal) -> Self {
                match number {
                    Literal::Bool(value) => u8::from(value) as Self,
                    Literal::Int(value) => value as Self,
                    Literal::Float(value) | Literal::Complex(Complex { re: value, .. }) => value as Self,
                }
            }
        }
    )*};
}

primitives! {
    u8: u8::from, |bits: u8| bits, integer;
    u16: u16::from, |bits: u16| bits, integer;
    u32: u32::from, |bits: u32| bits, integer;
    u64: u64::from, |bits: u64| bits, integer;
    i8: i8::cast_unsigned, u8::cast_signed, integer;
    i16: i16::cast_unsigned, u16::cast_signed, integer;
    i32: i32::cast_unsigned, u32::cast_signed, integer;
    i64: i64::cast_unsigned, u64::cast_signed, integer;
    f32: f32::to_bits, f32::from_bits, |value| Literal::Float(widened(value));
    f64: f64::to_bits, f64::from_bits, Literal::Float;
}

fn integer(value: impl Into<i128>) -> Literal {
    Literal::Int(value.into())
}

/// A thread that flushes to zero would convert a subnormal number to 0.
#[inline]
fn widened(value: f32) -> f64 {
    match value.to_bits() << 1 >> 1 {
        units @ ..0x80_0000 => {
            (f64::from(units) * const { f32::from_bits(1) as f64 }).copysign(value.into())
        }
        _ => value.into(),
    }
}

/// The nearest value of a half type, or one beyond its range. `half`'s own conversion from `f64` can round twice.
fn rounded(number: Literal, dtype: DType) -> f32 {
    let value = match number {
        Literal::Bool(_) | Literal::Int(_) => f32::nearest(number).into(),
        _ => f64::nearest(number),
    };
    let exponent = libm::ilogb(value).clamp(1 - dtype.greatest_exponent(), 200);
    let unit = libm::scalbn(1.0, exponent + 1 - dtype.digits() as i32);
    ((value / unit).round_ties_even() * unit) as f32
}

macro_rules! halves {
    ($($type:ty: $dtype:ident),*) => {$(
        impl Conversions for $type {
            #[inline]
            fn pack(self) -> Bits {
                self.to_bits().into()
            }

            #[inline]
            fn unpack(bits: Bits) -> Self {
                Self::from_bits(bits as u16)
            }

            fn exact(self) -> Literal {
                self.to_f32().exact()
            }

            fn nearest(number: Literal) -> Self {
                Self::from_f32(rounded(number, DType::$dtype))
            }
        }
    )*};
}

halves!(f16: F16, bf16: BF16);

impl<T: Conversions> Conversions for Complex<T> {
    #[inline]
    fn pack(self) -> Bits {
        self.re.pack() | self.im.pack() << (8 * size_of::<T>())
    }

    #[inline]
    fn unpack(bits: Bits) -> Self {
        Complex::new(T::unpack(bits), T::unpack(bits >> (8 * size_of::<T>())))
    }

    #[inline]
    fn exact(self) -> Literal {
        let [re, im] = [self.re, self.im].map(|part| f64::nearest(part.exact()));
        Literal::Complex(Complex::new(re, im))
    }

    #[inline]
    fn nearest(number: Literal) -> Self {
        let im = if let Literal::Complex(value) = number { value.im } else { 0.0 };
        Complex::new(T::nearest(number), T::nearest(Literal::Float(im)))
    }
}
