//! Maps nodes to kernels, and holds the patterns that are fused.

use std::slice;

use kvern_graph::{Activation, Graph, Node, Op};
use kvern_plan::{Limits, Lowering, Step};

use crate::kernels::product::{Routines, experts};
use crate::simd::{Isa, VECTOR_BYTES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// The kernel of one node's op.
    Plain,
    /// Products of one input with weights of one type, which round that input once. With an activation,
    /// they are two, and the GLU of their results follows.
    Products(Option<Activation>),
}

#[derive(Clone, Copy)]
pub struct Patterns<I> {
    pub isa: I,
    /// Whether steps are fused and memory is reused.
    pub thrifty: bool,
}

impl<I: Isa> Lowering for Patterns<I> {
    type Kernel = Kernel;

    fn limits(&self) -> Limits {
        Limits { alignment: VECTOR_BYTES, buffer_bytes: isize::MAX as usize, reuse: self.thrifty }
    }

    fn has_kernel(&self, op: Op) -> bool {
        !matches!(op, Op::Attention { .. } | Op::Route { .. })
    }

    fn lower(&self, graph: &Graph, first: usize) -> Step<Kernel> {
        let node = &graph.nodes()[first];
        let scratch_bytes = match node.op {
            Op::Linear if self.thrifty => return products::<I>(graph, first, &graph.nodes()[first..]),
            Op::Linear => return products::<I>(graph, first, slice::from_ref(node)),
            Op::ExpertLinear => experts::scratch_parts::<I>(graph, node).iter().sum(),
            _ => 0,
        };
        Step { kernel: Kernel::Plain, nodes: first..first + 1, writes: node.outputs.clone(), scratch_bytes }
    }
}

fn products<I: Isa>(graph: &Graph, first: usize, nodes: &[Node]) -> Step<Kernel> {
    let (x, dtype) = (&nodes[0].inputs[0], graph[nodes[0].inputs[1].value].dtype);
    let is_alike = |node: &&Node| {
        node.op == Op::Linear && node.inputs[0] == *x && graph[node.inputs[1].value].dtype == dtype
    };
    let count = nodes.iter().take_while(is_alike).count();
    let (kernel, fused, written) = match gating(graph, nodes) {
        Some(activation) if count == 2 => (Kernel::Products(Some(activation)), 3, 2..3),
        _ => (Kernel::Products(None), count, 0..count),
    };
    Step {
        kernel,
        nodes: first..first + fused,
        writes: nodes[written].iter().map(Node::output).collect(),
        scratch_bytes: Routines::<I>::of(dtype).scratch_bytes(x.shape[0].max(), x.shape[1].max()),
    }
}

/// The activation of the third node, if it is a GLU of the first two and nothing else needs their results.
fn gating(graph: &Graph, nodes: &[Node]) -> Option<Activation> {
    let [gate, up, Node { op: Op::Glu(activation), inputs, .. }, later @ ..] = nodes else { return None };
    let private = [gate, up].iter().zip(inputs).all(|(product, operand)| {
        let read_later =
            later.iter().flat_map(|node| &node.inputs).any(|view| view.value == product.output());
        operand.value == product.output()
            && graph.is_whole(operand)
            && !read_later
            && !graph.is_output(product.output())
    });
    private.then_some(*activation)
}
