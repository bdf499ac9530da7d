//! Finds where NaN or infinite logits began, by running their sequence again with the numeric checks on.

use std::mem;
use std::ops::Range;

use kvern_plan::{Error, Session};

use crate::batch::{Batch, Entry};
use crate::cache::StatePool;
use crate::error::FirstFault;
use crate::logits;
use crate::prompt::Prompt;

/// The means to run steps of at most `chunk` tokens.
pub(crate) struct Replay<'a> {
    pub session: &'a mut Session,
    pub batch: &'a mut Batch,
    pub states: &'a mut StatePool,
    pub chunk: usize,
}

impl Replay<'_> {
    /// Runs the rows before the `failed` ones, since a fault may have lain in their cache, and then those.
    /// The full pages get the numbers that they had, and the sequence's own state is not touched.
    pub fn first_fault(
        &mut self,
        prompt: &Prompt,
        failed: Range<usize>,
        outputs: Range<usize>,
        pages: &[i32],
    ) -> Option<FirstFault> {
        let was_checking = mem::replace(&mut self.session.diagnostics().check_numbers, true);
        let mut state = self.states.open();
        let mut rows = 0..0;
        let mut outcome = Ok(());
        // Earlier steps stop where the failed one began, unless that is inside a bidirectional span.
        let cut = prompt.step_end(failed.start);
        while outcome.is_ok() && rows.end < failed.end {
            let limit = if rows.end < cut { cut } else { failed.end };
            rows = rows.end..prompt.step_end(limit.min(rows.end + self.chunk));
            self.states.trim(&mut state, rows.start);
            self.states.extend(&mut state, rows.start, rows.end..=rows.end, &[]);
            let outputs = if rows == failed { outputs.clone() } else { 0..0 };
            self.batch.clear();
            self.batch.push(&Entry::new(prompt, rows.clone(), outputs, pages, &state));
            outcome =
                self.batch.submit(self.session).and_then(|()| self.session.output(logits::OUTPUT).map(drop));
        }
        self.states.trim(&mut state, 0);
        self.session.diagnostics().check_numbers = was_checking;
        match outcome {
            Err(Error::BadNumber(number)) => Some(FirstFault { positions: rows, number }),
            _ => None,
        }
    }
}
