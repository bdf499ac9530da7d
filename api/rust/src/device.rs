//! Where graphs and models run.

use std::fmt;
use std::sync::Arc;

use kvern_plan::Backend;

use crate::{Error, Result};

/// A started device, such as the CPU with its threads. Clones share it, and its users take turns.
///
/// ```
/// use kvern::{Device, DeviceOptions};
///
/// let device = Device::with(&DeviceOptions::new().name("cpu").threads(2))?;
/// assert_eq!(device.name(), "cpu");
/// # Ok::<(), kvern::Error>(())
/// ```
#[derive(Clone)]
pub struct Device {
    pub(crate) backend: Arc<dyn Backend>,
    #[cfg_attr(not(feature = "llm"), expect(dead_code, reason = "only a projector needs them"))]
    threads: Option<usize>,
}

/// Which device to start, and how.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct DeviceOptions {
    name: Option<String>,
    threads: Option<usize>,
}

impl DeviceOptions {
    /// The fastest device, with a thread for each physical core within the process's affinity and quota.
    pub fn new() -> Self {
        Self::default()
    }

    /// Chooses one of [`Device::available`], or `auto` for the fastest.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// Sets the threads on the CPU, from 1 to 1,024. They include the one that runs a session, or a model's own.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads: Some(threads), ..self }
    }
}

impl Device {
    /// Starts the fastest device.
    pub fn new() -> Result<Self> {
        Self::with(&DeviceOptions::new())
    }

    /// Starts the device that `options` describe.
    pub fn with(options: &DeviceOptions) -> Result<Self> {
        let name = options.name.as_deref().unwrap_or("auto");
        let choice =
            name.parse().map_err(|known| Error::argument(format!("there is no device {name:?}: {known}")))?;
        let backend =
            kvern_devices::open(choice, &kvern_devices::DeviceOptions::with_threads(options.threads));
        Ok(Self { backend: backend.map_err(Error::running)?.into(), threads: options.threads })
    }

    /// The names of the devices that can be started on this machine.
    pub fn available() -> Vec<String> {
        let usable = kvern_devices::list().into_iter().filter(|device| device.status.is_ok());
        usable.map(|device| device.choice.to_string()).collect()
    }

    /// Its name, such as `cpu`.
    pub fn name(&self) -> &str {
        self.backend.name()
    }

    /// For another CPU back end with as many threads, if this is one.
    #[cfg(feature = "llm")]
    pub(crate) fn cpu_options(&self) -> Option<kvern_devices::DeviceOptions> {
        (self.name() == "cpu").then(|| kvern_devices::DeviceOptions::with_threads(self.threads))
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Device").field(&self.name()).finish()
    }
}
