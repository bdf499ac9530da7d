//! Gated DeltaNet (Yang et al., 2024): a short convolution, then a matrix for each head that decays and is corrected
//! token by token. Its state has one size however long the sequence is.

use kvern_graph::{Activation, Role, Tensor};

use super::conv::{convolve, read_taps};
use super::joined::linear_pair;
use super::norm::{Norm, unweighted_rms_norm};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_LAYERS, MAX_WIDTH};
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::inputs::GraphInput;
use crate::keys::{Keys, all_but_every};
use crate::network::{Network, as_heads, split};

/// What is added to the squared length of a query or key before it is divided by its length.
const LENGTH_EPSILON: f32 = 1e-6;

#[derive(Clone, Copy)]
pub(crate) struct GatedDelta {
    pub key_heads: usize,
    pub value_heads: usize,
    pub head_dim: usize,
    pub order: HeadOrder,
    /// The tokens that the convolution reads.
    pub taps: usize,
    /// The norm on each head of the result.
    pub norm: Norm,
    /// What the gate on the result passes through.
    pub activation: Activation,
}

/// Which value heads share a key head.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HeadOrder {
    /// Value head `h` goes with key head `h % key_heads`.
    Tiled,
    /// Consecutive ones do. One matmul then gives the strengths and the steps, for one key head after another.
    Grouped,
}

impl GatedDelta {
    pub fn read(keys: Keys, norm: Norm, order: HeadOrder) -> Result<Self, Fault> {
        let value_heads = keys.count("ssm.time_step_rank", MAX_HEADS, None)?;
        let key_heads = keys.divisor("ssm.group_count", value_heads, "heads")?;
        let head_dim = keys.count("ssm.state_size", MAX_HEAD_DIM, None)?;
        if keys.count("ssm.inner_size", MAX_WIDTH, None)? != value_heads * head_dim {
            return unsupported!("recurrent values whose length is not their keys' {head_dim}");
        }
        let taps = read_taps(keys, "ssm.conv_kernel")?;
        Ok(Self { key_heads, value_heads, head_dim, order, taps, norm, activation: Activation::Silu })
    }

    /// Whether each layer has this block, and not attention.
    pub fn read_layers(keys: Keys, config: &Config) -> Result<Vec<bool>, Fault> {
        let period = keys.count("full_attention_interval", MAX_LAYERS, Some(4))?;
        let listed = keys.each_layer("attention.recurrent_layers", config.layers)?;
        Ok(listed.unwrap_or_else(|| all_but_every(period, config.layers)))
    }

    /// What the [kept](Network::kept) rows recall of the tokens before them.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Recurrent, || {
            let Self { key_heads, value_heads, head_dim, taps, norm, activation, .. } = *self;
            // The queries, keys and values of a token are convolved together.
            let channels = (2 * key_heads + value_heads) * head_dim;
            let inner = value_heads * head_dim;
            let slots = net.input(GraphInput::StateSlots);

            let [qkv, gate] =
                linear_pair(net, "attn_qkv_gate", [("attn_qkv", channels), ("attn_gate", inner)], x);
            let [beta, alpha] = self.beta_and_alpha(net, x);
            let step = (alpha + net.tensor("ssm_dt.bias", [value_heads])).softplus();
            let log_decay = step * net.tensor("ssm_a", [value_heads]);
            let strength = beta.sigmoid();

            let qkv = as_heads(convolve(net, "ssm_conv1d", taps, qkv).silu(), head_dim);
            let [q, k, v] = split(qkv, 1, [key_heads, key_heads, value_heads]);

            // Keys get length 1, and queries the usual scale of attention too.
            let unit = (head_dim as f32).sqrt().recip();
            let (q, k) = (self.for_values(net, q, unit * unit), self.for_values(net, k, unit));
            let memory = net.recurrent_state("memory", &[value_heads, head_dim, head_dim]);
            let (recalled, _) = q.delta_rule(k, v, [log_decay, strength], memory, slots);

            let normed = norm.forward(net, "ssm_norm", recalled.named(net.name("delta_rule")));
            let gated = gate.glu(normed.reshape((x.shape()[0], inner)), activation);
            net.linear("ssm_out", net.config.width, net.kept(gated))
        })
    }

    /// What becomes each value head's strength, and its step.
    fn beta_and_alpha<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> [Tensor<'g>; 2] {
        let (heads, group) = (self.value_heads, self.value_heads / self.key_heads);
        match self.order {
            HeadOrder::Tiled => {
                linear_pair(net, "ssm_beta_alpha", [("ssm_beta", heads), ("ssm_alpha", heads)], x)
            }
            HeadOrder::Grouped => {
                let both = as_heads(net.linear("ssm_ba", 2 * heads, x), 2 * group);
                split(both, 2, [group; 2]).map(|part| part.reshape((x.shape()[0], heads)))
            }
        }
    }

    /// Normalises the heads of queries or keys, and repeats them if the value heads are tiled.
    fn for_values<'g>(&self, net: &Network<'g>, heads: Tensor<'g>, scale: f32) -> Tensor<'g> {
        let (Self { key_heads, value_heads, head_dim, .. }, rows) = (*self, heads.shape()[0]);
        let normed = unweighted_rms_norm(net, heads, scale, LENGTH_EPSILON / head_dim as f32);
        if self.order == HeadOrder::Grouped {
            return normed;
        }
        let tiled = normed.unsqueeze(1).broadcast((rows, value_heads / key_heads, key_heads, head_dim));
        tiled.reshape((rows, value_heads, head_dim))
    }
}
