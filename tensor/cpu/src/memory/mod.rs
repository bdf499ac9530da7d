//! Where a program's values lie. A kernel may write a few areas at a time, and read all the others.

pub mod mapping;
mod packed;
mod pages;
mod panels;
mod weights;

use std::array;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};
use kvern_files::TensorSource;
use kvern_graph::{StateKind, ValueId, View};
use kvern_plan::{Error, Place, Plan, first_values};
use memmap2::MmapMut;

pub use pages::{Pages, Role, States};
pub use panels::{Panel, Panels};
pub use weights::{Table, Weights};

use crate::pool::Pool;
use crate::simd::VECTOR_BYTES;

/// The most areas that are written at once.
pub const WRITTEN: usize = 4;

/// A part of the arena.
#[derive(Clone, Copy)]
pub enum Area {
    /// An input, a computed value, or any version of a parameter or variable.
    Value(ValueId),
    /// The working memory of a step.
    Scratch(usize),
    /// No bytes.
    Nothing,
}

/// The bytes of each area, which are none if the plan gives it no place.
struct Addresses {
    values: Vec<Range<usize>>,
    scratch: Vec<Range<usize>>,
}

pub struct Memory {
    arena: MmapMut,
    addresses: Addresses,
    weights: Weights,
}

/// Everything but the areas that are being written.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    /// The stretches between those areas, each with its address.
    rest: [(usize, &'a [u8]); WRITTEN + 1],
    addresses: &'a Addresses,
    pub weights: &'a Weights,
}

impl Memory {
    pub fn new<K>(
        plan: &Plan<K>,
        source: &dyn TensorSource,
        pool: &mut Pool,
        room: fn() -> u64,
    ) -> Result<Self, Error> {
        let range = |place: Option<Place>, len: usize| place.map_or(0..0, |at| at.offset..at.offset + len);
        let (graph, steps) = (plan.graph(), plan.steps().iter().enumerate());
        let mut addresses = Addresses {
            values: graph.values().map(|(id, value)| range(plan.place(id), value.max_bytes())).collect(),
            scratch: steps.map(|(index, step)| range(plan.scratch(index), step.scratch_bytes)).collect(),
        };
        assert!(plan.buffers().len() <= 1, "one buffer spans the address space");
        let mut end: usize = plan.buffers().iter().sum();
        for (id, value) in graph
            .values()
            .filter(|(_, value)| value.state_kind().is_some_and(|kind| kind != StateKind::Pages))
        {
            if graph.owner(id) == id {
                addresses.values[id.0] = end..end + value.max_bytes();
                end += value.max_bytes().next_multiple_of(VECTOR_BYTES);
            }
            addresses.values[id.0] = addresses.values[graph.owner(id).0].clone();
        }
        let mut arena = mapping::reserve(end, "intermediate results and variables")?;
        for (id, _) in graph.states() {
            if let Some(stored) = first_values(source, &graph[id])? {
                stored.dtype.decode(&stored.data, cast_slice_mut(&mut arena[addresses.values[id.0].clone()]));
            }
        }
        Ok(Self { arena, addresses, weights: Weights::load(graph, source, pool, room)? })
    }

    pub fn weights(&self) -> &Weights {
        &self.weights
    }

    pub fn write(&mut self, area: Area) -> (&mut [u8], Reader<'_>) {
        let ([written], reader) = self.write_all([area]);
        (written, reader)
    }

    pub fn write_all<const N: usize>(&mut self, areas: [Area; N]) -> ([&mut [u8]; N], Reader<'_>) {
        let ranges = areas.map(|area| self.addresses.of(area));
        let mut order: [usize; N] = array::from_fn(|index| index);
        order.sort_unstable_by_key(|&index| ranges[index].end);
        let (mut written, mut rest) = (areas.map(|_| <&mut [u8]>::default()), [(0, &[][..]); WRITTEN + 1]);
        let (mut address, mut remaining) = (0, &mut self.arena[..]);
        for (turn, index) in order.into_iter().enumerate() {
            let (before, from) = remaining.split_at_mut(ranges[index].start - address);
            rest[turn] = (address, before);
            (written[index], remaining) = from.split_at_mut(ranges[index].len());
            address = ranges[index].end;
        }
        rest[N] = (address, remaining);
        (written, Reader { rest, addresses: &self.addresses, weights: &self.weights })
    }

    pub fn read(&mut self) -> Reader<'_> {
        self.write_all([]).1
    }

    /// Whether the planner has put a result on an operand.
    pub fn is_in_place(&self, result: ValueId, operand: ValueId) -> bool {
        self.addresses.values[result.0] == self.addresses.values[operand.0]
    }
}

impl Addresses {
    fn of(&self, area: Area) -> Range<usize> {
        match area {
            Area::Value(value) => self.values[value.0].clone(),
            Area::Scratch(step) => self.scratch[step].clone(),
            Area::Nothing => 0..0,
        }
    }
}

impl<'a> Reader<'a> {
    pub fn bytes(self, area: Area) -> &'a [u8] {
        let range = self.addresses.of(area);
        let within = |&(address, bytes): &(usize, &'a [u8])| {
            bytes.get(range.start.checked_sub(address)?..range.end - address)
        };
        self.rest.iter().find_map(within).expect("no kernel reads an area that it is writing")
    }

    /// Every element of a value that is `F32`, or of a weight that is read through views.
    pub fn floats(self, value: ValueId) -> &'a [f32] {
        self.weights.floats(value).unwrap_or_else(|| cast_slice(self.bytes(Area::Value(value))))
    }

    /// The elements that a contiguous view has in this run.
    pub fn dense(self, view: &View, counts: &[usize]) -> &'a [f32] {
        &self.floats(view.value)[view.offset..][..view.shape.len_at(counts)]
    }

    /// Every element of an `I32` value.
    pub fn indices(self, value: ValueId) -> &'a [i32] {
        cast_slice(self.bytes(Area::Value(value)))
    }
}
