//! Drafts from an engine's head: which part of the vocabulary a step of it reads, and what its guesses cost.

use kvern_models::{DraftVocabulary, FrequentTokens};

use super::ledger::Prices;
use super::{DraftBudget, Drafter};
use crate::engine::DraftCosts;
use crate::logits::Guess;

/// The most tokens in one draft. Up to so many, a GPU too gives the logits that it would without them.
const MOST_TOKENS: usize = 7;
/// The latest tokens of a text, which show how often it leaves the frequent ones.
const RECENT: usize = 64;
/// About how often a head is right.
const ACCEPTANCE: f32 = 0.75;

/// One step of the head, which several texts share.
pub(crate) struct HeadStep {
    pub vocabulary: DraftVocabulary,
    prices: Prices,
}

impl HeadStep {
    /// It reads the whole vocabulary if the tokens that it would otherwise miss repay that, as in most languages but English.
    pub fn new<'t>(
        texts: impl ExactSizeIterator<Item = &'t [u32]>,
        frequent: &FrequentTokens,
        costs: DraftCosts,
        budget: DraftBudget,
    ) -> Self {
        let sharers = texts.len() as f32;
        let missed: f32 = texts.map(|text| ACCEPTANCE * rare_share(text, frequent)).sum();
        let (vocabulary, cost) = match costs.frequent {
            Some(cost) if missed < budget.price_of_steps(costs.whole - cost) => {
                (DraftVocabulary::Frequent, cost)
            }
            _ => (DraftVocabulary::Whole, costs.whole),
        };
        let check = costs.experts + (1.0 - costs.experts) * budget.price();
        Self { vocabulary, prices: Prices { check, guess: budget.price_of_steps(cost) / sharers } }
    }

    /// Appends a guess to `draft`, which starts with the last known token, if it is likely enough. Returns whether to go on.
    pub fn offer(&self, drafter: &mut Drafter, guess: Guess, draft: &mut Vec<u32>, most: usize) -> bool {
        drafter.head.offer(guess, self.prices, draft) && draft.len() <= most.min(MOST_TOKENS)
    }
}

impl Drafter {
    /// Whether the head is to draft after these tokens, or is resting.
    pub fn is_head_due(&mut self, tokens: &[u32]) -> bool {
        self.head.is_due(tokens)
    }
}

fn rare_share(text: &[u32], frequent: &FrequentTokens) -> f32 {
    let recent = &text[text.len().saturating_sub(RECENT)..];
    recent.iter().filter(|&&token| !frequent.contains(token)).count() as f32 / recent.len() as f32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_whole_vocabulary_is_read_only_while_a_text_has_many_rare_tokens() {
        let (frequent, budget) = (FrequentTokens::of(248_320), DraftBudget { tokens: 7, beside: 1 });
        let costs = DraftCosts { whole: 0.22, frequent: Some(0.05), experts: 0.0 };
        let chosen = |text: &[u32]| HeadStep::new([text].into_iter(), &frequent, costs, budget).vocabulary;
        let english = [11, 279, 3000, 248_046, 13, 20_000, 70_000, 310].repeat(8);
        let chinese = [100_000, 3709, 120_000].repeat(22);
        assert_eq!(chosen(&english), DraftVocabulary::Frequent);
        assert_eq!(chosen(&[&english[..], &chinese].concat()), DraftVocabulary::Whole);
        assert_eq!(chosen(&[&chinese[..], &english].concat()), DraftVocabulary::Frequent);
    }
}
