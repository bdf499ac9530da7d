//! A planned graph with its memory, and the loop that runs its steps.

use std::sync::{Arc, Mutex};

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{Graph, ValueId};
use kvern_plan::{Error, Input, Plan, Program};

use crate::kernels::{Run, attention, product, rows, write_rows};
use crate::lowering::{Kernel, Patterns};
use crate::memory::{Area, Memory, States};
use crate::pool::{Pool, lock};
use crate::simd::Isa;

struct Loaded<I> {
    isa: I,
    pool: Arc<Mutex<Pool>>,
    plan: Plan<Kernel>,
    inputs: Vec<ValueId>,
    memory: Memory,
    states: States,
}

pub fn load<I: Isa>(
    isa: I,
    pool: Arc<Mutex<Pool>>,
    graph: &Graph,
    weights: &dyn TensorSource,
) -> Result<Box<dyn Program>, Error> {
    let plan = Plan::new(&Patterns(isa), graph)?;
    let states = States::reserve(plan.graph())?;
    let memory = Memory::new(&plan, weights, &mut lock(&pool))?;
    Ok(Box::new(Loaded { isa, pool, inputs: graph.inputs().collect(), plan, memory, states }))
}

impl<I: Isa> Program for Loaded<I> {
    fn submit(&mut self, counts: &[usize], inputs: &[Input]) -> Result<(), Error> {
        for (&value, input) in self.inputs.iter().zip(inputs) {
            let bytes: &[u8] = match input {
                Input::F32(elements) => cast_slice(elements),
                Input::I32(elements) => cast_slice(elements),
            };
            self.memory.write(Area::Value(value)).0[..bytes.len()].copy_from_slice(bytes);
        }
        let (graph, pool) = (self.plan.graph(), &mut *lock(&self.pool));
        let run = &mut Run { isa: self.isa, pool, graph, counts, memory: &mut self.memory };
        // Each step is spread over the threads, so those of a wave simply follow one another.
        for (index, step) in self.plan.steps().iter().enumerate() {
            let nodes = &graph.nodes()[step.nodes.clone()];
            match step.kernel {
                Kernel::Products => product::separate(run, nodes, Area::Scratch(index)),
                Kernel::GatedProduct(activation) => {
                    product::gated(run, nodes, activation, Area::Scratch(index))
                }
                Kernel::WriteRows => write_rows::compute(run, &nodes[0], &mut self.states),
                Kernel::Attention { scale } => attention::compute(run, &nodes[0], scale, &self.states),
                Kernel::Rows => rows::compute(run, &nodes[0]),
            }
        }
        Ok(())
    }

    fn output(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        Ok(&self.memory.read().floats(value)[..len])
    }
}
