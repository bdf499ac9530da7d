//! The gated delta layer, whose state has one size however long the sequence is.

use kvern_graph::{Activation, Tensor};

use super::Layer;
use super::scope::{as_heads, split};
use crate::config::Delta;

/// What is added to the squared length of a query or key before it is divided by its length.
const LENGTH_EPSILON: f32 = 1e-6;

impl<'g> Layer<'_, 'g> {
    pub(super) fn gated_delta(&self, delta: Delta, x: Tensor<'g>) -> Tensor<'g> {
        let Delta { key_heads, value_heads, dim, taps } = delta;
        let (rows, channels, inner) = (x.shape()[0], delta.channels(), value_heads * dim);
        let slots = self.decoder.state_slots.expect("a model with recurrent layers has slots");
        let slot_count = self.decoder.limits.state_slots;

        let [mixed, gate] = self.pair("attn_qkv_gate", [("attn_qkv", channels), ("attn_gate", inner)], x);
        let [beta, alpha] =
            self.pair("ssm_beta_alpha", [("ssm_beta", value_heads), ("ssm_alpha", value_heads)], x);
        let step = (alpha + self.tensor("ssm_dt.bias", [value_heads])).softplus();
        let gates = [step * self.tensor("ssm_a", [value_heads]), beta.sigmoid()];

        let history = self.g.variable(&self.name("history"), [slot_count, taps - 1, channels]);
        let (mixed, _) = mixed.causal_conv(self.weight("ssm_conv1d", [channels, taps]), history, slots);
        let mixed = as_heads(mixed.named(self.name("ssm_conv1d")).silu(), dim);
        let [q, k, v] = split(mixed, 1, [key_heads, key_heads, value_heads]);

        // Keys get length 1, and queries the usual scale of attention too.
        let unit = (dim as f32).sqrt().recip();
        let [q, k] = [(q, unit * unit), (k, unit)].map(|(heads, scale)| {
            let normed = self.bare_norm(heads, scale, LENGTH_EPSILON / dim as f32);
            // In GGUF, value head `h` goes with key head `h % key_heads`.
            let tiled = normed.unsqueeze(1).broadcast((rows, value_heads / key_heads, key_heads, dim));
            tiled.reshape((rows, value_heads, dim))
        });
        let memory = self.g.variable(&self.name("memory"), [slot_count, value_heads, dim, dim]);
        let (recalled, _) = q.delta_rule(k, v, gates, memory, slots);
        let normed = self.norm("ssm_norm", recalled.named(self.name("delta_rule")));
        gate.glu(normed.reshape((rows, inner)), Activation::Silu)
    }

    /// Two products, whose weights a file may hold as the one called `joined`.
    fn pair(&self, joined: &str, weights: [(&str, usize); 2], x: Tensor<'g>) -> [Tensor<'g>; 2] {
        let outputs = weights.map(|(_, outputs)| outputs);
        if self.has(&format!("{joined}.weight")) {
            split(self.linear(joined, outputs[0] + outputs[1], x), 1, outputs)
        } else {
            self.linears(weights, x)
        }
    }
}
