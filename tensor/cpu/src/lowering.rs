//! Maps nodes to kernels, and says which patterns those fuse.

use std::marker::PhantomData;

use kvern_graph::{Graph, Node, Op};
use kvern_plan::{Group, Limits, Lowering, Pattern};

use crate::formats::PANEL;
use crate::kernels::attention;
use crate::kernels::linear::{Routines, experts};
use crate::kernels::rows::FOLD_BLOCK;
use crate::simd::{Isa, VECTOR_BYTES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// The kernel of one node's op.
    Plain,
    /// Matmuls of one input by weights of one type, which quantise that input once, and perhaps their GLU.
    Matmuls,
    /// A matmul by experts, or one or two and their GLU.
    Experts,
    /// Rows times a number each, and their sum.
    WeightedSum,
}

#[derive(Clone, Copy)]
pub struct Patterns<I> {
    pub isa: PhantomData<I>,
    /// Whether steps are fused and memory is reused.
    pub thrifty: bool,
}

impl<I: Isa> Lowering for Patterns<I> {
    type Kernel = Kernel;

    fn limits(&self) -> Limits {
        Limits {
            alignment: VECTOR_BYTES,
            buffer_bytes: isize::MAX as usize,
            reuse: self.thrifty,
            shared: true,
        }
    }

    fn has_kernel(&self, op: Op) -> bool {
        !matches!(op, Op::Attention { .. } | Op::Route { .. })
    }

    fn fuses(&self, graph: &Graph, pattern: Pattern, nodes: &[&Node]) -> bool {
        let weight = |node: &Node| &graph[node.inputs[1].value];
        let fits = match (pattern, nodes) {
            (Pattern::SharedInput, [first, ..]) => {
                first.op == Op::Linear && nodes.iter().all(|node| weight(node).dtype == weight(first).dtype)
            }
            (Pattern::Glu, [gate, up, _]) => weight(gate).dtype == weight(up).dtype,
            (Pattern::Glu, [both, _]) => graph[both.output()].shape.columns().max().is_multiple_of(2 * PANEL),
            (Pattern::WeightedSum, [product, _]) => {
                let rows = &product.inputs[0];
                // A longer sum adds in another order.
                rows.shape[1].max() <= FOLD_BLOCK && rows.shape.is_gapless() && rows.is_contiguous()
            }
            _ => false,
        };
        fits && self.thrifty
    }

    fn lower(&self, graph: &Graph, group: &Group) -> (Kernel, usize) {
        let first = &graph.nodes()[group.nodes.start];
        match first.op {
            Op::Linear => {
                let (x, routines) = (&first.inputs[0], Routines::<I>::of(graph[first.inputs[1].value].dtype));
                (Kernel::Matmuls, routines.scratch_bytes(x.shape[0].max(), x.shape[1].max()))
            }
            Op::ExpertLinear => (Kernel::Experts, experts::scratch_parts::<I>(graph, first).iter().sum()),
            Op::PagedAttention { .. } => (Kernel::Plain, attention::scratch_bytes(first)),
            _ if group.pattern == Some(Pattern::WeightedSum) => (Kernel::WeightedSum, 0),
            _ => (Kernel::Plain, 0),
        }
    }
}
