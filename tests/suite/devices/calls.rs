//! Where tensors are, what crosses, when the host waits, and what the cache keeps.

use redpoll::array::Array;
use redpoll::{DeviceTensor, Format, InOut, Jit, Options, Settings, Tensor, View};

use super::{counted, transfers};
use crate::support::*;

fn options() -> Option<Options> {
    Some(Options::new().device(device()?))
}

#[test]
fn tensors_stay_on_the_device_and_host_arguments_are_copied() {
    let Some((device, options)) = device().zip(options()) else { return };
    let jit = Jit::new().unwrap();
    let step = jit.kernel_with("y[i] += A[i,j] * x[j]", &options).unwrap();
    let a = Tensor::from_entries(&[2, 3], &Format::csr(), [([0, 1], 2.0), ([1, 2], 3.0)]).unwrap();
    let (held, x) = (device.upload(&a).unwrap(), device.upload(&[1.0, 2.0, 4.0]).unwrap());
    let mut y = DeviceTensor::new(device);
    assert_eq!(transfers(&step, &[&held, &x], &mut y), [""; 0]);
    assert_eq!(
        transfers(&step, &[&held, &[0.0; 3]], &mut [0.0; 2]),
        ["`x` to the device: 24 bytes in 1", "`y` to the host: 16 bytes in 1"]
    );
    assert_eq!(jit.cache_stats().compiles, 2, "only the kinds of output differ");

    let earlier = y.clone();
    step.run((&a, &x), InOut(&mut y)).unwrap();
    assert_eq!([earlier, y].map(|own| own.to_vec::<f64>().unwrap()), [[4.0, 12.0], [8.0, 24.0]]);
    assert_eq!(held.download().unwrap(), a);

    let mut interpreted = DeviceTensor::new(device);
    step.interpret((&held, &x), &mut interpreted).unwrap();
    assert_eq!(interpreted.to_vec::<f64>().unwrap(), [4.0, 12.0]);
    let column = View::strided(&[1.0, 0.0, 2.0], &[2], &[-2], 2).unwrap();
    assert_eq!(device.upload(&column).unwrap().to_vec::<f64>().unwrap(), [2.0, 1.0]);
}

#[test]
fn a_loop_of_small_steps_waits_only_for_what_the_host_needs() {
    let Some((device, options)) = device().zip(options()) else { return };
    let (jit, x) = (Jit::new().unwrap(), device.upload(&[3.0; 100]).unwrap());
    let step = "let s += y[i] * y[i]; y[i] = y[i] / sqrt(s) + 1; total += s";
    for (head, waits) in [("for _ in 0..20", 1), ("while total < 2000", 11)] {
        let text = format!("let mut y = x; let mut total = 0.0; {head} {{ {step} }}; (y, total)");
        let (kernel, mut y, mut total) =
            (jit.kernel_with(&text, &options).unwrap(), DeviceTensor::new(device), 0.0);
        let report = kernel.explain(&x, (&mut y, &mut total)).unwrap();
        assert_eq!(counted(&report, "waits"), waits, "{report}");
        assert!(counted(&report, "allocations on the device") < 10, "{report}");
        let expected = jit.kernel(&text).unwrap().eval_all(&[3.0; 100]).unwrap();
        for (found, expected) in
            [y.download().unwrap(), redpoll::Scalar::F64(total).into()].iter().zip(&expected)
        {
            assert_matches(&found.view(), &expected.view(), Match::Within(1e-12), &String::new);
        }
    }
}

#[test]
fn what_the_device_cannot_run_is_on_the_host_and_explained() {
    let Some((device, options)) = device().zip(options()) else { return };
    let jit = Jit::new().unwrap();
    jit.define_fn("twice", |x: f64| 2.0 * x).unwrap();
    let text = "m += x[i]\nz[i] = twice(x[i] + m)\nlet w = solve(A, z)\nS[i,j] = if i == j { w[i] * m } else { 0 } for j in 0..2\n\
                for k in 1..len(w) { z[k] += z[k-1] * z[k-1] }";
    let options = options.inputs(["x", "A"]).outputs(["S", "z"]).format("S", Format::csr());
    let kernel = jit.kernel_with(text, &options).unwrap();
    let (x, a) = (device.upload(&[1.0, 2.0]).unwrap(), tensor(&[2.0, 0.0, 0.0, 5.0], &[2, 2]));
    let [mut s, mut z] = [(); 2].map(|()| DeviceTensor::new(device));
    let report = kernel.explain((&x, &a), (&mut s, &mut z)).unwrap();
    for line in [
        "line 2: `z`, because `twice` is written in Rust",
        "because `solve` is written in Rust",
        "`S`, because the host assembles",
        "line 5: the loop",
        "`x` to the host",
        "`m` to the host: 8 bytes",
    ] {
        assert!(report.contains(line), "{line}\n{report}");
    }
    assert!(s.download().unwrap().view().is_sparse());
    assert_eq!(
        [s.to_vec::<f64>().unwrap(), z.to_vec().unwrap()],
        [vec![12.0, 0.0, 0.0, 6.0], vec![8.0, 74.0]]
    );
}

#[test]
fn a_table_that_both_sides_need_does_not_cross_in_each_iteration() {
    let Some(options) = options() else { return };
    let jit = Jit::new().unwrap();
    jit.define_fn("twice", |x: f64| 2.0 * x).unwrap();
    let text = "for t in 1..len(H) { H[t,j] += H[t-1,l] * T[l,j]; H[t,0] = twice(H[t,1]) }";
    let kernel = jit.kernel_with(text, &options.inputs(["H", "T"]).outputs(["H"])).unwrap();
    let (mut table, step) =
        (filled(redpoll::DType::F64, &[50, 2], || 1.0), tensor(&[0.1; 4], &[2, 2]));
    assert!(
        transfers(&kernel, &[&step], InOut(&mut table)).iter().all(|line| line.ends_with(" in 1"))
    );
}

#[test]
fn a_time_loop_with_sources_and_the_gradient_of_one_stay_there() {
    let Some((device, options)) = device().zip(options()) else { return };
    let (jit, start) = (Jit::new().unwrap(), filled(redpoll::DType::F64, &[40, 50], || 0.5));
    let sources = "for k in 0..len(at) { u[at[k], 2] += 1; u[at[k], 2] *= 2 }";
    for (extra, chosen) in [(sources, None), ("", Some("start"))] {
        let text = format!(
            "let mut u = start; for _ in 0..9 {{ u[i,j] = sin(u[i,j]); {extra} }}; y[i] += u[i,j] * u[i,j]; loss += y[i]"
        );
        let [on_host, kernel] = [Options::new(), options.clone()].map(|options| {
            let kernel = jit.kernel_with(&text, &options.inputs(["start", "at"])).unwrap();
            chosen.map_or(kernel.clone(), |name| kernel.grad([name]).unwrap())
        });
        let (inputs, mut found) = (
            [&start, &vector(&[3, 7, 3])].map(|input| device.upload(input).unwrap()),
            DeviceTensor::new(device),
        );
        let crossed = transfers(&kernel, &[&inputs[0], &inputs[1]], &mut found);
        assert!(crossed.iter().all(|line| line.starts_with("`loss` to the host")), "{crossed:?}");
        let expected = on_host.eval((&start, &[3, 7, 3])).unwrap();
        assert_matches(
            &found.download().unwrap().view(),
            &expected.view(),
            Match::Within(1e-12),
            &String::new,
        );
    }
}

#[test]
fn arrays_keep_their_data_there_and_have_gradients() {
    let Some((device, options)) = device().zip(options()) else { return };
    let (weights, x) = (Array::from(vec![1.0, 2.0, 3.0]), Array::<f64>::placeholder("x", ["n"]));
    let loss =
        Jit::new().unwrap().compile_with(&x, &(&weights * x.square()).sum(..), &options).unwrap();
    let (gradient, x, mut slope) =
        (loss.grad(["x"]).unwrap(), device.upload(&[1.0; 3]).unwrap(), DeviceTensor::new(device));
    assert_eq!([(); 2].map(|()| transfers(&gradient, &[&x], &mut slope).len()), [1, 0]);
    assert_eq!(slope.to_vec::<f64>().unwrap(), [2.0, 4.0, 6.0]);
}

#[test]
fn its_code_is_kept_on_disk_and_a_refresh_drops_what_is_stale() {
    let Some(options) = options() else { return };
    let folder = tempfile::tempdir().unwrap();
    for (compiles, loads) in [(3, 0), (2, 1)] {
        let jit = Jit::new_with(&Settings::new().disk_cache(folder.path().join("code"))).unwrap();
        jit.define("fn scale(x) = 2 * x").unwrap();
        let [uses, apart] = ["y[i] = scale(x[i])", "y[i] = x[p[i]]"]
            .map(|text| jit.kernel_with(text, &options).unwrap());
        assert_eq!(uses.eval(&[1, 2]).unwrap(), vector(&[2, 4]));
        let error = apart.eval((&[1, 2], &[2])).unwrap_err();
        assert_eq!(
            (error.message(), error.position()),
            ("index 2 is out of range for axis 0 of `x`, whose extent is 2", Some((1, 8)))
        );
        jit.redefine("fn scale(x) = 3 * x").unwrap();
        jit.refresh();
        assert_eq!(uses.eval(&[1, 2]).unwrap(), vector(&[3, 6]));
        assert_eq!(apart.eval((&[1, 2], &[1])).unwrap(), vector(&[2]));
        let stats = jit.cache_stats();
        assert_eq!((stats.compiles, stats.loads, stats.invalidations), (compiles, loads, 1));
    }
}

#[test]
fn threads_share_a_device_and_each_gets_its_own_error() {
    let Some(options) = options() else { return };
    let pick = Jit::new().unwrap().kernel_with("y[i] = x[p[i]]", &options).unwrap();
    std::thread::scope(|scope| {
        for own in 0..4 {
            let pick = &pick;
            scope.spawn(move || {
                for _ in 0..20 {
                    assert_eq!(pick.eval((&[own, 9], &[0])).unwrap(), vector(&[own]));
                    assert!(
                        pick.eval((&[1, 2], &[own + 2]))
                            .unwrap_err()
                            .message()
                            .starts_with(&format!("index {} ", own + 2))
                    );
                }
            });
        }
    });
}
