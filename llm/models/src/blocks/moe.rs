//! Mixtures of experts: a router picks a few feed-forward blocks for each row, and weighs their results.

use kvern_graph::{Activation, Role, Tensor};

use super::mlp::{Gate, Mlp, read_activation};
use super::router::Router;
use crate::bounds::{MAX_EXPERTS, MAX_WIDTH};
use crate::config::Config;
use crate::error::Fault;
use crate::keys::Keys;
use crate::network::{Network, columns, split};

const SHARED_WIDTH: &str = "expert_shared_feed_forward_length";

#[derive(Clone, Copy)]
pub(crate) struct Moe {
    pub router: Router,
    /// The length of an expert's hidden vector.
    pub width: usize,
    pub glu: Glu,
    /// The length of the vectors that the experts read and write, if a matmul on either side shortens them.
    pub latent_width: Option<usize>,
    /// A further block that every row passes through.
    pub shared_expert: Option<Mlp>,
    /// Whether that is behind a sigmoid gate.
    pub gates_shared_expert: bool,
}

/// How an expert joins its two hidden vectors.
#[derive(Clone, Copy)]
pub(crate) enum Glu {
    /// `activation(gate) * up`.
    Plain(Activation),
    /// `activation(up) * up`. The expert has no gate of its own.
    SelfGated(Activation),
    /// `gate * sigmoid(steepness * gate) * (up + 1)`, with `gate` below `limit` and `up` within it.
    Clamped { limit: f32, steepness: f32 },
}

impl Glu {
    fn forward<'g>(self, gate: Tensor<'g>, up: Tensor<'g>) -> Tensor<'g> {
        match self {
            Self::Plain(activation) | Self::SelfGated(activation) => gate.glu(up, activation),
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
        let router = Router::read(keys)?;
        let width_key = match keys.get("expert_feed_forward_length")?.unwrap_or(0_usize) {
            0 => "feed_forward_length",
            _ => "expert_feed_forward_length",
        };
        Ok(Self {
            router,
            width: keys.count(width_key, MAX_WIDTH, None)?,
            glu: Glu::Plain(read_activation(keys, usual)?),
            latent_width: None,
            shared_expert: None,
            gates_shared_expert: false,
        })
    }

    /// With a shared expert that is like the others, if the file gives its width or how many of theirs that is.
    pub fn with_shared_expert(self, keys: Keys) -> Result<Self, Fault> {
        let multiple =
            keys.optional_count("expert_shared_count", MAX_EXPERTS)?.map(|count| count * self.width);
        let width = keys.optional_count(SHARED_WIDTH, MAX_WIDTH)?.or(multiple);
        let (activation, gate) = match self.glu {
            Glu::Plain(activation) => (activation, Gate::Separate),
            Glu::SelfGated(activation) => (activation, Gate::Up),
            Glu::Clamped { .. } => (Activation::Silu, Gate::Separate),
        };
        Ok(Self { shared_expert: width.map(|width| Mlp { width, activation, gate }), ..self })
    }

    /// With a shared expert behind a sigmoid gate.
    pub fn with_gated_shared_expert(self, keys: Keys) -> Result<Self, Fault> {
        keys.count(SHARED_WIDTH, MAX_WIDTH, None)?;
        Ok(Self { gates_shared_expert: true, ..self.with_shared_expert(keys)? })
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
            let (weights, picks) = self.router.forward(net, router_input);
            let experts = |x| net.g.in_role(Role::Experts, || self.routed_experts(net, x, weights, picks));
            let routed = match self.latent_width {
                Some(width) => {
                    net.linear("ffn_latent_up", columns(x), experts(net.linear("ffn_latent_down", width, x)))
                }
                None => experts(x),
            };
            let Some(shared) = self.shared_expert else { return routed };
            let shared = shared.forward_as(net, "_shexp", x);
            let gate = self.gates_shared_expert.then(|| net.linear("ffn_gate_inp_shexp", 1, x).sigmoid());
            routed + gate.map_or(shared, |gate| shared * gate)
        })
    }

    fn routed_experts<'g>(
        &self,
        net: &Network<'g>,
        x: Tensor<'g>,
        weights: Tensor<'g>,
        picks: Tensor<'g>,
    ) -> Tensor<'g> {
        let (experts, width) = (self.router.experts, self.width);
        let matmul =
            |name: &str, outputs: usize| net.expert_linear(name, [experts, outputs], x.unsqueeze(1), picks);
        let [gate, up] = if let Glu::SelfGated(_) = self.glu {
            [matmul("ffn_up_exps", width); 2]
        } else if net.has("ffn_gate_up_exps.weight") {
            split(matmul("ffn_gate_up_exps", 2 * width), 2, [width; 2])
        } else {
            [matmul("ffn_gate_exps", width), matmul("ffn_up_exps", width)]
        };
        let (hidden, sizes) = (self.glu.forward(gate, up), [experts, columns(x)]);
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
        Self::read_with(keys, config, usual, Moe::read_optional(keys, usual)?)
    }

    /// The same, with a mixture that the caller has read.
    pub fn read_with(
        keys: Keys,
        config: &Config,
        usual: Activation,
        moe: Option<Moe>,
    ) -> Result<Vec<Self>, Fault> {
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
