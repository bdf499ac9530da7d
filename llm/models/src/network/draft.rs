//! The graph of a draft head, and what it takes from its model: hidden states, weights, and perhaps KV pages.
//!
//! Each row is a token and the hidden state of the token before it. It gives logits for the token after, and a hidden
//! state with which the head can take that token in turn.

use kvern_graph::{BuildError, Graph, Tensor};

use super::shapes::columns;
use super::{Declarations, Forward, Network, Purpose, Tensors, build, survey_with};
use crate::config::Config;
use crate::inputs::{DraftVocabulary, GraphCount, GraphInput};
use crate::limits::GraphLimits;

/// What the names of a head's own tensors start with in its graph. The others are its model's.
pub(crate) const OWN: &str = "draft.";
/// Before the name of one of the model's tables, this stands for the rows of its frequent tokens.
pub(crate) const FREQUENT: &str = "frequent.";

/// What a head gives for its output rows.
pub(crate) struct Draft<'g> {
    pub hidden: Tensor<'g>,
    pub logits: Vec<(DraftVocabulary, Tensor<'g>)>,
}

pub(crate) fn draft_graph(
    head: &dyn Forward,
    config: &Config,
    tensors: &dyn Tensors,
    limits: &GraphLimits,
) -> Result<Graph, BuildError> {
    Ok(build(config, tensors, limits, Purpose::Run, |net| output_draft(head, net))?.0)
}

/// What a head needs of its own file, or `None` if the architecture has no head.
pub(crate) fn survey_draft(
    head: &dyn Forward,
    config: &Config,
    has: impl Fn(&str) -> bool,
) -> Result<Option<Declarations>, BuildError> {
    let own = |name: &str| name.strip_prefix(OWN).map(str::to_owned);
    let has = |name: &str| has(name.strip_prefix(OWN).unwrap_or(name));
    let mut declared = survey_with(config, has, |net| output_draft(head, net))?;
    declared.tensors =
        declared.tensors.into_iter().filter_map(|(name, shape)| Some((own(&name)?, shape))).collect();
    declared.ignored = declared.ignored.iter().filter_map(|name| own(name)).collect();
    Ok((declared.cache.hidden_len > 0).then_some(declared))
}

fn output_draft(head: &dyn Forward, net: &Network) {
    let net = Network { prefix: OWN, ..net.of_model() };
    let Some(Draft { hidden, logits }) = head.draft(&net) else { return };
    net.shared.declared.borrow_mut().cache.hidden_len = columns(hidden);
    net.g.output("hidden", hidden);
    logits.into_iter().for_each(|(vocabulary, logits)| net.g.output(vocabulary.output(), logits));
}

impl<'g> Network<'g> {
    /// Gives a draft head the model's last hidden states, if the limits ask for them. Returns those of the output rows.
    pub fn output_hidden(&self, hidden: Tensor<'g>) -> Tensor<'g> {
        self.shared.declared.borrow_mut().cache.hidden_len = columns(hidden);
        if !self.limits.hidden {
            return hidden;
        }
        self.g.output("hidden", hidden);
        hidden.gather(self.input(GraphInput::OutputRows))
    }

    /// The graph as seen from outside the layers of the model that a head drafts for.
    pub fn of_model(&self) -> Self {
        Self { prefix: "", layer: None, is_last: false, shared: self.shared.clone(), ..*self }
    }

    /// Builds the layer after the model's last.
    pub fn draft_layer<T>(&self, body: impl FnOnce(&Self) -> T) -> T {
        let layer = self.config.layers;
        let net = Self { layer: Some(layer), is_last: true, shared: self.shared.clone(), ..*self };
        self.g.in_layer(layer, || body(&net))
    }

    /// The output rows in a run that drafts from this vocabulary, and no rows in any other run.
    pub fn rows_drafting(&self, vocabulary: DraftVocabulary, outputs: Tensor<'g>) -> Tensor<'g> {
        let count = self.g.count(GraphCount::Drafts(vocabulary).name(), self.limits.outputs);
        outputs.gather(self.g.iota(count))
    }
}
