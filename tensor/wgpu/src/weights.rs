//! Binds the weights that other programs have on the device, and uploads the rest.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, Value, ValueId};
use kvern_plan::{Error, SharedWeights, first_values, stored_weight};

use crate::Gpu;
use crate::device::{Buffer, STORAGE};
use crate::launch::Resource;
use crate::layout::Layout;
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
        resources: impl Iterator<Item = (Resource, ValueId)>,
        source: &'a dyn TensorSource,
    ) -> Result<Self, Error> {
        let mut reserved = Self { gpu, graph, source, found: HashMap::new(), empty: Vec::new() };
        let mut seen = HashSet::new();
        for (resource, id) in resources.filter(|&(resource, _)| seen.insert(resource)) {
            let value = &graph[id];
            if let Some(copy) = reserved.shared(resource, value).and_then(|shared| shared.find(value)) {
                reserved.found.insert(resource, copy);
                continue;
            }
            let sizes = if let Resource::Planes(_) = resource {
                let layout = Layout::of(value);
                layout.pieces(gpu.settings.piece_bytes).map(|piece| layout.piece_bytes(&piece)).collect()
            } else {
                vec![value.max_bytes()]
            };
            let pieces = sizes.into_iter().map(|bytes| gpu.buffer(&value.name, bytes, STORAGE));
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
        let targets =
            self.empty.iter().flat_map(|(.., pieces)| pieces).chain(loaded.iter().map(|pair| pair.1));
        let mut uploader = Uploader::new(self.gpu, bytes_in(targets))?;
        for (stored, buffer) in loaded {
            uploader.write(buffer, 0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
        }
        for (resource, value, pieces) in &self.empty {
            self.fill(&mut uploader, *resource, value, pieces)?;
        }
        uploader.flush()?;

        for (resource, value, pieces) in std::mem::take(&mut self.empty) {
            let bytes = bytes_in(pieces.iter());
            let copy = match self.shared(resource, value) {
                Some(shared) => shared.publish(value, pieces, bytes),
                None => Arc::new(pieces),
            };
            self.found.insert(resource, copy);
        }
        Ok(self.found)
    }

    fn fill(
        &self,
        uploader: &mut Uploader,
        resource: Resource,
        value: &Value,
        pieces: &[Buffer],
    ) -> Result<(), Error> {
        if let Origin::Constant(numbers) = &value.origin {
            return uploader.write(&pieces[0], 0, cast_slice(numbers));
        }
        let data = stored_weight(self.source, value)?.data;
        if let Resource::Value(_) = resource {
            return uploader.write(&pieces[0], 0, cast_slice(&value.dtype.decode_to_vec(&data)));
        }
        let layout = Layout::of(value);
        for (piece, buffer) in layout.pieces(self.gpu.settings.piece_bytes).zip(pieces) {
            layout.arrange(&data, &piece, UPLOAD_BYTES, |offset, bytes| {
                uploader.write(buffer, offset, bytes)
            })?;
        }
        data.release();
        Ok(())
    }

    /// `None` for a constant, which is the graph's own.
    fn shared(&self, resource: Resource, value: &Value) -> Option<SharedWeights<'a>> {
        let form = if let Resource::Planes(_) = resource { "planes" } else { "floats" };
        (value.origin == Origin::Weight).then_some(SharedWeights {
            source: self.source,
            device: self.gpu.id(),
            form,
        })
    }
}

fn bytes_in<'a>(buffers: impl Iterator<Item = &'a Buffer>) -> usize {
    buffers.map(|buffer| buffer.size() as usize).sum()
}
