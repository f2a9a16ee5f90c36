//! What a caller can learn of kernels, errors and tensors, and graphs of arrays as kernels.

use std::error::Error as _;

use redpoll::array::Array;
use redpoll::{DType, ErrorKind, Format, Options, Tensor, io};

use super::jit;
use crate::support::*;

#[test]
fn an_error_gives_its_text_its_span_and_its_help() {
    let jit = jit();
    let definition = "fn inner(x) =\n  x +\n  sqr(x)";
    jit.define(definition).unwrap();
    (0..9).for_each(|depth| {
        _ = jit
            .define(&format!(
                "fn level{depth}(x) = {}(x)",
                if depth == 0 { "inner".into() } else { format!("level{}", depth - 1) }
            ))
            .unwrap()
    });
    let error = jit.formula::<f64, f64>("2 * level8(x)").unwrap_err();
    let (first, last) = (error.span().unwrap(), error.spans().last().unwrap());
    assert_eq!(
        (first.text(), first.position(), &first.text()[first.range()]),
        (definition, (3, 3), "sqr(x)")
    );
    assert_eq!(
        (last.text(), last.range(), error.help()),
        ("2 * level8(x)", 4..13, Some("did you mean `sqrt`?"))
    );
    let missing = io::load("no/such/file.npy").unwrap_err();
    assert_eq!(
        missing.source().unwrap().downcast_ref::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::NotFound
    );
}

#[test]
fn outputs_can_be_counted_and_typed_without_running() {
    let jit = jit();
    let kernel = jit.kernel("fn both(x) = (x[7], (x > 0, len(x))); both(x)").unwrap();
    let types = Vec::from_iter(
        kernel
            .output_types(&[0f32; 0])
            .unwrap()
            .into_iter()
            .map(|output| (output.name, output.dtype, output.rank)),
    );
    assert_eq!(
        types,
        [
            ("result.0".into(), DType::F32, 0),
            ("result.1.0".into(), DType::Bool, 1),
            ("result.1.1".into(), DType::I64, 0)
        ]
    );
    assert_eq!(jit.cache_stats().compiles, 0);
    assert!(kernel.eval(&[1; 8]).unwrap_err().help().unwrap().contains("eval_all"));
    assert_eq!([(); 2].map(|()| kernel.eval_all(&[1; 8]).unwrap().len()), [3, 3]);
    let by_rank = jit.kernel("nonzero(x)").unwrap();
    assert_eq!(
        [&[1][..], &[1, 1], &[1]]
            .map(|shape| by_rank.eval_all(&tensor(&[1], shape)).unwrap().len()),
        [1, 2, 1]
    );
}

#[test]
fn operators_are_listed_without_helpers() {
    let all = Vec::from_iter(jit().operators().iter().map(ToString::to_string));
    for shown in ["add(c64, c64)", "sort(_[..])", "random::normal(i64, i64)", "grad(fn)", "ln(f16)"]
    {
        assert!(all.iter().any(|operator| operator == shown), "{shown}");
    }
    assert!(!all.iter().any(|operator| operator.contains("library::")
        || operator.contains('\'')
        || operator == "neg(bool)"));
}

#[test]
fn tensors_convert_and_compare() {
    let values = vec![0.0, 2.0, 0.0];
    let (address, dense) = (values.as_ptr(), Tensor::from(values));
    let [zeros, twos] = [0, 2].map(|fill| dense.to_format(&Format::coo().fill(fill)).unwrap());
    assert!(dense == zeros && zeros == twos && twos == dense);
    assert!(
        dense != vector(&[0f32, 2.0, 0.0])
            && zeros != vector(&[0.0, 2.0, 1.0])
            && dense != tensor(&[0.0, 2.0, 0.0], &[1, 3])
    );
    let gaps = |fill| {
        Tensor::from_entries(&[1 << 30, 1 << 30], &Format::dcsr().fill(fill), [([1, 1], 5.0)])
            .unwrap()
    };
    assert!(gaps(0) == gaps(0) && gaps(0) != gaps(1) && vector(&[f64::NAN]) != vector(&[f64::NAN]));
    assert_eq!(
        (zeros.into_vec::<f64>().unwrap(), dense.clone().into_vec::<f64>().unwrap()),
        (vec![0.0, 2.0, 0.0], vec![0.0, 2.0, 0.0])
    );
    assert_eq!(dense.clone().into_vec::<i32>().unwrap_err().kind(), ErrorKind::Type);
    let values = dense.into_vec::<f64>().unwrap();
    assert_eq!(values.as_ptr(), address);
}

#[test]
fn a_let_takes_a_format() {
    let options = Options::new().format("M", Format::csr());
    let kernel = jit()
        .kernel_with(
            "let M[i,j] = x[i] * x[j]; let mut s = 0; for (j, v) in entries(M[0, _]) { s += 1 }; s",
            &options,
        )
        .unwrap();
    assert_eq!(kernel.eval(&[1.0, 0.0, 2.0]).unwrap().as_slice::<i64>().unwrap(), [2]);
}

#[test]
fn shapes_take_the_names_of_extents() {
    let (jit, x) = (jit(), Array::<f64>::placeholder("x", ["n", "m"]));
    let v = x.sum(0);
    let result = (x.reshape(("m", "n")).matrix_transpose()
        + v.broadcast_to(["n", "m"])
        + Array::ones(x.shape().unwrap()))
    .reshape(("n", -1, 1))
        + Array::full(("n", 1, 2), 0.5);
    let function =
        jit.compile(&x, (&result, &(result.sum(..).grad(&x) + Array::zeros(["m"])))).unwrap();
    let results = function.eval_all(&tensor(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0], &[2, 3])).unwrap();
    assert_eq!(
        results[0],
        tensor(&[7.5, 11.5, 15.5, 8.5, 12.5, 16.5].map(|value| [value; 2]).concat(), &[2, 3, 2])
    );
    assert_eq!(results[1], tensor(&[6.0; 6], &[2, 3]));
    assert!(jit.compile(&x, &Array::<f64>::zeros(["k"])).unwrap_err().message().contains("`k`"));
    assert_eq!(
        jit.compile(&x, &x.reshape(["n", "n"]))
            .unwrap()
            .eval(&tensor(&[0.0; 6], &[2, 3]))
            .unwrap_err()
            .kind(),
        ErrorKind::Extent
    );
}

#[test]
fn a_graph_is_a_kernel_that_keeps_its_data() {
    let (jit, x, w) = (jit(), Array::<f64>::placeholder("x", ["n"]), Array::from(vec![2.0, 3.0]));
    let loss = (&x * &x * &w).sum(..);
    let kernel = jit.compile(&x, &loss).unwrap();
    assert_eq!(Vec::from_iter(kernel.inputs()), ["x"]);
    assert_eq!(
        kernel.jvp(["x"]).unwrap().eval_all((&[1.0, 1.0], &[1.0, 0.0])).unwrap()[1],
        tensor(&[4.0], &[])
    );
    kernel.check_derivatives(["x"], &[1.0, 2.0]).unwrap();
    let mut value = 0.0;
    kernel.run_named(&[("x", &[1.0, 2.0])], &mut value).unwrap();
    assert_eq!(value, 14.0);
    assert_eq!(kernel.eval((&[1.0, 2.0], &[0.0, 0.0])).unwrap_err().kind(), ErrorKind::Argument);
    let ((dx, dw), [again]) = (loss.grad((&x, &w)), loss.grad([&w]));
    assert_eq!(
        jit.compile(&x, (&dx, &dw, &again)).unwrap().eval_all(&[1.0, 2.0]).unwrap(),
        [[4.0, 12.0], [1.0, 4.0], [1.0, 4.0]].map(|values| vector(&values))
    );
}

#[cfg(feature = "ndarray")]
#[test]
fn views_of_ndarray_may_have_gaps() {
    use ndarray::s;

    let mut whole = ndarray::Array2::from_shape_fn((3, 4), |(i, j)| (10 * i + j) as f64);
    let (even, odd) = whole.multi_slice_mut((s![..;-1, ..;2], s![.., 1..;2]));
    let (from, mut to) =
        (redpoll::View::try_from(even.view()).unwrap(), redpoll::ViewMut::try_from(odd).unwrap());
    assert_eq!(
        (from.to_vec::<f64>().unwrap(), from.data::<f64>().is_err()),
        (vec![20.0, 22.0, 10.0, 12.0, 0.0, 2.0], true)
    );
    jit().kernel("sort(-x)").unwrap().run(&from, &mut to).unwrap();
    drop((from, to));
    assert_eq!(
        whole,
        ndarray::array![
            [0.0, -22.0, 2.0, -20.0],
            [10.0, -12.0, 12.0, -10.0],
            [20.0, -2.0, 22.0, 0.0]
        ]
    );
}
