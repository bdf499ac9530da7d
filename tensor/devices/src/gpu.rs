//! Starts CUDA, Metal or Vulkan.

use kvern_base::log;
use kvern_cuda::{Card, Cuda};
use kvern_plan::{Backend, Error};
use kvern_wgpu::{Adapter, Api, Gpu};

use crate::DeviceChoice;
use crate::conformance::self_check;

pub fn describe(choice: DeviceChoice) -> Result<String, Error> {
    Ok(if choice == DeviceChoice::Cuda {
        Card::first()?.description()
    } else {
        adapter(choice)?.description()
    })
}

pub fn open(choice: DeviceChoice) -> Result<Box<dyn Backend>, Error> {
    let missing = |cause: Error| Error::Device(format!("cannot use {choice}: {cause}"));
    if choice == DeviceChoice::Cuda {
        return Ok(Box::new(Cuda::open(&Card::first().map_err(missing)?)?));
    }
    let adapter = adapter(choice).map_err(missing)?;
    if adapter.description().starts_with("llvmpipe") {
        log::warn!(
            "lavapipe is only for tests: it cuts long loops short, which spoils very long steps and contexts"
        );
    }
    Ok(Box::new(Gpu::open(&adapter)?))
}

/// The system's GPU, if it has one that agrees with the CPU. CUDA is not tried, as its kernels are untuned.
pub fn trusted(cpu: &dyn Backend) -> Option<Box<dyn Backend>> {
    let adapter =
        Adapter::best(Api::NATIVE).inspect_err(|cause| log::debug!("no GPU is used: {cause}")).ok()?;
    if !adapter.is_hardware() {
        log::debug!("no GPU is used: the only adapter is {}", adapter.description());
        return None;
    }
    let checked = Gpu::open(&adapter).and_then(|gpu| self_check(&gpu, cpu).map(|()| gpu));
    let refuse = |cause: &Error| log::warn!("using the CPU, and not {}: {cause}", adapter.description());
    Some(Box::new(checked.inspect_err(refuse).ok()?))
}

fn adapter(choice: DeviceChoice) -> Result<Adapter, Error> {
    Adapter::best(if choice == DeviceChoice::Metal { Api::Metal } else { Api::Vulkan })
}
