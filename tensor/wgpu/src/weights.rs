//! Binds the weights that other programs have on the device, and uploads the rest.

use std::collections::HashMap;
use std::num::NonZero;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, Value, ValueId};
use kvern_plan::{Error, SharedWeights, first_values, stored_weight};

use crate::Gpu;
use crate::device::{Buffer, STORAGE};
use crate::launch::Resource;
use crate::layout::Layout;
use crate::native::Shared;
use crate::upload::{UPLOAD_BYTES, Uploader};

/// A weight or a constant. Only a weight in planes may have more than one buffer.
pub type Pieces = Vec<Buffer>;

/// A graph's weights and constants, with their memory taken.
pub struct Reserved<'a> {
    gpu: &'a Gpu,
    graph: &'a Graph,
    source: &'a dyn TensorSource,
    found: HashMap<Resource, Arc<Pieces>>,
    empty: Vec<(Resource, &'a Value, Pieces)>,
}

impl<'a> Reserved<'a> {
    pub fn new(
        gpu: &'a Gpu,
        graph: &'a Graph,
        resources: &[(Resource, ValueId)],
        source: &'a dyn TensorSource,
    ) -> Result<Self, Error> {
        let mut reserved = Self { gpu, graph, source, found: HashMap::new(), empty: Vec::new() };
        for &(resource, id) in resources {
            let value = &graph[id];
            if let Some(copy) = on_device(gpu, source, resource, value) {
                reserved.found.insert(resource, copy);
                continue;
            }
            let take = |bytes| match gpu.settings.is_unified {
                true => gpu
                    .counted(&value.name, bytes, STORAGE, |wanted| Some(Shared::new(&gpu.device, wanted)?.0)),
                false => gpu.buffer(&value.name, bytes, STORAGE),
            };
            let pieces = piece_sizes(gpu, resource, value).into_iter().map(take);
            reserved.empty.push((resource, value, pieces.collect::<Result<_, _>>()?));
        }
        Ok(reserved)
    }

    /// Fills them, and those of these `states` that do not start as zeros.
    pub fn upload<'b>(
        mut self,
        states: impl Iterator<Item = (ValueId, &'b Buffer)>,
    ) -> Result<HashMap<Resource, Arc<Pieces>>, Error> {
        let mut loaded = Vec::new();
        for (id, buffer) in states {
            loaded.extend(first_values(self.source, &self.graph[id])?.map(|stored| (stored, buffer)));
        }
        let staged = if self.gpu.settings.is_unified {
            self.fill_in_place()?;
            &[]
        } else {
            &self.empty[..]
        };
        let targets = staged.iter().flat_map(|(.., pieces)| pieces).chain(loaded.iter().map(|pair| pair.1));
        let mut uploader = Uploader::new(self.gpu, bytes_in(targets))?;
        for (stored, buffer) in loaded {
            uploader.write(buffer, 0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
        }
        for empty in staged {
            self.fill(empty, |buffer, offset, bytes| uploader.write(buffer, offset, bytes))?;
        }
        uploader.flush()?;

        for (resource, value, pieces) in std::mem::take(&mut self.empty) {
            let bytes = bytes_in(pieces.iter());
            let copy = match shared(self.gpu, self.source, resource, value) {
                Some(shared) => shared.publish(value, pieces, bytes),
                None => Arc::new(pieces),
            };
            self.found.insert(resource, copy);
        }
        Ok(self.found)
    }

    /// Each core takes one weight after another.
    fn fill_in_place(&self) -> Result<(), Error> {
        let write = |buffer: &Buffer, offset: usize, bytes: &[u8]| {
            #[allow(unsafe_code, reason = "it writes to the device's memory")]
            // SAFETY: on unified memory these are made by `Shared::new`. None is bound yet, and each has one thread.
            let outcome =
                unsafe { Shared(wgpu::Buffer::clone(buffer)).write(&self.gpu.device, offset, bytes) };
            outcome.map_err(|error| Error::Device(format!("cannot reach the device's memory: {error}")))
        };
        let next = AtomicUsize::new(0);
        let work = || {
            let mut taken = std::iter::from_fn(|| self.empty.get(next.fetch_add(1, Ordering::Relaxed)));
            taken.try_for_each(|empty| self.fill(empty, write))
        };
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        thread::scope(|scope| {
            let helpers = Vec::from_iter((1..cores.min(self.empty.len())).map(|_| scope.spawn(work)));
            work()?;
            helpers
                .into_iter()
                .try_for_each(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    fn fill(
        &self,
        (resource, value, pieces): &(Resource, &Value, Pieces),
        mut write: impl FnMut(&Buffer, usize, &[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        if let Origin::Constant(numbers) = &value.origin {
            return write(&pieces[0], 0, cast_slice(numbers));
        }
        let data = stored_weight(self.source, value)?.data;
        if let Resource::Value(_) = resource {
            return write(&pieces[0], 0, cast_slice(&value.dtype.decode_to_vec(&data)));
        }
        let layout = Layout::of(value);
        for (piece, buffer) in layout.pieces(self.gpu.settings.kernels.piece_bytes).zip(pieces) {
            layout.arrange(&data, &piece, UPLOAD_BYTES, |offset, bytes| write(buffer, offset, bytes))?;
        }
        data.release();
        Ok(())
    }
}

/// What a weight or a constant would add to the device's memory.
pub fn missing_bytes(gpu: &Gpu, source: &dyn TensorSource, resource: Resource, value: &Value) -> usize {
    on_device(gpu, source, resource, value)
        .map_or_else(|| piece_sizes(gpu, resource, value).iter().sum(), |_| 0)
}

fn piece_sizes(gpu: &Gpu, resource: Resource, value: &Value) -> Vec<usize> {
    let Resource::Planes(_) = resource else { return vec![value.max_bytes()] };
    let layout = Layout::of(value);
    layout.pieces(gpu.settings.kernels.piece_bytes).map(|piece| layout.piece_bytes(&piece)).collect()
}

fn on_device(gpu: &Gpu, source: &dyn TensorSource, resource: Resource, value: &Value) -> Option<Arc<Pieces>> {
    shared(gpu, source, resource, value)?.find(value)
}

/// `None` for a constant, which is the graph's own.
fn shared<'a>(
    gpu: &Gpu,
    source: &'a dyn TensorSource,
    resource: Resource,
    value: &Value,
) -> Option<SharedWeights<'a>> {
    let form = if let Resource::Planes(_) = resource { "planes" } else { "floats" };
    (value.origin == Origin::Weight).then_some(SharedWeights { source, device: gpu.id(), form })
}

fn bytes_in<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> usize {
    buffers.map(|buffer| buffer.size() as usize).sum()
}
