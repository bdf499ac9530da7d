//! Multi-head latent attention (DeepSeek-AI, 2024). All heads' keys and values follow from one short vector for each
//! token, and only that is cached.
//!
//! The keys and values are never made. A query is carried into the latent's space, attends over the latents
//! themselves, and its result is carried back.

use kvern_graph::{Role, Scoring, Tensor};

use super::norm::Norm;
use super::rope::Rotations;
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_WIDTH};
use crate::error::Fault;
use crate::keys::Keys;
use crate::network::{Network, as_heads, split};

#[derive(Clone, Copy)]
pub(crate) struct LatentAttention {
    heads: usize,
    /// The length of the vector that the queries follow from, if they do not come straight from the input.
    query_rank: Option<usize>,
    /// The length of the latent.
    rank: usize,
    /// The part of a query or key that has no position.
    content_dim: usize,
    /// The part that RoPE turns. All heads share that of the key, which is cached after the latent.
    pub rope_dim: usize,
    value_dim: usize,
    /// What scores are multiplied by.
    pub scale: f32,
    /// The norm on both latents.
    norm: Norm,
}

impl LatentAttention {
    pub fn read(keys: Keys, norm: Norm) -> Result<Self, Fault> {
        let key_dim = keys.count("attention.key_length_mla", MAX_HEAD_DIM, None)?;
        let rope_dim = keys.count("rope.dimension_count", key_dim - 1, None)?;
        Ok(Self {
            heads: keys.count("attention.head_count", MAX_HEADS, None)?,
            query_rank: keys.optional_count("attention.q_lora_rank", MAX_WIDTH)?,
            rank: keys.count("attention.kv_lora_rank", MAX_HEAD_DIM, None)?,
            content_dim: key_dim - rope_dim,
            rope_dim,
            value_dim: keys.count("attention.value_length_mla", MAX_HEAD_DIM, None)?,
            scale: keys.positive_unless_zero("attention.scale")?.unwrap_or((key_dim as f32).sqrt().recip()),
            norm,
        })
    }

    /// What the [kept](Network::kept) rows learn from the tokens that they see.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: Rotations<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Attention, || {
            let Self { heads, rank, content_dim, rope_dim, value_dim, .. } = *self;
            let rows = x.shape()[0];
            let each_head = net.g.iota(heads).broadcast((rows, heads)).copy();
            let by_head = |name, outputs, x| net.expert_linear(name, [heads, outputs], x, each_head);

            let [latent, key_position] =
                split(net.linear("attn_kv_a_mqa", rank + rope_dim, x), 1, [rank, rope_dim]);
            let latent = self.norm.forward(net, "attn_kv_a_norm", latent);
            let key = latent.unsqueeze(1).concat(rope.turn(key_position.unsqueeze(1)), 2);
            let (keys, visible) = net.write_key_cache("latents", key);

            let [content, position] = split(self.queries(net, x), 2, [content_dim, rope_dim]);
            let queries = by_head("attn_k_b", rank, content).concat(rope.turn(position), 2);
            let queries = rope.query_scale.map_or(queries, |scale| queries * scale);

            let mixed = queries.latent_attention(keys, rank, visible, Scoring::new(self.scale));
            let attended = by_head("attn_v_b", value_dim, mixed.named(net.name("attention")));
            net.linear("attn_output", net.config.width, net.kept(attended.reshape((rows, heads * value_dim))))
        })
    }

    fn queries<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let dim = self.content_dim + self.rope_dim;
        let queries = match self.query_rank {
            Some(rank) => {
                let latent = self.norm.forward(net, "attn_q_a_norm", net.linear("attn_q_a", rank, x));
                net.linear("attn_q_b", self.heads * dim, latent)
            }
            None => net.linear("attn_q", self.heads * dim, x),
        };
        as_heads(queries, dim)
    }
}
