//! Graphs as wholes: their cache, their sharing, their size, their placeholders and their mistakes.

use redpoll::trace::{Val, for_range};
use redpoll::{ErrorKind, Format, Function, InOut, Options, Stage};

use super::*;

fn values(jit: &Jit, array: &Array<f64>) -> Vec<f64> {
    jit.freeze(array).unwrap().to_vec().unwrap()
}

#[test]
fn a_graph_of_the_same_structure_hits_the_cache_at_any_size() {
    let jit = Jit::new().unwrap();
    for n in [2, 5, 300] {
        let x = Array::from(vec![2.0; n]);
        assert_eq!(values(&jit, &(&x * &x).slice(1..).sum(..)), [4.0 * (n - 1) as f64]);
    }
    let x = Array::from(vec![3.0; 3]);
    assert_eq!(values(&jit, &(&x * &x).slice(1..).sum(..)), [18.0]);
    assert_eq!(jit.cache_stats().compiles, 1);
    assert_eq!(values(&jit, &(&x * Array::from(vec![1.0; 3])).slice(1..).sum(..)), [6.0]);
    assert_eq!(values(&jit, &(&x * &x).slice(2..).sum(..)), [9.0]);
    jit.redefine("fn mul(a: f64, b: f64) = a + b").unwrap();
    assert_eq!(values(&jit, &(&x * &x).slice(1..).sum(..)), [12.0]);
}

#[test]
fn equal_operations_and_shared_data_are_merged() {
    let (jit, data) = (Jit::new().unwrap(), vector(&[1.0, 2.0]));
    let total = || Array::<f64>::thaw(&data).exp().sum(..);
    let typed = jit
        .compile((), (&(total() + total()), &total()))
        .unwrap()
        .show(Stage::Typed, (), (&mut 0.0, &mut 0.0))
        .unwrap();
    assert_eq!(
        (typed.matches("input ").count(), typed.matches("= @exp").count()),
        (1, 1),
        "{typed}"
    );
}

#[test]
fn placeholders_take_any_size_and_format() {
    let jit = Jit::new().unwrap();
    let (a, x) =
        (Array::<f64>::placeholder("A", ["n", "n"]), Array::<f64>::placeholder("x", ["n"]));
    let next = a.matmul(&x) * Array::from(vec![0.5]);
    let step = jit.compile_with((&a, &x), &next, &Options::new().outputs(["x"])).unwrap();
    let swap = tensor(&[0.0, 1.0, 1.0, 0.0], &[2, 2]);
    assert_eq!(step.eval((&swap, &[2.0, 4.0])).unwrap().to_vec::<f64>().unwrap(), [2.0, 1.0]);
    assert_eq!(
        step.eval((&tensor(&[3.0], &[1, 1]), &[2.0])).unwrap().to_vec::<f64>().unwrap(),
        [3.0]
    );
    let mut state = [2.0, 4.0];
    step.run(&swap.to_format(&Format::csr()).unwrap(), InOut(&mut state)).unwrap();
    assert_eq!(state, [2.0, 1.0]);
    assert_eq!(
        step.eval((&swap, &[1.0])).unwrap_err().message(),
        "axis 0 of `x` has the extent 1, but should have 2"
    );
    assert_eq!(step.eval((&swap, 1.0, 2.0)).unwrap_err().kind(), ErrorKind::Argument);
    assert_eq!(
        jit.freeze(&next).unwrap_err().message(),
        "the placeholder `A` is not among the inputs"
    );
    let pairs = jit.compile(&x, &x.reshape([-1, 2]).sum(1)).unwrap();
    assert_eq!(pairs.eval(&[1.0, 2.0, 3.0, 4.0]).unwrap().to_vec::<f64>().unwrap(), [3.0, 7.0]);
    assert_eq!(pairs.eval(&[1.0, 2.0, 3.0]).unwrap_err().kind(), ErrorKind::Extent);
}

#[test]
fn sparse_arrays_stay_sparse() {
    let n = 300_000;
    let path = Array::<f64>::thaw(
        &Tensor::from_entries(&[n, n], &Format::csr(), (1..n).map(|i| ([i, i - 1], 1.0))).unwrap(),
    );
    let square = (&path + path.matrix_transpose()).matmul(2.0 * &path).slice((1.., ..));
    let [square, total] = Jit::new().unwrap().freeze((&square, &square.sum(..))).unwrap();
    assert_eq!(
        (square.view().data::<f64>().unwrap().len(), total.to_vec::<f64>().unwrap()[0]),
        (2 * n - 4, 4.0 * (n - 2) as f64)
    );
}

#[test]
fn a_mistake_names_both_shapes_and_its_line() {
    let (jit, a) = (Jit::new().unwrap(), Array::<f64>::zeros([3, 4]));
    let (wrong, line) = (a.matmul(&a), line!());
    let error = jit.freeze(&(wrong.exp() + 1.0).sum(0)).unwrap_err();
    assert_eq!(error.message(), "`matmul` does not take the shapes [3, 4] and [3, 4]");
    assert!(error.to_string().contains(&format!("graphs.rs:{line}:")), "{error}");
    // The two share their code, and each still names its own line.
    let (first, line) = (a.take(&Array::from(vec![5]), 0), line!());
    let second = a.take(&Array::from(vec![-4]), 0);
    let (bits, other) = (&a << 1.0, line!());
    for (array, line) in [(first, line), (second, line + 1), (bits, other)] {
        let error = jit.freeze(&array).unwrap_err();
        assert!(
            error.to_string().contains(&format!("graphs.rs:{line}:"))
                && !error.to_string().contains("a0["),
            "{error}"
        );
    }
}

#[test]
fn an_array_holds_the_type_that_rust_says() {
    let (jit, mask, v) =
        (Jit::new().unwrap(), Array::from(vec![true, false, true]), Array::from(vec![4i64, 5, 6]));
    assert_eq!(jit.freeze(&!mask.matmul(&mask)).unwrap().to_vec::<bool>().unwrap(), [false]);
    assert_eq!(jit.freeze(&v.map("neg").reduce("add", 0)).unwrap().to_vec::<i64>().unwrap(), [-15]);
    for wrong in [v.map("sqrt"), v.take(&mask, 0), v.put(&mask, 0, 0)] {
        assert_eq!(jit.freeze(&wrong).unwrap_err().kind(), ErrorKind::Type);
    }
}

#[test]
fn traces_use_the_same_arrays() {
    let smooth = Function::trace(|x: Array<f64>, steps: Val<i64>| {
        for_range(..steps, x.ranked(1), |i, x| {
            (x.roll(1, 0) + x.roll(-1, 0)) * Array::<f64>::full([1], 0.5) + i.cast::<f64>()
        })
    });
    let result = Jit::new()
        .unwrap()
        .kernel(&smooth.unwrap())
        .unwrap()
        .eval((&[4.0, 0.0, 0.0, 0.0], 2i64))
        .unwrap();
    assert_eq!(result.to_vec::<f64>().unwrap(), [3.0, 1.0, 3.0, 1.0]);
    assert!(Function::trace(|x: Array<f64>| x.sum(0)).unwrap_err().to_string().contains("ranked"));
    assert_eq!(
        Function::trace(|x: Array<f64>| x + Array::from(vec![1.0])).unwrap_err().kind(),
        ErrorKind::Unsupported
    );
}

#[test]
fn deep_and_shared_graphs_need_no_deep_stack() {
    let (jit, x) = (Jit::new().unwrap(), Array::from(vec![1i64, 2]));
    let deep = (0..100_000).fold(x.clone(), |sum, _| sum + &x);
    assert_eq!(deep.shape().unwrap(), [2.into()]);
    drop(deep);
    let long = (0..3000).fold(x.clone(), |sum, _| sum + &x);
    let shared = (0..60).fold(x, |sum, _| &sum + &sum);
    let [long, shared] =
        jit.freeze((&long, &shared)).unwrap().map(|result| result.to_vec::<i64>().unwrap());
    assert_eq!((long, shared), (vec![3001, 6002], vec![1 << 60, 1 << 61]));
}

#[test]
fn a_graph_100_000_deep_is_evaluated() {
    let x = Array::from(vec![1i64, 2]);
    let deep = (0..100_000).fold(x.clone(), |sum, _| sum + &x);
    assert_eq!(
        Jit::new().unwrap().freeze(&deep).unwrap().to_vec::<i64>().unwrap(),
        [100_001, 200_002]
    );
}

#[test]
fn many_arrays_are_frozen_together() {
    let doubled: Vec<_> = (0..300).map(|n| Array::from(vec![n; 3]) * 2).collect();
    let results = Jit::new().unwrap().freeze(&doubled[..]).unwrap();
    assert!(
        results.len() == 300
            && results
                .iter()
                .zip(0..)
                .all(|(result, n)| result.as_slice::<i32>().unwrap() == [2 * n; 3])
    );
}

#[test]
fn the_sum_of_a_chain_of_products_forms_no_matrix() {
    let [a, b, c] = ["A", "B", "C"].map(|name| Array::<f64>::placeholder(name, ["n", "n"]));
    let (total, m) = (
        Jit::new().unwrap().compile((&a, &b, &c), &a.matmul(&b).matmul(&c).sum(..)).unwrap(),
        tensor(&[1.0, 2.0, 3.0, 4.0], &[2, 2]),
    );
    assert_eq!(total.eval((&m, &m, &m)).unwrap().to_vec::<f64>().unwrap(), [290.0]);
    let transformed = total.show(Stage::Transformed, (&m, &m, &m), &mut 0.0).unwrap();
    assert!(transformed.lines().all(|line| line.matches(" in 0..").count() < 3), "{transformed}");
}

#[cfg(feature = "ndarray")]
#[test]
fn ndarray_views_go_in_and_out_without_a_copy() {
    use ndarray::{Array2, ArrayViewD, array, s};
    use redpoll::{View, ViewMut};

    let (copy, a, mut out) = (
        Jit::new().unwrap().kernel("B[i,j] = A[i,j]").unwrap(),
        array![[1, 2, 3], [4, 5, 6]],
        Array2::<i32>::zeros((2, 3)),
    );
    let row = a.row(1);
    for given in
        [a.view(), a.slice(s![..;-1, ..]), a.slice(s![.., ..;-1]), row.broadcast((2, 3)).unwrap()]
    {
        let view = View::try_from(given.t()).unwrap();
        copy.run(&view, &mut ViewMut::try_from(out.view_mut().reversed_axes()).unwrap()).unwrap();
        let back = ArrayViewD::<i32>::try_from(view).unwrap();
        assert!(out == given && back == given.t().into_dyn() && back.as_ptr() == given.as_ptr());
    }
    let outer = copy.eval(&View::try_from(a.slice(s![.., ..;2])).unwrap()).unwrap();
    assert_eq!(outer.to_vec::<i32>().unwrap(), [1, 3, 4, 6]);
}

#[test]
fn a_placeholder_mixes_names_and_numbers_in_a_tuple() {
    let x = Array::<f64>::placeholder("x", ("n", 2));
    let kernel = Jit::new().unwrap().compile(&x, &x.sum(1)).unwrap();
    let eval = |shape: &[usize]| kernel.eval(&tensor(&[1.0, 2.0, 3.0, 4.0], shape));
    assert_eq!(eval(&[2, 2]).unwrap().to_vec::<f64>().unwrap(), [3.0, 7.0]);
    assert_eq!(eval(&[1, 4]).unwrap_err().kind(), ErrorKind::Extent);
    let error = Array::<f64>::placeholder("x", ["n", "2"]).shape().unwrap_err();
    assert!(error.help().unwrap().contains("write a tuple"), "{error}");
}
