//! Replays a plan against a model of memory. It shares no logic with the planner, and back ends rest
//! their memory safety on it.

use std::collections::HashMap;
use std::ops::Range;

use kvern_graph::{Graph, Origin, ValueId};

use crate::{Limits, Place, Plan};

/// Some memory that a step touches.
#[derive(Clone, PartialEq)]
enum Area {
    Bytes { buffer: usize, range: Range<usize> },
    State(ValueId),
}

impl Area {
    fn overlaps(&self, other: &Area) -> bool {
        match (self, other) {
            (Area::Bytes { buffer: a, range: r }, Area::Bytes { buffer: b, range: s }) => {
                a == b && r.start < s.end && s.start < r.end
            }
            _ => self == other,
        }
    }
}

struct Access {
    step: usize,
    area: Area,
    /// `None` for scratch.
    value: Option<ValueId>,
}

struct Replay<'a, K> {
    plan: &'a Plan<K>,
    graph: &'a Graph,
    limits: Limits,
    /// The values that memory holds now.
    held: HashMap<ValueId, Area>,
}

pub(crate) fn replay<K>(plan: &Plan<K>, limits: Limits) -> Result<(), String> {
    let graph = &plan.graph;
    tiles(plan.steps.iter().map(|step| &step.nodes), graph.nodes().len(), "steps", "nodes")?;
    tiles(plan.waves.iter(), plan.steps.len(), "waves", "steps")?;
    let mut replay = Replay { plan, graph, limits, held: HashMap::new() };
    for id in graph.inputs().chain(graph.states().map(|(id, _)| id)) {
        let area = replay.area(id)?.expect("inputs and state have areas");
        replay.store(area, Some(id));
    }
    plan.waves.iter().try_for_each(|wave| replay.wave(wave.clone()))?;
    let mut callers = graph.inputs().chain(graph.outputs().iter().map(|&(_, value)| value));
    match callers.find(|value| !replay.held.contains_key(value)) {
        Some(lost) => Err(format!("the caller's {} is not in memory at the end", replay.describe(lost))),
        None => Ok(()),
    }
}

/// Checks that the ranges cover `0..len` in order.
fn tiles<'a>(
    mut ranges: impl Iterator<Item = &'a Range<usize>>,
    len: usize,
    parts: &str,
    whole: &str,
) -> Result<(), String> {
    let end = ranges.try_fold(0, |at, range| (range.start == at && range.end > at).then_some(range.end));
    if end == Some(len) { Ok(()) } else { Err(format!("the {parts} do not cover the {whole} in order")) }
}

impl<K> Replay<'_, K> {
    fn wave(&mut self, steps: Range<usize>) -> Result<(), String> {
        let (mut reads, mut writes) = (Vec::new(), Vec::new());
        for step in steps {
            self.accesses(step, &mut reads, &mut writes)?;
        }
        for (index, write) in writes.iter().enumerate() {
            let clobbered = reads.iter().filter(|read| !self.is_in_place(read, write));
            if let Some(other) =
                clobbered.chain(&writes[..index]).find(|other| other.area.overlaps(&write.area))
            {
                return Err(format!(
                    "step {} writes memory that step {} uses in the same wave",
                    write.step, other.step
                ));
            }
        }
        writes.into_iter().for_each(|write| self.store(write.area, write.value));
        Ok(())
    }

    /// Lists what a step touches, and checks that its operands are in memory.
    fn accesses(&self, step: usize, reads: &mut Vec<Access>, writes: &mut Vec<Access>) -> Result<(), String> {
        let described = &self.plan.steps[step];
        let mut own: Vec<ValueId> = Vec::new();
        for node in &self.graph.nodes()[described.nodes.clone()] {
            for value in node.inputs.iter().map(|view| view.value).filter(|value| !own.contains(value)) {
                let Some(area) = self.area(value)? else { continue };
                if self.held.get(&value) != Some(&area) {
                    return Err(format!(
                        "step {step} reads {}, which is not in memory",
                        self.describe(value)
                    ));
                }
                reads.push(Access { step, area, value: Some(value) });
            }
            own.extend(&node.outputs);
        }
        for &value in &described.writes {
            let area = self.area(value)?.filter(|_| own.contains(&value));
            let area =
                area.ok_or_else(|| format!("step {step} does not compute {}", self.describe(value)))?;
            writes.push(Access { step, area, value: Some(value) });
        }
        if described.scratch_bytes > 0 {
            let area = self.bytes(self.plan.memory.scratch[step], described.scratch_bytes);
            writes.push(Access {
                step,
                area: area.map_err(|why| format!("step {step}'s scratch {why}"))?,
                value: None,
            });
        }
        Ok(())
    }

    /// Whether a write lies exactly on the operand of its own node that it may replace, and on no other.
    fn is_in_place(&self, read: &Access, write: &Access) -> bool {
        let nodes = &self.graph.nodes()[self.plan.steps[write.step].nodes.clone()];
        let mut pairs = nodes.iter().flat_map(|node| node.inputs.iter().zip(&node.outputs));
        let Some((operand, _)) = pairs.find(|&(_, &output)| write.value == Some(output)) else {
            return false;
        };
        let allowed = matches!(write.area, Area::State(_))
            || matches!(nodes, [node] if node.op.may_run_in_place() && self.graph.covers(operand));
        let operands = nodes.iter().flat_map(|node| &node.inputs);
        allowed
            && (read.step, &read.area, read.value) == (write.step, &write.area, Some(operand.value))
            && operands.filter(|view| view.value == operand.value).count() == 1
    }

    fn store(&mut self, area: Area, value: Option<ValueId>) {
        self.held.retain(|_, held| !held.overlaps(&area));
        self.held.extend(value.map(|value| (value, area)));
    }

    /// `None` for weights and constants, which nothing can overwrite.
    fn area(&self, id: ValueId) -> Result<Option<Area>, String> {
        match self.graph[id].origin {
            Origin::Weight | Origin::Constant(_) => Ok(None),
            Origin::State { first, .. } => Ok(Some(Area::State(first))),
            Origin::Input | Origin::Computed => {
                let area = self.bytes(self.plan.memory.values[id.0], self.graph[id].max_bytes());
                area.map(Some).map_err(|why| format!("{} {why}", self.describe(id)))
            }
        }
    }

    fn bytes(&self, place: Option<Place>, len: usize) -> Result<Area, &'static str> {
        let Place { buffer, offset } = place.ok_or("has no address")?;
        let size = self.plan.memory.buffers.get(buffer).filter(|&&size| size <= self.limits.buffer_bytes);
        let end = offset.checked_add(len).filter(|end| Some(end) <= size).ok_or("is out of bounds")?;
        if offset.is_multiple_of(self.limits.alignment) && (self.limits.shared || offset == 0) {
            Ok(Area::Bytes { buffer, range: offset..end })
        } else {
            Err("is misaligned")
        }
    }

    fn describe(&self, id: ValueId) -> String {
        format!("value {} {}", id.0, self.graph[id].name).trim_end().to_owned()
    }
}

#[cfg(test)]
mod tests;
