//! SentencePiece's Unigram model, as in XLM-RoBERTa: of all the ways to cut a word, the likeliest.

use std::mem;

use kvern_files::Metadata;

use super::Encoding;
use super::character_map::CharacterMap;
use super::spaces::{Prefix, SPACE};
use super::vocabulary::{Kind, Vocabulary, per_token};
use crate::{Result, keys};

/// The most characters that a piece may have, which bounds the work at each place. SentencePiece's default is 16.
const LONGEST_PIECE: usize = 128;
/// How far an unknown character scores below the rarest piece.
const UNKNOWN_PENALTY: f64 = 10.0;

pub struct Unigram {
    pub prefix: Prefix,
    map: Option<CharacterMap>,
    collapses_spaces: bool,
    /// The logarithm of each token's probability.
    scores: Vec<f32>,
    unknown: u32,
    unknown_score: f64,
    /// In characters.
    longest: usize,
    /// Whether some piece has a space after its start, so that words cannot be cut one by one.
    spans_words: bool,
}

/// The last token on the best way to some place in a word.
#[derive(Clone, Copy)]
struct Step {
    /// In bytes.
    len: u32,
    id: u32,
}

impl Unigram {
    pub fn from_metadata(metadata: &Metadata, vocabulary: &Vocabulary) -> Result<Self> {
        let scores = per_token::<f32>(metadata, keys::SCORES, vocabulary.len())?
            .filter(|scores| scores.iter().all(|score| score.is_finite()))
            .ok_or_else(|| metadata.invalid(keys::SCORES, "a list of finite numbers"))?;
        let (mut lowest, mut longest, mut spans_words) = (0_f32, 1, false);
        for (id, piece) in vocabulary.tokens_where(|kind| kind == Kind::Normal) {
            lowest = lowest.min(scores[id as usize]);
            longest = longest.max(piece.chars().count());
            spans_words |= piece.strip_prefix(SPACE).unwrap_or(piece).contains(SPACE);
        }
        if longest > LONGEST_PIECE {
            let expected = format!("a list of pieces of at most {LONGEST_PIECE} characters");
            return Err(metadata.invalid(keys::TOKENS, expected).into());
        }
        Ok(Self {
            prefix: Prefix::from_metadata(metadata, Prefix::Each)?,
            map: CharacterMap::from_metadata(metadata)?,
            collapses_spaces: metadata.get(keys::REMOVE_EXTRA_SPACES)?.unwrap_or(false),
            scores,
            unknown: vocabulary.unknown.ok_or_else(|| metadata.invalid(keys::UNKNOWN, "a token"))?,
            unknown_score: f64::from(lowest) - UNKNOWN_PENALTY,
            longest,
            spans_words,
        })
    }

    pub fn encode(&self, vocabulary: &Vocabulary, text: &str, out: &mut Encoding) {
        let mut text = self.map.as_ref().map_or_else(|| text.into(), |map| map.apply(text));
        if self.collapses_spaces {
            text = text.split_whitespace().collect::<Vec<_>>().join(" ");
        }
        if text.is_empty() {
            return;
        }
        let text = self.prefix.spell(&text, out.ids.is_empty());
        let cuts = text.match_indices(SPACE).map(|(place, _)| place).filter(|_| !self.spans_words);
        let (mut start, mut steps) = (0, Vec::new());
        let mut totals = Vec::new();
        for end in cuts.chain([text.len()]) {
            self.search(vocabulary, &text[start..end], &mut steps, &mut totals);
            self.trace_back(&steps, &mut out.ids);
            start = end;
        }
    }

    /// Fills `steps` for each byte at which a character of `word` ends. Among equals the longest token wins.
    fn search(&self, vocabulary: &Vocabulary, word: &str, steps: &mut Vec<Step>, totals: &mut Vec<f64>) {
        steps.clear();
        steps.resize(word.len() + 1, Step { len: 0, id: self.unknown });
        // The score of each step matters only within a piece's reach, so they take turns in a ring.
        let ring = (word.len().min(self.longest * char::MAX.len_utf8()) + 1).next_power_of_two();
        let slot = |place: usize| place & (ring - 1);
        totals.clear();
        totals.resize(ring, f64::NEG_INFINITY);
        totals[0] = 0.0;
        for (start, _) in word.char_indices() {
            let before = mem::replace(&mut totals[slot(start)], f64::NEG_INFINITY);
            for (offset, last) in word[start..].char_indices().take(self.longest) {
                let end = start + offset + last.len_utf8();
                let (id, score) = match vocabulary.find_text(&word[start..end]) {
                    Some(id) => (id, self.scores[id as usize].into()),
                    None if offset == 0 => (self.unknown, self.unknown_score),
                    None => continue,
                };
                if before + score > totals[slot(end)] {
                    totals[slot(end)] = before + score;
                    steps[end] = Step { len: (end - start) as u32, id };
                }
            }
        }
    }

    /// Adds the tokens on the best way, with one for each run of unknown characters.
    fn trace_back(&self, steps: &[Step], ids: &mut Vec<u32>) {
        let (first, mut end) = (ids.len(), steps.len() - 1);
        while end > 0 {
            let Step { len, id } = steps[end];
            if id != self.unknown || ids[first..].last() != Some(&id) {
                ids.push(id);
            }
            end -= len as usize;
        }
        ids[first..].reverse();
    }
}
