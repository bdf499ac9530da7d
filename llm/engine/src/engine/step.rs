//! A step: one forward pass over tokens of several sequences, and then a commit of those that each accepts.

use std::slice::ChunksExact;

use kvern_base::log;

use super::{Engine, Pending, Sequence};
use crate::batch::Entry;
use crate::cache::{PAGE_LEN, PageCounts};
use crate::entry::{BatchEntry, Rows, SequenceId};
use crate::error::{Error, FirstFault};
use crate::logits::{self, Logits};
use crate::replay::Replay;

impl Engine {
    /// Runs the model once over tokens of several sequences, each named at most once. After an error, every sequence
    /// is as it was.
    ///
    /// The tokens join their sequences only by [`commit`](Self::commit). The next pass drops any that have not.
    pub fn forward<'a>(&mut self, entries: impl IntoIterator<Item = BatchEntry<'a>>) -> Result<(), Error> {
        self.discard_step();
        self.stepping.clear();
        let outcome = self.plan_step(entries).and_then(|()| self.compute_step());
        if outcome.is_err() {
            self.discard_step();
        }
        outcome
    }

    /// The rows of logits that a sequence asked for in the latest pass.
    pub fn logits(&mut self, id: SequenceId) -> Logits<'_> {
        let rows = self.sequence(id).logit_rows.clone();
        Logits { session: &mut self.session, output: logits::OUTPUT, row_len: self.row_len, rows }
    }

    /// Appends a sequence's tokens of the latest pass, with only the first `accepted` of any
    /// [drafted](Rows::Drafted) ones.
    ///
    /// # Panics
    /// If it had none in that pass, or has been changed since.
    pub fn commit(&mut self, id: SequenceId, accepted: usize) {
        let index = self.index(id);
        let Sequence { history, computed, pending, marks, .. } = &mut self.sequences[index];
        let Pending { rows, offset, drafted, .. } =
            pending.clone().expect("the sequence has tokens to commit");
        let rejected = drafted.saturating_sub(accepted);
        *computed = rows.end - rejected;
        if rejected > 0 {
            history.truncate(*computed);
        }
        let committed = rows.start..*computed;
        let reached = Vec::from_iter(marks.extract_if(.., |mark| *mark <= committed.end));
        // A mark before the step is one that the sequence leapt over, to a later checkpoint.
        for mark in reached.into_iter().filter(|&mark| mark > committed.start) {
            self.keep_checkpoint(index, mark);
        }
        self.release_pending(index);
        self.keep_hidden(index, committed, offset);
    }

    /// A [`forward`](Self::forward) pass that commits every token. Returns the rows of logits asked for, in order.
    pub fn step(&mut self, entries: &[BatchEntry]) -> Result<ChunksExact<'_, f32>, Error> {
        self.forward(entries.iter().cloned())?;
        entries.iter().for_each(|entry| self.commit(entry.sequence, entry.drafted()));
        Ok(self.session.output(logits::OUTPUT)?.chunks_exact(self.row_len))
    }

    /// Appends any number of tokens to a sequence, a chunk at a time, and returns the logits of the last.
    pub fn feed(&mut self, sequence: SequenceId, mut tokens: &[u32]) -> Result<&[f32], Error> {
        self.check_fit(self.tokens(sequence).len(), tokens)?;
        if tokens.is_empty() {
            return Err(Error::EmptyPrompt);
        }
        while tokens.len() > self.chunk() {
            let Sequence { history, computed, .. } = self.sequence(sequence);
            let len = history.prompt().step_end(computed + self.chunk()) - computed;
            _ = self.step(&[BatchEntry { sequence, tokens: &tokens[..len], logits: Rows::None }])?;
            tokens = &tokens[len..];
        }
        let mut rows = self.step(&[BatchEntry { sequence, tokens, logits: Rows::Last }])?;
        Ok(rows.next().expect("a row was asked for"))
    }

    /// Frees what a sequence holds beyond its computed tokens, for a step or for a draft.
    pub(super) fn release_pending(&mut self, index: usize) {
        let Sequence { computed, pending, table, state, draft_steps, .. } = &mut self.sequences[index];
        *draft_steps = 0;
        self.pages.shrink(table, *computed);
        if pending.take().is_some() {
            self.states.trim(state, *computed);
        }
    }

    fn discard_step(&mut self) {
        for index in 0..self.sequences.len() {
            self.release_pending(index);
            self.sequences[index].logit_rows = 0..0;
        }
    }

    /// Notes each entry in its sequence, and checks that the step fits. The cache is not touched yet.
    fn plan_step<'a>(&mut self, entries: impl IntoIterator<Item = BatchEntry<'a>>) -> Result<(), Error> {
        let (mut next_row, mut offset) = (0, 0);
        for entry in entries {
            self.check_entry(&entry)?;
            let (index, outputs) = (self.index(entry.sequence), entry.output_rows());
            let sequence = &mut self.sequences[index];
            let rows = sequence.computed..sequence.computed + entry.tokens.len();
            sequence.history.write(rows.start, entry.tokens);
            sequence.logit_rows = next_row..next_row + outputs.len();
            next_row += outputs.len();
            sequence.pending = Some(Pending { rows, offset, outputs, drafted: entry.drafted() });
            offset += entry.tokens.len();
            self.stepping.push(index);
        }
        self.check_step()
    }

    fn compute_step(&mut self) -> Result<(), Error> {
        let PageCounts { used, cached, .. } = self.pages.counts();
        self.fill_batch();
        let is_finite = self
            .batch
            .submit(&mut self.session)
            .and_then(|()| logits::are_finite(&mut self.session, logits::OUTPUT));
        match is_finite {
            Ok(true) => Ok(()),
            Ok(false) | Err(kvern_plan::Error::BadNumber(_)) => Err(Error::NotFinite(self.first_fault())),
            Err(cause @ kvern_plan::Error::Memory { .. }) if used + cached > 0 => {
                Err(Error::DeviceFull { cause, tokens: (used + cached) * PAGE_LEN })
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Takes the pages and slots that the pending tokens need, and lays out the graph's inputs.
    fn fill_batch(&mut self) {
        self.batch.clear();
        for place in 0..self.stepping.len() {
            let index = self.stepping[place];
            let Pending { rows, outputs, drafted, .. } = self.sequences[index].pending().clone();
            self.grow_table(index, rows.end);
            let Sequence { history, table, state, marks, .. } = &mut self.sequences[index];
            self.states.extend(state, rows.start, rows.end - drafted..=rows.end, marks);
            self.batch.push(&Entry::new(history.prompt(), rows, outputs, &table.pages, state));
        }
    }

    /// Gives a sequence pages for this many tokens. A checkpoint is of no use without its pages, so it goes with them.
    pub(super) fn grow_table(&mut self, index: usize, tokens: usize) {
        let table = &mut self.sequences[index].table;
        for _ in 0..table.missing(tokens) {
            if let Some(evicted) = self.pages.grow(table) {
                self.checkpoints.forget(&mut self.states, &evicted);
            }
        }
    }

    fn first_fault(&mut self) -> Option<FirstFault> {
        log::debug!("running the tokens again with the numeric checks on");
        let Self { session, batch, states, sequences, stepping, limits, .. } = self;
        // The replay takes the room that the step had.
        sequences.iter_mut().for_each(|sequence| states.trim(&mut sequence.state, sequence.computed));
        let mut replay = Replay { session, batch, states, chunk: limits.tokens };
        stepping.iter().find_map(|&index| {
            let sequence = &sequences[index];
            let Pending { rows, outputs, .. } = sequence.pending().clone();
            replay.first_fault(sequence.history.prompt(), rows, outputs, &sequence.table.pages)
        })
    }
}
