//! A card as a [`Backend`], which uses the tuned kernels that pass their trials.

use std::borrow::Cow;
use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin, StateKind, Value};
use kvern_plan::{Backend, Budget, Error, Growth, Lowering, Part, Plan, Prepared, Program};
use kvern_quant::DType;

use crate::arrangement::{Arrangement, Working};
use crate::driver::Context;
use crate::program::Loaded;
use crate::steps::{Family, Lowerer};
use crate::{Card, trial};

/// What is left for the driver's copies of kernels and recordings.
const DRIVER_BYTES: usize = 128 << 20;
/// Kernels count elements in 32 bits, but for those of weights and state that they read by rows.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// An NVIDIA GPU. It is started when it is first used, as that takes time and memory.
pub struct Cuda {
    card: Card,
    context: Mutex<Option<Arc<Context>>>,
}

impl Backend for Cuda {
    fn name(&self) -> &str {
        "cuda"
    }

    /// The encoders of casts stay on the host.
    fn can_run(&self, graph: &Graph, node: &Node) -> bool {
        let is_writable = |value: &Value| match value.state_kind() {
            Some(StateKind::Pages) => {
                matches!(value.dtype, DType::F32 | DType::F16 | DType::BF16 | DType::Q8_0 | DType::Q4_0)
            }
            _ => matches!(value.dtype, DType::F32 | DType::I32),
        };
        let is_countable = |value: &Value, len: usize| match (&value.origin, node.op) {
            (Origin::Weight, Op::Linear | Op::ExpertLinear | Op::Gather)
            | (Origin::State { .. }, Op::WriteRows | Op::PagedAttention { .. } | Op::SelectBlocks { .. }) => {
                len / value.shape.columns().max().max(1) <= MAX_ELEMENTS
            }
            _ => len <= MAX_ELEMENTS,
        };
        let mut results = node.outputs.iter().map(|&id| &graph[id]);
        results.all(|value| is_writable(value) && is_countable(value, value.shape.max_len()))
            && node.inputs.iter().all(|view| is_countable(&graph[view.value], view.shape.max_len()))
    }

    fn rounding(&self, graph: &Graph) -> f32 {
        let plan = self
            .context()
            .and_then(|context| Plan::new(&Lowerer::tuned(&context, graph, &HashSet::new()), graph));
        plan.iter().flat_map(Plan::steps).map(|step| step.kernel.rounding()).fold(0.0, f32::max)
    }

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let parts = &[Part { graph: Cow::Borrowed(graph), is_streamed: false }];
        Ok((self.prepare(parts, weights)?.load)(parts)?.remove(0))
    }

    fn free_memory(&self) -> Option<u64> {
        Some(self.usable_bytes().ok()? as u64)
    }

    fn streams_weights(&self) -> bool {
        true
    }

    fn prepare<'a>(&'a self, parts: &[Part], weights: &'a dyn TensorSource) -> Result<Prepared<'a>, Error> {
        let arrangements = self.arrange(parts, &HashSet::new(), weights)?;
        let own: usize = arrangements.iter().map(Arrangement::own_bytes).sum();
        let growth: usize = arrangements.iter().map(|each| each.growth.headroom(each.plan.graph())).sum();
        let needed = own + Working::of(&arrangements).bytes() + growth.min(Growth::HEADROOM);
        Ok(Prepared {
            budget: Some(Budget { needed, free: self.usable_bytes()? }),
            load: Box::new(move |parts| self.load_tried(parts, arrangements, weights)),
        })
    }
}

impl Cuda {
    /// Kernels are compiled as graphs first need them.
    pub fn new(card: Card) -> Self {
        Self { card, context: Mutex::default() }
    }

    fn context(&self) -> Result<Arc<Context>, Error> {
        let started = || self.context.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(context) = started().clone() {
            return Ok(context);
        }
        log::debug!("cuda runs on {}", self.card.description());
        let context = Context::start(&self.card)?;
        Ok(started().get_or_insert(context).clone())
    }

    fn usable_bytes(&self) -> Result<usize, Error> {
        let free = self.context()?.free_bytes()?;
        Ok(free - DRIVER_BYTES.min(free / 16))
    }

    /// Loads arranged parts. While any tuned kernel fails its trial, they are arranged again without it.
    fn load_tried(
        &self,
        parts: &[Part],
        mut arrangements: Vec<Arrangement>,
        weights: &dyn TensorSource,
    ) -> Result<Vec<Box<dyn Program>>, Error> {
        let (context, mut switched_off) = (self.context()?, HashSet::new());
        while let Some((families, objection)) = trial::first_failure(&context, &arrangements, weights)? {
            let names: Vec<_> = families.iter().map(Family::to_string).collect();
            log::warn!("slow kernels stand in for {}, as the tuned ones {objection}", names.join(" and "));
            switched_off.extend(families);
            arrangements = self.arrange(parts, &switched_off, weights)?;
        }
        let programs = Loaded::all(&context, arrangements, weights)?;
        Ok(programs.into_iter().map(|loaded| Box::new(loaded) as _).collect())
    }

    fn arrange(
        &self,
        parts: &[Part],
        switched_off: &HashSet<Family>,
        weights: &dyn TensorSource,
    ) -> Result<Vec<Arrangement>, Error> {
        let context = &self.context()?;
        let arrange = |part: &Part| {
            let graph = &part.graph.decomposed(|op| Lowerer::plain(context).has_kernel(op))?;
            match graph.nodes().iter().find(|node| !self.can_run(graph, node)) {
                Some(node) => Err(Error::no_kernel(node)),
                None => Arrangement::new(
                    Lowerer::tuned(context, graph, switched_off),
                    graph,
                    part.is_streamed,
                    weights,
                ),
            }
        };
        parts.iter().map(arrange).collect()
    }
}
