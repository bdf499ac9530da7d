//! A planned graph on the device, and how a run is recorded and submitted.

mod readback;
mod receipts;
mod staging;
mod state;
mod submissions;
mod watch;

use std::ops::Range;

use bytemuck::cast_slice;
use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Op, ValueId};
use kvern_plan::{DeviceState, Diagnostics, Error, Growth, Input, Plan, Program, step_title};
use wgpu::{CommandBuffer, CommandEncoder};

use crate::buffers::Buffers;
use crate::dispatch::{Dispatch, Pipelines};
use crate::launch::{Launch, Resource};
use crate::shader::{Shader, count_bytes};
use crate::{Gpu, kernels};
use readback::Readback;
use receipts::Receipts;
use staging::Staging;

pub struct Loaded {
    gpu: Gpu,
    plan: Plan<Vec<Launch>>,
    inputs: Vec<ValueId>,
    buffers: Buffers,
    growth: Growth,
    /// Each step's title, and a dispatch for each of its launches.
    steps: Vec<(String, Vec<Dispatch>)>,
    staging: Staging,
    outputs: Vec<(ValueId, Readback)>,
    receipts: Receipts,
    /// Whether any kernel reports stray indices.
    checks_indices: bool,
    /// Those of the latest run, and then the splits of its attention.
    counts: Vec<usize>,
    /// The most positions that a token of the latest run sees.
    span: usize,
    /// A run with the same counts, recorded while the device was busy.
    spare: Option<Vec<CommandBuffer>>,
    /// What was last read since the latest run began, and its words.
    fetched: Option<(ValueId, usize)>,
    words: Vec<f32>,
}

impl Loaded {
    pub fn new(gpu: &Gpu, graph: &Graph, weights: &dyn TensorSource) -> Result<Self, Error> {
        let features = gpu.settings.features;
        let plan = kernels::plan(graph, features, gpu.settings.binding_bytes)?;
        let graph = plan.graph();
        let shaders = |launches: &[Launch]| {
            launches.iter().map(|launch| Shader::new(launch, &plan, features)).collect()
        };
        let shaders: Vec<Vec<Shader>> = plan.steps().iter().map(|step| shaders(&step.kernel)).collect();
        let resources =
            shaders.iter().flatten().flat_map(|shader| &shader.bindings).map(|binding| binding.resource);
        let checks_indices = resources.clone().any(|resource| resource == Resource::Fault);
        let growth = Growth::new(graph, weights, kernels::page_bytes);
        let output =
            |&(ref name, id): &(String, ValueId)| Ok((id, Readback::new(gpu, name, graph[id].max_bytes())?));
        let outputs = graph.outputs().iter().map(output).collect::<Result<_, Error>>()?;
        let staging =
            Staging::new(gpu, graph.inputs().map(|id| graph[id].max_bytes()).chain([count_bytes(graph)]))?;
        let receipts = Receipts::new(gpu)?;
        let buffers = Buffers::load(gpu, &plan, resources, &growth, weights)?;

        let (mut pipelines, mut steps) = (Pipelines::new(), Vec::new());
        for (index, (step, shaders)) in plan.steps().iter().zip(shaders).enumerate() {
            let nodes = &graph.nodes()[step.nodes.clone()];
            let title = step_title(graph, nodes);
            let dispatches = shaders.into_iter().map(|shader| {
                let mut dispatch = Dispatch::new(gpu, shader, nodes[0].op.name(), &mut pipelines);
                dispatch.bind(gpu, &plan, &buffers, index, &title);
                dispatch
            });
            let dispatches = dispatches.collect();
            steps.push((title, dispatches));
        }
        let (waves, bytes) = (plan.waves().len(), plan.buffers().iter().sum::<usize>());
        log::debug!(
            "planned {} steps in {waves} waves, with {bytes} bytes for intermediate results",
            steps.len()
        );
        log::debug!("made {} pipelines", pipelines.len());
        let (gpu, inputs, counts, words) = (gpu.clone(), graph.inputs().collect(), Vec::new(), Vec::new());
        Ok(Self {
            gpu,
            plan,
            inputs,
            buffers,
            growth,
            steps,
            staging,
            outputs,
            receipts,
            checks_indices,
            counts,
            span: 0,
            spare: None,
            fetched: None,
            words,
        })
    }

    /// Grows state to what a run reaches, and binds the buffers that any has moved to.
    fn grow(&mut self, inputs: &[Input]) -> Result<(), Error> {
        let Self { gpu, plan, buffers, growth, steps, spare, .. } = self;
        let mut rebind = |buffers: &mut Buffers| {
            for state in buffers.take_moved() {
                *spare = None;
                for (index, (title, dispatches)) in steps.iter_mut().enumerate() {
                    let users = dispatches.iter_mut().filter(|dispatch| dispatch.uses(plan, state));
                    users.for_each(|dispatch| dispatch.bind(gpu, plan, buffers, index, title));
                }
            }
        };
        // An import or another program may have moved some.
        rebind(buffers);
        growth.prepare(plan.graph(), inputs, |state, bytes| {
            buffers.grow(plan.graph(), state, bytes)?;
            rebind(buffers);
            // The old buffer is freed before the next one grows.
            gpu.wait()
        })
    }

    /// Grows state, waits for the run before, and queues its counts and inputs. Returns whether the counts are the last's.
    fn prepare(&mut self, counts: &[usize], inputs: &[Input]) -> Result<bool, Error> {
        self.grow(inputs)?;
        let graph = self.plan.graph();
        let given =
            |id: ValueId| cast_slice(inputs[self.inputs.partition_point(|&input| input < id)].words());
        let attentions = graph.nodes().iter().filter(|node| matches!(node.op, Op::PagedAttention { .. }));
        let spans = attentions.flat_map(|node| given(node.inputs[3].value).as_chunks::<3>().0);
        self.span = spans.map(|[_, start, end]: &[i32; 3]| (end - start) as usize).max().unwrap_or(0);
        let splits = kernels::splits(self.span);
        let is_repeat = self.counts.iter().eq(counts.iter().chain([&splits]));
        if !is_repeat {
            (self.counts, self.spare) = ([counts, &[splits]].concat(), None);
        }
        let words: Vec<u32> = self.counts.iter().map(|&count| count as u32).collect();
        let inputs = self
            .inputs
            .iter()
            .zip(inputs)
            .map(|(&id, input)| (cast_slice(input.words()), self.buffers.of(&self.plan, id)));
        self.staging.send(&self.gpu, inputs.chain([(cast_slice(&words), &self.buffers.counts)]))?;
        Ok(is_repeat)
    }

    fn record(&self, steps: Range<usize>) -> CommandEncoder {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (step, (title, dispatches)) in self.plan.steps()[steps.clone()].iter().zip(&self.steps[steps]) {
            pass.push_debug_group(title);
            for (launch, dispatch) in step.kernel.iter().zip(dispatches) {
                dispatch.record(&mut pass, launch.workgroups(&self.counts));
            }
            pass.pop_debug_group();
        }
        self.receipts.sign(pass);
        encoder
    }

    /// The steps from `first` on, and the copies of what the outputs hold with these counts.
    fn record_rest(&self, first: usize) -> CommandBuffer {
        let mut encoder = self.record(first..self.steps.len());
        for (value, readback) in &self.outputs {
            let len = self.plan.graph()[*value].shape.len_at(&self.counts);
            readback.record(&mut encoder, self.buffers.of(&self.plan, *value), len);
        }
        self.receipts.collect(&mut encoder);
        encoder.finish()
    }

    fn record_run(&self) -> Vec<CommandBuffer> {
        let operations = |node| submissions::operations(node, &self.counts, self.span);
        let nodes = self.plan.steps().iter().map(|step| &self.plan.graph().nodes()[step.nodes.clone()]);
        let mut cuts = submissions::cut(nodes.map(|nodes| nodes.iter().map(operations).sum()));
        let last = cuts.pop().map(|last| self.record_rest(last.start));
        cuts.into_iter().map(|steps| self.record(steps).finish()).chain(last).collect()
    }

    fn fetch(&mut self, value: ValueId, len: usize) -> Result<(), Error> {
        self.receipts.check(&self.gpu)?;
        if let Some((_, readback)) = self.outputs.iter().find(|(output, _)| *output == value) {
            return readback.read(&self.gpu, len, &mut self.words);
        }
        let buffer = self.buffers.latest(value);
        self.words = Readback::once(&self.gpu, &buffer, len.min(buffer.size() as usize / 4))?;
        // Slots that no run has reached are zeros.
        self.words.resize(len, 0.0);
        Ok(())
    }
}

impl Program for Loaded {
    fn kernels(&self) -> String {
        format!("{}, {:?}", self.gpu.identity, self.gpu.settings)
    }

    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        let gpu = &self.gpu.clone();
        self.fetched = None;
        let is_repeat = gpu.guarded(|| self.prepare(counts, inputs))?;
        if diagnostics.watches_steps() {
            let outcome = self.run_watched(counts, diagnostics);
            // Even after a bad number, state can be read, and that needs the receipts.
            return outcome.and(gpu.guarded(|| {
                self.receipts.submit(gpu, self.record_rest(self.steps.len()));
                Ok(())
            }));
        }
        gpu.guarded(|| {
            for commands in self.spare.take().unwrap_or_else(|| self.record_run()) {
                self.receipts.submit(gpu, commands);
            }
            self.spare = is_repeat.then(|| self.record_run());
            self.check_indices()
        })
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        if self.fetched.take() != Some((value, len)) {
            self.gpu.clone().guarded(|| self.fetch(value, len))?;
        }
        self.fetched = Some((value, len));
        Ok(&self.words)
    }

    fn state(&mut self, _: ValueId) -> Option<&mut dyn DeviceState> {
        Some(self)
    }
}
