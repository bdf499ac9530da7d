//! Maps nodes to kernels, and holds the patterns that are fused.

use std::marker::PhantomData;

use kvern_graph::{Binary, Graph, Node, Op, Reduce, View};
use kvern_plan::{Limits, Lowering, Step};

use crate::formats::BAND;
use crate::kernels::attention;
use crate::kernels::product::{Routines, experts};
use crate::kernels::rows::FOLD_BLOCK;
use crate::simd::{Isa, VECTOR_BYTES};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    /// The kernel of one node's op.
    Plain,
    /// Products of one input with weights of one type, which round that input once, and perhaps their GLU.
    Products,
    /// A product with experts, or one or two and their GLU.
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

    fn lower(&self, graph: &Graph, first: usize) -> Step<Kernel> {
        let nodes = &graph.nodes()[first..if self.thrifty { graph.nodes().len() } else { first + 1 }];
        let step = |kernel: Kernel, len: usize, scratch_bytes: usize| Step {
            kernel,
            nodes: first..first + len,
            writes: nodes[len - 1].outputs.clone(),
            scratch_bytes,
        };
        match nodes[0].op {
            Op::Linear => {
                let (x, routines) =
                    (&nodes[0].inputs[0], Routines::<I>::of(graph[nodes[0].inputs[1].value].dtype));
                let (count, bytes) =
                    (alike(graph, nodes), routines.scratch_bytes(x.shape[0].max(), x.shape[1].max()));
                if is_gated(graph, nodes, count) {
                    return step(Kernel::Products, count + 1, bytes);
                }
                Step {
                    writes: nodes[..count].iter().map(Node::output).collect(),
                    ..step(Kernel::Products, count, bytes)
                }
            }
            Op::ExpertLinear => {
                let (count, bytes) =
                    (alike(graph, nodes), experts::scratch_parts::<I>(graph, &nodes[0]).iter().sum());
                step(Kernel::Experts, if is_gated(graph, nodes, count) { count + 1 } else { 1 }, bytes)
            }
            Op::PagedAttention { .. } => step(Kernel::Plain, 1, attention::scratch_bytes(&nodes[0])),
            Op::Binary(Binary::Mul) if is_weighted_sum(graph, nodes) => step(Kernel::WeightedSum, 2, 0),
            _ => step(Kernel::Plain, 1, 0),
        }
    }
}

/// How many of the first nodes are products that differ only in their weights, which have one type.
fn alike(graph: &Graph, nodes: &[Node]) -> usize {
    let traits = |index: usize| {
        let Node { op, inputs, .. } = &nodes[index];
        (op, inputs.first(), inputs.get(1).map(|weight| graph[weight.value].dtype), inputs.get(2))
    };
    (0..nodes.len()).take_while(|&index| traits(index) == traits(0)).count()
}

/// Whether a GLU follows these `count` products, and takes either two whole ones or the halves of one.
fn is_gated(graph: &Graph, nodes: &[Node], count: usize) -> bool {
    let (products, rest) = nodes.split_at(count);
    let [Node { op: Op::Glu(_), inputs, .. }, later @ ..] = rest else { return false };
    let fits = match products {
        [gate, up] => is_result(graph, &inputs[0], gate) && is_result(graph, &inputs[1], up),
        [both] => {
            let whole = View::whole(both.output(), graph[both.output()].shape.clone());
            let width = whole.shape.columns().max();
            let shape = whole.shape.with(whole.shape.len() - 1, width / 2);
            let halves = [0, width / 2].map(|offset| View { shape: shape.clone(), offset, ..whole.clone() });
            width.is_multiple_of(2 * BAND) && inputs[..] == halves
        }
        _ => false,
    };
    fits && products.iter().all(|product| is_private(graph, product, later))
}

fn is_weighted_sum(graph: &Graph, nodes: &[Node]) -> bool {
    let [product, Node { op: Op::Reduce { kind: Reduce::Sum, axis: 1 }, inputs, .. }, later @ ..] = nodes
    else {
        return false;
    };
    let [rows, weights] = [0, 1].map(|operand| &product.inputs[operand]);
    let [_, terms, _] = rows.shape[..] else { return false };
    // A longer sum adds in another order.
    terms.max() <= FOLD_BLOCK
        && rows.shape.is_gapless()
        && rows.is_contiguous()
        && weights.strides[2] == 0
        && is_result(graph, &inputs[0], product)
        && is_private(graph, product, later)
}

fn is_result(graph: &Graph, operand: &View, node: &Node) -> bool {
    operand.value == node.output() && graph.is_whole(operand)
}

/// Whether neither the caller nor these `later` nodes need a node's result.
fn is_private(graph: &Graph, node: &Node, later: &[Node]) -> bool {
    let mut operands = later.iter().flat_map(|node| &node.inputs);
    !graph.is_output(node.output()) && operands.all(|view| view.value != node.output())
}
