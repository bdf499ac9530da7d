//! Composite ops, which the module `definitions` defines by simpler ones.

use std::ops::Mul;

use kvern_quant::DType;

use crate::builder::require;
use crate::{Activation, Builder, Dim, Op, Origin, Pairing, Tensor};

/// The cosines and sines `[rows, n]` by which RoPE turns each row, computed once for all layers.
#[derive(Clone, Copy, Debug)]
pub struct Rotation<'g> {
    cos: Tensor<'g>,
    sin: Tensor<'g>,
}

impl<'g> Rotation<'g> {
    /// Turns pair `i` of a row by its position times `frequencies[i]`.
    #[track_caller]
    pub fn new(positions: Tensor<'g>, frequencies: Tensor<'g>) -> Self {
        let angles = positions.unsqueeze(1) * frequencies;
        Self { cos: angles.cos(), sin: angles.sin() }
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
        self.norm(Op::RmsNorm { epsilon }, &[weight])
    }

    /// Each row less its mean and divided by its deviation, times the vector `weight`, plus the vector `bias`.
    #[track_caller]
    pub fn layer_norm(self, weight: Self, bias: Self, epsilon: f32) -> Self {
        self.norm(Op::LayerNorm { epsilon }, &[weight, bias])
    }

    /// The exponentials of each row, divided by their sum. An element of −∞ gets 0.
    #[track_caller]
    pub fn softmax(self) -> Self {
        self.map(Op::Softmax)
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
        self.zip(Op::Glu(activation), [up])
    }

    /// Softmax attention of these queries `[.., head, rows, key_dim]` over `keys` `[.., kv_head, n, key_dim]`
    /// and `values` `[.., kv_head, n, value_dim]`. Consecutive query heads share a key and value head.
    /// Dot products are multiplied by `scale`, and `mask`, broadcast to `[.., head, rows, n]`, is added.
    #[track_caller]
    pub fn attention(self, keys: Self, values: Self, mask: Option<Self>, scale: f32) -> Self {
        self.builder.attempt("attention", || {
            let (q, k, v) = (self.shape(), keys.shape(), values.shape());
            require!((3..=5).contains(&q.len()), "queries {q} do not have 3 to 5 axes");
            let head = q.len() - 3;
            let alike = k.len() == q.len() && k[..head] == q[..head] && k.columns() == q.columns();
            let grouped = alike && self.len_of(head)?.is_multiple_of(keys.len_of(head)?);
            require!(grouped, "queries {q} do not fit keys {k}");
            require!(k.ending(1, &[v.columns()]) == v, "keys {k} and values {v} are no pair");
            let mask = mask.map(|mask| mask.float().broadcast(q.ending(1, &[k[head + 1]])));
            let operands: Vec<_> = [self, keys, values].map(Tensor::float).into_iter().chain(mask).collect();
            self.builder.compute(Op::Attention { scale }, &operands, q.ending(1, &[v.columns()]))
        })
    }

    /// The weights and the positions (`I32`) of the `k` likeliest experts in each row of these logits.
    /// The weights are a softmax over those `k` if they are to be `normalized`, and otherwise over all.
    #[track_caller]
    pub fn route(self, k: usize, normalized: bool) -> (Self, Self) {
        let outputs = self.builder.attempt_all("route", 2, || {
            let shape = self.ranked_shape(k)?;
            let result = |dtype| self.builder.value("", dtype, shape.clone(), Origin::Computed);
            let (logits, outputs) = (self.float(), vec![result(DType::F32)?, result(DType::I32)?]);
            self.builder.node(Op::Route { normalized }, &[logits], &outputs)?;
            Ok(outputs)
        });
        (outputs[0], outputs[1])
    }

    /// Minus the log-probability that each row of these logits `[.., class]` gives its label (`I32`, `[..]`).
    /// The result has the shape of `labels`.
    #[track_caller]
    pub fn cross_entropy(self, labels: Self) -> Self {
        self.builder.attempt("cross_entropy", || {
            let (logits, picks) = (self.shape(), labels.index_shape()?);
            require!(logits.ending(1, &[]) == picks, "logits {logits} do not fit the labels {picks}");
            let operands = [self.float(), labels.unsqueeze(picks.len())];
            let losses = self.builder.compute(Op::CrossEntropy, &operands, logits.ending(1, &[1.into()]))?;
            Ok(losses.squeeze(picks.len()))
        })
    }

    #[track_caller]
    fn norm(self, op: Op, vectors: &[Self]) -> Self {
        self.builder.attempt(op.name(), || {
            let (x, mut operands) = (self.shape(), vec![self.float()]);
            for vector in vectors {
                require!(
                    vector.shape() == [self.width()?].into(),
                    "{x} does not fit the weight {}",
                    vector.shape()
                );
                operands.push(vector.float().broadcast(x.clone()));
            }
            self.builder.compute(op, &operands, x)
        })
    }
}

impl Builder {
    /// The mask `[len, len]` for [`Tensor::attention`] that hides later rows from each row.
    #[track_caller]
    pub fn causal_mask(&self, len: impl Into<Dim>) -> Tensor<'_> {
        let positions = self.iota(len).float();
        positions.unsqueeze(1).less(positions).select(f32::NEG_INFINITY, 0.0)
    }
}
