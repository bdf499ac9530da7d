//! Gated DeltaNet (Yang et al., 2024): a short convolution, then a matrix for each head that decays and is corrected
//! token by token. Its state has one size however long the sequence is.

use kvern_graph::{Activation, Role, Tensor};

use super::norm::{Norm, unweighted_rms_norm};
use crate::bounds::{MAX_HEAD_DIM, MAX_HEADS, MAX_WIDTH};
use crate::error::{Fault, unsupported};
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, as_heads, split};

/// What is added to the squared length of a query or key before it is divided by its length.
const LENGTH_EPSILON: f32 = 1e-6;
const MAX_TAPS: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct GatedDelta {
    pub key_heads: usize,
    pub value_heads: usize,
    pub head_dim: usize,
    /// The tokens that the convolution reads.
    pub taps: usize,
    /// The norm on each head of the result.
    pub norm: Norm,
}

impl GatedDelta {
    pub fn read(keys: Keys, norm: Norm) -> Result<Self, Fault> {
        let key_heads = keys.count("ssm.group_count", MAX_HEADS, None)?;
        let value_heads = keys.count("ssm.time_step_rank", MAX_HEADS, None)?;
        if !value_heads.is_multiple_of(key_heads) {
            let expected = format!("a divisor of the {value_heads} heads");
            return Err(keys.invalid("ssm.group_count", expected).into());
        }
        let head_dim = keys.count("ssm.state_size", MAX_HEAD_DIM, None)?;
        if keys.count("ssm.inner_size", MAX_WIDTH, None)? != value_heads * head_dim {
            return unsupported!("recurrent values whose length is not their keys' {head_dim}");
        }
        match keys.count("ssm.conv_kernel", MAX_TAPS, None)? {
            1 => Err(keys.invalid("ssm.conv_kernel", "at least 2").into()),
            taps => Ok(Self { key_heads, value_heads, head_dim, taps, norm }),
        }
    }

    /// What the [kept](Network::kept) rows recall of the tokens before them.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Recurrent, || {
            let Self { key_heads, value_heads, head_dim, taps, norm } = *self;
            // The queries, keys and values of a token are convolved together.
            let channels = (2 * key_heads + value_heads) * head_dim;
            let inner = value_heads * head_dim;
            let slots = net.input(GraphInput::StateSlots);

            let [qkv, gate] =
                linear_pair(net, "attn_qkv_gate", [("attn_qkv", channels), ("attn_gate", inner)], x);
            let [beta, alpha] = linear_pair(
                net,
                "ssm_beta_alpha",
                [("ssm_beta", value_heads), ("ssm_alpha", value_heads)],
                x,
            );
            let step = (alpha + net.tensor("ssm_dt.bias", [value_heads])).softplus();
            let log_decay = step * net.tensor("ssm_a", [value_heads]);
            let strength = beta.sigmoid();

            let history = net.recurrent_state("history", &[taps - 1, channels]);
            let (qkv, _) = qkv.causal_conv(net.weight("ssm_conv1d", [channels, taps]), history, slots);
            let qkv = as_heads(qkv.named(net.name("ssm_conv1d")).silu(), head_dim);
            let [q, k, v] = split(qkv, 1, [key_heads, key_heads, value_heads]);

            // Keys get length 1, and queries the usual scale of attention too.
            let unit = (head_dim as f32).sqrt().recip();
            let (q, k) = (self.for_each_value(net, q, unit * unit), self.for_each_value(net, k, unit));
            let memory = net.recurrent_state("memory", &[value_heads, head_dim, head_dim]);
            let (recalled, _) = q.delta_rule(k, v, [log_decay, strength], memory, slots);

            let normed = norm.forward(net, "ssm_norm", recalled.named(net.name("delta_rule")));
            let gated = gate.glu(normed.reshape((x.shape()[0], inner)), Activation::Silu);
            net.linear("ssm_out", net.config.width, net.kept(gated))
        })
    }

    /// Normalises the heads of queries or keys, and repeats them for the value heads. In GGUF, value head `h` goes
    /// with key head `h % key_heads`.
    fn for_each_value<'g>(&self, net: &Network<'g>, heads: Tensor<'g>, scale: f32) -> Tensor<'g> {
        let (Self { key_heads, value_heads, head_dim, .. }, rows) = (*self, heads.shape()[0]);
        let normed = unweighted_rms_norm(net, heads, scale, LENGTH_EPSILON / head_dim as f32);
        let tiled = normed.unsqueeze(1).broadcast((rows, value_heads / key_heads, key_heads, head_dim));
        tiled.reshape((rows, value_heads, head_dim))
    }
}

/// Two matmuls, whose weights a file may hold as the one called `joined`.
fn linear_pair<'g>(
    net: &Network<'g>,
    joined: &str,
    weights: [(&str, usize); 2],
    x: Tensor<'g>,
) -> [Tensor<'g>; 2] {
    let outputs = weights.map(|(_, outputs)| outputs);
    if net.has(&format!("{joined}.weight")) {
        split(net.linear(joined, outputs[0] + outputs[1], x), 1, outputs)
    } else {
        net.linears(weights, x)
    }
}
