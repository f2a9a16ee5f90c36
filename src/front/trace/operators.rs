//! The lists of operators that traced scalars and arrays share. Each is passed to a macro, after that macro's own arguments.

/// Rust's numbers, each with a kind that it can stand for.
macro_rules! each_number {
    ($macro:ident $($args:tt)*) => {
        $macro!($($args)* bool => bool, u8 => u8, i32 => i32, u32 => u32, i64 => i64, u64 => u64, f32 => f32, f64 => f64, f64 => Dyn, i64 => Dyn,
            i8 => i8, i16 => i16, u16 => u16, half::f16 => half::f16, half::bf16 => half::bf16, f64 => half::f16, f64 => half::bf16,
            crate::Complex<f32> => crate::Complex<f32>, crate::Complex<f64> => crate::Complex<f64>, f64 => crate::Complex<f32>,
            f64 => crate::Complex<f64>, crate::Complex<f64> => Dyn);
    };
}

/// Rust's binary symbols. Each method has the name of its operator.
macro_rules! each_symbol {
    ($macro:ident) => {
        $macro! {
            Add add AddAssign add_assign,
            Sub sub SubAssign sub_assign,
            Mul mul MulAssign mul_assign,
            Div div DivAssign div_assign,
            Rem rem RemAssign rem_assign,
            BitAnd bitand BitAndAssign bitand_assign,
            BitOr bitor BitOrAssign bitor_assign,
            BitXor bitxor BitXorAssign bitxor_assign,
            Shl shl ShlAssign shl_assign,
            Shr shr ShrAssign shr_assign,
        }
    };
}

/// Functions by the kinds that they take: those of one operand, by their results, and those of two, each with its
/// operator and its result.
macro_rules! each_function {
    ($macro:ident) => {
        $macro! {
            Kind => [T: sign square floor ceil trunc round conj] [bool: isnan isinf isfinite] [T::Part: abs real imag],
                pow "pow" T, floor_divide "floor_divide" T, remainder "remainder" T, saturating_add "saturating_add" T;
            Inexact => [T: sqrt exp expm1 log ln log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh] [T::Part: angle], ;
            Real => [T: sigmoid softplus erf erfc erfinv gamma lgamma digamma],
                atan2 "atan2" T, hypot "hypot" T, copysign "copysign" T, logaddexp "logaddexp" T;
        }
    };
}

pub(super) use {each_function, each_number, each_symbol};
