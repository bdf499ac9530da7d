//! Finds the nodes that one matmul can compute: a norm, the products that share it, and a GLU or a sum after them.

use std::collections::HashMap;

use kvern_graph::{Activation, Binary, Graph, Node, Op, ValueId, View};
use kvern_quant::DType;

use crate::packing::{Layout, STRIP_ROWS};

const MOST_WEIGHTS: usize = 3;

pub struct Products {
    /// Tokens and columns, or with experts, tokens, picks and columns.
    pub x: View,
    /// The gains, and epsilon.
    pub norm: Option<(View, f32)>,
    pub outputs: Vec<Output>,
    pub gate: Option<Activation>,
    pub addend: Option<View>,
    /// The node whose experts these are, and which they are.
    pub experts: Option<(usize, View)>,
    /// The node after the last.
    pub end: usize,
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

impl Products {
    pub fn find(graph: &Graph, first: usize, packed: &HashMap<ValueId, Layout>) -> Option<Self> {
        let node = graph.nodes().get(first)?;
        let Op::RmsNorm { epsilon } = node.op else {
            let products = Self::shared(graph, first, packed)?;
            return Some(if products.gate.is_none() { products.adding(graph) } else { products });
        };
        let [x, gains] = [0, 1].map(|operand| node.inputs[operand].clone());
        let is_row = |view: &View| {
            view.shape.len() == 2 && view.strides[1] == 1 && graph[view.value].dtype == DType::F32
        };
        if !is_row(&x) || !is_row(&gains) || gains.strides[0] != 0 {
            return None;
        }
        let products = Self::shared(graph, first + 1, packed)?;
        let is_fed =
            products.x.value == node.output() && graph.is_whole(&products.x) && products.experts.is_none();
        (is_fed && ends_before(graph, node.output(), products.end)).then_some(Self {
            x,
            norm: Some((gains, epsilon)),
            ..products
        })
    }

    pub fn layouts(&self) -> impl Iterator<Item = Layout> {
        self.outputs.iter().map(|output| output.layout)
    }

    /// The products from `first` on that have its input and its experts, and their GLU if they have one.
    fn shared(graph: &Graph, first: usize, packed: &HashMap<ValueId, Layout>) -> Option<Self> {
        let leader = graph.nodes().get(first)?;
        let output = |node: &Node| {
            let is_alike = matches!(node.op, Op::Linear | Op::ExpertLinear)
                && (node.op, &node.inputs[0], node.inputs.get(2))
                    == (leader.op, &leader.inputs[0], leader.inputs.get(2));
            let weight = is_alike.then(|| node.inputs[1].value)?;
            let layout = *packed.get(&weight)?;
            // Experts are found by one stride and one limit.
            let is_apart =
                node.op == Op::ExpertLinear && Some(&layout) != packed.get(&leader.inputs[1].value);
            (!is_apart).then_some(Output {
                weight,
                layout,
                up: (weight, 0),
                rows: layout.rows,
                result: node.output(),
            })
        };
        let outputs: Vec<_> = graph.nodes()[first..].iter().take(MOST_WEIGHTS).map_while(output).collect();
        let (end, experts) =
            (first + outputs.len(), leader.inputs.get(2).map(|experts| (first, experts.clone())));
        let x = (end > first).then(|| leader.inputs[0].clone())?;
        Some(Self { x, norm: None, outputs, gate: None, addend: None, experts, end }.gated(graph))
    }

    fn gated(self, graph: &Graph) -> Self {
        let Some(node @ Node { op: Op::Glu(activation), .. }) = graph.nodes().get(self.end) else {
            return self;
        };
        let (gate, up, rows) = (&node.inputs[0], &node.inputs[1], node.inputs[0].shape.columns().max());
        // Whether a view is `rows` columns of a product, from this one.
        let shows = |view: &View, output: &Output, first: usize| {
            let shape = &graph[output.result].shape;
            let wanted = View {
                shape: shape.with(shape.len() - 1, rows),
                offset: first,
                ..View::whole(output.result, shape.clone())
            };
            *view == wanted && ends_before(graph, output.result, self.end + 1)
        };
        let up = match &self.outputs[..] {
            [both] if rows.is_multiple_of(STRIP_ROWS) && shows(gate, both, 0) && shows(up, both, rows) => {
                (both.weight, rows)
            }
            [first, second]
                if first.layout == second.layout && shows(gate, first, 0) && shows(up, second, 0) =>
            {
                (second.weight, 0)
            }
            _ => return self,
        };
        let outputs = vec![Output { up, rows, result: node.output(), ..self.outputs[0] }];
        Self { outputs, gate: Some(*activation), end: self.end + 1, ..self }
    }

    fn adding(self, graph: &Graph) -> Self {
        let (&[output], Some(node)) = (&self.outputs[..], graph.nodes().get(self.end)) else { return self };
        if node.op != Op::Binary(Binary::Add) || self.experts.is_some() {
            return self;
        }
        let (product, other): (Vec<_>, Vec<_>) =
            node.inputs.iter().partition(|view| view.value == output.result);
        match (&product[..], &other[..]) {
            (&[product], &[addend])
                if graph.is_whole(product)
                    && addend.strides[1] == 1
                    && graph[addend.value].dtype == DType::F32
                    && ends_before(graph, output.result, self.end + 1) =>
            {
                let outputs = vec![Output { result: node.output(), ..output }];
                Self { outputs, addend: Some(addend.clone()), end: self.end + 1, ..self }
            }
            _ => self,
        }
    }
}

/// Whether nothing from the node `end` on needs a value.
fn ends_before(graph: &Graph, value: ValueId, end: usize) -> bool {
    !graph.is_output(value)
        && graph.nodes()[end..].iter().flat_map(|node| &node.inputs).all(|view| view.value != value)
}
