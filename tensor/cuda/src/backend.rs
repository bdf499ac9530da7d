//! A started card as a [`Backend`], and how it plans a graph.

use std::sync::Arc;

use kvern_base::log;
use kvern_files::TensorSource;
use kvern_graph::{Graph, Node, Op, Origin, StateKind, Value};
use kvern_plan::{Backend, Error, Limits, Lowering, Plan, Program, Step};
use kvern_quant::DType;

use crate::Card;
use crate::driver::Context;
use crate::program::Loaded;

/// Kernels count elements in 32 bits, but for those of weights and state that they read by rows.
const MAX_ELEMENTS: usize = i32::MAX as usize;

/// An NVIDIA GPU. Clones share it.
#[derive(Clone)]
pub struct Cuda(Arc<Context>);

impl Cuda {
    /// Starts a card. The first use of each kind of card compiles the kernels.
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

    fn load(&self, graph: &Graph, weights: &dyn TensorSource) -> Result<Box<dyn Program>, Error> {
        let plan = Plan::new(self, graph)?;
        if let Some(node) = plan.graph().nodes().iter().find(|node| !self.can_run(plan.graph(), node)) {
            return Err(Error::no_kernel(node));
        }
        Ok(Box::new(Loaded::new(&self.0, plan, weights)?))
    }
}

impl Lowering for Cuda {
    /// A node says all that its launch needs.
    type Kernel = ();

    fn limits(&self) -> Limits {
        Limits { alignment: 256, buffer_bytes: usize::MAX / 2, reuse: true, shared: true }
    }

    fn has_kernel(&self, op: Op) -> bool {
        matches!(op, Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Rope(_) | Op::Glu(_))
    }

    fn lower(&self, graph: &Graph, first: usize) -> Step<()> {
        let node = &graph.nodes()[first];
        let scratch_bytes = match node.op {
            Op::CausalConv | Op::DeltaRule => node.inputs[0].strides[0] * size_of::<f32>(),
            _ => 0,
        };
        Step { kernel: (), nodes: first..first + 1, writes: node.outputs.clone(), scratch_bytes }
    }
}
