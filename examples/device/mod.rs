//! What the examples that take `--device opencl` or `--device cuda` share.

use redpoll::{Device, DeviceTensor, Input, Output, Result, Tensor};

/// The device that the last two arguments name, if they name one.
pub fn chosen() -> Result<Option<Device>> {
    match &Vec::from_iter(std::env::args_os())[..] {
        [.., flag, name] if flag == "--device" => name.to_string_lossy().parse().map(Some),
        _ => Ok(None),
    }
}

/// A tensor that stays where the kernels run.
#[derive(Clone)]
pub enum Held {
    Host(Tensor),
    Device(DeviceTensor),
}

impl Held {
    pub fn new(device: Option<Device>, tensor: Tensor) -> Result<Held> {
        match device {
            Some(device) => device.upload(&tensor).map(Held::Device),
            None => Ok(Held::Host(tensor)),
        }
    }

    #[allow(dead_code, reason = "`wave` has only in-out arguments")]
    pub fn input(&self) -> &dyn Input {
        match self {
            Held::Host(tensor) => tensor,
            Held::Device(tensor) => tensor,
        }
    }

    pub fn output(&mut self) -> &mut dyn Output {
        match self {
            Held::Host(tensor) => tensor,
            Held::Device(tensor) => tensor,
        }
    }

    pub fn into_host(self) -> Result<Tensor> {
        match self {
            Held::Host(tensor) => Ok(tensor),
            Held::Device(tensor) => tensor.download(),
        }
    }
}
