//! Drafts from a smaller model with the same vocabulary, which rests whenever it costs more than it saves.

use kvern_models::Model;
use kvern_plan::Backend;

use super::odds::{GRADES, Odds};
use super::{DraftBudget, EXTRA_TOKEN};
use crate::{Engine, Error, Options, SequenceId};

/// How often a guess comes true, for each sixth of the probability that the draft model gave it.
const PRIORS: [f32; GRADES] = [0.15, 0.3, 0.45, 0.6, 0.75, 0.9];
/// The most that past drafts may pay for future ones, in steps of the main model.
const MOST_CREDIT: f32 = 4.0;
/// The steps in a first rest, and in the longest. Each is twice the last, until drafts pay again.
const RESTS: [usize; 2] = [4, 128];

/// A loaded model that drafts for another.
pub struct DraftModel {
    pub(super) engine: Box<Engine>,
    /// Its step as a share of the main model's, going by the sizes of their weights.
    cost: f32,
}

/// The draft model's copy of a sequence, and whether its drafts pay.
pub(super) struct Follower {
    pub sequence: SequenceId,
    odds: Odds,
    credit: f32,
    /// The tokens in the latest draft.
    drafted: usize,
    /// The steps left to rest, and those of the next rest.
    rest: [usize; 2],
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
            None => follower.insert(Follower::new(self.engine.open()?)),
        };
        if !follower.is_due(tokens) {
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
        let mut guess = likeliest(engine.feed(sequence, &tokens[held..end])?);
        engine.share(sequence);
        let (price, cost) = (budget.price(), self.cost * budget.price() / EXTRA_TOKEN);
        while end == known && tokens.len() - known < budget.tokens {
            let (token, probability) = guess;
            let chance = follower.odds.guess(token, ((probability * GRADES as f32) as usize).min(GRADES - 1));
            follower.credit -= cost;
            if chance < price {
                break;
            }
            tokens.push(token);
            (follower.credit, follower.drafted) = (follower.credit - price, follower.drafted + 1);
            if chance < price + cost || follower.drafted == budget.tokens {
                break;
            }
            guess = likeliest(engine.feed(sequence, &[token])?);
        }
        Ok(())
    }
}

impl Follower {
    fn new(sequence: SequenceId) -> Self {
        Self { sequence, odds: Odds::new(PRIORS), credit: MOST_CREDIT, drafted: 0, rest: [0, RESTS[0]] }
    }

    /// Credits what the latest draft saved, and returns whether to draft again now.
    fn is_due(&mut self, tokens: &[u32]) -> bool {
        self.credit += self.odds.settle(tokens).min(std::mem::take(&mut self.drafted)) as f32;
        let [left, next] = self.rest;
        (self.credit, self.rest) = match self.credit {
            ..0.0 => (0.0, [next, RESTS[1].min(2 * next)]),
            MOST_CREDIT.. => (MOST_CREDIT, [0, RESTS[0]]),
            credit => (credit, [left.saturating_sub(1), next]),
        };
        self.rest[0] == 0
    }
}

/// The likeliest token, and its probability.
fn likeliest(logits: &[f32]) -> (u32, f32) {
    /// Tokens this far below the likeliest add too little to change its grade.
    const NEGLIGIBLE: f32 = 10.0;
    let top = logits.iter().copied().fold(f32::MIN, f32::max);
    let total: f32 =
        logits.iter().filter(|&&logit| logit > top - NEGLIGIBLE).map(|logit| (logit - top).exp()).sum();
    (logits.iter().position(|&logit| logit == top).unwrap_or(0) as u32, total.recip())
}
