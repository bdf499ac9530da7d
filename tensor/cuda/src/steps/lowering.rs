//! Chooses the kernel for each group of nodes, and says which patterns those fuse.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use kvern_graph::{Graph, Node, Op, ValueId};
use kvern_plan::{Group, Limits, Lowering, Pattern};
use kvern_quant::DType;

use super::fused::{self, Fused};
use super::matmul_group::{self, MatmulGroup};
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

    /// Names the card, and all that decides which kernels it gets.
    pub fn describe(&self) -> String {
        let switched_off = BTreeSet::from_iter(self.switched_off.iter().flatten().map(Family::to_string));
        format!("{}, {:?}, without {switched_off:?}", self.context.card.identity(), self.context.tuning)
    }

    pub fn tuned(context: &Arc<Context>, graph: &Graph, switched_off: &HashSet<Family>) -> Self {
        let mut packed = packing::packable(graph);
        packed.retain(|_, layout| !switched_off.contains(&Family::Matmul(layout.dtype)));
        Self { context: context.clone(), packed, switched_off: Some(switched_off.clone()) }
    }

    fn may_use(&self, family: Family) -> bool {
        self.switched_off.as_ref().is_some_and(|off| !off.contains(&family))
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

    fn fuses(&self, graph: &Graph, pattern: Pattern, nodes: &[&Node]) -> bool {
        match (pattern, nodes) {
            (Pattern::PerToken, [earlier @ .., node]) => {
                let reads_packed = node.inputs.iter().any(|view| self.packed.contains_key(&view.value));
                self.may_use(Family::Fused) && !reads_packed && fused::can_join(graph, earlier, node)
            }
            _ => matmul_group::fuses(graph, &self.packed, pattern, nodes),
        }
    }

    fn lower(&self, graph: &Graph, group: &Group) -> (Kernel, usize) {
        let nodes = &graph.nodes()[group.nodes.clone()];
        if let Some(matmuls) = MatmulGroup::new(graph, nodes, group.nodes.start, &self.packed) {
            let scratch_bytes = matmul::scratch_bytes(&self.context, &matmuls);
            return (Kernel::Matmul(matmuls), scratch_bytes);
        }
        // Fusing one node costs a compilation, which pays only if tuned kernels run on either side.
        if group.pattern == Some(Pattern::PerToken) && (nodes.len() > 1 || !self.packed.is_empty()) {
            return (Kernel::Fused(Fused::new(&self.context, graph, nodes)), 0);
        }
        let node = &nodes[0];
        match node.op {
            Op::Gather if self.packed.contains_key(&node.inputs[0].value) => {
                (Kernel::Gather(self.packed[&node.inputs[0].value]), 0)
            }
            _ if self.may_use(Family::Matmul(DType::F32)) && floats::fits(graph, node) => (Kernel::Floats, 0),
            Op::PagedAttention { .. } if self.may_use(Family::Attention) && attention::fits(graph, node) => {
                (Kernel::Attention, attention::scratch_bytes(&self.context, node))
            }
            op if op.is_recurrent() && self.may_use(Family::Recurrent) && recurrent::fits(node) => {
                (Kernel::Recurrent, 0)
            }
            _ => (Kernel::Plain, plain::scratch_bytes(graph, node)),
        }
    }
}
