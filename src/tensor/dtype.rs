//! The table of element types, and NumPy 2's rules for mixing them.

use std::fmt;

/// Passes the table to a macro, after that macro's own arguments.
///
/// A row has the variant, the Rust type and the name; then the class, the type that registers hold, and the
/// number of significant bits. The rows are in the order in which promotion tries them.
macro_rules! element_types {
    ($($macro:ident)::+ $(, $arg:tt)*) => {
        $($macro)::+! {
            $($arg)*
            Bool bool, "bool", Truth Bool 1;
            U8 u8, "u8", Unsigned U32 8;
            I8 i8, "i8", Signed I32 7;
            I16 i16, "i16", Signed I32 15;
            U16 u16, "u16", Unsigned U32 16;
            I32 i32, "i32", Signed I32 31;
            U32 u32, "u32", Unsigned U32 32;
            I64 i64, "i64", Signed I64 63;
            U64 u64, "u64", Unsigned U64 64;
            F16 ::half::f16, "f16", Float F32 11;
            BF16 ::half::bf16, "bf16", Float F32 8;
            F32 f32, "f32", Float F32 24;
            F64 f64, "f64", Float F64 53;
            C32 ::num_complex::Complex<f32>, "c32", Complex F32 24;
            C64 ::num_complex::Complex<f64>, "c64", Complex F64 53;
        }
    };
}
pub(crate) use element_types;

/// What kind of values an element type has.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Class {
    Truth,
    Unsigned,
    Signed,
    Float,
    Complex,
}

macro_rules! dtypes {
    ($($variant:ident $type:ty, $name:literal, $class:ident $computed:ident $digits:literal;)*) => {
        /// The type of a tensor's elements. `C32` and `C64` are the complex numbers of `f32` and of `f64`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[non_exhaustive]
        #[allow(missing_docs)]
        pub enum DType { $($variant),* }

        impl DType {
            pub(crate) const ALL: [DType; [$($name),*].len()] = [$(DType::$variant),*];

            /// The size of one element in bytes.
            pub const fn size(self) -> usize {
                match self { $(DType::$variant => size_of::<$type>()),* }
            }

            pub(crate) const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name),* }
            }

            pub(crate) const fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class),* }
            }

            /// The type in which it is computed. A complex number is two values of that.
            pub(crate) const fn computed(self) -> DType {
                match self { $(DType::$variant => DType::$computed),* }
            }

            /// The significant bits of a value, or of each part.
            pub(crate) const fn digits(self) -> u32 {
                match self { $(DType::$variant => $digits),* }
            }
        }
    };
}

element_types!(dtypes);

impl DType {
    /// Whether this is `f16`, `bf16`, `f32` or `f64`.
    pub const fn is_float(self) -> bool {
        matches!(self.class(), Class::Float)
    }

    /// Whether this is `c32` or `c64`.
    pub const fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex)
    }

    /// Whether its arithmetic rounds: it is a float or complex.
    pub(crate) const fn is_inexact(self) -> bool {
        self.is_float() || self.is_complex()
    }

    /// Whether it is a float that is computed in a wider one.
    pub(crate) const fn is_half(self) -> bool {
        self.is_float() && self.size() < self.computed().size()
    }

    pub(crate) const fn is_integer(self) -> bool {
        matches!(self.class(), Class::Unsigned | Class::Signed)
    }

    pub(crate) const fn is_signed(self) -> bool {
        matches!(self.class(), Class::Signed)
    }

    pub(crate) const fn bits(self) -> u32 {
        self.size() as u32 * 8
    }

    /// The words in which a value passes between generated code and the host.
    pub(crate) const fn words(self) -> usize {
        self.size().div_ceil(8)
    }

    /// For a type whose long sums would drift: the one that they can be taken in.
    pub(crate) fn undrifting(self) -> Option<DType> {
        (self.real() == DType::F32).then(|| self.promote(DType::F64))
    }

    /// The type of the real part.
    pub(crate) const fn real(self) -> DType {
        if self.is_complex() { self.computed() } else { self }
    }

    /// The greatest exponent of a float, or of each part.
    pub(crate) const fn greatest_exponent(self) -> i32 {
        (1 << (self.real().bits() - self.digits() - 1)) - 1
    }

    pub(crate) fn from_name(name: &str) -> Option<DType> {
        Self::ALL.into_iter().find(|dtype| dtype.name() == name)
    }

    /// Whether NumPy calls the cast to `to` safe.
    pub(crate) fn promotes_to(self, to: DType) -> bool {
        self.class() <= to.class()
            && (self.digits() <= to.digits() || to.computed() == DType::F64)
            && (!self.is_inexact() || self.greatest_exponent() <= to.greatest_exponent())
    }

    /// The smallest type that both promote to.
    pub(crate) fn promote(self, other: DType) -> DType {
        if self == other {
            return self;
        }
        let common = |&to: &DType| self.promotes_to(to) && other.promotes_to(to);
        Self::ALL.into_iter().find(common).unwrap_or(DType::C64)
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
