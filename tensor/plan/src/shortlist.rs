//! What a device can say of a long row without sending it all.

use bytemuck::{Pod, Zeroable};
use kvern_graph::{Origin, Value};
use kvern_quant::DType;

/// A shorter row is sent sooner than it is searched.
const LONG_ROW: usize = 4096;

/// The highest elements of a row, in no order. Every element that is left out is below all of them.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Shortlist {
    /// Not zero if the row holds NaN or an infinity.
    faults: u32,
    /// More than there is room for, if too many are tied or crowd together.
    len: u32,
    entries: [Entry; Shortlist::MOST],
}

/// An element of a row.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct Entry {
    /// Where in the row it is.
    pub position: u32,
    /// The element.
    pub value: f32,
}

impl Shortlist {
    /// The fewest entries that one has.
    pub const LEAST: usize = 100;
    /// The most.
    pub const MOST: usize = 256;

    /// The length of an output's rows, if they are worth shortlists.
    pub fn row_len(output: &Value) -> Option<usize> {
        let len = output.shape.last()?.constant()?;
        (len >= LONG_ROW && output.origin == Origin::Computed && output.dtype == DType::F32).then_some(len)
    }

    /// The shortlist of a row that is at hand.
    pub fn of(row: &[f32]) -> Self {
        let mut sorted: Vec<_> =
            row.iter().zip(0..).map(|(&value, position)| Entry { position, value }).collect();
        sorted.sort_by(|a, b| b.value.total_cmp(&a.value));
        let floor = sorted.get(Self::LEAST - 1).map_or(f32::NEG_INFINITY, |entry| entry.value);
        sorted.retain(|entry| entry.value >= floor);
        let faults = row.iter().any(|value| !value.is_finite()).into();
        let mut list = Self { faults, len: sorted.len() as u32, ..Self::zeroed() };
        list.entries.iter_mut().zip(sorted).for_each(|(slot, entry)| *slot = entry);
        list
    }

    /// Whether all of the row is finite.
    pub fn is_finite(&self) -> bool {
        self.faults == 0
    }

    /// `None` if they did not fit.
    pub fn entries(&self) -> Option<&[Entry]> {
        self.entries.get(..self.len as usize)
    }
}
