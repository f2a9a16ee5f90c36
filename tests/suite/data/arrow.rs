//! Arrow's arrays, at every offset in their bitmaps.

use arrow_array::{Array, BooleanArray, Int16Array, StringArray};
use fastrand::Rng;
use redpoll::arrow::{valid, values};
use redpoll::{ErrorKind, Tensor};

use super::jit;
use crate::support::*;

#[test]
fn slices_with_nulls_mean_what_arrow_says() {
    let mut rng = Rng::with_seed(1);
    let numbers = Int16Array::from_iter((0..300).map(|_| rng.bool().then_some(rng.i16(..))));
    let truths = BooleanArray::from_iter((0..300).map(|_| (rng.u8(..4) > 0).then_some(rng.bool())));
    let text = "y[i] = if has_x[i] & has_b[i] & b[i] { x[i] } else { 1 }; s += y[i]; (y, s, compress(has_x, x))";
    for (name, options) in configurations() {
        let kernel = jit().kernel_with(text, &options).unwrap();
        for (first, len) in
            (0..10).map(|first| (first, [290, 0, 1, 67][first % 4])).chain([(3, 201)])
        {
            let (x, b) = (numbers.slice(first, len), truths.slice(first + 1 - first % 2, len));
            let expected = Vec::from_iter(
                x.iter().zip(&b).map(|(x, b)| x.filter(|_| b == Some(true)).unwrap_or(1)),
            );
            let expected = [
                vector(&expected),
                tensor(&[expected.iter().map(|&value| i64::from(value)).sum::<i64>()], &[]),
                Vec::from_iter(x.iter().flatten()).into(),
            ];
            let columns = (&valid(&x), &valid(&b), &values(&b).unwrap(), &values(&x).unwrap());
            assert_eq!(kernel.eval_all(columns).unwrap(), expected, "{name} from {first}");
            let mut interpreted = vec![Tensor::default(); 3];
            kernel.interpret(columns, &mut interpreted[..]).unwrap();
            assert_eq!(interpreted, expected);
        }
    }
}

#[test]
fn nothing_is_copied_and_tasks_take_them_too() {
    let (jit, x) = (jit(), Int16Array::from_iter((0..100_000).map(|at| (at % 4 > 0).then_some(1))));
    let (kernel, limits) = (
        jit.kernel("s += if ok[i] { x[i] } else { 0 }").unwrap(),
        redpoll::Limits::new().memory(10_000),
    );
    assert_eq!(
        kernel.eval_within(&limits, (&valid(&x), &values(&x).unwrap())).unwrap(),
        tensor(&[75_000i64], &[])
    );
    let short = x.slice(3, 2);
    assert_eq!(
        kernel.eval((&valid(&short), &values(&x).unwrap())).unwrap_err().kind(),
        ErrorKind::Extent
    );
    let mut task = jit
        .kernel("for truth in ok { yield truth }")
        .unwrap()
        .task::<bool>(&valid(&short))
        .unwrap();
    assert_eq!([(); 3].map(|()| task.resume().unwrap()), [Some(true), Some(false), None]);
    let names = StringArray::from(vec![Some("a"), None]);
    assert_eq!(values(&names).unwrap_err().kind(), ErrorKind::Unsupported);
    assert_eq!(
        jit.kernel("!ok").unwrap().eval(&valid(&names as &dyn Array)).unwrap(),
        vector(&[false, true])
    );
}
