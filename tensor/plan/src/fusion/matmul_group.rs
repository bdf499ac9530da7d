//! What a step with matmuls by stored weights computes, whichever patterns made it.

use kvern_graph::{Activation, Graph, Node, Op, ValueId, View};

/// Matmuls of one input.
pub struct Matmuls<'g> {
    /// The input, before any norm.
    pub x: &'g View,
    /// The gains and the epsilon of an RMS norm that comes first.
    pub norm: Option<(&'g View, f32)>,
    /// Each token's expert.
    pub picks: Option<&'g View>,
    /// At least one. Only a lone one has a GLU or a sum after it.
    pub products: Vec<Product<'g>>,
}

/// One result of [`Matmuls`].
#[derive(Clone, Copy)]
pub struct Product<'g> {
    /// In a GLU, the gate's.
    pub weight: ValueId,
    /// What is multiplied by the weight's results, once those are activated.
    pub up: Option<Up>,
    /// What is added to the weight's results.
    pub addend: Option<&'g View>,
    /// The value that reaches memory.
    pub result: ValueId,
}

/// The second matmul of a GLU.
#[derive(Clone, Copy)]
pub struct Up {
    /// It is the gate's too, if one weight holds both.
    pub weight: ValueId,
    /// Where in that weight its rows start.
    pub first_row: usize,
    /// What is applied to the gate.
    pub activation: Activation,
}

impl<'g> Matmuls<'g> {
    /// Describes a lone matmul, or the nodes of a pattern around matmuls. `None` if there is no matmul.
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
