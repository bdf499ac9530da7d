//! Embeddings of hashed n-grams. Each residual stream takes as much of a token's as it finds to its liking.

use kvern_graph::{Role, Tensor};

use super::conv::{convolve_with, read_taps};
use super::hyper::HyperConnections;
use crate::bounds::MAX_HEAD_DIM;
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, as_heads, columns};
use crate::ngrams::NgramHash;

/// The least magnitude that a match is taken to have, before its root.
const LEAST_MATCH: f32 = 1e-6;

#[derive(Clone, Copy)]
pub(crate) struct NgramEmbedding {
    /// The layer that starts with it.
    pub layer: usize,
    /// The length of a row of the table.
    head_dim: usize,
    taps: usize,
    /// The tokens from one tap to the next.
    dilation: usize,
}

impl NgramEmbedding {
    /// `None` if no layer has one.
    pub fn read(keys: Keys, config: &mut Config) -> Result<Option<Self>, Fault> {
        let layer = match keys.get::<Vec<usize>>("ple.layers")?.unwrap_or_default()[..] {
            [] => return Ok(None),
            [layer] if layer < config.layers => layer,
            [_] => {
                return Err(keys.invalid("ple.layers", format!("among the {} layers", config.layers)).into());
            }
            _ => return unsupported!("n-gram embeddings in several layers"),
        };
        Ok(Some(Self {
            layer,
            head_dim: keys.count("embedding_length_per_layer_input", MAX_HEAD_DIM, None)?,
            taps: read_taps(keys, "ple.conv_kernel")?,
            dilation: config.ngrams.insert(NgramHash::read(keys)?).longest(),
        }))
    }

    /// The rows of each token's heads, one after another. The table belongs to no layer.
    pub fn look_up<'g>(&self, net: &Network<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Embedding, || {
            let hash = net.config.ngrams.as_ref().expect("reading this block gives the model its hash");
            let rows = net.input(GraphInput::NgramRows);
            let heads = net.look_up("per_layer_token_embd", [hash.table_rows, self.head_dim], rows);
            net.scaled("per_layer_token_embd", heads).reshape((rows.shape()[0], hash.heads() * self.head_dim))
        })
    }

    /// What to add to the streams.
    pub fn forward<'g>(
        &self,
        net: &Network<'g>,
        hyper: &HyperConnections,
        streams: Tensor<'g>,
        embeddings: Tensor<'g>,
    ) -> Tensor<'g> {
        let width = net.config.width;
        let [keys, value] = net.linears([("ple_key", columns(streams)), ("ple_value", width)], embeddings);
        let products = hyper.normed(net, "ple_norm_key", keys) * hyper.normed(net, "ple_norm_query", streams);
        let matches = as_heads(products, width).sum(2) / (width as f32).sqrt();
        let gates = (matches.abs().maximum(LEAST_MATCH).sqrt() * matches.sign()).sigmoid();
        let gated = (value.unsqueeze(1) * gates).reshape(streams.shape());

        let normed = hyper.normed(net, "ple_norm_conv", gated);
        gated + convolve_with(net, "ple_conv1d", self.dilated_taps(net, columns(streams)), normed).silu()
    }

    /// The convolution's weight, with zeros for the tokens that it passes over.
    fn dilated_taps<'g>(&self, net: &Network<'g>, channels: usize) -> Tensor<'g> {
        let (gap, len) = (self.dilation - 1, self.taps * self.dilation);
        let spaced = net.weight("ple_conv1d", [channels, self.taps]).unsqueeze(2).pad(2, [gap, 0], 0.0);
        spaced.reshape([channels, len]).slice(1, gap..len)
    }
}
