//! Drafts from a smaller model with the same vocabulary, which rests whenever it costs more than it saves.

use kvern_models::Model;
use kvern_plan::Backend;

use super::DraftBudget;
use super::ledger::{Ledger, Prices};
use crate::logits::Guess;
use crate::{Engine, Error, Options, SequenceId};

/// A loaded model that drafts for another.
pub struct DraftModel {
    pub(super) engine: Box<Engine>,
    /// Its step as a share of the main model's, going by the sizes of their weights.
    cost: f32,
}

/// The draft model's copy of a sequence, and whether its drafts pay.
pub(super) struct Follower {
    pub sequence: SequenceId,
    ledger: Ledger,
}

impl DraftModel {
    /// Loads `draft` to serve an engine that runs `main` with these options.
    pub fn new(draft: &Model, main: &Model, backend: &dyn Backend, options: &Options) -> Result<Self, Error> {
        // Sizes may differ by padding, and one model of a family may name spare control tokens that another leaves blank.
        let [ours, theirs] = [draft, main].map(|model| model.tokenizer());
        let differs =
            |&token: &u32| !theirs.is_control(token) && ours.token_bytes(token) != theirs.token_bytes(token);
        if let Some(token) = (0..ours.len().min(theirs.len()) as u32).find(differs) {
            return Err(Error::DraftVocabulary(token));
        }
        let context = options.resolve(main)?.0.min(draft.config().context_length);
        let options =
            Options { context: Some(context), outputs: 1, drafts: 0, profile: None, ..options.clone() };
        let bytes = |model: &Model| model.tensors().map(|tensor| tensor.bytes() as f32).sum::<f32>();
        Ok(Self {
            engine: Box::new(Engine::new(draft, backend, &options)?),
            cost: bytes(draft) / bytes(main),
        })
    }

    /// Appends the draft model's likeliest tokens, for as long as the chance of their being right repays them.
    pub(super) fn draft(
        &mut self,
        follower: &mut Option<Follower>,
        tokens: &mut Vec<u32>,
        budget: DraftBudget,
    ) -> Result<(), Error> {
        let follower = match follower {
            Some(follower) => follower,
            None => follower.insert(Follower { sequence: self.engine.open()?, ledger: Ledger::new() }),
        };
        if !follower.ledger.is_due(tokens) {
            return Ok(());
        }
        match self.extend(follower, tokens, budget) {
            // These are limits of the draft model alone, which other sequences may keep within.
            Err(Error::ContextExceeded { .. } | Error::UnknownToken { .. } | Error::CacheFull) => Ok(()),
            outcome => outcome,
        }
    }

    fn extend(
        &mut self,
        follower: &mut Follower,
        tokens: &mut Vec<u32>,
        budget: DraftBudget,
    ) -> Result<(), Error> {
        let (engine, sequence) = (&mut *self.engine, follower.sequence);
        engine.reuse_prefix(sequence, tokens)?;
        let held = engine.adopt(sequence, &tokens[..tokens.len() - 1]);
        // Sliding and recurrent layers come back to here if a wrong draft crosses a page boundary.
        engine.checkpoint_at(sequence, tokens.len());
        // A long prompt is read a chunk a step, so that it holds up no other answer.
        let (end, known) = (tokens.len().min(held + engine.chunk()), tokens.len());
        let mut guess = Guess::of(engine.feed(sequence, &tokens[held..end])?);
        engine.share(sequence);
        let prices = Prices { check: budget.price(), guess: budget.price_of_steps(self.cost) };
        while end == known
            && follower.ledger.offer(guess, prices, tokens)
            && tokens.len() - known < budget.tokens
        {
            guess = Guess::of(engine.feed(sequence, &[guess.token])?);
        }
        Ok(())
    }
}
