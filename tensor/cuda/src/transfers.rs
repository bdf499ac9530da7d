//! A run's inputs and outputs on their way through page-locked memory.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::cast_slice;
use kvern_graph::{Graph, ValueId};
use kvern_plan::{Error, Input, Shortlist};

use crate::driver::{Buffer, Pinned, Stream};
use crate::launch::Launch;
use crate::memory::Workspace;
use crate::source::Module;
use crate::steps::ALIGNMENT;

const WORD: usize = size_of::<f32>();

/// They lie side by side, each with only the words that a run's counts give it, so that one copy takes them all.
pub struct Inputs {
    workspace: Arc<Workspace>,
    host: Pinned,
    places: Vec<(ValueId, Range<usize>)>,
}

impl Inputs {
    pub fn new(workspace: &Arc<Workspace>, graph: &Graph) -> Self {
        let places = graph.inputs().map(|id| (id, 0..0)).collect();
        Self { workspace: workspace.clone(), host: Pinned::empty(&workspace.stream), places }
    }

    /// Waits for the run before, and starts the copy.
    pub fn upload(&mut self, inputs: &[Input]) -> Result<(), Error> {
        self.workspace.stream.wait()?;
        let len = self.places.iter_mut().zip(inputs).fold(0, |start, ((_, place), input)| {
            *place = start..start + input.words().len();
            place.end.next_multiple_of(ALIGNMENT / WORD)
        });
        let words = self.host.words(len)?;
        self.places
            .iter()
            .zip(inputs)
            .for_each(|((_, place), input)| words[place.clone()].copy_from_slice(input.words()));
        // SAFETY: only this changes the words, after its wait, and they wait too before they are freed.
        unsafe { self.workspace.inputs.start_writing(0, words) }
    }

    /// Where a value lies in the latest run, if it is an input.
    pub fn offset(&self, value: ValueId) -> Option<usize> {
        self.places.iter().find(|place| place.0 == value).map(|place| place.1.start * WORD)
    }
}

/// What has been read back since the latest run, so that nothing is copied twice.
pub struct Outputs {
    stream: Arc<Stream>,
    /// Each with how many of its words are those of that run.
    copies: HashMap<(ValueId, Form), (Pinned, Option<usize>)>,
    lists: Buffer,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Form {
    Whole,
    Shortlists,
}

impl Outputs {
    pub fn new(stream: &Arc<Stream>) -> Result<Self, Error> {
        Ok(Self {
            stream: stream.clone(),
            copies: HashMap::new(),
            lists: Buffer::zeros(stream, "shortlists", 0)?,
        })
    }

    pub fn forget(&mut self) {
        self.copies.values_mut().for_each(|copy| copy.1 = None);
    }

    /// The first `len` words of a value that lies at a place.
    pub fn whole(
        &mut self,
        value: ValueId,
        (buffer, offset): (&Buffer, usize),
        len: usize,
    ) -> Result<&[f32], Error> {
        let copy =
            self.copies.entry((value, Form::Whole)).or_insert_with(|| (Pinned::empty(&self.stream), None));
        fetch(copy, len, |words| buffer.read(offset, words))
    }

    pub fn shortlists(
        &mut self,
        value: ValueId,
        (buffer, offset): (&Buffer, usize),
        rows: usize,
        row_len: usize,
    ) -> Result<&[Shortlist], Error> {
        assert!(offset + rows * row_len * WORD <= buffer.bytes, "the rows lie within their buffer");
        let copy = self
            .copies
            .entry((value, Form::Shortlists))
            .or_insert_with(|| (Pinned::empty(&self.stream), None));
        let words = fetch(copy, rows * size_of::<Shortlist>() / WORD, |words| {
            self.lists.grow("shortlists", size_of_val(words))?;
            let launch = Launch::tuned(shortlist_module(), "shortlist", [rows, 1, 1], 32)
                .sharing(2048)
                .with(self.lists.address);
            // SAFETY: these are the kernel's arguments, and both buffers hold so many rows.
            unsafe { self.stream.launch(launch.with(buffer.address + offset as u64).with(row_len as i32)) }?;
            self.lists.read(0, words)
        });
        words.map(cast_slice)
    }
}

pub fn shortlist_module() -> Module {
    Module::tuned(&["tuned/shortlist"]).define("LEAST", Shortlist::LEAST).define("MOST", Shortlist::MOST)
}

fn fetch(
    (host, held): &mut (Pinned, Option<usize>),
    len: usize,
    read: impl FnOnce(&mut [f32]) -> Result<(), Error>,
) -> Result<&[f32], Error> {
    let words = host.words(len)?;
    if *held != Some(len) {
        *held = None;
        read(words)?;
        *held = Some(len);
    }
    Ok(words)
}
