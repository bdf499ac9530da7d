//! Which layers of a model go to a GPU, as llama.cpp's `-ngl` and `-ncmoe` count them.

use std::sync::Arc;

use kvern_graph::{Graph, Node, Origin};
use kvern_models::layer_of;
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

    /// A node with no weight follows the one before it.
    fn on_host(self, graph: &Graph) -> Vec<bool> {
        let names = || graph.nodes().iter().map(|node| weight_name(graph, node));
        let head = names().flatten().filter_map(layer_of).max().map_or(0, |last| last + 1);
        let last_in_layers = names().rposition(|name| name.and_then(layer_of).is_some());
        let first_offloaded = (head + 1).saturating_sub(self.layers.unwrap_or(usize::MAX));
        let (mut layer, mut is_expert) = (0, false);
        let place = |(index, name): (usize, Option<&str>)| {
            if let Some(name) = name {
                layer = layer_of(name).unwrap_or(if Some(index) > last_in_layers { head } else { layer });
                is_expert = name.contains("_exps.");
            }
            layer < first_offloaded || is_expert && layer < self.cpu_experts
        };
        names().enumerate().map(place).collect()
    }
}

fn weight_name<'g>(graph: &'g Graph, node: &Node) -> Option<&'g str> {
    let mut operands = node.inputs.iter().map(|view| &graph[view.value]);
    operands.find(|value| value.origin == Origin::Weight).map(|value| value.name.as_str())
}
