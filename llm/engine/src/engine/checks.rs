//! What a step or a prompt is refused for, before anything has changed.

use super::Engine;
use crate::error::{check_range, check_tokens};
use crate::{Error, Feed};

impl Engine {
    pub(super) fn check_batch(&self, feeds: &[Feed]) -> Result<(), Error> {
        for (index, feed) in feeds.iter().enumerate() {
            if feed.tokens.is_empty() {
                return Err(Error::Batch("a feed has no tokens"));
            }
            if feed.drafted() >= feed.tokens.len() {
                return Err(Error::Batch("a feed has only drafted tokens"));
            }
            if feed.output_rows().end > feed.tokens.len() {
                return Err(Error::Batch("a feed asks for logits beyond its tokens"));
            }
            if feeds[..index].iter().any(|earlier| earlier.sequence == feed.sequence) {
                return Err(Error::Batch("two feeds name one sequence"));
            }
            self.check_fit(self.tokens(feed.sequence).len(), feed.tokens)?;
        }
        let new_pages = |feed: &Feed| {
            self.pages_to_hold(feed.sequence, self.tokens(feed.sequence).len() + feed.tokens.len())
        };
        if feeds.iter().map(new_pages).sum::<usize>() + self.pages().used > self.limits.pages {
            return Err(Error::CacheFull);
        }
        let tokens = feeds.iter().map(|feed| feed.tokens.len()).sum();
        let outputs = feeds.iter().map(|feed| feed.output_rows().len()).sum();
        check_range("the number of tokens in a step", tokens, 1, self.limits.tokens)?;
        check_range("the number of drafted tokens", feeds.iter().map(Feed::drafted).sum(), 0, self.drafts())?;
        check_range("the number of outputs", outputs, 0, self.limits.outputs)
    }

    pub(crate) fn check_prompt(&self, prompt: &[u32]) -> Result<(), Error> {
        if prompt.is_empty() { Err(Error::EmptyPrompt) } else { self.check_fit(0, prompt) }
    }

    pub(super) fn check_fit(&self, held: usize, tokens: &[u32]) -> Result<(), Error> {
        if held + tokens.len() > self.context {
            return Err(Error::ContextExceeded { tokens: held + tokens.len(), context: self.context });
        }
        check_tokens(tokens.iter().copied(), self.vocabulary)
    }
}
