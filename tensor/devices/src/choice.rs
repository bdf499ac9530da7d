//! Which devices there are, and how to open one.

use std::fmt;
use std::str::FromStr;

use kvern_base::log;
use kvern_cpu::{Ceilings, Cpu, InstructionSet};
use kvern_plan::{Backend, Error, Placement, Split};

use crate::vetting::Vetted;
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
    /// Threads to take turns with, in place of starting those.
    pub shared_threads: Option<SharedThreads>,
    /// Whether the CPU packs weights in memory, or reads them from their file. By default it packs those that fit.
    pub repack: Option<bool>,
    /// Which nodes stay on the CPU beside a GPU. By default, only those that it cannot run or hold.
    pub placement: Option<Placement>,
    /// The proportions in which GPUs share the weights. By default the first takes all, if they fit.
    pub shares: Vec<f64>,
    /// The one GPU to use, by its place in [`list`].
    pub number: Option<usize>,
    /// Whether a GPU that `auto` has taken gets even the graphs that it is wrong for, as a check of it needs.
    pub never_falls_back: bool,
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

/// Threads on the CPU that several back ends can share.
#[derive(Clone)]
pub struct SharedThreads(Cpu);

impl SharedThreads {
    /// Those that `options` has, or else new ones.
    pub fn of(options: &DeviceOptions) -> Result<Self, Error> {
        let start = || Cpu::new(options.thread_count(), InstructionSet::chosen()?).map(Self);
        options.shared_threads.clone().map_or_else(start, Ok)
    }
}

/// Some GPUs of one kind.
pub(crate) struct Gpus {
    pub devices: Vec<Box<dyn Backend>>,
    /// These are the first one's.
    pub description: String,
    pub identity: String,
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
    SharedThreads::of(options)?.0.ceilings()
}

/// Starts a back end.
pub fn open(choice: DeviceChoice, options: &DeviceOptions) -> Result<Box<dyn Backend>, Error> {
    let room: fn() -> u64 = match options.repack {
        Some(true) => || u64::MAX,
        Some(false) => || 0,
        // The cache and the intermediate results need some too.
        None => || host::free_memory() / 8 * 7,
    };
    let host = Box::new(SharedThreads::of(options)?.0.packing_within(room));
    let gpus = match choice {
        DeviceChoice::Auto => gpu::trusted(&*host, options),
        DeviceChoice::Cpu => None,
        DeviceChoice::Cuda | DeviceChoice::Metal | DeviceChoice::Vulkan => Some(gpu::open(choice, options)?),
    };
    let shares = shares(&options.shares, gpus.as_ref().map_or(0, |gpus| gpus.devices.len()));
    let Some(Gpus { devices, description, identity }) = gpus else { return Ok(host) };
    let split = Split { devices, shares, host, placement: options.placement.clone() };
    if choice == DeviceChoice::Auto {
        log::info!("using {}: {description}", split.name());
    }
    Ok(if choice == DeviceChoice::Auto && !options.never_falls_back {
        Box::new(Vetted { split, identity })
    } else {
        Box::new(split)
    })
}

/// Those that so many GPUs can follow. As in llama.cpp, shares that are all zero are none.
fn shares(wanted: &[f64], gpus: usize) -> Vec<f64> {
    let len = wanted.iter().rposition(|&share| share > 0.0).map_or(0, |last| last + 1);
    if len > gpus {
        log::warn!("ignoring -ts, as it has shares for {len} GPUs and there are {gpus}");
        return Vec::new();
    }
    wanted[..len].into()
}
