//! Whether a model can train an adapter, and its graph for that.

use indexmap::IndexMap;
use kvern_graph::{BuildError, Graph, Op};

use crate::network::{self, Training, TrainingRun};
use crate::{GraphLimits, Model};

impl Model {
    /// The part of it that has no gradient, if any has none.
    pub fn untrainable_part(&self) -> Option<&'static str> {
        if !self.config().generates() {
            return Some("no next token to learn");
        }
        if self.config().transcribes() {
            return Some("an audio encoder");
        }
        if !self.cache().states.is_empty() {
            return Some("recurrent layers");
        }
        let runs = self.graph(&GraphLimits::ONE_PAGE);
        if runs.is_ok_and(|graph| graph.nodes().iter().any(|node| node.op == Op::ExpertLinear)) {
            return Some("experts");
        }
        let training =
            Training { rows: 1, row_len: 1, outputs: 1, changes: &IndexMap::new(), transposes: false };
        let graph = self.training_graph(&training, |run| run.g.output("logits", run.logits));
        let is_paged =
            |graph: Graph| graph.nodes().iter().any(|node| matches!(node.op, Op::PagedAttention { .. }));
        graph.map_or(true, is_paged).then_some("latent or sparse attention, or attention sinks")
    }

    /// Builds a step of training, which `finish` ends with a loss. Its inputs are [`GraphInput`](crate::GraphInput)s
    /// and any that `finish` adds. A span is of indices within its token's row.
    pub fn training_graph(
        &self,
        training: &Training,
        finish: impl FnOnce(TrainingRun),
    ) -> Result<Graph, BuildError> {
        network::training_graph(&*self.network, self.config(), &self.files.weights, training, finish)
    }
}
