//! The indexer of sparse attention. A few small heads score blocks of earlier tokens, and attention reads only the best.

use kvern_graph::{Role, Tensor};

use super::conv::{MAX_TAPS, convolve_with};
use super::norm::Norm;
use super::rope::Rope;
use crate::bounds::{MAX_CONTEXT, MAX_HEAD_DIM, MAX_HEADS};
use crate::config::Config;
use crate::error::{Fault, invalid};
use crate::keys::Keys;
use crate::network::{Network, as_heads};

const WEIGHTS: [&str; 4] = ["indexer.q_proj", "indexer.k_proj", "indexer.q_norm", "indexer.k_norm"];

#[derive(Clone, Copy)]
pub(crate) struct Indexer {
    heads: usize,
    head_dim: usize,
    /// The tokens in a block.
    block_len: usize,
    /// The most tokens that a row selects, besides those of its own unfinished block.
    budget: usize,
    norm: Norm,
}

/// The blocks that each row attends to.
#[derive(Clone, Copy)]
pub(crate) struct Selection<'g> {
    pub mask: Tensor<'g>,
    pub block_len: usize,
}

impl Indexer {
    /// The block that all layers with attention have.
    pub fn read(keys: Keys, config: &Config, norm: Norm) -> Result<Self, Fault> {
        const RATIOS: &str = "attention.compress_ratios";
        let heads = keys.count("attention.indexer.head_count", MAX_HEADS, None)?;
        let head_dim = keys.count("attention.indexer.key_length", MAX_HEAD_DIM, None)?;
        let budget = keys.count("attention.indexer.top_k", MAX_CONTEXT, None)?;
        let mut block_lens =
            keys.optional_counts(RATIOS, config.layers, MAX_TAPS, None)?.into_iter().flatten();
        // With a recent transformers, llama.cpp's converter writes only zeros, and so loses the length.
        let Some(block_len) = block_lens.next() else {
            return invalid!(
                "the key {0} is all zeros; give config.json's indexer_compress_ratio, as --override-kv {0}=int:N",
                keys.name(RATIOS)
            );
        };
        if block_len < 2 || !budget.is_multiple_of(block_len) || block_lens.any(|len| len != block_len) {
            return Err(keys.invalid(RATIOS, format!("one divisor of {budget}, other than 1")).into());
        }
        Ok(Self { heads, head_dim, block_len, budget, norm })
    }

    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>, rope: &Rope) -> Selection<'g> {
        net.g.in_role(Role::Attention, || {
            let (Self { heads, head_dim, block_len, budget, norm }, [q, k, q_norm, k_norm]) =
                (*self, WEIGHTS);
            let [queries, keys] = net.linears([(q, heads * head_dim), (k, head_dim)], x);
            let queries = rope.rotations(net).turn(norm.forward(net, q_norm, as_heads(queries, head_dim)));

            // A block's key is the mean of its tokens', at the position of the first. Each token caches that of the
            // block that would end with it.
            let mean = net.g.constant(&vec![(block_len as f32).recip(); head_dim * block_len]);
            let pooled = convolve_with(net, "indexer.pooled", mean.reshape([head_dim, block_len]), keys);
            let pooled = norm.forward(net, k_norm, pooled).unsqueeze(1);
            let turned = rope.rotations_before(net, block_len - 1).turn(pooled);
            let (keys, visible) = net.write_key_cache("indexer.keys", turned);

            Selection { mask: queries.select_blocks(keys, visible, block_len, budget / block_len), block_len }
        })
    }

    /// Lets a layer that attends to everything hold an indexer's weights.
    pub fn ignore_weights(net: &Network) {
        WEIGHTS.iter().for_each(|name| net.ignore(&format!("{name}.weight")));
    }
}
