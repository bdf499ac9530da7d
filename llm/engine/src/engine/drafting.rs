//! The steps of a draft head.
//!
//! The head's row for a token takes that token and the model's hidden state for the one before, so it belongs in the
//! token's own page. The head catches up with the model in the first step of a draft, or else when a page fills. So a
//! full page is complete for both, and the prefix cache need not know of the head.

use std::ops::Range;

use kvern_models::DraftVocabulary;

use super::head::{self, DraftCosts, Head};
use super::{Engine, Sequence};
use crate::batch::Entry;
use crate::cache::last_boundary;
use crate::entry::{DraftEntry, SequenceId};
use crate::error::{Error, check_range};
use crate::logits::{self, Guess, HIDDEN, Logits};

impl Engine {
    pub(crate) fn has_head(&self) -> bool {
        self.head.is_some()
    }

    /// Runs the draft head once over several sequences, for the token after each entry's. It changes no logits of the
    /// model. A head that has no part of the vocabulary for itself gives the whole.
    pub fn draft<'a>(
        &mut self,
        entries: impl IntoIterator<Item = DraftEntry<'a>>,
        vocabulary: DraftVocabulary,
    ) -> Result<(), Error> {
        let mut head = self.head.take().ok_or(Error::NoDraftHead)?;
        head.drafting.clear();
        head.batch.clear();
        head.batch.vocabulary = head.costs.frequent.map_or(DraftVocabulary::Whole, |_| vocabulary);
        let planned = entries.into_iter().try_for_each(|entry| self.plan_draft(&mut head, &entry));
        match planned {
            Ok(()) => self.compute_draft(&mut head).inspect_err(head::warn)?,
            Err(_) => head.drafting.clear(),
        }
        self.head = Some(head);
        planned
    }

    /// A sequence's row of logits, if it was in the head's latest step.
    pub fn draft_logits(&mut self, id: SequenceId) -> Option<Logits<'_>> {
        let Head { session, batch, frequent, drafting, .. } = self.head.as_mut()?;
        let row = drafting.iter().position(|&drafted| drafted == id)?;
        let row_len = match batch.vocabulary {
            DraftVocabulary::Frequent => frequent.count(),
            DraftVocabulary::Whole => self.vocabulary,
        };
        Some(Logits { session, output: batch.vocabulary.output(), row_len, rows: row..row + 1 })
    }

    /// The likeliest token of those.
    pub(crate) fn draft_guess(&mut self, id: SequenceId) -> Option<Guess> {
        let mut guess = self.draft_logits(id)?.next_row()?.guess().ok()?;
        if let Some(head) =
            self.head.as_ref().filter(|head| head.batch.vocabulary == DraftVocabulary::Frequent)
        {
            guess.token = head.frequent.token(guess.token as usize);
        }
        Some(guess)
    }

    /// `None` if there is no head.
    pub(crate) fn draft_costs(&self) -> Option<DraftCosts> {
        self.head.as_ref().map(|head| head.costs)
    }

    /// Keeps the hidden states of the `rows` that a sequence has just committed, which start at `offset` in the step.
    pub(super) fn keep_hidden(&mut self, index: usize, rows: Range<usize>, offset: usize) {
        let Some(head) = &self.head else { return };
        let (hidden, len) = (&mut self.sequences[index].hidden, head.cache.hidden_len);
        if rows.start > 0 {
            hidden.ensure_one();
        }
        match self.session.output(HIDDEN) {
            Ok(states) => hidden.extend(&states[offset * len..][..rows.len() * len]),
            Err(error) => return self.drop_head(&error.into()),
        }
        if head.cache.is_borrowed || last_boundary(rows.end) > rows.start {
            self.catch_up(index);
        }
    }

    /// Has the head write its rows for all the tokens that a sequence has computed.
    fn catch_up(&mut self, index: usize) {
        let Some(head) = &mut self.head else { return };
        let Sequence { history, computed, table, state, hidden, .. } = &mut self.sequences[index];
        let behind = hidden.count().saturating_sub(1);
        let mut outcome = Ok(());
        if behind > 0 && !head.cache.is_borrowed {
            let entry =
                Entry::new(history.prompt(), *computed - behind..*computed, 0..0, &table.pages, state);
            head.drafting.clear();
            head.batch.clear();
            head.batch.push(&Entry { hidden: hidden.first(behind), visible: 1..*computed, ..entry });
            outcome = head.batch.submit(&mut head.session);
        }
        hidden.keep_newest();
        if let Err(error) = outcome {
            self.drop_head(&error.into());
        }
    }

    fn drop_head(&mut self, cause: &Error) {
        head::warn(cause);
        // An entry on disk has the head's pages too.
        (self.head, self.persistence) = (None, None);
    }

    /// Checks an entry, takes the page that it needs, and adds its rows to the head's batch.
    fn plan_draft(
        &mut self,
        head: &mut Head,
        &DraftEntry { sequence, tokens }: &DraftEntry,
    ) -> Result<(), Error> {
        let Some((last, earlier)) = tokens.split_last() else {
            return Err(Error::Batch("an entry has no tokens"));
        };
        let index = if earlier.is_empty() { self.index_to_change(sequence) } else { self.index(sequence) };
        let Sequence { computed, draft_steps, ref table, .. } = self.sequences[index];
        if computed == 0 || earlier.len() != draft_steps || head.drafting.contains(&sequence) {
            return Err(Error::Batch("a draft does not go on from its sequence"));
        }
        check_range("the number of sequences in a draft", head.drafting.len() + 1, 1, head.sequences)?;
        self.check_fit(computed, tokens)?;
        // A head with no cache of its own stays at the first position of its draft.
        let row = if head.cache.is_borrowed { computed } else { computed + earlier.len() };
        if self.pages().used + table.missing(row + 1) > self.limits.pages {
            return Err(Error::CacheFull);
        }
        self.grow_table(index, row + 1);

        let Sequence { history, table, state, hidden, draft_state, .. } = &mut self.sequences[index];
        history.write(computed, &tokens[..1]);
        hidden.ensure_one();
        let count = if earlier.is_empty() { hidden.count() } else { 1 };
        let rows = row + 1 - count..row + 1;
        let (tokens, hidden) = match earlier {
            [] => (&history.tokens()[rows.clone()], hidden.first(count)),
            _ => (std::slice::from_ref(last), &draft_state[..]),
        };
        // Nothing precedes a sequence's first token, so the head has no row for it.
        let visible = if head.cache.is_borrowed { 0..computed } else { 1..rows.end };
        let (prompt, outputs) = (history.prompt(), count - 1..count);
        head.batch.push(&Entry {
            prompt,
            rows,
            tokens,
            hidden,
            visible,
            outputs,
            pages: &table.pages,
            state,
        });
        head.drafting.push(sequence);
        Ok(())
    }

    fn compute_draft(&mut self, head: &mut Head) -> Result<(), Error> {
        if head.drafting.is_empty() {
            return Ok(());
        }
        head.batch.submit(&mut head.session)?;
        if !logits::are_finite(&mut head.session, head.batch.vocabulary.output())? {
            return Err(Error::NotFinite(None));
        }
        let states = head.session.output(HIDDEN)?.chunks_exact(head.cache.hidden_len);
        for (&id, state) in head.drafting.iter().zip(states) {
            let index = self.index(id);
            let Sequence { hidden, draft_state, draft_steps, .. } = &mut self.sequences[index];
            hidden.keep_newest();
            state.clone_into(draft_state);
            *draft_steps += 1;
        }
        Ok(())
    }
}
