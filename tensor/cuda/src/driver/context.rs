//! A started card, with the modules that have been loaded on it.

use std::collections::{HashMap, HashSet};
use std::ffi::CString;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUfunction_attribute::*};
use kvern_base::bytes_in;
use kvern_plan::Error;

use super::{Card, failure};
use crate::source::Module;
use crate::tuning::Tuning;

/// A kernel must ask for more shared memory than this.
const USUAL_SHARED_BYTES: usize = 48 << 10;

/// A card's primary context.
pub struct Context {
    pub card: Card,
    pub tuning: Tuning,
    handle: sys::CUcontext,
    /// What the size of memory that is mapped must be a multiple of, if the driver can map any.
    granule: Option<usize>,
    modules: Mutex<HashMap<Module, Loaded>>,
    /// The most bytes that kvern may take, and those in all its buffers.
    allowed: usize,
    pub(super) held: AtomicUsize,
}

struct Loaded {
    handle: sys::CUmodule,
    /// Each with the most shared memory that it has been allowed.
    kernels: HashMap<String, (sys::CUfunction, usize)>,
}

// SAFETY: the driver is thread-safe, and each call first makes the context its thread's.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub fn start(card: &Card) -> Result<Arc<Self>, Error> {
        let (allowed, tuning) =
            (bytes_in("KVERN_GPU_MEMORY").map_err(Error::Device)?, Tuning::from_environment()?);
        // SAFETY: the handle is the driver's own.
        let handle =
            unsafe { result::primary_ctx::retain(card.handle) }.map_err(|cause| failure("start", cause))?;
        let (card, modules) = (card.clone(), Mutex::default());
        let mut context = Self { card, tuning, handle, granule: None, modules, allowed, held: 0.into() };
        if context.card.can_map_memory {
            const LEAST: sys::CUmemAllocationGranularity_flags =
                sys::CUmemAllocationGranularity_flags::CU_MEM_ALLOC_GRANULARITY_MINIMUM;
            let (kind, mut granule) = (context.card.memory_kind(), 0);
            context.call("start", || {
                // SAFETY: the pointers are to what the driver expects.
                unsafe { sys::cuMemGetAllocationGranularity(&mut granule, &kind, LEAST) }.result()
            })?;
            context.granule = Some(granule);
        }
        Ok(Arc::new(context))
    }

    pub fn free_bytes(&self) -> Result<usize, Error> {
        Ok(self.call("measure its memory", result::mem_get_info)?.0.min(self.allowance()))
    }

    /// The granule, if a buffer that grows so is worth reserving addresses for.
    pub(super) fn granule_for(&self, first: usize, most: usize) -> Option<usize> {
        self.granule.filter(|granule| first < most && most > 2 * granule)
    }

    /// What such a buffer takes at first.
    pub fn first_bytes(&self, first: usize, most: usize) -> usize {
        first.next_multiple_of(self.granule_for(first, most).unwrap_or(1))
    }

    pub(super) fn allowance(&self) -> usize {
        self.allowed.saturating_sub(self.held.load(Ordering::Relaxed))
    }

    /// Compiles those that are new, on every core, and loads all that can be.
    pub fn load<'m>(&self, modules: impl IntoIterator<Item = &'m Module>) -> Result<(), Error> {
        let new: HashSet<_> =
            modules.into_iter().filter(|module| !self.modules().contains_key(module)).collect();
        let workers = thread::available_parallelism().map_or(1, usize::from).min(new.len());
        let queue = Mutex::new(new.into_iter());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || std::iter::from_fn(next).map(|module| self.load_one(module)).fold(Ok(()), Result::and);
        thread::scope(|scope| {
            let others: Vec<_> = (1..workers).map(|_| scope.spawn(work)).collect();
            let own = work();
            others
                .into_iter()
                .map(|other| other.join().expect("compiling does not panic"))
                .fold(own, Result::and)
        })
    }

    fn load_one(&self, module: &Module) -> Result<(), Error> {
        let image = self.card.compiler.image(module, self.card.capability)?;
        // SAFETY: the image is whole, and NVRTC's.
        let handle =
            self.call("load the kernels", || unsafe { result::module::load_data(image.as_ptr().cast()) })?;
        let mut modules = self.modules();
        if modules.entry(module.clone()).or_insert(Loaded { handle, kernels: HashMap::new() }).handle
            != handle
        {
            // SAFETY: another thread was quicker, so nothing has seen this one.
            _ = unsafe { result::module::unload(handle) };
        }
        Ok(())
    }

    /// A kernel that may have so much shared memory. It lasts as long as the context.
    pub(super) fn kernel(
        &self,
        module: &Module,
        name: &str,
        shared_bytes: usize,
    ) -> Result<sys::CUfunction, Error> {
        let known = self.modules().get(module).and_then(|loaded| loaded.kernels.get(name).copied());
        if let Some((kernel, _)) = known.filter(|&(_, allowed)| allowed >= shared_bytes) {
            return Ok(kernel);
        }
        self.load([module])?;
        self.call(name, || {
            let mut modules = self.modules();
            let loaded = modules.get_mut(module).expect("modules stay loaded");
            let allowed =
                loaded.kernels.get(name).map_or(USUAL_SHARED_BYTES, |known| known.1).max(shared_bytes);
            let settings = [
                (allowed > USUAL_SHARED_BYTES)
                    .then_some((CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, allowed)),
                (self.tuning.carveout > 0)
                    .then_some((CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, self.tuning.carveout)),
            ];
            // SAFETY: the module is loaded.
            let kernel = unsafe {
                result::module::get_function(loaded.handle, CString::new(name).unwrap_or_default())
            }?;
            for (which, value) in settings.into_iter().flatten() {
                // SAFETY: the kernel is that module's.
                unsafe { sys::cuFuncSetAttribute(kernel, which, value as i32) }.result()?;
            }
            loaded.kernels.insert(name.into(), (kernel, allowed));
            Ok(kernel)
        })
    }

    fn modules(&self) -> MutexGuard<'_, HashMap<Module, Loaded>> {
        self.modules.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn call<T>(
        &self,
        purpose: &str,
        call: impl FnOnce() -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.enter().and_then(|()| call()).map_err(|cause| failure(purpose, cause))
    }

    pub(super) fn enter(&self) -> Result<(), DriverError> {
        // SAFETY: the context is retained until this is dropped.
        unsafe { result::ctx::set_current(self.handle) }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        // SAFETY: every stream holds the context, so none is left, and each waited for its work as it was dropped.
        unsafe {
            for loaded in self.modules().values() {
                _ = self.enter().and_then(|()| result::module::unload(loaded.handle));
            }
            _ = result::primary_ctx::release(self.card.handle);
        }
    }
}
