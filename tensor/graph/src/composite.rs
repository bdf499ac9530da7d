//! Composite ops, each with the decomposition that defines it.

use std::mem;
use std::ops::Mul;

use crate::builder::require;
use crate::{Activation, BuildError, Builder, Graph, Op, Pairing, Tensor, Unary, View};

/// The cosines and sines `[rows, n]` by which RoPE turns each row, computed once for all layers.
#[derive(Clone, Copy)]
pub struct Rotation<'g> {
    cos: Tensor<'g>,
    sin: Tensor<'g>,
}

impl<'g> Rotation<'g> {
    /// Turns pair `i` of a row by its position times `frequencies[i]`.
    #[track_caller]
    pub fn new(positions: Tensor<'g>, frequencies: Tensor<'g>) -> Self {
        let angles = positions.unsqueeze(1) * frequencies;
        Self { cos: angles.unary(Unary::Cos), sin: angles.unary(Unary::Sin) }
    }
}

/// A rotation that also stretches what it turns, as YaRN's does.
impl Mul<f32> for Rotation<'_> {
    type Output = Self;

    #[track_caller]
    fn mul(self, magnitude: f32) -> Self {
        if magnitude == 1.0 { self } else { Self { cos: self.cos * magnitude, sin: self.sin * magnitude } }
    }
}

impl<'g> Tensor<'g> {
    /// Each row divided by its root mean square, times the vector `weight`.
    #[track_caller]
    pub fn rms_norm(self, weight: Self, epsilon: f32) -> Self {
        self.builder.attempt("rms_norm", || {
            let (x, w) = (self.shape(), weight.shape());
            require!(w == [self.width()?].into(), "{x} does not fit the weight {w}");
            self.builder.compute(
                Op::RmsNorm { epsilon },
                &[self.float(), weight.float().broadcast(x.clone())],
                x,
            )
        })
    }

    /// Turns the first `2n` elements of each head of `[rows, head, head_dim]`, and keeps the rest.
    #[track_caller]
    pub fn rope(self, rotation: Rotation<'g>, pairing: Pairing) -> Self {
        self.builder.attempt("rope", || {
            let (x, angles, pairs) = (self.shape(), rotation.cos.shape(), rotation.cos.width()?);
            let fits = x.len() == 3 && angles == (x[0], pairs).into() && 2 * pairs <= self.width()?;
            require!(fits, "{x} does not fit the angles {angles}");
            let [cos, sin] =
                [rotation.cos, rotation.sin].map(|table| table.unsqueeze(1).broadcast(x.with(2, pairs)));
            self.builder.compute(Op::Rope(pairing), &[self.float(), cos, sin], x)
        })
    }

    /// The activation of this gate, times `up`.
    #[track_caller]
    pub fn glu(self, up: Self, activation: Activation) -> Self {
        self.pairwise(Op::Glu(activation), up)
    }
}

impl Graph {
    /// This graph with each composite op replaced by its definition, unless `has_kernel` accepts it.
    /// Every value keeps its id.
    pub fn decomposed(&self, has_kernel: impl Fn(Op) -> bool) -> Result<Graph, BuildError> {
        let builder = Builder::new();
        let mut graph = self.clone();
        let nodes = mem::take(&mut graph.nodes);
        builder.graph.replace(graph);
        for node in nodes {
            if has_kernel(node.op) || !node.op.is_composite() {
                builder.graph.borrow_mut().nodes.push(node);
                continue;
            }
            let first_new = builder.graph.borrow().nodes.len();
            let operands: Vec<Tensor> = node.inputs.into_iter().map(|view| builder.tensor(view)).collect();
            let output = builder.tensor(View::whole(node.output, self[node.output].shape.clone()));
            builder.attempt(node.op.name(), || builder.node(Op::Copy, &[define(node.op, &operands)], output));
            builder.graph.borrow_mut().nodes[first_new..]
                .iter_mut()
                .for_each(|new| new.location = node.location);
        }
        builder.finish()
    }
}

fn define<'g>(op: Op, operands: &[Tensor<'g>]) -> Tensor<'g> {
    let width = |tensor: Tensor| tensor.shape()[tensor.last_axis()].max();
    match (op, operands) {
        (Op::RmsNorm { epsilon }, &[x, weight]) => {
            let mean_square = (x * x).sum_rows() * (1.0 / width(x) as f32);
            x * (mean_square + epsilon).unary(Unary::Rsqrt) * weight
        }
        (Op::Glu(Activation::Silu), &[gate, up]) => gate.unary(Unary::Silu) * up,
        (Op::Rope(pairing), &[x, cos, sin]) => {
            let (n, shape) = (width(cos), x.shape());
            let turn = |a: Tensor<'g>, b: Tensor<'g>, cos: Tensor<'g>, sin: Tensor<'g>| {
                (a * cos - b * sin).concat(a * sin + b * cos)
            };
            let turned = match pairing {
                Pairing::Halves => turn(x.slice(2, 0..n), x.slice(2, n..2 * n), cos, sin),
                Pairing::Adjacent => {
                    let pairs = x.slice(2, 0..2 * n).reshape((shape[0], shape[1], n, 2));
                    turn(pairs.slice(3, 0..1), pairs.slice(3, 1..2), cos.unsqueeze(3), sin.unsqueeze(3))
                        .reshape(shape.with(2, 2 * n))
                }
            };
            if 2 * n == width(x) { turned } else { turned.concat(x.slice(2, 2 * n..width(x))) }
        }
        _ => unreachable!("{} with {} operands is not composite", op.name(), operands.len()),
    }
}
