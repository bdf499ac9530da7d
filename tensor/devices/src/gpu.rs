//! Starts CUDA, Metal or Vulkan.

use kvern_base::log;
use kvern_cuda::{Card, Cuda};
use kvern_plan::{Backend, Error};
use kvern_wgpu::{Adapter, Api, Gpu};

use crate::DeviceChoice;
use crate::conformance::self_check;

type Devices = Vec<Box<dyn Backend>>;

pub fn describe(choice: DeviceChoice) -> Result<String, Error> {
    Ok(if choice == DeviceChoice::Cuda {
        Vec::from_iter(usable(Card::all()?)?.iter().map(Card::description)).join("; ")
    } else {
        adapter(choice)?.description()
    })
}

/// At least one.
pub fn open(choice: DeviceChoice) -> Result<Devices, Error> {
    let missing = |cause: Error| Error::Device(format!("cannot use {choice}: {cause}"));
    if choice == DeviceChoice::Cuda {
        return Card::all().and_then(usable).map(on_cuda).map_err(missing);
    }
    let adapter = adapter(choice).map_err(missing)?;
    if adapter.description().starts_with("llvmpipe") {
        log::warn!(
            "lavapipe is only for tests: it cuts long loops short, which spoils very long steps and contexts"
        );
    }
    Ok(vec![Box::new(Gpu::open(&adapter)?)])
}

/// NVIDIA's cards or else the system's GPU, if the first agrees with the CPU.
pub fn trusted(cpu: &dyn Backend) -> Devices {
    trusted_cards(cpu).unwrap_or_else(|| Vec::from_iter(trusted_adapter(cpu)))
}

fn trusted_cards(cpu: &dyn Backend) -> Option<Devices> {
    let cards = Card::all().inspect_err(|cause| log::debug!("cuda is not used: {cause}")).ok()?;
    let checked = usable(cards).map(on_cuda).and_then(|cards| self_check(&*cards[0], cpu).map(|()| cards));
    checked.inspect_err(|cause| log::warn!("cuda is not used: {cause}")).ok()
}

/// Those that can be used, or else why the first cannot.
fn usable(mut cards: Vec<Result<Card, Error>>) -> Result<Vec<Card>, Error> {
    if cards.iter().any(Result::is_ok) {
        cards.retain(Result::is_ok);
    }
    cards.into_iter().collect()
}

fn on_cuda(cards: Vec<Card>) -> Devices {
    cards.into_iter().map(|card| Box::new(Cuda::new(card)) as _).collect()
}

fn trusted_adapter(cpu: &dyn Backend) -> Option<Box<dyn Backend>> {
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
