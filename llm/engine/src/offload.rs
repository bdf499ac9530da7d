//! Which layers of a model go to a GPU, as llama.cpp's `-ngl` and `-ncmoe` count them.

use std::sync::Arc;

use kvern_graph::{Graph, Role};
use kvern_plan::Placement;

/// How much of a model a GPU is given. By default, all.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offload {
    /// How many of the last layers. The output head counts as one.
    pub layers: Option<usize>,
    /// In how many of the first layers the experts stay on the CPU.
    pub cpu_experts: usize,
}

impl Offload {
    /// The same, for a back end.
    pub fn placement(self) -> Placement {
        Arc::new(move |graph| self.on_host(graph))
    }

    fn on_host(self, graph: &Graph) -> Vec<bool> {
        let scopes = || graph.nodes().iter().map(|node| node.scope);
        let head = scopes().filter_map(|scope| scope.layer).max().map_or(0, |last| last + 1);
        let first_offloaded = (head + 1).saturating_sub(self.layers.unwrap_or(usize::MAX));
        // What comes before the layers goes with the first, and what comes after them with the head.
        let mut outside = 0;
        let mut on_host = Vec::new();
        for scope in scopes() {
            if scope.layer.is_some() {
                outside = head;
            }
            let layer = scope.layer.unwrap_or(outside);
            on_host
                .push(layer < first_offloaded || (scope.role == Role::Experts && layer < self.cpu_experts));
        }
        on_host
    }
}
