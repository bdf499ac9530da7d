//! A program's memory on the card: what it shares with others, its weights, and state that grows as it is used.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::{StoredTensor, TensorSource};
use kvern_graph::{Graph, Origin, ValueId};
use kvern_plan::{Error, Input, first_values, stored_weight};

use crate::arrangement::{self, Arrangement, Resident, Working};
use crate::driver::{Buffer, Context, Stream};
use crate::state::State;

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
    resident: Arc<Buffer>,
    pub states: HashMap<ValueId, State>,
    /// Whether a program on another stream uses any of those too.
    pub shares_pages: bool,
    /// Whether any may have a new address.
    may_have_moved: bool,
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
        let resident = Arc::new(Buffer::zeros(stream, "weights", arrangement.resident.bytes)?);
        let mut states = HashMap::new();
        for (id, _) in graph.states() {
            let (first, most) = (arrangement.growth.bytes(graph, id), graph[id].max_bytes());
            states.insert(id, State::new(Buffer::growing(stream, &graph[id].name, first, most)?));
        }
        let (workspace, stored) = (workspace.clone(), HashMap::new());
        Ok(Self {
            arrangement,
            workspace,
            resident,
            states,
            shares_pages: false,
            may_have_moved: false,
            stored,
        })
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
                continue;
            }
            let data = stored_weight(weights, &graph[id])?.data;
            self.send(id, &data, &self.resident, offset)?;
            data.release();
            let (lowerer, resident) =
                (&self.arrangement.lowerer, Resident { buffer: self.resident.clone(), offset });
            let bytes = arrangement::bytes_on_card(graph, &lowerer.packed, id);
            let published = arrangement::shared(lowerer, id, weights).publish(&graph[id], resident, bytes);
            self.arrangement.bound.insert(id, published);
        }
        for (&id, state) in &self.states {
            if let Some(stored) = first_values(weights, &graph[id])? {
                state.buffer().write(0, cast_slice(&stored.dtype.decode_to_vec(&stored.data)))?;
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
        match self.arrangement.lowerer.packed.get(&weight) {
            Some(layout) => layout.upload(stream, data, piece, to, offset).and_then(|()| stream.wait()),
            None => to.write(offset, data),
        }
    }

    /// The buffer that holds a computed value, and where in it that starts.
    pub fn computed(&self, value: ValueId) -> (&Buffer, usize) {
        let place = self.arrangement.plan.place(value).expect("a value that a step writes has a place");
        (&self.workspace.planned, place.offset)
    }

    /// Calls `visit` with the same for a computed value or some state.
    pub fn with_buffer<T>(&self, value: ValueId, visit: impl FnOnce(&Buffer, usize) -> T) -> T {
        if let Some(state) = self.states.get(&self.graph().owner(value)) {
            return visit(&state.buffer(), 0);
        }
        let (buffer, offset) = self.computed(value);
        visit(buffer, offset)
    }

    /// Where a step finds anything but an input.
    pub fn address(&self, step: usize, value: ValueId) -> u64 {
        if let Some(state) = self.states.get(&self.graph().owner(value)) {
            return state.address;
        }
        let Arrangement { streamed, bound, resident, .. } = &self.arrangement;
        let (buffer, offset) = match (streamed[step].offset(value), bound.get(&value), resident.offset(value))
        {
            (Some(offset), ..) => (&self.workspace.streamed, offset),
            (_, Some(weight), _) => (&*weight.buffer, weight.offset),
            (.., Some(offset)) => (&*self.resident, offset),
            _ => self.computed(value),
        };
        buffer.address + offset as u64
    }

    /// Grows state to what a run reaches.
    pub fn grow(&mut self, inputs: &[Input]) -> Result<(), Error> {
        let Arrangement { plan, growth, .. } = &mut self.arrangement;
        growth.prepare(plan.graph(), inputs, |id, bytes| {
            self.may_have_moved = true;
            resize(&self.states[&id], &plan.graph()[id].name, bytes)
        })
    }

    /// Grows one state to so many pages or slots.
    pub fn extend(&mut self, id: ValueId, len: usize) -> Result<(), Error> {
        let Arrangement { plan, growth, .. } = &mut self.arrangement;
        self.may_have_moved = true;
        growth.extend(plan.graph(), id, len, |bytes| resize(&self.states[&id], &plan.graph()[id].name, bytes))
    }

    /// Catches up with the addresses of state, and returns whether any has changed.
    pub fn refresh(&mut self) -> bool {
        let may_have_moved = std::mem::take(&mut self.may_have_moved) || self.shares_pages;
        let mut has_moved = false;
        if may_have_moved {
            for state in self.states.values_mut() {
                has_moved |= state.refresh();
            }
        }
        has_moved
    }
}

/// It waits for the new part to be cleared, which happens on the stream of the program that made the buffer.
fn resize(state: &State, name: &str, bytes: usize) -> Result<(), Error> {
    let mut buffer = state.buffer();
    buffer.grow(name, bytes).and_then(|()| buffer.wait())
}

impl Drop for Memory {
    /// A buffer of another program's would not wait for this one's kernels before it is freed.
    fn drop(&mut self) {
        self.workspace.stream.drain();
    }
}
