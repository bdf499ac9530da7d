//! Starts CUDA, Metal or Vulkan.

use kvern_base::log;
use kvern_cuda::{Card, Cuda};
use kvern_plan::{Backend, Error};
use kvern_wgpu::{Adapter, Api, Gpu};

use crate::choice::Gpus;
use crate::vetting::{check_basics, check_matrices, check_speed};
use crate::{DeviceChoice, DeviceOptions};

/// Each GPU of a kind, with its number if there are several.
pub fn describe(choice: DeviceChoice) -> Result<String, Error> {
    let mut each: Vec<_> = if choice == DeviceChoice::Cuda {
        let cards = Card::all()?;
        cards_in_use(&cards, None)?;
        cards.iter().map(|card| card.as_ref().map_or_else(Error::to_string, Card::description)).collect()
    } else {
        Adapter::all(api(choice))?.iter().map(Adapter::description).collect()
    };
    if each.len() > 1 {
        each = each.iter().enumerate().map(|(number, text)| format!("{choice}{number}: {text}")).collect();
    }
    Ok(each.join("; "))
}

pub fn open(choice: DeviceChoice, options: &DeviceOptions) -> Result<Gpus, Error> {
    let missing = |cause: Error| Error::Device(format!("cannot use {choice}: {cause}"));
    if choice == DeviceChoice::Cuda {
        return Card::all().and_then(|cards| on_cuda(&cards, options.number)).map_err(missing);
    }
    let adapters = Adapter::all(api(choice)).map_err(missing)?;
    let adapter = numbered(&adapters, options.number.unwrap_or(0)).map_err(missing)?;
    on_wgpu(adapter)
}

/// NVIDIA's cards, or else the system's GPU, if it passes its first checks.
pub fn trusted(cpu: &dyn Backend, options: &DeviceOptions) -> Option<Gpus> {
    trusted_cards(cpu, options).or_else(|| trusted_adapter(cpu, options))
}

/// Their speed is not probed, since each card that has CUDA's tensor cores has memory of its own.
fn trusted_cards(cpu: &dyn Backend, options: &DeviceOptions) -> Option<Gpus> {
    let cards = Card::all().inspect_err(|cause| log::debug!("cuda is not used: {cause}")).ok()?;
    let check = |gpus: Gpus| check_basics(&gpus.identity, &*gpus.devices[0], cpu).map(|()| gpus);
    on_cuda(&cards, options.number)
        .and_then(check)
        .inspect_err(|cause| log::warn!("cuda is not used: {cause}"))
        .ok()
}

fn trusted_adapter(cpu: &dyn Backend, options: &DeviceOptions) -> Option<Gpus> {
    let mut adapters =
        Adapter::all(Api::NATIVE).inspect_err(|cause| log::debug!("no GPU is used: {cause}")).ok()?;
    if !adapters[0].is_hardware() {
        log::debug!("no GPU is used: the only adapter is {}", adapters[0].description());
        return None;
    }
    adapters.retain(Adapter::is_hardware);
    let check = |gpus: Gpus| {
        check_basics(&gpus.identity, &*gpus.devices[0], cpu)?;
        check_speed(&gpus.identity, options.thread_count(), &*gpus.devices[0], cpu).map(|()| gpus)
    };
    let checked = numbered(&adapters, options.number.unwrap_or(0)).and_then(on_wgpu).and_then(check);
    checked.inspect_err(|cause| log::warn!("using the CPU, and not {}: {cause}", Api::NATIVE.name())).ok()
}

fn numbered<T>(gpus: &[T], number: usize) -> Result<&T, Error> {
    let missing = || format!("there is no GPU {number}, as the numbers here are 0 to {}", gpus.len() - 1);
    gpus.get(number).ok_or_else(|| Error::Device(missing()))
}

/// The one with a number, or else all that can be used. If there is none, it says why the first cannot.
fn cards_in_use(cards: &[Result<Card, Error>], number: Option<usize>) -> Result<Vec<Card>, Error> {
    let wanted = number.map_or(Ok(cards), |number| numbered(cards, number).map(std::slice::from_ref))?;
    match (Vec::from_iter(wanted.iter().flatten().cloned()), &wanted[0]) {
        (usable, Err(cause)) if usable.is_empty() => Err(Error::Device(cause.to_string())),
        (usable, _) => Ok(usable),
    }
}

fn on_cuda(cards: &[Result<Card, Error>], number: Option<usize>) -> Result<Gpus, Error> {
    let cards = cards_in_use(cards, number)?;
    let (description, identity) = (cards[0].description(), cards[0].identity());
    Ok(Gpus {
        devices: cards.into_iter().map(|card| Box::new(Cuda::new(card)) as _).collect(),
        description,
        identity,
    })
}

fn on_wgpu(adapter: &Adapter) -> Result<Gpus, Error> {
    let (gpu, description, identity) = (Gpu::open(adapter)?, adapter.description(), adapter.identity());
    if let Some(plain) = adapter.without_matrices()
        && let Err(cause) = check_matrices(&identity, &gpu)
    {
        log::warn!("prefill is slower without the GPU's cooperative matrices, but {cause}");
        return on_wgpu(&plain);
    }
    Ok(Gpus { devices: vec![Box::new(gpu)], description, identity })
}

fn api(choice: DeviceChoice) -> Api {
    if choice == DeviceChoice::Metal { Api::Metal } else { Api::Vulkan }
}
