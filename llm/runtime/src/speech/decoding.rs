//! Choosing the tokens of one window, by the rules of Whisper's paper and its authors' code.

use kvern_engine::SpeechEngine;

use super::special::Special;
use crate::Error;

/// The latest that a window's first segment may start, in timestamps: a second.
const LATEST_START: usize = 50;
/// How much the temperature rises after each attempt that falls into a loop.
const WARMING: f32 = 0.2;
/// The mean logprob below which a transcript is a guess.
pub(super) const LEAST_LOGPROB: f32 = -1.0;
/// A loop is so many repeats of a phrase, which come to at least so many tokens. People repeat themselves less.
const LOOP_REPEATS: usize = 5;
const LOOP_TOKENS: usize = 40;

pub(super) struct Decoder<'a> {
    pub engine: &'a mut SpeechEngine,
    pub special: &'a Special,
    pub suppressed: &'a [u32],
    /// The most tokens in the opening and what follows it.
    pub context: usize,
}

/// What follows a window's opening.
pub(super) struct Decoded {
    /// Text and timestamps.
    pub tokens: Vec<u32>,
    pub mean_logprob: f32,
    pub temperature: f32,
    /// Whether the model ended them itself.
    pub is_whole: bool,
}

impl Decoder<'_> {
    /// Decodes at `temperature`, and at higher ones while that falls into a loop. If all do, the loop is cut off.
    pub fn decode(&mut self, opening: &[u32], mut temperature: f32) -> Result<Decoded, Error> {
        let (first, has_looped) = self.attempt(opening, temperature)?;
        while has_looped && temperature + WARMING < 1.01 {
            temperature += WARMING;
            // At a high temperature, nonsense too gets out of a loop.
            if let (decoded, false) = self.attempt(opening, temperature)?
                && decoded.mean_logprob > LEAST_LOGPROB
            {
                return Ok(decoded);
            }
        }
        Ok(first)
    }

    /// Also returns whether it was cut off in a loop.
    fn attempt(&mut self, opening: &[u32], temperature: f32) -> Result<(Decoded, bool), Error> {
        let (mut tokens, mut scores) = (opening.to_vec(), Vec::new());
        let mut random = fastrand::Rng::with_seed(0);
        let (mut sum, mut count) = (0.0, 0.0);
        let (mut is_whole, mut repeated) = (false, None);
        while tokens.len() < self.context && !is_whole && repeated.is_none() {
            self.engine.logits(&tokens)?.clone_into(&mut scores);
            self.rule_out(&mut scores, &tokens[opening.len()..]);
            let token = choose(&scores, temperature, &mut random);
            (sum, count) = (sum + scores[token as usize] - log_sum_exp(&scores), count + 1.0);
            is_whole = token == self.special.end;
            tokens.extend((!is_whole).then_some(token));
            repeated = loop_start(&tokens[opening.len()..], self.special);
        }
        tokens.drain(..opening.len());
        tokens.truncate(repeated.unwrap_or(tokens.len()));
        Ok((Decoded { tokens, mean_logprob: sum / count, temperature, is_whole }, repeated.is_some()))
    }

    /// Lowers to −∞ the scores of the tokens that may not follow `tokens`. A segment is a time, text and a later time.
    fn rule_out(&self, scores: &mut [f32], tokens: &[u32]) {
        let special = self.special;
        let (end, first_time) = (special.end as usize, special.first_time as usize);
        self.suppressed.iter().for_each(|&token| scores[token as usize] = f32::NEG_INFINITY);
        scores[end + 1..first_time].fill(f32::NEG_INFINITY);
        let (text, times) = scores.split_at_mut(first_time);
        let Some(latest) =
            tokens.iter().rfind(|&&token| special.is_time(token)).map(|&time| time as usize - first_time)
        else {
            text.fill(f32::NEG_INFINITY);
            return times.iter_mut().skip(LATEST_START + 1).for_each(|score| *score = f32::NEG_INFINITY);
        };
        match *tokens {
            [.., before, last] if special.is_time(last) && !special.is_time(before) => {
                text[..end].fill(f32::NEG_INFINITY);
                times[..latest].fill(f32::NEG_INFINITY);
            }
            [.., last] if special.is_time(last) => times.fill(f32::NEG_INFINITY),
            _ => times[..=latest].fill(f32::NEG_INFINITY),
        }
        // The chance that a segment ends here is spread over many times.
        if log_sum_exp(times) > largest(text) {
            text.fill(f32::NEG_INFINITY);
        }
    }
}

fn largest(scores: &[f32]) -> f32 {
    scores.iter().fold(f32::NEG_INFINITY, |most, &score| if score > most { score } else { most })
}

pub(super) fn log_sum_exp(scores: &[f32]) -> f32 {
    let most = largest(scores);
    // Nearly all are too small to add anything.
    let terms = scores.iter().filter(|&&score| score > most - 20.0).map(|score| (score - most).exp());
    most + terms.sum::<f32>().ln()
}

pub(super) fn likeliest(scores: &[f32]) -> u32 {
    let most = largest(scores);
    scores.iter().position(|&score| score == most).unwrap_or(0) as u32
}

/// The likeliest token, or at a temperature above 0 one by chance.
fn choose(scores: &[f32], temperature: f32, random: &mut fastrand::Rng) -> u32 {
    if temperature == 0.0 {
        return likeliest(scores);
    }
    let most = largest(scores);
    let weights = Vec::from_iter(scores.iter().map(|score| ((score - most) / temperature).exp()));
    let mut left = random.f32() * weights.iter().sum::<f32>();
    let chosen = weights.iter().position(|weight| {
        left -= weight;
        left < 0.0
    });
    chosen.map_or_else(|| likeliest(scores), |token| token as u32)
}

/// If the text ends in a loop, the place of the first token that repeats. Timestamps do not count.
fn loop_start(tokens: &[u32], special: &Special) -> Option<usize> {
    let text = Vec::from_iter((0..tokens.len()).filter(|&at| !special.is_time(tokens[at])));
    (1..=text.len() / LOOP_REPEATS).find_map(|period| {
        let repeats = |&at: &usize| tokens[text[at]] == tokens[text[at - period]];
        let repeated = (period..text.len()).rev().take_while(repeats).count();
        (repeated + period >= LOOP_TOKENS.max(LOOP_REPEATS * period)).then(|| text[text.len() - repeated])
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_loop_is_found_across_timestamps_and_a_refrain_is_not_one() {
        let special = Special::TINY;
        let said = |phrase: &[u32], times: u32| {
            let repeats = (0..times).flat_map(|time| [phrase, &[100 + time]].concat());
            loop_start(&Vec::from_iter([1, 2].into_iter().chain(repeats)), &special)
        };
        let sentence = Vec::from_iter(10..30);
        assert_eq!([said(&sentence, 4), said(&sentence, 5)], [None, Some(23)]);
        assert_eq!([said(&[7, 8], 19), said(&[7, 8], 20)], [None, Some(5)]);
    }
}
