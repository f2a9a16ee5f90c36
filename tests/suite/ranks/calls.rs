//! Where the results are, for texts, derivatives and lazy arrays.

use redpoll::array::Array;
use redpoll::{InOut, Jit, Options, Settings, Tensor};

use super::{by_rows, share};
use crate::support::on_ranks;

#[test]
fn options_place_the_outputs() {
    on_ranks(|ranks| {
        let (jit, x) = (Jit::new().unwrap(), share(ranks, 10, |at| at as f64));
        let text =
            "a[i] = x[i] + len(x); b[i] = x[i] + i; c[j] = j as f64 for j in 0..7; s += x[i]";
        let options = Options::new()
            .ranks(ranks)
            .shard("x", 0)
            .whole("b")
            .shard("c", 0)
            .outputs(["a", "b", "c", "s"]);
        let kernel = jit.kernel_with(text, &options).unwrap();
        let results = Vec::from_iter(
            kernel.eval_all(&x).unwrap().iter().map(|it| it.to_vec::<f64>().unwrap()),
        );
        assert_eq!(kernel.sharded_axes(), [Some(0), None, Some(0), None]);
        assert_eq!(results[0], share(ranks, 10, |at| at as f64 + 10.0));
        assert_eq!(results[1], Vec::from_iter((0..10).map(|at| f64::from(2 * at))));
        assert_eq!(
            ranks.gather(&results[2], 0).unwrap().map(|it| it.shape()[0]),
            (ranks.rank() == 0).then_some(7)
        );
        assert_eq!(results[3], [45.0]);
        let mut outputs = vec![Tensor::default(); 4];
        let text = kernel.explain(&x, &mut outputs[..]).unwrap();
        assert!(text.contains("all of `b` is gathered, because that output is whole"), "{text}");
    });
}

#[test]
fn an_in_out_argument_keeps_its_blocks() {
    on_ranks(|ranks| {
        let kernel = by_rows(&Jit::new().unwrap(), ranks, "y[i] += 2 * x[i]", &["x", "y"]);
        let own = if ranks.rank() + 1 == ranks.count() { 0..12 } else { 0..0 };
        let mut y = vec![1.0; own.len()];
        kernel.run(&share(ranks, 12, |at| at as f64), InOut(&mut y)).unwrap();
        assert_eq!(y, Vec::from_iter(own.map(|at| 1.0 + 2.0 * at as f64)));
    });
}

#[test]
fn derivatives_lie_as_their_arguments_do() {
    on_ranks(|ranks| {
        let (jit, x, w) = (Jit::new().unwrap(), share(ranks, 6, |at| at as f64), [1.0; 6]);
        let loss = by_rows(&jit, ranks, "s += x[i] * x[i] * w[i]", &["x"]);
        let (mut dx, mut dw) = (Vec::<f64>::new(), Vec::<f64>::new());
        loss.grad(["x", "w"]).unwrap().run((&x, &w), (&mut dx, &mut dw)).unwrap();
        assert_eq!(
            (&dx, dw),
            (&share(ranks, 6, |at| 2.0 * at as f64), vec![0.0, 1.0, 4.0, 9.0, 16.0, 25.0])
        );
        loss.hvp(["x"]).unwrap().run((&x, &w, &x), &mut dx).unwrap();
        assert_eq!(dx, share(ranks, 6, |at| 2.0 * at as f64));

        let (step, mut y) =
            (by_rows(&jit, ranks, "y[i] = x[i] * pad(x[i-1], 0)", &["x", "y"]), Vec::<f64>::new());
        let ones = share(ranks, 6, |_| 1.0);
        step.jvp(["x"]).unwrap().run((&x, &ones), (&mut y, &mut dx)).unwrap();
        assert_eq!(dx, share(ranks, 6, |at| (2 * at).saturating_sub(1) as f64));
        step.vjp(["x"]).unwrap().run((&x, &ones), (&mut y, &mut dx)).unwrap();
        assert_eq!(dx, share(ranks, 6, |at| [1.0, 2.0, 4.0, 6.0, 8.0, 4.0][at]));
    });
}

#[test]
fn lazy_arrays_take_blocks() {
    on_ranks(|ranks| {
        let (jit, options) = (Jit::new().unwrap(), Options::new().ranks(ranks));
        let weights = Array::<f64>::thaw_block(&share(ranks, 12, |at| at as f64).into(), 0, "n");
        let x = Array::<f64>::placeholder("x", ["n"]);
        let y = (x.roll(1, 0) - x.mean(..)) * &weights;
        let kernel = jit.compile_with(&x, &y, &options.clone().shard("x", 0)).unwrap();
        let (block, mut result) = (share(ranks, 12, |at| at as f64), Vec::<f64>::new());
        let text = kernel.explain(&block, &mut result).unwrap();
        assert_eq!(result, share(ranks, 12, |at| (((at + 11) % 12) as f64 - 5.5) * at as f64));
        assert!(text.contains("the halo of") && !text.contains("gathered"), "{text}");
        let mean = jit.freeze_with(&(&weights + Array::ones(["n"])).mean(..), &options).unwrap();
        assert_eq!(mean.as_slice::<f64>().unwrap(), [6.5]);
        let error = jit.freeze(&weights.mean(..)).unwrap_err();
        assert!(error.message().contains("the options have no ranks"), "{error}");
    });
}

#[test]
fn code_comes_from_the_disk_on_some_ranks() {
    on_ranks(|ranks| {
        let (folder, x) = (tempfile::tempdir().unwrap(), share(ranks, 8, |at| at as f64));
        for round in 0..2 {
            let is_kept = ranks.rank() == 0;
            let settings = if is_kept {
                Settings::new().disk_cache(folder.path().join("code"))
            } else {
                Settings::new()
            };
            let jit = Jit::new_with(&settings).unwrap();
            let sum = by_rows(&jit, ranks, "s += x[i] * x[i+1]", &["x"]).eval(&x).unwrap();
            assert_eq!(sum.as_slice::<f64>().unwrap(), [112.0]);
            assert_eq!(jit.cache_stats().loads, if is_kept { round } else { 0 });
        }
    });
}
