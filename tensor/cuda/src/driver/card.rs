//! Finds a GPU, and what kernels must know of it.

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute};
use kvern_plan::Error;

use super::explain;
use crate::compiler::Compiler;

const OLDEST_CAPABILITY: [i32; 2] = [7, 5];
const OLDEST_DRIVER: i32 = 12;

/// A GPU that can be used, with a compiler for it.
#[derive(Clone, Debug, Hash)]
pub struct Card {
    pub(super) number: usize,
    handle: sys::CUdevice,
    pub(super) compiler: Compiler,
    pub(super) can_map_memory: bool,
    name: String,
    driver: i32,
    pub(crate) capability: [i32; 2],
    pub(crate) multiprocessors: usize,
    /// The most shared memory that a block may have.
    pub(crate) shared_bytes: usize,
}

impl Card {
    /// All that the driver shows, each of which may be unusable. There is at least one.
    pub fn all() -> Result<Vec<Result<Self, Error>>, Error> {
        // SAFETY: the driver's initialisers ask nothing of the caller. Without this check, cudarc would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device("NVIDIA's driver (libcuda) is missing".into()));
        }
        let count = result::init().and_then(|()| result::device::get_count()).map_err(unusable)?;
        Ok((0..count.max(1)).map(Self::numbered).collect())
    }

    fn numbered(number: i32) -> Result<Self, Error> {
        use CUdevice_attribute::*;
        let handle = result::device::get(number).map_err(unusable)?;
        // SAFETY: the handle is the driver's own.
        let attribute = |which| unsafe { result::device::get_attribute(handle, which) }.map_err(unusable);
        let major = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let (name, mut driver) = (result::device::get_name(handle).map_err(unusable)?, 0);
        // SAFETY: the pointer is to an integer.
        unsafe { sys::cuDriverGetVersion(&mut driver) }.result().map_err(unusable)?;
        let compiler = match driver / 1000 {
            _ if [major, minor] < OLDEST_CAPABILITY => {
                Err(format!("{name} has compute capability {major}.{minor}, and 7.5 or more is needed"))
            }
            old @ ..OLDEST_DRIVER => {
                Err(format!("NVIDIA's driver is for CUDA {old}, and {OLDEST_DRIVER} or later is needed"))
            }
            version => Compiler::find(version),
        };
        Ok(Self {
            compiler: compiler.map_err(Error::Device)?,
            can_map_memory: attribute(CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED)? != 0,
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as usize,
            shared_bytes: attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)? as usize,
            capability: [major, minor],
            number: number as usize,
            handle,
            name,
            driver,
        })
    }

    /// Whether a kernel may start before the one before it ends. Drivers record that in graphs from CUDA 12.3.
    pub(super) fn can_overlap(&self) -> bool {
        self.capability >= [9, 0] && self.driver >= 12_030
    }

    /// What tells it from other cards, and from itself with another driver.
    pub fn identity(&self) -> String {
        format!("{}, driver {}", self.description(), self.driver)
    }

    /// Ordinary memory on this card.
    pub(super) fn memory_kind(&self) -> sys::CUmemAllocationProp {
        // SAFETY: zeros are the driver's defaults.
        let mut kind: sys::CUmemAllocationProp = unsafe { std::mem::zeroed() };
        kind.type_ = sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED;
        kind.location.type_ = sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE;
        kind.location.id = self.handle;
        kind
    }

    /// Its name, and what it and its compiler are.
    pub fn description(&self) -> String {
        let [capability, compiler] =
            [self.capability, self.compiler.version()].map(|[a, b]| format!("{a}.{b}"));
        format!("{}, compute capability {capability}, NVRTC {compiler}", self.name)
    }
}

fn unusable(cause: DriverError) -> Error {
    Error::Device(format!("NVIDIA's driver offers no GPU: {}", explain(cause)))
}
