//! Reductions and running reductions.

use super::elementwise::check_operator;
use super::node::{Node, Written};
use super::shape::{axis, indices, misfit};
use super::{Array, Axes, Extent};
use crate::error::{Result, list};
use crate::front::trace::Kind;
use crate::front::trace::traced::PartOf;
use crate::tensor::Literal;

const MOMENTS: &str = "fn inexact(x) -> f64 = x; fn inexact(x: f32) = x; fn inexact(x: c32) = x; fn inexact(x: c64) = x
fn inexact(x: f16) = x as f32; fn inexact(x: bf16) = x as f32; fn over<T>(x: T, count) = x / count as T
fn power(x) = square(x); fn power(z: c32) = square(real(z)) + square(imag(z)); fn power(z: c64) = square(real(z)) + square(imag(z))";

/// `scale(x)` is a power of two that brings a magnitude near 1, if its square could overflow or vanish.
const SCALE: &str = "fn scale(x: f32) = scaled(x, 1e9, 120); fn scale(x: f64) = scaled(x, 1e100, 1000)
fn scaled(x, far, most) = if (x > far) | (x < 1 / far) { exp2(clip(-round(log2(x)), -most, most)) } else { 1 }";

/// Whether a reduction has a result over an empty axis.
#[derive(PartialEq)]
enum Empty {
    Allowed,
    Refused,
}

/// The texts that a reduction is written with.
struct Parts {
    /// The operand's element.
    element: String,
    /// The subscripts of the result.
    kept: String,
    /// The number of elements that go into one.
    count: String,
    /// The element's position among those, in row-major order.
    position: String,
}

impl<T: Kind> Array<T> {
    #[track_caller]
    fn reduction<U: Kind, A: Axes>(
        &self,
        name: &str,
        axes: A,
        helpers: &[&str],
        empty: Empty,
        write: impl FnOnce(Parts) -> Result<String>,
    ) -> Array<U> {
        let mut reduced = Vec::new();
        let result = Array::of(Node::shaped(name, &[&self.0], |shapes| {
            let (shape, all) = (shapes[0], indices(shapes[0].len()));
            reduced = axes.resolve(shape.len())?;
            reduced.sort_unstable();
            if empty == Empty::Refused
                && reduced.iter().any(|&axis| shape[axis] == Extent::Known(0))
            {
                return Err(misfit(name, shapes).with_help("it needs at least one element"));
            }
            let kept: Vec<_> = (0..shape.len()).filter(|axis| !reduced.contains(axis)).collect();
            let parts = Parts {
                element: format!("a0[{}]", list(&all)),
                kept: list(kept.iter().map(|&axis| &all[axis])),
                count: reduced
                    .iter()
                    .fold("1".into(), |count, axis| format!("{count} * len(a0, {axis})")),
                position: reduced.iter().fold("0".into(), |outer, axis| {
                    format!("({outer}) * len(a0, {axis}) + i{axis}")
                }),
            };
            let mut body = write(parts)?;
            // An extent that is not known yet is checked when the array is computed.
            for axis in reduced
                .iter()
                .filter(|&&axis| empty == Empty::Refused && shape[axis].known().is_none())
            {
                body += &format!(
                    "; let n{axis} = max(len(a0, {axis}), 1); let nonempty_operand: _[{}] = a0",
                    list((0..shape.len()).map(|at| if at == *axis {
                        format!("n{axis}")
                    } else {
                        "_".into()
                    }))
                );
            }
            Ok(Written {
                helpers: helpers.join("\n").into(),
                ..Written::new(body, kept.iter().map(|&axis| shape[axis].clone()).collect())
            })
        }));
        if A::KEEPS { result.with_unit_axes(|_| Ok(reduced)) } else { result }
    }

    /// Reduces with an operator of the kernel's world, which needs an identity.
    #[track_caller]
    pub fn reduce(&self, operator: &str, axes: impl Axes) -> Array<T> {
        self.reduction("reduce", axes, &[], Empty::Allowed, |Parts { element, kept, .. }| {
            check_operator(operator).map(|()| format!("let y[{kept}] {operator}= {element}"))
        })
        .checked()
    }

    /// The sum. That of narrower integers has 64 bits, and that of half floats is `f32`.
    #[track_caller]
    pub fn sum(&self, axes: impl Axes) -> Array<T::Wide> {
        self.reduction("sum", axes, &[], Empty::Allowed, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] += {element}"))
        })
    }

    /// The product. That of narrower integers, and of `bool`, has 64 bits.
    #[track_caller]
    pub fn prod(&self, axes: impl Axes) -> Array<T::Wide> {
        self.reduction("prod", axes, &[], Empty::Allowed, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] *= {element} * 1"))
        })
    }

    /// The least element, or NaN if there is one.
    #[track_caller]
    pub fn min(&self, axes: impl Axes) -> Array<T> {
        self.reduction("min", axes, &[], Empty::Refused, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] min= {element}"))
        })
    }

    /// The greatest element, or NaN if there is one.
    #[track_caller]
    pub fn max(&self, axes: impl Axes) -> Array<T> {
        self.reduction("max", axes, &[], Empty::Refused, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] max= {element}"))
        })
    }

    /// Whether any element is not zero.
    #[track_caller]
    pub fn any(&self, axes: impl Axes) -> Array<bool> {
        self.reduction("any", axes, &[], Empty::Allowed, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] |= {element} as bool"))
        })
    }

    /// Whether no element is zero.
    #[track_caller]
    pub fn all(&self, axes: impl Axes) -> Array<bool> {
        self.reduction("all", axes, &[], Empty::Allowed, |Parts { element, kept, .. }| {
            Ok(format!("let y[{kept}] &= {element} as bool"))
        })
    }

    /// The mean. That of integers is `f64`, and that of half floats `f32`.
    #[track_caller]
    pub fn mean(&self, axes: impl Axes) -> Array<T::Float> {
        self.reduction(
            "mean",
            axes,
            &[MOMENTS],
            Empty::Allowed,
            |Parts { element, kept, count, .. }| {
                Ok(format!(
                    "let s[{kept}] += inexact({element}); let y[{kept}] = over(s[{kept}], {count})"
                ))
            },
        )
    }

    /// The variance: the sum of squared deviations, over the count less `correction`.
    #[track_caller]
    pub fn var(&self, axes: impl Axes, correction: f64) -> Array<PartOf<T::Float>> {
        self.reduction(
            "var",
            axes,
            &[MOMENTS],
            Empty::Allowed,
            |Parts { element, kept, count, .. }| {
                Ok(format!(
                    "let s[{kept}] += inexact({element}); let m[{kept}] = over(s[{kept}], {count})
                 let q[{kept}] += power(inexact({element}) - m[{kept}])
                 let y[{kept}] = over(q[{kept}], max({count} - {}, 0))",
                    Literal::Float(correction)
                ))
            },
        )
    }

    /// The square root of [`var`](Self::var).
    #[track_caller]
    pub fn std(&self, axes: impl Axes, correction: f64) -> Array<PartOf<T::Float>> {
        self.reduction("std", axes, &[MOMENTS, SCALE], Empty::Allowed, |Parts { element, kept, count, .. }| {
Ok(format!(
"let a[{kept}] max= abs(stop_gradient(inexact({element}))); let c[{kept}] = scale(a[{kept}])
                let s[{kept}] += inexact({element}) * c[{kept}]; let m[{kept}] = over(s[{kept}], {count})
                let q[{kept}] += power(inexact({element}) * c[{kept}] - m[{kept}])
                let y[{kept}] = sqrt(over(q[{kept}], max({count} - {}, 0))) / c[{kept}]",
Literal::Float(correction)
))
})
    }

    /// Two passes over scalars vectorise, where one over pairs would not.
    #[track_caller]
    fn position_of(&self, name: &str, extreme: &str, axes: impl Axes) -> Array<i64> {
        self.reduction(name, axes, &[], Empty::Refused, |Parts { element, kept, count, position }| {
            Ok(format!(
                "let m[{kept}] {extreme}= {element}
                 let y[{kept}] min= if ({element} == m[{kept}]) | ({element} != {element}) {{ {position} }} else {{ {count} }}"
            ))
        })
    }

    /// The position of the first least element, or of the first NaN. Over several axes, it counts in row-major order.
    #[track_caller]
    pub fn argmin(&self, axes: impl Axes) -> Array<i64> {
        self.position_of("argmin", "min", axes)
    }

    /// Like [`argmin`](Self::argmin), for the greatest.
    #[track_caller]
    pub fn argmax(&self, axes: impl Axes) -> Array<i64> {
        self.position_of("argmax", "max", axes)
    }

    #[track_caller]
    fn running<U>(&self, name: &str, operator: &str, along: isize, factor: &str) -> Array<U> {
        Array::of(Node::shaped(name, &[&self.0], |shapes| {
            check_operator(operator)?;
            let (all, along) = (list(indices(shapes[0].len())), axis(along, shapes[0].len())?);
            Ok(Written::new(
                format!("let y[{all}] {operator}= a0[{all}]{factor} scan i{along}"),
                shapes[0].to_vec(),
            ))
        }))
    }

    /// The running reduction along an axis, with an operator of the kernel's world.
    #[track_caller]
    pub fn scan(&self, operator: &str, axis: isize) -> Array<T> {
        self.running("scan", operator, axis, "").checked()
    }

    /// The running sum along an axis. That of narrower integers has 64 bits.
    #[track_caller]
    pub fn cumulative_sum(&self, axis: isize) -> Array<T::Wide> {
        self.running("cumulative_sum", "add", axis, "")
    }

    /// The running product along an axis. That of narrower integers has 64 bits.
    #[track_caller]
    pub fn cumulative_prod(&self, axis: isize) -> Array<T::Wide> {
        self.running("cumulative_prod", "mul", axis, " * 1")
    }
}
