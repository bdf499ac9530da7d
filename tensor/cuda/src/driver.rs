//! The calls to NVIDIA's driver. All work goes to the default stream, so it happens in order.

use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUdevice_attribute};
use kvern_base::{bytes_in, log};
use kvern_plan::Error;

use crate::compiler::Compiler;

const OLDEST_CAPABILITY: [i32; 2] = [7, 5];
const OLDEST_DRIVER: i32 = 12;
/// The threads in a block, which are whole warps.
const BLOCK: usize = 128;

/// A GPU that can be used, with a compiler for it.
#[derive(Clone, Debug)]
pub struct Card {
    handle: sys::CUdevice,
    name: String,
    capability: [i32; 2],
    compiler: Compiler,
}

impl Card {
    /// The first that the driver shows, or what is missing.
    pub fn first() -> Result<Self, Error> {
        // SAFETY: the driver's initialisers ask nothing of the caller. Without this check, cudarc would panic.
        if !unsafe { sys::is_culib_present() } {
            return Err(Error::Device("NVIDIA's driver (libcuda) is missing".into()));
        }
        let mut version = 0;
        let mut ask = || -> Result<_, DriverError> {
            result::init()?;
            let handle = result::device::get(0)?;
            // SAFETY: the pointer is to an integer.
            unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
            // SAFETY: the handle is the driver's own.
            let attribute = |which| unsafe { result::device::get_attribute(handle, which) };
            let major = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
            let minor = attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            Ok((handle, result::device::get_name(handle)?, [major, minor]))
        };
        let (handle, name, capability) = ask()
            .map_err(|cause| Error::Device(format!("NVIDIA's driver offers no GPU: {}", explain(cause))))?;
        let ([major, minor], driver) = (capability, version / 1000);
        let compiler = if capability < OLDEST_CAPABILITY {
            Err(format!("{name} has compute capability {major}.{minor}, and 7.5 or more is needed"))
        } else if driver < OLDEST_DRIVER {
            Err(format!("NVIDIA's driver is for CUDA {driver}, and {OLDEST_DRIVER} or later is needed"))
        } else {
            Compiler::find(driver)
        };
        Ok(Self { handle, name, capability, compiler: compiler.map_err(Error::Device)? })
    }

    /// Its name, and what it and its compiler are.
    pub fn description(&self) -> String {
        let [capability, compiler] =
            [self.capability, self.compiler.version].map(|[a, b]| format!("{a}.{b}"));
        format!("{}, compute capability {capability}, NVRTC {compiler}", self.name)
    }
}

/// A card's primary context, with the kernels loaded.
pub struct Context {
    card: sys::CUdevice,
    handle: sys::CUcontext,
    module: sys::CUmodule,
    /// The most bytes that kvern may take, and those in all its buffers.
    allowed: usize,
    held: AtomicUsize,
}

// SAFETY: the driver is thread-safe, and each call first makes the context its thread's.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn start(card: &Card) -> Result<Arc<Self>, Error> {
        let allowed = bytes_in("KVERN_GPU_MEMORY").map_err(Error::Device)?;
        let image = card.compiler.image(card.capability)?;
        // SAFETY: the handle is the driver's own.
        let handle =
            unsafe { result::primary_ctx::retain(card.handle) }.map_err(|cause| failure("start", cause))?;
        let mut context =
            Self { card: card.handle, handle, module: std::ptr::null_mut(), allowed, held: 0.into() };
        // SAFETY: the image is whole, and NVRTC's.
        let load = || unsafe { result::module::load_data(image.as_ptr().cast()) };
        context.module = context.call("load the kernels", load)?;
        Ok(Arc::new(context))
    }

    pub fn free_bytes(&self) -> Result<usize, Error> {
        Ok(self.call("measure its memory", result::mem_get_info)?.0.min(self.allowance()))
    }

    fn allowance(&self) -> usize {
        self.allowed.saturating_sub(self.held.load(Ordering::Relaxed))
    }

    /// Waits for all that has been launched.
    pub fn wait(&self) -> Result<(), Error> {
        self.call("run", result::ctx::synchronize)
    }

    /// Queues a kernel on at least this many threads.
    ///
    /// # Safety
    /// `arguments` point to what the kernel declares, and lead it to no memory but live buffers.
    pub unsafe fn launch(
        &self,
        name: &str,
        threads: usize,
        arguments: &mut [*mut c_void],
    ) -> Result<(), Error> {
        // The driver refuses a grid that is too large.
        let blocks = u32::try_from(threads.div_ceil(BLOCK)).unwrap_or(u32::MAX);
        if blocks == 0 {
            return Ok(());
        }
        let (grid, block, stream) = ((blocks, 1, 1), (BLOCK as u32, 1, 1), result::stream::null());
        // SAFETY: the module is loaded, and the caller answers for the rest.
        self.call(name, || unsafe {
            let kernel = result::module::get_function(self.module, CString::new(name).unwrap_or_default())?;
            result::launch_kernel(kernel, grid, block, 0, stream, arguments)
        })
    }

    fn call<T>(&self, purpose: &str, call: impl FnOnce() -> Result<T, DriverError>) -> Result<T, Error> {
        self.enter().and_then(|()| call()).map_err(|cause| failure(purpose, cause))
    }

    fn enter(&self) -> Result<(), DriverError> {
        // SAFETY: the context is retained until this is dropped.
        unsafe { result::ctx::set_current(self.handle) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every buffer holds the context, so none is left, and each waited for the device as it was freed.
        unsafe {
            if !self.module.is_null() {
                _ = self.enter().and_then(|()| result::module::unload(self.module));
            }
            _ = result::primary_ctx::release(self.card);
        }
    }
}

/// Memory on the device.
pub struct Buffer {
    context: Arc<Context>,
    pub address: u64,
    pub bytes: usize,
}

impl Buffer {
    pub fn zeros(context: &Arc<Context>, purpose: &str, bytes: usize) -> Result<Self, Error> {
        const FULL: DriverError = DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY);
        let allowed = if bytes <= context.allowance() { context.enter() } else { Err(FULL) };
        // SAFETY: the memory is cleared before anything reads it. The driver refuses a size of 0.
        let address = match allowed.and_then(|()| unsafe { result::malloc_sync(bytes.max(1)) }) {
            Err(FULL) => return Err(shortage(purpose, bytes, context.free_bytes()?)),
            outcome => outcome.map_err(|cause| failure("allocate", cause))?,
        };
        context.held.fetch_add(bytes, Ordering::Relaxed);
        let buffer = Self { context: context.clone(), address, bytes };
        // SAFETY: it has this many bytes.
        context.call("clear memory", || unsafe { result::memset_d8_sync(address, 0, bytes) })?;
        Ok(buffer)
    }

    pub fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Error> {
        let address = self.at(offset, bytes.len());
        // SAFETY: the range lies in the buffer.
        self.context.call("upload", || unsafe { result::memcpy_htod_sync(address, bytes) })
    }

    /// Waits for the device.
    pub fn read(&self, offset: usize, words: &mut [f32]) -> Result<(), Error> {
        let address = self.at(offset, size_of_val(words));
        // SAFETY: the range lies in the buffer, and any bits make a float.
        self.context.call("read back", || unsafe { result::memcpy_dtoh_sync(words, address) })
    }

    /// Starts with all that a smaller buffer holds.
    pub fn copy_from(&self, smaller: &Self) -> Result<(), Error> {
        let address = self.at(0, smaller.bytes);
        // SAFETY: the range lies in both.
        self.context
            .call("copy", || unsafe { result::memcpy_dtod_sync(address, smaller.address, smaller.bytes) })
    }

    fn at(&self, offset: usize, bytes: usize) -> u64 {
        assert!(offset + bytes <= self.bytes, "a copy lies within its buffer");
        self.address + offset as u64
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.context.enter().and_then(|()| result::ctx::synchronize());
        // SAFETY: it is freed once, and no kernel is still running.
        _ = unsafe { result::free_sync(self.address) };
        self.context.held.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

pub fn shortage(purpose: &str, bytes: usize, free: usize) -> Error {
    Error::Memory {
        bytes,
        purpose: purpose.into(),
        cause: format!("the device is full, with {free} bytes free"),
    }
}

fn failure(purpose: &str, cause: DriverError) -> Error {
    let message = format!("the cuda device failed ({purpose}): {}", explain(cause));
    log::error!("{message}");
    Error::Device(message)
}

fn explain(cause: DriverError) -> String {
    cause.error_string().map_or(format!("{:?}", cause.0), |text| text.to_string_lossy().into_owned())
}
