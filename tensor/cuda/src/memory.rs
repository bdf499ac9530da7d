//! A program's memory on the device: its plan's buffer, its weights, and state that grows as it is used.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Origin, ValueId};
use kvern_plan::{Error, Growth, Input, Place, Plan, first_values, stored_weight};

use crate::driver::{Buffer, Stream, shortage};
use crate::packing::Layout;
use crate::steps::Kernel;

/// What the fault word holds until a kernel lowers it to its node's index.
pub const NO_FAULT: i32 = i32::MAX;
pub const ALIGNMENT: usize = 256;
/// No launch counts the arrivals of more groups of blocks for each multiprocessor.
const COUNTERS: usize = 64;

pub struct Memory {
    pub fault: Buffer,
    pub counters: Buffer,
    planned: Vec<Buffer>,
    /// Weights and constants share a buffer, since the driver rounds each up to megabytes.
    fixed: Buffer,
    offsets: HashMap<ValueId, usize>,
    states: HashMap<ValueId, Buffer>,
    growth: Growth,
}

impl Memory {
    /// Takes all the memory first, so that a lack of it shows before anything is uploaded.
    pub fn new(
        stream: &Arc<Stream>,
        plan: &Plan<Kernel>,
        packed: &HashMap<ValueId, Layout>,
        weights: &dyn TensorSource,
    ) -> Result<Self, Error> {
        let (graph, context) = (plan.graph(), &stream.context);
        let planned =
            plan.buffers().iter().map(|&bytes| Buffer::zeros(stream, "intermediate results", bytes));
        let planned = planned.collect::<Result<_, _>>()?;

        let mut used: Vec<_> = graph.nodes().iter().flat_map(Node::values).collect();
        used.retain(|&id| matches!(graph[id].origin, Origin::Weight | Origin::Constant(_)));
        used.sort();
        used.dedup();
        let (mut offsets, mut bytes) = (HashMap::new(), 0);
        for &id in &used {
            offsets.insert(id, bytes);
            bytes += packed
                .get(&id)
                .map_or(graph[id].max_bytes(), |layout| layout.bytes())
                .next_multiple_of(ALIGNMENT);
        }
        let fixed = Buffer::zeros(stream, "weights", bytes)?;

        let growth = Growth::new(graph, weights, |pages| pages.max_bytes() / pages.shape[0].max());
        let mut states = HashMap::new();
        for (id, _) in graph.states() {
            let (state, bytes) = (&graph[id], growth.bytes(graph, id));
            let mut buffer = Buffer::growing(
                stream,
                &state.name,
                if bytes < state.max_bytes() { state.max_bytes() } else { 0 },
            )?;
            buffer.grow(&state.name, bytes)?;
            states.insert(id, buffer);
        }
        let fault = Buffer::zeros(stream, "faults", 4)?;
        let counters = Buffer::zeros(stream, "counters", 4 * COUNTERS * context.card.multiprocessors)?;
        let (room, free) = (growth.headroom(graph), context.free_bytes()?);
        if free < room {
            return Err(shortage("a cache to grow", room, free));
        }
        let memory = Self { fault, counters, planned, fixed, offsets, states, growth };
        memory.upload(stream, graph, &used, packed, weights).map(|()| memory)
    }

    fn upload(
        &self,
        stream: &Arc<Stream>,
        graph: &Graph,
        fixed: &[ValueId],
        packed: &HashMap<ValueId, Layout>,
        weights: &dyn TensorSource,
    ) -> Result<(), Error> {
        let largest = fixed.iter().filter_map(|id| packed.get(id)).map(|layout| layout.piece_bytes()).max();
        let piece = Buffer::zeros(stream, "packing weights", largest.unwrap_or(0))?;
        for id in fixed {
            if let Origin::Constant(numbers) = &graph[*id].origin {
                self.fixed.write(self.offsets[id], cast_slice(numbers))?;
                continue;
            }
            let data = stored_weight(weights, &graph[*id])?.data;
            match packed.get(id) {
                Some(layout) => layout.upload(stream, &data, &piece, &self.fixed, self.offsets[id])?,
                None => self.fixed.write(self.offsets[id], &data)?,
            }
            data.release();
        }
        for (&id, buffer) in &self.states {
            if let Some(stored) = first_values(weights, &graph[id])? {
                buffer.write(0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
            }
        }
        self.fault.write(0, &NO_FAULT.to_le_bytes())
    }

    /// The buffer that holds a value other than an input, and where in it that starts.
    pub fn of(&self, plan: &Plan<Kernel>, value: ValueId) -> (&Buffer, usize) {
        match (plan.place(value), self.offsets.get(&value)) {
            (Some(place), _) => (&self.planned[place.buffer], place.offset),
            (_, Some(&offset)) => (&self.fixed, offset),
            _ => (&self.states[&plan.graph().owner(value)], 0),
        }
    }

    pub fn planned(&self, place: Place) -> u64 {
        self.planned[place.buffer].address + place.offset as u64
    }

    /// The bytes of a state that runs have had room made for.
    pub fn held(&self, graph: &Graph, state: ValueId) -> usize {
        self.growth.bytes(graph, graph.owner(state))
    }

    /// Grows state to what a run reaches, and calls `moved` if that changes an address.
    pub fn grow(&mut self, graph: &Graph, inputs: &[Input], mut moved: impl FnMut()) -> Result<(), Error> {
        self.growth.prepare(graph, inputs, |id, bytes| {
            let buffer = self.states.get_mut(&id).expect("each state has a buffer");
            let (before, outcome) = (buffer.address, buffer.grow(&graph[id].name, bytes));
            if buffer.address != before {
                moved();
            }
            outcome
        })
    }
}
