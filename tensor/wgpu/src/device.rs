//! A started adapter as a [`Backend`], and how its failures become errors.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use kvern_base::log::{self, Level};
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node};
use kvern_plan::{Backend, Budget, Error, Growth, Part, Prepared, Program};
use wgpu::{BufferUsages, ErrorFilter};

use crate::program::{Loaded, Planned};
use crate::settings::Settings;
use crate::upload::UPLOAD_BYTES;
use crate::{Adapter, Api, kernels, messages, native};

/// The uses of a buffer that kernels bind.
pub const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);

/// A GPU. Clones share it.
#[derive(Clone)]
pub struct Gpu {
    api: Api,
    /// Names the adapter and its driver.
    pub(crate) identity: Arc<str>,
    adapter: wgpu::Adapter,
    pub(crate) device: wgpu::Device,
    pub(crate) queue: wgpu::Queue,
    pub(crate) settings: Settings,
    /// Why the device was lost.
    loss: Arc<OnceLock<String>>,
    /// The bytes in all its [`Buffer`]s.
    held: Arc<AtomicUsize>,
}

/// Memory on the device, which is counted until it is dropped.
pub struct Buffer {
    inner: wgpu::Buffer,
    held: Arc<AtomicUsize>,
}

impl Gpu {
    /// Starts an adapter.
    pub fn open(adapter: &Adapter) -> Result<Self, Error> {
        let &Adapter { api, settings, .. } = adapter;
        let started = pollster::block_on(adapter.inner.request_device(&wgpu::DeviceDescriptor {
            label: Some("kvern"),
            required_features: settings.required(),
            #[allow(unsafe_code, reason = "wgpu calls cooperative matrices experimental")]
            // SAFETY: their loads and stores are of workgroup memory, at places that constants bound.
            experimental_features: unsafe { wgpu::ExperimentalFeatures::enabled() },
            required_limits: adapter.inner.limits(),
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        }));
        messages::deliver(Level::Error);
        let description = adapter.description();
        let (device, queue) =
            started.map_err(|error| Error::Device(format!("cannot start {description}: {error}")))?;
        log::debug!("{} runs on {description}", api.name());
        let loss = Arc::new(OnceLock::new());
        let record = loss.clone();
        device.set_device_lost_callback(move |reason, text| _ = record.set(format!("{reason:?} {text}")));
        // Calls are guarded. But wgpu's own handler would panic, should one not be.
        device.on_uncaptured_error(Arc::new(|error| ::log::error!(target: "wgpu", "{error}")));
        Ok(Self {
            api,
            identity: adapter.identity().into(),
            adapter: adapter.inner.clone(),
            device,
            queue,
            settings,
            loss,
            held: Arc::default(),
        })
    }

    /// Does work on the device, and logs and returns any failure that wgpu reports of it.
    pub(crate) fn guarded<T>(&self, work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let scopes = filters.map(|filter| self.device.push_error_scope(filter));
        let outcome = work();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        messages::deliver(Level::Error);
        let name = self.name();
        let failure = match (self.loss.get(), errors.first()) {
            (Some(cause), _) => format!("the {name} device was lost: {}", cause.trim_end()),
            (None, Some(error)) => format!("the {name} device failed: {}", error.to_string().trim_end()),
            (None, None) => return outcome,
        };
        log::error!("{failure}");
        Err(Error::Device(failure))
    }

    /// Waits for all that has been submitted.
    pub(crate) fn wait(&self) -> Result<(), Error> {
        // The usual way to poll panics if the device is lost.
        let core = self.device.as_core().expect("native devices are wgpu-core's");
        let outcome = core.poll(wgpu::wgt::PollType::wait_indefinitely());
        outcome
            .map(drop)
            .map_err(|error| Error::Device(format!("the {} device failed: {error}", self.name())))
    }

    /// No other device has the same while any buffer of this one lasts.
    pub(crate) fn id(&self) -> usize {
        Arc::as_ptr(&self.held).addr()
    }

    pub(crate) fn holds(&self, buffer: &Buffer) -> bool {
        Arc::ptr_eq(&self.held, &buffer.held)
    }

    /// A buffer of zeros.
    pub(crate) fn buffer(&self, purpose: &str, bytes: usize, usage: BufferUsages) -> Result<Buffer, Error> {
        self.counted(purpose, bytes, usage, |descriptor| {
            let scope = self.device.push_error_scope(ErrorFilter::OutOfMemory);
            let buffer = self.device.create_buffer(descriptor);
            pollster::block_on(scope.pop()).is_none().then_some(buffer)
        })
    }

    /// Takes a buffer from `create`, if there is room.
    pub(crate) fn counted(
        &self,
        purpose: &str,
        bytes: usize,
        usage: BufferUsages,
        create: impl FnOnce(&wgpu::BufferDescriptor) -> Option<wgpu::Buffer>,
    ) -> Result<Buffer, Error> {
        let (bytes, binding_bytes) = (bytes.next_multiple_of(16), self.settings.kernels.binding_bytes);
        let refuse = |cause: String| Err(Error::Memory { bytes, purpose: purpose.into(), cause });
        if bytes > binding_bytes {
            return refuse(format!("the device's buffers hold at most {binding_bytes}"));
        }
        let descriptor = wgpu::BufferDescriptor {
            label: Some(purpose),
            size: bytes as u64,
            usage,
            mapped_at_creation: false,
        };
        let Some(inner) = (bytes <= self.free_bytes()).then(|| create(&descriptor)).flatten() else {
            return refuse(format!(
                "the device is full, with {} bytes taken",
                self.held.load(Ordering::Relaxed)
            ));
        };
        self.held.fetch_add(bytes, Ordering::Relaxed);
        Ok(Buffer { inner, held: self.held.clone() })
    }

    fn free_bytes(&self) -> usize {
        let held = self.held.load(Ordering::Relaxed);
        native::free_bytes(&self.adapter, held).min(self.settings.memory_bytes.saturating_sub(held))
    }

    fn load_planned(&self, planned: Planned, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(self.guarded(|| Loaded::new(self, planned, weights))?))
    }
}

impl Backend for Gpu {
    fn name(&self) -> &str {
        self.api.name()
    }

    fn can_run(&self, graph: &Graph, node: &Node) -> bool {
        kernels::can_run(graph, node)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        self.load_planned(Planned::new(self, graph, weights)?, weights)
    }

    fn prepare<'a>(&'a self, parts: &[Part], weights: &'a dyn TensorSource) -> Result<Prepared<'a>, Error> {
        let planned = parts.iter().map(|part| Planned::new(self, &part.graph, weights));
        let planned: Vec<_> = planned.collect::<Result<_, _>>()?;
        let own: usize = planned.iter().map(|part| part.bytes(self, weights)).sum();
        let growth: usize = planned.iter().map(|part| part.growth.headroom(part.plan.graph())).sum();
        let staged = if self.settings.is_unified { 0 } else { own.min(UPLOAD_BYTES) };
        let needed = own + growth.min(Growth::HEADROOM).max(staged);
        let load =
            move |_: &[Part]| planned.into_iter().map(|part| self.load_planned(part, weights)).collect();
        Ok(Prepared { budget: Some(Budget { needed, free: self.free_bytes() }), load: Box::new(load) })
    }

    fn free_memory(&self) -> Option<u64> {
        Some(self.free_bytes() as u64)
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        let plan = self.settings.kernels.plan(graph);
        let launches = plan.iter().flat_map(|plan| plan.steps()).flat_map(|step| &step.kernel);
        launches.map(|launch| launch.rounding).fold(0.0, f32::max)
    }
}

impl Deref for Buffer {
    type Target = wgpu::Buffer;

    fn deref(&self) -> &wgpu::Buffer {
        &self.inner
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.held.fetch_sub(self.inner.size() as usize, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests;
