//! Maps nodes to kernels, and holds the patterns that are fused.

use kvern_graph::{Activation, Graph, Node, Op};
use kvern_plan::{Limits, Lowering, Step};

use crate::kernels::product::Routines;
use crate::simd::{Isa, VECTOR_BYTES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// Products of one input with weights of one type, which round that input once.
    Products,
    /// Two such products and the GLU of their results.
    GatedProduct(Activation),
    WriteRows,
    Attention {
        scale: f32,
    },
    /// Any op whose output rows each come from one row of each operand.
    Rows,
}

pub struct Patterns<I>(pub I);

impl<I: Isa> Lowering for Patterns<I> {
    type Kernel = Kernel;

    fn limits(&self) -> Limits {
        Limits { alignment: VECTOR_BYTES, buffer_bytes: isize::MAX as usize }
    }

    fn has_kernel(&self, _: Op) -> bool {
        true
    }

    fn lower(&self, graph: &Graph, first: usize) -> Step<Kernel> {
        let node = &graph.nodes()[first];
        let kernel = match node.op {
            Op::Linear => return products::<I>(graph, first),
            Op::WriteRows => Kernel::WriteRows,
            Op::PagedAttention { scale } => Kernel::Attention { scale },
            _ => Kernel::Rows,
        };
        Step { kernel, nodes: first..first + 1, writes: vec![node.output], scratch_bytes: 0 }
    }
}

fn products<I: Isa>(graph: &Graph, first: usize) -> Step<Kernel> {
    let nodes = &graph.nodes()[first..];
    let (x, dtype) = (&nodes[0].inputs[0], graph[nodes[0].inputs[1].value].dtype);
    let is_alike = |node: &&Node| {
        node.op == Op::Linear && node.inputs[0] == *x && graph[node.inputs[1].value].dtype == dtype
    };
    let count = nodes.iter().take_while(is_alike).count();
    let (kernel, fused, written) = match gating(graph, nodes) {
        Some(activation) if count == 2 => (Kernel::GatedProduct(activation), 3, 2..3),
        _ => (Kernel::Products, count, 0..count),
    };
    let rounding = Routines::<I>::of(dtype).rounding;
    Step {
        kernel,
        nodes: first..first + fused,
        writes: nodes[written].iter().map(|node| node.output).collect(),
        scratch_bytes: rounding.map_or(0, |rounding| rounding.bytes(x.shape[0].max(), x.shape[1].max())),
    }
}

/// The activation of the third node, if it is a GLU of the first two and nothing else needs their results.
fn gating(graph: &Graph, nodes: &[Node]) -> Option<Activation> {
    let [gate, up, Node { op: Op::Glu(activation), inputs, .. }, later @ ..] = nodes else { return None };
    let private = [gate, up].iter().zip(inputs).all(|(product, operand)| {
        let read_later = later.iter().flat_map(|node| &node.inputs).any(|view| view.value == product.output);
        operand.value == product.output
            && graph.is_whole(operand)
            && !read_later
            && !graph.is_output(product.output)
    });
    private.then_some(*activation)
}
