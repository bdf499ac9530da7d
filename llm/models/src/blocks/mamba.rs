//! Mamba-2 (Dao and Gu, 2024): a short convolution, then a matrix for each head that decays and is added to token by
//! token. Its state has one size however long the sequence is.

use kvern_graph::{Activation, Role, Tensor};

use super::conv::{convolve, read_taps};
use super::norm::Norm;
use crate::bounds::{MAX_HEAD_DIM, MAX_WIDTH};
use crate::error::Fault;
use crate::inputs::GraphInput;
use crate::keys::Keys;
use crate::network::{Network, as_heads, split};

#[derive(Clone, Copy)]
pub(crate) struct Mamba2 {
    heads: usize,
    head_dim: usize,
    /// Consecutive heads form a group, which shares its `B`, its `C` and its norm.
    groups: usize,
    /// The length of `B` and of `C`.
    state_dim: usize,
    /// The tokens that the convolution reads.
    taps: usize,
    norm: Norm,
}

impl Mamba2 {
    pub fn read(keys: Keys, norm: Norm) -> Result<Self, Fault> {
        let inner = keys.count("ssm.inner_size", MAX_WIDTH, None)?;
        let heads = keys.divisor("ssm.time_step_rank", inner, "channels")?;
        Ok(Self {
            heads,
            head_dim: inner / heads,
            groups: keys.divisor("ssm.group_count", heads, "heads")?,
            state_dim: keys.count("ssm.state_size", MAX_HEAD_DIM, None)?,
            taps: read_taps(keys, "ssm.conv_kernel")?,
            norm,
        })
    }

    /// What the [kept](Network::kept) rows recall of the tokens before them.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        net.g.in_role(Role::Recurrent, || {
            let Self { heads, head_dim, groups, state_dim, taps, norm } = *self;
            let (inner, shared) = (heads * head_dim, groups * state_dim);
            // The values, `B` and `C` of a token are convolved together.
            let channels = inner + 2 * shared;
            let projected = net.linear("ssm_in", inner + channels + heads, x);
            let [gate, unconvolved, step] = split(projected, 1, [inner, channels, heads]);

            let step = (step + net.tensor("ssm_dt.bias", [heads])).softplus();
            let log_decay = step * net.tensor("ssm_a", [heads, 1]).reshape([heads]);

            let convolved = convolve(net, "ssm_conv1d", taps, unconvolved);
            let [values, b, c] = split(convolved, 1, [inner, shared, shared]).map(Tensor::silu);
            let (values, b, c) = (as_heads(values, head_dim), as_heads(b, state_dim), as_heads(c, state_dim));
            let memory = net.recurrent_state("memory", &[heads, state_dim, head_dim]);
            let slots = net.input(GraphInput::StateSlots);
            let (recalled, _) = c.selective_scan(b, values, [log_decay, step], memory, slots);
            let recalled =
                recalled.named(net.name("selective_scan")) + values * net.tensor("ssm_d", [heads, 1]);

            let gated = gate.glu(recalled.reshape((x.shape()[0], inner)), Activation::Silu);
            let weight = net.weight("ssm_norm", [groups, inner / groups]);
            let normed = norm.in_groups(net, net.kept(gated), groups, weight);
            net.linear("ssm_out", net.config.width, normed)
        })
    }
}
