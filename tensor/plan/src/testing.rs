//! For tests: a back end that lets one watch or change what another does, and graphs in other orders.

use std::sync::Arc;

use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, ValueId};

use crate::{Backend, DeviceState, Diagnostics, Error, Input, Part, Prepared, Program, Shortlist};

/// The same graph, as if its nodes had been built in a random one of the orders that a builder allows.
pub fn shuffled(graph: &Graph, seed: u64) -> Graph {
    let nodes = graph.nodes();
    let writes_to = |writer: &Node, other: &Node| {
        writer
            .outputs
            .iter()
            .any(|&written| other.values().any(|used| graph.owner(used) == graph.owner(written)))
    };
    let (mut rng, mut order) = (fastrand::Rng::with_seed(seed), Vec::from_iter(0..nodes.len()));
    // Neighbours can change places unless one writes what the other uses.
    for _ in 0..nodes.len().saturating_sub(1).pow(2) * 4 {
        let at = rng.usize(1..nodes.len());
        let (first, second) = (&nodes[order[at - 1]], &nodes[order[at]]);
        if !writes_to(first, second) && !writes_to(second, first) {
            order.swap(at - 1, at);
        }
    }
    graph.clone().reordered(&order)
}

/// The ways in which a [`Hooked`] back end differs from its inner one. By default there are none.
pub trait Hooks: Send + Sync + 'static {
    /// As [`Backend::can_run`].
    fn can_run(&self, _node: &Node) -> bool {
        true
    }

    /// The bytes that it has for resident weights. If it says, it has budgets, and can stream other weights.
    fn free_bytes(&self) -> Option<usize> {
        None
    }

    /// Sees each graph before it is loaded, and may refuse it.
    fn load(&self, _graph: &Graph) -> Result<(), Error> {
        Ok(())
    }

    /// Sees each run before it starts, and may refuse it.
    fn submit(&self, _graph: &Graph, _inputs: &[Input]) -> Result<(), Error> {
        Ok(())
    }

    /// Whether runs are computed. If not, every result is zeros.
    fn computes(&self) -> bool {
        true
    }

    /// Sees what is read back, and may change it.
    fn read(&self, _graph: &Graph, _elements: &mut [f32]) {}

    /// Whether it gives shortlists, which do not count as reads.
    fn has_shortlists(&self) -> bool {
        false
    }
}

/// Another back end, with hooks.
pub struct Hooked<H> {
    inner: Box<dyn Backend>,
    /// Its programs share them.
    pub hooks: Arc<H>,
}

struct HookedProgram<H> {
    /// `None` if nothing is computed.
    inner: Option<Box<dyn Program>>,
    hooks: Arc<H>,
    graph: Graph,
    elements: Vec<f32>,
    lists: Vec<Shortlist>,
}

impl<H: Hooks> Hooked<H> {
    /// Wraps a back end.
    pub fn new(inner: Box<dyn Backend>, hooks: H) -> Self {
        Self { inner, hooks: Arc::new(hooks) }
    }
}

impl<H: Hooks> Backend for Hooked<H> {
    fn name(&self) -> &str {
        "hooked"
    }

    fn can_run(&self, _: &Graph, node: &Node) -> bool {
        self.hooks.can_run(node)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        self.hooks.load(graph)?;
        let inner = self.hooks.computes().then(|| self.inner.load(graph, weights)).transpose()?;
        let (hooks, graph) = (self.hooks.clone(), graph.clone());
        Ok(Box::new(HookedProgram { inner, hooks, graph, elements: Vec::new(), lists: Vec::new() }))
    }

    fn prepare<'a>(&'a self, parts: &[Part], weights: &'a dyn TensorSource) -> Result<Prepared<'a>, Error> {
        let resident = parts.iter().filter(|part| !part.is_streamed);
        let needed = resident.flat_map(|part| part.graph.weights()).map(|weight| weight.max_bytes()).sum();
        let budget = self.hooks.free_bytes().map(|free| crate::Budget { needed, free });
        Ok(Prepared { budget, ..Prepared::one_by_one(self, weights) })
    }

    fn streams_weights(&self) -> bool {
        self.hooks.free_bytes().is_some()
    }
}

impl<H> HookedProgram<H> {
    fn fetch(&mut self, value: ValueId, len: usize) -> Result<(), Error> {
        self.elements = match &mut self.inner {
            Some(inner) => inner.read(value, len)?.into(),
            None => vec![0.0; len],
        };
        Ok(())
    }
}

impl<H: Hooks> Program for HookedProgram<H> {
    fn kernels(&self) -> String {
        self.inner.as_ref().map(|inner| inner.kernels()).unwrap_or_default()
    }

    fn submit(&mut self, counts: &[usize], inputs: &[Input], watch: &mut Diagnostics) -> Result<(), Error> {
        self.hooks.submit(&self.graph, inputs)?;
        self.inner.as_mut().map_or(Ok(()), |inner| inner.submit(counts, inputs, watch))
    }

    fn read(&mut self, value: ValueId, len: usize) -> Result<&[f32], Error> {
        self.fetch(value, len)?;
        self.hooks.read(&self.graph, &mut self.elements);
        Ok(&self.elements)
    }

    fn shortlists(&mut self, value: ValueId, rows: usize) -> Result<Option<&[Shortlist]>, Error> {
        if !self.hooks.has_shortlists() {
            return Ok(None);
        }
        let row_len = self.graph[value].shape.columns().max();
        self.fetch(value, rows * row_len)?;
        self.lists = self.elements.chunks(row_len).map(Shortlist::of).collect();
        Ok(Some(&self.lists))
    }

    fn state(&mut self, state: ValueId) -> Option<&mut dyn DeviceState> {
        self.inner.as_mut()?.state(state)
    }
}
