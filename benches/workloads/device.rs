//! A row on the device that `REDPOLL_DEVICE` names. Its inputs and results stay there.

use redpoll::{Device, DeviceTensor, Input, Kernel, Output, Tensor};

use crate::source::Source;

pub fn chosen() -> Option<Device> {
    Some(std::env::var("REDPOLL_DEVICE").ok()?.parse().unwrap())
}

/// A contender whose calls only queue work.
pub trait Queued {
    /// Makes so many calls, and waits for the last.
    fn run(&mut self, count: u64);

    fn results(&self) -> Vec<Tensor>;
}

pub struct Resident {
    device: Device,
    kernel: Kernel,
    inputs: Vec<DeviceTensor>,
    results: Vec<DeviceTensor>,
}

impl Resident {
    pub fn new(device: Device, source: &Source, inputs: &[&dyn Input]) -> Resident {
        let (kernel, results) = source.prepare(|options| options.device(device));
        let inputs = inputs.iter().map(|&input| device.upload(input).unwrap()).collect();
        Resident { device, kernel, inputs, results: vec![DeviceTensor::new(device); results.len()] }
    }

    fn with<T>(
        &mut self,
        body: impl FnOnce(&Kernel, &[&dyn Input], &mut [&mut dyn Output]) -> T,
    ) -> T {
        let inputs = Vec::from_iter(self.inputs.iter().map(|input| input as _));
        body(
            &self.kernel,
            &inputs,
            &mut Vec::from_iter(self.results.iter_mut().map(|result| result as _)),
        )
    }

    /// Whether the host runs none of its steps.
    pub fn is_whole(&mut self) -> bool {
        !self
            .with(|kernel, inputs, results| kernel.explain(inputs, results))
            .unwrap()
            .contains("steps on the host")
    }
}

impl Queued for Resident {
    fn run(&mut self, count: u64) {
        self.with(|kernel, inputs, results| {
            (0..count).for_each(|_| kernel.run(inputs, &mut *results).unwrap())
        });
        self.device.wait().unwrap();
    }

    fn results(&self) -> Vec<Tensor> {
        self.results.iter().map(|result| result.download().unwrap()).collect()
    }
}
