//! A run's inputs and outputs on their way through page-locked memory, with one copy for all the inputs.

use std::ops::Range;
use std::sync::Arc;

use kvern_graph::{Graph, ValueId};
use kvern_plan::{Error, Input};

use crate::driver::{Buffer, Pinned, Stream};
use crate::memory::ALIGNMENT;

/// Values side by side, each with only the words that a run's counts give it.
pub struct Bundle {
    host: Pinned,
    places: Vec<(ValueId, Range<usize>)>,
}

impl Bundle {
    pub fn new(stream: &Arc<Stream>, values: impl Iterator<Item = ValueId>) -> Self {
        Self { host: Pinned::empty(stream), places: values.map(|id| (id, 0..0)).collect() }
    }

    /// Gives each value its words, and returns how many those are in all.
    fn arrange(&mut self, len: impl Fn(ValueId) -> usize) -> usize {
        self.places.iter_mut().fold(0, |start, (id, place)| {
            *place = start..start + len(*id);
            place.end.next_multiple_of(ALIGNMENT / size_of::<f32>())
        })
    }

    pub fn place(&self, value: ValueId) -> Option<Range<usize>> {
        self.places.iter().find(|place| place.0 == value).map(|place| place.1.clone())
    }

    /// What the latest run left at a place.
    pub fn words(&mut self, place: Range<usize>) -> Result<&[f32], Error> {
        Ok(&self.host.words(place.end)?[place])
    }

    pub fn max_bytes(&mut self, graph: &Graph) -> usize {
        self.arrange(|id| graph[id].shape.max_len()) * size_of::<f32>()
    }

    /// # Safety
    /// The stream is waited for before this is next used.
    pub unsafe fn start_upload(
        &mut self,
        graph: &Graph,
        counts: &[usize],
        inputs: &[Input],
        to: &Buffer,
    ) -> Result<(), Error> {
        let len = self.arrange(|id| graph[id].shape.len_at(counts));
        let words = self.host.words(len)?;
        self.places
            .iter()
            .zip(inputs)
            .for_each(|((_, place), input)| words[place.clone()].copy_from_slice(input.words()));
        // SAFETY: the words outlive the copy, as they wait for it when dropped, and the caller leaves them alone.
        unsafe { to.start_writing(0, words) }
    }

    /// # Safety
    /// The stream is waited for before this is next used.
    pub unsafe fn start_download<'b>(
        &mut self,
        graph: &Graph,
        counts: &[usize],
        source: impl Fn(ValueId) -> (&'b Buffer, usize),
    ) -> Result<(), Error> {
        let len = self.arrange(|id| graph[id].shape.len_at(counts));
        let words = self.host.words(len)?;
        self.places.iter().filter(|(_, place)| !place.is_empty()).try_for_each(|(id, place)| {
            let (buffer, offset) = source(*id);
            // SAFETY: as above.
            unsafe { buffer.start_reading(offset, &mut words[place.clone()]) }
        })
    }
}
