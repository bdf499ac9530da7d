//! Attention whose scores get a learned bias for the distance between two tokens, as in T5 and MPNet.
//!
//! It needs no cache. Each row is scored against all rows of the step, and those of other inputs are masked.

use kvern_graph::{Role, Tensor};
use kvern_quant::DType;

use super::pooled::input_of_each_row;
use crate::bounds::MAX_HEADS;
use crate::config::Config;
use crate::error::Fault;
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, as_heads, split};

/// All tokens from this far on share a bucket.
const MAX_DISTANCE: i32 = 128;

#[derive(Clone, Copy)]
pub(crate) struct RelativeAttention {
    heads: usize,
}

impl RelativeAttention {
    /// The kinds of distance that have a bias. Half are for keys ahead of their query.
    pub const BUCKETS: usize = 32;

    pub fn read(keys: Keys, config: &Config) -> Result<Self, Fault> {
        const HEADS: &str = "attention.head_count";
        match keys.count(HEADS, MAX_HEADS, None)? {
            heads if config.width.is_multiple_of(heads) => Ok(Self { heads }),
            _ => Err(keys.invalid(HEADS, format!("a divisor of the width of {}", config.width)).into()),
        }
    }

    /// `[head, tokens, tokens]`: what is added to the scores. It is computed once, for all layers.
    pub fn bias<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Attention, || {
            let buckets = Vec::from_iter((-MAX_DISTANCE..=MAX_DISTANCE).map(|ahead| bucket(ahead) as f32));
            let buckets = net.g.constant(&buckets).cast(DType::I32);
            let by_distance = net.look_up("attn_rel_b", [Self::BUCKETS, self.heads], buckets);

            let (positions, most) = (net.input(GraphInput::Positions(0)).float(), MAX_DISTANCE as f32);
            let ahead = (positions - positions.unsqueeze(1)).clamp(-most, most);
            let bias = by_distance.gather((ahead + most).cast(DType::I32)).permute(&[2, 0, 1]);
            let owners = input_of_each_row(net);
            owners.equal(owners.transpose()).select(bias, f32::NEG_INFINITY)
        })
    }

    /// What the [kept](Network::kept) rows learn from the tokens of their input.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>, bias: Tensor<'g>) -> Tensor<'g> {
        let (width, dim) = (net.config.width, net.config.width / self.heads);
        net.g.in_role(Role::Attention, || {
            let [q, k, v] = net.linears([("attn_q", width), ("attn_k", width), ("attn_v", width)], x);
            let scaled = q * (dim as f32).sqrt().recip();
            let [q, k, v] = [scaled, k, v].map(|rows| as_heads(rows, dim).permute(&[1, 0, 2]));
            let scores = q.matmul(k.transpose()) + bias;

            // A softmax's sum would round by where in the step an input lies. A matmul's does not, so ones are a value too.
            let weights = (scores - scores.max(2)).exp();
            let [sums, total] = split(weights.matmul(v.pad(2, [0, 1], 1.0)), 2, [dim, 1]);
            let joined = (sums / total).permute(&[1, 0, 2]).reshape((x.shape()[0], width));
            net.linear("attn_output", width, net.kept(joined))
        })
    }
}

/// The bucket of a key so far `ahead` of its query. The nearest eight have one each, and then each doubling has two.
fn bucket(ahead: i32) -> u32 {
    let half = RelativeAttention::BUCKETS as u32 / 2;
    let within_half = match ahead.unsigned_abs() {
        near @ ..8 => near,
        far => (2 + (far * far).ilog2()).min(half - 1),
    };
    within_half + if ahead > 0 { half } else { 0 }
}
