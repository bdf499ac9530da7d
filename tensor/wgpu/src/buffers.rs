//! A program's memory on the device: its plan's buffers, its weights, and state that grows as it is used.

use std::collections::HashMap;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, ValueId};
use kvern_plan::{Error, Growth, Plan, first_values, stored_weight};
use wgpu::BufferUsages;

use crate::Gpu;
use crate::device::Buffer;

use crate::launch::{Launch, Resource};
use crate::layout::Layout;
use crate::shader::count_bytes;

const STORAGE: BufferUsages =
    BufferUsages::STORAGE.union(BufferUsages::COPY_SRC).union(BufferUsages::COPY_DST);
/// Uploads wait after this many bytes, so that weights are never in the host's memory a second time.
const UPLOAD_BYTES: usize = 32 << 20;

pub struct Buffers {
    gpu: Gpu,
    pub counts: Buffer,
    pub fault: Buffer,
    planned: Vec<Buffer>,
    /// Weights, constants and state. Only a weight in planes may have more than one buffer.
    lasting: HashMap<Resource, Vec<Buffer>>,
}

impl Buffers {
    /// Takes all the memory, so that a lack of it shows before anything is uploaded.
    pub fn allocate(
        gpu: &Gpu,
        plan: &Plan<Vec<Launch>>,
        resources: impl Iterator<Item = Resource>,
        growth: &Growth,
    ) -> Result<Self, Error> {
        let graph = plan.graph();
        let planned = plan.buffers().iter().map(|&bytes| gpu.buffer("intermediate results", bytes, STORAGE));
        let mut buffers = Self {
            gpu: gpu.clone(),
            counts: gpu.buffer(
                "counts",
                count_bytes(graph),
                BufferUsages::UNIFORM | BufferUsages::COPY_DST,
            )?,
            fault: gpu.buffer("faults", 4, STORAGE)?,
            planned: planned.collect::<Result<_, _>>()?,
            lasting: HashMap::new(),
        };
        for resource in resources.chain(graph.states().map(|(id, _)| Resource::Value(id))) {
            let (id, sizes) = match resource {
                _ if buffers.lasting.contains_key(&resource) => continue,
                Resource::Value(id) if plan.place(id).is_none() && graph.owner(id) == id => {
                    (id, vec![growth.bytes(graph, id)])
                }
                Resource::Planes(id) => {
                    let layout = Layout::of(&graph[id]);
                    (
                        id,
                        layout
                            .pieces(gpu.settings.piece_bytes)
                            .map(|piece| layout.piece_bytes(&piece))
                            .collect(),
                    )
                }
                _ => continue,
            };
            let pieces = sizes.into_iter().map(|bytes| gpu.buffer(&graph[id].name, bytes, STORAGE));
            buffers.lasting.insert(resource, pieces.collect::<Result<_, _>>()?);
        }
        let (room, part) = (growth.headroom(graph), gpu.settings.binding_bytes);
        let trial =
            (0..room).step_by(part).map(|at| gpu.buffer("a cache to grow", part.min(room - at), STORAGE));
        trial.collect::<Result<Vec<_>, _>>()?;
        Ok(buffers)
    }

    /// Fills the weights, the constants and the state that does not start as zeros.
    pub fn upload(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<(), Error> {
        let (gpu, mut waiting) = (&self.gpu, 0);
        let mut write = |buffer: &Buffer, offset: usize, bytes: &[u8]| {
            gpu.queue.write_buffer(buffer, offset as u64, bytes);
            waiting += bytes.len();
            if waiting < UPLOAD_BYTES {
                return Ok(());
            }
            waiting = 0;
            gpu.queue.submit([]);
            gpu.wait()
        };
        for (id, value) in graph.values() {
            if let Some(pieces) = self.lasting.get(&Resource::Planes(id)) {
                let (layout, data) = (Layout::of(value), stored_weight(weights, value)?.data);
                for (piece, buffer) in layout.pieces(gpu.settings.piece_bytes).zip(pieces) {
                    layout
                        .arrange(&data, &piece, UPLOAD_BYTES, |offset, bytes| write(buffer, offset, bytes))?;
                }
                data.release();
            }
            let Some([buffer]) = self.lasting.get(&Resource::Value(id)).map(Vec::as_slice) else { continue };
            let stored = match &value.origin {
                Origin::Constant(numbers) => write(buffer, 0, cast_slice(numbers)).map(|()| None)?,
                Origin::Weight => Some(stored_weight(weights, value)?),
                _ => first_values(weights, value)?,
            };
            if let Some(stored) = stored {
                write(buffer, 0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
            }
        }
        Ok(())
    }

    /// The buffer that holds a value's elements.
    pub fn of(&self, plan: &Plan<Vec<Launch>>, value: ValueId) -> &Buffer {
        match plan.place(value) {
            Some(place) => &self.planned[place.buffer],
            None => &self.lasting[&Resource::Value(plan.graph().owner(value))][0],
        }
    }

    pub fn pieces(&self, weight: ValueId) -> &[Buffer] {
        &self.lasting[&Resource::Planes(weight)]
    }

    pub fn scratch(&self, plan: &Plan<Vec<Launch>>, step: usize) -> &Buffer {
        &self.planned[plan.scratch(step).expect("a step that binds scratch has asked for some").buffer]
    }

    /// Moves some state to a larger buffer.
    pub fn resize(&mut self, graph: &Graph, state: ValueId, bytes: usize) -> Result<(), Error> {
        let (gpu, resource) = (&self.gpu, Resource::Value(state));
        let (old, new) = (&self.lasting[&resource][0], gpu.buffer(&graph[state].name, bytes, STORAGE)?);
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(old, 0, &new, 0, old.size());
        gpu.queue.submit([encoder.finish()]);
        self.lasting.insert(resource, vec![new]);
        Ok(())
    }
}
