//! A planned graph with its memory, and the loop that runs its steps.

mod jobs;
mod state;

use std::marker::PhantomData;

use bytemuck::cast_slice;
use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, ValueId};
use kvern_plan::{DeviceState, Diagnostics, Error, Input, Plan, Program, check_computed_indices};

use crate::Cpu;
use crate::kernels::{
    Run, adamw, attention, cast, linear, matmul, recurrent, rows, scatter, spatial, weighted_sum, write_rows,
};
use crate::lowering::{Kernel, Patterns};
use crate::memory::{Area, Memory, States};
use crate::simd::Isa;
use crate::watch::Watch;
use jobs::Turn;

struct Loaded<I> {
    isa: I,
    cpu: Cpu,
    plan: Plan<Kernel>,
    inputs: Vec<ValueId>,
    memory: Memory,
    states: States,
    /// One for each step.
    turns: Vec<Turn>,
}

pub fn load<I: Isa>(
    isa: I,
    cpu: &Cpu,
    graph: &Graph,
    weights: &dyn TensorSource,
) -> Result<Box<dyn Program>, Error> {
    let plan = Plan::new(&Patterns::<I> { isa: PhantomData, thrifty: cpu.thrifty }, graph)?;
    let (steps, waves, bytes) =
        (plan.steps().len(), plan.waves().len(), plan.buffers().iter().sum::<usize>());
    log::debug!("planned {steps} steps in {waves} waves, with {bytes} bytes for intermediate results");
    let states = States::reserve(plan.graph())?;
    let memory = cpu.with_packers(|pool| Memory::new(&plan, weights, pool, cpu.room))?;
    if let Some(bytes) = memory.weights().unpacked_bytes() {
        log::info!(
            "{} MiB of weights stay in the file and are not packed in memory, which is slower",
            bytes >> 20
        );
    }
    let (inputs, turns) = (graph.inputs().collect(), jobs::turns(&plan, memory.weights()));
    Ok(Box::new(Loaded { isa, cpu: cpu.clone(), inputs, plan, memory, states, turns }))
}

impl<I: Isa> Program for Loaded<I> {
    fn kernels(&self) -> String {
        format!("cpu {}", self.cpu.instructions.name())
    }

    fn submit(
        &mut self,
        counts: &[usize],
        inputs: &[Input],
        diagnostics: &mut Diagnostics,
    ) -> Result<(), Error> {
        for (&value, input) in self.inputs.iter().zip(inputs) {
            let bytes: &[u8] = cast_slice(input.words());
            self.memory.write(Area::Value(value)).0[..bytes.len()].copy_from_slice(bytes);
        }
        let (graph, watch) = (self.plan.graph(), &Watch::new(diagnostics.check_numbers));
        // A profile gives each step's own time.
        let shares_jobs = diagnostics.profile.is_none();
        let mut tenure = self.cpu.pool.enter();
        self.plan.run(counts, diagnostics, |index, step| {
            let (nodes, scratch) = (&graph.nodes()[step.nodes.clone()], Area::Scratch(index));
            for node in nodes {
                check_computed_indices(graph, node, counts, |value| self.memory.read().indices(value))?;
            }
            let pool = &mut *tenure.pool();
            pool.expect(&self.turns[index].next_weights);
            let run = &mut Run { isa: self.isa, pool, graph, counts, memory: &mut self.memory, watch };
            match step.kernel {
                Kernel::Matmuls => {
                    let steps = if shares_jobs { &self.turns[index].matmuls[..] } else { &[index] };
                    linear::compute(run, jobs::matmuls(&self.plan, steps));
                }
                Kernel::Experts => linear::experts::compute(run, nodes, scratch),
                Kernel::WeightedSum => weighted_sum::compute(run, &nodes[0], &nodes[1]),
                Kernel::Plain => compute(run, &nodes[0], &self.states, scratch),
            }
            watch.verdict(graph)
        })
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        Ok(&self.memory.read().floats(value)[..len])
    }

    fn state(&mut self, _: ValueId) -> Option<&mut dyn DeviceState> {
        Some(self)
    }
}

fn compute<I: Isa>(run: &mut Run<I>, node: &Node, states: &States, scratch: Area) {
    match node.op {
        Op::Copy if cast::is_needed(run.graph, node) => cast::compute(run, node),
        Op::ScatterAdd => scatter::compute(run, node),
        Op::Matmul => matmul::compute(run, node),
        Op::Im2col(window) | Op::Col2im(window) | Op::Pool(_, window) | Op::Unpool(window) => {
            spatial::compute(run, node, window)
        }
        Op::WriteRows => write_rows::compute(run, node, states),
        Op::PagedAttention { .. } => attention::compute(run, node, states, scratch),
        Op::SelectBlocks { block_len, kept } => {
            attention::select::compute(run, node, block_len, kept, states)
        }
        Op::CausalConv => recurrent::conv::compute(run, node),
        Op::DeltaRule | Op::SelectiveScan => recurrent::delta::compute(run, node),
        Op::AdamW(settings) => adamw::compute(run, node, settings),
        _ => rows::compute(run, node),
    }
}
