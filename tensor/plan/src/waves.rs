//! Groups consecutive steps that do not depend on one another.

use std::ops::Range;

use kvern_graph::{Graph, ValueId};

use crate::Step;

pub(crate) fn group<K>(graph: &Graph, steps: &[Step<K>]) -> Vec<Range<usize>> {
    let mut waves: Vec<Range<usize>> = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        match waves.last_mut() {
            Some(wave) if !steps[wave.clone()].iter().any(|earlier| must_follow(graph, step, earlier)) => {
                wave.end += 1
            }
            _ => waves.push(index..index + 1),
        }
    }
    waves
}

/// A step follows the steps whose results it reads, and those that read the state it overwrites.
fn must_follow<K>(graph: &Graph, step: &Step<K>, earlier: &Step<K>) -> bool {
    let overwritten =
        |read: ValueId| step.writes.iter().any(|&write| graph.owner(write) == graph.owner(read));
    step.reads(graph).any(|read| earlier.writes.contains(&read)) || earlier.reads(graph).any(overwritten)
}
