//! Drafts from a smaller model with the same vocabulary, which rests whenever it costs more than it saves.

use kvern_models::Model;
use kvern_plan::Backend;

use super::DraftBudget;
use super::ledger::{Ledger, Prices};
use crate::logits::Guess;
use crate::{Engine, Error, Options, Prompt, Salt, SequenceId};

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
        salt: Salt,
        tokens: &mut Vec<u32>,
        budget: DraftBudget,
    ) -> Result<(), Error> {
        let follower = match follower {
            Some(follower) => follower,
            None => {
                let sequence = self.engine.open_for(&Prompt { salt, ..Prompt::default() })?;
                follower.insert(Follower { sequence, ledger: Ledger::new() })
            }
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
        let computed = engine.adopt(sequence, &tokens[..tokens.len() - 1]);
        // Sliding and recurrent layers come back to here if a wrong draft crosses a page boundary.
        engine.checkpoint_at(sequence, tokens.len());
        // A long prompt's prefill takes a chunk a step, so that it holds up no other answer.
        let (end, known) = (tokens.len().min(computed + engine.chunk()), tokens.len());
        let mut guess = Guess::of(engine.feed(sequence, &tokens[computed..end])?);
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

#[cfg(test)]
mod tests {
    use kvern_models::testing::TinyModel;

    use super::*;
    use crate::PAGE_LEN;

    #[test]
    fn a_salt_divides_the_draft_models_prefix_cache_too() {
        let folder = tempfile::tempdir().unwrap();
        let model = Model::open(TinyModel::default().write_in(folder.path())).unwrap();
        let options = Options { chunk: PAGE_LEN, sequences: 3, ..Options::default() };
        let mut draft = DraftModel::new(&model, &model, &kvern_plan::Reference, &options).unwrap();
        let pages = [1, 2, 1].map(|salt| {
            let (mut follower, mut tokens) = (None, vec![5; 3 * PAGE_LEN]);
            let budget = DraftBudget { tokens: 1, beside: 1 };
            draft.draft(&mut follower, [salt; 32], &mut tokens, budget).unwrap();
            draft.engine.tokens(follower.unwrap().sequence).len() / PAGE_LEN
        });
        assert_eq!(pages, [1, 1, 2]);
    }
}
