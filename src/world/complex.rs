//! The primitives on complex numbers.

use num_complex::Complex;
use num_traits::Float;

use super::Prim;
use crate::tensor::{DType, Element, Scalar};

pub(super) fn eval(prim: Prim, a: Scalar, b: Scalar) -> Scalar {
    match a.dtype() {
        DType::C32 => eval_as::<f32>(prim, a.to_element(), b.to_element()),
        _ => eval_as::<f64>(prim, a.to_element(), b.to_element()),
    }
}

fn eval_as<T: Float + Element>(prim: Prim, z: Complex<T>, w: Complex<T>) -> Scalar
where
    Complex<T>: Element,
{
    match prim {
        Prim::Add => (z + w).into(),
        Prim::Sub => (z - w).into(),
        Prim::Mul => (z * w).into(),
        Prim::Div => quotient(z, w).into(),
        Prim::Neg => (-z).into(),
        Prim::Conj => z.conj().into(),
        Prim::Real => z.re.into(),
        Prim::Imag => z.im.into(),
        Prim::Eq => (z == w).into(),
        Prim::Ne => (z != w).into(),
        _ => unreachable!("{prim} is not defined on complex numbers"),
    }
}

/// Smith's method (1962), which squares nothing. Parts in the top binade are halved, so that its sums are finite.
fn quotient<T: Float + Element>(mut z: Complex<T>, mut w: Complex<T>) -> Complex<T> {
    if w.re.abs() < w.im.abs() {
        [z, w] = [z, w].map(|number| Complex::new(number.im, -number.re));
    }
    let two = T::one() + T::one();
    if [z.re, z.im, w.re, w.im]
        .iter()
        .any(|part| part.abs() >= two.powi(T::DTYPE.greatest_exponent()))
    {
        [z, w] = [z, w].map(|number| number.unscale(two));
    }
    let ratio = if w.im.is_zero() { T::zero() } else { w.im / w.re };
    Complex::new(z.re + z.im * ratio, z.im - z.re * ratio).unscale(w.re + w.im * ratio)
}
