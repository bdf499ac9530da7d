//! Routers: which experts a row passes through, and the weight of each one's result.

use kvern_graph::Tensor;

use crate::bounds::MAX_EXPERTS;
use crate::config::Config;
use crate::error::{Fault, unsupported};
use crate::keys::Keys;
use crate::network::{Network, as_heads};

#[derive(Clone, Copy)]
pub(crate) struct Router {
    pub experts: usize,
    /// How many of them a row passes through.
    pub used: usize,
    gating: Gating,
    /// Whether the weights of the used ones add up to one.
    pub normalized: bool,
    /// What the weights are then multiplied by.
    scale: Option<f32>,
    groups: Option<Groups>,
}

/// What turns logits into scores. The numbers are GGUF's.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gating {
    Softmax = 1,
    /// A learned bias may then change which experts are picked, though not their weights.
    Sigmoid = 2,
}

/// Equal runs of experts. A row picks its experts from a few of them.
#[derive(Clone, Copy)]
struct Groups {
    count: usize,
    used: usize,
}

impl Router {
    /// One that takes the likeliest experts of a softmax. The file may say that it does not normalise them.
    pub fn read(keys: Keys) -> Result<Self, Fault> {
        let experts = keys.count("expert_count", MAX_EXPERTS, None)?;
        Ok(Self {
            experts,
            used: keys.count("expert_used_count", experts, None)?,
            gating: Gating::Softmax,
            normalized: keys.get("expert_weights_norm")?.unwrap_or(true),
            scale: None,
            groups: None,
        })
    }

    /// One with any gating, scale and groups. `usual` and `is_normalized` apply where the file does not say.
    pub fn read_any(
        keys: Keys,
        config: &mut Config,
        usual: Gating,
        is_normalized: bool,
    ) -> Result<Self, Fault> {
        let plain = Self::read(keys)?;
        let gating = match keys.get(config.obey("expert_gating_func"))?.unwrap_or(0_u32) {
            0 => usual,
            1 => Gating::Softmax,
            2 => Gating::Sigmoid,
            other => return unsupported!("the gating function {other} for its experts"),
        };
        Ok(Self {
            gating,
            normalized: keys.get("expert_weights_norm")?.unwrap_or(is_normalized),
            scale: keys
                .positive_unless_zero(config.obey("expert_weights_scale"))?
                .filter(|&scale| scale != 1.0),
            groups: plain.read_groups(keys, config)?,
            ..plain
        })
    }

    fn read_groups(&self, keys: Keys, config: &mut Config) -> Result<Option<Groups>, Fault> {
        const USED: &str = "expert_group_used_count";
        let key = config.obey("expert_group_count");
        if keys.get(key)?.unwrap_or(0_usize) <= 1 {
            return Ok(None);
        }
        let count = keys.divisor(key, self.experts, "experts")?;
        let used = keys.count(USED, count, None)?;
        if used * (self.experts / count) < self.used {
            return Err(keys.invalid(USED, format!("enough for {} experts", self.used)).into());
        }
        Ok(Some(Groups { count, used }))
    }

    /// The weights and the numbers of each row's experts.
    pub fn forward<'g>(&self, net: &Network<'g>, x: Tensor<'g>) -> (Tensor<'g>, Tensor<'g>) {
        let logits = net.linear("ffn_gate_inp", self.experts, x);
        let (weights, picks) = match (self.gating, self.groups) {
            (Gating::Softmax, None) => logits.route(self.used, self.normalized),
            (Gating::Softmax, Some(_)) => self.pick(net, logits.softmax(), None),
            (Gating::Sigmoid, _) => {
                self.pick(net, logits.sigmoid(), net.optional("exp_probs_b.bias", [self.experts]))
            }
        };
        (self.scale.map_or(weights, |scale| weights * scale), picks)
    }

    fn pick<'g>(
        &self,
        net: &Network<'g>,
        scores: Tensor<'g>,
        bias: Option<Tensor<'g>>,
    ) -> (Tensor<'g>, Tensor<'g>) {
        let biased = bias.map_or(scores, |bias| scores + bias);
        let eligible = self.groups.map_or(biased, |groups| self.within_best(net, groups, biased));
        let (_, picks) = eligible.top_k(self.used);
        let weights = scores.take(picks);
        // Sigmoids can all be zero.
        (if self.normalized { weights / (weights.sum(1) + 1e-20) } else { weights }, picks)
    }

    /// The scores, with −∞ outside the best groups. A group counts its best expert, or its best two after a sigmoid.
    fn within_best<'g>(&self, net: &Network<'g>, groups: Groups, scores: Tensor<'g>) -> Tensor<'g> {
        let size = self.experts / groups.count;
        let grouped = as_heads(scores, size);
        let counted = if self.gating == Gating::Sigmoid { size.min(2) } else { 1 };
        let (_, best) = grouped.top_k(counted).0.sum(2).squeeze(2).top_k(groups.used);
        let numbers = net.g.iota(groups.count).float().unsqueeze(1);
        let is_among_best = best.float().unsqueeze(1).equal(numbers).max(2);
        is_among_best.select(grouped, f32::NEG_INFINITY).reshape(scores.shape())
    }
}
