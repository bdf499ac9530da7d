//! One step's tokens from several sequences, laid out as the inputs of a model's graph.

use std::ops::Range;

use kvern_models::GraphLimits;
use kvern_plan::{Input, Session};

use crate::SequenceId;
use crate::pages::PAGE_LEN;

/// Tokens to append to one sequence in a step.
#[derive(Clone, Debug)]
pub struct Feed<'a> {
    /// The sequence.
    pub sequence: SequenceId,
    /// At least one token.
    pub tokens: &'a [u32],
    /// Which of the tokens need logits.
    pub logits: Rows,
}

/// A choice among the tokens of a [`Feed`].
#[derive(Clone, Debug)]
pub enum Rows {
    /// None, as in the middle of a prompt.
    None,
    /// The last, to choose the next token.
    Last,
    /// These, counted from the feed's first.
    Range(Range<usize>),
}

impl Feed<'_> {
    pub(crate) fn output_rows(&self) -> Range<usize> {
        match &self.logits {
            Rows::None => 0..0,
            Rows::Last => self.tokens.len() - 1..self.tokens.len(),
            Rows::Range(range) => range.clone(),
        }
    }
}

/// The graph's inputs, in buffers that are allocated once.
pub(crate) struct Batch {
    pages_per_sequence: usize,
    ids: Vec<i32>,
    positions: Vec<i32>,
    slots: Vec<i32>,
    spans: Vec<[i32; 3]>,
    page_table: Vec<i32>,
    output_rows: Vec<i32>,
}

impl Batch {
    pub fn new(limits: &GraphLimits) -> Self {
        Self {
            pages_per_sequence: limits.pages_per_sequence,
            ids: Vec::with_capacity(limits.tokens),
            positions: Vec::with_capacity(limits.tokens),
            slots: Vec::with_capacity(limits.tokens),
            spans: Vec::with_capacity(limits.tokens),
            page_table: Vec::with_capacity(limits.sequences * limits.pages_per_sequence),
            output_rows: Vec::with_capacity(limits.outputs),
        }
    }

    pub fn clear(&mut self) {
        self.ids.clear();
        self.positions.clear();
        self.slots.clear();
        self.spans.clear();
        self.page_table.clear();
        self.output_rows.clear();
    }

    /// Adds a feed whose first token is at `start`, in a sequence whose `pages` have room for it.
    pub fn push(&mut self, feed: &Feed, start: usize, pages: &[i32]) {
        let (first_row, table_row) = (self.ids.len(), self.sequences());
        for (&token, position) in feed.tokens.iter().zip(start..) {
            self.ids.push(token as i32);
            self.positions.push(position as i32);
            self.slots.push(pages[position / PAGE_LEN] * PAGE_LEN as i32 + (position % PAGE_LEN) as i32);
            self.spans.push([table_row as i32, 0, position as i32 + 1]);
        }
        self.page_table.extend_from_slice(pages);
        self.page_table.resize((table_row + 1) * self.pages_per_sequence, 0);
        self.output_rows.extend(feed.output_rows().map(|row| (first_row + row) as i32));
    }

    pub fn submit(&self, session: &mut Session) -> Result<(), kvern_plan::Error> {
        let counts = [self.ids.len(), self.sequences(), self.output_rows.len()];
        let spans = self.spans.as_flattened();
        let inputs: [&[i32]; _] =
            [&self.ids, &self.positions, &self.slots, spans, &self.page_table, &self.output_rows];
        session.submit(&counts, &inputs.map(Input::I32))
    }

    fn sequences(&self) -> usize {
        self.page_table.len() / self.pages_per_sequence
    }
}
