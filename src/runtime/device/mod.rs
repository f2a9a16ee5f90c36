//! Devices: their drivers, their memory, and the session in which a call uses one.

#[cfg(feature = "cuda")]
mod cuda;
mod driver;
mod hardware;
#[cfg(feature = "opencl")]
mod opencl;
mod program;
mod regions;
mod session;
mod span;
mod tensor;
mod traffic;

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;

pub(super) use program::Program;
pub(super) use session::{enter, serve};
pub use tensor::DeviceTensor;
pub(crate) use traffic::Traffic;

use self::driver::Found;
use self::hardware::Hardware;
use crate::backend::gpu::{Dialect, Source};
use crate::error::{Error, Result, error};
use crate::target::device::DeviceTarget;

/// The interface through which a [`Device`] is driven. Each needs the crate's feature of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Api {
    /// OpenCL 1.2 or later.
    OpenCl,
    /// NVIDIA's driver, with the NVRTC of CUDA 12.
    Cuda,
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Api::OpenCl => "opencl",
            Api::Cuda => "cuda",
        })
    }
}

impl Api {
    fn find(self) -> Result<Vec<Found>> {
        match self {
            #[cfg(feature = "opencl")]
            Api::OpenCl => opencl::find(),
            #[cfg(feature = "cuda")]
            Api::Cuda => cuda::find(),
            #[allow(unreachable_patterns)]
            _ => Err(error!(Device, "Redpoll was built without its feature `{self}`")),
        }
    }
}

/// A GPU, or whatever else a driver offers, for [`Options::device`](crate::Options::device). See [the manual](crate::manual::devices).
///
/// It parses from `opencl` or `cuda`, which is the first of [`all`](Self::all), or with a position, as in `cuda:1`.
#[derive(Clone, Copy)]
pub struct Device {
    hardware: &'static Hardware,
    is_gpu: bool,
}

impl Device {
    /// The devices of one interface, GPUs first. It is an error if there is no driver, or that has none.
    pub fn all(api: Api) -> Result<Vec<Device>> {
        static ALL: [OnceLock<Result<Vec<Hardware>>>; 2] = [const { OnceLock::new() }; 2];
        let all = ALL[api as usize].get_or_init(|| {
            let mut found = api.find()?;
            found.sort_by_key(|found| !found.facts.is_gpu);
            match found.is_empty() {
                true => Err(error!(Device, "the driver for `{api}` has no device")),
                false => Ok(found
                    .into_iter()
                    .enumerate()
                    .map(|(position, found)| Hardware::new(api, position, found))
                    .collect()),
            }
        });
        Ok(all.as_ref().map_err(Error::clone)?.iter().map(Device::of).collect())
    }

    fn of(hardware: &'static Hardware) -> Device {
        Device { hardware, is_gpu: hardware.facts.is_gpu }
    }

    /// The first OpenCL device.
    pub fn opencl() -> Result<Device> {
        Ok(Device::all(Api::OpenCl)?[0])
    }

    /// The first CUDA device.
    pub fn cuda() -> Result<Device> {
        Ok(Device::all(Api::Cuda)?[0])
    }

    /// Its interface.
    pub fn api(&self) -> Api {
        self.hardware.api
    }

    /// What its driver calls it.
    pub fn name(&self) -> &str {
        &self.hardware.facts.name
    }

    /// The bytes of its memory.
    pub fn memory(&self) -> usize {
        self.hardware.facts.memory
    }

    /// Whether it computes in `f64`.
    pub fn has_f64(&self) -> bool {
        self.hardware.facts.has_f64
    }

    /// Whether kernels are scheduled for it as for a GPU, with many small work items.
    pub fn is_gpu(&self) -> bool {
        self.is_gpu
    }

    /// The same device, scheduled for as a GPU. One that is a processor then runs the code that a GPU would, which serves tests.
    #[must_use]
    pub fn as_gpu(self) -> Device {
        Device { is_gpu: true, ..self }
    }

    /// Waits until it has done all that was launched. Only a measurement needs this.
    pub fn wait(&self) -> Result<()> {
        self.hardware.driver()?.wait()
    }

    pub(crate) fn target(&self) -> DeviceTarget {
        let facts = &self.hardware.facts;
        DeviceTarget {
            is_gpu: self.is_gpu,
            has_tiles: facts.has_tiles(),
            has_products: facts.has_products,
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self.api() {
            Api::OpenCl => Dialect::OpenCl,
            Api::Cuda => Dialect::Cuda,
        }
    }

    /// What its driver can load.
    pub(crate) fn compile(&self, source: &Source) -> Result<Vec<u8>> {
        if source.has_f64 && !self.has_f64() {
            return Err(error!(
                Unsupported,
                "the kernel computes in f64, which the device {self} does not have"
            )
            .with_help(
                "pass f32; with `Options::strict`, its scans and scatters stay in f32 too",
            ));
        }
        if source.launches.is_empty() {
            Ok(Vec::new())
        } else {
            self.hardware.driver()?.compile(&source.text)
        }
    }
}

impl PartialEq for Device {
    /// Whether they are the same hardware, through the same interface.
    fn eq(&self, other: &Device) -> bool {
        std::ptr::eq(self.hardware, other.hardware)
    }
}

impl Eq for Device {}

impl FromStr for Device {
    type Err = Error;

    fn from_str(text: &str) -> Result<Device> {
        let (name, position) = text.split_once(':').unwrap_or((text, "0"));
        let api = [Api::OpenCl, Api::Cuda].into_iter().find(|api| api.to_string() == name);
        let Some((api, position)) = api.zip(position.parse::<usize>().ok()) else {
            return Err(error!(
                Argument,
                "a device is `opencl` or `cuda`, or has a position as in `cuda:1`, but this is `{text}`"
            ));
        };
        let all = Device::all(api)?;
        all.get(position).copied().ok_or_else(|| {
            error!(Device, "there is no device `{text}`, but only {}", crate::error::list(&all))
        })
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hardware.fmt(f)
    }
}

impl fmt::Debug for Device {
    /// All that its code depends on, which is why it can be a part of a program's identity.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {:?}, {:?})", self.hardware.facts.version, self.target())
    }
}

#[cfg(test)]
mod tests {
    use super::driver::Facts;
    use super::*;
    use crate::{ErrorKind, Jit, Options};

    #[test]
    fn a_device_without_f64_refuses_only_the_kernels_that_need_it() {
        let facts = Facts {
            name: "small".into(),
            version: String::new(),
            is_gpu: true,
            has_f64: false,
            has_products: false,
            memory: 0,
            largest_block: 0,
            shared_bytes: 0,
            largest_group: 1,
            units: 1,
        };
        let found = Found { facts, open: Box::new(|| Err(error!(Device, "it does not open"))) };
        let options = Options::new().device(Device::of(Box::leak(Box::new(Hardware::new(
            Api::OpenCl,
            0,
            found,
        )))));
        let kernel = Jit::new().unwrap().kernel_with("y[i] = exp(x[i]) / 3", &options).unwrap();
        let [wide, narrow] = [kernel.eval(&[1f64]), kernel.eval(&[1f32])].map(Result::unwrap_err);
        assert_eq!(
            wide.message(),
            "the kernel computes in f64, which the device opencl:0 (small) does not have"
        );
        assert_eq!((narrow.kind(), narrow.message()), (ErrorKind::Device, "it does not open"));
    }
}
