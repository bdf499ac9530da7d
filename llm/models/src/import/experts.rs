//! The keys of mixtures whose routers do more than take a softmax.

use super::importer::Importer;
use crate::blocks::Gating;
use crate::error::Fault;

impl Importer<'_> {
    /// A router that takes sigmoids.
    pub fn sigmoid_router(&mut self) -> Result<(), Fault> {
        self.expect("scoring_func", "sigmoid".to_owned())?;
        self.set("expert_gating_func", Gating::Sigmoid as u32);
        self.router()
    }

    pub fn softmax_router(&mut self) -> Result<(), Fault> {
        self.expect("scoring_func", "softmax".to_owned())?;
        self.set("expert_gating_func", Gating::Softmax as u32);
        self.router()
    }

    fn router(&mut self) -> Result<(), Fault> {
        self.copy::<u32>(&[
            ("n_group", "expert_group_count"),
            ("topk_group", "expert_group_used_count"),
            ("n_shared_experts", "expert_shared_count"),
        ])?;
        self.copy::<f32>(&[("routed_scaling_factor", "expert_weights_scale")])?;
        self.copy::<bool>(&[("norm_topk_prob", "expert_weights_norm")])
    }

    /// Counts the layers before the first with experts. kvern tells them by their weights, and llama.cpp by this key.
    pub fn leading_dense_layers(&mut self) -> Result<(), Fault> {
        let is_dense = |layer: &usize| self.weights.has(&format!("blk.{layer}.ffn_down.weight"));
        self.set("leading_dense_block_count", (0..self.layers()?).take_while(is_dense).count() as u32);
        Ok(())
    }
}
