//! Derivatives of lazy arrays.

use redpoll::array::Array;
use redpoll::{ErrorKind, Jit, Tensor};

use super::{assert_close, numbers};
use crate::support::{tensor, vector};

#[test]
fn arrays_have_every_derivative() {
    let (x, v) =
        (Array::<f64>::thaw(&vector(&[1.0, 2.0])), Array::<f64>::thaw(&vector(&[1.0, -1.0])));
    let a = Array::<f64>::thaw(&tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2]));
    let y = a.matmul(&(&x * &x));
    let s = (&y * 2.0).sum(..);
    let cases: [(_, &[f64]); _] = [
        (s.grad(&x), &[16.0, 48.0]),
        (s.grad(&a), &[2.0, 8.0, 2.0, 8.0]),
        (s.grad(&y), &[2.0, 2.0]),
        (s.grad(&v), &[0.0, 0.0]),
        (s.grad(&s), &[1.0]),
        (y.jvp(&x, &v), &[-6.0, -10.0]),
        (y.vjp(&x, &v), &[-4.0, -8.0]),
        (y.jacobian(&x), &[2.0, 8.0, 6.0, 16.0]),
        (s.hessian(&x), &[16.0, 0.0, 0.0, 24.0]),
        (s.hvp(&x, &v), &[16.0, -24.0]),
        (s.grad(&x).sum(..).grad(&a), &[4.0, 8.0, 4.0, 8.0]),
        ((&x * x.stop_gradient()).sum(..).grad(&x), &[1.0, 2.0]),
    ];
    let jit = Jit::new().unwrap();
    for (at, (array, expected)) in cases.iter().enumerate() {
        let result = jit.freeze(array).unwrap();
        assert_eq!(result.shape().len(), array.shape().unwrap().len());
        assert_close(&numbers(&result), expected, &at.to_string());
    }
    assert_eq!(jit.freeze(&y.grad(&x)).unwrap_err().kind(), ErrorKind::Derivative);
}

#[test]
fn a_compiled_gradient_serves_every_size() {
    let (jit, x) = (Jit::new().unwrap(), Array::<f32>::placeholder("x", ["n"]));
    let s = (&x * &x * 0.5).sum(..);
    let (function, mut result) = (jit.compile(&x, &s.grad(&x)).unwrap(), Tensor::default());
    for values in [&[1f32, 2.0][..], &[], &[3.0; 40]] {
        function.run(values, &mut result).unwrap();
        assert_eq!(result.as_slice::<f32>().unwrap(), values);
    }
    assert_eq!(jit.cache_stats().compiles, 1);
}
