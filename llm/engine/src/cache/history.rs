//! A sequence's tokens, and the chain of hashes that names its pages and checkpoints.
//!
//! A page's hash covers the one before it, so equal hashes mean equal prefixes. The chain starts from the model, the
//! cache's types, the adapter and the salt.

use std::ops::Range;

use blake3::Hasher;

use crate::prompt::{Digest, Prompt};

/// Tokens in a page of the KV cache.
pub const PAGE_LEN: usize = 32;

/// The most of `len` tokens that fill whole pages.
pub(crate) fn last_boundary(len: usize) -> usize {
    len - len % PAGE_LEN
}

/// A prompt and the tokens that followed it, whether or not they have been computed yet.
pub(crate) struct History {
    prompt: Prompt,
    root: Digest,
    /// One for each full page of the tokens.
    hashes: Vec<Digest>,
}

impl History {
    /// `engine` names the model and the cache's types. Up to `context` tokens need no further allocation.
    pub fn new(engine: &Digest, prompt: &Prompt, context: usize) -> Self {
        let mut root = Hasher::new_keyed(engine);
        root.update(&prompt.salt);
        prompt.adapter_scales.iter().for_each(|scale| _ = root.update(&scale.to_le_bytes()));
        update_number(&mut root, prompt.second_segment.unwrap_or(usize::MAX));
        let mut prompt = prompt.clone();
        prompt.tokens.reserve_exact(context.saturating_sub(prompt.tokens.len()));
        let hashes = Vec::with_capacity(context / PAGE_LEN);
        let mut history = Self { prompt, root: root.finalize().into(), hashes };
        history.hash_new_pages();
        history
    }

    /// The prompt, with the later tokens appended.
    pub fn prompt(&self) -> &Prompt {
        &self.prompt
    }

    pub fn tokens(&self) -> &[u32] {
        &self.prompt.tokens
    }

    /// The hashes of the full pages among the first `len` tokens.
    pub fn hashes(&self, len: usize) -> &[Digest] {
        &self.hashes[..len / PAGE_LEN]
    }

    /// How many of `tokens` it already has, from index `start` on.
    pub fn matching(&self, start: usize, tokens: &[u32]) -> usize {
        self.tokens()[start..].iter().zip(tokens).take_while(|(ours, theirs)| ours == theirs).count()
    }

    /// Puts `tokens` at index `start`. What came after them stays only if they change nothing.
    pub fn write(&mut self, start: usize, tokens: &[u32]) {
        if !self.tokens()[start..].starts_with(tokens) {
            let same = self.matching(start, tokens);
            self.truncate(start + same);
            self.prompt.tokens.extend_from_slice(&tokens[same..]);
            self.hash_new_pages();
        }
    }

    pub fn truncate(&mut self, len: usize) {
        self.prompt.tokens.truncate(len);
        self.hashes.truncate(len / PAGE_LEN);
    }

    /// The tokens in the full pages that both begin with.
    pub fn common_prefix(&self, other: &Self) -> usize {
        self.hashes.iter().zip(&other.hashes).take_while(|(ours, theirs)| ours == theirs).count() * PAGE_LEN
    }

    fn hash_new_pages(&mut self) {
        for page in self.hashes.len()..self.tokens().len() / PAGE_LEN {
            let previous = self.hashes.last().unwrap_or(&self.root);
            self.hashes.push(self.hash(previous, page * PAGE_LEN..(page + 1) * PAGE_LEN));
        }
    }

    fn hash(&self, previous: &Digest, rows: Range<usize>) -> Digest {
        let mut hasher = Hasher::new_keyed(previous);
        update_number(&mut hasher, rows.len());
        for token in &self.tokens()[rows.clone()] {
            hasher.update(&token.to_le_bytes());
        }
        // The chain carries a span on to its later pages.
        for span in self.prompt.media_within(rows.clone()).iter().filter(|span| span.rows.start >= rows.start)
        {
            hasher.update(&span.digest);
            update_number(&mut hasher, span.rows.start);
            update_number(&mut hasher, span.rows.end);
            update_number(&mut hasher, span.bidirectional.into());
            span.grid.unwrap_or_default().into_iter().for_each(|len| update_number(&mut hasher, len));
        }
        hasher.finalize().into()
    }
}

fn update_number(hasher: &mut Hasher, number: usize) {
    hasher.update(&(number as u64).to_le_bytes());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::MediaSpan;

    fn history(prompt: &Prompt) -> History {
        History::new(&[1; 32], prompt, 0)
    }

    #[test]
    fn whatever_the_cache_depends_on_parts_two_chains_from_its_own_page() {
        let picture = MediaSpan {
            rows: 40..70,
            embeddings: std::sync::Arc::new(Vec::new()),
            digest: [2; 32],
            grid: None,
            bidirectional: false,
        };
        let prompt = Prompt { media: vec![picture], ..vec![7; 128].into() };
        let common = |change: fn(&mut Prompt)| {
            let mut other = prompt.clone();
            change(&mut other);
            let [ours, theirs] = [&prompt, &other].map(history);
            let same = ours.common_prefix(&theirs) / PAGE_LEN;
            assert!(ours.hashes[same..].iter().all(|hash| !theirs.hashes.contains(hash)));
            same
        };
        assert_eq!(common(|_| {}), 4);
        assert_eq!(common(|prompt| prompt.tokens[64] = 8), 2);
        assert_eq!(common(|prompt| prompt.media.clear()), 1);
        assert_eq!(common(|prompt| prompt.media[0].digest = [3; 32]), 1);
        assert_eq!(common(|prompt| prompt.media[0].rows = 41..71), 1);
        assert_eq!(common(|prompt| prompt.media[0].bidirectional = true), 1);
        assert_eq!(common(|prompt| prompt.media[0].grid = Some([1, 5, 6])), 1);
        assert_eq!(common(|prompt| prompt.salt = [3; 32]), 0);
        assert_eq!(common(|prompt| prompt.adapter_scales = vec![0.5]), 0);
        assert_eq!(common(|prompt| prompt.second_segment = Some(9)), 0);
        assert_eq!(History::new(&[2; 32], &prompt, 0).common_prefix(&history(&prompt)), 0);
    }

    #[test]
    fn the_hashes_follow_the_tokens_however_those_were_written() {
        let (mut rng, mut written) = (fastrand::Rng::with_seed(1), history(&Prompt::default()));
        for _ in 0..200 {
            let len = written.tokens().len();
            let start = len.saturating_sub(rng.usize(..50));
            let tokens: Vec<u32> = (0..rng.usize(..70)).map(|_| u32::from(rng.u8(..40) == 0)).collect();
            written.write(start, &tokens);
            assert!(written.tokens()[start..].starts_with(&tokens));
            assert_eq!(written.hashes, history(&written.tokens().to_vec().into()).hashes);
        }
    }
}
