//! Where a plan's weights go on the card, and how much memory it needs, before any is taken.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Origin, ValueId};
use kvern_plan::{Error, Growth, Plan, SharedWeights, Shortlist, unit_bytes};

use crate::driver::Buffer;
use crate::packing::Layout;
use crate::source::Module;
use crate::steps::{self, ALIGNMENT, Kernel, Lowerer, Variant};
use crate::transfers;

/// Values side by side in one buffer, since the driver rounds each buffer up to megabytes.
#[derive(Default)]
pub struct Shelf {
    pub offsets: Vec<(ValueId, usize)>,
    pub bytes: usize,
}

/// A weight on the card, which any program there can bind. Its buffer lasts until all on its shelf are dropped.
pub struct Resident {
    pub buffer: Arc<Buffer>,
    pub offset: usize,
}

pub struct Arrangement {
    pub lowerer: Lowerer,
    pub plan: Plan<Kernel>,
    /// They are listed when first wanted, which for a mere budget they never are.
    variants: OnceCell<Vec<Vec<Variant>>>,
    /// The weights that are on the card already.
    pub bound: HashMap<ValueId, Arc<Resident>>,
    /// The other weights, and the constants, that are to stay on the card.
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
            shelf.bytes += bytes_on_card(graph, packed, id).next_multiple_of(ALIGNMENT);
        }
        shelf
    }

    pub fn offset(&self, value: ValueId) -> Option<usize> {
        self.offsets.binary_search_by_key(&value, |&(id, _)| id).ok().map(|at| self.offsets[at].1)
    }
}

pub fn bytes_on_card(graph: &Graph, packed: &HashMap<ValueId, Layout>, value: ValueId) -> usize {
    packed.get(&value).map_or(graph[value].max_bytes(), |layout| layout.bytes())
}

/// Where a weight is looked for, in the form that a lowering's kernels read.
pub fn shared<'a>(lowerer: &Lowerer, weight: ValueId, source: &'a dyn TensorSource) -> SharedWeights<'a> {
    let form = if lowerer.packed.contains_key(&weight) { "packed" } else { "stored" };
    SharedWeights { source, device: Arc::as_ptr(&lowerer.context).addr(), form }
}

/// The weights and constants that some nodes read, each with whether it is a matmul's matrix.
fn fixed_operands<'a>(graph: &'a Graph, nodes: &'a [Node]) -> impl Iterator<Item = (ValueId, bool)> + 'a {
    let operands = nodes.iter().flat_map(|node| {
        let is_matrix = move |operand: usize| operand == 1 && node.op.is_weight_matmul();
        node.inputs.iter().enumerate().map(move |(operand, view)| (view.value, is_matrix(operand)))
    });
    operands.filter(|&(id, _)| matches!(graph[id].origin, Origin::Weight | Origin::Constant(_)))
}

impl Arrangement {
    pub fn new(
        lowerer: Lowerer,
        graph: &Graph,
        is_streamed: bool,
        weights: &dyn TensorSource,
    ) -> Result<Self, Error> {
        let plan = Plan::new(&lowerer, graph)?;
        let (graph, packed) = (plan.graph(), &lowerer.packed);
        // Only matrices are large enough to be worth sending each time.
        let is_sent = |&(_, is_matrix): &(ValueId, bool)| is_streamed && is_matrix;
        let mut streamed = Vec::new();
        for step in plan.steps() {
            let sent = fixed_operands(graph, &graph.nodes()[step.nodes.clone()]).filter(is_sent);
            streamed.push(Shelf::new(graph, packed, sent.map(|(id, _)| id)));
        }
        let (mut bound, mut missing) = (HashMap::new(), Vec::new());
        for (id, _) in fixed_operands(graph, graph.nodes()).filter(|operand| !is_sent(operand)) {
            let is_weight = graph[id].origin == Origin::Weight;
            match is_weight.then(|| shared(&lowerer, id, weights).find(&graph[id])).flatten() {
                Some(resident) => _ = bound.insert(id, resident),
                None => missing.push(id),
            }
        }
        Ok(Self {
            variants: OnceCell::new(),
            resident: Shelf::new(graph, packed, missing.into_iter()),
            growth: Growth::new(graph, weights, unit_bytes),
            bound,
            streamed,
            plan,
            lowerer,
        })
    }

    /// For each step, the ways in which it can run.
    pub fn variants(&self) -> &[Vec<Variant>] {
        let list = |step| steps::variants(&self.lowerer.context, self.plan.graph(), step);
        self.variants.get_or_init(|| self.plan.steps().iter().map(list).collect())
    }

    /// Those of the weights that it must pack.
    fn layouts(&self) -> impl Iterator<Item = Layout> {
        let shelved = self.streamed.iter().chain([&self.resident]).flat_map(|shelf| &shelf.offsets);
        shelved.filter_map(|(id, _)| self.lowerer.packed.get(id).copied())
    }

    /// Every module that it may launch, or that packs its weights.
    pub fn modules(&self) -> impl Iterator<Item = Module> {
        let graph = self.plan.graph();
        let has_shortlists = graph.outputs().iter().any(|&(_, id)| Shortlist::row_len(&graph[id]).is_some());
        let launched = self.variants().iter().flatten().flat_map(|variant| variant.modules.clone());
        launched
            .chain(self.layouts().map(Layout::module))
            .chain(has_shortlists.then(transfers::shortlist_module))
    }

    /// What its weights and its state take at first.
    pub fn own_bytes(&self) -> usize {
        let (graph, context) = (self.plan.graph(), &self.lowerer.context);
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
                Shelf::new(graph, &each.lowerer.packed, graph.inputs()).bytes
            }),
            streamed: most(|each| each.streamed.iter().map(|shelf| shelf.bytes).max().unwrap_or(0)),
            piece: most(|each| each.layouts().map(Layout::piece_bytes).max().unwrap_or(0)),
        }
    }

    pub fn bytes(self) -> usize {
        self.planned + self.inputs + self.streamed + self.piece
    }
}
