//! Scores a text by llama.cpp's method, so that the two programs' figures can be compared.
//!
//! The text is cut into chunks of one context each, and a shorter remainder is dropped. Every chunk
//! starts from an empty cache, and its first half only gives context to its second.

use kvern_engine::{BatchEntry, Engine, Rows, SequenceId};
use kvern_text::{EncodeOptions, Tokenizer};

use crate::Error;

/// The shortest context whose second half has two tokens to score.
const MIN_CONTEXT: usize = 5;

/// The mean of some samples, and its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    /// The mean.
    pub value: f64,
    /// Its standard error.
    pub error: f64,
}

/// The figures for the chunks scored so far.
#[derive(Clone, Debug, Default)]
pub struct Score {
    surprise: crate::Samples,
    divergence: crate::Samples,
}

impl Score {
    /// The perplexity.
    pub fn perplexity(&self) -> Estimate {
        let value = self.surprise.mean().exp();
        Estimate { value, error: value * self.surprise.standard_error() }
    }

    /// The mean KL divergence from the reference model, if there was one.
    pub fn divergence(&self) -> Option<Estimate> {
        let samples = &self.divergence;
        (samples.count() > 0).then(|| Estimate { value: samples.mean(), error: samples.standard_error() })
    }
}

/// Tokenizes `text` into chunks of `context` tokens. If the model wants BOS, it replaces each one's first.
pub fn chunks(tokenizer: &Tokenizer, text: &str, context: usize) -> Result<Vec<Vec<u32>>, Error> {
    cut(tokenizer, &tokenizer.encode(text, EncodeOptions { add_bos: true, parse_special: false }), context)
}

/// As [`chunks`], for a text that is tokens already.
pub fn cut(tokenizer: &Tokenizer, tokens: &[u32], context: usize) -> Result<Vec<Vec<u32>>, Error> {
    if context < MIN_CONTEXT {
        return Err(Error::ShortContext { context, least: MIN_CONTEXT });
    }
    if tokens.len() < context {
        return Err(Error::ShortText { tokens: tokens.len(), context });
    }
    let bos = tokenizer.bos().filter(|_| tokenizer.adds_bos());
    Ok(tokens.chunks_exact(context).map(|chunk| [&[bos.unwrap_or(chunk[0])], &chunk[1..]].concat()).collect())
}

/// Scores `chunks`, calling `progress` after each. The engines' options must be the same.
pub fn score(
    engine: &mut Engine,
    mut reference: Option<&mut Engine>,
    chunks: &[Vec<u32>],
    mut progress: impl FnMut(&Score),
) -> Result<Score, Error> {
    if let Some(reference) = reference.as_ref().filter(|other| other.vocabulary() != engine.vocabulary()) {
        return Err(Error::Vocabularies { model: engine.vocabulary(), reference: reference.vocabulary() });
    }
    let mut score = Score::default();
    for chunk in chunks {
        let (lead_in, scored) = chunk.split_at(chunk.len() / 2);
        let mut reader = Reader::after(engine, lead_in)?;
        let mut judge = reference.as_deref_mut().map(|engine| Reader::after(engine, lead_in)).transpose()?;
        let rows = reader.engine.outputs();
        for (tokens, targets) in scored[..scored.len() - 1].chunks(rows).zip(scored[1..].chunks(rows)) {
            let mut expected = judge.as_mut().map(|judge| judge.read(tokens)).transpose()?;
            for (logits, &target) in reader.read(tokens)?.zip(targets) {
                let log_total = log_sum_exp(logits);
                score.surprise.push(log_total - f64::from(logits[target as usize]));
                if let Some(expected) = expected.as_mut().and_then(Iterator::next) {
                    score.divergence.push(divergence(expected, logits, log_total));
                }
            }
        }
        progress(&score);
    }
    Ok(score)
}

/// A sequence that lasts for one chunk.
struct Reader<'e> {
    engine: &'e mut Engine,
    sequence: SequenceId,
}

impl<'e> Reader<'e> {
    fn after(engine: &'e mut Engine, lead_in: &[u32]) -> Result<Self, Error> {
        let reader = Self { sequence: engine.open()?, engine };
        reader.engine.feed(reader.sequence, lead_in)?;
        Ok(reader)
    }

    fn read(&mut self, tokens: &[u32]) -> Result<std::slice::ChunksExact<'_, f32>, Error> {
        let logits = Rows::Range(0..tokens.len());
        Ok(self.engine.step(&[BatchEntry { sequence: self.sequence, tokens, logits }])?)
    }
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        self.engine.close(self.sequence);
    }
}

fn log_sum_exp(logits: &[f32]) -> f64 {
    let top = logits.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    f64::from(top) + logits.iter().map(|logit| f64::from((logit - top).exp())).sum::<f64>().ln()
}

/// KL(expected ‖ actual), from rows of logits.
fn divergence(expected: &[f32], actual: &[f32], actual_log_total: f64) -> f64 {
    let expected_log_total = log_sum_exp(expected);
    let terms = expected.iter().zip(actual).map(|(&expected, &actual)| {
        let log_p = f64::from(expected) - expected_log_total;
        log_p.exp() * (log_p - (f64::from(actual) - actual_log_total))
    });
    terms.sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn divergence_is_measured_from_the_expected_distribution() {
        let (even, skewed) = ([7.0, 7.0], [100.0, 100.0 + 3.0_f32.ln()]);
        let expected = 0.5 * (0.5_f64 / 0.25).ln() + 0.5 * (0.5_f64 / 0.75).ln();
        assert!((divergence(&even, &skewed, log_sum_exp(&skewed)) - expected).abs() < 1e-5);
        assert_eq!(divergence(&skewed, &skewed, log_sum_exp(&skewed)), 0.0);
    }
}
