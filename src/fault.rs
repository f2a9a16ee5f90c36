//! The ways in which a well-typed program can fail, worded once for every back end.

use serde::{Deserialize, Serialize};

use crate::error::{Error, error};
use crate::front::syntax::Name;
use crate::limits::MAX_EXTENT;
use crate::tensor::{Bits, DType, Scalar};
use crate::watch::Interrupt;
use crate::world::ArithmeticFault;

/// How many values a failure can report.
pub(crate) const FAULT_VALUES: usize = 4;

/// A failure whose values are known only at run time. Each variant says which it takes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Fault {
    /// The two extents. `sources` describe where they come from.
    Disagree { index: Name, sources: [String; 2] },
    /// Likewise, for extents that may differ by a shift.
    Unexplained { index: Name, sources: [String; 2] },
    /// The bits of an integer of the first type, which does not fit the second.
    Overflow(
        #[serde(with = "crate::tensor::stored")] DType,
        #[serde(with = "crate::tensor::stored")] DType,
    ),
    /// The subscript and the extent.
    OutOfRange { tensor: Name, axis: usize },
    /// The coordinates of a write.
    Outside { pattern: Name, rank: usize },
    /// One more than the subscript, and the extent.
    Reach { tensor: Name, axis: usize },
    /// The bits of the dividend.
    DivisionByZero(#[serde(with = "crate::tensor::stored")] DType),
    /// The bits of the exponent.
    NegativePower(#[serde(with = "crate::tensor::stored")] DType),
    /// A bound of the range.
    HugeRange { index: Name },
    /// The extent, and the one that it should be. The text says whose it is.
    Shape(String),
    /// The position. It holds the length of the tuple.
    Position(usize),
    /// The step.
    Step,
    /// The limit. It names the function.
    Depth(Name),
    /// Why the call was stopped, as an [`Interrupt`].
    Interrupted,
}

impl Fault {
    #[cold]
    pub fn error(&self, values: &[i64]) -> Error {
        let [a, b] = [0, 1].map(|at| values.get(at).copied().unwrap_or(0));
        match self {
            Fault::Outside { pattern, rank } => {
                let at = crate::error::list(&values[..FAULT_VALUES.min(*rank)]);
                let more = if *rank > FAULT_VALUES { ", .." } else { "" };
                error!(
                    OutOfRange,
                    "the element at [{at}{more}] is outside the pattern of `{pattern}`"
                )
            }
            Fault::Disagree { index, sources: [first, second] } => {
                error!(
                    Extent,
                    "the extents of `{index}` disagree: {a} from {first}, but {b} from {second}"
                )
            }
            Fault::Unexplained { index, sources: [first, second] } => {
                let cause =
                    format!("the extents of `{index}` differ by more than its shifts explain");
                let example = format!("`for {index} in 0..n`");
                error!(Extent, "{cause}: {a} from {first}, but {b} from {second}").with_help(
                    format!("to use a part of the longer one, give a range, as in {example}"),
                )
            }
            Fault::Overflow(from, to) => {
                let help =
                    "use a wider type; or to wrap, cast with `as`, or sum with `wrapping_add=`";
                error!(Arithmetic, "{} does not fit {to}", Scalar::from_bits(*from, a as Bits))
                    .with_help(help)
            }
            Fault::OutOfRange { tensor, axis } => {
                error!(
                    OutOfRange,
                    "index {a} is out of range for axis {axis} of `{tensor}`, whose extent is {b}"
                )
            }
            Fault::Reach { tensor, axis } => {
                Fault::OutOfRange { tensor: tensor.clone(), axis: *axis }
                    .error(&[a.wrapping_sub(1), b])
            }
            Fault::DivisionByZero(dtype) => {
                ArithmeticFault::DivisionByZero { dividend: Scalar::from_bits(*dtype, a as Bits) }
                    .into()
            }
            Fault::NegativePower(dtype) => {
                ArithmeticFault::NegativePower { exponent: Scalar::from_bits(*dtype, a as Bits) }
                    .into()
            }
            Fault::HugeRange { index } => {
                error!(Limit, "the range of `{index}` reaches {a}, past the limit of {MAX_EXTENT}")
            }
            Fault::Shape(subject) => {
                error!(Extent, "{subject} has the extent {a}, but should have {b}")
            }
            Fault::Position(len) => {
                error!(OutOfRange, "position {a} is out of range for a tuple of {len}")
            }
            Fault::Step => error!(Arithmetic, "the step of a range must be positive, but is {a}"),
            Fault::Depth(name) => {
                error!(Limit, "`{name}` recurses deeper than the limit of {a} calls")
            }
            Fault::Interrupted => Interrupt::error(a as usize),
        }
    }
}
