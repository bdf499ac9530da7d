//! The nodes that one matmul kernel computes: a norm, the matmuls that share it, and a GLU or a sum after them.

use std::collections::HashMap;

use kvern_graph::{Activation, Graph, Node, Op, ValueId, View};
use kvern_plan::{Matmuls, Pattern, Product};
use kvern_quant::DType;

use crate::packing::{Layout, PANEL_ROWS};

const MOST_WEIGHTS: usize = 3;

pub struct MatmulGroup {
    /// Tokens and columns, or with experts, tokens, picks and columns.
    pub x: View,
    /// The gains, and epsilon.
    pub norm: Option<(View, f32)>,
    pub outputs: Vec<Output>,
    pub gate: Option<Activation>,
    pub addend: Option<View>,
    /// The node whose experts these are, and which they are.
    pub experts: Option<(usize, View)>,
}

#[derive(Clone, Copy)]
pub struct Output {
    pub weight: ValueId,
    pub layout: Layout,
    /// The weight that the gate multiplies, and its first row.
    pub up: (ValueId, usize),
    pub rows: usize,
    pub result: ValueId,
}

/// Whether the kernel can take a group of matmuls as a pattern has extended it.
pub fn fuses(graph: &Graph, packed: &HashMap<ValueId, Layout>, pattern: Pattern, nodes: &[&Node]) -> bool {
    let matmuls = nodes.iter().filter(|node| node.op.is_weight_matmul());
    let layouts: Option<Vec<_>> = matmuls.map(|node| packed.get(&node.inputs[1].value)).collect();
    let Some(layouts @ [first, ..]) = layouts.as_deref() else { return false };
    let are_same = layouts.iter().all(|layout| layout == first);
    let has_experts = nodes.iter().any(|node| node.op == Op::ExpertLinear);
    let is_rows = |view: &View| matches!(view.strides[..], [_, 1]) && graph[view.value].dtype == DType::F32;
    match (pattern, nodes) {
        // Experts are found by one stride and one limit.
        (Pattern::SharedInput, _) => layouts.len() <= MOST_WEIGHTS && (are_same || !has_experts),
        (Pattern::Glu, [_both, _glu]) => first.rows.is_multiple_of(2 * PANEL_ROWS),
        (Pattern::Glu, _) => are_same,
        (Pattern::NormBefore, [norm, ..]) => {
            !has_experts && norm.inputs.iter().all(is_rows) && norm.inputs[1].strides[0] == 0
        }
        (Pattern::AddAfter, [_matmul, sum]) => !has_experts && sum.inputs.iter().all(is_rows),
        _ => false,
    }
}

impl MatmulGroup {
    /// Describes a lone matmul by a packed weight, or nodes that [`fuses`] has accepted. They start at the node `first`.
    pub fn new(
        graph: &Graph,
        nodes: &[Node],
        first: usize,
        packed: &HashMap<ValueId, Layout>,
    ) -> Option<Self> {
        if nodes.iter().any(|node| node.op.is_weight_matmul() && !packed.contains_key(&node.inputs[1].value))
        {
            return None;
        }
        let Matmuls { x, norm, picks, products } = Matmuls::of(graph, nodes)?;
        let output = |&Product { weight, up, result, .. }: &Product| {
            let layout = packed[&weight];
            let (up, rows) = match up {
                Some(up) => ((up.weight, up.first_row), graph[result].shape.columns().max()),
                None => ((weight, 0), layout.rows),
            };
            Output { weight, layout, up, rows, result }
        };
        Some(Self {
            x: x.clone(),
            norm: norm.map(|(gains, epsilon)| (gains.clone(), epsilon)),
            outputs: products.iter().map(output).collect(),
            gate: products[0].up.map(|up| up.activation),
            addend: products[0].addend.cloned(),
            experts: picks.map(|experts| (first, experts.clone())),
        })
    }

    pub fn layouts(&self) -> impl Iterator<Item = Layout> {
        self.outputs.iter().map(|output| output.layout)
    }
}
