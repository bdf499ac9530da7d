//! A program's memory on the device: its plan's buffer, its weights, and state that grows as it is used.

use std::collections::HashMap;
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Origin, ValueId};
use kvern_plan::{Error, Growth, Input, Place, Plan, first_values, stored_weight};

use crate::driver::{Buffer, Context, shortage};

/// What the fault word holds until a kernel lowers it to its node's index.
pub const NO_FAULT: i32 = i32::MAX;

pub struct Memory {
    pub context: Arc<Context>,
    pub fault: Buffer,
    planned: Vec<Buffer>,
    /// Weights, constants and state.
    lasting: HashMap<ValueId, Buffer>,
    growth: Growth,
}

impl Memory {
    /// Takes all the memory first, so that a lack of it shows before anything is uploaded.
    pub fn new(context: &Arc<Context>, plan: &Plan<()>, weights: &dyn TensorSource) -> Result<Self, Error> {
        let graph = plan.graph();
        let planned =
            plan.buffers().iter().map(|&bytes| Buffer::zeros(context, "intermediate results", bytes));
        let planned = planned.collect::<Result<_, _>>()?;
        let growth = Growth::new(graph, weights, |pages| pages.max_bytes() / pages.shape[0].max());
        let mut lasting = HashMap::new();
        let used = graph.nodes().iter().flat_map(Node::values).chain(graph.states().map(|(id, _)| id));
        for id in used.map(|id| graph.owner(id)) {
            if plan.place(id).is_none() && !lasting.contains_key(&id) {
                lasting.insert(id, Buffer::zeros(context, &graph[id].name, growth.bytes(graph, id))?);
            }
        }
        let (fault, free) = (Buffer::zeros(context, "faults", 4)?, context.free_bytes()?);
        let room = growth.headroom(graph);
        if free < room {
            return Err(shortage("a cache to grow", room, free));
        }
        fault.write(0, &NO_FAULT.to_le_bytes())?;
        lasting.iter().try_for_each(|(&id, buffer)| upload(graph, id, weights, buffer))?;
        Ok(Self { context: context.clone(), fault, planned, lasting, growth })
    }

    /// The buffer that holds a value, and where in it that starts.
    pub fn of(&self, plan: &Plan<()>, value: ValueId) -> (&Buffer, usize) {
        match plan.place(value) {
            Some(place) => (&self.planned[place.buffer], place.offset),
            None => (&self.lasting[&plan.graph().owner(value)], 0),
        }
    }

    pub fn address(&self, plan: &Plan<()>, value: ValueId) -> u64 {
        let (buffer, offset) = self.of(plan, value);
        buffer.address + offset as u64
    }

    pub fn planned(&self, place: Place) -> u64 {
        self.planned[place.buffer].address + place.offset as u64
    }

    /// Grows state to what a run reaches.
    pub fn grow(&mut self, graph: &Graph, inputs: &[Input]) -> Result<(), Error> {
        self.growth.prepare(graph, inputs, |id, bytes| {
            let new = Buffer::zeros(&self.context, &graph[id].name, bytes)?;
            new.copy_from(&self.lasting[&id])?;
            self.lasting.insert(id, new);
            Ok(())
        })
    }
}

fn upload(graph: &Graph, id: ValueId, weights: &dyn TensorSource, buffer: &Buffer) -> Result<(), Error> {
    match &graph[id].origin {
        Origin::Constant(numbers) => buffer.write(0, cast_slice(numbers)),
        Origin::Weight => {
            let data = stored_weight(weights, &graph[id])?.data;
            buffer.write(0, &data).map(|()| data.release())
        }
        _ => match first_values(weights, &graph[id])? {
            Some(stored) => buffer.write(0, cast_slice(&stored.dtype.decode_to_vec(&stored.data))),
            None => Ok(()),
        },
    }
}
