//! From the last hidden states to what the caller reads: logits, ranking scores, or those states themselves.

use kvern_graph::{Role, Tensor};

use crate::error::Fault;
use crate::keys::Keys;
use crate::limits::Readout;
use crate::network::Network;

#[derive(Clone, Copy)]
pub(crate) struct Head {
    /// What the logits are multiplied by.
    pub scale: Option<f32>,
    /// The bound that a tanh then keeps the logits within.
    pub soft_cap: Option<f32>,
}

impl Head {
    pub fn read(keys: Keys) -> Result<Self, Fault> {
        Ok(Self { scale: None, soft_cap: keys.positive_unless_zero("final_logit_softcapping")? })
    }

    pub fn forward<'g>(&self, net: &Network<'g>, hidden: Tensor<'g>) -> Tensor<'g> {
        if net.is_survey() && net.config.causal {
            _ = self.logits(net, hidden);
        }
        if net.is_survey() && net.config.labels > 0 {
            _ = ranks(net, hidden);
        }
        net.g.in_role(Role::Head, || match net.limits.readout {
            Readout::Logits => self.logits(net, hidden),
            Readout::Ranks => ranks(net, hidden),
            Readout::Imatrix if net.config.causal => {
                net.record_inputs(output_weight(net), hidden);
                hidden
            }
            Readout::Imatrix | Readout::Hidden => hidden,
        })
    }

    fn logits<'g>(&self, net: &Network<'g>, hidden: Tensor<'g>) -> Tensor<'g> {
        let logits = hidden.linear(net.matrix(output_weight(net), [net.config.vocabulary, net.config.width]));
        let [logits] = net.adapted(["output"], hidden, [net.scaled("output", logits)]);
        let logits = self.scale.map_or(logits, |scale| logits * scale);
        self.soft_cap.map_or(logits, |cap| (logits.named("output") / cap).tanh() * cap)
    }
}

/// A file without a head of its own ties it to the embeddings.
pub(super) fn output_weight(net: &Network) -> &'static str {
    if net.has("output.weight") { "output" } else { "token_embd" }
}

fn ranks<'g>(net: &Network<'g>, hidden: Tensor<'g>) -> Tensor<'g> {
    let pooled =
        if net.has("cls.weight") { net.linear("cls", net.config.width, hidden).tanh() } else { hidden };
    net.linear("cls.output", net.config.labels, pooled)
}
