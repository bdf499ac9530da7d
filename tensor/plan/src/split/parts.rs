//! Runs the parts of a graph in turn, and copies values between them.

use bytemuck::cast_slice;
use kvern_graph::{Graph, Op, Origin, ValueId};
use kvern_quant::DType;

use crate::{DeviceState, Diagnostics, Error, Input, Program, Session, Shortlist};

/// From so many rows for each matrix, sending it to a device takes less time than multiplying on the host.
const STREAMED_ROWS: usize = 32;

/// A run of nodes, loaded.
pub struct Stage {
    pub session: Session,
    /// The same nodes on a device that streams their weights from the host.
    pub streamed: Option<Session>,
}

pub struct Parts {
    stages: Vec<Stage>,
    /// The caller's, in order.
    inputs: Vec<ValueId>,
    /// For each state, and each output of the last stage, the stage that has it.
    homes: Vec<Option<usize>>,
    /// The outputs of the other stages, which a later one on the same device may write over.
    copies: Vec<Vec<f32>>,
    /// Whether the last stage last ran streamed.
    ended_streamed: bool,
}

impl Parts {
    pub fn new(graph: &Graph, stages: Vec<Stage>) -> Self {
        let mut homes = vec![None; graph.values().len()];
        for (index, part) in stages.iter().map(|stage| stage.session.graph()).enumerate() {
            let outputs = part.outputs().iter().map(|&(_, id)| id).filter(|_| index + 1 == stages.len());
            outputs.chain(part.states().map(|(id, _)| id)).for_each(|id| homes[id.0] = Some(index));
        }
        let copies = vec![Vec::new(); homes.len()];
        Self { stages, inputs: graph.inputs().collect(), homes, copies, ended_streamed: false }
    }

    fn home(&mut self, value: ValueId) -> Option<&mut dyn Program> {
        let Stage { session, streamed } = &mut self.stages[self.homes[value.0]?];
        let is_streamed = self.ended_streamed && session.graph()[value].origin == Origin::Computed;
        Some(streamed.as_mut().filter(|_| is_streamed).unwrap_or(session).program())
    }
}

/// Whether each of a graph's matmuls has rows enough.
fn is_worth_streaming(graph: &Graph, counts: &[usize]) -> bool {
    graph.nodes().iter().all(|node| match node.op {
        Op::Linear => node.inputs[0].rows(counts) >= STREAMED_ROWS,
        Op::ExpertLinear => node.inputs[0].rows(counts) >= STREAMED_ROWS * node.inputs[1].shape[0].max(),
        _ => true,
    })
}

impl Program for Parts {
    fn kernels(&self) -> String {
        let describe =
            |session: &Session| format!("{} nodes on {}; ", session.graph().nodes().len(), session.kernels());
        self.stages
            .iter()
            .flat_map(|stage| stage.streamed.iter().chain([&stage.session]))
            .map(describe)
            .collect()
    }

    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        for Stage { session, streamed } in &mut self.stages {
            let streamed = streamed.as_mut().filter(|streamed| is_worth_streaming(streamed.graph(), counts));
            self.ended_streamed = streamed.is_some();
            let session = streamed.unwrap_or(session);
            let source = |id: ValueId| match self.inputs.binary_search(&id) {
                Ok(position) => inputs[position],
                _ if session.graph()[id].dtype == DType::I32 => Input::I32(cast_slice(&self.copies[id.0])),
                _ => Input::F32(&self.copies[id.0]),
            };
            let given: Vec<_> = session.graph().inputs().map(source).collect();
            session.diagnostics().clone_from(diagnostics);
            session.submit(counts, &given)?;
            for output in 0..session.graph().outputs().len() {
                let id = session.graph().outputs()[output].1;
                if self.homes[id.0].is_none() {
                    let len = session.graph()[id].shape.len_at(counts);
                    session.program().read(id, len)?.clone_into(&mut self.copies[id.0]);
                }
            }
        }
        Ok(())
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        if self.homes[value.0].is_none() {
            return Ok(&self.copies[value.0][..len]);
        }
        self.home(value).expect("it has one").read(value, len)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        self.home(value).map_or(Ok(None), |home| home.shortlists(value, rows))
    }

    fn state(&mut self, state: ValueId) -> Option<&mut dyn DeviceState> {
        self.home(state)?.state(state)
    }
}
