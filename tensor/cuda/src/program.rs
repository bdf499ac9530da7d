//! A planned graph on the card, and how a run goes.

use std::collections::VecDeque;
use std::sync::Arc;

use kvern_files::TensorSource;
use kvern_graph::{Origin, ValueId};
use kvern_plan::{DeviceState, Diagnostics, Error, Input, Program, Shortlist, check_written};

use crate::arrangement::{Arrangement, Working};
use crate::driver::{Context, Recording};
use crate::memory::{Memory, NO_FAULT, Workspace};
use crate::steps::Run;
use crate::transfers::{Inputs, Outputs};

/// How many sets of counts are remembered.
const REMEMBERED: usize = 64;

pub struct Loaded {
    /// The counts of recent runs, latest first. Those that came twice have a recording.
    recent: VecDeque<(Vec<usize>, Option<Recording>)>,
    pub memory: Memory,
    inputs: Inputs,
    outputs: Outputs,
    /// Whether any kernel takes indices that the session cannot check.
    may_fault: bool,
    /// The state that was last read.
    words: Vec<f32>,
}

impl Loaded {
    /// Programs that take turns. All their memory is taken first, so that a lack of it shows before any upload.
    pub fn all(
        context: &Arc<Context>,
        arrangements: Vec<Arrangement>,
        weights: &dyn TensorSource,
    ) -> Result<Vec<Self>, Error> {
        context.load(&Vec::from_iter(arrangements.iter().flat_map(Arrangement::modules)))?;
        let workspace = Workspace::new(context, Working::of(&arrangements))?;
        let memories: Vec<_> =
            arrangements.into_iter().map(|each| Memory::new(&workspace, each)).collect::<Result<_, _>>()?;
        memories.into_iter().map(|memory| Self::new(memory, weights)).collect()
    }

    fn new(mut memory: Memory, weights: &dyn TensorSource) -> Result<Self, Error> {
        memory.upload(weights)?;
        let (graph, workspace) = (memory.graph(), &memory.workspace);
        let mut picks = graph.nodes().iter().filter_map(|node| node.picks());
        Ok(Self {
            inputs: Inputs::new(workspace, graph),
            outputs: Outputs::new(&workspace.stream)?,
            may_fault: picks.any(|(view, _)| graph[view.value].origin != Origin::Input),
            recent: VecDeque::new(),
            words: Vec::new(),
            memory,
        })
    }

    /// Makes room for the state that a run reaches.
    pub fn grow(&mut self, inputs: &[Input]) -> Result<(), Error> {
        self.memory.grow(inputs)?;
        if self.memory.refresh() {
            self.recent.clear();
        }
        Ok(())
    }

    /// Starts every step, with `watch` in charge if there is one.
    pub fn run(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        watch: Option<&mut Diagnostics>,
    ) -> Result<(), Error> {
        self.grow(inputs)?;
        self.outputs.forget();
        self.inputs.upload(inputs)?;
        match watch {
            Some(diagnostics) => return self.step_through(counts, diagnostics),
            None if self.memory.arrangement.streamed.iter().any(|shelf| shelf.bytes > 0) => {
                self.queue_all(counts)?
            }
            None => self.replay(counts)?,
        }
        if self.may_fault { self.finish(counts) } else { Ok(()) }
    }

    /// Queues all the steps: one by one the first time that these counts come, and later as one recording.
    fn replay(&mut self, counts: &[usize]) -> Result<(), Error> {
        let found = self.recent.iter().position(|recent| recent.0 == counts);
        let Some((known, recording)) = found.and_then(|at| self.recent.remove(at)) else {
            self.queue_all(counts)?;
            self.recent.truncate(REMEMBERED - 1);
            self.recent.push_front((counts.into(), None));
            return Ok(());
        };
        let recording =
            recording.map_or_else(|| self.memory.workspace.stream.record(|| self.queue_all(counts)), Ok)?;
        // SAFETY: launches depend on nothing but the counts and on addresses, and none of those has changed.
        unsafe { recording.replay() }?;
        self.recent.push_front((known, Some(recording)));
        Ok(())
    }

    fn step_through(&self, counts: &[usize], diagnostics: &mut Diagnostics) -> Result<(), Error> {
        let checks_numbers = diagnostics.check_numbers;
        self.memory.arrangement.plan.run(counts, diagnostics, |index, step| {
            self.queue(counts, index)?;
            self.finish(counts)?;
            let check =
                |&id: &ValueId| check_written(self.memory.graph(), id, counts, |len| self.download(id, len));
            step.writes.iter().filter(|_| checks_numbers).try_for_each(check)
        })
    }

    fn queue_all(&self, counts: &[usize]) -> Result<(), Error> {
        (0..self.memory.arrangement.plan.steps().len()).try_for_each(|index| self.queue(counts, index))
    }

    fn queue(&self, counts: &[usize], index: usize) -> Result<(), Error> {
        let plan = &self.memory.arrangement.plan;
        let Workspace { stream, planned, inputs, fault, counters, .. } = &*self.memory.workspace;
        let address = |value| match self.inputs.offset(value) {
            Some(offset) => inputs.address + offset as u64,
            None => self.memory.address(index, value),
        };
        let run = Run {
            context: &stream.context,
            graph: plan.graph(),
            counts,
            address: &address,
            scratch: plan.scratch(index).map_or(0, |place| planned.address + place.offset as u64),
            fault: fault.address,
            counters: counters.address,
        };
        self.memory.stream_in(index)?;
        // SAFETY: each kind of step gives what its kernels declare. The verifier has placed the views, the session has
        // checked the caller's indices, state has grown to hold them, and a guard bounds all others.
        run.launches(&plan.steps()[index]).into_iter().try_for_each(|launch| unsafe { stream.launch(launch) })
    }

    /// Waits for the device, and fails if a kernel has met a stray index.
    fn finish(&self, counts: &[usize]) -> Result<(), Error> {
        let (word, mut fault) = (&self.memory.workspace.fault, [NO_FAULT]);
        word.read(0, &mut fault)?;
        let Some(node) = self.memory.graph().nodes().get(fault[0] as usize) else { return Ok(()) };
        word.write(0, &NO_FAULT.to_le_bytes())?;
        Err(Error::stray_index(node, counts))
    }

    /// Those of a value's first `len` words that its buffer has grown to.
    fn download(&self, value: ValueId, len: usize) -> Result<Vec<f32>, Error> {
        self.memory.with_buffer(value, |buffer, offset| {
            let mut words = vec![0.0; len.min((buffer.bytes - offset) / size_of::<f32>())];
            buffer.read(offset, &mut words).map(|()| words)
        })
    }
}

impl Program for Loaded {
    fn kernels(&self) -> String {
        self.memory.arrangement.lowerer.describe()
    }

    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        let outcome = self.run(counts, inputs, diagnostics.watches_steps().then_some(diagnostics));
        // Another program's stream would not wait for this one.
        if self.memory.shares_pages { outcome.and(self.memory.workspace.stream.wait()) } else { outcome }
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        if self.memory.graph()[value].state_kind().is_none() {
            let given = self.inputs.offset(value).map(|offset| (&self.memory.workspace.inputs, offset));
            return self.outputs.whole(value, given.unwrap_or_else(|| self.memory.computed(value)), len);
        }
        self.words = self.download(value, len)?;
        // Slots that no run has reached are zeros.
        self.words.resize(len, 0.0);
        Ok(&self.words)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        let row_len = Shortlist::row_len(&self.memory.graph()[value]);
        row_len.map(|len| self.outputs.shortlists(value, self.memory.computed(value), rows, len)).transpose()
    }

    fn state(&mut self, _: ValueId) -> Option<&mut dyn DeviceState> {
        Some(self)
    }
}
