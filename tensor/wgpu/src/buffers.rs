//! A program's memory on the device: its plan's buffers, the weights that it binds, and state that grows as it is used.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvern_files::TensorSource;
use kvern_graph::{Graph, ValueId};
use kvern_plan::{Error, Plan, SharedPages};
use wgpu::BufferUsages;

use crate::Gpu;
use crate::device::{Buffer, STORAGE};
use crate::launch::{Launch, Resource};
use crate::program::Planned;
use crate::shader::count_bytes;
use crate::weights::{self, Pieces};

pub struct Buffers {
    gpu: Gpu,
    pub counts: Buffer,
    pub fault: Buffer,
    /// The shortlists of the outputs that have them.
    pub lists: HashMap<ValueId, Buffer>,
    planned: Vec<Buffer>,
    /// Weights and constants.
    fixed: HashMap<Resource, Arc<Pieces>>,
    states: HashMap<ValueId, State>,
    /// Whether any state may have left the buffer that is bound.
    may_have_moved: bool,
    shares_pages: bool,
}

struct State {
    /// Where it is now. Programs that share pages share this.
    latest: Arc<Mutex<Arc<Buffer>>>,
    /// What this program's dispatches use.
    bound: Arc<Buffer>,
}

impl State {
    fn latest(&self) -> MutexGuard<'_, Arc<Buffer>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Buffers {
    /// Takes all the memory before it uploads anything, so that a lack of it shows early.
    pub fn load(gpu: &Gpu, planned: &Planned, source: &dyn TensorSource) -> Result<Self, Error> {
        let (Planned { plan, growth, .. }, graph) = (planned, planned.plan.graph());
        let list = |(id, bytes)| Ok((id, gpu.buffer("shortlists", bytes, STORAGE)?));
        let lists = planned.list_bytes().map(list).collect::<Result<_, Error>>()?;
        let fixed = planned.fixed();
        let planned = plan.buffers().iter().map(|&bytes| gpu.buffer("intermediate results", bytes, STORAGE));
        let planned = planned.collect::<Result<_, _>>()?;
        let counts =
            gpu.buffer("counts", count_bytes(graph), BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let fault = gpu.buffer("faults", 8, STORAGE)?;
        let mut states = HashMap::new();
        for (id, _) in graph.states() {
            let bound = Arc::new(gpu.buffer(&graph[id].name, growth.bytes(graph, id), STORAGE)?);
            states.insert(id, State { latest: Arc::new(Mutex::new(bound.clone())), bound });
        }

        let reserved = weights::Reserved::new(gpu, graph, &fixed, source)?;
        let fixed = reserved.upload(states.iter().map(|(&id, state)| (id, &*state.bound)))?;
        let gpu = gpu.clone();
        Ok(Self {
            gpu,
            counts,
            fault,
            lists,
            planned,
            fixed,
            states,
            may_have_moved: false,
            shares_pages: false,
        })
    }

    /// The buffer that dispatches find a value's elements in.
    pub fn of(&self, plan: &Plan<Vec<Launch>>, value: ValueId) -> &Buffer {
        match (plan.place(value), self.states.get(&plan.graph().owner(value))) {
            (Some(place), _) => &self.planned[place.buffer],
            (_, Some(state)) => &state.bound,
            _ => &self.fixed[&Resource::Value(value)][0],
        }
    }

    pub fn pieces(&self, weight: ValueId) -> &[Buffer] {
        &self.fixed[&Resource::Planes(weight)]
    }

    pub fn scratch(&self, plan: &Plan<Vec<Launch>>, step: usize) -> &Buffer {
        &self.planned[plan.scratch(step).expect("a step that binds scratch has asked for some").buffer]
    }

    /// Where some state is now, even if it has moved since the last run.
    pub fn latest(&self, state: ValueId) -> Arc<Buffer> {
        self.states[&state].latest().clone()
    }

    /// Moves some state to a larger buffer, unless it has so many bytes already.
    pub fn grow(&mut self, graph: &Graph, state: ValueId, bytes: usize) -> Result<(), Error> {
        let (gpu, mut latest) = (&self.gpu, self.states[&state].latest());
        if bytes > latest.size() as usize {
            let larger = gpu.buffer(&graph[state].name, bytes, STORAGE)?;
            let mut encoder = gpu.device.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(&latest, 0, &larger, 0, latest.size());
            gpu.queue.submit([encoder.finish()]);
            *latest = Arc::new(larger);
            self.may_have_moved = true;
        }
        Ok(())
    }

    /// Catches up with the states that have moved, and returns them. Their dispatches must be bound again.
    pub fn take_moved(&mut self) -> Vec<ValueId> {
        let mut moved = Vec::new();
        if std::mem::take(&mut self.may_have_moved) || self.shares_pages {
            for (&id, state) in &mut self.states {
                let latest = state.latest().clone();
                if !Arc::ptr_eq(&latest, &state.bound) {
                    state.bound = latest;
                    moved.push(id);
                }
            }
        }
        moved
    }

    pub fn share(&mut self, pages: ValueId) -> SharedPages {
        self.shares_pages = true;
        self.states[&pages].latest.clone()
    }

    /// Takes another program's pages, if they are on this device.
    pub fn bind(&mut self, pages: ValueId, shared: SharedPages) -> bool {
        let Ok(latest) = shared.downcast() else { return false };
        let state = State { latest, bound: self.states[&pages].bound.clone() };
        if !self.gpu.holds(&state.latest()) {
            return false;
        }
        self.states.insert(pages, state);
        self.shares_pages = true;
        true
    }
}
