//! BatchEntry-forward blocks: plain, gated, and mixtures of experts.

use kvern_graph::Tensor;

use super::Layer;
use super::scope::{columns, split};
use crate::config::Experts;

impl<'g> Layer<'_, 'g> {
    /// The layer's experts, or else its gated block.
    pub fn feed_forward(&self, x: Tensor<'g>) -> Tensor<'g> {
        let Some(experts) = self.config.experts.filter(|_| !self.has("ffn_down.weight")) else {
            return self.gated_block(x);
        };
        let mixture = self.experts(experts, x, x, |gate, up| self.glu(gate, up));
        experts.shared_width.map_or(mixture, |width| {
            mixture + self.gated("_shexp", width, x) * self.linear("ffn_gate_inp_shexp", 1, x).sigmoid()
        })
    }

    /// A block with one hidden product and no gate.
    pub fn plain_block(&self, x: Tensor<'g>) -> Tensor<'g> {
        let hidden =
            self.linear("ffn_up", self.sizes.ffn_width, x).unary(self.config.design.activation.into());
        self.linear("ffn_down", self.config.width, hidden)
    }

    pub fn gated_block(&self, x: Tensor<'g>) -> Tensor<'g> {
        self.gated("", self.sizes.ffn_width, x)
    }

    /// The activation of `gate`, times `up`.
    pub fn glu(&self, gate: Tensor<'g>, up: Tensor<'g>) -> Tensor<'g> {
        gate.glu(up, self.config.design.activation)
    }

    /// Passes each row of `x` through the experts that the router picks for that row of `routed`.
    pub fn experts(
        &self,
        Experts { count, used, width, normalized, .. }: Experts,
        routed: Tensor<'g>,
        x: Tensor<'g>,
        glu: impl Fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>,
    ) -> Tensor<'g> {
        let (shares, picks) = self.linear("ffn_gate_inp", count, routed).route(used, normalized);
        let product = |name: &str, outputs: usize, x: Tensor<'g>| {
            self.tally_experts(name, x, picks, count);
            x.expert_linear(self.weight(name, [count, outputs, columns(x)]), picks).named(self.name(name))
        };
        let biased = |name: &str, product: Tensor<'g>| {
            let bias = self.optional(&format!("{name}.bias"), [count, columns(product)]);
            bias.map_or(product, |bias| product + bias.gather(picks))
        };
        let x = x.unsqueeze(1);
        let [gate, up] = if self.has("ffn_gate_up_exps.weight") {
            split(product("ffn_gate_up_exps", 2 * width, x), 2, [width; 2])
        } else {
            let products = ["ffn_gate_exps", "ffn_up_exps"].map(|name| (name, product(name, width, x)));
            products.map(|(name, product)| biased(name, product))
        };
        let results = biased("ffn_down_exps", product("ffn_down_exps", self.config.width, glu(gate, up)));
        let shares = shares.unsqueeze(2);
        let scales = self.optional("ffn_down_exps.scale", [count]);
        let shares = scales.map_or(shares, |scales| shares * scales.unsqueeze(1).gather(picks));
        (results * shares).sum(1).named(self.name("ffn_experts")).squeeze(1)
    }

    fn gated(&self, suffix: &str, width: usize, x: Tensor<'g>) -> Tensor<'g> {
        let [gate, up, down] = ["ffn_gate", "ffn_up", "ffn_down"].map(|name| format!("{name}{suffix}"));
        let [gate, up] = if self.config.design.fused_gate {
            split(self.linear(&up, 2 * width, x), 1, [width; 2])
        } else {
            self.linears([(&gate, width), (&up, width)], x)
        };
        self.linear(
            &down,
            self.config.width,
            self.glu(gate, up).named(self.name(&format!("ffn_glu{suffix}"))),
        )
    }
}
