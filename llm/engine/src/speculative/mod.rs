//! Speculative decoding: guesses an answer's next tokens, so that one step can check several.
//!
//! A drafted token is accepted only if the sampler chooses that very token from the model's own logits. So drafts change
//! the speed and nothing else: with a given seed, the text is the same as without them.

mod head;
mod ledger;
mod model;
mod ngrams;
mod odds;

use crate::{Salt, SequenceId};
pub(crate) use head::HeadStep;
use ledger::Ledger;
pub use model::DraftModel;
use model::Follower;
use odds::Odds;

/// What one more token adds to the time of a one-token step, roughly.
const EXTRA_TOKEN: f32 = 0.25;
/// How often a draft model or head is right, roughly. N-grams take its turn only if they are surer.
const TRAINED_CHANCE: f32 = 0.7;

/// Where a [`Scheduler`](crate::Scheduler) gets its drafts. Each source drafts when those before it cannot, and last
/// comes any [head](crate::Engine::with_head) of its engine.
#[derive(Default)]
pub struct Speculation {
    /// Whether to draft what followed the latest tokens when they last appeared.
    pub ngrams: bool,
    /// A smaller model that drafts.
    pub model: Option<DraftModel>,
}

/// What is known of one sequence's drafts.
pub(crate) struct Drafter {
    ngrams: Odds,
    follower: Option<Follower>,
    /// The sequence's own. Without it, the counts of drafts would tell what others have left in a draft model's cache.
    salt: Salt,
    head: Ledger,
}

/// What a step can take of one sequence's draft.
#[derive(Clone, Copy)]
pub(crate) struct DraftBudget {
    /// The most tokens.
    pub tokens: usize,
    /// The tokens that the step has without drafts.
    pub beside: usize,
}

impl DraftBudget {
    /// What a token costs to check, as a share of what the step spends on each of its own. The more tokens share
    /// the reading of the weights, the less a draft can save.
    fn price(self) -> f32 {
        EXTRA_TOKEN * self.beside as f32 / (1.0 + EXTRA_TOKEN * (self.beside - 1) as f32)
    }

    /// The same for work that takes as long as this many one-token steps.
    fn price_of_steps(self, steps: f32) -> f32 {
        steps * self.price() / EXTRA_TOKEN
    }
}

impl Drafter {
    pub fn new(salt: Salt) -> Self {
        Self { ngrams: Odds::new(ngrams::PRIORS), follower: None, salt, head: Ledger::new() }
    }

    /// The draft model's sequence, if it has one.
    fn followed(&self) -> Option<SequenceId> {
        self.follower.as_ref().map(|follower| follower.sequence)
    }
}

impl Speculation {
    /// Appends to `tokens` those that are likely enough to follow.
    pub(crate) fn draft(
        &mut self,
        drafter: &mut Drafter,
        tokens: &mut Vec<u32>,
        budget: DraftBudget,
        has_head: bool,
    ) {
        let known = tokens.len();
        if self.ngrams {
            let rival = if has_head || self.model.is_some() { TRAINED_CHANCE } else { 0.0 };
            ngrams::draft(&mut drafter.ngrams, tokens, budget, rival);
        }
        if let Some(model) = self.model.as_mut().filter(|_| tokens.len() == known)
            && let Err(error) = model.draft(&mut drafter.follower, drafter.salt, tokens, budget)
        {
            kvern_base::log::warn!("going on without the draft model: {error}");
            self.model = None;
        }
    }

    pub(crate) fn close(&mut self, drafter: &Drafter) {
        if let Some((model, sequence)) = self.model.as_mut().zip(drafter.followed()) {
            model.engine.close(sequence);
        }
    }
}
