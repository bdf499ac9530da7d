//! Where a program's values lie. A kernel may write one area at a time, and read all the others.

mod mapping;
mod pages;
mod weights;

use std::ops::Range;

use bytemuck::cast_slice;
use kvern_files::TensorSource;
use kvern_graph::{ValueId, View};
use kvern_plan::{Error, Place, Plan};
use memmap2::MmapMut;

pub use pages::{Pages, Role, States};
pub use weights::{Table, Weights};

use crate::pool::Pool;

/// A part of the arena.
#[derive(Clone, Copy)]
pub enum Area {
    /// An input or a computed value.
    Value(ValueId),
    /// The working memory of a step.
    Scratch(usize),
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

/// Everything but the area that is being written.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    before: &'a [u8],
    after: &'a [u8],
    after_start: usize,
    addresses: &'a Addresses,
    pub weights: &'a Weights,
}

impl Memory {
    pub fn new<K>(plan: &Plan<K>, source: &dyn TensorSource, pool: &mut Pool) -> Result<Self, Error> {
        let range = |place: Option<Place>, len: usize| place.map_or(0..0, |at| at.offset..at.offset + len);
        let (values, steps) = (plan.graph().values(), plan.steps().iter().enumerate());
        let addresses = Addresses {
            values: values.map(|(id, value)| range(plan.place(id), value.max_bytes())).collect(),
            scratch: steps.map(|(index, step)| range(plan.scratch(index), step.scratch_bytes)).collect(),
        };
        assert!(plan.buffers().len() <= 1, "one buffer spans the address space");
        let arena = mapping::reserve(plan.buffers().iter().sum(), "intermediate results")?;
        Ok(Self { arena, addresses, weights: Weights::load(plan.graph(), source, pool)? })
    }

    pub fn write(&mut self, area: Area) -> (&mut [u8], Reader<'_>) {
        self.split(self.addresses.of(area))
    }

    pub fn read(&mut self) -> Reader<'_> {
        self.split(0..0).1
    }

    /// Whether the planner has put a result on an operand.
    pub fn is_in_place(&self, result: ValueId, operand: ValueId) -> bool {
        self.addresses.values[result.0] == self.addresses.values[operand.0]
    }

    fn split(&mut self, range: Range<usize>) -> (&mut [u8], Reader<'_>) {
        let (before, rest) = self.arena.split_at_mut(range.start);
        let (written, after) = rest.split_at_mut(range.len());
        let (addresses, weights) = (&self.addresses, &self.weights);
        (written, Reader { before, after, after_start: range.end, addresses, weights })
    }
}

impl Addresses {
    fn of(&self, area: Area) -> Range<usize> {
        match area {
            Area::Value(value) => self.values[value.0].clone(),
            Area::Scratch(step) => self.scratch[step].clone(),
        }
    }
}

impl<'a> Reader<'a> {
    pub fn bytes(self, area: Area) -> &'a [u8] {
        let range = self.addresses.of(area);
        match range.start.checked_sub(self.after_start) {
            Some(start) => &self.after[start..][..range.len()],
            None => &self.before[range],
        }
    }

    /// Every element of a value that is `F32`, or of a weight that is read through views.
    pub fn floats(self, value: ValueId) -> &'a [f32] {
        self.weights.floats(value).unwrap_or_else(|| cast_slice(self.bytes(Area::Value(value))))
    }

    /// The elements that a contiguous view has in this run.
    pub fn dense(self, view: &View, counts: &[usize]) -> &'a [f32] {
        &self.floats(view.value)[view.offset..][..view.shape.len_at(counts)]
    }

    /// Every element of an `I32` input.
    pub fn indices(self, value: ValueId) -> &'a [i32] {
        cast_slice(self.bytes(Area::Value(value)))
    }
}
