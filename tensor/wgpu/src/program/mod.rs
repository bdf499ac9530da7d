//! A planned graph on the device, and how a run is recorded and submitted.

mod planned;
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
use kvern_graph::{Op, ValueId};
use kvern_plan::{DeviceState, Diagnostics, Error, Growth, Input, Plan, Program, Shortlist, step_title};
use wgpu::{CommandBuffer, CommandEncoder};

use crate::buffers::Buffers;
use crate::dispatch::Dispatch;
use crate::launch::{Launch, Resource};
use crate::shader::{Shader, count_bytes};
use crate::{Gpu, kernels, pipelines};
pub use planned::Planned;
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
    listings: Vec<Listing>,
    receipts: Receipts,
    /// Whether any kernel reports faults.
    checks_faults: bool,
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

/// What makes an output's shortlists at the end of each run. Its rows are then copied only if they are wanted.
struct Listing {
    output: ValueId,
    launch: Launch,
    dispatch: Dispatch,
    readback: Readback,
}

/// The words of a shortlist.
const LIST_LEN: usize = size_of::<Shortlist>() / size_of::<f32>();

impl Loaded {
    pub fn new(gpu: &Gpu, planned: Planned, weights: &dyn TensorSource) -> Result<Self, Error> {
        let (plan, graph) = (&planned.plan, planned.plan.graph());
        let checks_faults = planned.resources().any(|resource| resource == Resource::Fault);
        let output =
            |&(ref name, id): &(String, ValueId)| Ok((id, Readback::new(gpu, name, graph[id].max_bytes())?));
        let outputs = graph.outputs().iter().map(output).collect::<Result<_, Error>>()?;
        let staging =
            Staging::new(gpu, graph.inputs().map(|id| graph[id].max_bytes()).chain([count_bytes(graph)]))?;
        let receipts = Receipts::new(gpu)?;
        let buffers = Buffers::load(gpu, &planned, weights)?;

        let nodes = |step: usize| &graph.nodes()[plan.steps()[step].nodes.clone()];
        let of_steps =
            planned.shaders.iter().enumerate().flat_map(|(step, shaders)| {
                shaders.iter().map(move |shader| (shader, nodes(step)[0].op.name()))
            });
        let of_listings = planned.listings.iter().map(|(.., shader)| (shader, "shortlist"));
        let pipelines = pipelines::compile_all(gpu, of_steps.chain(of_listings));
        let dispatch = |shader: &Shader, step: usize, title: &str| {
            let mut dispatch =
                Dispatch::new(pipelines[shader.source.as_str()].clone(), shader.bindings.clone());
            dispatch.bind(gpu, plan, &buffers, step, title);
            dispatch
        };
        let steps = Vec::from_iter(planned.shaders.iter().enumerate().map(|(step, shaders)| {
            let title = step_title(graph, nodes(step));
            let dispatches = shaders.iter().map(|shader| dispatch(shader, step, &title)).collect();
            (title, dispatches)
        }));
        let mut listings = Vec::new();
        for ((_, launch, shader), (output, bytes)) in planned.listings.iter().zip(planned.list_bytes()) {
            let dispatch = dispatch(shader, 0, "shortlist");
            let readback = Readback::new(gpu, "shortlists", bytes)?;
            listings.push(Listing { output, launch: launch.clone(), dispatch, readback });
        }
        let (waves, bytes) = (plan.waves().len(), plan.buffers().iter().sum::<usize>());
        log::debug!(
            "planned {} steps in {waves} waves, with {bytes} bytes for intermediate results",
            steps.len()
        );
        let launches = plan.steps().iter().flat_map(|step| &step.kernel);
        let ones = vec![1; graph.counts().len() + 1];
        log::debug!(
            "one token takes {} dispatches",
            launches.filter(|launch| launch.workgroups(&ones) > 0).count()
        );
        let inputs = graph.inputs().collect();
        Ok(Self {
            gpu: gpu.clone(),
            plan: planned.plan,
            inputs,
            buffers,
            growth: planned.growth,
            steps,
            staging,
            outputs,
            listings,
            receipts,
            checks_faults,
            counts: Vec::new(),
            span: 0,
            spare: None,
            fetched: None,
            words: Vec::new(),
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

    fn record(&self, steps: Range<usize>, listings: &[Listing]) -> CommandEncoder {
        let mut encoder = self.gpu.device.create_command_encoder(&Default::default());
        let mut pass = encoder.begin_compute_pass(&Default::default());
        for (step, (title, dispatches)) in self.plan.steps()[steps.clone()].iter().zip(&self.steps[steps]) {
            pass.push_debug_group(title);
            for (launch, dispatch) in step.kernel.iter().zip(dispatches) {
                dispatch.record(&mut pass, launch.workgroups(&self.counts));
            }
            pass.pop_debug_group();
        }
        for Listing { launch, dispatch, .. } in listings {
            dispatch.record(&mut pass, launch.workgroups(&self.counts));
        }
        self.receipts.sign(pass);
        encoder
    }

    /// The steps from `first` on, and the copies of what the outputs hold with these counts.
    fn record_rest(&self, first: usize) -> CommandBuffer {
        let mut encoder = self.record(first..self.steps.len(), &self.listings);
        for Listing { output, launch, readback, .. } in &self.listings {
            readback.record(
                &mut encoder,
                &self.buffers.lists[output],
                launch.workgroups(&self.counts) * LIST_LEN,
            );
        }
        for (value, readback) in self.outputs.iter().filter(|(value, _)| self.listing(*value).is_none()) {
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
        cuts.into_iter().map(|steps| self.record(steps, &[]).finish()).chain(last).collect()
    }

    fn listing(&self, output: ValueId) -> Option<&Listing> {
        self.listings.iter().find(|listing| listing.output == output)
    }

    fn fetch(&mut self, value: ValueId, len: usize) -> Result<(), Error> {
        self.receipts.check(&self.gpu)?;
        if let Some((_, readback)) = self.outputs.iter().find(|(output, _)| *output == value) {
            if self.listing(value).is_some() {
                readback.request(&self.gpu, self.buffers.of(&self.plan, value), 0..len);
            }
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
        format!("{}, {:?}", self.gpu.identity, self.gpu.settings.kernels)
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
            self.check_faults()
        })
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        if self.fetched.take() != Some((value, len)) {
            self.gpu.clone().guarded(|| self.fetch(value, len))?;
        }
        self.fetched = Some((value, len));
        Ok(&self.words)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        let Some(listing) = self.listings.iter().find(|listing| listing.output == value) else {
            return Ok(None);
        };
        let Self { gpu, receipts, fetched, words, .. } = self;
        *fetched = None;
        gpu.guarded(|| {
            receipts.check(gpu).and_then(|()| listing.readback.read(gpu, rows * LIST_LEN, words))
        })?;
        Ok(Some(cast_slice(words)))
    }

    fn state(&mut self, _: ValueId) -> Option<&mut dyn DeviceState> {
        Some(self)
    }
}
