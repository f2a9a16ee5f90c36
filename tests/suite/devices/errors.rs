//! Bad input. After each error, the `Jit` still runs a kernel on the device.

use std::time::{Duration, Instant};

use redpoll::{Api, Device, DeviceTensor, ErrorKind, Jit, Limits, Options, Stage, Tensor};

use crate::support::*;

fn assert_lives(jit: &Jit, device: Device) {
    let double = jit.kernel_with("y[i] = 2 * x[i]", &Options::new().device(device)).unwrap();
    assert_eq!(double.eval(&[1, 2]).unwrap(), vector(&[2, 4]));
}

#[test]
fn a_device_that_is_not_there_is_an_error_that_says_so() {
    for (text, kind) in [
        ("metal", ErrorKind::Argument),
        ("cuda:x", ErrorKind::Argument),
        ("opencl:99", ErrorKind::Device),
        ("cuda:99", ErrorKind::Device),
    ] {
        assert_eq!(text.parse::<Device>().unwrap_err().kind(), kind, "{text}");
    }
    let kernel = Jit::new().unwrap().kernel("y[i] = x[i]").unwrap();
    assert_eq!(
        kernel.show(Stage::Device, &[1], &mut Tensor::default()).unwrap_err().message(),
        "the code runs on no device"
    );
}

#[test]
fn names_never_reach_the_source() {
    let options = Options::new().name("*/ evil_label").inputs(["kernel_0", "__syncthreads"]);
    let jit = Jit::new().unwrap();
    jit.define("fn evil_operator(evil_x) = evil_x / 2").unwrap();
    let kernel = jit
        .kernel_with(
            "evil_y[evil_i] = evil_operator(kernel_0[__syncthreads[evil_i]]) // evil",
            &options,
        )
        .unwrap();
    let text = kernel.show(Stage::Cuda, (&[1], &[0]), &mut Tensor::default()).unwrap();
    assert!(
        !text.contains("evil")
            && text.matches("kernel_0").count() == 1
            && text.matches("__syncthreads").count() == 1,
        "{text}"
    );
}

#[test]
fn a_failure_on_the_device_has_the_message_and_the_place_that_it_has_on_the_host() {
    let Some(device) = device() else { return };
    let (jit, mut k) = (Jit::new().unwrap(), vec![1i64; 3000]);
    (k[1700], k[2900]) = (-5_000_000_000, 0);
    for text in [
        "y[i] = k[k[i]]",
        "y[i] = i / k[i]",
        "y[i] = pow(i, k[i])",
        "y[i] = k[k[i]]; s max= y[i]; z[i] = 1 / (y[i] - s)",
    ] {
        let [expected, found] = [None, Some(device)].map(|device| {
            jit.kernel_with(text, &Options::new().device(device))
                .unwrap()
                .eval(&k)
                .unwrap_err()
                .to_string()
        });
        assert_eq!(found, expected);
    }
    assert_lives(&jit, device);
}

#[test]
fn too_little_memory_names_the_tensor_and_the_device() {
    let Some(device) = device() else { return };
    let jit = Jit::new().unwrap();
    let kernel = jit.kernel_with("y[i] = i for i in 0..n", &Options::new().device(device)).unwrap();
    let error = kernel.run(device.memory() as i64, &mut DeviceTensor::new(device)).unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory
            && error.message().contains(device.name())
            && error.position().is_some(),
        "{error}"
    );
    assert_lives(&jit, device);
}

#[test]
fn a_tensor_on_another_side_is_refused() {
    let Some(device) = device() else { return };
    let (jit, x) = (Jit::new().unwrap(), device.upload(&[1, 2]).unwrap());
    let error = jit.kernel("y[i] = 2 * x[i]").unwrap().eval(&x).unwrap_err();
    assert_eq!(error.message(), "input 0 is on a device, but the kernel runs on the host");
    let all =
        [Api::OpenCl, Api::Cuda].into_iter().flat_map(|api| Device::all(api).unwrap_or_default());
    for other in all.filter(|other| *other != device) {
        let kernel = jit.kernel_with("y[i] = 2 * x[i]", &Options::new().device(device)).unwrap();
        let error = kernel.eval(&other.upload(&x).unwrap()).unwrap_err();
        assert_eq!(
            error.message(),
            format!("input 0 is on the device {other}, but the kernel runs on {device}")
        );
    }
    assert_lives(&jit, device);
}

#[test]
fn a_deadline_stops_a_loop_in_a_work_item_and_a_loop_of_launches() {
    let Some(device) = device() else { return };
    let jit = Jit::new().unwrap();
    for text in [
        "y[i] = { let mut v = x[i]; while v > 0 { v = v / 2 + 1 }; v }",
        "let mut y = x; for _ in 0..1000000000000 { y[i] = y[i] / 2 + 1 }; y",
    ] {
        let kernel =
            jit.kernel_with(text, &Options::new().device(device).specialize(false)).unwrap();
        kernel.compile(&[1.0; 64], &mut Tensor::default()).unwrap();
        let limits = Limits::new().deadline(Instant::now() + Duration::from_millis(300));
        assert_eq!(
            kernel.eval_within(&limits, &[1.0; 64]).unwrap_err().kind(),
            ErrorKind::TimedOut
        );
    }
    assert_lives(&jit, device);
}
