//! What a step or a prompt is refused for, before the cache has changed.

use std::task::Poll;

use kvern_models::GraphInput;

use super::Engine;
use crate::entry::BatchEntry;
use crate::error::{Error, check_context, check_prompt_tokens, check_range, check_tokens};
use crate::prompt::{MediaSpan, Prompt};

impl Engine {
    pub(super) fn check_entry(&self, entry: &BatchEntry) -> Result<(), Error> {
        let sequence = self.sequence(entry.sequence);
        if entry.tokens.is_empty() {
            return Err(Error::Batch("an entry has no tokens"));
        }
        if entry.drafted() >= entry.tokens.len() {
            return Err(Error::Batch("an entry has only drafted tokens"));
        }
        if entry.output_rows().end > entry.tokens.len() {
            return Err(Error::Batch("an entry asks for logits beyond its tokens"));
        }
        if sequence.pending.is_some() {
            return Err(Error::Batch("two entries name one sequence"));
        }
        let end = sequence.computed + entry.tokens.len();
        if sequence.history.prompt().step_end(end) != end {
            return Err(Error::Batch("an entry ends inside a bidirectional span"));
        }
        let spans = sequence.history.prompt().media_within(sequence.computed..end);
        spans.iter().try_for_each(|span| self.check_embeddings(span))?;
        self.check_fit(sequence.computed, entry.tokens)
    }

    fn check_embeddings(&self, span: &MediaSpan) -> Result<(), Error> {
        match span.embeddings.poll() {
            Poll::Pending => Err(Error::Batch("a media span has yet to be encoded")),
            Poll::Ready(Err(cause)) => Err(Error::Media(cause.into())),
            Poll::Ready(Ok(vectors)) if vectors.len() == span.rows.len() * self.media_width => Ok(()),
            Poll::Ready(_) => {
                Err(Error::Batch("a media span needs one embedding of the model's width for each row"))
            }
        }
    }

    /// Checks the sums over the pending entries.
    pub(super) fn check_step(&self) -> Result<(), Error> {
        let (mut pages, mut tokens, mut drafted, mut outputs) = (self.pages().used, 0, 0, 0);
        for &index in &self.stepping {
            let sequence = &self.sequences[index];
            let pending = sequence.pending();
            pages += sequence.table.missing(pending.rows.end);
            tokens += pending.rows.len();
            drafted += pending.drafted;
            outputs += pending.outputs.len();
        }
        if pages > self.limits.pages {
            return Err(Error::CacheFull);
        }
        check_range("the number of tokens in a step", tokens, 1, self.limits.tokens)?;
        check_range("the number of drafted tokens", drafted, 0, self.max_drafts())?;
        check_range("the number of outputs", outputs, 0, self.limits.outputs)
    }

    /// Refuses a prompt that is empty, longer than the context or not in the vocabulary, or whose media do not fit.
    pub fn check_prompt(&self, prompt: &Prompt) -> Result<(), Error> {
        check_prompt_tokens(&prompt.tokens, self.context, self.vocabulary)?;
        self.check_media(prompt)
    }

    pub(super) fn check_media(&self, prompt: &Prompt) -> Result<(), Error> {
        let mut previous_end = 0;
        for MediaSpan { rows, grid, bidirectional, .. } in &prompt.media {
            let cells = |grid: [usize; 3]| grid.into_iter().try_fold(1, usize::checked_mul);
            let fault = if !self.limits.media {
                "a media span needs an engine that was built for media"
            } else if rows.is_empty() || rows.start < previous_end || rows.end > prompt.tokens.len() {
                "a media span is empty, out of order or beyond the tokens"
            } else if grid.is_some() && !self.batch.has(GraphInput::Positions(1)) {
                "a media span has a grid, but this model's positions have one axis"
            } else if grid.is_some_and(|grid| cells(grid) != Some(rows.len())) {
                "a media span has a grid of another size"
            } else if *bidirectional && rows.len() > self.limits.tokens {
                "a media span is bidirectional, and longer than a step"
            } else {
                previous_end = rows.end;
                continue;
            };
            return Err(Error::Batch(fault));
        }
        Ok(())
    }

    pub(super) fn check_fit(&self, computed: usize, tokens: &[u32]) -> Result<(), Error> {
        check_context(computed + tokens.len(), self.context)?;
        check_tokens(tokens.iter().copied(), self.vocabulary)
    }
}
