//! The checked way to run a graph on any back end.

use kvern_files::TensorSource;
use kvern_graph::{Graph, ValueId};
use kvern_quant::DType;

use crate::indices::IndexChecks;
use crate::{Backend, Error, Input, Program};

/// A graph loaded on a device. Its state lasts from run to run, and a run allocates nothing.
pub struct Session {
    graph: Graph,
    inputs: Vec<ValueId>,
    indices: IndexChecks,
    program: Box<dyn Program>,
    /// The counts of the latest run, once there has been one.
    counts: Option<Vec<usize>>,
}

impl Session {
    /// Loads `graph` on `backend`, taking its weights from `weights` by name.
    pub fn new(backend: &dyn Backend, graph: Graph, weights: &dyn TensorSource) -> Result<Self, Error> {
        let inputs: Vec<ValueId> = graph.inputs().collect();
        let program = backend.load(&graph, weights)?;
        Ok(Self { indices: IndexChecks::new(&graph, &inputs), inputs, program, graph, counts: None })
    }

    /// The graph that this session runs.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Starts a run, with counts and inputs in order of declaration. A refused call changes nothing.
    pub fn submit(&mut self, counts: &[usize], inputs: &[Input]) -> Result<(), Error> {
        self.check_sizes(counts, inputs).map_err(Error::Call)?;
        self.indices.check(&self.graph, counts, inputs).map_err(Error::Call)?;
        self.program.submit(counts, inputs)?;
        counts.clone_into(self.counts.get_or_insert_default());
        Ok(())
    }

    /// Waits for the latest run and returns one of its outputs.
    pub fn output(&mut self, name: &str) -> Result<&[f32], Error> {
        let found = self.graph.outputs().iter().find(|(known, _)| known == name);
        let &(_, value) = found.ok_or_else(|| Error::Call(format!("the graph has no output {name}")))?;
        let counts = self.counts.as_ref().ok_or_else(|| Error::Call("nothing has run yet".into()))?;
        self.program.output(value, self.graph[value].shape.len_at(counts))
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
