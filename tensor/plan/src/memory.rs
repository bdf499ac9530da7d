//! Gives each input, computed value and scratch area an address, reusing the memory of those that are dead.

use std::ops::Range;

use kvern_graph::{Graph, Origin, ValueId};

use crate::{Error, Limits, Place, Step};

/// The last wave of what the caller wrote or will read.
const FOREVER: usize = usize::MAX;

#[derive(Clone)]
pub(crate) struct Memory {
    pub buffers: Vec<usize>,
    pub values: Vec<Option<Place>>,
    pub scratch: Vec<Option<Place>>,
}

pub(crate) fn assign<K>(
    graph: &Graph,
    steps: &[Step<K>],
    waves: &[Range<usize>],
    limits: Limits,
) -> Result<Memory, Error> {
    let mut last_wave = last_waves(graph, steps, waves);
    if !limits.reuse {
        last_wave.fill(FOREVER);
    }
    let mut heap = Heap { limits, live: Vec::new(), buffers: Vec::new() };
    let (mut values, mut scratch) = (vec![None; graph.values().len()], vec![None; steps.len()]);
    for input in graph.inputs() {
        values[input.0] = Some(heap.allocate(graph[input].max_bytes(), FOREVER)?);
    }
    for (now, wave) in waves.iter().enumerate() {
        heap.live.retain(|block| block.last_wave >= now);
        for index in wave.clone() {
            let step = &steps[index];
            let dies_here = |value: &ValueId| {
                let readers = steps[wave.clone()]
                    .iter()
                    .flat_map(|step| step.reads(graph))
                    .filter(|read| read == value);
                last_wave[value.0] == now && readers.count() == 1
            };
            let donor = reusable_operand(graph, step).filter(dies_here).and_then(|value| values[value.0]);
            for &value in step.writes.iter().filter(|&&value| graph[value].origin == Origin::Computed) {
                values[value.0] = Some(match donor {
                    Some(place) => heap.extend(place, last_wave[value.0]),
                    None => heap.allocate(graph[value].max_bytes(), last_wave[value.0])?,
                });
            }
            if step.scratch_bytes > 0 {
                scratch[index] =
                    Some(heap.allocate(step.scratch_bytes, if limits.reuse { now } else { FOREVER })?);
            }
        }
    }
    Ok(Memory { buffers: heap.buffers, values, scratch })
}

/// The last wave that touches each value, through any view.
fn last_waves<K>(graph: &Graph, steps: &[Step<K>], waves: &[Range<usize>]) -> Vec<usize> {
    let mut last = vec![0; graph.values().len()];
    for (now, wave) in waves.iter().enumerate() {
        for step in &steps[wave.clone()] {
            step.reads(graph).chain(step.writes.iter().copied()).for_each(|value| last[value.0] = now);
        }
    }
    graph
        .inputs()
        .chain(graph.outputs().iter().map(|&(_, value)| value))
        .for_each(|value| last[value.0] = FOREVER);
    last
}

/// The operand whose memory this step's result could take, element for element.
fn reusable_operand<K>(graph: &Graph, step: &Step<K>) -> Option<ValueId> {
    let [node] = &graph.nodes()[step.nodes.clone()] else { return None };
    let operand = node.inputs.first()?;
    (node.op.may_run_in_place() && graph.covers(operand)).then_some(operand.value)
}

struct Block {
    place: Place,
    bytes: usize,
    last_wave: usize,
}

/// An allocator over as many buffers as the limits call for.
struct Heap {
    limits: Limits,
    /// In order of address.
    live: Vec<Block>,
    buffers: Vec<usize>,
}

impl Heap {
    fn allocate(&mut self, bytes: usize, last_wave: usize) -> Result<Place, Error> {
        let Limits { alignment, buffer_bytes, shared, .. } = self.limits;
        let bytes = bytes.next_multiple_of(alignment);
        if bytes > buffer_bytes {
            let cause = format!("the device's buffers hold at most {buffer_bytes}");
            return Err(Error::Memory { bytes, purpose: "one value".into(), cause });
        }
        let place = if shared { self.first_gap(bytes) } else { self.idle_buffer(bytes) };
        let index = self.live.partition_point(|block| block.place < place);
        self.live.insert(index, Block { place, bytes, last_wave });
        self.buffers.resize(self.buffers.len().max(place.buffer + 1), 0);
        self.buffers[place.buffer] = self.buffers[place.buffer].max(place.offset + bytes);
        Ok(place)
    }

    fn first_gap(&self, bytes: usize) -> Place {
        let (mut place, mut index) = (Place { buffer: 0, offset: 0 }, 0);
        loop {
            let next = self.live.get(index).filter(|block| block.place.buffer == place.buffer);
            let end = next.map_or(self.limits.buffer_bytes, |block| block.place.offset);
            match next {
                _ if place.offset + bytes <= end => return place,
                Some(block) => (place.offset, index) = (block.place.offset + block.bytes, index + 1),
                None => place = Place { buffer: place.buffer + 1, offset: 0 },
            }
        }
    }

    /// The idle buffer that is nearest in size, or else a new one.
    fn idle_buffer(&self, bytes: usize) -> Place {
        let is_idle = |buffer: &usize| self.live.iter().all(|block| block.place.buffer != *buffer);
        let nearest =
            (0..self.buffers.len()).filter(is_idle).min_by_key(|&at| self.buffers[at].abs_diff(bytes));
        Place { buffer: nearest.unwrap_or(self.buffers.len()), offset: 0 }
    }

    /// Hands a live block on to a value that lasts until `last_wave`.
    fn extend(&mut self, place: Place, last_wave: usize) -> Place {
        self.live
            .iter_mut()
            .filter(|block| block.place == place)
            .for_each(|block| block.last_wave = last_wave);
        place
    }
}
