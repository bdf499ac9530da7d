//! What each composite op means. A definition serves as the reference, as the fallback on a back end with
//! no kernel for the op, and as the source of its gradient.

use std::mem;

use crate::{AdamW, BuildError, Builder, Graph, Node, Op, Origin, Pairing, Tensor, ValueId};

impl Graph {
    /// This graph with each composite op replaced by its definition, unless `has_kernel` accepts it.
    /// Every value keeps its id.
    #[doc(hidden)]
    pub fn decomposed(&self, has_kernel: impl Fn(Op) -> bool) -> Result<Graph, BuildError> {
        let builder = Builder::new();
        let mut graph = self.clone();
        let mut pending: Vec<Node> = mem::take(&mut graph.nodes).into_iter().rev().collect();
        builder.graph.replace(graph);
        while let Some(node) = pending.pop() {
            if has_kernel(node.op) || !node.op.is_composite() {
                builder.graph.borrow_mut().nodes.push(node);
            } else {
                // A definition may use other composite ops.
                let replacement = builder.in_scope(node.scope, || builder.replacement(&node));
                pending.extend(replacement.into_iter().rev());
            }
        }
        builder.finish()
    }
}

impl Builder {
    /// Builds the definition of a composite node, and returns its results. Its values take the node's name.
    pub(crate) fn define(&self, node: &Node) -> Vec<Tensor<'_>> {
        let first_new = self.graph.borrow().values.len();
        let operands: Vec<Tensor> = node.inputs.iter().map(|view| self.tensor(view.clone())).collect();
        let results = definition(node.op, &operands, self.whole(node.output()));
        let values = &mut self.graph.borrow_mut().values;
        let name = values[node.outputs[0].0].name.clone();
        let computed = values[first_new..].iter_mut().filter(|value| value.origin == Origin::Computed);
        computed.for_each(|value| value.name.clone_from(&name));
        results
    }

    /// Nodes that compute the outputs of a composite node from its operands.
    fn replacement(&self, node: &Node) -> Vec<Node> {
        let first_new = self.graph.borrow().nodes.len();
        self.attempt_all(node.op.name(), 0, || {
            for (index, result) in self.define(node).into_iter().enumerate() {
                let output = self.whole(node.outputs[index]);
                if output.origin() != Origin::Computed {
                    self.node(Op::Assign, &[self.tensor(node.inputs[index].clone()), result], &[output])?;
                } else if node.outputs.len() > 1 || !self.redirect(result, node.output()) {
                    self.node(Op::Copy, &[result], &[output])?;
                }
            }
            Ok(Vec::new())
        });
        let new = self.graph.borrow_mut().nodes.split_off(first_new);
        new.into_iter().map(|part| Node { location: node.location, ..part }).collect()
    }

    /// Makes the latest node write `output` instead, if it computes just `result`.
    fn redirect(&self, result: Tensor, output: ValueId) -> bool {
        let (whole, value) = (result.is_whole(), result.view().value);
        let mut graph = self.graph.borrow_mut();
        let last = graph.nodes.last_mut().filter(|last| whole && last.outputs == [value]);
        last.map(|last| last.outputs = vec![output]).is_some()
    }
}

/// `output` gives only the shape of the last result.
fn definition<'g>(op: Op, operands: &[Tensor<'g>], output: Tensor<'g>) -> Vec<Tensor<'g>> {
    let row = operands[0].last_axis();
    let normalise = |x: Tensor<'g>, epsilon: f32| x * ((x * x).mean(row) + epsilon).rsqrt();
    let lowered = |x: Tensor<'g>| x - x.max(row).detach();
    vec![match (op, operands) {
        (Op::RmsNorm { epsilon }, &[x, weight]) => normalise(x, epsilon) * weight,
        (Op::LayerNorm { epsilon }, &[x, weight, bias]) => {
            normalise(x - x.mean(row), epsilon) * weight + bias
        }
        (Op::Softmax, &[x]) => {
            let weights = lowered(x).exp();
            weights / weights.sum(row)
        }
        (Op::CrossEntropy, &[logits, labels]) => {
            let logits = lowered(logits);
            logits.exp().sum(row).log() - logits.take(labels)
        }
        (Op::Glu(activation), &[gate, up]) => gate.unary(activation.into()) * up,
        (Op::Rope(pairing), &[x, cos, sin]) => rope(pairing, x, cos, sin),
        (Op::Attention { scale }, &[q, k, v, ref mask @ ..]) => {
            attention([q, k, v], mask.first().copied(), scale)
        }
        (Op::Route { normalized }, &[logits]) => {
            let (best, experts) = logits.top_k(output.shape().columns().max());
            return vec![if normalized { best.softmax() } else { logits.softmax().take(experts) }, experts];
        }
        (Op::AdamW(settings), &[parameter, mean, mean_square, gradient, rate, share, square_share]) => {
            let AdamW { betas: [beta, square_beta], epsilon, weight_decay } = settings;
            let mean = mean * beta + gradient * (1.0 - beta);
            let mean_square = mean_square * square_beta + gradient * gradient * (1.0 - square_beta);
            let direction = mean / share / ((mean_square / square_share).sqrt() + epsilon);
            return vec![parameter - rate * (direction + parameter * weight_decay), mean, mean_square];
        }
        _ => unreachable!("{} with {} operands is not composite", op.name(), operands.len()),
    }]
}

fn rope<'g>(pairing: Pairing, x: Tensor<'g>, cos: Tensor<'g>, sin: Tensor<'g>) -> Tensor<'g> {
    let (shape, n) = (x.shape(), cos.shape().columns().max());
    let turn = |a: Tensor<'g>, b: Tensor<'g>, cos: Tensor<'g>, sin: Tensor<'g>| {
        (a * cos - b * sin).concat(a * sin + b * cos, a.last_axis())
    };
    let turned = match pairing {
        Pairing::Halves => turn(x.slice(2, 0..n), x.slice(2, n..2 * n), cos, sin),
        Pairing::Adjacent => {
            let pairs = x.slice(2, 0..2 * n).split_axis(2, n);
            turn(pairs.slice(3, 0..1), pairs.slice(3, 1..2), cos.unsqueeze(3), sin.unsqueeze(3)).join_axes(2)
        }
    };
    let width = shape.columns().max();
    if 2 * n == width { turned } else { turned.concat(x.slice(2, 2 * n..width), 2) }
}

fn attention<'g>([q, k, v]: [Tensor<'g>; 3], mask: Option<Tensor<'g>>, scale: f32) -> Tensor<'g> {
    let head = q.last_axis() - 2;
    let grouped = |x: Tensor<'g>| x.split_axis(head, k.shape()[head].max());
    let scores = grouped(q).matmul(grouped(k).transpose()) * scale;
    let scores = mask.map_or(scores, |mask| scores + grouped(mask));
    scores.softmax().matmul(grouped(v)).join_axes(head)
}
