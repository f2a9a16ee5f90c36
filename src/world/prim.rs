//! The primitive operations, and their meaning on single values.

use std::cmp::Ordering;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::error::{Error, error};
use crate::tensor::{DType, Scalar};

/// An operation that the compiler turns into instructions. All operands have one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Prim {
    Add,
    Sub,
    Mul,
    Div,
    Rem,
    Pow,
    Min,
    Max,
    Neg,
    Abs,
    And,
    Or,
    Xor,
    Not,
    Shl,
    Shr,
    Eq,
    Ne,
    Lt,
    Le,
    Gt,
    Ge,
    CopySign,
    Sqrt,
    Floor,
    Ceil,
    Trunc,
    Round,
    Exp,
    Log,
    Log1p,
    Sin,
    Cos,
    Tanh,
    Erf,
    Erfc,
    Lgamma,
    Exp2,
    Expm1,
    Log2,
    Log10,
    Sinh,
    Cosh,
    Asinh,
    Acosh,
    Atanh,
    Tan,
    Asin,
    Acos,
    Atan,
    Atan2,
    Cbrt,
    Hypot,
    /// From two floats.
    Complex,
    Real,
    Imag,
    Conj,
}

use Prim::*;

/// What [`Prim::simplify`] finds.
pub(crate) enum Simpler {
    Operand(usize),
    Constant(Scalar),
}

/// Why an integer operation has no result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ArithmeticFault {
    DivisionByZero { dividend: Scalar },
    NegativePower { exponent: Scalar },
}

impl From<ArithmeticFault> for Error {
    fn from(fault: ArithmeticFault) -> Error {
        match fault {
            ArithmeticFault::DivisionByZero { dividend } => {
                error!(Arithmetic, "integer division of {dividend} by zero")
            }
            ArithmeticFault::NegativePower { exponent } => {
                error!(Arithmetic, "an integer cannot be raised to the negative power {exponent}")
            }
        }
    }
}

impl Prim {
    #[cfg(test)]
    pub const ALL: [Prim; 57] = [
        Add, Sub, Mul, Div, Rem, Pow, Min, Max, Neg, Abs, And, Or, Xor, Not, Shl, Shr, Eq, Ne, Lt,
        Le, Gt, Ge, CopySign, Sqrt, Floor, Ceil, Trunc, Round, Exp, Log, Log1p, Sin, Cos, Tanh,
        Erf, Erfc, Lgamma, Exp2, Expm1, Log2, Log10, Sinh, Cosh, Asinh, Acosh, Atanh, Tan, Asin,
        Acos, Atan, Atan2, Cbrt, Hypot, Complex, Real, Imag, Conj,
    ];

    pub fn arity(self) -> usize {
        match self {
            Neg | Abs | Not | Sqrt | Floor | Ceil | Trunc | Round | Real | Imag | Conj => 1,
            Exp | Log | Log1p | Sin | Cos | Tanh | Erf => 1,
            Pow | Atan2 | Hypot => 2,
            _ if self.computes_in_f64() => 1,
            _ => 2,
        }
    }

    /// Whether generated code takes `f32` through `f64` for it, so that a vector has half the lanes.
    pub fn computes_in_f64(self) -> bool {
        matches!(
            self,
            Pow | Erfc
                | Lgamma
                | Exp2
                | Expm1
                | Log2
                | Log10
                | Sinh
                | Cosh
                | Asinh
                | Acosh
                | Atanh
                | Tan
                | Asin
                | Acos
                | Atan
                | Atan2
                | Cbrt
                | Hypot
        )
    }

    /// Twice an exponent, if that is whole and so small that the power is multiplied out.
    pub fn halves(exponent: Scalar) -> Option<i32> {
        let halves = 2.0 * exponent.to_f64();
        (exponent.dtype().is_float()
            && halves.fract() == 0.0
            && (1.0..=32.0).contains(&halves.abs()))
        .then_some(halves as i32)
    }

    pub fn is_comparison(self) -> bool {
        matches!(self, Eq | Ne | Lt | Le | Gt | Ge)
    }

    pub fn result(self, operand: DType) -> DType {
        match self {
            _ if self.is_comparison() => DType::Bool,
            Complex => operand.promote(DType::C32),
            Real | Imag => operand.real(),
            _ => operand,
        }
    }

    /// Whether the operation can fail, given its last operand if that is known.
    pub fn can_fail(self, dtype: DType, last: Option<Scalar>) -> bool {
        match self {
            Div | Rem => dtype.is_integer() && last.is_none_or(Scalar::is_zero),
            Pow => dtype.is_signed() && last.is_none_or(|exponent| exponent.to_i128() < 0),
            _ => false,
        }
    }

    /// Roughly the number of instructions that it takes.
    pub fn cost(self) -> u32 {
        match self {
            Pow | Erfc | Lgamma | Cbrt => 90,
            Exp | Log | Log1p | Sin | Cos | Tanh | Exp2 | Expm1 | Hypot => 28,
            Erf => 40,
            _ if self.computes_in_f64() => 50,
            Div | Rem | Sqrt => 8,
            Min | Max => 3,
            _ => 1,
        }
    }

    /// Likewise, given its last operand if that is known.
    pub fn cost_with(self, last: Option<Scalar>) -> u32 {
        match (self, last) {
            (Pow, Some(exponent)) if Prim::halves(exponent).is_some() => 18,
            (Div | Rem, Some(divisor))
                if divisor.dtype().is_integer() && divisor.to_i128().count_ones() == 1 =>
            {
                2
            }
            _ => self.cost(),
        }
    }

    pub fn eval(self, operands: &[Scalar]) -> Result<Scalar, ArithmeticFault> {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        let dtype = a.dtype();
        if dtype.is_complex() {
            return Ok(super::complex::eval(self, a, b));
        }
        if self == Complex {
            return Ok(Scalar::from_bits(
                self.result(dtype),
                a.to_bits() | b.to_bits() << dtype.bits(),
            ));
        }
        if dtype.is_half() {
            let result = self.eval(&[a, b].map(|operand| operand.cast(dtype.computed())))?;
            return Ok(result.cast(self.result(dtype)));
        }
        if self.is_comparison() {
            let order = match dtype.is_float() {
                true => a.to_f64().partial_cmp(&b.to_f64()),
                false => Some(a.to_i128().cmp(&b.to_i128())),
            };
            return Ok(Scalar::Bool(self.holds_for(order)));
        }
        if dtype.is_float() {
            // Rounding twice, through `f64`, gives the correctly rounded `f32` for `+ - * / sqrt`.
            return Ok(Scalar::from_float(dtype, self.eval_float(a.to_f64(), b.to_f64())));
        }
        if self.can_fail(dtype, Some(b)) {
            return Err(match self {
                Pow => ArithmeticFault::NegativePower { exponent: b },
                _ => ArithmeticFault::DivisionByZero { dividend: a },
            });
        }
        Ok(Scalar::from_int(dtype, self.eval_integer(dtype, a.to_i128(), b.to_i128())))
    }

    /// What the operation comes to on integers or `bool`s, if that needs no instruction. `known` are
    /// its first and its last operand, and `are_same` says that it has two which are one value.
    pub fn simplify(self, known: [Option<Scalar>; 2], are_same: bool) -> Option<Simpler> {
        if let [Some(a), Some(b)] = known {
            return self.eval(&[a, b]).ok().map(Simpler::Constant);
        }
        let is_bool = known.iter().flatten().any(|value| value.dtype() == DType::Bool);
        let [a, b] = known.map(|value| value.map(Scalar::to_i128));
        Some(Simpler::Operand(match (self, a, b) {
            (Add | Sub | Or | Xor | Shl | Shr, _, Some(0)) | (Mul, _, Some(1)) => 0,
            (Add | Or | Xor, Some(0), _) | (Mul, Some(1), _) => 1,
            (Mul | And, _, Some(0)) => 1,
            (Mul | And, Some(0), _) => 0,
            (And, _, Some(1)) | (Or, Some(1), _) if is_bool => 0,
            (And, Some(1), _) | (Or, _, Some(1)) if is_bool => 1,
            (And | Or | Min | Max, ..) if are_same => 0,
            (Eq | Ne, ..) if are_same => return Some(Simpler::Constant(Scalar::Bool(self == Eq))),
            _ => return None,
        }))
    }

    /// Whether a comparison is true of operands in this order.
    pub fn holds_for(self, order: Option<Ordering>) -> bool {
        order.map_or(self == Ne, |order| match self {
            Eq => order.is_eq(),
            Ne => order.is_ne(),
            Lt => order.is_lt(),
            Le => order.is_le(),
            Gt => order.is_gt(),
            _ => order.is_ge(),
        })
    }

    fn eval_float(self, a: f64, b: f64) -> f64 {
        // MinGW's own lose most of their digits at some arguments. Those of other platforms round better than `libm`'s.
        const IS_MINGW: bool = cfg!(all(windows, target_env = "gnu"));
        match self {
            Pow if IS_MINGW => libm::pow(a, b),
            Sin if IS_MINGW => libm::sin(a),
            Cos if IS_MINGW => libm::cos(a),
            Add => a + b,
            Sub => a - b,
            Mul => a * b,
            Div => a / b,
            Rem => a % b,
            Pow => a.powf(b),
            Min | Max if a.is_nan() || b.is_nan() => f64::NAN,
            Min => std::cmp::min_by(a, b, f64::total_cmp),
            Max => std::cmp::max_by(a, b, f64::total_cmp),
            Neg => -a,
            Abs => a.abs(),
            CopySign => a.copysign(b),
            Sqrt => a.sqrt(),
            Floor => a.floor(),
            Ceil => a.ceil(),
            Trunc => a.trunc(),
            Round => a.round_ties_even(),
            Exp => a.exp(),
            Log => a.ln(),
            Log1p => a.ln_1p(),
            Sin => a.sin(),
            Cos => a.cos(),
            Tanh => a.tanh(),
            Erf => libm::erf(a),
            Erfc => libm::erfc(a),
            Lgamma => libm::lgamma(a),
            Exp2 => libm::exp2(a),
            Expm1 => libm::expm1(a),
            Log2 => libm::log2(a),
            Log10 => libm::log10(a),
            Sinh => libm::sinh(a),
            Cosh => libm::cosh(a),
            Asinh => libm::asinh(a),
            // `libm`'s gives a number for some arguments far below the domain.
            Acosh if a < 1.0 => f64::NAN,
            Acosh => libm::acosh(a),
            Atanh => libm::atanh(a),
            Tan => libm::tan(a),
            Asin => libm::asin(a),
            Acos => libm::acos(a),
            Atan => libm::atan(a),
            Atan2 => libm::atan2(a, b),
            Cbrt => libm::cbrt(a),
            Hypot => libm::hypot(a, b),
            _ => unreachable!("{self} is not defined on floats"),
        }
    }

    /// The result before it wraps to `dtype`.
    fn eval_integer(self, dtype: DType, a: i128, b: i128) -> i128 {
        let shifts_out = !(0..dtype.bits().into()).contains(&b);
        match self {
            Add => a + b,
            Sub => a - b,
            Mul => a.wrapping_mul(b),
            Div => a / b,
            Rem => a % b,
            Pow => (0..64).rev().fold(1i128, |power, bit| {
                power.wrapping_mul(power).wrapping_mul(if b >> bit & 1 == 1 { a } else { 1 })
            }),
            Min => a.min(b),
            Max => a.max(b),
            Neg => -a,
            Abs => a.abs(),
            And => a & b,
            Or => a | b,
            Xor => a ^ b,
            Not if dtype == DType::Bool => a ^ 1,
            Not => !a,
            Shl if shifts_out => 0,
            Shl => a << b,
            Shr if shifts_out => a >> 127,
            Shr => a >> b,
            _ => unreachable!("{self} is not defined on integers"),
        }
    }
}

impl fmt::Display for Prim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}
