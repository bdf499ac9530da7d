//! The checked way to run a graph on any back end.

mod state;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kvern_files::{FileStamp, TensorSource, while_unchanged};
use kvern_graph::{Graph, StateKind, ValueId};
use kvern_quant::DType;

use crate::indices::IndexChecks;
use crate::{Backend, Diagnostics, Error, Input, Program, SharedPages, Shortlist};

/// A graph loaded on a device. Its state lasts from run to run, and a run on one device allocates nothing.
pub struct Session {
    graph: Graph,
    inputs: Vec<ValueId>,
    indices: IndexChecks,
    program: Box<dyn Program>,
    /// Those that the program may still read weights from.
    files: Vec<Arc<FileStamp>>,
    /// The pages that it shares with other sessions.
    bound: HashMap<ValueId, SharedPages>,
    /// Those sessions hold this while they use any.
    turn: Option<Arc<Mutex<()>>>,
    diagnostics: Diagnostics,
    /// The counts of the latest run.
    counts: Vec<usize>,
    /// Whether there has been a run, and the latest reached its end.
    has_results: bool,
}

impl Session {
    /// Loads `graph` on `backend`, taking its weights from `weights` by name.
    ///
    /// If that source has [`device_copies`](TensorSource::device_copies), its sessions on one device share each weight.
    pub fn new(backend: &dyn Backend, graph: Graph, weights: &dyn TensorSource) -> Result<Self, Error> {
        let graph = graph.pruned();
        let program = while_unchanged(weights.files(), || backend.load(&graph, weights))??;
        Ok(Self { files: weights.files().into(), ..Self::around(graph, program) })
    }

    pub(crate) fn around(graph: Graph, program: Box<dyn Program>) -> Self {
        let inputs: Vec<ValueId> = graph.inputs().collect();
        Self {
            program,
            files: Vec::new(),
            bound: HashMap::new(),
            turn: None,
            indices: IndexChecks::new(&graph, &inputs),
            inputs,
            graph,
            diagnostics: Diagnostics::from_environment(),
            counts: Vec::new(),
            has_results: false,
        }
    }

    /// What later runs check and record.
    pub fn diagnostics(&mut self) -> &mut Diagnostics {
        &mut self.diagnostics
    }

    /// The graph that this session runs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Starts a run, with counts and inputs in order of declaration. A refused call changes nothing.
    pub fn submit(&mut self, counts: &[usize], inputs: &[Input]) -> Result<(), Error> {
        self.check_sizes(counts, inputs).map_err(Error::Call)?;
        self.indices.check(&self.graph, counts, inputs).map_err(Error::Call)?;
        self.has_results = false;
        let _turn = wait_for(&self.turn);
        while_unchanged(&self.files, || self.program.submit(counts, inputs, &mut self.diagnostics))??;
        counts.clone_into(&mut self.counts);
        self.has_results = true;
        Ok(())
    }

    /// Waits for the latest run and returns one of its `F32` outputs.
    pub fn output(&mut self, name: &str) -> Result<&[f32], Error> {
        self.read_output(name, DType::F32)
    }

    /// Waits for the latest run and returns one of its `I32` outputs.
    pub fn output_indices(&mut self, name: &str) -> Result<&[i32], Error> {
        self.read_output(name, DType::I32).map(bytemuck::cast_slice)
    }

    /// Waits for any run and returns what a parameter or variable holds.
    pub fn state(&mut self, name: &str) -> Result<&[f32], Error> {
        let graph = &self.graph;
        let found = graph.states().find(|&(id, kind)| kind != StateKind::Pages && graph[id].name == name);
        let (id, _) =
            found.ok_or_else(|| Error::Call(format!("the graph has no parameter or variable {name}")))?;
        self.program.read(id, graph[id].shape.max_len())
    }

    /// Waits for the latest run and returns the highest elements of each row of an `F32` output, if its device can find
    /// those faster than it can send the rows.
    pub fn shortlists(&mut self, name: &str) -> Result<Option<&[Shortlist]>, Error> {
        let id = self.find_output(name, DType::F32)?;
        let shape = &self.graph[id].shape;
        let rows = shape.len_at(&self.counts).checked_div(shape.columns().at(&self.counts));
        self.program.shortlists(id, rows.unwrap_or(0))
    }

    /// Names the devices and the kernels that run the graph.
    pub fn kernels(&self) -> String {
        self.program.kernels()
    }

    pub(crate) fn program(&mut self) -> &mut dyn Program {
        &mut *self.program
    }

    fn read_output(&mut self, name: &str, wanted: DType) -> Result<&[f32], Error> {
        let id = self.find_output(name, wanted)?;
        self.program.read(id, self.graph[id].shape.len_at(&self.counts))
    }

    fn find_output(&self, name: &str, wanted: DType) -> Result<ValueId, Error> {
        let found = self.graph.outputs().iter().find(|(known, _)| known == name);
        let &(_, id) = found.ok_or_else(|| Error::Call(format!("the graph has no output {name}")))?;
        let value = &self.graph[id];
        if value.dtype != wanted {
            return Err(Error::Call(format!("the output {name} is {}, not {wanted}", value.dtype)));
        }
        if !self.has_results {
            return Err(Error::Call("nothing has run yet, or the latest run failed".into()));
        }
        Ok(id)
    }

    fn check_sizes(&self, counts: &[usize], inputs: &[Input]) -> Result<(), String> {
        let (given, wanted) = ((counts.len(), inputs.len()), (self.graph.counts().len(), self.inputs.len()));
        if given != wanted {
            return Err(format!("the graph takes {wanted:?} counts and inputs, not {given:?}"));
        }
        for (count, &value) in self.graph.counts().iter().zip(counts) {
            if value > count.max {
                return Err(format!(
                    "the count {} is {value}, above its maximum of {}",
                    count.name, count.max
                ));
            }
        }
        for (&id, input) in self.inputs.iter().zip(inputs) {
            let (dtype, len) = match input {
                Input::F32(data) => (DType::F32, data.len()),
                Input::I32(data) => (DType::I32, data.len()),
            };
            let value = &self.graph[id];
            let wanted = value.shape.len_at(counts);
            if (dtype, len) != (value.dtype, wanted) {
                return Err(format!(
                    "the input {} takes {wanted} {}, not {len} {dtype}",
                    value.name, value.dtype
                ));
            }
        }
        Ok(())
    }
}

fn wait_for(turn: &Option<Arc<Mutex<()>>>) -> Option<MutexGuard<'_, ()>> {
    turn.as_ref().map(|turn| turn.lock().unwrap_or_else(PoisonError::into_inner))
}
