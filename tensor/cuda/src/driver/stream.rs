//! A queue of work on a card, and recordings of such work as CUDA graphs.

use std::sync::Arc;
use std::{mem, ptr};

use cudarc::driver::result::{self, DriverError};
use cudarc::driver::sys;
use kvern_plan::Error;

use super::Context;
use crate::launch::Launch;

/// Its work happens in order, and waits for no other stream's.
pub struct Stream {
    pub context: Arc<Context>,
    handle: sys::CUstream,
}

// SAFETY: the driver is thread-safe.
unsafe impl Send for Stream {}
// SAFETY: as above.
unsafe impl Sync for Stream {}

impl Stream {
    pub fn new(context: &Arc<Context>) -> Result<Arc<Self>, Error> {
        let handle =
            context.call("start", || result::stream::create(result::stream::StreamKind::NonBlocking))?;
        Ok(Arc::new(Self { context: context.clone(), handle }))
    }

    /// Waits for all that has been queued.
    pub fn wait(&self) -> Result<(), Error> {
        // SAFETY: the stream is alive.
        self.call("run", |stream| unsafe { result::stream::synchronize(stream) })
    }

    /// For what is being freed, whether or not the device has failed.
    pub fn drain(&self) {
        // SAFETY: the stream is alive.
        _ = self.context.enter().and_then(|()| unsafe { result::stream::synchronize(self.handle) });
    }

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
            hStream: self.handle,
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
        // SAFETY: the stream is alive.
        self.call("record", |stream| unsafe { sys::cuStreamBeginCapture_v2(stream, MODE) }.result())?;
        let (queued, mut graph, mut handle) = (queue(), ptr::null_mut(), ptr::null_mut());
        // SAFETY: the stream is being captured, and nothing uses the graph once it has been instantiated.
        self.call("record", |stream| unsafe {
            sys::cuStreamEndCapture(stream, &mut graph).result()?;
            sys::cuGraphInstantiateWithFlags(&mut handle, graph, 0)
                .result()
                .and(sys::cuGraphDestroy(graph).result())
        })?;
        queued.and(Ok(Recording { stream: self.clone(), handle }))
    }

    pub(super) fn call<T>(
        &self,
        purpose: &str,
        call: impl FnOnce(sys::CUstream) -> Result<T, DriverError>,
    ) -> Result<T, Error> {
        self.context.call(purpose, || call(self.handle))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.drain();
        // SAFETY: it is destroyed once.
        _ = unsafe { result::stream::destroy(self.handle) };
    }
}

/// Launches with their arguments, which one call queues again.
pub struct Recording {
    stream: Arc<Stream>,
    handle: sys::CUgraphExec,
}

// SAFETY: the driver lets any one thread at a time use it.
unsafe impl Send for Recording {}

impl Recording {
    /// # Safety
    /// The recorded launches would be safe now.
    pub unsafe fn replay(&self) -> Result<(), Error> {
        // SAFETY: the graph is alive, and the caller answers for the rest.
        self.stream.call("replay", |stream| unsafe { sys::cuGraphLaunch(self.handle, stream) }.result())
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        self.stream.drain();
        // SAFETY: it is destroyed once.
        unsafe { sys::cuGraphExecDestroy(self.handle) };
    }
}
