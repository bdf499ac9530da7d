//! Cuts a run of nodes out of a graph, so that another device can take it.

use std::ops::Range;

use crate::{Graph, Node, Origin, ValueId};

impl Graph {
    /// The graph of these nodes alone, in which every value keeps its id. What earlier nodes computed for them is
    /// an input, and what they compute for later ones or for the caller is an output. State belongs to the part
    /// that uses it, or else to the last.
    #[doc(hidden)]
    pub fn part(&self, nodes: Range<usize>) -> Graph {
        let touched = |nodes: &[Node]| {
            let mut touched = vec![false; self.values.len()];
            nodes.iter().flat_map(Node::values).for_each(|id| touched[self.owner(id).0] = true);
            touched
        };
        let [before, here, after] = [0..nodes.start, nodes.clone(), nodes.end..self.nodes.len()]
            .map(|nodes| touched(&self.nodes[nodes]));
        let is_last = nodes.end == self.nodes.len();
        let mut part = Graph { nodes: self.nodes[nodes].to_vec(), outputs: Vec::new(), ..self.clone() };
        // A part starts with whichever version of a state it first reads.
        let written: Vec<ValueId> = part.nodes.iter().flat_map(|node| node.outputs.clone()).collect();
        for view in part.nodes.iter_mut().flat_map(|node| &mut node.inputs) {
            if !written.contains(&view.value) {
                view.value = self.owner(view.value);
            }
        }
        for (index, value) in part.values.iter_mut().enumerate() {
            let (id, owner) = (ValueId(index), self.owner(ValueId(index)).0);
            match value.origin {
                Origin::State { .. } if is_last && !before[owner] => {}
                // No back end holds a computed value that no node writes.
                _ if !here[owner] => value.origin = Origin::Computed,
                Origin::Computed if before[owner] => value.origin = Origin::Input,
                Origin::Computed if after[owner] || self.is_output(id) => {
                    part.outputs.push((index.to_string(), id))
                }
                _ => {}
            }
        }
        part
    }
}
