//! Finds the adapters that an API offers.

use std::env;

use kvern_base::log::{self, Level};
use kvern_plan::Error;
use wgpu::{Backends, DeviceType, Instance, InstanceDescriptor, InstanceFlags};

use crate::messages;
use crate::settings::Settings;

const VISIBLE: &str = "GGML_VK_VISIBLE_DEVICES";

/// A way to reach a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Api {
    /// Apple's.
    Metal,
    /// Everyone else's.
    Vulkan,
}

impl Api {
    /// The one that this system has.
    pub const NATIVE: Self = if cfg!(target_vendor = "apple") { Self::Metal } else { Self::Vulkan };

    /// The word that chooses it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Metal => "metal",
            Self::Vulkan => "vulkan",
        }
    }
}

/// A GPU, or a program that imitates one, which has not been started.
pub struct Adapter {
    pub(crate) api: Api,
    pub(crate) inner: wgpu::Adapter,
    pub(crate) settings: Settings,
}

impl Adapter {
    /// The first discrete GPU, or else an integrated one, or else software.
    pub fn best(api: Api) -> Result<Self, Error> {
        Ok(Self::all(api)?.remove(0))
    }

    /// At least one, in that order, or else those of them that `GGML_VK_VISIBLE_DEVICES` numbers.
    pub fn all(api: Api) -> Result<Vec<Self>, Error> {
        let missing = |cause: &str| Error::Device(cause.into());
        let (backends, cause) = match (api, api == Api::NATIVE) {
            (Api::Metal, false) => return Err(missing("Metal exists only on Apple's systems")),
            (Api::Vulkan, false) => {
                return Err(missing("on Apple's systems, kvern uses Metal and not Vulkan"));
            }
            (Api::Metal, true) => (Backends::METAL, "Metal offers no GPU"),
            (Api::Vulkan, true) => (Backends::VULKAN, "no Vulkan driver is installed, or none offers a GPU"),
        };
        messages::listen();
        let instance = Instance::new(InstanceDescriptor {
            backends,
            // This passes labels to debuggers, and the driver's messages to the log.
            flags: InstanceFlags::DEBUG.with_env(),
            ..InstanceDescriptor::new_without_display_handle()
        });
        let mut adapters = pollster::block_on(instance.enumerate_adapters(backends));
        // Drivers for hardware that is absent complain.
        messages::deliver(Level::Debug);
        adapters.sort_by_key(|adapter| preference(adapter.get_info().device_type));
        if adapters.is_empty() {
            return Err(missing(cause));
        }
        if let Ok(numbers) = env::var(VISIBLE) {
            let numbered = |number: &str| adapters.get(number.parse::<usize>().ok()?).cloned();
            let visible: Option<Vec<_>> =
                numbers.split([',', ' ']).filter(|number| !number.is_empty()).map(numbered).collect();
            let stray =
                || format!("{VISIBLE} is {numbers:?}, and the GPUs here are 0 to {}", adapters.len() - 1);
            adapters = visible.filter(|visible| !visible.is_empty()).ok_or_else(|| missing(&stray()))?;
        }
        let mut all: Vec<_> = adapters
            .into_iter()
            .map(|inner| Ok(Self { api, settings: Settings::of(&inner).map_err(Error::Device)?, inner }))
            .collect();
        if all.iter().any(Result::is_ok) {
            for cause in all.iter().filter_map(|adapter| adapter.as_ref().err()) {
                log::debug!("an adapter is passed over: {cause}");
            }
            all.retain(Result::is_ok);
        }
        all.into_iter().collect()
    }

    /// What tells it from other GPUs, and from itself with another driver.
    pub fn identity(&self) -> String {
        let info = self.inner.get_info();
        format!("{}, device {:x}, {} {}", self.description(), info.device, info.driver, info.driver_info)
    }

    /// Whether it is a GPU. Software is far slower than the CPU's own kernels.
    pub fn is_hardware(&self) -> bool {
        self.inner.get_info().device_type != DeviceType::Cpu
    }

    /// Its name, its kind and the optional features that kernels will use.
    pub fn description(&self) -> String {
        let kind = if self.is_hardware() { "" } else { ", software" };
        format!("{}{kind}, with {}", self.inner.get_info().name, self.settings.kernels.features)
    }

    /// The same with no use of cooperative matrices, or `None` if it makes none.
    pub fn without_matrices(&self) -> Option<Self> {
        let mut settings = self.settings;
        settings.kernels.features.matrices.take()?;
        Some(Self { api: self.api, inner: self.inner.clone(), settings })
    }
}

fn preference(kind: DeviceType) -> u8 {
    match kind {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    }
}
