//! Lowers the logits of tokens that would repeat the context: the penalties, and DRY.

use std::cmp::Reverse;

/// Penalties on each token among the most recent.
#[derive(Clone, Debug, PartialEq)]
pub struct Penalties {
    /// How many recent tokens count.
    pub window: usize,
    /// Divides a positive logit and multiplies a negative one; 1 is off.
    pub repeat: f32,
    /// Subtracted once for each occurrence.
    pub frequency: f32,
    /// Subtracted once.
    pub presence: f32,
}

impl Default for Penalties {
    fn default() -> Self {
        Self { window: 64, repeat: 1.0, frequency: 0.0, presence: 0.0 }
    }
}

impl Penalties {
    pub(super) fn is_on(&self) -> bool {
        (self.repeat, self.frequency, self.presence) != (1.0, 0.0, 0.0)
    }

    pub(super) fn apply(&self, logits: &mut [f32], history: &[u32], scratch: &mut Scratch) {
        if !self.is_on() {
            return;
        }
        let recent = &mut scratch.tokens;
        recent.clear();
        recent.extend(last(history, self.window));
        recent.sort_unstable();
        for run in recent.chunk_by(u32::eq) {
            let logit = &mut logits[run[0] as usize];
            let scaled = if *logit > 0.0 { *logit / self.repeat } else { *logit * self.repeat };
            *logit = (scaled - run.len() as f32 * self.frequency - self.presence).min(f32::MAX);
        }
    }
}

/// "Don't repeat yourself", by p-e-w: a penalty on a token that would extend a repeated run of tokens,
/// growing exponentially with the run's length.
#[derive(Clone, Debug, PartialEq)]
pub struct Dry {
    /// The penalty for the shortest run that has one; 0 is off.
    pub multiplier: f32,
    /// The penalty's growth with each further token.
    pub base: f32,
    /// The longest run that may be repeated freely.
    pub allowed_length: usize,
    /// How many recent tokens are searched.
    pub window: usize,
    /// Text that no run reaches across.
    pub breakers: Vec<String>,
}

impl Default for Dry {
    fn default() -> Self {
        let breakers = ["\n", ":", "\"", "*"].map(String::from).into();
        Self { multiplier: 0.0, base: 1.75, allowed_length: 2, window: usize::MAX, breakers }
    }
}

impl Dry {
    pub(super) fn is_on(&self) -> bool {
        self.multiplier != 0.0
    }

    pub(super) fn apply(
        &self,
        logits: &mut [f32],
        history: &[u32],
        piece: impl Fn(u32) -> Vec<u8>,
        scratch: &mut Scratch,
    ) {
        if !self.is_on() {
            return;
        }
        let recent = last(history, self.window);
        let Scratch { matched, repeats, text, breakers, .. } = scratch;
        let breakers = breakers.get_or_insert_with(|| Breakers::new(&self.breakers));
        match_suffixes(recent, matched);
        let longest = matched.iter().copied().max().unwrap_or(0);
        let unbroken = breakers.unbroken(recent, longest, &piece, text);

        repeats.clear();
        let followers = recent.iter().rev().zip(matched.iter().skip(1));
        let runs = followers.map(|(&token, &length)| (token, length.min(unbroken)));
        repeats.extend(runs.filter(|&(_, length)| length >= self.allowed_length));
        repeats.sort_unstable_by_key(|&(token, length)| (token, Reverse(length)));
        repeats.dedup_by_key(|&mut (token, _)| token);
        for &(token, length) in repeats.iter() {
            if breakers.unbroken(&[token], 1, &piece, text) == 1 {
                let penalty = self.multiplier * self.base.powf((length - self.allowed_length) as f32);
                // A negative multiplier must not raise a logit to infinity, which no filter can compare with.
                let logit = &mut logits[token as usize];
                *logit = (*logit - penalty.clamp(f32::MIN / 2.0, f32::MAX / 2.0)).min(f32::MAX);
            }
        }
    }
}

/// DRY's breakers, each spelled backwards, in order. None starts with another, so a binary search finds a match.
struct Breakers {
    reversed: Vec<Vec<u8>>,
    longest: usize,
}

impl Breakers {
    fn new(texts: &[String]) -> Self {
        let texts = texts.iter().filter(|text| !text.is_empty());
        let mut reversed = Vec::from_iter(texts.map(|text| Vec::from_iter(text.bytes().rev())));
        reversed.sort_unstable();
        reversed.dedup_by(|later, earlier| later.starts_with(earlier));
        Self { longest: reversed.iter().map(Vec::len).max().unwrap_or(0), reversed }
    }

    /// How many of the last `tokens`, up to `most`, come after the last one in which a breaker ends.
    fn unbroken(
        &self,
        tokens: &[u32],
        most: usize,
        piece: impl Fn(u32) -> Vec<u8>,
        text: &mut Vec<u8>,
    ) -> usize {
        // The text is spelled backwards too, and only as far as it is needed.
        text.clear();
        let mut unspelled = tokens.iter().rev();
        let mut start = 0;
        let is_unbroken = |&&token: &&u32| {
            let end = start + piece(token).len();
            while text.len() < end + self.longest
                && let Some(&earlier) = unspelled.next()
            {
                text.extend(piece(earlier).iter().rev());
            }
            (std::mem::replace(&mut start, end)..end).all(|at| !self.one_starts(&text[at..]))
        };
        tokens.iter().rev().take(most).take_while(is_unbroken).count()
    }

    fn one_starts(&self, text: &[u8]) -> bool {
        let not_after = self.reversed.partition_point(|breaker| &breaker[..] <= text);
        self.reversed[..not_after].last().is_some_and(|breaker| text.starts_with(breaker))
    }
}

/// Buffers kept from one token to the next.
#[derive(Default)]
pub(super) struct Scratch {
    tokens: Vec<u32>,
    matched: Vec<usize>,
    repeats: Vec<(u32, usize)>,
    text: Vec<u8>,
    breakers: Option<Breakers>,
}

fn last<T>(items: &[T], count: usize) -> &[T] {
    &items[items.len().saturating_sub(count)..]
}

/// Sets `matched[shift]` to the length of the suffix that `tokens` shares with itself less its last
/// `shift` tokens. This is the Z algorithm, run from the end, and takes linear time.
fn match_suffixes(tokens: &[u32], matched: &mut Vec<usize>) {
    let from_end = |index: usize| tokens[tokens.len() - 1 - index];
    matched.clear();
    matched.resize(tokens.len(), 0);
    let mut furthest = 0..0_usize;
    for shift in 1..tokens.len() {
        let mut length = matched[shift - furthest.start].min(furthest.end.saturating_sub(shift));
        while shift + length < tokens.len() && from_end(length) == from_end(shift + length) {
            length += 1;
        }
        matched[shift] = length;
        if shift + length > furthest.end {
            furthest = shift..shift + length;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn penalties_count_the_window_only() {
        let penalties = Penalties { window: 3, repeat: 2.0, frequency: 0.25, presence: 1.0 };
        let mut logits = [4.0, 4.0, -4.0, 4.0];
        penalties.apply(&mut logits, &[0, 1, 2, 1], &mut Scratch::default());
        assert_eq!(logits, [4.0, 0.5, -9.25, 4.0]);
    }

    /// The penalty on each of the tokens a, b, c, d and a line end.
    fn dry(history: &str, breakers: &[&str]) -> [f32; 5] {
        const PIECES: &[u8] = b"abcd\n";
        let id = |byte| PIECES.iter().position(|&piece| piece == byte).unwrap() as u32;
        let history: Vec<u32> = history.bytes().map(id).collect();
        let breakers = breakers.iter().map(|breaker| breaker.to_string()).collect();
        let dry = Dry { multiplier: 1.0, base: 2.0, breakers, ..Dry::default() };
        let mut logits = [0.0; 5];
        dry.apply(&mut logits, &history, |token| vec![PIECES[token as usize]], &mut Scratch::default());
        logits.map(|logit| -logit)
    }

    #[test]
    fn dry_grows_with_the_longest_repeat() {
        assert_eq!(dry("", &[]), [0.0; 5]);
        assert_eq!(dry("abca", &[]), [0.0; 5]);
        assert_eq!(dry("abcab", &[]), [0.0, 0.0, 1.0, 0.0, 0.0]);
        assert_eq!(dry("bcaabcdbcdabc", &[]), [1.0, 0.0, 0.0, 2.0, 0.0]);
        assert!(dry(&"a".repeat(100_000), &[])[0].is_finite());
    }

    #[test]
    fn dry_stops_at_breakers_and_never_penalises_one() {
        assert_eq!(dry("a\nbcda\nbc", &[]), [0.0, 0.0, 0.0, 4.0, 0.0]);
        assert_eq!(dry("a\nbcda\nbc", &["\n"]), [0.0, 0.0, 0.0, 1.0, 0.0]);
        assert_eq!(dry("a\nbcda\nbc", &["a\nb"]), [0.0; 5]);
        assert_eq!(dry("ab\nab", &["\n"]), [0.0; 5]);
    }

    #[test]
    fn breakers_agree_with_a_plain_search() {
        let mut rng = fastrand::Rng::with_seed(5);
        let mut word = |most| String::from_iter((0..rng.usize(..most)).map(|_| rng.char('a'..='c')));
        for _ in 0..500 {
            let (pieces, breakers) = ([(); 12].map(|()| word(3)), [(); 3].map(|()| word(7)));
            let ends_in_breaker = |token: usize| {
                let (start, text) = (pieces[..token].concat().len(), pieces[..=token].concat());
                let mut ends = (start + 1..=text.len()).map(|end| &text[..end]);
                ends.any(|text| breakers.iter().any(|breaker| !breaker.is_empty() && text.ends_with(breaker)))
            };
            let piece = |token: u32| pieces[token as usize].clone().into_bytes();
            let found = Breakers::new(&breakers).unbroken(&Vec::from_iter(0..12), 12, piece, &mut Vec::new());
            assert_eq!(found, (0..12).rev().take_while(|&token| !ends_in_breaker(token)).count());
        }
    }

    #[test]
    fn suffix_matches_agree_with_a_plain_search() {
        let mut rng = fastrand::Rng::with_seed(3);
        let mut matched = Vec::new();
        for _ in 0..500 {
            let tokens: Vec<u32> = (0..rng.usize(..40)).map(|_| rng.u32(..2)).collect();
            match_suffixes(&tokens, &mut matched);
            for (shift, &length) in matched.iter().enumerate().skip(1) {
                let pairs = tokens.iter().rev().zip(tokens.iter().rev().skip(shift));
                assert_eq!(length, pairs.take_while(|(a, b)| a == b).count());
            }
        }
    }
}
