//! Chooses the kernel for each node, and which nodes share one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kvern_graph::{Graph, Op, ValueId};
use kvern_plan::{Limits, Lowering, Step};
use kvern_quant::DType;

use super::fused::Fused;
use super::products::Products;
use super::{ALIGNMENT, Family, Kernel, attention, floats, matmul, plain, recurrent};
use crate::driver::Context;
use crate::packing::{self, Layout};

#[derive(Clone)]
pub struct Lowerer {
    pub context: Arc<Context>,
    /// The weights that only tuned kernels read.
    pub packed: HashMap<ValueId, Layout>,
    /// `None` if every kernel is to be plain.
    switched_off: Option<HashSet<Family>>,
}

impl Lowerer {
    pub fn plain(context: &Arc<Context>) -> Self {
        Self { context: context.clone(), packed: HashMap::new(), switched_off: None }
    }

    pub fn tuned(context: &Arc<Context>, graph: &Graph, switched_off: &HashSet<Family>) -> Self {
        let mut packed = packing::packable(graph);
        packed.retain(|_, layout| !switched_off.contains(&Family::Matmul(layout.dtype)));
        Self { context: context.clone(), packed, switched_off: Some(switched_off.clone()) }
    }

    fn may_use(&self, family: Family) -> bool {
        self.switched_off.as_ref().is_some_and(|off| !off.contains(&family))
    }

    fn fuse(&self, graph: &Graph, first: usize) -> Option<Step<Kernel>> {
        let is_taken = |index: usize| {
            let reads_packed =
                graph.nodes()[index].inputs.iter().any(|view| self.packed.contains_key(&view.value));
            reads_packed || Products::find(graph, index, &self.packed).is_some()
        };
        // Fusing one node costs a compilation, which pays only if tuned kernels run on either side.
        let least = if self.packed.is_empty() { 2 } else { 1 };
        let (fused, nodes) = Fused::find(&self.context, graph, first, least, is_taken)?;
        let writes = graph.nodes()[nodes.clone()].iter().map(|node| node.output()).collect();
        Some(Step { kernel: Kernel::Fused(fused), nodes, writes, scratch_bytes: 0 })
    }
}

impl Lowering for Lowerer {
    type Kernel = Kernel;

    fn limits(&self) -> Limits {
        Limits { alignment: ALIGNMENT, buffer_bytes: usize::MAX / 2, reuse: true, shared: true }
    }

    fn has_kernel(&self, op: Op) -> bool {
        matches!(op, Op::RmsNorm { .. } | Op::LayerNorm { .. } | Op::Softmax | Op::Rope(_) | Op::Glu(_))
    }

    fn lower(&self, graph: &Graph, first: usize) -> Step<Kernel> {
        let node = &graph.nodes()[first];
        let alone = |kernel, scratch_bytes| Step {
            kernel,
            nodes: first..first + 1,
            writes: node.outputs.clone(),
            scratch_bytes,
        };
        if let Some(products) = Products::find(graph, first, &self.packed) {
            let (nodes, writes) =
                (first..products.end, products.outputs.iter().map(|output| output.result).collect());
            let scratch_bytes = matmul::scratch_bytes(&self.context, &products);
            return Step { kernel: Kernel::Matmul(products), nodes, writes, scratch_bytes };
        }
        match node.op {
            Op::Gather if self.packed.contains_key(&node.inputs[0].value) => {
                alone(Kernel::Gather(self.packed[&node.inputs[0].value]), 0)
            }
            _ if self.may_use(Family::Matmul(DType::F32)) && floats::fits(graph, node) => {
                alone(Kernel::Floats, 0)
            }
            Op::PagedAttention { .. } if self.may_use(Family::Attention) && attention::fits(graph, node) => {
                alone(Kernel::Attention, attention::scratch_bytes(&self.context, node))
            }
            Op::CausalConv | Op::DeltaRule if self.may_use(Family::Recurrent) && recurrent::fits(node) => {
                alone(Kernel::Recurrent, 0)
            }
            _ => {
                let fused = self.may_use(Family::Fused).then(|| self.fuse(graph, first)).flatten();
                fused.unwrap_or_else(|| alone(Kernel::Plain, plain::scratch_bytes(node)))
            }
        }
    }
}
