//! Turns a graph into verified steps, waves and addresses.

use std::ops::Range;

use kvern_graph::{Graph, Node, Op, ValueId};

use crate::diagnostics::StepReport;
use crate::memory::{self, Memory};
use crate::{Diagnostics, Error, Group, Pattern, fusion, verify, waves};

/// A back end's limits on the buffers that a plan addresses.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Every offset is a multiple of this.
    pub alignment: usize,
    /// No buffer is larger than this.
    pub buffer_bytes: usize,
    /// Whether a value may take the memory of a dead one, in place or not.
    pub reuse: bool,
    /// Whether a buffer may hold several values at once.
    pub shared: bool,
}

/// How a back end maps nodes to its kernels.
pub trait Lowering {
    /// What the back end needs to know to run a step.
    type Kernel;

    /// The limits on the plan's buffers.
    fn limits(&self) -> Limits;

    /// Whether a composite op has a kernel. One that has none is replaced by its decomposition.
    fn has_kernel(&self, op: Op) -> bool;

    /// Whether one kernel can compute these nodes, which match a pattern. By default, nothing is fused.
    fn fuses(&self, _graph: &Graph, _pattern: Pattern, _nodes: &[&Node]) -> bool {
        false
    }

    /// The kernel for a group, and the bytes of working memory that it needs.
    fn lower(&self, graph: &Graph, group: &Group) -> (Self::Kernel, usize);
}

/// One launch of a kernel.
#[derive(Clone, Debug)]
pub struct Step<K> {
    /// The back end's own description.
    pub kernel: K,
    /// The nodes that it computes.
    pub nodes: Range<usize>,
    /// The results that reach memory. The others are fused away.
    pub writes: Vec<ValueId>,
    /// The working memory that it needs while it runs.
    pub scratch_bytes: usize,
}

impl<K> Step<K> {
    /// The values that come from outside the step.
    pub(crate) fn reads<'a>(&self, graph: &'a Graph) -> impl Iterator<Item = ValueId> + use<'a, K> {
        let nodes = &graph.nodes()[self.nodes.clone()];
        let operands = nodes.iter().flat_map(|node| &node.inputs).map(|view| view.value);
        operands.filter(move |&value| nodes.iter().all(|node| !node.outputs.contains(&value)))
    }
}

/// An address in one of a plan's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// Which buffer.
    pub buffer: usize,
    /// Bytes from its start.
    pub offset: usize,
}

/// A graph's steps in order, with the addresses of its inputs and computed values. Weights, constants
/// and state outlive plans and are the back end's to hold. Every plan has passed the verifier.
#[derive(Clone)]
pub struct Plan<K> {
    pub(crate) graph: Graph,
    pub(crate) steps: Vec<Step<K>>,
    pub(crate) waves: Vec<Range<usize>>,
    pub(crate) memory: Memory,
}

impl<K> Plan<K> {
    /// Fuses, lowers, groups into waves, plans memory and verifies.
    pub fn new(lowering: &impl Lowering<Kernel = K>, graph: &Graph) -> Result<Self, Error> {
        let (graph, groups) = fusion::rewrite(lowering, graph.decomposed(|op| lowering.has_kernel(op))?);
        let step = |group: Group| {
            let (kernel, scratch_bytes) = lowering.lower(&graph, &group);
            Step { kernel, writes: group.writes(&graph), nodes: group.nodes, scratch_bytes }
        };
        let steps = Vec::from_iter(groups.into_iter().map(step));
        let waves = waves::group(&graph, &steps);
        let memory = memory::assign(&graph, &steps, &waves, lowering.limits())?;
        let plan = Self { graph, steps, waves, memory };
        verify::replay(&plan, lowering.limits()).map_err(Error::Unsound)?;
        Ok(plan)
    }

    /// The graph that the steps refer to: the original, with some composite ops decomposed, in the order of the steps.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// The steps, in order.
    pub fn steps(&self) -> &[Step<K>] {
        &self.steps
    }

    /// Ranges of steps that may run at once. Each must end before the next begins.
    pub fn waves(&self) -> &[Range<usize>] {
        &self.waves
    }

    /// Calls `launch` with each step and its index, in order and through `diagnostics`, until one fails.
    pub fn run(
        &self,
        counts: &[usize],
        diagnostics: &mut Diagnostics,
        mut launch: impl FnMut(usize, &Step<K>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        for wave in &self.waves {
            for (index, step) in wave.clone().zip(&self.steps[wave.clone()]) {
                let (nodes, concurrent) = (step.nodes.clone(), index > wave.start);
                let report = StepReport { graph: &self.graph, counts, index, nodes, concurrent };
                diagnostics.step(report, || launch(index, step))?;
            }
        }
        Ok(())
    }

    /// The size of each buffer.
    pub fn buffers(&self) -> &[usize] {
        &self.memory.buffers
    }

    /// Where an input or a written value lies. A step runs in place if its result lies on its first operand.
    pub fn place(&self, value: ValueId) -> Option<Place> {
        self.memory.values[value.0]
    }

    /// Where a step's working memory lies, if it asked for any.
    pub fn scratch(&self, step: usize) -> Option<Place> {
        self.memory.scratch[step]
    }
}
