//! Puts groups in an order in which they can run.

use std::collections::BTreeSet;

use super::{Dataflow, Match};

/// Of the groups that are ready, the one that was built first goes next. So a graph keeps the order that its author
/// chose, and with that the lifetimes of its values, as far as fusion allows.
pub fn ordered(flow: &Dataflow, mut groups: Vec<Match>) -> Vec<Match> {
    groups.sort_by_key(|group| group.nodes.iter().copied().min());
    let mut group_of = vec![0; flow.predecessors.len()];
    for (index, group) in groups.iter().enumerate() {
        group.nodes.iter().for_each(|&node| group_of[node] = index);
    }

    let (mut awaited, mut followers) = (vec![0; groups.len()], vec![Vec::new(); groups.len()]);
    for (node, predecessors) in flow.predecessors.iter().enumerate() {
        for &before in predecessors.iter().filter(|&&before| group_of[before] != group_of[node]) {
            awaited[group_of[node]] += 1;
            followers[group_of[before]].push(group_of[node]);
        }
    }

    let mut ready: BTreeSet<usize> = (0..groups.len()).filter(|&group| awaited[group] == 0).collect();
    let mut order = Vec::new();
    while let Some(next) = ready.pop_first() {
        order.push(groups[next].clone());
        for &follower in &followers[next] {
            awaited[follower] -= 1;
            if awaited[follower] == 0 {
                ready.insert(follower);
            }
        }
    }
    order
}
