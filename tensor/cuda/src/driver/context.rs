//! A started card, with the modules that have been loaded on it.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys::{self, CUfunction_attribute::*};
use cudarc::driver::{CudaContext, CudaFunction, CudaModule};
use cudarc::nvrtc::Ptx;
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
    pub(super) inner: Arc<CudaContext>,
    /// What the size of memory that is mapped must be a multiple of, if the driver can map any.
    granule: Option<usize>,
    modules: Mutex<HashMap<Module, Loaded>>,
    /// The most bytes that kvern may take, and those in all its buffers.
    allowed: usize,
    pub(super) held: AtomicUsize,
}

struct Loaded {
    module: Arc<CudaModule>,
    /// Each with the most shared memory that it has been allowed.
    kernels: HashMap<String, (CudaFunction, usize)>,
}

impl Context {
    pub fn start(card: &Card) -> Result<Arc<Self>, Error> {
        let (allowed, tuning) =
            (bytes_in("KVERN_GPU_MEMORY").map_err(Error::Device)?, Tuning::from_environment()?);
        let inner = CudaContext::new(card.number).map_err(|cause| failure("start", cause))?;
        // SAFETY: the events would order uses of cudarc's own buffers, and there are none.
        unsafe { inner.disable_event_tracking() };
        let (card, modules) = (card.clone(), Mutex::default());
        let mut context = Self { card, tuning, inner, granule: None, modules, allowed, held: 0.into() };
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
        let image = Ptx::from_binary(image);
        let loaded = self.call("load the kernels", || self.inner.load_module(image))?;
        // Another thread may have been quicker.
        self.modules().entry(module.clone()).or_insert(Loaded { module: loaded, kernels: HashMap::new() });
        Ok(())
    }

    /// A kernel that may have so much shared memory. It lasts as long as the context.
    pub(super) fn kernel(
        &self,
        module: &Module,
        name: &str,
        shared_bytes: usize,
    ) -> Result<sys::CUfunction, Error> {
        let known = self.modules().get(module).and_then(|loaded| loaded.kernels.get(name).cloned());
        if let Some((kernel, _)) = known.filter(|&(_, allowed)| allowed >= shared_bytes) {
            return Ok(kernel.cu_function());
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
            let kernel = loaded.module.load_function(name)?;
            for (which, value) in settings.into_iter().flatten() {
                kernel.set_attribute(which, value as i32)?;
            }
            let handle = kernel.cu_function();
            loaded.kernels.insert(name.into(), (kernel, allowed));
            Ok(handle)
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
        self.inner.bind_to_thread()
    }
}
