//! Joins the nodes that are left between other steps into as few runs as their dataflow allows.

use super::{Match, Matcher, Pattern};

impl Matcher<'_> {
    /// The groups are in an order in which they can run.
    pub(super) fn join_per_token(&self, groups: Vec<Match>) -> Vec<Match> {
        // Each stage is some other steps and then some runs, and a node is in the earliest that its operands allow. So
        // its place counts two for each stage, and is odd if it is for a run.
        let mut places = vec![0; self.graph.nodes().len()];
        let mut joined = Vec::new();
        let mut stages: Vec<Vec<usize>> = Vec::new();
        for group in groups {
            let before = group.nodes.iter().flat_map(|&node| &self.flow.predecessors[node]);
            let earliest: usize = before.map(|&node| places[node]).max().unwrap_or(0);
            if group.pattern.is_none() && self.is_accepted(Pattern::PerToken, &group.nodes) {
                let stage = earliest / 2;
                places[group.nodes[0]] = 2 * stage + 1;
                stages.resize(stages.len().max(stage + 1), Vec::new());
                stages[stage].push(group.nodes[0]);
            } else {
                group.nodes.iter().for_each(|&node| places[node] = earliest.next_multiple_of(2));
                joined.push(group);
            }
        }
        for mut waiting in stages {
            while !waiting.is_empty() {
                joined.push(Match { nodes: self.next_run(&mut waiting), pattern: Some(Pattern::PerToken) });
            }
        }
        joined
    }

    /// Takes the first of these nodes, and each later one that can join it and needs none that is left.
    fn next_run(&self, waiting: &mut Vec<usize>) -> Vec<usize> {
        let (mut run, mut left) = (Vec::new(), Vec::new());
        for &node in waiting.iter() {
            let is_ready = self.flow.predecessors[node].iter().all(|before| !left.contains(before));
            if run.is_empty()
                || is_ready && self.is_accepted(Pattern::PerToken, &[&run[..], &[node]].concat())
            {
                run.push(node);
            } else {
                left.push(node);
            }
        }
        *waiting = left;
        run
    }
}
