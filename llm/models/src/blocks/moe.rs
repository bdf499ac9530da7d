//! Mixtures of experts: a router picks a few feed-forward blocks for each row, and weighs their results.

use kvern_graph::{Activation, Role, Tensor};

use super::mlp::{Gate, Mlp, read_activation};
use crate::bounds::{MAX_EXPERTS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::keys::Keys;
use crate::network::{Network, split};

#[derive(Clone, Copy)]
pub(crate) struct Moe {
    pub experts: usize,
    /// How many of them a row passes through.
    pub used: usize,
    /// The length of an expert's hidden vector.
    pub width: usize,
    /// Whether the weights of the used ones add up to one.
    pub normalized: bool,
    pub glu: Glu,
    /// A further block that every row passes through, behind a sigmoid gate.
    pub shared_expert: Option<Mlp>,
}

/// How an expert joins its two hidden vectors.
#[derive(Clone, Copy)]
pub(crate) enum Glu {
    /// `activation(gate) * up`.
    Plain(Activation),
    /// `gate * sigmoid(steepness * gate) * (up + 1)`, with `gate` below `limit` and `up` within it.
    Clamped { limit: f32, steepness: f32 },
}

impl Glu {
    fn forward<'g>(self, gate: Tensor<'g>, up: Tensor<'g>) -> Tensor<'g> {
        match self {
            Self::Plain(activation) => gate.glu(up, activation),
            Self::Clamped { limit, steepness } => {
                let up = (up.clamp(-limit, limit) + 1.0) / steepness;
                (gate.minimum(limit) * steepness).glu(up, Activation::Silu)
            }
        }
    }
}

impl Moe {
    /// `None` if the file has no experts.
    pub fn read_optional(keys: Keys, usual: Activation) -> Result<Option<Self>, Fault> {
        let has_experts = keys.get("expert_count")?.unwrap_or(0_usize) > 0;
        has_experts.then(|| Self::read(keys, usual)).transpose()
    }

    /// The file may name another activation.
    pub fn read(keys: Keys, usual: Activation) -> Result<Self, Fault> {
        let experts = keys.count("expert_count", MAX_EXPERTS, None)?;
        let width_key = match keys.get("expert_feed_forward_length")?.unwrap_or(0_usize) {
            0 => "feed_forward_length",
            _ => "expert_feed_forward_length",
        };
        Ok(Self {
            experts,
            used: keys.count("expert_used_count", experts, None)?,
            width: keys.count(width_key, MAX_WIDTH, None)?,
            normalized: keys.get("expert_weights_norm")?.unwrap_or(true),
            glu: Glu::Plain(read_activation(keys, usual)?),
            shared_expert: None,
        })
    }

    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        self.forward_routed_by(net, x, x)
    }

    /// Passes each row of `x` through the experts that the router picks for that row of `router_input`.
    pub fn forward_routed_by<'g>(
        &self,
        net: &Network<'g>,
        router_input: Tensor<'g>,
        x: Tensor<'g>,
    ) -> Tensor<'g> {
        net.g.in_role(Role::Mlp, || {
            let scores = net.linear("ffn_gate_inp", self.experts, router_input);
            let (weights, picks) = scores.route(self.used, self.normalized);
            let routed = net.g.in_role(Role::Experts, || self.routed_experts(net, x, weights, picks));
            let Some(shared) = self.shared_expert else { return routed };
            routed + shared.forward_as(net, "_shexp", x) * net.linear("ffn_gate_inp_shexp", 1, x).sigmoid()
        })
    }

    fn routed_experts<'g>(
        &self,
        net: &Network<'g>,
        x: Tensor<'g>,
        weights: Tensor<'g>,
        picks: Tensor<'g>,
    ) -> Tensor<'g> {
        let Self { experts, width, .. } = *self;
        let matmul =
            |name: &str, outputs: usize| net.expert_linear(name, [experts, outputs], x.unsqueeze(1), picks);
        let [gate, up] = if net.has("ffn_gate_up_exps.weight") {
            split(matmul("ffn_gate_up_exps", 2 * width), 2, [width; 2])
        } else {
            [matmul("ffn_gate_exps", width), matmul("ffn_up_exps", width)]
        };
        let (hidden, sizes) = (self.glu.forward(gate, up), [experts, net.config.width]);
        let results = net.weighted_expert_linear("ffn_down_exps", sizes, hidden, picks, weights);
        results.sum(1).named(net.name("ffn_experts")).squeeze(1)
    }
}

/// A gated MLP or a mixture, for an architecture that comes in both kinds. Even a file with experts may have dense
/// weights for some layers.
#[derive(Clone, Copy)]
pub(crate) struct FeedForward {
    pub dense: Mlp,
    pub moe: Option<Moe>,
}

impl FeedForward {
    /// The block of each layer.
    pub fn read(keys: Keys, config: &Config, usual: Activation) -> Result<Vec<Self>, Fault> {
        let moe = Moe::read_optional(keys, usual)?;
        let dense = Mlp::read(keys, config, usual, Gate::Separate)?;
        Ok(dense.into_iter().map(|dense| Self { dense, moe }).collect())
    }

    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        match self.moe {
            Some(moe) if !net.has("ffn_down.weight") => moe.forward(net, x),
            _ => self.dense.forward(net, x),
        }
    }
}
