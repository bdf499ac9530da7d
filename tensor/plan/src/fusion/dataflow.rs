//! Who computes and who reads each value, and so which nodes must come before which.

use kvern_graph::Graph;

pub struct Dataflow {
    /// For each value, the node that computes it.
    pub producers: Vec<Option<usize>>,
    /// For each value, the nodes that read it, once for each operand.
    pub readers: Vec<Vec<usize>>,
    /// For each node, those whose results it reads, and those that read the state that it replaces.
    pub predecessors: Vec<Vec<usize>>,
}

impl Dataflow {
    pub fn of(graph: &Graph) -> Self {
        let len = graph.values().len();
        let mut flow =
            Self { producers: vec![None; len], readers: vec![Vec::new(); len], predecessors: Vec::new() };
        // For each state, the nodes that have used it since before it was last written.
        let mut users: Vec<Vec<usize>> = vec![Vec::new(); len];
        for (index, node) in graph.nodes().iter().enumerate() {
            let mut before =
                Vec::from_iter(node.inputs.iter().filter_map(|view| flow.producers[view.value.0]));
            for &value in &node.outputs {
                before.append(&mut users[graph.owner(value).0]);
                flow.producers[value.0] = Some(index);
            }
            node.inputs.iter().for_each(|view| flow.readers[view.value.0].push(index));
            for state in node.values().filter(|&value| graph[value].state_kind().is_some()) {
                users[graph.owner(state).0].push(index);
            }
            flow.predecessors.push(before);
        }
        flow
    }
}
