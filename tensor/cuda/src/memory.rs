//! A program's memory on the card: what it shares with others, its weights, and state that grows as it is used.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Origin, ValueId};
use kvern_plan::{Error, Input, first_values, stored_weight};

use crate::arrangement::{Arrangement, Working};
use crate::driver::{Buffer, Context, Stream};

/// What the fault word holds until a kernel lowers it to its node's index.
pub const NO_FAULT: i32 = i32::MAX;
/// No launch counts the arrivals of more groups of blocks for each multiprocessor.
const COUNTERS: usize = 64;

/// What programs that take turns can share, since nothing in it outlasts a run and the reading of its results.
pub struct Workspace {
    pub stream: Arc<Stream>,
    pub planned: Buffer,
    pub inputs: Buffer,
    pub fault: Buffer,
    pub counters: Buffer,
    streamed: Buffer,
    piece: Buffer,
}

pub struct Memory {
    pub arrangement: Arrangement,
    pub workspace: Arc<Workspace>,
    resident: Buffer,
    states: HashMap<ValueId, Buffer>,
    /// The weights that are streamed.
    stored: HashMap<ValueId, StoredTensor>,
}

impl Workspace {
    pub fn new(context: &Arc<Context>, working: Working) -> Result<Arc<Self>, Error> {
        let stream = Stream::new(context)?;
        let zeros = |purpose: &str, bytes: usize| Buffer::zeros(&stream, purpose, bytes);
        let workspace = Self {
            planned: zeros("intermediate results", working.planned)?,
            inputs: zeros("inputs", working.inputs)?,
            fault: zeros("faults", 4)?,
            counters: zeros("counters", 4 * COUNTERS * context.card.multiprocessors)?,
            streamed: zeros("the host's weights", working.streamed)?,
            piece: zeros("packing weights", working.piece)?,
            stream,
        };
        workspace.fault.write(0, &NO_FAULT.to_le_bytes()).map(|()| Arc::new(workspace))
    }
}

impl Memory {
    /// Takes the memory, which [`upload`](Self::upload) then fills.
    pub fn new(workspace: &Arc<Workspace>, arrangement: Arrangement) -> Result<Self, Error> {
        let (graph, stream) = (arrangement.plan.graph(), &workspace.stream);
        let resident = Buffer::zeros(stream, "weights", arrangement.resident.bytes)?;
        let state = |(id, _)| {
            Ok((
                id,
                Buffer::growing(
                    stream,
                    &graph[id].name,
                    arrangement.growth.bytes(graph, id),
                    graph[id].max_bytes(),
                )?,
            ))
        };
        let states = graph.states().map(state).collect::<Result<_, Error>>()?;
        Ok(Self { arrangement, workspace: workspace.clone(), resident, states, stored: HashMap::new() })
    }

    pub fn graph(&self) -> &Graph {
        self.arrangement.plan.graph()
    }

    pub fn upload(&mut self, weights: &dyn TensorSource) -> Result<(), Error> {
        let graph = self.arrangement.plan.graph();
        for &(id, _) in self.arrangement.streamed.iter().flat_map(|shelf| &shelf.offsets) {
            self.stored.insert(id, stored_weight(weights, &graph[id])?);
        }
        for &(id, offset) in &self.arrangement.resident.offsets {
            if let Origin::Constant(numbers) = &graph[id].origin {
                self.resident.write(offset, cast_slice(numbers))?;
            } else {
                let data = stored_weight(weights, &graph[id])?.data;
                self.send(id, &data, &self.resident, offset)?;
                data.release();
            }
        }
        for (&id, buffer) in &self.states {
            if let Some(stored) = first_values(weights, &graph[id])? {
                buffer.write(0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
            }
        }
        Ok(())
    }

    /// Sends the weights of a step that are not resident.
    pub fn stream_in(&self, step: usize) -> Result<(), Error> {
        let mut weights = self.arrangement.streamed[step].offsets.iter();
        weights.try_for_each(|&(id, offset)| {
            self.send(id, &self.stored[&id].data, &self.workspace.streamed, offset)
        })
    }

    /// It waits for the end, since kernels read weights without waiting for the kernels before them.
    fn send(&self, weight: ValueId, data: &[u8], to: &Buffer, offset: usize) -> Result<(), Error> {
        let Workspace { stream, piece, .. } = &*self.workspace;
        match self.arrangement.packed.get(&weight) {
            Some(layout) => layout.upload(stream, data, piece, to, offset).and_then(|()| stream.wait()),
            None => to.write(offset, data),
        }
    }

    /// The buffer that holds a computed value or some state, and where in it that starts.
    pub fn of(&self, value: ValueId) -> (&Buffer, usize) {
        match self.arrangement.plan.place(value) {
            Some(place) => (&self.workspace.planned, place.offset),
            None => (&self.states[&self.graph().owner(value)], 0),
        }
    }

    /// Where a step finds anything but an input.
    pub fn address(&self, step: usize, value: ValueId) -> u64 {
        let Arrangement { streamed, resident, .. } = &self.arrangement;
        let (buffer, offset) = match (streamed[step].offset(value), resident.offset(value)) {
            (Some(offset), _) => (&self.workspace.streamed, offset),
            (_, Some(offset)) => (&self.resident, offset),
            _ => self.of(value),
        };
        buffer.address + offset as u64
    }

    /// Grows state to what a run reaches, and calls `moved` if that changes an address.
    pub fn grow(&mut self, inputs: &[Input], mut moved: impl FnMut()) -> Result<(), Error> {
        let Arrangement { plan, growth, .. } = &mut self.arrangement;
        growth.prepare(plan.graph(), inputs, |id, bytes| {
            let buffer = self.states.get_mut(&id).expect("each state has a buffer");
            let (before, outcome) = (buffer.address, buffer.grow(&plan.graph()[id].name, bytes));
            if buffer.address != before {
                moved();
            }
            outcome
        })
    }
}
