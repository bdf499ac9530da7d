//! A started card as a [`Backend`], which uses the tuned kernels that pass their trials.

use std::collections::HashSet;
use std::sync::Arc;

use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin, StateKind, Value};
use kvern_plan::{Backend, Error, Lowering, Plan, Program};
use kvern_quant::DType;

use crate::driver::Context;
use crate::program::{self, Loaded};
use crate::source::Module;
use crate::steps::{self, Family, Kernel, Lowerer};
use crate::{Card, cache, trial};

/// Kernels count elements in 32 bits, but for those of weights and state that they read by rows.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// An NVIDIA GPU. Clones share it.
#[derive(Clone)]
pub struct Cuda(Arc<Context>);

impl Cuda {
    /// Starts a card. Kernels are compiled as graphs first need them.
    pub fn open(card: &Card) -> Result<Self, Error> {
        log::debug!("cuda runs on {}", card.description());
        Context::start(card).map(Self)
    }
}

impl Backend for Cuda {
    fn name(&self) -> &str {
        "cuda"
    }

    /// The encoders of casts stay on the host.
    fn can_run(&self, graph: &Graph, node: &Node) -> bool {
        let is_writable = |value: &Value| match value.state_kind() {
            Some(StateKind::Pages) => {
                matches!(value.dtype, DType::F32 | DType::F16 | DType::Q8_0 | DType::Q4_0)
            }
            _ => matches!(value.dtype, DType::F32 | DType::I32),
        };
        let is_countable = |value: &Value, len: usize| match (&value.origin, node.op) {
            (Origin::Weight, Op::Linear | Op::ExpertLinear | Op::Gather)
            | (Origin::State { .. }, Op::WriteRows | Op::PagedAttention { .. }) => {
                len / value.shape.columns().max().max(1) <= MAX_ELEMENTS
            }
            _ => len <= MAX_ELEMENTS,
        };
        let mut results = node.outputs.iter().map(|&id| &graph[id]);
        results.all(|value| is_writable(value) && is_countable(value, value.shape.max_len()))
            && node.inputs.iter().all(|view| is_countable(&graph[view.value], view.shape.max_len()))
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        let plan = Lowerer::tuned(&self.0, graph, &HashSet::new()).plan(graph);
        plan.iter().flat_map(Plan::steps).map(|step| step.kernel.rounding()).fold(0.0, f32::max)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let plain = Lowerer::plain(&self.0);
        let graph = &graph.decomposed(|op| plain.has_kernel(op))?;
        if let Some(node) = graph.nodes().iter().find(|node| !self.can_run(graph, node)) {
            return Err(Error::no_kernel(node));
        }
        let mut switched_off = HashSet::new();
        loop {
            let lowerer = Lowerer::tuned(&self.0, graph, &switched_off);
            let plan = lowerer.plan(graph)?;
            let Some((families, objection)) = self.first_unsound(&lowerer, &plan, weights)? else {
                return Ok(Box::new(Loaded::new(&self.0, &lowerer, plan, weights)?));
            };
            let names: Vec<_> = families.iter().map(Family::to_string).collect();
            log::warn!(
                "slow kernels stand in for {}, as the tuned ones are wrong on this card: {objection}",
                names.join(" and ")
            );
            switched_off.extend(families);
        }
    }
}

impl Cuda {
    /// The kernels of the first step that fails its trial, now or when it first had one, and what was wrong.
    fn first_unsound(
        &self,
        lowerer: &Lowerer,
        plan: &Plan<Kernel>,
        weights: &dyn TensorSource,
    ) -> Result<Option<(HashSet<Family>, String)>, Error> {
        let (context, graph, mut seen) = (&self.0, plan.graph(), HashSet::new());
        // This only compiles them side by side. The trials find out which ones fail.
        _ = context.load(&program::modules(context, lowerer, plan));
        for step in plan.steps().iter().filter(|step| !step.kernel.families().is_empty()) {
            let (trials, modules): (Vec<_>, Vec<_>) =
                steps::variants(context, graph, step).into_iter().unzip();
            if !seen.insert(modules.clone()) {
                continue;
            }
            let texts: Vec<_> = modules.iter().flatten().map(Module::text).collect();
            let verdict = cache::kept((texts, &context.card, context.tuning), || {
                let objection =
                    trial::objection(context, lowerer, &graph.part(step.nodes.clone()), &trials, weights)?;
                Ok::<_, Error>(objection.unwrap_or_default().into_bytes())
            })?;
            if !verdict.is_empty() {
                let families = step.kernel.families().into_iter().collect();
                return Ok(Some((families, String::from_utf8_lossy(&verdict).into_owned())));
            }
        }
        Ok(None)
    }
}
