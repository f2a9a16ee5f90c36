//! Puts the comparisons with the interpreter on a device.
//!
//! `REDPOLL_DEVICE` names the device, as `run --device` does. With `REDPOLL_ALL_ON_DEVICE`, every comparison runs there.
//! A driver takes half a second for each variant of a kernel, so `REDPOLL_SAMPLE=N` leaves out all but about one in N.

use std::cell::Cell;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use redpoll::{Device, Input, Kernel, Options, Outputs, Stage, View};

thread_local! {
    static IS_ON_DEVICE: Cell<bool> = Cell::new(std::env::var_os("REDPOLL_ALL_ON_DEVICE").is_some());
}

/// Without the variable, the tests of devices are skipped. With it, a missing driver fails them.
pub fn device() -> Option<Device> {
    Some(std::env::var("REDPOLL_DEVICE").ok()?.parse().unwrap())
}

/// Runs `body` with its suites on the device, if there is one.
pub fn on_device(body: impl FnOnce()) {
    if device().is_some() {
        IS_ON_DEVICE.set(true);
        body();
    }
}

pub(super) fn device_configurations() -> Option<Vec<(&'static str, Options)>> {
    let device = device().filter(|_| IS_ON_DEVICE.get())?;
    let mut all = vec![("as a GPU", Options::new().device(device.as_gpu()))];
    if std::env::var_os("REDPOLL_ALL_SCHEDULES").is_some() {
        all.push(("specialised", Options::new().device(device).specialize(true)));
        all.push(("unoptimised", Options::new().device(device.as_gpu()).optimize(false)));
    }
    Some(all)
}

/// Whether to run the variant of a text that these tensors call for.
pub(super) fn is_sampled(text: &str, tensors: &[View<'_>]) -> bool {
    let Some(count) = std::env::var("REDPOLL_SAMPLE").ok().filter(|_| IS_ON_DEVICE.get()) else {
        return true;
    };
    let ty = |view: &View<'_>| {
        (
            view.dtype(),
            view.format().to_string(),
            view.strides().map(|all| all.iter().rposition(|&stride| stride == 1)),
        )
    };
    let hash = BuildHasherDefault::<DefaultHasher>::new()
        .hash_one((text, Vec::from_iter(tensors.iter().map(ty))));
    hash.is_multiple_of(count.parse().unwrap())
}

/// With `REDPOLL_NVRTC`, NVIDIA's compiler must take the CUDA text of each kernel that runs on the device.
pub(super) fn check_cuda_text(kernel: &Kernel, inputs: &[&dyn Input], outputs: impl Outputs) {
    let is_asked = IS_ON_DEVICE.get() && std::env::var_os("REDPOLL_NVRTC").is_some();
    if is_asked && let Ok(text) = kernel.show(Stage::Cuda, inputs, outputs) {
        compile_cuda(text);
    }
}

#[cfg(feature = "cuda")]
fn compile_cuda(text: String) {
    use std::collections::BTreeSet;
    static DONE: std::sync::Mutex<BTreeSet<String>> = std::sync::Mutex::new(BTreeSet::new());
    if DONE.lock().unwrap().insert(text.clone()) {
        let options =
            cudarc::nvrtc::CompileOptions { arch: Some("compute_90"), ..Default::default() };
        cudarc::nvrtc::compile_ptx_with_opts(&text, options)
            .unwrap_or_else(|error| panic!("{error}\n{text}"));
    }
}

#[cfg(not(feature = "cuda"))]
fn compile_cuda(_: String) {
    panic!("`REDPOLL_NVRTC` needs the feature `cuda`");
}
