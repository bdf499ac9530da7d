//! Multi-token prediction (DeepSeek-V3, 2024): one more layer, which takes a token and the model's hidden state for the
//! token before, and predicts the token after. It uses the model's embeddings and output matrix.

use kvern_graph::{Role, Tensor};

use super::embedding::Embedding;
use super::head::output_weight;
use super::hyper::HyperConnections;
use super::norm::Norm;
use crate::frequent::FrequentTokens;
use crate::inputs::{DraftVocabulary, GraphInput};
use crate::network::{Draft, FREQUENT, Network, as_heads};

#[derive(Clone, Copy)]
pub(crate) struct Mtp {
    pub norm: Norm,
}

impl Mtp {
    /// Builds the head around a `layer` like the model's own, which must attend to all tokens.
    pub fn forward<'g>(
        &self,
        net: &Network<'g>,
        layer: impl FnOnce(&Network<'g>, Tensor<'g>) -> Tensor<'g>,
    ) -> Draft<'g> {
        let (norm, width) = (self.norm, net.config.width);
        let embeddings = Embedding::default().forward(&net.of_model());
        let normed = net.draft_layer(|net| {
            let token = norm.forward(net, "nextn.enorm", embeddings);
            let previous = norm.forward(net, "nextn.hnorm", net.input(GraphInput::Hidden(width)));
            let x = layer(net, net.linear("nextn.eh_proj", width, token.concat(previous, 1)));
            ignore_copies(net);
            if net.has("nextn.shared_head_norm.weight") {
                norm.forward(net, "nextn.shared_head_norm", x)
            } else {
                norm.forward(&net.of_model(), "output_norm", x)
            }
        });
        Self::draft(net, normed, normed)
    }

    /// The same for a model with several residual streams. The token joins each of them.
    pub fn forward_streams<'g>(
        &self,
        net: &Network<'g>,
        hyper: &HyperConnections,
        layer: impl FnOnce(&Network<'g>, Tensor<'g>) -> Tensor<'g>,
    ) -> Draft<'g> {
        let width = net.config.width;
        let embeddings = Embedding::default().forward(&net.of_model());
        let (streams, joined) = net.draft_layer(|net| {
            let tokens = hyper.spread(self.norm.forward(net, "nextn.enorm", embeddings));
            let previous =
                hyper.normed(net, "nextn.hnorm", net.input(GraphInput::Hidden(hyper.streams * width)));
            let both = as_heads(tokens, width).concat(as_heads(previous, width), 2);
            let streams = layer(net, net.linear("nextn.eh_proj", width, both).reshape(previous.shape()));
            ignore_copies(net);
            (streams, hyper.join(net, "nextn.hc_head", streams))
        });
        Self::draft(net, streams, joined)
    }

    /// Gives `hidden` to the next draft, and multiplies `normed` by the model's output matrix or a part of it.
    pub fn draft<'g>(net: &Network<'g>, hidden: Tensor<'g>, normed: Tensor<'g>) -> Draft<'g> {
        let model = net.of_model();
        let (table, tokens) = (output_weight(&model), net.config.vocabulary);
        let parts = [
            (DraftVocabulary::Frequent, format!("{FREQUENT}{table}"), FrequentTokens::of(tokens).count()),
            (DraftVocabulary::Whole, table.to_owned(), tokens),
        ];
        let logits = parts.into_iter().map(|(vocabulary, table, tokens)| {
            (vocabulary, model.linear(&table, tokens, net.rows_drafting(vocabulary, normed)))
        });
        Draft { hidden, logits: net.g.in_role(Role::Head, || logits.collect()) }
    }
}

/// Some files hold copies of the model's tables.
fn ignore_copies(net: &Network) {
    net.ignore("nextn.embed_tokens.weight");
    net.ignore("nextn.shared_head_head.weight");
}
