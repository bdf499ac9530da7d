//! Where a plan's weights go on the card, and how much memory it needs, before any is taken.

use std::collections::HashMap;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin, ValueId};
use kvern_plan::{Error, Growth, Plan};

use crate::driver::Context;
use crate::packing::Layout;
use crate::source::Module;
use crate::steps::{self, Kernel, Lowerer};
use crate::transfers;

pub const ALIGNMENT: usize = 256;

/// Values side by side in one buffer, since the driver rounds each buffer up to megabytes.
#[derive(Default)]
pub struct Shelf {
    pub offsets: Vec<(ValueId, usize)>,
    pub bytes: usize,
}

pub struct Arrangement {
    pub plan: Plan<Kernel>,
    pub packed: HashMap<ValueId, Layout>,
    /// The weights and constants that stay on the card.
    pub resident: Shelf,
    /// For each step, the weights that are sent just before it.
    pub streamed: Vec<Shelf>,
    pub growth: Growth,
}

/// The sizes of the buffers that programs can share if they take turns.
#[derive(Clone, Copy, Default)]
pub struct Working {
    pub planned: usize,
    pub inputs: usize,
    pub streamed: usize,
    /// For a weight's blocks, on their way to being packed.
    pub piece: usize,
}

impl Shelf {
    fn new(graph: &Graph, packed: &HashMap<ValueId, Layout>, values: impl Iterator<Item = ValueId>) -> Self {
        let (mut values, mut shelf) = (Vec::from_iter(values), Self::default());
        values.sort();
        values.dedup();
        for id in values {
            shelf.offsets.push((id, shelf.bytes));
            shelf.bytes += packed
                .get(&id)
                .map_or(graph[id].max_bytes(), |layout| layout.bytes())
                .next_multiple_of(ALIGNMENT);
        }
        shelf
    }

    pub fn offset(&self, value: ValueId) -> Option<usize> {
        self.offsets.binary_search_by_key(&value, |&(id, _)| id).ok().map(|at| self.offsets[at].1)
    }
}

impl Arrangement {
    pub fn new(
        lowerer: &Lowerer,
        graph: &Graph,
        is_streamed: bool,
        weights: &dyn TensorSource,
    ) -> Result<Self, Error> {
        let (plan, packed) = (lowerer.plan(graph)?, lowerer.packed.clone());
        let graph = plan.graph();
        // Only the matrices of products are large enough to be worth sending each time.
        let shelf = |nodes: &[Node], streamed: bool| {
            let operands = nodes.iter().flat_map(|node| {
                node.inputs.iter().enumerate().map(|(operand, view)| (node.op, operand, view.value))
            });
            let fixed = operands.filter(|&(op, operand, id)| {
                let is_sent = is_streamed && operand == 1 && matches!(op, Op::Linear | Op::ExpertLinear);
                matches!(graph[id].origin, Origin::Weight | Origin::Constant(_)) && is_sent == streamed
            });
            Shelf::new(graph, &packed, fixed.map(|(.., id)| id))
        };
        let streamed =
            plan.steps().iter().map(|step| shelf(&graph.nodes()[step.nodes.clone()], true)).collect();
        let growth = Growth::new(graph, weights, |pages| pages.max_bytes() / pages.shape[0].max());
        Ok(Self { resident: shelf(graph.nodes(), false), streamed, growth, plan, packed })
    }

    fn layouts(&self) -> impl Iterator<Item = Layout> {
        let shelved = self.streamed.iter().chain([&self.resident]).flat_map(|shelf| &shelf.offsets);
        shelved.filter_map(|(id, _)| self.packed.get(id).copied())
    }

    /// Every module that it may launch, or that packs its weights.
    pub fn modules(&self, context: &Context) -> Vec<Module> {
        let variants =
            self.plan.steps().iter().flat_map(|step| steps::variants(context, self.plan.graph(), step));
        let graph = self.plan.graph();
        let lists = graph
            .outputs()
            .iter()
            .filter_map(|&(_, id)| transfers::listed_len(&graph[id]))
            .map(|_| transfers::shortlist_module());
        variants
            .flat_map(|(_, modules)| modules)
            .chain(self.layouts().map(Layout::module))
            .chain(lists)
            .collect()
    }

    /// What its weights and its state take at first.
    pub fn own_bytes(&self, context: &Context) -> usize {
        let graph = self.plan.graph();
        let state_bytes = |(id, _)| context.first_bytes(self.growth.bytes(graph, id), graph[id].max_bytes());
        self.resident.bytes + graph.states().map(state_bytes).sum::<usize>()
    }
}

impl Working {
    pub fn of(arrangements: &[Arrangement]) -> Self {
        let most = |bytes: fn(&Arrangement) -> usize| arrangements.iter().map(bytes).max().unwrap_or(0);
        Self {
            planned: most(|each| each.plan.buffers().iter().sum()),
            inputs: most(|each| {
                let graph = each.plan.graph();
                Shelf::new(graph, &each.packed, graph.inputs()).bytes
            }),
            streamed: most(|each| each.streamed.iter().map(|shelf| shelf.bytes).max().unwrap_or(0)),
            piece: most(|each| each.layouts().map(Layout::piece_bytes).max().unwrap_or(0)),
        }
    }

    pub fn bytes(self) -> usize {
        self.planned + self.inputs + self.streamed + self.piece
    }
}
