//! A planned graph on the device, and how a run goes.

use std::collections::VecDeque;
use std::sync::Arc;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Origin, ValueId};
use kvern_plan::{Diagnostics, Error, Input, Plan, Program, Shortlist, check_written};

use crate::driver::{Context, Recording, Stream};
use crate::memory::{Memory, NO_FAULT};
use crate::source::Module;
use crate::steps::{self, Kernel, Lowerer, Run};
use crate::transfers::{Inputs, Outputs};

/// How many sets of counts are remembered.
const REMEMBERED: usize = 64;
/// A shorter row is sent sooner than it is searched.
const LONG_ROW: usize = 4096;

pub struct Loaded {
    pub plan: Plan<Kernel>,
    /// The counts of recent runs, latest first. Those that came twice have a recording.
    recent: VecDeque<(Vec<usize>, Option<Recording>)>,
    stream: Arc<Stream>,
    pub memory: Memory,
    inputs: Inputs,
    outputs: Outputs,
    /// Whether any kernel takes indices that the session cannot check.
    may_fault: bool,
    /// The state that was last read.
    words: Vec<f32>,
}

/// Every module that a plan may launch, or that packs its weights.
pub fn modules(context: &Context, lowerer: &Lowerer, plan: &Plan<Kernel>) -> Vec<Module> {
    let variants = plan.steps().iter().flat_map(|step| steps::variants(context, plan.graph(), step));
    let weights = plan
        .graph()
        .nodes()
        .iter()
        .flat_map(|node| &node.inputs)
        .filter_map(|view| lowerer.packed.get(&view.value));
    variants.flat_map(|(_, modules)| modules).chain(weights.map(|layout| layout.module())).collect()
}

impl Loaded {
    pub fn new(
        context: &Arc<Context>,
        lowerer: &Lowerer,
        plan: Plan<Kernel>,
        weights: &dyn TensorSource,
    ) -> Result<Self, Error> {
        context.load(&modules(context, lowerer, &plan))?;
        let (graph, stream) = (plan.graph(), Stream::new(context)?);
        let mut picks = graph.nodes().iter().filter_map(|node| node.picks());
        Ok(Self {
            memory: Memory::new(&stream, &plan, &lowerer.packed, weights)?,
            inputs: Inputs::new(&stream, graph)?,
            outputs: Outputs::new(&stream)?,
            may_fault: picks.any(|(view, _)| graph[view.value].origin != Origin::Input),
            recent: VecDeque::new(),
            words: Vec::new(),
            stream,
            plan,
        })
    }

    /// Makes room for the state that a run reaches.
    pub fn grow(&mut self, inputs: &[Input]) -> Result<(), Error> {
        self.memory.grow(self.plan.graph(), inputs, || self.recent.clear())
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
            Some(diagnostics) => self.step_through(counts, diagnostics),
            None if self.may_fault => self.replay(counts).and_then(|()| self.finish(counts)),
            None => self.replay(counts),
        }
    }

    /// Queues all the steps: one by one the first time that these counts come, and later as one recording.
    fn replay(&mut self, counts: &[usize]) -> Result<(), Error> {
        let queue_all =
            |loaded: &Self| (0..loaded.plan.steps().len()).try_for_each(|index| loaded.queue(counts, index));
        let found = self.recent.iter().position(|recent| recent.0 == counts);
        let Some((known, recording)) = found.and_then(|at| self.recent.remove(at)) else {
            queue_all(self)?;
            self.recent.truncate(REMEMBERED - 1);
            self.recent.push_front((counts.into(), None));
            return Ok(());
        };
        let recording = recording.map_or_else(|| self.stream.record(|| queue_all(self)), Ok)?;
        // SAFETY: launches depend on nothing but the counts and on addresses, and none of those has changed.
        unsafe { recording.replay() }?;
        self.recent.push_front((known, Some(recording)));
        Ok(())
    }

    fn step_through(&self, counts: &[usize], diagnostics: &mut Diagnostics) -> Result<(), Error> {
        let checks_numbers = diagnostics.check_numbers;
        self.plan.run(counts, diagnostics, |index, step| {
            self.queue(counts, index)?;
            self.finish(counts)?;
            let check =
                |&id: &ValueId| check_written(self.plan.graph(), id, counts, |len| self.download(id, len));
            step.writes.iter().filter(|_| checks_numbers).try_for_each(check)
        })
    }

    fn queue(&self, counts: &[usize], index: usize) -> Result<(), Error> {
        let run = Run {
            context: &self.stream.context,
            graph: self.plan.graph(),
            counts,
            address: &|value| self.address(value),
            scratch: self.plan.scratch(index).map_or(0, |place| self.memory.planned(place)),
            fault: self.memory.fault.address,
            counters: self.memory.counters.address,
        };
        // SAFETY: each kind of step gives what its kernels declare. The verifier has placed the views, the session has
        // checked the caller's indices, state has grown to hold them, and a guard bounds all others.
        run.launches(&self.plan.steps()[index])
            .into_iter()
            .try_for_each(|launch| unsafe { self.stream.launch(launch) })
    }

    fn address(&self, value: ValueId) -> u64 {
        let (buffer, offset) = self.inputs.of(value).unwrap_or_else(|| self.memory.of(&self.plan, value));
        buffer.address + offset as u64
    }

    /// Waits for the device, and fails if a kernel has met a stray index.
    fn finish(&self, counts: &[usize]) -> Result<(), Error> {
        let mut fault = [NO_FAULT];
        self.memory.fault.read(0, &mut fault)?;
        let Some(node) = self.graph().nodes().get(fault[0] as usize) else { return Ok(()) };
        self.memory.fault.write(0, &NO_FAULT.to_le_bytes())?;
        Err(Error::stray_index(node, counts))
    }

    pub fn graph(&self) -> &Graph {
        self.plan.graph()
    }

    /// Those of a value's first `len` words that its buffer has grown to.
    fn download(&self, value: ValueId, len: usize) -> Result<Vec<f32>, Error> {
        let (buffer, offset) = self.memory.of(&self.plan, value);
        let mut words = vec![0.0; len.min((buffer.bytes - offset) / size_of::<f32>())];
        buffer.read(offset, &mut words).map(|()| words)
    }
}

impl Program for Loaded {
    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        self.run(counts, inputs, diagnostics.watches_steps().then_some(diagnostics))
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        let (buffer, offset) = self.inputs.of(value).unwrap_or_else(|| self.memory.of(&self.plan, value));
        if self.plan.graph()[value].state_kind().is_none() {
            return self.outputs.whole(value, (buffer, offset), len);
        }
        self.words = self.download(value, len)?;
        // Slots that no run has reached are zeros.
        self.words.resize(len, 0.0);
        Ok(&self.words)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        let output = &self.plan.graph()[value];
        let row_len = output
            .shape
            .columns()
            .constant()
            .filter(|&len| len >= LONG_ROW && output.origin == Origin::Computed);
        row_len
            .map(|len| self.outputs.shortlists(value, self.memory.of(&self.plan, value), rows, len))
            .transpose()
    }
}
