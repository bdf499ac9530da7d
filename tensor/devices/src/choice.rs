//! Which devices there are, and how to open one.

use std::fmt;
use std::str::FromStr;

use kvern_base::log;
use kvern_cpu::{Ceilings, Cpu, InstructionSet};
use kvern_plan::{Backend, Error, Placement, Split};

use crate::{gpu, host};

/// What a user can ask to run on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The fastest device that is present.
    #[default]
    Auto,
    /// The processor.
    Cpu,
    /// An NVIDIA GPU.
    Cuda,
    /// An Apple GPU.
    Metal,
    /// Any GPU with a Vulkan driver.
    Vulkan,
}

impl DeviceChoice {
    const ALL: [Self; 5] = [Self::Auto, Self::Cpu, Self::Cuda, Self::Metal, Self::Vulkan];

    /// The word that chooses it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Cuda => "cuda",
            Self::Metal => "metal",
            Self::Vulkan => "vulkan",
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::ALL.into_iter().find(|choice| choice.name().eq_ignore_ascii_case(text));
        found.ok_or_else(|| format!("the devices are {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// How to set a device up.
#[derive(Clone, Default)]
pub struct DeviceOptions {
    /// Threads on the CPU. By default, one for each physical core within the process's affinity and quota.
    pub threads: Option<usize>,
    /// Whether the CPU packs weights in memory, or reads them from their file. By default it packs those that fit.
    pub repack: Option<bool>,
    /// Which nodes stay on the CPU beside a GPU. By default, only those that it cannot run or hold.
    pub placement: Option<Placement>,
    /// The proportions in which GPUs share the weights. By default the first takes all, if they fit.
    pub shares: Vec<f64>,
}

impl DeviceOptions {
    /// The defaults, but for the threads.
    pub fn with_threads(threads: Option<usize>) -> Self {
        Self { threads, ..Self::default() }
    }

    /// The number of threads that these options give.
    pub fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(host::cores)
    }
}

/// A kind of device, and whether it can be used.
#[derive(Clone, Debug)]
pub struct Device {
    /// What chooses it.
    pub choice: DeviceChoice,
    /// Its description, or why it is missing.
    pub status: Result<String, String>,
}

/// Every kind of device, present or not.
pub fn list() -> Vec<Device> {
    let status = |choice: DeviceChoice| match choice {
        DeviceChoice::Cpu => InstructionSet::chosen()
            .map(|set| format!("{} threads, {} kernels", host::cores(), set.name()))
            .map_err(|error| error.to_string()),
        _ => gpu::describe(choice).map_err(|error| error.to_string()),
    };
    DeviceChoice::ALL[1..].iter().map(|&choice| Device { choice, status: status(choice) }).collect()
}

/// What the CPU can read and multiply with these options.
pub fn cpu_ceilings(options: &DeviceOptions) -> Result<Ceilings, Error> {
    Cpu::new(options.thread_count(), InstructionSet::chosen()?)?.ceilings()
}

/// Starts a back end.
pub fn open(choice: DeviceChoice, options: &DeviceOptions) -> Result<Box<dyn Backend>, Error> {
    let room: fn() -> u64 = match options.repack {
        Some(true) => || u64::MAX,
        Some(false) => || 0,
        // The cache and the intermediate results need some too.
        None => || host::free_memory() / 8 * 7,
    };
    let host = Box::new(Cpu::new(options.thread_count(), InstructionSet::chosen()?)?.packing_within(room));
    let devices = match choice {
        DeviceChoice::Auto => gpu::trusted(&*host),
        DeviceChoice::Cpu => Vec::new(),
        DeviceChoice::Cuda | DeviceChoice::Metal | DeviceChoice::Vulkan => gpu::open(choice)?,
    };
    let mut shares = options.shares.clone();
    if shares.iter().skip(devices.len()).any(|&share| share > 0.0) {
        log::warn!(
            "ignoring -ts, as it has shares for {} GPUs and there are {}",
            shares.len(),
            devices.len()
        );
        shares.clear();
    }
    shares.truncate(devices.len());
    // As in llama.cpp, shares that are all zero are none.
    if shares.iter().all(|&share| share == 0.0) {
        shares.clear();
    }
    Ok(if devices.is_empty() {
        host
    } else {
        Box::new(Split { devices, shares, host, placement: options.placement.clone() })
    })
}
