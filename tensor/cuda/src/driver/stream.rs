//! A queue of work on a card, and recordings of such work as CUDA graphs.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::{CudaGraph, CudaStream, DriverError, sys};
use kvern_plan::Error;

use super::Context;
use crate::launch::Launch;

/// Its work happens in order, and waits for no other stream's.
pub struct Stream {
    inner: Arc<CudaStream>,
    pub context: Arc<Context>,
}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        let inner = context.call("start", || context.inner.new_stream())?;
        Ok(Arc::new(Self { inner, context: context.clone() }))
    }

    /// Waits for all that has been queued.
    pub fn wait(&self) -> Result<(), Error> {
        self.context.call("run", || self.inner.synchronize())
    }

    /// For what is being freed, whether or not the device has failed.
    pub fn drain(&self) {
        _ = self.inner.synchronize();
    }

    /// cudarc's own launch cannot ask for overlap with the kernel before.
    ///
    /// # Safety
    /// The arguments are what the kernel declares, and lead it to no memory but live buffers.
    pub unsafe fn launch(&self, mut launch: Launch) -> Result<(), Error> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let context = &self.context;
        let kernel = context.kernel(&launch.module, &launch.name, launch.shared_bytes)?;
        let overlaps = launch.waits_itself && context.card.can_overlap() && context.tuning.overlap > 0;
        // SAFETY: zeros are a valid attribute.
        let mut overlap: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
        overlap.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
        overlap.value.programmaticStreamSerializationAllowed = 1;
        // The driver refuses a grid that is too large.
        let [x, y, z] = launch.grid.map(|blocks| u32::try_from(blocks).unwrap_or(u32::MAX));
        let config = sys::CUlaunchConfig {
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: launch.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: launch.shared_bytes as u32,
            hStream: self.inner.cu_stream(),
            attrs: &mut overlap,
            numAttrs: overlaps.into(),
        };
        let mut arguments = launch.pointers();
        // SAFETY: the kernel is loaded, and the caller answers for the rest.
        context.call(&launch.name, || unsafe {
            sys::cuLaunchKernelEx(&config, kernel, arguments.as_mut_ptr(), ptr::null_mut()).result()
        })
    }

    /// Records the launches of `queue` instead of running them. They must all have run before.
    pub fn record(self: &Arc<Self>, queue: impl FnOnce() -> Result<(), Error>) -> Result<Recording, Error> {
        const MODE: sys::CUstreamCaptureMode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
        const NO_FLAGS: sys::CUgraphInstantiate_flags = sys::CUgraphInstantiate_flags_enum(0);
        self.context.call("record", || self.inner.begin_capture(MODE))?;
        let queued = queue();
        let graph = self.context.call("record", || self.inner.end_capture(NO_FLAGS))?;
        queued?;
        let graph = graph.ok_or_else(|| Error::Device("the cuda device recorded nothing".into()))?;
        Ok(Recording { stream: self.clone(), graph })
    }

    pub(super) fn call<T>(
        &self,
        purpose: &str,
        call: impl FnOnce(sys::CUstream) -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.context.call(purpose, || call(self.inner.cu_stream()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.drain();
    }
}

/// Launches with their arguments, which one call queues again.
pub struct Recording {
    stream: Arc<Stream>,
    graph: CudaGraph,
}

// SAFETY: the driver lets any one thread at a time use it.
unsafe impl Send for Recording {}

impl Recording {
    /// # Safety
    /// The recorded launches would be safe now.
    pub unsafe fn replay(&self) -> Result<(), Error> {
        self.stream.context.call("replay", || self.graph.launch())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stream.drain();
    }
}
