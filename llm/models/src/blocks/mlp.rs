//! Dense feed-forward blocks.

use kvern_graph::{Activation, Role, Tensor};

use crate::bounds::MAX_WIDTH;
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::network::{Network, split};

#[derive(Clone, Copy)]
pub(crate) struct Mlp {
    /// The length of the hidden vector.
    pub width: usize,
    pub activation: Activation,
    pub gate: Gate,
}

/// Where the matmul that passes through the activation has its weight.
#[derive(Clone, Copy)]
pub(crate) enum Gate {
    /// There is no GLU: `up` itself passes through it.
    None,
    /// In `ffn_gate`.
    Separate,
    /// In the first half of `ffn_up`.
    Fused,
    /// It is `ffn_up` itself. With ReLU, that makes a squared ReLU.
    Up,
}

impl Mlp {
    /// The block of each layer. The file may name another activation.
    pub fn read(keys: Keys, config: &Config, usual: Activation, gate: Gate) -> Result<Vec<Self>, Fault> {
        let activation = read_activation(keys, usual)?;
        // A model whose layers all have experts need not give this width.
        let expert_width = keys.get("expert_feed_forward_length")?;
        let widths = keys.counts("feed_forward_length", config.layers, MAX_WIDTH, expert_width)?;
        Ok(widths.into_iter().map(|width| Self { width, activation, gate }).collect())
    }

    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> Tensor<'g> {
        self.forward_as(net, "", x)
    }

    /// With weights whose names end in `suffix`, for a layer that has several.
    pub fn forward_as<'g>(&self, net: &Network<'g>, suffix: &str, x: Tensor<'g>) -> Tensor<'g> {
        let Self { width, activation, .. } = *self;
        let [gate, up, glu, down] = ["gate", "up", "glu", "down"].map(|part| format!("ffn_{part}{suffix}"));
        let gated = |[gate, up]: [Tensor<'g>; 2]| gate.glu(up, activation).named(net.name(&glu));
        net.g.in_role(Role::Mlp, || {
            let hidden = match self.gate {
                Gate::None => net.linear(&up, width, x).unary(activation.into()),
                Gate::Separate => gated(net.linears([(&gate, width), (&up, width)], x)),
                Gate::Fused => gated(split(net.linear(&up, 2 * width, x), 1, [width; 2])),
                Gate::Up => gated([net.linear(&up, width, x); 2]),
            };
            net.linear(&down, net.config.width, hidden)
        })
    }
}

/// The activation that the file names, as transformers does.
pub(super) fn read_activation(keys: Keys, usual: Activation) -> Result<Activation, Fault> {
    Ok(match keys.get("hidden_activation")? {
        None => usual,
        Some("silu" | "swish" | "swiglu") => Activation::Silu,
        Some("gelu") => Activation::Gelu,
        Some("gelu_new" | "gelu_pytorch_tanh") => Activation::GeluTanh,
        Some("relu") => Activation::Relu,
        Some(other) => return unsupported!("the activation {other:?}"),
    })
}
