//! Which nodes share a step with a matmul, and what such a step computes.

use kvern_graph::{Activation, Graph, Node, Op, ValueId, View};
use kvern_plan::Pattern;

use crate::layout::Layout;

/// Each weight takes four of a launch's bindings.
const MOST_WEIGHTS: usize = 3;

/// Matmuls of one input.
pub struct Matmuls<'g> {
    pub x: &'g View,
    /// The gains and the epsilon of an RMS norm that comes first.
    pub norm: Option<(&'g View, f32)>,
    /// Each token's expert.
    pub picks: Option<&'g View>,
    pub products: Vec<Product<'g>>,
}

/// One result of those.
#[derive(Clone, Copy)]
pub struct Product<'g> {
    pub weight: ValueId,
    /// What is multiplied by the weight's results, once those are activated.
    pub up: Option<Up>,
    pub addend: Option<&'g View>,
    pub result: ValueId,
}

#[derive(Clone, Copy)]
pub struct Up {
    pub weight: ValueId,
    pub first_row: usize,
    pub activation: Activation,
}

pub fn fuses(graph: &Graph, pattern: Pattern, nodes: &[&Node], piece_bytes: usize) -> bool {
    let matmuls = Vec::from_iter(nodes.iter().filter(|node| node.op.is_weight_matmul()));
    let weights = Vec::from_iter(matmuls.iter().map(|node| &graph[node.inputs[1].value]));
    // They share their prepared activations, and their tokens' lists by expert.
    let traits = weights.iter().map(|weight| (weight.dtype.is_quantised(), weight.shape.iter().nth_back(2)));
    let are_alike = Vec::from_iter(traits).windows(2).all(|pair| pair[0] == pair[1]);
    match pattern {
        Pattern::SharedInput => are_alike && weights.len() <= MOST_WEIGHTS,
        Pattern::Glu => {
            are_alike && weights.iter().all(|weight| Layout::of(weight).pieces(piece_bytes).count() == 1)
        }
        Pattern::NormBefore => matmuls.iter().all(|node| node.op == Op::Linear),
        Pattern::AddAfter => true,
        Pattern::WeightedSum | Pattern::PerToken => false,
    }
}

impl<'g> Matmuls<'g> {
    /// Describes a lone matmul, or nodes that [`fuses`] has accepted. `None` if there is no matmul.
    pub fn of(graph: &Graph, nodes: &'g [Node]) -> Option<Self> {
        let first = nodes.iter().find(|node| node.op.is_weight_matmul())?;
        let mut group =
            Self { x: &first.inputs[0], norm: None, picks: first.inputs.get(2), products: Vec::new() };
        for node in nodes {
            let (inputs, result) = (&node.inputs, node.output());
            match (node.op, &group.products[..]) {
                (Op::RmsNorm { epsilon }, _) => {
                    (group.x, group.norm) = (&inputs[0], Some((&inputs[1], epsilon)))
                }
                (Op::Glu(activation), &[gate, ref up @ ..]) => {
                    let up = match up {
                        [up] => Up { weight: up.weight, first_row: 0, activation },
                        _ => Up {
                            weight: gate.weight,
                            first_row: graph[result].shape.columns().max(),
                            activation,
                        },
                    };
                    group.products = vec![Product { up: Some(up), result, ..gate }];
                }
                (Op::Binary(_), &[product]) => {
                    let addend = inputs.iter().find(|view| view.value != product.result);
                    group.products = vec![Product { addend, result, ..product }];
                }
                _ => group.products.push(Product { weight: inputs[1].value, up: None, addend: None, result }),
            }
        }
        Some(group)
    }
}
